"""A sweep's summary as a table."""

import math
from typing import Any

from complexmcp.api.results import Results
from complexmcp.cli.terminal import console, print_json, print_table

_MEANS = {
    "recovery": "recovery_rate",
    "sound": "sound_recovery_rate",
    "redundant": "redundancy_rate",
}


def show_summary(results: Results, *, as_json: bool) -> None:
    summary = results.summary()
    rows: list[Any] = summary.to_dict("records")
    if as_json:
        print_json(rows)
        return
    columns = list(summary.columns)
    axes = columns[1 : columns.index("scripted")]
    axes += ["feasible"] if not summary["feasible"].all() else []
    counts = [f"{row['scored']} of {row['episodes']}" for row in rows]
    uneven = len(set(counts)) > 1
    table = [
        [
            f"{row['agent']}{'*' if row['scripted'] else ''}",
            *[str(row[key]) for key in axes],
            *([count] if uneven else []),
            _with_interval(row, "success"),
            _with_interval(row, "score"),
            *[_figure(row[metric]) for metric in _MEANS.values()],
        ]
        for row, count in zip(rows, counts, strict=True)
    ]
    headers = ["agent", *axes, *(["scored"] if uneven else []), "success", "score", *_MEANS]
    print_table(headers, table, right="123456789")
    notes = [
        "* scripted: told the plan." if summary["scripted"].any() else "",
        "" if uneven else f"{counts[0]} scored in each row.",
        "Ranges are 95% intervals.",
    ]
    console().print(" ".join(filter(None, notes)))


def _figure(value: float) -> str:
    return "n/a" if math.isnan(value) else f"{value:.2f}"


def _with_interval(row: Any, metric: str) -> str:
    """The bounds go without their leading zeros, so that the table fits 80 columns."""
    low, high = (_figure(row[f"{metric}_{end}"]).removeprefix("0")[:3] for end in ("low", "high"))
    return f"{_figure(row[metric])} ({low}-{high})"
