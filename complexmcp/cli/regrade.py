"""`complexmcp regrade`: a stored run under other weights or metrics."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from complexmcp.api import debugging
from complexmcp.cli.options import JsonFlag, StoredRunArgument, assignment, import_from_here
from complexmcp.cli.summary_table import show_summary
from complexmcp.cli.terminal import console, print_json, print_table
from complexmcp.errors import ScenarioError
from complexmcp.scenario.section import unknown
from complexmcp.scoring.collectors import Collector
from complexmcp.user_code import load_module


def regrade(
    folder: StoredRunArgument,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A weight, such as weights.planning=0.5."),
    ] = None,
    references: Annotated[
        list[str] | None,
        typer.Option("--metric", metavar="FILE.py:FUNCTION", help="A metric of your own."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A new folder to store the result in.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a stored run again, with other weights or metrics.

    It needs no agent and no catalogue, and leaves the run as it is.
    """
    import_from_here()
    changes = dict(map(assignment, assignments or ()))
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        metrics = dict(map(_metric, references or ()))
        results = debugging.regrade(folder, changes=changes, metrics=metrics, out=out)
    numeric = [name for name in metrics if not any(isinstance(v, str) for v in results.df[name])]
    if not numeric:
        show_summary(results, as_json=as_json)
        return
    summary = results.summary(metrics=numeric)
    if as_json:
        print_json((results.summary().combine_first(summary)).to_dict("records"))
        return
    show_summary(results, as_json=False)
    console().print()
    columns = [*summary.columns[: list(summary.columns).index("scripted")], "feasible", *numeric]
    rows = summary[columns].itertuples(index=False)
    print_table(
        columns, ([f"{v:.4g}" if isinstance(v, float) else str(v) for v in r] for r in rows)
    )


def _metric(reference: str) -> tuple[str, Collector]:
    source, _, name = reference.rpartition(":")
    if not source:
        raise ScenarioError(f'--metric: expected file.py:function, not "{reference}"')
    functions = {key: value for key, value in vars(load_module(source)).items() if callable(value)}
    if name not in functions:
        raise ScenarioError(f"{source}: {unknown('function', name, functions)}")
    return name, functions[name]
