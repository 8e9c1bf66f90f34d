"""`complexmcp import`."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from complexmcp.cli.terminal import print_table, printable, warn
from complexmcp.imported.task import ImportedTask
from complexmcp.values import Json


def import_tasks(
    paths: Annotated[
        list[Path],
        typer.Argument(help="A checkout, a part of one, a task, or MCP-Atlas's CSV or Parquet."),
    ],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a line of JSON for each task or shared server.")
    ] = False,
    overlap: Annotated[
        bool, typer.Option("--overlap", help="Print the servers that the benchmarks share.")
    ] = False,
) -> None:
    """Read another benchmark's tasks, and say what each needs.

    It knows MCPMark, MCP-Universe, MCP-Atlas and Toolathlon.
    """
    from complexmcp.imported.reading import read_tasks

    tasks, problems = read_tasks(*paths)
    if overlap and tasks:
        _print_overlap(tasks, as_json)
    elif as_json:
        for task in tasks:
            print(json.dumps(_record(task)))
    elif tasks:
        _print_summary(tasks)
    for problem in problems:
        warn(str(problem))
    raise typer.Exit(0 if not problems else 1 if tasks else 2)


def _record(task: ImportedTask) -> Json:
    return {
        "source": task.source,
        "id": task.id,
        "prompt": task.prompt,
        "servers": task.servers,
        "verifier": task.verifier,
        "needs": list(map(str, task.needs)),
        "scorable": task.scorable,
        "offline": task.offline,
        "warnings": task.warnings,
        "path": str(task.path),
    }


def _print_summary(tasks: Sequence[ImportedTask]) -> None:
    for task in tasks:
        print(printable(f"{task.id}  needs {', '.join(map(str, task.needs)) or 'nothing'}"))
        for warning in task.warnings:
            print(printable(f"  warning: {warning}"))
    print()
    columns = {
        "tasks": Counter(task.source for task in tasks),
        "scorable": Counter(task.source for task in tasks if task.scorable),
        "offline": Counter(task.source for task in tasks if task.offline),
        "warned": Counter(task.source for task in tasks if task.warnings),
    }
    rows = (
        [source, *(str(counts[source]) for counts in columns.values())]
        for source in sorted(columns["tasks"])
    )
    print_table(["source", *columns], rows, right="1234")


def _print_overlap(tasks: Sequence[ImportedTask], as_json: bool) -> None:
    from complexmcp.imported.server_facts import overlap

    shared, sources = overlap(tasks), sorted({task.source for task in tasks})
    if as_json:
        for server, counts in shared.items():
            print(json.dumps({"server": server, "tasks": counts}))
    elif shared:
        rows = ([name, *(str(uses.get(s, "-")) for s in sources)] for name, uses in shared.items())
        print_table(["server", *sources], rows, right="1234")
    else:
        print(f"No server is used by more than one of the benchmarks read: {', '.join(sources)}.")
