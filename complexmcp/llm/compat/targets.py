"""The servers under test, real or simulated, ready to be started any number of times."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from complexmcp.errors import ScenarioError
from complexmcp.llm.compat.config import ChatServer, Config, Preferences
from complexmcp.scenario.mcp_servers import InlineServers, PrivateValues
from complexmcp.servers.real import Source
from complexmcp.values import Json
from complexmcp.wire.config import resolve
from complexmcp.wire.connection import Connection, ServerFailure
from complexmcp.wire.variables import Variables


class Server(Source, Protocol):
    """A server that has been started. Each future fails with a `ServerFailure` if it does."""

    failure: ServerFailure | None

    def __enter__(self) -> "Server":
        """Wait until it is ready."""

    def __exit__(self, *_: object) -> None: ...

    def refresh(self) -> Future[list[Json]]: ...

    def close(self) -> None: ...


@dataclass(frozen=True, slots=True)
class Target:
    name: str
    start: Callable[[], Server]
    preferences: Preferences
    caveat: str = ""
    """What to add if it does not start."""


def real_targets(
    config: Config, only: Sequence[str], log_dir: Path, *, keyless: bool = False
) -> list[Target]:
    """An entry that cannot be resolved fails only when it is started.

    Args:
        keyless: Whether to do without any `env` or header whose variable is unset.
    """
    entries, caveats, problems = config.servers(only), {}, {}
    for name, entry in entries.items():
        if (problem := _problem(name, entry, config)) and keyless:
            entries[name] = _without_unset(entry, Variables(config.workspace))
            if not _problem(name, entries[name], config):
                caveats[name] = f" (it was started without a key: {problem})"
                continue
        if problem:
            problems[name] = problem
    # Together, so that each hides the secrets of them all.
    sound = {name: entry for name, entry in entries.items() if name not in problems}
    settings = resolve(InlineServers({**sound}), config.workspace)

    def start(name: str) -> Server:
        if name in problems:
            raise ServerFailure(f'MCP server "{name}" could not be started: {problems[name]}')
        return Connection(name, settings[name], log_dir)

    return [
        Target(name, partial(start, name), config.preferences_of(entry), caveats.get(name, ""))
        for name, entry in entries.items()
    ]


def _problem(name: str, entry: ChatServer, config: Config) -> str | None:
    try:
        resolve(InlineServers({name: entry}), config.workspace)
    except ScenarioError as error:
        return str(error)
    return None


def _without_unset(entry: ChatServer, variables: Variables) -> ChatServer:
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
