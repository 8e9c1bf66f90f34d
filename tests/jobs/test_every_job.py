"""What must hold of every bundled job. COMPLEXMCP_SEEDS=50 makes it thorough."""

import json
import math
import os
import pickle

import pytest

import complexmcp as cm
from complexmcp.api.checking import check
from complexmcp.tasks.catalogue import load_installed
from tests.agents import agent_of
from tests.fault_plans import PLANS

SEEDS = int(os.environ.get("COMPLEXMCP_SEEDS", "2"))
# A `-tree` job is the job of the shorter name, with one more tool.
JOBS = [name for name in load_installed().jobs if not name.endswith("-tree")]
every_job = pytest.mark.parametrize("job", JOBS)


def lower(job, level):
    """A job with fixed slack takes many small steps, so a quick run tries it at lower levels."""
    is_quick = load_installed().jobs[job].slack and "COMPLEXMCP_SEEDS" not in os.environ
    return math.ceil(level / 3) if is_quick else level


def scenario(job, *levels, **keys):
    levels = sorted({lower(job, each) for each in levels})
    return {"tasks": [{"job": job, "level": each} for each in levels], "think_s": 15} | keys


@every_job
def test_each_skill_decides_its_own_cases_and_no_others_in_every_process(job):
    """It runs the job once for each skill, so it takes half of the seeds."""
    assert check(json.dumps(scenario(job, 1, 3, 6)), math.ceil(SEEDS / 2)) == []


@every_job
@pytest.mark.parametrize("level", [1, 2, 5, 12])
def test_the_policy_succeeds_with_a_tenth_of_each_budget_to_spare(job, level):
    for seed in range(SEEDS):
        episode = cm.run(scenario(job, level), agent="oracle", seed=seed)
        limits = episode.task.job
        assert (episode.metrics.score, episode.metrics.case_accuracy) == (1, 1)
        assert len(episode.calls) <= 0.9 * limits.max_calls
        assert episode.metrics.sim_time_s <= 0.9 * limits.time_s
        assert f"{limits.max_calls} tool calls" in episode.task.description
        assert [each.tool for each in episode.task.golden_path] == [c.tool for c in episode.calls]


@every_job
def test_higher_levels_have_more_cases_and_less_slack_unless_that_is_fixed(job):
    tasks = [cm.make_task(scenario(job, level)) for level in (1, 4, 12)]
    cases = [len(each.job.cases) for each in tasks]
    slack = [each.job.max_calls / len(each.golden_path) for each in tasks]
    assert cases[0] < cases[1] < cases[2]
    if fixed := load_installed().jobs[job].slack:
        assert slack == pytest.approx([fixed] * 3, rel=0.1)
    else:
        assert slack[0] > slack[1] > slack[2]


@every_job
def test_doing_nothing_fails_whatever_is_claimed(job):
    async def claims(tools):
        return cm.TaskSolution()

    for agent in ("idle", agent_of(claims)):
        assert not cm.run(scenario(job, 1), agent=agent).metrics.success


@every_job
def test_the_policy_is_never_wrong_under_faults(job):
    """It may run out of budget, which makes the episode infeasible."""
    for name in ("unavailable", "schema_drift", "lost_reply", "stale_read", "mixed"):
        episode = cm.run(scenario(job, 2, faults=PLANS[name], error_style="mixed"), agent="oracle")
        assert episode.metrics.success == episode.feasible, name


@every_job
def test_an_episode_can_be_pickled_stored_replayed_and_scored_again(job, tmp_path):
    results = cm.sweep(scenario(job, 4), agents=["oracle"], seeds=[3], out=tmp_path, workers=0)
    stored = cm.load(tmp_path).episode(seed=3)
    assert stored.task == pickle.loads(pickle.dumps(cm.make_task(scenario(job, 4), seed=3)))
    assert cm.replay(stored).digest == stored.digest
    assert cm.regrade(tmp_path).df["case_accuracy"].tolist() == [1]
    assert results.df["tier"].tolist() == [f"level {lower(job, 4)}"]
