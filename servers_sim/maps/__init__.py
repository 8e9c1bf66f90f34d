"""The map holds the customers' towns, the company's depots, and the roads between them."""

import math
from typing import Annotated

from complexmcp.authoring import InitialState, Record, Row, table
from servers_sim.erp import customers
from servers_sim.staff import someone_in

PlaceId = Annotated[str, "A place's id, such as PLC-123456."]
PlaceQuery = Annotated[str, "All or part of the name of a town or city."]

# The region is small enough to treat as flat.
_KM_PER_DEGREE_NORTH, _KM_PER_DEGREE_EAST = 111, 71
_WINDING = 1.25


class Place(Record):
    place_id: str
    name: str
    latitude: float
    longitude: float
    elevation_m: int


class Depot(Record):
    depot_id: str
    name: str
    place_id: str
    manager_id: str


def _towns(seeded: InitialState) -> tuple[str, ...]:
    """Return each customer's city once, and then the others."""
    everyone = filter(None, map(seeded[customers].at, range(customers.size)))
    return tuple(dict.fromkeys([*(each.city for each in everyone), *seeded.pools.cities]))


@table("PLC", size=customers.size)
def places(row: Row) -> Place | None:
    towns = row.seeded.once(_towns)
    if row.index >= len(towns):
        return None
    return Place(
        place_id=row.id,
        name=towns[row.index],
        latitude=row.amount(48, 52),
        longitude=row.amount(6, 13),
        elevation_m=row.between(5, 900),
    )


@table("DEPOT", size=4)
def depots(row: Row) -> Depot:
    return Depot(
        depot_id=row.id,
        name=f"{row.distinct(('Anchor', 'Beacon', 'Compass', 'Keystone', 'Meridian'))} depot",
        place_id=row.other(places, row.index).place_id,
        manager_id=someone_in("operations", row),
    )


def straight_km(place: Place, latitude: float, longitude: float) -> float:
    north = (place.latitude - latitude) * _KM_PER_DEGREE_NORTH
    return math.hypot(north, (place.longitude - longitude) * _KM_PER_DEGREE_EAST)


def road_km(origin: Place, destination: Place) -> int:
    """Return the distance by road.

    Roads wind, the more so in the hills. Rounding up means that no detour is a short cut.
    """
    climb_km = abs(origin.elevation_m - destination.elevation_m) / 50
    straight = straight_km(origin, destination.latitude, destination.longitude)
    return math.ceil(straight * _WINDING + climb_km)
