"""A cap on what one call of a sweep spends.

Episodes go out in waves that what is left should pay for, and a wave is always finished. So nothing
that was paid for is thrown away, and no episode is cut short by the others' spending.
"""

import json
import math
from collections.abc import Iterable, Iterator
from itertools import islice
from numbers import Real

from complexmcp.errors import ScenarioError
from complexmcp.experiments.grid import Point
from complexmcp.store.rows import Record

_WIDEST_WAVE = 256


class BudgetSpent(UserWarning):
    """A sweep has stopped with episodes left to play."""


class Budget:
    def __init__(self, *, usd: float | None, tokens: int | None) -> None:
        given = {"budget_usd": usd, "budget_tokens": tokens}
        self._left = {name: cap for name, cap in given.items() if cap is not None}
        for name, cap in self._left.items():
            if isinstance(cap, bool) or not isinstance(cap, Real) or not 0 < cap < math.inf:
                raise ScenarioError(f"{name}: expected a number above 0, not {cap!r}")
        self._dearest = dict.fromkeys(self._left, 0.0)

    def waves(self, points: Iterator[Point]) -> Iterator[Iterable[Point]]:
        """Each wave must be charged before the next is asked for."""
        if not self._left:
            yield points
            return
        size = 1
        while min(self._left.values()) > 0 and (wave := list(islice(points, size))):
            yield wave
            affordable = [self._left[name] // most for name, most in self._dearest.items() if most]
            size = max(1, int(min(2 * size, _WIDEST_WAVE, min(affordable, default=1))))

    def charge(self, records: Iterable[Record]) -> None:
        for record in records if self._left else ():
            row = json.loads(record.row_json)
            tokens = (row["input_tokens"] or 0) + (row["output_tokens"] or 0)
            if "budget_usd" in self._left and tokens and row["cost_usd"] is None:
                raise ScenarioError(
                    f'budget_usd: the price of "{row["agent"]}" is unknown; use budget_tokens'
                )
            amounts = {"budget_usd": row["cost_usd"] or 0, "budget_tokens": tokens}
            for name in self._left:
                self._left[name] = round(self._left[name] - amounts[name], 12)
                self._dearest[name] = max(self._dearest[name], amounts[name])
