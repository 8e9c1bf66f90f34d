"""What a sweep gives."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from complexmcp.errors import ScenarioError
from complexmcp.scenario.section import unknown

if TYPE_CHECKING:
    import pandas as pd


class Results:
    def __init__(self, rows: list[dict[str, Any]], axes: Sequence[str]) -> None:
        self._rows = rows
        self._axes = list(axes)

    def __len__(self) -> int:
        return len(self._rows)

    @cached_property
    def df(self) -> pd.DataFrame:
        """A row for each episode. A metric that does not apply is missing, and means skip it."""
        import pandas as pd

        return pd.DataFrame(self._rows)

    def summary(self, *, metrics: Sequence[str] | None = None) -> pd.DataFrame:
        """A row for each agent, tool count and varied value.

        Each metric has its mean, a 95% interval (`_low`, `_high`) and its count (`_n`).
        """
        from complexmcp.experiments.summary import HEADLINE, summarise

        names = [metrics] if isinstance(metrics, str) else metrics or HEADLINE
        for name in names:
            if name not in self.df:
                raise ScenarioError(f"metrics: {unknown('metric', name, self.df.columns)}")
            if any(isinstance(row[name], str) for row in self._rows):
                raise ScenarioError(f'metrics: "{name}" is text, so it has no mean')
        return summarise(self.df, self._axes, names)
