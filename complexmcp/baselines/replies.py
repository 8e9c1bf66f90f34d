"""Reading replies as a careful client does, whatever their error style or drift."""

import re

from complexmcp.tool_spec import ToolResult
from complexmcp.values import Json

_STALE = re.compile(r'"[sS]tale":true[,}]')


def status_of(result: ToolResult) -> int | None:
    """None for a success."""
    found = result.is_error and re.search(r"\b[45]\d\d\b", result.text)
    return result.status or (int(found[0]) if found else None)


def is_final(result: ToolResult) -> bool:
    """Whether it is a refusal that no retry would change."""
    return status_of(result) in (403, 404, 409, 422) and "Unknown tool" not in result.text


def is_stale(result: ToolResult) -> bool:
    return not (result.is_error or result.real) and _STALE.search(result.text) is not None


def next_cursor(result: ToolResult) -> str | None:
    found = re.search(r'"(?:next_cursor|NextCursor)":"([^"]+)"', result.text)
    return found[1] if found else None


def announced_wait_s(error: ToolResult) -> float:
    """Zero if the error announces none."""
    found = re.search(r"Retry after ([\d.e+-]+) seconds", error.text)
    return error.retry_after_s or (float(found[1]) if found else 0.0)


def backoff_s(failures: int) -> float:
    """0.5 s after the first failure, doubling up to half a minute."""
    return min(30.0, 0.5 * 2.0 ** min(failures - 1, 10))


def fold(name: str) -> str:
    """A key without its style, so that `order_id` and `OrderId` are one."""
    return name.replace("_", "").lower()


def in_known_shape(reply: Json, example: Json) -> Json:
    """A drifted reply with the keys, nesting and types of an example. Its values are its own."""
    if isinstance(reply, dict) and isinstance(example, dict):
        keys = {fold(key): key for key in example}
        if len(reply) == 1 and fold(only := next(iter(reply))) not in keys:
            return in_known_shape(reply[only], example)
        named = {keys.get(fold(key), key): value for key, value in reply.items()}
        return {key: in_known_shape(value, example.get(key)) for key, value in named.items()}
    if isinstance(reply, list) and isinstance(example, list) and example:
        return [
            in_known_shape(each, example[min(at, len(example) - 1)])
            for at, each in enumerate(reply)
        ]
    if isinstance(reply, str) and type(example) in (int, float):
        return int(reply) if reply.lstrip("-").isdecimal() else float(reply)
    return reply
