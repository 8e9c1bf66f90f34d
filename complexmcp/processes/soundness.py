"""A diagram is checked before it is used: its structure, and then runs through all its choices."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import product

from complexmcp.core.errors import ScenarioError
from complexmcp.processes.engine import Endless
from complexmcp.processes.model import Diagram, Node, ProcessCase, ProcessData
from complexmcp.processes.reader import MAX_DEPTH
from complexmcp.processes.run import CaseRun, ProcessRun
from complexmcp.scenario.section import unknown

MAX_ACTIVITIES_IN_A_CASE = 2000
_RUNS_THROUGH_EACH_CHOICE = 4
_MAX_EFFORT = 150_000
"""The trials stop after this many moves. Each trial also counts the file's flows."""
_CAUGHT = ("message", "timer", "signal", "conditional")
_TRIGGERS = {
    "start": ("none", *_CAUGHT, "error", "escalation", "compensate"),
    "catch": ("none", "link", *_CAUGHT),
    "boundary": ("none", *_CAUGHT, "error", "escalation", "compensate", "cancel"),
    "throw": ("none", "message", "signal", "escalation", "compensate", "link"),
    "end": (
        "none",
        "message",
        "signal",
        "escalation",
        "compensate",
        "error",
        "terminate",
        "cancel",
    ),
}
"""The triggers that each kind of event can have."""


def choose_pool(diagram: Diagram, wanted: str | None) -> Node:
    """Return the pool with this name or id or, for None, the one with the most tasks."""
    _check_calls(diagram)
    sizes = {it: sum(node.kind == "task" for node in diagram.walk(it)) for it in diagram.pools}
    if not any(sizes.values()):
        raise ScenarioError("it has no process with an activity")
    if wanted is None:
        return max(sizes, key=sizes.__getitem__)
    names = {name: pool for pool in sizes for name in (pool.name, pool.id) if name and sizes[pool]}
    if wanted not in names:
        raise ScenarioError(f"pool: {unknown('pool', wanted, names)}")
    return names[wanted]


def check_soundness(diagram: Diagram, pool: Node) -> list[str]:
    """Raise a `ScenarioError` if the pool deadlocks or cannot end. Return any warnings."""
    warnings = diagram.check_flaws(pool)
    for node in diagram.nodes:
        if problem := _find_misuse(diagram, node):
            raise ScenarioError(f"{node}: {problem}")
    holders = [pool, *(node for node in diagram.walk(pool) if node.body)]
    stoppable: set[str] = set()
    for holder in holders:
        reached = _find_reached(diagram, holder)
        if holder.parent in stoppable or _can_be_stopped(diagram, holder, reached):
            stoppable.add(holder.body)
        else:
            _check_ending(diagram, holder, reached)
        tasks = (node for node in diagram.children[holder.body] if node.kind == "task")
        warnings += [f"{it}: no flow leads to it" for it in tasks if it.id not in reached]
    return [*dict.fromkeys([*warnings, *_try_every_choice(diagram, pool)])]


def try_case(data: ProcessData, aim: str = "") -> CaseRun:
    """Return the one case of `data`, run to its end with each activity done at once."""
    try:
        run = ProcessRun(data, aim=aim)
        run.skip_to_end()
    except Endless as endless:
        raise ScenarioError(f"{endless}, so the process cannot end") from None
    (case,) = run.cases.values()
    if len(case.placements) > MAX_ACTIVITIES_IN_A_CASE:
        ((node, _),) = Counter(each.work.node for each in case.placements).most_common(1)
        raise ScenarioError(f"{node}: a case takes over {MAX_ACTIVITIES_IN_A_CASE:,} activities")
    return case


def has_work_at_once(data: ProcessData) -> bool:
    """Return whether an activity is due as a case starts, which is quicker than to try it all."""
    with suppress(Endless):
        return any(case.engine.list_work() for case in ProcessRun(data).cases.values())
    return False


def _check_calls(diagram: Diagram) -> None:
    """Refuse a process that calls itself, or whose calls and sub-processes nest too deep."""
    layer = [node for node in diagram.nodes if node.kind == "pool"]
    for _ in range(MAX_DEPTH):
        bodies = dict.fromkeys(holder.body for holder in layer)
        layer = [node for body in bodies for node in diagram.children[body] if node.body]
    if layer:
        raise ScenarioError(f"{layer[0]}: it calls itself, or is nested over {MAX_DEPTH} deep")


def _find_misuse(diagram: Diagram, node: Node) -> str | None:
    if node.kind in _TRIGGERS and node.trigger not in _TRIGGERS[node.kind]:
        return "BPMN has no such event"
    if node.trigger == "link" and node.kind == "throw" and node.id not in diagram.links:
        return "no catch event beside it has this link's name"
    if node.handler and diagram[node.handler].parent != node.parent:
        return "its compensation handler must lie beside it"
    if node.kind == "event_based":
        targets = [diagram[flow.target] for flow in diagram.outgoing[node.id]]
        if not targets or any(
            it.kind not in ("catch", "task") or it.trigger not in _CAUGHT for it in targets
        ):
            return "each of its flows must lead to a catch event or a receive task"
    return None


def _find_reached(diagram: Diagram, holder: Node) -> set[str]:
    starts = diagram.find_starts(holder) or diagram.find_implicit_starts(holder)
    if not starts and diagram.children[holder.body]:
        first = diagram.children[holder.body][0]
        raise ScenarioError(f"{first}: nothing starts the {holder.noun} that it is in")
    reached = {node for start in starts for node in diagram.find_reachable(start.id)}
    return reached | {diagram[node].handler for node in reached}


def _can_be_stopped(diagram: Diagram, holder: Node, reached: set[str]) -> bool:
    """Return whether an event can end all that is under way in a pool or a sub-process."""
    events = [*diagram.boundaries[holder.id], *diagram.find_event_starts(holder)]
    ends = (it for it in diagram.children[holder.body] if it.kind == "end" and it.id in reached)
    return any(it.interrupts and it.trigger != "compensate" for it in events) or any(
        it.trigger in ("terminate", "error", "cancel") for it in ends
    )


def _check_ending(diagram: Diagram, holder: Node, reached: set[str]) -> None:
    """Refuse a loop that has no way out."""
    nodes = diagram.children[holder.body]
    if trapped := [it for it in nodes if it.id in reached and it.id not in diagram.distances]:
        looping = (
            node
            for node in sorted(trapped, key=lambda it: it.kind != "task")
            if any(node.id in diagram.find_reachable(it) for it in diagram.list_successors(node.id))
        )
        problem = "it is in a loop with no way out, so the process cannot end"
        raise ScenarioError(f"{next(looping)}: {problem}")


def _try_every_choice(diagram: Diagram, pool: Node) -> Iterator[str]:
    """Run cases through each flow and event. Refuse a deadlock, or warn if an event led to it."""
    nodes = diagram.walk(pool)
    forks = (diagram.outgoing[node.id] for node in nodes if node.kind != "parallel")
    aims = [pool.id, *(flow.id for flows in forks if len(flows) > 1 for flow in flows)]
    aims += [node.id for node in nodes if node.kind in ("start", "boundary")]
    taken: Counter[str] = Counter()
    effort = 0
    for attempt, aim in product(range(_RUNS_THROUGH_EACH_CHOICE), aims):
        if taken[aim] > attempt:
            continue
        if effort > _MAX_EFFORT:
            if not attempt:
                yield f"{pool}: it is too large to try every choice for a deadlock"
            return
        case = ProcessCase("trial", f"{aim} {attempt}")
        engine = try_case(ProcessData(diagram, pool.id, (case,)), aim).engine
        effort += engine.moves + len(diagram.flows)
        taken.update(dict.fromkeys(engine.path, 1))
        if engine.deadlock:
            problem = f"{engine.deadlock}: it waits for a flow that never comes"
            passed = (diagram.by_id.get(each) for each in engine.path)
            if not any(node and node.kind == "boundary" for node in passed):
                raise ScenarioError(f"{problem}, so the process deadlocks")
            yield f"{problem} after some boundary events; such a case ends there"
