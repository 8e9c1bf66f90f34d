"""A target is a server under test, real or simulated, that can be started any number of times."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

from complexmcp.backends.mcp import McpConnection
from complexmcp.core.agent import ToolResult, ToolSpec
from complexmcp.core.content import dump_mcp_model
from complexmcp.core.errors import InfraError, ScenarioError
from complexmcp.core.values import Json
from complexmcp.mcp_client.config import Variables, resolve
from complexmcp.mcp_client.connection import Connection, ServerFailure
from complexmcp.mcp_server.server import to_mcp_result
from complexmcp.runner.compiled import CompiledScenario
from complexmcp.runner.session import start_session
from complexmcp.scenario.mcp_servers import InlineServers, PrivateValues
from complexmcp.servertest.config import ChatServer, Config, Preferences
from complexmcp.sim.threads import EpisodeOver

T = TypeVar("T")


class Server(McpConnection, Protocol):
    """A server is a started target. If it fails, its futures fail with a `ServerFailure`."""

    failure: ServerFailure | None

    def __enter__(self) -> "Server":
        """Wait until it is ready."""

    def __exit__(self, *_: object) -> None: ...

    def refresh(self) -> Future[list[Json]]: ...

    def close(self) -> None: ...


@dataclass(frozen=True, slots=True)
class Target:
    """A target names a server, and says how to start and treat it."""

    name: str
    start: Callable[[], Server]
    preferences: Preferences
    caveat: str = ""
    """What to add if it does not start."""


def make_real_targets(
    config: Config, only: Sequence[str], log_dir: Path, *, keyless: bool = False
) -> list[Target]:
    """Return the config's servers. One that cannot be resolved fails only when it is started.

    Args:
        keyless: Whether to do without any `env` or header whose variable is unset.
    """
    entries, caveats, problems = config.servers(only), {}, {}
    for name, entry in entries.items():
        if (problem := _find_problem(name, entry, config)) and keyless:
            entries[name] = _drop_unset(entry, Variables(config.workspace))
            if not _find_problem(name, entries[name], config):
                caveats[name] = f" (it was started without a key: {problem})"
                continue
        if problem:
            problems[name] = problem
    # Together, so that each hides the secrets of them all.
    valid = {name: entry for name, entry in entries.items() if name not in problems}
    settings = resolve(InlineServers({**valid}), config.workspace)

    def start(name: str) -> Server:
        if name in problems:
            raise ServerFailure(f'MCP server "{name}" could not be started: {problems[name]}')
        return Connection(name, settings[name], log_dir)

    return [
        Target(name, partial(start, name), config.get_preferences(entry), caveats.get(name, ""))
        for name, entry in entries.items()
    ]


def _find_problem(name: str, entry: ChatServer, config: Config) -> str | None:
    try:
        resolve(InlineServers({name: entry}), config.workspace)
    except ScenarioError as error:
        return str(error)
    return None


def _drop_unset(entry: ChatServer, variables: Variables) -> ChatServer:
    def is_set(value: str) -> bool:
        try:
            variables.fill(value, "")
        except ScenarioError:
            return False
        return True

    kept = {
        kind: PrivateValues({name: value for name, value in given.root.items() if is_set(value)})
        for kind, given in (("env", entry.env), ("headers", entry.headers))
        if given
    }
    return entry.model_copy(update=kept)


def make_simulated_target(
    compiled: CompiledScenario, seed: int, preferences: Preferences, *, real: bool
) -> Target:
    """Return a scenario as a target. Its default query is the seed's task."""
    task = compiled.config(seed, compiled.scenario.tools).task
    queries = preferences.queries or (task.description,)
    return Target(
        compiled.scenario.name,
        partial(SimulatedServer, compiled, seed, real=real),
        Preferences(preferences.transformations, queries, preferences.debug),
    )


class SimulatedServer:
    """This server offers the tools of one unscored episode.

    On the `real` clock, its latencies are waited out.
    """

    prefix = ""

    def __init__(self, compiled: CompiledScenario, seed: int, *, real: bool) -> None:
        self.name = compiled.scenario.name
        self.on_change: Callable[[list[Json]], object] = lambda _: None
        self.tools: list[Json] = []
        self.failure: ServerFailure | None = None
        try:
            self._session, self._ended = start_session(
                compiled, seed, None, label="chat", real=real
            )
        except InfraError as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise ServerFailure(f'Scenario "{self.name}" could not start: {cause}') from None
        self._relisting = self.refresh()
        self._session.on_change = self._note_change

    def __enter__(self) -> Self:
        self._relisting.result()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, tool: str, arguments: Mapping[str, Any]) -> Future[Json]:
        return self._map_future(self._session.call(tool, arguments), _dump_result)

    def refresh(self) -> Future[list[Json]]:
        return self._map_future(self._session.list_tools(), self._store_tools)

    def catch_up(self) -> None:
        """Wait for any announced change. As with a real server, others go unnoticed."""
        wait([self._relisting])

    def close(self) -> None:
        self._session.close()
        wait([self._ended])

    def _note_change(self, _change: object) -> None:
        self._relisting = self.refresh()

    def _store_tools(self, specs: list[ToolSpec]) -> list[Json]:
        self.tools = [
            {
                "name": spec.name,
                "description": spec.description,
                "inputSchema": spec.input_schema,
                "annotations": {"readOnlyHint": spec.read_only},
            }
            for spec in specs
        ]
        return self.tools

    def _map_future(self, asked: Future[T], convert: Callable[[T], Json]) -> Future[Json]:
        converted: Future[Json] = Future()

        def pass_on(_: object) -> None:
            with suppress(InvalidStateError):
                try:
                    converted.set_result(convert(asked.result()))
                except EpisodeOver:
                    problem = "has ended at one of its limits; raise limits.calls or limits.time_s"
                    self.failure = ServerFailure(f'Scenario "{self.name}" {problem}')
                    converted.set_exception(self.failure)
                except Exception as error:
                    converted.set_exception(error)

        asked.add_done_callback(pass_on)
        return converted


def _dump_result(result: ToolResult) -> Json:
    return dump_mcp_model(to_mcp_result(result))
