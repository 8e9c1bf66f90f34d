"""`complexmcp proxy`: a stand-in for one real MCP server, with seeded faults."""

import asyncio
import logging
import os
import signal
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, TextIO

import typer

from complexmcp.cli.terminal import warn
from complexmcp.episode.setup import errors_from
from complexmcp.errors import InfraError, ScenarioError
from complexmcp.scenario.mcp_servers import InlineServers
from complexmcp.scenario.model import Scenario
from complexmcp.wire.config import HttpSettings, Settings, StdioSettings, resolve
from complexmcp.wire.proxy.fault_file import read_fault_file
from complexmcp.wire.secrets import Secrets


def proxy(
    faults: Annotated[Path, typer.Option(help="A YAML file of fault rules.")],
    command: Annotated[
        list[str] | None, typer.Argument(help="The server's command, after --.")
    ] = None,
    url: Annotated[str | None, typer.Option(help="The server's URL, for no command.")] = None,
    headers: Annotated[
        list[str] | None,
        typer.Option("--header", metavar="'NAME: VALUE'", help="For --url. It may hold ${VAR}."),
    ] = None,
    seed: Annotated[int, typer.Option(help="Fixes the faults.")] = 0,
    trace: Annotated[Path | None, typer.Option(help="A JSON Lines file to add to.")] = None,
) -> None:
    """Stand in front of one real server, and inject faults.

    The client speaks to it over stdio.
    """
    if bool(command) == bool(url):
        raise ScenarioError("give either the server's command after --, or its --url")
    if command and headers:
        raise ScenarioError("--header goes with --url, not with a command")
    scenario = read_fault_file(faults.expanduser())
    settings = _to_start(command) if command else _to_reach(url or "", headers or [])
    logging.disable()  # The SDK logs URLs and raw messages. We report its failures ourselves.
    with ExitStack() as stack:
        file = stack.enter_context(_opened(trace)) if trace else None
        try:
            with errors_from(str(faults)):
                asyncio.run(_stand_in(settings, scenario, seed, file))
        except InfraError as failure:
            warn(str(failure))
            raise typer.Exit(1) from None


async def _stand_in(settings: Settings, scenario: Scenario, seed: int, file: TextIO | None) -> None:
    from complexmcp.wire.proxy.passage import Passage
    from complexmcp.wire.proxy.trace_file import TraceFile

    name = _host_of(settings.url) if isinstance(settings, HttpSettings) else settings.command
    passage = Passage(name, settings, scenario, seed, TraceFile(file, settings.secrets))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, passage.stop)
    await passage.run()


def _to_start(command: list[str]) -> Settings:
    program, *args = command
    environment = dict(os.environ)
    secrets = Secrets(environment.items())
    return StdioSettings(command=program, args=tuple(args), env=environment, secrets=secrets)


def _to_reach(url: str, headers: list[str]) -> Settings:
    if not all(":" in each for each in headers):
        raise ScenarioError("--header: expected 'NAME: VALUE'")
    parts = (each.partition(":") for each in headers)
    entry = {"url": url, "headers": {name.strip(): value.strip() for name, _, value in parts}}
    return resolve(InlineServers.model_validate({"proxy": entry}))["proxy"]


def _host_of(url: str) -> str:
    """The rest of a URL may hold a secret."""
    return url.split("/")[2].partition("?")[0].rpartition("@")[2]


def _opened(trace: Path) -> TextIO:
    """To append, since a desktop client starts its servers again whenever it likes."""
    try:
        trace.expanduser().parent.mkdir(parents=True, exist_ok=True)
        return trace.expanduser().open("a", encoding="utf-8")
    except OSError as error:
        raise ScenarioError(f"{trace}: cannot be written: {error.strerror}") from None
