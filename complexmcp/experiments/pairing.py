"""Differences between episodes that share a seed, and so a task and its luck."""

from collections.abc import Sequence

import pandas as pd

from complexmcp.errors import ScenarioError
from complexmcp.experiments.cells import (
    KINDS,
    cells,
    columns_of,
    is_scored,
    measured,
    scale_of,
    with_usage,
)
from complexmcp.experiments.grid import FAULT_FREE
from complexmcp.experiments.intervals import estimate_difference
from complexmcp.experiments.run_view import RunView
from complexmcp.scenario.section import unknown

_SCORED = "is scored"
"""A working column. Like the others here it has a space, so that no metric can share its name."""


def compare(run: RunView, a: str, b: str, metrics: Sequence[str]) -> pd.DataFrame:
    """Agent `a` minus agent `b`."""
    df, agents = run.df, list(run.df["agent"].unique())
    for label in (a, b):
        if label not in agents:
            raise ScenarioError(f"compare: {unknown('agent', label, agents)}")
    by = [axis for axis in run.axes if axis != "agent"]
    first, second = df[df["agent"] == a], df[df["agent"] == b]
    both = df[df["agent"].isin([a, b])]
    return _differences(both, first, second, by, [*by, "seed"], with_usage(both, metrics))


def fault_cost(run: RunView, calm: RunView | None, metrics: Sequence[str]) -> pd.DataFrame:
    """With faults minus without. A pair is feasible or not as its faulty side is."""
    by = [axis for axis in run.axes if axis != FAULT_FREE]
    faulty = run.df[~run.df[FAULT_FREE]] if FAULT_FREE in run.df else run.df
    if calm:
        twins, on = _twins_from(calm, run)
    elif FAULT_FREE in run.df:
        twins, on = run.df[run.df[FAULT_FREE]], [*by, "seed"]
    else:
        raise ScenarioError(
            "fault_cost: this run has no episodes without faults; sweep with fault_free=True, "
            "or pass the Results of the same tasks without faults"
        )
    names = with_usage(faulty, metrics)
    if missing := [name for name in names if name not in twins]:
        raise ScenarioError(f'fault_cost: the calm run has no metric "{missing[0]}"')
    return _differences(faulty, faulty, twins, [*by, "scripted"], on, names)


def _twins_from(calm: RunView, run: RunView) -> tuple[pd.DataFrame, list[str]]:
    """Another run's episodes without faults, and the columns on which they pair with this run's."""
    twins = calm.df
    if FAULT_FREE in twins:
        twins = twins[twins[FAULT_FREE]]
    elif any(variant.get("faults") for variant in calm.header.variants.values()):
        raise ScenarioError("fault_cost: the calm run has faults; give one whose scenario has none")
    if extra := [key for key in calm.header.varied if key not in [*run.header.varied, "tools"]]:
        raise ScenarioError(f"fault_cost: only the calm run varies {extra[0]}")
    on = list(dict.fromkeys(["agent", "tools", "seed", *calm.header.varied]))
    ours, theirs = (df[[*on, "task"]].drop_duplicates() for df in (run.df, twins))
    met = ours.merge(theirs, on=on)
    listed_alike = run.header.scenario.get("tasks") == calm.header.scenario.get("tasks")
    if not listed_alike or (met["task_x"] != met["task_y"]).any():
        raise ScenarioError("fault_cost: the calm run has other tasks; both need the same list")
    if met.empty:
        raise ScenarioError(f"fault_cost: no calm episode has the same {', '.join(on)} as one here")
    return twins, on


def _differences(
    wanted: pd.DataFrame,
    first: pd.DataFrame,
    second: pd.DataFrame,
    by: list[str],
    on: list[str],
    metrics: list[str],
) -> pd.DataFrame:
    """A pair for each cell and seed in `wanted`.

    Its second side is found by the `on` columns alone, so that one twin can serve several cells.
    """
    own = list(dict.fromkeys([*by, *on]))
    pairs = wanted[list(dict.fromkeys([*own, *KINDS]))].drop_duplicates()
    ours, theirs = _by_seed(first, pairs[own], metrics), _by_seed(second, pairs[on], metrics)
    used = (ours[_SCORED].notna() & theirs[_SCORED].notna()).to_numpy()
    # Averaging leaves rounding error, which must not pass for a difference.
    differences = {name: (ours[name] - theirs[name]).round(12).to_numpy() for name in metrics}
    scales = {name: scale_of(wanted, name) for name in metrics}
    table = []
    for row, places in cells(pairs, by):
        row |= {"pairs": int(used[places].sum()), "dropped": int((~used[places]).sum())}
        for name, scale in scales.items():
            found = estimate_difference(differences[name][places], scale)
            row |= columns_of(name, found) | {f"{name}_dropped": len(places) - found.n}
        table.append(row)
    return pd.DataFrame(table)


def _by_seed(side: pd.DataFrame, keys: pd.DataFrame, metrics: list[str]) -> pd.DataFrame:
    """For each row of `keys`, the means over its scored trials. With none, all are NaN."""
    scored, on = side[is_scored(side)], list(keys.columns)
    groups = [scored[key].rename(f"by {key}") for key in on]
    values = measured(scored, metrics).assign(**{_SCORED: 1.0})
    means = values.groupby(groups, sort=False, dropna=False).mean().reset_index()
    return keys.add_prefix("by ").merge(means, how="left", on=[f"by {key}" for key in on])
