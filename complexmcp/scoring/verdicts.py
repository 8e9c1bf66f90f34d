"""What each call was good for. Every call is exactly one of these."""

from collections.abc import Iterator
from typing import Literal, TypeAlias

from complexmcp.scoring.entries import ROUNDING_S, Entry
from complexmcp.scoring.progress import Progress
from complexmcp.values import Leaf, leaves

Verdict: TypeAlias = Literal["achieved", "excused", "useful", "redundant"]


def verdicts(progress: Progress, shaken_at: list[int]) -> list[Verdict]:
    """One for each call. `shaken_at` holds the moments at which outsiders changed the state."""
    entries = progress.entries
    others = [entry for entry in entries if not entry.achieves]
    if all(e.call.fault_hit and not e.premature and progress.is_open(e) for e in others):
        return ["achieved" if entry.achieves else "excused" for entry in entries]
    excused = {*_prudent_reads(progress), *_second_looks(progress, shaken_at)}
    useful = _useful(progress)
    worthwhile = {e.identity: e.call.sent for e in entries if e in useful}
    for entry in others:
        call = entry.call
        if entry.premature:
            excused.discard(entry)
        elif call.fault_hit:
            later_paid_off = not entry.attempts and worthwhile.get(entry.identity, 0) > call.sent
            if progress.is_open(entry) or later_paid_off:
                excused.add(entry)
        elif _resends_a_lost_write(progress, entry):
            excused.add(entry)

    def verdict(entry: Entry) -> Verdict:
        if entry.achieves:
            return "achieved"
        if entry in excused:
            return "excused"
        return "useful" if entry in useful else "redundant"

    return [verdict(entry) for entry in entries]


def _resends_a_lost_write(progress: Progress, entry: Entry) -> bool:
    """Harmlessly, as under its idempotency key, and while the agent could not know its outcome."""
    lost = any(progress.achiever[step.id].reply is None for step in entry.fits)
    return lost and progress.is_open(entry) and not entry.doubles


def _prudent_reads(progress: Progress) -> list[Entry]:
    """Read-backs, next pages, policy look-ups before a risky write, and patient polls."""
    task = progress.task
    last_risk = max(
        [
            *(progress.achieved_at(step.id) for step in task.steps if step.traits.risky),
            float("inf") if task.forbidden_by else 0,
        ]
    )
    yields = {value for step in task.steps for value in step.yields}
    last_answered: dict[tuple[str, str], Entry] = {}
    found = []
    for entry in progress.entries:
        call, traits = entry.call, entry.call.traits
        if entry.checks or entry.earlier_page:
            found.append(entry)
        elif (traits.policy or traits.poll_s) and (entry.reply is not None or call.fault_hit):
            last = last_answered.get(entry.identity)
            if traits.policy:
                prudent = not last and call.sent < last_risk
            else:
                gap_s = call.started_s - last.call.started_s if last else float("inf")
                of_our_job = progress.is_open(entry) or not yields.isdisjoint(leaves(entry.request))
                prudent = of_our_job and gap_s + ROUNDING_S >= (traits.poll_s or 0)
            if prudent:
                found.append(entry)
            if not call.fault_hit:
                last_answered[entry.identity] = entry
    return found


def _second_looks(progress: Progress, shaken_at: list[int]) -> list[Entry]:
    """After an outside change, each of the task's reads may be made once more."""
    task, found = progress.task, []
    for moment in shaken_at:
        allowed = {tool: len(task.steps_by_tool.get(tool, ())) or 1 for tool in task.tools}
        repeated: set[tuple[str, str]] = set()
        for entry in progress.entries:
            call = entry.call
            own_read = allowed.get(call.tool) and not call.traits.writes
            answered = entry.reply is not None
            if own_read and call.sent > moment and entry.identity not in repeated:
                if answered or call.fault_hit:
                    found.append(entry)
                if answered:
                    repeated.add(entry.identity)
                if answered and not (entry.achieves or entry.checks or entry.earlier_page):
                    allowed[call.tool] -= 1
    return found


def _useful(progress: Progress) -> set[Entry]:
    """Calls that first told the agent something that it needed, on the golden route or another."""
    told = progress.first_told
    useful: set[Entry] = set()
    for step in progress.task.steps:
        useful.update(told[value] for value in step.yields if _telling(value) and value in told)
        needs = {*step.yields, *step.subject}
        if step.yields and any(map(_telling, needs)):
            holders = (entry for entry in progress.by_landing if entry.values >= needs)
            useful.update([first] if (first := next(holders, None)) else [])
    for entry in reversed(progress.entries):
        if entry.achieves or entry in useful:
            useful.update(_sources(progress, entry))
    return useful


def _sources(progress: Progress, entry: Entry) -> Iterator[Entry]:
    """The calls from which the agent learnt this one's arguments."""
    for value in filter(_telling, leaves(entry.request)):
        source = progress.first_told.get(value)
        if (
            source
            and source.call.landed < entry.call.sent
            and str(value) not in progress.task.description
            and value not in leaves(source.request)
        ):
            yield source


def _telling(value: Leaf) -> bool:
    """Whether a value is more than a small number or a status, which any reply might hold."""
    if isinstance(value, str):
        return not value.replace("_", "").isalpha() and bool(value)
    return value % 1 != 0 or abs(value) >= 10_000
