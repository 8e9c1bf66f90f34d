"""After every step of a random legal order, SpiffWorkflow has the same activities due as we do."""

from contextlib import suppress

import pytest

from complexmcp.processes.constructs import CONSTRUCTS
from complexmcp.processes.generator import generate_diagram
from complexmcp.processes.writer import write_xml
from tests.processes.sketches import (
    LOOP,
    MIWG,
    boundary,
    call,
    event,
    event_sub,
    items,
    sketch,
    sub,
    task,
)
from tests.processes.spiff import Comparison, JoinedEarly

_TWO = "start2 > and1 > B > and2 > end2; and1 > C > and2"
_AROUND = "start > A > S > Z > end"


def _ending_in(trigger, code="", **more):
    """Return a process in whose sub-process one of two branches may reach such an end event."""
    inner = "start2 > and1 > B > xor > stop; xor > end2; and1 > C > D > end3"
    paths = _AROUND + "; caught > H > end4" * bool(more)
    return sketch(paths, S=sub(inner), stop=event("end", trigger, code), **more)


SKETCHES = {
    "exclusive": sketch("start > A > xor > B > xor2 > end; xor > C > xor2; xor [else] > xor2"),
    "data": sketch("start > xor [n > 5] > A > end; xor [n < 5] > B > end; xor [else] > C > end"),
    "parallel": sketch("start > and1 > A > B > and2 > Z > end; and1 > C > and2; and1 > D > end2"),
    "fork with no gateway": sketch("start > A > B > Z > end; A > C > Z"),
    "inclusive": sketch("start > or1 > A > B > or2 > Z > end; or1 > C > or2; or1 [else] > D > or2"),
    "inclusive on data": sketch("start > or1 [a] > A > or2 > Z > end; or1 [b] > B > or2"),
    "nested inclusive": sketch(
        "start > or1 > or3 > A > or4 > D > or2 > Z > end; or3 > B > or4; or1 > C > or2"
    ),
    "inclusive join of a fork": sketch("start > and > A > or > Z > end; and > B > C > or"),
    "inclusive join that a token avoids": sketch(
        "start > and > A > or > Z > end; and > B > xor > C > or; xor > D > end2"
    ),
    "inclusive join in a loop": sketch(
        "start > P > or1 > A > or2 > Z > xor > end; or1 > B > or2; xor > P"
    ),
    "inclusive join after a sub-process": sketch(
        "start > or1 > S > or2 > Z > end; or1 > A > or2", S=sub(_TWO)
    ),
    "inclusive join after a boundary event": sketch(
        "start > and > A > or > Z > end; and > B > or; late > C > or", late=boundary("B", "timer")
    ),
    "parallel join in a loop": sketch(
        "start > P > and1 > A > and2 > xor > end; and1 > B > and2; xor > P"
    ),
    "race": sketch(
        "start > race > paid > A > end; race > late > B > end; race > R > C > end",
        paid=event("catch", "message", "paid"),
        late=event("catch", "timer"),
        R=task(tag="receiveTask"),
    ),
    "standard loop": sketch(_AROUND, S=task(LOOP)),
    "loop that tests first": sketch(_AROUND, S=task(LOOP.replace("/", ' testBefore="true"/'))),
    "looping sub-process": sketch(_AROUND, S=sub(_TWO, LOOP)),
    "parallel items": sketch(_AROUND, S=sub(_TWO, items())),
    "sequential items": sketch(_AROUND, S=sub(_TWO, items(sequential=True))),
    "nested items": sketch(_AROUND, S=sub(_TWO, items(2)), B=task(items())),
    "completion condition": sketch(_AROUND, S=task(items(4, until="enough"))),
    "sequential completion": sketch(_AROUND, S=task(items(4, sequential=True, until="enough"))),
    "call activity": sketch(
        "start > and > S > T > end; and > A > end",
        S=call("called"),
        T=call("called"),
        other_pools={"called": _TWO},
    ),
    "several starts": sketch(
        "mail > A > Z > end; monday > B > Z",
        mail=event("start", "message", "mail"),
        monday=event("start", "timer"),
    ),
    **{
        f"{trigger} boundary, interrupts={interrupts}": sketch(
            _AROUND + "; outer > H > end3; inner > I > end4",
            S=sub(_TWO),
            outer=boundary("S", trigger, interrupts=interrupts),
            inner=boundary("A", trigger, interrupts=interrupts),
        )
        for trigger in ("timer", "message")
        for interrupts in (True, False)
    },
    "boundary on items": sketch(
        _AROUND + "; late > H > end3", S=task(items(3)), late=boundary("S", "timer")
    ),
    "event sub-process": sketch(
        _AROUND + "; E",
        E=event_sub("asked > H > end2"),
        asked=event("start", "message", "asked", interrupts=False),
    ),
    "error": _ending_in("error", "E1", caught=boundary("S", "error", "E1")),
    "any error": _ending_in("error", "E1", caught=boundary("S", "error")),
    "error through two scopes": sketch(
        _AROUND + "; caught > H > end4",
        S=sub("start3 > and > T > Y > end3; and > X > end3"),
        T=sub("start2 > B > xor > stop; xor > end2"),
        stop=event("end", "error", "E1"),
        caught=boundary("S", "error", "E1"),
    ),
    "escalation": _ending_in("escalation", "up", caught=boundary("S", "escalation", "up")),
    "escalation that does not interrupt": _ending_in(
        "escalation", "up", caught=boundary("S", "escalation", "up", interrupts=False)
    ),
    "terminate in a sub-process": _ending_in("terminate"),
    "terminate": sketch(
        "start > and > A > stop; and > S > end", S=sub(_TWO), stop=event("end", "terminate")
    ),
    "link": sketch(
        "start > A > out; back > B > end",
        out=event("throw", "link", "L"),
        back=event("catch", "link", "L"),
    ),
    "signal to two catches": sketch(
        "start > and > A > go > B > end; and > one > C > end; and > two > D > end",
        go=event("throw", "signal", "go"),
        one=event("catch", "signal", "go"),
        two=event("catch", "signal", "go"),
    ),
    "signal to a boundary": sketch(
        "start > and > A > go > end; and > B > end; heard > C > end",
        go=event("throw", "signal", "go"),
        heard=boundary("B", "signal", "go"),
    ),
}


def _count_agreed_steps(content, seeds):
    """Return the steps of the runs that were compared to their end."""
    comparison, steps = Comparison(content), 0
    for seed in seeds:
        with suppress(JoinedEarly):
            steps += comparison.run(seed)
    return steps


@pytest.mark.parametrize("name", SKETCHES)
def test_spiff_agrees_on_each_construct(name):
    assert _count_agreed_steps(SKETCHES[name], range(4))


def test_spiff_agrees_on_generated_diagrams():
    # Spiff raises an error at some multi-instance activities that follow an event.
    left_out = ("compensation", "event_subprocess", "multi_instance")
    constructs = [each for each in CONSTRUCTS if each not in left_out]
    diagrams = (generate_diagram(seed, constructs=constructs) for seed in range(8))
    files = (write_xml(diagram, with_layout=False).encode() for diagram in diagrams)
    assert sum(_count_agreed_steps(content, [0]) for content in files) > 8


@pytest.mark.skipif(not MIWG.is_dir(), reason="the MIWG reference diagrams are not here")
@pytest.mark.parametrize("name", ["A.3.0", "A.4.0", "B.1.0", "C.1.0", "C.2.0", "C.4.0", "C.5.0"])
def test_spiff_agrees_on_reference_diagrams(name):
    assert _count_agreed_steps((MIWG / f"Reference/{name}.bpmn").read_bytes(), range(2))
