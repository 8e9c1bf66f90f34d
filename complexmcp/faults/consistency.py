"""These faults spoil a reply without an error or a marker.

Each reply that could be spoiled carries a figure from which a careful agent can tell.
"""

import math
from contextlib import suppress
from typing import cast

from pydantic_core import from_json, to_json

from complexmcp.core.content import get_shown
from complexmcp.core.errors import ToolError
from complexmcp.core.rng import Rng
from complexmcp.core.values import Json, canonical
from complexmcp.scenario.section import Duration
from complexmcp.sim.call import PendingCall
from complexmcp.sim.fault import ActiveFault, Fault, FaultContext
from complexmcp.world.lookalikes import LookalikeTool
from complexmcp.world.state import World
from complexmcp.world.tools import SimTool, Tool

_HOUR_S = 3600


class Misleading(Fault):
    """A misleading fault sees every call in its window, and by default acts on reads."""

    stateful = True
    misleads = True

    @property
    def reshapes_replies(self) -> bool:
        return True

    def applies_to(self, tool: Tool) -> bool:
        # It reaches a look-alike with no label, which its extra fields would otherwise tell apart.
        is_labelled = isinstance(tool, LookalikeTool)
        return isinstance(tool, SimTool) and not (tool.traits.writes or is_labelled or tool.slow)

    def falsify(self, call: PendingCall, data: Json) -> None:
        """Give the agent this reply in place of the true one."""
        call.reply, call.record.reply_json = to_json(data).decode(), None
        call.mark_faulted(self.kind)


def _read_reply(call: PendingCall) -> Json:
    return from_json(call.reply or "{}")


def _add_to_reply(call: PendingCall, **fields: Json) -> None:
    call.reply = to_json(_read_reply(call) | fields).decode()


def _run_in(world: World, call: PendingCall) -> str:
    return cast("SimTool", call.tool).run(world, call.arguments)


def _differs(reply: str, call: PendingCall) -> bool:
    """Return whether a reply differs from the call's true one, if only in its pictures."""
    return reply != call.record.reply_json or get_shown(reply)[1] != call.images


class CachedRead(Misleading):
    """A read answers from an old copy, and only the age of its data says so."""

    kind: str = "cached_read"

    def after_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        _add_to_reply(call, data_age_s=0)
        if not active.is_triggered_by(call):
            return
        archive = World(context.env.world.seeded.for_dataset("archive"), context.env.health)
        with suppress(ToolError):  # A record that the copy lacks is fetched afresh.
            age_s = active.make_rng(call).between(24, 240) * _HOUR_S
            older = call.show(_run_in(archive, call))
            self.falsify(call, from_json(older) | {"data_age_s": age_s})


class ReadLag(Misleading):
    """A read does not yet show the agent's latest writes, and the age of its data says so."""

    kind: str = "read_lag"
    lag_s: Duration = 10

    def on_result(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        if call.record.changes:
            active.memory[call] = context.env.clock.now_s

    def after_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        _add_to_reply(call, data_age_s=0)
        since_s = context.env.clock.now_s - self.lag_s
        unseen = next((write for write, at_s in active.memory.items() if at_s > since_s), None)
        if unseen is None or not active.is_triggered_by(call):
            return
        age_s = math.ceil(self.lag_s)
        try:
            older = _run_in(context.env.world.copy_at(unseen.journal_mark), call)
        except ToolError as error:
            call.record.reply_json = None
            lagging = ToolError(error.status, f"{error.message} (data_age_s: {age_s})")
            lagging.advice = error.advice
            call.fail(self.kind, lagging)
            return
        if _differs(older, call):
            self.falsify(call, from_json(call.show(older)) | {"data_age_s": age_s})


class WrongValue(Misleading):
    """One number in a reply is a little off, and the reply's control totals contradict it."""

    kind: str = "wrong_value"

    def after_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        data = _read_reply(call)
        items = data["items"] if isinstance(data.get("items"), list) else [data]
        rows = [each for each in items if isinstance(each, dict)]
        cells = [
            (row, name)
            for row in rows
            for name, value in row.items()
            if value is not None and _can_be_summed(name, rows)
        ]
        if not cells:
            return
        totals: dict[str, float] = {}
        for row, name in cells:
            totals[name] = round(totals.get(name, 0) + row[name], 9)
        _add_to_reply(call, control_totals=totals)
        if active.is_triggered_by(call):
            rng = active.make_rng(call)
            row, name = rng.pick(cells)
            row[name] = _perturb(row[name], rng)
            self.falsify(call, data | {"control_totals": totals})


def _can_be_summed(name: str, rows: list[dict[str, Json]]) -> bool:
    is_number = (row.get(name) is None or type(row[name]) in (int, float) for row in rows)
    return name not in ("version", "data_age_s") and all(is_number)


def _perturb(value: float, rng: Rng) -> float:
    """Return a number of the same type that is 5% to 25% off, and by at least its last digit."""
    share = rng.between(5, 25) / 100
    is_whole = isinstance(value, int)
    error = max(1, round(abs(value) * share)) if is_whole else max(0.01, abs(value) * share)
    lower = value > error and rng.chance(0.5)
    return round(value - error if lower else value + error, 2)


class PageShift(Misleading):
    """A list moves up between two pages, so that an item is on neither and the total falls."""

    kind: str = "page_shift"

    @property
    def reshapes_replies(self) -> bool:
        return False

    def applies_to(self, tool: Tool) -> bool:
        return super().applies_to(tool) and "cursor" in tool.parameters

    def after_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        data = _read_reply(call)
        query = call.tool.name, canonical(call.record.request | {"cursor": None, "limit": None})
        if not call.arguments.get("cursor"):
            active.memory[query] = data.get("total")
        elif (total := active.memory.get(query)) and data["items"] and active.is_triggered_by(call):
            self.falsify(call, data | {"items": data["items"][1:], "total": total - 1})


class Bounce(Misleading):
    """A write is accepted and can be read back for a while, and is then gone."""

    kind: str = "bounce"
    settle_s: Duration = 20

    ambiguous_write = True
    fakes_writes = True

    def applies_to(self, tool: Tool) -> bool:
        traits = tool.traits
        return isinstance(tool, SimTool) and bool(traits.read_back) and not tool.slow

    def after_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        record, world = call.record, context.env.world
        wait_s = max(self.settle_s, _read_reply(call).get("provisional_for_s", 0))
        _add_to_reply(call, provisional_for_s=wait_s)
        if record.changes and active.is_triggered_by(call):
            # It is undone at once, so that an agent gains nothing by ending the episode first.
            world.undo_since(call.journal_mark)
            world.answered.pop((record.tool, call.arguments.get("idempotency_key") or ""), None)
            record.changes = ()
            self.falsify(call, _read_reply(call))
            shown = context.shared(BouncedWrites)
            shown.add(self, call, context.env.clock.now_s + self.settle_s)


class BouncedWrites:
    """The bounced writes are shown by their read-backs for as long as they are provisional."""

    def __init__(self, context: FaultContext) -> None:
        self._env = context.env
        self._writes: dict[PendingCall, tuple[Bounce, float]] = {}
        context.observe(self._show)

    def add(self, fault: Bounce, write: PendingCall, until_s: float) -> None:
        self._writes[write] = fault, until_s

    def _show(self, call: PendingCall) -> None:
        now_s, world = self._env.clock.now_s, self._env.world
        shown = {
            write: fault
            for write, (fault, until_s) in self._writes.items()
            if write.tool.traits.read_back == call.tool.name and now_s < until_s
        }
        if not shown or call.record.fault_hit or (call.error and call.record.fault):
            return
        with suppress(ToolError):
            copy = world.copy_at(len(world.journal))
            for write in shown:
                _run_in(copy, write)
            if _differs(reply := _run_in(copy, call), call):
                call.error = None
                next(iter(shown.values())).falsify(call, from_json(call.show(reply)))
