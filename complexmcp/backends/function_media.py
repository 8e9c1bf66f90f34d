"""This module turns the images and content blocks that a function returns into MCP's result.

The libraries' own classes are recognised by their methods, so none of them is imported.
"""

import json
from base64 import b64decode
from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass, replace
from io import BytesIO
from typing import Any, get_args

from pydantic import BaseModel

from complexmcp.core.content import (
    Block,
    draw_block,
    dump_mcp_model,
    list_blocks,
    make_image_block,
    make_text_block,
)
from complexmcp.core.images import Image, read_image
from complexmcp.core.values import Json, canonical

_DRAWING = "application/x-complexmcp-drawing"
"""The type of an image that the trace holds as shapes, so that the digest has no pixels."""
_CONVERTERS = ("to_image_content", "to_audio_content", "to_resource_content")
_PAYLOADS = {"image": "data", "audio": "data", "resource": "resource", "resource_link": "uri"}
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def take_media(value: object, taken: list[Block]) -> object:
    """Move a value's images and other media to `taken`, and return it with a mention of each."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if block := _to_block(value):
        taken.append(block)
        if isinstance(value, Mapping):  # Its schema may say that it is an object.
            return {key: each for key, each in block.items() if key not in ("data", "resource")}
        return f"[{block['type']} {len(taken)}]"
    before, parts = len(taken), value
    if is_dataclass(value) and not isinstance(value, type):
        parts = {each.name: getattr(value, each.name) for each in fields(value)}
    if isinstance(parts, Mapping | BaseModel):
        parts = {key: take_media(each, taken) for key, each in dict(parts).items()}
    elif isinstance(parts, list | tuple):
        parts = [take_media(each, taken) for each in parts]
    return parts if len(taken) > before else value


def arrange_blocks(data: Json, value: object, media: list[Block]) -> list[Block] | None:
    """Return a value's blocks in its own order, or None unless it is all blocks and strings."""
    items, shown = (value, data) if isinstance(value, list | tuple) else ([value], [data])
    texts = [_read_text(*pair) for pair in zip(items, shown, strict=True)]
    others = [item for item, text in zip(items, texts, strict=True) if text is None]
    if not (media or any(isinstance(item, BaseModel) for item in items)):
        return None
    if not all(map(_is_media, others)):
        return None
    left = iter(media)
    return [next(left) if text is None else text for text in texts]


def _read_text(item: Any, data: Json) -> Block | None:
    if isinstance(item, str):
        return make_text_block(item)
    if not (isinstance(data, dict) and data.get("type") == "text" and "text" in data):
        return None
    return dump_mcp_model(item) if _is_mcp_model(item) else data if type(item) is dict else None


def names_image(hint: object) -> bool:
    """Return whether a type is a library's image, or a union or container of one."""
    if not isinstance(hint, type):
        return any(map(names_image, get_args(hint)))
    is_block = hint.__name__ == "ImageContent" and hint.__module__.startswith("mcp")
    return is_block or hint is Image or hasattr(hint, "to_image_content") or _is_pillow_image(hint)


def _is_mcp_model(value: object) -> bool:
    return isinstance(value, BaseModel) and type(value).__module__.startswith(("mcp.", "mcp_types"))


def _is_pillow_image(value: object) -> bool:
    return hasattr(value, "getbands") and hasattr(value, "save")


def _is_media(value: Any) -> bool:
    if _is_mcp_model(value):
        return getattr(value, "type", None) in _PAYLOADS
    if isinstance(value, Mapping):
        kind = value.get("type")
        if not (isinstance(kind, str) and _PAYLOADS.get(kind, "") in value and kind in _PAYLOADS):
            return False
        if kind == "resource":
            return isinstance(value[kind], Mapping) and "uri" in value[kind]
        return kind == "resource_link" or "mimeType" in value
    can_convert = any(hasattr(type(value), name) for name in _CONVERTERS)
    return can_convert or isinstance(value, Image) or _is_pillow_image(value)


def _to_block(value: Any) -> Block | None:
    if not _is_media(value):
        return None
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Image):
        return make_image_block(canonical(asdict(replace(value, facts=None))).encode(), _DRAWING)
    if _is_pillow_image(value):
        (value if value.mode in _PNG_MODES else value.convert("RGB")).save(file := BytesIO(), "PNG")
        return make_image_block(file.getvalue(), "image/png")
    convert = next((getattr(value, name) for name in _CONVERTERS if hasattr(value, name)), None)
    return dump_mcp_model(convert() if convert else value)


def draw_images(real_json: str) -> tuple[str, tuple[Image, ...]]:
    """Return a function's result with pixels in place of shapes, and the images that were drawn."""
    if _DRAWING not in real_json:
        return real_json, ()
    raw, images = json.loads(real_json), []
    raw["content"] = blocks = list_blocks(raw)
    for at, block in enumerate(blocks):
        if block.get("mimeType") == _DRAWING:
            images.append(read_image(json.loads(b64decode(block["data"]))))
            blocks[at] = draw_block(images[-1])
    return json.dumps(raw), tuple(images)
