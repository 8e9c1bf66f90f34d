"""The generator draws a process from a seed.

A process is a sequence of blocks, whose branches are sequences in turn. A token enters a block at
one node and leaves it at one node, so every diagram is sound. A case is short, because nothing that
repeats lies within something else that does: no task is due more than three times.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

from complexmcp.core.rng import Rng
from complexmcp.processes.constructs import CONSTRUCTS
from complexmcp.processes.model import Diagram, Flow, Kind, Loop, Node, Trigger
from complexmcp.processes.vocabulary import DEPARTMENTS, DURATIONS_S, LEVELS, PARTNERS, Vocabulary

T = TypeVar("T")

_TASK_TAGS = ("task", "userTask", "userTask", "serviceTask", "manualTask", "businessRuleTask")
_TAGS: dict[Kind, str] = {
    "subprocess": "subProcess",
    "exclusive": "exclusiveGateway",
    "parallel": "parallelGateway",
    "inclusive": "inclusiveGateway",
    "event_based": "eventBasedGateway",
    "start": "startEvent",
    "end": "endEvent",
    "catch": "intermediateCatchEvent",
    "throw": "intermediateThrowEvent",
    "boundary": "boundaryEvent",
}
_CAUGHT: tuple[Trigger, ...] = ("message", "timer", "signal", "conditional")


def generate_diagram(
    seed: int, *, activities: int = 12, depth: int = 3, constructs: Collection[str] = CONSTRUCTS
) -> Diagram:
    """Return a sound diagram with exactly this many tasks, in blocks nested at most `depth` deep.

    Each of `constructs` is used once, where there is room, before any is used again. A construct
    brings what it cannot do without, such as the gateway at which an error is decided. The
    process to carry out is the first pool.
    """
    return _Generator(Rng("process", seed), activities, constructs).generate(depth)


class _Place(NamedTuple):
    """A place is where a block goes."""

    parent: str
    depth: int
    """How many more blocks may nest here."""
    repeats: bool = False
    is_last: bool = True
    """True if the end of the process or sub-process comes next."""


class _Label(NamedTuple):
    """A label holds what a flow out of a gateway says."""

    name: str = ""
    condition: str | None = None
    is_default: bool = False


class _Block(NamedTuple):
    """A block is a part of a process, with the nodes by which a token enters and leaves it."""

    first: str
    last: str
    exit: _Label = _Label()
    """The label of the flow that will leave it."""


class _Generator:
    """The generator builds one diagram. A method that takes a `size` adds that many tasks."""

    def __init__(self, rng: Rng, activities: int, constructs: Collection[str]) -> None:
        self._rng = rng
        self._activities = activities
        self._words = Vocabulary(rng, activities)
        self._constructs = [name for name in CONSTRUCTS if name in constructs]
        self._unused = [*self._constructs]
        self._triggers = [trigger for trigger in _CAUGHT if trigger in constructs]
        self._partners = self._shuffle(PARTNERS)[:2]
        self._ids: set[str] = set()
        self._nodes: dict[str, Node] = {}
        self._flows: list[Flow] = []
        self._messages: list[Flow] = []
        self._main = self._add_process(self._words.business)

    def generate(self, depth: int) -> Diagram:
        place = _Place(self._main, depth)
        self._enclose(place, self._sequence(self._activities, place))
        # The order of the elements must not give away the order of the work.
        nodes, flows = self._shuffle([*self._nodes.values()]), self._shuffle(self._flows)
        nodes.sort(key=lambda node: node.id != self._main)
        mixed = Diagram("", tuple(nodes), ())

        def list_nested(parent: str) -> Iterator[Node]:
            for node in mixed.children[parent]:
                yield node
                yield from list_nested(node.id)

        messages = tuple(self._shuffle(self._messages))
        return Diagram(self._words.business, tuple(list_nested("")), tuple(flows), messages)

    # Sequences, and the choice of what goes in them.

    def _sequence(self, size: int, place: _Place) -> _Block:
        sizes = [1] if size > 2 else []
        while left := size - sum(sizes):
            is_block = place.depth and (len(sizes) < 2 or self._rng.chance(0.7))
            wanted = self._rng.between(place.depth + 1, 3 * place.depth + 2) if is_block else 1
            sizes.append(min(left, wanted))
        *others, last = self._shuffle(sizes)
        places = [*((it, place._replace(is_last=False)) for it in others), (last, place)]
        # They are built in any order, or the unused constructs would always come first.
        built = {n: self._draw_block(*places[n]) for n in self._shuffle(range(len(places)))}
        return self._chain(*(built[n] for n in range(len(places))))

    def _draw_block(self, size: int, place: _Place) -> _Block:
        if size == 1:
            return self._draw_step(place)
        fitting = [name for name, (_, least) in _BLOCKS.items() if size >= least]
        if not (name := self._pick_construct(fitting, place)):
            return self._sequence(size, place._replace(depth=0))
        inner = place._replace(depth=place.depth - 1, is_last=place.is_last and name == "terminate")
        return _BLOCKS[name][0](self, size, inner)

    def _draw_step(self, place: _Place) -> _Block:
        """Add one task, which may repeat, or have an event beside it."""
        is_plain = self._rng.chance(0.4 if any(it in _STEPS for it in self._unused) else 0.8)
        name = None if is_plain else self._pick_construct(_STEPS, place)
        return _STEPS[name](self, place) if name else self._task(place)

    def _pick_construct(self, names: Collection[str], place: _Place) -> str | None:
        barred = ["loop", "multi_instance", "signal", "pool"] if place.repeats else []
        barred += ["pool"] if place.parent != self._main or not self._partners else []
        allowed = [it for it in self._constructs if it in names and it not in barred]
        if unused := [it for it in allowed if it in self._unused]:
            self._unused.remove(name := self._rng.pick(unused))
            return name
        return self._rng.pick(allowed) if allowed else None

    # Steps, which have one task.

    def _task(self, place: _Place, name: str = "", **fields: Any) -> _Block:
        fields = {"tag": self._rng.pick(_TASK_TAGS)} | fields
        return self._add("task", place, name or self._words.name("task"), **fields)

    def _wait(self, place: _Place, trigger: Trigger) -> _Block:
        return self._chain(self._event("catch", place, trigger), self._task(place))

    def _message(self, place: _Place) -> _Block:
        if self._rng.chance(0.4):
            return self._wait(place, "message")
        if self._rng.chance(0.4):
            return self._chain(self._task(place), self._event("throw", place, "message"))
        name = self._words.name("receive")
        return self._task(place, name, tag="receiveTask", trigger="message", code=name)

    def _link(self, place: _Place) -> _Block:
        name = self._words.name("link")
        throw = self._add("throw", place, f"To {name.lower()}", trigger="link", code=name)
        catch = self._add("catch", place, name, trigger="link", code=name)
        return self._chain(_Block(throw.first, catch.last), self._task(place))

    def _looping_task(self, place: _Place) -> _Block:
        loop = Loop("standard", self._rng.between(2, 3), tests_first=self._rng.chance(0.3))
        return self._task(place, loop=loop)

    def _task_for_items(self, place: _Place) -> _Block:
        return self._task(place, loop=self._draw_items())

    def _exchange(self, place: _Place) -> _Block:
        """Send a request to another pool, and wait for its answer. That pool has only events."""
        send = self._task(place, self._words.name("send"), tag="sendTask")
        answer = self._event("catch", place, "message")
        partner = _Place(self._add_process(self._partners.pop()), 0)
        start = self._event("start", partner, "message")
        code = self._nodes[answer.first].code
        end = self._add("end", partner, "Answer sent", trigger="message", code=code)
        self._chain(start, end)
        for source, target in ((send, start), (end, answer)):
            self._messages.append(Flow(self._draw_id("Flow"), source.last, target.first))
        return self._chain(send, answer)

    # Gateways.

    def _exclusive(self, size: int, place: _Place) -> _Block:
        branches: list[_Block | None] = [*self._branches(size, place, self._rng.between(1, 3))]
        branches += [None] if len(branches) == 1 else []
        return self._fork("exclusive", place, branches, *self._draw_question(len(branches)))

    def _parallel(self, size: int, place: _Place) -> _Block:
        return self._fork("parallel", place, self._branches(size, place, self._rng.between(2, 4)))

    def _inclusive(self, size: int, place: _Place) -> _Block:
        branches = self._branches(size, place, self._rng.between(2, 3))
        topic, has_data = self._words.name("needs"), self._rng.chance(0.5)
        labels = [
            _Label(name, f"{_to_variable(topic)}.{name} == true" if has_data else None)
            for name in self._rng.sample(DEPARTMENTS, len(branches))
        ]
        if has_data and len(branches) > 2:
            labels[0] = _Label("none of these", is_default=True)
        return self._fork("inclusive", place, branches, f"Which {topic.lower()}?", labels)

    def _event_based(self, size: int, place: _Place) -> _Block:
        others: list[Trigger] = [it for it in self._triggers if it != "timer"] or ["message"]
        triggers: list[Trigger] = ["timer", "message", self._rng.pick(others)]
        branches = [
            self._chain(self._event("catch", place, trigger), branch)
            for trigger, branch in zip(
                triggers, self._branches(size, place, self._rng.between(2, 3)), strict=False
            )
        ]
        return self._fork("event_based", place, branches)

    def _loop(self, size: int, place: _Place) -> _Block:
        place = place._replace(repeats=True)
        body, *rework = self._branches(size, place, self._rng.between(1, 2))
        question, (onward, back) = self._draw_question(2)
        merge, split = self._add("exclusive", place), self._add("exclusive", place, question)
        self._chain(split._replace(exit=back), *rework, merge)
        return self._chain(merge, body, split._replace(exit=onward))

    def _signal(self, size: int, place: _Place) -> _Block:
        """Have one branch wait for another's signal. It waits from the start, so it misses none."""
        before, after, *rest = self._branches(size, place, self._rng.between(2, 3))
        throw = self._event("throw", place, "signal")
        code = self._nodes[throw.first].code
        catch = self._add("catch", place, f"On {code.lower()}", trigger="signal", code=code)
        branches = [self._chain(before, throw, *rest), self._chain(catch, after)]
        return self._fork("parallel", place, branches)

    # Sub-processes.

    def _subprocess(self, size: int, place: _Place, **fields: Any) -> _Block:
        activity, inside = self._open(place, **fields)
        self._enclose(inside, self._sequence(size, inside))
        return activity

    def _call_activity(self, size: int, place: _Place) -> _Block:
        name = self._words.name("subprocess")
        inside = place._replace(parent=self._add_process(f"{name} procedure"), is_last=True)
        self._enclose(inside, self._sequence(size, inside))
        return self._add("subprocess", place, name, tag="callActivity", body=inside.parent)

    def _subprocess_for_items(self, size: int, place: _Place) -> _Block:
        return self._subprocess(size, place._replace(repeats=True), loop=self._draw_items())

    def _event_subprocess(self, size: int, place: _Place) -> _Block:
        """Add an event sub-process. One that interrupts gets a sub-process of its own to end."""
        interrupts, aside = self._rng.chance(0.5), self._draw_aside(size)
        if interrupts:
            block, place = self._open(place)
            self._enclose(place, self._sequence(size - aside, place))
        else:
            block = self._sequence(size - aside, place)
        _, inside = self._open(place, is_event_subprocess=True)
        start = self._event("start", inside, self._draw_trigger(), interrupts=interrupts)
        self._chain(start, self._sequence(aside, inside), self._event("end", inside))
        return block

    # Exceptions.

    def _boundary(self, size: int, place: _Place, trigger: Trigger | None = None) -> _Block:
        aside = self._draw_aside(size)
        rest = size - aside
        activity = self._subprocess(rest, place) if rest > 1 else self._task(place)
        interrupts = trigger == "error" or self._rng.chance(0.6)
        trigger = trigger or self._draw_trigger()
        event = self._event(
            "boundary", place, trigger, attached_to=activity.first, interrupts=interrupts
        )
        return self._handle(aside, place, activity, event)

    def _error(self, size: int, place: _Place) -> _Block:
        if size == 2 or self._rng.chance(0.3):
            return self._boundary(size, place, "error")
        return self._raise(size, place, "error", interrupts=True)

    def _escalation(self, size: int, place: _Place) -> _Block:
        return self._raise(size, place, "escalation", interrupts=self._rng.chance(0.4))

    def _raise(self, size: int, place: _Place, trigger: Trigger, *, interrupts: bool) -> _Block:
        """Add a sub-process that may throw an event, which its boundary event catches."""
        aside = self._draw_aside(size)
        activity, inside = self._open(place)
        throw = self._event("end" if interrupts else "throw", inside, trigger)
        self._enclose(inside, self._work_or_throw(size - aside, inside, throw))
        code = self._nodes[throw.first].code
        fields = {"code": code, "attached_to": activity.first, "interrupts": interrupts}
        event = self._add("boundary", place, f"On {code.lower()}", trigger=trigger, **fields)
        return self._handle(aside, place, activity, event)

    def _terminate(self, size: int, place: _Place) -> _Block:
        """Let one of two branches end both. Only a sub-process is ended, unless nothing follows."""
        activity, inside = (None, place) if place.is_last else self._open(place)
        within, aside = inside._replace(is_last=False), self._rng.between(1, size - 1)
        ending = self._work_or_throw(size - aside, within, self._event("end", within, "terminate"))
        block = self._fork("parallel", within, [ending, self._sequence(aside, within)])
        if activity:
            self._enclose(inside, block)
        return activity or block

    def _compensation(self, size: int, place: _Place) -> _Block:
        """Add a sub-process or a transaction whose first tasks may have to be undone."""
        is_transaction = size > 3 and self._rng.chance(0.4)
        activity, inside = self._open(place, tag="transaction" if is_transaction else "subProcess")
        size -= is_transaction
        steps = [self._undoable_task(inside) for _ in range(min((size - 1) // 2, 4))]
        size -= 2 * len(steps)
        if len(steps) > 1 and "parallel" in self._constructs and self._rng.chance(0.4):
            steps[:2] = [self._fork("parallel", inside, steps[:2])]
        throw = self._event("end", inside, "cancel" if is_transaction else "compensate")
        # What follows has no blocks, since the event would undo their compensable tasks too.
        rest = self._work_or_throw(size, inside._replace(depth=0), throw)
        self._enclose(inside, self._chain(*self._shuffle(steps), rest))
        if not is_transaction:
            return activity
        event = self._event("boundary", place, "cancel", attached_to=activity.first)
        return self._handle(1, place, activity, event)

    def _undoable_task(self, place: _Place) -> _Block:
        name, undoing = self._words.name_with_undoing()
        task = self._task(place, name, handler=self._task(place, undoing).first)
        self._add("boundary", place, trigger="compensate", attached_to=task.first)
        return task

    def _work_or_throw(self, size: int, place: _Place, throw: _Block) -> _Block:
        """Add some work, then a decision whether to throw an event, then any other work."""
        place = place._replace(is_last=False)
        before, *after = self._branches(size, place, 2)
        question, (onward, aside) = self._draw_question(2)
        split = self._add("exclusive", place, question)
        self._chain(split._replace(exit=aside), throw)
        if self._nodes[throw.last].kind != "end":
            after.insert(0, self._add("exclusive", place))
            self._chain(throw, after[0])
        return self._chain(before, split._replace(exit=onward), *after)

    def _handle(self, size: int, place: _Place, activity: _Block, event: _Block) -> _Block:
        """Add the work that follows a boundary event. It rejoins the flow if that interrupts."""
        if not self._nodes[event.first].interrupts:
            # In a loop, two tokens can be here at once, and a join would mix them up.
            work = self._sequence(size, place._replace(depth=0))
            self._chain(event, work, self._event("end", place))
            return activity
        merge = self._add("exclusive", place)
        self._chain(event, self._sequence(size, place), merge)
        return self._chain(activity, merge)

    # Draws.

    def _branches(self, size: int, place: _Place, most: int) -> list[_Block]:
        cuts = sorted(self._rng.sample(range(1, size), min(most, size) - 1))
        return [self._sequence(end - start, place) for start, end in pairwise([0, *cuts, size])]

    def _draw_aside(self, size: int) -> int:
        """Return how many of a block's tasks lie on its exception flow."""
        return self._rng.between(1, max(1, size // 3))

    def _draw_trigger(self) -> Trigger:
        return self._rng.pick(self._triggers or ["timer", "message"])

    def _draw_items(self) -> Loop:
        count = self._rng.pick([None, None, 2, 3])
        return Loop("sequential" if self._rng.chance(0.5) else "parallel", count)

    def _draw_question(self, answers: int) -> tuple[str, list[_Label]]:
        """Return an exclusive gateway's name, and labels for two or three flows."""
        has_data = self._rng.chance(0.4)
        if answers == 2 and not has_data:
            return self._words.name("question"), [_Label("yes"), _Label("no")]
        if has_data and self._rng.chance(0.6):
            topic, low = self._words.name("number"), 20 * self._rng.between(1, 25)
            value, high = _to_variable(topic), low * (answers - 1)
            labels = [
                _Label(f"under {low}", f"{value} < {low}"),
                _Label(f"{high} or more", f"{value} >= {high}"),
                _Label(f"{low} to under {high}", f"{value} >= {low} and {value} < {high}"),
            ][:answers]
        else:
            topic = self._words.name("category")
            labels = [
                _Label(level, f'{_to_variable(topic)} == "{level}"' if has_data else None)
                for level in self._rng.sample(LEVELS, answers)
            ]
        if has_data and self._rng.chance(0.4):
            labels[-1] = _Label("otherwise", is_default=True)
        return f"{topic}?", self._shuffle(labels)

    def _draw_id(self, prefix: str) -> str:
        while (key := f"{prefix}_{self._rng.below(16**6):06x}") in self._ids:
            pass
        self._ids.add(key)
        return key

    def _shuffle(self, items: Sequence[T]) -> list[T]:
        return self._rng.sample(items, len(items))

    # Nodes and flows.

    def _add(self, kind: Kind, place: _Place, name: str = "", **fields: Any) -> _Block:
        tag = fields.pop("tag", None) or _TAGS[kind]
        family = next((it for it in ("Gateway", "Event") if tag.endswith(it)), "Activity")
        key = self._draw_id(family)
        self._nodes[key] = Node(key, name, kind, place.parent, tag, **fields)
        return _Block(key, key)

    def _add_process(self, name: str) -> str:
        key = self._draw_id("Process")
        self._nodes[key] = Node(key, name, "pool", body=key)
        return key

    def _event(self, kind: Kind, place: _Place, trigger: Trigger = "none", **fields: Any) -> _Block:
        if trigger == "timer":
            length, seconds = self._rng.pick([*DURATIONS_S.items()])
            name, fields["timer_s"] = f"After {length}", float(seconds)
        else:
            name = self._words.name(trigger)
        code = name if trigger in ("message", "signal", "error", "escalation") else ""
        return self._add(kind, place, name, trigger=trigger, code=code, **fields)

    def _open(self, place: _Place, **fields: Any) -> tuple[_Block, _Place]:
        """Add an empty sub-process. Return it, and the place inside it."""
        key = self._add("subprocess", place, self._words.name("subprocess"), **fields).first
        self._nodes[key] = replace(self._nodes[key], body=key)
        return _Block(key, key), place._replace(parent=key, is_last=True)

    def _enclose(self, place: _Place, block: _Block) -> None:
        self._chain(self._add("start", place, "Start"), block, self._event("end", place))

    def _fork(
        self,
        kind: Kind,
        place: _Place,
        branches: Sequence[_Block | None],
        name: str = "",
        labels: Sequence[_Label] = (),
    ) -> _Block:
        """Put branches between a split and a join. None is a branch with nothing on it."""
        split = self._add(kind, place, name)
        join = self._add("exclusive" if kind == "event_based" else kind, place)
        for branch, label in zip(branches, labels or [_Label()] * len(branches), strict=True):
            self._chain(split._replace(exit=label), *([branch] if branch else []), join)
        return _Block(split.first, join.last)

    def _chain(self, *blocks: _Block) -> _Block:
        for source, target in pairwise(blocks):
            self._flows.append(Flow(self._draw_id("Flow"), source.last, target.first, *source.exit))
        return blocks[-1]._replace(first=blocks[0].first)


def _to_variable(name: str) -> str:
    return name.lower().replace(" ", "_")


_STEPS: dict[str, Callable[[_Generator, _Place], _Block]] = {
    "timer": lambda generator, place: generator._wait(place, "timer"),
    "conditional": lambda generator, place: generator._wait(place, "conditional"),
    "message": _Generator._message,
    "link": _Generator._link,
    "loop": _Generator._looping_task,
    "multi_instance": _Generator._task_for_items,
    "pool": _Generator._exchange,
}
_BLOCKS: dict[str, tuple[Callable[[_Generator, int, _Place], _Block], int]] = {
    "exclusive": (_Generator._exclusive, 2),
    "parallel": (_Generator._parallel, 2),
    "inclusive": (_Generator._inclusive, 2),
    "event_based": (_Generator._event_based, 2),
    "subprocess": (_Generator._subprocess, 2),
    "call_activity": (_Generator._call_activity, 2),
    "loop": (_Generator._loop, 2),
    "multi_instance": (_Generator._subprocess_for_items, 2),
    "signal": (_Generator._signal, 2),
    "error": (_Generator._error, 2),
    "escalation": (_Generator._escalation, 2),
    "terminate": (_Generator._terminate, 2),
    "boundary": (_Generator._boundary, 2),
    "event_subprocess": (_Generator._event_subprocess, 2),
    "compensation": (_Generator._compensation, 3),
}
"""What builds each block, and the fewest tasks that it needs."""
