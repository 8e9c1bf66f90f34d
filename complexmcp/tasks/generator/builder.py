"""The task builder records a generated task, and rejects steps that would make it unsound."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, NamedTuple

from pydantic_core import from_json

from complexmcp.core.errors import ScenarioError, ToolError
from complexmcp.core.user_code import format_with_location
from complexmcp.core.values import Json, Leaf, canonical, leaves
from complexmcp.tasks.answers import AnswerField, Kind
from complexmcp.tasks.expressions import Expression, Ref, lift
from complexmcp.tasks.generator.grammar import Entry
from complexmcp.tasks.recipe import Plan, Recording, find_edges, may_interfere
from complexmcp.tasks.task import Task
from complexmcp.world.tables import InitialState
from complexmcp.world.toolbox import Toolbox

FEWEST_TOOLS_ALLOWED = 4
GUESSABLE = "the whole answer could be guessed"


class Rejected(Exception):
    """This error says that an attempt would make an unsound task, so another must be tried."""


class TaskBuilder(Plan):
    """A task builder is a plan that can take steps back.

    Its subtasks never disturb each other, so each has one meaning in any valid order. The request
    numbers them, and calls each an item.
    """

    def __init__(
        self,
        seeded: InitialState,
        toolbox: Toolbox,
        steps: int,
        width: int | None,
        servers: Collection[str] = (),
    ) -> None:
        super().__init__(f"generated-{steps}" + (f"x{width}" if width else ""), seeded, toolbox)
        self.steps = steps
        self.width = width
        self.servers = servers
        """The only servers that its steps may call, if there are any."""
        self.accepts_free_text = False
        """Whether a name or a title is hard enough to guess, for want of an id or an amount."""
        self.steps_on: Counter[str] = Counter()
        """How many steps the finished subtasks take on each server."""
        self.chains = ChainCover()
        self.item = 0
        """The number of the current subtask."""
        self.stated: dict[Leaf, None] = {}
        """The ids and names that the request gives."""
        self.found: dict[Leaf, None] = {}
        """The values that earlier subtasks take from replies."""
        self._replies: dict[tuple[str, str], Recording] = {}
        self._records: dict[Leaf, tuple[Recording, dict[str, Json]]] = {}
        self._ancestors: dict[str, dict[str, None]] = {}
        self._listed: dict[str, None] = {}
        self._written: set[tuple[str, str | None]] = set()
        self._read: set[tuple[str, str | None]] = set()
        self._not_due: list[Recording] = []
        """The calls that the current subtask would make if its condition held."""
        self._tests: list[Expression] = []
        """The values that were branched on."""
        self._subtasks: list[range] = []
        self._limit = self._first_call = self._first_use = 0
        self._first_of_action = self._first_field_of_action = 0

    @property
    def steps_left(self) -> int:
        """The number of steps that the task still lacks."""
        return self.steps - len(self._calls)

    @property
    def steps_allowed(self) -> int:
        """The number of steps that the current subtask may still take."""
        return self._limit - len(self._calls)

    @property
    def has_stepped(self) -> bool:
        """Whether the current subtask has taken a step of its own."""
        return len(self._calls) > self._first_call

    @property
    def spare_chains(self) -> int | None:
        return None if self.width is None else self.width - self.chains.count

    def mark(self, *others: Any) -> Checkpoint:
        """Return a checkpoint of the builder, and of any other lists and dicts."""
        growing: tuple[Any, ...] = (
            self._calls, self._fields, self._offered, self._required, self._answer,
            self._tests, self._used, self.stated,
            self._replies, self._records, self._ancestors, self._listed, self.world.answered,
            *others,
        )  # fmt: skip
        lengths, writes = tuple(map(len, growing)), len(self.world.journal)
        now_s = self.world.time.now_s
        return Checkpoint(
            growing, lengths, writes, now_s, self.chains, self._conditions, self._follows
        )

    def roll_back(self, mark: Checkpoint) -> None:
        for each, length in zip(mark.growing, mark.lengths, strict=True):
            while len(each) > length:
                if isinstance(each, list):
                    del each[length:]
                else:
                    each.popitem()
        self.world.undo_since(mark.writes)
        self.world.time.now_s, self.world.reads.noted = mark.now_s, None
        self.chains, self._conditions, self._follows = mark.chains, mark.conditions, mark.follows

    @contextmanager
    def using(self, entry: Entry) -> Iterator[None]:
        """Run a grammar entry's code, and tell a record that does not suit it from a mistake."""
        try:
            yield
        except Rejected:
            raise
        except ScenarioError as error:
            raise ScenarioError(f"{entry}: {error}") from error
        except KeyError as error:
            problem = format_with_location(error) + self._suggest_field(str(error))
            raise ScenarioError(f"{entry}: {problem}") from error
        except (LookupError, ToolError) as unsuited:
            raise Rejected(str(unsuited)) from None
        except Exception as error:
            raise ScenarioError(f"{entry}: {format_with_location(error)}") from error

    def begin_subtask(self) -> None:
        """Start a subtask, and reserve a step for each other chain that is yet to start."""
        self.item = len(self._subtasks) + 1
        self._first_call, self._first_use = len(self._calls), len(self._used)
        self._first_of_action, self._not_due = self.steps, []
        self._limit = max(self._first_call + 1, self.steps - max(0, (self.spare_chains or 0) - 1))

    def begin_action(self) -> None:
        """Start an action. Its own calls may disturb each other, which gives state edges."""
        self._first_of_action, self._first_field_of_action = len(self._calls), len(self._fields)

    def end_subtask(self) -> None:
        calls, used = self._calls[self._first_call :], self._used[self._first_use :]
        found = dict.fromkeys(leaves([ref.value for ref in used]))
        producers = {ref.step for ref in used}
        if not calls or not all(call.changes or call.id in producers for call in calls):
            raise Rejected("it takes no step, or a step that nothing uses")
        if not (self.stated.keys().isdisjoint(found) and self.stated.keys().isdisjoint(self.found)):
            raise Rejected("the request would give away a value that is to be found")
        if not self.steps_left and not any(map(self._is_hard_to_guess, self._fields)):
            raise Rejected(GUESSABLE)
        self.found |= found
        self.steps_on.update(call.tool.server for call in calls)
        self._subtasks.append(range(self._first_call, len(self._calls)))
        # Later subtasks keep clear of an action that is not due too, so they do not give that away.
        for call in (*calls, *self._not_due):
            self._read |= call.reads
            for change in call.changes:
                self._written |= {(change.table, change.key), (change.table, None)}

    def has_changed(self, value: Ref) -> bool:
        """Tell whether the step that gave this value would give another if it were taken now."""
        replies = {call.id: call.reply.value for call in self._calls}
        [read], mark = [call for call in self._calls if call.id == value.step], self.mark()
        try:
            replies[read.id] = from_json(read.tool.run(self.world, read.validated))
            return bool(value.evaluate(replies) != value.value)
        except (ToolError, LookupError):
            return True
        finally:
            self.roll_back(mark)

    def list_action_values(self) -> list[Leaf]:
        """Return the values that the current action sends or asks for."""
        sent = [
            it for call in self._calls[self._first_of_action :] for it in call.arguments.values()
        ]
        facts = [fact for each in sent for text in each.texts() for fact in text.facts]
        asked = [each.expected for each in self._fields[self._first_field_of_action :]]
        return list(leaves([[each.value for each in sent], facts, asked]))

    def wrote(self, table_name: str, key: str | None = None) -> bool:
        """Tell whether a finished subtask changed that record, or any in that table."""
        return (table_name, key) in self._written

    def find_chain_ends(self) -> list[int]:
        """Return the subtasks that end a chain. More can follow those at the same width."""
        return [
            number
            for number, places in enumerate(self._subtasks, start=1)
            if any(self._calls[place].id not in self.chains.successors for place in places)
        ]

    def list_since(self, mark: Checkpoint) -> Recorded:
        """Return what was recorded after a checkpoint."""
        calls, fields, offered, required, _, tests, *_ = mark.lengths
        return Recorded(
            self._calls[calls:],
            [(each, self._answer[each.name]) for each in self._fields[fields:]],
            self._offered[offered:],
            self._required[required:],
            self._tests[tests:],
        )

    def when(self, condition: Expression) -> Any:
        self._tests.append(condition)
        return super().when(condition)

    def after_subtask(self, number: int) -> AbstractContextManager[None]:
        calls = [self._calls[place] for place in self._subtasks[number - 1]]
        implied = {step for call in calls for step in self._ancestors[call.id]}
        return self.after(*(call.reply for call in calls if call.id not in implied))

    def call(self, tool_name: str, /, **arguments: Any) -> Ref:
        if not self.steps_allowed:
            raise Rejected("too many steps")
        if self.servers and self._toolbox.get(tool_name).server not in self.servers:
            raise Rejected("it needs another server")
        self._count_tools(tool_name, steps_to_come=self.steps_left - 1)
        lifted = {name: lift(each) for name, each in arguments.items()}
        same_action = self._calls[self._first_of_action :]
        if not same_action:  # Its parents are known, so a step that is too wide need not be run.
            self._place(self._list_parents(lifted), f"s{len(self._calls) + 1}")
        try:
            reply = super().call(tool_name, **lifted)
        except ToolError as refusal:
            refusal.__traceback__ = None  # Its frames would keep the whole builder in a cycle.
            self._check_spelling(tool_name, lifted)
            raise Rejected(f"{tool_name} refuses: {refusal.message}") from None
        call = self._calls[-1]
        identity = _identify(tool_name, {name: it.value for name, it in call.arguments.items()})
        if identity in self._replies or (call.tool.traits.writes and not call.changes):
            raise Rejected("it repeats a call, or changes nothing")
        if isinstance(reply.value, dict) and reply.value.get("next_cursor"):
            raise Rejected("the list has a second page")
        if self.width and any(may_interfere(other, call) for other in same_action):
            edges = find_edges(self._calls, self._used, self.world.seeded)
            self._place([edge.producer for edge in edges if edge.consumer == call.id], call.id)
        elif same_action:
            self._place(self._list_parents(lifted), call.id)
        self._check_undisturbed(call)
        self._replies[identity] = call
        for record in _find_records(reply.value):
            if isinstance(key := next(iter(record.values()), None), str):
                self._records.setdefault(key, (call, record))
        return reply

    def look_up(self, tool_name: str, key: Expression, given: Mapping[str, Any]) -> Ref:
        """Call a tool that takes `key` first, or reuse an earlier step's reply to that call."""
        first = next(iter(self._toolbox.get(tool_name).parameters))
        if earlier := self._replies.get(_identify(tool_name, {first: key.value, **given})):
            return self._reuse(earlier, earlier.reply, key)
        return self.call(tool_name, **{first: key}, **given)

    def record_of(self, key: Expression, row: Any, read: str, field: str | None) -> Ref | None:
        """Return a whole record if an earlier reply holds it, so that no step reads it again.

        The `read` tool may give more than the record. So the record must hold the `field` that is
        wanted or, if that is not known, all that the tool gives.
        """
        if key.value not in self._records:
            return None
        call, record = self._records[key.value]
        reply = call.reply
        if record.keys() != row.__dataclass_fields__.keys():
            return None
        wanted = [field] if field else self._toolbox.get(read).output_schema["properties"]
        if not all(name in record for name in wanted):
            return None
        if record is not reply.value:
            reply = reply["items"].where(**{next(iter(record)): key.value})
        return self._reuse(call, reply, key)

    def was_told(self, key: Leaf, field: str, value: Ref) -> bool:
        """Tell whether another step's reply has already given this field of that record."""
        if key not in self._records:
            return False
        call, record = self._records[key]
        return call.id != value.step and record.get(field) == value.value

    def offer(self, *tool_names: str) -> None:
        for name in tool_names:
            self._count_tools(name, steps_to_come=self.steps_left)
        super().offer(*tool_names)

    def answer(
        self, name: str, kind: Kind, value: Any, note: str = "", *, ordered: bool = False
    ) -> None:
        if (name := f"item{self.item}_{name}") in self._answer:
            raise Rejected("two fields would have one name")
        super().answer(name, kind, value, note, ordered=ordered)

    def make_optional(self, mark: Checkpoint, *, done: bool) -> None:
        """Keep or undo the steps since `mark`, with the same tools and fields either way."""
        first_call, first_field, first_offer, *_ = mark.lengths
        tools = [call.tool.name for call in self._calls[first_call:]] + self._offered[first_offer:]
        fields = self._fields[first_field:]
        if any(isinstance(field.expected, list) for field in fields):
            raise Rejected("a null is not described as a list is")
        if not done:
            self._not_due = self._calls[first_call:]
            self.roll_back(mark)
            self.offer(*tools)
            for asked in fields:
                super().answer(asked.name, asked.kind, None, asked.note)
        self._fields[first_field:] = [
            replace(field, note=", ".join(filter(None, [field.note, "or null if not called for"])))
            for field in self._fields[first_field:]
        ]

    def finish(self, request: str) -> Task:
        if len(self._subtasks) == 1:
            self._fields = [replace(f, name=f.name.removeprefix("item1_")) for f in self._fields]
            self._answer = {k.removeprefix("item1_"): v for k, v in self._answer.items()}
        return self._finish(request)

    def _is_hard_to_guess(self, field: AnswerField) -> bool:
        if self.accepts_free_text and field.kind == "text" and isinstance(field.expected, str):
            return not self._find_choices(self._answer[field.name].sources())
        return _is_unguessable(field)

    def _suggest_field(self, wrong: str) -> str:
        records = [it for call in self._calls for it in _find_records(call.reply.value)]
        near = get_close_matches(wrong.strip("'"), sorted(set().union(*records)), n=1)
        return f'; did you mean "{near[0]}"?' if near else ""

    def _check_spelling(self, tool_name: str, lifted: Mapping[str, Expression]) -> None:
        """Raise if a call's arguments are invalid for a reason that no other record would mend."""
        tool = self._toolbox.get(tool_name)
        try:
            tool.validate(canonical({name: each.value for name, each in lifted.items()}))
        except ToolError as invalid:
            from_data = [name for name, it in lifted.items() if it.sources() or it.value is None]
            has_right_names = set(tool.required) <= lifted.keys() <= tool.parameters.keys()
            if not (has_right_names and any(f'"{name}' in invalid.message for name in from_data)):
                raise ScenarioError(f"{tool_name}: {invalid.message}") from None

    def _count_tools(self, tool_name: str, steps_to_come: int) -> None:
        self._listed |= dict.fromkeys(self._toolbox.with_partners(tool_name))
        if len(self._listed) + steps_to_come > max(FEWEST_TOOLS_ALLOWED, 2 * self.steps):
            raise Rejected("too many tools")

    def _list_parents(self, arguments: Mapping[str, Expression]) -> list[str]:
        sources = [ref for each in arguments.values() for ref in each.sources()]
        return [*(ref.step for ref in (*sources, *self._conditions)), *self._follows]

    def _place(self, parents: Iterable[str], step: str) -> None:
        """Note the step's ancestors, and keep the task within its width."""
        self._ancestors[step] = {}
        for parent in parents:
            self._ancestors[step] |= {parent: None, **self._ancestors[parent]}
        if self.width:
            self.chains = self.chains.with_step(step, self._ancestors)
            if self.chains.count > self.width:
                raise Rejected("too wide")

    def _check_undisturbed(self, call: Recording) -> None:
        if not call.reads.isdisjoint(self._written):
            raise Rejected("it reads what another subtask changes")
        for change in call.changes:
            # A new record's id counts the earlier ones like it, so it may depend on the order.
            if change.before is None and self.wrote(change.table):
                raise Rejected("it adds to a table that another subtask changes")
            touched = (change.table, change.key), (change.table, None)
            if not self._read.isdisjoint(touched):
                raise Rejected("it changes what another subtask reads")
            for other in self._calls[self._first_call : self._first_of_action]:
                if other.id not in self._ancestors[call.id] and not other.reads.isdisjoint(touched):
                    raise Rejected("it changes what an unrelated step reads")

    def _reuse(self, call: Recording, reply: Ref, key: Expression) -> Ref:
        if not call.reads.isdisjoint(self._written) or call.changes:
            raise Rejected("that reply may be out of date")
        before = self._ancestors[call.id]
        implied = all(ref.step == call.id or ref.step in before for ref in key.sources())
        return reply if implied else reply.chosen_by(key)


class Recorded(NamedTuple):
    """This is the part of a plan that one subtask recorded."""

    calls: list[Recording]
    answers: list[tuple[AnswerField, Expression]]
    offered: list[str]
    required: list[str]
    tests: list[Expression]


class Checkpoint(NamedTuple):
    """A checkpoint is a builder's earlier state. Lists and dicts only grow, so lengths suffice."""

    growing: tuple[Any, ...]
    lengths: tuple[int, ...]
    writes: int
    now_s: float
    chains: ChainCover
    conditions: tuple[Ref, ...]
    follows: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ChainCover:
    """A chain cover tracks the width of a growing DAG.

    By Dilworth's theorem, the most steps that can run at once equals the fewest chains that cover
    all the steps. Pairing as many steps as possible with a successor gives those chains.
    """

    count: int = 0
    successors: dict[str, str] = field(default_factory=dict)
    """The next step on each step's chain. The tail of a chain has none."""

    def with_step(self, step: str, ancestors: Mapping[str, Iterable[str]]) -> ChainCover:
        successors, tried = dict(self.successors), set()

        def attach(late: str) -> bool:
            for early in ancestors[late]:
                if early not in tried:
                    tried.add(early)
                    if early not in successors or attach(successors[early]):
                        successors[early] = late
                        return True
            return False

        return ChainCover(self.count + (not attach(step)), successors)


def _identify(tool_name: str, arguments: Mapping[str, Json]) -> tuple[str, str]:
    return tool_name, repr(sorted(arguments.items()))


def _find_records(reply: Json) -> list[dict[str, Json]]:
    items = reply.get("items", [reply]) if isinstance(reply, dict) else []
    return [each for each in items if isinstance(each, dict)]


def _is_unguessable(field: AnswerField) -> bool:
    """Tell whether the field is an id or the like, or an amount with cents."""
    value = field.expected
    if isinstance(value, str) and field.kind != "date":
        return sum(map(str.isdigit, value)) >= 5
    return isinstance(value, float) and value > 10 and not value.is_integer()
