"""Agents' means with their intervals, along an axis or side by side. Both take a summary."""

from itertools import cycle
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from complexmcp.reports.canvas import BLUE, GREEN, GREY, INK, ORANGE, PINK, RED, SKY
from complexmcp.reports.legible import agent_label, label

_COLOURS = (BLUE, RED, GREEN, PINK, ORANGE, INK, SKY, GREY)
_MARKERS = "osD^vPX"


def looks_of(df: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """How each agent is drawn. Its marker tells it apart without colour."""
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


def legend_of(looks: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {
        "handles": [Line2D([], [], **look) for look in looks.values()],
        "labels": [look["label"] for look in looks.values()],
        "handlelength": 3,
    }


def draw_curves(
    axes: Axes, summary: pd.DataFrame, x: str, metric: str, looks: dict[str, dict[str, Any]]
) -> None:
    """Bands that overlap turn to mud, so each point has a whisker too, set a little to one side."""
    step_in = min(0.055, 0.4 / len(looks))
    for place, (agent, look) in enumerate(looks.items()):
        rows = summary[summary["agent"] == agent].sort_values(x)
        aside_in = step_in * (place - (len(looks) - 1) / 2)
        shifted = axes.transData + ScaledTranslation(aside_in, 0, axes.figure.dpi_scale_trans)
        band = rows[x], rows[f"{metric}_low"], rows[f"{metric}_high"]
        shade = axes.fill_between(*band, color=look["color"], alpha=0.07, linewidth=0)
        whiskers = axes.vlines(*band, color=look["color"], alpha=0.7, linewidth=1)
        for part in (shade, whiskers, *axes.plot(rows[x], rows[metric], **look)):
            part.set_transform(shifted)
    axes.margins(x=0.1)
    ticks = sorted(set(summary[x]))
    if x == "tools":
        axes.set_xscale("log")
        axes.minorticks_off()
    if x == "tools" or len(ticks) <= 8:
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set(xlabel="tools listed" if x == "tools" else label(x), ylabel=label(metric))
    axes.grid(axis="y")


def draw_dots(
    axes: Axes, summary: pd.DataFrame, metric: str, looks: dict[str, dict[str, Any]]
) -> None:
    for place, (agent, look) in enumerate(looks.items()):
        for row in summary[summary["agent"] == agent].to_dict("records"):
            ends = row[f"{metric}_low"], row[f"{metric}_high"]
            axes.hlines(place, *ends, color=look["color"], linewidth=7, alpha=0.25)
            axes.plot([row[metric]], [place], **look)
    axes.set_yticks(range(len(looks)), [look["label"] for look in looks.values()])
    axes.set(xlabel=label(metric), ylim=(len(looks) - 0.5, -0.5))
    axes.grid(axis="x")
