import asyncio
import json
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import complexmcp as cm
from complexmcp.experiments.sweep import BudgetSpent, CampaignStopped
from complexmcp.experiments.sweep_warnings import AgentCrashed, EpisodesUnscored

SCENARIO = {"tasks": "leave-approval", "campaign": {"quirks": [], "coincidences": 0}}
run_campaign = partial(cm.campaign, SCENARIO, seeds=[0], episodes=3, workers=0, control=False)


class Diarist(cm.AgentUnderTest):
    """It notes what it was given, so its trace depends on every earlier episode."""

    async def solve_task(self, task_description):
        self.memory[f"{9 - len(self.memory)}"] = (task_description, "it's é\n")
        return cm.TaskSolution({"keys": list(self.memory)})


class Acting(cm.AgentUnderTest):
    """It counts its episodes, and does `act` in the second."""

    def __init__(self, tools, act):
        super().__init__(tools)
        self.act = act

    async def solve_task(self, task_description):
        self.memory["count"] = self.memory.get("count", 0) + 1
        if self.memory["count"] == 2 and (pending := self.act(self)):
            await pending
        return cm.TaskSolution({})


def acting(act):
    return {"a": partial(Acting, act=act)}


def memories(results, **columns):
    numbers = sorted(set(results.df.episode))
    return [results.episode(episode=number, **columns).memory for number in numbers]


def test_memory_passes_along_a_campaign_and_reaches_no_control_or_other_campaign():
    results = run_campaign(agents=[Diarist], seeds=[0, 1], control=True)
    assert len(results) == 2 * 2 * 3
    first = results.episode(agent=Diarist, seed=0, episode=0)
    compact = json.dumps(first.memory, ensure_ascii=False, separators=(",", ":"))
    assert results.df.memory_bytes[0] == len(compact.encode())
    for seed in (0, 1):
        episodes = [results.episode(agent=Diarist, seed=seed, episode=n) for n in range(3)]
        tasks = [each.task.description for each in episodes]
        assert list(episodes[2].memory) == ["9", "8", "7"]
        assert [note[0] for note in episodes[2].memory.values()] == tasks
        wiped = memories(results, agent="Diarist (wiped)", seed=seed)
        assert wiped == [{"9": [task, "it's é\n"]} for task in tasks]


def test_an_extended_run_equals_one_made_at_once(tmp_path):
    run_campaign(agents=[Diarist], episodes=2, out=tmp_path)
    whole = {"agents": [Diarist, "oracle"], "seeds": [0, 1], "control": True}
    extended = run_campaign(**whole, out=tmp_path)
    assert extended.df.equals(run_campaign(**whole, concurrency=3).df)
    assert extended.df.equals(cm.load(tmp_path).df)


KILLER = """
import os, pathlib, complexmcp as cm

class Killer(cm.AgentUnderTest):
    async def solve_task(self, task_description):
        self.memory[str(9 - len(self.memory))] = task_description
        if len(self.memory) == 3 and (victim := os.environ.get("VICTIM")):
            os.kill(int(victim), 9)
        return cm.TaskSolution({"keys": list(self.memory)})
"""


def test_a_run_on_workers_resumes_after_kill_9_with_the_results_of_one_in_process(tmp_path):
    (tmp_path / "killer.py").write_text(KILLER)
    options = {"agents": [f"{tmp_path}/killer.py:Killer"], "seeds": [0, 1], "episodes": 4}
    stored = options | {"out": str(tmp_path / "run")}
    script = "import os, complexmcp as cm; os.environ['VICTIM'] = str(os.getpid()); "
    script += f"cm.campaign({SCENARIO}, workers=2, **{stored})"
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    kept = cm.load(tmp_path / "run").df
    assert list(kept[kept.agent == "Killer"].episode) == [0, 0, 1, 1]
    resumed = run_campaign(**stored, control=True)
    assert resumed.df.equals(run_campaign(**options, control=True).df)


def test_a_campaign_stops_at_an_unscored_episode_and_resuming_retries_it(tmp_path, monkeypatch):
    def call_provider(agent):
        if os.environ.get("OUTAGE"):
            raise cm.InfraError("the provider is down")

    monkeypatch.setenv("OUTAGE", "1")
    with pytest.warns(EpisodesUnscored), pytest.warns(CampaignStopped, match="1 of 3"):
        stopped = run_campaign(agents=acting(call_provider), out=tmp_path)
    assert list(stopped.df.ended_by) == ["answer", "infra_error"]
    monkeypatch.delenv("OUTAGE")
    resumed = run_campaign(agents=acting(call_provider), out=tmp_path)
    assert memories(resumed) == [{"count": 1}, {"count": 2}, {"count": 3}]


def test_a_budget_cuts_campaigns_to_the_same_length():
    class Spender(cm.AgentUnderTest):
        async def solve_task(self, task_description):
            self.tools.record_usage(input_tokens=10)
            return cm.TaskSolution({})

    with pytest.warns(BudgetSpent, match="4 of 8"):
        results = run_campaign(agents=[Spender], seeds=[0, 1], episodes=4, budget_tokens=40)
    assert list(results.df.episode) == [0, 0, 1, 1]


@pytest.mark.filterwarnings("ignore::complexmcp.experiments.sweep_warnings.AgentCrashed")
@pytest.mark.parametrize(
    ("act", "ended_by"),
    [
        (lambda agent: 1 / 0, "agent_error"),
        (lambda agent: asyncio.sleep(1e6), "time_limit"),
    ],
)
def test_memory_is_kept_when_an_episode_fails(act, ended_by):
    results = run_campaign(agents=acting(act))
    assert list(results.df.ended_by) == ["answer", ended_by, "answer"]
    assert memories(results)[2] == {"count": 3}


def test_an_agent_may_assign_its_memory():
    results = run_campaign(agents=acting(lambda agent: setattr(agent, "memory", {"count": 10})))
    assert memories(results) == [{"count": 1}, {"count": 10}, {"count": 11}]


def nest(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"k": "é" * 32_765}, "takes 65,538 bytes"),  # 8 bytes surround the text.
        (lambda: {"k": nest(60)}, "more than 50 deep"),
        (lambda: {"k": nest(5000)}, "more than 50 deep"),
        (lambda: {"k": {1}}, "not JSON .*set"),
        (lambda: {"k": float("nan")}, "not JSON"),
        (list, "must be a dict, not list"),
    ],
)
def test_a_memory_that_cannot_be_kept_is_the_agents_error_and_the_earlier_one_stays(make, message):
    with pytest.warns(AgentCrashed, match=message):
        results = run_campaign(agents=acting(lambda agent: setattr(agent, "memory", make())))
    assert list(results.df.ended_by) == ["answer", "agent_error", "agent_error"]
    assert memories(results) == [{"count": 1}] * 3
    failed = results.episode(episode=1)
    assert cm.replay(failed).digest == failed.digest


def test_an_agents_own_memory_attribute_or_property_works_outside_campaigns():
    class WithAttribute(cm.AgentUnderTest):
        async def solve_task(self, task_description):
            self.memory = [object()]
            return cm.TaskSolution({})

    class WithProperty(cm.AgentUnderTest):
        memory = property(lambda self: "mine")

        async def solve_task(self, task_description):
            return cm.TaskSolution(self.memory)

    episode = cm.run(SCENARIO, agent=WithAttribute)
    assert (episode.ended_by, episode.memory) == ("answer", None)
    assert cm.run(SCENARIO, agent=WithProperty).solution.answer == "mine"
    with pytest.raises(cm.FatalConfigError, match="property of its own called memory"):
        run_campaign(agents=[WithProperty])


def test_a_default_on_the_class_does_not_carry_memory_to_the_control():
    class WithDefault(Diarist):
        memory = {}  # noqa: RUF012

    results = run_campaign(agents={"a": WithDefault}, control=True)
    assert [*map(len, memories(results, agent="a (wiped)"))] == [1, 1, 1]


def test_a_plan_follower_has_memory():
    class Follower(cm.PlanFollower):
        async def perform(self, step):
            self.memory["calls"] = self.memory.get("calls", 0) + 1
            return await self.tools.call(step.tool, step.arguments)

    results = run_campaign(agents=[Follower])
    assert [each["calls"] for each in memories(results)] == list(results.df.calls.cumsum())


class Hoarder(cm.AgentUnderTest):
    async def solve_task(self, task_description):
        self.memory[f"{9 - len(self.memory)}"] = "it's %s \\ é\n" + "x" * 70_000
        return cm.TaskSolution({})


def test_the_repro_line_gives_the_same_episode_even_from_a_memory_too_long_for_an_argument():
    scenario = SCENARIO | {"campaign": SCENARIO["campaign"] | {"memory_bytes": 300_000}}
    agents = [f"{__file__}:Hoarder"]
    results = cm.campaign(scenario, agents=agents, seeds=[3], episodes=3, workers=0, control=False)
    episode = results.episode(episode=2)
    line = episode.repro.replace("complexmcp run", f"{sys.executable} -m complexmcp run")
    done = subprocess.run(["sh"], input=f"{line} --json", text=True, capture_output=True)
    assert json.loads(done.stdout)["digest"] == episode.digest


class Superstitious(cm.PlanFollower):
    """It gives up once it remembers anything."""

    async def solve_task(self, task_description):
        if self.memory:
            return cm.TaskSolution(status="blocked")
        self.memory["seen"] = True
        return await super().solve_task(task_description)

    async def perform(self, step):
        return await self.tools.call(step.tool, step.arguments)


def test_a_stored_campaign_is_replayed_regraded_shrunk_and_exported(tmp_path):
    run_campaign(agents=[Superstitious], episodes=2, out=tmp_path / "run")
    results = cm.load(tmp_path / "run")
    episode = results.episode(episode=1)
    assert list(results.df.success) == [True, False]
    assert cm.replay(episode).memory == {"seen": True}
    regraded = cm.regrade(tmp_path / "run")
    assert regraded.df.equals(results.df)
    assert regraded.episode(episode=1).repro == episode.repro
    cm.shrink(episode, agent=Superstitious, out=tmp_path / "small.yaml")
    assert """--memory '{"seen":true}'""" in (tmp_path / "small.yaml").read_text()
    lines = Path(results.export(tmp_path / "rows.jsonl")).read_text().splitlines()
    assert [json.loads(line)["episode"] for line in lines] == [0, 1]


def test_a_scenario_without_a_campaign_key_has_no_quirks():
    results = cm.campaign("calm", agents=["oracle"], seeds=[0], episodes=1, workers=0)
    settings = results.episode(agent="oracle").scenario.campaign
    assert (settings.quirks, settings.coincidences) == ((), 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": 0}, "episodes: expected from 1 to 1,000"),
        ({"episodes": range(3)}, "episodes: expected a whole number"),
        ({"seeds": 5}, "such as range"),
        ({"agents": []}, "at least one agent"),
        ({"agents": {"a (wiped)": "oracle"}}, "label for a control"),
        ({"metrics": {"episode": len}}, '"episode"'),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(cm.ScenarioError, match=message):
        run_campaign(**{"agents": ["oracle"]} | options)
