"""`complexmcp list`."""

import inspect
from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import Annotated, Any

import typer

from complexmcp.api.agents import resolve_agent
from complexmcp.api.scenarios import resolve_scenario
from complexmcp.baselines import BASELINES
from complexmcp.cli.options import JsonFlag
from complexmcp.cli.terminal import print_json, print_table
from complexmcp.tasks.catalogue import Catalogue, installed

Rows = Iterator[dict[str, Any]]


class Kind(StrEnum):
    servers = "servers"
    tools = "tools"
    tasks = "tasks"
    scenarios = "scenarios"
    agents = "agents"


def list_things(
    kind: Annotated[Kind, typer.Argument(help="What to list.")], as_json: JsonFlag = False
) -> None:
    """List the installed servers, tools, tasks, scenarios or agents."""
    rows = list(_LISTS[kind](installed()))
    if as_json:
        print_json(rows)
    else:
        print_table(list(rows[0]), [[_cell(value) for value in row.values()] for row in rows])


def _cell(value: object) -> str:
    return ("yes" if value else "") if isinstance(value, bool) else str(value)


def _first_line(documented: object) -> str:
    return (inspect.getdoc(documented) or "").partition("\n")[0]


def _servers(catalogue: Catalogue) -> Rows:
    for name, server in catalogue.toolbox.servers.items():
        tools = sum(tool.server == name for tool in catalogue.toolbox.tools.values())
        yield {"name": name, "tools": tools, "description": _first_line(server)}


def _tools(catalogue: Catalogue) -> Rows:
    for name, tool in catalogue.toolbox.tools.items():
        read_only = not tool.traits.writes
        yield {
            "name": name,
            "server": tool.server,
            "read_only": read_only,
            "description": tool.summary,
        }


def _tasks(catalogue: Catalogue) -> Rows:
    for name, recipe in sorted(catalogue.recipes.items()):
        yield {"name": name, "description": recipe.summary}


def _scenarios(catalogue: Catalogue) -> Rows:
    for name in catalogue.scenarios:
        yield {"name": name, "description": resolve_scenario(name).scenario.description}


def _agents(_: Catalogue) -> Rows:
    for name, agent in BASELINES.items():
        yield {
            "name": name,
            "scripted": resolve_agent(name).scripted,
            "description": _first_line(agent),
        }


_LISTS: dict[Kind, Callable[[Catalogue], Rows]] = {
    Kind.servers: _servers,
    Kind.tools: _tools,
    Kind.tasks: _tasks,
    Kind.scenarios: _scenarios,
    Kind.agents: _agents,
}
