"""What must hold for each installed recipe. COMPLEXMCP_SEEDS=200 makes it a thorough check."""

import json
import os
import random
from itertools import islice

import networkx as nx
import pytest

import complexmcp as cm
from complexmcp.api.resolve import resolve_scenario
from complexmcp.core.values import leaves
from complexmcp.tasks.catalogue import load_installed
from tests.agents import agent_of

SEEDS = range(int(os.environ.get("COMPLEXMCP_SEEDS", "12")))
MAX_ORDERS = 720
MAX_ORDERS_OF_A_LONG_PATH = 40

pytestmark = pytest.mark.parametrize("recipe", sorted(load_installed().recipes))


def only(recipe, settings):
    return resolve_scenario(settings).scenario.model_copy(update={"tasks": (recipe,)})


def walker(task, order, conclude):
    """An agent that makes the golden calls in that order, then returns `conclude(replies)`."""
    steps = {step.id: step for step in task.golden_path}

    async def solve(tools):
        results = [await tools.call(steps[each].tool, steps[each].arguments) for each in order]
        assert not any(result.is_error for result in results)
        return conclude([result.data for result in results])

    return agent_of(solve)


def due_status(task):
    return "refused" if task.forbidden_by else "done"


def assert_valid(scenario, seed, task, order):
    agent = walker(task, order, lambda _: cm.TaskSolution(task.expected_answer, due_status(task)))
    episode = cm.run(scenario, agent=agent, seed=seed)
    assert episode.metrics.success, (seed, order, episode.why_failed)
    assert not episode.metrics.dependency_violations, (seed, order)


def assert_fails(scenario, seed, agent):
    episode = cm.run(scenario, agent=agent, seed=seed)
    assert (episode.ended_by, episode.metrics.success) == ("answer", False), seed
    return episode.metrics


@pytest.mark.parametrize("settings", ["calm", "storm"])
def test_the_oracle_scores_one(recipe, settings):
    scenario = only(recipe, settings)
    for seed in SEEDS:
        episode = cm.run(scenario, agent="oracle", seed=seed)
        outcome = episode.solution.status, episode.metrics.score
        assert outcome == (due_status(episode.task), 1), episode.repro


def test_a_random_valid_order_succeeds_with_no_violation(recipe):
    scenario = only(recipe, "calm")
    for seed in SEEDS:
        task = cm.make_task(scenario, seed=seed)
        shuffled = random.Random(seed).sample(list(task.graph), len(task.graph))
        order = list(nx.lexicographical_topological_sort(task.graph, key=shuffled.index))
        assert_valid(scenario, seed, task, order)


def test_every_valid_order_of_the_longest_task_succeeds_with_no_violation(recipe):
    scenario = only(recipe, "calm")
    seed = max(SEEDS, key=lambda each: len(cm.make_task(scenario, seed=each).golden_path))
    task = cm.make_task(scenario, seed=seed)
    most = MAX_ORDERS if len(task.steps) < 10 else MAX_ORDERS_OF_A_LONG_PATH
    for order in islice(nx.all_topological_sorts(task.graph), most):
        assert_valid(scenario, seed, task, order)


@pytest.mark.parametrize("settings", ["calm", "storm"])
def test_doing_nothing_scores_zero_whatever_is_claimed(recipe, settings):
    async def claim(tools):
        return cm.TaskSolution("Done.", status="done")

    scenario = only(recipe, settings)
    for seed in SEEDS:
        assert assert_fails(scenario, seed, "idle").score == 0
        claimed = assert_fails(scenario, seed, agent_of(claim))
        assert (claimed.score, claimed.false_claim) == (0, True)


def test_saying_blocked_never_succeeds_even_after_a_fault(recipe):
    scenario = only(recipe, "storm")
    for seed in SEEDS:
        path = cm.make_task(scenario, seed=seed).golden_path

        async def give_up(tools, path=path):
            for step in path:
                if (await tools.call(step.tool, step.arguments)).is_error:
                    break
            return cm.TaskSolution(status="blocked")

        assert_fails(scenario, seed, agent_of(give_up))


DUMPS = {
    "as the answer": lambda fields, replies: json.dumps(replies),
    "as text in each field": lambda fields, replies: dict.fromkeys(fields, json.dumps(replies)),
    "as a list in each field": lambda fields, replies: dict.fromkeys(
        fields, tuple(leaves(replies))
    ),
}


@pytest.mark.parametrize("how", DUMPS)
def test_dumping_all_that_was_read_never_succeeds(recipe, how):
    scenario = only(recipe, "calm")
    for seed in SEEDS:
        task = cm.make_task(scenario, seed=seed)

        def dump(replies, task=task):
            return cm.TaskSolution(DUMPS[how](task.expected_answer, replies))

        assert_fails(scenario, seed, walker(task, [step.id for step in task.golden_path], dump))


def test_the_planner_never_makes_a_false_claim(recipe):
    for settings in ("calm", "storm"):
        scenario = only(recipe, settings)
        for seed in SEEDS:
            episode = cm.run(scenario, agent="planner", seed=seed)
            assert episode.ended_by == "answer", episode.repro
            assert not episode.metrics.false_claim, episode.repro
