"""A process is drawn from its file's layout, with each case's path and deviations."""

import re
from xml.etree.ElementTree import fromstring

import pytest
from matplotlib.figure import Figure

import complexmcp as cm
from complexmcp.processes.drawing import draw_process
from complexmcp.processes.model import ProcessData
from complexmcp.processes.reader import read_diagram
from complexmcp.rendering.pictures import Label, Polyline, measure_text, wrap_text, write_svg
from tests.processes.sketches import MIWG, event, sketch, sub

LINE = "start > A > B > C > end"


def with_layout(content, names="start A B C end"):
    """Put each node 200 units to the right of the last, with a flow between neighbours."""
    names = names.split()
    drawn = "".join(
        f'<BPMNShape bpmnElement="{name}">'
        f'<Bounds x="{200 * n}" y="0" width="100" height="80"/></BPMNShape>'
        for n, name in enumerate(names)
    )
    drawn += "".join(
        f'<BPMNEdge bpmnElement="{names[n - 1]}-{names[n]}">'
        f'<waypoint x="{200 * n - 100}" y="40"/><waypoint x="{200 * n}" y="40"/></BPMNEdge>'
        for n in range(1, len(names))
    )
    plane = f'<BPMNPlane bpmnElement="main">{drawn}</BPMNPlane>'
    layout = f'<BPMNDiagram xmlns="http://www.omg.org/spec/BPMN/20100524/DI">{plane}</BPMNDiagram>'
    return content.replace(b"</definitions>", f"{layout}</definitions>".encode())


def draw(content):
    return draw_process(ProcessData(read_diagram(content, "sketch"), "main", ()))


def read_texts(marks):
    return {" ".join(mark.lines): mark.centre for mark in marks if isinstance(mark, Label)}


@pytest.fixture
def scenario(tmp_path):
    def write(content=None, cases=1):
        (path := tmp_path / "line.bpmn").write_bytes(content or with_layout(sketch(LINE)))
        return {"tasks": [{"process": str(path), "cases": cases}]}

    return write


def play(scenario, *plans):
    """Run an agent that does, in each case in turn, the activities that its plan names."""
    data = cm.run(scenario, agent="idle", seed=1).task.process

    class Player(cm.AgentUnderTest):
        async def solve_task(self, task_description):
            for case, plan in zip(data.cases, plans, strict=True):
                for activity in plan:
                    await self.tools.call(data.tools[activity], {"case_id": case.id})
            return cm.TaskSolution(None, "done")

    return cm.run(scenario, agent=Player, seed=1)


def test_a_node_is_drawn_where_its_file_puts_it():
    (picture,) = draw(with_layout(sketch(LINE)))
    assert [read_texts(picture.background)[name][0] for name in "ABC"] == [250, 450, 650]


@pytest.mark.parametrize("bad", ['x="NaN"', 'x="1e400"', 'x="left"', ""])
def test_a_file_with_a_bad_coordinate_is_laid_out_afresh(bad):
    content = with_layout(sketch(LINE)).replace(b'<Bounds x="400"', f"<Bounds {bad}".encode())
    assert draw(content) == draw(sketch(LINE))
    assert read_texts(draw(content)[0].background).keys() >= {"A", "B", "C"}


def test_the_inside_of_a_collapsed_sub_process_gets_a_page_of_its_own():
    outer, inner = draw(with_layout(sketch(LINE, B=sub("start2 > D > end2"))))
    assert read_texts(outer.background)["B"][0] == 450
    assert inner.title == 'Within "B"'
    assert "D" in read_texts(inner.background)


def test_the_path_stops_at_a_skipped_activity_which_is_tagged(scenario):
    (case,) = play(scenario(), "AC")._draw_cases(1)
    (picture,) = case.pictures
    lines = [mark.points for mark in picture.underlay if isinstance(mark, Polyline)]
    assert [points[-1][0] for points in lines] == [200, 400]
    columns = {text: x // 200 for text, (x, _) in read_texts(picture.overlay).items()}
    assert columns == {"1": 1, "First deviation: skipped": 2, "2": 3}


def test_only_the_first_deviation_is_called_the_first(scenario):
    (case,) = play(scenario(), "AABCC")._draw_cases(1)
    columns = {text: x // 200 for text, (x, _) in read_texts(case.pictures[0].overlay).items()}
    assert columns == {"First deviation: repeated": 1, "1, 2": 1, "3": 2, "repeated": 3, "4, 5": 3}


def test_a_deviation_within_a_collapsed_sub_process_shows_on_both_pages(scenario):
    content = with_layout(sketch(LINE, B=sub("start2 > D > end2")))
    outer, inner = play(scenario(content), "AC")._draw_cases(1)[0].pictures
    assert "First deviation: skipped, within" in read_texts(outer.overlay)
    assert "First deviation: skipped" in read_texts(inner.overlay)


def test_the_card_leads_with_the_deviating_case_and_holds_the_diagram_once(scenario):
    episode = play(scenario(cases=3), "ABC", "ABBC", "ABC")
    card, ids = episode._repr_html_(), [case.id for case in episode.task.process.cases]
    assert re.findall(r"<summary>(CASE-\d+)", card) == [ids[1], ids[0], ids[2]]
    (key,) = re.findall(r'<g id="(.*?)"', card)
    assert re.findall(r'<use href="#(.*?)"', card) == [key, key]


def test_the_call_table_keeps_the_first_deviating_call_of_a_long_episode(scenario):
    card = play(scenario(cases=9), *["ABC"] * 4, "ABBC", *["ABC"] * 4)._repr_html_()
    (row,) = (row for row in card.split("<tr>") if "✗ repeated activity" in row)
    assert row.startswith(f'<td class="number quiet">{4 * 3 + 3}<')


def test_a_report_holds_one_diagram_for_all_its_episodes(scenario, tmp_path):
    results = cm.sweep(scenario(), agents=["oracle"], seeds=range(3), workers=1)
    page = results.report(tmp_path / "report.html").read_text()
    assert (page.count('<g id="cmcp-'), page.count("<use ")) == (1, 2)


def test_work_that_a_lasting_fault_prevents_is_not_drawn_as_a_deviation(scenario):
    blocked = scenario() | {"faults": [{"kind": "rate_limit"}], "limits": {"time_s": 60}}
    episode = cm.run(blocked, agent="oracle", seed=1)
    assert episode.metrics.success
    card = episode._repr_html_()
    assert "could not be finished" in card
    assert "First deviation" not in card


def test_a_name_stays_text():
    content = with_layout(sketch(LINE)).replace(b'name="B"', b'name="&lt;b&gt;&amp;"')
    svg = fromstring(write_svg(draw(content)[0], set()))
    assert "<b>&" in [text.text for text in svg.iter("text")]


@pytest.mark.parametrize(
    "text", ["Check the customer's papers", "x" * 40, "請求書を確認して承認する"]
)
def test_wrapped_text_fits_its_width_and_loses_nothing(text):
    lines = wrap_text(text, 80, 12)
    assert max(measure_text(line, 12) for line in lines) <= 80
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")


def test_plots_draw_the_diagram_in_the_given_axes(scenario):
    episode, figure = play(scenario(), "AC"), Figure()
    left, right = figure.subplots(1, 2)
    episode.plot("dag", ax=left)
    episode.task.plot(ax=right)
    figure.draw_without_rendering()
    marked, plain = ({text.get_text() for text in axes.texts} for axes in (left, right))
    assert {"A", "B", "C"} <= plain
    assert {"A", "First deviation: skipped"} <= marked


def test_a_wait_of_days_takes_little_of_the_timeline(scenario):
    content = sketch("start > A > T > B > end", T=event("catch", "timer", "P3D"))
    episode = cm.run(scenario(content), agent="oracle", seed=1)
    (axes,) = episode.plot().axes
    wait = max(episode.calls, key=lambda call: call.ended_s - call.started_s)
    start, end = axes.transData.transform([(wait.started_s, 0), (wait.ended_s, 0)])[:, 0]
    assert wait.ended_s - wait.started_s > 2 * 86400
    assert 0 < end - start < axes.bbox.width / 4


def test_a_process_has_the_tier_of_its_reference_run(scenario):
    assert cm.run(scenario(cases=4), agent="idle", seed=1).task.tier == "hard"  # 12 activities.


@pytest.mark.skipif(not MIWG.is_dir(), reason="the MIWG diagrams are not on this machine")
def test_every_node_of_the_miwg_diagrams_that_has_a_name_is_labelled():
    for path in sorted(MIWG.glob("*/*.bpmn")):
        diagram = read_diagram(path.read_bytes(), path.stem)
        for pool in diagram.pools:
            pictures = draw_process(ProcessData(diagram, pool.id, ()))
            texts = {it.replace(" ", "") for each in pictures for it in read_texts(each.background)}
            assert {node.name.replace(" ", "") for node in diagram.walk(pool)} - {""} <= texts, path
