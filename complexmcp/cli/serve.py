"""`complexmcp serve`: the sandbox as an MCP server, for any client."""

import asyncio
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Annotated

import typer

from complexmcp.cli.options import (
    ForeignCodeFlag,
    ScenarioArgument,
    SeedOption,
    SetOption,
    ToolsOption,
    setup_from,
)
from complexmcp.cli.terminal import print_json, warn
from complexmcp.clock.loop import DaemonThreads
from complexmcp.errors import InfraError, ScenarioError
from complexmcp.tasks.catalogue import installed

if TYPE_CHECKING:
    from complexmcp.wire.served_run import ServedEpisode

_LOOPBACK = "127.0.0.1"


class Clock(StrEnum):
    real = "real"
    virtual = "virtual"


class Desktop(StrEnum):
    claude = "claude"
    cursor = "cursor"
    vscode = "vscode"


def serve(
    scenario: ScenarioArgument,
    seed: SeedOption = 0,
    tools: ToolsOption = None,
    out: Annotated[Path | None, typer.Option(help="A folder to store episodes in.")] = None,
    label: Annotated[str, typer.Option(help="The agent's name in the store.")] = "mcp-client",
    clock: Annotated[
        Clock, typer.Option(help="Follow wall time, or answer at once and offer clock_wait.")
    ] = Clock.real,
    assignments: SetOption = None,
    allow_foreign_code: ForeignCodeFlag = False,
    http: Annotated[bool, typer.Option("--http", help="Serve over HTTP, not stdio.")] = False,
    host: Annotated[
        str, typer.Option(help="The HTTP address. Off loopback, set COMPLEXMCP_TOKEN.")
    ] = _LOOPBACK,
    port: Annotated[int, typer.Option(help="The HTTP port. 0 takes a free one.")] = 0,
    max_episodes: Annotated[
        int, typer.Option(min=1, help="How many HTTP episodes may run at once.")
    ] = 128,
    idle_s: Annotated[
        float, typer.Option(min=0.1, help="End an HTTP episode after this long with no request.")
    ] = 900,
    directory: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="Work in this folder.")
    ] = None,
    print_config: Annotated[
        Desktop | None, typer.Option(help="Print this client's entry for the command, and exit.")
    ] = None,
) -> None:
    """Serve a scenario to any MCP client, and store what it scores."""
    if directory:
        os.chdir(directory)
    out = out and out.expanduser().absolute()
    if not http and (port or host != _LOOPBACK):
        raise ScenarioError("--host and --port need --http")
    if print_config and http:
        raise ScenarioError(
            "--print-config is for stdio, since an HTTP episode's URL is new each time"
        )
    # Standard output belongs to the protocol, whatever a user's catalogue prints.
    with redirect_stdout(sys.stderr):
        setup = setup_from(scenario, assignments, allow_foreign_code)
        setup.check_needs()
        setup.stage(seed, setup.scenario.tools if tools is None else tools)
    if print_config:
        options = {"seed": seed, "tools": tools, "out": out, "label": label, "clock": clock}
        print_json(_config(print_config, scenario, options, assignments or [], setup.permissions))
        return

    from complexmcp.wire.http_guard import TOKEN_VARIABLE
    from complexmcp.wire.http_host import HttpHost
    from complexmcp.wire.lobby import PATH, Lobby
    from complexmcp.wire.served_run import ServedEpisode, ServedRun

    web = HttpHost(host, port, os.environ.get(TOKEN_VARIABLE)) if http else None
    stop = _stop_on_signals()
    run = ServedRun(setup, label, out, real=clock is Clock.real, warn=warn)
    if not out:
        warn("No --out was given, so no score will be kept.")
    try:
        if web:
            with web, Lobby(web, run, max_episodes=max_episodes, idle_s=idle_s) as lobby:
                print(lobby.offer(seed, tools), flush=True)
                warn(f'For another episode, POST {{"seed": N}} to {web.url}{PATH}')
                stop.get()
        else:
            with redirect_stdout(sys.stderr):
                _over_stdio(ServedEpisode(run, seed, tools), stop)
    except InfraError:  # The run has said why.
        raise typer.Exit(1) from None
    raise typer.Exit(1 if run.lost_seeds else 0)


def _over_stdio(episode: "ServedEpisode", stop: SimpleQueue[object]) -> None:
    from complexmcp.wire.stdio import serve_stdio

    serving = DaemonThreads().submit(asyncio.run, serve_stdio(episode.facade))
    serving.add_done_callback(stop.put)
    stop.get()
    episode.close()
    if serving.done():
        serving.result()


def _stop_on_signals() -> SimpleQueue[object]:
    """The handlers stay, so that a second signal cannot cut the storing short."""
    stop: SimpleQueue[object] = SimpleQueue()
    for number in signal.Signals:
        if (
            number.name in ("SIGINT", "SIGTERM", "SIGHUP")
            and signal.getsignal(number) != signal.SIG_IGN
        ):
            signal.signal(number, lambda number, _: stop.put(number))
    return stop


def _config(
    desktop: Desktop,
    scenario: str,
    options: Mapping[str, object],
    assignments: list[str],
    permissions: tuple[str, ...],
) -> dict[str, object]:
    """A desktop client starts it from any folder, and with a PATH of its own."""
    bundled = scenario in installed().scenarios
    if not bundled and not scenario.lstrip().startswith("{"):
        scenario = str(Path(scenario).expanduser().absolute())
    if assignments or not bundled:
        options = {**options, "directory": Path.cwd()}  # Where its own files and modules are.
    pairs = [*options.items(), *(("set", each) for each in assignments)]
    flags = [
        part for name, value in pairs if value is not None for part in (f"--{name}", str(value))
    ]
    entry = {
        "command": sys.executable,
        "args": ["-P", "-m", "complexmcp", "serve", scenario, *flags, *permissions],
    }
    if desktop is Desktop.vscode:
        return {"servers": {"complexmcp": {"type": "stdio", **entry}}}
    return {"mcpServers": {"complexmcp": entry}}
