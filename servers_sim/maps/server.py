"""These tools find places and routes on the map."""

import math
from typing import Annotated, Literal

from pydantic import Field

from complexmcp.authoring import Cursor, Limit, Page, Record, SimServer, ToolError, page, tool
from servers_sim.maps import (
    Depot,
    Place,
    PlaceId,
    PlaceQuery,
    depots,
    places,
    road_km,
    straight_km,
)
from servers_sim.search import search
from servers_sim.weather import Conditions, ForecastDay, forecast

Vehicle = Literal["van", "truck"]

_SPEEDS_KMH: dict[Vehicle, tuple[int, int]] = {"van": (75, 95), "truck": (55, 70)}
_TRUCK_SHIFT_MINUTES, _TRUCK_BREAK_MINUTES = 270, 45
_NEAR_KM = 100


class Route(Record):
    origin_id: str
    destination_id: str
    vehicle: Vehicle
    distance_km: int
    duration_minutes: int


class Routes(Record):
    routes: tuple[Route, ...]


class Maps(SimServer):
    """Maps: towns and their coordinates, the company's depots, and driving routes."""

    hint = "Routes run between place ids. Look a town up by name to get its id."

    @tool
    def geocode(self, query: PlaceQuery, cursor: Cursor = None, limit: Limit = 20) -> Page[Place]:
        """Find a town or city on the map by name, with its place id and coordinates."""
        return page(search(self[places], query, lambda each: each.name), cursor, limit)

    @tool
    def reverse_geocode(
        self,
        latitude: Annotated[float, Field(ge=-90, le=90)],
        longitude: Annotated[float, Field(ge=-180, le=180)],
    ) -> Place:
        """Find the town nearest to a pair of coordinates, as the crow flies."""
        nearest = min(self[places], key=lambda each: straight_km(each, latitude, longitude))
        if straight_km(nearest, latitude, longitude) > _NEAR_KM:
            raise ToolError(404, f"The map has no town within {_NEAR_KM} km of that point.")
        return nearest

    @tool
    def get_place(self, place_id: PlaceId) -> Place:
        """Get a place's name, coordinates and elevation."""
        return self[places].get(place_id)

    @tool
    def list_depots(self, cursor: Cursor = None, limit: Limit = 20) -> Page[Depot]:
        """List the depots from which the company delivers, and the place where each is."""
        return page(self[depots], cursor, limit)

    @tool(per_minute=20)
    def get_route(
        self, origin_id: PlaceId, destination_id: PlaceId, vehicle: Vehicle = "van"
    ) -> Route:
        """Get the road distance and driving time between two places. A truck's includes breaks."""
        distance_km = road_km(self[places].get(origin_id), self[places].get(destination_id))
        speed_kmh = self.world.seeded.rng("speed", vehicle).between(*_SPEEDS_KMH[vehicle])
        minutes = math.ceil(60 * distance_km / speed_kmh)
        if vehicle == "truck":
            minutes += minutes // _TRUCK_SHIFT_MINUTES * _TRUCK_BREAK_MINUTES
        return Route(
            origin_id=origin_id,
            destination_id=destination_id,
            vehicle=vehicle,
            distance_km=distance_km,
            duration_minutes=minutes,
        )

    @tool(batch_of="maps_get_route")
    def get_routes(
        self,
        origin_ids: Annotated[list[str], Field(max_length=50), "Up to 50 place ids."],
        destination_id: PlaceId,
        vehicle: Vehicle = "van",
    ) -> Routes:
        """Get the routes from several places to one destination, in a single call."""
        self[places].get(destination_id)
        found = (self.get_route(each, destination_id, vehicle) for each in origin_ids)
        return Routes(routes=tuple(found))

    @tool(fallback_for="weather_get_forecast", per_minute=20)
    def get_weather_layer(self, place_id: PlaceId, day: ForecastDay) -> Conditions:
        """Read a day's forecast off the map's weather layer, as when the weather feed is down."""
        return forecast(self.world.seeded, self[places].get(place_id), day)
