"""This module decides which tools a model is shown: all of them, or those that a search finds."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

from complexmcp.core.agent import DynamicToolRegistry, ToolResult, ToolSpec
from complexmcp.sim.registry import search_with
from complexmcp.sim.search import Ranker
from complexmcp.sim.tool_list import WAIT_TOOL

KEPT_SEARCHES = 3


class Spec(Protocol):
    """A spec is what a model is told of a tool. `ToolSpec` and `PlainSpec` both qualify."""

    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def input_schema(self) -> dict[str, Any]: ...


@dataclass(frozen=True, slots=True)
class PlainSpec:
    """A plain spec describes a tool that has no `ToolSpec`, such as `search_tools`."""

    name: str
    description: str
    input_schema: dict[str, Any]


SEARCH = PlainSpec(
    "search_tools",
    "Search for more tools by what they do. You can call those that it finds on your next turn.",
    {
        "type": "object",
        "properties": {"query": {"type": "string", "description": "What you need to do."}},
        "required": ["query"],
    },
)


class AllTools:
    """This view shows a model every listed tool.

    It lists again only when a change is announced or a call fails. So a change that nobody
    announces surprises the model, as it does with a real client.
    """

    def __init__(self, registry: DynamicToolRegistry) -> None:
        self._registry = registry
        self._specs: list[ToolSpec] | None = None
        registry.subscribe(lambda _: self._invalidate())

    def specs(self) -> Sequence[Spec]:
        if self._specs is None:
            self._specs = self._fetch()
        return self._specs

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        result = await self._registry.call(name, arguments)
        if result.is_error:
            self._invalidate()
        return result

    def _fetch(self) -> list[ToolSpec]:
        return self._registry.list_tools()

    def _invalidate(self) -> None:
        self._specs = None


class RetrievedTools(AllTools):
    """This view shows a model the tools that its searches find, and any that it has called.

    The task and each of the latest searches bring up `k` tools. With no `ranker`, the registry's
    own BM25 ranks them.
    """

    def __init__(
        self, registry: DynamicToolRegistry, task: str, k: int, ranker: Ranker | None
    ) -> None:
        super().__init__(registry)
        self._task = task
        self._k = k
        self._ranker = ranker
        self._queries: list[str] = []
        self._used = dict.fromkeys([WAIT_TOOL.name])

    def specs(self) -> Sequence[Spec]:
        return [*(spec for spec in super().specs() if spec.name != SEARCH.name), SEARCH]

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        if name != SEARCH.name:
            self._used[name] = None
            return await super().call(name, arguments)
        if not isinstance(query := arguments.get("query"), str):
            return ToolResult(True, 'invalid arguments: "query" must be a string')
        self._queries = [*self._queries, query][-KEPT_SEARCHES:]
        self._invalidate()
        names = ", ".join(spec.name for spec in self._rank(query))
        return ToolResult(False, f"Found: {names}" if names else "Found nothing. Try other words.")

    def _fetch(self) -> list[ToolSpec]:
        found = [spec for query in (self._task, *self._queries) for spec in self._rank(query)]
        for name in self._used:
            found += [spec for spec in self._registry.search(name, k=1) if spec.name == name]
        return list({spec.name: spec for spec in found}.values())

    def _rank(self, query: str) -> Sequence[ToolSpec]:
        return search_with(self._registry, self._ranker, query, self._k)


def get_server(tool: str) -> str:
    return tool.partition("_")[0]


def format_schema(spec: Spec) -> str:
    """Return a spec's input schema as compact JSON. Every turn asks for that of every tool."""
    return _format_listed_schema(spec) if isinstance(spec, ToolSpec) else _format_schema(spec)


def _format_schema(spec: Spec) -> str:
    return json.dumps(spec.input_schema, ensure_ascii=False, separators=(",", ":"))


_format_listed_schema = lru_cache(maxsize=8192)(_format_schema)
