"""Means over episodes, each with its count and its interval."""

import math
from collections.abc import Sequence

import pandas as pd

from complexmcp.experiments.intervals import bootstrap, wilson

HEADLINE = ("success", "score", "recovery_rate", "sound_recovery_rate", "redundancy_rate")
_RATES_OF_EPISODES = ("success", "false_claim")


def summarise(df: pd.DataFrame, by: Sequence[str], metrics: Sequence[str]) -> pd.DataFrame:
    """A row for each group. Feasible and infeasible episodes are never mixed."""
    keys = [*by, *(["scripted"] if "agent" in by else []), "feasible"]
    rows = []
    for values, group in df.groupby(keys, sort=False, dropna=False):
        scored = group[group["ended_by"] != "infra_error"]
        row = {
            **dict(zip(keys, values, strict=True)),
            "episodes": len(group),
            "scored": len(scored),
        }
        for metric in metrics:
            row |= _estimate(scored, metric)
        rows.append(row)
    table = pd.DataFrame(rows)
    rank = {agent: place for place, agent in enumerate(df["agent"].unique())}
    order = [key for key in by if key in ("agent", "tools")]
    return table.sort_values(
        ["feasible", *order],
        ascending=[False, *[True] * len(order)],
        key=lambda column: column.map(rank) if column.name == "agent" else column,
        kind="stable",
        ignore_index=True,
    )


def _estimate(scored: pd.DataFrame, metric: str) -> dict[str, float]:
    present = scored[scored[metric].notna()]
    values, seeds = present[metric].to_numpy(float), present["seed"].to_numpy()
    if not len(values):
        low = high = math.nan
    elif metric in _RATES_OF_EPISODES and len(set(seeds)) == len(seeds):
        low, high = wilson(values.sum(), len(values))
    else:
        low, high = bootstrap(values, seeds)
    mean = float(values.mean()) if len(values) else math.nan
    return {metric: mean, f"{metric}_low": low, f"{metric}_high": high, f"{metric}_n": len(values)}
