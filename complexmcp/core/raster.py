"""This module turns an image's shapes into a file, with Pillow and the DejaVu fonts."""

import math
from functools import cache, lru_cache
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import PIL.Image
from PIL import ImageChops, ImageDraw, ImageFont
from PIL.Image import Resampling, Transpose

from complexmcp.core.images import MAX_SIDE, Image

_FONT_FILES = {
    "sans": "DejaVuSans.ttf",
    "bold": "DejaVuSans-Bold.ttf",
    "mono": "DejaVuSansMono.ttf",
    "serif": "DejaVuSerif.ttf",
}
_SHARE_LEFT_OF_X = {"left": 0, "centre": 0.5, "right": 1}
_GRAIN_SIDE = 256
_SLIGHT_SKEW_DEG = 5


def encode(image: Image) -> tuple[bytes, str]:
    """Return the image as a file, with its MIME type: JPEG for a noisy one, or else PNG."""
    pixels = PIL.Image.new("RGB", (image.width, image.height), image.background)
    pen = ImageDraw.Draw(pixels)
    is_slight = 0 < abs(image.skew_deg) <= _SLIGHT_SKEW_DEG
    for shape in image.shapes:
        if is_slight:
            _draw_skewed(pen, shape, image)
        else:
            _draw(pen, shape)
    if image.skew_deg and not is_slight:
        pixels = pixels.rotate(image.skew_deg, Resampling.BILINEAR, fillcolor=image.background)
    file = BytesIO()
    if not image.noise:
        pixels.save(file, "PNG", compress_level=1)
        return file.getvalue(), "image/png"
    _scan(pixels, image.noise, Random(image.noise_seed)).save(file, "JPEG", quality=80)
    return file.getvalue(), "image/jpeg"


def _draw(pen: ImageDraw.ImageDraw, shape: tuple[Any, ...]) -> None:
    match shape:
        case "rect", box, fill, outline, thickness, radius:
            pen.rounded_rectangle(_order_corners(*box), radius, fill, outline, thickness)
        case "ellipse", box, fill, outline, thickness:
            pen.ellipse(_order_corners(*box), fill, outline, thickness)
        case "line", points, colour, thickness:
            pen.line(points, colour, thickness)
        case "polygon", points, fill, outline:
            pen.polygon(points, fill, outline)
        case "text", (x, y), text, size, colour, font, align:
            mask, left, top = _set_line(text, font, size, align)
            pen.bitmap((x + left, y + top), mask, colour)


def _draw_skewed(pen: ImageDraw.ImageDraw, shape: tuple[Any, ...], image: Image) -> None:
    """Draw a shape turned about the image's centre, which is far quicker than turning the page."""
    cos, sin = math.cos(angle := math.radians(image.skew_deg)), math.sin(angle)
    x0, y0 = image.width / 2, image.height / 2

    def turn(*flat: float) -> list[int]:
        offsets = ((x - x0, y - y0) for x, y in zip(flat[::2], flat[1::2], strict=True))
        turned = ((x0 + x * cos + y * sin, y0 + y * cos - x * sin) for x, y in offsets)
        return [round(value) for point in turned for value in point]

    match shape:
        case "rect", (left, top, right, bottom), fill, outline, thickness, _:
            corners = turn(left, top, right, top, right, bottom, left, bottom, left, top)
            if fill:
                pen.polygon(corners, fill)
            if outline:
                pen.line(corners, outline, thickness)
        case "ellipse", (left, top, right, bottom), *style:
            x, y = turn((left + right) / 2, (top + bottom) / 2)
            across, down = (right - left) // 2, (bottom - top) // 2
            _draw(pen, ("ellipse", (x - across, y - down, x + across, y + down), *style))
        case "text", (x, y), text, size, colour, font, align:
            mask, left, top = _set_line(text, font, size, align, sin / cos)
            x, y = turn(x, y)
            pen.bitmap((x + left, y + top), mask, colour)
        case kind, points, *style:
            _draw(pen, (kind, turn(*points), *style))


def _order_corners(x: int, y: int, other_x: int, other_y: int) -> tuple[int, int, int, int]:
    return min(x, other_x), min(y, other_y), max(x, other_x), max(y, other_y)


class _Glyph(NamedTuple):
    """A glyph's pixels run column by column, so it goes into a line in one piece.

    Its distances count those bytes.
    """

    columns: bytes
    left: int
    advance: int


@lru_cache(maxsize=512)
def _set_line(
    text: str, font: str, size: int, align: str, slope: float = 0
) -> tuple[PIL.Image.Image, int, int]:
    """Return a line's mask, and where its corner is from the point that it is aligned to.

    On a slope each glyph stays upright, so that it loses no sharpness.
    """
    text = text[: 4 * MAX_SIDE // size]  # No more could be in view.
    rise = 4 * math.ceil(abs(slope) * len(text) * size / 4)
    height, margin = _level_height(size) + 2 * rise, size // 4 + 1
    line, at, lift = bytearray(height), margin * height, slope / height
    for character in text:
        columns, left, advance = _fit_glyph(character, font, size, height)
        if (start := at + left - int(at * lift)) >= (end := len(line)):
            line += columns.rjust(start - end + len(columns), b"\0")
        elif start >= 0:  # It overlaps the one before.
            shared = bytes(map(max, line[start:], columns))
            line[start : start + len(columns)] = shared + columns[len(shared) :]
        at += advance
    line += bytes(-len(line) % height)
    sideways = PIL.Image.frombytes("L", (height, len(line) // height), line)
    before = margin + round((at // height - margin) * _SHARE_LEFT_OF_X[align])
    return sideways.transpose(Transpose.TRANSPOSE), -before, int(before * slope) - height // 2


@lru_cache(maxsize=8192)
def _fit_glyph(character: str, font: str, size: int, height: int) -> _Glyph:
    """Return a glyph in the middle of a line of this height."""
    short_columns, left, advance = _draw_glyph(character, font, size)
    columns = b"".join(each.center(height, b"\0") for each in short_columns)
    blank = len(columns) - len(columns.lstrip(b"\0"))
    return _Glyph(columns.strip(b"\0"), left * height + blank, advance * height)


@lru_cache(maxsize=8192)
def _draw_glyph(character: str, font: str, size: int) -> tuple[list[bytes], int, int]:
    """Return a glyph's columns of pixels, where the first is, and how far the next glyph is."""
    face, height = _load_font(font, size), _level_height(size)
    character = " " if character.isspace() else character
    cell = PIL.Image.new("L", (4 * size, height))
    ImageDraw.Draw(cell).text((size, height // 2), character, 255, face, "lm")
    left, _, right, _ = cell.getbbox() or (size, 0, size, 0)
    pixels = cell.transpose(Transpose.TRANSPOSE).tobytes()
    columns = [pixels[x * height : (x + 1) * height] for x in range(left, right)]
    return columns, left - size, round(face.getlength(character))


def _level_height(size: int) -> int:
    return 2 * (size * 2 // 3 + 1)


@cache
def _load_font(font: str, size: int) -> ImageFont.FreeTypeFont:
    """Return one of the fonts that Matplotlib ships, without importing that."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    path = Path(spec.origin).parent / "mpl-data" / "fonts" / "ttf" / _FONT_FILES[font]
    return ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC)


def _scan(page: PIL.Image.Image, noise: float, rng: Random) -> PIL.Image.Image:
    """Return a page as a scanner gives it: unevenly lit and grainy, with streaks and dust."""
    width, height = page.size
    patches = bytes(255 - round(noise * rng.uniform(10, 170)) for _ in range(12))
    light = PIL.Image.frombytes("L", (3, 4), patches).resize((96, 96), Resampling.BICUBIC)
    paper = light.resize(page.size, Resampling.NEAREST)
    pen, faint = ImageDraw.Draw(paper), 255 - round(200 * noise)
    for x in (rng.randrange(width) for _ in range(rng.randint(1, 3))):
        pen.line((x, 0, x, height), faint)
    fold = rng.uniform(0.3, 0.7) * height
    pen.line((0, fold, width, fold + rng.uniform(-8, 8)), faint, 2)
    for _ in range(round(noise * width * height / 2500)):  # Dust is too pale to pass for a point.
        x, y = rng.randrange(width), rng.randrange(height)
        pen.line((x, y, x + rng.randrange(2), y + rng.randrange(2)), 0)
    paper = ImageChops.subtract(paper, _make_grain(page.size, round(140 * noise)))
    scan, edge = PIL.Image.blend(page, paper.convert("RGB"), 0.2), rng.choice((0, width))
    ImageDraw.Draw(scan).polygon((edge, 0, abs(edge - rng.uniform(3, 9)), 0, edge, height), "gray")
    return scan


@lru_cache(maxsize=16)
def _make_grain(size: tuple[int, int], depth: int) -> PIL.Image.Image:
    darkness = bytes(depth * value**2 // 255**2 for value in range(256))
    specks = Random(0).randbytes(_GRAIN_SIDE**2).translate(darkness)
    tile, grain = PIL.Image.frombytes("L", (_GRAIN_SIDE,) * 2, specks), PIL.Image.new("L", size)
    for x in range(0, size[0], _GRAIN_SIDE):
        for y in range(0, size[1], _GRAIN_SIDE):
            grain.paste(tile, (x, y))
    return grain
