"""Which reads check a write: one for any write, and one more where a fault left it in doubt."""

from collections.abc import Sequence

from complexmcp.scoring.entries import Entry
from complexmcp.values import leaves

_CONFLICT, _TIMEOUT = 409, 504


def mark_read_backs(entries: Sequence[Entry], writes: Sequence[Entry]) -> None:
    """Set `checks` on each read that comes after one of these writes and looks at its outcome."""
    allowed = {write: count for write in writes if (count := _reads_allowed(write))}
    for entry in entries if allowed else ():
        call = entry.call
        if call.traits.writes or entry.achieves or call.outcome in ("unknown_tool", "invalid"):
            continue
        write = next((each for each in allowed if _looks_at(entry, each)), None)
        entry.checks = write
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


def _looks_at(read: Entry, write: Entry) -> bool:
    written = write.call
    if read.call.traits.twin:
        return False
    gave_up = written.gave_up_s is not None and written.gave_up_s <= read.call.started_s
    if read.call.sent < written.sent or (read.call.sent < written.landed and not gave_up):
        return False
    keys = {change.key for change in written.changes}
    if not keys.isdisjoint(read.values) or not keys.isdisjoint(leaves(read.request)):
        return True
    shared = read.request.keys() & write.request.keys()
    return read.call.tool == written.traits.read_back and all(
        read.request[name] in (None, write.request[name]) for name in shared if name.endswith("_id")
    )
