"""An episode's external resources are its real servers and its workspace, fresh each time."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from complexmcp.backends.mcp import LiveBackend, McpConnection, listing_of
from complexmcp.backends.mcp_tools import WORKSPACE_VARIABLE, MountedTools, WorkspacePath
from complexmcp.backends.recording import Playback
from complexmcp.core.errors import (
    FatalConfigError,
    InfraError,
    ScenarioError,
    errors_from,
)
from complexmcp.core.trace import Event, ServerToolsListed
from complexmcp.core.values import Json, canonical
from complexmcp.runner.compiled import CompiledScenario
from complexmcp.runner.early_start import Launched, start_servers
from complexmcp.runner.source import LiveTask, TaskSource
from complexmcp.scenario.mcp_servers import DesktopConfig, InlineServers, ServerEntry, list_recorded
from complexmcp.scenario.section import unknown
from complexmcp.sim.clock import VirtualLoop
from complexmcp.sim.simulation import EpisodeConfig, Simulation
from complexmcp.sim.tool_list import WAIT_TOOL
from complexmcp.tasks.task import Task

if TYPE_CHECKING:
    from complexmcp.mcp_client.connection import Connection

NOW_FORMAT = "%Y-%m-%d %H:%M:%S %A"


@dataclass(frozen=True, slots=True)
class ExternalResources:
    """These are the real things that one episode has. Most episodes have none."""

    connections: Mapping[str, McpConnection]
    workspace: Path | None
    listings: Sequence[ServerToolsListed]
    """What each server listed as the episode began."""

    def describe(self, task: Task) -> str:
        """Return the task's description, with the workspace and the time filled in."""
        if not (self.workspace or self.connections):
            return task.description
        text = task.description.replace(WORKSPACE_VARIABLE, str(self.workspace or Path.cwd()))
        return text.replace("${now}", time.strftime(NOW_FORMAT)) if self.workspace else text

    def abbreviate(self, answer: Json) -> Json:
        """Return an answer with the workspace spelt as the task spells it."""
        return WorkspacePath(self.listings[0].workspace if self.listings else "").abbreviate(answer)

    def attach(self, mounted: MountedTools, simulation: Simulation, loop: VirtualLoop) -> None:
        """Let a simulation call the servers, if there are any, and follow their lists of tools."""
        if not self.connections:
            return
        backend = LiveBackend(self.connections, simulation, loop)
        simulation.backends[backend.name] = backend
        for listing in self.listings:
            backend.follow(mounted, listing)


@contextmanager
def start_resources(
    compiled: CompiledScenario, source: TaskSource[Any], task: Task, live: LiveTask | None = None
) -> Iterator[ExternalResources]:
    """Make the workspace and start the servers, and remove them afterwards."""
    scenario = compiled.scenario
    given = scenario.mcp_servers, source.mcp_servers
    running = (each.live if isinstance(each, InlineServers) else each for each in given)
    wanted = [each for each in running if each]

    def launch(stack: ExitStack) -> Launched:
        workspace = stack.enter_context(source.make_workspace())
        servers = _connect(wanted, workspace, task, scenario.log_dir, stack) if wanted else ()
        return Launched(workspace, servers)

    key = (source, scenario.mcp_servers, scenario.log_dir) if source.starts_early else None
    with ExitStack() as stack:
        try:
            workspace, started = start_servers(launch, key, stack)
            servers = _add_recordings(started, list_recorded(given), compiled, workspace)
            has_writes = any(compiled.recordings[each].writes for each in list_recorded(given))
            if has_writes and workspace and source.verifier:
                raise ScenarioError(
                    f"task {task.name}: a recording changes nothing in the workspace, so a check "
                    "of that would fail every agent; give the task steps or an answer in its place"
                )
            stack.enter_context(source.prepare_servers(servers, workspace))
        except ScenarioError as error:
            raise FatalConfigError(str(error)) from None
        except OSError as error:
            raise InfraError(f"task {task.name} could not be set up: {error}") from None
        # The folder is new in each episode, so it enters the trace only where grading needs it.
        is_named = servers and WORKSPACE_VARIABLE in canonical(_list_expected_values(task))
        folder = str(workspace or Path.cwd()) if is_named else ""
        connections: dict[str, McpConnection] = {each.name: each for each in servers}
        if (
            live
            and connections.setdefault(name := live.connection.name, live.connection)
            is not live.connection
        ):
            raise FatalConfigError(f'mcp_servers: "{name}" is the server of a custom task\'s tools')
        listings = [listing_of(each, folder) for each in connections.values()]
        yield ExternalResources(connections, workspace, listings)


def _add_recordings(
    started: Sequence[McpConnection],
    recorded: Sequence[tuple[str, ServerEntry]],
    compiled: CompiledScenario,
    workspace: Path | None,
) -> Sequence[McpConnection]:
    """Return all of an episode's servers, in order of name."""
    servers = list(started)
    for name, entry in recorded:
        if any(each.name == name for each in servers):
            raise ScenarioError(f'mcp_servers: the scenario and its task both have a "{name}"')
        folder = str(workspace or Path.cwd())
        servers.append(Playback(name, compiled.recordings[name, entry], folder))
    return sorted(servers, key=lambda each: each.name)


def _list_expected_values(task: Task) -> list[Json]:
    """Return the answer, and the arguments and yields of the steps on real tools."""
    steps = [each for each in task.steps if each.tool in task.real_tools]
    answer = [each.expected for each in task.answer_fields]
    return [*answer, *([each.arguments, *each.yields] for each in steps)]


def _connect(
    wanted: Sequence[InlineServers | DesktopConfig],
    workspace: Path | None,
    task: Task,
    log_dir: str,
    stack: ExitStack,
) -> Sequence["Connection"]:
    """Start the servers together. They stop together when `stack` closes."""
    from complexmcp.mcp_client.config import resolve
    from complexmcp.mcp_client.connection import Connection  # The SDK is slow to import.

    entries = [pair for each in wanted for pair in resolve(each, workspace or Path()).items()]
    names = [name for name, _ in entries]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ScenarioError(f'mcp_servers: the scenario and its task both have a "{twice[0]}"')
    yields = [value for step in task.steps for value in step.yields]
    if any(settings.secrets.redact_reply(yields) != yields for _, settings in entries):
        raise ScenarioError(
            f"task {task.name}: a step yields a value that is hidden from replies as a secret; "
            "rename its variable, or give the secret another value"
        )
    logs = Path(log_dir).expanduser()
    servers: list[Connection] = []
    for name, settings in sorted(entries):
        servers.append(Connection(name, settings, logs))
        stack.callback(servers[-1].close)
    for server in servers:
        stack.callback(server.stop)
    return servers


def mount(
    compiled: CompiledScenario, events: Sequence[Event], seed: int, tools: int | None
) -> tuple[EpisodeConfig, MountedTools]:
    """Return a seed's config with the real tools that these events begin by listing, if any."""
    listings = [each for each in events if isinstance(each, ServerToolsListed) and not each.order]
    if not listings:
        size = (tools or None) if compiled.has_mcp_servers else tools
        return compiled.config(seed, size), MountedTools(())
    task = compiled.config(seed, None).task
    mounted = MountedTools([*task.simulated_tools, WAIT_TOOL.name])
    for listing in listings:
        mounted.update(listing)
    with errors_from(compiled.origin):
        _check_steps(task, mounted)
    return compiled.config_with(mounted.listed, seed, tools), mounted


def _check_steps(task: Task, mounted: MountedTools) -> None:
    for at, step in enumerate(task.steps):
        where = f"task {task.name}: steps[{at}]"
        if step.tool not in task.real_tools:
            continue
        if step.tool not in mounted.listed:
            raise ScenarioError(f"{where}: {unknown('real tool', step.tool, mounted.listed)}")
        tool = mounted.listed[step.tool]
        if problems := tool.find_problems(tool.workspace.expand(step.arguments)):
            raise ScenarioError(f"{where}: Invalid arguments: {'; '.join(problems)}")
