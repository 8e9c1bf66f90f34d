"""Which reads check a write: one for any write, and one more where a fault left it in doubt."""

from collections.abc import Sequence

from complexmcp.scoring.entries import Entry
from complexmcp.values import Leaf, leaves

_CONFLICT, _TIMEOUT = 409, 504
_REMEMBERED_WRITES = 60
"""As many as the longest task has steps. It keeps a flood of writes from costing its square."""


def mark_read_backs(reads: Sequence[Entry], writes: Sequence[Entry]) -> None:
    """Set `checks` on each read that comes after one of these writes and looks at its outcome."""
    unsent = [write for write in reversed(writes) if _reads_allowed(write)]
    allowed: dict[Entry, int] = {}
    for entry in reads if unsent else ():
        call = entry.call
        if call.outcome in ("unknown_tool", "invalid"):
            continue
        while unsent and unsent[-1].call.sent < call.sent:
            allowed[unsent[-1]] = _reads_allowed(unsent[-1])
            unsent.pop()
            if len(allowed) > _REMEMBERED_WRITES:
                del allowed[next(iter(allowed))]
        named = entry.values.union(leaves(entry.request)) if allowed else entry.values
        entry.checks = write = next((w for w in allowed if _looks_at(entry, named, w)), None)
        if write and not call.fault_hit and not entry.earlier_page:
            allowed[write] -= 1
            if not allowed[write]:
                del allowed[write]


def _reads_allowed(write: Entry) -> int:
    call = write.call
    in_doubt = (
        call.status == _TIMEOUT or not call.delivered or (call.fault_hit and not call.is_error)
    )
    return (
        2 if in_doubt else int(not call.is_error or (call.fault_hit and call.status == _CONFLICT))
    )


def _looks_at(read: Entry, named: frozenset[Leaf], write: Entry) -> bool:
    """`named` holds the values in the read's request and reply."""
    written = write.call
    if read.call.traits.twin:
        return False
    gave_up = written.gave_up_s is not None and written.gave_up_s <= read.call.started_s
    if read.call.sent < written.landed and not gave_up:
        return False
    if any(change.key in named for change in written.changes):
        return True
    if written.real_json:  # What it changed is unknown, but its arguments say what it was about.
        return any(isinstance(each, str) and each in named for each in leaves(write.request))
    return read.call.tool == written.traits.read_back and all(
        read.request[name] in (None, write.request[name])
        for name in read.request.keys() & write.request.keys()
        if name.endswith("_id")
    )
