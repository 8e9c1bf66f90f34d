"""The agent is told the whole process, as a procedure or as XML, and no outcome."""

import re

import pytest

import complexmcp as cm
from complexmcp.processes.reader import read_diagram
from tests.processes.sketches import boundary, event, items, sketch, sub, task, undoes


@pytest.fixture
def brief(tmp_path):
    def describe(content, seed=0, **keys):
        (path := tmp_path / "sketch.bpmn").write_bytes(content)
        scenario = {"tasks": [{"process": str(path), **keys}]}
        return cm.run(scenario, agent="oracle", seed=seed).task.description

    return describe


def test_steps_are_numbered_in_the_order_of_the_flow_and_not_of_the_file(brief):
    text = brief(sketch("B > end; A > B; start > A"))

    assert '1.2 "A": call a. Go to 1.3.\n1.3 "B": call b. Go to 1.4.' in text


def test_a_parallel_block_names_both_branches_and_its_join(brief):
    text = brief(sketch("start > and1 > A > and2 > end; and1 > B > and2"))

    assert "1.2 Go to 1.3 and 1.4, in parallel." in text
    assert "1.5 Join: wait for all of 1.3, 1.4." in text


def test_a_decision_gives_its_conditions_and_its_default(brief):
    text = brief(sketch("start > xor [amount > 5] > A > end; xor [else] > B > end"))

    assert 'For the path to "A" (if amount > 5), go to 1.3.' in text
    assert 'For the path to "B" (if no condition holds), go to 1.4.' in text


def test_a_sub_process_is_a_part_with_its_items_timer_and_compensation(brief):
    content = sketch(
        "start > S > undo > end; late > end2",
        S=sub("start2 > A > end3; UndoA", items()),
        A=task(),
        UndoA=undoes("A"),
        late=boundary("S", "timer", "PT2H"),
        undo=event("throw", "compensate"),
    )

    text = brief(content)

    assert "carry out part 2. Do it for each item that an update lists, in any order." in text
    assert 'If the timer "late" (after 2 hours) occurs before it is done, it is cancelled.' in text
    assert "its compensation is 2.4." in text
    assert '2.4 Only as compensation: "UndoA": call undoa.' in text


def test_as_xml_the_briefing_holds_a_file_that_reads_as_the_same_process(brief):
    content = sketch("start > xor > A > end; xor > B > end")

    text = brief(content, given_as="xml")

    shown = re.search(r"<(\w+:)?definitions.*definitions>", text, re.S)[0].encode()
    assert {*read_diagram(shown, "").flows} == {*read_diagram(content, "").flows}
    assert "- A: a\n- B: b" in text


@pytest.mark.parametrize("form", ["procedure", "xml"])
def test_seeds_differ_only_in_the_id_of_the_case(brief, form):
    content = sketch("start > A > xor > B > end; xor > C > end")

    texts = {re.sub(r"CASE-\d+", "", brief(content, seed, given_as=form)) for seed in range(6)}

    assert len(texts) == 1
