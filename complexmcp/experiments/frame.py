"""A store's episodes as a data frame."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from complexmcp.experiments.grid import FAULT_FREE
from complexmcp.store.database import Store
from complexmcp.store.rows import Key
from complexmcp.values import canonical


def frame_of(store: Store, wanted: Callable[[Key], bool]) -> tuple[pd.DataFrame, list[int]]:
    """The rows, in an order that no worker's speed has a say in, and their numbers in the store."""
    frames, keys = [], []
    for page in store.pages():
        if kept := [each for each in page if wanted(each[1])]:
            frames.append(pd.DataFrame([row for *_, row in kept], dtype=object))
            keys += [(key, number) for number, key, _ in kept]
    if not frames:
        return pd.DataFrame(), []
    header = store.header
    variants = {key: place for place, key in enumerate(header.variants)}
    agents = {canonical(label): place for place, label in enumerate(header.agents)}
    ranks = [(variants[k.variant], k.seed, k.tools, agents[k.agent], k.trial) for k, _ in keys]
    order = sorted(range(len(keys)), key=ranks.__getitem__)
    df = pd.concat(frames, ignore_index=True).take(order).reset_index(drop=True)
    if FAULT_FREE in df:
        df[FAULT_FREE] = df[FAULT_FREE].notna()
    _keep_bases_apart(df)
    return df.apply(_typed), [keys[place][1] for place in order]


def _keep_bases_apart(df: pd.DataFrame) -> None:
    """Bytes shown to a model and bytes fetched do not compare, so they never share a column."""
    if "turns" in df and (recorded := df["turns"].notna()).any():
        efficiency = df["context_efficiency"]
        if (fetched := efficiency.mask(recorded)).notna().any():
            df["context_efficiency"] = efficiency.where(recorded)
            df["context_efficiency_fetched"] = fetched


def _typed(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Numbers with gaps become floats, so that a metric has one type whether or not it applies."""
    kind = pd.api.types.infer_dtype(column, skipna=True)
    numeric = kind in ("integer", "floating", "mixed-integer-float", "empty")
    return pd.to_numeric(column) if numeric else column.infer_objects()
