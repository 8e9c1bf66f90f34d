"""The procedure is a process written as numbered steps, as a company's handbook would have it."""

from collections.abc import Iterator

from complexmcp.processes.expressions import parse_expression
from complexmcp.processes.model import Flow, Node, ProcessData

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))
_EVENT_NOUNS = {"conditional": "condition", "cancel": "cancellation", "none": "event"}
_THROWN = {
    "message": "A message is sent.",
    "signal": "A signal is sent.",
    "escalation": "An escalation{code} is raised.",
    "error": "An error{code} is raised. If nothing catches it, the whole case ends.",
    "terminate": "Everything else in this part is cancelled.",
    "cancel": "This part is cancelled, once all that it has done is compensated, latest first.",
}


def write_procedure(data: ProcessData) -> str:
    """Return the agent's pool as text that says all that the diagram does."""
    return "\n".join(_Procedure(data).write())


class _Procedure:
    """This numbers the nodes of the pool and of each sub-process, and describes each in a step."""

    def __init__(self, data: ProcessData) -> None:
        self._data = data
        self._diagram = diagram = data.diagram
        pool = diagram[data.pool]
        holders = {node.body: node for node in reversed([pool, *diagram.walk(pool)]) if node.body}
        self._holders = [*holders.values()][::-1]
        self._parts = {holder.body: part for part, holder in enumerate(self._holders, start=1)}
        self._steps = {holder.body: self._sort(holder) for holder in self._holders}
        self._numbers = {
            node.id: f"{self._parts[body]}.{number}"
            for body, nodes in self._steps.items()
            for number, node in enumerate(nodes, start=1)
        }

    def write(self) -> Iterator[str]:
        yield (
            "Each path that reaches a step runs it again, unless the step is a join. A part is "
            "finished when all its paths have ended."
        )
        for holder in self._holders:
            yield f"\nPart {self._parts[holder.body]}: {self._quote(holder)}"
            if not self._diagram.find_starts(holder):
                firsts = self._diagram.find_implicit_starts(holder)
                yield f"It begins at {' and '.join(self._numbers[it.id] for it in firsts)}."
            for start in self._diagram.find_event_starts(holder):
                yield self._describe_event_subprocess(start)
            for node in self._steps[holder.body]:
                sentences = [*self._describe(node), *self._describe_exits(node)]
                yield f"{self._numbers[node.id]} {' '.join(sentences)}"
                for event in self._diagram.boundaries[node.id]:
                    if event.trigger != "compensate":
                        yield f"    {self._describe_boundary(event)}"

    def _sort(self, holder: Node) -> list[Node]:
        """Return the nodes that a token can reach, each after those that lead to it."""
        diagram = self._diagram
        firsts = diagram.find_starts(holder) or diagram.find_implicit_starts(holder)
        finished: list[Node] = []
        seen: set[str] = set()
        stack = [(node.id, False) for node in firsts]
        while stack:
            node_id, is_finished = stack.pop()
            if is_finished:
                finished.append(diagram[node_id])
            elif node_id not in seen:
                seen.add(node_id)
                stack += [
                    (node_id, True),
                    *((it, False) for it in diagram.list_successors(node_id)),
                ]
        order = [node for node in reversed(finished) if node.kind != "boundary"]
        return order + [diagram[it] for it in dict.fromkeys(node.handler for node in order) if it]

    def _describe(self, node: Node) -> Iterator[str]:
        name, is_join = self._quote(node), len(self._diagram.incoming[node.id]) > 1
        if node.is_activity:
            yield from self._describe_activity(node)
        elif node.kind == "parallel" and is_join:
            yield f"Join: wait for all of {self._list_sources(node)}."
        elif node.kind == "inclusive" and is_join:
            yield f"Join: wait for those of {self._list_sources(node)} that can still come."
        elif node.kind == "start":
            yield f"Start at {name}."
        elif node.kind == "catch" and node.trigger not in ("none", "link"):
            sources = (self._diagram[flow.source] for flow in self._diagram.incoming[node.id])
            has_come = all(source.kind == "event_based" for source in sources)
            event = self._name_event(node)
            yield f"Come here if {event} was first." if has_come else f"Wait for {event}."
        elif node.kind in ("throw", "end"):
            yield from [f"{name}."] if node.name else []
            yield from self._describe_throw(node)

    def _describe_activity(self, node: Node) -> Iterator[str]:
        name, loop = self._quote(node), node.loop
        if node.id in self._diagram.handlers:
            yield "Only as compensation:"
        if node.kind == "subprocess":
            yield f"{name}: carry out part {self._parts[node.body]}."
        elif node.trigger == "message":
            yield f"{name}: call {self._data.tools[node.id]}, and wait until it is done."
        else:
            yield f"{name}: call {self._data.tools[node.id]}."
        if node.documentation:
            yield f"(Note: {node.documentation})"
        if loop and loop.kind == "standard":
            times = "Do it only when, and each time," if loop.tests_first else "Repeat it each time"
            yield f"{times} an update says so."
        elif loop:
            order = "one after another" if loop.kind == "sequential" else "in any order"
            yield f"Do it for each item that an update lists, {order}."
        if node.handler:
            yield f"Once it is done, its compensation is {self._numbers[node.handler]}."

    def _describe_throw(self, node: Node) -> Iterator[str]:
        if node.trigger == "compensate" and node.code in self._diagram.by_id:
            yield f"Compensate {self._quote(self._diagram[node.code])}, if it was done."
        elif node.trigger == "compensate":
            holder = self._diagram[node.parent]
            body = holder.parent if holder.is_event_subprocess else node.parent
            yield (
                f"Compensate each activity of part {self._parts[body]} that was done and is not "
                "yet compensated, latest first; those that were parallel go in any order. A "
                "finished sub-process with no compensation of its own has its activities "
                "compensated likewise."
            )
        elif node.trigger in _THROWN:
            yield _THROWN[node.trigger].format(code=f' with code "{node.code}"' * bool(node.code))

    def _describe_exits(self, node: Node) -> Iterator[str]:
        flows, name = self._diagram.outgoing[node.id], self._quote(node)
        is_conditional = any(flow.condition is not None for flow in flows)
        if node.id in self._diagram.links:
            yield f"Go to {self._numbers[self._diagram.links[node.id].id]}."
        elif not flows:
            yield from [] if node.id in self._diagram.handlers else ["This path ends."]
        elif node.kind == "event_based":
            events = ((self._diagram[it.target], self._numbers[it.target]) for it in flows)
            choices = (f"{self._name_event(event)} ({number})" for event, number in events)
            yield f"Wait for the first of these, and take only its path: {'; '.join(choices)}."
        elif len(flows) == 1:
            yield f"Go to {self._numbers[flows[0].target]}."
        elif node.kind == "exclusive":
            yield f"Decision {name}: take one path. {self._list_choices(node, flows)}"
        elif node.kind == "inclusive" or (node.is_activity and is_conditional):
            yield f"Decision {name}: take each path that applies. {self._list_choices(node, flows)}"
        else:
            yield f"Go to {' and '.join(self._numbers[it.target] for it in flows)}, in parallel."

    def _list_choices(self, node: Node, flows: list[Flow]) -> str:
        has_conditions = any(it.condition is not None and not it.is_default for it in flows)

        def describe(flow: Flow) -> str:
            label = self._diagram.label_flow(flow)
            if flow.is_default:
                label += " (if no condition holds)"
            elif flow.condition is None and has_conditions and node.kind != "exclusive":
                label += " (always)"
            elif parse_expression(flow.condition or ""):
                label += f" (if {flow.condition})"
            return f"For {label}, go to {self._numbers[flow.target]}."

        return " ".join(map(describe, flows))

    def _describe_boundary(self, event: Node) -> str:
        effect = "it is cancelled" if event.interrupts else "it goes on, and a new path begins"
        exits = " ".join(self._describe_exits(event))
        return f"If {self._name_event(event)} occurs before it is done, {effect}. {exits}"

    def _describe_event_subprocess(self, start: Node) -> str:
        part = self._parts[start.parent]
        if start.trigger == "compensate":
            return f"To compensate this part once it has finished, carry out part {part}."
        effect = "cancel all of it, and" if start.interrupts else "go on with it, and also"
        event = self._name_event(start)
        return f"If {event} occurs during this part, {effect} carry out part {part}."

    def _name_event(self, event: Node) -> str:
        name = f"the {_EVENT_NOUNS.get(event.trigger, event.trigger)} {self._quote(event)}"
        if event.trigger == "timer":
            repeats = event.repeats > 1 and not event.interrupts
            return f"{name} ({'every' if repeats else 'after'} {_spell_length(event.timer_s)})"
        has_code = event.code and event.trigger in ("error", "escalation")
        return f'{name} (code "{event.code}")' if has_code else name

    def _list_sources(self, join: Node) -> str:
        sources = (self._diagram[flow.source] for flow in self._diagram.incoming[join.id])
        return ", ".join(self._numbers.get(it.id) or self._quote(it) for it in sources)

    def _quote(self, node: Node) -> str:
        return f'"{self._diagram.labels[node.id]}"'


def _spell_length(seconds: float) -> str:
    whole = ((unit, size) for unit, size in _UNITS if seconds and not seconds % size)
    unit, size = next(whole, ("second", 1))
    return f"{seconds / size:.12g} {unit}{'' if seconds == size else 's'}"
