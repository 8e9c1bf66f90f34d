"""This module reads an episode's task and trace from a store, for the store and for recordings.

Images are taken out of a trace, so that the store keeps each once, and put back on reading.
A drawn image is kept as its shapes, and a real server's as its base64. Audio and other binary
blocks are kept like a real image. In the trace, each is named by its hash.
"""

import json
import re
import sqlite3
import zlib
from collections.abc import Iterable
from hashlib import blake2b

from complexmcp.core.compression import TooLarge, inflate
from complexmcp.core.content import list_media
from complexmcp.core.trace import Call, Event
from complexmcp.core.values import Json, canonical

FILE_NAME = "episodes.sqlite"

_BASE64 = re.compile(r"([A-Za-z0-9+/]{64,}={0,2})")
_TEXT_FIELDS = ("real_json", "reply_json", "text")


def read_task_and_trace(db: sqlite3.Connection, number: int, max_bytes: int) -> tuple[Json, Json]:
    """Return a stored episode's task and trace as JSON, with the images back in the trace.

    The task, the trace and the images may each take `max_bytes`, once they are unpacked.
    """
    blobs = db.execute(
        "SELECT task, trace FROM episodes JOIN traces USING (id) "
        "JOIN tasks USING (variant, seed) WHERE id = ?",
        [number],
    ).fetchone()
    task, trace = (json.loads(inflate(each, max_bytes)) for each in blobs)
    _restore_images(trace["events"], db, max_bytes)
    return task, trace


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


def _restore_images(events: list[Json], db: sqlite3.Connection, max_bytes: int) -> None:
    """Undo `take_images`, or raise a `ValueError` if an image is missing, damaged or too large."""
    bytes_left = max_bytes

    def load(name: str) -> str:
        nonlocal bytes_left
        if not (found := db.execute("SELECT image FROM images WHERE hash = ?", [name]).fetchone()):
            raise ValueError(f"its image {name} is missing")
        try:
            content = inflate(found[0], bytes_left)
        except TooLarge:
            raise ValueError(f"its images take more than {max_bytes:,} bytes") from None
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
