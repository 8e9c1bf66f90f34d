"""A frame is an image that an agent got, with the calls that it sent before it got the next.

A call whose arguments `x` and `y` are numbers points at that pixel, counted from the top left.
"""

from __future__ import annotations

import json
import warnings
from base64 import b64decode, b64encode
from bisect import bisect
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from io import BytesIO
from typing import TYPE_CHECKING

from complexmcp.core.content import list_images, list_media
from complexmcp.core.images import Image
from complexmcp.core.trace import Call
from complexmcp.core.values import Json

if TYPE_CHECKING:
    import PIL.Image

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
"""The formats that are read. SVG is not among them, since it can hold scripts."""
_MAX_PIXELS = 40_000_000
_MAX_SIDE = 1024


@dataclass(frozen=True, slots=True)
class ImageFile:
    """An image file is named after its bytes, and its type is read from them too."""

    data: bytes
    format: str
    width: int
    height: int

    @property
    def id(self) -> str:
        return blake2b(self.data, digest_size=8).hexdigest()

    @property
    def name(self) -> str:
        return f"{self.id}.{self.format}"

    @property
    def media_type(self) -> str:
        return f"image/{self.format}"

    def decode(self) -> PIL.Image.Image:
        """Return its pixels on white, scaled down if it is large."""
        import PIL.Image

        pixels = PIL.Image.open(BytesIO(self.data), formats=_FORMATS).convert("RGBA")
        pixels.thumbnail((_MAX_SIDE, _MAX_SIDE))
        white = PIL.Image.new("RGBA", pixels.size, "white")
        return PIL.Image.alpha_composite(white, pixels).convert("RGB")

    def make_data_url(self) -> str:
        """Return it encoded afresh, so that a page holds none of a server's own bytes."""
        self.decode().save(file := BytesIO(), "WEBP", quality=55, method=2)
        return f"data:image/webp;base64,{b64encode(file.getvalue()).decode()}"


@dataclass(frozen=True, slots=True)
class NumberedCall:
    """This is a call with its place in the episode, counted from 1."""

    number: int
    call: Call

    @property
    def arguments(self) -> str:
        """Return its arguments in short, without an idempotency key or any that is empty."""
        return " ".join(
            f"{name}={json.dumps(value, ensure_ascii=False)}"
            for name, value in self._read_arguments().items()
            if name != "idempotency_key" and value not in (None, [])
        )

    @property
    def problem(self) -> str:
        """Return its error and its fault, in words, if it had any."""
        call = self.call
        error = str(call.status or call.outcome).replace("_", " ") if call.is_error else None
        return ", ".join(filter(None, (error, call.fault)))

    def find_point(self, file: ImageFile) -> tuple[float, float] | None:
        """Return where it points, as shares of the width and height, if that is in the image."""
        match self._read_arguments():
            case {"x": int(x) | float(x), "y": int(y) | float(y)}:
                if 0 <= x <= file.width and 0 <= y <= file.height:
                    return x / file.width, y / file.height
        return None

    def _read_arguments(self) -> dict[str, Json]:
        with suppress(ValueError, RecursionError):
            if isinstance(given := self.call.arguments, dict):
                return given
        return {}


@dataclass(eq=False)
class Frame:
    """A frame's image is drawn or decoded only if the frame is shown."""

    number: int
    origin: NumberedCall
    """The call whose reply held the image."""
    source: Image | str
    actions: list[NumberedCall] = field(default_factory=list)

    @cached_property
    def file(self) -> ImageFile | None:
        return _open(self.source)


def list_frames(calls: Sequence[Call]) -> list[Frame]:
    """Return an episode's frames, in the order in which the agent got them."""
    actions = [NumberedCall(number, call) for number, call in enumerate(calls, 1)]
    by_reply = sorted(actions, key=lambda it: it.call.landed)
    found = [(each, source) for each in by_reply for source in _list_sources(each.call)]
    frames = [Frame(number, *each) for number, each in enumerate(found, 1)]
    for action in actions:
        if seen := bisect(frames, action.call.sent, key=lambda it: it.origin.call.landed):
            frames[seen - 1].actions.append(action)
    return frames


def choose_frames(frames: Sequence[Frame], most: int) -> list[Frame]:
    """Return at most so many: the last, those around a fault, and then those nearest an end."""

    def rank(frame: Frame) -> tuple[bool, bool, int]:
        has_fault = any(each.call.fault for each in (frame.origin, *frame.actions))
        later = len(frames) - frame.number
        return later > 0, not has_fault, min(frame.number - 1, later)

    return sorted(sorted(frames, key=rank)[:most], key=lambda frame: frame.number)


def list_image_files(call: Call) -> list[ImageFile]:
    """Return the images that the agent got from a call, but for any that cannot be read."""
    return [file for source in _list_sources(call) if (file := _open(source))]


def _list_sources(call: Call) -> Sequence[Image | str]:
    """Return a reply's images: the base64 text of a real tool's, and then the drawn ones."""
    if not call.delivered:
        return ()
    was_replaced = call.fault_hit and (call.is_error or call.recovery)
    blocks = [] if was_replaced else list_media(call.real_json)
    return [*(data for _, data in list_images(blocks)), *call.images]


def _open(source: Image | str) -> ImageFile | None:
    """Return the file, or None if it is damaged, huge or in another format."""
    import PIL.Image

    from complexmcp.core.raster import encode

    if isinstance(source, Image):
        data, media_type = encode(source)
        return ImageFile(data, media_type.removeprefix("image/"), source.width, source.height)
    damaged = OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError
    with suppress(*damaged), warnings.catch_warnings(action="ignore"):
        pixels = PIL.Image.open(BytesIO(data := b64decode(source)), formats=_FORMATS)
        if pixels.format in _FORMATS and pixels.width * pixels.height <= _MAX_PIXELS:
            pixels.load()
            return ImageFile(data, pixels.format.lower(), *pixels.size)
    return None
