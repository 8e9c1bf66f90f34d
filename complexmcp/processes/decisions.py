"""A case's decisions are drawn from its key, or follow from its data and from real replies."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from complexmcp.core.rng import Rng
from complexmcp.core.values import Json
from complexmcp.processes.expressions import Condition, find_root, parse_expression
from complexmcp.processes.model import Flow, Node, ProcessCase, ProcessData
from complexmcp.processes.tokens import catches

FREE_VISITS = 2
"""After this many visits to a node, its decision takes the shortest way out, so that loops end."""
_FREE_AGAIN_EVERY = 5
"""Each fifth visit is free too, since the way out of a sub-process or a pool may lead back in."""
_EVENT_CHANCE = 0.35
_COMPLETION_CHANCE = 0.3
_MAX_ROUNDS = 3
_MAX_ITEMS = 3
_LATEST_TASK = 3
_DRAWS_OF_DATA = 60


class Decision(NamedTuple):
    """A decision holds the flows that a token takes, and what the agent must be told of it."""

    flows: Sequence[Flow]
    is_stated: bool = False
    """True if the flows themselves must be told."""
    values: dict[str, Json] = {}  # noqa: RUF012
    """The drawn values from which the conditions give the flows."""


class Decider:
    """The decider makes every choice that the diagram leaves open in one case.

    Each draw is keyed by the node, the item and the visit, so that it does not depend on the order
    in which an agent works. With `aim`, the id of a flow or an event, choices lead there.
    """

    def __init__(self, data: ProcessData, case: ProcessCase, aim: str = "") -> None:
        self.values: dict[str, Json] = {"case_id": case.id, **case.data}
        """The case's data, and the real replies so far."""
        self._diagram = data.diagram
        self._key = case.key
        self._real = {*self.values, *(each.result for each in data.bindings.values())}
        self._bindings = data.bindings
        self._redrawn: list[tuple[Node, dict[str, Json]]] = []
        """The values that nodes have drawn anew, on later visits."""
        self._visits: Counter[tuple[str, str, str]] = Counter()
        self._aim = aim
        self._waypoints = self._find_waypoints(aim) if aim else set()

    def decide(self, node: Node, item: str) -> Decision:
        """Return the flows by which a token leaves a node. Real data may raise `LookupError`."""
        flows = self._diagram.outgoing[node.id]
        if not (options := self._list_options(node)):
            return Decision(flows)
        conditions = _parse_conditions(options)
        paths = _list_paths(conditions)
        if paths and all(find_root(path) in self._real for path in paths):
            holding = [flow for flow in options if conditions[flow.id].evaluate(self.values)]
            first = holding[:1] if node.kind == "exclusive" else holding
            if not (taken := self._complete(node, options, first)):
                raise LookupError("no condition holds, and it has no default flow")
            return Decision(taken)
        rng, is_free = self._visit("flows", node, item)
        is_first = self._visits["flows", node.id, item] == 1 and not item
        decision = self._draw(node, self._recall(node) if paths and is_first else {}, rng, is_free)
        if not (is_first or item):
            self._redrawn.append((node, decision.values))
        return decision

    def pick_event(self, purpose: str, node: Node, item: str, events: Sequence[Node]) -> Node:
        """Return which of a node's start events, or of the events that it awaits, comes first."""
        rng, is_free = self._visit(purpose, node, item)
        if not is_free:
            return min(events, key=lambda it: self._distance(it.id))
        aimed = [flow.target for flow in self._diagram.outgoing[node.id] if flow.id == self._aim]
        exact = [it for it in events if it.id in aimed]
        return rng.pick(
            exact or [it for it in events if self._leads_to_aim(it.id, it.id)] or events
        )

    def draw_events(self, holder: Node, events: Sequence[Node], item: str) -> dict[str, int]:
        """Return which boundary events, or event sub-processes' starts, occur, and at which task.

        The tasks are counted as they are begun within the holder.
        """
        raisable = [event for event in events if self.may_raise(event, holder)]
        inside = self._diagram.children[holder.body] if holder.body else ()
        latest = min(sum(node.kind == "task" for node in inside), _LATEST_TASK) or 1
        moments = {}
        for event in self._pick_exceptions(holder, raisable, item) if raisable else ():
            rng, is_free = self._visit("moment", event, item)
            moments[event.id] = rng.between(1, latest) if is_free and not self._aim else 1
        return moments

    def may_raise(self, event: Node, holder: Node) -> bool:
        """Return whether the seed may raise an event, since nothing in the process itself does."""
        if event.trigger == "cancel":
            return holder.kind == "task"  # Otherwise only its own end event cancels a transaction.
        if event.trigger not in ("error", "escalation"):
            return event.trigger != "signal" or event.id not in self._diagram.senders
        inside = self._diagram.walk(holder)
        if event.trigger == "error" and any(it.id in self._bindings for it in (holder, *inside)):
            return False
        thrown = (it for it in inside if it.kind in ("throw", "end"))
        return not any(it.trigger == event.trigger and catches(event, it.code, it) for it in thrown)

    def draw_items(self, activity: Node, item: str) -> list[str]:
        """Return the items of a multi-instance activity that itself lies within `item`."""
        rng, _ = self._visit("items", activity, item)
        count = (activity.loop and activity.loop.count) or rng.between(1, _MAX_ITEMS)
        return [f"{item}.{number}".lstrip(".") for number in range(1, count + 1)]

    def draw_round(self, activity: Node, item: str, rounds: int) -> bool:
        """Return whether a standard loop has another round, after this many."""
        rng, _ = self._visit("round", activity, item)
        most = min((activity.loop and activity.loop.count) or _MAX_ROUNDS, _MAX_ROUNDS)
        return rounds < most and rng.chance(0.5 if rounds else 0.8)

    def draw_completion(self, activity: Node, item: str) -> bool:
        """Return whether a completion condition holds, now that one more instance has ended."""
        return self._visit("completion", activity, item)[0].chance(_COMPLETION_CHANCE)

    def draw_delay_ms(self, node: Node, item: str) -> int:
        return self._visit("delay", node, item)[0].between(5, 120) * 1000

    def has_looped(self, node: Node, item: str) -> bool:
        """Count a visit. Return whether the node has been visited often enough."""
        self._visits["loop", node.id, item] += 1
        return self._visits["loop", node.id, item] > FREE_VISITS

    def is_trapped(self, node: Node, item: str) -> bool:
        """Count a visit. Return whether a loop that no flow leaves has gone round often enough."""
        return node.id not in self._diagram.distances and self.has_looped(node, item)

    def _visit(self, purpose: str, node: Node, item: str) -> tuple[Rng, bool]:
        """Count a visit. Return its RNG, and whether it is free to go round a loop."""
        self._visits[purpose, node.id, item] += 1
        count = self._visits[purpose, node.id, item]
        if count > _FREE_AGAIN_EVERY:
            self._aim = ""  # It would lead round the loop again.
        is_free = count <= FREE_VISITS or count % _FREE_AGAIN_EVERY == 0
        return Rng(self._key, purpose, node.id, item, count), is_free

    def _pick_exceptions(self, holder: Node, events: Sequence[Node], item: str) -> list[Node]:
        rng, is_free = self._visit(f"{events[0].kind} events", holder, item)
        if not is_free:
            # An event occurs only if it is the shortest way out of a loop.
            onward = (self._distance(flow.target) for flow in self._diagram.outgoing[holder.id])
            exits = [each for each in events if each.interrupts and each.kind == "boundary"]
            best = min(exits, key=lambda it: self._distance(it.id), default=None)
            return [best] if best and self._distance(best.id) < min(onward, default=0) else []
        if self._aim:
            aimed = [each for each in events if self._leads_to_aim(each.id, each.id)]
            is_needed = not any(
                self._leads_to_aim(flow.id, flow.target)
                for flow in self._diagram.outgoing[holder.id]
            )
            return [each for each in aimed if each.id == self._aim] or aimed[:is_needed]
        chosen = [each for each in events if not each.interrupts and rng.chance(_EVENT_CHANCE)]
        interrupting = [each for each in events if each.interrupts]
        if interrupting and rng.chance(_EVENT_CHANCE):
            chosen.append(rng.pick(interrupting))
        return chosen

    def _list_options(self, node: Node) -> list[Flow]:
        """Return the flows that may or may not be taken, apart from the default flow."""
        flows = self._diagram.outgoing[node.id]
        if len(flows) < 2 or node.kind not in ("exclusive", "inclusive", "task", "subprocess"):
            return []
        others = [flow for flow in flows if not flow.is_default]
        conditional = [flow for flow in others if flow.condition is not None]
        if node.kind == "exclusive" or (node.kind == "inclusive" and not conditional):
            return others
        return conditional

    def _complete(self, node: Node, options: Sequence[Flow], held: Sequence[Flow]) -> list[Flow]:
        """Return the flows that are taken if the conditions of just these hold."""
        flows = self._diagram.outgoing[node.id]
        optional = {flow.id for flow in options}
        always = {flow.id for flow in flows if not (flow.is_default or flow.id in optional)}
        taken = always | {flow.id for flow in held}
        needs_default = not held and not (always and node.kind == "inclusive")
        return [it for it in flows if it.id in taken or (it.is_default and needs_default)]

    def _draw_flows(self, node: Node, options: list[Flow], rng: Rng, is_free: bool) -> list[Flow]:
        choices = options + [it for it in self._diagram.outgoing[node.id] if it.is_default]
        aimed = [flow for flow in choices if self._leads_to_aim(flow.id, flow.target)]
        if not is_free:
            first = min(choices, key=lambda flow: self._distance(flow.target))
        else:
            first = rng.pick([it for it in aimed if it.id == self._aim] or aimed or choices)
        if first.is_default:
            return self._complete(node, options, [])
        takes_more = is_free and node.kind != "exclusive"
        held = [flow for flow in options if flow is first or (takes_more and rng.chance(0.5))]
        may_skip_all = node.kind != "exclusive" and not (aimed or choices[-1].is_default)
        if may_skip_all and (rest := self._complete(node, options, [])):
            return rest if not is_free or rng.chance(1 / (len(options) + 1)) else rest + held
        return self._complete(node, options, held)

    def _draw(self, node: Node, kept: dict[str, Json], rng: Rng, is_free: bool) -> Decision:
        """Draw flows, and then values that agree with `kept` and lead there, or else elsewhere.

        If there are no such values, or the conditions are not simple, the flows are stated.
        """
        options = self._list_options(node)
        wanted = self._draw_flows(node, options, rng, is_free)
        conditions = _parse_conditions(options)
        samples = self._list_samples(conditions.values(), kept)
        near = self._list_samples((conditions[it.id] for it in wanted if it.id in conditions), kept)
        decision = Decision(wanted, is_stated=True)
        for attempt in range(_DRAWS_OF_DATA if samples.keys() - kept.keys() else bool(samples)):
            choices = samples if attempt % 2 else samples | near
            drawn = {path: rng.pick(values) for path, values in choices.items()}
            values_now = self.values | drawn
            with suppress(LookupError):
                held = [it for it in options if conditions[it.id].evaluate(values_now)]
                taken = self._complete(node, options, held)
                if not taken or (len(held) > 1 and node.kind == "exclusive"):
                    continue
                if {it.id for it in taken} == {it.id for it in wanted}:
                    return Decision(taken, values=drawn)
                if is_free and decision.is_stated:
                    decision = Decision(taken, values=drawn)
        return decision

    def _list_samples(
        self, conditions: Iterable[Condition], kept: dict[str, Json]
    ) -> dict[str, list[Json]]:
        """Return the values to try for each path that is not real data."""
        samples: dict[str, list[Json]] = {}
        for path, values in (pair for each in conditions for pair in each.samples.items()):
            if find_root(path) not in self._real:
                samples.setdefault(path, []).extend([kept[path]] if path in kept else values)
        return samples

    def _recall(self, node: Node) -> dict[str, Json]:
        """Return the values that a node must keep: the first ones, or those drawn anew upstream."""
        kept = dict(self._shared_values)
        for earlier, values in self._redrawn:
            if node.id in self._diagram.find_reachable(earlier.id):
                kept |= values
        return kept

    @cached_property
    def _shared_values(self) -> dict[str, Json]:
        """Return the first value of each name that several nodes read.

        They are drawn in the file's order, and not in the order in which the nodes are reached.
        """
        sources = {flow.source for flow in self._diagram.flows if flow.condition}
        nodes = [node for node in self._diagram.nodes if node.id in sources]
        reads = [_list_paths(_parse_conditions(self._list_options(node))) for node in nodes]
        readers = Counter(path for paths in reads for path in paths)
        found: dict[str, Json] = {}
        for node, paths in zip(nodes, reads, strict=True):
            unreal = (path for path in paths if find_root(path) not in self._real)
            if shared := [path for path in unreal if readers[path] > 1 and path not in found]:
                drawn = self._draw(node, found, Rng(self._key, "values", node.id), True).values
                found |= {path: drawn[path] for path in shared if path in drawn}
        return found

    def _distance(self, node_id: str) -> float:
        return self._diagram.distances.get(node_id, math.inf)

    def _leads_to_aim(self, option_id: str, node_id: str) -> bool:
        if not self._aim or option_id == self._aim:
            return bool(self._aim)
        return not self._waypoints.isdisjoint(self._diagram.find_reachable(node_id))

    def _find_waypoints(self, aim: str) -> set[str]:
        """Return the node at which the aim is chosen, and those by which that is entered."""
        diagram = self._diagram
        order = [next((flow.source for flow in diagram.flows if flow.id == aim), aim)]
        for node in map(diagram.by_id.__getitem__, order):
            holders = [each for each in diagram.nodes if each.body and each.body == node.parent]
            order += [each.id for each in holders if each.id not in order]
        return {*order}


def _parse_conditions(options: Sequence[Flow]) -> dict[str, Condition]:
    """Return the condition of each flow, or none unless all are simple."""
    conditions = {}
    for flow in options:
        if not (condition := parse_expression(flow.condition or "")):
            return {}
        conditions[flow.id] = condition
    return conditions


def _list_paths(conditions: dict[str, Condition]) -> list[str]:
    return [*dict.fromkeys(path for each in conditions.values() for path in each.samples)]
