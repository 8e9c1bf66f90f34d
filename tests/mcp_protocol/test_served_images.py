"""Images reach served clients as content blocks, and `play` saves them."""

import re
import sys
from base64 import b64decode
from pathlib import Path

import pytest

import complexmcp as cm
from complexmcp.api.resolve import resolve_scenario
from complexmcp.cli.play import BRIEFING, IMAGE_BRIEFING
from complexmcp.mcp_server.episodes import ServedEpisode, ServedRun, StartRequest
from complexmcp.mcp_server.http import HttpHost
from complexmcp.mcp_server.server import to_mcp_result
from tests.jobs.test_play import play
from tests.mcp_protocol.easel import SCENARIO, is_red_square
from tests.mcp_protocol.test_serving import ERAS, drive


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_client_gets_the_pixels_and_not_the_facts(transport, era, tmp_path):
    async def script(client, _changed):
        reply = await client.call_tool("easel_look")
        _text, image = reply.content
        assert is_red_square(b64decode(image.data))
        assert "crimson" not in reply.model_dump_json()
        await client.call_tool("task_submit")

    assert len(drive(script, SCENARIO, tmp_path, transport, era).calls) == 1


def test_a_mounted_servers_image_arrives_as_it_was_sent(tmp_path):
    notes = {"command": sys.executable, "args": [str(Path(__file__).with_name("notes_server.py"))]}

    async def script(client, _changed):
        (name,) = [it.name for it in (await client.list_tools()).tools if "picture" in it.name]
        text, image = (await client.call_tool(name)).content
        assert (text.text, b64decode(image.data)) == ("A dot.", b"\x89PNG")

    drive(
        script,
        {"mcp_servers": {"notes": notes}, "tasks": [{"prompt": "Look.", "answer": {"a": 1}}]},
        tmp_path,
    )


def test_a_malformed_block_arrives_as_text():
    result = cm.ToolResult(False, "", raw={"content": [{"type": "image"}]})
    assert to_mcp_result(result).content[0].text == '{"type": "image"}'


def test_play_saves_each_image_privately_and_checks_the_folder_before_any_call(tmp_path):
    run = ServedRun(resolve_scenario(SCENARIO), "me", tmp_path / "run", real=False, warn=print)
    episode = ServedEpisode(run, run.assign(StartRequest(seed=0)))
    (tmp_path / "file").touch()
    with HttpHost() as host:
        url = host.add(episode.server)
        briefing = play(url, "--briefing").output
        refused = play(url, "easel_look", "--images", str(tmp_path / "file"))
        shown = play(url, "easel_look", "easel_look", "--images", str(tmp_path / "seen")).output
        episode.close()
    assert IMAGE_BRIEFING in briefing
    assert BRIEFING not in briefing
    assert "cannot be a folder" in str(refused.exception)
    paths = {*map(Path, re.findall(r"saved as (.+\.png)\]", shown))}
    assert paths == {*(tmp_path / "seen").iterdir()}
    assert [is_red_square(path.read_bytes()) for path in paths] == [True, True]
    assert {path.stat().st_mode & 0o077 for path in paths} == {0}
    assert len(cm.load(tmp_path / "run").episode(seed=0).calls) == 2
