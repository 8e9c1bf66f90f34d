import json
import os
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from base64 import b64decode
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

import complexmcp as cm
from complexmcp.experiments import sweep as sweeping
from complexmcp.experiments.grid import Grid
from complexmcp.store.database import FILE_NAME, FORMAT, Store
from complexmcp.store.records import pack_episode
from tests.agents import agent_of, scenario

FLAKY = scenario("restock", {"kind": "unavailable", "rate": 0.3})
SWEEP = "import complexmcp as cm, sys; cm.sweep('storm', agents=['naive'], workers=0, "


def sweep(out, given=FLAKY, **options):
    return cm.sweep(given, **{"agents": ["naive"], "seeds": range(3)} | options, out=out, workers=0)


def sql(folder, statement):
    with closing(sqlite3.connect(folder / FILE_NAME, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


@pytest.fixture
def seeds_run(monkeypatch):
    """The seeds of the episodes that are really run."""
    seeds, run = [], Grid.run
    monkeypatch.setattr(Grid, "run", lambda grid, at: seeds.append(at.seed) or run(grid, at))
    return seeds


def test_a_loaded_episode_is_the_one_that_was_run(tmp_path):
    sweep(tmp_path, "standard", agents=["oracle", "naive"], seeds=[4, 8])
    for agent in ("oracle", "naive"):
        fresh = cm.run("standard", agent=agent, seed=8)
        stored = cm.load(tmp_path).episode(agent=agent, seed=8)
        for name in ("task", "events", "digest", "repro", "scenario", "why_failed", "feasible"):
            assert getattr(stored, name) == getattr(fresh, name), name
        assert dict(stored.metrics) == dict(fresh.metrics)
        del stored.metrics
        assert dict(stored.metrics) == dict(fresh.metrics), "it can be graded again"


def test_awkward_text_survives_the_store(tmp_path):
    text = "\u2028\ud800\x00'); DROP TABLE episodes; --"

    async def solve(tools):
        await tools.call(text, {text: float("nan")})
        return cm.TaskSolution({"said": text})

    sweep(tmp_path, agents={"名前'": agent_of(solve)}, seeds=[0], metrics={"said": lambda _: text})
    episode = cm.load(tmp_path).episode(agent="名前'")
    assert (episode.solution.answer, episode.calls[0].tool) == ({"said": text}, text)
    assert episode.digest == cm.load(tmp_path).df["digest"][0]


def test_the_same_call_runs_nothing_again_and_more_seeds_or_agents_extend_it(tmp_path, seeds_run):
    first = sweep(tmp_path).df
    assert sweep(tmp_path).df.equals(first)
    sweep(tmp_path, seeds=range(4))
    only_idle = sweep(tmp_path, agents=["idle"], seeds=[0])
    assert seeds_run == [0, 1, 2, 3, 0]
    assert (len(only_idle), len(cm.load(tmp_path))) == (1, 5)


def test_an_infra_error_is_tried_again(tmp_path, monkeypatch, seeds_run):
    async def solve(tools):
        if os.environ.get("PROVIDER_IS_DOWN"):
            raise cm.InfraError

    monkeypatch.setenv("PROVIDER_IS_DOWN", "1")
    agents = [agent_of(solve)]
    assert sweep(tmp_path, agents=agents, seeds=[0]).df["ended_by"].tolist() == ["infra_error"]
    monkeypatch.delenv("PROVIDER_IS_DOWN")
    assert sweep(tmp_path, agents=agents, seeds=[0]).episode().ended_by == "answer"
    assert len(cm.load(tmp_path)) == 1


class Quitter(cm.AgentUnderTest):
    def __init__(self, tool_registry, status):
        self.status = status

    async def solve_task(self, task_description):
        return cm.TaskSolution(status=self.status)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (
            {"given": scenario("restock", {"kind": "unavailable", "rate": 0.4})},
            r"faults\[0\].rate was 0.3 and is now 0.4; undo that, or give another folder",
        ),
        (
            {"agents": {"mine": partial(Quitter, status="blocked")}},
            'settings of agent "mine" have changed; give it a new label',
        ),
        ({"vary": {"hints": [True]}}, r"it varies \[\], not \['hints'\]"),
        ({"metrics": {"one": lambda _: 1}}, 'metric "one" is new'),
    ],
)
def test_resuming_after_a_change_says_what_differs_and_harms_nothing(tmp_path, change, problem):
    agents = {"mine": partial(Quitter, status="done")}
    before = sweep(tmp_path, agents=agents).df
    with pytest.raises(cm.ScenarioError, match=problem):
        sweep(tmp_path, **{"agents": agents} | change)
    assert cm.load(tmp_path).df.equals(before)


def test_a_new_engine_or_an_edited_catalogue_cannot_resume(tmp_path, monkeypatch):
    world = tmp_path / "world.py"
    world.write_text("A = 1\n")
    given = FLAKY | {"catalogues": [str(world)]}
    sweep(tmp_path, given)
    with monkeypatch.context() as patched:
        patched.setattr(sweeping, "ENGINE_VERSION", 999)
        with pytest.raises(cm.ScenarioError, match=r"scoring was version \d+ and is now 999"):
            sweep(tmp_path, given)
    world.write_text("raise SystemExit\n")
    assert cm.load(tmp_path).episode(seed=0).calls, "opening a run loads none of its code"
    world.write_text("A = 2\n")
    with pytest.raises(cm.ScenarioError, match="catalogue, or a file that tasks come from, has"):
        sweep(tmp_path, given)


def start(out, seeds):
    code = f"{SWEEP}seeds={seeds}, out=sys.argv[1])"
    return subprocess.Popen([sys.executable, "-c", code, out], stderr=subprocess.DEVNULL)


def count(out):
    try:
        return sum(map(len, Store(out, create=False).pages()))
    except cm.ScenarioError:
        return 0


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_run_that_is_stopped_resumes_with_all_that_it_had_stored(tmp_path, seeds_run, stop):
    process = start(tmp_path, "range(10**5)")
    while not count(tmp_path):
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(stop)
    process.wait()
    stored = count(tmp_path)
    assert len(sweep(tmp_path, "storm", seeds=range(stored + 2))) == stored + 2
    assert seeds_run == [stored, stored + 1]


def test_two_writers_at_once_leave_each_episode_once(tmp_path):
    writers = [start(tmp_path, seeds) for seeds in ("range(120)", "range(119, -1, -1)")]
    assert [each.wait() for each in writers] == [0, 0]
    assert sql(tmp_path, "PRAGMA integrity_check") == [("ok",)]
    assert cm.load(tmp_path).df["seed"].tolist() == list(range(120))


def test_a_full_disk_is_a_clear_error_that_loses_nothing(tmp_path, monkeypatch):
    sweep(tmp_path)
    begin = Store.begin

    def with_full_disk(store, header):
        begin(store, header)
        store._db.execute("PRAGMA max_page_count = 1")

    with monkeypatch.context() as patched:
        patched.setattr(Store, "begin", with_full_disk)
        with pytest.raises(OSError, match="disk is full; what was stored is safe"):
            sweep(tmp_path, seeds=range(30))
    assert len(cm.load(tmp_path)) >= 3
    assert sweep(tmp_path, seeds=range(30)).df.equals(sweep(None, seeds=range(30)).df)


def test_what_is_not_a_run_that_we_can_read_is_refused_by_name(tmp_path):
    with pytest.raises(cm.ScenarioError, match="there is no stored run here"):
        cm.load(tmp_path / "nothing")
    assert not (tmp_path / "nothing").exists()
    sweep(tmp_path)
    sql(tmp_path, "PRAGMA user_version = 99")
    for opening in (cm.load, sweep):
        with pytest.raises(cm.ScenarioError, match=r"format 99, .* upgrade ComplexMCP"):
            opening(tmp_path)
    sql(tmp_path, "PRAGMA application_id = 1")
    with pytest.raises(cm.ScenarioError, match="is not a run of"):
        sweep(tmp_path)
    (tmp_path / FILE_NAME).write_text("seed,score\n" * 100)
    with pytest.raises(cm.ScenarioError, match="is damaged"):
        cm.load(tmp_path)


@pytest.mark.parametrize(
    "fixture", sorted(Path(__file__).parent.glob("format_*")), ids=lambda each: each.name
)
def test_a_run_stored_in_each_format_still_opens_whole(fixture, tmp_path):
    """The fixtures were written by scripts/write_store_fixture.py, and are never written again."""
    results = cm.load(shutil.copytree(fixture, tmp_path / "run"))
    rows = json.loads((fixture / "rows.json").read_text())
    assert len(results) == len(rows) == results.summary()["episodes"].sum()
    for row in rows:
        episode = results.episode(**{k: row[k] for k in row.keys() - {"digest", "calls", "score"}})
        assert episode.digest == row["digest"]
        assert episode.metrics.score == pytest.approx(row["score"])
        assert len(episode.calls) == row["calls"]
        assert episode.task.graph or episode.task.scorer != "golden_path"
        assert episode.review.success == episode.metrics.success
    assert (tmp_path / "run" / FILE_NAME).read_bytes() == (fixture / FILE_NAME).read_bytes()


def load_fixture(name, tmp_path):
    return cm.load(shutil.copytree(Path(__file__).with_name(name), tmp_path / name))


def test_format_2_keeps_a_jobs_cases_and_a_processs_diagram(tmp_path):
    results = load_fixture("format_2_tasks", tmp_path)
    job, process = results.episode(seed=0), results.episode(seed=1)
    counted = json.loads(results.df.cases_by_skill[0]).values()
    assert sum(correct for correct, _ in counted) == sum(it.correct for it in job.review.cases) > 0
    assert [node.kind for node in process.task.process.diagram.nodes].count("task") == 4
    assert not process.review.deviations


def test_format_2_keeps_drawn_images_and_image_files(tmp_path):
    (chart,) = load_fixture("format_2_tasks", tmp_path).episode(seed=2).calls[0].images
    assert {"text", "line"} <= {shape[0] for shape in chart.shapes}
    (call,) = load_fixture("format_2_custom", tmp_path).episode(seed=0).calls
    assert b64decode(json.loads(call.real_json)["content"][0]["data"]) == bytes(range(60))
    for name in ("format_2_tasks", "format_2_custom"):
        assert sql(tmp_path / name, "SELECT count(*) FROM images") == [(1,)]


def test_format_2_keeps_a_campaigns_quirks_and_memory(tmp_path):
    results = load_fixture("format_2_campaign", tmp_path)
    first, second = (results.episode(agent="learner", episode=k) for k in (0, 1))
    assert [each.kind for each in second.task.campaign.quirks] == ["pause", "unreliable"]
    assert first.memory["lessons"]
    assert json.loads(shlex.split(second.repro)[-1]) == first.memory
    assert results.learning().pairs[0] == 2


def test_a_format_1_run_takes_the_current_format_only_when_an_episode_is_added(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "run")
    store = Store(folder)
    (number, key, _), *others = next(store.pages())
    episode = store.episode(number)
    store.add([pack_episode(episode, key, {})])
    assert sql(folder, "PRAGMA user_version") == [(1,)], "that episode was there already"

    store.add([pack_episode(episode, key._replace(trial=key.trial + 1), json.loads(key.variant))])
    assert sql(folder, "PRAGMA user_version") == [(FORMAT,)]
    *old, (added, _, _) = next(store.pages())
    assert old[1:] == others
    assert store.episode(added).digest == episode.digest
