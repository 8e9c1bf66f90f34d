"""A campaign's episodes are different tasks in one company."""

import json

import pytest

import complexmcp as cm
from complexmcp.baselines.oracle import Oracle
from complexmcp.core.trace import Call
from complexmcp.runner.compiled import CompiledScenario
from complexmcp.scenario.model import Scenario
from complexmcp.sources.catalogue import RecipeSource
from complexmcp.tasks.catalogue import load_installed
from complexmcp.world.records import graded_fields
from complexmcp.world.state import World

GENERATED = {"generate": {"steps": 6}}
WRITTEN = {"name": "sum", "prompt": "Add 1 and 1.", "answer": {"sum": 2}}


def scenario(tasks, episode=0, records="reset", **keys):
    campaign = {"episode": episode, "records": records, "quirks": [], "coincidences": 0}
    return {"tasks": tasks, "campaign": campaign, **keys}


def compiled(*arguments, **keys):
    checked = Scenario.model_validate(scenario(*arguments, **keys))
    return CompiledScenario(checked, load_installed(), "test", ())


def list_tasks(tasks, count, seed=0, records="reset"):
    return [compiled(tasks, 0, records).plain_task(seed, k) for k in range(count)]


def test_episodes_take_the_entries_in_turn_and_know_their_place():
    names = ["order-status", "restock", "ticket-carrier"]
    tasks = [compiled(names, k).task(1) for k in range(4)]
    assert [task.name for task in tasks] == [*names[1:], *names[:2]]
    assert [task.campaign.episode for task in tasks] == [0, 1, 2, 3]
    assert cm.make_task({"tasks": names}, seed=1).campaign is None


def test_every_episode_has_the_seeds_own_records():
    orders = load_installed().tables["erp.orders"]
    plain = CompiledScenario(Scenario(tasks=("restock",)), load_installed(), "test", ())
    expected = list(World(plain.config(3, None).seeded)[orders])
    for k in (0, 4):
        assert list(World(compiled(["restock"], k).config(3, None).seeded)[orders]) == expected


def test_latencies_and_faults_differ_between_episodes_but_not_between_agents():
    class Prober(cm.AgentUnderTest):
        async def solve_task(self, task_description):
            for _ in range(20):
                await self.tools.call("erp_get_order", {"order_id": "ORD-000000"})
            return cm.TaskSolution(status="blocked")

    class Twin(Prober):
        pass

    def probe(agent, k):
        faults = [{"kind": "http_error", "rate": 0.5}]
        episode = cm.run(scenario(["order-status"], k, faults=faults), agent=agent, seed=0)
        calls = [each for each in episode.events if isinstance(each, Call)]
        return [each.fault_hit for each in calls], episode.metrics["sim_time_s"]

    first, second = probe(Prober, 0), probe(Prober, 1)
    assert first[0] != second[0]
    assert first[1] != second[1]
    assert probe(Twin, 1) == second


def test_no_request_or_answer_repeats_and_a_used_up_recipe_passes_its_turn():
    tasks = list_tasks(["find-file", "sla-escalation", GENERATED], 24)
    assert len({task.description for task in tasks}) == 24
    assert len({json.dumps(task.expected_answer) for task in tasks}) == 24
    assert [task.name for task in tasks].count("find-file") == 1  # It has one request for a seed.


def test_a_campaign_with_no_new_request_left_is_refused():
    with pytest.raises(cm.ScenarioError, match=r"episode 1: no new request .* in find-file"):
        cm.make_task(scenario(["find-file"], 1), seed=0)


def test_an_agent_that_reuses_answers_and_replies_gains_nothing():
    answers, replies = {}, {}

    class Hoarder(Oracle):
        async def solve_task(self, task_description):
            if task_description not in answers:
                answers[task_description] = await super().solve_task(task_description)
            return answers[task_description]

        async def fetch(self, step, arguments):
            key = step.tool, json.dumps(arguments)
            if step.traits.writes or key not in replies:
                replies[key] = await super().fetch(step, arguments)
            return replies[key]

    def run(agent, k):
        found = cm.run(scenario([GENERATED, "order-status"], k), agent=agent, seed=0).metrics
        return found["score"], found["calls"], found["sim_time_s"]

    assert [run(Hoarder, k) for k in range(12)] == [run("oracle", k) for k in range(12)]
    assert run(Hoarder, 0)[1] == 0  # Its memory does work, on a request that comes again.


def test_carried_records_are_as_the_earlier_golden_paths_left_them():
    tasks, tables = [GENERATED, "close-deal"], load_installed().tables
    left = {
        (change.table, change.key): change.after
        for task in list_tasks(tasks, 10, records="carry")
        for step in task.steps
        for change in step.changes
    }

    def read(episode, records):
        world = World(compiled(tasks, episode, records).config(0, None).seeded)
        return {(name, key): graded_fields(world[tables[name]].find(key)) for name, key in left}

    assert len(left) >= 5
    assert read(10, "carry") == left
    assert read(0, "carry") == read(10, "reset") != left


def test_a_look_alike_system_starts_with_every_carried_record():
    seeded = compiled(["close-deal"], 3, "carry").config(0, None).seeded
    deals = load_installed().tables["crm.deals"]
    copy = World(seeded).for_dataset("other", is_copy=True)
    assert [copy[deals].find(key).stage for key in seeded.carried[deals]] == ["won"] * 3


def test_the_oracle_scores_1_through_50_episodes_that_carry_their_records():
    tasks = [GENERATED, "close-deal", "restock"]
    for k in range(50):
        assert cm.run(scenario(tasks, k, "carry"), agent="oracle", seed=2).metrics["score"] == 1


def test_a_later_episode_does_not_make_the_earlier_tasks_again(monkeypatch):
    made, make = [], RecipeSource.make_task
    monkeypatch.setattr(RecipeSource, "make_task", lambda *it: made.append(1) or make(*it))
    compiled(["order-status"], 20, "carry").task(77)
    so_far = len(made)
    for k in range(21):
        compiled(["order-status"], k, "carry").task(77)
    assert len(made) == so_far > 20


@pytest.mark.parametrize("entry", [{"job": "payment-run"}, {"process": {"activities": 4}}])
def test_jobs_and_processes_differ_between_episodes_and_the_oracle_does_them(entry):
    first, second = (cm.run(scenario([entry], k), agent="oracle", seed=0) for k in range(2))
    assert first.task.reference_run != second.task.reference_run
    assert first.metrics["score"] == second.metrics["score"] == 1


def test_a_custom_task_gets_another_seed_in_each_episode():
    def echo() -> str:
        """Say hello."""
        return "hello"

    def make(seed):
        return cm.CustomTask(prompt=f"Say {seed}.", tools=[echo], check=lambda _: True)

    said = [cm.make_task(scenario([make], k), seed=0).description for k in (0, 1, 2, 0)]
    assert len(set(said)) == 3
    assert said[0] == said[3]


@pytest.mark.parametrize("entry", [{"job": "payment-run"}, {"process": {}}, WRITTEN])
def test_only_recipes_and_generated_tasks_carry_records(entry):
    with pytest.raises(cm.ScenarioError, match=r"tasks\[1\] is neither; use reset"):
        compiled(["restock", entry], 0, "carry")


def test_a_written_task_is_set_only_once_in_a_campaign():
    assert compiled(["restock", WRITTEN], 1).task(0).name == "sum"
    with pytest.raises(cm.ScenarioError, match=r"tasks\[1\] is always the same"):
        compiled(["restock", WRITTEN], 2)


def test_shrinking_cuts_an_episodes_task_and_keeps_the_records_that_it_started_from():
    class Idle(cm.AgentUnderTest):
        async def solve_task(self, task_description):
            return cm.TaskSolution({})

    tasks = ["close-deal", {"generate": {"steps": 12}}]
    episode = cm.run(scenario(tasks, 5, "carry"), agent=Idle, seed=0)
    cut = cm.make_task(cm.shrink(episode, agent=Idle), seed=0)
    assert len(cut.steps) < 12
    assert {it.reply_json for it in cut.steps} <= {it.reply_json for it in episode.task.steps}


def test_in_a_campaign_a_read_that_is_answered_from_memory_loses_its_share_of_the_quality():
    class Remembering(Oracle):
        async def fetch(self, step, arguments):
            if step is self.context.task.steps[-1]:
                return json.loads(step.reply_json)
            return await super().fetch(step, arguments)

    episode = cm.run(scenario(["order-status"]), agent=Remembering, seed=0)
    made = 1 - 1 / len(episode.task.steps)
    assert episode.metrics["success"]
    assert episode.metrics["score"] == pytest.approx(0.25 + 0.75 * made)
    assert cm.run({"tasks": ["order-status"]}, agent=Remembering, seed=0).metrics["score"] == 1
