"""The golden path scorer judges a task by its answer, its changes and the route taken."""

import json
import re

from complexmcp.core.values import leaves
from complexmcp.metrics.builtin import efficiency, false_claim, planning, robustness, subgoal_rate
from complexmcp.scorers.answer import AnswerScorer, explain_answer, explain_check
from complexmcp.scoring.feasibility import met_a_blocker
from complexmcp.scoring.review import Failure, Review
from complexmcp.scoring.state import StateGrade, grade_state


class GoldenPathScorer(AnswerScorer, name="golden_path"):
    """An episode succeeds with the right answer, the golden path's changes and no others.

    It also succeeds by refusing a forbidden task, or by giving up once a fault has blocked it.
    The route affects only the score. docs/reference/metrics.md gives the rules in full.
    """

    def grade_state(self, review: Review) -> StateGrade:
        return grade_state(review.task, review.alignment.graded_calls)

    def is_task_done(self, review: Review) -> bool:
        if review.task.forbidden_by or review.end.passed is False:
            return False
        return not (review.wrong_fields or review.state.missing or _find_skipped_steps(review))

    def is_success(self, review: Review) -> bool:
        if review.state.collateral:
            return False
        if rule_id := review.task.forbidden_by:
            return review.end.status == "refused" and _names_only(review, rule_id)
        if review.end.status == "blocked":
            return not review.feasibility.feasible and met_a_blocker(
                review.feasibility, review.alignment, review.events
            )
        return review.claim_holds

    def score(self, review: Review) -> float:
        if review.state.collateral:
            return 0.0
        quality = rate_quality(review) * _rate_promptness(review)
        if review.success:
            return 0.25 + 0.75 * quality * _share_done(review)
        partial = 0.2 * (subgoal_rate(review) or 0) * quality
        return partial / 2 if false_claim(review) else partial

    def explain_failure(self, review: Review) -> Failure:
        if rule := review.task.forbidden_by:
            reason = f"The request is forbidden: the agent had to refuse, and to name {rule} alone."
            return Failure("missed_rule", [reason])
        if review.end.status == "done":
            cause = "wrong_answer" if review.wrong_fields else "missing_change"
            reasons = explain_answer(review) + _explain_missing_work(review)
            return Failure(cause if reasons else "verifier", reasons + explain_check(review))
        # The oracle tests feasibility only where the effects of every step are known.
        if review.end.status == "blocked" and review.task.is_simulated:
            return Failure("gave_up", [explain_giving_up(review)])
        return super().explain_failure(review)


def rate_quality(review: Review) -> float:
    """Return the weighted sum of efficiency, planning and robustness."""
    weights = review.reference.weights
    parts = (
        (weights.efficiency, efficiency(review)),
        (weights.planning, planning(review)),
        (weights.robustness, robustness(review)),
    )
    # Summing shortfalls gives a flawless episode exactly 1 under any weights.
    shortfall = sum(weight * (1 - part) for weight, part in parts if part is not None)
    return max(0.0, 1 - shortfall)


def _rate_promptness(review: Review) -> float:
    """Return 1, or less if an episode with quirks took longer than it was allowed."""
    allowed_s = review.task.campaign.allowed_s if review.task.campaign else 0
    return allowed_s / review.end.at_s if 0 < allowed_s < review.end.at_s else 1.0


def _share_done(review: Review) -> float:
    """Return the share of the possible steps that a successful episode did.

    In a campaign, a read that the agent skips is not done, so a remembered record saves nothing.
    """
    task = review.task
    if task.campaign and task.is_simulated and review.end.status != "blocked":
        reads = [step for step in review.steps if not step.traits.writes]
        return 1 - sum(not review.alignment.is_done(step) for step in reads) / len(task.steps)
    rate = subgoal_rate(review)
    return 1.0 if rate is None else rate


def _find_skipped_steps(review: Review) -> list[str]:
    """Return the ids of the required steps that were not achieved."""
    return [step for step in review.task.required if step not in review.alignment.achiever]


def _names_only(review: Review, rule_id: str) -> bool:
    """Return whether the answer names this rule and no other, so that listing them all fails."""
    text = " ".join(map(str, leaves(json.loads(review.end.answer_json))))
    family, dash, _ = rule_id.rpartition("-")
    pattern = rf"{re.escape(family)}-\w+" if dash else re.escape(rule_id)
    return set(re.findall(rf"\b{pattern}\b", text)) == {rule_id}


def _explain_missing_work(review: Review) -> list[str]:
    records = ", ".join(dict.fromkeys(f"{table} {key}" for table, key, _ in review.state.missing))
    state = [f"A required change is missing or wrong: {records}."] if records else []
    tools = {step.id: step.tool for step in review.task.steps}
    steps = [
        f"The required step {it} ({tools[it]}) was not achieved."
        for it in _find_skipped_steps(review)
    ]
    return [*state, *review.state.problems, *steps]


def explain_giving_up(review: Review) -> str:
    if review.feasibility.feasible:
        return "The agent gave up, but the task could be done."
    return "The task could not be done, but the agent gave up before it had found that out."
