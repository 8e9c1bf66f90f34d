"""This module holds the commands that act as an MCP server: `serve` and `proxy`.

The MCP SDK is slow to import, so the modules that need it are imported inside the commands.
"""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import ExitStack, redirect_stdout
from enum import StrEnum
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from complexmcp.core.errors import InfraError, ScenarioError, errors_from
from complexmcp.mcp_client.config import HttpSettings, Settings, StdioSettings, resolve
from complexmcp.mcp_client.secrets import Secrets
from complexmcp.proxy.files import TraceFile, make_proxy_scenario, read_fault_file
from complexmcp.scenario.mcp_servers import InlineServers
from complexmcp.scenario.model import Scenario
from complexmcp.sim.clock import DaemonThreads
from complexmcp.sources.process import ProcessEntry
from complexmcp.tasks.catalogue import load_installed
from complexmcp.terminal.options import (
    ForeignCodeFlag,
    ScenarioArgument,
    SeedOption,
    SetOption,
    ToolsOption,
    compile_scenario,
)
from complexmcp.terminal.output import print_json, warn

if TYPE_CHECKING:
    from complexmcp.mcp_server.episodes import Assignment, ServedEpisode

_LOOPBACK = "127.0.0.1"


class ClockOption(StrEnum):
    """A served episode follows wall time, or runs on the virtual clock."""

    real = "real"
    virtual = "virtual"


class DesktopClient(StrEnum):
    """`--print-config` can write an entry for each of these clients."""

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
        ClockOption | None,
        typer.Option(
            help="Follow wall time, or answer at once and offer clock_wait.",
            show_default="real, but virtual for a process or a campaign",
        ),
    ] = None,
    control: Annotated[
        bool, typer.Option("--control", help="Play a campaign's control, with no memory passed on.")
    ] = False,
    episode: Annotated[
        int | None,
        typer.Option(help="The control's episode, from 0.", show_default="the next unplayed"),
    ] = None,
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
        DesktopClient | None,
        typer.Option(help="Print this client's entry for the command, and exit."),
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
        compiled = compile_scenario(scenario, assignments, allow_foreign_code)
        compiled.check_needs()
        compiled.config(seed, compiled.scenario.tools if tools is None else tools)
    clock = _choose_clock(clock, compiled.scenario)
    if print_config:
        options = {"seed": seed, "tools": tools, "out": out, "label": label, "clock": clock}
        options["episode"] = episode
        switches = (*compiled.permissions, *(["--control"] if control else []))
        print_json(_make_config(print_config, scenario, options, assignments or [], switches))
        return

    from complexmcp.mcp_server.episodes import (
        EPISODES_PATH,
        EpisodeManager,
        ServedEpisode,
        ServedRun,
        StartRequest,
    )
    from complexmcp.mcp_server.http import TOKEN_VARIABLE, HttpHost

    http_host = HttpHost(host, port, os.environ.get(TOKEN_VARIABLE)) if http else None
    stop = _stop_on_signals()
    run = ServedRun(compiled, label, out, real=clock is ClockOption.real, warn=warn)
    if not out:
        warn("No --out was given, so no score will be kept.")
    asked = StartRequest(seed=seed, tools=tools, control=control, episode=episode)
    try:
        if http_host:
            manager = EpisodeManager(http_host, run, max_episodes=max_episodes, idle_s=idle_s)
            with http_host, manager:
                url, assignment = manager.offer(asked)
                print(url, flush=True)
                _announce(assignment)
                warn(f'For another episode, POST {{"seed": N}} to {http_host.url}{EPISODES_PATH}')
                stop.get()
        else:
            with redirect_stdout(sys.stderr):
                _announce(assignment := run.assign(asked))
                _serve_over_stdio(ServedEpisode(run, assignment), stop)
    except InfraError:  # The run has said why.
        raise typer.Exit(1) from None
    raise typer.Exit(1 if run.unscored_seeds else 0)


def _announce(assignment: "Assignment") -> None:
    if (episode := assignment.episode) is not None:
        warn(f"This is episode {episode} of seed {assignment.seed}, for {assignment.label}.")


def _choose_clock(asked: ClockOption | None, scenario: Scenario) -> ClockOption:
    """Return the clock to serve on.

    A process can wait for days, and a campaign scores the time taken, so their default is virtual.
    """
    if not any(isinstance(each, ProcessEntry) for each in scenario.tasks):
        return asked or (ClockOption.virtual if scenario.campaign else ClockOption.real)
    if asked is ClockOption.real:
        warn("On the real clock, a process's timers are really waited out, even those of days.")
    return asked or ClockOption.virtual


def _serve_over_stdio(episode: "ServedEpisode", stop: SimpleQueue[object]) -> None:
    from complexmcp.mcp_server.stdio import serve_stdio

    serving = DaemonThreads().submit(asyncio.run, serve_stdio(episode.server))
    serving.add_done_callback(stop.put)
    stop.get()
    episode.close()
    if serving.done():
        serving.result()


def _stop_on_signals() -> SimpleQueue[object]:
    """Return a queue that receives each stop signal.

    The handlers stay installed, so that a second signal cannot interrupt the write to the store.
    """
    stop: SimpleQueue[object] = SimpleQueue()
    for number in signal.Signals:
        if (
            number.name in ("SIGINT", "SIGTERM", "SIGHUP")
            and signal.getsignal(number) != signal.SIG_IGN
        ):
            signal.signal(number, lambda number, _: stop.put(number))
    return stop


def _make_config(
    desktop: DesktopClient,
    scenario: str,
    options: Mapping[str, object],
    assignments: list[str],
    switches: tuple[str, ...],
) -> dict[str, object]:
    """Build a desktop client's entry, which must work from any folder and with any PATH."""
    bundled = scenario in load_installed().scenarios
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
        "args": ["-P", "-m", "complexmcp", "serve", scenario, *flags, *switches],
    }
    if desktop is DesktopClient.vscode:
        return {"servers": {"complexmcp": {"type": "stdio", **entry}}}
    return {"mcpServers": {"complexmcp": entry}}


def proxy(
    faults: Annotated[
        Path | None, typer.Option(help="A YAML file of fault rules. The default is no faults.")
    ] = None,
    command: Annotated[
        list[str] | None, typer.Argument(help="The server's command, after --.")
    ] = None,
    url: Annotated[str | None, typer.Option(help="The server's URL, for no command.")] = None,
    headers: Annotated[
        list[str] | None,
        typer.Option("--header", metavar="'NAME: VALUE'", help="For --url. It may hold ${VAR}."),
    ] = None,
    seed: Annotated[int, typer.Option(help="Fixes the faults.")] = 0,
    trace: Annotated[Path | None, typer.Option(help="Record to this JSON Lines file.")] = None,
) -> None:
    """Stand in front of one real server, to inject faults or record.

    The client speaks to it over stdio.
    """
    if bool(command) == bool(url):
        raise ScenarioError("give either the server's command after --, or its --url")
    if command and headers:
        raise ScenarioError("--header goes with --url, not with a command")
    scenario = read_fault_file(faults.expanduser()) if faults else make_proxy_scenario({})
    settings = _parse_command(command) if command else _parse_url(url or "", headers or [])
    logging.disable()  # The SDK logs URLs and raw messages. We report its failures ourselves.
    with ExitStack() as stack:
        file = stack.enter_context(_open_trace(trace)) if trace else None
        try:
            with errors_from(str(faults or "proxy")):
                asyncio.run(_run_proxy(settings, scenario, seed, file))
        except InfraError as failure:
            warn(str(failure))
            raise typer.Exit(1) from None


async def _run_proxy(
    settings: Settings, scenario: Scenario, seed: int, file: TextIO | None
) -> None:
    from complexmcp.proxy.session import ProxySession

    name = _extract_host(settings.url) if isinstance(settings, HttpSettings) else settings.command
    session = ProxySession(name, settings, scenario, seed, TraceFile(file, settings.secrets))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, session.stop)
    await session.run()


def _parse_command(command: list[str]) -> Settings:
    program, *args = command
    environment = dict(os.environ)
    secrets = Secrets(environment.items())
    return StdioSettings(command=program, args=tuple(args), env=environment, secrets=secrets)


def _parse_url(url: str, headers: list[str]) -> Settings:
    if not all(":" in each for each in headers):
        raise ScenarioError("--header: expected 'NAME: VALUE'")
    parts = (each.partition(":") for each in headers)
    entry = {"url": url, "headers": {name.strip(): value.strip() for name, _, value in parts}}
    return resolve(InlineServers.model_validate({"proxy": entry}))["proxy"]


def _extract_host(url: str) -> str:
    """Return only the URL's host, since the rest may hold a secret."""
    return url.split("/")[2].partition("?")[0].rpartition("@")[2]


def _open_trace(trace: Path) -> TextIO:
    """Open the trace for appending, since a desktop client may restart its servers at any time."""
    try:
        trace.expanduser().parent.mkdir(parents=True, exist_ok=True)
        return trace.expanduser().open("a", encoding="utf-8")
    except OSError as error:
        raise ScenarioError(f"{trace}: cannot be written: {error.strerror}") from None
