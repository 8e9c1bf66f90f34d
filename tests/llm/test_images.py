"""A tool's images go through each provider's real SDK to a loopback server."""

import asyncio
import base64
import io
from random import Random

import PIL.Image
import pytest

import complexmcp as cm
from complexmcp import llm
from complexmcp.core.agent import ToolResult
from complexmcp.core.trace import events_json
from complexmcp.llm import vision
from complexmcp.llm.conversation import Conversation
from complexmcp.llm.models import NoVision
from complexmcp.llm.tool_access import PlainSpec
from tests.jobs.test_authoring import DOORS
from tests.model_server import Call, Fail, ModelServer, Say, in_turn

CAMERA = '''
from complexmcp.authoring import *


class Photo(Record):
    pages: tuple[Image, ...]


class Camera(SimServer):
    """The camera."""

    @tool
    def look(self) -> Photo:
        """Look at the meter."""
        drawing = Drawing(300, 250)
        drawing.text(20, 20, "8316")
        return Photo(pages=(drawing.finish({"reading": 8316}),))


@recipe
def read_meter(plan):
    plan.answer("reading", "number", plan.call("camera_look")["pages"][0]["reading"])
    return "Look at the meter with the camera."
'''
LOOK = Say(calls=[Call("camera_look")])
ANSWER = '{"reading": 8316}'


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    path = tmp_path_factory.mktemp("images") / "camera.py"
    path.write_text(CAMERA)
    return {"catalogues": [str(path)], "tasks": ["read-meter"]}


@pytest.fixture(scope="module")
def shared_server():
    with ModelServer(None) as server:
        yield server


@pytest.fixture
def server(shared_server, monkeypatch):
    monkeypatch.setattr(vision, "_passed", [])
    shared_server.chats.clear()
    shared_server.script = reads_the_meter
    return shared_server


@pytest.fixture
def agent(server):
    def make(name="openai:local", **options):
        url = server.url_for(name.partition(":")[0])
        return llm.agent(name, base_url=url, api_key="key", retries=0, **options)

    return make


def reads_the_meter(chat):
    if not chat.tools:
        return vision.PROBE_NUMBER
    return ANSWER if chat.images else LOOK


def make_block(size=(30, 25), kind="PNG", shade=0, pixels=None):
    (pixels or PIL.Image.new("L", size, shade)).save(file := io.BytesIO(), kind)
    data = base64.b64encode(file.getvalue()).decode()
    return {"type": "image", "data": data, "mimeType": "image/png"}


def open_images(chat):
    return [PIL.Image.open(io.BytesIO(data)) for _, _, data in chat.images]


def converse(server, *replies, name="anthropic:any", text="seen", is_error=False, **options):
    """Make one call a turn, which gives the next list of blocks. Return the last request."""
    left = list(replies)

    async def call(name, arguments):
        return ToolResult(is_error, text, raw={"content": left.pop(0)})

    server.script = lambda chat: Say(calls=[Call("look")]) if left else "done"
    model = llm.open_model(name, server.url_for(name.partition(":")[0]), "key", retries=0)
    specs = [PlainSpec("look", "Looks.", {"type": "object"})]
    asyncio.run(Conversation(model, tools=lambda: specs, call=call, **options).ask("Look."))
    return server.chats[-1]


@pytest.mark.parametrize(
    ("name", "where"),
    [
        ("anthropic:claude-any", "tool"),
        ("openai:gpt-6-any", "tool"),
        ("google:gemini-3-flash-preview", "tool"),
        ("google:gemini-2.5-any", "user"),
        ("openai:gpt-4o", "user"),
        ("openai:local", "user"),
        ("xai:grok-4", "user"),
        ("groq:any", "user"),
        ("cerebras:any", "user"),
    ],
)
def test_each_provider_gets_the_image_where_it_takes_one(scenario, agent, server, name, where):
    assert cm.run(scenario, agent=agent(name)).metrics.success
    chat = server.chats[-1]
    assert [each[:2] for each in chat.images] == [(where, "image/png")]
    assert open_images(chat)[0].size == (300, 250)
    assert "[image 1]" in chat.results[0]
    assert not any("8316" in message.text for message in chat.messages)


ASK = Say(calls=[Call("ask_expert", {"expert": "camera", "request": "Read the meter."})])


@pytest.mark.parametrize(
    ("design", "replies", "images"),
    [
        ("react", ["Action: camera_look", f"Final Answer: {ANSWER}"], [0, 1]),
        ("retrieval", [LOOK, ANSWER], [0, 1]),
        ("team", [ASK, LOOK, "It says 8316.", ANSWER], [0, 0, 1, 0]),
    ],
)
def test_in_each_design_the_caller_sees_the_image(scenario, agent, server, design, replies, images):
    server.script = in_turn(*replies)
    assert cm.run(scenario, agent=agent(design=design, vision=True)).metrics.success
    assert [len(chat.images) for chat in server.chats] == images


def test_stored_turns_have_an_images_size_and_not_its_bytes(scenario, agent, server, tmp_path):
    seeing = agent()
    episode = cm.sweep(scenario, agents=[seeing], seeds=[0], out=tmp_path, workers=0).episode(
        seed=0
    )
    assert [each.images for each in episode.messages if each.role == "tool"] == [((300, 250),)]
    sent = base64.b64encode(server.chats[-1].images[0][2]).decode()
    assert sent[:40] not in events_json(episode.events)
    assert cm.replay(episode, rerun=seeing).digest == episode.digest


def test_chat_completions_has_parallel_results_as_they_are_and_then_images(scenario, agent, server):
    server.script = in_turn(Say(calls=LOOK.calls * 2), ANSWER)
    cm.run(scenario, agent=agent(vision=True))
    *_, first, second, last = server.chats[-1].messages
    assert (first.role, second.text, last.role) == ("tool", '{"pages":["[image 1]"]}', "user")
    assert last.text.index(first.call_id) < last.text.index(second.call_id)
    assert len(server.chats[-1].images) == 2


@pytest.mark.parametrize("name", ["anthropic:any", "openai:gpt-6-any", "openai:any", "google:any"])
def test_an_errors_image_follows_it(server, name):
    chat = converse(server, [make_block()], name=name, is_error=True)
    assert [where for where, _, _ in chat.images] == ["user"]
    assert [each.is_error for each in chat.messages if each.role == "tool"] == [True]


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({}, [0, 1, 2, 3, 4, 5, 6, 3, 4]),
        ({"name": "groq:any"}, [0, 1, 2, 3, 2, 3, 2, 3, 2]),
        ({"keep_images": 1}, [0, 1, 1, 1, 1, 1, 1, 1, 1]),
    ],
)
def test_past_keep_images_only_the_latest_half_stay(server, options, counts):
    chat = converse(server, *([make_block(shade=n)] for n in range(8)), **options)
    assert [len(each.images) for each in server.chats] == counts
    kept = counts[-1]
    assert [each.getpixel((0, 0)) for each in open_images(chat)] == [*range(8 - kept, 8)]
    assert ["removed.]" in text for text in chat.results] == [True] * (8 - kept) + [False] * kept


def test_the_model_sees_every_image_of_its_latest_turn(server):
    chat = converse(server, [make_block()], [make_block(shade=9)] * 4, keep_images=2)
    assert [each.getpixel((0, 0)) for each in open_images(chat)] == [9] * 4


def test_the_context_budget_drops_old_images_before_text(server):
    thousand_tokens = [make_block((1000, 750))]
    chat = converse(server, *[thousand_tokens] * 3, context_tokens=2500)
    assert (len(chat.images), len(chat.results)) == (2, 3)


def test_a_long_reply_has_its_text_cut_and_its_images_whole_or_left_out(server):
    chat = converse(server, [make_block((1000, 750))] * 2, text="x" * 9000, context_tokens=2000)
    assert [each.size for each in open_images(chat)] == [(1000, 750)]
    assert "[cut to fit]\n[An image is left out" in chat.results[0]
    assert 3500 < len(chat.results[0]) <= 4000  # The other thousand tokens.


def test_images_that_a_provider_would_refuse_are_converted_scaled_or_left_out(server):
    noise = PIL.Image.frombytes("RGB", (1200, 1200), Random(0).randbytes(3 * 1200**2))
    blob = {"uri": "file:///a", "mimeType": "image/png", "blob": make_block()["data"]}
    blocks = [
        make_block(kind="JPEG"),
        make_block(kind="TIFF"),
        make_block((10_000, 50)),
        make_block(kind="BMP", pixels=noise),
        {"type": "image", "data": "PHN2Zy8+", "mimeType": "image/svg+xml"},
        {"type": "resource", "resource": blob},
    ]
    chat = converse(server, blocks)
    assert [each.format for each in open_images(chat)] == ["JPEG", "PNG", "PNG", "JPEG", "PNG"]
    assert "[Image 3 is scaled from 10000x50 to 2000x10.]" in chat.results[0]
    assert "[Image 5 is left out" in chat.results[0]


@pytest.mark.parametrize(
    "refusal",
    [
        Fail(400, "At most 1 image(s) may be provided in one request."),
        Fail(400, "Invalid image: it does not match the schema"),
        Fail(413, "request_too_large"),
    ],
)
def test_a_refused_image_leaves_the_episode_unscored(scenario, agent, server, refusal):
    server.script = in_turn(LOOK, refusal)
    episode = cm.run(scenario, agent=agent(vision=True))
    assert (episode.ended_by, episode.metrics.success) == ("infra_error", None)
    assert "keep_images" in episode.error


@pytest.mark.parametrize(
    "start",
    [
        lambda scenario, agent: cm.run(scenario, agent=agent),
        lambda scenario, agent: cm.sweep(scenario, agents=[agent], seeds=range(2)),
        lambda scenario, agent: cm.campaign(scenario, agents=[agent], seeds=range(1), episodes=2),
    ],
)
@pytest.mark.parametrize(("name", "said"), [("openai:gpt-4o", False), ("groq:gpt-oss-20b", None)])
def test_a_model_without_vision_is_refused_unasked(scenario, agent, server, start, name, said):
    mixed = scenario | {"tasks": ["read-meter", "promo-report"]}
    with pytest.raises(NoVision, match=f"{name} cannot see the images that camera_look returns"):
        start(mixed, agent(name, vision=said))
    assert not server.chats


@pytest.mark.parametrize("host", ["llama-cpp", "ollama", "vllm", "openrouter", "groq"])
def test_a_refused_probe_stops_a_sweep_before_any_episode(scenario, agent, server, host):
    mixed = scenario | {"tasks": ["promo-report", "read-meter"]}
    with pytest.raises(NoVision, match=r"camera_look returns: it refused a test image"):
        cm.sweep(mixed, agents=[agent(f"openai:on-{host}")], seeds=range(2))
    assert len(server.chats) == 1


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        ("I see no image.", "cannot see .* 'I see no image.'"),
        (Say("Hm", finish="length"), "could not find out .*max_tokens"),
        (Fail(503), "could not find out .*503"),
    ],
)
def test_a_model_must_read_the_probe(scenario, agent, server, reply, problem):
    server.script = in_turn(reply)
    with pytest.raises(cm.ScenarioError, match=problem):
        cm.run(scenario, agent=agent())


def test_an_unknown_model_is_probed_once_and_never_by_a_worker(scenario, agent, server):
    cm.sweep(scenario, agents=[agent(), agent(label="b")], seeds=range(2), workers=1)
    cm.run(scenario, agent=agent())
    assert sum(not chat.tools for chat in server.chats) == 1


@pytest.mark.parametrize("said", [None, False])
def test_a_text_only_task_needs_no_vision(agent, server, said):
    server.script = in_turn("BLOCKED: no.")
    assert cm.run({"tasks": ["promo-report"]}, agent=agent(vision=said)).ended_by == "answer"
    assert len(server.chats) == 1


def test_a_text_only_model_gets_a_placeholder_for_a_real_servers_image(agent, server):
    from mcp.server.mcpserver import Image, MCPServer

    def task(seed):
        camera = MCPServer("camera")
        file = base64.b64decode(make_block()["data"])
        camera.tool("snap")(lambda: Image(data=file, format="png"))
        return cm.CustomTask("Look.", tools=camera, check=lambda solution: True)

    server.script = lambda chat: "Done." if chat.results else Say(calls=[Call("snap")])
    cm.run({"tasks": [task]}, agent=agent())
    assert len(server.chats[-1].images) == 1
    ollama = "openai:on-ollama"
    for text_only in (agent(ollama), agent(ollama, vision=False), agent("openai:gpt-3.5-turbo")):
        with pytest.warns(UserWarning, match="takes no images") as caught:
            assert cm.run({"tasks": [task]}, agent=text_only).metrics.success
        assert sum("takes no images" in str(each.message) for each in caught) == 1
        assert server.chats[-1].results[0].startswith("[image: image/png]")


@pytest.mark.parametrize("said", [None, False])
def test_a_function_declared_to_return_images_refuses_a_text_only_model(agent, server, said):
    def snap() -> PIL.Image.Image:
        return PIL.Image.new("L", (30, 25))

    def task(seed):
        return cm.CustomTask("Look.", tools=[snap], check=lambda solution: True)

    server.script = lambda chat: "Done." if chat.results else Say(calls=[Call("snap")])
    with pytest.raises(NoVision, match="cannot see the images that snap returns"):
        cm.run({"tasks": [task]}, agent=agent("openai:on-ollama", vision=said))


@pytest.mark.parametrize("options", [{"vision": "no"}, {"keep_images": 0}])
def test_a_bad_setting_for_images_is_refused(options):
    with pytest.raises(cm.ScenarioError, match=f"{next(iter(options))}: expected"):
        llm.agent("openai:any", **options)


def test_a_rating_is_refused_before_its_first_job(agent, server, tmp_path):
    path = tmp_path / "doors.py"
    path.write_text(CAMERA + DOORS.replace("TOOLS = [", 'TOOLS = ["camera_look", '))
    jobs = {"catalogues": [str(path)], "tasks": [{"job": "locking-up"}]}
    with pytest.raises(NoVision, match="camera_look"):
        cm.rate(jobs, agent=agent("openai:on-vllm"))
    assert len(server.chats) == 1
