"""A catalogue whose deciding facts are only in its pictures."""

from complexmcp.authoring import (
    Cursor,
    Drawing,
    Image,
    Limit,
    Page,
    Plan,
    Record,
    Row,
    SimServer,
    page,
    recipe,
    table,
    tool,
)


class Gauge(Record):
    gauge_id: str
    reading: int


class Photo(Record):
    gauge_id: str
    floor: int
    photo: Image


class Photos(Record):
    photos: tuple[Image, ...]


@table("GAUGE", size=6)
def gauges(row: Row) -> Gauge:
    return Gauge(gauge_id=row.id, reading=row.between(70_000_000, 79_999_999))


def draw(reading: int) -> Image:
    drawing = Drawing(120, 30)
    drawing.text(4, 15, str(reading))
    return drawing.finish({"dial": reading})


def photograph(gauge: Gauge) -> Photo:
    return Photo(gauge_id=gauge.gauge_id, floor=3, photo=draw(gauge.reading))


class Plant(SimServer):
    """A plant's gauges."""

    @tool
    def view_gauge(self, gauge_id: str) -> Photo:
        """Photograph a gauge."""
        return photograph(self[gauges].get(gauge_id))

    @tool
    def list_gauges(self, cursor: Cursor = None, limit: Limit = 2) -> Page[Photo]:
        """List the gauges, with a photograph of each."""
        return page(map(photograph, self[gauges]), cursor, limit)

    @tool(writes=True, read_back="plant_view_gauge")
    def set_gauge(self, gauge_id: str, reading: int) -> Photo:
        """Set a gauge to a reading."""
        return photograph(self[gauges].update(gauge_id, reading=reading))

    @tool(writes=True, read_back="plant_list_gauges")
    def raise_gauges(self, gauge_ids: list[str]) -> Photos:
        """Raise several gauges by one."""
        raised = [
            self[gauges].update(it, reading=self[gauges].get(it).reading + 1) for it in gauge_ids
        ]
        return Photos(photos=tuple(draw(each.reading) for each in raised))


@recipe
def match_gauge(plan: Plan) -> str:
    """Read one gauge, and set another to match."""
    first, second = plan.rng.sample([each.gauge_id for each in plan.world[gauges]], 2)
    plan.offer("plant_list_gauges", "plant_raise_gauges")
    seen = plan.call("plant_view_gauge", gauge_id=first)
    plan.call("plant_set_gauge", gauge_id=second, reading=seen["photo"]["dial"])
    plan.answer("reading", "number", seen["photo"]["dial"])
    return f"Photograph the gauge {first}, and set the gauge {second} to its reading."
