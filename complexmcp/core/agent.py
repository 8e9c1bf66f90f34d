"""This module defines the interface between an agent and its tools."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from random import Random
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, get_args

from pydantic_core import from_json

from complexmcp.core.content import WITH_IMAGES, Block, draw_block, list_blocks, make_text_block
from complexmcp.core.errors import did_you_mean, renamed
from complexmcp.core.images import Image
from complexmcp.core.trace import Status

T = TypeVar("T")


class AgentUnderTest(ABC):
    """An agent solves a task with `self.tools`. Subclass it, and write `solve_task` in asyncio.

    Each episode makes a new agent.
    """

    can_sleep: bool = True
    """Set it to False on the class to be offered a `clock_wait` tool under `wait_tool: auto`."""
    version: str | int | None = None
    """Change it to say that the agent differs from a stored run's, though its source does not."""

    def __init__(self, tool_registry: DynamicToolRegistry) -> None:
        self.tools = tool_registry

    @cached_property
    def memory(self) -> dict[str, Any]:
        """The JSON data that the agent keeps through a campaign. Elsewhere it starts empty."""
        kept: dict[str, Any] = getattr(self.tools, "_memory", {})
        return kept

    @abstractmethod
    async def solve_task(self, task_description: str) -> TaskSolution:
        """Do the task with `self.tools`, and return the answer."""


@dataclass(frozen=True, slots=True)
class TaskSolution:
    """A solution holds an agent's final answer, and its status: `done`, `blocked` or `refused`.

    `answer` is a dict, or text that holds one JSON object.
    """

    answer: Any = None
    status: Status = "done"

    def __post_init__(self) -> None:
        if self.status not in get_args(Status):
            advice = did_you_mean(str(self.status), get_args(Status))
            raise ValueError(f"unknown status {self.status!r}; {advice}")


class DynamicToolRegistry(ABC):
    """The registry lets an agent list, search and call tools, which can change while it works."""

    __slots__ = ()

    @abstractmethod
    def list_tools(self) -> list[ToolSpec]:
        """Return the tools that are listed now. Their order says nothing about the task."""

    @abstractmethod
    def search(self, query: str, k: int = 10) -> list[ToolSpec]:
        """Return up to `k` listed tools that share words with the query, best first by BM25."""

    @abstractmethod
    async def call(self, name: str, arguments: Mapping[str, Any] | None = None) -> ToolResult:
        """Call a tool. Every failure, even an unknown tool, is returned and never raised."""

    @abstractmethod
    async def run_blocking(self, job: Callable[[BlockingTools], T]) -> T:
        """Run synchronous code on a thread. The clock stands still except during its calls."""

    @abstractmethod
    def subscribe(self, callback: Callable[[ToolListChange], object]) -> Callable[[], None]:
        """Send announced changes of the list to `callback`. Return a function that unsubscribes."""

    @abstractmethod
    def record_usage(
        self, *, input_tokens: int = 0, output_tokens: int = 0, cost_usd: float | None = None
    ) -> None:
        """Add to the episode's tokens and cost. Going past a limit ends the episode."""

    @property
    @abstractmethod
    def now(self) -> float:
        """Return the simulated seconds since the episode began."""

    @property
    @abstractmethod
    def random(self) -> Random:
        """Return a seeded generator for the agent's own use, such as jitter."""


AgentFactory: TypeAlias = Callable[[DynamicToolRegistry], AgentUnderTest]


class BlockingTools(ABC):
    """Blocking tools are the registry for synchronous code: each method waits for its result."""

    @abstractmethod
    def list_tools(self) -> list[ToolSpec]: ...

    @abstractmethod
    def search(self, query: str, k: int = 10) -> list[ToolSpec]: ...

    @abstractmethod
    def call(self, name: str, arguments: Mapping[str, Any] | None = None) -> ToolResult: ...

    @abstractmethod
    def call_together(self, calls: Sequence[tuple[str, Mapping[str, Any]]]) -> list[ToolResult]:
        """Send calls at one instant. Unlike calls from several threads, these are reproducible."""

    @abstractmethod
    def sleep(self, seconds: float) -> None:
        """Wait in simulated time."""


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A spec describes a listed tool: its name, description, JSON Schemas and advice on errors.

    Each read of a schema gives a fresh copy, which the reader may change.
    """

    name: str
    description: str
    read_only: bool
    error_handling_hints: tuple[str, ...]
    rate_limit: int | None
    """The most calls that it takes in a minute."""
    _input_json: str = field(repr=False)
    _output_json: str = field(repr=False)

    @property
    def input_schema(self) -> dict[str, Any]:
        return dict(json.loads(self._input_json))

    @property
    def output_schema(self) -> dict[str, Any]:
        return dict(json.loads(self._output_json))


def size_bytes(spec: ToolSpec) -> int:
    """Return the size of a spec as a model is shown it."""
    return len((spec.name + spec.description + spec._input_json + spec._output_json).encode())


def declares_images(spec: ToolSpec) -> bool:
    """Return whether a simulated tool, or a custom task's function, says that it returns images."""
    marks = (WITH_IMAGES, "Stands for one of the reply's images")
    return any(mark in spec._output_json for mark in marks)


class _Attachments:
    """These slots are not fields of a result, so equality, `repr` and `asdict` leave them out."""

    __slots__ = ("_attached", "_data_json")
    _attached: Sequence[Block | Image]
    _data_json: str

    if not TYPE_CHECKING:  # A type checker would take it that a result has every attribute.

        def __getattr__(self, name: str) -> Any:
            if name == "data" and hasattr(self, "_data_json"):  # See `make_lazy_result`.
                self.data = from_json(self._data_json)
            return object.__getattribute__(self, name)


@dataclass(slots=True, init=False)
class ToolResult(_Attachments):
    """A result holds a tool's reply or error, as an MCP client would receive it.

    An error in the text or HTML style has only `text`.
    """

    is_error: bool
    text: str
    data: Any
    """A dict on success, otherwise None."""
    status: int | None
    retry_after_s: float | None
    raw: Any = field(repr=False)
    """A real server's whole MCP result, images included, or `{"error": {...}}`."""

    def __init__(
        self,
        is_error: bool,
        text: str,
        data: Any = None,
        status: int | None = None,
        retry_after_s: float | None = None,
        raw: Any = None,
        *,
        real: Any = None,
    ) -> None:
        self.is_error = is_error
        self.text = text
        self.data = data
        self.status = status
        self.retry_after_s = retry_after_s
        self.raw = raw if real is None else real

    real = renamed("raw")

    @property
    def content(self) -> list[dict[str, Any]]:
        """The MCP content blocks, as dicts in the wire's spelling.

        A simulated tool gives its text and then its images, which are drawn when this is first
        read. A real server's blocks are as it sent them.
        """
        if isinstance(self.raw, dict) and (blocks := list_blocks(self.raw)):
            return deepcopy(blocks)
        return [make_text_block(self.text), *deepcopy(self._draw())]

    def _draw(self) -> list[Block]:
        attached = getattr(self, "_attached", ())
        drawn = [draw_block(each) if isinstance(each, Image) else each for each in attached]
        if drawn:
            attach(self, drawn)
        return drawn

    def __getstate__(self) -> object:
        self._draw()  # A copy holds pixels, since the shapes would spell out what they show.
        return object.__getstate__(self)


def make_lazy_result(reply_json: str) -> ToolResult:
    """Return a successful result whose `data` is parsed from valid JSON when it is first read."""
    result = ToolResult(False, reply_json)
    del result.data
    result._data_json = reply_json  # type: ignore[misc]  # The slot is its base class's.
    return result


def attach(result: ToolResult, images: Sequence[Block | Image]) -> ToolResult:
    """Make these blocks or images follow the text in a result's content, and return the result."""
    result._attached = images  # type: ignore[misc]  # The slot is its base class's.
    return result


@dataclass(frozen=True, slots=True)
class ToolListChange:
    """A change tells a subscriber which tools were added, removed or given a new schema."""

    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Usage:
    """Usage is what an agent spent on its model.

    The fields after the cost are None unless the agent's turns were recorded.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    """None if the price is unknown."""
    turns: int | None = None
    first_token_s: float | None = None
    """The mean over the turns, on the real clock."""
    overhead_messages: int | None = None
    """With `overhead_bytes`, how much the members of a team told each other."""
    overhead_bytes: int | None = None
