"""This module exports a run's episodes as CSV, JSON Lines or Parquet."""

import csv
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from complexmcp.core.errors import needs_extra
from complexmcp.core.values import Json
from complexmcp.experiments.run_view import RunView
from complexmcp.reports.exports import as_text, make_portable, write_atomically

_Rows: TypeAlias = Iterator[dict[str, Json]]

_OUTCOME_COLUMNS = ("answer", "status", "error")
_BATCH = 1000
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@\uff0b\uff0d\uff1d\uff20]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][-+]?\d+)?", re.ASCII)


def write_table(view: RunView, path: Path, kind: str) -> None:
    """Write a row for each episode. The file appears only once it is whole."""
    df = view.df.rename(columns={name: f"metric_{name}" for name in _OUTCOME_COLUMNS})
    with write_atomically(path) as temporary:
        _WRITERS[kind](temporary, df, _read_rows(df, view))


def _read_rows(df: pd.DataFrame, view: RunView) -> _Rows:
    """Yield the rows, with one episode's trace in memory at a time."""
    names = [*df.columns, *_OUTCOME_COLUMNS]
    for label, *values in df.itertuples(name=None):
        episode = view.episode_at(label)
        solution = episode.solution
        outcome = (as_text(solution.answer), solution.status) if solution else (None, None)
        yield dict(zip(names, map(make_portable, [*values, *outcome, episode.error]), strict=True))


def _write_csv(path: Path, df: pd.DataFrame, rows: _Rows) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_escape_formula, [*df.columns, *_OUTCOME_COLUMNS]))
        writer.writerows(map(_escape_formula, row.values()) for row in rows)


def _escape_formula(value: Json) -> Json:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula."""
    if not isinstance(value, str) or _NEGATIVE_NUMBER.fullmatch(value):
        return value
    text = _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", value)
    return f"'{text}" if _FORMULA.match(text) else text


def _write_jsonl(path: Path, _: pd.DataFrame, rows: _Rows) -> None:
    with path.open("w", encoding="ascii", newline="") as file:
        file.writelines(f"{json.dumps(row, allow_nan=False)}\n" for row in rows)


def _write_parquet(path: Path, df: pd.DataFrame, rows: _Rows) -> None:
    with needs_extra("parquet"):
        import pyarrow as pa  # type: ignore[import-untyped]
        import pyarrow.parquet as pq  # type: ignore[import-untyped]

    # Types come from whole columns, since one batch may hold nothing but gaps.
    types = {name: _infer_parquet_type(df, name) for name in df.columns} | dict.fromkeys(
        _OUTCOME_COLUMNS, "string"
    )
    schema = pa.schema(types.items())
    texts = [name for name, kind in types.items() if kind == "string"]
    rows = (row | {name: as_text(row[name]) for name in texts} for row in rows)
    with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        while batch := list(islice(rows, _BATCH)):
            writer.write_table(pa.Table.from_pylist(batch, schema))


def _infer_parquet_type(df: pd.DataFrame, name: str) -> str:
    """Return a column's Parquet type. A column of mixed types becomes text."""
    if pd.api.types.is_numeric_dtype(df[name]):
        return str(df[name].dtype)
    return "bool" if pd.api.types.infer_dtype(df[name]) == "boolean" else "string"


_WRITERS = {"csv": _write_csv, "jsonl": _write_jsonl, "parquet": _write_parquet}
