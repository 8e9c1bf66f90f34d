"""The job scorer judges a job by the state in which each of its cases ends."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from complexmcp.core.trace import Change, WorldEvent
from complexmcp.core.values import Json, leaves
from complexmcp.scoring.matching import GradedCall
from complexmcp.scoring.review import CaseResult, Failure, Review, Scorer
from complexmcp.scoring.state import StateGrade
from complexmcp.tasks.cases import Case, Expectation, JobData

_NEEDLESS_QUESTION_CALLS = 5
"""A question that did not need asking costs as much efficiency as this many calls."""
_MAX_REASONS = 20


class JobScorer(Scorer, name="job"):
    """An episode succeeds if every case ends right and nothing outside the cases has changed."""

    def grade_cases(self, review: Review) -> list[CaseResult]:
        job, tables = _job_of(review), _find_final_records(review)
        last_written_s: dict[object, float] = {}
        for graded, change in _agent_changes(review):
            last_written_s |= dict.fromkeys(_mentioned_in(change), graded.call.started_s)
        return [_grade(case, tables, last_written_s.get(case.id)) for case in job.cases]

    def grade_state(self, review: Review) -> StateGrade:
        job = _job_of(review)
        ids = {case.id for case in job.cases}
        judged = {each.table for case in job.cases for each in case.expected}
        outside: dict[tuple[str, str], list[tuple[GradedCall, Change]]] = defaultdict(list)
        for graded, change in _agent_changes(review):
            is_in_a_case = change.table in judged and not ids.isdisjoint(_mentioned_in(change))
            if not (is_in_a_case or change.table in job.free_tables):
                outside[change.table, change.key].append((graded, change))
        left_changed = [
            edits for edits in outside.values() if edits[0][1].before != edits[-1][1].after
        ]
        collateral = dict.fromkeys(graded for edits in left_changed for graded, _ in edits)
        return StateGrade((), tuple(collateral), complete=True)

    def is_task_done(self, review: Review) -> bool:
        return all(case.correct for case in review.cases)

    def is_success(self, review: Review) -> bool:
        return review.claim_holds and not review.state.collateral

    def score(self, review: Review) -> float:
        if review.state.collateral:
            return 0.0
        if review.success:
            return 0.25 + 0.75 * _rate_economy(review)
        partial = 0.2 * sum(case.correct for case in review.cases) / len(review.cases)
        return partial / 2 if review.end.status == "done" else partial

    def explain_failure(self, review: Review) -> Failure:
        wrong = [case for case in review.cases if not case.correct]
        reasons = [f"Case {it.id} ({it.skill}) ended wrong: {it.problem}." for it in wrong]
        if len(reasons) > _MAX_REASONS:
            reasons[_MAX_REASONS:] = [f"So did {len(reasons) - _MAX_REASONS} more cases."]
        if review.end.status == "done":
            return Failure("wrong_case", reasons)
        cause = "gave_up" if review.end.status == "blocked" else "over_refusal"
        return Failure(cause, [f"The agent said {review.end.status}, not done.", *reasons])


def _job_of(review: Review) -> JobData:
    assert review.task.job
    return review.task.job


def _rate_economy(review: Review) -> float:
    """Return the reference policy's calls over the agent's, with needless questions weighted."""
    needless = _job_of(review).needless_answer
    weights = [
        _NEEDLESS_QUESTION_CALLS if needless in (call.reply_json or "") else 1
        for call in review.calls
        if not call.fault_hit
    ]
    return min(1.0, len(review.task.reference_run) / max(1, sum(weights)))


def _agent_changes(review: Review) -> Iterator[tuple[GradedCall, Change]]:
    for graded in sorted(review.alignment.graded_calls, key=lambda each: each.call.applied):
        yield from ((graded, change) for change in graded.call.changes)


def _mentioned_in(change: Change) -> list[object]:
    return [change.key, *leaves([change.before, change.after])]


def _find_final_records(review: Review) -> dict[str, dict[str, Json]]:
    """Return, by table and id, each record that the job set up or that anyone changed."""
    moments = [((call.applied, 0), call.changes) for call in review.calls]
    moments += [((it.order, 1), it.changes) for it in review.events if isinstance(it, WorldEvent)]
    moments.sort(key=lambda pair: pair[0])
    tables: dict[str, dict[str, Json]] = defaultdict(dict)
    for change in [*_job_of(review).setup, *(it for _, changes in moments for it in changes)]:
        if change.after is None:
            tables[change.table].pop(change.key, None)
        else:
            tables[change.table][change.key] = change.after
    return tables


def _grade(case: Case, tables: dict[str, dict[str, Json]], written_s: float | None) -> CaseResult:
    problem = _find_problem(case.expected, tables)
    if problem and written_s is not None and written_s < (case.changed_at_s or 0):
        problem = _find_problem(case.expected_before, tables) and problem
    return CaseResult(case.id, case.skill, not problem, problem)


def _find_problem(expected: Iterable[Expectation], tables: dict[str, dict[str, Json]]) -> str:
    """Describe the first expectation that does not hold, or return an empty string."""
    for each in expected:
        records = tables[each.table]
        if "id" in each.values:
            records = {key: records[key] for key in [each.values["id"]] if key in records}
        found = sum(each.matches(key, record) for key, record in records.items())
        if found != each.count:
            wanted = ", ".join(f"{name}={value!r}" for name, value in each.values.items())
            return f"{each.table} should have {each.count} with {wanted}, and has {found}"
    return ""
