"""This module takes images out of a trace, so that the store keeps each once, and puts them back.

A drawn image is kept as its shapes, and a real server's as its base64. Audio and other binary
blocks are kept like a real image. In the trace, each is named by its hash.
"""

import json
import re
import zlib
from collections.abc import Callable, Iterable
from hashlib import blake2b

from complexmcp.core.compression import TooLarge, inflate
from complexmcp.core.content import list_media
from complexmcp.core.trace import Call, Event
from complexmcp.core.values import Json, canonical

MAX_IMAGE_BYTES = 1 << 30
"""The most that the images of one episode may take, once they are unpacked."""

_BASE64 = re.compile(r"([A-Za-z0-9+/]{64,}={0,2})")
_TEXT_FIELDS = ("real_json", "reply_json", "text")


def has_images(events: Iterable[Event]) -> bool:
    return any(isinstance(it, Call) and (it.images or list_media(it.real_json)) for it in events)


def take_images(events: list[Json]) -> dict[str, bytes]:
    """Replace the images in these events' JSON by their hashes, and return them, compressed.

    A text that holds base64 becomes a list, in which pieces of the text and hashes alternate.
    """
    taken: dict[str, bytes] = {}

    def take(text: str) -> str:
        if (name := _hash(text.encode())) not in taken:
            taken[name] = zlib.compress(text.encode(), 1)
        return name

    for call in (each for each in events if each["type"] == "Call"):
        for image in call.get("images", ()):
            image["shapes"] = take(canonical(image["shapes"]))
        for name in _TEXT_FIELDS if list_media(call.get("real_json")) else ():
            if len(pieces := _BASE64.split(call.get(name, ""))) > 1:
                pieces[1::2] = map(take, pieces[1::2])
                call[name] = pieces
    return taken


def restore_images(events: list[Json], find: Callable[[str], bytes | None]) -> None:
    """Undo `take_images`, or raise a `ValueError` if an image is missing, damaged or too large."""
    bytes_left = MAX_IMAGE_BYTES

    def load(name: str) -> str:
        nonlocal bytes_left
        if (packed := find(name)) is None:
            raise ValueError(f"its image {name} is missing")
        try:
            content = inflate(packed, bytes_left)
        except TooLarge:
            raise ValueError(f"its images take more than {MAX_IMAGE_BYTES:,} bytes") from None
        except (TypeError, ValueError, zlib.error):
            content = b""
        bytes_left -= len(content)
        if _hash(content) != name:
            raise ValueError(f"its image {name} does not match its hash")
        return content.decode()

    for call in (each for each in events if each["type"] == "Call"):
        for image in call.get("images", ()):
            if isinstance(image["shapes"], str):
                image["shapes"] = json.loads(load(image["shapes"]))
        for name in _TEXT_FIELDS:
            if isinstance(pieces := call.get(name), list):
                pieces[1::2] = map(load, pieces[1::2])
                call[name] = "".join(pieces)


def _hash(content: bytes) -> str:
    return blake2b(content, digest_size=16).hexdigest()
