"""These tools read and change the Git host."""

from collections.abc import Iterator
from datetime import date
from typing import Annotated

from pydantic import Field

from complexmcp.authoring import Cursor, Lifecycle, Limit, Page, SimServer, ToolError, page, tool
from servers_sim.git import (
    CHECK_NAMES,
    MAIN,
    Branch,
    Check,
    CodeReview,
    Commit,
    MergePolicy,
    PullRequest,
    PullRequestStatus,
    Release,
    Repository,
    Verdict,
    branches,
    code_reviews,
    commits,
    merge_policy,
    pull_requests,
    releases,
    repositories,
)
from servers_sim.search import within
from servers_sim.staff import EmployeeId, employees
from servers_sim.tracker import Issue, IssueId, ProjectId, issues

RepositoryId = Annotated[str, "A repository's id, such as REPO-123456."]
BranchId = Annotated[str, "A branch's id, such as BRA-123456."]
PullRequestId = Annotated[str, "A pull request's id, such as PR-123456."]
BranchName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._/-]{0,99}$")]
Tag = Annotated[str, Field(pattern=r"^v[0-9]{1,4}(\.[0-9]{1,4}){2}$"), "Such as v1.4.0."]

PULL_REQUEST = Lifecycle[PullRequestStatus](
    "pull request",
    review=(["open"], "open"),
    check=(["open"], "open"),
    merge=(["open"], "merged"),
    close=(["open"], "closed"),
)

_UNCHECKED = tuple(Check(name=name, status="pending") for name in CHECK_NAMES)


def _version(tag: str) -> tuple[int, ...]:
    return tuple(map(int, tag[1:].split(".")))


class Git(SimServer):
    """Git hosting: repositories, branches, pull requests, code review, CI checks and releases."""

    depends_on = ("tracker",)
    per_minute = 80

    @tool
    def get_repository(self, repository_id: RepositoryId) -> Repository:
        """Get a Git repository's name, maintainer and tracker project."""
        return self[repositories].get(repository_id)

    @tool
    def get_project_repository(self, project_id: ProjectId) -> Repository:
        """Find the Git repository that holds a tracker project's code."""
        return self[repositories].of(project_id)[0]

    @tool(policy=True)
    def get_merge_policy(self, repository_id: RepositoryId) -> MergePolicy:
        """Get how many approvals, and which passing CI checks, a repository asks of a merge."""
        self[repositories].get(repository_id)
        return merge_policy(self.world.seeded, repository_id)

    @tool(fallback_for="tracker_get_issue", per_minute=30)
    def get_linked_issue(self, issue_id: IssueId) -> Issue:
        """Read an issue from the Git host's mirror of the tracker, as when the tracker is down."""
        return self[issues].get(issue_id)

    @tool
    def list_branches(
        self, repository_id: RepositoryId, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[Branch]:
        """List a repository's branches, newest first."""
        own = self[branches].of(repository_id)
        return page(sorted(own, key=lambda each: each.created_on, reverse=True), cursor, limit)

    @tool
    def get_branch(self, branch_id: BranchId) -> Branch:
        """Get a Git branch's name and repository."""
        return self[branches].get(branch_id)

    @tool(writes=True, read_back="git_list_branches")
    def create_branch(self, repository_id: RepositoryId, name: BranchName) -> Branch:
        """Start a new branch from a repository's main branch."""
        if any(each.name == name for each in self[branches].of(repository_id)):
            raise ToolError(409, f"There is already a branch named {name}.")
        return self[branches].create(
            lambda key: Branch(
                branch_id=key, repository_id=repository_id, name=name, created_on=self.today
            ),
            repository_id,
            name,
        )

    @tool
    def list_commits(
        self, branch_id: BranchId, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[Commit]:
        """List the commits that were pushed to a branch, newest first."""
        own = self[commits].of(branch_id)
        return page(sorted(own, key=lambda each: each.committed_on, reverse=True), cursor, limit)

    @tool(writes=True, read_back="git_list_commits")
    def push_commit(
        self,
        branch_id: BranchId,
        author_id: EmployeeId,
        message: Annotated[str, Field(min_length=1, max_length=2000)],
    ) -> Commit:
        """Push a commit to a branch. Its open pull request loses its approvals and CI results."""
        branch = self[branches].get(branch_id)
        self._check_engineer(author_id)
        if branch.name == MAIN:
            raise ToolError(403, "The main branch is protected.", advice="Push to another branch.")
        if pull := self._open_pull_request(branch):
            self[pull_requests].update(pull.pull_request_id, checks=_UNCHECKED)
            for review in self[code_reviews].of(pull.pull_request_id):
                if review.verdict == "approved":
                    self[code_reviews].delete(review.code_review_id)
        return self[commits].create(
            lambda key: Commit(
                commit_id=key,
                branch_id=branch_id,
                author_id=author_id,
                message=message,
                committed_on=self.today,
            ),
            branch_id,
            author_id,
        )

    @tool(per_minute=40)
    def list_pull_requests(
        self,
        repository_id: RepositoryId,
        status: PullRequestStatus | None = None,
        merged_from: Annotated[date | None, "Only those merged on this day or later."] = None,
        merged_to: Annotated[date | None, "Only those merged on this day or earlier."] = None,
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[PullRequest]:
        """List a repository's pull requests, newest first, by status or when they were merged."""
        found = (
            each
            for each in self[pull_requests].of(repository_id)
            if status in (None, each.status) and within(each.merged_on, merged_from, merged_to)
        )
        return page(sorted(found, key=lambda each: each.opened_on, reverse=True), cursor, limit)

    @tool
    def list_issue_pull_requests(
        self, issue_id: IssueId, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[PullRequest]:
        """Find the pull requests that refer to an issue."""
        repository = self.get_project_repository(self[issues].get(issue_id).project_id)
        own = self[pull_requests].of(repository.repository_id)
        return page((each for each in own if each.issue_id == issue_id), cursor, limit)

    @tool
    def get_pull_request(self, pull_request_id: PullRequestId) -> PullRequest:
        """Get a pull request's status, dates, author, branch, CI checks and linked issue."""
        return self[pull_requests].get(pull_request_id)

    @tool(writes=True, read_back="git_list_issue_pull_requests")
    def open_pull_request(
        self,
        branch_id: BranchId,
        issue_id: IssueId,
        author_id: EmployeeId,
        title: Annotated[str, Field(min_length=1, max_length=200)],
    ) -> PullRequest:
        """Open a pull request to merge a branch into main, as the work for an issue."""
        branch, issue = self[branches].get(branch_id), self[issues].get(issue_id)
        self._check_engineer(author_id)
        if self[repositories].get(branch.repository_id).project_id != issue.project_id:
            raise ToolError(422, "The issue must belong to the project of the branch's repository.")
        if branch.name == MAIN or not self[commits].of(branch_id):
            raise ToolError(
                422, "That branch has nothing that main lacks.", advice="Push a commit first."
            )
        if earlier := self._open_pull_request(branch):
            raise ToolError(409, f"{earlier.pull_request_id} is already open for that branch.")
        return self[pull_requests].create(
            lambda key: PullRequest(
                pull_request_id=key,
                repository_id=branch.repository_id,
                branch_id=branch_id,
                issue_id=issue_id,
                author_id=author_id,
                title=title,
                opened_on=self.today,
                checks=_UNCHECKED,
            ),
            branch_id,
        )

    @tool
    def list_reviews(
        self, pull_request_id: PullRequestId, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[CodeReview]:
        """List who has approved a pull request, and who has asked for changes."""
        return page(self[code_reviews].of(pull_request_id), cursor, limit)

    @tool(writes=True, read_back="git_list_reviews")
    def review_pull_request(
        self,
        pull_request_id: PullRequestId,
        reviewer_id: EmployeeId,
        verdict: Verdict,
        comment: Annotated[str, Field(max_length=2000)] = "",
    ) -> CodeReview:
        """Approve a pull request or ask for changes, in place of that reviewer's last verdict."""
        pull = self[pull_requests].get(pull_request_id)
        PULL_REQUEST.after("review", pull.status)
        self._check_engineer(reviewer_id)
        if reviewer_id == pull.author_id:
            raise ToolError(403, "Authors cannot review their own pull requests.")
        reviews = self[code_reviews]
        for earlier in reviews.of(pull_request_id):
            if earlier.reviewer_id == reviewer_id:
                return reviews.update(earlier.code_review_id, verdict=verdict, comment=comment)
        return reviews.create(
            lambda key: CodeReview(
                code_review_id=key,
                pull_request_id=pull_request_id,
                reviewer_id=reviewer_id,
                verdict=verdict,
                comment=comment,
            ),
            pull_request_id,
            reviewer_id,
        )

    @tool(writes=True, read_back="git_get_pull_request", per_minute=10)
    def run_checks(self, pull_request_id: PullRequestId) -> PullRequest:
        """Run a pull request's pending or timed-out CI checks. A failed one needs a new commit."""
        pull = self[pull_requests].get(pull_request_id)
        PULL_REQUEST.after("check", pull.status)
        checks = tuple(
            each if each.status == "failed" else Check(name=each.name, status="passed")
            for each in pull.checks
        )
        return self[pull_requests].update(pull_request_id, checks=checks)

    @tool(
        writes=True,
        read_back="git_get_pull_request",
        risky=True,
        hint="A 409 can mean that something stands in the way: deal with that first.",
    )
    def merge_pull_request(self, pull_request_id: PullRequestId) -> PullRequest:
        """Merge a pull request that meets the merge policy. This does not close its issue."""
        pull = self[pull_requests].get(pull_request_id)
        status = PULL_REQUEST.after("merge", pull.status)
        if obstacles := "; ".join(self._obstacles(pull)):
            raise ToolError(409, f"The merge policy is not met: {obstacles}.")
        return self[pull_requests].update(pull_request_id, status=status, merged_on=self.today)

    @tool(writes=True, read_back="git_get_pull_request")
    def close_pull_request(self, pull_request_id: PullRequestId) -> PullRequest:
        """Abandon an open pull request without merging it."""
        status = PULL_REQUEST.after("close", self[pull_requests].get(pull_request_id).status)
        return self[pull_requests].update(pull_request_id, status=status)

    @tool
    def list_releases(
        self, repository_id: RepositoryId, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[Release]:
        """List a repository's releases and their version tags, latest first."""
        own = self[releases].of(repository_id)
        return page(sorted(own, key=lambda each: _version(each.tag), reverse=True), cursor, limit)

    @tool
    def get_release(
        self, release_id: Annotated[str, "A release's id, such as REL-123456."]
    ) -> Release:
        """Get a release's version tag, notes and the pull requests that it shipped."""
        return self[releases].get(release_id)

    @tool(writes=True, read_back="git_list_releases", risky=True)
    def create_release(
        self,
        repository_id: RepositoryId,
        tag: Tag,
        notes: Annotated[str, Field(max_length=10_000)] = "",
    ) -> Release:
        """Publish a new version with every pull request merged since the last release."""
        earlier = self[releases].of(repository_id)
        latest = max((each.tag for each in earlier), key=_version)
        if _version(tag) <= _version(latest):
            raise ToolError(409, f"The tag must be a higher version than {latest}.")
        merged = {p.pull_request_id for p in self[pull_requests].of(repository_id) if p.merged_on}
        unreleased = merged.difference(*(each.pull_request_ids for each in earlier))
        if not unreleased:
            raise ToolError(409, f"Nothing has been merged since {latest}.")
        return self[releases].create(
            lambda key: Release(
                release_id=key,
                repository_id=repository_id,
                tag=tag,
                notes=notes,
                released_on=self.today,
                pull_request_ids=tuple(sorted(unreleased)),
            ),
            repository_id,
            tag,
        )

    def _obstacles(self, pull: PullRequest) -> Iterator[str]:
        policy = self.get_merge_policy(pull.repository_id)
        reviews = self[code_reviews].of(pull.pull_request_id)
        approvals = sum(review.verdict == "approved" for review in reviews)
        if approvals < policy.approvals_needed:
            yield f"it has {approvals} of {policy.approvals_needed} approvals"
        for review in reviews:
            if review.verdict == "changes_requested":
                yield f"{review.reviewer_id} has asked for changes"
        for check in pull.checks:
            if check.name in policy.required_checks and check.status != "passed":
                yield f"the {check.name} check has not passed"

    def _open_pull_request(self, branch: Branch) -> PullRequest | None:
        own = self[pull_requests].of(branch.repository_id)
        return next((p for p in own if (p.branch_id, p.status) == (branch.branch_id, "open")), None)

    def _check_engineer(self, employee_id: str) -> None:
        if self[employees].get(employee_id).team != "engineering":
            raise ToolError(403, "Only the engineering team has access to the repositories.")
