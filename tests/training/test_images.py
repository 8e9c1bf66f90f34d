"""Each environment passes images on in its library's form, and the export refuses them."""

import json
from base64 import b64decode, b64encode

import pytest
from inspect_ai.tool import ToolCall

import complexmcp as cm
from complexmcp.api.resolve import resolve_scenario
from complexmcp.authoring import Drawing
from complexmcp.core.raster import encode
from complexmcp.rendering.frames import list_frames, list_image_files
from complexmcp.training import GymEnv, TrlEnv
from complexmcp.training.inspect_task import _make_call
from complexmcp.training.rollout import Rollout
from complexmcp.training.sft import Selection, export_sft
from tests.agents import agent_of
from tests.mcp_protocol.easel import SCENARIO, is_red_square


def test_a_gymnasium_observation_holds_the_image_within_its_space():
    with GymEnv(SCENARIO) as env:
        env.reset(seed=0)
        observation, *_ = env.step('{"tool": "easel_look"}')
    assert observation in env.observation_space
    assert is_red_square(b64decode(json.loads(observation)["content"][1]["data"]))


def test_trl_gets_text_and_then_a_pil_image():
    env = TrlEnv(SCENARIO)
    env.reset(seed=0)
    text, image = env.call_tool("easel_look")
    env.rollout.finish()
    assert (text["type"], image["type"]) == ("text", "image")
    assert image["image"].getpixel((0, 0)) == (255, 0, 0)


def test_inspect_gets_the_image_as_a_data_url():
    rollout = Rollout(resolve_scenario(SCENARIO), 0, None, label="inspect")
    _text, image = _make_call(rollout, ToolCall("1", "easel_look", {})).content
    rollout.finish()
    assert is_red_square(b64decode(image.image.removeprefix("data:image/png;base64,")))


def test_the_export_says_that_it_cannot_hold_images(tmp_path):
    cm.sweep(SCENARIO, agents=["oracle"], seeds=[0], out=tmp_path / "run", workers=0)
    everything, path = Selection(split="all", min_score=0), tmp_path / "out.jsonl"
    with pytest.raises(cm.ScenarioError, match="left out 1 with images"):
        export_sft([tmp_path / "run"], path, everything, max_tools=8, string_arguments=False)


def read_files():
    """Give a red square, a picture that is no bitmap and a document, as embedded resources."""
    square, _ = encode(Drawing(8, 8, "#ff0000").finish())
    files = {"image/png": square, "image/svg+xml": b"<svg/>", "application/pdf": square}
    resources = [
        {"uri": "file:///a", "mimeType": kind, "blob": b64encode(data).decode()}
        for kind, data in files.items()
    ]
    return [{"type": "resource", "resource": each} for each in resources]


def show_files(seed):
    return cm.CustomTask(prompt="Look.", tools=[read_files], check=lambda answer: True)


EMBEDDED = {"tasks": [show_files]}


def test_trl_and_inspect_get_an_embedded_image_that_a_model_can_see():
    env = TrlEnv(EMBEDDED)
    env.reset(seed=0)
    _text, image = env.call_tool("read_files")
    assert image["image"].getpixel((0, 0)) == (255, 0, 0)
    _text, image = _make_call(env.rollout, ToolCall("1", "read_files", {})).content
    env.rollout.finish()
    assert is_red_square(b64decode(image.image.removeprefix("data:image/png;base64,")))


def test_an_embedded_image_is_a_frame_and_keeps_its_episode_out_of_the_export(tmp_path):
    async def look(tools):
        await tools.call("read_files", {})

    run = cm.sweep(EMBEDDED, agents=[agent_of(look)], seeds=[0], out=tmp_path / "run", workers=0)
    (call,) = run.episode(seed=0).calls
    assert len(list_frames([call])) == 2  # The PDF is no image.
    assert [each.format for each in list_image_files(call)] == ["png"]
    everything, path = Selection(split="all", min_score=0), tmp_path / "out.jsonl"
    with pytest.raises(cm.ScenarioError, match="left out 1 with images"):
        export_sft([tmp_path / "run"], path, everything, max_tools=8, string_arguments=False)
