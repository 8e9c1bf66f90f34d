"""This package runs a sweep's episodes in this process, in worker processes, or on Dask."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from numbers import Integral
from typing import TYPE_CHECKING, Any

from complexmcp.core.errors import ScenarioError
from complexmcp.experiments.grid import Grid, GridPoint
from complexmcp.experiments.workers.threads import run_in_process
from complexmcp.store.records import StoredEpisode

if TYPE_CHECKING:
    from complexmcp.experiments.workers.job import WorkerJob


class PointRunner:
    """The runner runs a grid's points. Workers keep the grid from one batch to the next."""

    def __init__(self, grid: Grid, workers: Any, concurrency: int | None) -> None:
        self._grid, self._workers = grid, workers
        self._limits = [_concurrency_of(each.factory, concurrency) for each in grid.agent_specs]
        self._on_dask = isinstance(workers, str) or hasattr(workers, "scheduler_info")
        if not (self._on_dask or workers is None or _is_count(workers, least=0)):
            expected = "a number from 0, or a Dask client or address"
            raise ScenarioError(f"workers: expected {expected}, not {workers!r}")

    def run(self, points: Iterable[GridPoint]) -> Iterator[list[StoredEpisode]]:
        """Yield records as they finish, in no fixed order. `points` is read only as needed."""
        points = iter(points)
        if (first := next(points, None)) is None:
            return
        points = chain([first], points)
        if self._workers == 0:
            yield from run_in_process(self._grid, points, self._limits)
            return

        from loky import cpu_count  # type: ignore[import-untyped]

        from complexmcp.experiments.workers.pool import ProcessPool, run_on_dask

        if self._on_dask:
            batches = run_on_dask(self._job, points, self._workers)
        else:
            batches = ProcessPool(self._job, points, self._workers or cpu_count()).run()
        for batch in batches:
            yield [
                each if isinstance(each, StoredEpisode) else self._grid.record_crash(*each)
                for each in batch
            ]

    @cached_property
    def _job(self) -> "WorkerJob":
        from complexmcp.experiments.workers.job import pack

        return pack(self._grid, self._limits)


def _concurrency_of(factory: object, given: int | None) -> int:
    limit: Any = getattr(factory, "concurrency", 1) if given is None else given
    if not _is_count(limit, least=1):
        raise ScenarioError(f"concurrency: expected a whole number from 1, not {limit!r}")
    return int(limit)


def _is_count(value: object, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least
