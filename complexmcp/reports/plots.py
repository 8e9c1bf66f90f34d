"""The plots of a run."""

import math

import pandas as pd
from matplotlib.figure import Figure

from complexmcp.errors import ScenarioError
from complexmcp.experiments.cells import is_scored
from complexmcp.experiments.run_view import RunView
from complexmcp.experiments.summary import FAULT, summarise
from complexmcp.reports.canvas import canvas, house_style
from complexmcp.reports.curves import draw_curves, draw_dots, legend_of, looks_of
from complexmcp.reports.heat_map import draw_heat_map
from complexmcp.reports.legible import agent_label, label
from complexmcp.reports.populations import Population, populations
from complexmcp.scenario.section import unknown


def plot_run(run: RunView, kind: str, metric: str) -> Figure:
    """It draws the feasible episodes, or failing those the next population, and says which."""
    kinds = {"tools": _means, "faults": _fault_map}
    if kind not in kinds:
        raise ScenarioError(f"plot: {unknown('plot', kind, kinds)}")
    drawn = populations(run.df)[0]
    if metric not in run.df:
        raise ScenarioError(f"plot: {unknown('metric', metric, run.df.columns)}")
    if any(isinstance(value, str) for value in run.df[metric].unique()):
        raise ScenarioError(f'plot: "{metric}" is text, so it has no mean')
    with house_style():
        return kinds[kind](run, drawn, metric)


def _means(run: RunView, drawn: Population, metric: str) -> Figure:
    """The first axis of numbers runs along the bottom, and the others make panels."""
    df, varying = drawn.df, _varying(run, drawn)
    x = next((n for n in varying if df[n].dtype.kind in "if" and df[n].notna().all()), None)
    rest = [name for name in varying if name != x]
    summary = summarise(df, ["agent", *varying], [metric])
    panels = list(summary.groupby(rest, sort=False, dropna=False)) if rest else [((), summary)]
    columns = 2 if len(panels) == 4 else min(3, len(panels))
    rows = math.ceil(len(panels) / columns)
    looks = looks_of(df)
    height_in = max(2.7, 0.2 * len(looks) / rows) if x else 0.6 + 0.3 * len(looks)
    figure = canvas(
        4.4 + 2.4 * columns,
        0.9 + height_in * rows,
        _title(df, metric),
        f"Means with 95% intervals. {_scope(run, drawn)}",
    )
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    means = summary[metric].dropna()
    for axes, (values, panel) in zip(grid, panels, strict=False):
        if x:
            draw_curves(axes, panel, x, metric, looks)
        else:
            draw_dots(axes, panel, metric, looks)
        if means.between(0, 1).all() and not (summary[f"{metric}_high"] > 1).any():
            (axes.set_ylim if x else axes.set_xlim)(-0.04, 1.04)
        elif not x and axes is not grid[0]:
            axes.sharex(grid[0])
        named = (f"{label(n, 20)} = {label(v, 20)}" for n, v in zip(rest, values, strict=True))
        axes.set_title("\n".join(named), fontsize=9)
        if not axes.get_subplotspec().is_first_col():
            axes.set_ylabel("")
    for spare in grid[len(panels) :]:
        spare.remove()
    if x:
        figure.legend(**legend_of(looks), loc="outside right center")
    return figure


def _fault_map(run: RunView, drawn: Population, metric: str) -> Figure:
    means, counts = by_fault_met(drawn.df, metric)
    pooled = ", ".join(map(label, _varying(run, drawn)))
    figure = canvas(
        max(6.8, 1.6 + 0.8 * len(means.columns)),
        1.4 + 0.42 * len(means),
        f"{_title(drawn.df, metric)}, by fault met",
        "An episode counts under each kind that touched its calls; an agent that stops early meets "
        f"fewer.\n{_scope(run, drawn)}{f' Pooled over {pooled}.' if pooled else ''}",
    )
    draw_heat_map(figure.subplots(), means, counts)
    return figure


def by_fault_met(df: pd.DataFrame, metric: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Means and counts, with a row for each agent and a column for each kind of fault."""
    table = summarise(df, ["agent", FAULT], [metric])
    agents = df.drop_duplicates("agent")
    kinds = sorted(set(table[FAULT]), key=lambda kind: (kind != "none", kind))
    means, counts = (
        table.pivot(index="agent", columns=FAULT, values=column)
        .reindex(index=agents["agent"], columns=kinds)
        .set_axis([*map(agent_label, agents["agent"], agents["scripted"])])
        for column in (metric, f"{metric}_n")
    )
    return means, counts


def _varying(run: RunView, drawn: Population) -> list[str]:
    return [name for name in run.axes[1:] if drawn.df[name].nunique(dropna=False) > 1]


def _title(df: pd.DataFrame, metric: str) -> str:
    return f"{label(df['scenario'].iloc[0])}: {label(metric)}"


def _scope(run: RunView, drawn: Population) -> str:
    scored = int(is_scored(drawn.df).sum())
    others = f", of {len(run.df):,} in all" if scored < len(run.df) else ""
    scripted = " * Scripted: told the plan." if drawn.df["scripted"].any() else ""
    return f"{scored:,} {drawn.name} episodes{others}.{scripted}"
