"""The images that an agent got, in pages, plots and exports."""

import json
import re
from base64 import b64encode
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import PIL.Image
import pytest

import complexmcp as cm
from complexmcp.authoring import Drawing
from complexmcp.core.raster import encode
from complexmcp.core.trace import Call
from complexmcp.rendering.frame_plots import plot_frames
from complexmcp.rendering.frames import choose_frames, list_frames, list_image_files
from complexmcp.rendering.html import _TEMPLATES

GAUGES = {
    "catalogues": str(Path(__file__).parents[1] / "content" / "gauges.py"),
    "tasks": "match-gauge",
}
WHITE, RED = Drawing(200, 100).finish(), Drawing(200, 100, "#ff0000").finish()


def call(sent, landed, *images, arguments=None, **fields):
    given = {"outcome": "ok", "delivered": True, "landed": landed, "images": images} | fields
    return Call("act", json.dumps(arguments or {}), sent, sent, **given)


def mounted(data, **fields):
    block = {"type": "image", "mimeType": "image/png", "data": b64encode(data).decode()}
    return call(1, 2, real_json=json.dumps({"content": [block]}), **fields)


def show(calls, most=100):
    return str(_TEMPLATES.get_template("parts.html").module.frames(list_frames(calls), set(), most))


def test_a_call_follows_the_last_image_that_had_arrived_when_it_was_sent():
    calls = [call(1, 2, WHITE), call(3, 8, RED), call(4, 5, WHITE), call(6, 7), call(9, 10)]
    frames = list_frames(calls)
    assert [each.origin.number for each in frames] == [1, 3, 2]
    assert [[it.number for it in each.actions] for each in frames] == [[2, 3], [4], [5]]


def test_an_image_that_never_reached_the_agent_is_no_frame():
    png = encode(RED)[0]
    lost = mounted(png, outcome="error", fault="lost_reply", fault_hit=True)
    assert list_frames([call(1, 2, RED, delivered=False), lost]) == []


def test_a_page_marks_a_point_and_a_fault_keeps_text_as_text_and_holds_an_image_once():
    click = call(3, 4, RED, arguments={"x": 50, "y": 75}, fault="pop_up")
    typed = call(5, 6, WHITE, arguments={"text": "<script>", "x": 201, "y": 0})
    page = show([call(1, 2, WHITE), click, typed])
    assert re.findall(r'class="point hit" style="(.*?)"', page) == ["left: 25.00%; top: 75.00%"]
    assert page.count('class="point') == 1
    assert (page.count("<figure"), page.count("data:image/webp")) == (3, 2)
    assert "&lt;script&gt;" in page
    assert "pop_up" in page


def test_a_long_episode_keeps_its_ends_and_its_faults_and_says_what_is_left_out():
    calls = [call(2 * n, 2 * n + 1, WHITE) for n in range(1, 21)]
    calls[9] = replace(calls[9], fault="pop_up")
    assert [each.number for each in choose_frames(list_frames(calls), 4)] == [1, 9, 10, 20]
    page = show(calls, 4)
    assert "4 of 20" in page
    assert re.findall(r"after (\d+) left out", page) == ["7", "9"]


def test_a_mounted_image_is_known_by_its_bytes_and_not_by_its_label():
    PIL.Image.new("RGB", (8, 4)).save(jpeg := BytesIO(), "JPEG")
    (file,) = list_image_files(mounted(jpeg.getvalue()))
    assert (file.media_type, file.width, file.data) == ("image/jpeg", 8, jpeg.getvalue())


def test_a_function_that_returns_a_file_and_a_drawing_gives_a_frame_for_each():
    frames = list_frames([mounted(encode(RED)[0], images=(WHITE,))])
    assert [it.file.decode().getpixel((0, 0)) for it in frames] == [(255, 0, 0), (255, 255, 255)]


@pytest.mark.parametrize("data", [b"<svg onload='x()'/>", encode(RED)[0][:60], b""])
def test_a_mounted_image_that_is_no_sound_raster_is_named_and_not_embedded(data):
    page = show([mounted(data)])
    assert "not a readable" in page
    assert "data:" not in page


def test_the_plot_rings_the_pixel_that_was_clicked():
    calls = [call(1, 2, WHITE), call(3, 4, RED, arguments={"x": 50, "y": 75})]
    first, second = plot_frames(calls, "", None).axes
    assert first.lines[-1].get_xydata().tolist() == [[50, 75]]
    assert "2. act x=50 y=75" in [each.get_text() for each in first.texts]
    assert second.images[0].get_array()[0, 0].tolist() == [255, 0, 0]


def test_an_episode_without_images_has_no_frames():
    episode = cm.run({"tasks": "restock"}, agent="oracle")
    assert "Frames" not in episode._repr_html_()
    with pytest.raises(cm.ScenarioError, match="got no image"):
        episode.plot("frames")


def test_a_stored_run_shows_and_exports_its_images(tmp_path):
    cm.sweep(GAUGES, agents=["oracle"], seeds=[0], out=tmp_path / "run", workers=0)
    results = cm.load(tmp_path / "run")
    episode = results.episode(seed=0)
    # The gauge is photographed, and then the other is set, which shows the same reading.
    assert len(episode.plot("frames").axes) == 2
    for page in (episode._repr_html_(), results.report(tmp_path / "r.html").read_text()):
        assert (page.count("<figure"), page.count("data:image/webp")) == (2, 1)

    results.export(tmp_path / "atif", format="atif")
    (trajectory,) = (tmp_path / "atif").glob("*.json")
    text, image = json.loads(trajectory.read_text())["steps"][1]["observation"]["results"][0][
        "content"
    ]
    path = tmp_path / "atif" / image["source"]["path"]
    assert text == {"type": "text", "text": episode.calls[0].text}
    assert (path.read_bytes(), image["source"]["media_type"]) == encode(episode.calls[0].images[0])

    results.export(tmp_path / "spans.jsonl", format="otel")
    assert (tmp_path / "spans.jsonl").read_text().count(path.name) == 2
