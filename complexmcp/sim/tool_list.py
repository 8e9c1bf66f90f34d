"""The tool list is what an agent can see and call: the episode's selection, as faults change it."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Annotated

from pydantic import Field
from pydantic_core import to_json

from complexmcp.core.agent import ToolListChange, ToolSpec
from complexmcp.core.errors import ScenarioError
from complexmcp.core.rng import draw
from complexmcp.scenario.section import MAX_TIME_S
from complexmcp.sim.fault import ActiveFault, SchemaChange, ToolOverrides
from complexmcp.sim.injector import Injector
from complexmcp.world.lookalikes import ToolCopy
from complexmcp.world.records import Record
from complexmcp.world.server import SimServer, tool
from complexmcp.world.toolbox import Toolbox
from complexmcp.world.tools import Tool, tools_of

_READ_HINT = "On a 429, 503 or 504, or a reply marked stale, wait as told or back off, then retry."
_WRITE_HINT = "On a 429 or 503 nothing was written: wait as told or back off, then retry."


class Waited(Record):
    waited_s: float


class WaitServer(SimServer):
    """This server has `clock_wait`, for agents that cannot sleep."""

    name = "clock"

    @tool
    def wait(self, seconds: Annotated[float, Field(ge=0, le=MAX_TIME_S)]) -> Waited:
        """Wait for a number of seconds, as before a retry."""
        return Waited(waited_s=seconds)


(WAIT_TOOL,) = tools_of(WaitServer)


class ToolSelection:
    """The selection is the tools that an episode starts with: the task's own, and distractors.

    Distractors are drawn only if somebody looks, so their number costs other agents nothing. Plain
    ones and look-alikes each come in one seeded order, and a larger selection has no fewer of
    either. So the selection at 10 tools is inside the selection at 30.

    `saved` tools are the first of the plain ones. They stay out of the toolbox, so no fault rule
    reaches them, and one that has another tool's name or an own tool's server is left out.
    """

    def __init__(
        self,
        toolbox: Toolbox,
        own: Sequence[str],
        size: int | None,
        seed: int,
        twin_share: float,
        saved: Mapping[str, Tool] = {},
    ) -> None:
        self.saved = drop_taken(saved, toolbox, own) if saved and size else {}
        self.size = len(own) if size is None else size
        self._own = own
        self._seed = seed
        room = self.size - len(own)
        if room < 0:
            raise ScenarioError(f"tools: {size} is too few, since the task needs {len(own)}")
        plain = len(toolbox.distractors) - sum(name in toolbox.distractors for name in own)
        plain += len(self.saved)
        wanted = max(int(room * twin_share + 0.5), room - plain)
        self.toolbox = toolbox.with_lookalikes if wanted else toolbox
        self._lookalike_count = min(wanted, len(self.toolbox.lookalikes))
        self._plain_count = room - self._lookalike_count
        if self._plain_count > plain:
            most = len(own) + plain + self._lookalike_count
            raise ScenarioError(f"tools: {size} is too many; the nearest valid value is {most}")

    def __contains__(self, name: str) -> bool:
        if name in self._own:
            return True
        return (name in self.toolbox.tools or name in self.saved) and name in self.names

    def __getitem__(self, name: str) -> Tool:
        return self.toolbox.tools.get(name) or self.saved[name]

    @cached_property
    def names(self) -> dict[str, None]:
        """Return the tools' names in the order in which they are listed."""
        return dict.fromkeys(self.shuffle([*self._own, *self._distractors()]))

    def replace(self, new: Mapping[str, Tool], gone: Collection[str]) -> None:
        """Add or update some of the episode's own tools, and remove others."""
        self._own = [*(name for name in self._own if name not in gone and name not in new), *new]
        self.toolbox.tools.update(new)
        vars(self).pop("names", None)

    def shuffle(self, names: Sequence[str]) -> list[str]:
        """Return the names in a seeded order that tells nothing about the task."""
        return sorted(names, key=lambda name: draw(self._seed, "listing", name))

    def _distractors(self) -> list[str]:
        others = [name for name in self.toolbox.distractors if name not in self._own]
        saved = self._draw(list(self.saved), self._plain_count)
        return [*saved, *self._draw(others, self._plain_count - len(saved)), *self._lookalikes()]

    def _lookalikes(self) -> list[str]:
        """Return look-alikes of the task's own tools first, then of its servers', then the rest."""
        own = {self.toolbox.tools[name] for name in self._own}
        servers = {tool.server for tool in own}
        by_distance: list[list[str]] = [[], [], []]
        for name, each in self.toolbox.lookalikes.items():
            distance = (each.original not in own) + (each.original.server not in servers)
            by_distance[distance].append(name)
        chosen: list[str] = []
        for names in by_distance:
            chosen += self._draw(names, self._lookalike_count - len(chosen))
        return chosen

    def _draw(self, names: list[str], count: int) -> list[str]:
        if 0 < count < len(names):
            names = sorted(names, key=self._rank)
        return names[:count]

    def _rank(self, name: str) -> float:
        """Return a distractor's place. A tool of record has the same under any system's name."""
        is_twin = name in self.toolbox.lookalikes
        return draw(self._seed, "distractor", name if is_twin else self[name].plain_name)


def drop_taken(saved: Mapping[str, Tool], toolbox: Toolbox, own: Sequence[str]) -> dict[str, Tool]:
    taken = toolbox.with_lookalikes.tools
    servers = {toolbox.tools[name].server for name in own}
    return {k: tool for k, tool in saved.items() if k not in taken and tool.server not in servers}


class RandomSelection(ToolSelection):
    """In this selection, look-alikes tell nothing about the task.

    The seed gives each server some other datasets, and each of its listed tools comes with its
    look-alike in each of them. With no size, that makes the task's own tools and their look-alikes.
    """

    def __init__(
        self,
        toolbox: Toolbox,
        own: Sequence[str],
        size: int | None,
        seed: int,
        twin_share: float,
        saved: Mapping[str, Tool] = {},
    ) -> None:
        toolbox = toolbox.with_lookalikes
        self._twins = _draw_twins(toolbox, seed, twin_share)
        fewest = sum(1 + len(self._twins.get(name, ())) for name in own)
        if size is not None and size < fewest:
            needs = f"the task needs {fewest} with its look-alikes"
            raise ScenarioError(f"tools: {size} is too few, since {needs}")
        super().__init__(toolbox, own, size or fewest, seed, twin_share, saved)

    def _distractors(self) -> list[str]:
        plain = sorted(self.toolbox.distractors, key=self._rank)
        names = dict.fromkeys(self._own)
        for name in (*self._own, *sorted(self.saved, key=self._rank), *plain):
            names |= dict.fromkeys([name, *self._twins.get(name, ())])
        if len(names) < self.size:
            names |= dict.fromkeys(sorted(self.toolbox.lookalikes, key=self._rank))
        return list(names)[len(self._own) : self.size]


def _draw_twins(toolbox: Toolbox, seed: int, share: float) -> dict[str, list[str]]:
    """Return each tool's look-alikes, so many on average that they are this share of the list."""
    by_server: dict[str, dict[str, list[ToolCopy]]] = {}
    for each in toolbox.lookalikes.values():
        by_server.setdefault(each.original.server, {}).setdefault(each.dataset, []).append(each)
    twins: dict[str, list[str]] = {}
    for server, datasets in by_server.items():
        count = share / (1 - share) + draw(seed, "twins", server) if share < 1 else len(datasets)
        for dataset in sorted(datasets, key=lambda it: draw(seed, "twins", server, it))[
            : int(count)
        ]:
            for each in datasets[dataset]:
                twins.setdefault(each.original.name, []).append(each.name)
    return twins


class VisibleTools:
    """The visible tools are those that are listed at this moment of a simulation."""

    def __init__(
        self, selection: ToolSelection, injector: Injector, hints: bool, wait_tool: bool
    ) -> None:
        self._selection = selection
        self._injector = injector
        self._hints = hints
        self._wait_tool = wait_tool
        self._cached: list[Tool] | None = None
        self._cached_under: list[ActiveFault] = []

    def find(self, name: str) -> Tool | None:
        """Return the named tool if it is listed."""
        return self.find_under(self._injector.overrides(name), name)

    def find_under(self, overrides: ToolOverrides, name: str) -> Tool | None:
        if name == WAIT_TOOL.name:
            return WAIT_TOOL if self._wait_tool else None
        return self._selection[name] if self._is_listed(name, overrides) else None

    def find_hiding_fault(self, name: str) -> ActiveFault | None:
        """Return the active fault that hides this tool, or None."""
        overrides = self._injector.overrides(name)
        return overrides.hidden_by if overrides.added or name in self._selection else None

    def find_hidden(self, names: Sequence[str]) -> list[Tool]:
        """Return those of the named tools that a fault hides."""
        if not any(each.fault.hides_tools for each in self._injector.active_faults):
            return []
        return [self._selection.toolbox.tools[it] for it in names if self.find_hiding_fault(it)]

    def all(self) -> list[Tool]:
        """Return the listed tools, which are worked out again when a fault starts or ends."""
        active_faults = self._injector.active_faults
        if self._cached is None or self._cached_under != active_faults:
            names = list(self._selection.names)
            if added := [n for each in active_faults if each.fault.adds_tools for n in each.tools]:
                names = self._selection.shuffle(list(dict.fromkeys(names + added)))
            self._cached = [tool for name in (*names, WAIT_TOOL.name) if (tool := self.find(name))]
            self._cached_under = list(active_faults)
        return self._cached

    def replace(self, new: Mapping[str, Tool], gone: Collection[str]) -> None:
        self._selection.replace(new, gone)
        self._cached = None

    def spec(self, tool: Tool) -> ToolSpec:
        """Return a tool's spec as the agent would see it now."""
        if tool is WAIT_TOOL:
            return spec_of(tool, False)
        overrides = self._injector.overrides(tool.name)
        return spec_of(tool, self._hints, overrides.schema_changes, overrides.per_minute)

    def change_by(self, active: ActiveFault, began: bool) -> ToolListChange:
        """Return what the start or the end of a fault that is active now does to the list."""
        added, removed, changed = list[str](), list[str](), list[str]()
        for name in active.tools:
            without = self._injector.overrides(name, without=active)
            within = self._injector.overrides(name)
            old, new = (without, within) if began else (within, without)
            was, now = self._is_listed(name, old), self._is_listed(name, new)
            if was != now:
                (added if now else removed).append(name)
            elif now and old.schema_changes != new.schema_changes:
                changed.append(name)
        return ToolListChange(tuple(added), tuple(removed), tuple(changed))

    def _is_listed(self, name: str, overrides: ToolOverrides) -> bool:
        return not overrides.hidden_by and (overrides.added or name in self._selection)


@lru_cache(maxsize=8192)
def spec_of(
    tool: Tool, hints: bool, changes: tuple[SchemaChange, ...] = (), per_minute: int | None = None
) -> ToolSpec:
    """Return a tool's spec under the scenario's `hints`, some schema changes and a quota."""
    traits = tool.traits
    polling = f"Poll at most every {traits.poll_s:g} seconds." if traits.poll_s else None
    general = _WRITE_HINT if traits.writes else _READ_HINT
    check = traits.read_back and f"If in doubt that it happened, check with {traits.read_back}."
    advice = tuple(filter(None, (*tool.hints, polling, general, check)))
    rate_limit = per_minute or tool.per_minute or None
    quota = rate_limit and f"Rate limit: {rate_limit} calls a minute."
    takes, gives = tool.input_schema, tool.output_schema
    for change in changes:
        takes, gives = change.input_schema(takes), change.output_schema(gives)
    return ToolSpec(
        tool.name,
        " ".join(filter(None, [tool.summary, quota, *advice])) if hints else tool.summary,
        not traits.writes,
        advice if hints else (),
        rate_limit if hints else None,
        to_json(takes).decode(),
        to_json(gives).decode(),
    )
