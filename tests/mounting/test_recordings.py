"""A recording gives a real server's replies again, and never one that the server did not give."""

import asyncio
import json
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

import complexmcp as cm
from complexmcp.api.resolve import resolve_agent, resolve_scenario
from complexmcp.experiments.hunt import find_failure
from complexmcp.runner import recordings
from tests.agents import agent_of

TODO = "The code is in note k-17."
READ = ("notes_read", {"title": "todo"})
CODE = ("notes_read", {"title": "k-17"})
APPEND = ("notes_append", {"title": "todo", "text": "!"})
OTHER = ("notes_append", {"title": "todo", "text": "?"})
STEPS = {"steps": [{"tool": CODE[0], "arguments": CODE[1], "yields": ["ZX-4471"]}]}


@pytest.fixture
def record(scenario, caller):
    """Return a function that stores an episode on the live server, in `live`."""

    def run(*actions, faults=(), seeds=1, **keys):
        given = scenario(*faults, **keys)
        return cm.sweep(given, agents=[caller(*actions)], seeds=range(seeds), out="live", workers=1)

    return run


@pytest.fixture
def offline(scenario):
    def make(*faults, entry=(), **keys):
        entry = {"recording": "live", **dict(entry)}
        return scenario(*faults, mcp_servers={"notes": entry}, **keys)

    return make


@pytest.fixture
def play(offline, caller):
    """Return a function that gives the texts of some calls, and the episode's error."""

    def run(*actions, faults=(), **entry):
        agent = caller(*actions)
        episode = cm.run(offline(*faults, entry=entry), agent=agent)
        assert (episode.ended_by == "infra_error") == bool(episode.error)
        return [each.text for each in agent.seen], episode.error

    return run


def write_trace(*calls, path="live"):
    """Write a proxy's trace of `(tool, text, sent, landed)`. Only `get` is read-only."""
    tools = [{"name": "get", "annotations": {"readOnlyHint": True}}, {"name": "a"}, {"name": "b"}]
    listing = {"at_s": 0, "order": 0, "server": "upstream", "prefix": ""}
    events = [{"type": "Listed", "tools_json": json.dumps(tools), **listing}]
    for tool, text, sent, landed in calls:
        result = text and json.dumps({"content": [{"type": "text", "text": text}]})
        call = {"type": "Call", "tool": tool, "arguments_json": "{}", "request": {}, "started_s": 0}
        call |= {"sent": sent, "landed": landed, "real_json": result, "real_s": 0.25}
        events.append(call | {"outcome": "ok" if text else "unanswered"})
    with Path(path).open("a") as file:
        file.writelines(json.dumps(each) + "\n" for each in events)


GET, A, B = ("notes_get",), ("notes_a",), ("notes_b",)


def test_the_same_calls_give_the_live_episodes_very_trace(record, offline, caller):
    actions = READ, APPEND, READ, ("notes_unlock",), 1, ("notes_vault",), ("notes_refuse",)
    live = record(*actions).episode(seed=0)
    again = cm.run(offline(), agent=caller(*actions))
    assert [call.text for call in again.calls][:3] == [TODO, "Saved.", TODO + "!"]
    assert again.digest == live.digest == cm.replay(again).digest


def test_an_image_that_the_store_keeps_apart_is_given_again(record, offline, caller):
    look = ("notes_picture", {"pixels": 100})
    live = record(look).episode(seed=0)
    again = cm.run(offline(), agent=(agent := caller(look)))
    assert [block["data"] for block in agent.seen[0].content] == ["AAAA" * 100]
    assert again.digest == live.digest


def test_a_read_gets_only_a_reply_from_after_the_same_writes(record, play):
    record(READ, CODE, APPEND, READ, OTHER)
    assert play(READ, READ, APPEND, READ) == ([TODO, TODO, "Saved.", TODO + "!"], None)
    assert play(APPEND, READ) == (["Saved.", TODO + "!"], None)
    assert "never recorded after just 1 of the 2 writes" in play(APPEND, CODE)[1]
    assert "never recorded as write 1" in play(OTHER)[1]
    assert "never recorded as write 2" in play(APPEND, APPEND)[1]


def test_an_unrecorded_call_is_named_and_leaves_the_episode_unscored(record, offline, caller):
    record(READ)
    episode = cm.run(offline(), agent=caller(CODE))
    assert (episode.ended_by, episode.metrics.success) == ("infra_error", None)
    assert 'the call read {"title":"k-17"} was never recorded' in episode.error
    assert cm.replay(episode).digest == episode.digest


def test_faults_that_the_recorded_episode_met_are_not_played_again(record, play):
    faults = [
        {"kind": "unavailable", "tools": "notes_append", "calls": [1]},
        {"kind": "lost_reply", "tools": "notes_append", "calls": [2]},
    ]
    live = record(OTHER, APPEND, READ, faults=faults).episode(seed=0)
    assert [call.status for call in live.calls] == [503, 504, None]
    assert play(APPEND, READ) == (["Saved.", TODO + "!"], None)
    assert "never recorded" in play(OTHER)[1]


def test_a_reply_that_a_fault_altered_comes_back_as_the_server_gave_it(record, offline, caller):
    count, agent = ("notes_count_notes",), caller(("notes_count_notes",))
    live = record(count, faults=[{"kind": "schema_drift", "tools": count[0]}]).episode(seed=0)
    assert live.calls[0].fault == "schema_drift"
    cm.run(offline(), agent=agent)
    assert agent.seen[0].data == {"note_count": 2}


def test_a_lost_reply_on_top_still_makes_the_write_and_a_timeout_does_not(record, play):
    record(READ, APPEND, READ)
    for kind, after in (("lost_reply", TODO + "!"), ("timeout", TODO)):
        texts, _ = play(APPEND, READ, faults=[{"kind": kind, "tools": "notes_append"}])
        assert "504" in texts[0]
        assert texts[1] == after


def test_a_recording_is_swept_by_workers_with_faults_on_top(record, offline):
    record(CODE)
    faulty = offline({"kind": "unavailable", "calls": [1]}, task=STEPS)
    results = cm.sweep(faulty, agents=["oracle"], seeds=[0, 1], workers=2, out="again")
    assert list(results.df.success) == [1, 1]
    episode = cm.load("again").episode(seed=1)
    assert [call.status for call in episode.calls] == [503, None]
    assert episode.digest == cm.run(faulty, agent="oracle", seed=1).digest


def test_one_of_several_episodes_must_be_chosen(record, play):
    record(READ, seeds=2)
    with pytest.raises(cm.ScenarioError, match=r'2 episodes match.*episode: \{"seed":0\}'):
        play(READ)
    with pytest.raises(cm.ScenarioError, match='did you mean "seed"'):
        play(READ, episode={"sed": 1})
    with pytest.raises(cm.ScenarioError, match=r'no episode has \{"seed":"1"\}'):
        play(READ, episode={"seed": "1"})
    assert play(READ, episode={"seed": 1}) == ([TODO], None)


def test_the_proxys_own_trace_can_be_mounted(notes, play):
    Path("faults.yaml").write_text("[{kind: lost_reply, tools: append, timeout_s: 0.01}]")
    proxy = ["-m", "complexmcp", "proxy", "--faults", "faults.yaml", "--trace", "live", "--"]
    arguments = [*proxy, sys.executable, *notes()["args"]]

    async def use():
        async with Client(StdioServerParameters(command=sys.executable, args=arguments)) as client:
            assert (await client.call_tool("append", APPEND[1])).is_error
            await client.call_tool("read", READ[1])

    asyncio.run(use())
    assert play(APPEND, READ) == (["Saved.", TODO + "!"], None)


def test_a_repeated_read_gets_its_replies_in_turn_and_then_the_last(play):
    write_trace(("get", "queued", 1, 2), ("get", "done", 3, 4))
    assert play(GET, GET, GET) == (["queued", "done", "done"], None)


def test_a_tool_named_as_read_only_may_be_repeated(play):
    write_trace(("a", "7", 1, 2))
    assert "name it in read_only" in play(A, A)[1]
    assert play(A, A, read_only="a") == (["7", "7"], None)
    with pytest.raises(cm.ScenarioError, match='"c" matches no tool'):
        play(A, read_only="c")


def test_overlapping_writes_come_in_any_order_and_a_read_among_them_is_left_out(play):
    write_trace(("a", "A", 1, 4), ("b", "B", 2, 6), ("get", "?", 3, 5), ("get", "both", 7, 8))
    assert play(B, A, GET) == (["B", "A", "both"], None)
    assert "never recorded" in play(A, GET)[1]


def test_nothing_is_played_past_a_write_whose_result_never_came(play):
    write_trace(("a", None, 1, 2), ("get", "unknown state", 3, 4))
    assert "without its result" in play(A)[1]
    assert "never recorded" in play(GET)[1]


def test_a_hunt_warns_of_faults_that_lead_off_the_recording_and_goes_on(offline):
    async def repeat_blindly(tools):
        for _ in range(50):
            if not (await tools.call(*A)).is_error:
                break
        return cm.TaskSolution({"code": "ZX-4471"})

    write_trace(("a", "A", 1, 2))
    compiled, agent = resolve_scenario(offline()), resolve_agent(agent_of(repeat_blindly))
    with pytest.warns(UserWarning, match="could not be judged.*never recorded as write 2"):
        found = find_failure(compiled, agent, None, 6)
    assert found.runs > 2  # The second run is the lost reply.


def test_real_time_is_the_recorded_time(offline, caller):
    write_trace(("get", "x", 1, 2))
    latency = {"min_ms": 100, "max_ms": 100, "add_real": True}
    assert cm.run(offline(latency=latency), agent=caller(GET)).calls[0].ended_s == 0.35


def test_sessions_without_calls_need_no_choosing_and_others_do(play):
    write_trace()
    write_trace(("get", "second", 1, 2))
    assert play(GET) == (["second"], None)
    write_trace(("get", "third", 1, 2))
    with pytest.raises(cm.ScenarioError, match=r'episode: \{"session":2\}'):
        play(GET)
    assert play(GET, episode={"session": 3}) == (["third"], None)


def test_the_fingerprint_follows_the_replies_and_not_the_encoding(offline):
    def fingerprint():
        return cm.run(offline(), agent="idle").fingerprint

    write_trace(("get", "old", 1, 2))
    first, text = fingerprint(), Path("live").read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        Path("live").write_text(text + "\n", encoding=encoding, newline="\r\n")
        assert fingerprint() == first
    Path("live").write_text(text.replace("old", "new"))
    assert fingerprint() != first


def test_a_recording_is_found_beside_its_scenario_file(offline, caller):
    Path("sub").mkdir()
    write_trace(("get", "x", 1, 2), path="sub/live")
    Path("sub/s.json").write_text(json.dumps(offline()))
    assert cm.run("sub/s.json", agent=caller(GET)).calls[0].text == "x"


def test_a_check_of_the_workspace_is_refused_since_no_write_reaches_it(offline):
    write_trace(("a", "A", 1, 2))
    Path("files").mkdir()
    task = {"workspace": "files", "check": lambda workspace: (workspace / "a").exists()}
    with pytest.raises(cm.ScenarioError, match="changes nothing in the workspace"):
        cm.run(offline(task=task), agent="idle")


@pytest.mark.parametrize(
    ("content", "entry", "problem"),
    [
        (None, {}, "cannot be read"),
        ("", {}, "no real server listed"),
        ('\n{"type": "Call", "tool": 3}', {}, "line 2: expected an event"),
        (" " * 101, {}, "100 bytes long at the most"),
        ("", {"command": "x"}, "a recording takes no command"),
        ("", {"recording": "."}, "no stored run here"),
    ],
)
def test_a_bad_recording_is_refused_with_its_cause(play, monkeypatch, content, entry, problem):
    monkeypatch.setattr(recordings, "MAX_RECORDING_BYTES", 100)
    if content is not None:
        Path("live").write_text(content)
    with pytest.raises(cm.ScenarioError, match=problem):
        play(**entry)
