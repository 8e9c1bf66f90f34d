"""Every part of a scenario has strict keys, and errors that name the key and the fix."""

import reprlib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from complexmcp.core.errors import did_you_mean

MAX_TIME_S = 10_000_000


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {str(value).lower()}")
    return value


def _as_sequence(value: object) -> object:
    if isinstance(value, set | frozenset):
        raise ValueError("expected a list, not a set, whose order differs from run to run")
    return (value,) if isinstance(value, str | int | Mapping) or callable(value) else value


NotBoolean = BeforeValidator(_not_boolean)
OneOrMore = BeforeValidator(_as_sequence)

Text = Annotated[str, Field(coerce_numbers_to_str=True)]
Names = Annotated[tuple[Text, ...], OneOrMore]
Count = Annotated[int, Field(ge=1), NotBoolean]
Share = Annotated[float, Field(ge=0, le=1), NotBoolean]
Seconds = Annotated[float, Field(ge=0, le=MAX_TIME_S), NotBoolean]
Duration = Annotated[float, Field(gt=0, le=MAX_TIME_S), NotBoolean]


def problem_at(key: object, problem: str) -> PydanticCustomError:
    """Return an error about one key, for a validator that sees the whole section."""
    return PydanticCustomError("at_key", "{problem}", {"key": str(key)[:80], "problem": problem})


def unknown(what: str, value: object, valid: Iterable[str]) -> str:
    """Return a message that a value is unknown, with the nearest valid one."""
    word = value if isinstance(value, str) else reprlib.repr(value)
    return f'unknown {what} "{word[:80]}"; {did_you_mean(word, valid)}'


class Section(BaseModel):
    """A section is a frozen part of a scenario that refuses unknown keys and values."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_spelling(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        for key, value in data.items():
            if key not in cls.model_fields:
                raise problem_at(key, f"unknown key; {did_you_mean(str(key), cls.model_fields)}")
            kind = cls.model_fields[key].annotation
            if get_origin(kind) is Literal and value not in (None, *get_args(kind)):
                raise problem_at(key, unknown("value", value, get_args(kind)))
        # A key with nothing after it, as when its entries are commented out, means the default.
        return {key: value for key, value in data.items() if value is not None}


def explain(invalid: ValidationError) -> str:
    """Describe the first problem, in the form `faults[0].rate: ...`."""
    error = invalid.errors()[0]
    context = error.get("ctx", {})
    path = [*error["loc"], *([context["key"]] if error["type"] == "at_key" else [])]
    where = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
    return f"{where.removeprefix('.')}{': ' if where else ''}{_describe(error)}"


def _describe(error: ErrorDetails) -> str:
    kind, context, given = error["type"], error.get("ctx", {}), reprlib.repr(error["input"])
    if kind == "at_key":
        return error["msg"]
    if kind == "value_error":
        return str(context["error"])
    if kind in ("less_than_equal", "greater_than_equal"):
        (bound,) = context.values()
        side = "large" if "le" in context else "small"
        return f"{given} is too {side}; the nearest valid value is {bound:.12g}"
    plain = {
        "missing": "this key is required",
        "greater_than": f"expected more than {context.get('gt', 0):g}, not {given}",
        "bool_parsing": f"expected true or false, not {given}",
        "too_short": "it needs at least one entry",
        "too_long": f"it may have {context.get('max_length', 0):,} entries at the most",
        "tuple_type": f"expected a list, not {given}",
        "model_type": f"expected keys with values, not {given}",
    }
    expected = error["msg"].replace("Input should be", "expected").partition(", ")[0]
    return plain.get(kind) or f"{expected}, not {given}"
