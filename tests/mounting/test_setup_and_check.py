"""These tests cover a written task's own code, starting early, resources and real time."""

import asyncio
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from typer.testing import CliRunner

import complexmcp as cm
from complexmcp.cli import app
from tests.mounting.canned_server import CannedServer

SERVER = str(Path(__file__).with_name("ledger_server.py"))
ADD, SHOW = ("ledger_add", {"entry": "rent"}), ("ledger_show", {})
CODE = """
EXPECTED = "opening rent"

def setup(workspace):
    (workspace / "ledger").write_text("opening")

def check(workspace):
    found = (workspace / "ledger").read_text()
    assert found == EXPECTED, f"the ledger holds {found}"
"""


def open_ledger(workspace):
    (workspace / "ledger").write_text("opening")


def has_one_rent(call):
    found = call(*SHOW).text
    if found != "opening rent":
        raise AssertionError(f"the ledger holds {found}")


def ledger(*arguments, server=(), **task):
    entry = {
        "command": sys.executable,
        "args": ["-S", SERVER, "${workspaceFolder}/ledger", *arguments],
    }
    return {
        "mcp_servers": {"ledger": entry | dict(server)},
        "tasks": [{"prompt": "Add the rent.", "setup": open_ledger, "check": has_one_rent, **task}],
        "latency": {"min_ms": 100, "max_ms": 100},
    }


@pytest.fixture
def workspaces(tmp_path, monkeypatch):
    """Return a function that lists the workspaces that exist."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", None)
    return lambda: [*folder.glob("complexmcp-*")]


@pytest.fixture
def in_files():
    """Write a scenario and its code to a folder of their own, and return the scenario's path."""
    Path("suite").mkdir()
    Path("suite/code.py").write_text(CODE)
    scenario = ledger(setup="code.py:setup", check="code.py:check")
    Path("suite/rent.yaml").write_text(json.dumps(scenario))
    return "suite/rent.yaml"


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"answer": {"code": "ZX-4471"}},
        {"steps": [{"tool": ADD[0], "arguments": ADD[1], "required": True}]},
    ],
)
def test_success_follows_the_check(more, caller):
    once, twice = (cm.run(ledger(**more), agent=caller(*[ADD] * n)) for n in (1, 2))
    assert (once.metrics.success, once.metrics.unverified, once.metrics.score) == (True, False, 1)
    assert (twice.metrics.success, twice.metrics.false_claim) == (False, True)
    (reason,) = twice.why_failed
    assert "the ledger holds opening rent rent" in reason
    assert len(once.calls) == 1  # The check's own call is not traced.
    assert ("Answer with" in once.task.description) == ("answer" in more)


def test_a_passed_check_does_not_excuse_a_wrong_answer(caller):
    episode = cm.run(ledger(answer={"code": "other"}), agent=caller(ADD))
    assert episode.review.failure == "wrong_answer"


def test_the_oracle_follows_steps_that_have_no_answer():
    scenario = ledger(steps=[{"tool": ADD[0], "arguments": ADD[1]}])
    assert cm.run(scenario, agent="oracle").metrics.score == 1


def test_a_check_may_be_async_and_fail_by_returning_false(caller):
    async def check(solution):
        await asyncio.sleep(0)
        return solution.answer == {"n": 1}

    episodes = [cm.run(ledger(check=check), agent=caller(answer={"n": n})) for n in (1, 2)]
    assert [each.metrics.success for each in episodes] == [True, False]


def test_a_setup_that_calls_tools_meets_no_fault_and_tears_down_after_the_check(caller):
    seen = []

    def setup(call, workspace):
        call("ledger_add", {"entry": "opening"})
        yield
        seen.append(call(*SHOW).text)

    scenario = ledger(setup=setup) | {"faults": [{"kind": "unavailable", "calls": [1]}]}
    episode = cm.run(scenario, agent=caller(ADD, ADD))
    assert [call.fault for call in episode.calls] == ["unavailable", None]
    assert episode.metrics.success
    assert seen == ["opening rent"]


@pytest.mark.parametrize("key", ["setup", "check"])
def test_code_that_breaks_leaves_the_episode_unscored(key, caller, workspaces):
    episode = cm.run(ledger(**{key: lambda workspace: 1 / 0}), agent=caller(ADD))
    assert (episode.ended_by, episode.metrics.success) == ("infra_error", None)
    assert "ZeroDivisionError" in episode.error
    assert workspaces() == []


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"check": None}, "answer: this key is required, unless the task has a check"),
        ({"check": "code.py"}, r'tasks\[0\].check: expected a function, or its name as "file.py'),
        ({"check": "absent.py:check"}, "check: absent.py: there is no such file"),
        ({"check": "code.py:chek"}, 'no function is named "chek"; did you mean "check"'),
        ({"setup": lambda workspce: None}, 'setup: unknown parameter "workspce"; did you mean'),
        ({"check": lambda: (yield)}, "a check cannot yield"),
    ],
)
def test_a_mistake_is_refused_before_any_server_starts(task, message):
    Path("code.py").write_text(CODE)
    with pytest.raises(cm.ScenarioError, match=message):
        cm.run(ledger(**task), agent="idle")
    assert not Path("pids").exists()


def test_a_stored_run_opens_replays_and_regrades_without_its_code(in_files, caller):
    cm.sweep(in_files, agents=[caller(ADD, ADD)], seeds=[0], workers=0, out="run")
    Path("suite/code.py").write_text("raise SystemExit")
    episode = cm.load("run").episode(seed=0)
    assert "opening rent rent" in cm.replay(episode).why_failed[0]
    assert [*cm.regrade("run").df["success"]] == [False]


def test_the_fingerprint_follows_what_the_check_uses_and_nothing_else_in_its_file(in_files):
    def fingerprint(code):
        Path("suite/code.py").write_text(code)
        return cm.run(in_files, agent="idle").fingerprint

    first = fingerprint(CODE)
    assert fingerprint(CODE + "class Agent: pass") == first
    assert fingerprint(CODE.replace("opening rent", "opening")) != first


class Retrier(cm.AgentUnderTest):
    async def solve_task(self, task_description):
        while (await self.tools.call(*ADD)).is_error:
            await asyncio.sleep(1)
        return cm.TaskSolution()


def test_shrinking_keeps_a_check_that_has_no_name():
    faults = [{"kind": "unavailable", "calls": [2]}, {"kind": "lost_reply", "calls": [1]}]
    scenario = ledger(check=lambda call: call(*SHOW).text == "opening rent") | {"faults": faults}
    shrunk = cm.shrink(cm.run(scenario, agent=Retrier), agent=Retrier)
    assert [rule.kind for rule in shrunk.faults] == ["lost_reply"]


def test_a_write_that_nothing_checks_is_an_unverified_success_wherever_it_is_shown(caller):
    scenario = ledger(check=None, answer={"code": "ZX-4471"})
    agents = {"writer": caller(ADD, ADD), "reader": caller(SHOW), "wrong": caller(ADD, answer="no")}
    results = cm.sweep(scenario, agents=agents, seeds=[0], workers=0, out="run")
    rows = results.summary().set_index("agent").loc[[*agents]]
    assert ([*rows["success"]], [*rows["unverified"]]) == ([1, 1, 0], [1, 0, 0])
    episode = results.episode(seed=0, agent="writer")
    assert "unverified" in repr(episode)
    assert "unverified success" in episode._repr_html_()
    assert "1 of its successes are unverified" in results._repr_html_()

    steps = [{"tool": ADD[0], "arguments": ADD[1]}]
    Path("code.py").write_text(CODE)
    text = json.dumps(ledger(setup="code.py:setup", check=None, answer=1, steps=steps))
    run = CliRunner().invoke(app, ["run", text, "--agent", "oracle"])
    assert "This success is unverified" in run.output
    options = ["--agent", "oracle", "--seeds", "1", "--workers", "0", "--out", "other"]
    assert "of that, unverified" in CliRunner().invoke(app, ["sweep", text, *options]).output
    hunt = CliRunner().invoke(app, ["hunt", text, "--agent", "oracle", "--budget", "2"])
    assert "2 runs passed unverified" in hunt.output


def test_a_simulated_write_in_a_task_with_no_steps_is_unverified(caller):
    write = next(step for step in cm.make_task({"tasks": "restock"}).steps if step.changes)
    task = {"prompt": "Do it.", "answer": {"code": "ZX-4471"}, "tools": write.tool}
    episode = cm.run({"tasks": [task]}, agent=caller((write.tool, write.arguments)))
    assert episode.metrics.unverified
    assert not cm.run({"tasks": "restock"}, agent="oracle").metrics.unverified


def sweep(scenario, agent, **options):
    return cm.sweep(scenario, agents=[agent], seeds=range(3), **{"workers": 0} | options).df


@pytest.mark.parametrize("options", [{}, {"concurrency": 2}, {"workers": 1}])
def test_starting_early_changes_no_result_and_leaves_nothing(options, workspaces, survivors):
    late = sweep(ledger(), Retrier)
    assert len(Path("pids").read_text().split()) == 3
    early = sweep(ledger(start_early=True), Retrier, **options)
    assert workspaces() == []
    assert survivors("pids") == []
    assert early["success"].all(skipna=False)
    assert sorted(early["digest"]) == sorted(late["digest"])


@pytest.mark.parametrize(("start_early", "expected"), [(True, 2), (False, 1)])
def test_the_next_workspace_is_set_up_during_an_episode_only_on_request(
    start_early, expected, caller, workspaces
):
    agent = caller(lambda _: len(workspaces()))
    sweep(ledger(start_early=start_early), agent)
    assert agent.seen == [expected] * 3


def test_a_server_that_holds_a_lock_falls_back_to_starting_alone(caller, survivors):
    def wait_for_the_next_server(_tools):
        while len(pids := Path("pids").read_text().split()) < 2:
            time.sleep(0.01)
        while Path(f"/proc/{pids[1]}").exists():
            time.sleep(0.01)

    df = sweep(ledger("lock", start_early=True), caller(wait_for_the_next_server, ADD))
    assert [*df["success"]] == [True] * 3
    assert len(Path("pids").read_text().split()) == 4  # Only one early start was tried.


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_server_or_workspace_outlives_an_interrupted_sweep(ending, workspaces, survivors):
    Path("code.py").write_text(
        f"""{CODE}
import os, pathlib, time

class Agent:
    def __init__(self, tools): ...
    async def solve_task(self, _):
        while len(pathlib.Path("pids").read_text().split()) < 2:
            time.sleep(0.01)
        os.kill(os.getpid(), {int(ending)})
        time.sleep(30)
"""
    )
    scenario = json.dumps(ledger(setup="code.py:setup", check="code.py:check", start_early=True))
    script = f"""
import signal, complexmcp
signal.signal(signal.SIGINT, signal.default_int_handler)
complexmcp.sweep({scenario!r}, agents=["code.py:Agent"], seeds=[0, 1], workers=0)
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)
    assert ended.returncode == -ending, ended.stderr
    assert survivors("pids") == []
    for _ in range(250):
        time.sleep(0.02 * bool(workspaces()))
    assert workspaces() == []


def test_an_agent_reads_resources_under_faults_and_replay_needs_no_server(caller):
    agent = caller(
        ("ledger_list_resources", {}),
        ("ledger_list_resources", {"cursor": "1"}),
        *[
            ("ledger_read_resource", {"uri": f"ledger://{it}"})
            for it in ("entries", "entries", "logo", "no")
        ],
    )
    faults = [{"kind": "unavailable", "tools": "*_read_resource", "calls": [1]}]
    episode = cm.run(ledger(server={"resources": True}) | {"faults": faults}, agent=agent)
    first, second, refused, entries, logo, absent = agent.seen
    assert first.data == {
        "resources": [{"uri": "ledger://entries", "name": "entries"}],
        "next_cursor": "1",
    }
    assert second.data == {"resources": [{"uri": "ledger://logo", "name": "logo"}]}
    assert (refused.status, entries.text, absent.is_error) == (503, "opening", True)
    assert logo.raw["content"][0]["resource"]["blob"] == "AAAA"
    assert not any(call.traits.writes for call in episode.calls)
    assert cm.replay(episode).digest == episode.digest
    assert len(Path("pids").read_text().split()) == 1


def test_resources_of_a_server_that_has_none_are_refused(scenario, notes):
    episode = cm.run(scenario(mcp_servers={"notes": notes(resources=True)}), agent="idle")
    assert "it offers no resources" in episode.error


@pytest.mark.parametrize("add_real", [False, True])
def test_a_tools_real_duration_counts_only_on_request_and_replays(add_real, caller):
    scenario = ledger() | {"latency": {"min_ms": 100, "max_ms": 100, "add_real": add_real}}
    episode = cm.run(scenario, agent=caller((ADD[0], ADD[1] | {"work_s": 0.05})))
    (call,) = episode.calls
    assert call.real_s >= 0.05 if add_real else call.real_s == 0
    assert call.ended_s == pytest.approx(0.1 + call.real_s)
    assert cm.replay(episode).digest == episode.digest


@pytest.mark.parametrize("then_s", [0, 60])
def test_a_write_that_outlasts_the_agents_timeout_still_happens_and_replays(then_s):
    class Impatient(cm.AgentUnderTest):
        async def solve_task(self, task_description):
            call = self.tools.call(ADD[0], ADD[1] | {"work_s": 0.05})
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(call, 0.01)
            await asyncio.sleep(then_s)
            return cm.TaskSolution()

    scenario = ledger() | {"latency": {"min_ms": 0, "max_ms": 0, "add_real": True}}
    episode = cm.run(scenario, agent=Impatient)
    assert (episode.metrics.success, episode.calls[0].delivered) == (True, False)
    assert cm.replay(episode).digest == episode.digest


def test_a_custom_tasks_functions_count_their_real_duration_too(caller):
    def work() -> None:
        time.sleep(0.05)

    def task(seed):
        return cm.CustomTask("Work.", tools=[work], check=lambda solution: True)

    scenario = {"tasks": [task], "latency": {"min_ms": 0, "max_ms": 0, "add_real": True}}
    episode = cm.run(scenario, agent=caller(("work", {})))
    assert episode.metrics.sim_time_s == episode.calls[0].real_s >= 0.05
    assert not episode.metrics.unverified
    assert cm.replay(episode).digest == episode.digest


def test_the_check_command_loads_a_tasks_code():
    result = CliRunner().invoke(
        app, ["check", '{tasks: [{prompt: Go., check: "absent.py:check"}]}']
    )
    assert result.exit_code == 1
    assert "absent.py: there is no such file" in result.output


def test_an_http_servers_setup_never_runs_during_another_episode(caller):
    log = []

    def check(call):
        log.append(call("web_get").text)

    task = {"prompt": "Go.", "setup": lambda: log.append("setup"), "check": check}
    with CannedServer() as web:
        scenario = {"mcp_servers": {"web": web.entry}, "tasks": [task | {"start_early": True}]}
        assert sweep(scenario, caller())["success"].all(skipna=False)
    assert log == ["setup", "fine"] * 3
