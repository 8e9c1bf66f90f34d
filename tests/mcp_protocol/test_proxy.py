import asyncio
import json
import math
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from mcp import Client, MCPError, StdioServerParameters, types

from complexmcp.core.errors import ScenarioError
from complexmcp.core.rng import draw
from complexmcp.core.trace import Call, events_from
from complexmcp.proxy.files import read_fault_file
from tests.mounting.canned_server import CannedServer, make_tool, text

NOTES = [sys.executable, str(Path(__file__).with_name("notes_server.py"))]
KEY = "sk-9f8e7d6c5b4a"
HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}

both_eras = pytest.mark.parametrize("mode", ["legacy", "auto"])
pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")


@pytest.fixture(autouse=True)
def work_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_proxy_command(faults, *target):
    options = ["--seed", "7", "--trace", "trace.jsonl"]
    if faults is not None:
        Path("faults.yaml").write_text(json.dumps(faults))
        options += ["--faults", "faults.yaml"]
    return [sys.executable, "-m", "complexmcp", "proxy", *options, *(target or ["--", *NOTES])]


@asynccontextmanager
async def connect(command, mode="auto", **options):
    env = {"NOTES_KEY": KEY, "PYTHONPATH": os.environ["PYTHONPATH"]}
    server = StdioServerParameters(command=command[0], args=command[1:], env=env)
    async with asyncio.timeout(60), Client(server, mode=mode, cache=None, **options) as client:
        yield client


def read_traced_calls():
    events = events_from(map(json.loads, Path("trace.jsonl").read_text().splitlines()))
    return [each for each in events if isinstance(each, Call)]


async def call_tool(client, name, /, **arguments):
    try:
        return await client.call_tool(name, arguments)
    except MCPError as refusal:
        return refusal.error


async def observe_server(command, mode):
    """Return all that a client can see of the server."""
    heard = []

    async def note(*details):
        heard.append(details)

    async with connect(command, mode, logging_callback=note, log_level="info") as client:
        prompt = types.PromptReference(name="tidy")
        return {
            "hello": (client.protocol_version, client.server_info, client.instructions),
            "capabilities": client.server_capabilities,
            "tools": await client.list_tools(),
            "write": await call_tool(client, "notes.add", text="café"),
            "structured": await call_tool(client, "count"),
            "image": await call_tool(client, "picture"),
            "environment": await call_tool(client, "variable", name="NOTES_KEY"),
            "tool error": await call_tool(client, "refuse"),
            "protocol error": await call_tool(client, "refuse", by_protocol=True),
            "coerced": await call_tool(client, "refuse", by_protocol="no"),
            "invalid": await call_tool(client, "notes.add"),
            "unknown": await call_tool(client, "nothing"),
            "work": await client.call_tool("work", progress_callback=note),
            "resource": await client.read_resource("notes://all"),
            "prompt": await client.get_prompt("tidy", {"style": "gently"}),
            "completion": await client.complete(prompt, {"name": "style", "value": "gent"}),
            "heard": heard,
        }


@both_eras
def test_with_no_faults_a_client_cannot_tell_the_proxy_from_the_server(mode):
    direct, through = (
        asyncio.run(observe_server(NOTES, mode)),
        asyncio.run(observe_server(build_proxy_command(None), mode)),
    )
    assert read_traced_calls()[0].tool == "notes.add"

    assert through == direct
    assert (through["hello"][0] == "2025-11-25") == (mode == "legacy")
    assert through["environment"].content[0].text == KEY
    assert len(through["heard"]) == 2  # A log message, and progress.
    assert [each.is_error for each in read_traced_calls()] == [False] * 4 + [True] * 5 + [False]
    assert KEY not in Path("trace.jsonl").read_text()


@both_eras
def test_faults_are_seeded_and_reach_the_client_as_they_would_an_agent(mode):
    faults = [
        {"kind": "unavailable", "tools": "picture", "rate": 0.5},
        {"kind": "rate_limit", "tools": "notes.*", "calls": 1, "retry_after_s": 3},
        {"kind": "lost_reply", "tools": "notes.*", "calls": 2, "timeout_s": 0.05},
        {"kind": "schema_drift", "tools": "count", "calls": 2, "announced": True},
        {"kind": "schema_drift", "tools": "variable", "change": "rename_argument"},
        {"kind": "tool_removed", "tools": "die"},
        {"kind": "rate_limit", "tools": "*t", "calls": 1},  # count, and later sprout
    ]

    async def session():
        notified = asyncio.Event()

        async def on_message(message):
            if isinstance(message, types.ToolListChangedNotification):
                notified.set()

        async with connect(build_proxy_command(faults), mode, message_handler=on_message) as client:
            tools = {each.name: each for each in (await client.list_tools()).tools}
            assert "die" not in tools
            assert list(tools["variable"].input_schema["properties"]) == ["name_value"]
            assert (await call_tool(client, "variable", name="A")).is_error
            assert (await call_tool(client, "variable", name_value="A")).content[0].text == "unset"

            limited, lost = [await call_tool(client, "notes.add", text="a") for _ in range(2)]
            assert json.loads(limited.content[0].text)["error"]["retry_after_s"] == 3
            assert json.loads(lost.content[0].text)["error"]["status"] == 504

            assert (await call_tool(client, "count")).is_error
            if mode == "legacy":
                drifted = await call_tool(client, "count")
                await notified.wait()
            else:
                async with client.listen(tools_list_changed=True) as changes:
                    drifted = await call_tool(client, "count")
                    await anext(aiter(changes))
            assert drifted.structured_content == {"NoteCount": 1}  # Only the lost write happened.

            await call_tool(client, "grow")
            assert [(await call_tool(client, "sprout")).is_error for _ in range(2)] == [True, False]
            failed = [(await call_tool(client, "picture")).is_error for _ in range(12)]
            assert [
                each.fault_hit for each in read_traced_calls()[-12:]
            ] == failed  # While it runs.
            return failed

    key = "unavailable ('picture',) None  1"
    assert asyncio.run(session()) == [draw(7, key, "picture", n) < 0.5 for n in range(1, 13)]


def test_a_cancelled_call_is_cancelled_at_the_server_and_a_limit_holds():
    async def session():
        started = asyncio.Event()

        async def progress(*_):
            started.set()

        async with connect(build_proxy_command({"limits": {"calls": 2}})) as client:
            call = client.call_tool("hang", {"marker": "cancelled"}, progress_callback=progress)
            hanging = asyncio.create_task(call)
            await started.wait()
            assert not (await call_tool(client, "count")).is_error
            hanging.cancel()
            while not Path("cancelled").exists():
                await asyncio.sleep(0.01)
            assert "limit on calls" in (await call_tool(client, "count")).content[0].text

    asyncio.run(session())

    assert [(each.tool, each.delivered) for each in read_traced_calls()] == [
        ("count", True),
        ("hang", False),
    ]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_server_at_a_url_is_proxied_in_both_eras():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    async def session(mode):
        faults = [{"kind": "unavailable", "calls": 1}]
        target = "--url", f"http://127.0.0.1:{port}/mcp", "--header", "X-Key: ${NOTES_KEY}"
        async with connect(build_proxy_command(faults, *target), mode) as client:
            errors = [(await call_tool(client, "count")).is_error for _ in range(2)]
            await client.read_resource("notes://all")
            return client.protocol_version, errors

    with subprocess.Popen([*NOTES, str(port)], stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(is_up)
            assert asyncio.run(session("legacy")) == ("2025-11-25", [True, False])
            assert asyncio.run(session("auto")) == ("2026-07-28", [True, False])
        finally:
            server.kill()


def start_process(command):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    environment = os.environ | {"NOTES_PID_FILE": "pid", "NOTES_LINGER_S": "600"}
    return subprocess.Popen(command, text=True, env=environment, **pipes)


def ask(process, method, **params):
    message = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
    print(json.dumps(message), file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


def server_is_gone():
    state = ["ps", "-o", "stat=", "-p", Path("pid").read_text()]
    return subprocess.run(state, capture_output=True, text=True).stdout.strip()[:1] in ("", "Z")


@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL])
def test_a_server_that_lingers_is_not_left_behind(ending):
    with start_process(build_proxy_command([])) as proxy:
        print("{not json", file=proxy.stdin, flush=True)
        assert json.loads(proxy.stdout.readline())["error"]["code"] == types.PARSE_ERROR
        assert ask(proxy, "initialize", **HELLO)["result"]["serverInfo"]["name"] == "notes"
        assert not server_is_gone()

        proxy.send_signal(ending) if ending else proxy.stdin.close()

        assert proxy.wait(30) == (-ending if ending == signal.SIGKILL else 0)
    wait_until(server_is_gone)


@pytest.mark.parametrize(
    ("faults", "code", "message"),
    [
        ([], 1, f'MCP server "{sys.executable}" exited with code 3'),
        ([{"kind": "slow", "tools": "cont"}], 2, '"cont" matches nothing; did you mean "count"?'),
    ],
)
def test_a_dead_server_or_an_unmatched_rule_is_reported_to_client_and_user(faults, code, message):
    with start_process(build_proxy_command(faults)) as proxy:
        ask(proxy, "initialize", **HELLO)
        print('{"jsonrpc": "2.0", "method": "notifications/initialized"}', file=proxy.stdin)

        assert message in ask(proxy, "tools/call", name="die")["error"]["message"]
        assert proxy.wait(30) == code
        assert message in proxy.stderr.read()


def test_a_command_that_does_not_exist_is_named():
    with start_process(build_proxy_command([], "--", "./no-such-server")) as proxy:
        assert proxy.wait(30) == 1
        assert proxy.stderr.read().startswith('MCP server "./no-such-server" cannot be used')


def test_a_fault_file_adds_no_latency_hint_or_limit_unless_it_asks():
    Path("a.yaml").write_text("- {kind: slow}")
    Path("b.yaml").write_text("latency: {min_ms: 5, max_ms: 9}\nlimits: {time_s: 60}\nhints: true")
    Path("c.yaml").write_text("fault: []")

    plain, asking = read_fault_file(Path("a.yaml")), read_fault_file(Path("b.yaml"))

    assert (plain.latency.max_ms, plain.hints, plain.limits.calls) == (0, False, sys.maxsize)
    assert (asking.latency.max_ms, asking.hints, asking.limits.time_s) == (9, True, 60)
    assert asking.limits.calls == sys.maxsize
    with pytest.raises(ScenarioError, match=r'c\.yaml: fault: unknown key; did you mean "faults"'):
        read_fault_file(Path("c.yaml"))


def pipe_requests(command, *calls):
    """Write a whole session at once, close the input, and return the reply to each call."""
    requests = [("initialize", HELLO), *(("tools/call", each) for each in calls)]
    messages = [{"id": n, "method": m, "params": p} for n, (m, p) in enumerate(requests)]
    messages.insert(1, {"method": "notifications/initialized"})
    lines = "".join(json.dumps({"jsonrpc": "2.0", **each}) + "\n" for each in messages)
    done = subprocess.run(command, input=lines, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    replies = {each["id"]: each for each in map(json.loads, done.stdout.splitlines())}
    return [replies[n] for n in range(1, len(requests))]


def test_piped_calls_are_all_answered_as_written_whatever_odd_parts_the_server_has():
    counted = {"name": "count", "arguments": {"n": "5"}}
    schema = {"properties": {"n": {"type": "integer"}}}
    with CannedServer("events") as canned:
        canned.tools += [make_tool("count", inputSchema=schema), None]
        canned.result = text("Cut \ud83d")
        slow = [{"kind": "slow", "tools": "count", "delay_s": 1.5}]
        command = build_proxy_command(slow, "--url", canned.entry["url"])
        reply, refused = pipe_requests(
            command, counted, {"name": "get", "arguments": {"a": "\ud83d"}}
        )
    assert (reply["result"], canned.calls) == (text("Cut \ufffd"), [{"n": "5"}])
    assert refused["error"]["code"] == types.PARSE_ERROR
    (call,) = read_traced_calls()
    assert call.ended_s - call.started_s >= 1.5


def test_retry_after_counts_down_and_a_lost_session_or_an_http_error_is_survived():
    window = [{"kind": "rate_limit", "tools": "put", "for_s": 1000}]
    slow = [{"kind": "slow", "tools": "get", "calls": 1, "delay_s": 1}]
    with CannedServer() as canned:
        canned.tools.append(make_tool("put"))
        command = build_proxy_command(window + slow, "--url", canned.entry["url"])
        with start_process(command) as proxy:
            ask(proxy, "initialize", **HELLO)
            print('{"jsonrpc": "2.0", "method": "notifications/initialized"}', file=proxy.stdin)
            ask(proxy, "tools/call", name="put")
            canned.sessions.clear()
            assert ask(proxy, "tools/call", name="get")["result"] == text("fine")
            ask(proxy, "tools/call", name="put")
            canned.refusal = 429, {"Retry-After": "7"}, ""
            throttled = ask(proxy, "tools/call", name="get")["error"]["message"]
    assert throttled == "HTTP 429 Too Many Requests. Retry after 7 seconds."
    first, _, second, last = read_traced_calls()
    assert first.retry_after_s > second.retry_after_s == math.ceil(1000 - second.ended_s)
    assert (last.status, last.retry_after_s) == (429, 7)


ASKING_SERVER = """
import anyio
from mcp import stdio_server, types
from mcp.server import Server

async def list_tools(context, params):
    schema = {"type": "object", "properties": {"sum": {"type": "integer"}}}
    return types.ListToolsResult(tools=[types.Tool(name="pay", input_schema=schema)])

async def call_tool(context, params):
    if params.request_state != "confirmed":
        empty = {"type": "object", "properties": {}}
        form = types.ElicitRequestFormParams(message="Sure?", requested_schema=empty)
        return types.InputRequiredResult(
            input_requests={"sure": types.ElicitRequest(params=form)},
            request_state="confirmed" if params.input_responses else None,
        )
    with open("paid", "a") as file:
        print(params.arguments["sum"], file=file)
    return types.CallToolResult(content=[])

async def main():
    server = Server("till", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())

anyio.run(main)
"""


def test_the_rounds_of_an_input_required_exchange_are_one_call():
    faults = [
        {"kind": "schema_drift", "change": "rename_argument"},
        {"kind": "lost_reply", "calls": 1, "timeout_s": 0.01},
        {"kind": "unavailable", "calls": 3},
    ]
    asked = []

    async def agree(context, params):
        asked.append(params.message)
        return types.ElicitResult(action="accept", content={})

    async def session():
        command = build_proxy_command(faults, "--", sys.executable, "-c", ASKING_SERVER)
        async with connect(command, elicitation_callback=agree) as client:
            return [(await call_tool(client, "pay", sum_value=n)).is_error for n in (1, 2, 3)]

    assert asyncio.run(session()) == [True, False, True]
    assert (Path("paid").read_text().split(), len(asked)) == (["1", "2"], 4)
    assert [each.status for each in read_traced_calls()] == [504, None, 503]
