"""The floor is a graph of waypoints, with the cartons and obstacles that stand on it."""

import heapq
import math
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from string import ascii_uppercase
from typing import Literal

from complexmcp.authoring import Record, Rng, Row, World, table, ungraded

Kind = Literal["bay", "junction", "inbound", "outbound", "charger"]
ObstacleKind = Literal["worker", "forklift", "pallet", "spill"]

SLOTS = range(1, 7)
MOVES_ON = ("worker", "forklift")
GRIPPER = "gripper"
_BAY_M, _AISLE_M = 4, 6


class Waypoint(Record):
    """The robot can stop here. A bay's rack is for one category of products."""

    name: str
    kind: Kind
    category: str | None
    x_m: int
    y_m: int
    neighbours: tuple[str, ...]

    @property
    def has_slots(self) -> bool:
        return self.kind in ("bay", "inbound", "outbound")

    @property
    def zone(self) -> str:
        return self.category or self.kind


class Carton(Record):
    """A carton is judged by its zone: a category's bays, a kind of dock, or the gripper."""

    carton_id: str
    product_id: str
    units: int
    is_damaged: bool
    is_in_stock: bool
    zone: str
    at: str = ungraded()
    slot: int = ungraded()


class Obstacle(Record):
    """An obstacle stands between two waypoints, until a moment or for good."""

    obstacle_id: str
    kind: ObstacleKind
    between: tuple[str, str]
    until_s: float | None = ungraded()


@table("WPT", size=0)
def waypoints(row: Row) -> Waypoint | None:
    return None


@table("CTN", size=0)
def cartons(row: Row) -> Carton | None:
    return None


@table("OBS", size=0)
def obstacles(row: Row) -> Obstacle | None:
    return None


def find_carton(world: World, at: str, slot: int = 0) -> Carton | None:
    """Return the carton in a slot of a waypoint, or with no slot, in the `GRIPPER`."""
    return next((it for it in world[cartons] if (it.at, it.slot) == (at, slot)), None)


def find_obstacle(world: World, leg: Collection[str], at_s: float) -> Obstacle | None:
    """Return what stands between two waypoints at a moment."""
    standing = (it for it in world[obstacles] if it.until_s is None or at_s < it.until_s)
    return next((it for it in standing if set(it.between) == set(leg)), None)


class Floor:
    """A floor measures and plans routes. No one leg is the only way to any waypoint."""

    def __init__(self, points: Iterable[Waypoint]) -> None:
        self.points = {each.name: each for each in points}

    @property
    def perimeter_m(self) -> int:
        """The length of the way round the floor, which no detour round one leg exceeds."""
        xs, ys = zip(*((it.x_m, it.y_m) for it in self.points.values()), strict=True)
        return int(2 * (max(xs) - min(xs) + max(ys) - min(ys)))

    def list_zone(self, zone: str) -> list[str]:
        return [name for name, each in self.points.items() if each.zone == zone]

    def measure_m(self, route: Sequence[str]) -> int:
        legs = pairwise(self.points[name] for name in route)
        return sum(abs(a.x_m - b.x_m) + abs(a.y_m - b.y_m) for a, b in legs)

    def plan(self, stops: Sequence[str], avoiding: Collection[str] = ()) -> tuple[str, ...]:
        """Return the shortest route through the stops that does not use the leg `avoiding`."""
        route: tuple[str, ...] = (stops[0],)
        for stop in stops[1:]:
            queue, seen = [(0, route)], set()
            while (route := heapq.heappop(queue)[1])[-1] != stop:
                if (here := route[-1]) in seen:
                    continue
                seen.add(here)
                for step in self.points[here].neighbours:
                    if {here, step} != set(avoiding):
                        heapq.heappush(queue, (self.measure_m((*route, step)), (*route, step)))
        return route


def lay_out(rng: Rng, needed: Sequence[str], docks: Sequence[tuple[str, Kind]]) -> list[Waypoint]:
    """Draw a floor with a bay for each category in `needed`, and a lane of docks at the front."""
    depth = max(rng.between(3, 4), math.isqrt(len(needed)))
    aisles = ascii_uppercase[: max(3, math.ceil(len(needed) / depth))]
    categories = [needed[at % len(needed)] for at in range(len(aisles) * depth)]
    categories = rng.sample(categories, len(categories))
    places: dict[str, tuple[Kind, int, int]] = {}
    lanes = [[f"{aisle}-{end}" for aisle in aisles] for end in ("front", "back")]
    for column, aisle in enumerate(aisles):
        bays = [f"{aisle}{number}" for number in range(1, depth + 1)]
        lanes.append([f"{aisle}-front", *bays, f"{aisle}-back"])
        for row, name in enumerate(lanes[-1], 1):
            places[name] = "bay" if name in bays else "junction", column * _AISLE_M, row * _BAY_M
    docks, width_m = rng.sample(docks, len(docks)), (len(aisles) - 1) * _AISLE_M
    for at, (name, kind) in enumerate(docks):
        places[name] = kind, at * width_m // (len(docks) - 1), 0
    lanes.append([lanes[0][0], *(name for name, _ in docks), lanes[0][-1]])
    legs = [leg for lane in lanes for a, b in pairwise(lane) for leg in ((a, b), (b, a))]
    return [
        Waypoint(
            name=name,
            kind=kind,
            category=categories.pop() if kind == "bay" else None,
            x_m=x_m,
            y_m=y_m,
            neighbours=tuple(sorted(b for a, b in legs if a == name)),
        )
        for name, (kind, x_m, y_m) in places.items()
    ]
