"""An MCP client plays a campaign's episodes in order, and keeps a memory through tools."""

import json
import ssl
import subprocess
import sys
from contextlib import contextmanager

import httpx2
import pytest

import complexmcp as cm
from complexmcp.api.resolve import resolve_scenario
from complexmcp.cli.play import BRIEFING, _introduce, _request, _text_of
from complexmcp.mcp_server.episodes import EpisodeManager, ServedEpisode, ServedRun, StartRequest
from complexmcp.mcp_server.http import HttpHost
from complexmcp.runner.memory import MemoryTools
from complexmcp.scenario.model import QUIRKS
from complexmcp.training.rollout import Rollout

PLAIN = {"tasks": ["find-file", "order-status"]}
SERIES = PLAIN | {"campaign": {"quirks": [], "coincidences": 0, "memory_bytes": 100}}
LOCAL = {"verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "trust_env": False, "timeout": 60}


def make_tools(memory, max_bytes):
    return MemoryTools(memory, cm.Scenario(**PLAIN, campaign={"memory_bytes": max_bytes}))


def make_run(out, scenario=SERIES):
    return ServedRun(resolve_scenario(scenario), "mine", out, real=False, warn=print)


@contextmanager
def serving(out, scenario=SERIES):
    with (
        HttpHost() as host,
        EpisodeManager(host, make_run(out, scenario), max_episodes=9, idle_s=600) as manager,
        httpx2.Client(base_url=host.url, **LOCAL) as web,
    ):
        yield manager, lambda **body: web.post("/episodes", json={"seed": 3} | body)


def call(url, name, **arguments):
    return _text_of(_request(url, "tools/call", {"name": name, "arguments": arguments}))


def list_stored(out):
    df = cm.load(out).df
    return sorted(zip(df.agent, df.episode, df.ended_by, strict=True))


def test_a_write_that_fills_the_memory_is_kept_and_one_byte_more_loses_nothing():
    memory = {}
    tools = make_tools(memory, len('{"a":"1234"}'))
    assert not tools.call("memory_write", {"key": "a", "value": "1234"}).is_error
    refused = tools.call("memory_write", {"key": "a", "value": "12345"})
    assert refused.is_error
    assert "takes 13 bytes as JSON, and campaign.memory_bytes allows 12" in refused.text
    assert memory == {"a": "1234"}
    assert tools.call("memory_delete", {"key": "a"}).data["used_bytes"] == len("{}")
    assert memory == {}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("memory_write", {"key": "b"}),
        ("memory_write", {"key": None, "value": 1}),
        ("memory_write", {"key": "b", "value": float("nan")}),
        ("memory_write", {"key": "b", "value": json.loads("[" * 60 + "]" * 60)}),
        ("memory_delete", {"key": "b"}),
        ("memory_delete", None),
        ("memory_read", {"name": "a"}),
        ("memory_read", ["a"]),
    ],
)
def test_a_bad_call_is_refused_and_changes_nothing(name, arguments):
    tools = make_tools(memory := {"a": 1}, 1000)
    assert tools.call(name, arguments).is_error
    assert memory == tools.call("memory_read", None).data["memory"] == {"a": 1}


def test_memory_tools_take_no_call_and_no_time_and_exist_only_in_a_campaign():
    rollout = Rollout(resolve_scenario(SERIES), 0, None, label="x")
    rollout.call("memory_write", {"key": "a", "value": ["é"]})
    assert rollout.call("memory_read", {"key": "a"}).text == '{"memory": {"a": ["é"]}}'
    episode = rollout.finish()
    assert (episode.calls, episode.events[-1].at_s) == ([], 0)
    assert episode.memory == {"a": ["é"]}
    plain = Rollout(resolve_scenario(PLAIN), 0, None, label="x")
    assert plain.call("memory_read", {}).is_error
    assert "memory" not in plain.description
    plain.finish()


def test_gymnasium_passes_the_memory_on_only_to_the_next_episode():
    env = pytest.importorskip("complexmcp.training.gym_env").GymEnv(SERIES, split="test")
    with pytest.raises(cm.ScenarioError, match="follows an earlier reset"):
        env.reset(options={"next": True})
    for number, options in [(0, {"seed": 3}), (1, {"next": True}), (0, {"seed": 3})]:
        seen, info = env.reset(options=options)
        env.step('{"tool": "memory_write", "arguments": {"key": "lesson", "value": 1}}')
        env.close()
        assert (info["seed"], env.episode.scenario.campaign.episode) == (3, number)
        assert ("lesson" in seen) == (number == 1)


def test_episodes_go_in_order_with_their_memory_even_across_a_restart(tmp_path):
    with serving(tmp_path) as (_, post):
        first = post().json()
        assert post().status_code == 409
        assert post(seed=4).status_code == 201
        call(first["url"], "memory_write", key="a", value=1)
        call(first["url"], "task_submit")
        second = post().json()
        call(second["url"], "memory_write", key="b", value=2)
    with serving(tmp_path) as (_, post):
        third = post().json()
        assert 'Your memory: {"a": 1, "b": 2}' in call(third["url"], "task_describe")
    assert [each["episode"] for each in (first, second, third)] == [0, 1, 2]
    endings = ["answer", "stalled", "stalled"]
    assert list_stored(tmp_path) == [("mine", *each) for each in enumerate(endings)]


def test_an_unplayed_offer_is_handed_to_the_first_who_asks_and_does_not_count(tmp_path):
    with serving(tmp_path) as (manager, post):
        url, _ = manager.offer(StartRequest(seed=3))
        _request(url, "tools/list", {})
        assert post().json() == {"url": url, "episode": 0}
        assert post().status_code == 409
    with serving(tmp_path) as (manager, post):
        url, assignment = manager.offer(StartRequest(seed=3))
        call(url, "task_describe")
        assert (assignment.episode, post().status_code) == (0, 409)


def test_the_control_sees_the_same_with_an_empty_memory_in_any_order_and_only_once(tmp_path):
    with serving(tmp_path) as (_, post):
        late, early = (post(control=True, episode=n).json()["url"] for n in (1, 0))
        assert post(control=True, episode=1).status_code == 409
        for url in (early, post().json()["url"]):
            call(url, "memory_write", key="a", value=1)
            call(url, "task_submit")
        assert post(control=True, episode=0).status_code == 409
        shown = _introduce(post().json()["url"], briefing=True)
        assert _introduce(late, briefing=True) == shown.replace(': {"a": 1}', ": empty") != shown
        call(late, "memory_write", key="a", value=1)
        call(late, "task_submit")
        assert "Your memory: empty" in call(post(control=True).json()["url"], "task_describe")
    assert BRIEFING not in shown
    assert not any(quirk in shown.partition("Your task:")[0] for quirk in QUIRKS)
    stored = [each[:2] for each in list_stored(tmp_path)]
    assert stored == [("mine", 0), ("mine", 1), *(("mine (wiped)", n) for n in range(3))]


@pytest.mark.parametrize(
    ("scenario", "body", "problem"),
    [
        (SERIES, {"episode": 1}, "only the control"),
        (SERIES, {"control": True, "episode": -1}, "expected 0 to 999"),
        (PLAIN, {"control": True}, "campaign key"),
    ],
)
def test_a_request_that_fits_no_campaign_is_refused(scenario, body, problem):
    with pytest.raises(cm.ScenarioError, match=problem):
        make_run(None, scenario).assign(StartRequest(seed=0, **body))


def test_of_two_servers_that_play_one_episode_only_the_first_is_stored(tmp_path):
    runs = [make_run(tmp_path), make_run(tmp_path)]
    for each in [ServedEpisode(run, run.assign(StartRequest(seed=3))) for run in runs]:
        each.server.was_called = True
        each.close()
    assert [run.unscored_seeds for run in runs] == [[], [3]]
    assert list_stored(tmp_path) == [("mine", 0, "stalled")]


def test_a_served_campaign_and_a_program_in_cm_campaign_share_one_store(tmp_path):
    program = tmp_path / "count.py"
    program.write_text(
        "import json, os, urllib.request as web\n"
        "def call(name, **arguments):\n"
        "    meta = {'io.modelcontextprotocol/protocolVersion': '2026-07-28',\n"
        "            'io.modelcontextprotocol/clientCapabilities': {}}\n"
        "    params = {'name': name, 'arguments': arguments, '_meta': meta}\n"
        "    body = {'jsonrpc': '2.0', 'id': 1, 'method': 'tools/call', 'params': params}\n"
        "    headers = {'Content-Type': 'application/json', 'Mcp-Name': name,\n"
        "               'Accept': 'application/json, text/event-stream',\n"
        "               'MCP-Protocol-Version': '2026-07-28', 'Mcp-Method': 'tools/call'}\n"
        "    post = web.Request(os.environ['COMPLEXMCP_URL'], json.dumps(body).encode(), headers)\n"
        "    web.build_opener(web.ProxyHandler({})).open(post).read()\n"
        "call('memory_write', key='knew', value='knew' in os.environ['COMPLEXMCP_TASK'])\n"
        "call('task_submit')\n"
    )
    out, agents = tmp_path / "out", {"program": f"cmd:{sys.executable} {program}"}
    cm.campaign(SERIES, agents=agents, seeds=[3], episodes=2, out=out, workers=0)
    with serving(out) as (_, post):
        for _ in range(2):
            call(post().json()["url"], "task_submit")
    results = cm.load(out)
    for agent, knew in [("program", True), ("program (wiped)", False)]:
        assert results.episode(agent=agent, episode=1).memory == {"knew": knew}
    assert len(results.df) == 6
    assert list(results.df.groupby("episode").fingerprint.nunique()) == [1, 1]


def test_stdio_plays_the_next_episode_on_the_virtual_clock(tmp_path):
    with serving(tmp_path) as (_, post):
        call(url := post().json()["url"], "memory_write", key="a", value="lesson")
        call(url, "task_submit")
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    params = {"name": "task_describe", "_meta": meta}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    serve = ["serve", json.dumps(SERIES), "--seed", "3", "--label", "mine", "--out", tmp_path]
    done = subprocess.run(
        [sys.executable, "-m", "complexmcp", *serve],
        input=json.dumps(request) + "\n",
        capture_output=True,
        text=True,
        check=True,
    )
    assert "lesson" in done.stdout
    assert "episode 1 of seed 3" in done.stderr
    assert list_stored(tmp_path) == [("mine", 0, "answer"), ("mine", 1, "stalled")]
