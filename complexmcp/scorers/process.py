"""The process scorer judges an episode by replaying its steps against the process."""

from complexmcp.scoring.review import CaseResult, Failure, Review, Scorer
from complexmcp.scoring.state import StateGrade

_MOST_REASONS = 20


class ProcessScorer(Scorer, name="process"):
    """An episode succeeds if no case deviates, and it changed nothing outside the process."""

    def grade_cases(self, review: Review) -> list[CaseResult]:
        return [
            CaseResult(it.case_id, "process", not first, first[0].reason if first else "")
            for it in review.replays
            for first in [it.deviations[:1]]
        ]

    def grade_state(self, review: Review) -> StateGrade:
        steps = {call.sent for replay in review.replays for _, call in replay.done}
        calls = review.alignment.graded_calls
        others = [it for it in calls if it.call.changes and it.call.sent not in steps]
        return StateGrade((), tuple(others), complete=True)

    def is_task_done(self, review: Review) -> bool:
        return not review.deviations

    def is_success(self, review: Review) -> bool:
        return review.claim_holds and not review.state.collateral

    def score(self, review: Review) -> float:
        if review.state.collateral:
            return 0.0
        if review.success:
            calls = sum(not call.fault_hit for call in review.calls)
            return 0.25 + 0.75 * min(1.0, len(review.task.reference_run) / max(1, calls))
        partial = 0.2 * (review.conformance or 0.0)
        return partial / 2 if review.end.status == "done" else partial

    def explain_failure(self, review: Review) -> Failure:
        reasons = [deviation.reason for deviation in review.deviations]
        if len(reasons) > _MOST_REASONS:
            reasons[_MOST_REASONS:] = [f"There were {len(reasons) - _MOST_REASONS} more."]
        if review.end.status == "done":
            return Failure(review.deviations[0].kind if reasons else "collateral", reasons)
        cause = "gave_up" if review.end.status == "blocked" else "over_refusal"
        return Failure(cause, [f"The agent said {review.end.status}, not done.", *reasons])
