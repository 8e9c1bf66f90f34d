"""This module defines `complexmcp list`, `check` and `import`."""

import inspect
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from complexmcp.api import checking
from complexmcp.api.resolve import resolve_agent, resolve_scenario
from complexmcp.baselines import BASELINES
from complexmcp.core.values import Json
from complexmcp.imported.task import ImportedTask
from complexmcp.tasks.catalogue import Catalogue, load_installed
from complexmcp.terminal.options import JsonFlag, import_from_here
from complexmcp.terminal.output import print_json, print_table, printable, warn

_Rows = Iterator[dict[str, Any]]


class ListKind(StrEnum):
    """A kind names what `complexmcp list` can list."""

    servers = "servers"
    tools = "tools"
    tasks = "tasks"
    jobs = "jobs"
    scenarios = "scenarios"
    agents = "agents"


def list_installed(
    kind: Annotated[ListKind, typer.Argument(help="What to list.")], as_json: JsonFlag = False
) -> None:
    """List the servers, tools, tasks, jobs, scenarios or agents."""
    rows = list(_LISTS[kind](load_installed()))
    if as_json:
        print_json(rows)
    else:
        print_table(
            list(rows[0]), [[_format_cell(value) for value in row.values()] for row in rows]
        )


def _format_cell(value: object) -> str:
    return ("yes" if value else "") if isinstance(value, bool) else str(value)


def _first_line(documented: object) -> str:
    return (inspect.getdoc(documented) or "").partition("\n")[0]


def _list_servers(catalogue: Catalogue) -> _Rows:
    for name, server in catalogue.toolbox.servers.items():
        tools = sum(tool.server == name for tool in catalogue.toolbox.tools.values())
        yield {"name": name, "tools": tools, "description": _first_line(server)}


def _list_tools(catalogue: Catalogue) -> _Rows:
    for name, tool in catalogue.toolbox.tools.items():
        read_only = not tool.traits.writes
        yield {
            "name": name,
            "server": tool.server,
            "read_only": read_only,
            "description": tool.summary,
        }


def _list_tasks(catalogue: Catalogue) -> _Rows:
    for name, recipe in sorted(catalogue.recipes.items()):
        yield {"name": name, "description": recipe.summary}


def _list_jobs(catalogue: Catalogue) -> _Rows:
    for name, job in sorted(catalogue.jobs.items()):
        yield {"name": name, "description": job.summary}


def _list_scenarios(catalogue: Catalogue) -> _Rows:
    for name in catalogue.scenarios:
        yield {"name": name, "description": resolve_scenario(name).scenario.description}


def _list_agents(_: Catalogue) -> _Rows:
    for name, agent in BASELINES.items():
        yield {
            "name": name,
            "scripted": resolve_agent(name).scripted,
            "description": _first_line(agent),
        }


_LISTS: dict[ListKind, Callable[[Catalogue], _Rows]] = {
    ListKind.servers: _list_servers,
    ListKind.tools: _list_tools,
    ListKind.tasks: _list_tasks,
    ListKind.jobs: _list_jobs,
    ListKind.scenarios: _list_scenarios,
    ListKind.agents: _list_agents,
}


def check(
    target: Annotated[str, typer.Argument(help="A scenario, or a catalogue's .py file.")],
    seeds: Annotated[int, typer.Option(min=1, help="How many seeds each task is tried on.")] = 10,
    as_json: JsonFlag = False,
) -> None:
    """Test your own servers, recipes or scenario for mistakes.

    It checks schemas, read-backs, fallbacks and determinism, and that the oracle solves each task
    and idle does not. Exits with 1 if it finds a problem.
    """
    import_from_here()
    with redirect_stdout(sys.stderr):
        problems = checking.check(target, seeds)
    if as_json:
        print_json({"target": target, "seeds": seeds, "problems": problems})
    else:
        print(*map(printable, problems or [f"{target}: no problems found"]), sep="\n")
    raise typer.Exit(1 if problems else 0)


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
            print(json.dumps(_as_data(task)))
    elif tasks:
        _print_summary(tasks)
    for problem in problems:
        warn(str(problem))
    raise typer.Exit(0 if not problems else 1 if tasks else 2)


def _as_data(task: ImportedTask) -> Json:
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
    from complexmcp.imported.task import overlap

    shared, sources = overlap(tasks), sorted({task.source for task in tasks})
    if as_json:
        for server, counts in shared.items():
            print(json.dumps({"server": server, "tasks": counts}))
    elif shared:
        rows = ([name, *(str(uses.get(s, "-")) for s in sources)] for name, uses in shared.items())
        print_table(["server", *sources], rows, right="1234")
    else:
        print(f"No server is used by more than one of the benchmarks read: {', '.join(sources)}.")
