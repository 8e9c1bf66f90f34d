"""The retriever is told what each step is for, and must find the step's tool by search."""

import json
import re
from collections.abc import Iterator, Sequence, Set

from complexmcp.baselines.scripted import PrivilegedContext, Scripted, Stuck, is_expected_error
from complexmcp.core.agent import DynamicToolRegistry, ToolSpec
from complexmcp.core.values import Json
from complexmcp.sim.registry import search_with
from complexmcp.sim.search import Ranker, terms
from complexmcp.tasks.task import Step

DEFAULT_K = 10

_CLAUSE_END = re.compile(r"(?<=[.?!])\s+|\n|[,;] (?:and|then) ")


class Retriever(Scripted):
    """The retriever searches for each step's tool in the request's words, and may choose wrongly.

    Of each step it knows the purpose, the arguments, the fields that it needs back and whether it
    writes. It makes one call for the step, believes the reply, and gives up at the first error.
    """

    def __init__(
        self,
        tool_registry: DynamicToolRegistry,
        context: PrivilegedContext,
        *,
        ranker: Ranker | None = None,
        k: int = DEFAULT_K,
    ) -> None:
        super().__init__(tool_registry, context)
        self._purposes = {step.id: find_purpose(step, context) for step in context.task.steps}
        self._results = {
            purpose: search_with(self.tools, ranker, purpose, k)
            for purpose in dict.fromkeys(self._purposes.values())
        }

    async def fetch(self, step: Step, arguments: dict[str, Json]) -> Json:
        others = (spec for specs in self._results.values() for spec in specs)
        candidates = [*self._results[self._purposes[step.id]], *others]
        fields = find_wanted_fields(step)
        spec = choose_tool(candidates, arguments.keys(), fields, writes=step.traits.writes)
        result = await self.tools.call(spec.name, arguments)
        if result.is_error and not is_expected_error(result, step):
            raise Stuck
        return self.context.look(result, result.data)


def choose_tool(
    candidates: Sequence[ToolSpec], arguments: Set[str], fields: Set[str], *, writes: bool
) -> ToolSpec:
    """Return the first of the candidates that suit a step best.

    A tool must read or write as wanted, should take these arguments, and ideally gives the fields.
    """

    def rate(spec: ToolSpec) -> tuple[bool, bool]:
        schema = spec.input_schema
        required, known = schema.get("required") or (), schema.get("properties") or {}
        gives = {key for key, _ in _list_items(spec.output_schema)}
        return set(required) <= arguments <= known.keys(), fields <= gives

    if not (allowed := [spec for spec in candidates if spec.read_only != writes]):
        raise Stuck
    return max(allowed, key=rate)


def find_wanted_fields(step: Step) -> set[str]:
    """Return the names of the fields of a step's reply that later steps or the answer use."""
    return {key for key, value in _list_items(json.loads(step.reply_json)) if value in step.yields}


def _list_items(value: Json) -> Iterator[tuple[str, Json]]:
    """Yield the keys and values of a JSON value's objects, at any depth."""
    if isinstance(value, dict):
        yield from value.items()
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from _list_items(each)


def find_purpose(step: Step, context: PrivilegedContext) -> str:
    """Return the clause of the request that a step serves, without the name of any of its tools.

    That is the one that shares most words with the step. A word of the tool's name counts twice.
    """
    request = context.task.description.partition("\n\nAnswer with ")[0]
    for name in sorted(context.task.tools, key=len, reverse=True):
        request = re.sub(rf"\b{re.escape(name)}\b", "", request)
    tool = context.toolbox.tools[step.tool]
    named, described = set(terms(tool.name)), set(terms(f"{tool.name} {tool.summary}"))

    def count_shared(clause: str) -> int:
        words = set(terms(clause))
        return len(words & named) + len(words & described)

    return max(_CLAUSE_END.split(request), key=count_shared)
