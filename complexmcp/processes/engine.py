"""The engine moves the tokens of one case through a diagram, by the rules of BPMN 2.0.

Tokens form a tree. A pool's token holds one for each node that is under way in it. An activity's
token holds its boundary events, and one token for each instance. The instance of a task is work
to be done, and the instance of a sub-process holds tokens in turn.

The engine is a function of the case, and of which work is done at which time. So an episode and
its scoring, which replays it, get the same result.
"""

from __future__ import annotations

import heapq
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Literal, NamedTuple, Protocol, TypeAlias

from complexmcp.core.values import Json, canonical
from complexmcp.processes.decisions import Decider
from complexmcp.processes.model import Flow, Node, ProcessCase, ProcessData

UpdateKind: TypeAlias = Literal[
    "started", "done", "in_progress", "decision", "items", "event", "cancelled", "ended"
]
MAX_MOVES = 100_000
_MOST_ROUNDS = 3
_MOST_ITEMS = 3


class Endless(Exception):
    """The case's tokens have moved so often that it cannot be expected to end."""

    def __init__(self, node: Node) -> None:
        super().__init__(f"{node}: the case is still going after {MAX_MOVES:,} moves")


@dataclass(eq=False, slots=True)
class Token:
    """A token is something that is under way."""

    node: Node
    parent: Token | None
    item: str
    """Which instance of a multi-instance activity it is within, such as `2.1`, or ""."""
    past: int
    """The steps that led to it, with one bit for each step's number."""
    role: Literal["moving", "waiting", "activity", "work", "scope"] = "moving"
    flow: str = ""
    """The flow by which it came."""
    is_live: bool = True
    first_past: int = 0
    """What `past` was when it began."""
    children: list[Token] = field(default_factory=list)
    listeners: list[Listener] = field(default_factory=list)
    completed: list[Token] = field(default_factory=list)
    """In a scope, the instances that could be compensated."""
    go_on: Callable[[Token], None] | None = None
    """What happens, in place of leaving by its flows, when all its children have ended."""

    def list_holders(self) -> Iterator[Token]:
        """Yield itself and each token that holds it, from the inside out."""
        token: Token | None = self
        while token:
            yield token
            token = token.parent

    def walk(self) -> Iterator[Token]:
        yield self
        for child in self.children:
            yield from child.walk()


@dataclass(eq=False, slots=True)
class Listener:
    """A listener is an event that a token is ready for."""

    event: Node
    owner: Token
    due_ms: int = 0
    tasks_left: int = 0
    """If it is drawn to occur, how many more tasks are begun within its owner before it does."""


class Cancellation(NamedTuple):
    """A cancellation lists the tokens that an event has ended."""

    cause: Node
    tokens: list[Token]


class Observer(Protocol):
    """An observer is told what happens in the agent's pool."""

    def announce(self, kind: UpdateKind, node: Node, item: str, text: str, **details: Json) -> None:
        """Take note of something that the agent can be told."""

    def offer(self, work: Token) -> None:
        """Take note of work that has become due."""

    def withdraw(self, cancellation: Cancellation) -> None:
        """Take note that an event has cancelled what was under way."""


class Engine:
    """The engine runs one case: the agent's pool, and the other pools, whose work it does."""

    def __init__(
        self, data: ProcessData, case: ProcessCase, observer: Observer, aim: str = ""
    ) -> None:
        self.now_ms = 0
        self.decider = Decider(data, case, aim)
        self.root = Token(data.diagram[data.pool], None, "", 0, "scope")
        self.path: list[str] = []
        """The ids of the flows and nodes that the agent's pool has gone through, in order."""
        self.deadlock: Node | None = None
        """The join at which the case was left waiting, if that is how it ended."""
        self.problem = ""
        """Why the case's real data could not decide a gateway, if that is how it ended."""
        self._data = data
        self._diagram = data.diagram
        self._observer = observer
        self._agenda: deque[tuple[Token, Callable[[Token], None]]] = deque()
        self._timeline: list[tuple[int, int, Token | Listener, Callable[[], None]]] = []
        self._numbers = count()
        self._moves = 0
        self._roots = [self.root]
        self._mail: Counter[str] = Counter()

    # What a driver calls.

    def start(self) -> None:
        self._open(self.root)
        for pool in self._diagram.pools:
            if pool is not self.root.node:
                self._start_partner(pool)
        self._settle()

    @property
    def next_ms(self) -> int | None:
        """Return when something next happens without the agent, or None if nothing will."""
        timeline = self._timeline
        while timeline and not _is_pending(timeline[0][2]):
            heapq.heappop(timeline)
        return timeline[0][0] if timeline and self.root.is_live else None

    def run_next(self) -> None:
        """Move time on to `next_ms`, and let the first thing that is due then happen."""
        self.now_ms, _, _, action = heapq.heappop(self._timeline)
        action()
        self._settle()

    def list_work(self) -> list[Token]:
        return [token for token in self.root.walk() if token.role == "work" and token.is_live]

    def perform(self, work: Token, bit: int, status: int | None = None) -> None:
        """Do work, as the step that has this bit. With a status, its tool has refused it."""
        work.past |= bit
        work.role = "waiting"
        if status:
            self._announce("done", work, f"{self._name(work)} failed with status {status}.")
            self._raise(work, "error", str(status))
        else:
            self._do(work)
        self._settle()

    def catches(self, work: Token, status: int) -> bool:
        """Return whether the process has an error event for a tool's refusal of this work."""
        return self._find_catcher(work, "error", str(status)) is not None

    # The agenda and the timeline.

    def _settle(self) -> None:
        """Move tokens until all are waiting. Then see to it that the case is not left so."""
        if self._moves < 0:  # The observer has done work in the middle of a move.
            return
        moves, self._moves = self._moves, -1
        while self._agenda:
            token, action = self._agenda.popleft()
            if token.is_live:
                action(token)
            if (moves := moves + 1) > MAX_MOVES:
                raise Endless(token.node)
        self._moves = moves
        if not self.root.is_live or self.next_ms is not None or self.list_work():
            return
        waiting = [token for token in self.root.walk() if token.role == "waiting"]
        if awaited := [listener for token in waiting for listener in token.listeners]:
            # No other pool will send what the case waits for, so the simulator does.
            self._arrive_soon(awaited[0])
        else:
            self.deadlock = waiting[0].node
            self._end_pool(self.root)

    def _schedule(self, at_ms: int, subject: Token | Listener, action: Callable[[], None]) -> None:
        heapq.heappush(self._timeline, (at_ms, next(self._numbers), subject, action))

    def _draw_delay_ms(self, node: Node, item: str) -> int:
        return self.decider.visit("delay", node, item)[0].between(5, 120) * 1000

    def _spawn(
        self, node: Node, parent: Token, past: int, action: Callable[[Token], None], flow: str = ""
    ) -> Token:
        token = Token(node, parent, parent.item, past, flow=flow, first_past=past)
        parent.children.append(token)
        self._agenda.append((token, action))
        return token

    def _remove(self, token: Token) -> None:
        """End a token in the ordinary way, and have its parent see what follows from that."""
        token.is_live = False
        if parent := token.parent:
            parent.children.remove(token)
            parent.past |= token.past
            self._agenda.append((parent, self._review))

    def _cancel(self, tokens: Sequence[Token], cause: Node) -> None:
        ended = [each for token in tokens for each in token.walk()]
        if ended and self._is_agents(ended[0]):
            self._observer.withdraw(Cancellation(cause, ended))
        for token in ended:
            token.is_live = False
        for token in list(tokens):
            assert token.parent
            token.parent.children.remove(token)
            self._agenda.append((token.parent, self._review))

    def _review(self, holder: Token) -> None:
        """Go on from a token whose children have all ended, or merge at an inclusive gateway."""
        if holder.children:
            for token in holder.children:
                is_join = token.role == "waiting" and token.node.kind == "inclusive"
                if is_join and not self._awaits_more(token.node, holder):
                    self._merge(token.node, holder)
                    break
        elif holder.go_on:
            holder.go_on(holder)
        elif not holder.parent:
            self._end_pool(holder)
        elif holder.node.is_event_subprocess:
            self._remove(holder)
        else:
            self._complete(holder)

    # Sequence flows and gateways.

    def _enter(self, token: Token) -> None:
        node, scope = token.node, token.parent
        assert scope
        if node.kind in ("task", "subprocess"):
            self._start_activity(token)
        elif node.kind == "parallel":
            token.role = "waiting"
            if len(self._find_arrivals(node, scope)) >= len(self._diagram.incoming[node.id]):
                self._merge(node, scope)
        elif node.kind == "inclusive":
            token.role = "waiting"
            self._agenda.append((scope, self._review))
        elif node.kind == "event_based":
            flows = self._diagram.outgoing[node.id]
            self._await(token, [self._diagram[flow.target] for flow in flows])
        elif node.kind == "catch" and node.trigger not in ("none", "link"):
            self._await(token, [node])
        elif node.kind in ("throw", "end"):
            self._throw(token)
        else:
            self._leave(token)

    def _leave(self, token: Token) -> None:
        assert token.parent
        try:
            flows = self._decide(token)
        except LookupError as problem:
            self.problem = f"{token.node}: {problem}"
            self._end_pool(self.root)
            return
        self._trace(token, token.node.id, *(flow.id for flow in flows))
        for flow in flows:
            self._spawn(self._diagram[flow.target], token.parent, token.past, self._enter, flow.id)
        self._remove(token)

    def _decide(self, token: Token) -> Sequence[Flow]:
        flows, is_stated, values = self.decider.decide(token.node, token.item)
        if is_stated:
            outcome = " and ".join(map(self._diagram.label_flow, flows))
            text = f"At {self._name(token)}, the outcome is {outcome}."
            self._announce("decision", token, text, flows=[flow.id for flow in flows])
        elif values:
            facts = ", ".join(f"{path} is {canonical(value)}" for path, value in values.items())
            self._announce("decision", token, f"At {self._name(token)}, {facts}.", values=values)
        return flows

    def _find_arrivals(self, gateway: Node, scope: Token) -> dict[str, Token]:
        """Return the oldest token that waits on each of a gateway's incoming flows."""
        waiting = (it for it in scope.children if it.node is gateway and it.role == "waiting")
        return {token.flow: token for token in reversed([*waiting])}

    def _awaits_more(self, gateway: Node, scope: Token) -> bool:
        """Return whether a token can reach an empty incoming flow, and no filled one."""
        arrivals, incoming = self._find_arrivals(gateway, scope), self._diagram.incoming[gateway.id]
        filled = {flow.source for flow in incoming if flow.id in arrivals}
        empty = {flow.source for flow in incoming if flow.id not in arrivals}
        for token in scope.children:
            if token.node is gateway:
                if token.role == "moving":
                    return True
                continue
            ahead = self._diagram.find_reachable(token.node.id, avoiding=gateway.id)
            if not ahead.isdisjoint(empty) and ahead.isdisjoint(filled):
                return True
        return False

    def _merge(self, gateway: Node, scope: Token) -> None:
        first, *others = self._find_arrivals(gateway, scope).values()
        for token in others:
            first.past |= token.past
            self._remove(token)
        self._leave(first)

    # Pools, sub-processes and activities.

    def _start_partner(self, pool: Node) -> None:
        """Start another pool now, or whenever a message or a signal reaches its start event."""
        self._roots.append(root := Token(pool, None, "", 0, "scope"))
        starts = [it for it in self._diagram.find_starts(pool) if it.id in self._diagram.senders]
        root.listeners += (Listener(start, root) for start in starts)
        if not starts:
            self._open(root)

    def _open(self, scope: Token, start: Node | None = None) -> None:
        """Put the first tokens into a pool or a sub-process, and listen for its events."""
        scope.role = "scope"
        starts = [start] if start else self._diagram.find_starts(scope.node)
        if scope.parent:
            starts = [each for each in starts if each.trigger == "none"] or starts
        if len(starts) > 1:
            rng, is_free = self.decider.visit("start", scope.node, scope.item)
            starts = [self.decider.pick_event(starts, rng, is_free)]
        elif scope.parent:
            start = start or next(iter(starts), None)
        if not (start and scope.parent) and (starts or not scope.parent):
            subject = self._name(scope) if scope.parent else "The case"
            how = f' at "{self._diagram.labels[starts[0].id]}"' if starts else ""
            self._announce("started", scope, f"{subject} has started{how}.", *starts)
        for node in starts or self._diagram.find_implicit_starts(scope.node):
            self._spawn(node, scope, scope.past, self._enter)
        self._listen(scope, self._diagram.find_event_starts(scope.node))
        self._agenda.append((scope, self._review))

    def _end_pool(self, root: Token) -> None:
        for token in root.walk():
            token.is_live = False
        self._announce("ended", root, "The case has ended.")

    def _start_activity(self, token: Token) -> None:
        token.role, loop = "activity", token.node.loop
        finish = token.go_on or self._leave
        self._listen(token, self._diagram.boundaries[token.node.id])
        if not loop:
            token.go_on = finish
            self._start_instance(token, token.item)
        elif loop.kind == "standard":
            self._repeat(finish, 0, token)
        else:
            rng, _ = self.decider.visit("items", token.node, token.item)
            numbers = range(1, (loop.count or rng.between(1, _MOST_ITEMS)) + 1)
            items = [f"{token.item}.{number}".lstrip(".") for number in numbers]
            text = f"{self._name(token)} has these items: {', '.join(items)}."
            self._announce("items", token, text, items=items)
            self._start_items(finish, items, token)

    def _repeat(self, finish: Callable[[Token], None], rounds: int, activity: Token) -> None:
        """Start the next round of a standard loop, or finish it."""
        loop = activity.node.loop
        assert loop
        again = True
        if rounds or loop.tests_first:
            rng, _ = self.decider.visit("round", activity.node, activity.item)
            most = min(loop.count or _MOST_ROUNDS, _MOST_ROUNDS)
            again = rounds < most and rng.chance(0.5 if rounds else 0.8)
            text = f"{self._name(activity)} is {'' if again else 'not '}to be done"
            self._announce("decision", activity, text + " again" * bool(rounds) + ".", repeat=again)
        if again:
            activity.go_on = partial(self._repeat, finish, rounds + 1)
            self._start_instance(activity, activity.item)
        else:
            finish(activity)

    def _start_items(self, finish: Callable[[Token], None], items: list[str], token: Token) -> None:
        """Start all the items of a multi-instance activity, or the next if it is sequential."""
        assert token.node.loop
        at_once = 1 if token.node.loop.kind == "sequential" else len(items)
        rest = items[at_once:]
        token.go_on = partial(self._start_items, finish, rest) if rest else finish
        for item in items[:at_once]:
            self._start_instance(token, item)

    def _start_instance(self, activity: Token, item: str) -> None:
        is_task = activity.node.kind == "task"
        action = self._offer if is_task else self._open
        self._spawn(activity.node, activity, activity.past, action).item = item

    def _offer(self, work: Token) -> None:
        work.role = "work"
        if self._is_agents(work):
            self._observer.offer(work)
        else:
            done_ms = self.now_ms + self._draw_delay_ms(work.node, work.item)
            self._schedule(done_ms, work, partial(self._do, work))

    def _do(self, work: Token) -> None:
        """Do a task. An event that was drawn to occur now may interrupt it, or hold it up."""
        work.role, due = "waiting", self._count_down(work)
        timers = [each for each in due if each.event.trigger == "timer"]
        others = [each for each in due if each not in timers]
        own = [each for each in others if each.owner is work.parent]
        if timers or work.node.trigger == "message" or any(it.event.interrupts for it in own):
            self._announce("in_progress", work, f"{self._name(work)} has begun, and is not done.")
        for listener in own:
            self._fire(listener, work.past)
        if timers:
            after_ms = max(self.now_ms, *(each.due_ms for each in timers))
            after_ms += self._draw_delay_ms(work.node, work.item)
            self._schedule(after_ms, work, partial(self._finish_task, work))
        elif work.is_live:
            self._finish_task(work)
        for listener in others:
            if listener not in own:
                self._fire(listener, work.past)

    def _count_down(self, work: Token) -> list[Listener]:
        """Return the drawn events that occur as this work is done."""
        if self._data.is_on_catalogue_tool(work.node.id):
            return []  # Its reply could not tell of them.
        drawn = [it for token in work.list_holders() for it in token.listeners if it.tasks_left]
        for listener in drawn:
            listener.tasks_left -= 1
        return [listener for listener in drawn if not listener.tasks_left]

    def _finish_task(self, work: Token) -> None:
        if work.node.trigger == "message":
            self._await(work, [work.node])
        else:
            self._complete(work)

    def _complete(self, instance: Token) -> None:
        """End one instance of an activity in the ordinary way."""
        activity, node = instance.parent, instance.node
        assert activity and activity.parent
        if node.kind == "task":
            self._announce("done", instance, f"{self._name(instance)} is done.")
        if node.handler or instance.completed or self._find_compensation_start(node):
            activity.parent.completed.append(instance)
        self._send(node)
        self._remove(instance)
        has_more = activity.children or isinstance(activity.go_on, partial)
        if node.loop and node.loop.may_end_early and has_more:
            self._test_completion(activity, instance)

    def _test_completion(self, activity: Token, instance: Token) -> None:
        if self.decider.visit("completion", activity.node, instance.item)[0].chance(0.3):
            text = f"The completion condition of {self._name(activity)} holds: no more items."
            self._announce("decision", activity, text, complete=True)
            self._cancel(activity.children, activity.node)
            go_on = activity.go_on
            activity.go_on = go_on.args[0] if isinstance(go_on, partial) else go_on

    # Events that are caught.

    def _await(self, token: Token, events: Sequence[Node]) -> None:
        """Have a token wait for the first of these events."""
        token.role = "waiting"
        listeners = [self._add_listener(token, event) for event in events]
        if posted := next((it for it in listeners if self._mail[it.event.id]), None):
            self._mail[posted.event.id] -= 1
            self._fire(posted, 0)
            return
        rng, is_free = self.decider.visit("await", token.node, token.item)
        first = listeners[events.index(self.decider.pick_event(events, rng, is_free))]
        is_sent_by_a_pool = first.event.id in self._diagram.senders and is_free
        if first.event.trigger != "timer" and not is_sent_by_a_pool:
            self._arrive_soon(first)

    def _arrive_soon(self, listener: Listener) -> None:
        """Have a message, a signal or a condition come, before any timer that it races."""
        delay_ms = self._draw_delay_ms(listener.event, listener.owner.item)
        rivals = (it for token in listener.owner.list_holders() for it in token.listeners)
        left_ms = [it.due_ms - self.now_ms for it in rivals if it.due_ms > self.now_ms]
        at_ms = self.now_ms + min(delay_ms, min(left_ms, default=2 * delay_ms) // 2)
        self._schedule(at_ms, listener, partial(self._fire, listener, 0))

    def _listen(self, owner: Token, events: Sequence[Node]) -> None:
        """Listen for an activity's boundary events, or for a scope's event sub-processes."""
        listeners = [self._add_listener(owner, it) for it in events if it.trigger != "compensate"]
        inside = self._diagram.walk(owner.node) if listeners else []
        drawable = [it.event for it in listeners if self._is_drawn(it.event, owner.node, inside)]
        if not drawable:
            return
        chosen = self.decider.pick_exceptions(owner.node, drawable, owner.item)
        tasks = sum(node.kind == "task" for node in self._diagram.children[owner.node.id])
        for listener in (each for each in listeners if each.event in chosen):
            rng, is_free = self.decider.visit("moment", listener.event, owner.item)
            listener.tasks_left = rng.between(1, min(max(tasks, 1), 3)) if is_free else 1

    def _is_drawn(self, event: Node, holder: Node, inside: Sequence[Node]) -> bool:
        """Return whether the seed may raise an event, since nothing in the process itself does."""
        if event.trigger == "error" and any(
            it.id in self._data.bindings for it in (holder, *inside)
        ):
            return False
        if event.trigger in ("error", "escalation", "cancel"):
            thrown = (it for it in inside if it.kind in ("throw", "end"))
            return not any(
                it.trigger == event.trigger and _catches(event, it.code) for it in thrown
            )
        return event.trigger != "signal" or event.id not in self._diagram.senders

    def _add_listener(self, owner: Token, event: Node) -> Listener:
        owner.listeners.append(listener := Listener(event, owner))
        if event.trigger == "timer":
            period_ms = round(event.timer_s * 1000)
            listener.due_ms = self.now_ms + period_ms
            for n in range(1 if event.interrupts else event.repeats):
                fire = partial(self._fire, listener, 0)
                self._schedule(listener.due_ms + n * period_ms, listener, fire)
        return listener

    def _fire(self, listener: Listener, past: int) -> None:
        """Let an event occur. `past` holds the steps that caused it, if any did."""
        if not _is_pending(listener):
            return
        event, owner = listener.event, listener.owner
        past |= owner.past if owner.role == "waiting" else owner.first_past
        if event is owner.node and event.kind == "task":
            self._complete(owner)
            return
        self._announce(
            "event", owner, f"The {event.noun} {self._name(owner, event)} occurred.", event
        )
        if event.kind != "start":
            self._pass_event(event, owner, past)
        elif self._diagram[event.parent].is_event_subprocess:
            if event.interrupts:
                owner.listeners.clear()
                self._cancel(owner.children, event)
            self._spawn(self._diagram[event.parent], owner, past, partial(self._open, start=event))
        elif self.decider.visit("instance", event, "")[1]:
            self._roots.append(root := Token(owner.node, None, "", 0))
            self._open(root, event)

    def _pass_event(self, event: Node, owner: Token, past: int) -> None:
        """Send a token on from a boundary event or a catch event."""
        assert owner.parent
        if owner.node.kind == "event_based":
            flows = self._diagram.outgoing[owner.node.id]
            self._trace(owner, owner.node.id, *(it.id for it in flows if it.target == event.id))
        self._spawn(event, owner.parent, past, self._leave)
        if event.kind != "boundary":
            self._remove(owner)
        elif event.interrupts:
            self._trace(owner, owner.node.id)
            self._cancel([owner], event)

    # Events that are thrown.

    def _throw(self, token: Token) -> None:
        node, scope = token.node, token.parent
        assert scope
        self._send(node)
        if node.trigger in ("error", "terminate", "cancel", "link"):
            self._trace(token, node.id)
        if node.trigger == "link":
            self._spawn(self._diagram.links[node.id], scope, token.past, self._leave)
            self._remove(token)
        elif node.trigger == "terminate":
            self._cancel([each for each in scope.children if each is not token], node)
            self._remove(token)
        elif node.trigger == "error":
            self._raise(token, "error", node.code)
        elif node.trigger == "cancel":
            self._cancel([each for each in scope.children if each is not token], node)
            self._compensate(token, scope, lambda it: self._raise(it, "cancel", ""))
        elif node.trigger == "compensate":
            inner = scope.parent if scope.node.is_event_subprocess and scope.parent else scope
            self._compensate(token, inner, self._leave, only=node.code)
        else:
            if node.trigger == "escalation":
                self._raise(token, "escalation", node.code)
            if token.is_live:
                self._leave(token)

    def _send(self, sender: Node) -> None:
        """Deliver a node's message or signal. A message is kept until a node waits for it."""
        for target in self._diagram.receivers.get(sender.id, ()):
            tokens = [token for root in self._roots for token in root.walk() if token.is_live]
            ready = [it for token in tokens for it in token.listeners if it.event.id == target]
            is_message = self._diagram[target].trigger == "message"
            for listener in ready[:1] if is_message else ready:
                self._agenda.append((listener.owner, partial(self._deliver, listener)))
            if is_message and not ready and self._diagram[target].kind in ("catch", "task"):
                self._mail[target] += 1

    def _deliver(self, listener: Listener, _owner: Token) -> None:
        self._fire(listener, 0)

    def _raise(self, token: Token, trigger: str, code: str) -> None:
        """Pass an error, an escalation or a cancellation outwards to the event that catches it."""
        if catcher := self._find_catcher(token, trigger, code):
            self._fire(catcher, token.past)
        elif trigger != "escalation":
            *_, root = token.list_holders()
            self._cancel(root.children, token.node)

    def _find_catcher(self, token: Token, trigger: str, code: str) -> Listener | None:
        inner = token
        for holder in token.list_holders():
            # An event sub-process's own errors leave the scope that it belongs to.
            if not (inner.node.is_event_subprocess and inner is not holder):
                events = [it for it in holder.listeners if it.event.trigger == trigger]
                if found := [it for it in events if _catches(it.event, code, token.node)]:
                    return max(found, key=lambda it: it.event.code == code)
            inner = holder
        return None

    # Compensation.

    def _compensate(
        self, token: Token, scope: Token, then: Callable[[Token], None], only: str = ""
    ) -> None:
        """Undo a scope's completed activities, each after all that came after it."""
        chosen = [each for each in scope.completed if only in ("", each.node.id)]
        scope.completed = [each for each in scope.completed if each not in chosen]
        token.role, token.go_on = "activity", then
        undoings = {each: self._spawn(token.node, token, token.past, _stay) for each in chosen}
        self._undo_next(undoings, None)
        self._agenda.append((token, self._review))

    def _undo_next(self, left: dict[Token, Token], ended: Token | None) -> None:
        """Start each undoing for which no later activity is still to be undone."""
        if ended:
            undone = next(instance for instance, undoing in left.items() if undoing is ended)
            del left[undone]
            for instance, undoing in left.items():
                undoing.past |= ended.past if _precedes(instance, undone) else 0
            self._remove(ended)
        for instance, undoing in left.items():
            if undoing.role == "moving" and not any(_precedes(instance, it) for it in left):
                undoing.role, undoing.item = "activity", instance.item
                self._undo(instance, undoing, partial(self._undo_next, left))

    def _undo(self, instance: Token, undoing: Token, then: Callable[[Token], None]) -> None:
        """Run an instance's compensation handler, or else those of the activities within it."""
        undoing.go_on = then
        if instance.node.handler:
            handler = self._diagram[instance.node.handler]
            self._spawn(handler, undoing, undoing.past, self._enter).go_on = self._remove
        elif start := self._find_compensation_start(instance.node):
            undoing.completed = instance.completed
            open_it = partial(self._open, start=start)
            self._spawn(self._diagram[start.parent], undoing, undoing.past, open_it)
        else:
            self._compensate(undoing, instance, then)

    def _find_compensation_start(self, activity: Node) -> Node | None:
        starts = self._diagram.find_event_starts(activity) if activity.body else ()
        return next((start for start in starts if start.trigger == "compensate"), None)

    # What the observer is told.

    def _is_agents(self, token: Token) -> bool:
        while token.parent:
            token = token.parent
        return token is self.root

    def _name(self, token: Token, node: Node | None = None) -> str:
        label = self._diagram.labels[(node or token.node).id]
        return f'"{label}"' + (f" for item {token.item}" if token.item else "")

    def _announce(
        self, kind: UpdateKind, token: Token, text: str, node: Node | None = None, **details: Json
    ) -> None:
        if self._is_agents(token):
            self._observer.announce(kind, node or token.node, token.item, text, **details)

    def _trace(self, token: Token, *ids: str) -> None:
        if self._is_agents(token):
            self.path += ids


def _stay(_token: Token) -> None:
    """Leave a token as it is."""


def _is_pending(subject: Token | Listener) -> bool:
    if isinstance(subject, Listener):
        return subject.owner.is_live and subject in subject.owner.listeners
    return subject.is_live


def _catches(event: Node, code: str, thrower: Node | None = None) -> bool:
    """Return whether an event catches a code. One that names no status catches any refusal."""
    is_refusal = thrower is not None and thrower.kind == "task"
    return event.code in ("", code) or not code or (is_refusal and not event.code.isdigit())


def _precedes(earlier: Token, later: Token) -> bool:
    """Return whether one completed instance had to be done before another could begin."""
    return bool(earlier.past & ~earlier.first_past & later.first_past)
