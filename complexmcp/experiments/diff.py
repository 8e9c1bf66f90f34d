"""This module compares two runs of one scenario, seed by seed, and tests for regressions."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from complexmcp.core.errors import ScenarioError
from complexmcp.core.values import Json
from complexmcp.experiments.grid import FAULT_FREE
from complexmcp.experiments.intervals import estimate_difference
from complexmcp.experiments.run_view import RunView, format_cell
from complexmcp.experiments.significance import adjust_by_holm, compute_p_value
from complexmcp.experiments.statistics import find_scale, is_scored
from complexmcp.scoring.metrics import Scale

_Key: TypeAlias = tuple[Json, ...]
"""A value for each axis, and then the seed."""

ALPHA = 0.05
_SCORED, _LABEL = "is scored", "row label"
"""Temporary columns. Their names have a space, so that no metric can share them."""
_BAD_SHARES = ("false_claim", "over_refusal", "redundancy_rate", "unverified")


@dataclass(frozen=True, slots=True)
class Comparison:
    """A comparison gives one metric in one cell, or in all of an agent's, as new minus old."""

    cell: dict[str, Json]
    metric: str
    pairs: int
    old: float
    new: float
    difference: float
    low: float
    high: float
    worse: int
    better: int
    p_value: float
    """Two-sided, and adjusted for the number of comparisons."""
    is_worse: bool

    @property
    def regressed(self) -> bool:
        return self.is_worse and self.p_value < ALPHA

    @property
    def improved(self) -> bool:
        return not self.is_worse and self.p_value < ALPHA


@dataclass(frozen=True, slots=True)
class RegressedSeed:
    """A regressed seed is worse in the new run. Its reasons are those of its worst trial."""

    cell: dict[str, Json]
    seed: int
    metric: str
    old: float
    new: float
    why_failed: list[str]
    repro: str


class Diff:
    """A diff pairs the episodes of two runs, or refuses if they cannot be compared.

    `metrics` says of each metric whether higher is better. With `force`, runs that were set or
    scored differently are compared all the same.
    """

    def __init__(
        self,
        old: RunView,
        new: RunView,
        metrics: Mapping[str, bool],
        min_scored: float,
        force: bool,
    ) -> None:
        if sorted(old.header.varied) != sorted(new.header.varied):
            raise ScenarioError(f"one varies {old.header.varied}, the other {new.header.varied}")
        self.notes: list[str] = []
        self._new, self._metrics = new, metrics
        self._axes = list(dict.fromkeys([*new.axes, *old.axes]))
        before, after = (
            each.df.assign(**{FAULT_FREE: each.df.get(FAULT_FREE, False)}) for each in (old, new)
        )
        if before["agent"].nunique() == after["agent"].nunique() == 1:
            before["agent"] = after["agent"].iloc[0]
        self._before, self._after = self._group(before), self._group(after)
        self._shared = [key for key in self._after if key in self._before]
        if not self._shared:
            raise ScenarioError(f"no two episodes have the same {', '.join(self._axes)} and seed")
        for name, side in {"old": self._before, "new": self._after}.items():
            if alone := len(side) - len(self._shared):
                self.notes.append(
                    f"Left out {alone} of the {name} run's seeds, which have no pair."
                )
        if change := next(self._find_changes(old, new), None):
            if not force:
                raise ScenarioError(f"{change}; run the old agent again, or pass --force")
            self.notes.append(f"Compared by force, though {change}.")
        self._check_scored(min_scored)

    def compare(self) -> list[Comparison]:
        """Return a comparison for each cell and metric, and for each agent with several cells."""
        groups = [(self._name(cell), keys) for cell, keys in self._split(len(self._axes)).items()]
        groups += [
            (self._name(agent), keys)
            for agent, keys in self._split(1).items()
            if len({key[:-1] for key in keys}) > 1
        ]
        rows = []
        for metric in self._metrics:
            found = [row for cell, keys in groups if (row := self._compare(cell, keys, metric))]
            if not found:
                raise ScenarioError(f"{metric} applies to no seed in both runs")
            rows += found
        adjusted = adjust_by_holm([row.p_value for row in rows])
        return [replace(row, p_value=p) for row, p in zip(rows, adjusted, strict=True)]

    def find_regressed_seeds(self) -> Iterator[RegressedSeed]:
        for metric, is_higher_better in self._metrics.items():
            sign = 1 if is_higher_better else -1
            for key, old, new in self._pair(self._shared, metric):
                if sign * round(new - old, 12) < 0:
                    trials = [row for row in self._after[key] if _has_value(row, metric)]
                    worst = trials[int(np.argmin([sign * row[metric] for row in trials]))]
                    episode = self._new.episode_at(worst[_LABEL])
                    place = self._name(key[:-1]), episode.seed, metric
                    yield RegressedSeed(*place, old, new, episode.why_failed, episode.repro)

    def _compare(self, cell: dict[str, Json], keys: list[_Key], metric: str) -> Comparison | None:
        """Compare means over seeds. A seed counts once, however many cells and trials it has."""
        by_seed: dict[int, list[tuple[float, float]]] = {}
        for key, was, now in self._pair(keys, metric):
            by_seed.setdefault(key[-1], []).append((was, now))
        if not by_seed:
            return None
        old, new = np.array([np.mean(pairs, axis=0) for pairs in by_seed.values()]).T
        differences = (new - old).round(12)
        gains = differences if self._metrics[metric] else -differences
        found = estimate_difference(differences, find_scale(self._new.df, metric))
        return Comparison(
            cell,
            metric,
            pairs=found.n,
            old=float(old.mean()),
            new=float(new.mean()),
            difference=found.mean,
            low=found.low,
            high=found.high,
            worse=int((gains < 0).sum()),
            better=int((gains > 0).sum()),
            p_value=compute_p_value(differences),
            is_worse=bool(gains.sum() < 0),
        )

    def _pair(self, keys: Sequence[_Key], metric: str) -> Iterator[tuple[_Key, float, float]]:
        """Yield the old and the new mean over trials, wherever the metric has both."""
        for key in keys:
            old, new = (
                [row[metric] for row in side[key] if _has_value(row, metric)]
                for side in (self._before, self._after)
            )
            if old and new:
                yield key, sum(old) / len(old), sum(new) / len(new)

    def _group(self, df: pd.DataFrame) -> dict[_Key, list[dict[str, Json]]]:
        """Return the trials of each cell and seed."""
        columns = [*self._axes, "seed", "fingerprint", *self._metrics]
        table = df[list(dict.fromkeys(columns))].astype(object)
        table = table.where(table.notna(), None)
        table[_SCORED], table[_LABEL] = is_scored(df), df.index
        groups: dict[_Key, list[Json]] = {}
        for row in table.to_dict("records"):
            groups.setdefault(tuple(row[name] for name in (*self._axes, "seed")), []).append(row)
        return groups

    def _split(self, depth: int) -> dict[_Key, list[_Key]]:
        """Return the shared keys, grouped by their values on the first `depth` axes."""
        groups: dict[_Key, list[_Key]] = {}
        for key in self._shared:
            groups.setdefault(key[:depth], []).append(key)
        return groups

    def _name(self, values: _Key) -> dict[str, Json]:
        return dict(zip(self._axes, values, strict=False))

    def _find_changes(self, old: RunView, new: RunView) -> Iterator[str]:
        """Describe what, besides the agent, could make the results of a pair differ."""
        if any(
            self._before[key][0]["fingerprint"] != self._after[key][0]["fingerprint"]
            for key in self._shared
        ):
            was, now = (
                replace(header, scenario=header.scenario | {"name": ""}, agents={}, metrics={})
                for header in (old.header, new.header)
            )
            yield from (what for what, _ in was.find_conflicts(now))
            yield "the fingerprints of their scenarios differ"
        for name in self._metrics:
            if old.header.metrics.get(name) != new.header.metrics.get(name):
                yield f'the code of metric "{name}" has changed'

    def _check_scored(self, min_scored: float) -> None:
        """Refuse a cell with too few scored pairs, so that a broken sweep cannot pass."""
        wanted, dropped = Counter(key[:-1] for key in self._before), 0
        for cell, keys in self._split(len(self._axes)).items():
            scored = len(list(self._pair(keys, _SCORED)))
            if not scored or scored / wanted[cell] < min_scored:
                raise ScenarioError(
                    f"only {scored} of the old run's {wanted[cell]} seeds are scored in both for "
                    f"{format_cell(self._name(cell))}; resume the sweep, or lower --min-scored"
                )
            dropped += len(keys) - scored
        if dropped:
            self.notes.append(f"Left out {dropped} of the pairs, which lack a score.")


def _has_value(row: Mapping[str, Json], metric: str) -> bool:
    return bool(row[_SCORED]) and row[metric] is not None and math.isfinite(row[metric])


def find_direction(metric: str) -> bool | None:
    """Return whether a higher value is better, or None for a metric of the user's own."""
    scale = find_scale(pd.DataFrame({metric: []}), metric)
    return None if scale == Scale() else scale.most == 1 and metric not in _BAD_SHARES
