"""A process task works with sweeps, the store, shrinking, serving and training."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import complexmcp as cm
from complexmcp.cli import app
from complexmcp.training import GymEnv, TrlEnv, train_seeds
from tests.processes.sketches import event, sketch

LINE = sketch("start > A > B > end")
FLAKY = {"kind": "http_error", "rate": 0.5}


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := Path("line.bpmn")).write_bytes(LINE)
    return path


def scenario(cases=1, **keys):
    return {"tasks": [{"process": "line.bpmn", "cases": cases}], **keys}


def cli(*words):
    return CliRunner().invoke(app, words)


def find_cases(description):
    return [*dict.fromkeys(re.findall(r"CASE-\d+", description))]


class Trusting(cm.AgentUnderTest):
    """This agent does A and B in each case, and never looks at a reply."""

    async def solve_task(self, task_description):
        for case in find_cases(task_description):
            for tool in "ab":
                await self.tools.call(tool, {"case_id": case})
        return cm.TaskSolution()


class Dawdler(cm.AgentUnderTest):
    """This agent looks for updates until it is stopped."""

    async def solve_task(self, task_description):
        while True:
            await self.tools.call("process_wait", {"timeout_s": 0})


def test_workers_store_the_same_episodes_which_replay_and_regrade(file):
    given = scenario(2, faults=[FLAKY])
    cm.sweep(given, agents=["oracle", "idle"], seeds=range(3), out="run", workers=2)
    stored = cm.load("run").episode(agent="oracle", seed=2)
    assert stored.digest == cm.run(given, agent="oracle", seed=2).digest
    assert stored.task == cm.make_task(given, seed=2)
    assert "6 of 6 episodes replay exactly" in cli("replay", "run").output

    file.unlink()
    again = cm.regrade("run").df
    assert again.groupby("agent")["conformance"].mean().to_dict() == {"idle": 0, "oracle": 1}


def test_a_run_is_neither_resumed_nor_replayed_once_its_file_has_changed(file):
    cm.sweep(scenario(), agents=["oracle"], seeds=[0], out="run", workers=0)
    assert len(cm.sweep(scenario(), agents=["oracle"], seeds=[0, 1], out="run", workers=0).df) == 2

    file.write_bytes(sketch("start > B > A > end"))
    with pytest.raises(cm.ScenarioError, match="changed"):
        cm.sweep(scenario(), agents=["oracle"], seeds=[2], out="run", workers=0)
    with pytest.raises(cm.ReplayError, match="a file that tasks come from"):
        cm.replay(cm.load("run").episode(seed=0))


@pytest.mark.parametrize("limits", [{}, {"calls": 7}])
def test_an_episode_that_ran_out_of_calls_replays(limits):
    episode = cm.run(scenario(30, limits=limits), agent=Dawdler)
    assert episode.ended_by == "call_limit"
    assert len(episode.calls) == limits.get("calls", episode.task.process.max_calls)
    assert cm.replay(episode).digest == episode.digest


def test_shrinking_leaves_one_fault_and_one_case_in_a_file_that_fails_again():
    faults = [{"kind": "http_error", "tools": "a", "calls": [1, 2, 3]}]
    episode = cm.run(scenario(4, faults=faults), agent=Trusting)
    shrunk = cm.shrink(episode, agent=Trusting, out="elsewhere/shrunk.yaml")
    assert (len(shrunk.faults), shrunk.tasks[0].cases) == (1, 1)
    again = cm.run("elsewhere/shrunk.yaml", agent=Trusting)
    assert again.review.deviations
    assert sum(call.is_error for call in again.calls) == 1


def test_a_bpmn_file_is_a_scenario_and_its_repro_line_gives_the_same_episode(file):
    episode = cm.run(file.rename("naïve: #1.bpmn"), agent="oracle", seed=5)
    assert [call.tool for call in episode.calls if call.traits.writes] == ["a", "b"]
    assert episode.digest in cli(*shlex.split(episode.repro)[1:], "--json").output


def test_check_runs_a_process_and_names_a_deadlock(file):
    assert cli("check", "line.bpmn", "--seeds", "2").output == "line.bpmn: no problems found\n"
    file.write_bytes(sketch("start > xor > A > and > end; xor > B > and"))
    checked = cli("check", "line.bpmn")
    assert (checked.exit_code, '"and" (and)' in checked.output) == (1, True)


@pytest.mark.parametrize("agent", ["naive", "brute-force", "retriever"])
def test_a_baseline_that_needs_golden_steps_says_which_can_run_a_process(agent):
    with pytest.raises(cm.ScenarioError, match="only oracle can follow a process"):
        cm.run(scenario(), agent=agent)


def test_a_served_process_waits_out_a_week_at_once_by_default(file):
    file.write_bytes(sketch("start > A > week > B > end", week=event("catch", "timer", "P7D")))
    command = [sys.executable, "-m", "complexmcp", "serve", "line.bpmn", "--http", "--out", "run"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            for call in cm.run(file, agent="oracle").calls:
                assert cli("play", url, call.tool, call.arguments_json).exit_code == 0
            cli("play", url, "task_submit")
        finally:
            server.terminate()
    episode = cm.load("run").episode(seed=0)
    assert episode.metrics.success
    assert episode.calls[-1].started_s > 7 * 86400


def test_serving_a_process_on_the_real_clock_gives_a_warning():
    shown = cli("serve", "line.bpmn", "--clock", "real", "--print-config", "claude")
    assert "really waited out" in shown.output
    assert '"real"' in shown.output


def test_subgoal_rewards_pay_for_each_activity_and_add_up_to_the_score():
    env = GymEnv(scenario(), reward="subgoal")
    [case] = find_cases(env.reset(seed=0)[0])
    actions = [{"tool": "process_wait", "arguments": {}}]
    actions += [{"tool": tool, "arguments": {"case_id": case}} for tool in "ab"]
    rewards = [env.step(json.dumps(each))[1] for each in [*actions, {"status": "done"}]]
    assert rewards[0] == 0 < rewards[1] == pytest.approx(rewards[2])
    assert sum(rewards) == pytest.approx(env.episode.metrics.score)
    assert env.episode.metrics.success


def test_a_long_process_has_more_turns_in_training_than_the_usual_limit(file):
    file.write_bytes(sketch("A > B > C > D > E"))
    env = TrlEnv(scenario(50))
    cases = find_cases(env.reset(seed=0))
    assert 5 * len(cases) > cm.Scenario(tasks=["x"]).limits.turns
    for tool in "abcde":
        for case in cases:
            env.call_tool(tool, {"case_id": case})
            env.rollout.end_turn()
    env.submit()
    assert env.rollout.episode.metrics.success


def test_fine_tuning_data_holds_the_process_s_tools_and_a_last_word():
    cm.sweep(scenario(), agents=["oracle"], seeds=train_seeds(1), out="run", workers=0)
    assert cli("export", "run", "sft.jsonl", "--sft").exit_code == 0
    record = json.loads(Path("sft.jsonl").read_text())
    assert {"a", "b"} <= {tool["function"]["name"] for tool in record["tools"]}
    assert record["messages"][-1]["content"] == "Done."
