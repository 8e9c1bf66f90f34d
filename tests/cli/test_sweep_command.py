import json

import pytest

import complexmcp as cm

AGENTS = """
import complexmcp as cm

class Down(cm.AgentUnderTest):
    async def solve_task(self, task_description):
        print("calling the provider")
        raise cm.InfraError("it is down")

class DownAt30Tools(cm.AgentUnderTest):
    async def solve_task(self, task_description):
        if len(self.tools.list_tools()) == 30 and task_description.startswith("Find the file"):
            raise cm.InfraError("too many tools")
        return cm.TaskSolution()
"""


@pytest.fixture
def sweep(command, tmp_path):
    (tmp_path / "mine.py").write_text(AGENTS)
    return lambda line, code=0: command(f"sweep --workers 0 {line}", code)


def test_every_option_is_an_axis_of_the_stored_run(sweep):
    axes = "--tools 10,30 --seeds 3-4,7 --trials 2 --vary 'latency.max_ms=[60,70]' --fault-free"
    sweep(f"storm --agent idle --agent naive {axes} --set name=mine --out run")
    df = cm.load("run").df
    assert len(df) == 2 * 2 * 3 * 2 * 2 * 2
    assert (set(df["seed"]), set(df["tools"])) == ({3, 4, 7}, {10, 30})
    assert (set(df["latency.max_ms"]), set(df["scenario"])) == ({60, 70}, {"mine"})


def test_a_table_too_wide_for_the_terminal_is_split_and_no_cell_wraps(sweep, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    out, _ = sweep("retries --agent check-before-rewrite --seeds 2")
    means, rates = (line for line in out.splitlines() if line.startswith("check-before-rewrite*"))
    assert (means.count(")"), rates.count("n=")) == (2, 2)
    assert max(len(means), len(rates)) <= 80


@pytest.mark.parametrize("workers", [0, 1])
def test_what_an_agent_prints_stays_out_of_the_json(sweep, workers):
    out, _ = sweep(f"calm --agent mine.py:Down --seeds 2 --json --workers {workers}", code=1)
    assert sum(row["episodes"] for row in json.loads(out)) == 2


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--agent oracle --fail-under 1", ""),
        ("--agent oracle --agent idle --fail-under 0.5", "idle succeeded in 0 of 2"),
        ("--agent oracle --agent mine.py:Down --fail-under 0", "Down has no scored episode"),
        (
            "--agent naive --set 'faults=[{kind: unavailable, calls: [1]}]' --fault-free"
            " --fail-under 0.5",
            "naive succeeded in 0 of 2",
        ),
    ],
)
def test_fail_under_judges_each_agent_under_faults(sweep, options, complaint):
    _, err = sweep(f"calm --seeds 2 {options}", code=1 if complaint else 0)
    assert complaint in err


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--seeds 10 --fail-under 0", ""),
        ("--seeds 9 --fail-under 0", "--min-scored 0.9: only 8 of 9 episodes are scored"),
        ("--seeds 9 --fail-under 0 --min-scored 0.8", ""),
        ("--seeds 9", ""),
        ("--seeds 10 --min-scored 1", "--min-scored 1: only 9 of 10 episodes are scored"),
    ],
)
def test_enough_episodes_must_be_scored_in_each_cell(sweep, options, complaint):
    """The agent loses only seed 0 at 30 tools, which is under 10% of all its episodes."""
    line = f"calm --agent mine.py:DownAt30Tools --agent idle --tools 10,30 {options}"
    why, *rest = sweep(line, code=1 if complaint else 0).err.splitlines()
    assert "got no score in 1 of its episodes" in why
    assert rest == ([f"{complaint} for agent=DownAt30Tools, tools=30"] if complaint else [])


def test_a_sweep_that_scores_nothing_says_why_and_fails(sweep):
    _, err = sweep("calm --agent mine.py:Down --seeds 2", code=1)
    assert "InfraError: it is down" in err
    assert err.endswith("Down has no scored episode\n")


@pytest.mark.parametrize(
    "bad",
    [
        *("--seeds 5-2", "--tools ten", "--vary hints"),
        *("--fail-under 80", "--fail-under nan", "--min-scored 90"),
    ],
)
def test_a_bad_option_gets_one_line_that_names_it(sweep, bad):
    (line,) = sweep(f"calm --agent idle {bad}", code=2).err.splitlines()
    assert f"{bad.split()[0]}: expected" in line


def test_a_full_disk_gets_one_line(sweep, monkeypatch):
    def fail(*_):
        raise OSError("the disk is full")

    monkeypatch.setattr("complexmcp.store.database.Store.add", fail)
    assert sweep("calm --agent idle", code=2).err == "OSError: the disk is full\n"
