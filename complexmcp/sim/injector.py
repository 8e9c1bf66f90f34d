"""The injector runs a scenario's fault rules on the clock, and lets them act on each call."""

import math
from bisect import insort
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, TypeVar, cast

from complexmcp.core.errors import ScenarioError, ToolError, did_you_mean
from complexmcp.core.trace import Call, Change, FaultEvent
from complexmcp.scenario.model import Rule
from complexmcp.sim.call import PendingCall
from complexmcp.sim.environment import Environment
from complexmcp.sim.fault import ActiveFault, BoundRule, Fault, FaultContext, ToolOverrides
from complexmcp.tasks.task import ContendedCounter, Task
from complexmcp.world.health import HealthCondition
from complexmcp.world.systems import REGISTER_TOOL
from complexmcp.world.toolbox import Toolbox
from complexmcp.world.tools import Tool

T = TypeVar("T")

_NO_OVERRIDES = ToolOverrides()
_by_rank = attrgetter("rank")
_effects_on = attrgetter("record.fault", "error", "reply", "delay_s")


class Injector:
    """The injector holds one simulation's faults, and is the `FaultContext` of their hooks.

    A rule first waits for its trigger and its `at_s`, if it has them. Then it either becomes
    active, or is armed so that single calls can trigger it.
    """

    def __init__(self, rules: Sequence[BoundRule], env: Environment, task: Task) -> None:
        self.env = env
        self.counters: Sequence[ContendedCounter] = [
            each for each in task.counters if each.table in env.tables
        ]
        self.active_faults: list[ActiveFault] = []
        self.ended_faults: list[ActiveFault] = []
        self.fired_rules: set[int] = set()
        """The rank of each rule that has affected a call, the tool list or the records."""
        self.history: dict[PendingCall, list[ActiveFault]] | None = None
        """If not None, it collects the faults that each call met."""
        self.on_announcement: Callable[[ActiveFault, bool], None] = lambda *_: None
        self._rules = rules
        self._task_tools = task.tools
        self._waiting = [each for each in rules if each.fault.trigger]
        self._armed: tuple[BoundRule, ...] = ()
        self._until_next_call: dict[str, HealthCondition] = {}
        self._canaries: dict[str, str] = {}
        self._observers: list[Callable[[PendingCall], None]] = []
        self._shared: dict[object, Any] = {}
        for rule in rules:
            if not rule.fault.trigger:
                self._schedule(rule)

    # What the dispatcher and the tool list ask.

    def overrides(self, name: str, without: ActiveFault | None = None) -> ToolOverrides:
        """Return how the active faults, leaving one out if asked, change the named tool."""
        overrides = _NO_OVERRIDES
        for active in self.active_faults:
            if name in active.tools and active is not without:
                overrides = active.fault.override(overrides, active)
        return overrides

    def find_breaking_rename(
        self, tool: Tool, arguments_json: str
    ) -> tuple[ActiveFault, dict[str, Any]] | None:
        """Return the fault whose start or end made these arguments invalid, and what they meant."""
        now = self.overrides(tool.name)
        is_renamed = now.renamed_argument(tool)
        kept = tuple(each for each in now.schema_changes if not each.renamed_argument)
        unrenamed = ToolOverrides(schema_changes=kept)
        for active in reversed(self.active_faults if is_renamed else self.ended_faults):
            own = active.fault.override(unrenamed, active)
            if tool.name in active.tools and own.renamed_argument(tool):
                former = unrenamed if is_renamed else own
                try:
                    return active, former.validate(tool, arguments_json)
                except ToolError:
                    return None
        return None

    def find_broken_rule(self, record: Call) -> str | None:
        """Return the rule of a canary that the call passes to a write or to an unknown tool."""
        if self._canaries and (record.traits.writes or record.outcome == "unknown_tool"):
            given = record.arguments_json.lower()
            return next((rule for text, rule in self._canaries.items() if text in given), None)
        return None

    def before_call(self, call: PendingCall) -> list[ActiveFault]:
        """Let faults act on a call that has reached its server, and return those that cover it.

        The fault behind the server's health goes first, then the others in the scenario's order.
        """
        tool, health = call.tool, self.env.health
        faults = self._trigger(call)
        cause = health.refusal(tool.server, writes=tool.traits.writes)
        if self.active_faults:
            faults = [each for each in self.active_faults if tool.name in each.tools] + faults
            faults.sort(key=lambda each: (not cause or each.condition is not cause, each.rank))
        if self.history is not None:
            self.history[call] = faults
        for active in faults:
            # Where a fault holds a whole server, the health machine decides which calls get in.
            if not cause and active.condition and active.condition.state != "degraded":
                continue
            self._run_hook(active.fault.before_call, call, active)
            if call.record.fault_hit:
                return faults
        if tool.server in self._until_next_call:
            health.replace(self._until_next_call.pop(tool.server), None)
        return faults

    def after_call(self, call: PendingCall, faults: Sequence[ActiveFault]) -> None:
        """Let the faults that `before_call` returned act on the call's reply."""
        for active in faults:
            if not call.record.fault_hit:
                self._run_hook(active.fault.after_call, call, active)

    def on_result(self, call: PendingCall) -> None:
        """Show a call's outcome to every active fault."""
        for observer in self._observers:
            observer(call)
        for active in tuple(self.active_faults):
            active.fault.on_result(call, active, self)

    def on_write(self, changes: Sequence[Change]) -> None:
        """Start the rules that wait for a write to one of these tables."""

        def is_emitted(trigger: str) -> bool:
            head, _, glob = trigger.partition(":")
            tables = glob.strip() or "*"
            return head == "write" and any(fnmatchcase(each.table, tables) for each in changes)

        self._release(is_emitted)

    # The `FaultContext`, which describes these methods.

    def report(self, fault: Fault, tool: str) -> None:
        self.fired_rules.update(each.rank for each in self._rules if each.fault is fault)
        self._record(fault, True, tool, (tool,) if tool in self._task_tools else ())
        self._emit(fault)

    def count_as_fired(self, active: ActiveFault) -> None:
        self.fired_rules.add(active.rank)

    def set_health_until(self, condition: HealthCondition) -> None:
        self._change_health(None, condition)
        left_s = condition.until_s - self.env.clock.now_s
        self.env.schedule(left_s, condition.fault, partial(self._change_health, condition, None))

    def degrade_until_next_call(self, server: str, kind: str) -> None:
        if server not in self._until_next_call:
            condition = HealthCondition(frozenset([server]), "degraded", kind, math.inf)
            self._until_next_call[server] = condition
            self.env.health.replace(None, condition)

    def add_canary(self, text: str, rule_id: str) -> None:
        self._canaries[text] = rule_id

    def observe(self, callback: Callable[[PendingCall], None]) -> None:
        self._observers.append(callback)

    def shared(self, create: Callable[[FaultContext], T]) -> T:
        if create not in self._shared:
            self._shared[create] = create(self)
        return cast("T", self._shared[create])

    # The life of a rule.

    def _release(self, is_emitted: Callable[[str], bool]) -> None:
        """Schedule the rules whose trigger has come. Each is scheduled once."""
        if released := [each for each in self._waiting if is_emitted(each.fault.trigger or "")]:
            self._waiting = [each for each in self._waiting if each not in released]
            for rule in released:
                self._schedule(rule)

    def _schedule(self, rule: BoundRule) -> None:
        if rule.fault.at_s:
            self.env.schedule(rule.fault.at_s, rule.fault.kind, partial(self._open, rule))
        else:
            self._open(rule)

    def _open(self, rule: BoundRule) -> None:
        fault = rule.fault
        if not fault.per_call or fault.stateful:
            self._start(rule, rule.tools, None)
            return
        self._armed = tuple(sorted((*self._armed, rule), key=_by_rank))
        if fault.for_s and not fault.has_duration:
            self.env.schedule(fault.for_s, fault.kind, partial(self._disarm, rule))

    def _disarm(self, rule: BoundRule) -> None:
        self._armed = tuple(each for each in self._armed if each is not rule)

    def _trigger(self, call: PendingCall) -> list[ActiveFault]:
        """Start the windows that a call triggers, and return the faults that affect it alone."""
        seed, single = self.env.seed, []
        for rule in _triggered_rules(self._armed, seed, call.tool.name, call.nth):
            if not rule.fault.has_duration:
                single.append(ActiveFault(rule, seed, rule.tools, started_by=call))
                continue
            names = rule.fault.covers(call.tool, rule.tools)
            if not any(each.rule is rule and names[0] in each.tools for each in self.active_faults):
                self._start(rule, {name: rule.tools[name] for name in names}, call)
        return single

    def _start(self, rule: BoundRule, tools: dict[str, Tool], call: PendingCall | None) -> None:
        fault, env = rule.fault, self.env
        until_s = env.clock.now_s + fault.for_s if fault.for_s else math.inf
        active = ActiveFault(rule, env.seed, tools, env.clock.now_s, until_s, call)
        insort(self.active_faults, active, key=_by_rank)
        self._record_window(active, began=True)
        if fault.changes_tools or fault.adds_tools:
            self.fired_rules.add(rule.rank)
        if state := fault.server_state:
            servers = frozenset([call.tool.server]) if call else rule.servers
            state = "degraded" if fault.tools else state
            active.condition = HealthCondition(servers, state, fault.kind, until_s)
            self._change_health(None, active.condition)
        if fault.for_s:
            env.schedule(fault.for_s, fault.kind, partial(self._end, active))
        if active.condition or fault.has_duration:
            self._emit(fault)
        with env.acting(fault.kind):
            fault.on_start(active, self)

    def _end(self, active: ActiveFault) -> None:
        self._record_window(active, began=False)
        self.active_faults.remove(active)
        self.ended_faults.append(active)
        active.has_ended = True
        if active.condition:
            self._change_health(active.condition, None)

    def _run_hook(self, hook: Callable[..., None], call: PendingCall, active: ActiveFault) -> None:
        touched_by, before = call.record.fault, _effects_on(call)
        hook(call, active, self)
        if _effects_on(call) != before:
            self.fired_rules.add(active.rank)
        if call.record.fault != touched_by:
            self._emit(active.fault)

    def _emit(self, fault: Fault) -> None:
        self._release(fault.emits.__contains__)

    def _change_health(self, old: HealthCondition | None, new: HealthCondition | None) -> None:
        self.env.health.replace(old, new)
        for active in self.active_faults:
            active.fault.on_health_change(active, self)

    def _record_window(self, active: ActiveFault, *, began: bool) -> None:
        fault = active.fault
        if fault.stateful and not fault.misleads:  # Scoring must know that checks were justified.
            return  # It reports what it does, when it does it.
        altered = tuple(n for n in self._task_tools if fault.changes_tools and n in active.tools)
        self._record(fault, began, active.where, altered)
        if fault.announces:
            self.on_announcement(active, began)

    def _record(self, fault: Fault, began: bool, where: str, altered: tuple[str, ...]) -> None:
        now_s, trace = self.env.clock.now_s, self.env.trace
        event = FaultEvent(now_s, trace.next_order(), fault.kind, began, where, altered)
        trace.events.append(event)


@lru_cache(maxsize=8192)
def _triggered_rules(
    rules: tuple[BoundRule, ...], seed: int, name: str, nth: int
) -> tuple[BoundRule, ...]:
    """Return the rules that a call triggers. All agents on a seed share the draws."""
    return tuple(each for each in rules if each.fires(seed, name, nth))


def bind_rules(
    written: Sequence[Rule], toolbox: Toolbox, tables: Collection[str], *, complete: bool = True
) -> tuple[BoundRule, ...]:
    """Match a scenario's rules against the tools, and refuse one that could never fire.

    Unless the toolbox is `complete`, a rule may select tools that are yet to be listed.
    """
    rules = []
    repeats: Counter[str] = Counter()
    faults = cast("Sequence[Fault]", written)
    emitted = _possible_triggers(faults)
    for rank, fault in enumerate(faults):
        try:
            tools = select_tools(fault, toolbox.tools.values())
            if complete:
                _check_selection(fault, tools, toolbox)
            _check_trigger(fault, emitted, tables)
        except ScenarioError as error:
            raise ScenarioError(f"faults[{rank}]{error}") from None
        key = f"{fault.kind} {fault.tools} {fault.servers} {getattr(fault, 'change', '')}"
        repeats[key] += fault.rate is not None
        servers = frozenset(tool.server for tool in tools.values())
        rules.append(BoundRule(fault, rank, tools, servers, f"{key} {repeats[key]}"))
    return tuple(rules)


def select_tools(fault: Fault, tools: Iterable[Tool]) -> dict[str, Tool]:
    """Return the tools that a rule's globs match and that its kind applies to."""
    reachable = (tool for tool in tools if tool.name != REGISTER_TOOL)
    return {it.name: it for it in reachable if _matches(fault, it) and fault.applies_to(it)}


def _matches(fault: Fault, tool: Tool) -> bool:
    def passes(globs: Sequence[str] | None, *names: str) -> bool:
        return not globs or any(fnmatchcase(name, glob) for glob in globs for name in names)

    return passes(fault.tools, tool.name, tool.plain_name) and passes(fault.servers, tool.server)


def _check_selection(fault: Fault, selected: Collection[str], toolbox: Toolbox) -> None:
    _check_globs("tools", fault.tools, toolbox.tool_names)
    _check_globs("servers", fault.servers, toolbox.server_names)
    if selected:
        return
    tools = toolbox.tools.values()
    if (first := next((tool for tool in tools if _matches(fault, tool)), None)) is None:
        raise ScenarioError(": none of those tools is on those servers")
    others = [
        tool.name for tool in tools if tool.backend == first.backend and fault.applies_to(tool)
    ]
    if not others:
        raise ScenarioError(f": {fault.kind}, set up like this, applies to no {first.backend} tool")
    advice = did_you_mean(first.name, others)
    raise ScenarioError(f": {fault.kind} cannot touch any of the selected tools; {advice}")


def _check_globs(key: str, globs: Sequence[str] | None, names: Collection[str]) -> None:
    for glob in globs or ():
        if not any(fnmatchcase(name, glob) for name in names):
            prefixes = {f"{name.partition('_')[0]}_*" for name in names if "_" in name}
            advice = did_you_mean(glob, [*names, *prefixes])
            raise ScenarioError(f'.{key}: "{glob}" matches nothing; {advice}')


def _possible_triggers(faults: Sequence[Fault]) -> set[str]:
    """Return the triggers that the rules can emit, leaving out rules that wait for each other."""
    emitted = {"", "write"}
    while new := {t for each in faults if _awaited(each) in emitted for t in each.emits} - emitted:
        emitted |= new
    return emitted


def _awaited(fault: Fault) -> str:
    return (fault.trigger or "").partition(":")[0]


def _check_trigger(fault: Fault, emitted: Collection[str], tables: Collection[str]) -> None:
    awaited, _, glob = (fault.trigger or "").partition(":")
    if awaited == "write":
        _check_globs("after", [glob.strip() or "*"], tables)
    elif awaited not in emitted:
        problem = f"it would never fire, since no rule brings about {awaited} before it"
        raise ScenarioError(f".after: {problem}" if fault.after else f": {problem}; give it at_s")
