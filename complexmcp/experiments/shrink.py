"""Reduces the faults of a failed episode to the fewest that still break its agent."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from complexmcp.episode.entrant import Entrant
from complexmcp.episode.episode import Episode
from complexmcp.episode.running import run_episode
from complexmcp.episode.setup import Setup
from complexmcp.errors import InfraError, ScenarioError
from complexmcp.experiments.fault_script import RuleData, merged, narrower, strikes, written
from complexmcp.experiments.reenactment import Reenactment
from complexmcp.faults.fault import Fault
from complexmcp.scenario.model import as_data
from complexmcp.scenario.reading import from_data, overridden
from complexmcp.scenario.rule import rule_of_its_kind
from complexmcp.values import canonical

T = TypeVar("T")

BUDGET = 200
_FLAKY_TRIES = 3


@dataclass(frozen=True, slots=True)
class Shrunk:
    episode: Episode
    """A failure under the shrunk scenario."""
    struck: int
    """How many faults struck before shrinking."""
    left: int
    runs: int
    caveats: tuple[str, ...]
    """Why it may not be minimal, or may not fail every time."""


class _OutOfRuns(Exception):
    pass


def fails(episode: Episode) -> bool:
    """An episode that is not scored tells nothing either way, so it stops the search."""
    if episode.ended_by == "infra_error":
        cause = (episode.error or "").strip().rpartition("\n")[2]
        raise InfraError(f"seed {episode.seed} ended in an infra_error: {cause}")
    return not episode.metrics.success


def with_faults(setup: Setup, rules: Sequence[RuleData]) -> Setup:
    scenario = overridden(setup.scenario, {"faults": list(rules)})
    return setup.with_scenario(scenario, (canonical(as_data(scenario)),))


def minimise(items: list[T], holds: Callable[[list[T]], bool]) -> list[T]:
    """Delta debugging: a sublist that holds, and that no longer does without any one item."""
    size = len(items)
    while size := min(size, len(items)):
        for start in reversed(range(0, len(items), size)):
            if holds(rest := items[:start] + items[start + size :]):
                items = rest
                break
        else:
            size = (size + 1) // 2 if size > 1 else 0
    return items


def shrink(setup: Setup, episode: Episode, entrant: Entrant, budget: int) -> Shrunk:
    if budget < 1:
        raise ScenarioError(f"budget: expected at least 1 run, not {budget}")
    if episode.ended_by == "infra_error" or episode.metrics.success:
        how = "succeeded" if episode.metrics.success else "ended in an infra_error"
        raise ScenarioError(f"there is no failure to shrink: seed {episode.seed} {how}")
    return _Search(setup, episode, entrant, budget).run()


class _Search:
    """`_best` is the latest failure, and `_rules` are its faults. Each is simpler than the last."""

    def __init__(self, setup: Setup, episode: Episode, entrant: Entrant, budget: int) -> None:
        place, imported = setup.turns[episode.seed % len(setup.turns)]
        entry = as_data(setup.scenario, secrets=True)["tasks"][place]
        alone = as_data(setup.scenario, secrets=True) | {
            "name": f"{setup.scenario.name.removesuffix('-shrunk')}-shrunk",
            "description": "",
            "version": None,
            "tasks": [entry | {"ids": [imported.task.name]} if imported else entry],
            "tools": episode.tools,
        }
        self._setup = setup.with_scenario(from_data(alone), ())
        self._original = self._best = episode
        self._entrant, self._budget = entrant, budget
        self._rules: list[RuleData] = []
        self._harmless: set[str] = set()
        self._runs, self._flaky = 0, False

    def run(self) -> Shrunk:
        original, caveats = self._original, []
        with suppress(_OutOfRuns):
            self._breaks([*map(written, original.scenario.faults)], expected=original.digest)
        if self._best is original:
            raise ScenarioError(
                f"{self._entrant.label} did not fail again on seed {original.seed} in "
                f"{self._runs} runs; it is flaky, or it is not the agent that played the episode"
            )
        script = strikes(self._played())
        try:
            if not self._breaks([]):
                self._breaks(script)  # If they miss the failure, the rules themselves are shrunk.
                minimise(self._rules, self._breaks)
                while self._narrow():
                    minimise(self._rules, self._breaks)
        except _OutOfRuns:
            caveats.append(f"The budget of {self._budget} runs ran out, so fewer faults may do.")
        if self._flaky:
            caveats.append("The agent does not repeat itself, so it may not fail on every run.")
        return Shrunk(self._best, len(script), len(self._rules), self._runs, tuple(caveats))

    def _narrow(self) -> bool:
        """Whether some window could give way to a rule that selects less."""
        rules, played = self._rules, self._played()
        for place, rule in enumerate(rules):
            fault = rule_of_its_kind(rule)
            assert isinstance(fault, Fault)
            for other in narrower(rule, fault, played):
                if other != rule and self._breaks([*rules[:place], other, *rules[place + 1 :]]):
                    return True
        return False

    def _played(self) -> Reenactment:
        best = self._best
        setup = with_faults(self._setup, merged(self._rules))
        return Reenactment(setup.stage_of(best.events, best.seed, best.tools), best.events)

    def _breaks(self, rules: list[RuleData], expected: str | None = None) -> bool:
        """Whether the agent fails under these rules, which must leave a feasible task feasible."""
        key, seed = canonical(plan := merged(rules)), self._original.seed
        if key in self._harmless:
            return False
        try:
            setup = with_faults(self._setup, plan)
        except ScenarioError:  # Such as a rule that waits for one that is gone.
            return False
        if self._original.feasible and not setup.yardsticks(seed).proof.feasible:
            return False
        for _ in range(_FLAKY_TRIES):
            if self._runs == self._budget:
                raise _OutOfRuns
            self._runs += 1
            episode = run_episode(setup, self._entrant, seed, None, {})
            self._flaky |= expected not in (None, episode.digest)
            if fails(episode):
                self._best, self._rules = episode, rules
                return True
            if not self._flaky:
                break
        self._harmless.add(key)
        return False
