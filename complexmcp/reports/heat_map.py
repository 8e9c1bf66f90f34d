"""A table of means, each coloured by its size and shown with its count."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from complexmcp.reports.canvas import GREY, INK
from complexmcp.reports.legible import label


def draw_heat_map(axes: Axes, means: pd.DataFrame, counts: pd.DataFrame) -> None:
    """The two frames have the same rows and columns. The scale spans at least 0 to 1."""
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
    columns = [label(name).replace("_", "\n") for name in means.columns]
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns, fontsize=8)
    axes.set_yticks(np.arange(len(means)) + 0.5, [label(name, 48) for name in means.index])
    axes.invert_yaxis()
    axes.xaxis.tick_top()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
