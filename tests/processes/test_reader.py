"""The reader takes files as other tools write them, and refuses what it cannot run."""

import re
import unicodedata

import pytest

import complexmcp as cm
from complexmcp.processes import reader
from complexmcp.processes.reader import NAMESPACE, read_diagram
from tests.processes.sketches import Element, boundary, event, items, sketch, sub, task, undoes

LINE = sketch("start > A > B > end").decode()


@pytest.fixture
def run(tmp_path):
    """Return a function that has the oracle carry out a file."""

    def run(content, **entry):
        path = tmp_path / "diagram.bpmn"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return cm.run({"tasks": [{"process": str(path), **entry}]}, agent="oracle", seed=1)

    return run


def read(content):
    return read_diagram(content if isinstance(content, bytes) else content.encode(), "diagram")


def list_writes(episode):
    assert episode.metrics.success
    return [call.tool for call in episode.calls if call.traits.writes]


def declare(encoding, text=LINE):
    return f'<?xml version="1.0" encoding="{encoding}"?>\r\n{text}'


@pytest.mark.parametrize(
    ("declared", "written", "name"),
    [
        ("UTF-8", "utf-8-sig", "Prüfen"),
        ("UTF-16", "utf-16", "確認"),
        ("UTF-16", "utf-8", "確認"),
        ("ISO-8859-1", "latin-1", "Prüfen"),
        ("windows-1251", "cp1251", "Проверить"),
        ("Shift_JIS", "shift_jis", "注文を確認"),
        ("ISO-2022-JP", "iso2022_jp", "注文を確認"),
        ("GB2312", "gb2312", "审批"),
        ("EUC-KR", "euc_kr", "승인"),
    ],
)
def test_a_name_is_read_in_the_file_s_encoding(declared, written, name):
    text = declare(declared, LINE.replace('name="A"', f'name="{name}"'))
    assert read(text.encode(written))["A"].name == name


def test_bytes_that_are_not_in_the_declared_encoding_are_refused_with_their_line():
    text = declare("UTF-8", LINE.replace('name="A"', 'name="Prüfen"'))
    with pytest.raises(cm.ScenarioError, match="line 2 is not in utf-8; correct the encoding"):
        read(text.encode("latin-1"))


@pytest.mark.parametrize("encoding", ["no-such", "zlib", "punycode"])
def test_an_encoding_that_is_not_one_for_text_files_is_refused(encoding):
    with pytest.raises(cm.ScenarioError, match=encoding):
        read(declare(encoding))


def test_a_name_has_its_accents_composed_and_its_line_breaks_removed():
    name = unicodedata.normalize("NFD", "Prüfe&#13;&#10;  alles")
    assert read(LINE.replace('name="A"', f'name="{name}"'))["A"].name == "Prüfe alles"


@pytest.mark.parametrize(
    "text",
    [
        re.sub(r"<(/?)", r"<\1b:", LINE).replace("xmlns=", "xmlns:b="),
        LINE.replace(NAMESPACE, "http://schema.omg.org/spec/BPMN/2.0"),
        LINE.replace(f'xmlns="{NAMESPACE}"', ""),
        LINE.replace('Ref="', 'Ref="tns:'),
        re.sub(r' (source|target)Ref="\w+"', "", LINE),
        LINE.replace("</process>", '<x:task xmlns:x="urn:x" id="C"/></process>'),
        LINE.replace("</process>", '<sequenceFlow id="f" sourceRef="x" targetRef="y"/></process>'),
        LINE.replace("<process", '<process id="outer"><process').replace(
            "</process>", "</process>" * 2
        ),
    ],
    ids=["prefix", "draft", "bare", "qname", "no-refs", "extension", "stray-flow", "nested"],
)
def test_other_spellings_give_the_same_flows_and_pool(text):
    diagram, plain = read(text), read(LINE)
    assert (diagram.flows, diagram.flaws) == (plain.flows, ())
    assert [diagram.walk(pool) for pool in diagram.pools] == [plain.walk(plain["main"])]


def test_a_process_and_its_flows_need_no_ids(run):
    text = sketch("start > and1 > A > and2 > C > end; and1 > B > and2").decode()
    bare = re.sub(r'(<process|<sequenceFlow) id="[^"]*"', r"\1", text)
    assert list_writes(run(bare)) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "cannot be read as XML"),
        (LINE[:-5], "cannot be read as XML"),
        ("<html/>", "not BPMN 2.0: its root element is html"),
        (LINE.replace(NAMESPACE, "http://www.omg.org/spec/DMN/20180521/MODEL/"), "not BPMN 2.0"),
        (LINE.replace('id="B"', 'id="A"'), r'"B" \(A\): another element has the same id'),
        (LINE.replace('targetRef="B"', 'targetRef="gone"'), r'flow A-B: .* only task "A" \(A\)'),
        (sketch("A > late > B", late=boundary("B", "timer")), "no flow may lead to timer boundary"),
        (sketch("start > A; U > B", U=undoes("A")), r"\(U\): no flow may leave a compensation"),
    ],
    ids=["empty", "cut", "html", "dmn", "same-id", "dangling", "to-boundary", "from-handler"],
)
def test_a_broken_file_is_refused_with_the_reason(run, text, problem):
    with pytest.raises(cm.ScenarioError, match=problem):
        run(text)


@pytest.mark.parametrize(
    "odd",
    [
        Element("complexGateway"),
        Element("adHocSubProcess", inner='<task id="Y"/>'),
        Element("intermediateCatchEvent", inner="<timerEventDefinition/><signalEventDefinition/>"),
    ],
    ids=lambda odd: odd.tag,
)
def test_an_unsupported_element_bars_only_the_pool_that_it_is_in(run, odd):
    content = sketch("start > A > end", other_pools={"shop": "start2 > X > odd > end2"}, odd=odd)
    with pytest.raises(cm.ScenarioError, match=rf'{odd.tag} "odd" \(odd\): .* not supported'):
        run(content, pool="shop")
    with pytest.warns(UserWarning, match="outside the agent's pool"):
        assert list_writes(run(content, pool="main")) == ["a"]


def test_a_dangling_flow_in_another_pool_is_a_warning(run):
    content = sketch("start > A > B > end", other_pools={"shop": "start2 > X > end2"})
    with pytest.warns(UserWarning, match="sequence flow X-end2"):
        episode = run(content.replace(b'targetRef="end2"', b'targetRef="gone"'))
    assert list_writes(episode) == ["a", "b"]


def test_a_boundary_event_written_inside_its_activity_is_put_beside_it():
    text = sketch("start > S > end; late > B", S=sub("A"), late=boundary("S", "timer")).decode()
    late = re.search("<boundaryEvent.*</boundaryEvent>", text)[0]
    diagram = read(text.replace(late, "").replace("</subProcess>", f"{late}</subProcess>"))
    assert diagram["late"].parent == "main"
    assert [flow.target for flow in diagram.outgoing["late"]] == ["B"]


def test_a_boundary_event_with_no_activity_never_occurs(run):
    late = boundary("gone", "timer")
    with pytest.warns(UserWarning, match="attached to no activity|no flow leads to it"):
        assert list_writes(run(sketch("start > A > end; late > B", late=late))) == ["a"]
    with pytest.raises(cm.ScenarioError, match=r"\(late\): it is attached to no activity"):
        run(sketch("A > C; late > B", late=late))


def test_a_trigger_that_is_both_held_and_referred_to_counts_once():
    inner = '<signalEventDefinition id="d"/><eventDefinitionRef>d</eventDefinitionRef>'
    diagram = read(sketch("start > A > say", say=Element("endEvent", inner=inner)))
    assert (diagram["say"].trigger, diagram.flaws) == ("signal", ())


def test_a_misnamed_link_is_followed_only_if_one_catch_event_can_be_meant(run):
    links = {"go": event("throw", "link", "x"), "on": event("catch", "link", "y")}
    assert list_writes(run(sketch("start > A > go; on > B > end", **links))) == ["a", "b"]
    with pytest.raises(cm.ScenarioError, match=r"\(go\): no catch event"):
        run(sketch("start > A > go; on > B; on2 > C", **links, on2=event("catch", "link", "z")))


def test_every_activity_gets_a_tool_of_its_own_whatever_its_name(run):
    names = ["確認", "承認", "", "", "Check", "check", "2nd check", "process wait", "x" * 90]
    text = sketch(" > ".join(f"T{number}" for number in range(len(names)))).decode()
    episode = run(re.sub(r'name="T(\d)"', lambda found: f'name="{names[int(found[1])]}"', text))
    tools = list_writes(episode)
    assert len({*tools} - {"process_wait"}) == len(names)
    assert all(re.fullmatch("[a-z][a-z0-9_]{0,63}", tool) for tool in tools)


def test_a_tool_s_description_gives_its_activity_s_own_name(tmp_path):
    (path := tmp_path / "p.bpmn").write_bytes(LINE.replace('name="A"', 'name="確認"').encode())

    class Finder(cm.AgentUnderTest):
        async def solve_task(self, task_description):
            case = re.search(r"CASE-\d+", task_description)[0]
            for name in ("確認", "B"):
                [tool] = [it for it in self.tools.list_tools() if f'"{name}"' in it.description]
                await self.tools.call(tool.name, {"case_id": case})
            return cm.TaskSolution()

    assert cm.run({"tasks": [{"process": str(path)}]}, agent=Finder).metrics.success


@pytest.mark.parametrize(
    ("text", "name", "seconds"),
    [("PT90M", "", 5400), ("R3/P1D", "", 86400), ("${due}", "2 weeks", 1209600), ("?", "", 3600)],
)
def test_a_timer_s_length_comes_from_its_text_or_else_its_name(text, name, seconds):
    content = sketch("start > wait > A", wait=event("catch", "timer", text)).decode()
    assert read(content.replace('name="wait"', f'name="{name}"'))["wait"].timer_s == seconds


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "shift_jis"])
@pytest.mark.parametrize(
    "doctype",
    ['[<!ENTITY x "text">]', '[<!ENTITY x SYSTEM "{file}">]', 'SYSTEM "{file}"'],
    ids=["entity", "external-entity", "external-dtd"],
)
def test_entities_are_not_expanded_and_no_other_file_is_read(tmp_path, doctype, encoding):
    (other := tmp_path / "other.dtd").write_text('<!ENTITY x "text">')
    body = LINE.replace("<incoming>", "<documentation>&x;</documentation><incoming>", 1)
    text = f"<!DOCTYPE definitions {doctype.format(file=other.as_uri())}>{body}"
    with pytest.raises(cm.ScenarioError, match="entities are not expanded"):
        read(declare(encoding, text).encode(encoding))


def test_an_import_is_not_followed(run, tmp_path):
    (other := tmp_path / "other.bpmn").write_text(LINE.replace('"main"', '"other"'))
    caller = Element("callActivity", 'calledElement="other"', root=f'<import location="{other}"/>')
    assert list_writes(run(sketch("start > C > end", C=caller))) == ["c"]


def test_conditions_and_scripts_are_never_run(run, tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    script = Element("scriptTask", 'scriptFormat="python"', f"<script>{code}</script>")
    episode = run(sketch(f"start > S > xor [{code}] > A; xor [else] > B", S=script))
    assert list_writes(episode) in (["s", "a"], ["s", "b"])
    assert not (tmp_path / "ran").exists()


def fill(xml):
    return f'<definitions xmlns="{NAMESPACE}"><process id="p">{xml}</process></definitions>'


def nest(depth):
    opening = "".join(f'<subProcess id="s{number}">' for number in range(depth))
    return fill(f'{opening}<task id="t"/>{"</subProcess>" * depth}')


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: LINE + " " * reader.MAX_BYTES, "larger than 10,000,000 bytes"),
        (lambda: fill("<a/>" * reader.MAX_TAGS), "more than 400,000 XML tags"),
        (lambda: fill("<messageFlow/>" * 3001), "more than 3,000 nodes and flows"),
        (lambda: fill("<task/>" * 3001), "more than 3,000 nodes and flows"),
        (lambda: nest(2000), "s19: sub-processes are nested more than 20 deep"),
        (lambda: sketch("A", A=task(items(21))), "more than 20 instances"),
        (lambda: sketch("t > A", t=event("catch", "timer", "P11Y")), "ten years"),
        (lambda: sketch("A", A=task(items(10**12))), "more than 20 instances"),
        (lambda: sketch("t > A", t=event("catch", "timer", "P99999999999Y")), "ten years"),
        (lambda: sketch("t > A", t=event("catch", "timer", "P9999999Y")), "ten years"),
    ],
)
def test_a_file_past_a_limit_is_refused(make, problem):
    with pytest.raises(cm.ScenarioError, match=problem):
        read(make())


def test_deep_xml_that_is_not_a_process_is_passed_over():
    assert [*read(fill(f'<task id="t">{"<a>" * 5000}{"</a>" * 5000}</task>')).by_id] == ["p", "t"]


def test_tokens_that_pile_up_are_refused_before_the_limit_on_moves(run):
    paths = "start > A > and1 > A; and1 > and2 > stop; never > and2"
    with pytest.raises(cm.ScenarioError, match=r"still going after \d\d?,\d{3} moves"):
        run(sketch(paths, stop=event("end", "terminate")))
