import csv
import json
import math
from dataclasses import replace

import pandas as pd
import pytest
from typer.testing import CliRunner

import complexmcp as cm
from complexmcp.cli import app
from complexmcp.reports import tabular
from tests.agents import agent_of, scenario

FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", " =1"]
ODD = 'é\u2028\ud800\x00\n",'
SPELT = 'é\u2028\\ud800\x00\n",'


def run_of(*answers, **options):
    """Run an episode for each answer, and last one that crashes."""
    left = list(answers)

    async def solve(tools):
        if not left:
            raise ValueError(ODD)
        return cm.TaskSolution(left.pop(0))

    agents, seeds = {"=me": agent_of(solve)}, range(len(answers) + 1)
    return cm.sweep(scenario("find-file"), agents=agents, seeds=seeds, workers=0, **options)


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_jsonl(path):
    return [json.loads(line, parse_constant=pytest.fail) for line in path.read_text().splitlines()]


def read_parquet(path):
    return pytest.importorskip("pyarrow.parquet").read_table(path).to_pylist()


def test_a_spreadsheet_meets_no_formula_but_keeps_negative_numbers(tmp_path):
    results = run_of(*FORMULAS, -2.5, metrics={"debt": lambda _: -3})
    rows = read_csv(results.export(tmp_path / "run.csv"))
    assert [row["answer"] for row in rows] == [*(f"'{each}" for each in FORMULAS), "-2.5", ""]
    assert (rows[0]["agent"], rows[0]["debt"], rows[0]["recovery_rate"]) == ("'=me", "-3", "")


@pytest.mark.parametrize(
    ("suffix", "read", "text"),
    [
        ("csv", read_csv, SPELT.replace("\x00", "\\x00")),
        ("jsonl", read_jsonl, SPELT),
        ("parquet", read_parquet, SPELT),
    ],
)
def test_odd_text_and_numbers_break_no_format(tmp_path, monkeypatch, suffix, read, text):
    monkeypatch.setattr(tabular, "_BATCH", 1)
    mixed = iter([None, 1, "two"])
    metrics = {"endless": lambda _: -math.inf, "status": lambda _: next(mixed)}
    results = run_of(ODD, {"x": math.nan, "y": "\ud800"}, metrics=metrics)
    odd, nested, crash = read(results.export(tmp_path / f"run.{suffix}"))
    assert (odd["answer"], odd["status"]) == (text, "done")
    assert json.loads(nested["answer"])["y"] == "\ud800"
    assert text in crash["error"] and not crash["status"]
    assert not odd["endless"] and crash["metric_status"] == "two"
    assert {*results.df} <= {*odd}


def test_parquet_keeps_numbers_and_booleans_typed(tmp_path):
    pytest.importorskip("pyarrow")
    results, columns = run_of(1), ["seed", "success", "score", "recovery_rate"]
    found = pd.read_parquet(results.export(tmp_path / "run.parquet"))
    pd.testing.assert_frame_equal(found[columns], results.df[columns])


@pytest.mark.parametrize("name", ["run.csv", "run.jsonl", "run.parquet"])
def test_a_failed_export_leaves_the_earlier_file_and_nothing_else(tmp_path, name):
    results = run_of(1)
    before = (path := results.export(tmp_path / name)).read_bytes()

    def fail_second(label):
        if label:
            raise OSError(28, "No space left on device")
        return results.episode(seed=0)

    with pytest.raises(cm.ScenarioError, match="No space left"):
        tabular.write_table(replace(results._view, episode_at=fail_second), path, path.suffix[1:])
    assert ([*tmp_path.iterdir()], path.read_bytes()) == ([path], before)


def test_an_unknown_suffix_lists_the_known_ones(tmp_path):
    with pytest.raises(cm.ScenarioError, match=r"\.csv, \.jsonl, \.parquet"):
        run_of().export(tmp_path / "run.xlsx")


def test_the_command_exports_a_stored_run(tmp_path):
    run_of("yes", out=tmp_path / "run")
    path = tmp_path / "new" / "run.jsonl"
    ran = CliRunner().invoke(app, ["export", str(tmp_path / "run"), str(path), "--json"])
    assert json.loads(ran.stdout) == {"path": str(path), "episodes": 2}
    assert read_jsonl(path)[0]["answer"] == "yes"
