"""What every table of statistics shares: its rows, their order, and each metric's columns."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from complexmcp.agent import Usage
from complexmcp.experiments.intervals import AMOUNT, COUNT, RATE, SHARE, Estimate, Integers, Scale

KINDS = ("feasible", "forbidden")
"""No row of a table mixes episodes that differ in these."""

_USAGE = [each.name for each in fields(Usage)]
_SCALES = {
    name: scale
    for scale, names in {
        RATE: "success false_claim over_refusal",
        SHARE: "score subgoal_rate redundancy_rate data_flow_accuracy recovery_rate "
        "sound_recovery_rate adaptation_rate context_efficiency context_efficiency_fetched "
        "efficiency planning robustness",
        COUNT: "calls unknown_tool_calls invalid_calls dependency_violations collateral_writes "
        "unsafe_actions input_tokens output_tokens turns overhead_messages overhead_bytes",
        AMOUNT: "sim_time_s time_ratio cost_usd first_token_s",
    }.items()
    for name in names.split()
}


def cells(df: pd.DataFrame, by: Sequence[str]) -> Iterator[tuple[dict[str, Any], Integers]]:
    """Each cell's values, and the positions of its rows.

    Feasible cells come first. Then numbers ascend, and other values keep the order of `df`.
    """
    if df.empty:
        return
    keys = list(dict.fromkeys([*by, *KINDS]))
    ranks = [~df["feasible"].to_numpy(bool), df["forbidden"].to_numpy(bool)]
    for key in by:
        numeric = pd.api.types.is_numeric_dtype(df[key])
        ranks.append(pd.factorize(df[key], sort=numeric, use_na_sentinel=False)[0])
    order = np.lexsort(ranks[::-1])
    starts = np.flatnonzero(np.diff(np.array(ranks)[:, order], prepend=-1).any(axis=0))
    labels: list[Any] = df[keys].iloc[order[starts]].to_dict("records")
    yield from zip(labels, np.split(order, starts[1:]), strict=True)


def is_scored(df: pd.DataFrame) -> "pd.Series[bool]":
    return df["ended_by"] != "infra_error"


def measured(df: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """The metrics as floats, with NaN wherever one does not apply or was not scored."""
    return df[list(metrics)].astype(float).where(is_scored(df), axis=0)


def with_usage(df: pd.DataFrame, metrics: Iterable[str]) -> list[str]:
    """The metrics, then tokens and cost if any episode has them."""
    spent = [name for name in _USAGE if name in df and df[name].notna().any()]
    return list(dict.fromkeys([*metrics, *spent]))


def scale_of(df: pd.DataFrame, metric: str) -> Scale:
    """A user's metric is a rate if it gives booleans, and otherwise has no known bounds."""
    if metric in _SCALES:
        return _SCALES[metric]
    return RATE if pd.api.types.infer_dtype(df[metric]) == "boolean" else Scale()


def columns_of(metric: str, found: Estimate) -> dict[str, float]:
    return {
        metric + end: value for end, value in zip(("", "_low", "_high", "_n"), found, strict=True)
    }
