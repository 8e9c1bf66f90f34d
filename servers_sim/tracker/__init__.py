"""The issue tracker holds projects, their sprints and issues, and what blocks what."""

import itertools
from datetime import date, timedelta
from typing import Annotated, Literal, get_args

from complexmcp.authoring import Record, Row, table
from servers_sim.staff import someone_in

IssueId = Annotated[str, "An issue's id, such as ISS-123456."]
ProjectId = Annotated[str, "A project's id, such as PRJ-123456."]
IssueStatus = Literal["open", "in_progress", "in_review", "closed"]
SprintStatus = Literal["planned", "active", "completed"]
Label = Literal["bug", "debt", "feature", "performance", "security"]
StoryPoints = Literal[1, 2, 3, 5, 8, 13]

# What each of a project's issues is, by its position. The Git host follows the same order.
CLOSED = range(8)
IN_REVIEW = range(8, 10)
IN_PROGRESS = range(10, 12)
STUCK = 12
BACKLOG = range(13, 16)
ISSUES_PER_PROJECT = BACKLOG.stop

WEEKS_OF_HISTORY = 3

_CODE_NAMES = (
    "Albatross", "Bittern", "Curlew", "Dunlin", "Egret", "Fulmar", "Gannet", "Heron",
    "Ibis", "Jackdaw", "Kestrel", "Linnet", "Merlin", "Nightjar", "Osprey", "Petrel",
)  # fmt: skip
_PARTS = (
    "login form", "search index", "invoice export", "audit log", "image upload", "settings page",
    "billing job", "session cache", "email digest", "admin console", "public API", "price feed",
)  # fmt: skip
_CHORES = (
    "Fix a crash in", "Speed up", "Add metrics to", "Translate", "Rewrite", "Document",
    "Validate input to", "Add tests for", "Remove dead code from", "Stop timeouts in",
)  # fmt: skip
_TITLES = tuple(f"{chore} the {part}" for chore, part in itertools.product(_CHORES, _PARTS))


class Project(Record):
    project_id: str
    name: str
    lead_id: str


class Sprint(Record):
    sprint_id: str
    project_id: str
    name: str
    status: SprintStatus
    starts_on: date
    ends_on: date
    capacity_points: int


class Issue(Record):
    issue_id: str
    project_id: str
    title: str
    description: str
    created_on: date
    status: IssueStatus = "open"
    assignee_id: str | None = None
    labels: tuple[Label, ...] = ()
    story_points: int | None = None
    sprint_id: str | None = None
    blocker_ids: tuple[str, ...] = ()
    closed_on: date | None = None

    @property
    def is_void(self) -> bool:
        return self.status == "closed"


class IssueComment(Record):
    issue_comment_id: str
    issue_id: str
    author_id: str
    text: str
    posted_on: date

    is_sent = True


def monday(today: date, weeks_ago: int) -> date:
    return today - timedelta(days=today.weekday(), weeks=weeks_ago)


@table("PRJ", size=6)
def projects(row: Row) -> Project:
    lead_id = someone_in("engineering", row)
    return Project(project_id=row.id, name=row.distinct(_CODE_NAMES), lead_id=lead_id)


@table("SPR", size=3, per=projects)
def sprints(row: Row) -> Sprint:
    """Build a sprint of a fortnight. The active one began last week."""
    project = row.parent(projects)
    statuses: tuple[SprintStatus, ...] = ("completed", "active", "planned")
    number = row.seeded.rng("first sprint", project.project_id).between(4, 90) + row.position
    starts_on = monday(row.seeded.today, WEEKS_OF_HISTORY - 2 * row.position)
    return Sprint(
        sprint_id=row.id,
        project_id=project.project_id,
        name=f"{project.name} sprint {number}",
        status=statuses[row.position],
        starts_on=starts_on,
        ends_on=starts_on + timedelta(days=13),
        capacity_points=row.between(32, 42),
    )


@table("ISS", size=ISSUES_PER_PROJECT, per=projects)
def issues(row: Row) -> Issue:
    project, status = row.index // ISSUES_PER_PROJECT, _status_at(row.position)
    closed_on = _closing_day(row) if status == "closed" else None
    in_old_sprint = closed_on is not None and closed_on < monday(row.seeded.today, 1)
    sprint_id = row.other_id(sprints, project * sprints.per_parent + (0 if in_old_sprint else 1))
    blockers = row.sample(BACKLOG, row.between(2, 3)) if row.position == STUCK else []
    first = row.index - row.position
    return Issue(
        issue_id=row.id,
        project_id=row.other_id(projects, project),
        title=row.distinct(_TITLES),
        description=row.pick(row.pools.sentences),
        created_on=row.days_ago(40, 90),
        status=status,
        assignee_id=None if status == "open" else someone_in("engineering", row),
        labels=tuple(sorted(row.sample(get_args(Label), row.between(1, 2)))),
        story_points=row.pick((1, 2, 3, 5, 8)),
        sprint_id=None if status == "open" else sprint_id,
        blocker_ids=tuple(sorted(row.other_id(issues, first + at) for at in blockers)),
        closed_on=closed_on,
    )


@table("ICM", size=1, per=issues)
def issue_comments(row: Row) -> IssueComment | None:
    if row.chance(0.4):
        return None
    return IssueComment(
        issue_comment_id=row.id,
        issue_id=row.other_id(issues, row.index),
        author_id=someone_in("engineering", row),
        text=row.pick(row.pools.sentences),
        posted_on=row.days_ago(1, 39),
    )


def _status_at(position: int) -> IssueStatus:
    if position in CLOSED:
        return "closed"
    if position in IN_REVIEW:
        return "in_review"
    return "in_progress" if position in IN_PROGRESS else "open"


def _closing_day(row: Row) -> date:
    """Return the day on which an issue closed.

    The first issues close one a week, Wednesday or later, so that no week is without work.
    """
    if row.position < WEEKS_OF_HISTORY:
        weeks_ago, weekday = row.position + 1, row.between(2, 4)
    else:
        weeks_ago, weekday = row.between(1, WEEKS_OF_HISTORY), row.between(0, 4)
    return monday(row.seeded.today, weeks_ago) + timedelta(days=weekday)
