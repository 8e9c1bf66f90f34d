"""A catalogue's type graph in words: its things, how one leads to another, and what can be done."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from complexmcp.servers.tables import Table
from complexmcp.tasks.answers import Kind
from complexmcp.tasks.expressions import Ref

Place: TypeAlias = str | Callable[[Ref], Ref]
"""Where a value is in a reply: a field's name, or a function such as `lambda r: r["a"]["b"]`."""
Perform = TypeVar("Perform", bound=Callable[..., str])


@dataclass(frozen=True, slots=True, eq=False)
class Thing:
    """A kind of record that a request can speak of. Made by `Phrasebook.thing`."""

    noun: str
    table: Table[Any]
    read: str | None
    search: str | None
    named_by: str
    key: str | None


@dataclass(frozen=True, slots=True, eq=False)
class Reading:
    """A value in the reply of a tool that takes one thing's id."""

    source: Thing
    tool: str
    given: Mapping[str, Any]
    at: Place

    def within(self, reply: Ref) -> Ref:
        return reply[self.at] if isinstance(self.at, str) else self.at(reply)


@dataclass(frozen=True, slots=True, eq=False)
class Fact:
    reading: Reading
    label: str
    kind: Kind
    note: str
    adds_up: bool


@dataclass(frozen=True, slots=True, eq=False)
class Link:
    reading: Reading
    words: str
    target: Thing


@dataclass(frozen=True, slots=True, eq=False)
class Action:
    things: tuple[Thing, ...]
    where: Callable[[Any], object]
    perform: Callable[..., str]


class Phrasebook:
    """What generated tasks may say about some servers. Keep one in a catalogue's module.

    An entry may speak of another phrasebook's things. Where an entry does not suit a record (a
    null, an empty list, a tie, a second page, a refusal), the generator tries something else.

    `via` names a tool whose first argument is the thing's id, and `given` holds any other
    arguments. Without `via`, the value is in the reply of the thing's own `read` tool.
    """

    def __init__(self) -> None:
        self.things: list[Thing] = []
        self.facts: list[Fact] = []
        self.links: list[Link] = []
        self.lists: list[Link] = []
        self.actions: list[Action] = []

    def thing(
        self,
        noun: str,
        table: Table[Any],
        *,
        read: str | None = None,
        search: str | None = None,
        named_by: str = "name",
        key: str | None = None,
    ) -> Thing:
        """A kind of record, under a noun that no other has. A request says "order ORD-123456".

        `read` takes its id. `search` takes its `named_by` field, and gives `items` that hold both.
        `key` is the field by which tools know it, if that is not the record's id.
        """
        self.things.append(thing := Thing(noun, table, read, search, named_by, key))
        return thing

    def fact(
        self,
        thing: Thing,
        label: str,
        kind: Kind,
        at: Place | None = None,
        *,
        via: str | None = None,
        given: Mapping[str, Any] = {},
        note: str = "",
        adds_up: bool = False,
    ) -> None:
        """Something to report, as "the `label` of that order". `at` defaults to the label.

        Numbers are also compared and ranked, and summed over a list if that `adds_up` to something.
        """
        reading = _reading(thing, via, given, at or label.replace(" ", "_"))
        self.facts.append(Fact(reading, label, kind, note, adds_up))

    def link(
        self,
        source: Thing,
        words: str,
        target: Thing,
        at: Place,
        *,
        via: str | None = None,
        given: Mapping[str, Any] = {},
    ) -> None:
        """A way to exactly one other thing, such as "the carrier of {}". `at` is its id."""
        self.links.append(Link(_reading(source, via, given, at), words, target))

    def many(
        self,
        source: Thing,
        words: str,
        target: Thing,
        at: Place,
        *,
        via: str | None = None,
        given: Mapping[str, Any] = {},
    ) -> None:
        """A list to fan out over, such as "the products on {}". `at` is the list of their ids."""
        self.lists.append(Link(_reading(source, via, given, at), words, target))

    def action(
        self, *things: Thing, where: Callable[[Any], object] = bool
    ) -> Callable[[Perform], Perform]:
        """Declare `perform(plan, *subjects)`, which records its calls as a recipe does.

        It returns an order in lower case with no full stop, such as f"cancel {order}", which also
        asks for whatever it gives to `plan.answer`. `where` tests the first thing's record, and
        the function may decline by raising `LookupError`.
        """

        def declare(perform: Perform) -> Perform:
            self.actions.append(Action(things, where, perform))
            return perform

        return declare


def _reading(source: Thing, via: str | None, given: Mapping[str, Any], at: Place) -> Reading:
    tool = via or source.read
    if tool is None:
        raise TypeError(f'"{source.noun}" has no read tool, so its facts and links need via=')
    return Reading(source, tool, given, at)
