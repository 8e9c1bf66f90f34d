"""A real server's result as faults and agents see it, and again once a fault has changed it."""

from contextlib import suppress

from pydantic_core import from_json, to_json

from complexmcp.tool_spec import ToolResult
from complexmcp.values import Json


def result_of(real_json: str) -> ToolResult:
    """`data` is the structured content, or else text that is a JSON object, or else the text."""
    real = from_json(real_json)
    if "error" in real:
        return ToolResult(True, real["error"]["message"], real=real)
    text = "\n".join(map(_text_of, real.get("content", ())))
    if real.get("isError"):
        return ToolResult(True, text, real=real)
    data = real.get("structuredContent")
    if data is None:
        return ToolResult(False, text, _object_in(text), real=real)
    whole = data if isinstance(data, dict) else {"result": data}
    return ToolResult(False, text or to_json(data).decode(), whole, real=real)


def reshaped(real_json: str, data_json: str) -> ToolResult:
    """The result with other data. Content that is not text is kept."""
    real = from_json(real_json)
    kept = [block for block in real.get("content", ()) if block.get("type") != "text"]
    real["content"] = [{"type": "text", "text": data_json}, *kept]
    real["structuredContent"] = from_json(data_json)
    return ToolResult(False, data_json, from_json(data_json), real=real)


def _text_of(block: Json) -> str:
    inner = block.get("resource", block)
    if isinstance(text := inner.get("text"), str):
        return text
    return f"[{block.get('type')}: {inner.get('uri') or inner.get('mimeType')}]"


def _object_in(text: str) -> Json:
    with suppress(ValueError):
        if isinstance(data := from_json(text, allow_inf_nan=False), dict):
            return data
    return {"text": text}
