"""Reading a JSON5 file, which covers plain JSON and JSON with comments and trailing commas."""

import re
from pathlib import Path

from complexmcp.errors import ScenarioError
from complexmcp.scenario.reading import read_bytes
from complexmcp.scenario.yaml_text import MAX_FILE_BYTES, MAX_NESTING
from complexmcp.values import Json

_TOO_DEEP = f"it is nested more than {MAX_NESTING} deep"
_SYNTAX_ERROR = re.compile(r"<string>:(\d+) Unexpected (.*) at column (\d+)", re.S)


def read_text(path: Path) -> str:
    content = read_bytes(path)
    if len(content) > MAX_FILE_BYTES:
        raise ScenarioError(f"it may be {MAX_FILE_BYTES:,} bytes long at the most")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ScenarioError(f"line {line}: not UTF-8 text; save the file as UTF-8") from None


def read_json5(path: Path) -> Json:
    """A key given twice is an error. Messages leave it to the caller to name the file."""
    import json5

    text = read_text(path)
    if not text.strip():
        raise ScenarioError("the file is empty")
    try:
        data = json5.loads(text, allow_duplicate_keys=False)
    except RecursionError:
        raise ScenarioError(_TOO_DEEP) from None
    except ValueError as error:
        raise ScenarioError(_reworded(str(error))) from None
    if _depth(data) > MAX_NESTING:
        raise ScenarioError(_TOO_DEEP)
    return data


def _reworded(problem: str) -> str:
    if not (found := _SYNTAX_ERROR.fullmatch(problem)):
        return f"not valid JSON: {problem[:200]}"
    line, what, column = found.groups()
    shown = what if what.isprintable() else repr(what[1:-1])
    return f"line {line}, column {column}: not valid JSON: unexpected {shown}"


def _depth(value: Json) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)
