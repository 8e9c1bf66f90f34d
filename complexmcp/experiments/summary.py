"""Means over episodes, each with its count and its interval."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from complexmcp.errors import ScenarioError
from complexmcp.experiments.cells import (
    cells,
    columns_of,
    is_scored,
    measured,
    scale_of,
    with_usage,
)
from complexmcp.experiments.intervals import RATE, SHARE, estimate
from complexmcp.experiments.reliability import all_succeed, check_k

HEADLINE = ("success", "score", "recovery_rate", "sound_recovery_rate", "redundancy_rate")
FAULT = "fault"
"""To group by this puts an episode under each kind of fault that it met, or under "none"."""


def summarise(df: pd.DataFrame, by: Sequence[str], metrics: Sequence[str]) -> pd.DataFrame:
    """A row for each group. Feasible, infeasible and forbidden episodes are never mixed."""
    if FAULT in by and FAULT not in df:
        kinds = df["faults_met"].replace("", "none").str.split()
        df = df.assign(**{FAULT: kinds}).explode(FAULT)
    scales = {metric: scale_of(df, metric) for metric in with_usage(df, metrics)}
    values = {metric: measured(df, [metric])[metric].to_numpy() for metric in scales}
    seeds, scored = df["seed"].to_numpy(), is_scored(df).to_numpy()
    table = []
    for row, places in cells(df, _marking_scripted(by)):
        row |= {"episodes": len(places), "scored": int(scored[places].sum())}
        for metric, scale in scales.items():
            row |= columns_of(metric, estimate(values[metric][places], seeds[places], scale))
        table.append(row)
    return pd.DataFrame(table)


def summarise_trials(df: pd.DataFrame, by: Sequence[str], k: int) -> pd.DataFrame:
    """pass^k for each group, over its seeds that have at least k scored trials."""
    check_k(k)
    if k > (most := df["trial"].nunique()):
        raise ScenarioError(f"pass_hat_k: k is {k}, but the run has trials={most}")
    seeds, success = df["seed"].to_numpy(), measured(df, ["success"])["success"].to_numpy()
    table = []
    for row, places in cells(df, _marking_scripted(by)):
        _, seed = np.unique(seeds[places], return_inverse=True)
        trials = np.bincount(seed, ~np.isnan(success[places])).astype(int)
        wins = np.bincount(seed, success[places] == 1).astype(int)
        kept = np.flatnonzero(trials >= k)
        chances = np.array([all_succeed(wins[each], trials[each], k) for each in kept])
        found = estimate(chances, kept, RATE if trials.max() == k else SHARE)
        dropped = len(trials) - len(kept)
        table.append(row | {"k": k, **columns_of("pass_hat_k", found), "dropped": dropped})
    return pd.DataFrame(table)


def _marking_scripted(by: Sequence[str]) -> list[str]:
    return [*by, "scripted"] if "agent" in by else [*by]
