import random
from itertools import combinations, pairwise

import pytest

from complexmcp.processes.generator import generate_diagram
from complexmcp.processes.implied_elements import ImpliedElements
from complexmcp.processes.layout import lay_out
from complexmcp.processes.model import Diagram, Flow, Node
from complexmcp.processes.reader import read_diagram
from tests.processes.sketches import MIWG, boundary, call, event, event_sub, sketch, sub, undoes


def overlap(one, other):
    return all(one[i] < other[i] + other[i + 2] and other[i] < one[i] + one[i + 2] for i in (0, 1))


def contains(outer, inner):
    return all(outer[i] <= inner[i] <= outer[i] + outer[i + 2] - inner[i + 2] for i in (0, 1))


def list_holders(diagram, key):
    parent = diagram[key].parent if key in diagram.by_id else ""
    return [parent, *list_holders(diagram, parent)] if parent else []


def check_layout(diagram):
    pages = lay_out(diagram)
    drawn = [it.element for page in pages for it in (*page.shapes, *page.lines)]
    assert len(drawn) == len(set(drawn))
    assert {it.id for it in (*diagram.nodes, *diagram.flows)} - set(drawn) == {
        it.id for it in diagram.children[""]
    }
    for page in pages:
        check_shapes(diagram, page)
        check_lines(diagram, page)


def check_shapes(diagram, page):
    boxes = {it.element: it.box for it in page.shapes if it.title is None}
    for one, other in combinations(boxes, 2):
        if one in list_holders(diagram, other):
            assert contains(boxes[one], boxes[other])
        else:
            assert overlap(boxes[one], boxes[other]) == (diagram[other].attached_to == one)
    for key, box in boxes.items():
        if (
            diagram[key].lane
            and diagram[key].parent in diagram.by_id
            and not diagram[key].attached_to
        ):
            lanes = [it.box for it in page.shapes if it.title == diagram[key].lane]
            is_nested = len(list_holders(diagram, key)) > 1
            assert is_nested or any(contains(lane, box) for lane in lanes)


def check_lines(diagram, page):
    boxes = {it.element: it.box for it in page.shapes}
    flows = {it.id: it for it in (*diagram.flows, *diagram.message_flows)}
    flows |= {it.id: it for it in ImpliedElements(diagram).associations}
    for line in page.lines:
        flow = flows[line.element]
        assert contains(boxes[flow.source], (*line.points[0], 0, 0))
        assert contains(boxes[flow.target], (*line.points[-1], 0, 0))
        around = list_holders(diagram, flow.source) + list_holders(diagram, flow.target)
        nodes = [key for key in boxes if key in diagram.by_id and key not in around]
        for (x, y), (u, v) in pairwise(line.points):
            assert (x == u) != (y == v)
            segment = (min(x, u), min(y, v), abs(x - u), abs(y - v))
            assert not [key for key in nodes if overlap(segment, boxes[key])], flow


def make_tangle(seed):
    """Return three pools whose flows and message flows join nodes at random."""
    rng, nodes, flows = random.Random(seed), [], []

    def fill(parent, depth):
        own = []
        for _ in range(rng.randint(1, 7)):
            key, lane = f"n{len(nodes)}", rng.choice("abc") if seed % 2 else ""
            kind = rng.choice(["task", "task", "exclusive", "catch", "subprocess"][: 6 - depth])
            body = key if kind == "subprocess" else ""
            own.append(Node(key, "word " * rng.randrange(5), kind, parent, body=body, lane=lane))
            nodes.append(own[-1])
            if body:
                fill(key, depth + 1)
            for number in range(rng.choice([0, 0, 1, 3]) * (kind in ("task", "subprocess"))):
                own.append(Node(f"{key}b{number}", "late", "boundary", parent, attached_to=key))
                nodes.append(own[-1])
        targets = [it.id for it in own if not it.attached_to]
        for node in own + rng.sample(own, len(own) // 2):
            flows.append(
                Flow(f"f{len(flows)}", node.id, rng.choice(targets), rng.choice(["", "no"]))
            )

    for pool in ("p", "q", "r"):
        nodes.append(Node(pool, pool, "pool", body=pool))
        fill(pool, 1)
    ends = ["outsider", *(it.id for it in nodes if it.parent)]
    messages = [Flow(f"m{number}", *rng.sample(ends, 2)) for number in range(6)]
    return Diagram("tangle", tuple(nodes), tuple(flows), tuple(messages))


def find_boxes(content):
    return {it.element: it.box for it in lay_out(read_diagram(content, "sketch"))[0].shapes}


def find_middle(box):
    return box[1] + box[3] / 2


@pytest.mark.parametrize("seed", range(40))
def test_no_shapes_overlap_and_no_flow_crosses_one_however_nodes_are_joined(seed):
    check_layout(make_tangle(seed))


@pytest.mark.parametrize("seed", range(5))
def test_a_generated_diagram_is_laid_out_cleanly(seed):
    check_layout(generate_diagram(seed, activities=30))


def test_the_handlers_of_successive_activities_share_a_row():
    content = sketch("start > A > B > end; UndoA; UndoB", UndoA=undoes("A"), UndoB=undoes("B"))
    check_layout(read_diagram(content, "sketch"))
    boxes = find_boxes(content)
    assert boxes["UndoA"][1] == boxes["UndoB"][1] > boxes["A"][1]


def test_the_longest_path_is_straight_and_an_outer_branch_goes_beneath_an_inner_one():
    paths = "start > xor1 > A > and1 > B > and2 > xor2 > end; xor1 > Outer > xor2; and1 > C > and2"
    boxes = find_boxes(sketch(paths))
    main = [boxes[key] for key in paths.split(";")[0].split(" > ")]
    assert len({find_middle(box) for box in main}) == 1
    assert all(one[0] + one[2] < other[0] for one, other in pairwise(main))
    assert boxes["B"][1] < boxes["C"][1] < boxes["Outer"][1]


def test_a_called_process_has_its_own_page_and_a_handler_has_a_line_from_its_event():
    content = sketch(
        "start > A > S > K > end; UndoA; Watch; late > end2",
        other_pools={"called": "start5 > X > end5"},
        S=sub("start3 > B > end3"),
        K=call("called"),
        UndoA=undoes("A"),
        Watch=event_sub("alarm > C > end4"),
        alarm=event("start", "signal", "fire"),
        late=boundary("S", "timer"),
    )
    diagram = read_diagram(content, "sketch")
    check_layout(diagram)
    main, called = lay_out(diagram)
    assert (main.element, called.element) == ("main", "called")
    assert {it.element for it in main.shapes if it.is_expanded} == {"S", "Watch"}
    (line,) = [it for it in main.lines if it.element not in {flow.id for flow in diagram.flows}]
    boxes = find_boxes(content)
    assert contains(boxes["on_UndoA"], (*line.points[0], 0, 0))
    assert contains(boxes["UndoA"], (*line.points[-1], 0, 0))


def test_a_path_longer_than_the_recursion_limit_is_laid_out():
    boxes = find_boxes(sketch(" > ".join(f"T{number}" for number in range(1200))))
    assert len({box[0] for box in boxes.values()}) == 1200


def test_the_interchange_diagrams_are_laid_out_cleanly():
    paths = sorted(MIWG.glob("Reference/*.bpmn"))
    if not paths:
        pytest.skip("the interchange group's diagrams are not here")
    for path in paths:
        check_layout(read_diagram(path.read_bytes(), path.stem))
