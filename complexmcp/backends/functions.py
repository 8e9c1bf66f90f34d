"""This module lists and calls a plain Python function as an MCP server would."""

import inspect
import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_json

from complexmcp.backends.function_media import arrange_blocks, names_image, take_media
from complexmcp.core.content import WITH_IMAGES, Block, make_text_block
from complexmcp.core.errors import InfraError, ScenarioError
from complexmcp.core.user_code import format_one_line
from complexmcp.core.values import Json
from complexmcp.world.tools import (
    MAX_REPLY_CHARS,
    PORTABLE_NAME,
    arguments_adapter,
    inline_json_schema,
)

MAX_MEDIA_CHARS = 32_000_000


class FunctionTool:
    """A function tool takes its name, description and schemas from a function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        named = function.func if isinstance(function, partial) else function
        self.name: str = getattr(named, "__name__", type(named).__name__)
        self._function = function
        if not PORTABLE_NAME.fullmatch(self.name):
            raise ScenarioError(f"tool {self.name}: a name must match {PORTABLE_NAME.pattern}")
        try:
            signature = inspect.signature(function, eval_str=True)
            bound = function.keywords if isinstance(function, partial) else ()
            parameters = [each for each in signature.parameters.values() if each.name not in bound]
            signature = signature.replace(parameters=parameters)
            try:
                self._arguments, schemas = _describe(signature, str(signature))
            except TypeError:  # A default or a hint cannot be hashed.
                self._arguments, schemas = _describe.__wrapped__(signature, "")
        except Exception as error:
            problem = format_one_line(error)[:200]
            raise ScenarioError(f"tool {self.name}: it gives no JSON Schema: {problem}") from None
        self.listed = {"name": self.name, "description": inspect.getdoc(named) or "", **schemas}

    def call(self, arguments: Mapping[str, Any]) -> Any:
        """Return the function's result or, for an async function, a coroutine that gives it."""
        value = self._function(**self._arguments.validate_json(json.dumps(arguments)))
        return self._finish(value) if inspect.isawaitable(value) else self._format_result(value)

    async def _finish(self, pending: Awaitable[object]) -> Json:
        return self._format_result(await pending)

    def _format_result(self, value: object) -> Json:
        """Return a value as MCP's result. Anything but an object goes under `result`."""
        media: list[Block] = []
        try:
            shown = take_media(value, media)
            text = to_json(shown, inf_nan_mode="null", fallback=_to_plain).decode()
            media = json.loads(to_json(media))
        except (ValueError, RecursionError) as error:
            raise InfraError(f"tool {self.name} returned what JSON cannot hold: {error}") from None
        if len(text) > MAX_REPLY_CHARS:
            raise InfraError(f"tool {self.name} returned over {MAX_REPLY_CHARS:,} characters")
        data = json.loads(text)
        if sum(len(str(block)) for block in media) > MAX_MEDIA_CHARS:
            raise InfraError(
                f"tool {self.name} returned over {MAX_MEDIA_CHARS:,} characters of media"
            )
        text_block = make_text_block(data if isinstance(data, str) else text)
        return {
            "content": arrange_blocks(data, value, media) or [text_block, *media],
            "structuredContent": data if isinstance(data, dict) else {"result": data},
        }


def format_exception(error: BaseException) -> Json:
    """Return an exception as MCP's result for a tool that failed."""
    text = format_one_line(error).encode(errors="replace").decode()[:10_000]
    return {"content": [{"type": "text", "text": text}], "isError": True}


@lru_cache(maxsize=2048)
def _describe(signature: inspect.Signature, _text: str) -> tuple[TypeAdapter[Any], dict[str, Json]]:
    """Return a validator and the schemas. The text tells apart defaults such as 1 and True."""
    parameters = signature.parameters.values()
    for each in parameters:
        if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            raise ValueError(f'"{each}" is not an argument that can be passed by name')
    hints = {it.name: Any if it.annotation is it.empty else it.annotation for it in parameters}
    arguments = arguments_adapter(parameters, hints)
    try:
        schemas = {"inputSchema": inline_json_schema(arguments)}
    except RecursionError:  # A model that contains itself keeps its references.
        schemas = {"inputSchema": arguments.json_schema()}
    if names_image(signature.return_annotation):
        return arguments, schemas | {"outputSchema": {"type": "object", "title": WITH_IMAGES}}
    with suppress(Exception):  # A reply needs no schema.
        reply = inline_json_schema(TypeAdapter(signature.return_annotation))
        kinds = {each.get("type") for each in reply.get("anyOf", [reply])}
        if '"_meta"' in json.dumps(reply):  # MCP's own blocks go outside the structured content.
            return arguments, schemas
        if kinds == {"object"}:
            schemas["outputSchema"] = reply | {"type": "object"}
        elif kinds.isdisjoint({"object", None}):
            wrapper = {"type": "object", "properties": {"result": reply}, "required": ["result"]}
            schemas["outputSchema"] = wrapper
    return arguments, schemas


def _to_plain(value: Any) -> Json:
    """Convert a database's row, or one of NumPy's values."""
    if hasattr(value, "keys"):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise ValueError(f"a {type(value).__name__}")
