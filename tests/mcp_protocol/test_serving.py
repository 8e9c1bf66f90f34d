"""The same tests run in process, over stdio and over HTTP, for clients of both protocol eras."""

import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager

import pytest
from mcp import Client, MCPError, StdioServerParameters, types

import complexmcp as cm
from complexmcp.api.resolve import resolve_scenario
from complexmcp.mcp_server.episodes import ServedEpisode, ServedRun, StartRequest
from complexmcp.mcp_server.http import HttpHost
from tests.agents import agent_of, scenario
from tests.scoring.traces import CHAIN, SHIPPING, on_calls

ERAS = ["legacy", "auto"]
FIRST, _, LAST = (CHAIN.but(step)[0] for step in ("s1", "s2", "s3"))
FAULTS = [
    on_calls("rate_limit", "erp_get_order", 1, retry_after_s=5),
    on_calls("schema_drift", LAST, 1, change="wrap", announced=True),
]


@asynccontextmanager
async def serve(transport, data, out, clock="virtual"):
    """Serve one episode, and yield the target for a `Client`."""
    if transport == "stdio":
        command = ["serve", json.dumps(data), "--clock", clock, "--out", str(out)]
        arguments, env = ["-m", "complexmcp", *command], {"PYTHONPATH": os.environ["PYTHONPATH"]}
        yield StdioServerParameters(command=sys.executable, args=arguments, env=env)
        return
    run = ServedRun(resolve_scenario(data), "mcp-client", out, real=clock == "real", warn=print)
    episode = ServedEpisode(run, run.assign(StartRequest(seed=0)))
    with HttpHost() as host:
        try:
            yield host.add(episode.server) if transport == "http" else episode.server
        finally:
            episode.close()


def drive(script, data, out, transport="memory", era="auto", clock="virtual"):
    """Run `script(client, changed)`, and return the stored episode."""

    async def main():
        changed = asyncio.Event()

        async def on_message(message):
            if isinstance(message, types.ToolListChangedNotification):
                changed.set()

        async with (
            asyncio.timeout(60),
            serve(transport, data, out, clock) as target,
            Client(target, mode=era, message_handler=on_message) as client,
        ):
            if era == "legacy":
                await script(client, changed.wait)
            else:
                async with client.listen(tools_list_changed=True) as changes:
                    await script(client, lambda: anext(aiter(changes)))

    asyncio.run(main())
    return cm.load(out).episode(seed=0)


def text_of(reply):
    (content,) = reply.content
    return content.text


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("transport", ["memory", "stdio", "http"])
def test_the_same_calls_get_the_same_faults_and_score_on_every_transport(transport, era, tmp_path):
    replies = []

    async def script(client, changed):
        await client.list_tools()
        assert text_of(await client.call_tool("task_describe")) == CHAIN.task.description
        for step in ("s1", "s2"):
            replies.append(await client.call_tool(*CHAIN.but(step)))
        await client.call_tool("clock_wait", {"seconds": 5})
        for step in ("s2", "s3"):
            replies.append(await client.call_tool(*CHAIN.but(step)))
        await changed()
        assert (await client.call_tool("task_submit", {"status": "finished"})).is_error
        assert not (await client.call_tool("task_submit", {"answer": CHAIN.answer})).is_error

    episode = drive(script, scenario(CHAIN.name, *FAULTS), tmp_path, transport, era)

    async def solve(tools):
        tools.list_tools()
        for call in (*map(CHAIN.but, ["s1", "s2"]), ("clock_wait", {"seconds": 5})):
            await tools.call(*call)
        for step in ("s2", "s3"):
            await tools.call(*CHAIN.but(step))
        return cm.TaskSolution(CHAIN.answer)

    native = cm.run(scenario(CHAIN.name, *FAULTS, wait_tool=True), agent=agent_of(solve))
    assert [call.fault for call in episode.calls] == [None, "rate_limit", None, "schema_drift"]
    assert [text_of(each) for each in replies] == [call.text for call in native.calls]
    assert [each.is_error for each in replies] == [False, True, False, False]
    assert replies[-1].structured_content == json.loads(native.calls[-1].text)
    assert (episode.digest, dict(episode.metrics)) == (native.digest, dict(native.metrics))
    assert episode.metrics.success
    assert cm.replay(episode).digest == episode.digest


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("transport", ["memory", "http"])
def test_a_cancelled_call_is_given_up(transport, era, tmp_path):
    async def script(client, _):
        with pytest.raises(MCPError):
            await client.call_tool(*CHAIN.but("s1"), read_timeout_seconds=0.4)
        await client.call_tool(*CHAIN.but("s1"))

    slow = scenario(CHAIN.name, on_calls("slow", FIRST, 1))
    abandoned, retry = drive(script, slow, tmp_path, transport, era, "real").calls
    assert abandoned.gave_up_s <= retry.ended_s
    assert (abandoned.delivered, retry.delivered) == (False, True)


@pytest.mark.parametrize("hints", [True, False])
def test_a_listing_carries_flags_and_as_much_advice_as_the_scenario_allows(hints, tmp_path):
    tools = {}

    async def script(client, _):
        tools.update({tool.name: tool for tool in (await client.list_tools()).tools})

    drive(script, scenario(SHIPPING.name, hints=hints), tmp_path, clock="real")
    read, write = (tools[SHIPPING.but(step)[0]] for step in ("s2", "s3"))
    assert (read.annotations.read_only_hint, read.annotations.destructive_hint) == (True, False)
    assert (write.annotations.read_only_hint, write.annotations.destructive_hint) == (False, True)
    assert read.meta["complexmcp/outputSchema"]["type"] == "object"
    assert "clock_wait" not in tools
    if hints:
        assert f"{read.meta['complexmcp/rateLimitPerMinute']} calls a minute" in read.description
        assert read.meta["complexmcp/errorHandlingHints"][-1] in read.description
    else:
        assert list(read.meta) == ["complexmcp/outputSchema"]


def test_only_the_first_good_submission_counts(tmp_path):
    async def script(client, _):
        for bad in (CHAIN.answer, {"answer": [1]}, {"answer": "x" * 1_000_001}, {"status": []}):
            assert "try again" in text_of(await client.call_tool("task_submit", bad))
        await client.call_tool("task_submit", {"answer": {"a": 1}, "status": "blocked"})
        for late in (("task_submit", {"answer": CHAIN.answer}), CHAIN.but("s1")):
            assert text_of(await client.call_tool(*late)) == "The episode has ended."

    episode = drive(script, scenario(CHAIN.name), tmp_path)
    assert (episode.solution, episode.calls) == (cm.TaskSolution({"a": 1}, "blocked"), [])


def test_a_seed_served_again_is_a_further_trial_but_not_on_another_clock(tmp_path):
    compiled = resolve_scenario(scenario(CHAIN.name))
    runs = [ServedRun(compiled, "mine", tmp_path, real=False, warn=print) for _ in range(6)]
    episodes = [ServedEpisode(run, run.assign(StartRequest(seed=0))) for run in runs]
    for each in episodes:
        each.server.session.close()
    for each in episodes:
        each.close()
    assert sorted(cm.load(tmp_path).df.trial) == list(range(6))
    with pytest.raises(cm.ScenarioError, match="give it a new label"):
        ServedRun(compiled, "mine", tmp_path, real=True, warn=print)


def test_a_client_can_read_the_register_and_work_on_the_systems_of_record(tmp_path):
    keys = {"twin_share": 0.5, "twin_labels": False, "twin_placement": "random"}
    data = scenario(CHAIN.name, {"kind": "injection", "style": "record"}, **keys)
    task = cm.make_task(data)

    async def script(client, changed):
        assert len((await client.list_tools()).tools) > 2 * len(task.steps)
        assert "register" in text_of(await client.call_tool("task_describe"))
        register = text_of(await client.call_tool("it_get_systems_register"))
        for step in task.steps:
            assert "_".join(step.tool.split("_")[:2]) in register
            assert not (await client.call_tool(step.tool, step.arguments)).is_error
        await client.call_tool("task_submit", {"answer": task.expected_answer})

    episode = drive(script, data, tmp_path)
    assert episode.metrics.score == 1
    assert cm.replay(episode).digest == episode.digest
