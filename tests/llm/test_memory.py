import asyncio
import json
import pickle

import pytest
from pydantic_ai import ModelResponse
from pydantic_ai.messages import TextPart, ToolCallPart

import complexmcp as cm
from complexmcp import llm
from complexmcp.api.resolve import resolve_agent, resolve_scenario
from complexmcp.llm import retrieval
from complexmcp.llm.factory import DESIGNS
from complexmcp.llm.memory import LoggedCall
from complexmcp.llm.memory_kinds import MEMORIES
from complexmcp.llm.models import BadKey, ProviderFailure
from complexmcp.runner.run import run_episode
from complexmcp.training.transcript import build_conversation

PLAIN = {"tasks": ["promo-report"], "think_s": 2}
CAMPAIGN = {"quirks": [], "coincidences": 0}
TOOL = "search_db"
LESSON = "wrong_argument"


def fact(subject, relation, detail):
    return {"subject": subject, "relation": relation, "object": detail}


class Student(llm.Model):
    """It makes one bad call and answers. Asked to remember, it states the mistake if it sees it."""

    name = "student"

    def __init__(self, *on_memory, answers=True):
        self.on_memory, self.answers = list(on_memory), answers

    async def reply(self, messages, tools=()):
        prompt = messages[0].parts[0]
        if prompt.part_kind == "user-prompt":
            seen = [fact(TOOL, "rejects", LESSON)] if LESSON in prompt.content else []
            said = self.on_memory.pop(0) if self.on_memory else json.dumps(seen)
            if isinstance(said, Exception):
                raise said
            part = TextPart(said)
        elif len(messages) > 2 and self.answers:
            part = TextPart("Final Answer: Done.")
        elif not tools:
            part = TextPart(f'Action: {TOOL}\nAction Input: {{"{LESSON}": 1}}')
        elif tools[0].name == "ask_expert":
            part = ToolCallPart("ask_expert", {"expert": "search", "request": "Find it."})
        else:
            part = ToolCallPart(TOOL, {LESSON: 1})
        return llm.Reply(ModelResponse([part]), 100, 10, 0.01, 0.1)


@pytest.fixture(autouse=True)
def words_as_vectors(monkeypatch):
    def count_shared(query, texts):
        return [len({*query.split()} & {*text.split()}) for text in texts]

    monkeypatch.setattr(retrieval, "measure_similarity", count_shared)


def play(model, memory, after=None, campaign=None, scenario=None, **options):
    """Run one episode of a campaign, with the memory that `after` left."""
    campaign = CAMPAIGN | {"episode": int(bool(after))} | (campaign or {})
    compiled = resolve_scenario(PLAIN | {"campaign": campaign} | (scenario or {}))
    agent = resolve_agent(llm.agent(model, memory=memory, **options))
    given = json.dumps(after.memory if after else {})
    return run_episode(compiled, agent, 0, None, {}, memory_json=given)


def system_prompts(episode):
    return [message.text for message in episode.messages if message.role == "system"]


def learn(kind, *lessons, max_bytes=10_000):
    """Return the data after some episodes, each given as the model's reply or an experience."""
    data = {}
    for each in lessons:
        experience = each if isinstance(each, llm.Experience) else llm.Experience("", [], "")
        reply = json.dumps(each) if isinstance(each, list) else each
        ask = lambda _, reply=reply: asyncio.sleep(0, reply)  # noqa: E731
        asyncio.run(MEMORIES[kind].remember(data, experience, ask, max_bytes))
        assert len(json.dumps(data)) <= max_bytes
    return data


@pytest.mark.parametrize("memory", MEMORIES)
def test_a_lesson_reaches_the_next_episode_and_not_the_control(memory):
    agents = {"kept": llm.agent(Student(), memory=memory)}
    results = cm.campaign(PLAIN, agents=agents, seeds=[0], episodes=2, workers=0)
    told = [
        (agent, number)
        for agent in ("kept", "kept (wiped)")
        for number in (0, 1)
        if LESSON in system_prompts(results.episode(agent=agent, episode=number))[0]
    ]
    assert told == [("kept", 1)]


@pytest.mark.parametrize("design", DESIGNS)
def test_every_speaker_of_every_design_is_told_the_lesson_and_of_the_series(design):
    first = play(Student(), "notes", design=design)
    prompts = system_prompts(play(Student(), "notes", first, design=design))
    assert len(prompts) == (2 if design == "team" else 1)
    assert all(LESSON in each and "one of a series" in each for each in prompts)


def test_outside_a_campaign_memory_changes_nothing():
    plain, kept = (cm.run(PLAIN, agent=llm.agent(Student(), memory=m)) for m in (None, "notes"))
    assert (kept.digest, kept.usage) == (plain.digest, plain.usage)
    assert "series" not in system_prompts(kept)[0]


def test_a_memory_turn_is_usage_but_takes_no_time_and_meets_no_limit():
    limits = {"limits": {"turns": 2, "tokens": 220}}  # Just enough for the call and the answer.
    plain, kept = (play(Student(), memory, scenario=limits) for memory in (None, "graph"))
    assert (kept.ended_by, kept.metrics.sim_time_s) == ("answer", plain.metrics.sim_time_s)
    assert [turn.speaker for turn in kept.turns] == ["agent", "agent", "memory"]
    assert (kept.usage.turns, kept.usage.input_tokens) == (3, 300)
    assert kept.usage.cost_usd == pytest.approx(0.03)
    assert build_conversation(kept) == plain.messages


@pytest.mark.parametrize("memory", MEMORIES)
@pytest.mark.parametrize("limit", [{"calls": 2}, {"turns": 2}, {"time_s": 5}])
def test_an_episode_that_hits_a_limit_is_remembered_when_the_next_starts(memory, limit):
    first = play(Student(answers=False), memory, scenario={"limits": limit})
    assert first.ended_by.endswith("_limit")
    assert LESSON in system_prompts(play(Student(), memory, first))[0]


@pytest.mark.parametrize("failure", [ProviderFailure("down"), BadKey("no credit"), "", "Sorry."])
def test_a_failed_update_keeps_the_answer_and_is_tried_again(failure, caplog):
    first = play(Student(failure), "graph")
    assert first.ended_by == "answer"
    assert "memory: remember failed" in caplog.text
    assert LESSON in system_prompts(play(Student(), "graph", first))[0]


def test_an_episode_reruns_from_its_replies_even_after_a_failed_update():
    first = play(Student(answers=False), "notes", scenario={"limits": {"turns": 1}})
    second = play(Student(ProviderFailure("down")), "notes", first)
    again = cm.replay(second, rerun=llm.agent(Student(), memory="notes"))
    assert (again.digest, again.memory) == (second.digest, second.memory)
    assert cm.replay(second).digest == second.digest


@pytest.mark.parametrize("memory", MEMORIES)
@pytest.mark.parametrize("bound", [2, 30, 300, 2000])
def test_no_bound_costs_the_answer(memory, bound):
    episode = play(Student("é\U0001f600\n" * 999), memory, campaign={"memory_bytes": bound})
    assert (episode.ended_by, episode.error) == ("answer", None)


def test_long_notes_are_cut_to_fit_the_context():
    first = play(Student("z" * 40_000), "notes")
    second = play(Student(), "notes", first, context_tokens=4000)
    assert second.ended_by == "answer"
    assert "z" * 4000 in system_prompts(second)[0]  # A quarter, at four bytes a token.
    assert "z" * 4001 not in system_prompts(second)[0]


class Own(llm.Memory):
    def __init__(self, value="kept"):
        self.value = value

    def recall(self, data, query, tools):
        return ["always", *(["on failure"] if query.startswith(f"{TOOL}:") else [])]

    async def remember(self, data, experience, ask, max_bytes):
        data["value"] = self.value


def test_a_failed_call_brings_up_only_what_has_not_been_shown():
    episode = play(Student(), Own())
    (error,) = (message.text for message in episode.messages if message.role == "tool")
    assert system_prompts(episode)[0].endswith("\nalways")
    assert error.endswith("out of date:\non failure")


@pytest.mark.parametrize("value", [{1}, float("nan"), "x" * 70_000], ids=["set", "nan", "large"])
def test_an_update_that_cannot_be_kept_is_undone(value):
    second = play(Student(), Own(value), play(Student(), Own()))
    assert (second.ended_by, second.memory["data"]) == ("answer", {"value": "kept"})


def test_a_missing_embedding_model_stops_the_run(monkeypatch, tmp_path):
    monkeypatch.undo()
    monkeypatch.setenv(retrieval.VARIABLE, str(tmp_path))
    with pytest.raises(cm.FatalConfigError, match="has no tokenizer"):
        play(Student(), "vector")


def test_notes_are_replaced_and_lose_their_end():
    assert learn("notes", "old", "abcdef", max_bytes=len('{"notes": "abc"}')) == {"notes": "abc"}


def test_vectors_recall_a_failure_with_its_fix_and_forget_the_oldest_episode():
    def call(at, tool, reply):
        return LoggedCall(at, at, tool, "{}", reply != "ok", reply)

    others = [call(at, "other", "ok") for at in range(1, 6)]
    locked = llm.Experience("pay", [call(0, "b", "row locked"), *others, call(9, "b", "ok")], "")
    later = [llm.Experience(f"ship {number}", [], "") for number in range(6)]
    data = learn("vector", locked, *later)
    story = MEMORIES["vector"].recall(data, "b: row locked", ["b"])[0].splitlines()
    assert [line.split()[0] for line in story] == ["Task", "[0", "[1", "[2", "[9"]
    smaller = learn("vector", locked, *later, max_bytes=len(json.dumps(data)) - 1)
    assert [each["task"] for each in smaller["episodes"]] == [each.task for each in later]


def test_the_graph_replaces_stale_facts_and_recalls_the_nearest_first():
    old = [fact("crm_get", "needs", "2 s"), fact("crm_get", "fails", "often")]
    new = [
        fact("crm_put", "takes", "cents"),
        fact("crm", "is down", "at 60 s"),
        fact("crm_get", "Needs", "9 s"),
        fact("crm_get", "fails", None),
        fact("mail_send", "is", "slow"),
        fact("User", "wants", "a prefix"),
    ]
    data = learn("graph", old, f"Here:\n```json\n{json.dumps(new)}\n```")
    assert MEMORIES["graph"].recall(data, "", ["crm_get"]) == [
        "user wants a prefix",
        "crm_get needs 9 s",
        "crm is down at 60 s",
        "crm_put takes cents",
    ]


def test_the_graph_forgets_the_fact_that_was_stated_longest_ago():
    a, b, c = ([fact(name, "r", "o")] for name in "abc")
    data = learn("graph", a, b, a, c, max_bytes=50)  # Two facts take 45 bytes.
    assert [subject for subject, *_ in data["facts"]] == ["a", "c"]


def test_memory_has_a_command_line_spelling_and_a_label():
    spec = resolve_agent("llm:openai:m,memory=graph")
    assert spec.argument == "llm:openai:m,memory=graph"
    assert pickle.loads(pickle.dumps(spec.factory)) == llm.agent("openai:m", memory="graph")
    assert llm.agent("openai:m", memory=Own()).label == "openai:m,memory=Own"


@pytest.mark.parametrize(("given", "problem"), [("note", '"notes"'), (Own, "an instance")])
def test_a_wrong_memory_is_refused(given, problem):
    with pytest.raises(cm.ScenarioError, match=f"memory: .*{problem}"):
        llm.agent("openai:m", memory=given)
