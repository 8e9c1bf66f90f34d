"""A case's decisions are drawn from its key, or follow from its data and from real replies."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from complexmcp.core.rng import Rng
from complexmcp.core.values import Json
from complexmcp.processes.expressions import Expression, find_root, parse_expression
from complexmcp.processes.model import Flow, Node, ProcessCase, ProcessData

FREE_VISITS = 2
"""After this many visits to a node, its decision takes the shortest way out, so that loops end."""
_EVENT_CHANCE = 0.35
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
        self._drawn: dict[str, Json] = {}
        self._visits: Counter[tuple[str, str, str]] = Counter()
        self._aim = aim
        self._waypoints = self._find_waypoints(aim) if aim else set()

    def visit(self, purpose: str, node: Node, item: str) -> tuple[Rng, bool]:
        """Count a visit. Return its RNG, and whether it is still free to go round a loop."""
        self._visits[purpose, node.id, item] += 1
        count = self._visits[purpose, node.id, item]
        return Rng(self._key, purpose, node.id, item, count), count <= FREE_VISITS

    def decide(self, node: Node, item: str) -> Decision:
        """Return the flows by which a token leaves a node. Real data may raise `LookupError`."""
        flows = self._diagram.outgoing[node.id]
        if len(flows) < 2 or not (options := self._list_options(node, flows)):
            return Decision(flows)
        conditions = {flow.id: parse_expression(flow.condition or "") for flow in options}
        simple = {key: each for key, each in conditions.items() if each}
        paths = [path for each in simple.values() for path in each.samples]
        is_simple = len(simple) == len(options)
        if is_simple and all(find_root(path) in self._real for path in paths):
            holding = [flow for flow in options if simple[flow.id].evaluate(self.values)]
            first = holding[:1] if node.kind == "exclusive" else holding
            if not (taken := self._complete(node, options, first)):
                raise LookupError("no condition holds, and it has no default flow")
            return Decision(taken)
        rng, is_free = self.visit("flows", node, item)
        wanted = self._draw_flows(node, options, rng, is_free)
        is_first = self._visits["flows", node.id, item] == 1 and not item
        found = is_simple and self._draw_values(node, simple, wanted, rng, is_first, is_free)
        return found or Decision(wanted, is_stated=True)

    def pick_event(self, events: Sequence[Node], rng: Rng, is_free: bool) -> Node:
        """Return which of several start events, or of a gateway's events, comes first."""
        if aimed := [each for each in events if self._leads_to_aim(each.id, each.id)]:
            events = aimed if is_free else events
        return rng.pick(events) if is_free else min(events, key=lambda it: self._distance(it.id))

    def pick_exceptions(self, holder: Node, events: Sequence[Node], item: str) -> list[Node]:
        """Return the boundary events, or event sub-processes' starts, that are to occur."""
        rng, is_free = self.visit(f"{events[0].kind} events", holder, item)
        if not is_free:
            # An event occurs only if it is the shortest way out of a loop.
            onward = (self._distance(flow.target) for flow in self._diagram.outgoing[holder.id])
            exits = [each for each in events if each.interrupts and each.kind == "boundary"]
            best = min(exits, key=lambda it: self._distance(it.id), default=None)
            return [best] if best and self._distance(best.id) <= min(onward, default=0) else []
        if self._aim:
            return [each for each in events if self._leads_to_aim(each.id, each.id)][:1]
        chosen = [each for each in events if not each.interrupts and rng.chance(_EVENT_CHANCE)]
        interrupting = [each for each in events if each.interrupts]
        if interrupting and rng.chance(_EVENT_CHANCE):
            chosen.append(rng.pick(interrupting))
        return chosen

    def _list_options(self, node: Node, flows: Sequence[Flow]) -> list[Flow]:
        """Return the flows that may or may not be taken, apart from the default flow."""
        if node.kind not in ("exclusive", "inclusive", "task", "subprocess"):
            return []
        others = [flow for flow in flows if not flow.is_default]
        conditional = [flow for flow in others if flow.condition is not None]
        if node.kind == "exclusive" or (node.kind == "inclusive" and not conditional):
            return others
        return conditional

    def _complete(self, node: Node, options: Sequence[Flow], held: Sequence[Flow]) -> list[Flow]:
        """Return the flows that are taken if the conditions of just these hold."""
        flows = self._diagram.outgoing[node.id]
        always = [flow for flow in flows if not (flow.is_default or flow in options)]
        needs_default = not held and not (always and node.kind == "inclusive")
        return [
            it for it in flows if it in held or it in always or (it.is_default and needs_default)
        ]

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

    def _draw_values(
        self,
        node: Node,
        conditions: dict[str, Expression],
        wanted: Sequence[Flow],
        rng: Rng,
        keeps_values: bool,
        is_free: bool,
    ) -> Decision | None:
        """Return values under which the wanted flows are taken or, failing that, any others."""
        options = [it for it in self._diagram.outgoing[node.id] if it.id in conditions]
        samples: dict[str, list[Json]] = {}
        for path, values in (pair for it in conditions.values() for pair in it.samples.items()):
            if keeps_values and path in self._drawn:
                samples[path] = [self._drawn[path]]
            elif find_root(path) not in self._real:
                samples.setdefault(path, []).extend(values)
        found = None
        for _ in range(_DRAWS_OF_DATA):
            drawn = {path: rng.pick(values) for path, values in samples.items()}
            with suppress(LookupError):
                held = [it for it in options if conditions[it.id].evaluate(self.values | drawn)]
                taken = self._complete(node, options, held)
                is_wanted = {*taken} == {*wanted}
                is_clear = taken and (len(held) < 2 or node.kind != "exclusive")
                if is_clear and (is_wanted or (is_free and not found)):
                    found = Decision(taken, values=drawn)
                    if is_wanted:
                        break
        self._drawn |= found.values if found else {}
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
