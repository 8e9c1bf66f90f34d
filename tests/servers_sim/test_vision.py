"""The pictures show what their facts say, and nothing else tells an agent those facts."""

import json
import re
from collections import Counter
from itertools import combinations

import pytest

import complexmcp as cm
from complexmcp.core.raster import _load_font
from complexmcp.core.values import leaves
from complexmcp.world.tables import InitialState
from servers_sim.vision.charts import charts, draw_chart
from servers_sim.vision.documents import draw_scan
from servers_sim.vision.paperwork import papers
from tests.agents import agent_of

PICTURES = {
    "match-invoice": 1,
    "receive-delivery": 1,
    "restock-from-chart": 1,
    "escalate-from-chart": 1,
    "escalate-from-dashboard": 1,
    "clear-scans": 3,
    "morning-round": 6,
}
WORLDS = [InitialState(seed) for seed in range(24)]
ANCHORS = {"left": "lm", "centre": "mm", "right": "rm"}
RED = "#d21f1f"


def scans(kind):
    found = [(world, world[papers].at(at)) for world in WORLDS for at in range(2)]
    return [draw_scan(it, world.rng(it.scan_id)) for world, it in found if it.kind == kind]


def drawn(kind):
    found = [(world, world[charts].at(at)) for world in WORLDS for at in range(3)]
    return [draw_chart(it, world) for world, it in found if it.kind == kind]


def shapes(image, kind):
    return [shape[1:] for shape in image.shapes if shape[0] == kind]


def texts(image):
    return [(x, y, text) for (x, y), text, *_ in shapes(image, "text")]


def test_an_invoices_amounts_add_up_to_its_printed_total_and_its_stamp_is_shown():
    for image in scans("invoice"):
        *amounts, total = (
            float(text.replace(",", "")) for x, _, text in texts(image) if x == 758 and "." in text
        )
        assert sum(amounts) == pytest.approx(total) == image.facts["total"]
        words = {text for *_, text in texts(image)}
        assert image.facts["purchase_id"] in words
        assert ("PAID" in words) == (image.facts["stamp"] == "PAID")


def test_what_arrived_is_the_last_thing_written_on_each_row_of_a_delivery_note():
    for image in scans("delivery note"):
        rows = {text: y for _, y, text in texts(image) if text.startswith("PRD-")}
        last = {
            key: max(it for it in texts(image) if abs(it[1] - y) < 5)[2] for key, y in rows.items()
        }
        assert image.facts["arrived"] == [
            {"product_id": key, "quantity": int(text)}
            for key, text in last.items()
            if text != "missing"
        ]


def test_one_bar_is_longest_and_ends_at_the_label_of_its_value():
    for image in drawn("bars"):
        boxes = [box for box, *_ in shapes(image, "rect")]
        is_upright = len({bottom for *_, bottom in boxes}) == 1
        ends = [box[1 if is_upright else 2] for box in boxes]
        labels = {y if is_upright else x: int(t) for x, y, t in texts(image) if t.isdigit()}
        units = [labels[end] for end in ends]
        assert units == [bar["units"] for bar in image.facts["bars"]]
        assert units.count(max(units)) == 1


def test_one_line_crosses_the_limit_and_the_legend_names_it():
    for image in drawn("lines"):
        [limit] = {points[1] for points, colour, _ in shapes(image, "line") if colour == RED}
        dots = [(box[1] + 6, fill) for box, fill, *_ in shapes(image, "ellipse")]
        [colour] = {fill for y, fill in dots if y <= limit}
        [key] = [box for box, fill, *_ in shapes(image, "rect") if fill == colour]
        assert (key[2] + 8, key[1] + 7, image.facts["over_limit"]) in texts(image)
        assert (min(dots)[0], str(image.facts["peak"])) in [it[1:] for it in texts(image)]


def test_one_tile_is_red_and_holds_the_name_and_the_reading():
    for image in drawn("dashboard"):
        [(left, top, right, bottom)] = [it[0] for it in shapes(image, "rect") if it[1] == RED]
        inside = [text for x, y, text in texts(image) if left < x < right and top < y < bottom]
        assert inside[:2] == [image.facts["red"], str(image.facts["reading"])]


def test_no_text_overlaps_another_or_leaves_the_picture():
    images = [*scans("invoice"), *scans("delivery note")]
    for image in (*images, *drawn("bars")[:8], *drawn("lines")[:4], *drawn("dashboard")[:6]):
        boxes = []
        for (x, y), text, size, _, font, align in shapes(image, "text"):
            left, top, right, bottom = _load_font(font, size).getbbox(text, anchor=ANCHORS[align])
            boxes.append((x + left, y + top, x + right, y + bottom, text))
            assert 0 < x + left < x + right < image.width, text
        for a, b in combinations(boxes, 2):
            assert a[2] < b[0] or b[2] < a[0] or a[3] < b[1] or b[3] < a[1], (a, b)


@pytest.mark.parametrize("name", PICTURES)
def test_the_oracle_scores_one_and_no_fact_is_in_the_request_or_the_text_of_a_picture(name):
    for seed in range(4):
        episode = cm.run({"tasks": name}, agent="oracle", seed=seed)
        assert episode.metrics.score == 1
        looks = [call for call in episode.calls if call.images]
        assert len(looks) == PICTURES[name]
        listings = [call for call in episode.calls if call.tool == "list_scans"]
        told = " ".join([episode.task.description, *(call.text for call in looks + listings)])
        for call in looks:
            assert re.fullmatch(r'{"\w+_id":"[A-Z]+-\d+","image":"\[image 1\]"}', call.text)
            shown = json.loads(call.reply_json)["image"]
            facts = {key: it for key, it in shown.items() if key not in ("kind", "stamp")}
            assert not [it for it in leaves(facts) if len(str(it)) > 3 and str(it) in told]


def test_neither_the_listed_tools_nor_the_request_tell_what_to_do_with_an_invoice():
    tasks = [cm.make_task({"tasks": "match-invoice"}, seed=seed) for seed in range(30)]
    decisions = {s.tool for it in tasks for s in it.steps if s.traits.writes and "purch" in s.tool}
    assert decisions == {"approve_purchase", "dispute_purchase", "close_purchase"}
    assert len({(it.tools, re.sub(r"\d", "", it.description)) for it in tasks}) == 1


def test_the_place_of_a_scan_in_its_batch_does_not_tell_its_kind():
    for place in range(3):
        kinds = Counter(w[papers].at(3 * batch + place).kind for w in WORLDS for batch in range(4))
        assert 33 <= kinds["invoice"] <= 63  # Half of 96, within three standard errors.


@pytest.mark.parametrize("name", ["escalate-from-chart", "escalate-from-dashboard"])
def test_an_agent_that_is_told_the_number_but_guesses_the_service_passes_by_chance(name):
    passes = 0
    for seed in range(40):
        task = cm.make_task({"tasks": name}, seed=seed)

        async def guess(tools, task=task):
            look, _, write = task.golden_path
            await tools.call(look.tool, look.arguments)
            first = (await tools.call("monitoring_list_services", {})).data["items"][0]
            made = await tools.call(
                write.tool, write.arguments | {"service_id": first["service_id"]}
            )
            key = next(iter(task.expected_answer))
            return cm.TaskSolution(task.expected_answer | {key: made.data["incident_id"]})

        passes += cm.run({"tasks": name}, agent=agent_of(guess), seed=seed).metrics.success
    assert 0 < passes <= 11  # One service in 8 makes 5, with a standard error of 2.


def test_booking_in_what_was_ordered_fails_even_with_the_right_answer():
    for seed in range(8):
        task = cm.make_task({"tasks": "receive-delivery"}, seed=seed)
        rows = WORLDS[seed][papers]
        paper = rows.at(rows.index_of(task.golden_path[0].arguments["scan_id"]))

        async def book_as_ordered(tools, task=task, paper=paper):
            await tools.call("view_scan", task.golden_path[0].arguments)
            for item in paper.items:
                arguments = {"product_id": item.product_id, "quantity": item.quantity}
                assert not (await tools.call("erp_receive_stock", arguments)).is_error
            return cm.TaskSolution(task.expected_answer)

        episode = cm.run({"tasks": "receive-delivery"}, agent=agent_of(book_as_ordered), seed=seed)
        assert (episode.ended_by, episode.metrics.success) == ("answer", False)


def test_a_morning_round_never_escalates_one_service_twice():
    for world in WORLDS:
        assert len({world[charts].at(at).troubled for at in range(charts.size)}) == charts.size
