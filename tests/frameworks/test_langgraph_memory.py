"""The example memory runs on LangGraph's real store. Run with `make frameworks`."""

import asyncio
import json
import runpy
from importlib.util import find_spec
from pathlib import Path

import pytest

import complexmcp as cm
from complexmcp import llm
from tests.model_server import ModelServer

pytestmark = pytest.mark.skipif(not find_spec("langgraph"), reason="run `make frameworks`")

EXAMPLE = str(Path(__file__).parents[2] / "agents/with_langgraph_memory.py")


@pytest.fixture(autouse=True)
def embed_by_two_words(monkeypatch):
    def embed(texts):
        return [[text.count("parcel"), text.count("invoice"), 0.1] for text in texts]

    monkeypatch.setattr("complexmcp.llm.retrieval.embed", embed)


def learn(*replies, max_bytes=1000):
    memory, data = runpy.run_path(EXAMPLE)["LangGraphMemory"](), {}
    for reply in replies:
        experience = llm.Experience("a task", [], "done")
        ask = lambda _, reply=reply: asyncio.sleep(0, reply)  # noqa: E731
        asyncio.run(memory.remember(data, experience, ask, max_bytes))
        data = json.loads(json.dumps(data))
    return lambda query: memory.recall(data, query, [])


def test_the_nearest_lesson_comes_first_and_a_correction_replaces_its_topic():
    recall = learn("parcel: wait 2 s\ninvoice: use cents", "parcel: wait 9 s")
    assert recall("an invoice") == ["invoice: use cents", "parcel: wait 9 s"]
    assert recall("a parcel") == ["parcel: wait 9 s", "invoice: use cents"]


def test_the_oldest_lesson_is_forgotten_at_the_bound():
    recall = learn("parcel: wait 2 s", "invoice: use cents", max_bytes=70)  # Each takes about 45.
    assert recall("a parcel") == ["invoice: use cents"]


def test_a_lesson_reaches_the_next_episode_and_not_the_control(monkeypatch):
    pytest.importorskip("pydantic_ai", reason="needs the llm extra")
    with ModelServer(lambda chat: "Done." if chat.tools else "parcel: wait 2 s") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "not-a-real-key")
        scenario = {"tasks": ["promo-report"]}
        cm.campaign(scenario, agents=[f"{EXAMPLE}:with_store"], seeds=[0], episodes=2, workers=0)
    told = ["wait 2 s" in chat.messages[0].text for chat in server.chats if chat.tools]
    assert sorted(told) == [False, False, False, True]
