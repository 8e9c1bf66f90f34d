"""Each environment passes images on in its library's form, and the export refuses them."""

import json
from base64 import b64decode

import pytest
from inspect_ai.tool import ToolCall

import complexmcp as cm
from complexmcp.api.resolve import resolve_scenario
from complexmcp.training import GymEnv, TrlEnv
from complexmcp.training.inspect_task import _make_call
from complexmcp.training.rollout import Rollout
from complexmcp.training.sft import Selection, export_sft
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
