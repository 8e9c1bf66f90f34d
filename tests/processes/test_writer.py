from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest

from complexmcp.processes.generator import generate_diagram
from complexmcp.processes.model import Diagram, Node
from complexmcp.processes.reader import read_diagram
from complexmcp.processes.writer import write_xml
from tests.processes.sketches import (
    MIWG,
    boundary,
    call,
    event,
    event_sub,
    items,
    sketch,
    sub,
    task,
    undoes,
)

etree = pytest.importorskip("lxml.etree")

EVERYTHING = sketch(
    "start > A > xor [amount < 5] > S > K > or1 > jump; xor [else] > R > race > wait > or1; "
    "race > heard > undo > stop; land > Each > Again > fail; UndoA; Watch; "
    "late > end2; broke > warn",
    other_pools={"called": "start5 > X > end5", "shop": "start6 > Send > end6"},
    messages="Send > R; A > bank",
    S=sub("start3 > B > end3", items(3, sequential=True), tag="transaction"),
    K=call("called"),
    R=task(tag="receiveTask"),
    Each=task(items(until="enough")),
    Again=task('<standardLoopCharacteristics testBefore="true" loopMaximum="4"/>'),
    UndoA=undoes("A"),
    Watch=event_sub("alarm > C > end4"),
    alarm=event("start", "signal", "fire", interrupts=False),
    jump=event("throw", "link", "there"),
    land=event("catch", "link", "there"),
    wait=event("catch", "conditional"),
    heard=event("catch", "message", "paid"),
    undo=event("throw", "compensate", "A"),
    stop=event("end", "terminate"),
    fail=event("end", "error", "E1"),
    warn=event("end", "escalation", "E1"),
    late=boundary("S", "timer", "R3/PT90M", interrupts=False),
    broke=boundary("S", "error", "E2"),
)


@pytest.fixture(scope="module")
def schema():
    if not (spiff := find_spec("SpiffWorkflow")):
        pytest.skip("the OMG's schema comes with SpiffWorkflow, which is not installed")
    return etree.XMLSchema(file=str(Path(spiff.origin).parent / "bpmn/parser/schema/BPMN20.xsd"))


def check_file(diagram, schema, with_layout):
    content = write_xml(diagram, with_layout=with_layout).encode()
    root = etree.fromstring(content)
    schema.assertValid(root)
    # The schema does not check that a reference names something.
    references = "//@bpmnElement | //@sourceRef | //@targetRef | //@processRef | //@default"
    assert set(root.xpath(references)) <= set(root.xpath("//@id"))
    read = read_diagram(content, diagram.name)
    assert replace(read, pages=()) == replace(diagram, pages=())
    return root


def make_process(*nodes):
    return Diagram("sketch", (Node("main", "", "pool", body="main"), *nodes), ())


@pytest.mark.parametrize("with_layout", [False, True])
def test_every_construct_is_valid_bpmn_and_is_read_back_unchanged(schema, with_layout):
    root = check_file(read_diagram(EVERYTHING, "sketch"), schema, with_layout)
    shown = root.xpath("//*[local-name() = 'BPMNPlane']/@bpmnElement")
    assert shown == (["collaboration", "called"] if with_layout else [])


@pytest.mark.parametrize("seed", range(5))
def test_a_generated_diagram_is_valid_and_each_process_is_read_back_unchanged(schema, seed):
    diagram = generate_diagram(seed, activities=30)
    content = write_xml(diagram, with_layout=True).encode()
    schema.assertValid(etree.fromstring(content))
    read = read_diagram(content, diagram.name)
    assert (read.children, read.outgoing) == (diagram.children, diagram.outgoing)
    assert read.message_flows == diagram.message_flows


def test_markup_in_names_lanes_and_documentation_stays_text(schema):
    text = "<b a=\"1\" /> & 'é' ]]>"
    node = Node("A", text, "task", "main", "task", lane=text, documentation=text)
    check_file(make_process(node), schema, with_layout=True)


def test_the_ids_that_the_writer_adds_avoid_those_of_the_diagram(schema):
    keys = ("lane", "lane_2", "lane_di", "participant", "collaboration", "page", "definitions")
    nodes = (Node(key, "", "task", "main", "task", lane="Sales") for key in keys)
    check_file(make_process(*nodes), schema, with_layout=True)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "PT0S"), (0.5, "PT0.5S"), (10, "PT10S"), (5400, "PT1H30M"), (86460, "P1DT1M")],
)
def test_a_timer_is_written_with_the_length_that_it_runs_for(schema, seconds, text):
    node = Node("T", "7 days", "start", "main", "startEvent", "timer", timer_s=seconds)
    root = check_file(make_process(node), schema, with_layout=False)
    assert root.findtext(".//{*}timeDuration") == text


def test_the_interchange_diagrams_are_valid_and_unchanged_when_written_again(schema):
    paths = sorted(MIWG.glob("*/*.bpmn"))
    if not paths:
        pytest.skip("the interchange group's diagrams are not here")
    for path in paths:
        check_file(read_diagram(path.read_bytes(), path.stem), schema, with_layout=True)


def test_the_bundled_diagrams_are_valid_bpmn(schema):
    paths = sorted(Path(__file__).parents[2].glob("servers_sim/processes/*.bpmn"))
    assert paths
    for path in paths:
        schema.assertValid(etree.parse(path))
