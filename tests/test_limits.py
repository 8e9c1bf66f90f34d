"""These tests check the stated limits on what a user gives, and an agent sends and gets."""

import io
import json
import sqlite3
import struct
import zlib
from base64 import b64encode
from contextlib import closing
from types import SimpleNamespace

import pytest

import complexmcp as cm
from complexmcp.api.resolve import resolve_scenario
from complexmcp.cli.sweep import parse_seeds
from complexmcp.core import compression
from complexmcp.core.values import text_contains
from complexmcp.sim.search import best_matches
from complexmcp.tasks.answers import parse_answer
from complexmcp.tasks.catalogue import load_installed
from complexmcp.terminal import options
from complexmcp.world import tools
from tests.agents import agent_of
from tests.sandbox import Sandbox

TOO_MUCH = pytest.mark.parametrize(
    ("value", "problem"),
    [
        ("x" * 1_000_000, "longer than 1,000,000 characters"),
        (json.loads("[" * 50 + "]" * 50), "nested more than 50 deep"),
    ],
    ids=["long", "deep"],
)


@TOO_MUCH
def test_arguments_past_a_limit_get_an_error_reply(value, problem):
    replies = []

    async def solve(tools):
        replies.append(await tools.call("files_find_file", {"pattern": value}))

    cm.run({"tasks": "find-file"}, agent=agent_of(solve))
    assert replies[0].is_error
    assert problem in replies[0].text


@TOO_MUCH
def test_an_answer_past_a_limit_is_the_agents_error(value, problem):
    async def solve(_):
        return cm.TaskSolution({"path": value})

    episode = cm.run({"tasks": "find-file"}, agent=agent_of(solve))
    assert episode.ended_by == "agent_error"
    assert problem in episode.error


def test_a_value_that_contains_itself_is_refused_as_circular_and_works_once_mended():
    """Waiting for a `RecursionError` would crash Python where the recursion limit is raised."""
    replies = []

    async def solve(tools):
        arguments = {}
        for pattern in (arguments, "error.log"):
            arguments["pattern"] = pattern
            replies.append(await tools.call("files_find_file", arguments))

    cm.run({"tasks": "find-file"}, agent=agent_of(solve))
    assert "Circular reference" in replies[0].text
    assert "Circular reference" not in replies[1].text


def test_an_answer_may_follow_any_braces_but_only_a_thousand_broken_objects():
    assert parse_answer("{x} {" * 5000 + '{"a" ? ' * 1000 + '{"a": 1}') == {"a": 1}
    assert parse_answer('{"a" ? ' * 1001 + '{"a": 1}') is None


def test_an_accent_written_apart_belongs_to_its_word():
    assert text_contains("Ask Zoe\u0308.", "Zoë")
    assert not text_contains("Ask Zoe\u0308.", "Zoe")


def test_a_reply_past_the_limit_is_refused_and_its_write_undone(monkeypatch):
    monkeypatch.setattr(tools, "MAX_REPLY_CHARS", 10)
    assert Sandbox().refusal("files_write_text", path="/tmp/a", content="a").status == 422


def test_a_search_reads_the_first_20_000_characters():
    listed = [load_installed().toolbox.get("files_find_file")]
    assert best_matches(listed, "find".rjust(20_000), 1) == listed
    assert best_matches(listed, "find".rjust(20_004), 1) == []


@pytest.mark.parametrize("text", ["1000001", "train:1000001", "0-1000000", "0-99999999999"])
def test_more_than_a_million_seeds_are_refused(text):
    with pytest.raises(cm.ScenarioError, match="1,000,000 numbers at the most"):
        parse_seeds(text)


def test_a_memory_on_standard_input_is_read_only_to_its_limit(monkeypatch):
    given = io.BytesIO(b" " * 2000 + b"{}")
    scenario = resolve_scenario({"tasks": "find-file", "campaign": {"memory_bytes": 10}})
    monkeypatch.setattr("sys.stdin", SimpleNamespace(buffer=given))
    with pytest.raises(cm.ScenarioError, match=r"over 1,000 bytes, and .* allows 10$"):
        options.parse_memory("-", scenario)
    assert given.tell() == 1001


@pytest.mark.parametrize("depth", [51, 100_000])
def test_a_memory_that_is_too_deep_is_refused_as_such(depth):
    with pytest.raises(cm.ScenarioError, match="nested more than 50 deep"):
        options.parse_memory('{"a":' * depth + "1" + "}" * depth, resolve_scenario("learning"))


def test_too_many_fault_rules_are_refused_with_the_limit():
    with pytest.raises(cm.ScenarioError, match="faults: it may have 1,000 entries at the most"):
        cm.Scenario(tasks="find-file", faults=[{"kind": "slow"}] * 1001)


@pytest.mark.parametrize("size", [0, 99, 100, 101, 1000])
def test_stored_data_inflates_whole_up_to_its_limit(size, monkeypatch):
    monkeypatch.setattr(compression, "_PIECE_BYTES", 100)
    packed = zlib.compress(data := bytes(n % 251 for n in range(size)))
    assert compression.inflate(packed, size) == data
    with pytest.raises(compression.TooLarge):
        compression.inflate(packed, size - 1)
    with pytest.raises(ValueError, match="cut short"):
        compression.inflate(packed[:-1], size)


@pytest.mark.parametrize("side", [6400, 20_000])
def test_an_image_of_too_many_pixels_is_left_out_before_it_is_decoded(side):
    images = pytest.importorskip("complexmcp.llm.images")
    header = struct.pack("<2sI4xIIIIHH24x", b"BM", 54, 54, 40, side, side, 1, 24)
    result = SimpleNamespace(content=[{"type": "image", "data": b64encode(header).decode()}])
    note = "[Image 1 is left out, since it has over 40,000,000 pixels.]"
    assert images.read_images(result) == ([], [note])


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize(
    "sql",
    [
        "ATTACH '{0}/real.db' AS real",
        "/* SELECT */ ATTACH 'file:{0}/new.db?mode=rwc' AS new",
        "SELECT 1; ATTACH '{0}/new.db' AS new",
        "SELECT 1; VACUUM INTO '{0}/new.db'",
        "VACUUM INTO '{0}/new.db'",
        "PRAGMA temp_store_directory = '{0}'",
        "SELECT file FROM pragma_database_list",
        "SELECT \"LOAD_EXTENSION\"('{0}/real.db')",
        "SELECT readfile('{0}/real.db')",
        "SELECT writefile('{0}/new.db', 'x')",
    ],
)
def test_sql_neither_reads_nor_writes_a_real_file(sql, tmp_path):
    with closing(sqlite3.connect(tmp_path / "real.db")) as real:
        real.execute("CREATE TABLE notes (text)")
    before = contents(tmp_path)
    assert Sandbox().refusal("db_query", query=sql.format(tmp_path)).status in (400, 403)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "path", ["{0}/real.txt", "/../..{0}/real.txt", "real.txt", "{0}/new", "{0}"]
)
def test_no_file_tool_reads_or_changes_a_real_file(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "real.txt").write_text("on the real disk")
    file_tools = [
        each for each in load_installed().toolbox.tools.values() if each.server == "files"
    ]
    replies = [
        Sandbox().attempt(tool.name, **dict.fromkeys(tool.required, path.format(tmp_path)))
        for tool in file_tools
    ]
    assert any(replies)
    assert "on the real disk" not in str(replies)
    assert contents(tmp_path) == {"real.txt": b"on the real disk"}
