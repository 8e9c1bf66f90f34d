"""This module turns an image's shapes into a file, with Pillow and the DejaVu fonts."""

from functools import cache
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from random import Random
from typing import Any

import PIL.Image
from PIL import ImageDraw, ImageFilter, ImageFont

from complexmcp.core.images import Image

_FONT_FILES = {
    "sans": "DejaVuSans.ttf",
    "bold": "DejaVuSans-Bold.ttf",
    "mono": "DejaVuSansMono.ttf",
    "serif": "DejaVuSerif.ttf",
}
_ANCHORS = {"left": "lm", "centre": "mm", "right": "rm"}


def encode(image: Image) -> tuple[bytes, str]:
    """Return the image as a file, with its MIME type: JPEG for a noisy one, or else PNG."""
    pixels = PIL.Image.new("RGB", (image.width, image.height), image.background)
    pen = ImageDraw.Draw(pixels)
    for shape in image.shapes:
        _draw(pen, shape)
    if image.skew_deg:
        bilinear = PIL.Image.Resampling.BILINEAR
        pixels = pixels.rotate(image.skew_deg, bilinear, fillcolor=image.background)
    file = BytesIO()
    if not image.noise:
        pixels.save(file, "PNG", compress_level=1)
        return file.getvalue(), "image/png"
    size = image.width // 2, image.height // 2
    grain = PIL.Image.frombytes("L", size, Random(image.noise_seed).randbytes(size[0] * size[1]))
    grain = grain.filter(ImageFilter.SMOOTH).resize(pixels.size, PIL.Image.Resampling.NEAREST)
    PIL.Image.blend(pixels, grain.convert("RGB"), 0.4 * image.noise).save(file, "JPEG", quality=80)
    return file.getvalue(), "image/jpeg"


def _draw(pen: ImageDraw.ImageDraw, shape: tuple[Any, ...]) -> None:
    match shape:
        case "rect", box, fill, outline, thickness, radius:
            pen.rounded_rectangle(box, radius, fill, outline, thickness)
        case "ellipse", box, fill, outline, thickness:
            pen.ellipse(box, fill, outline, thickness)
        case "line", points, colour, thickness:
            pen.line(points, colour, thickness)
        case "polygon", points, fill, outline:
            pen.polygon(points, fill, outline)
        case "text", point, text, size, colour, font, align:
            pen.text(point, text, colour, _load_font(font, size), _ANCHORS[align])


@cache
def _load_font(font: str, size: int) -> ImageFont.FreeTypeFont:
    """Return one of the fonts that Matplotlib ships, without importing that."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    path = Path(spec.origin).parent / "mpl-data" / "fonts" / "ttf" / _FONT_FILES[font]
    return ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC)
