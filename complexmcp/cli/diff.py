"""This module defines `complexmcp diff`, which compares two stored runs."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from complexmcp.api.results import load
from complexmcp.cli.thresholds import DEFAULT_MIN_SCORED, check_share
from complexmcp.core.errors import ScenarioError, errors_from
from complexmcp.experiments.run_view import format_cell
from complexmcp.terminal.options import JsonFlag
from complexmcp.terminal.output import print_json, print_table, printable

if TYPE_CHECKING:
    from complexmcp.experiments.diff import Comparison, RegressedSeed

_HEADERS = ("agent", "metric", "seeds", "old", "new", "change", "95% interval", "worse", "better")


def diff(
    old: Annotated[Path, typer.Argument(help="The folder of the run to compare against.")],
    new: Annotated[Path, typer.Argument(help="The folder of the run to judge.")],
    metrics: Annotated[
        list[str] | None,
        typer.Option(
            "--metric",
            metavar="NAME",
            help="What to compare, by default success. For your own, add which is better, as in "
            "NAME:higher or NAME:lower. Repeatable.",
        ),
    ] = None,
    min_scored: Annotated[
        float, typer.Option(metavar="SHARE", help="The least share of pairs that must be scored.")
    ] = DEFAULT_MIN_SCORED,
    force: Annotated[
        bool, typer.Option("--force", help="Compare even if the scenario or its tasks changed.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Compare two stored runs, seed by seed.

    Exits with 1 if the new one is significantly worse, and with 2 if they cannot be compared.
    """
    from complexmcp.experiments.diff import Diff

    check_share("--min-scored", min_scored)
    runs, texts = {folder: load(folder) for folder in (old, new)}, metrics or ["success"]
    for folder, results in runs.items():
        results._check_not_empty()
        with errors_from(str(folder)):
            results._check_metrics([text.partition(":")[0] for text in texts])
    directions = dict(map(_parse_metric, texts))
    with errors_from(f"{old} and {new} cannot be compared"):
        paired = Diff(runs[old]._view, runs[new]._view, directions, min_scored, force)
        rows = paired.compare()
    seeds, regressed = list(paired.find_regressed_seeds()), any(row.regressed for row in rows)
    if as_json:
        print_json(
            {
                "regressed": regressed,
                "comparisons": [
                    asdict(row) | {"regressed": row.regressed, "improved": row.improved}
                    for row in rows
                ],
                "regressed_seeds": [*map(asdict, seeds)],
                "notes": paired.notes,
            }
        )
    else:
        _show(seeds, rows, paired.notes)
    if regressed:
        raise typer.Exit(1)


def _parse_metric(text: str) -> tuple[str, bool]:
    """Return a metric's name, and whether higher is better."""
    from complexmcp.experiments.diff import find_direction

    name, _, better = text.partition(":")
    direction = {"higher": True, "lower": False, "": find_direction(name)}.get(better)
    if direction is None:
        raise ScenarioError(f"--metric: say which is better, as {name}:higher or {name}:lower")
    return name, direction


def _show(seeds: list[RegressedSeed], rows: list[Comparison], notes: list[str]) -> None:
    for each in seeds:
        change = f"{each.metric} went from {each.old:.4g} to {each.new:.4g}"
        print(printable(f"{format_cell(each.cell)}, seed {each.seed}: {change}"))
        for line in (*each.why_failed[:1], each.repro):
            print(f"  {printable(line)}")
    if seeds:
        print()
    print_table([*_HEADERS, "p"], map(_format_row, rows), right="23456789")
    gains = [_format_verdict("improvement", row) for row in rows if row.improved]
    losses = [_format_verdict("regression", row) for row in rows if row.regressed]
    print()
    for line in (*notes, *gains, *(losses or ["No significant regression."])):
        print(printable(line))


def _format_verdict(change: str, row: Comparison) -> str:
    return f"Significant {change} in {row.metric}: {format_cell(row.cell)}."


def _format_row(row: Comparison) -> list[str]:
    interval = f"{row.low:+.3g} to {row.high:+.3g}" if row.pairs > 1 else "-"
    means = f"{row.old:.4g}", f"{row.new:.4g}", f"{row.difference:+.3g}", interval
    counts = str(row.worse), str(row.better), f"{row.p_value:.2g}"
    return [format_cell(row.cell), row.metric, str(row.pairs), *means, *counts]
