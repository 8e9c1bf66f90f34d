"""The camera draws what is in front of the robot: a rack, a dock or the way ahead."""

from collections.abc import Callable
from typing import Any

from complexmcp.authoring import Drawing, Image, Rng, World
from servers_sim.erp import products
from servers_sim.robot.floor import (
    GRIPPER,
    SLOTS,
    Carton,
    ObstacleKind,
    Waypoint,
    find_carton,
    find_obstacle,
)

_WIDTH, _HEIGHT = 880, 680
_MIDDLE = _WIDTH // 2
_FLOOR_Y = 480
_CARTON_WIDTH, _CARTON_HEIGHT = 196, 128
_WALL, _CONCRETE, _STEEL, _DARK = "#d5d9de", "#a4a7ab", "#59616b", "#23272d"
_BLUE, _ORANGE, _YELLOW, _WHITE = "#27508f", "#e0761f", "#f5c518", "#ffffff"
_CARDBOARD = ("#c99e66", "#d3ab76", "#c4955c", "#d8b483")


def draw_waypoint(world: World, point: Waypoint) -> Image:
    """Draw what the robot has turned to: six slots, the charger, or a junction's sign."""
    drawing = Drawing(_WIDTH, _HEIGHT, _WALL)
    drawing.rect(0, _FLOOR_Y, _WIDTH, _HEIGHT - _FLOOR_Y, fill=_CONCRETE)
    facts: dict[str, Any] = {}
    if point.has_slots:
        facts["slots"] = _draw_rack(drawing, world, point)
    elif point.kind == "charger":
        drawing.rect(340, 170, 200, 320, fill=_STEEL, radius=14)
        bolt = [(455, 210), (395, 320), (435, 320), (420, 410), (485, 290), (445, 290)]
        drawing.polygon(bolt, _YELLOW)
    _draw_sign(drawing, f"{point.name}  {point.category or ''}".strip())
    return drawing.finish(facts | {"gripper": _draw_gripper(drawing, world)})


def draw_aisle(world: World, at: str, ahead: str, now_s: float) -> Image:
    """Draw the way from one waypoint to the next, with whatever stands in it."""
    drawing = Drawing(_WIDTH, _HEIGHT, _WALL)
    drawing.polygon([(350, 250), (530, 250), (_WIDTH, 560), (0, 560)], _CONCRETE)
    drawing.rect(0, 560, _WIDTH, _HEIGHT - 560, fill=_CONCRETE)
    for side in (-1, 1):
        near, far = _MIDDLE + side * _MIDDLE, _MIDDLE + side * 90
        drawing.polygon([(near, 0), (far, 110), (far, 250), (near, 560)], "#7d858f")
        for near_y, far_y in ((120, 140), (330, 195)):
            drawing.line([(near, near_y), (far, far_y)], _ORANGE, 8)
        for share in (0.15, 0.55, 0.82, 1):
            x = near + share * (far - near)
            drawing.line([(x, share * 110), (x, 560 - share * 310)], _BLUE, 9)
        drawing.line([(_MIDDLE + side * 70, 250), (near, 640)], _YELLOW, 4)
    obstacle = find_obstacle(world, (at, ahead), now_s)
    if obstacle:
        _OBSTACLES[obstacle.kind](drawing)
    _draw_sign(drawing, f"to {ahead}")
    held = _draw_gripper(drawing, world)
    return drawing.finish({"obstacle": obstacle and obstacle.kind, "gripper": held})


def draw_arm() -> Image:
    """Draw the arm at work, which fills the view."""
    drawing = Drawing(_WIDTH, _HEIGHT, _DARK)
    drawing.line([(120, _HEIGHT + 60), (360, 280), (900, 120)], _ORANGE, 230)
    drawing.ellipse(210, 130, 300, 300, fill=_STEEL, outline=_WALL, thickness=6)
    _draw_sign(drawing, "arm in motion")
    return drawing.finish({})


def _draw_sign(drawing: Drawing, words: str) -> None:
    drawing.rect(_MIDDLE - 150, 8, 300, 38, fill=_DARK, radius=4)
    drawing.text(_MIDDLE, 27, words, size=22, colour=_WHITE, font="bold", align="centre")


def _draw_rack(drawing: Drawing, world: World, point: Waypoint) -> list[dict[str, Any]]:
    drawing.rect(40, 56, 800, _FLOOR_Y - 56, fill="#b4bac2")
    for x in (28, 834):
        drawing.rect(x, 50, 18, _FLOOR_Y - 40, fill=_BLUE if point.kind == "bay" else _STEEL)
    seen = []
    for slot in SLOTS:
        row, column = divmod(slot - 1, 3)
        x, shelf_y = 177 + column * 263, 226 + row * 204
        drawing.rect(x - 131, shelf_y, 263, 32, fill=_ORANGE if point.kind == "bay" else "#3c8054")
        drawing.rect(x - 42, shelf_y + 4, 84, 24, fill=_WHITE)
        drawing.text(x, shelf_y + 16, f"slot {slot}", size=18, font="bold", align="centre")
        carton = find_carton(world, point.name, slot)
        x += Rng(point.name, slot, carton and carton.carton_id).between(-16, 8)
        facts = _draw_carton(drawing, world, carton, x, shelf_y) if carton else None
        seen.append({"slot": slot, "carton": facts})
    return seen


def _draw_gripper(drawing: Drawing, world: World) -> dict[str, Any] | None:
    carton = find_carton(world, GRIPPER)
    facts = _draw_carton(drawing, world, carton, _MIDDLE, 648) if carton else None
    for x in (_MIDDLE - 120, _MIDDLE + 98):
        drawing.rect(x, 570, 22, 90, fill=_DARK, radius=6)
    drawing.rect(_MIDDLE - 140, 648, 280, 40, fill=_STEEL, radius=8)
    drawing.text(_MIDDLE, 664, "gripper", size=16, colour=_WHITE, font="bold", align="centre")
    return facts


def _draw_carton(
    drawing: Drawing, world: World, carton: Carton, middle: int, bottom: int
) -> dict[str, Any]:
    """Draw a carton, which looks the same wherever it is, and return what it shows."""
    rng = Rng(carton.carton_id)
    left, top = middle - _CARTON_WIDTH // 2, bottom - _CARTON_HEIGHT - rng.below(14)
    right, colour, edge = left + _CARTON_WIDTH, rng.pick(_CARDBOARD), "#6b4c25"
    if carton.is_damaged:
        side = rng.pick((-1, 1))
        dent = [(-98, 0), (-20, 0), (0, 16), (22, 6), (44, 34), (66, 24), (98, 52)]
        outline = [(middle + side * x, top + y) for x, y in dent]
        corners = [(middle + side * 98, bottom), (middle - side * 98, bottom)]
        drawing.polygon(outline + corners, colour, edge)
        hole = [(-78, 14), (-56, 22), (-44, 8), (-30, 26), (2, 30), (-22, 40), (-36, 54), (-52, 40)]
        drawing.polygon([(middle + side * x, top + y) for x, y in [*hole, (-84, 46)]], "#2e1d0c")
        for x, y in dent[2:6:2]:
            drawing.line(
                [(middle + side * x, top + y), (middle + side * (x - 9), top + 58)], edge, 3
            )
    else:
        drawing.rect(left, top, _CARTON_WIDTH, bottom - top, fill=colour, outline=edge)
        drawing.line([(left, top + 16), (right, top + 16)], edge)
        drawing.rect(middle - 14, top + 1, 28, 38, fill="#e9d9b4")
    name = world[products].get(carton.product_id).name
    drawing.rect(middle - 86, bottom - 72, 172, 66, fill=_WHITE)
    drawing.text(middle, bottom - 60, name, size=16, font="bold", align="centre")
    drawing.text(middle, bottom - 39, carton.product_id, size=18, font="mono", align="centre")
    drawing.text(middle, bottom - 18, f"QTY {carton.units}", size=16, font="mono", align="centre")
    return {"product_id": carton.product_id, "units": carton.units, "damaged": carton.is_damaged}


def _draw_worker(drawing: Drawing) -> None:
    for side in (-1, 1):
        drawing.line([(440 + side * 18, 340), (440 + side * 30, 465)], "#1f3354", 30)
        drawing.line([(440 + side * 42, 230), (440 + side * 72, 335)], "#1f3354", 20)
        drawing.rect(418 + side * 34, 458, 44, 16, fill=_DARK, radius=6)
    drawing.rect(398, 215, 84, 135, fill="#c8f02c", radius=14)
    drawing.rect(398, 295, 84, 12, fill=_WHITE)
    drawing.ellipse(412, 152, 56, 64, fill="#c98f68")
    drawing.ellipse(408, 138, 64, 38, fill=_YELLOW, outline=_DARK)
    for x in (427, 447):
        drawing.ellipse(x, 183, 6, 6, fill=_DARK)


def _draw_forklift(drawing: Drawing) -> None:
    drawing.rect(420, 255, 44, 85, fill="#c8f02c", radius=10)
    drawing.ellipse(422, 216, 38, 42, fill="#c98f68")
    drawing.line([(360, 350), (385, 195), (500, 195), (500, 350)], _DARK, 10)
    drawing.rect(425, 172, 26, 18, fill=_ORANGE, radius=6)
    drawing.rect(345, 330, 235, 100, fill=_YELLOW, outline=_DARK, thickness=2, radius=16)
    drawing.line([(330, 165), (330, 450), (225, 450)], _DARK, 14)
    for x in (355, 495):
        drawing.ellipse(x, 395, 74, 74, fill=_DARK)
        drawing.ellipse(x + 22, 417, 30, 30, fill=_WALL)


def _draw_pallet(drawing: Drawing) -> None:
    for x, y in ((300, 345), (395, 345), (490, 345), (335, 265), (440, 265)):
        drawing.rect(x, y, 92, 80, fill=_CARDBOARD[0], outline=_DARK)
        drawing.rect(x + 38, y + 1, 16, 28, fill="#e9d9b4")
    for x in (285, 423, 561):
        drawing.rect(x, 435, 34, 24, fill="#7a5527")
    for y in (425, 457):
        drawing.rect(285, y, 310, 12, fill="#a87b3e", outline=_DARK)


def _draw_spill(drawing: Drawing) -> None:
    for box in ((250, 385, 300, 85), (400, 360, 220, 75), (470, 430, 170, 50)):
        drawing.ellipse(*box, fill="#27424a")
    drawing.ellipse(310, 405, 90, 14, fill="#7fa6b0")
    drawing.polygon([(440, 235), (345, 400), (535, 400)], _YELLOW, _DARK)
    drawing.text(440, 318, "!", size=52, font="bold", align="centre")
    drawing.text(440, 374, "OIL SPILL", size=22, font="bold", align="centre")


_OBSTACLES: dict[ObstacleKind, Callable[[Drawing], None]] = {
    "worker": _draw_worker,
    "forklift": _draw_forklift,
    "pallet": _draw_pallet,
    "spill": _draw_spill,
}
