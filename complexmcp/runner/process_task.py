"""A process definition is a checked diagram with its bindings, and builds each seed's task."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from hashlib import blake2b
from itertools import islice
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

from pydantic_core import to_jsonable_python

from complexmcp.baselines.oracle import Oracle
from complexmcp.baselines.process_policy import follow_process
from complexmcp.core.errors import InfraError, ScenarioError, ToolError, errors_from
from complexmcp.core.rng import Rng
from complexmcp.core.trace import Call
from complexmcp.core.user_code import find_error_line, format_with_location, load_function
from complexmcp.core.values import Json, canonical
from complexmcp.processes.binding_checks import check_binding, check_values
from complexmcp.processes.bindings import make_arguments, match_call
from complexmcp.processes.briefing import write_briefing
from complexmcp.processes.conformance import replay_cases
from complexmcp.processes.expressions import parse_expression
from complexmcp.processes.model import Binding, Diagram, Node, ProcessCase, ProcessData
from complexmcp.processes.reader import MAX_BYTES, read_diagram, tidy_name
from complexmcp.processes.server import LiveProcess, name_tools, process_steps
from complexmcp.processes.soundness import check_soundness, choose_pool, has_work_at_once, try_case
from complexmcp.runner.reference import ORACLE_WALL_S, list_steps
from complexmcp.runner.runner import EpisodeRunner
from complexmcp.runner.source import SourceContext
from complexmcp.scenario.model import Latency, Limits, Scenario
from complexmcp.scenario.section import unknown
from complexmcp.sim.call import PendingCall
from complexmcp.sim.simulation import EpisodeConfig, Simulation
from complexmcp.sim.tool_list import ToolSelection
from complexmcp.tasks.task import Task
from complexmcp.world.state import World
from complexmcp.world.tables import InitialState
from complexmcp.world.toolbox import Toolbox
from complexmcp.world.tools import SimTool

_DRAWS_OF_A_CASE = 20
_UNBOUNDED = 1_000_000
_UNBOUNDED_S = 1e11
_MISSING_VALUE = 424
_TOO_MANY_REQUESTS = 429

Code: TypeAlias = str | Callable[..., Any]
"""A function, or where it is: `file.py:function` or `module:function`."""


@dataclass(frozen=True)
class ProcessDefinition:
    """A process definition holds what all the seeds of one entry share. It can be pickled."""

    data: ProcessData = field(compare=False)
    """It has no cases yet."""
    revision: str
    """A hash of the entry and its files."""
    name: str
    case_count: int = 1
    given_as: Literal["procedure", "xml"] = "procedure"
    case_data: Code | None = None
    functions: tuple[tuple[str, Code], ...] = ()
    """Each activity that is bound to a function, with that function."""
    conditions: tuple[tuple[str, str], ...] = ()
    """The conditions that the entry sets, by the flow's name or id."""

    @classmethod
    def read(cls, entry: Any, context: SourceContext) -> Self:
        """Return the definition for a `ProcessEntry`, and warn of any flaw that it can run with."""
        with errors_from(f"process: {entry.process}"):
            path = entry.find_file()
            try:
                with path.open("rb") as file:
                    content = file.read(MAX_BYTES + 1)
            except OSError as error:
                raise ScenarioError(f"it cannot be read: {error.strerror}") from None
            wanted = entry.pool and tidy_name(entry.pool)
            diagram, pool, flaws = _read_and_check(content, path.stem, wanted)
        for flaw in flaws:
            warnings.warn(f"{entry.process}: {flaw}", stacklevel=1)
        return cls.of(entry, diagram, pool, content, context.catalogue.toolbox)

    @classmethod
    def of(cls, entry: Any, diagram: Diagram, pool: Node, content: bytes, toolbox: Toolbox) -> Self:
        """Return the definition for a sound diagram, which `content` tells from any other."""
        tasks = [node for node in diagram.walk(pool) if node.kind == "task"]
        bindings: dict[str, Binding] = {}
        functions: dict[str, Code] = {}
        for name, bound in entry.bind.items():
            with errors_from(f"bind.{name}"):
                binding = Binding(bound.tool, bound.arguments, bound.free, bound.result)
                code = entry.find_code(name)
                check_binding(binding, toolbox, _load(code) if code else None)
                for node in _find_named(tasks, name, "activity"):
                    bindings[node.id] = binding
                    functions |= {node.id: code} if code else {}
        tools = name_tools(diagram, pool, [*toolbox.tools, "clock_wait", "submit_answer"])
        tools |= {key: binding.tool for key, binding in bindings.items() if binding.tool}
        data = ProcessData(_set_conditions(diagram, entry.conditions), pool.id, (), tools, bindings)
        draw = entry.find_code(None)
        with errors_from("data"):
            loaded = [_load(it) for it in (draw, *functions.values()) if isinstance(it, str)]
        files = [Path(inspect.getfile(each)).read_bytes() for each in loaded]
        # Paths are left out, so that the same files have the same revision in any folder.
        unhashed = {"data": True, "bind": {"__all__": {"python"}}}
        unhashed |= {"process": True} if isinstance(entry.process, str) else {}
        names = " ".join(each.__name__ for each in loaded)
        parts = [(entry.model_dump_json(exclude=unhashed) + names).encode(), content, *files]
        revision = blake2b(b"".join(parts), digest_size=8).hexdigest()
        listed = (*functions.items(),), (*entry.conditions.items(),)
        return cls(data, revision, diagram.name, entry.cases, entry.given_as, draw, *listed)

    def build(self, seed: int, context: SourceContext) -> ProcessTask:
        scenario = context.scenario
        timing = scenario.latency, scenario.think_s
        return _build(self, context.initial_state(seed), context.catalogue.toolbox, *timing)


@dataclass(frozen=True, slots=True)
class ProcessTask:
    """A process task is one seed's task, with the code that its episodes need."""

    task: Task
    tools: Mapping[str, SimTool]
    live: LiveProcess
    setup: World
    toolbox: Toolbox

    def configure(self, config: EpisodeConfig) -> EpisodeConfig:
        """Return the config with the process's records and policy, and limits that fit it."""
        data, scenario, usual = config.task.process, config.scenario, Limits()
        assert data
        needed = {"calls": data.max_calls, "time_s": data.time_s, "turns": data.max_calls}
        unset = {
            k: v for k, v in needed.items() if getattr(scenario.limits, k) == getattr(usual, k)
        }
        scenario = scenario.model_copy(update={"limits": scenario.limits.model_copy(update=unset)})
        policy = partial(follow_process, self.live)
        return replace(config, scenario=scenario, prepare=self._prepare, policy=policy)

    def _prepare(self, simulation: Simulation) -> None:
        env, live, toolbox = simulation.env, self.live, self.toolbox
        env.world.start_from(self.setup)
        bound = _list_bound_tools(live.data, toolbox)

        def record_steps(call: PendingCall) -> None:
            record, tool = call.record, call.tool.plain_name
            if tool in bound and not record.traits.twin and _has_worked(call):
                status = call.error.status if call.error and not record.reply_json else None
                run = live.follow(env.world, env.clock.now_s)
                for step in match_call(run, toolbox, tool, record, status):
                    with env.acting("process"):
                        live.record(env.world, run, **step)

        simulation.injector.observe(record_steps)


def _list_bound_tools(data: ProcessData, toolbox: Toolbox) -> set[str]:
    """Return the bound tools, with their fallbacks, batch forms and read-backs."""
    bound = (each.tool for each in data.bindings.values() if each.tool)
    return {partner for tool in bound for partner in toolbox.with_partners(tool)}


def _has_worked(call: PendingCall) -> bool:
    """Return whether a tool did its work, or gave a refusal of its own.

    A write has worked even if its reply is lost, but a read only if it is answered.
    """
    record, error = call.record, call.error
    if not record.fault_hit:
        return error.status != _TOO_MANY_REQUESTS if error else bool(record.reply_json)
    if record.traits.writes:  # With no changes and no error, a fault has undone it.
        return bool(record.reply_json and (record.changes or error or call.substitute))
    return bool(record.reply_json and not error)


@lru_cache(maxsize=32)
def _read_and_check(content: bytes, name: str, pool: str | None) -> tuple[Diagram, Node, list[str]]:
    diagram = read_diagram(content, name)
    chosen = choose_pool(diagram, pool)
    return diagram, chosen, check_soundness(diagram, chosen)


def _find_named(elements: list[Any], name: str, noun: str) -> list[Any]:
    """Return the element with this id, or all that have this name."""
    found = [it for it in elements if it.id == name]
    found = found or [it for it in elements if it.name == tidy_name(name)]
    if not found:
        raise ScenarioError(unknown(noun, name, [it.name or it.id for it in elements]))
    return found


def _set_conditions(diagram: Diagram, conditions: Mapping[str, str]) -> Diagram:
    """Return the diagram with these conditions on the flows that they name."""
    texts = {}
    for name, text in conditions.items():
        with errors_from(f"conditions.{name}"):
            first, *others = _find_named([*diagram.flows], name, "flow")
            if others:
                ids = ", ".join(flow.id for flow in (first, *others))
                raise ScenarioError(f"several flows have this name; give one of the ids {ids}")
            if first.is_default or len(diagram.outgoing[first.source]) < 2:
                raise ScenarioError("a default flow, or a node's only flow, takes no condition")
            if diagram[first.source].kind in ("parallel", "event_based"):
                raise ScenarioError(f"no condition decides the flows of {diagram[first.source]}")
            if not parse_expression(text):
                raise ScenarioError("expected comparisons of values, such as `order.total > 100`")
            texts[first.id] = text
    flows = (replace(it, condition=texts.get(it.id, it.condition)) for it in diagram.flows)
    return replace(diagram, flows=tuple(flows)) if texts else diagram


def _load(code: Code) -> Callable[..., Any]:
    function = load_function(code, inspect.isfunction) if isinstance(code, str) else code
    if inspect.iscoroutinefunction(function):
        raise ScenarioError("expected a plain function, not an async one")
    return function


def _call_function(function: Callable[..., Any], binding: Binding, values: Json) -> Json:
    """Call a bound function. A parameter with no argument gets the case's value of its name."""
    signature = inspect.signature(function)
    try:
        arguments = {name: values[name] for name in signature.parameters if name in values}
        arguments |= make_arguments(binding, values)
        signature.bind(**arguments)
    except (LookupError, TypeError) as lack:
        raise ToolError(_MISSING_VALUE, f"This activity lacks a value: {lack}.") from None
    try:
        return to_jsonable_python(function(**deepcopy(arguments)))
    except ToolError:
        raise
    except Exception as bug:
        raise InfraError(f"a bound function failed: {format_with_location(bug)}") from bug


def _draw_cases(definition: ProcessDefinition, world: World) -> tuple[ProcessCase, ...]:
    """Return the cases. Each is drawn again until the agent has something to do in it."""
    seed, count = world.seeded.episode_seed, definition.case_count
    rng = Rng(seed, "process cases")
    given: list[Json] = [{}] * count
    if definition.case_data:
        try:
            given = to_jsonable_python([*islice(_load(definition.case_data)(world, rng), count)])
        except Exception as error:
            raise ScenarioError(f"data: {format_with_location(error)}") from error
        if not all(isinstance(each, dict) for each in given):
            raise ScenarioError("data: it must yield, or return a list of, a dict for each case")
        if len(given) < count:
            raise ScenarioError(f"data: it gives {len(given)} of the {count} cases")
    first = rng.between(1000, 8999)

    def draw(index: int) -> ProcessCase:
        for attempt in range(_DRAWS_OF_A_CASE):
            case = ProcessCase(f"CASE-{first + index}", f"{seed} {index} {attempt}", given[index])
            data = replace(definition.data, cases=(case,))
            if has_work_at_once(data) or try_case(data).placements:
                return case
        raise ScenarioError("no case of it reaches an activity")

    return tuple(map(draw, range(count)))


@lru_cache(maxsize=64)
def _build(
    definition: ProcessDefinition,
    seeded: InitialState,
    toolbox: Toolbox,
    latency: Latency,
    think_s: float,
) -> ProcessTask:
    """Return the task, with limits that follow from the oracle's run without faults."""
    name, setup, seed, locale = definition.name, World(seeded), seeded.seed, seeded.locale
    with errors_from(f"process {name}, seed {seed}"):
        cases = _draw_cases(definition, setup)
        data = replace(definition.data, cases=cases, max_calls=_UNBOUNDED, time_s=_UNBOUNDED_S)
        if data.bindings or definition.case_data:
            check_values(data, dict(definition.conditions), toolbox)
        functions = {
            activity: partial(_call_function, _load(reference), data.bindings[activity])
            for activity, reference in definition.functions
        }
        live = LiveProcess(data, functions)
        tools = live.make_tools()
        names = {*tools, *_list_bound_tools(data, toolbox)}
        text = write_briefing(data, definition.given_as)
        task = Task(name, text, (), (), (), tuple(sorted(names)), scorer="process", process=data)
        draft = ProcessTask(task, tools, live, setup, toolbox)
        calm = Scenario(tasks=(name,), locale=locale, latency=latency, think_s=think_s)
        selection = ToolSelection(toolbox.with_own(tools), task.tools, None, seed, 0)
        config = draft.configure(EpisodeConfig(calm, (), setup.seeded, task, selection))
        result = EpisodeRunner(config, Oracle, ORACLE_WALL_S).run()
        problem = find_error_line(result.error or "")
        is_unfinished = result.end.status != "done"
        # With no real data, nothing can stop a case short, and the replay would be wasted time.
        if data.bindings or definition.case_data or definition.conditions or is_unfinished:
            problem = problem or _explain_stop(data, result.events)
        if problem:
            raise ScenarioError(f"the oracle cannot carry it out: {problem}")
    if data.bindings and len(cases) > 1:
        _warn_of_equal_writes(data, result.events)
    steps, usual = list_steps(result.events), Limits()
    timers_s = sum(node.timer_s * node.repeats for node in data.diagram.nodes)
    time_s = usual.time_s + 2 * result.end.at_s + timers_s
    data = replace(data, max_calls=max(usual.calls, 4 * len(steps)), time_s=time_s)
    return replace(draft, task=replace(task, process=data, reference_run=steps))


def _warn_of_equal_writes(data: ProcessData, events: Any) -> None:
    """Warn of a write that two cases make with equal arguments, since its case must be guessed."""
    makers: dict[tuple[str, str], str] = {}
    for replay in replay_cases(data, events):
        for activity, call in replay.done:
            if data.is_on_catalogue_tool(activity) and call.traits.writes:
                fixed = {name: call.request[name] for name in data.bindings[activity].arguments}
                key = call.tool, canonical(fixed)
                if makers.setdefault(key, replay.case_id) != replay.case_id:
                    problem = "two cases have equal arguments, so a call may count for the other"
                    warnings.warn(f"bind.{data.diagram.labels[activity]}: {problem}", stacklevel=1)


def _explain_stop(data: ProcessData, events: Any) -> str:
    """Return why a run without faults did not take every case to its end, or else ""."""
    replays = replay_cases(data, events)
    changes = (change for it in events if isinstance(it, Call) for change in it.changes)
    for step in (it.after for it in changes if it.table == process_steps.name and it.after):
        if step["status"] == _MISSING_VALUE:  # An error event must not hide it.
            return f'"{data.diagram.labels[step["activity"]]}": {step["result"]["error"]}'
    if problems := [replay.problem for replay in replays if replay.problem]:
        return problems[0]
    if not (deviations := [each for replay in replays for each in replay.deviations]):
        return ""
    refusals = [it for it in events if isinstance(it, Call) and it.is_error]
    last = f" {refusals[-1].tool} said: {refusals[-1].text}" if refusals else ""
    return deviations[0].reason + last
