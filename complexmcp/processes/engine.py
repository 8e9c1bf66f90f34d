"""The engine moves the tokens of one case through a diagram, by the rules of BPMN 2.0.

The engine is a function of the case, and of which work is done at which time. So an episode and
its scoring, which replays it, get the same result.
"""

import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import TypeAlias

from complexmcp.processes.decisions import Decider
from complexmcp.processes.feed import Feed, Observer
from complexmcp.processes.model import Node, ProcessCase, ProcessData
from complexmcp.processes.tokens import Listener, Token, awaits_more, find_arrivals

MAX_MOVES = 100_000
_MAX_TOKENS = 1500
"""The most tokens at once in one process or sub-process."""
_MAX_PARTNERS = 20
"""The most instances of another pool that messages and signals start in one case."""

_Move: TypeAlias = Callable[[Token], None]


class Endless(Exception):
    """The case's tokens have moved so often that it cannot be expected to end."""

    def __init__(self, node: Node, moves: int) -> None:
        super().__init__(f"{node}: the case is still going after {moves:,} moves")


class Engine:
    """The engine runs one case: the agent's pool, and the other pools, whose work it does.

    Moves that take no time wait on the agenda, and later ones on the timeline. Both keep the order
    in which they were added.
    """

    def __init__(
        self, data: ProcessData, case: ProcessCase, observer: Observer, aim: str = ""
    ) -> None:
        self.now_ms = 0
        self.moves = 0
        self.decider = Decider(data, case, aim)
        self.root = Token(data.diagram[data.pool], None)
        self.deadlock: Node | None = None
        """The join at which the case was left waiting, if that is how it ended."""
        self.problem = ""
        """Why the case's real data could not decide a gateway, if that is how it ended."""
        self._data = data
        self._diagram = data.diagram
        self._observer = observer
        self._feed = Feed(data.diagram, self.root, observer)
        self._agenda: deque[tuple[Token, _Move]] = deque()
        self._timeline: list[tuple[int, int, Token | Listener, Callable[[], None]]] = []
        self._numbers = count()
        self._is_settling = False
        self._roots = [self.root]
        self._work: list[Token] = []
        self._mail: defaultdict[str, list[int]] = defaultdict(list)
        """For each node, the `past` of each message that came before it was waiting."""

    # What a driver calls.

    def start(self) -> None:
        self._open(self.root)
        for pool in self._diagram.pools:
            if pool is not self.root.node:
                self._start_partner(pool)
        self._settle()

    @property
    def path(self) -> list[str]:
        """Return the ids of the flows and nodes that the agent's pool has gone through."""
        return self._feed.path

    @property
    def next_ms(self) -> int | None:
        """Return when something next happens without the agent, or None if nothing will."""
        timeline = self._timeline
        while timeline and not timeline[0][2].is_live:
            heapq.heappop(timeline)
        return timeline[0][0] if timeline and self.root.is_live else None

    def run_next(self) -> None:
        """Move time on to `next_ms`, and let the first thing that is due then happen."""
        self.now_ms, _, _, action = heapq.heappop(self._timeline)
        action()
        self._settle()

    def list_work(self) -> list[Token]:
        """Return the work that is due, oldest first."""
        self._work = [work for work in self._work if work.role == "work" and work.is_live]
        return [*self._work]

    def perform(self, work: Token, bit: int, status: int | None = None) -> None:
        """Do work, as the step that has this bit. With a status, its tool has refused it.

        An observer may call this as the work is offered.
        """
        work.past |= bit
        work.role = "waiting"
        self._agenda.appendleft((work, partial(self._fail, status) if status else self._do))
        if not self._is_settling:
            self._settle()

    def catches(self, work: Token, status: int) -> bool:
        """Return whether the process has an error event for a tool's refusal of this work."""
        return work.find_catcher("error", str(status)) is not None

    # The agenda and the timeline.

    def _settle(self) -> None:
        """Move tokens until all are waiting."""
        self._is_settling = True
        while self._agenda:
            token, move = self._agenda.popleft()
            if token.is_live:
                move(token)
        self._is_settling = False
        if self.root.is_live and self.next_ms is None and not self.list_work():
            self._resolve_standstill()

    def _resolve_standstill(self) -> None:
        """Send what the case waits for, since no pool will. If it waits at a join, end it."""
        waiting = [token for token in self.root.walk() if token.role == "waiting"]
        if awaited := [listener for token in waiting for listener in token.listeners]:
            self._arrive_soon(awaited[0])
        else:
            self.deadlock = min(waiting, key=lambda it: it.node.kind != "parallel").node
            self._end_pool(self.root)

    def _queue(self, token: Token, move: _Move) -> None:
        self.moves += 1
        if self.moves > MAX_MOVES or len(token.children) > _MAX_TOKENS:
            raise Endless(token.node, self.moves - 1)
        self._agenda.append((token, move))

    def _schedule(self, at_ms: int, subject: Token | Listener, action: Callable[[], None]) -> None:
        heapq.heappush(self._timeline, (at_ms, next(self._numbers), subject, action))

    # The tree of tokens.

    def _spawn(self, node: Node, parent: Token, past: int, move: _Move, flow: str = "") -> Token:
        token = Token(node, parent, parent.item, past, flow=flow, first_past=past)
        parent.children.append(token)
        self._queue(token, move)
        return token

    def _remove(self, token: Token) -> None:
        """End a token in the ordinary way."""
        token.is_live = False
        token.holder.children.remove(token)
        token.holder.past |= token.past
        self._queue(token.holder, self._review)

    def _cancel(self, tokens: Sequence[Token], cause: Node) -> None:
        """End these tokens and all within them."""
        ended = [each for token in tokens for each in token.walk()]
        self._feed.tell_cancellation(cause, ended)
        for token in ended:
            token.is_live = False
        for token in [*tokens]:
            token.holder.children.remove(token)
            self._queue(token.holder, self._review)

    def _review(self, token: Token) -> None:
        """See what follows for a token, now that its children have changed."""
        if token.role == "compensating":
            self._continue_compensation(token)
        elif token.children:
            self._merge_inclusive(token)
        elif token.role == "activity":
            self._continue_activity(token)
        elif not token.parent:
            self._end_pool(token)
        elif token.node.is_event_subprocess:
            self._remove(token)
        else:
            self._complete(token)

    # Sequence flows and gateways.

    def _enter(self, token: Token) -> None:
        node, scope = token.node, token.holder
        if node.is_activity:
            self._start_activity(token)
        elif node.kind == "parallel":
            token.role = "waiting"
            if len(find_arrivals(node, scope)) >= len(self._diagram.incoming[node.id]):
                self._merge(node, scope)
        elif node.kind == "inclusive":
            token.role = "waiting"
            self._queue(scope, self._review)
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
        try:
            decision = self.decider.decide(token.node, token.item)
        except LookupError as problem:
            if token.root is self.root:
                self.problem = f"{token.node}: {problem}"
            self._end_pool(token.root)
            return
        self._feed.tell_decision(token, decision)
        self._feed.trace(token, token.node.id, *(flow.id for flow in decision.flows))
        for flow in decision.flows:
            self._spawn(self._diagram[flow.target], token.holder, token.past, self._enter, flow.id)
        self._remove(token)

    def _merge_inclusive(self, scope: Token) -> None:
        """Merge at an inclusive gateway that has nothing more to wait for, if there is one."""
        waiting = (token.node for token in scope.children if token.role == "waiting")
        for gateway in {it.id: it for it in waiting if it.kind == "inclusive"}.values():
            if not awaits_more(self._diagram, gateway, scope):
                self._merge(gateway, scope)
                return

    def _merge(self, gateway: Node, scope: Token) -> None:
        first, *others = find_arrivals(gateway, scope).values()
        for token in others:
            first.past |= token.past
            self._remove(token)
        self._leave(first)

    # Pools and sub-processes.

    def _start_partner(self, pool: Node) -> None:
        """Start another pool now, or whenever a message or a signal reaches its start event."""
        self._roots.append(root := Token(pool, None))
        starts = [it for it in self._diagram.find_starts(pool) if it.id in self._diagram.senders]
        root.listeners += (Listener(start, root) for start in starts)
        if not starts:
            self._open(root)

    def _open(self, scope: Token) -> None:
        """Start a pool or a sub-process, at one of its start events if it has any."""
        starts = self._diagram.find_starts(scope.node)
        if scope.parent:
            starts = [each for each in starts if each.trigger == "none"] or starts
        start = self.decider.pick_event("start", scope.node, scope.item, starts) if starts else None
        if len(starts) > 1 or not scope.parent:
            self._feed.tell_start(scope, start)
        self._open_at(start, scope)

    def _open_at(self, start: Node | None, scope: Token) -> None:
        scope.role = "scope"
        for node in [start] if start else self._diagram.find_implicit_starts(scope.node):
            self._spawn(node, scope, scope.past, self._enter)
        self._listen(scope, self._diagram.find_event_starts(scope.node))
        self._queue(scope, self._review)

    def _end_pool(self, root: Token) -> None:
        for token in root.walk():
            token.is_live = False
        self._feed.tell_end(root)

    # Activities.

    def _start_activity(self, activity: Token) -> None:
        activity.role, node = "activity", activity.node
        self._listen(activity, self._diagram.boundaries[node.id])
        if not node.loop:
            self._start_instance(activity, activity.item)
            return
        if node.loop.kind != "standard":
            activity.items_left = self.decider.draw_items(node, activity.item)
            self._feed.tell_items(activity, activity.items_left)
        self._continue_activity(activity)

    def _continue_activity(self, activity: Token) -> None:
        """Start an activity's next round or its next items, or else leave it."""
        loop = activity.node.loop
        if loop and activity.items_left:
            for _ in range(1 if loop.kind == "sequential" else len(activity.items_left)):
                self._start_instance(activity, activity.items_left.pop(0))
        elif loop and loop.kind == "standard" and self._repeats(activity, loop.tests_first):
            activity.rounds += 1
            self._start_instance(activity, activity.item)
        else:
            self._leave(activity)

    def _repeats(self, activity: Token, tests_first: bool) -> bool:
        if not (activity.rounds or tests_first):
            return True
        repeats = self.decider.draw_round(activity.node, activity.item, activity.rounds)
        self._feed.tell_round(activity, repeats=repeats)
        return repeats

    def _start_instance(self, activity: Token, item: str) -> None:
        move = self._offer if activity.node.kind == "task" else self._open
        self._spawn(activity.node, activity, activity.past, move).item = item

    def _complete(self, instance: Token) -> None:
        """End one instance of an activity in the ordinary way."""
        activity, node = instance.holder, instance.node
        if node.kind == "task":
            self._feed.tell_done(instance)
        if node.handler or instance.completed or self._find_compensation_start(node):
            activity.holder.completed.append(instance)
        self._send(instance)
        self._remove(instance)
        if node.loop and node.loop.may_end_early and (activity.children or activity.items_left):
            holds = self.decider.draw_completion(node, activity.item)
            self._feed.tell_completion(activity, holds=holds)
            if holds:
                activity.items_left.clear()
                self._cancel(activity.children, node)

    # Tasks.

    def _offer(self, work: Token) -> None:
        work.role = "work"
        if work.root is self.root:
            self._work.append(work)
            self._observer.offer(work)
        elif not self.decider.is_trapped(work.node, work.item):
            done_ms = self.now_ms + self.decider.draw_delay_ms(work.node, work.item)
            self._schedule(done_ms, work, partial(self._do, work))

    def _do(self, work: Token) -> None:
        """Do a task. Events that are drawn to occur now interrupt it, or hold it up if timers."""
        work.role = "waiting"
        drawn = self._count_down(work)
        events = [it for it in drawn if it.event.trigger != "timer"]
        held_ms = [it.due_ms for it in drawn if it.event.trigger == "timer"]
        if work.root is self.root and self.decider.is_trapped(work.node, work.item):
            if way_out := self._find_way_out(work):
                events.append(way_out)
            elif (next_ms := self._find_deadline_ms(work)) is not None:
                held_ms.append(next_ms)
        if held_ms or work.node.trigger == "message" or any(it.event.interrupts for it in events):
            self._feed.tell_begun(work)
        for listener in events:
            self._fire(listener, work.past)
        if held_ms:
            done_ms = max(self.now_ms, *held_ms) + self.decider.draw_delay_ms(work.node, work.item)
            self._schedule(done_ms, work, partial(self._finish_task, work))
        elif work.is_live:
            self._finish_task(work)

    def _count_down(self, work: Token) -> list[Listener]:
        """Return the drawn events that occur as this work is done."""
        if self._data.is_on_catalogue_tool(work.node.id):
            return []  # Its reply could not tell of them.
        drawn = [listener for listener in work.list_listeners() if listener.tasks_left]
        for listener in drawn:
            listener.tasks_left -= 1
        return [listener for listener in drawn if not listener.tasks_left]

    def _find_way_out(self, token: Token) -> Listener | None:
        """Return an event that the seed may raise to end the loop that a token is trapped in."""
        exits = (it for it in token.list_listeners() if it.owner is not token)
        exits = (it for it in exits if it.event.interrupts and it.event.trigger != "timer")
        return next((it for it in exits if self.decider.may_raise(it.event, it.owner.node)), None)

    def _find_deadline_ms(self, token: Token) -> int | None:
        """Return when a timer will interrupt a token or, failing that, when anything happens."""
        timers = (it for it in token.list_listeners() if it.event.trigger == "timer")
        return min((it.due_ms for it in timers if it.event.interrupts), default=self.next_ms)

    def _finish_task(self, work: Token) -> None:
        if work.node.trigger == "message":
            self._await(work, [work.node])
        else:
            self._complete(work)

    def _fail(self, status: int, work: Token) -> None:
        self._feed.tell_done(work, status)
        self._raise(work, "error", str(status))

    # Events that are caught.

    def _listen(self, owner: Token, events: Sequence[Node]) -> None:
        """Listen for an activity's boundary events, or for a scope's event sub-processes."""
        if events := [event for event in events if event.trigger != "compensate"]:
            moments = self.decider.draw_events(owner.node, events, owner.item)
            for event in events:
                self._add_listener(owner, event).tasks_left = moments.get(event.id, 0)

    def _await(self, token: Token, events: Sequence[Node]) -> None:
        """Have a token wait for the first of these events."""
        token.role = "waiting"
        listeners = {event.id: self._add_listener(token, event) for event in events}
        if posted := next(filter(self._mail.get, listeners), None):
            self._fire(listeners[posted], self._mail[posted].pop(0))
        elif self.decider.is_trapped(token.node, token.item) and (out := self._find_way_out(token)):
            self._arrive_soon(out)
        else:
            first = self.decider.pick_event("await", token.node, token.item, events)
            is_sent = first.id in self._diagram.senders and not self._is_overdue(token)
            if first.trigger != "timer" and not is_sent:
                self._arrive_soon(listeners[first.id])

    def _is_overdue(self, token: Token) -> bool:
        """Return whether a timer has led back to a wait too often to rely on its sender."""
        is_timed = any(it.event.trigger == "timer" for it in token.list_listeners())
        return is_timed and self.decider.has_looped(token.node, token.item) and not self.list_work()

    def _arrive_soon(self, listener: Listener) -> None:
        """Have a message, a signal or a condition come, before any timer that it races."""
        delay_ms = self.decider.draw_delay_ms(listener.event, listener.owner.item)
        for rival in listener.owner.list_listeners():
            if rival.due_ms > self.now_ms:
                delay_ms = min(delay_ms, (rival.due_ms - self.now_ms) // 2)
        self._schedule(self.now_ms + delay_ms, listener, partial(self._fire, listener))

    def _add_listener(self, owner: Token, event: Node) -> Listener:
        owner.listeners.append(listener := Listener(event, owner))
        if event.trigger == "timer":
            period_ms, fire = round(event.timer_s * 1000), partial(self._fire, listener)
            listener.due_ms = self.now_ms + period_ms
            for n in range(1 if event.interrupts else event.repeats):
                self._schedule(listener.due_ms + n * period_ms, listener, fire)
        return listener

    def _fire(self, listener: Listener, past: int = 0) -> None:
        """Let an event occur. `past` holds the steps that caused it, if any did."""
        if not listener.is_live:
            return
        event, owner = listener.event, listener.owner
        past |= owner.past if owner.role == "waiting" else owner.first_past
        if event is owner.node and event.kind == "task":
            owner.past = past
            self._complete(owner)
            return
        self._feed.tell_event(owner, event)
        if event.kind != "start":
            self._pass_event(event, owner, past)
        elif (process := self._diagram[event.parent]).is_event_subprocess:
            if event.interrupts:
                owner.listeners.clear()
                self._cancel(owner.children, event)
            self._spawn(process, owner, past, partial(self._open_at, event))
        elif sum(root.node is process for root in self._roots) <= _MAX_PARTNERS:
            self._roots.append(root := Token(process, None, past=past, first_past=past))
            self._open_at(event, root)

    def _pass_event(self, event: Node, owner: Token, past: int) -> None:
        """Send a token on from a boundary event or a catch event."""
        if owner.node.kind == "event_based":
            flows = self._diagram.outgoing[owner.node.id]
            taken = (flow.id for flow in flows if flow.target == event.id)
            self._feed.trace(owner, owner.node.id, *taken)
        self._spawn(event, owner.holder, past, self._leave)
        if event.kind != "boundary":
            self._remove(owner)
        elif event.interrupts:
            self._feed.trace(owner, owner.node.id)
            self._cancel([owner], event)

    # Events that are thrown.

    def _throw(self, token: Token) -> None:
        node, scope = token.node, token.holder
        self._send(token)
        if node.trigger in ("terminate", "cancel"):
            self._cancel([each for each in scope.children if each is not token], node)
        if node.trigger == "link":
            self._spawn(self._diagram.links[node.id], scope, token.past, self._leave)
        if node.trigger in ("error", "escalation"):
            self._raise(token, node.trigger, node.code)
        if node.trigger in ("compensate", "cancel"):
            undone = scope.holder if scope.node.is_event_subprocess else scope
            self._compensate(token, undone, only=node.code)
        elif token.is_live:
            self._leave(token)
        else:
            self._feed.trace(token, node.id)

    def _raise(self, token: Token, trigger: str, code: str) -> None:
        """Pass an error, an escalation or a cancellation outwards to the event that catches it."""
        if catcher := token.find_catcher(trigger, code):
            self._fire(catcher, token.past)
        elif trigger != "escalation":
            self._cancel(token.root.children, token.node)

    def _send(self, sender: Token) -> None:
        """Send a node's signal to all that listen, or its message, which is kept for one."""
        for target in self._diagram.receivers.get(sender.node.id, ()):
            node = self._diagram[target]
            if node.trigger == "signal":
                for listener in self._find_listeners(node):
                    self._queue(listener.owner, partial(self._signal, listener, sender.past))
            else:
                self._queue(self.root, partial(self._deliver, node, sender.past))

    def _signal(self, listener: Listener, past: int, _owner: Token) -> None:
        self._fire(listener, past)

    def _deliver(self, target: Node, past: int, _root: Token) -> None:
        if ready := self._find_listeners(target):
            self._fire(ready[0], past)
        elif target.kind in ("catch", "task"):
            self._mail[target.id].append(past)

    def _find_listeners(self, event: Node) -> list[Listener]:
        tokens = (token for root in self._roots if root.is_live for token in root.walk())
        return [it for token in tokens for it in token.listeners if it.event is event]

    # Compensation.

    def _compensate(self, token: Token, scope: Token, only: str = "") -> None:
        """Have a token undo a scope's completed activities, or only those with one id."""
        token.role = "compensating"
        token.to_undo = [each for each in scope.completed if only in ("", each.node.id)]
        scope.completed = [each for each in scope.completed if only not in ("", each.node.id)]
        self._continue_compensation(token)

    def _continue_compensation(self, token: Token) -> None:
        """Undo each instance for which nothing later is left to undo. Go on when all are undone."""
        left = [*(it.undoes for it in token.children if it.undoes), *reversed(token.to_undo)]
        for instance in [it for it in token.to_undo if not any(map(it.precedes, left))]:
            token.to_undo.remove(instance)
            undoing = self._spawn(token.node, token, token.past | instance.past, self._undo)
            undoing.undoes, undoing.item = instance, instance.item
        if token.children:
            return
        if token.undoes:
            self._remove(token)
        elif token.node.trigger == "cancel":
            self._feed.trace(token, token.node.id)
            self._raise(token, "cancel", "")
        else:
            self._leave(token)

    def _undo(self, undoing: Token) -> None:
        """Run an instance's compensation handler, or else those of the activities within it."""
        undoing.role, instance = "compensating", undoing.undoes
        assert instance
        if instance.node.handler:
            self._spawn(self._diagram[instance.node.handler], undoing, undoing.past, self._enter)
        elif start := self._find_compensation_start(instance.node):
            undoing.completed = instance.completed
            handler = self._diagram[start.parent]
            self._spawn(handler, undoing, undoing.past, partial(self._open_at, start))
        else:
            self._compensate(undoing, instance)

    def _find_compensation_start(self, activity: Node) -> Node | None:
        starts = self._diagram.find_event_starts(activity) if activity.body else ()
        return next((start for start in starts if start.trigger == "compensate"), None)
