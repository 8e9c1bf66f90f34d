"""Simple conditions and paths are read from a diagram's expressions, which are never run as code.

A condition compares values and joins comparisons, in the spelling of FEEL, JUEL or Python. The
text is parsed to a syntax tree, and only those few kinds of node are given a meaning.
"""

import ast
import operator
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from complexmcp.core.values import Json

_MAX_CHARS = 500
_WRAPPER = re.compile(r"[$#]\{(.*)\}|=(.*)", re.DOTALL)
_CURLY_QUOTED = r"\u201c[^\u201d]*\u201d|\u2018[^\u2019]*\u2019"
_TOKEN = re.compile(rf"""{_CURLY_QUOTED}|"[^"]*"|'[^']*'|[=!]==?|[<>]=|<>|&&|\|\||[=!]|\w+""")
_SPELLINGS = {"&&": " and ", "||": " or ", "!": " not ", "=": "==", "===": "==", "!==": "!="}
_SPELLINGS |= {"AND": "and", "OR": "or", "NOT": "not", "<>": "!="}
_SPELLINGS |= {"true": "True", "false": "False", "null": "None"}
_SPELLINGS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class Condition:
    """A condition is a parsed comparison, or a path to a value such as `order.lines[0].sku`."""

    def __init__(self, tree: ast.expr) -> None:
        self._tree = tree
        self.samples: dict[str, list[Json]] = {}
        """Each path that it reads, with values on both sides of what that is compared with."""
        for path, samples in _list_samples(tree):
            self.samples.setdefault(path, []).extend(samples)

    def evaluate(self, values: Mapping[str, Json]) -> Json:
        """Return its value, or raise `LookupError`. A key of `values` may be a whole path."""
        try:
            return _evaluate(self._tree, values)
        except TypeError:
            raise LookupError(f"{ast.unparse(self._tree)}: those values do not compare") from None


@lru_cache(maxsize=4096)
def parse_expression(text: str) -> Condition | None:
    """Return the expression, or None if it is not a simple one that reads some value."""
    text = text.strip()
    if wrapped := _WRAPPER.fullmatch(text):
        text = wrapped[1] or wrapped[2] or ""
    if len(text) > _MAX_CHARS:
        return None
    spelled = _TOKEN.sub(_respell, " ".join(text.split()))
    try:
        with warnings.catch_warnings(action="ignore"):
            expression = Condition(ast.parse(spelled.strip(), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return expression if expression.samples else None


def _respell(token: re.Match[str]) -> str:
    """Return a token as Python spells it. A word processor may have curled a text's quotes."""
    text = token[0]
    return repr(text[1:-1]) if re.match(_CURLY_QUOTED, text) else _SPELLINGS.get(text, text)


def find_root(path: str) -> str:
    """Return the name with which a path begins."""
    return re.split(r"[.\[]", path, maxsplit=1)[0]


def resolve(argument: Json, values: Mapping[str, Json]) -> Json:
    """Return an argument with each `=path` in it replaced by its value, or raise `LookupError`."""
    if isinstance(argument, list):
        return [resolve(each, values) for each in argument]
    if isinstance(argument, dict):
        return {name: resolve(each, values) for name, each in argument.items()}
    if not (isinstance(argument, str) and argument.startswith("=")):
        return argument
    if expression := parse_expression(argument):
        return expression.evaluate(values)
    raise LookupError(f"{argument[:80]} is not the name of a value")


def _list_samples(node: ast.expr, against: Json = True) -> Iterator[tuple[str, list[Json]]]:
    """Yield each path with values to try for it. Raise `ValueError` for any other syntax."""
    match node:
        case ast.BoolOp(values=parts):
            for part in parts:
                yield from _list_samples(part)
        case ast.UnaryOp(ast.Not(), operand):
            yield from _list_samples(operand)
        case ast.Compare(left, [comparison], [right]) if type(comparison) in _COMPARISONS:
            for side, other in ((left, right), (right, left)):
                yield from _list_samples(side, _read_literal(other) if _is_literal(other) else 100)
        case _ if _is_path(node):
            yield ast.unparse(node), _sample_around(against)
        case _ if not _is_literal(node):
            raise ValueError("it is not a simple condition")


def _sample_around(value: Json) -> list[Json]:
    if isinstance(value, bool):
        return [True, False]
    if isinstance(value, int | float):
        gap = max(1, round(abs(value) / 4)) if isinstance(value, int) else abs(value) / 4 or 1
        return [value, round(value - gap, 6), round(value + gap, 6)]
    return [value, "another" if value == "other" else "other"]


def _is_literal(node: ast.expr) -> bool:
    match node:
        case ast.Constant(str() | None):
            return True
        case ast.Constant(int() | float() as number):
            return abs(number) < 1e15
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float()) as operand):
            return _is_literal(operand)
    return False


def _read_literal(node: ast.expr) -> Json:
    return ast.literal_eval(node)


def _is_path(node: ast.expr) -> bool:
    match node:
        case ast.Attribute(holder) | ast.Subscript(holder, ast.Constant(int())):
            return _is_path(holder)
    return isinstance(node, ast.Name)


def _evaluate(node: ast.expr, values: Mapping[str, Json]) -> Json:
    match node:
        case ast.BoolOp(joiner, parts):
            holds = (_evaluate(part, values) for part in parts)
            return all(holds) if isinstance(joiner, ast.And) else any(holds)
        case ast.UnaryOp(ast.Not(), operand):
            return not _evaluate(operand, values)
        case ast.Compare(left, [comparison], [right]):
            return _COMPARISONS[type(comparison)](_evaluate(left, values), _evaluate(right, values))
    return _read_literal(node) if _is_literal(node) else _look_up(node, values)


def _look_up(node: ast.expr, values: Mapping[str, Json]) -> Json:
    if (path := ast.unparse(node)) in values:
        return values[path]
    match node:
        case ast.Attribute(holder, name):
            if isinstance(found := _look_up(holder, values), dict) and name in found:
                return found[name]
        case ast.Subscript(holder, ast.Constant(int() as index)):
            if isinstance(found := _look_up(holder, values), list) and index < len(found):
                return found[index]
    raise LookupError(f"there is no value named {path}")
