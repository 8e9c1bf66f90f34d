"""These are the rules that SpiffWorkflow lacks or gets wrong, and the diagrams that are refused."""

import random
from collections import Counter

import pytest

from complexmcp.core.errors import ScenarioError
from complexmcp.processes.model import Binding, ProcessCase, ProcessData
from complexmcp.processes.reader import read_diagram
from complexmcp.processes.run import ProcessRun, ProcessStep
from complexmcp.processes.soundness import check_soundness, choose_pool
from tests.processes.sketches import (
    LOOP,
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

SEEDS = range(15)
HOUR_MS = 3_600_000
COMPENSATE = event("throw", "compensate")


class Case:
    """A case is played by hand. Work is written as `A`, or as `A:2` for an item."""

    def __init__(self, content, seed=0, *, aim="", data=None, bindings=None):
        case = ProcessCase("C", str(seed), data or {})
        process = ProcessData(read_diagram(content, "x"), "main", (case,), bindings=bindings or {})
        self.run = ProcessRun(process, aim=aim)
        self.case = self.run.cases["C"]
        self.engine = self.case.engine

    @property
    def due(self):
        return sorted(f"{it.node.id}:{it.item}".rstrip(":") for it in self.engine.list_work())

    def do(self, names, **fields):
        """Do these in turn, and return what is then due."""
        for activity, _, item in (name.partition(":") for name in names.split()):
            fields |= {"step_id": f"STEP-{len(self.run.steps) + 1}", "at_ms": self.run.now_ms}
            self.run.take(ProcessStep(case_id="C", activity=activity, item=item, **fields))
        return self.due

    def wait(self):
        """Wait until something is due, and return that."""
        while not self.due and self.run.next_ms is not None:
            self.run.advance(self.run.next_ms)
        return self.due

    def finish(self, pick=min):
        """Play to a proper end, and return how often each activity was done."""
        while self.wait():
            self.do(pick(self.due))
            assert len(self.run.steps) < 100
        assert not self.engine.root.is_live
        assert not self.engine.deadlock
        return Counter(step.activity for step in self.run.steps)

    def told(self, kind):
        return [update for update in self.run.updates if update.kind == kind]


def quiet(content):
    """Return a case in which the seed raises no event of its own."""
    return Case(content, aim="main")


def check(content):
    diagram = read_diagram(content, "x")
    return check_soundness(diagram, choose_pool(diagram, None))


def handlers(names):
    return {f"Un{name}": undoes(name) for name in names}


# Joins.


def test_an_inclusive_join_waits_for_a_token_inside_a_nested_one():
    paths = "start > and > or3 > A > or4 > or2 > Z > end; or3 > B > or4; and > C > or2"
    case = Case(sketch(paths))
    inner = [name for name in case.due if name != "C"]
    assert case.do("C") == inner
    assert case.do(" ".join(inner)) == ["Z"]


@pytest.mark.parametrize("join", ["and2", "or2"])
def test_a_join_in_a_loop_waits_again_in_each_round(join):
    paths = f"start > P > and > A > {join} > xor > end; and > B > {join}; xor > P"
    case = Case(sketch(paths), aim="xor-P")
    assert case.do("P A B") == ["P"]
    assert case.do("P A") == ["B"]


# Compensation.


def test_compensation_reverses_a_sequence_and_frees_parallel_branches():
    paths = "start > A > and > B > C > and2 > undo > Z > end; and > D > and2; UnA; UnB; UnC; UnD"
    case = Case(sketch(paths, undo=COMPENSATE, **handlers("ABCD")))
    assert case.do("A B D C") == ["UnC", "UnD"]
    assert case.do("UnC") == ["UnB", "UnD"]
    assert case.do("UnB") == ["UnD"]
    assert case.do("UnD") == ["UnA"]
    assert case.do("UnA") == ["Z"]
    assert "UnA" in case.engine.path


def test_compensation_keeps_the_order_that_a_signal_imposed():
    paths = "start > and > A > go > and2 > undo > end; and > heard > B > and2; UnA; UnB"
    signals = {"go": event("throw", "signal", "s"), "heard": event("catch", "signal", "s")}
    assert Case(sketch(paths, undo=COMPENSATE, **signals, **handlers("AB"))).do("A B") == ["UnB"]


def test_compensation_enters_a_sub_process_that_has_no_handler():
    inner = sub("start2 > B > C > end2; UnB; UnC")
    paths = "start > A > S > undo > end; UnA"
    case = Case(sketch(paths, S=inner, undo=COMPENSATE, **handlers("ABC")))
    assert [case.do(it) for it in ("A B C", "UnC", "UnB")] == [["UnC"], ["UnB"], ["UnA"]]


def test_a_compensation_event_sub_process_decides_what_is_undone():
    case = Case(
        sketch(
            "start > S > undo > Z > end",
            S=sub("start2 > A > B > end2; UnA; UnB; E"),
            E=event_sub("undoing > N > onlyA > end3"),
            undoing=event("start", "compensate"),
            onlyA=event("throw", "compensate", "A"),
            undo=COMPENSATE,
            **handlers("AB"),
        )
    )
    assert [case.do(it) for it in ("A B", "N", "UnA")] == [["N"], ["UnA"], ["Z"]]


@pytest.mark.parametrize(("sequential", "due"), [(True, ["UnA:2"]), (False, ["UnA:1", "UnA:2"])])
def test_each_item_is_compensated(sequential, due):
    looped = task(items(2, sequential=sequential))
    content = sketch("start > A > undo > end; UnA", A=looped, undo=COMPENSATE, **handlers("A"))
    assert Case(content).do("A:1 A:2") == due


def test_nothing_is_compensated_twice():
    paths = "start > A > undo > again > end; UnA"
    content = sketch(paths, undo=COMPENSATE, again=COMPENSATE, **handlers("A"))
    assert Case(content).finish() == {"A": 1, "UnA": 1}


def test_a_cancelled_transaction_undoes_what_was_completed_and_then_leaves():
    inner = "start2 > and > A > B > stop; and > C > end2; UnA; UnC"
    content = sketch(
        "start > T > Z > end; off > H > end",
        T=sub(inner, tag="transaction"),
        stop=event("end", "cancel"),
        off=boundary("T", "cancel"),
        **handlers("AC"),
    )
    case = Case(content)
    assert case.do("A B") == ["UnA"]
    assert case.do("UnA") == ["H"]


# Timers and other events.


def test_a_boundary_timer_cancels_work_at_its_time_and_no_sooner():
    case = quiet(sketch("start > A > end; late > H > end", late=boundary("A", "timer", "PT1H")))
    case.run.advance(HOUR_MS - 1)
    assert case.due == ["A"]
    case.run.advance(HOUR_MS)
    assert case.do("A") == ["H"]
    assert len(case.case.too_late) == 1


def test_a_cycle_fires_as_often_as_it_says_and_stops_with_its_activity():
    tick = boundary("A", "timer", "R3/PT1H", interrupts=False)
    content = sketch("start > A > Z > end; tick > H > end", tick=tick)
    slow, quick = quiet(content), quiet(content)
    slow.run.advance(9 * HOUR_MS)
    assert [it.at_s for it in slow.told("event")] == [3600, 7200, 10800]
    quick.run.advance(HOUR_MS)
    quick.do("A")
    quick.run.advance(9 * HOUR_MS)
    assert quick.due == ["H", "Z"]


@pytest.mark.parametrize("trigger", ["message", "timer", "error"])
def test_work_that_a_drawn_event_interrupts_is_cancelled_and_never_done(trigger):
    paths = "start > S > Z > end; off > H > end"
    case = Case(sketch(paths, S=sub("start2 > A > end2"), off=boundary("S", trigger)), aim="off")
    case.do("A")
    assert case.wait() == ["H"]
    assert [it.kind for it in case.run.updates] == ["started", "in_progress", "event", "cancelled"]


def test_an_interrupting_event_sub_process_replaces_its_scope_which_then_goes_on():
    content = sketch(
        "start > S > Z > end",
        S=sub("start2 > and > A > stop; and > B > end2; E"),
        E=event_sub("failed > H > end3"),
        stop=event("end", "error", "E1"),
        failed=event("start", "error", "E1"),
    )
    case = Case(content)
    assert [case.do("A"), case.do("H")] == [["H"], ["Z"]]


def test_an_error_that_nothing_catches_ends_its_event_sub_processes_too():
    asked = event("start", "message", interrupts=False)
    inner = {"E": event_sub("asked > H > end2"), "stop": event("end", "error")}
    case = Case(sketch("start > A > B > stop; E", asked=asked, **inner), aim="asked")
    assert [case.do("A"), case.do("B")] == [["B", "H"], []]
    assert [it.details["ids"] for it in case.told("cancelled")] == [["H"]]


def test_a_receive_task_behind_a_race_may_be_called_or_not():
    paths = "start > race > R > Z > end; race > late > end"
    case = Case(
        sketch(paths, R=task(tag="receiveTask"), late=event("catch", "timer")), aim="race-R"
    )
    case.do("R")
    assert case.wait() == ["Z"]
    assert not case.case.set_aside


def test_many_steps_that_came_early_are_placed_without_recursion():
    names = [f"T{number}" for number in range(300)]
    case = Case(sketch(" > ".join(["start", *names, "Z"])))
    assert case.do(" ".join(reversed(names))) == ["Z"]


# Other pools.


def test_a_reply_comes_only_after_the_other_pool_has_been_asked_and_has_worked():
    content = sketch(
        "start > and > Ask > end; and > reply > Z > end",
        other_pools={"shop": "asked > pause > Answer > end2"},
        messages="Ask > asked; Answer > reply",
        reply=event("catch", "message"),
        asked=event("start", "message"),
        pause=event("catch", "timer", "PT1H"),
    )
    case = Case(content)
    case.run.advance(5 * HOUR_MS)
    assert case.do("Ask") == []
    assert case.wait() == ["Z"]
    assert 6 * HOUR_MS < case.run.now_ms <= 6 * HOUR_MS + 120_000
    assert {it.element_id for it in case.run.updates} == {"start", "Ask", "reply"}


def test_a_second_message_that_is_sent_at_once_is_kept_for_the_next_wait():
    content = sketch(
        "start > and > K > end; and > got > A > got",
        other_pools={"shop": "start2 > X > and2 > send > end2; and2 > send"},
        messages="send > got",
        send=event("throw", "message"),
        got=event("catch", "message"),
    )
    case = Case(content)
    case.run.advance(HOUR_MS)
    assert [case.do("A"), case.do("A")] == [["A", "K"], ["K"]]


# Decisions.

_BY_AMOUNT = "start > A > xor [amount > 100] > Big > end; xor [else] > Small > end"


def test_drawn_data_is_told_in_place_of_the_outcome():
    seen = set()
    for seed in SEEDS:
        case = Case(sketch(_BY_AMOUNT), seed)
        seen |= {*case.do("A")}
        (told,) = case.told("decision")
        assert case.due == ["Big" if told.details["values"]["amount"] > 100 else "Small"]
    assert seen == {"Big", "Small"}


@pytest.mark.parametrize(("amount", "due"), [(101, ["Big"]), (100, ["Small"])])
def test_real_data_decides_and_nothing_is_told(amount, due):
    case = Case(sketch(_BY_AMOUNT), data={"amount": amount})
    assert (case.do("A"), case.told("decision")) == (due, [])


def test_a_loop_on_a_real_reply_ends_when_the_agent_has_given_up():
    paths = "start > A > xor [job.busy] > A; xor [else] > end"
    case = Case(sketch(paths), bindings={"A": Binding(None, {}, {}, "job")})
    assert case.do("A", result={"busy": True}) == ["A"]
    case.run.skip_to_end()
    assert len(case.case.placements) == 2


def test_draws_do_not_depend_on_the_order_of_work():
    content = sketch(
        "start > and > A > xor1 [n > 5] > B > end; xor1 [else] > C > end; and > L > M > end;"
        "and > D > xor2 [n > 5] > E > end; xor2 [else] > F > end; and > S > end",
        L=task(LOOP),
        M=task(items(4, until="enough")),
        S=sub("start2 > G > xor3 > G; xor3 > end2", items()),
    )
    for seed in SEEDS:
        done = Case(content, seed).finish(min)
        assert done == Case(content, seed).finish(max)
        assert done == Case(content, seed).finish(random.Random(seed).choice)
        assert done["B"] == done["E"]


_AROUND = "start > S > Z > end"
_FOR_EVER = sub("start2 > A > B > A")
_MESSAGE, _MINUTE = event("catch", "message"), event("catch", "timer", "PT1M")
LOOPS = {
    "rework": sketch("start > A > xor > A; xor > B > xor2 > A; xor2 > C > D > end"),
    "retry after an error": sketch(
        _AROUND + "; failed > S",
        S=sub("start2 > A > xor > stop; xor > B > C > end2"),
        stop=event("end", "error"),
        failed=boundary("S", "error"),
    ),
    "left only by an error": sketch(
        "start > S > S; failed > end",
        S=sub("start2 > A > xor > end2; xor > B > stop"),
        stop=event("end", "error"),
        failed=boundary("S", "error"),
    ),
    "left by a timer on a task": sketch("start > A > B > A; off > end", off=boundary("B", "timer")),
    **{
        f"ended by a {trigger} further out": sketch(
            _AROUND + "; off > end", S=sub("start3 > T"), T=_FOR_EVER, off=boundary("S", trigger)
        )
        for trigger in ("timer", "message")
    },
    "terminated after a timer": sketch(
        "start > and > A > B > A; and > pause > stop", pause=_MINUTE, stop=event("end", "terminate")
    ),
    "reminders to a pool that never answers": sketch(
        "start > race > late > A > race; race > got > Z > end",
        other_pools={"shop": "start2 > X > xor > end2; xor > Y > end2"},
        messages="Y > got",
        late=_MINUTE,
        got=_MESSAGE,
    ),
    "another pool that never ends": sketch(
        "start > A > year > B > C > end",
        other_pools={"shop": "start2 > X > X"},
        year=event("catch", "timer", "P365D"),
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_is_accepted_and_always_ends(name):
    assert check(LOOPS[name]) == []
    for seed in SEEDS:
        assert Case(LOOPS[name], seed).finish()


# Refusals.

_NESTED = {f"S{n}": sub(f"start{n} > S{n + 1}", items(20)) for n in range(5)}
_CHOICES = "".join(f"xor{n} > T{n} > xor{n + 1}; xor{n} > xor{n + 1};" for n in range(100))
_BRANCHES = "".join(f"xor > T{n} > end;" for n in range(600))
_DEADLOCK = r'gateway "and" \(and\).*deadlocks'
REFUSALS = {
    "a choice into a join": (sketch("start > xor > A > and > end; xor > B > and"), _DEADLOCK),
    "a loop into a join": (sketch("start > and > A > xor > end; xor > and"), _DEADLOCK),
    "after many choices": (
        sketch(f"start > xor0; {_CHOICES} xor100 > end; xor100 > and; X > and"),
        _DEADLOCK,
    ),
    "among many branches": (sketch(f"start > xor > and; X > and; {_BRANCHES}"), _DEADLOCK),
    "no way out": (sketch("start > xor > end; xor > A > B > A"), r'"A" \(A\).*no way out'),
    "a way out that leaves a token behind": (
        sketch("start > A > and > A; and > end"),
        r'"\w+" \(\w+\).*cannot end',
    ),
    "recursion": (
        sketch("start > S", S=call("p"), T=call("p"), other_pools={"p": "start2 > A > T"}),
        r'"T" \(T\).*calls itself',
    ),
    "millions of items": (sketch("start > S0", **_NESTED), r'"\w+" \(\w+\).*still going'),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_diagram_that_cannot_end_is_refused_with_the_element(name, monkeypatch):
    monkeypatch.setattr("complexmcp.processes.engine.MAX_MOVES", 10_000)
    content, message = REFUSALS[name]
    with pytest.raises(ScenarioError, match=message):
        check(content)


def test_a_deadlock_that_only_a_boundary_event_causes_is_a_warning():
    paths = "start > and1 > A > and > end; and1 > B > and; off > end"
    (warning,) = check(sketch(paths, off=boundary("A", "message")))
    assert '"and" (and)' in warning
