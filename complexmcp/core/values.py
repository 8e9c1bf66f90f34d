"""This module serialises JSON values, compares them, and looks for facts in them."""

import json
import math
import re
from collections.abc import Callable, Mapping
from datetime import date
from decimal import Decimal
from typing import Any, TypeAlias
from unicodedata import normalize

Json: TypeAlias = Any
Leaf: TypeAlias = str | int | float
"""A value that can be recognised in a reply. Booleans and nulls are too common to count."""

MAX_DEPTH = 50

_CURRENCY = "usd|eur|gbp|jpy|cny|chf|cad|aud|inr"
_MONTH = (
    "(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    "|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)(?![a-z])"
)
_DAY, _YEAR = r"[0-3]?\d(?:st|nd|rd|th)?", r"(?:19|20)\d\d"
_DATE_OR_TIME = re.compile(
    rf"""(?<![\w.,])
    (?: {_DAY}\ (?:of\ )?{_MONTH}(?:,?\ {_YEAR})? | {_MONTH}\ (?:{_DAY}(?:,\ {_YEAR})?|{_YEAR})
      | \d{{1,4}}/\d\d?/\d{{1,4}} | \d\d?(?::\d\d){{1,2}}
    ) (?![.,]?\d)""",
    re.A | re.X,
)
_NUMBER = re.compile(
    rf"""(?<!\w) (?<![^A-Za-z.]\.) (?<!^\.) (?<!\w-)  # It does not continue an id or a number.
    _*+ (?i:{_CURRENCY})?+
    ( -? (?> \d{{1,3}}(?:[,'\u00a0\u2009\u202f]\d{{3}})+(?!\d) | \d+ ) (?:\.\d+)?+ )
    (?! [-.]\d | [A-Za-z_]++\d )  # Nor does it begin one.""",
    re.A | re.X,
)
_ID = re.compile(
    rf"""(?<![a-z\d.+%-]) [a-z\d][\w.+%-]{{0,63}}+ @ [a-z\d-]++ (?:\.[a-z\d-]++)+
    | (?<![a-z\d]) (?!(?:{_CURRENCY})\d) [a-z]++ -? \d{{6,}}+ (?![a-z]|\.\d)""",
    re.A | re.X,
)
_DASHES = str.maketrans("\u2010\u2011\u2212", "---")
_MARKDOWN_ESCAPE = re.compile(r"\\(?=[-_.*$#+()\[\]])")


def _to_plain(value: object) -> Json:
    """Convert a type that agents commonly compute with to what a JSON client would send."""
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        return value.tolist()
    raise TypeError(type(value).__name__)


canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=_to_plain).encode
"""Serialise a value as canonical JSON: compact, and with sorted keys."""


def snapshot(value: object, max_chars: int) -> str:
    """Return an agent's value as canonical JSON, or raise a `ValueError` that says why not."""
    try:
        text = canonical(value)
    except TypeError as error:
        raise ValueError(f"not JSON ({error})") from None
    except RecursionError:
        raise ValueError(f"nested more than {MAX_DEPTH} deep") from None
    if len(text) > max_chars:
        raise ValueError(f"longer than {max_chars:,} characters")
    if text.count("[") + text.count("{") > MAX_DEPTH and is_too_deep(json.loads(text)):
        raise ValueError(f"nested more than {MAX_DEPTH} deep")
    return text


def is_too_deep(value: Json) -> bool:
    """Return whether plain JSON data is nested more than `MAX_DEPTH` deep."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nested = [each for each in level if isinstance(each, dict | list)]
        level = [
            item for each in nested for item in (each.values() if type(each) is dict else each)
        ]
    return bool(nested)


def leaves(value: Json) -> list[Leaf]:
    """Return every string and number in `value`, at any depth. Keys do not count."""
    found: list[Leaf] = []
    pending = [value]
    for item in pending:
        kind = type(item)
        if kind is str or kind is int or kind is float:
            found.append(item)
        elif kind is dict:
            pending.extend(item.values())
        elif kind is list or kind is tuple:
            pending.extend(item)
    return found


def same_number(expected: float, given: Json) -> bool:
    """Return whether `given` is that number in any spelling, within floating-point error."""
    if isinstance(given, bool) or not isinstance(given, int | float | str):
        return False
    try:
        number = float(given)
    except (ValueError, OverflowError):
        return False
    if isinstance(given, str) and "_" in given:  # Only Python reads "1_30" as 130.
        return False
    if isinstance(expected, int) and number.is_integer():
        return expected in (given, number)
    return math.isclose(expected, number, rel_tol=1e-12, abs_tol=1e-9)


def is_identical(one: Json, other: Json) -> bool:
    """Return whether two values are equal in JSON, where 5.0 is 5 but true is not 1."""
    return bool(one == other) and _has_same_booleans(one, other)


def _has_same_booleans(one: Json, other: Json) -> bool:
    if isinstance(one, dict):
        return all(map(_has_same_booleans, one.values(), map(other.get, one)))
    if isinstance(one, list):
        return all(map(_has_same_booleans, one, other))
    return isinstance(one, bool) == isinstance(other, bool)


def fold_case(text: str) -> str:
    """Return text in a form for comparing: case-folded, and with accents composed."""
    return text.lower() if text.isascii() else normalize("NFC", normalize("NFD", text).casefold())


def fold_text(text: str) -> str:
    """Return text without the case, spacing and typography that change nothing it says."""
    return " ".join(fold_case(_drop_typography(text)).split())


def _drop_typography(text: str) -> str:
    return _MARKDOWN_ESCAPE.sub("", text if text.isascii() else text.translate(_DASHES))


def find_numbers(text: str) -> list[str]:
    """Return the numbers in a text, ungrouped. Digits in an id, a date or a time are not one."""
    found = _NUMBER.findall(_DATE_OR_TIME.sub(" ", _drop_typography(text)))
    return [re.sub(r"[^-.\d]", "", each) for each in found]


def find_ids(value: Json) -> list[str]:
    """Return the ids, such as ORD-123456, and the email addresses in a value, in lower case."""
    texts = (each for each in leaves(value) if isinstance(each, str))
    return _ID.findall(fold_text(" ".join(texts)))


def find_record_id(value: Json) -> str | None:
    """Return the id of a record in a reply, in lower case, or None if `value` is not a record."""
    first = next(iter(value.values()), None) if isinstance(value, dict) else None
    return first.lower() if isinstance(first, str) and is_id(first) and "@" not in first else None


def is_id(text: str) -> bool:
    """Return whether a text is one id or email address, and nothing else."""
    return bool(_ID.fullmatch(text.lower()))


def text_contains(text: str, fact: Leaf) -> bool:
    """Return whether text contains a fact: a number by its value, a string as whole words."""
    if not isinstance(fact, str):
        return any(same_number(fact, found) for found in find_numbers(text))
    words, text = fold_text(fact), fold_text(text)
    at = text.find(words)
    while at >= 0:
        end = at + len(words)
        if not _is_one_word(text[at - 1 : at], words[:1]) and not _is_one_word(
            words[-1:], text[end : end + 1]
        ):
            return True
        at = text.find(words, at + 1)
    return False


def value_contains(value: Json, fact: Leaf) -> bool:
    """Return whether a fact is one of the values in `value`, or is stated in one of its texts."""
    return any(
        each == fact or (type(each) is str and text_contains(each, fact)) for each in leaves(value)
    )


def _is_one_word(left: str, right: str) -> bool:
    """Return whether two characters are in one word. In scripts without spaces, none are."""
    pair = left + right
    return len(pair) == 2 and pair.isalnum() and max(pair) < "\u0e00"


def pair_up(expected: list[Json], given: list[Json], equal: Callable[[Json, Json], bool]) -> bool:
    """Return whether each expected item equals a different given one, in any order."""
    left = list(given)
    for wanted in expected:
        place = next((at for at, item in enumerate(left) if equal(wanted, item)), None)
        if place is None:
            return False
        del left[place]
    return True
