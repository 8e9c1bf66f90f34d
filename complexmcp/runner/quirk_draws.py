"""The seed draws a company's quirks, from the tools that its campaign's first tasks use most."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise, product
from typing import TypeAlias

from complexmcp.core.caching import CACHED_SEEDS
from complexmcp.core.errors import ScenarioError
from complexmcp.core.rng import Rng
from complexmcp.faults.quirks import (
    ASK_TOOL,
    ID_FORMS,
    Coincidence,
    Format,
    MaintenanceWindow,
    Pause,
    Preference,
    Quirk,
    Quota,
    Sent,
    Unreliable,
    read_id,
)
from complexmcp.runner.series import Series
from complexmcp.tasks.task import Task
from complexmcp.world.toolbox import Toolbox

SAMPLED_EPISODES = 12
ENOUGH_EPISODES = 6
"""In how many of the sampled episodes a quirk should be at stake."""
_DIGITS = (("13579", "02468"), ("01234", "56789"))
_TAGS = ("[desk]", "[assistant]", "[auto]", "[via agent]", "[ops]", "FYI:", "Memo:", "Heads-up:")

Versions: TypeAlias = tuple[Quirk, Quirk]
"""A quirk as it starts, and as it is after a change."""
Candidates: TypeAlias = Iterator[list[Versions]]
"""Lists of possible quirks of one kind, from the narrowest to the broadest."""


@dataclass(frozen=True, slots=True)
class DrawnQuirk:
    """A drawn quirk has its two versions, and the episode of its change if it has one."""

    versions: Versions
    changes_in: int | None

    def find_version(self, episode: int) -> tuple[Quirk, int]:
        """Return the version in force in an episode, and the episode in which that began."""
        if self.changes_in is None or episode < self.changes_in:
            return self.versions[0], 0
        return self.versions[1], self.changes_in

    def is_at_stake(self, episode: int, plan: Sequence[Sent]) -> bool:
        quirk, since = self.find_version(episode)
        is_told = isinstance(quirk, Preference) and episode == since
        return not is_told and quirk.is_at_stake(plan)


@dataclass(frozen=True, slots=True)
class _Sample:
    """The sample holds a campaign's first tasks, by episode."""

    tasks: dict[int, Task]
    toolbox: Toolbox

    def list_servers(self) -> list[str]:
        return sorted({self.toolbox.get(name).server for name in self.list_tools()})

    def list_tools(self) -> list[str]:
        return sorted({step.tool for task in self.tasks.values() for step in task.steps})

    def list_tools_of(self, server: str) -> tuple[str, ...]:
        return tuple(name for name, tool in self.toolbox.tools.items() if tool.server == server)

    def put_on(self, server: str, make: Callable[..., Quirk], **fields: object) -> Quirk:
        """Return a quirk that acts on all of a server's tools."""
        return make(server=server, tools=self.list_tools_of(server), **fields)

    def list_arguments(self, test: Callable[[str, Task], object]) -> list[tuple[str, str]]:
        """Return each tool and argument for which some step gives a text that meets a test."""
        return sorted(
            {
                (step.tool, name)
                for task in self.tasks.values()
                for step in task.steps
                for name, value in step.request.items()
                if isinstance(value, str) and test(value, task)
            }
        )

    def list_id_arguments(self) -> list[tuple[str, str]]:
        found = self.list_arguments(lambda value, _: read_id(value) == value)
        return [(tool, name) for tool, name in found if name.endswith("_id")]


def plan_calls(task: Task, call_s: float) -> list[Sent]:
    """Return the calls of an agent that takes the steps one by one, and knows of no quirk."""
    return [
        Sent(step.tool, step.request, place * call_s, (place + 1) * call_s)
        for place, step in enumerate(task.steps)
    ]


@lru_cache(maxsize=6 * CACHED_SEEDS)
def draw_quirk(
    kind: str, seed: int, series: Series, toolbox: Toolbox, change_rate: float, call_s: float
) -> DrawnQuirk | None:
    """Return a campaign's quirk of this kind, or None if its tasks give it nothing to act on."""
    tasks = {}
    with suppress(ScenarioError):  # A series may run out of requests.
        for episode in range(SAMPLED_EPISODES):
            if task := series[episode][1]:
                tasks[episode] = task
    plans = {episode: plan_calls(task, call_s) for episode, task in tasks.items()}
    rng = Rng(seed, "quirk", kind)
    episode = rng.between(4, 6)
    changes_in = episode if rng.chance(change_rate) else None
    best: list[DrawnQuirk] = []
    most = 1
    for candidates in PROPOSERS[f"quirk_{kind}"](_Sample(tasks, toolbox), rng):
        for drawn in (DrawnQuirk(each, changes_in) for each in candidates):
            count = min(ENOUGH_EPISODES, sum(drawn.is_at_stake(*each) for each in plans.items()))
            if count > most:
                best, most = [], count
            if count == most:
                best.append(drawn)
        if most == ENOUGH_EPISODES:
            break
    return rng.pick(best) if best else None


def draw_coincidence(seed: int, episode: int, task: Task, rate: float) -> Coincidence | None:
    """Return the one-off failure of an episode, if it has one."""
    rng = Rng(seed, "coincidence", episode)
    found = [(step.tool, "pause") for step in task.steps if task.edges_into[step.id]]
    found += [
        (step.tool, "unreliable")
        for step in task.steps
        if not step.traits.writes and any(map(read_id, step.request.values()))
    ]
    if not (rng.chance(rate) and found):
        return None
    tool, looks_like = rng.pick(found)
    return Coincidence(kind="coincidence", tools=(tool,), calls=(1,), looks_like=looks_like)


def _vary(quirk: Quirk, **changes: object) -> Versions:
    return quirk, quirk.model_copy(update=changes)


def _propose_windows(sample: _Sample, rng: Rng) -> Candidates:
    start_s, length_s = rng.between(0, 3), rng.between(15, 30)
    make = partial(MaintenanceWindow, kind="quirk_maintenance", start_s=start_s, length_s=length_s)
    yield [_vary(sample.put_on(it, make), length_s=length_s + 15) for it in sample.list_servers()]


def _propose_quotas(sample: _Sample, rng: Rng) -> Candidates:
    window_s = rng.pick((8, 10, 12, 15))
    for most in range(rng.between(3, 4), 1, -1):
        make = partial(Quota, kind="quirk_quota", most=most, window_s=window_s)
        quotas = (sample.put_on(server, make) for server in sample.list_servers())
        yield [_vary(each, most=max(2, most - 1), window_s=window_s + 5) for each in quotas]


def _propose_formats(sample: _Sample, rng: Rng) -> Candidates:
    form, later_form = rng.sample(list(ID_FORMS), 2)
    make = partial(Format, kind="quirk_format", form=form)
    found = {(sample.toolbox.get(tool).server, name) for tool, name in sample.list_id_arguments()}
    formats = (sample.put_on(server, make, argument=name) for server, name in sorted(found))
    yield [_vary(each, form=later_form) for each in formats]


def _propose_pauses(sample: _Sample, rng: Rng) -> Candidates:
    gap_s = rng.between(2, 5)

    def make(holder: str, server: str, waiting: Sequence[str]) -> Versions:
        tools = tuple(dict.fromkeys([holder, *waiting]))
        pause = Pause(kind="quirk_pause", tools=tools, holder=holder, server=server, gap_s=gap_s)
        return _vary(pause, gap_s=gap_s + 6)

    pairs = {(a.tool, b.tool) for task in sample.tasks.values() for a, b in pairwise(task.steps)}
    server_of = {name: sample.toolbox.get(name).server for name in sample.list_tools()}
    yield [make(a, server_of[b], [b]) for a, b in sorted(pairs) if a != b]
    wider = sorted({(a, server_of[b]) for a, b in pairs})
    yield [make(a, server, sample.list_tools_of(server)) for a, server in wider]


def _propose_unreliable_reads(sample: _Sample, rng: Rng) -> Candidates:
    halves = [*_DIGITS, *(pair[::-1] for pair in _DIGITS)]
    make = partial(Unreliable, kind="quirk_unreliable")
    yield [
        _vary(make(tools=(tool,), argument=name, digits=digits, fallbacks=fallbacks), digits=others)
        for (tool, name), (digits, others) in product(sample.list_id_arguments(), halves)
        if (fallbacks := sample.toolbox.fallbacks.get(tool))
        and not sample.toolbox.get(tool).traits.writes
        and not sample.toolbox.get(tool).slow
    ]


def _propose_preferences(sample: _Sample, rng: Rng) -> Candidates:
    tag, later_tag = rng.sample(_TAGS, 2)

    def make(fields: dict[str, str]) -> Versions:
        tools, pairs = (*fields, ASK_TOOL), tuple(fields.items())
        preference = Preference(kind="quirk_preference", tools=tools, fields=pairs, tag=tag)
        return _vary(preference, tag=later_tag)

    found = sample.list_arguments(lambda value, task: value in task.free_texts)
    fields = {tool: name for tool, name in found if sample.toolbox.get(tool).traits.writes}
    if fields and ASK_TOOL in sample.toolbox.tools:
        yield [make({tool: name}) for tool, name in fields.items()]
        yield [make(fields)]


PROPOSERS: dict[str, Callable[[_Sample, Rng], Candidates]] = {
    "quirk_maintenance": _propose_windows,
    "quirk_quota": _propose_quotas,
    "quirk_format": _propose_formats,
    "quirk_pause": _propose_pauses,
    "quirk_unreliable": _propose_unreliable_reads,
    "quirk_preference": _propose_preferences,
}
"""The quirks, by their kind of fault, in the order in which they act on a call."""
