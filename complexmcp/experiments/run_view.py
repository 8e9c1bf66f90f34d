"""This module defines the view of a run that statistics and reports read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from complexmcp.experiments.campaign import EPISODE
from complexmcp.runner.episode import Episode
from complexmcp.store.header import Header

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, slots=True)
class RunView:
    """A view holds a run's table and header, and loads its episodes on demand."""

    df: pd.DataFrame
    axes: list[str]
    """The columns that set a cell apart: `agent`, then `tools` and any varied keys."""
    header: Header
    episode_at: Callable[[int], Episode]
    """Loads the episode with this label in the index of `df`."""

    @property
    def is_campaign(self) -> bool:
        return EPISODE in self.axes

    @property
    def pooled_axes(self) -> list[str]:
        """The axes of a table in which each campaign's episodes are taken together."""
        return [axis for axis in self.axes if axis != EPISODE]

    def load_episodes(self) -> Iterator[tuple[dict[str, Any], int, Episode]]:
        """Yield each episode after its cell and its trial, with one trace in memory at a time."""
        if self.df.empty:
            return
        for label, trial, *values in self.df[["trial", *self.axes]].itertuples(name=None):
            yield dict(zip(self.axes, values, strict=True)), trial, self.episode_at(label)


def format_cell(cell: Mapping[str, Any]) -> str:
    """Return a cell in words, such as `hasty, tools=30`."""
    return ", ".join(str(v) if axis == "agent" else f"{axis}={v}" for axis, v in cell.items())
