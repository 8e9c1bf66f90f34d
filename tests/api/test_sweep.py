from itertools import count, product

import pytest

import complexmcp as cm
from complexmcp.experiments.intervals import wilson
from tests.agents import agent_of, scenario

FIND = scenario("find-file")
Z2 = 1.96**2


def sweep(**options):
    return cm.sweep(FIND, **{"agents": ["naive"], "seeds": range(2), "workers": 0} | options)


def test_each_combination_has_one_row_which_run_reproduces():
    df = cm.sweep("storm", agents={"a": "hasty", "b": "idle"}, tools=[10, 30], seeds=[3, 4, 3]).df
    assert sorted(zip(df.agent, df.tools, df.seed, strict=True)) == [
        *product("ab", (10, 30), (3, 4))
    ]
    episode = cm.run("storm", agent="hasty", tools=10, seed=3)
    assert (df.digest[0], df.score[0]) == (episode.digest, episode.metrics.score)
    assert {"scenario", "trial", "task", "ended_by", *episode.metrics} <= {*df}


def test_trials_repeat_the_same_episode():
    df = cm.sweep("storm", agents=["hasty"], seeds=[3], trials=3).df
    assert (list(df.trial), df.digest.nunique()) == ([0, 1, 2], 1)


def test_a_varied_key_takes_effect_and_has_a_column():
    summary = sweep(vary={"latency.max_ms": [100, 900, 100]}).summary(metrics="sim_time_s")
    assert list(summary["latency.max_ms"]) == [100, 900]
    assert list(summary.episodes) == [2, 2]
    assert summary.sim_time_s[1] > summary.sim_time_s[0] == pytest.approx(0.1)


def test_whole_fault_plans_can_be_varied_and_summarised():
    summary = sweep(vary={"faults": [[], [{"kind": "unavailable", "calls": [1]}]]}).summary()
    assert (list(summary.success), summary.faults[0]) == ([1, 0], "[]")


def test_an_infra_error_is_left_out_but_a_crash_is_scored():
    turns = count()

    async def solve(tools):
        raise cm.InfraError if next(turns) == 0 else ValueError

    results = sweep(agents=[agent_of(solve)], seeds=range(3))
    assert list(results.df.ended_by) == ["infra_error", "agent_error", "agent_error"]
    row = results.summary().iloc[0]
    assert (row.episodes, row.scored, row.success_n, row.success) == (3, 2, 2, 0)


def test_infeasible_episodes_are_summarised_apart():
    coin = scenario("find-file", {"kind": "unavailable", "rate": 0.5}, limits={"calls": 1})
    summary = cm.sweep(coin, agents=["idle"], seeds=range(12)).summary()
    assert (list(summary.feasible), summary.episodes.sum()) == ([True, False], 12)


def test_success_has_a_wilson_interval_and_an_absent_metric_has_no_mean():
    summary = sweep(agents=["naive", "idle"], seeds=range(10)).summary()
    assert list(summary.success_low) == pytest.approx([10 / (10 + Z2), 0], abs=1e-4)
    assert list(summary.success_high) == pytest.approx([1, Z2 / (10 + Z2)], abs=1e-4)
    assert summary.recovery_rate.isna().all() and not summary.recovery_rate_n.any()


def test_wilson_bounds_lie_z_standard_errors_from_the_rate():
    for bound in wilson(3, 10):
        assert (0.3 - bound) ** 2 == pytest.approx(Z2 * bound * (1 - bound) / 10, rel=1e-3)


def test_a_wilson_interval_holds_its_own_rate():
    assert {(wilson(0, n)[0], wilson(n, n)[1]) for n in range(1, 200)} == {(0, 1)}


def test_repeating_trials_does_not_narrow_an_interval():
    once, thrice = (
        cm.sweep("storm", agents=["naive"], seeds=range(8), trials=n).summary() for n in (1, 3)
    )
    assert once.score_low[0] < once.score_high[0]
    assert thrice.score_low[0] == pytest.approx(once.score_low[0])


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"seeds": 5}, r"range\(5\)"),
        ({"seeds": []}, "at least one"),
        ({"seeds": [0.5]}, "whole number"),
        ({"agents": None}, "expected a name or a class"),
        ({"agents": ["idle", "idle"]}, 'two are labelled "idle"'),
        ({"vary": {"error_style": "html"}}, r"such as \['html'\]"),
        ({"vary": {"limits.calls": 5}}, r"such as \[5\]"),
        ({"vary": {"hint": [True]}}, 'did you mean "hints"'),
        ({"vary": {"tools": [10]}, "tools": 30}, "not in both"),
    ],
)
def test_a_bad_sweep_names_the_cause(options, problem):
    with pytest.raises(cm.ScenarioError, match=problem):
        sweep(**options)


@pytest.mark.parametrize(("name", "problem"), [("scor", 'mean "score"'), ("task", "is text")])
def test_a_bad_metric_names_the_cause(name, problem):
    with pytest.raises(cm.ScenarioError, match=problem):
        sweep().summary(metrics=[name])
