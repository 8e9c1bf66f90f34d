"""A scenario's tools, standing in for a real server."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar

from complexmcp.clock.relay import EpisodeOver
from complexmcp.episode.door import open_door
from complexmcp.episode.setup import Setup
from complexmcp.errors import InfraError
from complexmcp.llm.compat.config import Preferences
from complexmcp.llm.compat.targets import Target
from complexmcp.tool_spec import ToolResult, ToolSpec
from complexmcp.values import Json
from complexmcp.wire.connection import ServerFailure

T = TypeVar("T")


def simulated_target(setup: Setup, seed: int, preferences: Preferences, *, real: bool) -> Target:
    """Unless there are other queries, its query is the seed's task."""
    task = setup.stage(seed, setup.scenario.tools).task
    queries = preferences.queries or (task.description,)
    return Target(
        setup.scenario.name,
        partial(SimulatedServer, setup, seed, real=real),
        Preferences(preferences.transformations, queries, preferences.debug),
    )


class SimulatedServer:
    """One episode, which is not scored. On the `real` clock, its latencies are waited out."""

    prefix = ""

    def __init__(self, setup: Setup, seed: int, *, real: bool) -> None:
        self.name = setup.scenario.name
        self.on_change: Callable[[list[Json]], object] = lambda _: None
        self.tools: list[Json] = []
        self.failure: ServerFailure | None = None
        try:
            self._door, self._ended = open_door(setup, seed, None, label="chat", real=real)
        except InfraError as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise ServerFailure(f'Scenario "{self.name}" could not start: {cause}') from None
        self._relisting = self.refresh()
        self._door.on_change = self._note_change

    def __enter__(self) -> Self:
        self._relisting.result()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, tool: str, arguments: Mapping[str, Any]) -> Future[Json]:
        return self._then(self._door.call(tool, arguments), _as_on_the_wire)

    def refresh(self) -> Future[list[Json]]:
        return self._then(self._door.list_tools(), self._keep)

    def catch_up(self) -> None:
        """As with a real server, a change that is not announced goes unnoticed."""
        wait([self._relisting])

    def close(self) -> None:
        self._door.leave()
        wait([self._ended])

    def _note_change(self, _change: object) -> None:
        self._relisting = self.refresh()

    def _keep(self, specs: list[ToolSpec]) -> list[Json]:
        self.tools = [
            {
                "name": spec.name,
                "description": spec.description,
                "inputSchema": spec.input_schema,
                "annotations": {"readOnlyHint": spec.read_only},
            }
            for spec in specs
        ]
        return self.tools

    def _then(self, asked: Future[T], convert: Callable[[T], Json]) -> Future[Json]:
        converted: Future[Json] = Future()

        def pass_on(_: object) -> None:
            with suppress(InvalidStateError):
                try:
                    converted.set_result(convert(asked.result()))
                except EpisodeOver:
                    problem = "has ended at one of its limits; raise limits.calls or limits.time_s"
                    self.failure = ServerFailure(f'Scenario "{self.name}" {problem}')
                    converted.set_exception(self.failure)
                except Exception as error:
                    converted.set_exception(error)

        asked.add_done_callback(pass_on)
        return converted


def _as_on_the_wire(result: ToolResult) -> Json:
    return {"content": [{"type": "text", "text": result.text}], "isError": result.is_error}
