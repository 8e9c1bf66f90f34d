"""What can be said of calls with no golden path to hold them against: which ones repeat."""

from collections.abc import Sequence

from complexmcp.scoring.entries import Entry
from complexmcp.scoring.verdicts import Verdict


def verdicts_by_repetition(entries: Sequence[Entry]) -> list[Verdict]:
    """A wrong guess cannot be told from a right one, so only sure waste counts as redundant."""
    heard: dict[tuple[str, str], str | None] = {}
    verdicts: list[Verdict] = []
    for entry in entries:
        call = entry.call
        if call.outcome in ("unknown_tool", "invalid") or entry.premature:
            verdicts.append("redundant")
        elif call.fault_hit:
            verdicts.append("excused")
        else:
            reply = call.reply_json or call.text
            again = call.delivered and heard.get(entry.identity) == reply
            verdicts.append("redundant" if again else "useful")
            if call.delivered:
                heard[entry.identity] = reply
    return verdicts


def troubled_calls(entries: Sequence[Entry]) -> list[list[Entry]]:
    """Each run of identical calls from one that a fault hit up to the first that none did."""
    runs: list[list[Entry]] = []
    unsettled: dict[tuple[str, str], list[Entry]] = {}
    for entry in entries:
        call, key = entry.call, entry.identity
        if key not in unsettled and call.fault_hit:
            runs.append(unsettled.setdefault(key, []))
        if key in unsettled:
            unsettled[key].append(entry)
            if got_through(entry):
                del unsettled[key]
    return runs


def got_through(entry: Entry) -> bool:
    """Whether the tool itself answered, if only to refuse."""
    call = entry.call
    return call.delivered and not call.fault_hit and call.outcome in ("ok", "error")


def wrote_twice(tries: Sequence[Entry]) -> bool:
    calls = [entry.call for entry in tries]
    return sum(bool(c.changes or (c.traits.unsafe_to_repeat and c.reply_json)) for c in calls) > 1
