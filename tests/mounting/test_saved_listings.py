"""The saved tool listings of real servers serve as distractors."""

import json
from pathlib import Path

import pytest

import complexmcp as cm
from complexmcp.experiments.repro_file import write_repro_file

TOOLS = [
    {"name": f"get.{n}", "description": f"Get {n}.", "inputSchema": {"required": ["id"]}}
    for n in range(20)
]
REAL = Path(__file__).parents[3] / "shared/data/tool_schemas/tools.json"


@pytest.fixture(autouse=True)
def _saved(_in_a_fresh_folder):
    Path("hub.json").write_text(json.dumps(TOOLS))


def make(*faults, **keys):
    return {"tasks": ["find-file"], "distractors": "hub.json", "faults": list(faults), **keys}


@pytest.fixture
def names(caller):
    def list_names(scenario, tools):
        agent = caller(lambda tools: [spec.name for spec in tools.list_tools()])
        cm.run(scenario, agent=agent, tools=tools)
        return set(agent.seen[0])

    return list_names


@pytest.mark.parametrize("keys", [{}, {"twin_placement": "random"}, {"twin_labels": False}])
def test_saved_tools_fill_the_list_first_and_a_smaller_list_lies_within_a_larger(names, keys):
    own = names(make(**keys), None)
    few, many = (names(make(**keys), len(own) + more) for more in (5, 30))
    saved = {f"hub_get_{n}" for n in range(20)}
    assert own < few < many
    assert few - own < saved < many
    assert (len(few - own), len(many - own)) == (5, 30)


def test_a_call_to_a_saved_tool_is_refused_by_no_fault_and_the_episode_is_scored(caller):
    agent = caller(("hub_get_1", {"id": 1}), ("hub_get_1", {}))
    episode = cm.run(make({"kind": "unavailable"}), agent=agent, tools=40)
    assert [(call.status, call.fault) for call in episode.calls] == [(403, None), (400, None)]
    assert "No account is connected to hub" in agent.seen[0].text
    assert episode.metrics.success == 0
    assert cm.replay(episode).digest == episode.digest


def test_a_mounted_server_keeps_out_the_saved_tools_of_its_name(scenario, names):
    Path("notes.json").write_text(json.dumps(TOOLS))
    listed = names(scenario(distractors=["hub.json", "notes.json"]), 40)
    assert {"notes_read", "hub_get_0"} <= listed
    assert "notes_get_0" not in listed


def test_a_shrunk_file_in_another_folder_finds_the_listing():
    write_repro_file(cm.run(make(tools=20), agent="idle"), "idle", Path("sub/shrunk.yaml"))
    assert cm.run("sub/shrunk.yaml", agent="idle").tools == 20


def test_the_fingerprint_follows_the_tools_and_not_how_they_were_saved():
    def fingerprint(data, encoding="utf-8"):
        Path("hub.json").write_text(json.dumps(data, indent=2), encoding=encoding, newline="\r\n")
        return cm.run(make(), agent="idle").fingerprint

    first = fingerprint(TOOLS)
    assert fingerprint({"tools": TOOLS[::-1]}, "utf-8-sig") == first
    assert fingerprint({"id": 1, "result": {"tools": TOOLS}}, "utf-16") == first
    assert fingerprint(TOOLS[1:]) != first


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("[{]", "not valid JSON.*line 1"),
        ("[]", "expected a list of tools"),
        ("[3]", r'tools\[0\]: expected a tool with a "name"'),
        ('[{"name": "a"}]', "inputSchema"),
        ('[{"name": "a", "inputSchema": ' + '{"a": ' * 50 + "1" + "}" * 51 + "]", "than 50 deep"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_listing_is_refused_with_its_cause(text, problem):
    Path("hub.json").write_text(text)
    with pytest.raises(cm.ScenarioError, match=f"distractors: hub.json: .*{problem}"):
        cm.run(make(), agent="idle")


def test_the_limit_on_tools_is_for_all_the_files_together(monkeypatch):
    monkeypatch.setattr("complexmcp.backends.saved_tools.MAX_SAVED_TOOLS", 39)
    Path("more.json").write_text(json.dumps(TOOLS))
    with pytest.raises(cm.ScenarioError, match=r"more\.json: the files may hold 39 tools in all"):
        cm.run(make(distractors=["hub.json", "hub.json", "more.json"]), agent="idle")


@pytest.mark.skipif(
    not REAL.is_file(), reason="the saved listings of real servers are not in the repository"
)
def test_every_tool_of_real_listings_is_listed_and_refuses_a_call(names, caller):
    scenario = make(distractors=REAL)
    own, count = names(scenario, None), len(json.loads(REAL.read_bytes()))
    saved = sorted(names(scenario, len(own) + count) - own)
    episode = cm.run(
        scenario, agent=caller(*((name, {}) for name in saved)), tools=len(own) + count
    )
    assert len(episode.calls) == count
    assert {call.status for call in episode.calls} == {400, 403}
    assert cm.run(scenario, agent="oracle", tools=len(own) + count).metrics.score == 1
