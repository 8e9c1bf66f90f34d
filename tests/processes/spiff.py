"""SpiffWorkflow, an independent engine, is run beside ours and told only what the feed tells.

It reads the same XML, in which whatever comes from outside is replaced by a question to the feed:
conditions, numbers of items, and the events that nothing in the pool throws. Joins, scopes, loops,
and the errors, escalations and signals that the pool throws are left to it. It has no links, and
allows an activity only one way out, so it is given the flows and gateways that mean the same.
"""

import random
from collections import Counter, defaultdict, deque

from lxml import etree
from SpiffWorkflow.bpmn.parser import BpmnParser
from SpiffWorkflow.bpmn.script_engine import PythonScriptEngine
from SpiffWorkflow.bpmn.util import BpmnEvent
from SpiffWorkflow.bpmn.workflow import BpmnWorkflow
from SpiffWorkflow.util.task import TaskState

from complexmcp.processes.expressions import parse_expression
from complexmcp.processes.model import ProcessCase, ProcessData
from complexmcp.processes.reader import NAMESPACE, read_diagram
from complexmcp.processes.run import ProcessRun, ProcessStep
from complexmcp.processes.soundness import choose_pool

_PASSED_OVER = (
    *("ioSpecification", "dataInputAssociation", "dataOutputAssociation", "dataStore"),
    *("dataStoreReference", "extensionElements", "collaboration", "eventDefinitionRef"),
)


class Unsupported(Exception):
    """Spiff lacks something that the diagram uses."""


class JoinedEarly(Exception):
    """Spiff has passed a join while one of its own tokens was still on the way there.

    It does so at nested inclusive joins, and in a loop, where it counts an earlier round's tokens.
    BPMN 2.0 has both kinds of join wait (13.3.1 and 13.3.3).
    """


class Comparison:
    """A comparison holds one diagram as both engines have read it."""

    def __init__(self, content):
        self.diagram = read_diagram(content, "compared")
        self.pool = choose_pool(self.diagram, None)
        self.nodes = self.diagram.walk(self.pool)
        self.told = set()
        """The ids of the events that Spiff hears of from the feed."""
        self._refuse_unsupported()
        self._xml = self._rewrite(etree.fromstring(content))

    def parse(self):
        """Return Spiff's specs of the pool and of its sub-processes. A run can change them."""
        parser = BpmnParser()
        parser.add_bpmn_xml(self._xml)
        return parser.get_spec(self.pool.id), parser.get_subprocess_specs(self.pool.id)

    def run(self, seed):
        """Do one case in a random legal order, asserting that both agree. Return the steps."""
        rng = random.Random(seed)
        run = ProcessRun(ProcessData(self.diagram, self.pool.id, (ProcessCase("C", str(seed)),)))
        engine, spiff = run.cases["C"].engine, _Follower(self)
        while True:
            spiff.follow(run.updates)
            under_way = Counter(
                (it.node.id, it.item)
                for it in engine.root.walk()
                if it.is_live and it.node.kind == "task" and it.role in ("work", "waiting")
            )
            story = f"seed {seed}: " + " ".join(update.text for update in run.updates)
            assert under_way == spiff.list_due(), f"{under_way} != {spiff.list_due()}, {story}"
            if not engine.root.is_live:
                assert spiff.workflow.completed != bool(engine.deadlock), f"the end, {story}"
                assert not any(spiff.answers.values()), f"unused decisions, {story}"
                return len(run.steps)
            if (due := engine.list_work()) and (run.next_ms is None or rng.random() < 0.9):
                work, number = rng.choice(due), f"STEP-{len(run.steps) + 1}"
                fields = {"activity": work.node.id, "item": work.item, "at_ms": run.now_ms}
                run.take(ProcessStep(step_id=number, case_id="C", **fields))
            else:
                run.advance(run.next_ms)

    def _refuse_unsupported(self):
        for node in self.nodes:
            holder, flows = self.diagram[node.parent], self.diagram.outgoing[node.id]
            if node.trigger == "compensate":
                raise Unsupported("compensation")
            if node.repeats > 1 and not node.interrupts:
                raise Unsupported("timer cycles, which run on its own clock")
            is_nested = holder.is_event_subprocess and holder.parent != self.pool.id
            if (
                node.kind == "start"
                and holder.is_event_subprocess
                and (is_nested or node.interrupts)
            ):
                raise Unsupported("interrupting or nested event sub-processes")
            is_conditional = len(flows) > 1 and any(it.condition is not None for it in flows)
            if node.kind in ("task", "subprocess") and is_conditional:
                raise Unsupported("conditions on an activity's flows")

    def _rewrite(self, root):
        elements = {it.get("id"): it for it in root.iter(f"{{{NAMESPACE}}}*")}
        etree.strip_elements(root, *map(_tag, _PASSED_OVER))
        for process in root.findall(_tag("process")):
            process.set("isExecutable", "true")
        for node in self.nodes:
            element = elements[node.id]
            if element.get("triggeredByEvent") == "false":
                del element.attrib["triggeredByEvent"]
            sources = [self.diagram[it.source].kind for it in self.diagram.incoming[node.id]]
            if node.kind == "task":
                is_raced = "event_based" in sources
                element.tag = _tag("intermediateCatchEvent" if is_raced else "userTask")
            if node.loop:
                _rewrite_loop(node, element)
            self._fork_explicitly(node, elements)
            if node.trigger == "link":
                _drop_definitions(element)
                if node.id in self.diagram.links:
                    _add_flow(element, self.diagram.links[node.id].id)
            elif node.kind in ("exclusive", "inclusive"):
                self._rewrite_conditions(node, elements)
            elif node.kind in ("start", "catch", "boundary") or "event_based" in sources:
                self._rewrite_event(node, element, root)
            elif node.trigger == "message":
                _drop_definitions(element)
        return root

    def _fork_explicitly(self, node, elements):
        element, flows = elements[node.id], self.diagram.outgoing[node.id]
        if node.kind in ("task", "subprocess") and len(flows) > 1:
            _add(element.getparent(), "parallelGateway").set("id", fork := f"fork_{node.id}")
            for flow in flows:
                elements[flow.id].set("sourceRef", fork)
            _add_flow(element, fork)

    def _rewrite_conditions(self, gateway, elements):
        flows = self.diagram.outgoing[gateway.id]
        for flow in flows:
            etree.strip_elements(elements[flow.id], _tag("conditionExpression"))
            if len(flows) > 1:
                _add(elements[flow.id], "conditionExpression", f"flows {gateway.id} {flow.id}")
        if any(flow.is_default for flow in flows):
            etree.strip_elements(elements[elements[gateway.id].get("default")], "{*}*")

    def _rewrite_event(self, node, element, root):
        holder = self.diagram[node.attached_to or node.parent]
        is_pools_start = node.kind == "start" and holder == self.pool
        near = self.diagram.walk(holder)
        if node.trigger == "signal":
            near = self.nodes if node.code else []
        thrown = [it for it in near if it.kind in ("throw", "end") and it.trigger == node.trigger]
        is_thrown = any(node.code in ("", it.code) for it in thrown) and not is_pools_start
        starts = self.diagram.find_starts(holder)
        if not is_pools_start:
            starts = [it for it in starts if it.trigger == "none"] or starts
        is_only_start = starts == [node] and not holder.is_event_subprocess
        if is_only_start or (node.kind, node.trigger) == ("catch", "none"):
            _drop_definitions(element)
            return
        if node.trigger in ("error", "escalation", "signal", "cancel") and is_thrown:
            return
        _drop_definitions(element)
        self.told.add(node.id)
        root.insert(0, etree.Element(_tag("signal"), id=f"told_{node.id}", name=node.id))
        _add(element, "signalEventDefinition").set("signalRef", f"told_{node.id}")


class _Follower(PythonScriptEngine):
    """The follower moves Spiff on by each update, and answers its expressions from them."""

    def __init__(self, comparison):
        super().__init__()
        self.workflow = BpmnWorkflow(*comparison.parse(), script_engine=self)
        self.answers = defaultdict(deque)
        self._comparison = comparison
        self._flows = {}
        self._seen = 0

    def follow(self, updates):
        new, self._seen = updates[self._seen :], len(updates)
        for update in new:
            for name, answer in update.details.items() if update.kind != "cancelled" else ():
                if name == "values":
                    name, answer = "flows", self._apply(update.element_id, answer)
                self.answers[name, update.element_id, update.item or ""].append(answer)
        self._settle()
        for update in new:
            key = update.element_id, update.item or ""
            if update.kind == "done":
                self._find(TaskState.READY, *key).run()
            elif update.kind in ("event", "started") and update.element_id in self._comparison.told:
                self._raise(*key)
            self._settle()

    def list_due(self):
        ready = self.workflow.get_tasks(state=TaskState.READY)
        return Counter((_find_id(task), _find_item(task)) for task in ready)

    def evaluate(self, task, expression, external_context=None):
        name, node_id, *flow = expression.split()
        item = _find_item(task)
        answers = self.answers[
            name, node_id, item.rpartition(".")[0] if name == "complete" else item
        ]
        if name == "flows":
            if task.id not in self._flows:
                self._flows[task.id] = answers.popleft()
            return flow[0] in self._flows[task.id]
        if name == "complete":
            return bool(answers) and answers.popleft()  # Spiff also asks after the last item.
        return len(answers.popleft()) if name == "items" else answers.popleft()

    def _apply(self, gateway, values):
        """Return the flows whose conditions hold for these values."""
        flows = (it for it in self._comparison.diagram.outgoing[gateway] if not it.is_default)
        return [
            it.id
            for it in flows
            if it.condition is None or parse_expression(it.condition).evaluate(values)
        ]

    def _settle(self):
        for _ in range(3):  # One call can leave an inner scope's tasks unrun.
            self.workflow.do_engine_steps(will_complete_task=self._check_join)

    def _check_join(self, join):
        diagram, key = self._comparison.diagram, _find_id(join)
        if key not in diagram.by_id or diagram[key].kind not in ("parallel", "inclusive"):
            return
        sources = {flow.source for flow in diagram.incoming[key]}
        state = TaskState.READY | TaskState.WAITING | TaskState.STARTED
        for task in join.workflow.get_tasks(state=state):
            other = _find_id(task)
            if task.workflow is not join.workflow or other == key or other not in diagram.by_id:
                continue
            if set() < sources & diagram.find_reachable(other, avoiding=key) < sources:
                raise JoinedEarly(f"{key} did not wait for {other}")

    def _find(self, state, node_id, item):
        tasks = self.workflow.get_tasks(state=state)
        found = [it for it in tasks if (_find_id(it), _find_item(it)) == (node_id, item)]
        assert found, f"Spiff has not reached {node_id} {item}"
        return found[0]

    def _raise(self, event_id, item):
        diagram = self._comparison.diagram
        sources = [diagram[flow.source] for flow in diagram.incoming[event_id]]
        if (
            diagram[event_id].kind == "start"
            and diagram[diagram[event_id].parent].is_event_subprocess
        ):
            (start,) = self.workflow.subprocess_specs[diagram[event_id].parent].bpmn_start_events
            self.workflow.catch(BpmnEvent(start.event_definition))
            return
        if sources and sources[0].kind == "event_based":
            task = self._find(TaskState.WAITING, sources[0].id, item)
            definitions = task.task_spec.event_definition.event_definitions
            definition = next(each for each in definitions if each.name == event_id)
        else:
            task = self._find(TaskState.WAITING, event_id, item)
            definition = task.task_spec.event_definition
        task.task_spec.catch(task, BpmnEvent(definition))
        task.task_spec._update(task)


def _find_id(task):
    return task.task_spec.name.removesuffix(" [child]").removesuffix(".BoundaryEventSplit")


def _find_item(task):
    numbers = []
    while task:
        data = task.internal_data
        if (index := data.get("key_or_index", data.get("item"))) is not None:
            numbers.insert(0, str(index + 1))
        holder = task.workflow.parent_task_id
        task = holder and task.workflow.top_workflow.get_task_from_id(holder)
    return ".".join(numbers)


def _rewrite_loop(node, element):
    (marker,) = (it for it in element if str(it.tag).endswith("LoopCharacteristics"))
    marker[:] = []
    if node.loop.kind == "standard":
        marker.attrib.pop("loopMaximum", None)
        _add(marker, "loopCondition", f"repeat {node.id}")
    else:
        _add(marker, "loopCardinality", f"items {node.id}")
        if node.loop.may_end_early:
            _add(marker, "completionCondition", f"complete {node.id}")


def _drop_definitions(element):
    element[:] = [it for it in element if not str(it.tag).endswith("EventDefinition")]


def _add_flow(source, target):
    flow = _add(source.getparent(), "sequenceFlow")
    flow.attrib.update({"id": f"from_{source.get('id')}", "sourceRef": source.get("id")})
    flow.set("targetRef", target)


def _add(element, name, text=None):
    child = etree.SubElement(element, _tag(name))
    child.text = text
    return child


def _tag(name):
    return f"{{{NAMESPACE}}}{name}"
