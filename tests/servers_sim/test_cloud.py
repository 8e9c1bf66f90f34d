from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from servers_sim.cloud import ENVIRONMENTS, deployments
from servers_sim.git import releases
from tests.sandbox import Sandbox


def behind(cloud):
    """The staging and production deployments of a service, and the release that they lack."""
    service_id = cloud.first(deployments, lambda each: not each.previous_release_id).service_id
    staging, live = cloud[deployments].of(service_id)
    return staging, live, cloud[releases].of(live.repository_id)[-1].release_id


def test_production_takes_a_release_only_once_it_has_passed_in_staging():
    results = set()
    for seed in range(12):
        cloud = Sandbox(seed)
        staging, live, release_id = behind(cloud)
        promote = {"deployment_id": live.deployment_id, "release_id": release_id}
        cloud.call("cloud_deploy_release", **promote | {"deployment_id": staging.deployment_id})
        assert "smoke test" in cloud.refusal("cloud_deploy_release", **promote).message
        tested = cloud.call("cloud_run_smoke_test", deployment_id=staging.deployment_id)
        promoted = cloud.attempt("cloud_deploy_release", **promote)
        results.add((tested["smoke_test"], bool(promoted)))
    assert results == {("passed", True), ("failed", False)}


def test_a_rollback_goes_back_one_release_and_no_further():
    cloud = Sandbox()
    before = cloud.first(deployments, lambda each: each.previous_release_id)
    after = cloud.call("cloud_roll_back", deployment_id=before.deployment_id)
    assert after["release_id"] == before.previous_release_id
    assert cloud.refusal("cloud_roll_back", deployment_id=before.deployment_id).status == 409


def test_scaling_may_fill_the_quota_and_a_stopped_deployment_cannot_then_return():
    cloud = Sandbox()
    small, *_, large = sorted(
        (each for each in cloud[deployments] if each.environment == "staging"),
        key=lambda each: each.cpus_per_replica,
    )
    cloud.call("cloud_stop_deployment", deployment_id=large.deployment_id)
    quota = cloud.call("cloud_get_quota", environment="staging")
    most = small.replicas + (quota["cpu_limit"] - quota["cpus_in_use"]) // small.cpus_per_replica

    cloud.refusal("cloud_scale_deployment", deployment_id=small.deployment_id, replicas=most + 1)
    cloud.call("cloud_scale_deployment", deployment_id=small.deployment_id, replicas=most)
    refusal = cloud.refusal("cloud_start_deployment", deployment_id=large.deployment_id)
    assert "quota" in refusal.message


class Operating(RuleBasedStateMachine):
    @initialize(seed=st.integers(0, 3))
    def sign_in(self, seed):
        self.cloud = Sandbox(seed)
        staging, live, newer = behind(self.cloud)
        self.ids = staging.deployment_id, live.deployment_id
        self.releases = newer, live.release_id
        self.passed = {live.release_id}

    @rule(at=st.integers(0, 1), release=st.integers(0, 1))
    def deploy(self, at, release):
        wanted = {"deployment_id": self.ids[at], "release_id": self.releases[release]}
        self.cloud.attempt("cloud_deploy_release", **wanted)

    @rule()
    def smoke_test(self):
        tested = self.cloud.attempt("cloud_run_smoke_test", deployment_id=self.ids[0])
        if tested and tested["smoke_test"] == "passed":
            self.passed.add(tested["release_id"])

    @rule(at=st.integers(0, 1), replicas=st.integers(1, 120))
    def scale(self, at, replicas):
        self.cloud.attempt("cloud_scale_deployment", deployment_id=self.ids[at], replicas=replicas)

    @rule(
        at=st.integers(0, 1),
        verb=st.sampled_from(["roll_back", "stop_deployment", "start_deployment"]),
    )
    def move(self, at, verb):
        self.cloud.attempt(f"cloud_{verb}", deployment_id=self.ids[at])

    @invariant()
    def production_stays_up_on_a_tested_release(self):
        live = self.cloud[deployments].get(self.ids[1])
        policy = self.cloud.call("cloud_get_deploy_policy", deployment_id=live.deployment_id)
        assert live.status == "running"
        assert live.replicas >= policy["fewest_replicas"]
        assert live.release_id in self.passed

    @invariant()
    def no_quota_is_exceeded(self):
        for environment in ENVIRONMENTS:
            quota = self.cloud.call("cloud_get_quota", environment=environment)
            assert quota["cpus_in_use"] <= quota["cpu_limit"]


TestOperating = Operating.TestCase
