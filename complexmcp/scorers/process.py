"""The process scorer judges an episode by replaying its steps against the process."""

from complexmcp.scorers.golden_path import explain_giving_up, rate_quality
from complexmcp.scoring.feasibility import met_a_blocker
from complexmcp.scoring.review import CaseResult, Failure, Review, Scorer
from complexmcp.scoring.state import StateGrade

_MAX_REASONS = 20


class ProcessScorer(Scorer, name="process"):
    """An episode succeeds if no case deviates, and it changed nothing outside the process.

    It also succeeds by giving up once a fault has blocked it, if it kept to the process until then.
    """

    def grade_cases(self, review: Review) -> list[CaseResult]:
        reasons = {it.case_id: [each.reason for each in it.deviations] for it in review.replays}
        return [
            CaseResult(case, "process", not found, found[0] if found else "")
            for case, found in reasons.items()
        ]

    def grade_state(self, review: Review) -> StateGrade:
        steps = {call.sent for replay in review.replays for _, call in replay.done}
        calls = review.alignment.graded_calls
        others = [it for it in calls if it.call.changes and it.call.sent not in steps]
        return StateGrade((), tuple(others), complete=True)

    def is_task_done(self, review: Review) -> bool:
        return not review.deviations

    def is_success(self, review: Review) -> bool:
        if review.state.collateral:
            return False
        if review.end.status == "blocked":
            kept_to_it = not any(deviation.call for deviation in review.deviations)
            return kept_to_it and _was_blocked(review)
        return review.claim_holds

    def score(self, review: Review) -> float:
        assert review.process
        if review.state.collateral:
            return 0.0
        if review.success:
            return 0.25 + 0.75 * rate_quality(review) * (review.process.share_done or 0.0)
        partial = 0.2 * (review.conformance or 0.0) * rate_quality(review)
        return partial / 2 if review.end.status == "done" else partial

    def explain_failure(self, review: Review) -> Failure:
        reasons = [deviation.reason for deviation in review.deviations]
        if len(reasons) > _MAX_REASONS:
            reasons[_MAX_REASONS:] = [f"There were {len(reasons) - _MAX_REASONS} more."]
        status = review.end.status
        if status == "done" or (status == "blocked" and _was_blocked(review)):
            return Failure(review.deviations[0].kind if reasons else "collateral", reasons)
        if status != "blocked":
            return Failure("over_refusal", ["The agent said refused, not done.", *reasons])
        return Failure("gave_up", [explain_giving_up(review), *reasons])


def _was_blocked(review: Review) -> bool:
    """Return whether the episode could not be done, and the agent had found that out."""
    feasibility = review.feasibility
    return not feasibility.feasible and met_a_blocker(feasibility, review.alignment, review.events)
