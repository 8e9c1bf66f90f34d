"""Runs one episode's fault rules on the clock, and lets them at each call."""

import math
from bisect import insort
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from operator import attrgetter

import simpy

from complexmcp.clock.sim_clock import Clock
from complexmcp.faults.aiming import Aim, set_off
from complexmcp.faults.exchange import Exchange
from complexmcp.faults.fault import Appearance, Fault, Spell
from complexmcp.faults.stakes import Outsiders, Stake
from complexmcp.servers.health import Ailment, HealthBoard, State
from complexmcp.servers.tools import Tool
from complexmcp.servers.world import World
from complexmcp.trace import Change, FaultEvent, HealthEvent, Trace

_UNALTERED = Appearance()
_by_rank = attrgetter("rank")


class Injector:
    def __init__(
        self,
        aims: Sequence[Aim],
        world: World,
        clock: Clock,
        trace: Trace,
        task_tools: Sequence[str],
        stakes: Sequence[Stake],
    ) -> None:
        self.seed = world.seeded.seed
        self.world = world
        self.clock = clock
        self.outsiders = Outsiders(stakes, world)
        self.bait: str | None = None
        """The address in the instructions that have been planted, if any have."""
        self.health = world.health = HealthBoard(self._record_health)
        self.spells: list[Spell] = []
        self.ended: list[Spell] = []
        self.on_announcement: Callable[[Spell, bool], None] = lambda *_: None
        self._trace = trace
        self._task_tools = task_tools
        self._waiting = [each for each in aims if each.fault.trigger]
        self._armed: tuple[Aim, ...] = ()
        self._stumbles: dict[str, Ailment] = {}
        self._workers: dict[str, simpy.Resource] = {}
        for each in aims:
            if not each.fault.trigger:
                self._schedule(each)

    def appearance(self, name: str, without: Spell | None = None) -> Appearance:
        appearance = _UNALTERED
        for spell in self.spells:
            if name in spell.tools and spell is not without:
                appearance = spell.fault.alter(appearance, spell)
        return appearance

    def meet(self, exchange: Exchange) -> None:
        """Decide what befalls a call that has reached its server: health first, then each rule."""
        tool = exchange.tool
        strikes = self._set_off(exchange)
        cause = self.health.refusal(tool.server, writes=tool.traits.writes)
        met = strikes
        if self.spells:
            met = [each for each in self.spells if tool.name in each.tools] + strikes
            met.sort(key=lambda each: (not cause or each.ailment is not cause, each.rank))
        exchange.spells = met
        for spell in met:
            if spell.ailment and spell.ailment.state != "degraded" and not cause:
                continue  # The health machine speaks for a spell that holds a whole server.
            touched = exchange.call.fault
            spell.fault.meet(exchange, spell, self)
            if exchange.call.fault != touched:
                self._fired(spell.fault)
            if exchange.call.fault_hit:
                return
        if tool.server in self._stumbles:
            self.health.replace(self._stumbles.pop(tool.server), None)

    def meet_reply(self, exchange: Exchange) -> None:
        for spell in exchange.spells:
            if exchange.call.fault_hit:
                return
            touched = exchange.call.fault
            spell.fault.meet_reply(exchange, spell, self)
            if exchange.call.fault != touched:
                self._fired(spell.fault)

    def learn(self, exchange: Exchange) -> None:
        self.outsiders.answer_for(exchange)
        for spell in tuple(self.spells):
            spell.fault.learn(exchange, spell, self)

    def report(self, fault: Fault, tool: str) -> None:
        """Record that an outsider has changed something that this tool works on."""
        altered = (tool,) if tool in self._task_tools else ()
        now_s, order = self.clock.now_s, self._trace.next_order()
        self._trace.events.append(FaultEvent(now_s, order, fault.kind, True, tool, altered))
        self._fired(fault)

    def workers_of(self, tool: Tool) -> simpy.Resource:
        """What slow calls to a server queue for, the agent's and outsiders' alike."""
        if tool.server not in self._workers:
            self._workers[tool.server] = simpy.Resource(self.clock, tool.owner.workers)
        return self._workers[tool.server]

    def afflict_until(self, ailment: Ailment) -> None:
        """Add an ailment that ends by itself."""
        self._change_health(None, ailment)
        self.clock.later(ailment.until_s - self.clock.now_s, self._change_health, ailment)

    def wrote(self, changes: Sequence[Change]) -> None:
        def pulled(trigger: str) -> bool:
            head, _, glob = trigger.partition(":")
            tables = glob.strip() or "*"
            return head == "write" and any(fnmatchcase(each.table, tables) for each in changes)

        self._release(pulled)

    def stumble(self, server: str, kind: str) -> None:
        """Leave a server degraded until it next takes a call."""
        if server not in self._stumbles:
            self._stumbles[server] = Ailment(frozenset([server]), "degraded", kind, math.inf)
            self.health.replace(None, self._stumbles[server])

    def _set_off(self, exchange: Exchange) -> list[Spell]:
        """Begin the lasting spells that this call starts, and return those that hit it alone."""
        strikes = []
        for aim in set_off(self._armed, self.seed, exchange.tool.name, exchange.nth):
            if not aim.fault.lasts:
                strikes.append(Spell(aim, self.seed, aim.tools, started_by=exchange))
                continue
            reach = aim.fault.reach(exchange.tool, aim.tools)
            if not any(s.rank == aim.rank and reach[0] in s.tools for s in self.spells):
                self._begin(aim, {name: aim.tools[name] for name in reach}, exchange)
        return strikes

    def _schedule(self, aim: Aim) -> None:
        if aim.fault.at_s:
            self.clock.later(aim.fault.at_s, self._open, aim)
        else:
            self._open(aim)

    def _open(self, aim: Aim) -> None:
        fault = aim.fault
        if not fault.per_call or fault.remembers:
            self._begin(aim, aim.tools, None)
            return
        self._armed = tuple(sorted((*self._armed, aim), key=_by_rank))
        if fault.for_s and not fault.lasts:
            self.clock.later(fault.for_s, self._disarm, aim)

    def _disarm(self, aim: Aim) -> None:
        self._armed = tuple(each for each in self._armed if each is not aim)

    def _begin(self, aim: Aim, tools: dict[str, Tool], started_by: Exchange | None) -> None:
        fault = aim.fault
        until_s = self.clock.now_s + fault.for_s if fault.for_s else math.inf
        spell = Spell(aim, self.seed, tools, self.clock.now_s, until_s, started_by)
        insort(self.spells, spell, key=_by_rank)
        self._record_spell(spell, began=True)
        if state := fault.server_state:
            servers = frozenset([started_by.tool.server]) if started_by else aim.servers
            state = "degraded" if fault.tools else state
            spell.ailment = Ailment(servers, state, fault.kind, until_s)
            self._change_health(None, spell.ailment)
        if fault.for_s:
            self.clock.later(fault.for_s, self._end, spell)
        if spell.ailment or fault.lasts:
            self._fired(fault)
        fault.begins(spell, self)

    def _end(self, spell: Spell) -> None:
        self._record_spell(spell, began=False)
        self.spells.remove(spell)
        self.ended.append(spell)
        if spell.ailment:
            self._change_health(spell.ailment)

    def _change_health(self, old: Ailment | None, new: Ailment | None = None) -> None:
        self.health.replace(old, new)
        for spell in self.spells:
            spell.fault.health_changed(spell, self)

    def _fired(self, fault: Fault) -> None:
        self._release(fault.pulls.__contains__)

    def _release(self, pulled: Callable[[str], bool]) -> None:
        """Start the rules that waited for this. Each starts once."""
        if released := [each for each in self._waiting if pulled(each.fault.trigger or "")]:
            self._waiting = [each for each in self._waiting if each not in released]
            for aim in released:
                self._schedule(aim)

    def _record_spell(self, spell: Spell, *, began: bool) -> None:
        fault = spell.fault
        if fault.remembers:
            return  # It reports what it does, when it does it.
        altered = tuple(n for n in self._task_tools if fault.disrupts and n in spell.tools)
        now_s, order = self.clock.now_s, self._trace.next_order()
        self._trace.events.append(FaultEvent(now_s, order, fault.kind, began, spell.where, altered))
        if fault.announces:
            self.on_announcement(spell, began)

    def _record_health(self, server: str, state: State) -> None:
        event = HealthEvent(self.clock.now_s, self._trace.next_order(), server, state)
        self._trace.events.append(event)
