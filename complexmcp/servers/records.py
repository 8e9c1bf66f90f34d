"""Records: the frozen rows that tables hold and that tools reply with."""

from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, dataclass_transform

from pydantic_core import to_jsonable_python

from complexmcp.values import Json


def incidental(**options: Any) -> Any:
    """Mark a field that grading ignores, such as a version, or the size of a free text."""
    return field(compare=False, **options)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(incidental,))
@dataclass(frozen=True)
class Record:
    """Subclasses are frozen, keyword-only dataclasses. In a table, the first field is the id."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclass(frozen=True, kw_only=True)(cls)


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
