"""This module runs any program as the agent: one process for each episode, as its MCP client."""

import asyncio
import hashlib
import os
import shlex
import shutil
import signal
import sys
import threading
from concurrent.futures import wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from complexmcp.core.agent import AgentUnderTest, DynamicToolRegistry, TaskSolution
from complexmcp.core.errors import EndEpisode, FatalConfigError, InfraError, ScenarioError
from complexmcp.mcp_client.process_group import ProcessGroup
from complexmcp.runner.session import EpisodeSession
from complexmcp.sim import watchdog as wall_time

if TYPE_CHECKING:
    from complexmcp.mcp_server.http import HttpHost

PREFIX = "cmd:"
GRACE_S = 5
"""How long a program that has answered may take to tidy up and exit."""

_host_lock = threading.Lock()


class ProgramFailed(Exception):
    """The program crashed before it had answered."""


@dataclass(frozen=True, slots=True)
class Command:
    """A command is the agent factory for a `cmd:` agent."""

    words: tuple[str, ...]
    file_hashes: tuple[str, ...]
    """Hashes of the program and of any files in its arguments, so an edit makes a new agent."""
    can_sleep: ClassVar[bool] = False

    @classmethod
    def parse(cls, line: str) -> Self:
        if sys.platform == "win32":
            raise ScenarioError(f"agent: {PREFIX} needs process groups; on Windows, use WSL")
        try:
            words = shlex.split(line)
        except ValueError as error:
            raise ScenarioError(f"agent: cannot split {line!r}: {str(error).lower()}") from None
        if not words:
            raise ScenarioError(f'agent: {PREFIX} names no program; write "{PREFIX}node agent.mjs"')
        if not (program := shutil.which(words[0])):
            problem = "was not found on PATH"
            if "/" in words[0]:
                problem = "is not executable" if Path(words[0]).exists() else "was not found"
            raise ScenarioError(f'agent: the program "{words[0]}" {problem}')
        names = [program, *words[1:], *(word.partition("=")[2] for word in words[1:])]
        return cls(tuple(words), tuple(filter(None, map(_hash_file, names))))

    def __call__(self, tools: DynamicToolRegistry) -> AgentUnderTest:
        return _CommandAgent(tools, self.words)


class _CommandAgent(AgentUnderTest):
    """This agent serves its episode over HTTP, starts the program and waits for its answer."""

    def __init__(self, tools: DynamicToolRegistry, words: tuple[str, ...]) -> None:
        super().__init__(tools)
        self._argv = words

    async def solve_task(self, task_description: str) -> TaskSolution:
        wall = wall_time.current.get()
        session = EpisodeSession(self.tools, task_description, real=False)
        with ExitStack() as stack:
            with wall.paused(), _host_lock:
                url = _get_shared_host().add(session)
            stack.callback(_get_shared_host().remove, url)
            program = self._start(
                {"COMPLEXMCP_URL": url, "COMPLEXMCP_TASK": session.task_description}, wall
            )
            stack.callback(program.kill)
            # The session keeps the first ending, so an exit after an answer changes nothing.
            program.exit_code.add_done_callback(
                lambda _: session.close(self._explain_exit(program))
            )
            solution = await session.hold_open()
            with wall.paused():
                await asyncio.to_thread(wait, [program.exit_code], GRACE_S)
            return solution

    def _start(self, environment: dict[str, str], wall: wall_time.WallTime) -> ProcessGroup:
        try:
            return ProcessGroup(self._argv, {**os.environ, **environment}, wall)
        except OSError as error:
            problem = f'cannot start "{self._argv[0]}": {error.strerror}'
            if error.filename:  # The program is at fault, not a machine short of resources.
                raise FatalConfigError(f"agent: {problem}") from None
            raise InfraError(problem) from None

    def _explain_exit(self, program: ProcessGroup) -> Exception:
        if not (code := program.exit_code.result()):
            return EndEpisode("stalled")
        how = f"exited with code {code}"
        if code < 0:
            how = f"was ended by signal {-code} ({signal.strsignal(-code)})"
        message = f'"{self._argv[0]}" {how} before it had answered.'
        if tail := program.stderr_tail:
            message += f" Its stderr ends:\n{tail}"
        return InfraError(message) if code == os.EX_TEMPFAIL else ProgramFailed(message)


def _hash_file(name: str) -> str | None:
    with suppress(OSError):  # Most words are not files, and some are too long to be.
        if Path(name).is_file():
            with Path(name).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


@cache
def _get_shared_host() -> "HttpHost":
    """Return the host that serves all of this process's episodes, starting it on first use."""
    from complexmcp.mcp_server.http import HttpHost

    return HttpHost().__enter__()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_shared_host.cache_clear)
