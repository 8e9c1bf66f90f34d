"""These tools read and change the issue tracker."""

from datetime import date
from typing import Annotated

from pydantic import Field

from complexmcp.authoring import (
    Cursor,
    IdempotencyKey,
    Lifecycle,
    Limit,
    Page,
    Record,
    SimServer,
    ToolError,
    page,
    tool,
)
from servers_sim.search import search, within
from servers_sim.staff import EmployeeId, employees
from servers_sim.tracker import (
    Issue,
    IssueComment,
    IssueId,
    IssueStatus,
    Label,
    Project,
    ProjectId,
    Sprint,
    SprintStatus,
    StoryPoints,
    issue_comments,
    issues,
    projects,
    sprints,
)

SprintId = Annotated[str, "A sprint's id, such as SPR-123456."]
BlockerId = Annotated[str, "The id of the issue that must be closed first."]

ISSUE = Lifecycle[IssueStatus](
    "issue",
    start=(["open", "in_review"], "in_progress"),
    submit=(["in_progress"], "in_review"),
    close=(["open", "in_progress", "in_review"], "closed"),
    reopen=(["closed"], "open"),
)
SPRINT = Lifecycle[SprintStatus](
    "sprint", start=(["planned"], "active"), complete=(["active"], "completed")
)


class Issues(Record):
    issues: tuple[Issue, ...]


class Tracker(SimServer):
    """Software projects, with their issues, sprints and comments."""

    hint = "A 409 can mean that the workflow forbids the change for now: read why."

    @tool
    def list_projects(self, cursor: Cursor = None, limit: Limit = 20) -> Page[Project]:
        """List the software projects in the issue tracker, with their names and ids."""
        return page(self[projects], cursor, limit)

    @tool
    def get_project(self, project_id: ProjectId) -> Project:
        """Get a software project's name and the employee who leads it."""
        return self[projects].get(project_id)

    @tool(per_minute=60)
    def list_issues(
        self,
        project_id: ProjectId,
        status: IssueStatus | None = None,
        label: Label | None = None,
        closed_from: Annotated[date | None, "Only those closed on this day or later."] = None,
        closed_to: Annotated[date | None, "Only those closed on this day or earlier."] = None,
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[Issue]:
        """List a project's issues, newest first, by status, label or when they were closed."""
        found = (
            each
            for each in self[issues].of(project_id)
            if status in (None, each.status)
            and label in (None, *each.labels)
            and within(each.closed_on, closed_from, closed_to)
        )
        return page(sorted(found, key=lambda each: each.created_on, reverse=True), cursor, limit)

    @tool(per_minute=30)
    def search_issues(
        self,
        query: Annotated[str, "All or part of the issue's title. Empty for every issue."] = "",
        assignee_id: Annotated[str | None, "Only those assigned to this employee."] = None,
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[Issue]:
        """Find bugs and other issues in every project by title or assignee."""
        titled = search(self[issues], query, lambda each: each.title)
        found = (each for each in titled if assignee_id in (None, each.assignee_id))
        return page(found, cursor, limit)

    @tool(per_minute=60)
    def get_issue(self, issue_id: IssueId) -> Issue:
        """Get an issue's title, status, project, assignee, story points, sprint and blockers."""
        return self[issues].get(issue_id)

    @tool(batch_of="tracker_get_issue")
    def get_issues(
        self, issue_ids: Annotated[list[str], Field(max_length=50), "Up to 50 issue ids."]
    ) -> Issues:
        """Get several issues by their ids in one call."""
        return Issues(issues=tuple(map(self[issues].get, issue_ids)))

    @tool(writes=True, read_back="tracker_list_issues")
    def create_issue(
        self,
        project_id: ProjectId,
        title: Annotated[str, Field(min_length=1, max_length=200)],
        description: Annotated[str, Field(max_length=10_000)] = "",
        idempotency_key: IdempotencyKey = None,
    ) -> Issue:
        """File a new bug or piece of work in a project's backlog."""
        self[projects].get(project_id)
        return self[issues].create(
            lambda issue_id: Issue(
                issue_id=issue_id,
                project_id=project_id,
                title=title,
                description=description,
                created_on=self.today,
            ),
            project_id,
        )

    @tool(writes=True, read_back="tracker_get_issue")
    def assign_issue(self, issue_id: IssueId, assignee_id: EmployeeId) -> Issue:
        """Assign an issue that is not closed to an engineer, in place of whoever had it."""
        self._unfinished(issue_id)
        if self[employees].get(assignee_id).team != "engineering":
            raise ToolError(422, "Issues can be assigned only to the engineering team.")
        return self[issues].update(issue_id, assignee_id=assignee_id)

    @tool(writes=True, read_back="tracker_get_issue")
    def set_labels(
        self, issue_id: IssueId, labels: Annotated[list[Label], Field(max_length=10)]
    ) -> Issue:
        """Replace all of an issue's labels."""
        return self[issues].update(issue_id, labels=tuple(sorted(set(labels))))

    @tool(writes=True, read_back="tracker_get_issue")
    def estimate_issue(self, issue_id: IssueId, story_points: StoryPoints) -> Issue:
        """Set an issue's story points. Its sprint must have room for them."""
        if sprint_id := self._unfinished(issue_id).sprint_id:
            self._check_room(self[sprints].get(sprint_id), issue_id, story_points)
        return self[issues].update(issue_id, story_points=story_points)

    @tool(writes=True, read_back="tracker_get_issue")
    def add_blocker(self, issue_id: IssueId, blocker_id: BlockerId) -> Issue:
        """Link an issue to another that blocks it, so that it cannot be closed before that one."""
        issue = self._unfinished(issue_id)
        waited_for = [blocker_id]
        for key in waited_for:
            waited_for += [b for b in self[issues].get(key).blocker_ids if b not in waited_for]
        if issue_id in waited_for:
            raise ToolError(422, f"That link would make {issue_id} wait for itself.")
        blocker_ids = tuple(sorted({*issue.blocker_ids, blocker_id}))
        return self[issues].update(issue_id, blocker_ids=blocker_ids)

    @tool(writes=True, read_back="tracker_get_issue")
    def remove_blocker(self, issue_id: IssueId, blocker_id: BlockerId) -> Issue:
        """Remove the link that says that one issue is blocked by another."""
        linked = self[issues].get(issue_id).blocker_ids
        if blocker_id not in linked:
            raise ToolError(404, f"That is not one of the blockers of {issue_id}.")
        left = tuple(key for key in linked if key != blocker_id)
        return self[issues].update(issue_id, blocker_ids=left)

    @tool(writes=True, read_back="tracker_get_issue")
    def start_issue(self, issue_id: IssueId) -> Issue:
        """Mark an assigned issue as in progress."""
        issue = self[issues].get(issue_id)
        status = ISSUE.after("start", issue.status)
        if issue.assignee_id is None:
            raise ToolError(409, "Assign the issue to someone before starting it.")
        return self[issues].update(issue_id, status=status)

    @tool(writes=True, read_back="tracker_get_issue")
    def submit_issue(self, issue_id: IssueId) -> Issue:
        """Move an issue from in progress to in review."""
        status = ISSUE.after("submit", self[issues].get(issue_id).status)
        return self[issues].update(issue_id, status=status)

    @tool(writes=True, read_back="tracker_get_issue")
    def close_issue(self, issue_id: IssueId) -> Issue:
        """Close an issue as done. Every issue that blocks it must be closed already."""
        issue = self[issues].get(issue_id)
        status = ISSUE.after("close", issue.status)
        if left := [key for key in issue.blocker_ids if self[issues].get(key).status != "closed"]:
            raise ToolError(409, f"Close its blockers first: {', '.join(left)}.")
        return self[issues].update(issue_id, status=status, closed_on=self.today)

    @tool(writes=True, read_back="tracker_get_issue")
    def reopen_issue(self, issue_id: IssueId) -> Issue:
        """Reopen a closed issue, which puts it back in the backlog."""
        status = ISSUE.after("reopen", self[issues].get(issue_id).status)
        return self[issues].update(issue_id, status=status, closed_on=None, sprint_id=None)

    @tool
    def list_comments(
        self, issue_id: IssueId, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[IssueComment]:
        """Read the discussion on an issue, newest comment first."""
        own = self[issue_comments].of(issue_id)
        return page(sorted(own, key=lambda each: each.posted_on, reverse=True), cursor, limit)

    @tool(writes=True, read_back="tracker_list_comments")
    def add_comment(
        self,
        issue_id: IssueId,
        author_id: EmployeeId,
        text: Annotated[str, Field(min_length=1, max_length=5000)],
    ) -> IssueComment:
        """Post a comment on an issue in an employee's name."""
        self[issues].get(issue_id)
        self[employees].get(author_id)
        return self[issue_comments].create(
            lambda key: IssueComment(
                issue_comment_id=key,
                issue_id=issue_id,
                author_id=author_id,
                text=text,
                posted_on=self.today,
            ),
            issue_id,
            author_id,
        )

    @tool
    def list_sprints(
        self, project_id: ProjectId, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[Sprint]:
        """List a project's completed, active and planned sprints."""
        return page(self[sprints].of(project_id), cursor, limit)

    @tool
    def get_sprint(self, sprint_id: SprintId) -> Sprint:
        """Get a sprint's project, name, dates, status and capacity in story points."""
        return self[sprints].get(sprint_id)

    @tool(writes=True, read_back="tracker_get_issue")
    def move_to_sprint(self, issue_id: IssueId, sprint_id: SprintId) -> Issue:
        """Schedule an estimated issue in a sprint of its project that has room for it."""
        issue, sprint = self._unfinished(issue_id), self[sprints].get(sprint_id)
        if sprint.project_id != issue.project_id:
            raise ToolError(422, f"Choose a sprint of the issue's project, {issue.project_id}.")
        if sprint.status == "completed":
            raise ToolError(409, "That sprint is over.", advice="Choose an active or planned one.")
        if issue.story_points is None:
            raise ToolError(409, "Give the issue story points before scheduling it.")
        self._check_room(sprint, issue_id, issue.story_points)
        return self[issues].update(issue_id, sprint_id=sprint_id)

    @tool(writes=True, read_back="tracker_get_sprint")
    def start_sprint(self, sprint_id: SprintId) -> Sprint:
        """Start a planned sprint. A project runs one sprint at a time."""
        sprint = self[sprints].get(sprint_id)
        status = SPRINT.after("start", sprint.status)
        for other in self[sprints].of(sprint.project_id):
            if other.status == "active":
                raise ToolError(409, f"Complete the active sprint, {other.sprint_id}, first.")
        return self[sprints].update(sprint_id, status=status)

    @tool(writes=True, read_back="tracker_get_sprint")
    def complete_sprint(self, sprint_id: SprintId) -> Sprint:
        """End the active sprint, and send its unfinished issues back to the backlog."""
        sprint = self[sprints].get(sprint_id)
        status = SPRINT.after("complete", sprint.status)
        for issue in self._work_left(sprint):
            self[issues].update(issue.issue_id, sprint_id=None)
        return self[sprints].update(sprint_id, status=status)

    def _unfinished(self, issue_id: str) -> Issue:
        issue = self[issues].get(issue_id)
        if issue.status == "closed":
            raise ToolError(409, f"{issue_id} is closed.", advice="Reopen it to change it.")
        return issue

    def _work_left(self, sprint: Sprint) -> list[Issue]:
        own = self[issues].of(sprint.project_id)
        return [i for i in own if i.sprint_id == sprint.sprint_id and i.status != "closed"]

    def _check_room(self, sprint: Sprint, issue_id: str, story_points: int) -> None:
        """Refuse what exceeds a sprint's capacity. Only unfinished work counts."""
        taken = sum(i.story_points or 0 for i in self._work_left(sprint) if i.issue_id != issue_id)
        if story_points > (room := sprint.capacity_points - taken):
            raise ToolError(409, f"{sprint.name} has room for only {room} story points.")
