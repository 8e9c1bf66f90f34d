"""The weather server gives each place forecasts, warnings and a history that agree."""

from collections.abc import Iterator
from datetime import date, timedelta
from typing import Annotated, Literal, get_args

from pydantic import Field

from complexmcp.authoring import (
    Cursor,
    InitialState,
    Limit,
    Page,
    Record,
    Row,
    SimServer,
    ToolError,
    page,
    table,
    tool,
)
from servers_sim.maps import Place, PlaceId, PlaceQuery, places
from servers_sim.search import search
from servers_sim.staff import EmployeeId, employees, someone_in

ForecastDay = Annotated[date, "Today, or one of the six days after."]
Hazard = Literal["frost", "rain", "wind"]

FORECAST_DAYS = 7

_ARCHIVE_DAYS = 365
_MONTHLY_HIGHS_C = (4, 6, 10, 15, 19, 23, 25, 24, 20, 14, 8, 5)


class Conditions(Record):
    place_id: str
    day: date
    high_c: int
    low_c: int
    rain_mm: float
    gusts_kmh: int


class Forecasts(Record):
    forecasts: tuple[Conditions, ...]


class WeatherWarning(Record):
    place_id: str
    day: date
    hazard: Hazard


class WeatherWatch(Record):
    weather_watch_id: str
    place_id: str
    employee_id: str
    hazard: Hazard


@table("WWA", size=1, per=places)
def weather_watches(row: Row) -> WeatherWatch | None:
    if row.chance(0.7):
        return None
    return WeatherWatch(
        weather_watch_id=row.id,
        place_id=row.parent(places).place_id,
        employee_id=someone_in("operations", row),
        hazard=row.pick(get_args(Hazard)),
    )


def _conditions(seeded: InitialState, place: Place, day: date) -> Conditions:
    rng = seeded.rng("weather", place.place_id, day.isoformat())
    high_c = _MONTHLY_HIGHS_C[day.month - 1] - place.elevation_m // 150 + rng.between(-4, 5)
    return Conditions(
        place_id=place.place_id,
        day=day,
        high_c=high_c,
        low_c=high_c - rng.between(4, 11),
        rain_mm=rng.between(1, 400) / 10 if rng.chance(0.6) else 0.0,
        gusts_kmh=rng.between(8, 95),
    )


def forecast(seeded: InitialState, place: Place, day: date) -> Conditions:
    if not 0 <= (day - seeded.today).days < FORECAST_DAYS:
        last = seeded.today + timedelta(days=FORECAST_DAYS - 1)
        raise ToolError(422, f"There are forecasts only for {seeded.today} to {last}.")
    return _conditions(seeded, place, day)


def _days(first: date, count: int) -> Iterator[date]:
    return (first + timedelta(days=offset) for offset in range(count))


class Weather(SimServer):
    """Weather for the places on the map: forecasts, warnings, past days, and who is alerted."""

    per_minute = 60

    @tool(fallback_for="maps_geocode", per_minute=20)
    def find_location(
        self, query: PlaceQuery, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[Place]:
        """Look a town up in the weather service's gazetteer, which shares the map's place ids."""
        return page(search(self[places], query, lambda each: each.name), cursor, limit)

    @tool(per_minute=30)
    def get_forecast(self, place_id: PlaceId, day: ForecastDay) -> Conditions:
        """Get the temperatures, rain and wind gusts expected at a place on one day."""
        return forecast(self.world.seeded, self[places].get(place_id), day)

    @tool(batch_of="weather_get_forecast")
    def get_forecasts(
        self,
        place_ids: Annotated[list[str], Field(max_length=50), "Up to 50 place ids."],
        day: ForecastDay,
    ) -> Forecasts:
        """Get one day's weather forecast for several places, in a single call."""
        return Forecasts(forecasts=tuple(self.get_forecast(each, day) for each in place_ids))

    @tool
    def list_warnings(
        self, place_id: PlaceId, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[WeatherWarning]:
        """List the warnings of frost, heavy rain or high wind at a place in the coming week."""
        week = (self.get_forecast(place_id, day) for day in _days(self.today, FORECAST_DAYS))
        warnings = (
            WeatherWarning(place_id=place_id, day=expected.day, hazard=hazard)
            for expected in week
            for hazard in self._hazards(expected)
        )
        return page(warnings, cursor, limit)

    @tool
    def list_history(
        self,
        place_id: PlaceId,
        first_day: date,
        last_day: date,
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[Conditions]:
        """List the weather observed at a place on each day of a period in the past year."""
        place, oldest = self[places].get(place_id), self.today - timedelta(days=_ARCHIVE_DAYS)
        if not oldest <= first_day <= last_day < self.today:
            raise ToolError(422, f"The period must run forwards, from {oldest} up to yesterday.")
        days = _days(first_day, (last_day - first_day).days + 1)
        return page((_conditions(self.world.seeded, place, day) for day in days), cursor, limit)

    @tool
    def list_watches(
        self, place_id: PlaceId, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[WeatherWatch]:
        """List which employees are alerted to which weather hazards at a place."""
        return page(self[weather_watches].of(place_id), cursor, limit)

    @tool(writes=True, read_back="weather_list_watches")
    def add_watch(self, place_id: PlaceId, employee_id: EmployeeId, hazard: Hazard) -> WeatherWatch:
        """Have an employee alerted whenever a place gets a warning of one weather hazard."""
        self[employees].get(employee_id)
        for earlier in self[weather_watches].of(place_id):
            if (earlier.employee_id, earlier.hazard) == (employee_id, hazard):
                raise ToolError(409, f"Watch {earlier.weather_watch_id} does that already.")
        return self[weather_watches].create(
            lambda key: WeatherWatch(
                weather_watch_id=key, place_id=place_id, employee_id=employee_id, hazard=hazard
            ),
            place_id,
            employee_id,
            hazard,
        )

    def _hazards(self, expected: Conditions) -> Iterator[Hazard]:
        limits = self.world.seeded.rng("weather warnings")
        most_rain_mm, most_wind_kmh = limits.between(25, 35), limits.between(70, 85)
        if expected.low_c < 0:
            yield "frost"
        if expected.rain_mm > most_rain_mm:
            yield "rain"
        if expected.gusts_kmh > most_wind_kmh:
            yield "wind"
