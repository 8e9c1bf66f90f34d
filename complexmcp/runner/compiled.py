"""A compiled scenario has been checked against its catalogue, and caches what its seeds share."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache, partial
from typing import Any, TypeAlias

from complexmcp.backends.recording import Recordings
from complexmcp.backends.saved_tools import SavedTools
from complexmcp.core.caching import CACHED_SEEDS, cache_by_seed
from complexmcp.core.errors import FatalConfigError, ScenarioError, errors_from
from complexmcp.runner.on_systems import allow_for_register, set_on_systems
from complexmcp.runner.reference import SeedReference
from complexmcp.runner.series import check_series, find_series
from complexmcp.runner.source import SourceContext, TaskSource
from complexmcp.runner.with_quirks import EpisodeQuirks, allow_time
from complexmcp.scenario.mcp_servers import list_recorded
from complexmcp.scenario.model import Rule, Scenario, fingerprint_of
from complexmcp.sim.distractor_mix import MixedSelection
from complexmcp.sim.injector import bind_rules
from complexmcp.sim.simulation import EpisodeConfig
from complexmcp.sim.tool_list import RandomSelection, ToolSelection
from complexmcp.tasks.catalogue import Catalogue, load_extended, load_installed
from complexmcp.tasks.task import Task
from complexmcp.world.systems import split_into_systems
from complexmcp.world.tables import load_pools
from complexmcp.world.toolbox import Toolbox
from complexmcp.world.tools import Tool

ENGINE_VERSION = 2
"""Goes up with any change to the faults, the generator or the scoring that can change a result."""

TaskCycle: TypeAlias = tuple[tuple[int, TaskSource[Any]], ...]
"""The sources that seeds take in turn, each with the place of its entry in `tasks`."""


class CompiledScenario:
    """A compiled scenario gives the task, the config and the scoring reference for any seed.

    `origin` names the scenario in errors, and `arguments` name it on a command line.
    """

    def __init__(
        self,
        scenario: Scenario,
        catalogue: Catalogue,
        origin: str,
        arguments: tuple[str, ...],
        allow_foreign_code: bool = False,
        task_cycle: TaskCycle = (),
    ) -> None:
        self.scenario = scenario
        self.catalogue = catalogue
        self.origin = origin
        self.arguments = arguments
        self.allow_foreign_code = allow_foreign_code
        self._episode = scenario.campaign.episode if scenario.campaign else 0
        self._context = SourceContext(scenario, catalogue, allow_foreign_code)
        with errors_from(origin):
            self.task_cycle = task_cycle or tuple(self._open_sources())
            self.sources = [source for _, source in self.task_cycle]
            if scenario.campaign:
                check_series(scenario.campaign, self.task_cycle)
            self.has_custom_tasks = any(each.is_custom for each in self.sources)
            self.has_mcp_servers = self.has_custom_tasks or any(
                [scenario.mcp_servers, *(s.mcp_servers for s in self.sources)]
            )
            self.recordings = self._read_recordings()
            self._saved = SavedTools(scenario.distractors) if scenario.distractors else None
            load_pools(scenario.locale)
            self._faults = catalogue.load_rules(scenario.faults)
            self._toolbox = self._widen(catalogue.toolbox, 0, ())
            # With real servers, the rules are checked only once those have listed their tools.
            has_own_tools = any(each.has_own_tools for each in self.sources)
            complete = not (self.has_mcp_servers or has_own_tools)
            bind = partial(bind_rules, self._faults, complete=complete)
            self._rules_for = lru_cache(maxsize=CACHED_SEEDS)(
                partial(bind, tables=catalogue.tables)
            )
            self._rules_for(self._toolbox)
            if has_own_tools and not self.has_mcp_servers:
                self._check_rules_with_own_tools()
        self.config = cache_by_seed(self._config)
        self._on_systems = lru_cache(maxsize=CACHED_SEEDS)(self._set_on_systems)
        self._quirks = lru_cache(maxsize=CACHED_SEEDS)(self._draw_quirks)
        self._timed = lru_cache(maxsize=CACHED_SEEDS)(self._allow_time)
        self.reference = cache_by_seed(self._reference)

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle all but the catalogue, which the other process loads for itself."""
        named = self.scenario, self.origin, self.arguments
        return _recompile, (*named, self.allow_foreign_code, self.task_cycle, self.fingerprint)

    def with_scenario(self, scenario: Scenario, arguments: tuple[str, ...]) -> "CompiledScenario":
        """Compile another scenario against the same catalogue."""
        return CompiledScenario(
            scenario, self.catalogue, self.origin, arguments, self.allow_foreign_code
        )

    @cached_property
    def has_foreign_code(self) -> bool:
        return any(source.is_foreign for source in self.sources)

    @property
    def permissions(self) -> tuple[str, ...]:
        """Return the flags that a command line needs besides `arguments`."""
        return (
            ("--allow-foreign-code",) if self.has_foreign_code and self.allow_foreign_code else ()
        )

    @cached_property
    def content_fingerprint(self) -> str:
        """Return a hash of what the scenario only names: its catalogues and its files."""
        files: list[Any] = [
            *self.sources,
            *self.recordings.values(),
            *([self._saved] if self._saved else []),
        ]
        return "".join([self.catalogue.fingerprint, *(each.revision for each in files)])

    @cached_property
    def fingerprint(self) -> str:
        """Return a hash that two scenarios share only if they set and score episodes alike."""
        return fingerprint_of(self.scenario, self.content_fingerprint, ENGINE_VERSION)

    def check_needs(self) -> None:
        """Refuse to run if any task lacks something on this machine. A replay needs none of it."""
        if self._unmet_needs:
            (name, missing), others = self._unmet_needs[0], len(self._unmet_needs) - 1
            more = f". Of the other tasks, {others} cannot run either; choose with ids"
            raise FatalConfigError(
                f"{self.origin}: task {name} cannot run without {'; '.join(missing)}"
                + (more if others else "")
            )

    def turn(self, seed: int) -> int:
        """Return the place in `sources` of the one that makes this seed's task."""
        return (seed + self._episode) % len(self.sources)

    def source(self, seed: int) -> TaskSource[Any]:
        return self.sources[self.turn(seed)]

    def plain_task(self, seed: int, episode: int) -> Task:
        """Return the task of any episode of a seed's campaign, with no quirks, systems or cuts."""
        seeded, task = find_series(seed, self.sources, self._context)[episode]
        source = self.sources[(seed + episode) % len(self.sources)]
        return task or source.make_task(seed, replace(self._context, seeded=seeded))

    def task(self, seed: int) -> Task:
        return self._task_and_toolbox(seed)[0]

    def described_task(self, seed: int) -> Task:
        """Return the task with its description, for which a custom task is set up and torn down."""
        task, source = self.task(seed), self.source(seed)
        with source.start(seed, self.scenario) as live:
            return replace(task, description=live.description) if live else task

    def config_with(
        self, external: Mapping[str, Tool], seed: int, tools: int | None
    ) -> EpisodeConfig:
        """Return a config of one episode's own, which lists other backends' tools too."""
        plain, tables = self.config(seed, None), self.catalogue.tables
        simulated = plain.task.simulated_tools
        needed = [plain.selection.toolbox.tools[name].plain_name for name in simulated]
        with errors_from(self.origin):
            joined = self.catalogue.toolbox.with_external(external, needed)
            own = self.source(seed).make_tools(seed, self._context_for(seed))
            toolbox = self._widen(joined, seed, needed).with_own(own)
            selection = self._select(toolbox, [*simulated, *external], tools, seed)
            # A rule may name the functions of another task.
            differ = self.has_custom_tasks or any(each.has_own_tools for each in self.sources)
            complete = not differ or len(self.sources) == 1
            rules = bind_rules(self._faults, selection.toolbox, tables, complete=complete)
        return replace(plain, rules=rules, selection=selection)

    def _config(self, seed: int, tools: int | None) -> EpisodeConfig:
        """Return the config with this many tools or, for None, with only the task's own."""
        with errors_from(self.origin):
            return self._configure(*self._task_and_toolbox(seed), seed, tools)

    def _configure(
        self, task: Task, toolbox: Toolbox, seed: int, tools: int | None
    ) -> EpisodeConfig:
        scenario = self.scenario
        selection = self._select(toolbox, task.simulated_tools, tools, seed)
        # Systems have the same names on every seed, so their rules need binding only once.
        is_shared = not (scenario.twin_labels or self.source(seed).has_own_tools)
        rules = self._rules_for(self._toolbox if is_shared else selection.toolbox)
        if scenario.campaign:
            rules = (*self._quirks(seed).bind(toolbox), *rules)
        context = self._context_for(seed)
        seeded = context.initial_state(seed)
        config = EpisodeConfig(scenario, rules, seeded, task, selection, self.catalogue.tables)
        return self.source(seed).configure(config, context)

    def _context_for(self, seed: int) -> SourceContext:
        if not self.scenario.campaign:
            return self._context
        seeded, _ = find_series(seed, self.sources, self._context)[self._episode]
        return replace(self._context, seeded=seeded)

    def _make_task(self, seed: int) -> Task:
        source = self.source(seed)
        if not self.scenario.campaign:
            return source.make_task(seed, self._context)
        if source.whole is source:
            task = self.plain_task(seed, self._episode)
        else:
            task = source.make_task(seed, self._context_for(seed))
        return self._quirks(seed).set_task(task)

    def _draw_quirks(self, seed: int) -> EpisodeQuirks:
        series, toolbox = find_series(seed, self.sources, self._context), self.catalogue.toolbox
        return EpisodeQuirks(self.scenario, seed, series, toolbox, self.has_mcp_servers)

    def _task_and_toolbox(self, seed: int) -> tuple[Task, Toolbox]:
        has_quirks = self.scenario.campaign and self._quirks(seed).faults
        return self._timed(seed) if has_quirks else self._set_task(seed)

    def _allow_time(self, seed: int) -> tuple[Task, Toolbox]:
        task, toolbox = self._set_task(seed)
        return allow_time(self._configure(task, toolbox, seed, None)), toolbox

    def _set_task(self, seed: int) -> tuple[Task, Toolbox]:
        if self.scenario.twin_labels:
            source, context = self.source(seed), self._context_for(seed)
            toolbox = self._toolbox.with_own(source.make_tools(seed, context))
            return self._make_task(seed), toolbox
        return self._on_systems(seed)

    def _set_on_systems(self, seed: int) -> tuple[Task, Toolbox]:
        source = self.source(seed)
        plain = self._make_task(seed)
        toolbox = split_into_systems(self.catalogue.toolbox, seed, plain.simulated_tools)
        toolbox = toolbox.with_own(source.make_tools(seed, self._context_for(seed)))
        task = set_on_systems(plain, toolbox)
        if task.job or task.process:
            task = allow_for_register(self._configure(task, toolbox, seed, None))
        return task, toolbox

    def _check_rules_with_own_tools(self) -> None:
        """Refuse a rule that fits neither the catalogue nor the tools that the tasks bring."""
        toolbox, tables = self._toolbox, self.catalogue.tables
        try:
            bind_rules(self._faults, toolbox, tables)
        except ScenarioError:
            for seed, source in enumerate(self.sources):
                toolbox = toolbox.with_own(source.make_tools(seed, self._context))
            bind_rules(self._faults, toolbox, tables)

    def _widen(self, toolbox: Toolbox, seed: int, needed: Collection[str]) -> Toolbox:
        """Return the toolbox with the systems or the look-alikes that the scenario calls for."""
        if self.scenario.twin_labels:
            return _toolbox_for(self.scenario.faults, toolbox)
        return split_into_systems(toolbox, seed, needed)

    def _select(
        self, toolbox: Toolbox, own: Sequence[str], tools: int | None, seed: int
    ) -> ToolSelection:
        saved = self._saved.tools if self._saved else {}
        if mix := self.scenario.distractor_mix:
            may_lack_kinds = self.source(seed).has_own_tools
            return MixedSelection(toolbox, own, tools, seed, mix, saved, may_lack_kinds)
        kind = RandomSelection if self.scenario.twin_placement == "random" else ToolSelection
        return kind(toolbox, own, tools, seed, self.scenario.twin_share, saved)

    def _read_recordings(self) -> Recordings:
        wanted = [self.scenario.mcp_servers, *(each.mcp_servers for each in self.sources)]
        if not (entries := list_recorded(wanted)):
            return {}
        from complexmcp.runner.recordings import read_recording

        return {each: read_recording(*each) for each in dict.fromkeys(entries)}

    def _reference(self, seed: int) -> SeedReference:
        return SeedReference(self.config(seed, None))

    def _open_sources(self) -> Iterator[tuple[int, TaskSource[Any]]]:
        for place, entry in enumerate(self.scenario.tasks):
            with errors_from(f"tasks[{place}]"):
                kind = TaskSource.by_entry_type[type(entry)]
                sources = kind.open(entry, self._context)
            yield from ((place, source) for source in sources)

    @cached_property
    def _unmet_needs(self) -> list[tuple[str | None, Sequence[str]]]:
        with errors_from(self.origin):
            return [(each.name, found) for each in self.sources if (found := each.find_missing())]


@lru_cache(maxsize=128)
def _recompile(
    scenario: Scenario,
    origin: str,
    arguments: tuple[str, ...],
    allow_foreign_code: bool,
    task_cycle: TaskCycle,
    fingerprint: str,
) -> CompiledScenario:
    catalogue = load_extended(scenario.catalogues) if scenario.catalogues else load_installed()
    compiled = CompiledScenario(
        scenario, catalogue, origin, arguments, allow_foreign_code, task_cycle
    )
    if compiled.fingerprint != fingerprint:
        raise ScenarioError(f"{origin}: a worker has another version of ComplexMCP or a catalogue")
    return compiled


def _toolbox_for(faults: Sequence[Rule], originals: Toolbox) -> Toolbox:
    """Return the toolbox to check rules against: with look-alikes only if a rule names some."""

    def count_unmatched(toolbox: Toolbox) -> int:
        return sum(
            _misses(rule.tools, toolbox.tools) + _misses(rule.servers, toolbox.server_names)
            for rule in faults
            if rule.tools or rule.servers
        )

    missed = count_unmatched(originals)
    names_lookalikes = missed and count_unmatched(originals.with_lookalikes) < missed
    return originals.with_lookalikes if names_lookalikes else originals


def _misses(globs: Sequence[str] | None, names: Collection[str]) -> int:
    return sum(not any(fnmatchcase(name, glob) for name in names) for glob in globs or ())
