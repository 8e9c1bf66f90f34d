"""A reply is a list of MCP content blocks. This module makes them, and takes images out of JSON.

A reply with images has two forms. The true one has each image's facts in its place, and is for
recipes and scoring. The shown one has a placeholder there, and is all that faults and agents get.
"""

from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass
from itertools import count
from typing import TypeAlias

from pydantic import BaseModel
from pydantic_core import from_json, to_json, to_jsonable_python

from complexmcp.core.images import Image
from complexmcp.core.values import Json

Block: TypeAlias = dict[str, Json]
"""An MCP content block, in the wire's spelling."""
WITH_IMAGES = "A reply with images"
"""The title of the output schema of a function that is declared to return images."""


class ReplyWithImages(str):
    """This is a true reply as JSON text, which also holds the reply as it is shown."""

    shown: str
    images: dict[str, Image]
    """Each image by its placeholder."""


def write_reply(reply: object) -> str:
    """Return a tool's true reply as JSON text. If it has images, that is a `ReplyWithImages`."""
    plain = to_json(reply).decode()
    if '"noise_seed":' not in plain:  # Every image has this field, so most replies need no walk.
        return plain
    images: dict[str, Image] = {}
    unused = (name for number in count(1) if (name := f"[image {number}]") not in plain)

    def set_aside(image: Image) -> str:
        images[name := next(unused)] = image
        return name

    true = ReplyWithImages(to_json(replace_images(reply, lambda image: image.facts)).decode())
    true.shown, true.images = to_json(replace_images(reply, set_aside)).decode(), images
    return true


def get_shown(reply: str) -> tuple[str, Mapping[str, Image]]:
    """Return a true reply as it is shown, and its images by their placeholders."""
    return (reply.shown, reply.images) if isinstance(reply, ReplyWithImages) else (reply, {})


def replace_images(value: object, convert: Callable[[Image], object]) -> object:
    """Return a value with each image in it converted, and with its records as dicts."""
    if isinstance(value, Image):
        return convert(value)
    if isinstance(value, list | tuple):
        return [replace_images(each, convert) for each in value]
    if is_dataclass(value):
        value = {each.name: getattr(value, each.name) for each in fields(value)}
    if isinstance(value, Mapping | BaseModel):
        return {key: replace_images(each, convert) for key, each in dict(value).items()}
    return value


def insert_facts(data: Json, images: Mapping[str, Image]) -> Json:
    """Return a shown reply's data with each image's facts in place of its placeholder."""
    if isinstance(data, dict):
        return {key: insert_facts(each, images) for key, each in data.items()}
    if isinstance(data, list):
        return [insert_facts(each, images) for each in data]
    is_placeholder = isinstance(data, str) and data in images
    return to_jsonable_python(images[data].facts) if is_placeholder else data


def dump_mcp_model(model: BaseModel) -> dict[str, Json]:
    """Return one of the MCP SDK's objects in the wire's spelling."""
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def make_text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def make_image_block(file: bytes, mime_type: str) -> Block:
    return {"type": "image", "data": b64encode(file).decode(), "mimeType": mime_type}


def draw_block(image: Image) -> Block:
    """Draw an image, and return it as a block."""
    from complexmcp.core.raster import encode  # Only those who look pay for importing Pillow.

    return make_image_block(*encode(image))


def list_blocks(raw: Json) -> list[Block]:
    """Return the blocks of a real server's result, any part of which may be of the wrong type."""
    content = raw.get("content") or []
    blocks = content if isinstance(content, list) else [content]
    return [each if isinstance(each, dict) else make_text_block(str(each)) for each in blocks]


def list_images(blocks: Iterable[Block]) -> list[tuple[str, str]]:
    """Return the MIME type and the base64 of each image block, and of each embedded image file.

    Either is empty if a server has left it out of an image block.
    """
    images = []
    for block in blocks:
        if block.get("type") == "image":
            images.append((str(block.get("mimeType") or ""), str(block.get("data") or "")))
        elif isinstance(file := block.get("resource"), dict):
            mime_type = str(file.get("mimeType"))
            if mime_type.startswith("image/") and file.get("blob") is not None:
                images.append((mime_type, str(file["blob"])))
    return images


def list_media(real_json: str | None) -> list[Block]:
    """Return the blocks of a real server's result that hold binary data, which its text omits."""
    if not real_json or not ('"mimeType"' in real_json or '"blob"' in real_json):
        return []
    return [
        block
        for block in list_blocks(from_json(real_json))
        if "data" in block or (isinstance(inner := block.get("resource"), dict) and "blob" in inner)
    ]
