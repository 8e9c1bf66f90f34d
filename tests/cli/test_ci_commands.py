"""`diff`, and thresholds on any metric."""

import json
from math import comb

import numpy as np
import pytest
from junitparser import JUnitXml

import complexmcp as cm
from complexmcp.baselines import BASELINES
from complexmcp.experiments.significance import adjust_by_holm, compute_p_value
from tests.agents import scenario

CALM = scenario("promo-report")
SEED_OF = {cm.make_task(CALM, seed=seed).description: seed for seed in range(10)}


def store(out, fails=(), down=(), label="mine", seeds=10, given=CALM, **options):
    """Store a run of an agent that succeeds, but for the seeds on which it fails or is down."""

    class Agent(BASELINES["oracle"]):
        async def solve_task(self, task_description):
            if SEED_OF[task_description] in down:
                raise cm.InfraError("down")
            if SEED_OF[task_description] in fails:
                return cm.TaskSolution()
            return await super().solve_task(task_description)

    seeds = range(seeds) if isinstance(seeds, int) else seeds
    cm.sweep(given, agents={label: Agent}, seeds=seeds, out=out, workers=0, **options)


@pytest.mark.parametrize(("count", "code"), [(0, 0), (5, 0), (6, 1)])
def test_six_seeds_lost_and_none_won_is_the_least_significant_regression(command, count, code):
    store("old")
    store("new", fails=range(count), label="renamed")
    found = json.loads(command("diff old new --json", code).out)
    (row,) = found["comparisons"]
    assert row["p_value"] == min(1, 2 / 2**count)
    assert (row["pairs"], row["worse"], row["difference"]) == (10, count, -count / 10)
    assert [each["seed"] for each in found["regressed_seeds"]] == [*range(count)]
    assert not row["improved"]
    reverse = command("diff new old").out
    assert reverse.endswith("No significant regression.\n")
    assert ("Significant improvement in success: mine." in reverse) == (count == 6)


def test_a_regressed_seed_is_listed_with_the_repro_line_of_the_new_run(command):
    store("old", fails=[1])
    store("new", fails=[3])
    out = command("diff old new").out
    assert "mine, seed 3: success went from 1 to 0" in out and "seed 1" not in out
    assert cm.load("new").episode(seed=3).repro in out


def test_more_trials_and_tool_counts_of_the_same_seeds_are_no_more_evidence(command):
    store("old", trials=2, tools=[10, 12], seeds=5)
    store("new", fails=range(5), trials=2, tools=[10, 12], seeds=5)
    rows = json.loads(command("diff old new --json").out)["comparisons"]
    assert [row["cell"].get("tools") for row in rows] == [10, 12, None]
    assert {(row["pairs"], row["p_value"]) for row in rows} == {(5, 3 * 2 / 2**5)}


def test_each_metric_regresses_in_its_own_direction(command):
    metrics = {"used": lambda review: len(review.calls)}
    store("idle", fails=range(10), metrics=metrics)
    store("busy", metrics=metrics)
    command("diff idle busy --metric calls", 1)
    command("diff busy idle --metric calls")
    command("diff busy idle --metric false_claim", 1)
    command("diff idle busy --metric used:lower", 1)
    command("diff idle busy --metric used:higher")
    assert "used:higher or used:lower" in command("diff idle busy --metric used", 2).err
    assert "applies to no seed" in command("diff idle busy --metric recovery_rate", 2).err
    assert "mine has a mean of 4 " in command("report busy --fail-over used=3", 1).err


@pytest.mark.parametrize(
    ("options", "complaint", "remedy"),
    [
        ({"given": CALM | {"think_s": 3}}, "think_s was left out and is now 3", "--force"),
        ({"down": [0, 1]}, "only 8 of the old run's 10 seeds", "--min-scored 0.8"),
        ({"seeds": 3}, "only 3 of the old run's 10 seeds", "--min-scored 0.3"),
        ({"down": range(10)}, "only 0 of", None),
        ({"tools": 12}, "no two episodes have the same agent, tools and seed", None),
        ({"vary": {"think_s": [1]}}, "one varies", None),
    ],
)
def test_runs_that_cannot_be_compared_are_refused(command, options, complaint, remedy):
    store("old")
    store("new", **options)
    assert complaint in command("diff old new", 2).err
    command(f"diff old new {remedy or '--force --min-scored 0'}", 0 if remedy else 2)


def test_p_values_count_the_sign_changes_that_are_as_extreme():
    # Of the 8 sums of ±1 ±2 ±3, four are at least 4 from zero: ±4 and ±6.
    assert compute_p_value(np.array([-1.0, 2, 3, 0])) == 4 / 8
    # No other split of 14 to 6 has so large a sum, so it takes 5 or fewer signs of one kind.
    sampled = compute_p_value(np.array([-1.0] * 6 + [1.001] * 14))
    assert sampled == pytest.approx(2 * sum(comb(20, k) for k in range(6)) / 2**20, abs=0.005)
    assert compute_p_value(np.array([-1.0] * 2000)) < 1e-100
    assert adjust_by_holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])


@pytest.mark.parametrize(
    ("options", "code", "complaint"),
    [
        ("--fail-under 1 --fail-under calls=4 --fail-over calls=4", 0, ""),
        ("--fail-under calls=4.5", 1, "--fail-under calls=4.5: oracle has a mean of 4"),
        ("--fail-over calls=3", 1, "--fail-over calls=3: oracle has a mean of 4"),
        ("--fail-over cost_usd=1", 1, "no episode to which cost_usd applies"),
        ("--fail-over cals=3", 2, 'did you mean "calls"'),
        ("--fail-over 3", 2, "expected METRIC=NUMBER"),
        ("--fail-under score=80", 2, "from 0 to 1"),
    ],
)
def test_thresholds_bound_any_metric_either_way(command, options, code, complaint):
    line = f"sweep '{json.dumps(CALM)}' --agent oracle --seeds 2 --workers 0 --junit j.xml"
    assert complaint in command(f"{line} {options}", code).err
    if code != 2:
        assert JUnitXml.fromfile("j.xml").tests == 2
