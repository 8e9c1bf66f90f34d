"""Records are the frozen rows that tables hold and that tools reply with.

A page is a record that holds part of a list, and a lifecycle says how a record's status may change.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from functools import cache, cached_property
from types import SimpleNamespace
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Generic,
    NoReturn,
    TypeVar,
    dataclass_transform,
)

from pydantic import Field
from pydantic_core import to_jsonable_python
from transitions import Machine, MachineError

from complexmcp.core.errors import ToolError
from complexmcp.core.values import Json

S = TypeVar("S", bound=str)
T = TypeVar("T")

_set_attribute = object.__setattr__

Cursor = Annotated[str | None, "The next_cursor of the page before. Leave out for the first page."]
Limit = Annotated[int, Field(ge=1, le=50), "The most items on a page."]


def ungraded(**options: Any) -> Any:
    """Mark a field that grading ignores, such as a version, or the size of a free text."""
    return field(compare=False, **options)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(ungraded,))
class Record:
    """A record is a frozen, keyword-only dataclass: a table's row, or a tool's reply.

    In a table, the first field is the id. A row may tell grading that it `is_void`, as when it is
    cancelled, or that it `is_sent` and so cannot be taken back. Give it a property of that name.
    """

    # Subclasses share these methods. Compiling a set for each would take a fifth of the start-up.

    if TYPE_CHECKING:  # Or they would be among the hints that a schema is made from.
        __dataclass_fields__: ClassVar[dict[str, Any]]
        _names: ClassVar[set[str]]
        _defaults: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.__doc__ = cls.__doc__ or cls.__name__
        dataclass(init=False, repr=False, eq=False, kw_only=True)(cls)
        cls._names = {each.name for each in fields(cls)}
        cls._defaults = _collect_defaults(cls)

    def __init__(self, /, **given: Any) -> None:
        values = self._defaults | given if self._defaults else given
        if values.keys() != self._names:
            problems = [f"unknown field {name!r}" for name in values if name not in self._names]
            problems += [f"missing field {name!r}" for name in sorted(self._names - {*values})]
            raise TypeError(f"{type(self).__name__}: {', '.join(problems)}")
        _set_attribute(self, "__dict__", values)
        self.__post_init__()

    def __post_init__(self) -> None:
        """Check the fields, if a subclass wants to."""

    def __setattr__(self, name: str, _value: object = None) -> NoReturn:
        raise FrozenInstanceError(f"cannot change {name!r}: use update() or replace()")

    __delattr__ = __setattr__

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _get_compared(other) == _get_compared(self)

    def __hash__(self) -> int:
        return hash(_get_compared(self))

    def __repr__(self) -> str:
        shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self))
        return f"{type(self).__qualname__}({', '.join(shown)})"


def _collect_defaults(kind: type[Record]) -> dict[str, Any]:
    """Return the defaults. Records never change, so all can share what a factory makes."""
    defaults = {
        each.name: each.default if each.default_factory is MISSING else each.default_factory()
        for each in fields(kind)
    }
    return {name: value for name, value in defaults.items() if value is not MISSING}


def _get_compared(record: Any) -> tuple[object, ...]:
    return tuple(getattr(record, each.name) for each in fields(record) if each.compare)


def id_field(record: Record) -> str:
    return next(iter(record.__dataclass_fields__))


def id_of(record: Record) -> str:
    key: str = getattr(record, id_field(record))
    return key


def graded_fields(record: Record | None) -> dict[str, Json] | None:
    """Return a record as JSON data, without its id and its ungraded fields."""
    if record is None:
        return None
    data = to_jsonable_python(record)
    kind: Any = type(record)
    return {name: data[name] for name in _list_graded_names(kind)}


@cache
def _list_graded_names(kind: Any) -> list[str]:
    return [each.name for each in fields(kind)[1:] if each.compare]


class Page(Record, Generic[T]):
    """A page holds some items of a list, their total, and the cursor of the next page."""

    items: tuple[T, ...]
    total: int
    next_cursor: str | None


def page(items: Iterable[T], cursor: str | None, limit: int) -> Page[T]:
    """Return a page of `items`, for a tool with `cursor: Cursor = None, limit: Limit = 20`."""
    if cursor and not re.fullmatch(r"from-[0-9]{1,9}", cursor):
        raise ToolError(400, "That cursor is not one that this list gave out.")
    everything, start = tuple(items), int(cursor.removeprefix("from-")) if cursor else 0
    end = start + limit
    more = f"from-{end}" if end < len(everything) else None
    return Page(items=everything[start:end], total=len(everything), next_cursor=more)


class Lifecycle(Generic[S]):
    """A lifecycle is a record's state machine. Each move is `verb=(from_states, to_state)`.

    A `Machine` is slow to build and to attach, so one serves every record and holds no state,
    and it is asked about each move only once.
    """

    def __init__(self, noun: str, /, **moves: tuple[Sequence[S], S]) -> None:
        self.noun = noun
        self.moves: Mapping[str, tuple[Sequence[S], S]] = moves
        self._known: dict[tuple[str, S], S | None] = {}

    def after(self, verb: str, state: S) -> S:
        """Return the state that `verb` leads to, or raise a 409 if the move is not allowed."""
        if (verb, state) not in self._known:
            self._known[verb, state] = self._try(verb, state)
        if (entered := self._known[verb, state]) is not None:
            return entered
        action, allowed = verb.replace("_", " "), " or ".join(self.moves[verb][0])
        message = f"Cannot {action} this {self.noun}: it is {state}, and must be {allowed}."
        raise ToolError(409, message)

    def _try(self, verb: str, state: S) -> S | None:
        subject = SimpleNamespace(state=state)
        try:
            self._machine.events[verb].trigger(subject)
        except (MachineError, ValueError):  # The second is for a state that no move names.
            return None
        entered: S = subject.state
        return entered

    @cached_property
    def _machine(self) -> Machine:
        states = sorted({state for old, new in self.moves.values() for state in (*old, new)})
        machine = Machine(model=None, states=states, initial=states[0], auto_transitions=False)
        for verb, (old, new) in self.moves.items():
            machine.add_transition(verb, list(old), new)
        return machine
