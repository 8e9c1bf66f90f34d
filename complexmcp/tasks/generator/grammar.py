"""A task grammar says what generated tasks may ask about some servers.

It names their entities, the facts about each, the links between them, and the actions on them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec, TypeAlias, TypeVar

from complexmcp.core.errors import ScenarioError, renamed
from complexmcp.scenario.section import unknown
from complexmcp.tasks.answers import KINDS, Kind
from complexmcp.tasks.expressions import Expression, Ref
from complexmcp.world.tables import Table
from complexmcp.world.toolbox import Toolbox

Locator: TypeAlias = str | Callable[[Ref], Ref]
"""Where a value is in a reply: a field's name, or a function such as `lambda r: r["a"]["b"]`."""
Perform = TypeVar("Perform", bound=Callable[..., str])
E = TypeVar("E", bound="Entry")
P = ParamSpec("P")


def _accept_old_keyword(method: Callable[P, None]) -> Callable[P, None]:
    """Keep `thing=`, the released spelling of `entity=`, working."""

    @wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> None:
        if "thing" in kwargs:
            kwargs["entity"] = kwargs.pop("thing")
        method(*args, **kwargs)

    return call


class TaskGrammar:
    """A task grammar lists the entities, facts, links and actions that generated tasks may use.

    Keep one in a catalogue's module. An entry may use another grammar's entities. Where an entry
    does not suit a record (a null, an empty list, a tie, a second page, a refusal), the generator
    tries something else. Any other error in an entry, such as a misspelt field, is reported.

    `via` names a tool whose first argument is the entity's id, and `given` holds any other
    arguments. Without `via`, the value is in the reply of the entity's own `read` tool.
    """

    def __init__(self) -> None:
        self.entities: list[EntityType] = []
        self.facts: list[Fact] = []
        self.links: list[Link] = []
        self.lists: list[Link] = []
        self.actions: list[Action] = []

    def entity(
        self,
        noun: str,
        table: Table[Any],
        *,
        read: str | None = None,
        search: str | None = None,
        named_by: str = "name",
        key: str | None = None,
    ) -> EntityType:
        """Declare a kind of record, under a noun of its own, as in "order ORD-123456".

        `read` takes its id. `search` takes its `named_by` field, and gives `items` that hold both.
        `key` is the field by which tools know it, if that is not the record's id.
        """
        self.entities.append(entity := EntityType(noun, table, read, search, named_by, key))
        return entity

    thing = renamed("entity")

    @_accept_old_keyword
    def fact(
        self,
        entity: EntityType,
        label: str,
        kind: Kind,
        at: Locator | None = None,
        *,
        via: str | None = None,
        given: Mapping[str, Any] = {},
        note: str = "",
        adds_up: bool = False,
    ) -> None:
        """Declare a value to report, as "the `label` of that order". `at` defaults to the label.

        Numbers are also compared and ranked, and summed over a list if that `adds_up` to something.
        """
        reading = _make_read(entity, via, given, at or label.replace(" ", "_"))
        self.facts.append(Fact(reading, label, kind, note, adds_up))

    def link(
        self,
        source: EntityType,
        words: str,
        target: EntityType,
        at: Locator,
        *,
        via: str | None = None,
        given: Mapping[str, Any] = {},
    ) -> None:
        """Declare a link to one other entity, such as "the carrier of {}". `at` is its id.

        Later subtasks can refer to that entity only if `words` hold its noun.
        """
        self.links.append(Link(_make_read(source, via, given, at), words, target))

    def many(
        self,
        source: EntityType,
        words: str,
        target: EntityType,
        at: Locator,
        *,
        via: str | None = None,
        given: Mapping[str, Any] = {},
    ) -> None:
        """Declare a list to fan out over, such as "the products on {}". `at` is their ids."""
        self.lists.append(Link(_make_read(source, via, given, at), words, target))

    def action(
        self, *entities: EntityType, where: Callable[[Any], object] = bool
    ) -> Callable[[Perform], Perform]:
        """Declare `perform(plan, *subjects)`, which records its calls as a recipe does.

        It returns an order in lower case with no full stop, such as f"cancel {order}", which also
        asks for whatever it gives to `plan.answer`. `where` tests the first entity's record, and
        the function may decline by raising `LookupError`. A `KeyError` counts as a mistake.
        """

        def declare(perform: Perform) -> Perform:
            self.actions.append(Action(entities, where, perform))
            return perform

        return declare


def _make_read(
    source: EntityType, via: str | None, given: Mapping[str, Any], at: Locator
) -> ReadTool:
    tool = via or source.read
    if tool is None:
        raise TypeError(f'"{source.noun}" has no read tool, so its facts and links need via=')
    return ReadTool(source, tool, given, at)


@dataclass(slots=True)
class Subject:
    """A subject is the record that an action acts on. In an f-string it gives "that order"."""

    entity: EntityType
    id: Expression
    """Its id, for `plan.call`, `prose` or `plan.answer`. It never goes into the request."""
    row: Any
    """Its record, to look at. Whatever an agent would have to find out must come from a call."""
    words: str
    look_up: Callable[[str, Mapping[str, Any], str | None], Ref]
    """Gives a tool's reply about it, from the other arguments and the wanted field, if known."""
    is_brief: bool = True
    """Whether its words can be repeated in a sentence, unlike "the carrier of shipment ..."."""

    def called(self, words: str) -> Subject:
        return Subject(self.entity, self.id, self.row, words, self.look_up)

    def __str__(self) -> str:
        return self.words

    def __getitem__(self, field: str) -> Ref:
        """Return a field of its read tool's reply, and call that tool unless the task has."""
        if self.entity.read is None:
            raise TypeError(f'"{self.entity.noun}" has no read tool')
        return self.look_up(self.entity.read, {}, field)[field]


@dataclass(frozen=True, slots=True, eq=False)
class EntityType:
    """An entity type is a kind of record that a request can speak of."""

    noun: str
    table: Table[Any]
    read: str | None
    search: str | None
    named_by: str
    key: str | None

    def __str__(self) -> str:
        return f'entity "{self.noun}"'


@dataclass(frozen=True, slots=True, eq=False)
class ReadTool:
    """A read finds a value in the reply of a tool that takes one entity's id."""

    source: EntityType
    tool: str
    given: Mapping[str, Any]
    at: Locator

    def within(self, reply: Ref) -> Ref:
        return reply[self.at] if isinstance(self.at, str) else self.at(reply)


@dataclass(frozen=True, slots=True, eq=False)
class Fact:
    """A fact is a value of an entity that a task may ask for."""

    reading: ReadTool
    label: str
    kind: Kind
    note: str
    adds_up: bool

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ScenarioError(f"{self}: {unknown('kind', self.kind, KINDS)}")

    def __str__(self) -> str:
        return f'fact "{self.label}" of {self.reading.source}'


@dataclass(frozen=True, slots=True, eq=False)
class Link:
    """A link leads from an entity to another, or to a list of others."""

    reading: ReadTool
    words: str
    target: EntityType

    def __post_init__(self) -> None:
        if self.words.count("{}") != 1:
            raise ScenarioError(f"{self}: its words need one {{}}, to stand for its source")

    def __str__(self) -> str:
        return f'link "{self.words}" from {self.reading.source}'


@dataclass(frozen=True, slots=True, eq=False)
class Action:
    """An action is something that a task may order to be done to some entities."""

    entities: tuple[EntityType, ...]
    where: Callable[[Any], object]
    perform: Callable[..., str]

    def __str__(self) -> str:
        return f'action "{getattr(self.perform, "__name__", self.perform)}" on {self.entities[0]}'


Entry: TypeAlias = EntityType | Fact | Link | Action


class TypeGraph:
    """The type graph joins a catalogue's grammars, and indexes each entry by its first entity.

    With `servers`, it leaves out the facts and links that other servers give.
    """

    def __init__(
        self, grammars: Iterable[TaskGrammar], toolbox: Toolbox, servers: Collection[str] = ()
    ) -> None:
        grammars = list(grammars)
        self._toolbox = toolbox
        self.entities = [entity for grammar in grammars for entity in grammar.entities]
        nouns = [entity.noun for entity in self.entities]
        if twice := next((noun for noun in nouns if nouns.count(noun) > 1), None):
            raise ScenarioError(f'two entities in the task grammars are called "{twice}"')
        for entry in list_entries(grammars):
            for entity in list_entities(entry):
                if entity not in self.entities:
                    raise ScenarioError(f"{entry}: no catalogue has the grammar of {entity}")

        def is_allowed(entry: Fact | Link) -> bool:
            return not servers or self._find_server(entry.reading.tool) in servers

        self.facts = self._index(filter(is_allowed, (it for g in grammars for it in g.facts)))
        self.links = self._index(filter(is_allowed, (it for g in grammars for it in g.links)))
        self.lists = self._index(filter(is_allowed, (it for g in grammars for it in g.lists)))
        self.numbers = {
            entity: [fact for fact in facts if fact.kind == "number"]
            for entity, facts in self.facts.items()
        }
        self.starts: dict[str, list[EntityType]] = {}
        """By server, each entity once for every way on from it, so that few walks end at once."""
        self.homes: dict[EntityType, str] = {}
        """The server that a walk from each entity would first call."""
        for entity in self.entities:
            ways_on: list[Fact | Link] = [*self.facts[entity][:1], *self.links[entity]]
            for entry in (*ways_on, *self.lists[entity]):
                home = self.homes.setdefault(entity, self._find_server(entry.reading.tool))
                self.starts.setdefault(home, []).append(entity)
        self.all_actions = [
            action
            for grammar in grammars
            for action in grammar.actions
            if not servers or action.entities[0] in self.homes
        ]
        self.actions = self._index(self.all_actions)
        self.actions_by_server = self.group_by_server(self.all_actions)
        self.joins = [action for action in self.all_actions if action.entities[1:]]
        """The actions on more than one entity."""
        if not (self.starts or servers):
            raise ScenarioError("no grammar has a fact or a link, so no task can be generated")
        self.links_into = Counter(link.target for links in self.links.values() for link in links)

    def group_by_server(self, actions: Iterable[Action]) -> dict[str, list[Action]]:
        groups: dict[str, list[Action]] = {}
        for action in actions:
            groups.setdefault(self.homes.get(action.entities[0], ""), []).append(action)
        return groups

    def _find_server(self, tool_name: str) -> str:
        """Return a tool's server. A misspelt tool has none, and is reported when it is tried."""
        tool = self._toolbox.simulated.get(tool_name)
        return tool.server if tool else ""

    def _index(self, entries: Iterable[E]) -> dict[EntityType, list[E]]:
        index: dict[EntityType, list[E]] = {entity: [] for entity in self.entities}
        for entry in entries:
            index[list_entities(entry)[0]].append(entry)
        return index


def find_grammars(members: Iterable[object]) -> list[TaskGrammar]:
    return list(dict.fromkeys(each for each in members if isinstance(each, TaskGrammar)))


def list_entries(grammars: Iterable[TaskGrammar]) -> list[Entry]:
    entries: list[Entry] = []
    for grammar in grammars:
        entries += (*grammar.entities, *grammar.facts, *grammar.links, *grammar.lists)
        entries += grammar.actions
    return entries


def list_entities(entry: Entry) -> tuple[EntityType, ...]:
    """Return the entities that an entry speaks of. The first is the one that it starts from."""
    match entry:
        case EntityType():
            return (entry,)
        case Fact():
            return (entry.reading.source,)
        case Link():
            return entry.reading.source, entry.target
        case Action():
            return entry.entities
