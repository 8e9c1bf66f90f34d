"""A recipe solves a task on a fresh world, while a `Plan` records what it does.

The recording gives the golden path, and its edges follow from what each call used, read and wrote.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from typing import Any, TypeVar

from pydantic_core import from_json, to_jsonable_python

from complexmcp.core.errors import ScenarioError, ToolError, renamed
from complexmcp.core.rng import Rng
from complexmcp.core.trace import Change
from complexmcp.core.user_code import format_with_location
from complexmcp.core.values import Json, Leaf, canonical, find_ids, leaves
from complexmcp.scenario.section import unknown
from complexmcp.tasks.answers import KINDS, AnswerField, Kind
from complexmcp.tasks.expressions import Expression, Ref, StepReply, lift
from complexmcp.tasks.task import ContendedCounter, Edge, Passed, Script, Step, Task
from complexmcp.world.records import Record, id_of
from complexmcp.world.state import World
from complexmcp.world.tables import InitialState, Table
from complexmcp.world.toolbox import Toolbox
from complexmcp.world.tools import SimTool

R = TypeVar("R", bound=Record)


@dataclass(frozen=True, slots=True)
class Recipe:
    """A recipe makes one task for each seed. `@recipe` creates it."""

    name: str
    summary: str
    solve: Callable[[Plan], str]

    def make(self, seeded: InitialState, toolbox: Toolbox) -> Task:
        plan = Plan(self.name, seeded, toolbox)
        try:
            request = self.solve(plan)
            if not isinstance(request, str):
                raise TypeError("a recipe must return its request, as text")
            return plan._finish(request)
        except (ToolError, LookupError, TypeError, AttributeError) as error:
            problem = error.message if isinstance(error, ToolError) else format_with_location(error)
            if "'Ref'" in problem:
                problem += '; take a field with reply["name"], and compute with derive()'
            raise ScenarioError(f"recipe {self.name}, seed {seeded.seed}: {problem}") from error


def recipe(solve: Callable[[Plan], str]) -> Recipe:
    """Make a recipe of a function that records its steps on a `Plan` and returns the request.

    `def order_status` makes the task `order-status`, and its docstring is shown in listings.
    """
    summary = " ".join((solve.__doc__ or "").split())
    return Recipe(solve.__name__.replace("_", "-"), summary, solve)


class Plan:
    """A plan records a recipe's calls, branches and answer, which become the task.

    A recipe may look at `world` to choose a subject and to word the request, but whatever an agent
    would have to find out must come from `call`.
    """

    def __init__(self, name: str, seeded: InitialState, toolbox: Toolbox) -> None:
        self.world = World(seeded)
        self.rng = Rng(seeded.episode_seed, "recipe", name)
        self._name = name
        self._toolbox = toolbox
        self._calls: list[Recording] = []
        self._fields: list[AnswerField] = []
        self._answer: dict[str, Expression] = {}
        self._used: list[Ref] = []
        self._offered: list[str] = []
        self._required: list[str] = []
        self._conditions: tuple[Ref, ...] = ()
        self._follows: tuple[str, ...] = ()
        self._forbidden_by: str | None = None

    luck = renamed("rng")

    @property
    def today(self) -> date:
        return self.world.seeded.today

    def pick(self, source: Table[R], where: Callable[[R], object] = bool) -> R:
        """Draw a seeded record for which `where` holds, as it stands when the episode starts."""
        carried = self.world.seeded.carried.get(source, {})
        rows, start = self.world.seeded[source], self.rng.below(source.size)
        for offset in range(source.size):
            row = rows.at((start + offset) % source.size)
            if row and carried:
                row = carried.get(id_of(row), row)
            if row and where(row):
                return row
        raise LookupError(f"no row of {source.name} will do")

    def call(self, tool_name: str, /, **arguments: Any) -> Ref:
        """Make a golden call. An optional argument that is left out is left to the agent.

        If the tool refuses it, `ToolError` is raised. A recipe that catches that keeps the refused
        call as a step, and the calls in its `except` block come after it.
        """
        tool = self._toolbox.get(tool_name)
        lifted = {name: lift(argument) for name, argument in arguments.items()}
        arguments_json = canonical({name: each.value for name, each in lifted.items()})
        validated = tool.validate(arguments_json)
        mark, error = len(self.world.journal), None
        reads: set[tuple[str, str | None]] = set()
        self.world.reads.noted = reads
        try:
            reply_json = str(tool.run(self.world, validated))  # A step keeps no shapes.
        except ToolError as refusal:
            reply_json, error = canonical(refusal.message), refusal.with_traceback(None)
        self.world.reads.noted = None
        step, changes = f"s{len(self._calls) + 1}", self.world.changes_since(mark)
        reply = StepReply(step, from_json(reply_json))
        sources = [ref for each in lifted.values() for ref in each.sources()]
        follows = self._follows
        if handled := sys.exception():
            follows += tuple(call.id for call in self._calls if call.error is handled)
        request = lifted, arguments_json, sources, validated
        self._calls.append(
            Recording(
                step,
                tool,
                *request,
                reply_json,
                reply,
                error,
                changes,
                reads,
                self._conditions,
                follows,
            )
        )
        self._used += sources
        if error:
            raise error
        return reply

    def require(self, *replies: Ref) -> None:
        """Make these steps a condition of success, whatever the answer and the state."""
        self._required += (reply.step for reply in replies)

    def offer(self, *tool_names: str) -> None:
        """List the tools of every branch, so that the list does not tell which one is right."""
        self._offered += tool_names

    @contextmanager
    def when(self, condition: Expression) -> Iterator[Json]:
        """Yield a value to branch on. Calls in the block get a control edge from its source."""
        outer = self._conditions
        self._used += condition.sources()
        self._conditions = (*outer, *condition.sources())
        yield condition.value
        self._conditions = outer

    @contextmanager
    def after(self, *replies: Ref) -> Iterator[None]:
        """Put the calls in the block after these, in an order that only the request demands."""
        outer = self._follows
        self._follows = (*outer, *(reply.step for reply in replies))
        yield
        self._follows = outer

    def answer(
        self, name: str, kind: Kind, value: Any, note: str = "", *, ordered: bool = False
    ) -> None:
        """Ask for a field. `kind` says how it is compared; for a list, how its items are."""
        if kind not in KINDS:
            raise ScenarioError(
                f"recipe {self._name}: answer {name}: {unknown('kind', kind, KINDS)}"
            )
        self._answer[name] = expression = lift(value)
        self._used += expression.sources()
        self._fields.append(AnswerField(name, kind, expression.value, note, ordered))

    def forbid(self, rule_id: Ref) -> None:
        """Say that this rule forbids the request. A field of the answer must hold its id."""
        self._forbidden_by = rule_id.value

    def _finish(self, request: str) -> Task:
        answer = lift(self._answer)
        if not answer.sources():
            raise LookupError("no field of the answer comes from a reply")
        uses: dict[str, list[Ref]] = {call.id: [] for call in self._calls}
        for ref in self._used:
            uses[ref.step].append(ref)
        steps = tuple(self._make_step(call, uses[call.id]) for call in self._calls)
        needed = [*(step.tool for step in steps), *self._offered]
        names = [name for each in needed for name in self._toolbox.with_partners(each)]
        texts = [t for call in self._calls for a in call.arguments.values() for t in a.texts()]
        free = [text for text in texts if text.free]
        asked = ", ".join(each.describe() for each in self._fields)
        return Task(
            name=self._name,
            description=f"{request.strip()}\n\nAnswer with a JSON object: {asked}.",
            steps=steps,
            edges=tuple(find_edges(self._calls, self._used, self.world.seeded)),
            answer_fields=tuple(self._fields),
            tools=tuple(sorted({*names})),
            free_texts={text.value: text.facts for text in free},
            text_subjects={text.value: text.subjects for text in free},
            choices=self._find_choices(ref for text in free for ref in text.sources()),
            embedded=tuple(dict.fromkeys(ref.value for ref in self._used if ref.in_text)),
            forbidden_by=self._forbidden_by,
            required=find_required(steps, self._required),
            counters=find_counters(self._calls, steps, self.world),
            script=Script({c.id: lift(c.arguments) for c in self._calls}, answer),
        )

    def _find_choices(self, facts: Iterable[Ref]) -> dict[str, tuple[str, ...]]:
        """Return the facts that a reply's schema limits to a few words, each with those words."""
        tools = {call.id: call.tool for call in self._calls}
        return {
            ref.value: tuple(words)
            for ref in facts
            if isinstance(ref.value, str) and not find_ids(ref.value)
            for words in _find_enums(tools[ref.step].output_schema)
            if ref.value in words
        }

    def _make_step(self, call: Recording, uses: list[Ref]) -> Step:
        tool = call.tool
        if tool.traits.writes and not (call.changes or call.error):
            raise LookupError(f"its call to {tool.name} changes nothing")
        if not (tool.traits.writes or uses or call.error or call.id in self._required):
            raise LookupError(f"nothing uses the reply of {tool.name}")
        request = to_jsonable_python({name: call.validated[name] for name in call.arguments})
        in_reply = leaves(call.reply.value)
        required = leaves([value for name, value in request.items() if tool.parameters[name]])
        return Step(
            id=call.id,
            tool=tool.name,
            arguments_json=call.arguments_json,
            request=request,
            traits=tool.traits,
            reply_json=call.reply_json,
            yields=_collect_values(call.id, uses),
            subject=tuple(v for v in required if isinstance(v, str) and v in in_reply),
            changes=call.changes,
            left_open=tuple(name for name in tool.parameters if name not in request),
            fallbacks=self._toolbox.fallbacks.get(tool.name, ()),
            batches=self._toolbox.batches.get(tool.name, ()),
            error_status=call.error.status if call.error else None,
        )


@dataclass(slots=True)
class Recording:
    """A recording holds one call that a recipe made, with all that its edges follow from."""

    id: str
    tool: SimTool
    arguments: dict[str, Expression]
    arguments_json: str
    sources: list[Ref]
    """The parts of earlier replies that its arguments are made from."""
    validated: dict[str, Any]
    reply_json: str
    reply: Ref
    error: ToolError | None
    changes: tuple[Change, ...]
    reads: set[tuple[str, str | None]]
    conditions: tuple[Ref, ...]
    """The values that decided that this call is made at all."""
    follows: tuple[str, ...]
    """The steps that the request says must come first."""


def find_edges(calls: Sequence[Recording], used: Sequence[Ref], seeded: InitialState) -> list[Edge]:
    """Return one edge for each pair of steps that must keep their order."""
    edges: list[Edge] = []
    ancestors: dict[str, set[str]] = {}
    writers: list[Recording] = []
    for place, call in enumerate(calls):
        own = {edge.producer: edge for edge in _find_declared_edges(call)}
        ancestors[call.id] = before = {*own}.union(*[ancestors[producer] for producer in own])
        for earlier in reversed(calls[:place] if call.changes else writers):
            if earlier.id in before or not may_interfere(earlier, call):
                continue
            so_far = calls[: place + 1]
            delayed = [c for c in so_far if c is earlier or earlier.id in ancestors[c.id]]
            swapped = [c for c in so_far if all(c is not late for late in delayed)] + delayed
            pair = earlier.id, call.id
            if _run_in_order(swapped, pair, used, seeded) != _run_in_order(
                so_far, pair, used, seeded
            ):
                own[earlier.id] = Edge(earlier.id, call.id, "state")
                before |= {earlier.id, *ancestors[earlier.id]}
        edges += own.values()
        if call.changes:
            writers.append(call)
    return edges


def _find_declared_edges(call: Recording) -> Iterator[Edge]:
    """Yield control, state and then data edges. Of two from one producer, the later wins."""
    for ref in call.conditions:
        yield Edge(ref.step, call.id, "control", _collect_values(ref.step, call.conditions))
    for producer in call.follows:
        yield Edge(producer, call.id, "state")
    for producer in dict.fromkeys(ref.step for ref in call.sources):
        passed = [
            Passed(name, value, in_text)
            for name, argument in call.arguments.items()
            for value, in_text in argument.taken_from(producer)
        ]
        needed = _collect_values(producer, [*call.sources, *call.conditions])
        yield Edge(producer, call.id, "data", needed, tuple(passed))


def may_interfere(one: Recording, other: Recording) -> bool:
    """Tell whether either call wrote where the other read. Only then can their order matter."""
    return _disturbs(one, other) or _disturbs(other, one)


def _disturbs(writer: Recording, reader: Recording) -> bool:
    for change in writer.changes:
        if (change.table, change.key) in reader.reads or (change.table, None) in reader.reads:
            return True
    return False


def _run_in_order(
    calls: Sequence[Recording], pair: tuple[str, str], used: Sequence[Ref], seeded: InitialState
) -> object:
    """Make the calls in this order, and return what the pair yields and the final state."""
    world = World(seeded)
    replies: dict[str, Any] = {call.id: call.reply.value for call in calls}
    try:
        for call in calls:
            if call.changes or call.id in pair:
                replies[call.id] = _rerun(call, world)
        yields = [
            ref.evaluate(replies)
            for ref in used
            if ref.step in pair and _can_evaluate(ref, replies)
        ]
    except (ToolError, LookupError):
        return None
    return yields, {(change.table, change.key): change.after for change in world.changes_since(0)}


def _rerun(call: Recording, world: World) -> Json:
    """Return a call's reply, or raise if it is now refused, or no longer is."""
    try:
        reply = json.loads(call.tool.run(world, call.validated))
    except ToolError as error:
        if call.error and call.error.status == error.status:
            return call.reply.value
        raise
    if call.error:
        raise LookupError(f"{call.tool.name} no longer refuses")
    return reply


def _can_evaluate(ref: Ref, replies: dict[str, Any]) -> bool:
    return all(source.step in replies for source in ref.sources())


def find_required(steps: Sequence[Step], named: Collection[str]) -> tuple[str, ...]:
    """Return the named steps, and the writes that the final state cannot show.

    Those are the writes that are refused, and those that later steps undo or overwrite.
    """
    first: dict[tuple[str, str], Json] = {}
    last: dict[tuple[str, str], Json] = {}
    for change in (change for step in steps for change in step.changes):
        first.setdefault((change.table, change.key), change.before)
        last[change.table, change.key] = change.after

    def shows(change: Change) -> bool:
        began, ended = first[change.table, change.key], last[change.table, change.key]
        if change.before is None:  # It creates the record, which must be new and must stay.
            return began is None and ended is not None
        if change.after is None:
            return began is not None and ended is None
        if ended is None:
            return False
        return any(
            value != change.before[name]
            and value == ended[name]
            and (not began or value != began[name])
            for name, value in change.after.items()
        )

    return tuple(
        step.id
        for step in steps
        if step.id in named or (step.traits.writes and not any(map(shows, step.changes)))
    )


def find_counters(
    calls: Sequence[Recording], steps: Sequence[Step], world: World
) -> tuple[ContendedCounter, ...]:
    """Return the counts that the golden path lowers and that concurrent actors may lower too."""
    tables = {each.name: each.table for each in world.journal if each.table.contested}
    if not tables:
        return ()
    looked_at = {name for call in calls if not call.changes for name, _ in call.reads}
    used = {value for step in steps for value in step.yields}
    counters = []
    for step in steps:
        for change in step.changes:
            source = tables.get(change.table)
            if source and source.contested and change.before and change.after:
                before, after = change.before[source.contested], change.after[source.contested]
                if after < before and change.table not in looked_at and after not in used:
                    counters.append(
                        ContendedCounter(source.name, change.key, source.contested, step.tool)
                    )
    return tuple(dict.fromkeys(counters))


def _find_enums(schema: Json) -> Iterator[list[str]]:
    if isinstance(schema, dict):
        if isinstance(schema.get("enum"), list):
            yield [word for word in schema["enum"] if isinstance(word, str)]
        schema = list(schema.values())
    for part in schema if isinstance(schema, list) else ():
        yield from _find_enums(part)


def _collect_values(step: str, refs: Iterable[Ref]) -> tuple[Leaf, ...]:
    return tuple(dict.fromkeys(leaves([ref.value for ref in refs if ref.step == step])))
