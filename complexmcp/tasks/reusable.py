"""Which of a recipe's replies an episode can be given as they are."""

from collections.abc import Sequence

from complexmcp.servers.known_reads import THE_TIME, KnownRead, KnownReads
from complexmcp.tasks.recording import Recording
from complexmcp.tasks.task import Step


def find_known_reads(calls: Sequence[Recording], steps: Sequence[Step]) -> KnownReads:
    """Those that depend on seeded rows alone: not on a write, the time or a server's health."""
    known, unsettled = {}, {THE_TIME}
    for call, step in zip(calls, steps, strict=True):
        tool, tables = call.tool, frozenset(name for name, _ in call.reads)
        if tool.traits.writes:
            unsettled.update(change.table for change in call.changes)
        elif (
            tables and unsettled.isdisjoint(tables) and not (tool.slow or tool.declared.diagnostic)
        ):
            known[tool.name, step.arguments_json] = KnownRead(call.reply_json, tables)
    return known
