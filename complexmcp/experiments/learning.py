"""This module measures what agents learn in campaigns, against their controls with wiped memory.

A pair is one episode of one campaign, as the agent and as its control played it. A campaign is a
seed, and is the unit of every interval. docs/reference/statistics.md defines each figure.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from complexmcp.core.errors import ScenarioError
from complexmcp.experiments.campaign import EPISODE, WIPED
from complexmcp.experiments.intervals import estimate, estimate_difference
from complexmcp.experiments.run_view import RunView
from complexmcp.experiments.statistics import find_scale, is_scored, make_columns
from complexmcp.scenario.model import QUIRKS
from complexmcp.scenario.section import unknown
from complexmcp.scoring.metrics import COUNT, SHARE, Scale
from complexmcp.store.records import HITS_BY_QUIRK

_Row: TypeAlias = dict[str, Any]

_SIDES = ("", "control_")
"""The prefixes of the agent's columns and of its control's."""
_PAIR = ["seed", "trial", EPISODE]
_STRETCH = ["seed", "trial", "quirk", "since"]
"""A stretch is the part of a campaign in which one quirk stays the same."""


@dataclass(frozen=True, slots=True)
class _Pairs:
    """These are one agent's episodes in one cell, and its control's, on the same index."""

    agent: pd.DataFrame
    control: pd.DataFrame
    """All NaN if no control ran."""
    scored: "pd.Series[bool]"
    """Whether both sides were scored, for every episode of every campaign, played or not."""

    @property
    def sides(self) -> dict[str, pd.DataFrame]:
        """The two sides, by the prefix of their columns."""
        return dict(zip(_SIDES, (self.agent, self.control), strict=True))


def summarise_learning(run: RunView, by: str, metric: str) -> pd.DataFrame:
    """Return a row for each agent, or for each of its episodes or quirks."""
    tables = {"agent": _tabulate_agent, EPISODE: _tabulate_episodes, "quirk": _tabulate_quirks}
    if not run.is_campaign:
        raise ScenarioError("learning: this run is no campaign; use cm.campaign to run one")
    if by not in list(tables):
        raise ScenarioError(f"learning: by: {unknown('breakdown', str(by), tables)}")
    scale = replace(find_scale(run.df, metric), binary=False)
    cells = list(_pair_up(run, metric))
    rows = [cell | row for cell, pairs in cells for row in tables[by](pairs, metric, scale)]
    if rows:
        return pd.DataFrame(rows)
    cell, pairs = cells[0]  # No quirk was at stake, but the table still has its columns.
    return pd.DataFrame([cell | _describe_quirk("", False, _list_stretches(pairs))])[:0]


def _pair_up(run: RunView, metric: str) -> Iterator[tuple[_Row, _Pairs]]:
    """Yield each agent's cell and pairs. Only feasible tasks that nothing forbids are kept."""
    given = run.df.reindex(columns=["input_tokens", "output_tokens", "memory_bytes", HITS_BY_QUIRK])
    figures = pd.DataFrame(
        {
            "value": run.df[metric].astype(float),
            "tokens": given["input_tokens"].astype(float) + given["output_tokens"].astype(float),
            "memory_bytes": given["memory_bytes"].astype(float),
            "quirks": given[HITS_BY_QUIRK],
            "succeeded": run.df["success"].eq(True),
            "scored": is_scored(run.df),
            "ordinary": run.df["feasible"].eq(True) & run.df["forbidden"].eq(False),
        }
    ).join(run.df[_PAIR])
    cells = {
        key: figures.loc[rows.index].set_index(_PAIR)
        for key, rows in run.df.groupby([*run.pooled_axes, "scripted"], sort=False, dropna=False)
    }
    length = int(run.df[EPISODE].max()) + 1
    for key, agent in cells.items():
        label, *rest = key
        if str(label).endswith(WIPED) and (str(label).removesuffix(WIPED), *rest) in cells:
            continue
        control = cells.get((f"{label}{WIPED}", *rest))
        cell = dict(zip([*run.pooled_axes, "scripted"], key, strict=True))
        yield cell, _align(agent, control, length)


def _align(agent: pd.DataFrame, control: pd.DataFrame | None, length: int) -> _Pairs:
    sides = [agent] if control is None else [agent, control]
    campaigns = sorted({place[:2] for side in sides for place in side.index})
    index = pd.MultiIndex.from_tuples(
        [(*campaign, episode) for campaign in campaigns for episode in range(length)], names=_PAIR
    )
    scored, ordinary = (
        pd.concat([side[name].reindex(index, fill_value=False) for side in sides], axis=1).all(
            axis=1
        )
        for name in ("scored", "ordinary")
    )
    kept = index[scored & ordinary]
    return _Pairs(
        agent.loc[kept], (agent[:0] if control is None else control).reindex(kept), scored
    )


def _tabulate_agent(pairs: _Pairs, metric: str, scale: Scale) -> Iterator[_Row]:
    row = _compare_sides(pairs, metric, scale)
    stretches = _list_stretches(pairs)
    changed = stretches["since"] > 0
    row |= _count_episodes(stretches[~changed], "to_avoid")
    yield row | _count_episodes(stretches[changed], "to_recover")


def _tabulate_episodes(pairs: _Pairs, metric: str, scale: Scale) -> Iterator[_Row]:
    for episode in pairs.scored.index.unique(EPISODE):
        agent, control, scored = (
            each[each.index.get_level_values(EPISODE) == episode]
            for each in (pairs.agent, pairs.control, pairs.scored)
        )
        yield {EPISODE: episode} | _compare_sides(_Pairs(agent, control, scored), metric, scale)


def _tabulate_quirks(pairs: _Pairs, metric: str, scale: Scale) -> Iterator[_Row]:
    stretches = _list_stretches(pairs)
    for quirk in QUIRKS:
        for changed in (False, True):
            own = stretches[stretches["quirk"].eq(quirk) & stretches["since"].gt(0).eq(changed)]
            if not own.empty:
                yield _describe_quirk(quirk, changed, own)


def _describe_quirk(quirk: str, changed: bool, stretches: pd.DataFrame) -> _Row:
    row: _Row = {"quirk": quirk, "changed": changed, "campaigns": stretches["seed"].nunique()}
    row["at_stake"] = int(stretches["at_stake"].sum())
    for side in _SIDES:
        totals = stretches.groupby("seed")[[f"{side}avoided", "at_stake"]].sum(min_count=1)
        row |= _average(f"{side}avoided", totals.iloc[:, 0] / totals["at_stake"], SHARE)
    return row | _count_episodes(stretches, "to_avoid")


def _compare_sides(pairs: _Pairs, metric: str, scale: Scale) -> _Row:
    """Return the means of both sides, the gain, and the memory's size and cost in tokens."""
    agent, control = pairs.agent, pairs.control
    row: _Row = {
        "campaigns": len(agent.index.unique("seed")),
        "pairs": len(agent),
        "dropped": len(pairs.scored) - len(agent),
    }
    gain = agent["value"] - control["value"]
    applies = gain.notna() | control["scored"].isna()
    for side, frame in pairs.sides.items():
        row |= _average(side + metric, frame["value"][applies], scale)
    row |= _average_difference("gain", gain, scale)
    if metric != "memory_bytes":
        last = agent["memory_bytes"].groupby(["seed", "trial"]).last()
        row |= _average("memory_bytes", last, COUNT)
    return row | _average_difference("extra_tokens", agent["tokens"] - control["tokens"], COUNT)


def _list_stretches(pairs: _Pairs) -> pd.DataFrame:
    """Return a row for each stretch in which a quirk was at stake, with each side's counts."""
    outcomes: dict[tuple[Any, ...], list[tuple[int, list[bool | None]]]] = {}
    played = (side[["quirks", "succeeded"]].to_numpy() for side in pairs.sides.values())
    for (seed, trial, episode), *sides in zip(pairs.agent.index, *played, strict=True):
        quirks: list[_Row] = [
            json.loads(text) if isinstance(text, str) else {} for text, _ in sides
        ]
        for kind, fact in quirks[0].items():
            if fact["at_stake"]:
                avoided = [
                    bool(succeeded and not met[kind]["hits"]) if met else None
                    for met, (_, succeeded) in zip(quirks, sides, strict=True)
                ]
                stretch = (seed, trial, kind, fact["since"])
                outcomes.setdefault(stretch, []).append((episode, avoided))
    gaps = set(pairs.scored.index[~pairs.scored])
    rows = []
    for stretch, episodes in outcomes.items():
        seed, trial, _, since = stretch
        last = episodes[-1][0]
        first_gap = next((k for k in range(since, last) if (seed, trial, k) in gaps), last + 1)
        unbroken = sum(episode < first_gap for episode, _ in episodes)
        row = dict(zip(_STRETCH, stretch, strict=True)) | {"at_stake": len(episodes)}
        for place, side in enumerate(pairs.sides):
            row |= _follow(side, [avoided[place] for _, avoided in episodes], unbroken)
        rows.append(row)
    counts = [side + name for side in pairs.sides for name in ("avoided", "missed", "censored")]
    table = pd.DataFrame(rows, columns=[*_STRETCH, "at_stake", *counts])
    return table.astype(dict.fromkeys(["since", "at_stake", *counts], float))


def _follow(side: str, avoided: list[bool | None], unbroken: int) -> _Row:
    """Count one side's episodes in a stretch. The first `unbroken` come before any gap."""
    if None in avoided:
        return {}
    row: _Row = {f"{side}avoided": avoided.count(True)}
    if seen := avoided[:unbroken]:
        row[f"{side}missed"] = seen.index(True) if any(seen) else len(seen)
        row[f"{side}censored"] = not any(seen)
    return row


def _count_episodes(stretches: pd.DataFrame, name: str) -> _Row:
    """Return each side's episodes before it avoided a quirk, and the share that is censored."""
    row: _Row = {}
    by_seed = stretches.set_index("seed")
    for side in _SIDES:
        row |= _average(f"{side}episodes_{name}", by_seed[f"{side}missed"], COUNT)
        row[f"{side}episodes_{name}_censored"] = _by_campaign(by_seed[f"{side}censored"]).mean()
    return row


def _by_campaign(values: "pd.Series[float]") -> "pd.Series[float]":
    # Averaging leaves rounding error, which must not pass for a difference.
    return values.astype(float).groupby("seed").mean().round(12)


def _average(name: str, values: "pd.Series[float]", scale: Scale) -> _Row:
    means = _by_campaign(values)
    return make_columns(name, estimate(np.asarray(means, float), means.index.to_numpy(), scale))


def _average_difference(name: str, values: "pd.Series[float]", scale: Scale) -> _Row:
    return make_columns(name, estimate_difference(np.asarray(_by_campaign(values), float), scale))
