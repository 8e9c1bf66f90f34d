"""This module names, loads and runs a written task's `setup` and `check`.

Each function is given the arguments that it names. Nothing is loaded until an episode is to run,
so a stored run opens and replays without the code.
"""

import ast
import asyncio
import inspect
import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import PlainSerializer, PlainValidator

from complexmcp.backends.mcp import McpConnection, listing_of
from complexmcp.backends.mcp_results import find_breakdown, result_of
from complexmcp.backends.mcp_tools import MountedTools
from complexmcp.core.agent import ToolResult
from complexmcp.core.errors import InfraError, ScenarioError
from complexmcp.core.user_code import format_with_location, load_function, resolve_reference
from complexmcp.scenario.section import unknown
from complexmcp.sim.clock import DaemonThreads
from complexmcp.sources.custom import locate_function

SETUP_ARGUMENTS = ("workspace", "call")
CHECK_ARGUMENTS = ("solution", "workspace", "call")


@dataclass(frozen=True)
class TaskCode:
    """Task code is a function, named as `file.py:name` or `module:name`, or given itself."""

    reference: str
    given: Callable[..., Any] | None = None

    def within(self, folder: Path) -> Self:
        return replace(self, reference=resolve_reference(self.reference, folder))

    def load(self) -> Callable[..., Any]:
        return load_function(self.reference) if self.given is None else self.given

    def list_arguments(self, offered: Collection[str]) -> list[str]:
        """Return the offered arguments that it names, and refuse any other that it needs."""
        parameters = inspect.signature(self.load()).parameters
        for name, each in parameters.items():
            is_starred = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
            if name not in offered and each.default is each.empty and not is_starred:
                raise ScenarioError(unknown("parameter", name, offered))
        return [name for name in offered if name in parameters]

    def run(self, **offered: object) -> Future[Any]:
        """Call it, and return a future that is done. A coroutine gets a thread and a loop."""
        done: Future[Any] = Future()
        try:
            result = self.load()(**{name: offered[name] for name in self.list_arguments(offered)})
            if inspect.iscoroutine(result):
                result = DaemonThreads().submit(asyncio.run, result).result()
            done.set_result(result)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # Such as `SystemExit`, or a failure of pytest's.
            done.set_exception(error)
        return done

    def read_source(self) -> str:
        """Return its text and that of what it uses in its file, without running the file."""
        source, _, name = self.reference.rpartition(":")
        with suppress(OSError, SyntaxError, ValueError):
            return _extract(ast.parse(Path(source).expanduser().read_bytes()), name)
        with suppress(OSError, TypeError):
            return inspect.getsource(self.given)  # type: ignore[arg-type]
        return ""


def _extract(module: ast.Module, name: str) -> str:
    """Return the statements that define a name, and those that define the names in them."""
    wanted, known = {name}, set[str]()
    found: list[ast.stmt] = []
    while wanted != known:
        known = set(wanted)
        found = [each for each in module.body if _list_defined(each) & known]
        wanted |= {n.id for each in found for n in ast.walk(each) if isinstance(n, ast.Name)}
    return "\n".join(map(ast.unparse, found))


def _list_defined(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {statement.name}
    if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        return set()
    names = (each for each in ast.walk(statement) if isinstance(each, ast.Name))
    return {each.id for each in names if isinstance(each.ctx, ast.Store)}


def _parse(value: object) -> TaskCode:
    if isinstance(value, TaskCode):
        return value
    if callable(value):
        return TaskCode(locate_function(value), value)
    if isinstance(value, str):
        source, _, name = value.rpartition(":")
        if source and name.isidentifier():
            return TaskCode(value)
    raise ValueError('expected a function, or its name as "file.py:name" or "module:name"')


Code = Annotated[TaskCode, PlainValidator(_parse), PlainSerializer(lambda it: it.reference)]
"""The type of the keys `setup` and `check`."""


def make_caller(servers: Sequence[McpConnection]) -> Callable[..., ToolResult]:
    """Return `call`, which uses a real tool by its name in the episode, with no fault or trace."""

    def call(tool: str, arguments: Mapping[str, Any] | None = None) -> ToolResult:
        mounted = MountedTools(())
        for each in servers:
            mounted.update(listing_of(each, ""))
        if not (found := mounted.listed.get(tool)):
            raise LookupError(unknown("real tool", tool, mounted.listed))
        server = next(each for each in servers if each.name == found.server)
        raw = server.call(found.listed["name"], arguments or {}).result()
        if find_breakdown(raw):
            problem = f"failed a call to {tool}: {raw['error']['message']}"
            raise InfraError(f'MCP server "{server.name}" {problem}')
        return result_of(json.dumps(raw))

    return call


@contextmanager
def run_setup(setup: TaskCode, **offered: object) -> Iterator[None]:
    """Run a task's setup. If it yields, run the rest of it as the block ends, however it ends."""
    with _as_infra_error("setup"):
        if inspect.isgenerator(steps := setup.run(**offered).result()):
            next(steps, None)
    try:
        yield
    finally:
        if inspect.isgenerator(steps):
            with _as_infra_error("teardown"):
                next(steps, None)


@contextmanager
def _as_infra_error(stage: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise InfraError(f"the task's {stage} raised {format_with_location(error)}") from None
