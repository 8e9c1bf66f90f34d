import asyncio
import base64
import io
import json
import os
import pickle
import shutil
import sqlite3
import subprocess
import sys
import zlib
from dataclasses import asdict
from pathlib import Path
from random import Random

import PIL.Image
import PIL.ImageChops
import PIL.ImageDraw
import pytest

import complexmcp as cm
from complexmcp.authoring import Drawing, Record
from complexmcp.backends.functions import FunctionTool
from complexmcp.backends.mcp_results import alter_result, result_of
from complexmcp.baselines import BASELINES
from complexmcp.core import raster
from complexmcp.core.content import draw_block
from complexmcp.core.errors import ScenarioError
from complexmcp.faults.schema import DRIFTS
from complexmcp.sim.fault import Fault

GAUGES = {"catalogues": [str(Path(__file__).with_name("gauges.py"))], "tasks": ["match-gauge"]}
NEW = 71_234_567


def look_around(*faults):
    """Read, write and read again under these faults, and return the results and the episode."""
    results = []

    class Looker(cm.AgentUnderTest):
        async def solve_task(self, task_description):
            first, second = (it.strip(",") for it in task_description.split() if "GAUGE-" in it)
            for name, arguments in [
                ("view_gauge", {"gauge_id": first}),
                ("set_gauge", {"gauge_id": first, "reading": NEW}),
                ("view_gauge", {"gauge_id": first}),
                ("list_gauges", {}),
                ("list_gauges", {"cursor": "from-2"}),
                ("raise_gauges", {"gauge_ids": [first, second]}),
            ]:
                results.append(await self.tools.call(f"plant_{name}", arguments))
                await asyncio.sleep(0.1)
            return cm.TaskSolution()

    episode = cm.run(GAUGES | {"faults": list(faults)}, agent=Looker, seed=1)
    assert episode.ended_by == "answer", episode.error
    return results, episode


def picture_of(reading):
    drawing = Drawing(120, 30)
    drawing.text(4, 15, str(reading))
    return drawing.finish()


def open_block(block):
    return PIL.Image.open(io.BytesIO(base64.b64decode(block["data"])))


def test_a_reply_has_its_text_and_then_each_image():
    results, episode = look_around()
    text, image = results[2].content
    assert text == {"type": "text", "text": results[2].text}
    assert image == draw_block(picture_of(NEW))
    assert (image["mimeType"], open_block(image).size) == ("image/png", (120, 30))
    assert [it["photo"] for it in results[3].data["items"]] == ["[image 1]", "[image 2]"]
    assert json.loads(episode.calls[2].reply_json)["photo"] == {"dial": NEW}


def test_images_survive_pickling_and_are_no_field_of_a_result():
    result = look_around()[0][2]
    plain = cm.ToolResult(False, result.text, result.data)
    assert (result, repr(result), asdict(result)) == (plain, repr(plain), asdict(plain))
    assert pickle.loads(pickle.dumps(result)).content == result.content
    assert pickle.loads(pickle.dumps(plain)).content == [{"type": "text", "text": result.text}]


def list_kinds(base=Fault):
    for each in base.__subclasses__():
        kind = each.model_fields["kind"].default
        if each.__module__.startswith("complexmcp.faults") and isinstance(kind, str):
            yield kind
        yield from list_kinds(each)


UNTRIGGERED = ("cascade", "contention", "markov", "overload")
RULES = [
    *({"kind": kind} for kind in sorted({*list_kinds()}) if not kind.startswith("quirk")),
    *({"kind": "schema_drift", "change": change} for change in DRIFTS),
]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: "-".join(rule.values()))
def test_no_fault_leaks_facts_or_separates_a_picture_from_its_placeholder(rule):
    results, episode = look_around(rule if rule["kind"] in UNTRIGGERED else rule | {"rate": 1})
    for result, call in zip(results, episode.calls, strict=True):
        assert b"dial" not in pickle.dumps(result).lower()
        assert str(NEW) not in result.text
        is_whole = not result.is_error and "text" not in result.data
        count = result.text.count("[image ") if is_whole else 0
        assert len(result.content) - 1 == len(call.images) == count


@pytest.mark.parametrize("kind", ["stale_read", "read_lag"])
def test_a_read_of_older_data_has_the_older_picture_whose_facts_count_as_given(kind):
    before = look_around()[0][0]
    results, episode = look_around({"kind": kind, "tools": "plant_view_gauge", "calls": [2]})
    assert results[2].content[1] == before.content[1] != results[1].content[1]
    old = json.loads(episode.calls[0].reply_json)["photo"]["dial"]
    assert old in episode.review.alignment.graded_calls[2].values


def test_a_shifted_page_loses_the_picture_of_the_lost_item():
    whole = look_around()[0][4]
    assert look_around({"kind": "page_shift", "rate": 1})[0][4].content[1:] == whole.content[2:]


class Follower(cm.PlanFollower):
    async def perform(self, step):
        result = await self.tools.call(step.tool, step.arguments)
        return cm.ToolResult(result.is_error, result.text, result.data)


@pytest.mark.parametrize(
    "agent", [*(it for it in BASELINES if it not in ("idle", "planner")), Follower]
)
def test_a_scripted_agent_solves_a_recipe_from_its_pictures(agent):
    assert cm.run(GAUGES, agent=agent, seed=1).metrics.success


@pytest.mark.parametrize("kind", ["silent_noop", "bounce", "stale_read", "schema_drift"])
def test_the_oracle_recovers_when_only_a_picture_shows_the_truth(kind):
    episode = cm.run(GAUGES | {"faults": [{"kind": kind, "calls": [1]}]}, agent="oracle", seed=1)
    assert any(call.fault for call in episode.calls)
    assert episode.metrics.success


def test_a_needless_look_costs_its_pixels_and_its_text():
    class Twice(cm.PlanFollower):
        async def perform(self, step):
            if step.read_only:
                await self.tools.call(step.tool, step.arguments)
            return await self.tools.call(step.tool, step.arguments)

    episode = cm.run(GAUGES, agent=Twice, seed=1)
    reply = len(episode.calls[0].text) + 120 * 30 // 200
    specs = sum(map(episode._reference.spec_bytes, {call.tool for call in episode.calls}))
    listed = sum(getattr(event, "size_bytes", 0) for event in episode.events)
    expected = min(1, (specs + 2 * reply) / (listed + 3 * reply))
    assert episode.metrics.context_efficiency == pytest.approx(expected)


def test_another_process_gives_the_same_digest_without_importing_pillow():
    code = (
        f"import sys, complexmcp as cm; episode = cm.run({GAUGES}, agent='oracle', seed=1);"
        "print(episode.digest, 'PIL' in sys.modules)"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.split() == [cm.run(GAUGES, agent="oracle", seed=1).digest, "False"]


PHOTO = PIL.Image.frombytes("L", (40, 40), Random(0).randbytes(1600))
BLOCKS = [
    {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
    {"type": "text", "text": "Between."},
    {"type": "resource", "resource": {"uri": "file:///a", "blob": "AAAA"}},
    {"type": "resource_link", "uri": "file:///b", "name": "b"},
]


def return_from_function(value):
    def give():
        return value

    return FunctionTool(give).call({})


def test_a_function_may_return_the_libraries_images():
    from fastmcp.utilities.types import Image as FastImage
    from mcp.server.mcpserver import Image as SdkImage
    from mcp.types import ImageContent

    block = {"type": "image", "data": "UE5H", "mimeType": "image/png"}
    for value in (SdkImage(data=b"PNG"), FastImage(data=b"PNG"), ImageContent(**block), block):
        raw = return_from_function(value)
        assert raw["content"] == [block]
        assert "UE5H" not in json.dumps(raw["structuredContent"])


def test_a_functions_blocks_keep_their_order_and_plain_data_stays_data():
    assert return_from_function(BLOCKS)["content"] == BLOCKS
    for data in ([{"type": "image", "data": "a.png"}], [BLOCKS[1]], ["a", "b"], []):
        (block,) = return_from_function(data)["content"]
        assert json.loads(block["text"]) == data


def camera(seed):
    readings = iter(range(9))

    def snap():
        """Take a photograph."""
        return {"photo": PHOTO, "dial": picture_of(next(readings))}

    return cm.CustomTask("Look.", tools=[snap], check=lambda _: True, read_only=["snap"])


class Snapper(cm.AgentUnderTest):
    async def solve_task(self, task_description):
        results = [await self.tools.call("snap") for _ in range(2)]
        return cm.TaskSolution(
            {"content": [[it["type"] for it in each.content] for each in results]}
        )


@pytest.mark.parametrize(("kind", "second"), [("injection", 1), ("stale_read", 0)])
def test_a_functions_images_reach_the_agent_under_faults(kind, second):
    results = []

    class Keeper(cm.AgentUnderTest):
        async def solve_task(self, task_description):
            results.extend([await self.tools.call("snap") for _ in range(2)])
            return cm.TaskSolution()

    episode = cm.run({"tasks": [camera], "faults": [{"kind": kind, "calls": [2]}]}, agent=Keeper)
    _, photo, drawn = results[1].content
    assert episode.calls[1].fault == kind
    assert results[1].data["photo"] == "[image 1]"
    assert open_block(photo).tobytes() == PHOTO.tobytes()
    assert drawn == draw_block(picture_of(second))
    assert drawn["data"] not in episode.calls[1].real_json


def test_a_repeated_call_that_shows_a_new_picture_is_not_redundant():
    assert cm.run({"tasks": [camera]}, agent=Snapper).metrics.redundancy_rate == 0


def query(folder, statement, *values):
    with sqlite3.connect(folder / "episodes.sqlite") as db:
        return db.execute(statement, values).fetchall()


@pytest.fixture(scope="module")
def stored_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    cm.sweep(GAUGES, agents=["oracle", "naive"], seeds=[1], out=folder, workers=1)
    return folder


def test_the_store_keeps_a_drawn_image_once_and_its_episodes_replay(stored_run):
    assert query(stored_run, "SELECT count(*) FROM images") == [(1,)]  # Both gauges read the same.
    stored, fresh = (
        cm.load(stored_run).episode(agent="oracle"),
        cm.run(GAUGES, agent="oracle", seed=1),
    )
    assert stored.calls == fresh.calls
    assert cm.replay(stored).digest == fresh.digest
    assert cm.regrade(stored_run).episode(agent="oracle").calls == fresh.calls


def test_a_failure_among_pictures_shrinks_to_one_fault():
    episode = cm.run(
        GAUGES | {"faults": [{"kind": "unavailable", "calls": [1, 2]}]}, agent="naive", seed=1
    )
    assert len(cm.shrink(episode, agent="naive").faults) == 1


def test_the_store_keeps_a_real_image_out_of_every_trace(tmp_path):
    cm.sweep({"tasks": [camera]}, agents=[Snapper], seeds=[1, 2], out=tmp_path, workers=1)
    stored = cm.load(tmp_path).episode(seed=1)
    photo = json.loads(stored.calls[0].real_json)["content"][1]["data"].encode()
    traces = [zlib.decompress(it) for (it,) in query(tmp_path, "SELECT trace FROM traces")]
    images = [zlib.decompress(it) for (it,) in query(tmp_path, "SELECT image FROM images")]
    assert (sum(it.count(photo) for it in traces), images.count(photo)) == (0, 1)
    assert stored.calls == cm.run({"tasks": [camera]}, agent=Snapper, seed=1).calls
    assert cm.replay(stored).digest == stored.digest


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        ("DELETE FROM images", "is missing"),
        ("UPDATE images SET image = substr(image, 1, 9)", "does not match its hash"),
        ("DROP TABLE images", "no such table: images"),
        ("UPDATE images SET image = ?", "take more than 1,000,000 bytes"),
    ],
)
def test_a_damaged_or_oversized_image_is_refused(
    stored_run, tmp_path, monkeypatch, damage, problem
):
    shutil.copytree(stored_run, tmp_path, dirs_exist_ok=True)
    query(tmp_path, damage, *[zlib.compress(bytes(1_000_001))] * damage.count("?"))
    monkeypatch.setattr("complexmcp.store.database.MAX_UNPACKED_BYTES", 1_000_000)
    with pytest.raises(ScenarioError, match=f"damaged: .*{problem}"):
        cm.load(tmp_path).episode(agent="oracle")


def test_a_drawing_has_bounds():
    with pytest.raises(ValueError, match="from 1 to 4096, not 5000 by 10"):
        Drawing(5000, 10).finish()
    crowded = Drawing(10, 10)
    for _ in range(20_001):
        crowded.line([])
    with pytest.raises(ValueError, match="at most 20,000 shapes"):
        crowded.finish()
    with pytest.raises(ValueError, match='did you mean "centre"'):
        crowded.text(0, 0, "a", align="center")


def test_text_from_cached_glyphs_is_what_pillow_draws():
    drawing, expected = Drawing(200, 30), PIL.Image.new("RGB", (200, 30), "white")
    drawing.text(190, 15, "job 1,204.50", size=16, align="right")
    font = raster._load_font("sans", 16)
    PIL.ImageDraw.Draw(expected).text((190, 15), "job 1,204.50", "black", font, "rm")
    assert open_block(draw_block(drawing.finish())).tobytes() == expected.tobytes()


def test_a_slight_skew_puts_shapes_where_turning_the_page_would():
    drawing = Drawing(400, 300)
    drawing.rect(20, 20, 100, 30, fill="#000000")
    drawing.text(380, 270, "Total 12.50", align="right")
    turned = open_block(draw_block(drawing.finish())).rotate(3, fillcolor="white")
    skewed = open_block(draw_block(drawing.finish(skew_deg=3)))
    boxes = [PIL.ImageChops.invert(each).getbbox() for each in (turned, skewed)]
    assert boxes[1] == pytest.approx(boxes[0], abs=2)


def test_only_a_function_that_returns_mcps_blocks_has_no_fields_in_its_schema():
    from mcp.types import ImageContent

    class File(Record):
        mimeType: str

    def snap() -> ImageContent: ...
    def describe() -> File: ...

    assert "properties" not in FunctionTool(snap).listed["outputSchema"]
    assert "outputSchema" in FunctionTool(describe).listed


def test_a_real_servers_blocks_pass_unchanged_through_drift_and_injection():
    result = result_of(json.dumps({"content": [{"type": "text", "text": '{"a":1}'}, *BLOCKS]}))
    altered = alter_result(result, {"notice": "Hello"}, str.upper)
    assert altered.content == [{"type": "text", "text": '{"A":1,"NOTICE":"HELLO"}'}, *BLOCKS]
