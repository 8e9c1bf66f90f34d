"""This module turns the data frame of a run's episodes into tables of statistics.

A summary gives means over episodes. A comparison gives differences between episodes that share a
seed, and so a task and its random draws. Every figure comes with its count and its interval.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from complexmcp.core.agent import Usage
from complexmcp.core.errors import ScenarioError
from complexmcp.experiments.campaign import EPISODE
from complexmcp.experiments.grid import FAULT_FREE
from complexmcp.experiments.intervals import Estimate, Integers, estimate, estimate_difference
from complexmcp.experiments.reliability import check_k, compute_pass_chance
from complexmcp.experiments.run_view import RunView
from complexmcp.scenario.section import unknown
from complexmcp.scoring.metrics import AMOUNT, COUNT, RATE, SCALES, SHARE, Scale
from complexmcp.store.records import to_cell
from complexmcp.tasks.task import TIERS

HEADLINE = ("success", "score", "recovery_rate", "sound_recovery_rate", "redundancy_rate")
FAULT = "fault"
"""Grouping by this puts an episode under each kind of fault that it met, or under "none"."""

_NEVER_MIXED = ("feasible", "forbidden")
"""No row of a table mixes episodes that differ in these columns."""
_SCORED = "is scored"
"""A temporary column. Its name has a space, so that no metric can share it."""
_USAGE = [each.name for each in fields(Usage)]
_OTHER_SCALES = {
    "context_efficiency_fetched": SHARE,
    **dict.fromkeys(_USAGE, COUNT),
    "cost_usd": AMOUNT,
    "first_token_s": AMOUNT,
}
"""The scales of the numeric columns that are not metrics."""


def summarise(df: pd.DataFrame, by: Sequence[str], metrics: Sequence[str]) -> pd.DataFrame:
    """Return a row of means for each group, keeping infeasible and forbidden episodes apart."""
    if FAULT in by and FAULT not in df:
        df = _repeat_by_fault(df)
    if "success" in metrics and "unverified" in df and df["unverified"].eq(True).any():
        metrics = [*metrics, "unverified"]
    scales = {metric: find_scale(df, metric) for metric in _add_usage(df, metrics)}
    values = {metric: _read_metrics(df, [metric])[metric].to_numpy() for metric in scales}
    seeds, scored = df["seed"].to_numpy(), is_scored(df).to_numpy()
    table = []
    for row, places in _split_cells(df, _add_scripted(by)):
        row |= {"episodes": len(places), "scored": int(scored[places].sum())}
        for metric, scale in scales.items():
            row |= make_columns(metric, estimate(values[metric][places], seeds[places], scale))
        table.append(row)
    return pd.DataFrame(table)


def summarise_run(run: RunView, splits: Sequence[str], metrics: Sequence[str]) -> pd.DataFrame:
    """Return the means of each cell. A whole campaign has its first episode's fingerprint."""
    df = run.df
    if run.is_campaign and EPISODE not in splits:
        cells = df.sort_values(EPISODE).groupby(run.pooled_axes, dropna=False)
        df = df.assign(fingerprint=cells["fingerprint"].transform("first"))
    table = summarise(df, [*run.pooled_axes, *splits, "fingerprint"], metrics)
    table["fingerprint"] = table.pop("fingerprint")
    return table


def _repeat_by_fault(df: pd.DataFrame) -> pd.DataFrame:
    """Return each episode once for each kind of fault that it met."""
    return df.assign(**{FAULT: df["faults_met"].replace("", "none").str.split()}).explode(FAULT)


def describe_infeasible(df: pd.DataFrame) -> str:
    """Say how many episodes of each tier faults made infeasible, or nothing if none."""
    df = df[~df[FAULT_FREE]] if FAULT_FREE in df else df
    if df["feasible"].all():
        return ""
    tiers = dict(iter((~df["feasible"].astype(bool)).groupby(df["tier"])))
    order = [tier for tier in TIERS if tier in tiers]
    order += sorted(set(tiers) - set(order), key=lambda tier: (len(str(tier)), tier))
    counts = (f"{tiers[tier].sum():,} of {len(tiers[tier]):,} {tier}" for tier in order)
    return f"Infeasible episodes by tier: {', '.join(counts)}."


def summarise_trials(df: pd.DataFrame, by: Sequence[str], k: int) -> pd.DataFrame:
    """Return pass^k for each group, over its seeds that have at least k scored trials."""
    check_k(k)
    if k > (most := df["trial"].nunique()):
        raise ScenarioError(f"pass_hat_k: k is {k}, but the run has trials={most}")
    seeds, success = df["seed"].to_numpy(), _read_metrics(df, ["success"])["success"].to_numpy()
    table = []
    for row, places in _split_cells(df, _add_scripted(by)):
        _, seed = np.unique(seeds[places], return_inverse=True)
        trials = np.bincount(seed, ~np.isnan(success[places])).astype(int)
        wins = np.bincount(seed, success[places] == 1).astype(int)
        kept = np.flatnonzero(trials >= k)
        chances = np.array([compute_pass_chance(wins[each], trials[each], k) for each in kept])
        found = estimate(chances, kept, RATE if trials.max() == k else SHARE)
        dropped = len(trials) - len(kept)
        table.append(row | {"k": k, **make_columns("pass_hat_k", found), "dropped": dropped})
    return pd.DataFrame(table)


def _add_scripted(by: Sequence[str]) -> list[str]:
    return [*by, "scripted"] if "agent" in by else [*by]


def compare(
    run: RunView, a: object, b: object, metrics: Sequence[str], along: str = "agent"
) -> pd.DataFrame:
    """Return the paired differences of the episodes where `along` is `a`, minus those with `b`.

    A pair counts as feasible if both its episodes are, and as forbidden if either is.
    """
    _check_pairable(run, along)
    is_first, is_second = (_select_side(run, along, value) for value in (a, b))
    by = [axis for axis in run.pooled_axes if axis != along]
    on = [*(axis for axis in run.axes if axis != along), "seed"]
    both = run.df[is_first | is_second]
    pairs = both.groupby(on, sort=False, dropna=False)
    both = both.assign(
        feasible=pairs["feasible"].transform("all"), forbidden=pairs["forbidden"].transform("any")
    )
    first, second, names = run.df[is_first], run.df[is_second], _add_usage(both, metrics)
    return _tabulate_differences(both, first, second, _add_scripted(by), on, names)


def _check_pairable(run: RunView, along: str) -> None:
    """Raise unless the sweep ran each seed at every value of this column."""
    valid = list(dict.fromkeys([*run.axes, "tools", "trial"]))
    if along not in run.df:
        raise ScenarioError(f"compare: along: {unknown('column', along, valid)}")
    if along not in valid:
        raise ScenarioError(
            f'compare: the sweep did not vary "{along}", so its values share no seeds to pair; '
            f'use summary(by="{along}"), or compare along {", ".join(valid)}'
        )


def _select_side(run: RunView, along: str, value: object) -> "pd.Series[bool]":
    """Return which episodes have this value in the column, or raise if none has."""

    def match(name: str) -> "pd.Series[bool]":
        return run.df[name].isna() if value is None else run.df[name].isin([to_cell(value)])

    if (found := match(along)).any():
        return found
    if other := next((name for name in run.axes if match(name).any()), None):
        raise ScenarioError(f'compare: {value!r} is a value of {other}; pass along="{other}"')
    values = run.df[along].drop_duplicates().tolist()
    if along == "agent":
        raise ScenarioError(f"compare: {unknown('agent', str(value), values)}")
    raise ScenarioError(f"compare: no episode has {along}={value!r}; the run has {values}")


def fault_cost(run: RunView, calm: RunView | None, metrics: Sequence[str]) -> pd.DataFrame:
    """Return the paired differences of episodes with faults minus those without.

    A pair counts as feasible if its episode with faults is.
    """
    by = [axis for axis in run.axes if axis != FAULT_FREE]
    faulty = run.df[~run.df[FAULT_FREE]] if FAULT_FREE in run.df else run.df
    if calm:
        fault_free, on = _select_calm_episodes(calm, run)
    elif FAULT_FREE in run.df:
        fault_free, on = run.df[run.df[FAULT_FREE]], [*by, "seed"]
    else:
        raise ScenarioError(
            "fault_cost: this run has no episodes without faults; sweep with fault_free=True, "
            "or pass the Results of the same tasks without faults"
        )
    names = _add_usage(faulty, metrics)
    if missing := [name for name in names if name not in fault_free]:
        raise ScenarioError(f'fault_cost: the calm run has no metric "{missing[0]}"')
    return _tabulate_differences(faulty, faulty, fault_free, [*by, "scripted"], on, names)


def fault_cost_by_kind(run: RunView, faulty: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return what faults cost each agent in these episodes: in "all", and by the kind met.

    Each episode is paired with the run's fault-free ones of its cell and seed. The differences of
    one seed are then averaged, so that the count is of seeds.
    """
    on = [*(axis for axis in run.axes if axis != FAULT_FREE), "seed"]
    without = _average_trials(run.df[run.df[FAULT_FREE]], faulty[on], [metric])[metric]
    cost = _read_metrics(faulty, [metric])[metric] - without.to_numpy()
    costs = faulty[["agent", "seed", "faults_met"]].assign(cost=cost)
    met = _repeat_by_fault(costs[costs["faults_met"] != ""])
    table, scale = [], find_scale(faulty, metric)
    for (agent, kind), rows in pd.concat([costs.assign(**{FAULT: "all"}), met]).groupby(
        ["agent", FAULT]
    ):
        by_seed = rows.groupby("seed")["cost"].mean().round(12).to_numpy()
        found = estimate_difference(by_seed, scale)
        table.append({"agent": agent, FAULT: kind, **make_columns(metric, found)})
    return pd.DataFrame(table)


def _select_calm_episodes(calm: RunView, run: RunView) -> tuple[pd.DataFrame, list[str]]:
    """Return another run's fault-free episodes, and the columns that pair them with this run's."""
    fault_free = calm.df
    if FAULT_FREE in fault_free:
        fault_free = fault_free[fault_free[FAULT_FREE]]
    elif any(variant.get("faults") for variant in calm.header.variants.values()):
        raise ScenarioError("fault_cost: the calm run has faults; give one whose scenario has none")
    if extra := [key for key in calm.header.varied if key not in [*run.header.varied, "tools"]]:
        raise ScenarioError(f"fault_cost: only the calm run varies {extra[0]}")
    on = list(dict.fromkeys(["agent", "tools", "seed", *calm.header.varied]))
    ours, theirs = (df[[*on, "task"]].drop_duplicates() for df in (run.df, fault_free))
    met = ours.merge(theirs, on=on)
    listed_alike = run.header.scenario.get("tasks") == calm.header.scenario.get("tasks")
    if not listed_alike or (met["task_x"] != met["task_y"]).any():
        raise ScenarioError("fault_cost: the calm run has other tasks; both need the same list")
    if met.empty:
        raise ScenarioError(f"fault_cost: no calm episode has the same {', '.join(on)} as one here")
    return fault_free, on


def _tabulate_differences(
    wanted: pd.DataFrame,
    first: pd.DataFrame,
    second: pd.DataFrame,
    by: list[str],
    on: list[str],
    metrics: list[str],
) -> pd.DataFrame:
    """Return a row for each cell of `wanted`, from one pair of episodes per seed.

    The second of a pair is found by the `on` columns alone, so that it can serve several cells.
    A campaign has a pair for each episode, and their mean is its seed's difference.
    """
    own = list(dict.fromkeys([*by, *on]))
    pairs = wanted[list(dict.fromkeys([*own, *_NEVER_MIXED]))].drop_duplicates()
    ours, theirs = (
        _average_trials(first, pairs[own], metrics),
        _average_trials(second, pairs[on], metrics),
    )
    used = (ours[_SCORED].notna() & theirs[_SCORED].notna()).to_numpy()
    # Averaging leaves rounding error, which must not pass for a difference.
    differences = {name: (ours[name] - theirs[name]).round(12).to_numpy() for name in metrics}
    scales = {name: find_scale(wanted, name) for name in metrics}
    table = []
    for row, places in _split_cells(pairs, by):
        seeds = pairs["seed"].to_numpy()[places]
        count, paired = len(set(seeds)), len(set(seeds[used[places]]))
        row |= {"pairs": paired, "dropped": count - paired}
        for name, scale in scales.items():
            by_seed = pd.Series(differences[name][places]).groupby(seeds, sort=False).mean()
            found = estimate_difference(np.asarray(by_seed.round(12), float), scale)
            row |= make_columns(name, found) | {f"{name}_dropped": count - found.n}
        table.append(row)
    return pd.DataFrame(table)


def _average_trials(side: pd.DataFrame, keys: pd.DataFrame, metrics: list[str]) -> pd.DataFrame:
    """Return the means over the scored trials of each row of `keys`, or NaN if it has none."""
    scored, on = side[is_scored(side)], list(keys.columns)
    groups = [scored[key].rename(f"by {key}") for key in on]
    values = _read_metrics(scored, metrics).assign(**{_SCORED: 1.0})
    means = values.groupby(groups, sort=False, dropna=False).mean().reset_index()
    return keys.add_prefix("by ").merge(means, how="left", on=[f"by {key}" for key in on])


def _split_cells(df: pd.DataFrame, by: Sequence[str]) -> Iterator[tuple[dict[str, Any], Integers]]:
    """Yield each cell's values, and the positions of its rows.

    Feasible cells come first. Then numbers ascend, and other values keep the order of `df`.
    """
    if df.empty:
        return
    keys = list(dict.fromkeys([*by, *_NEVER_MIXED]))
    ranks = [~df["feasible"].to_numpy(bool), df["forbidden"].to_numpy(bool)]
    for key in by:
        numeric = pd.api.types.is_numeric_dtype(df[key])
        ranks.append(pd.factorize(df[key], sort=numeric, use_na_sentinel=False)[0])
    order = np.lexsort(ranks[::-1])
    starts = np.flatnonzero(np.any([np.diff(rank[order], prepend=-1) != 0 for rank in ranks], 0))
    labels: list[Any] = df[keys].iloc[order[starts]].to_dict("records")
    yield from zip(labels, np.split(order, starts[1:]), strict=True)


def is_scored(df: pd.DataFrame) -> "pd.Series[bool]":
    return df["ended_by"] != "infra_error"


def _read_metrics(df: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """Return the metrics as floats, with NaN wherever one does not apply or was not scored."""
    return df[list(metrics)].astype(float).where(is_scored(df), axis=0)


def _add_usage(df: pd.DataFrame, metrics: Iterable[str]) -> list[str]:
    """Return the metrics, followed by the columns of usage that any episode has."""
    spent = [name for name in _USAGE if name in df and df[name].notna().any()]
    return list(dict.fromkeys([*metrics, *spent]))


def find_scale(df: pd.DataFrame, metric: str) -> Scale:
    """Return a column's scale. A user's metric is a rate if it is boolean, or else unbounded."""
    if scale := SCALES.get(metric) or _OTHER_SCALES.get(metric):
        return scale
    return RATE if pd.api.types.infer_dtype(df[metric]) == "boolean" else Scale()


def make_columns(metric: str, found: Estimate) -> dict[str, float]:
    return {
        metric + end: value for end, value in zip(("", "_low", "_high", "_n"), found, strict=True)
    }
