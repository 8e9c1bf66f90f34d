"""This module reads the images in a tool's result, and makes each one fit for any provider."""

import math
from base64 import b64decode
from dataclasses import dataclass
from io import BytesIO

from pydantic_ai.messages import BinaryImage

from complexmcp.core.agent import ToolResult
from complexmcp.core.content import list_images

PIXELS_PER_TOKEN = 750
"""Anthropic's rule, which serves as the estimate for every provider."""
MAX_PIXELS = 40_000_000
MAX_SIDE_PX = 2000
MAX_FILE_BYTES = 3_000_000
"""Groq takes 4 MB of base64, and Anthropic 5."""

_PORTABLE_FORMATS = ("PNG", "JPEG")
_READABLE_FORMATS = (*_PORTABLE_FORMATS, "GIF", "WEBP", "BMP", "TIFF")


@dataclass(frozen=True, slots=True)
class SentImage:
    """A sent image is a file for a model, with its size in pixels."""

    file: BinaryImage
    width: int
    height: int

    @property
    def tokens(self) -> int:
        return math.ceil(self.width * self.height / PIXELS_PER_TOKEN)


class _TooLargeError(Exception):
    """An image has too many pixels to be decoded."""


def read_images(result: ToolResult) -> tuple[list[SentImage], list[str]]:
    """Return a result's images, and a note for the model on each that was scaled or left out."""
    images, notes = [], []
    for number, (_, data) in enumerate(list_images(result.content), start=1):
        try:
            image, (width, height) = _convert(b64decode(data))
        except _TooLargeError:
            notes.append(f"[Image {number} is left out, since it has over {MAX_PIXELS:,} pixels.]")
            continue
        except Exception:  # Pillow's decoders raise many kinds of error on a damaged file.
            notes.append(f"[Image {number} is left out, since it cannot be read.]")
            continue
        images.append(image)
        if (width, height) != (image.width, image.height):
            sizes = f"{width}x{height} to {image.width}x{image.height}"
            notes.append(f"[Image {number} is scaled from {sizes}.]")
    return images, notes


def _convert(data: bytes) -> tuple[SentImage, tuple[int, int]]:
    """Return a file as a PNG or JPEG within the limits, and its former size.

    Its type is read from the file, since providers refuse one that is labelled wrongly.
    """
    import PIL.Image

    try:
        pixels: PIL.Image.Image = PIL.Image.open(BytesIO(data), formats=_READABLE_FORMATS)
    except PIL.Image.DecompressionBombError:
        raise _TooLargeError from None
    if pixels.width * pixels.height > MAX_PIXELS:
        raise _TooLargeError
    pixels.load()
    size, kind = pixels.size, pixels.format
    if kind not in _PORTABLE_FORMATS or max(size) > MAX_SIDE_PX or len(data) > MAX_FILE_BYTES:
        white = PIL.Image.new("RGBA", size, "white")
        pixels = PIL.Image.alpha_composite(white, pixels.convert("RGBA")).convert("RGB")
        pixels.thumbnail((MAX_SIDE_PX, MAX_SIDE_PX))
        for kind in _PORTABLE_FORMATS:
            pixels.save(file := BytesIO(), kind)
            if len(data := file.getvalue()) <= MAX_FILE_BYTES:
                break
    return SentImage(BinaryImage(data, media_type=f"image/{kind}".lower()), *pixels.size), size
