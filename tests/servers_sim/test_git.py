from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from servers_sim.git import branches, code_reviews, pull_requests, repositories
from servers_sim.staff import employees
from servers_sim.tracker import issues
from tests.sandbox import Sandbox


class Host(Sandbox):
    """The first repository, and the engineers who work on it."""

    def __init__(self, seed=0):
        super().__init__(seed)
        self.repository = {"repository_id": self.first(repositories).repository_id}
        self.policy = self.call("git_get_merge_policy", **self.repository)
        self.engineers = [e.employee_id for e in self[employees] if e.team == "engineering"]

    def push(self, branch_id):
        author_id = self.engineers[0]
        return self.call("git_push_commit", branch_id=branch_id, author_id=author_id, message="Fix")

    def proposal(self, branch_id):
        who_and_why = {"author_id": self.engineers[0], "issue_id": self.first(issues).issue_id}
        return {"branch_id": branch_id, "title": "Fix", **who_and_why}

    def propose(self):
        """The arguments that name a new pull request by the first engineer, and its branch."""
        branch_id = self.call("git_create_branch", **self.repository, name="fix")["branch_id"]
        self.push(branch_id)
        pull = self.call("git_open_pull_request", **self.proposal(branch_id))
        return {"pull_request_id": pull["pull_request_id"]}, branch_id

    def review(self, it, verdict, reviewers):
        for each in reviewers:
            self.call("git_review_pull_request", **it, reviewer_id=each, verdict=verdict)


def test_a_project_leads_to_its_repository_and_an_issue_reads_as_in_the_tracker():
    host = Host()
    it = {"issue_id": host.first(issues).issue_id}
    issue = host.call("git_get_linked_issue", **it)
    assert issue == host.call("tracker_get_issue", **it)
    repository = host.call("git_get_project_repository", project_id=issue["project_id"])
    assert repository == host.call("git_get_repository", **host.repository)


def test_a_branch_needs_a_new_name_and_a_commit_before_it_is_proposed():
    host = Host()
    assert host.refusal("git_create_branch", **host.repository, name="main").status == 409
    branch = host.call("git_create_branch", **host.repository, name="fix")
    assert host.call("git_list_branches", **host.repository)["items"][0] == branch
    assert host.call("git_get_branch", branch_id=branch["branch_id"]) == branch
    assert host.refusal("git_open_pull_request", **host.proposal(branch["branch_id"])).status == 422
    commit = host.push(branch["branch_id"])
    assert host.call("git_list_commits", branch_id=branch["branch_id"])["items"] == [commit]


def test_main_takes_no_pushes():
    host = Host()
    main = host.first(branches, lambda each: each.name == "main").branch_id
    push = {"branch_id": main, "author_id": host.engineers[0], "message": "Oops"}
    assert host.refusal("git_push_commit", **push).status == 403


def test_a_branch_has_one_open_pull_request_at_a_time():
    host = Host()
    it, branch_id = host.propose()
    assert host.refusal("git_open_pull_request", **host.proposal(branch_id)).status == 409
    host.call("git_close_pull_request", **it)
    again = host.call("git_open_pull_request", **host.proposal(branch_id))
    assert again in host.call("git_list_issue_pull_requests", issue_id=again["issue_id"])["items"]


def test_a_merge_needs_passing_checks_enough_approvals_and_no_objection():
    host = Host()
    it, _ = host.propose()
    reviewers = host.engineers[1 : 1 + host.policy["approvals_needed"]]
    assert "has not passed" in host.refusal("git_merge_pull_request", **it).message
    host.call("git_run_checks", **it)
    host.review(it, "approved", reviewers[1:] * 2)
    assert "approvals" in host.refusal("git_merge_pull_request", **it).message
    host.review(it, "approved", reviewers)
    host.review(it, "changes_requested", host.engineers[-1:])
    assert "asked for changes" in host.refusal("git_merge_pull_request", **it).message
    host.review(it, "approved", host.engineers[-1:])

    merged = host.call("git_merge_pull_request", **it)

    today = f"{host.world.seeded.today}"
    listed = host.call("git_list_pull_requests", **host.repository, merged_from=today)
    assert listed["items"] == [merged]


def test_authors_cannot_approve_their_own_work():
    host = Host()
    review = {**host.propose()[0], "reviewer_id": host.engineers[0], "verdict": "approved"}
    assert host.refusal("git_review_pull_request", **review).status == 403


def test_a_push_voids_approvals_and_checks_but_not_objections():
    host = Host()
    it, branch_id = host.propose()
    host.call("git_run_checks", **it)
    host.review(it, "approved", host.engineers[1:2])
    host.review(it, "changes_requested", host.engineers[2:3])
    host.push(branch_id)
    assert {c["status"] for c in host.call("git_get_pull_request", **it)["checks"]} == {"pending"}
    left = host.call("git_list_reviews", **it)["items"]
    assert [each["verdict"] for each in left] == ["changes_requested"]


def test_running_a_failed_check_again_does_not_mend_it():
    host = Host()
    broken = host.first(pull_requests, lambda p: any(c.status == "failed" for c in p.checks))
    again = host.call("git_run_checks", pull_request_id=broken.pull_request_id)
    assert "failed" in [check["status"] for check in again["checks"]]


def test_releases_count_up_and_ship_each_merge_once():
    host = Host()
    assert host.refusal("git_create_release", **host.repository, tag="v0.99.0").status == 409
    made = host.call("git_create_release", **host.repository, tag="v10.0.0")
    assert "Nothing" in host.refusal("git_create_release", **host.repository, tag="v11.0.0").message

    listed = host.call("git_list_releases", **host.repository)["items"]
    assert listed[0] == host.call("git_get_release", release_id=made["release_id"])
    merged = host.call("git_list_pull_requests", **host.repository, status="merged")["items"]
    shipped = [key for release in listed for key in release["pull_request_ids"]]
    assert sorted(shipped) == sorted(each["pull_request_id"] for each in merged)


class Reviewing(RuleBasedStateMachine):
    places = st.integers(-3, -1)

    @initialize(seed=st.integers(0, 3))
    def open_host(self, seed):
        self.host = Host(seed)

    def pulls(self):
        return self.host[pull_requests].of(self.host.repository["repository_id"])

    @rule(at=places, who=st.integers(0, 5), objects=st.booleans())
    def review(self, at, who, objects):
        self.host.attempt(
            "git_review_pull_request",
            pull_request_id=self.pulls()[at].pull_request_id,
            reviewer_id=self.host.engineers[who],
            verdict="changes_requested" if objects else "approved",
        )

    @rule(at=places)
    def push(self, at):
        self.host.push(self.pulls()[at].branch_id)

    @rule(at=places, tool=st.sampled_from(["git_run_checks", "git_merge_pull_request"]))
    def advance(self, at, tool):
        self.host.attempt(tool, pull_request_id=self.pulls()[at].pull_request_id)

    @invariant()
    def whatever_is_merged_met_the_policy(self):
        for pull in (each for each in self.pulls() if each.status == "merged"):
            reviews = self.host[code_reviews].of(pull.pull_request_id)
            approvers = {r.reviewer_id for r in reviews if r.verdict == "approved"}
            assert pull.author_id not in approvers
            assert len(reviews) == len(approvers) >= self.host.policy["approvals_needed"]
            passed = {check.name for check in pull.checks if check.status == "passed"}
            assert passed >= set(self.host.policy["required_checks"])


TestReviewing = Reviewing.TestCase
