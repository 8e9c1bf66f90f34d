"""A verdict says what a call was good for. Every call gets exactly one."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

from complexmcp.core.content import list_media
from complexmcp.core.values import Leaf, leaves
from complexmcp.scoring.alignment import StepAlignment
from complexmcp.scoring.matching import ROUNDING_S, GradedCall
from complexmcp.world.systems import REGISTER_TOOL

Verdict: TypeAlias = Literal["achieved", "excused", "useful", "redundant"]

_POLICY_LOOK_UPS = 5
"""How many look-ups are free for each risky write."""


def judge_by_steps(alignment: StepAlignment, changed_at: list[int]) -> list[Verdict]:
    """Return a verdict for each call. Concurrent actors changed the state at `changed_at`."""
    graded_calls = alignment.graded_calls
    others = [graded for graded in graded_calls if not graded.achieves]
    if all(e.call.fault_hit and not e.premature and alignment.is_open(e) for e in others):
        return ["achieved" if graded.achieves else "excused" for graded in graded_calls]
    useful = _find_useful(alignment)
    excused = {*_find_prudent_reads(alignment), *_find_rereads(alignment, changed_at)}
    excused |= _find_next_pages(graded_calls, excused | useful)
    excused.update(find_register_read(graded_calls))
    worthwhile = {e.identity: e.call.sent for e in graded_calls if e in useful}
    for graded in others:
        call = graded.call
        if graded.premature:
            excused.discard(graded)
        elif call.fault_hit:
            later_paid_off = not graded.attempts and worthwhile.get(graded.identity, 0) > call.sent
            if alignment.is_open(graded) or later_paid_off:
                excused.add(graded)
        elif _resends_a_lost_write(alignment, graded) or _prepares_a_step(alignment, graded):
            excused.add(graded)

    def judge(graded: GradedCall) -> Verdict:
        if graded.achieves:
            return "achieved"
        if graded in excused:
            return "excused"
        return "useful" if graded in useful else "redundant"

    return [judge(graded) for graded in graded_calls]


def judge_by_repetition(graded_calls: Sequence[GradedCall]) -> list[Verdict]:
    """Return a verdict for each call of a task that has no golden path.

    A wrong guess cannot be told from a right one, so only certain waste counts as redundant.
    """
    received: dict[tuple[str, str], object] = {}
    verdicts: list[Verdict] = []
    for graded in graded_calls:
        call = graded.call
        if call.outcome in ("unknown_tool", "invalid") or graded.premature:
            verdicts.append("redundant")
        elif call.fault_hit:
            verdicts.append("excused")
        else:
            reply = call.reply_json or call.text, call.images, list_media(call.real_json)
            again = call.delivered and received.get(graded.identity) == reply
            verdicts.append("redundant" if again else "useful")
            if call.delivered:
                received[graded.identity] = reply
    return verdicts


def excuse_checks(graded_calls: Sequence[GradedCall], verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Return the verdicts with checks excused, for an episode in which a reply may mislead.

    A check repeats a read that was not redundant, or asks about a value from such a call. Each
    such call earns one. A check that a fault spoils, or that turns a page, is free.
    """
    asked: set[tuple[str, str]] = set()
    known: set[Leaf] = set()
    judged: dict[GradedCall, Verdict] = {}
    checks_left = 0
    for graded, verdict in zip(graded_calls, verdicts, strict=True):
        call, judged[graded] = graded.call, verdict
        subjects = {*filter(_is_distinctive, leaves(graded.request))}
        if verdict != "redundant":
            asked.add(graded.identity)
            known |= subjects | graded.values
            checks_left += 1
        elif _may_be_a_check(graded):
            if graded.earlier_page and judged[graded.earlier_page] != "redundant":
                judged[graded] = "excused"
            elif checks_left and (graded.identity in asked or subjects & known):
                judged[graded] = "excused"
                checks_left -= not call.fault_hit
    return [*judged.values()]


def find_register_read(graded_calls: Sequence[GradedCall]) -> list[GradedCall]:
    """Return the first call that gave the agent the systems register, if one did."""
    return [it for it in graded_calls if it.call.tool == REGISTER_TOOL and it.reply is not None][:1]


def _may_be_a_check(graded: GradedCall) -> bool:
    call = graded.call
    is_valid = call.outcome not in ("unknown_tool", "invalid")
    return is_valid and not (call.traits.writes or call.traits.twin or graded.premature)


def _resends_a_lost_write(alignment: StepAlignment, graded: GradedCall) -> bool:
    """Return whether a call harmlessly repeats a write whose outcome the agent could not know."""
    lost = any(alignment.achiever[step.id].reply is None for step in graded.fits)
    return lost and alignment.is_open(graded) and not graded.doubles


def _prepares_a_step(alignment: StepAlignment, graded: GradedCall) -> bool:
    """Return whether a call made the record that another completed, as a draft that was sent."""
    if not graded.by_effect:
        return False
    wanted = {change.key for step in graded.attempts for change in step.changes}
    return alignment.is_open(graded) and any(each.key in wanted for each in graded.call.changes)


def _find_next_pages(graded_calls: Sequence[GradedCall], good: set[GradedCall]) -> set[GradedCall]:
    """Return the later pages of each list that had a good page, or that was tried for a step."""
    first_pages: dict[GradedCall, GradedCall] = {}
    for graded in graded_calls:
        first_pages[graded] = first_pages[graded.earlier_page] if graded.earlier_page else graded
    wanted = {
        first for it, first in first_pages.items() if it in good or it.achieves or it.asks_for
    }
    return {it for it, first in first_pages.items() if it is not first and first in wanted}


def _find_prudent_reads(alignment: StepAlignment) -> list[GradedCall]:
    """Return the read-backs, some policy look-ups before a risky write, and paced polls."""
    task = alignment.task
    risks = [alignment.achieved_at(step.id) for step in task.steps if step.traits.risky]
    risks += [math.inf] if task.forbidden_by else []
    last_risk, look_ups_left = max(risks, default=0), _POLICY_LOOK_UPS * len(risks)
    yields = {value for step in task.steps for value in step.yields}
    all_settled = max(alignment.settled_at(step.id) for step in task.steps)
    last_answered: dict[tuple[str, str], GradedCall] = {}
    found = []
    for graded in alignment.graded_calls:
        call, traits = graded.call, graded.call.traits
        if traits.twin:
            continue
        if graded.checks:
            found.append(graded)
        elif (traits.policy or traits.poll_s) and (graded.reply is not None or call.fault_hit):
            last = last_answered.get(graded.identity)
            if traits.policy:
                prudent = not last and call.sent < last_risk and look_ups_left > 0
                look_ups_left -= prudent and not (call.fault_hit or graded.achieves)
            else:
                gap_s = call.started_s - last.call.started_s if last else math.inf
                is_ours = not yields.isdisjoint(leaves(graded.request))
                is_awaited = alignment.is_open(graded) or (is_ours and call.sent < all_settled)
                prudent = is_awaited and gap_s + ROUNDING_S >= (traits.poll_s or 0)
            if prudent:
                found.append(graded)
            if not call.fault_hit:
                last_answered[graded.identity] = graded
    return found


def _find_rereads(alignment: StepAlignment, changed_at: list[int]) -> list[GradedCall]:
    """Return the reads that concurrent changes excuse: each of the task's, once per change."""
    task, found = alignment.task, []
    for moment in changed_at:
        allowed = {tool: len(task.steps_by_tool.get(tool, ())) or 1 for tool in task.tools}
        repeated: set[tuple[str, str]] = set()
        for graded in alignment.graded_calls:
            call = graded.call
            own_read = allowed.get(call.tool) and not call.traits.writes
            answered = graded.reply is not None
            if own_read and call.sent > moment and graded.identity not in repeated:
                if answered or call.fault_hit:
                    found.append(graded)
                if answered:
                    repeated.add(graded.identity)
                if answered and not (graded.achieves or graded.checks or graded.earlier_page):
                    allowed[call.tool] -= 1
    return found


def _find_useful(alignment: StepAlignment) -> set[GradedCall]:
    """Return the calls that first gave the agent a value that it needed, by any route."""
    sources = alignment.first_source
    useful: set[GradedCall] = set()
    for step in alignment.task.steps:
        useful.update(
            sources[value] for value in step.yields if _is_distinctive(value) and value in sources
        )
        needs = {*step.yields, *step.subject}
        if step.yields and any(map(_is_distinctive, needs)):
            holders = (graded for graded in alignment.by_arrival if graded.values >= needs)
            useful.update([first] if (first := next(holders, None)) else [])
    for graded in reversed(alignment.graded_calls):
        if graded.achieves or graded in useful:
            useful.update(_find_sources(alignment, graded))
    return useful


def _find_sources(alignment: StepAlignment, graded: GradedCall) -> Iterator[GradedCall]:
    """Yield the calls from which the agent learnt this one's arguments."""
    for value in filter(_is_distinctive, leaves(graded.request)):
        source = alignment.first_source.get(value)
        if (
            source
            and source.call.landed < graded.call.sent
            and str(value) not in alignment.task.description
            and value not in leaves(source.request)
        ):
            yield source


def _is_distinctive(value: Leaf) -> bool:
    """Return False for a small number or a status, which any reply might hold."""
    if isinstance(value, str):
        return not value.replace("_", "").isalpha() and bool(value)
    return value % 1 != 0 or abs(value) >= 10_000
