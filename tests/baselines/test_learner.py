"""The learner is told no quirk, and gains on its control only where there is one to learn."""

import json

import pytest

import complexmcp as cm
from complexmcp.api.resolve import resolve_agents, resolve_scenario, with_changes
from complexmcp.runner.run import run_episode
from complexmcp.scenario.model import QUIRKS

WRITE = "erp_receive_stock"
LONG_TRUSTED = {"evidence": 2, "retest_in_episode": 99}


def make_scenario(**campaign):
    keys = {"changes": 0, "coincidences": 0} | campaign
    return with_changes(resolve_scenario("learning"), {f"campaign.{k}": v for k, v in keys.items()})


def play(scenario, memory, seed=0):
    (learner,) = resolve_agents(["learner"])
    compiled = resolve_scenario(scenario)
    return run_episode(compiled, learner, seed, None, {}, memory_json=json.dumps(memory))


def run_campaign(scenario, episodes):
    """Return the learner's rows and its control's, by episode."""
    results = cm.campaign(scenario, agents=["learner"], seeds=[0], episodes=episodes, workers=0)
    rows = results.df.set_index(["agent", "episode"])
    return rows.loc["learner"], rows.loc["learner (wiped)"]


def restock(*faults, lessons=None):
    scenario = {"tasks": ["restock"], "faults": list(faults), "campaign": {"quirks": []}}
    scenario["campaign"]["coincidences"] = 0
    return play(scenario, {"episode": 0, "lessons": lessons or {}})


@pytest.mark.parametrize("kind", QUIRKS)
def test_each_kind_of_quirk_alone_gives_a_gain(kind):
    learner, control = run_campaign(make_scenario(quirks=[kind]), episodes=10)
    assert learner.success.all(skipna=False) and control.success.all(skipna=False)
    assert learner.score[0] == control.score[0]
    assert learner.score.sum() > control.score.sum()
    assert learner.quirk_hits.sum() < control.quirk_hits.sum()


@pytest.mark.parametrize("name", ["calm", "learning"])
def test_with_no_quirks_the_gain_is_exactly_zero(name):
    scenario = "calm" if name == "calm" else make_scenario(quirks=[])
    learner, control = run_campaign(scenario, episodes=4)
    assert learner.score.tolist() == control.score.tolist()
    assert learner.calls.tolist() == control.calls.tolist()


def test_coincidences_do_not_become_lessons_that_it_heeds():
    memory, coincidences = {}, 0
    for number in range(8):
        episode = play(make_scenario(quirks=["format"], coincidences=1, episode=number), memory)
        memory = episode.memory
        coincidences += sum(call.fault == "coincidence" for call in episode.calls)
        assert {it["kind"] for it in memory["lessons"].values() if it["evidence"] > 1} <= {"format"}
    assert coincidences > 4


def test_it_is_told_nothing_so_its_calls_are_the_same_until_an_error():
    quirky = play(make_scenario(quirks=[it for it in QUIRKS if it != "preference"]), {})
    plain = play(make_scenario(quirks=[]), {})
    first = next(at for at, call in enumerate(quirky.calls) if call.is_error)
    assert quirky.calls[first].fault.startswith("quirk_")
    for one, other in zip(quirky.calls[: first + 1], plain.calls, strict=False):
        assert (one.tool, one.arguments) == (other.tool, other.arguments)
        assert one.started_s == other.started_s


def test_it_learns_nothing_from_errors_that_it_cannot_read(monkeypatch):
    monkeypatch.setattr("complexmcp.baselines.learner.parse_error_message", lambda _: "")
    episode = play(make_scenario(quirks=["maintenance", "quota", "pause"]), {})
    assert any(call.fault_hit for call in episode.calls)
    assert episode.memory["lessons"] == {}


@pytest.mark.parametrize("kind", ["maintenance", "format"])
def test_it_recovers_after_a_change(kind):
    memory, hits = {}, []
    for number in (0, 1, 7, 8, 9, 10):  # A change comes in episode 4, 5 or 6.
        episode = play(make_scenario(quirks=[kind], changes=1, episode=number), memory)
        memory = episode.memory
        hits.append(sum(call.is_error for call in episode.calls))
    assert sum(hits[:2]) and sum(hits[2:4]), "it meets the quirk, and then its new form"
    assert hits[4:] == [0, 0]


@pytest.mark.parametrize(
    ("standing", "is_heeded"),
    [
        (LONG_TRUSTED, True),
        (LONG_TRUSTED | {"evidence": 1}, False),
        (LONG_TRUSTED | {"retest_in_episode": 1}, False),
    ],
)
def test_a_false_lesson_is_dropped_if_it_has_not_recurred_or_is_old(standing, is_heeded):
    first, second, *_ = restock().calls
    pause = {"kind": "pause", "after": first.tool, "before": [second.tool], "wait_s": 5}
    episode = restock(lessons={"pause": pause | standing})
    assert (episode.calls[1].started_s >= first.ended_s + 5) is is_heeded
    assert ("pause" in episode.memory["lessons"]) is is_heeded


def test_a_format_that_the_server_refuses_is_dropped_at_once():
    lesson = {"kind": "format", "server": "erp", "argument": "product_id", "example": "PRD:123456"}
    episode = restock(lessons={"format": lesson | LONG_TRUSTED})
    assert episode.metrics.success and episode.memory["lessons"] == {}
    assert sum(call.is_error for call in episode.calls) == 1


def test_a_lost_reply_is_read_back_and_teaches_nothing():
    episode = restock({"kind": "lost_reply", "tools": WRITE, "calls": [1]})
    assert episode.metrics.success and episode.memory["lessons"] == {}
    assert [call.status for call in episode.calls if call.tool == WRITE] == [504]


def test_a_read_back_heeds_the_lessons_too():
    window = {"kind": "window", "server": "erp", "from_s": 20, "until_s": 200}
    lost = {"kind": "lost_reply", "tools": WRITE, "calls": [1]}  # The 504 comes after 30 s.
    episode = restock(lost, lessons={"window": window | LONG_TRUSTED})
    assert episode.metrics.success and episode.calls[-1].started_s > 200
    assert not any(20 <= call.started_s < 200 for call in episode.calls)


def test_it_turns_to_a_fallback_when_a_tool_is_gone():
    episode = restock({"kind": "outage", "tools": "erp_get_stock"})
    assert episode.metrics.success
    assert "logistics_get_warehouse_stock" in [call.tool for call in episode.calls]


def test_it_turns_to_a_batch_tool_when_there_is_no_fallback():
    scenario = {"tasks": [{"generate": {"steps": 6, "servers": ["notes"]}}]}
    gone = {"faults": [{"kind": "outage", "tools": "notes_get_page"}]}
    episode = cm.run(scenario | gone, agent="learner")
    assert episode.metrics.success and "notes_get_pages" in [call.tool for call in episode.calls]
