"""The class is driven as `GRPOTrainer` drives it: probed once, then pooled and reset per row."""

import inspect

import pytest

import complexmcp as cm
from complexmcp.training.splits import split_of
from complexmcp.training.trl_env import TrlEnv, episode_score, prompt_rows

SCENARIO = {"tasks": ["promo-report", "assign-blockers"]}


def test_the_model_is_offered_two_tools_and_nothing_that_shows_its_reward():
    methods = [name for name, _ in inspect.getmembers(TrlEnv, inspect.isfunction)]
    assert [name for name in methods if name[0] != "_"] == ["call_tool", "reset", "submit"]


def test_a_pooled_group_shares_each_rows_task_and_is_scored_apart():
    group = worker, quitter, idler = [TrlEnv(SCENARIO) for _ in range(3)]
    for row in prompt_rows(2):
        task = cm.make_task(SCENARIO, seed=row["seed"])
        (prompt,) = {env.reset(**row) for env in group}
        assert prompt.startswith(task.description)
        for step in task.golden_path:
            assert f'"name": "{step.tool}"' in prompt
            worker.call_tool(name=step.tool, arguments=step.arguments)
            quitter.call_tool(name=step.tool, arguments=step.arguments)
        worker.submit(answer=task.expected_answer)
        scores = episode_score(environments=group, prompts=[], completions=[], seed=[])
        assert scores == pytest.approx([1, 0.2, 0])
        assert idler.rollout.episode.ended_by == "stalled"


def test_a_bad_answer_can_be_mended_but_a_second_one_is_not_taken():
    env = TrlEnv(SCENARIO)
    env.reset(seed=0)
    assert 'did you mean "blocked"' in env.submit(status="blockd")
    assert env.submit(status="blocked").startswith("Submitted")
    assert env.submit({"report": "x"}) == env.call_tool("a") == "Error: The episode has ended."
    assert env.rollout.episode.solution == cm.TaskSolution(None, "blocked")


def test_a_reset_ends_the_unfinished_episode():
    env = TrlEnv(SCENARIO)
    env.reset(seed=0)
    first = env.rollout
    env.reset(seed=1)
    assert first.episode.ended_by == "stalled"


def test_a_row_without_a_seed_is_an_error():
    with pytest.raises(cm.ScenarioError, match='"seed" column'):
        TrlEnv(SCENARIO).reset(prompt=[])


def test_rows_are_for_training_unless_asked_otherwise():
    assert [split_of(row["seed"]) for row in prompt_rows(2)] == ["train", "train"]
    assert [row["seed"] for row in prompt_rows(2, "test")] == [0, 1]
