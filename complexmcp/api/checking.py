"""This module checks a scenario, or a file of servers and recipes, for flaws that skew scores."""

import dis
import inspect
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from hashlib import blake2b
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import ValidationError

from complexmcp.api.resolve import read_scenario, resolve_scenario
from complexmcp.api.running import run
from complexmcp.baselines.oracle import Oracle
from complexmcp.core.agent import AgentUnderTest, TaskSolution
from complexmcp.core.errors import ScenarioError, ToolError
from complexmcp.core.user_code import (
    find_error_line,
    format_one_line,
    format_with_location,
    load_module,
)
from complexmcp.core.values import canonical
from complexmcp.experiments.shrink import has_reference
from complexmcp.runner.compiled import CompiledScenario
from complexmcp.runner.reference import ORACLE_WALL_S
from complexmcp.runner.runner import EpisodeRunner
from complexmcp.scenario.model import Latency, Scenario, as_data
from complexmcp.scoring.review import Review
from complexmcp.tasks.cases import ROUTINE
from complexmcp.tasks.catalogue import Catalogue, load_installed
from complexmcp.tasks.generator.grammar import find_grammars
from complexmcp.tasks.generator.task_generator import TaskGenerator
from complexmcp.tasks.task import Step, Task
from complexmcp.world.state import World
from complexmcp.world.tables import InitialState, Table
from complexmcp.world.toolbox import find_flaws
from complexmcp.world.tools import SimTool, reply_adapter

_UNREPEATABLE = "use only the seeded RNG, never the time, `random`, `hash` or a set's order"
_OUTSIDE_STATE = (
    "a SimServer's tools also run when no agent calls them, so keep its state in tables, or use "
    "CustomTask for real state"
)
_JOB_LEVELS = (1, 3, 6)
_CHILD = "from complexmcp.api.checking import print_digests; print_digests()"


def check(target: str, seeds: int) -> list[str]:
    """Return one line for each problem. Each task is tried on `seeds` seeds."""
    try:
        return list(_find_problems(target, seeds))
    except ScenarioError as error:
        return [str(error)]


def _find_problems(target: str, seeds: int) -> Iterator[str]:
    given = None if target.endswith(".py") else read_scenario(target).scenario
    sources = given.catalogues if given else (target,)
    own = _own_catalogue(sources)
    grammars = find_grammars(own.members)
    if not (own.toolbox.simulated or own.recipes or own.jobs or grammars or given):
        advice = f"for a CustomTask, check '{{tasks: {{python: \"{target}:NAME\"}}}}'"
        raise ScenarioError(f"{target}: it defines no tool and no recipe; {advice}")
    whole = Catalogue([*load_installed().packages, *own.packages])
    flawed = list(find_flaws(whole.toolbox, own.toolbox.simulated))
    flawed += [
        each for tool in own.toolbox.simulated.values() for each in _find_outside_state(tool)
    ]
    yield from flawed
    for tool in own.toolbox.simulated.values():
        if tool.traits.writes and not tool.traits.read_back and not tool.owner.standalone:
            yield f"tool {tool.name}: a write needs a read_back, to show whether it happened"
    if flawed:
        return
    if grammars:
        yield from TaskGenerator(whole.members, whole.toolbox).find_unfit(grammars)
    if given:
        resolve_scenario(target)
    elif own.recipes or own.jobs:
        jobs = [{"job": name, "level": level} for name in own.jobs for level in _JOB_LEVELS]
        given = Scenario(name=Path(target).stem, catalogues=sources, tasks=[*own.recipes, *jobs])
    if given:
        yield from _check_tasks(resolve_scenario(given), seeds)
    yield from _check_determinism(sources, given, seeds)


def _find_outside_state(tool: SimTool) -> Iterator[str]:
    """Yield a line if a tool's code shows, without being run, that its state is in no table."""
    method = inspect.unwrap(tool.method)
    code = method.__code__
    names = inspect.getclosurevars(method)
    held = {name: getattr(tool.owner, name, None) for name in code.co_names}
    for name, value in {**held, **names.globals, **names.nonlocals}.items():
        if not isinstance(value, type | ModuleType) and hasattr(value, "close"):
            yield f"tool {tool.name}: it uses {name}, a {type(value).__name__}; {_OUTSIDE_STATE}"
            return
    steps = list(dis.get_instructions(code))
    can_succeed = any("RETURN" in each.opname for each in steps)
    uses_self = code.co_varnames[0] in code.co_cellvars or any(
        "LOAD_FAST" in each.opname and code.co_varnames[0] in each.argrepr.split(", ")
        for each in steps
    )
    if tool.traits.writes and can_succeed and not (uses_self or tool.owner.standalone):
        yield f"tool {tool.name}: it is a write, but uses no table; {_OUTSIDE_STATE}"


def _own_catalogue(sources: tuple[str, ...]) -> Catalogue:
    return Catalogue(map(load_module, sources)) if sources else load_installed()


def _seeds_by_task(compiled: CompiledScenario, seeds: int) -> Iterator[tuple[str, range]]:
    count = len(compiled.task_cycle)
    for turn, (place, source) in enumerate(compiled.task_cycle):
        label = f"task {source.name}" if source.name else f"tasks[{place}]"
        yield label, range((turn - compiled.turn(0)) % count, count * seeds, count)


def _check_tasks(compiled: CompiledScenario, seeds: int) -> Iterator[str]:
    """Yield each task's problems, for the first of its seeds that has any."""
    for label, own_seeds in _seeds_by_task(compiled, seeds):
        for seed in own_seeds:
            try:
                task = compiled.task(seed)
                if compiled.source(seed).is_custom:
                    found = [*_check_custom_task(compiled, seed)]
                    yield from (f"{label}, seed {seed}: {problem}" for problem in found)
                    if found:
                        break
                    continue
                if not has_reference(task) or compiled.has_mcp_servers:
                    if not (source := compiled.source(seed)).is_foreign:
                        source.find_missing()  # This loads any `setup` and `check`.
                    print(f"{label}: not run, since it has real servers or no steps")
                    break
                found = [
                    *_check_golden_calls(compiled, seed),
                    *_check_baselines(compiled.scenario, seed),
                    *_check_skills(compiled, seed),
                ]
            except Exception as error:
                is_explained = isinstance(error, ScenarioError)
                found = [
                    str(error).rpartition(f"seed {seed}: ")[2]
                    if is_explained
                    else format_with_location(error)
                ]
            yield from (f"{label}, seed {seed}: {problem}" for problem in dict.fromkeys(found))
            if found:
                break


def _check_custom_task(compiled: CompiledScenario, seed: int) -> Iterator[str]:
    """Set the task up and run its check, with an agent that calls no tool."""
    idle = run(compiled, agent="idle", seed=seed)
    if idle.error:
        yield find_error_line(idle.error)
    elif idle.metrics.success:
        yield "idle solves it by doing nothing"


def _check_golden_calls(compiled: CompiledScenario, seed: int) -> Iterator[str]:
    config = compiled.config(seed, None)
    tools, world = config.selection.toolbox.simulated, World(config.seeded)
    for step in config.task.steps:
        if step.error_status:
            continue
        tool, read_back = tools[step.tool], tools.get(step.traits.read_back or "")
        shared = {name: step.arguments[name] for name in read_back.required} if read_back else {}
        before = read_back and _try_call(read_back, world, shared)
        reply = tool.run(world, tool.validate(step.arguments_json))
        if reply != step.reply_json and not tool.slow:
            yield f"{tool.name} depends on something that is in no table; {_OUTSIDE_STATE}"
        elif tool.traits.writes and not step.changes and not tool.owner.standalone:
            yield f"{tool.name} is a write, but changes no table; {_OUTSIDE_STATE}"
        try:
            reply_adapter(tool.method).validate_json(reply, strict=True)
        except ValidationError as invalid:
            first = invalid.errors()[0]
            where = ".".join(map(str, first["loc"]))
            yield f'the reply of {tool.name} does not fit its schema: "{where}": {first["msg"]}'
        if read_back and _try_call(read_back, world, shared) == before:
            yield f"{read_back.name} does not show what {tool.name} wrote"
        for name in step.fallbacks:
            other = json.loads(_try_call(tools[name], world, step.arguments) or "{}")
            if not json.loads(reply).items() <= other.items():
                yield f"the fallback {name} does not answer as {tool.name} does"


def _try_call(tool: SimTool, world: World, arguments: dict[str, Any]) -> str | None:
    try:
        return tool.run(world, tool.validate(canonical(arguments)))
    except ToolError:
        return None


def _check_baselines(scenario: Scenario, seed: int) -> Iterator[str]:
    oracle = run(scenario, agent="oracle", seed=seed)
    if not oracle.metrics.success:
        reason = find_error_line(oracle.error) if oracle.error else " ".join(oracle.why_failed)
        yield f"the oracle does not solve it: {reason}"
        return
    if run(scenario, agent="idle", seed=seed).metrics.success:
        yield "idle solves it by doing nothing"
    calm = scenario.model_copy(update={"faults": ()})
    for step in oracle.task.steps:
        if (
            step.traits.writes
            and run(calm, agent=_skipper(oracle.task, step), seed=seed).metrics.success
        ):
            yield f"it can be passed without step {step.id} ({step.tool}); use plan.require()"


def _check_skills(compiled: CompiledScenario, seed: int) -> Iterator[str]:
    """Yield a line for each skill whose loss does not fail exactly that skill's cases."""
    config = compiled.config(seed, None)
    if not (job := config.task.job):
        return
    # Calls are plenty and take no time here, so that only the missing skill can fail a case.
    limits = config.scenario.limits.model_copy(update={"calls": 100 * job.max_calls})
    free = {"limits": limits, "latency": Latency(min_ms=0, max_ms=0), "think_s": 0}
    calm = replace(config, rules=(), scenario=config.scenario.model_copy(update=free))
    for skill in dict.fromkeys(case.skill for case in job.cases if case.skill != ROUTINE):
        result = EpisodeRunner(
            calm, type("Ablated", (Oracle,), {"without": [skill]}), ORACLE_WALL_S
        ).run()
        cases = Review(config.task, result.events, compiled.reference(seed)).cases
        if result.error:
            yield f"without {skill}, the policy crashes: {find_error_line(result.error)}"
        elif others := sorted({it.skill for it in cases if not it.correct and it.skill != skill}):
            yield f"without {skill}, the policy fails cases of other skills: {', '.join(others)}"
        elif passed := [it.id for it in cases if it.correct and it.skill == skill]:
            yield f"case {passed[0]} does not test {skill}: the policy gets it right without"


def _skipper(task: Task, skipped: Step) -> type[AgentUnderTest]:
    """Return an agent that makes every golden call but one, and gives the expected answer."""

    class Skipper(AgentUnderTest):
        """This agent leaves out one step."""

        async def solve_task(self, task_description: str) -> TaskSolution:
            for step in task.steps:
                if step is not skipped:
                    await self.tools.call(step.tool, step.arguments)
            return TaskSolution(task.expected_answer)

    return Skipper


def _check_determinism(
    sources: tuple[str, ...], scenario: Scenario | None, seeds: int
) -> Iterator[str]:
    """Yield the tables and tasks that differ between two runs, or between two processes."""
    first, again = (
        _compute_digests(sources, scenario, seeds),
        _compute_digests(sources, scenario, seeds),
    )
    request = [sys.path, sources, scenario and as_data(scenario), seeds]
    hash_seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    child = subprocess.run(
        [sys.executable, "-c", _CHILD],
        input=json.dumps(request).encode(),
        env={**os.environ, "PYTHONHASHSEED": hash_seed},
        capture_output=True,
        check=False,
    )
    if child.returncode:
        last = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        yield f"it cannot be run in another process: {last}"
    elsewhere = first if child.returncode else json.loads(child.stdout.splitlines()[-1])
    for label, digest in first.items():
        if isinstance(digest, list):
            yield from (f"{label}: {error}" for error in digest if label.startswith("table"))
        elif digest != again[label]:
            yield f"{label}: it differs between two runs on one seed; {_UNREPEATABLE}"
        elif digest != elsewhere.get(label):
            yield f"{label}: it differs in another process; {_UNREPEATABLE}"


def print_digests() -> None:
    """Print the digests for `_check_determinism`, on a line after any output of users' code."""
    sys.path[:], sources, data, seeds = json.loads(sys.stdin.buffer.read())
    print("\n" + json.dumps(_compute_digests(tuple(sources), data and Scenario(**data), seeds)))


def _compute_digests(
    sources: tuple[str, ...], scenario: Scenario | None, seeds: int
) -> dict[str, str | list[str]]:
    """Return a hash for each table and task or, for one that crashes, a list with its error."""
    locale = scenario.locale if scenario else Scenario.model_fields["locale"].default
    views: dict[str, Callable[[], object]] = {
        f"table {name}": partial(_list_rows, table, locale)
        for name, table in _own_catalogue(sources).tables.items()
    }
    for label, own_seeds in _seeds_by_task(resolve_scenario(scenario), seeds) if scenario else ():
        assert scenario
        views[label] = partial(_run_oracle, scenario, own_seeds)
    digests: dict[str, str | list[str]] = {}
    for label, view in views.items():
        try:
            digests[label] = blake2b(ascii(view()).encode()).hexdigest()
        except Exception as error:
            digests[label] = [format_one_line(error)]
    return digests


def _list_rows(table: Table[Any], locale: str) -> object:
    return list(World(InitialState(0, locale))[table])


def _run_oracle(scenario: Scenario, seeds: range) -> object:
    compiled = resolve_scenario(scenario)
    simulated = [
        seed
        for seed in seeds
        if not compiled.has_mcp_servers and has_reference(compiled.task(seed))
    ]
    episodes = (run(scenario, agent="oracle", seed=seed) for seed in simulated)
    return [(each.task.description, each.digest) for each in episodes]
