"""This module reads a real server's result, and applies faults to the parts that they concern.

A result is taken as the server sent it, so any part of it may be missing or of the wrong type.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress

from pydantic_core import from_json, to_json

from complexmcp.core.agent import ToolResult
from complexmcp.core.content import list_blocks, make_text_block
from complexmcp.core.values import Json

BREAKDOWN_KEY = "complexmcp/breakdown"
"""In an error's `data`, it marks a request that failed for a reason other than what it asked."""

_ESCAPE = re.compile(
    r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})", re.I
)


def replace_lone_surrogates(json_text: str) -> str:
    """Replace each half of an emoji with U+FFFD. JSON allows one, but UTF-8 and pydantic do not."""
    return _ESCAPE.sub(lambda found: r"\ufffd" if found[1] else found[0], json_text)


def result_of(real_json: str) -> ToolResult:
    """Convert a server's whole result to a `ToolResult`.

    Its `data` is the structured content, or else the JSON object in its text, or else the text.
    """
    raw = from_json(real_json)
    if is_protocol_error(raw):
        http, text = find_breakdown(raw) or {}, raw["error"]["message"]
        return ToolResult(True, text, None, http.get("status"), http.get("retry_after_s"), raw)
    text = _join_text(raw)
    if raw.get("isError"):
        return ToolResult(True, text, raw=raw)
    if (data := raw.get("structuredContent")) is None:
        parsed = _parse(text)
        whole = parsed if isinstance(parsed, dict) else {"text": text}
        return ToolResult(False, text, whole, raw=raw)
    whole = data if isinstance(data, dict) else {"result": data}
    return ToolResult(False, text or _dump(data), whole, raw=raw)


def is_protocol_error(raw: Json) -> bool:
    """Return whether this is a JSON-RPC error, and not a result that has a key named `error`."""
    return list(raw) == ["error"] and isinstance(raw["error"], dict) and "message" in raw["error"]


def find_breakdown(raw: Json) -> Mapping[str, Json] | None:
    """Return the `status` and `retry_after_s` of a breakdown, or None for any other result."""
    data = raw["error"].get("data") if is_protocol_error(raw) else None
    return data.get(BREAKDOWN_KEY) if isinstance(data, dict) else None


def alter_result(
    result: ToolResult, added: dict[str, Json], reshape: Callable[[str], str]
) -> ToolResult:
    """Return a successful result with fields added, and with each JSON part of it reshaped.

    The fields join the structured content and the first JSON object in the text. Where the text has
    no such object, they follow it in a block of their own.
    """
    raw, blocks = dict(result.raw), list_blocks(result.raw)
    if (structured := raw.get("structuredContent")) is not None:
        if added and not _join_text(raw):  # A reader of the text must still get the data.
            blocks = [*blocks, make_text_block(_dump(structured))]
        whole = structured | added if isinstance(structured, dict) else structured
        raw["structuredContent"] = from_json(reshape(_dump(whole)))
    content, left = [], added
    for block in blocks:
        data = _parse(block.get("text")) if block.get("type") == "text" else None
        whole = data
        if isinstance(data, dict) and left.keys().isdisjoint(data):
            whole, left = data | left, {}
        text = reshape(_dump(whole)) if isinstance(whole, dict | list) else _dump(whole)
        content.append(block if text == _dump(data) else block | {"text": text})
    content += [make_text_block(str(each)) for each in left.values()]
    if content != list_blocks(raw):
        raw["content"] = content
    altered = result_of(_dump(raw))
    if structured is not None and not isinstance(structured, dict):
        altered.data |= added
    return altered


def _join_text(raw: Json) -> str:
    return "\n".join(map(_text_of, list_blocks(raw)))


def _text_of(block: dict[str, Json]) -> str:
    inner = block["resource"] if isinstance(block.get("resource"), dict) else block
    if (text := inner.get("text")) is not None:
        return text if isinstance(text, str) else _dump(text)
    return f"[{block.get('type')}: {inner.get('uri') or inner.get('mimeType')}]"


def _parse(text: object) -> Json:
    """Return the JSON that a text holds, or None."""
    if isinstance(text, str):
        with suppress(ValueError):
            return from_json(replace_lone_surrogates(text), allow_inf_nan=False)
    return None


def _dump(data: Json) -> str:
    return to_json(data).decode()
