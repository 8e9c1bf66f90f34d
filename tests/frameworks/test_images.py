"""A tool's images go through each real framework to a scripted model on loopback."""

import base64
import io
from importlib.util import find_spec

import PIL.Image
import pytest

import complexmcp as cm
from tests.frameworks import test_adapters
from tests.frameworks.test_adapters import CREWAI, IN_PROCESS
from tests.mcp_protocol.easel import SCENARIO
from tests.model_server import Call, Say, in_turn

pytestmark = pytest.mark.skipif(not find_spec("langgraph"), reason="run `make frameworks`")

model = test_adapters.model
SEEING = ["openai-agents", "langgraph"]
PIL.Image.new("L", (30, 25)).save(_file := io.BytesIO(), "PNG")
PNG = _file.getvalue()


def camera(seed):
    def snap():
        return {"type": "image", "data": base64.b64encode(PNG).decode(), "mimeType": "image/png"}

    return cm.CustomTask("Look.", tools=[snap], check=lambda solution: True)


def snap_twice(agent, model):
    model.script = in_turn(Say(calls=[Call("snap")] * 2), Say(calls=[Call("snap")]), "Done.")
    episode = cm.run({"tasks": [camera]}, agent=agent)
    assert episode.metrics.success, episode.error
    return model.chats[-1]


@pytest.mark.parametrize("name", SEEING)
@pytest.mark.parametrize(("api", "where"), [("chat", "user"), ("responses", "tool")])
def test_images_reach_the_model(name, api, where, model, monkeypatch):
    monkeypatch.setenv("COMPLEXMCP_OPENAI_API", api)
    chat = snap_twice(IN_PROCESS[name], model)
    assert chat.images == [(where, "image/png", PNG)] * 3
    if api == "chat":
        roles = [message["role"] for message in chat.body["messages"]]
        assert roles[2:7] == ["assistant", "tool", "tool", "user", "user"]


@pytest.mark.parametrize("name", IN_PROCESS)
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_an_undeclared_image_becomes_a_placeholder_with_one_warning(name, api, model, monkeypatch):
    monkeypatch.setenv("COMPLEXMCP_OPENAI_API", api)
    monkeypatch.setenv("OPENAI_MODEL", "on-ollama")
    with pytest.warns(UserWarning, match="placeholder") as caught:
        chat = snap_twice(IN_PROCESS[name], model)
    assert sum("placeholder" in str(each.message) for each in caught) == 1
    assert (chat.results, chat.images) == (["[image: image/png]"] * 3, [])


def test_crewai_goes_on_with_a_placeholder_and_one_warning(model, capfd):
    model.script = in_turn(Say(calls=[Call("snap")]), Say(calls=[Call("snap")]), "Done.")
    assert cm.run({"tasks": [camera]}, agent=CREWAI).metrics.success
    assert model.chats[-1].results == ["[image: image/png]"] * 2
    assert capfd.readouterr().err.count("gets a placeholder") == 1


@pytest.mark.parametrize("name", IN_PROCESS)
def test_a_simulated_image_that_cannot_be_seen_stops_the_run(name, model, monkeypatch):
    monkeypatch.setenv("OPENAI_MODEL", "on-ollama")
    model.script = in_turn(Say(calls=[Call("easel_look")]), "Done.")
    with pytest.raises(cm.FatalConfigError, match="a tool returned an image"):
        cm.run(SCENARIO, agent=IN_PROCESS[name])


def test_crewai_is_not_scored_on_a_simulated_image(model):
    model.script = in_turn(Say(calls=[Call("easel_look")]), "Done.")
    episode = cm.run(SCENARIO, agent=CREWAI)
    assert episode.ended_by == "infra_error"
    assert "cannot pass on" in episode.error
