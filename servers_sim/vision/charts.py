"""This module draws bar charts, line charts and dashboards, with every value on a gridline."""

from typing import Literal

from complexmcp.authoring import Drawing, Image, InitialState, Record, Rng, Row, table
from servers_sim.monitoring.fleet import services
from servers_sim.vision.paperwork import SCANS_PER_BATCH, share_of_products

ChartKind = Literal["bars", "lines", "dashboard"]

_KINDS: tuple[ChartKind, ...] = ("bars", "lines", "dashboard")
_WIDTH, _HEIGHT = 860, 540
_LEFT, _RIGHT, _TOP, _BOTTOM = 90, 810, 100, 460
_LEVELS = 10
_GRID = "#c9ced4"
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#8e44ad")
_RED, _AMBER, _GREEN = "#d21f1f", "#f7cf3d", "#2e8b4f"
_GAUGES = ("Open sessions", "Pending jobs", "Retries per hour", "Locked rows")


class Chart(Record):
    chart_id: str
    kind: ChartKind
    troubled: str
    """The service that is over the limit or red, if it shows services. No two charts share one."""


@table("CHRT", size=2 * len(_KINDS))
def charts(row: Row) -> Chart:
    troubled = row.other(services, row.distinct(range(services.size))).name
    return Chart(chart_id=row.id, kind=_KINDS[row.index % len(_KINDS)], troubled=troubled)


def draw_chart(chart: Chart, seeded: InitialState) -> Image:
    rng = seeded.rng("chart", chart.chart_id)
    drawing = Drawing(_WIDTH, _HEIGHT, rng.pick(("#ffffff", "#f7f8fa", "#fdfbf5")))
    if chart.kind == "bars":
        goods = share_of_products(seeded, SCANS_PER_BATCH)
        return _draw_bars(drawing, [product.name for product in goods], rng)
    names = [each.name for at in range(services.size) if (each := seeded[services].at(at))]
    draw = _draw_lines if chart.kind == "lines" else _draw_dashboard
    return draw(drawing, names, chart.troubled, rng)


def _draw_bars(drawing: Drawing, names: list[str], rng: Rng) -> Image:
    """Draw bars of which one is at least a gridline longer than every other."""
    names, step = rng.sample(names, rng.between(5, 7)), rng.pick((5, 10, 20, 25, 50))
    best, highest = rng.pick(names), rng.between(5, _LEVELS)
    levels = {name: highest if name == best else rng.between(1, highest - 1) for name in names}
    _draw_title(drawing, "Units sold last week")
    draw = rng.pick((_draw_upright_bars, _draw_sideways_bars))
    draw(drawing, levels, step, rng.pick(_COLOURS))
    return drawing.finish({"bars": [{"name": n, "units": at * step} for n, at in levels.items()]})


def _draw_upright_bars(drawing: Drawing, levels: dict[str, int], step: int, colour: str) -> None:
    _draw_gridlines(drawing, step)
    slot = (_RIGHT - _LEFT) / len(levels)
    for place, (name, level) in enumerate(levels.items()):
        x, top = _LEFT + slot * (place + 0.5), _height_of(level)
        drawing.rect(x - slot * 0.3, top, slot * 0.6, _BOTTOM - top, fill=colour)
        for line, word in enumerate(name.split()):
            drawing.text(x, _BOTTOM + 20 + 20 * line, word, size=16, align="centre")


def _draw_sideways_bars(drawing: Drawing, levels: dict[str, int], step: int, colour: str) -> None:
    left = 190
    unit, slot = (_RIGHT - left) / _LEVELS, (_BOTTOM - _TOP) / len(levels)
    for level in range(_LEVELS + 1):
        x = left + unit * level
        drawing.line([(x, _TOP - 8), (x, _BOTTOM + 8)], _GRID)
        for y in (_TOP - 20, _BOTTOM + 22):
            drawing.text(x, y, str(level * step), size=15, align="centre")
    for place, (name, level) in enumerate(levels.items()):
        middle = _TOP + slot * (place + 0.5)
        drawing.rect(left, middle - slot * 0.3, unit * level, slot * 0.6, fill=colour)
        drawing.text(left - 12, middle, name, size=16, align="right")


def _draw_lines(drawing: Drawing, names: list[str], troubled: str, rng: Rng) -> Image:
    """Draw lines of which one crosses the limit. No two points meet, and none is on the limit."""
    others = rng.sample([name for name in names if name != troubled], rng.between(2, 3))
    names, step = rng.sample([troubled, *others], len(others) + 1), rng.pick((10, 20, 50, 100))
    limit, first_hour, hours = rng.between(6, 7), rng.between(1, 13), 9
    readings = [rng.sample(range(1, limit), len(names)) for _ in range(hours)]
    over, start, peak = names.index(troubled), rng.between(1, 6), rng.between(limit + 2, _LEVELS)
    for hour, level in enumerate(rng.sample((peak, rng.between(limit + 1, peak - 1)), 2), start):
        readings[hour][over] = level
    _draw_title(drawing, "Messages waiting, by hour")
    _draw_gridlines(drawing, step)
    xs = [_LEFT + (_RIGHT - _LEFT) * (hour + 0.5) / hours for hour in range(hours)]
    for hour, x in enumerate(xs, first_hour):
        drawing.line([(x, _TOP), (x, _BOTTOM + 6)], _GRID)
        drawing.text(x, _BOTTOM + 22, f"{hour:02}:00", size=15, align="centre")
    for x in range(_LEFT, _RIGHT, 20):
        drawing.line([(x, _height_of(limit)), (x + 12, _height_of(limit))], _RED, 3)
    drawing.text(_RIGHT - 2, _height_of(limit) - 14, "limit", size=15, colour=_RED, align="right")
    legend_y = rng.pick((72, 516))
    for place, colour in enumerate(rng.sample(_COLOURS, len(names))):
        points = [(x, _height_of(levels[place])) for x, levels in zip(xs, readings, strict=True)]
        drawing.line(points, colour, 3)
        for x, y in points:
            drawing.ellipse(x - 6, y - 6, 12, 12, fill=colour)
        drawing.rect(_LEFT + 180 * place, legend_y - 7, 28, 14, fill=colour)
        drawing.text(_LEFT + 180 * place + 36, legend_y, names[place], size=16)
    return drawing.finish({"over_limit": troubled, "peak": peak * step})


def _draw_dashboard(drawing: Drawing, names: list[str], red: str, rng: Rng) -> Image:
    """Draw a tile for each service. Only its colour tells the one red tile from the others."""
    names, columns, radius = rng.sample(names, len(names)), rng.pick((2, 3, 4)), rng.pick((0, 12))
    readings = rng.sample(range(12, 990), len(names))
    width, height = 800 / columns, 440 / -(-len(names) // columns)
    _draw_title(drawing, "Service health")
    for place, (name, reading) in enumerate(zip(names, readings, strict=True)):
        fill = _RED if name == red else rng.pick((_GREEN, _GREEN, _AMBER))
        ink = "#000000" if fill == _AMBER else "#ffffff"
        x, y = 30 + width * (place % columns + 0.5), 76 + height * (place // columns + 0.5)
        left, top = x - width / 2 + 6, y - height / 2 + 6
        drawing.rect(left, top, width - 12, height - 12, fill=fill, radius=radius)
        drawing.text(x, y - 31, name, size=18, colour=ink, font="bold", align="centre")
        drawing.text(x, y + 1, str(reading), size=30, colour=ink, align="centre")
        drawing.text(x, y + 31, rng.pick(_GAUGES), size=14, colour=ink, align="centre")
    return drawing.finish({"red": red, "reading": readings[names.index(red)]})


def _draw_title(drawing: Drawing, title: str) -> None:
    drawing.text(36, 36, title, size=22, font="bold")


def _draw_gridlines(drawing: Drawing, step: int) -> None:
    for level in range(_LEVELS + 1):
        y = _height_of(level)
        drawing.line([(_LEFT - 6, y), (_RIGHT + 4, y)], _GRID if level else "#000000")
        drawing.text(_LEFT - 12, y, str(level * step), size=15, align="right")
        drawing.text(_RIGHT + 8, y, str(level * step), size=15)


def _height_of(level: int) -> float:
    return _BOTTOM - (_BOTTOM - _TOP) * level / _LEVELS
