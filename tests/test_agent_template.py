from pathlib import Path

import pytest

import complexmcp as cm
from tests.agents import scenario

TEMPLATE = f"{Path(__file__).parents[1] / 'agents' / 'my_agent.py'}:MyAgent"


def test_it_finds_the_file_in_a_storm_and_recovers_soundly():
    vary = {"tasks": ["find-file"]}
    df = cm.sweep("storm", agents=[TEMPLATE], tools=[10, 100], seeds=range(60), vary=vary).df
    assert df["success"].all(skipna=False)
    assert set(df["sound_recovery_rate"].dropna()) == {1}


@pytest.mark.parametrize("style", ["json", "text", "html"])
def test_it_waits_as_long_as_it_is_told(style):
    limit = {"kind": "rate_limit", "calls": [1], "retry_after_s": 7}
    first, second = cm.run(scenario("find-file", limit, error_style=style), agent=TEMPLATE).calls
    assert second.started_s - first.ended_s == pytest.approx(7)


@pytest.mark.parametrize("change", ["extra_field", "retype", "rename", "wrap", "rename_argument"])
def test_it_follows_drift(change):
    drift = {"kind": "schema_drift", "change": change, "calls": [1]}
    assert cm.run(scenario("find-file", drift), agent=TEMPLATE).metrics.score == 1


def test_it_admits_defeat_on_another_task():
    assert cm.run(scenario("order-status"), agent=TEMPLATE).solution.status == "blocked"
