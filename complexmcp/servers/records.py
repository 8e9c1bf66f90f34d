"""Records: the frozen rows that tables hold and that tools reply with."""

from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, dataclass_transform

from pydantic_core import to_jsonable_python

from complexmcp.values import Json


def incidental(**options: Any) -> Any:
    """Mark a field that grading ignores, such as a version, or the size of a free text."""
    return field(compare=False, **options)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(incidental,))
class Record:
    """Subclasses are frozen, keyword-only dataclasses. In a table, the first field is the id.

    They share these methods: compiling a set for each would take a fifth of the time to start.
    """

    if TYPE_CHECKING:  # Or they would be among the hints that a schema is made from.
        __dataclass_fields__: ClassVar[dict[str, Any]]
        _names: ClassVar[set[str]]
        _defaults: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.__doc__ = cls.__doc__ or cls.__name__
        dataclass(init=False, repr=False, eq=False, kw_only=True)(cls)
        cls._names = {each.name for each in fields(cls)}
        cls._defaults = _defaults_of(cls)

    def __init__(self, /, **given: Any) -> None:
        values = self.__dict__
        values |= self._defaults
        values |= given
        if values.keys() != self._names:
            problems = [f"unknown field {name!r}" for name in values if name not in self._names]
            problems += [f"missing field {name!r}" for name in sorted(self._names - {*values})]
            raise TypeError(f"{type(self).__name__}: {', '.join(problems)}")
        self.__post_init__()

    def __post_init__(self) -> None:
        """A subclass may check its fields here."""

    def __setattr__(self, name: str, _value: object = None) -> NoReturn:
        raise FrozenInstanceError(f"cannot change {name!r}: use update() or replace()")

    __delattr__ = __setattr__

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _compared(other) == _compared(self)

    def __hash__(self) -> int:
        return hash(_compared(self))

    def __repr__(self) -> str:
        shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self))
        return f"{type(self).__qualname__}({', '.join(shown)})"


def _defaults_of(kind: type[Record]) -> dict[str, Any]:
    """Nothing in a record ever changes, so all can share what a `default_factory` makes."""
    defaults = {
        each.name: each.default if each.default_factory is MISSING else each.default_factory()
        for each in fields(kind)
    }
    return {name: value for name, value in defaults.items() if value is not MISSING}


def _compared(record: Any) -> tuple[object, ...]:
    return tuple(getattr(record, each.name) for each in fields(record) if each.compare)


def id_field(record: Record) -> str:
    return next(iter(record.__dataclass_fields__))


def id_of(record: Record) -> str:
    key: str = getattr(record, id_field(record))
    return key


def graded_fields(record: Record | None) -> dict[str, Json] | None:
    """A record as JSON data, without its id and its incidental fields."""
    if record is None:
        return None
    data = to_jsonable_python(record)
    kind: Any = type(record)
    return {name: data[name] for name in _graded_names(kind)}


@cache
def _graded_names(kind: Any) -> list[str]:
    return [each.name for each in fields(kind)[1:] if each.compare]
