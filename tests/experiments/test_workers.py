import asyncio
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from itertools import count
from pathlib import Path

import psutil
import pytest

import complexmcp as cm
from complexmcp.api.resolve import resolve_agent, resolve_scenario
from complexmcp.core.user_code import load_module
from complexmcp.experiments.grid import Grid, GridPoint, Variant
from complexmcp.experiments.workers import PointRunner
from tests.agents import agent_of

STORM = {"agents": ["hasty", "oracle"], "tools": [10, 30], "seeds": range(6)}
AGENT_FILE = """
import threading
import complexmcp as cm
CLIENT = {}

class Mine(cm.AgentUnderTest):
    says = {!r}

    async def solve_task(self, task_description):
        return cm.TaskSolution({{"says": self.says, "has": bool(CLIENT)}})
"""


def doing(act):
    """Return an agent that answers with what `act` returns."""

    async def solve(_tools):
        return cm.TaskSolution({"says": act()})

    return agent_of(solve)


def said(agent, **options):
    results = cm.sweep("calm", agents=[agent], seeds=[0], **{"workers": 1} | options)
    return results.episode().solution.answer["says"]


def is_first(marker):
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def in_process():
    return cm.sweep("storm", **STORM, workers=0).df


@pytest.mark.parametrize(("workers", "concurrency"), [(1, 1), (2, 1), (0, 8), (2, 8)])
def test_every_way_of_running_gives_the_same_rows(in_process, workers, concurrency):
    df = cm.sweep("storm", **STORM, workers=workers, concurrency=concurrency).df
    assert df.equals(in_process)


@pytest.mark.parametrize("workers", [0, 2])
def test_points_are_read_only_as_they_are_needed(workers):
    grid = Grid(
        [Variant({}, resolve_scenario("calm"))], [0], [None], [resolve_agent("idle")], 1, {}
    )
    seeds = count()
    batches = PointRunner(grid, workers, 4).run(GridPoint(0, seed, None, 0, 0) for seed in seeds)
    assert next(batches)
    batches.close()
    assert next(seeds) < 50


def test_a_warm_worker_follows_the_callers_folder_path_and_environment(monkeypatch, tmp_path):
    agent = doing(lambda: [os.getpid(), str(Path.cwd()), sys.path[0], os.environ.get("COLOUR")])
    monkeypatch.setenv("COLOUR", "red")
    pid, *_, colour = said(agent)
    monkeypatch.delenv("COLOUR")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert (colour, said(agent)) == ("red", [pid, str(tmp_path), str(tmp_path), None])
    assert pid != os.getpid()


def test_a_worker_runs_the_callers_agent_after_an_edit_or_a_new_setting(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(AGENT_FILE.format("threading.Lock()", "first"))
    assert said(f"{file}:Mine") == "first"
    load_module(str(file)).Mine.says = "patched"
    with pytest.raises(cm.ScenarioError, match=r'agent "Mine" is not as its file.*workers=0'):
        said(f"{file}:Mine")
    file.write_text(AGENT_FILE.format("None", "edited"))
    assert said(f"{file}:Mine") == "edited"
    load_module(str(file)).Mine.says = "patched"
    assert said(f"{file}:Mine") == "patched"


def test_an_agent_that_cannot_be_pickled_is_named():
    lock = threading.Lock()
    with pytest.raises(cm.ScenarioError, match=r'agent "Agent" cannot be sent.*lock.*workers=0'):
        said(doing(lambda: lock.locked()))


def test_each_agent_runs_as_many_episodes_at_once_as_it_asks_for():
    meeting, busy = threading.Barrier(4, timeout=30), threading.Lock()

    async def meet(_tools):
        await asyncio.to_thread(meeting.wait)

    async def work_alone(_tools):
        assert busy.acquire(blocking=False)
        time.sleep(0.02)
        busy.release()

    agents = {"model": agent_of(meet), "alone": agent_of(work_alone)}
    agents["model"].concurrency = 4
    df = cm.sweep("calm", agents=agents, seeds=range(4), workers=0).df
    assert df["ended_by"].tolist() == ["answer"] * 8


def test_workers_share_the_episodes_though_one_could_run_them_all():
    options = {"seeds": range(6), "workers": 2, "concurrency": 6}
    results = cm.sweep("calm", agents=[doing(os.getpid)], **options)
    pids = [results.episode(seed=seed).solution.answer["says"] for seed in range(6)]
    assert len(set(pids)) == 2


@pytest.mark.parametrize(
    ("act", "ended_by", "error"),
    [
        (lambda: os._exit(3), "agent_error", "exited with code 3"),
        (lambda: ctypes.string_at(0), "agent_error", "signal 11"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "agent_error", "signal 9"),
        (lambda: ctypes.PyDLL(None).sleep(600), "wall_limit", ""),
    ],
    ids=["exit", "segfault", "kill", "holds the GIL"],
)
def test_an_episode_that_takes_its_worker_down_costs_no_other(act, ended_by, error):
    scenario = {"tasks": resolve_scenario("calm").scenario.tasks[:1], "limits": {"wall_s": 1}}
    agents = {"before": "oracle", "culprit": doing(act), "after": "hasty"}
    results = cm.sweep(scenario, agents=agents, seeds=[0], workers=1, concurrency=3)
    culprit = results.episode(agent="culprit")
    assert (culprit.ended_by, culprit.metrics.success) == (ended_by, False)
    assert error in (culprit.error or "")
    assert results.df["success"].sum() == 2


def test_an_episode_whose_worker_is_killed_from_outside_is_redone(tmp_path):
    def be_killed_twice():
        if is_first(tmp_path / "1") or is_first(tmp_path / "2"):
            subprocess.run(["sh", "-c", f"kill -9 {os.getpid()}"], check=True)
        return "survived"

    assert said(doing(be_killed_twice)) == "survived"


def test_an_error_in_a_worker_reaches_the_caller_as_it_is():
    errors = []
    for workers in (0, 2):
        with pytest.raises(cm.ScenarioError) as raised:
            cm.sweep("storm", agents=["idle"], seeds=[1], tools=1, workers=workers)
        errors.append(str(raised.value))
    assert errors[0] == errors[1]


@pytest.mark.parametrize("options", [{"workers": -1}, {"workers": 1.5}, {"concurrency": 0}])
def test_a_bad_count_is_refused(options):
    with pytest.raises(cm.ScenarioError, match=f"{next(iter(options))}: expected"):
        said("idle", **options)


STUCK = """
import ctypes, os, pathlib, time
import complexmcp as cm

class Stuck(cm.AgentUnderTest):
    async def solve_task(self, task_description):
        time.sleep(0.5)
        pathlib.Path("new").write_text(str(os.getpid()))
        os.rename("new", "pid")
        ctypes.PyDLL(None).sleep(100)
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_sweep_keeps_what_was_finished_and_leaves_no_worker(stop, tmp_path):
    (tmp_path / "stuck.py").write_text(STUCK)
    line = "-m complexmcp sweep calm --agent oracle --agent stuck.py:Stuck --workers 1 --out run"
    with subprocess.Popen(
        [sys.executable, *line.split()],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as sweep:
        try:
            wait_until((tmp_path / "pid").exists)
        finally:
            sweep.send_signal(stop)
        wait_until(lambda: has_ended(int((tmp_path / "pid").read_text())))
        if stop == signal.SIGINT:
            assert sweep.stderr.read() == "Interrupted; the same command resumes from run\n"
    assert cm.load(tmp_path / "run").df["agent"].tolist() == ["oracle"]


def test_dask_gives_the_same_rows_though_a_worker_is_killed_mid_run(in_process, tmp_path):
    distributed = pytest.importorskip("distributed")

    def kill_the_dask_worker_once(review):
        if review.task.description == doomed and is_first(tmp_path / "killed"):
            assert os.getppid() in pids
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(60)

    doomed = cm.make_task("storm", seed=3).description
    shape = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(**shape, **quiet) as cluster, cluster.get_client() as client:
        pids = set(client.run(os.getpid).values())
        metrics = {"kill": kill_the_dask_worker_once}
        df = cm.sweep("storm", **STORM, metrics=metrics, workers=client).df
        assert sum(map(has_ended, pids)) == 1
        assert df.drop(columns="kill").equals(in_process)
        agents = [doing(lambda: os._exit(1)), "oracle"]
        df = cm.sweep("calm", agents=agents, seeds=[0], workers=cluster.scheduler_address).df
        assert df["ended_by"].tolist() == ["agent_error", "answer"]
