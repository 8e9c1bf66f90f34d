"""A scenario made ready to run: checked against the catalogue, with all that its seeds share."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cache, cached_property, lru_cache, partial

from complexmcp.episode.stage import Stage
from complexmcp.episode.yardsticks import SeedYardsticks
from complexmcp.errors import ScenarioError
from complexmcp.faults.aiming import aim
from complexmcp.registry.lineup import Lineup
from complexmcp.scenario.fingerprint import fingerprint_of
from complexmcp.scenario.model import Scenario
from complexmcp.scenario.rule import Rule
from complexmcp.scenario.section import unknown
from complexmcp.servers.pools import pools_for
from complexmcp.servers.toolbox import Toolbox
from complexmcp.tasks.catalogue import CACHED_SEEDS, Catalogue, extended, installed, seeded_world
from complexmcp.tasks.task import Task

ENGINE_VERSION = 1
"""Goes up with any change to the faults, the generator or the scoring that can change a result."""


@contextmanager
def errors_from(origin: str) -> Iterator[None]:
    """Name the file in any `ScenarioError`."""
    try:
        yield
    except ScenarioError as error:
        raise ScenarioError(f"{origin}: {error}") from error.__cause__


class Setup:
    """`origin` names the scenario in errors, and `arguments` name it on a command line."""

    def __init__(
        self, scenario: Scenario, catalogue: Catalogue, origin: str, arguments: tuple[str, ...]
    ) -> None:
        self.scenario = scenario
        self.catalogue = catalogue
        self.origin = origin
        self.arguments = arguments
        with errors_from(origin):
            for place, name in enumerate(scenario.tasks):
                if isinstance(name, str) and name not in catalogue.recipes:
                    raise ScenarioError(
                        f"tasks[{place}]: {unknown('task', name, catalogue.recipes)}"
                    )
            pools_for(scenario.locale)
            self._toolbox = _toolbox_for(scenario.faults, catalogue.toolbox)
            self._aims_at = cache(partial(aim, scenario.faults, tables=catalogue.tables))
            self._aims_at(self._toolbox)
        self.stage = lru_cache(maxsize=CACHED_SEEDS, typed=True)(self._stage)
        self.yardsticks = lru_cache(maxsize=CACHED_SEEDS)(self._yardsticks)

    def __reduce__(self) -> tuple[object, ...]:
        """Another process loads the catalogue for itself."""
        return _rebuilt, (self.scenario, self.origin, self.arguments, self.fingerprint)

    @cached_property
    def fingerprint(self) -> str:
        """The same for two scenarios only if they set the same episodes and score them alike."""
        return fingerprint_of(self.scenario, self.catalogue.fingerprint, ENGINE_VERSION)

    def task(self, seed: int) -> Task:
        tasks = self.scenario.tasks
        return self.catalogue.task(tasks[seed % len(tasks)], seed, self.scenario.locale)

    def _stage(self, seed: int, tools: int | None) -> Stage:
        """With None for `tools`, only the task's own are listed."""
        with errors_from(self.origin):
            task = self.task(seed)
            lineup = Lineup(self._toolbox, task.tools, tools, seed, self.scenario.twin_share)
        seeded = seeded_world(seed, self.scenario.locale)
        return Stage(self.scenario, self._aims_at(lineup.toolbox), seeded, task, lineup)

    def _yardsticks(self, seed: int) -> SeedYardsticks:
        return SeedYardsticks(self.stage(seed, None))


@lru_cache(maxsize=128)
def _rebuilt(
    scenario: Scenario, origin: str, arguments: tuple[str, ...], fingerprint: str
) -> Setup:
    catalogue = extended(scenario.catalogues) if scenario.catalogues else installed()
    setup = Setup(scenario, catalogue, origin, arguments)
    if setup.fingerprint != fingerprint:
        raise ScenarioError(f"{origin}: a worker has another version of ComplexMCP or a catalogue")
    return setup


def _toolbox_for(rules: Sequence[Rule], originals: Toolbox) -> Toolbox:
    """Unless a rule names twins, rules are checked, and spellings suggested, among originals."""

    def unmatched(toolbox: Toolbox) -> int:
        return sum(
            _misses(rule.tools, toolbox.tools) + _misses(rule.servers, toolbox.servers)
            for rule in rules
        )

    missed = unmatched(originals)
    names_twins = missed and unmatched(originals.with_twins) < missed
    return originals.with_twins if names_twins else originals


def _misses(globs: Sequence[str] | None, names: Collection[str]) -> int:
    return sum(not any(fnmatchcase(name, glob) for name in names) for glob in globs or ())
