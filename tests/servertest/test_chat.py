import io
import json
from pathlib import Path

import pytest

from tests.model_server import Call, Fail, Say, in_turn
from tests.servertest.stubs import MISSING, NOTES, SAYS, STUB, TOOLS, obedient


def test_piped_queries_share_one_conversation_with_a_real_server(shell, provider, llm):
    queries = b'\xef\xbb\xbfadd {"text": "milk"}\r\n\r\ngrow {}\rsprout {}\nquit\nnever\n'
    llm["system_prompt"] = "Be kind."
    printed = shell("chat", stdin=queries, mcp_servers={"notes": NOTES})
    assert printed.out == "heard added milk\nheard grown\nheard new\n"
    first, second, *_ = provider.chats[-1].messages
    assert (first.text, second.text) == ("Be kind.", 'add {"text": "milk"}')


@pytest.mark.parametrize(("finish", "why"), [("length", "cut off"), ("content_filter", "declined")])
def test_an_unfinished_reply_is_no_answer_and_the_chat_goes_on(shell, provider, finish, why):
    provider.script = in_turn(Say("half", finish=finish), "whole")
    printed = shell("chat", 1, stdin=b"one\ntwo")
    assert printed.out == "whole\n"
    assert why in printed.err


def test_at_a_terminal_an_empty_line_takes_the_next_example(shell):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    printed = shell("chat", stdin=Terminal("\nmine\n\n\n"), example_queries=["one", "two"])
    heard = [line for line in printed.out.replace("Query: ", "").splitlines() if line]
    assert heard == ["heard one", "heard mine", "heard two"]


def test_no_text_from_a_model_or_a_tool_can_drive_the_terminal(shell):
    say = json.dumps({"say": "\x1b[2J\x9b\x07\rone\n[tool] two\u202e"})
    printed = shell("chat -v", stdin=f"echo {say}\n\x1b]0;x {{}}".encode())
    assert (printed.out + printed.err).replace("\n", "").isprintable()
    assert printed.out.startswith("heard \\x1b[2J\\x9b\\x07 one\n[tool] two\\u202e\n")
    assert "\n  | [tool] two" in printed.err


@pytest.mark.parametrize(
    ("flag", "debug", "shown"), [("", False, False), ("-v", False, True), ("", True, True)]
)
def test_arguments_are_shown_only_when_verbose_or_debugging(shell, flag, debug, shown):
    servers = {"stub": STUB | {"debug": debug}}
    printed = shell(f"chat {flag}", stdin=b'echo {"say": "plum"}', mcp_servers=servers)
    assert "[tool] stub_echo" in printed.err
    assert ("plum" in printed.err) == shown


@pytest.mark.parametrize(("flag", "seen"), [("", False), ("--no-cache", True)])
def test_only_no_cache_finds_a_tool_that_was_not_announced(shell, provider, flag, seen):
    def script(chat):
        Path("tools.json").write_text(json.dumps([*TOOLS, {"name": "new", "inputSchema": SAYS}]))
        return "ok"

    provider.script = script
    shell(f"chat {flag}", stdin=b"one\ntwo\n")
    assert ["stub_new" in chat.tools for chat in provider.chats] == [False, seen]


def test_a_broken_server_is_left_out_and_a_dead_one_comes_back(shell):
    servers = {"gone": MISSING, "stub": STUB}
    queries = b'die {}\necho {"say": "back"}'
    printed = shell("chat --log-dir logs", 1, stdin=queries, mcp_servers=servers)
    assert 'MCP server "gone" could not be started' in printed.err
    assert "exited with code 3" in printed.out
    assert printed.out.endswith("heard back\n")
    assert Path("logs/mcp-server-stub.log").read_text() == "called die\ncalled echo\n"


def test_a_query_that_fails_does_not_stop_the_next(shell, provider):
    provider.script = in_turn(Fail(503), Fail(400, "x", "context_length_exceeded"), "fine")
    printed = shell("chat", 1, stdin=b"a\nb\nc\n")
    assert printed.out == "fine\n"
    assert printed.err.count("No answer") == 2
    assert [message.text for message in provider.chats[-1].messages] == ["c"]


def test_a_key_that_a_tool_reads_reaches_neither_the_model_nor_the_screen(shell, provider):
    Path(".env").write_text("GROQ_API_KEY=gsk-hush-hush\n")
    printed = shell("chat -v", stdin=b'echo {"file": ".env"}')
    assert provider.chats[-1].results == ["GROQ_API_KEY=<hidden>\n"]
    assert "hush" not in printed.out + printed.err


def test_a_scenario_stands_in_for_the_servers(shell, provider):
    def script(chat):
        if chat.results:
            return obedient(chat)
        return Say(calls=[Call("clock_wait", {"seconds": 600})])

    provider.script = script
    printed = shell("chat --scenario calm", stdin=b"wait", mcp_servers={"gone": MISSING})
    assert "[tool] clock_wait: ok" in printed.err
    assert len(provider.chats[0].tools) > 1


def test_queries_that_are_not_utf_8_are_refused_by_line(shell):
    assert "line 2 of the queries is not UTF-8" in shell("chat", 2, stdin=b"a\ncaf\xe9\n").err


def test_an_answer_keeps_its_joiners_and_survives_an_ascii_locale(shell, monkeypatch):
    query = "caf\xe9\xa0\U0001f469\u200d\U0001f52c"
    assert shell("chat", stdin=query.encode()).out == f"heard {query}\n".replace("\xa0", " ")
    monkeypatch.setattr("sys.stdout", screen := io.TextIOWrapper(io.BytesIO(), "ascii"))
    shell("chat", stdin="caf\xe9".encode())
    assert screen.buffer.getvalue() == b"heard caf\\xe9\n"


@pytest.mark.parametrize(
    ("settings", "sent", "warned"),
    [
        ({}, [0, 1], False),
        ({"vision": False}, [0, 0], False),
        ({"model": "on-ollama"}, [0, 1, 0], True),
    ],
)
def test_a_tools_image_reaches_a_model_that_can_see(shell, provider, llm, settings, sent, warned):
    llm |= settings
    pixel = {"type": "image", "mimeType": "image/gif"}
    pixel["data"] = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"
    provider.script = in_turn(Say(calls=[Call("stub_echo", {"blocks": [pixel]})]), "a dot")
    printed = shell("chat", stdin=b"look")
    assert printed.out == "a dot\n"
    assert [len(chat.images) for chat in provider.chats] == sent
    assert ("takes no images" in printed.err) == warned
