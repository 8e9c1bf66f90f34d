"""This module prints a sweep's statistics as tables that fit 80 columns."""

import math
import textwrap
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from complexmcp.api.results import Results
from complexmcp.experiments.grid import FAULT_FREE
from complexmcp.scoring.review import UNVERIFIED_REASON
from complexmcp.terminal.output import console, print_json, print_table, printable

_Row: TypeAlias = dict[str, Any]
_Columns: TypeAlias = Mapping[str, Callable[[_Row], str]]

_WIDTH = 80
_LABELS = ("agent", "tools")
_RATES_NOTE = (
    "recovery: the share of steps spoiled by a fault that the agent got past. sound: the share "
    "that it got past with no early retry or risky write. redundant: the share of calls that were "
    "of no use. n counts the episodes to which a rate applies."
)
_MEANS: _Columns = {
    "success": lambda row: _format_share(row, "success"),
    "score": lambda row: _format_share(row, "score"),
    "recovery": lambda row: _format_rate(row, "recovery_rate"),
    "sound": lambda row: _format_number(row["sound_recovery_rate"]),
    "redundant": lambda row: _format_rate(row, "redundancy_rate"),
}
_UNVERIFIED: _Columns = {
    "success": lambda row: _format_number(row["success"]),
    "of that, unverified": lambda row: _format_number(row["unverified"]),
}
_SPENDING: _Columns = {
    "tokens in": lambda row: _format_number(row["input_tokens"], ",.0f"),
    "tokens out": lambda row: _format_number(row["output_tokens"], ",.0f"),
    "cost in USD": lambda row: (
        _format_interval(row, "cost_usd", ".4f") if "cost_usd" in row else "n/a"
    ),
}
_TURNS: _Columns = {
    "turns": lambda row: _format_number(row["turns"], ".1f"),
    "first token (s)": lambda row: _format_number(row.get("first_token_s", math.nan)),
    "overhead (bytes)": lambda row: _format_number(row["overhead_bytes"], ",.0f"),
}
_DIFFERENCES: _Columns = {
    "success": lambda row: _format_interval(row, "success", "+z.2f"),
    "score": lambda row: _format_interval(row, "score", "+z.2f"),
    "pairs": lambda row: f"{row['pairs']} of {row['pairs'] + row['dropped']}",
}
_RELIABILITY: _Columns = {
    "pass^k": lambda row: _format_share(row, "pass_hat_k"),
    "seeds": lambda row: f"{row['pass_hat_k_n']} of {row['pass_hat_k_n'] + row['dropped']}",
}
_GAINS: _Columns = {
    "score": lambda row: _format_number(row["score"]),
    "wiped": lambda row: _format_number(row["control_score"]),
    "gain": lambda row: _format_interval(row, "gain", "+z.2f"),
    "campaigns": lambda row: str(row["campaigns"]),
    "pairs": _DIFFERENCES["pairs"],
}
_LESSONS: _Columns = {
    "to avoid": lambda row: _format_episodes(row, "episodes_to_avoid"),
    "to recover": lambda row: _format_episodes(row, "episodes_to_recover"),
    "memory (bytes)": lambda row: _format_number(row["memory_bytes"], ",.0f"),
    "extra tokens": lambda row: _format_number(row["extra_tokens"], "+z,.0f"),
}
_LESSONS_NOTE = (
    "The episodes with a quirk at stake before it was first avoided, from the start or from a "
    "change, with the control's in brackets. > marks a lower bound: some were never avoided."
)


def show_summary(results: Results, *, as_json: bool) -> None:
    """Print the means, then spending, pass^k, comparison and fault cost where they apply."""
    if results._view.is_campaign:
        show_learning(results, as_json=as_json)
        return
    rows = _list_rows(results.summary())
    if as_json:
        print_json(rows)
        return
    df, varied = results.df, [axis for axis in results._axes if axis not in _LABELS]
    for heading, section in _split_sections(rows, varied).items():
        _print_section(f"Fingerprint {section[0]['fingerprint']}", heading, section, _MEANS)
        _print_wrapped(_describe_scored(section))
        if unverified := [row for row in section if row.get("unverified", 0) > 0]:
            _print_section(f"Unverified: {UNVERIFIED_REASON}", heading, unverified, _UNVERIFIED)
        if with_tokens := [row for row in section if row.get("input_tokens_n")]:
            _print_section("Spent in an episode", heading, with_tokens, _SPENDING)
        if with_turns := [row for row in section if row.get("turns_n")]:
            _print_section("The model in an episode", heading, with_turns, _TURNS)
        print()
    further = []
    if (k := df["trial"].nunique()) > 1:
        further.append((f"All {k} trials succeed", results.pass_hat_k(k), _RELIABILITY))
    if len(agents := list(dict.fromkeys(row["agent"] for row in rows))) == 2:
        title = " minus ".join(dict.fromkeys(_format_label(row, "agent") for row in rows))
        further.append((title, results.compare(*agents), _DIFFERENCES))
    if FAULT_FREE in df and not df[FAULT_FREE].all():
        further.append(("With faults minus without", results.fault_cost(), _DIFFERENCES))
    for title, table, columns in further:
        for heading, section in _split_sections(_list_rows(table), varied).items():
            _print_section(title, heading, section, columns)
            print()
    _print_notes(df, rows)


def show_learning(results: Results, *, as_json: bool) -> None:
    """Print what each agent of a campaign gained from its memory, and how fast."""
    rows = _list_rows(results.learning())
    if as_json:
        print_json(rows)
        return
    varied = [axis for axis in results._view.pooled_axes if axis not in _LABELS]
    with_tokens = [row for row in _list_rows(results.summary()) if row.get("input_tokens_n")]
    for title, shown, columns in (
        ("Spent in an episode", with_tokens, _SPENDING),
        ("With memory and wiped", rows, _GAINS),
        ("Quirks and memory", rows, _LESSONS),
    ):
        for heading, section in _split_sections(shown, varied).items():
            _print_section(title, heading, section, columns)
            print()
    _print_wrapped(_LESSONS_NOTE)
    scripted = "* scripted: told the plan. " * any(row["scripted"] for row in rows)
    _print_wrapped(f"{scripted}Ranges are 95% intervals over campaigns.")


def _format_episodes(row: _Row, name: str) -> str:
    """Format an agent's count of episodes and its control's, marking those that are censored."""
    own, control = (
        ">" * (row[f"{column}_censored"] > 0) + _format_number(row[column], ".1f")
        for column in (name, f"control_{name}")
    )
    return own if control == "n/a" else f"{own} ({control})"


def _print_notes(df: Any, rows: list[_Row]) -> None:
    from complexmcp.experiments.statistics import describe_infeasible

    if infeasible := describe_infeasible(df):
        _print_wrapped(f"{infeasible} In these, faults block the task, so success is saying so.")
    if any(row["recovery_rate_n"] or row["redundancy_rate_n"] for row in rows):
        _print_wrapped(_RATES_NOTE)
    _print_wrapped(
        f"{'* scripted: told the plan. ' * bool(df['scripted'].any())}Ranges are 95% intervals."
    )


def _list_rows(table: Any) -> list[_Row]:
    return list(table.to_dict("records"))


def _split_sections(rows: list[_Row], varied: list[str]) -> dict[tuple[str, ...], list[_Row]]:
    """Group rows by heading. Varied keys and kinds of episode go there, to save columns."""
    sections: dict[tuple[str, ...], list[_Row]] = {}
    for row in rows:
        marks = {
            **{f"{key}={row[key]}": True for key in varied if key != FAULT_FREE},
            "without faults": row.get(FAULT_FREE),
            "infeasible episodes": not row.get("feasible", True),
            "forbidden tasks": row.get("forbidden"),
        }
        sections.setdefault(tuple(mark for mark in marks if marks[mark]), []).append(row)
    return sections


def _print_section(
    title: str, heading: tuple[str, ...], rows: list[_Row], columns: _Columns
) -> None:
    _print_wrapped(", ".join([title, *heading]))
    labels = {
        name: [_format_label(row, name) for row in rows] for name in _LABELS if name in rows[0]
    }
    figures = {name: [cell(row) for row in rows] for name, cell in columns.items()}
    parts = [figures]
    if _measure_width(labels | figures) > console().width and len(figures) > 2:
        named = list(figures.items())  # Two tables are easier to read than cells that wrap.
        parts = [dict(named[:2]), dict(named[2:])]
    for place, part in enumerate(parts):
        if place:
            print()
        table = labels | part
        print_table(list(table), zip(*table.values(), strict=True), right="123456789")


def _measure_width(table: Mapping[str, list[str]]) -> int:
    """Return the least width at which no cell wraps, with a space between columns."""
    return sum(max(map(len, [name, *cells])) + 1 for name, cells in table.items()) - 1


def _format_label(row: _Row, name: str) -> str:
    return f"{row[name]}{'*' if name == 'agent' and row['scripted'] else ''}"


def _describe_scored(rows: list[_Row]) -> str:
    """Say how many episodes were scored: first the rows that differ, then the usual count."""
    counts = [f"{row['scored']} of {row['episodes']} scored" for row in rows]
    ((usual, sharing),) = Counter(counts).most_common(1)
    named = [
        f"{count} for {row['agent']}" + (f" at {row['tools']} tools" if "tools" in row else "")
        for row, count in zip(rows, counts, strict=True)
        if count != usual or sharing == 1
    ]
    rest = [f"{usual} in each {'other ' if named else ''}row"] if sharing > 1 else []
    return "; ".join([*named, *rest]) + "."


def _print_wrapped(text: str) -> None:
    print(textwrap.fill(printable(text), _WIDTH))


def _format_number(value: float, form: str = ".2f") -> str:
    return "n/a" if math.isnan(value) else format(value, form)


def _format_rate(row: _Row, metric: str) -> str:
    """Format a rate with the number of episodes to which it applies."""
    n = row[f"{metric}_n"]
    return _format_number(row[metric]) + (f" n={n}" if n else "")


def _format_share(row: _Row, metric: str) -> str:
    """Format a share with its interval. The bounds drop their leading zeros to save space."""
    low, high = (
        _format_number(row[f"{metric}_{end}"]).removeprefix("0")[:3] for end in ("low", "high")
    )
    return _format_number(row[metric]) + ("" if low == "n/a" else f" ({low}-{high})")


def _format_interval(row: _Row, metric: str, form: str) -> str:
    low, high = (_format_number(row[f"{metric}_{end}"], form) for end in ("low", "high"))
    return _format_number(row[metric], form) + ("" if low == "n/a" else f" ({low}, {high})")
