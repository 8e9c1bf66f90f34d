"""This module defines `rate`, which finds the level at which an agent passes half of its jobs."""

import math
import os
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from complexmcp.api.progress import show_progress
from complexmcp.api.resolve import (
    AgentLike,
    ScenarioLike,
    resolve_agent,
    resolve_scenario,
    with_changes,
)
from complexmcp.api.results import Results
from complexmcp.api.running import to_int
from complexmcp.core.errors import ScenarioError
from complexmcp.core.values import Json
from complexmcp.experiments.grid import Grid, Variant
from complexmcp.experiments.sweep import build_header, check_vision
from complexmcp.experiments.sweep_warnings import ErrorCounter
from complexmcp.experiments.workers import PointRunner
from complexmcp.runner.compiled import CompiledScenario
from complexmcp.runner.runner import AgentSpec
from complexmcp.sources import job
from complexmcp.store.database import Store
from complexmcp.store.records import CASES_BY_SKILL, Key, load_row, read_level

MAX_LEVEL = 40
"""The highest level that a rating plays, unless it is told otherwise."""


@dataclass(frozen=True, slots=True)
class Rating:
    """A rating gives the level at which an agent passes half the time, with a 95% interval."""

    agent: str
    level: float | None
    """None if it lies below 1 or well above the levels played, or if no episode counted."""
    low: float
    """0 if the level may lie below 1."""
    high: float
    """Infinite if the episodes set no upper bound."""
    passed: int
    counted: int
    """The number of episodes that were scored and feasible. The rating rests on these alone."""
    results: Results = field(repr=False, compare=False)
    """All the episodes that were played."""

    def __str__(self) -> str:
        if not self.counted:
            return f"{self.agent} has no rating, since no episode was both scored and feasible."
        tally = f"It passed {self.passed} of {self.counted} episodes."
        if left_out := len(self.results) - self.counted:
            tally += f" Not counted: {left_out} unscored or infeasible."
        return f"{self.agent} {self._describe_level()} (95% interval: {self._interval}). {tally}"

    def _describe_level(self) -> str:
        if self.level is not None:
            return f"passes half the time at level {self.level:.1f}"
        if not self.low and 2 * self.passed <= self.counted:
            return "has no rating, since no level played was easy enough"
        return "has no rating, since no level played was hard enough"

    @property
    def _interval(self) -> str:
        if self.high == math.inf:
            return f"{self.low:.1f} or above" if self.low else "any level"
        return f"{self.low:.1f} to {self.high:.1f}" if self.low else f"below {self.high:.1f}"


def rate(
    scenario: ScenarioLike,
    *,
    agent: AgentLike,
    episodes: int = 40,
    out: str | os.PathLike[str] | None = None,
    max_level: int = MAX_LEVEL,
    progress: bool | None = None,
) -> Rating:
    """Find the level at which an agent passes half of a scenario's jobs.

    Each episode has a new seed, the next job, and a level chosen from the outcomes so far.

    Args:
        scenario: Its jobs are played, at any level. Its other tasks are not.
        episodes: How many to play. It stops sooner if the agent is clearly above `max_level`.
        out: A folder to store the episodes in. The same call again resumes it.
        max_level: The highest level to play.
        progress: Whether to show a progress bar. By default, in a terminal or a notebook.
    """
    from complexmcp.experiments.level_search import LevelSearch

    episodes, max_level = to_int("episodes", episodes), to_int("max_level", max_level)
    if episodes < 1:
        raise ScenarioError(f"episodes: expected 1 or more, not {episodes}")
    if not 1 <= max_level <= job.MAX_LEVEL:
        raise ScenarioError(f"max_level: expected 1 to {job.MAX_LEVEL}, not {max_level}")
    agent_spec, search = resolve_agent(agent), LevelSearch(max_level)
    player = _JobPlayer(resolve_scenario(scenario), agent_spec, out)
    outcomes: list[bool] = []
    level = 1
    with show_progress(episodes, progress) as advance:
        for seed in range(episodes):
            row = player.play(seed, level)
            advance(1)
            played = read_level(row["tier"])
            if row["feasible"] and row["success"] is not None:
                outcomes.append(row["success"])
                search.record(played, passed=row["success"])
            if search.is_above_range():
                break
            # Faults that block one level tend to block those above it, where nothing is learnt.
            level = search.choose_level() if row["feasible"] else max(1, played - 1)
    for warning in player.errors.describe():
        warnings.warn(warning, stacklevel=2)
    results = Results(player.store, player.played.__contains__)
    return Rating(agent_spec.label, *search.estimate(), sum(outcomes), len(outcomes), results)


class _JobPlayer:
    """The player runs a scenario's jobs at any level, and stores them as a sweep over `tasks`."""

    def __init__(
        self, compiled: CompiledScenario, agent_spec: AgentSpec, out: str | os.PathLike[str] | None
    ) -> None:
        names = (each.job for each in compiled.scenario.tasks if isinstance(each, job.JobEntry))
        self._jobs = list(dict.fromkeys(names))
        if not self._jobs:
            raise ScenarioError(
                f"{compiled.origin}: it has no job, and only jobs have levels to rate an agent by; "
                "use the scenario frontier, or add {job: NAME} to its tasks"
            )
        self._compiled, self._agent_spec = compiled, agent_spec
        (easiest,) = self._make_grid(0, 1).variants
        check_vision(easiest.compiled, [agent_spec], range(len(self._jobs)))
        self.played: set[Key] = set()
        self.errors = ErrorCounter()
        self.store = Store(None if out is None else Path(out).expanduser())
        self.store.begin(build_header(self._make_grid(0, 1), compiled.scenario))
        self._stored = self._find_stored()

    def play(self, seed: int, level: int) -> dict[str, Json]:
        """Return the row of this seed's episode. A stored one stands, whatever its level."""
        if seed in self._stored:
            key, row = self._stored[seed]
            if self.store.has(key):
                self.played.add(key)
                return row
            level = read_level(row["tier"])
        grid = self._make_grid(seed, level)
        self.store.begin(build_header(grid, self._compiled.scenario))
        (record,) = (each for batch in PointRunner(grid, 0, 1).run(grid) for each in batch)
        self.store.add([record])
        self.errors.add([record])
        self.played.add(record.key)
        return load_row(record.row_json)

    def _make_grid(self, seed: int, level: int) -> Grid:
        values = {"tasks": [{"job": name, "level": level} for name in self._jobs]}
        variant = Variant(values, with_changes(self._compiled, values))
        return Grid([variant], [seed], [None], [self._agent_spec], 1, {})

    def _find_stored(self) -> dict[int, tuple[Key, dict[str, Json]]]:
        """Return, by seed, the first stored episode that a rating of this agent could have run."""
        found: dict[int, tuple[Key, dict[str, Json]]] = {}
        for _, key, row in (each for page in self.store.pages() for each in page):
            is_own = row["agent"] == self._agent_spec.label and CASES_BY_SKILL in row
            if is_own and key.seed not in found:
                grid = self._make_grid(key.seed, read_level(row["tier"]))
                if key in map(grid.key, grid):
                    found[key.seed] = key, row
        return found
