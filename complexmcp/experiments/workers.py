from collections.abc import Iterable, Iterator
from typing import Any

from complexmcp.experiments.grid import Grid, Point
from complexmcp.store.rows import Record


def run_points(
    grid: Grid, points: Iterable[Point], workers: Any, concurrency: int | None
) -> Iterator[list[Record]]:
    for point in points:
        yield [grid.run(point)]
