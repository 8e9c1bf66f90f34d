"""This module plots a run: agents' means with their intervals, and a heat map of faults' cost."""

import math
from dataclasses import replace
from itertools import cycle, product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from complexmcp.core.errors import ScenarioError
from complexmcp.experiments.campaign import EPISODE
from complexmcp.experiments.grid import FAULT_FREE
from complexmcp.experiments.learning import summarise_learning
from complexmcp.experiments.run_view import RunView
from complexmcp.experiments.statistics import (
    FAULT,
    fault_cost_by_kind,
    find_scale,
    is_scored,
    summarise,
)
from complexmcp.rendering.canvas import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PINK,
    RED,
    SKY,
    make_panels,
    use_plot_style,
)
from complexmcp.rendering.text import agent_label, label
from complexmcp.reports.jobs import are_all_jobs, select_jobs
from complexmcp.reports.ranking import Population, split_populations
from complexmcp.scenario.section import unknown

_COLOURS = (BLUE, RED, GREEN, PINK, ORANGE, INK, SKY, GREY)
_MARKERS = "osD^vPX"
_SIDES: dict[str, dict[str, Any]] = {
    "": {"label": "with memory", "color": BLUE, "marker": "o", "markersize": 4},
    "control_": {"label": "wiped", "color": RED, "marker": "x", "markersize": 7, "linestyle": "--"},
}
"""How an agent and its control are drawn, by the prefix of their columns."""


def plot_run(run: RunView, kind: str, metric: str, ax: Axes | None = None) -> Figure:
    """Plot the feasible episodes, or failing those the next population, and say which."""
    by_fault = _plot_fault_cost if FAULT_FREE in run.df else _plot_fault_means
    kinds = {
        "tools": _plot_means,
        "faults": by_fault,
        "levels": _plot_levels,
        "learning": _plot_learning,
    }
    if kind not in kinds:
        raise ScenarioError(f"plot: {unknown('plot', kind, kinds)}")
    drawn = split_populations(run.df)[0]
    if metric not in run.df:
        raise ScenarioError(f"plot: {unknown('metric', metric, run.df.columns)}")
    if any(isinstance(value, str) for value in run.df[metric].unique()):
        raise ScenarioError(f'plot: "{metric}" is text, so it has no mean')
    with use_plot_style():
        return kinds[kind](run, drawn, metric, ax)


def _plot_means(run: RunView, drawn: Population, metric: str, ax: Axes | None) -> Figure:
    """Plot means along the first numeric axis, with a panel for each value of the others."""
    df, varying = drawn.df, _find_varying_axes(run, drawn)
    if "tasks" in varying and are_all_jobs(df):
        return _plot_levels(run, drawn, metric, ax)  # A rating would get a panel for each level.
    x = next((n for n in varying if df[n].dtype.kind in "if" and df[n].notna().all()), None)
    rest = [name for name in varying if name != x]
    summary = summarise(df, ["agent", *varying], [metric])
    panels = list(summary.groupby(rest, sort=False, dropna=False)) if rest else [((), summary)]
    columns = 2 if len(panels) == 4 else min(3, len(panels))
    rows = math.ceil(len(panels) / columns)
    styles = choose_styles(df)
    height_in = max(2.7, 0.2 * len(styles) / rows) if x else 0.6 + 0.3 * len(styles)
    sheet = make_panels(
        ax,
        (4.4 + 2.4 * columns, 0.9 + height_in * rows),
        _format_title(df, metric),
        f"Means with 95% intervals. {_describe_scope(run, drawn)}",
        rows=rows,
        widths=[1] * columns,
    )
    grid = sheet.axes
    while len(grid) > len(panels):
        grid.pop().remove()
    for axes in grid[1:]:
        axes.sharey(grid[0])
    means = summary[metric].dropna()
    for place, (axes, (values, panel)) in enumerate(zip(grid, panels, strict=True)):
        if x:
            draw_curves(axes, panel, x, metric, styles)
        else:
            draw_dots(axes, panel, metric, styles)
        if means.between(0, 1).all() and not (summary[f"{metric}_high"] > 1).any():
            (axes.set_ylim if x else axes.set_xlim)(-0.04, 1.04)
        elif not x and axes is not grid[0]:
            axes.sharex(grid[0])
        named = (f"{label(n, 20)} = {label(v, 20)}" for n, v in zip(rest, values, strict=True))
        if rest:
            axes.set_title("\n".join(named), fontsize=9)
        if place % columns:
            axes.set_ylabel("")
            axes.tick_params(labelleft=False)
    if x:
        sheet.add_legend("right center", **make_legend(styles))
    return sheet.figure


def _plot_levels(run: RunView, drawn: Population, metric: str, ax: Axes | None) -> Figure:
    """Plot means against the level of the jobs, with a panel for each value of the other axes."""
    if (jobs := select_jobs(drawn.df)).empty:
        raise ScenarioError("plot: only jobs have levels, and no job here was feasible and scored")
    others = [name for name in run.axes[1:] if name != "tasks"]
    by_level = replace(run, axes=["agent", "level", *others])
    return _plot_means(by_level, replace(drawn, df=jobs), metric, ax)


def _plot_learning(run: RunView, drawn: Population, metric: str, ax: Axes | None) -> Figure:
    """Plot each agent of a campaign with its control, in a panel for the score and the metric."""
    metrics = list(dict.fromkeys(["score", metric]))
    totals = {name: summarise_learning(run, "agent", name) for name in metrics}
    curves = {name: summarise_learning(run, EPISODE, name) for name in metrics}
    agents = totals["score"]
    panels = list(product(range(len(agents)), metrics))
    columns = min(2, len(panels))
    rows = math.ceil(len(panels) / columns)
    scripted = " * Scripted: told the plan." if agents["scripted"].any() else ""
    sheet = make_panels(
        ax,
        (3.2 + 3 * columns, 1.2 + 2.7 * rows),
        f"{_format_title(drawn.df, ' and '.join(metrics))} by episode",
        f"Means over campaigns, with 95% intervals. Difference: memory minus wiped.{scripted}",
        rows=rows,
        widths=[1] * columns,
    )
    grid = sheet.axes
    while len(grid) > len(panels):
        grid.pop().remove()
    for place, axes in enumerate(grid[len(metrics) :]):
        axes.sharey(grid[place % len(metrics)])
    varying = [name for name in run.pooled_axes[1:] if agents[name].nunique(dropna=False) > 1]
    length = len(curves["score"]) // len(agents)
    for axes, (place, name) in zip(grid, panels, strict=True):
        total = totals[name].to_dict("records")[place]
        _draw_learning(axes, curves[name].iloc[place * length : (place + 1) * length], name)
        named = [f"{label(key, 20)} = {label(total[key], 20)}" for key in varying]
        title = ", ".join([agent_label(total["agent"], total["scripted"]), *named])
        axes.set_title(f"{title}\n{_describe_gain(total)}", fontsize=9)
        if find_scale(run.df, name).most == 1:
            axes.set_ylim(-0.04, 1.04)
    sides = {side: style for side, style in _SIDES.items() if agents[f"{side}score"].count()}
    sheet.add_legend("right center", **make_legend(sides))
    return sheet.figure


def _draw_learning(axes: Axes, curve: pd.DataFrame, metric: str) -> None:
    for side, style in reversed(_SIDES.items()):
        mean, low, high = (curve[side + metric + end] for end in ("", "_low", "_high"))
        axes.fill_between(curve[EPISODE], low, high, color=style["color"], alpha=0.15, linewidth=0)
        axes.plot(curve[EPISODE], mean, **style)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel=EPISODE, ylabel=label(metric))
    axes.grid(axis="y")


def _describe_gain(row: dict[Any, Any]) -> str:
    if not row["gain_n"]:
        return f"no pairs with a control, n={row['campaigns']}"
    form = "+z.2f" if abs(row["gain"]) < 10 else "+z,.0f"
    ends = f" ({row['gain_low']:{form}} to {row['gain_high']:{form}})" if row["gain_n"] > 1 else ""
    return f"difference {row['gain']:{form}}{ends}, n={row['gain_n']}"


def _plot_fault_cost(run: RunView, drawn: Population, metric: str, ax: Axes | None) -> Figure:
    """Plot each agent's paired difference from the fault-free episodes, by the faults met."""
    table = fault_cost_by_kind(run, drawn.df, metric)
    means, *rest = (_pivot(table, drawn.df, metric + end) for end in ("", "_low", "_high", "_n"))
    panels = make_panels(
        ax,
        (max(7.4, 1.6 + 0.85 * len(means.columns)), 1.6 + 0.56 * len(means)),
        f"{_format_title(drawn.df, metric)} with faults minus without",
        "Paired by seed, with 95% intervals; n counts seeds. A kind's column has the episodes that "
        f"met it, whatever else they met.\n{_describe_pooled_scope(run, drawn)}",
    )
    _draw_costs(panels.axes[0], means, *rest)
    return panels.figure


def _plot_fault_means(run: RunView, drawn: Population, metric: str, ax: Axes | None) -> Figure:
    """Plot plain means by the faults met, for a run that has no fault-free episodes."""
    means, counts = tabulate_by_fault(drawn.df, metric)
    panels = make_panels(
        ax,
        (max(7.4, 1.6 + 0.8 * len(means.columns)), 1.55 + 0.42 * len(means)),
        f"{_format_title(drawn.df, metric)}, by fault met (unpaired)",
        "This run has no fault-free episodes to pair with. To see what faults cost, sweep with "
        "fault_free=True.\nAn episode counts under each kind that touched its calls; an agent that "
        f"stops early meets fewer.\n{_describe_pooled_scope(run, drawn)}",
    )
    draw_heat_map(panels.axes[0], means, counts)
    return panels.figure


def tabulate_by_fault(df: pd.DataFrame, metric: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return means and counts, with a row for each agent and a column for each kind of fault."""
    table = summarise(df, ["agent", FAULT], [metric])
    return _pivot(table, df, metric), _pivot(table, df, f"{metric}_n")


def _pivot(table: pd.DataFrame, df: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return one column of a table, with the agents of `df` as rows and the faults as columns."""
    agents = df.drop_duplicates("agent")
    kinds = sorted(set(table[FAULT]), key=lambda kind: (kind not in ("all", "none"), kind))
    return (
        table.pivot(index="agent", columns=FAULT, values=column)
        .reindex(index=agents["agent"], columns=kinds)
        .set_axis([*map(agent_label, agents["agent"], agents["scripted"])])
    )


def _find_varying_axes(run: RunView, drawn: Population) -> list[str]:
    return [name for name in run.axes[1:] if drawn.df[name].nunique(dropna=False) > 1]


def _format_title(df: pd.DataFrame, metric: str) -> str:
    return f"{label(df['scenario'].iloc[0])}: {label(metric)}"


def _describe_scope(run: RunView, drawn: Population) -> str:
    scored = int(is_scored(drawn.df).sum())
    others = f", of {len(run.df):,} in all" if scored < len(run.df) else ""
    scripted = " * Scripted: told the plan." if drawn.df["scripted"].any() else ""
    return f"{scored:,} {drawn.name} episodes{others}.{scripted}"


def _describe_pooled_scope(run: RunView, drawn: Population) -> str:
    pooled = ", ".join(map(label, _find_varying_axes(run, drawn)))
    return _describe_scope(run, drawn) + (f" Pooled over {pooled}." if pooled else "")


def choose_styles(df: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Return how each agent is drawn. Its marker tells it apart without colour."""
    agents = df.drop_duplicates("agent")
    return {
        agent: {
            "label": agent_label(agent, scripted),
            "color": colour,
            "marker": marker,
            "markerfacecolor": "white",
            "markersize": 5,
            "markeredgewidth": 1.3,
            "linestyle": "--" if scripted else "-",
        }
        for agent, scripted, colour, marker in zip(
            agents["agent"], agents["scripted"], cycle(_COLOURS), cycle(_MARKERS)
        )
    }


def make_legend(styles: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {
        "handles": [Line2D([], [], **style) for style in styles.values()],
        "labels": [style["label"] for style in styles.values()],
        "handlelength": 3,
    }


def draw_curves(
    axes: Axes, summary: pd.DataFrame, x: str, metric: str, styles: dict[str, dict[str, Any]]
) -> None:
    """Draw a line and a band for each agent, with offset whiskers for where bands overlap."""
    step_in = min(0.055, 0.4 / len(styles))
    for place, (agent, style) in enumerate(styles.items()):
        rows = summary[summary["agent"] == agent].sort_values(x)
        aside_in = step_in * (place - (len(styles) - 1) / 2)
        shifted = axes.transData + ScaledTranslation(aside_in, 0, axes.figure.dpi_scale_trans)
        band = rows[x], rows[f"{metric}_low"], rows[f"{metric}_high"]
        shade = axes.fill_between(*band, color=style["color"], alpha=0.07, linewidth=0)
        whiskers = axes.vlines(*band, color=style["color"], alpha=0.7, linewidth=1)
        for part in (shade, whiskers, *axes.plot(rows[x], rows[metric], **style)):
            part.set_transform(shifted)
    axes.margins(x=0.1)
    ticks = sorted(set(summary[x]))
    if x in ("tools", "level"):
        axes.set_xscale("log")
        axes.minorticks_off()
    if x == "level":
        ticks = ticks[:: math.ceil(len(ticks) / 10)]
    if x in ("tools", "level") or len(ticks) <= 8:
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set(xlabel="tools listed" if x == "tools" else label(x), ylabel=label(metric))
    axes.grid(axis="y")


def draw_dots(
    axes: Axes, summary: pd.DataFrame, metric: str, styles: dict[str, dict[str, Any]]
) -> None:
    """Draw each agent's mean and interval on a row of its own."""
    for place, (agent, style) in enumerate(styles.items()):
        for row in summary[summary["agent"] == agent].to_dict("records"):
            ends = row[f"{metric}_low"], row[f"{metric}_high"]
            axes.hlines(place, *ends, color=style["color"], linewidth=7, alpha=0.25)
            axes.plot([row[metric]], [place], **style)
    axes.set_yticks(range(len(styles)), [style["label"] for style in styles.values()])
    axes.set(xlabel=label(metric), ylim=(len(styles) - 0.5, -0.5))
    axes.grid(axis="x")


def draw_heat_map(axes: Axes, means: pd.DataFrame, counts: pd.DataFrame) -> None:
    """Draw means and counts of the same shape. The colour scale spans at least 0 to 1."""
    values = means.to_numpy(float)
    known = values[np.isfinite(values)]
    low, high = known.min(initial=0), known.max(initial=1)
    palest = low - 0.12 * (high - low)  # So that the lowest cell still differs from an empty one.
    axes.pcolormesh(values, cmap="Blues", vmin=palest, vmax=high, edgecolors="white", linewidth=2)
    for (row, column), value in np.ndenumerate(values):
        x, y = column + 0.5, row + 0.5
        if np.isnan(value):
            axes.text(x, y, "n/a", ha="center", va="center", color=GREY, fontsize=8)
            continue
        colour = "white" if value > low + 0.58 * (high - low) else INK
        figure = f"{value:.2f}" if abs(value) < 100 else f"{value:,.0f}"
        axes.text(x, y + 0.04, figure, ha="center", va="baseline", color=colour)
        count = f"n={counts.to_numpy(float)[row, column]:,.0f}"
        axes.text(x, y + 0.14, count, ha="center", va="top", color=colour, fontsize=6.5)
    _label_cells(axes, means)


def _draw_costs(
    axes: Axes, means: pd.DataFrame, lows: pd.DataFrame, highs: pd.DataFrame, counts: pd.DataFrame
) -> None:
    """Draw differences with their intervals and counts: red below zero, and blue above."""
    values = means.to_numpy(float)
    reach = np.abs(values[np.isfinite(values)]).max(initial=1)
    form = "+z.2f" if reach < 10 else "+z,.0f" if reach >= 100 else "+z.1f"
    axes.pcolormesh(values, cmap="RdBu", vmin=-reach, vmax=reach, edgecolors="white", linewidth=2)
    for (row, column), value in np.ndenumerate(values):
        x, y = column + 0.5, row + 0.5
        if np.isnan(value):
            axes.text(x, y, "n/a", ha="center", va="center", color=GREY, fontsize=8)
            continue
        low, high, n = (each.to_numpy(float)[row, column] for each in (lows, highs, counts))
        colour = "white" if abs(value) > 0.58 * reach else INK
        axes.text(x, y - 0.08, format(value, form), ha="center", va="baseline", color=colour)
        interval = "" if np.isnan(low) else f"{low:{form}} to {high:{form}}\n"
        axes.text(x, y, f"{interval}n={n:,.0f}", ha="center", va="top", color=colour, fontsize=6.5)
    axes.axvline(1, color=GREY, linewidth=0.8)
    _label_cells(axes, means)


def _label_cells(axes: Axes, means: pd.DataFrame) -> None:
    columns = [label(name).replace("_", "\n") for name in means.columns]
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns, fontsize=8)
    axes.set_yticks(np.arange(len(means)) + 0.5, [label(name, 48) for name in means.index])
    axes.invert_yaxis()
    axes.xaxis.tick_top()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
