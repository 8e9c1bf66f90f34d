"""Replies that look fine and are not. A careful agent can always find out."""

from pydantic_core import from_json, to_json

from complexmcp.faults.exchange import Exchange
from complexmcp.faults.fault import Fault, Spell
from complexmcp.faults.injector import Injector
from complexmcp.servers.tool_error import ToolError
from complexmcp.servers.tools import Tool
from complexmcp.servers.world import World


class StaleRead(Fault):
    kind: str = "stale_read"

    def can_touch(self, tool: Tool) -> bool:
        return not (tool.traits.writes or tool.slow or tool.real)

    def meet_reply(self, exchange: Exchange, spell: Spell, injector: Injector) -> None:
        data = from_json(_older_reply(exchange, injector.world))
        exchange.text, exchange.call.reply_json = to_json(data | {"stale": True}).decode(), None
        exchange.spoil(self.kind)


def _older_reply(exchange: Exchange, world: World) -> str:
    """From before the episode's writes if that differs, or else from the archive's data."""
    for seeded in (world.seeded, world.seeded.twin("archive")):
        try:
            older = exchange.tool.run(World(seeded, world.health), exchange.arguments)
        except ToolError:
            continue
        if older != exchange.text:
            return older
    return exchange.text or "{}"


class SilentNoop(Fault):
    kind: str = "silent_noop"

    casts_doubt = True
    fakes_writes = True

    def can_touch(self, tool: Tool) -> bool:
        return tool.traits.writes and bool(tool.traits.read_back)

    def meet_reply(self, exchange: Exchange, spell: Spell, injector: Injector) -> None:
        call, world = exchange.call, injector.world
        if call.changes:
            world.undo_since(exchange.mark)
            world.answered.pop((call.tool, exchange.arguments.get("idempotency_key") or ""), None)
            call.changes, call.reply_json = (), None
            exchange.spoil(self.kind)
