"""One HTTP host serves many episodes, and keeps them apart."""

import asyncio
import json
import socket
import ssl
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from starlette.requests import Request

import complexmcp as cm
from complexmcp.api.resolve import resolve_scenario
from complexmcp.mcp_server.episodes import EpisodeManager, ServedRun, StartRequest
from complexmcp.mcp_server.http import Guard, HttpHost
from complexmcp.mcp_server.server import MAX_MESSAGE_BYTES
from tests.agents import agent_of, scenario
from tests.scoring.traces import CHAIN

FLAKY = scenario(CHAIN.name, {"kind": "unavailable", "rate": 0.2}, wait_tool=True)
JSON = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
# Each client would otherwise load the certificate store, which plain HTTP never uses.
LOCAL = {"verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "trust_env": False, "timeout": 60}


@contextmanager
def serving(out, token=None, max_episodes=128, idle_s=600):
    run = ServedRun(resolve_scenario(FLAKY), "mine", out, real=False, warn=print)
    with (
        HttpHost(token=token) as host,
        EpisodeManager(host, run, max_episodes=max_episodes, idle_s=idle_s) as manager,
        httpx2.Client(base_url=host.url, **LOCAL) as web,
    ):
        yield manager, web


async def solve_over_http(url, seed, era="auto", barrier=None):
    task = cm.make_task(FLAKY, seed=seed)
    async with (
        httpx2.AsyncClient(**LOCAL) as web,
        Client(streamable_http_client(url, http_client=web), mode=era) as client,
    ):
        await client.list_tools()
        if barrier:
            await barrier.wait()
        for step in task.golden_path:
            await client.call_tool(step.tool, step.arguments)
        await client.call_tool("task_submit", {"answer": task.expected_answer})


def run_alone(seed):
    task = cm.make_task(FLAKY, seed=seed)

    async def solve(tools):
        tools.list_tools()
        for step in task.golden_path:
            await tools.call(step.tool, step.arguments)
        return cm.TaskSolution(task.expected_answer)

    return cm.run(FLAKY, agent=agent_of(solve), seed=seed)


def test_a_hundred_episodes_at_once_give_the_results_that_they_give_alone(tmp_path):
    seeds = [*range(50)] * 2

    async def solve_all(urls):
        barrier, eras = asyncio.Barrier(100), ["legacy"] * 50 + ["auto"] * 50
        await asyncio.gather(*map(solve_over_http, urls, seeds, eras, [barrier] * 100))

    with serving(tmp_path) as (_, web):
        asyncio.run(
            solve_all([web.post("/episodes", json={"seed": n}).json()["url"] for n in seeds])
        )
    df = cm.load(tmp_path).df
    expected = [(each.seed, each.digest, each.metrics.score) for each in map(run_alone, seeds)]
    assert sorted(zip(df.seed, df.digest, df.score, strict=True)) == sorted(expected)
    assert set(df.faults_met) == {"", "unavailable"}


def test_junk_an_oversized_message_and_a_vanished_client_harm_no_episode(tmp_path):
    with serving(tmp_path) as (manager, web):
        urls = [manager.start(StartRequest(seed=seed))[0] for seed in (0, 1)]
        for version in ("2025-11-25", "2026-07-28"):
            headers = JSON | {"mcp-protocol-version": version}
            for junk in (b"{", b"\xff", b"[]", b'{"jsonrpc": "2.0", "id": 1}', b"[" * 100_000):
                assert web.post(urls[0], content=junk, headers=headers).status_code == 400
        for url in (urls[0], "/episodes"):
            large = b" " * (MAX_MESSAGE_BYTES + 1)
            assert web.post(url, content=large, headers=JSON).status_code == 413
        place = urlsplit(urls[0])
        with socket.create_connection((place.hostname, place.port)) as half:
            head = f"POST {place.path} HTTP/1.1\r\nHost: {place.netloc}\r\nContent-Length: 9"
            half.sendall(f"{head}\r\nContent-Type: application/json\r\n\r\n{{".encode())
        for seed, url in enumerate(urls):
            asyncio.run(solve_over_http(url, seed))
    assert list(cm.load(tmp_path).df.digest) == [run_alone(0).digest, run_alone(1).digest]


def test_the_cap_counts_running_episodes_only(tmp_path):
    with serving(tmp_path, max_episodes=1) as (manager, web):
        url = manager.start(StartRequest(seed=0))[0]
        assert web.post("/episodes", json={"seed": 1}).status_code == 503
        asyncio.run(solve_over_http(url, 0))
        assert web.post("/episodes", json={"seed": 1}).status_code == 201


def test_an_idle_episode_is_stored_as_stalled_unless_no_client_asked_for_it(tmp_path):
    with serving(tmp_path, idle_s=0.1) as (manager, web):
        manager.offer(StartRequest(seed=0))
        url = manager.start(StartRequest(seed=1))[0]
        for _ in range(1000):
            if web.put(url).status_code == 404:
                break
            time.sleep(0.02)
        assert list(cm.load(tmp_path).df.ended_by) == ["stalled"]
    assert list(cm.load(tmp_path).df.seed) == [1]


def test_a_client_that_only_listens_is_idle_and_its_stream_is_closed(tmp_path):
    async def listen(url):
        async with (
            asyncio.timeout(30),
            Client(url) as client,
            client.listen(tools_list_changed=True) as changes,
        ):
            return [change async for change in changes]

    with serving(tmp_path, idle_s=1.5) as (manager, _):
        assert asyncio.run(listen(manager.offer(StartRequest(seed=0))[0])) == []
        assert list(cm.load(tmp_path).df.ended_by) == ["stalled"]


def test_a_bad_request_for_an_episode_names_its_cause(tmp_path):
    bodies = {
        "seed: Field required": {},
        "seed: Input should be": {"seed": "1"},
        "seed: expected": {"seed": 2**63},
        "tool: Extra": {"seed": 1, "tool": 9},
        "tools": {"seed": 1, "tools": 1},
    }
    with serving(tmp_path) as (_, web):
        for cause, body in bodies.items():
            reply = web.post("/episodes", content=json.dumps(body))
            assert (reply.status_code, cause in reply.json()["error"]) == (400, True)


def test_requests_need_the_token_and_our_own_host_and_origin(tmp_path):
    right = {"authorization": "Bearer sesame"}
    refused = [
        ({}, 401),
        ({"authorization": "Bearer sesam"}, 401),
        (right | {"host": "rebound.example"}, 421),
        (right | {"origin": "http://rebound.example"}, 403),
    ]
    with serving(tmp_path, token="sesame") as (_, web):
        url = web.post("/episodes", json={"seed": 0}, headers=right).json()["url"]
        for headers, status in refused:
            for place in (url, "/episodes"):
                assert web.post(place, json={"seed": 0}, headers=headers).status_code == status
        assert web.post("/mcp", json={}, headers=right).status_code == 404


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
def test_an_address_off_loopback_needs_a_token(address):
    """Test the guard alone, which opens no socket."""
    for token in (None, ""):
        with pytest.raises(cm.ScenarioError, match="COMPLEXMCP_TOKEN"):
            Guard(address, token)
    headers = [(b"host", b"lab.example"), (b"authorization", b"Bearer sesame")]
    request = Request({"type": "http", "headers": headers})
    assert asyncio.run(Guard(address, "sesame").check(request)) is None
    assert asyncio.run(Guard(address, "other").check(request)).status_code == 401
