"""This source gives a task on a user's own tools, which a function of the seed sets up."""

import dis
import inspect
import json
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, lru_cache, partial
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, Self, cast

from pydantic import Field, InstanceOf, model_validator

from complexmcp.core.agent import TaskSolution
from complexmcp.core.errors import FatalConfigError, InfraError, ScenarioError
from complexmcp.core.trace import End
from complexmcp.core.user_code import (
    NO_FILE,
    format_with_location,
    load_function,
    resolve_reference,
)
from complexmcp.experiments.identity import identity_of
from complexmcp.runner import in_process
from complexmcp.runner.source import Evidence, LiveTask, SourceContext, TaskSource, VerifierResult
from complexmcp.runner.user_thread import HeldOpen, UserThread
from complexmcp.scenario.model import Scenario, TaskEntry
from complexmcp.scenario.section import problem_at
from complexmcp.tasks.task import Task
from complexmcp.world.tables import derive_seed

_MAX_REASON_CHARS = 2000
_COMPARISONS = ("COMPARE_OP", "CONTAINS_OP", "IS_OP")


@dataclass(frozen=True)
class CustomTask:
    """A custom task is a prompt, your own tools, and a check of what they did.

    A function of the seed returns it, or yields it and then tears down. That function stands in a
    scenario's `tasks`, and is called afresh for each episode.

    Args:
        tools: Functions, sync or async, or an MCP server object (the SDK's or FastMCP's).
        check: Takes the agent's `TaskSolution`. It fails the episode by returning False, or by an
            `AssertionError`, whose text goes into `why_failed`.
        read_only: The names of the tools that change nothing. All others count as writes.
    """

    prompt: str
    _: KW_ONLY
    tools: Any
    check: Callable[[TaskSolution], object]
    read_only: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not (isinstance(self.prompt, str) and self.prompt.strip()):
            raise ScenarioError("CustomTask: prompt: expected some text")
        if not callable(self.check):
            raise ScenarioError("CustomTask: check: expected a function of the solution")
        refuse_unused_comparison(self.check)
        tools = self.tools
        is_list = isinstance(tools, list | tuple) and tools and all(map(callable, tools))
        if not (is_list or in_process.is_server(tools)):
            raise ScenarioError("CustomTask: tools: expected a list of functions, or an MCP server")


@dataclass(frozen=True, eq=False)
class GivenFunction:
    """This holds a function that was passed as an object, and compares by its identity."""

    function: Callable[[int], object]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GivenFunction) and other.function is self.function

    def __hash__(self) -> int:
        return id(self.function)


class Python(TaskEntry):
    """This entry of `tasks` names a function that gives a `CustomTask`."""

    python: str
    given: InstanceOf[GivenFunction] | None = Field(None, exclude=True, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _take_function(cls, data: Any) -> Any:
        if isinstance(data, dict) and callable(function := data.get("python")):
            return data | {"python": locate_function(function), "given": GivenFunction(function)}
        return data

    @model_validator(mode="after")
    def _check_reference(self) -> Self:
        source, _, name = self.python.rpartition(":")
        if not (source and name.isidentifier()):
            raise problem_at("python", f'expected "file.py:function", not "{self.python[:80]}"')
        return self

    def within(self, folder: Path) -> Self:
        return self.model_copy(update={"python": resolve_reference(self.python, folder)})

    def with_objects(self, written: dict[str, Any]) -> dict[str, Any]:
        return written | {"python": self.given.function} if self.given else written


class CustomSource(TaskSource[Python]):
    """This source loads its function only to run an episode, so that a replay needs none."""

    entry_type = Python
    is_custom = True

    @property
    def name(self) -> str:
        return self.entry.python.rpartition(":")[2]

    @property
    def function(self) -> Callable[[int], object]:
        return self.entry.given.function if self.entry.given else load_function(self.entry.python)

    @property
    def given_code(self) -> object:
        return self.entry.given and self.entry.given.function

    @cached_property
    def revision(self) -> str:
        # Hashing takes longer than an episode, so it is redone only if a definition has changed.
        scope = getattr(function := self.function, "__globals__", {})
        kinds = (FunctionType, type, str, int, float)
        named = [(k, v) for k, v in list(scope.items()) if isinstance(v, kinds) and k[:1] != "_"]
        return _hash_function(GivenFunction(function), tuple(named))

    def find_missing(self) -> Sequence[str]:
        try:
            inspect.signature(self.function).bind(0)
        except TypeError:
            problem = f"task {self.name}: its function must take one argument, the seed"
            raise ScenarioError(problem) from None
        return ()

    def make_task(self, seed: int, context: SourceContext) -> Task:
        return Task(self.name, "", (), (), (), (), scorer="custom")

    @contextmanager
    def start(self, seed: int, scenario: Scenario) -> Iterator[LiveTask]:
        if scenario.campaign:
            seed = derive_seed(seed, scenario.campaign.episode)
        with UserThread.borrow(scenario.limits.wall_s) as thread, ExitStack() as stack:
            try:
                task = self._set_up(seed, thread, stack)
                connection = self._connect(task, thread, stack)
            except ScenarioError as error:
                raise FatalConfigError(f"task {self.name}: {error}") from None
            yield LiveTask(task.prompt, connection, partial(_verify, task, thread))

    def _set_up(self, seed: int, thread: UserThread, stack: ExitStack) -> CustomTask:
        made = self._run(thread, partial(self.function, seed), "set-up")
        generator = made
        if inspect.isgenerator(made):
            made = contextmanager(lambda: generator)()
        elif inspect.isasyncgen(made):
            made = asynccontextmanager(lambda: generator)()
        if isinstance(made, AbstractAsyncContextManager | AbstractContextManager):
            made = self._enter(made, thread, stack)
        if not isinstance(made, CustomTask):
            kind = type(made).__name__
            raise ScenarioError(f"its function must return or yield a CustomTask, not {kind}")
        return made

    def _connect(
        self, task: CustomTask, thread: UserThread, stack: ExitStack
    ) -> in_process.InProcessConnection:
        given = task.read_only
        several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        read_only = [getattr(each, "__name__", str(each)) for each in several]
        if not in_process.is_server(task.tools):
            return in_process.FunctionConnection(thread, task.tools, read_only)
        client = self._enter(in_process.connect(task.tools, thread), thread, stack)
        return in_process.ServerConnection(thread, client, read_only)

    def _enter(self, manager: Any, thread: UserThread, stack: ExitStack) -> Any:
        """Enter a context manager. It is left as if all went well, so that teardown always runs."""
        enter: Callable[[], Any]
        leave: Callable[[], Any]
        if isinstance(manager, AbstractAsyncContextManager):
            held = HeldOpen(manager)
            enter, leave = held.open, held.close
        else:
            enter, leave = manager.__enter__, partial(manager.__exit__, None, None, None)

        def tear_down() -> None:
            if thread.is_stuck:  # It runs if the thread ever comes back.
                thread.run(leave, "")
            else:
                self._run(thread, leave, "teardown")

        value = self._run(thread, enter, "set-up")
        stack.callback(tear_down)
        return value

    def _run(self, thread: UserThread, job: Callable[[], Any], stage: str) -> Any:
        what = f"the {stage} of task {self.name}"
        done = thread.run(job, what)
        if (error := done.exception()) and not isinstance(error, ScenarioError | InfraError):
            advice = in_process.explain_wrong_thread(error)
            raise InfraError(f"{what} failed: {format_with_location(error)}{advice}")
        return done.result()


def _verify(task: CustomTask, thread: UserThread, evidence: Evidence) -> VerifierResult:
    return run_check(lambda it: thread.run(partial(task.check, it), "the check"), evidence)


def refuse_unused_comparison(check: Callable[..., object]) -> None:
    """Refuse a check that lacks a `return` or an `assert`, since it would pass every agent."""
    if isinstance(check, FunctionType) and (line := _find_unused_comparison(check.__code__)):
        raise ScenarioError(f"the comparison on line {line} needs `assert` or `return` before it")


@lru_cache(maxsize=64)
def _find_unused_comparison(code: CodeType) -> int | None:
    for step, following in pairwise(dis.get_instructions(code)):
        if step.opname in _COMPARISONS and following.opname == "POP_TOP":
            return step.positions and step.positions.lineno
    return None


def run_check(check: Callable[[TaskSolution], Future[Any]], evidence: Evidence) -> VerifierResult:
    """Run a check. One that breaks, or gives no clear verdict, leaves the episode unscored."""
    end = cast("End", evidence.events[-1])
    if not end.status:
        return VerifierResult(False, 0, f"The agent gave no answer: it ended by {end.ended_by}.")
    solution = TaskSolution(json.loads(end.answer_json), end.status)
    done = check(solution)
    error = done.exception()
    # `pytest.fail` and `pytest.raises` raise `Failed`.
    if error and (isinstance(error, AssertionError) or type(error).__name__ == "Failed"):
        line = traceback.extract_tb(error.__traceback__)[-1].line
        text = str(error).encode(errors="replace").decode()[:_MAX_REASON_CHARS]
        return VerifierResult(False, 0, f"The check failed: {text or line or 'an assertion'}")
    if error:
        advice = in_process.explain_wrong_thread(error)
        raise InfraError(f"the check broke: {format_with_location(error)}{advice}")
    verdict = done.result()
    kind = type(verdict).__name__
    if verdict is not None and kind not in ("bool", "bool_"):  # NumPy has its own.
        raise InfraError(f"the check must return True, False or None, not {kind}")
    if verdict is None or verdict:
        return VerifierResult(True, 1)
    return VerifierResult(False, 0, "The check returned False.")


@lru_cache(maxsize=64)
def _hash_function(given: GivenFunction, _definitions: object) -> str:
    return identity_of(given.function)


def locate_function(function: Callable[..., object]) -> str:
    """Return how a scenario file would name a function, with a placeholder if it has no file."""
    named = function.func if isinstance(function, partial) else function
    name = getattr(named, "__name__", type(named).__name__)
    module = sys.modules.get(getattr(function, "__module__", ""))
    file = getattr(module, "__file__", None)
    if not (module and file and file.endswith(".py") and getattr(module, name, None) is function):
        return f"{NO_FILE}:{name if name.isidentifier() else 'task'}"
    if module.__package__ and module.__name__ != "__main__":
        return f"{module.__name__}:{name}"
    return f"{_shorten(file, Path.cwd())}:{name}"


@lru_cache(maxsize=64)
def _shorten(file: str, here: Path) -> Path:
    path = Path(file).resolve()
    return path.relative_to(here) if path.is_relative_to(here) else path
