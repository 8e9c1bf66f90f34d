"""`run_episode` takes one episode from a compiled scenario to its record."""

import json
import traceback
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from complexmcp.core.errors import FatalConfigError, InfraError, ScenarioError
from complexmcp.core.trace import End
from complexmcp.core.values import canonical
from complexmcp.runner.compiled import CompiledScenario
from complexmcp.runner.episode import Episode
from complexmcp.runner.external import ExternalResources, mount, start_resources
from complexmcp.runner.runner import AgentSpec, EpisodeRunner, RunResult
from complexmcp.runner.source import Evidence, LiveTask, TaskSource
from complexmcp.scoring.metrics import Metric
from complexmcp.sim.simulation import EpisodeConfig
from complexmcp.tasks.task import Task


def run_episode(
    compiled: CompiledScenario,
    agent_spec: AgentSpec,
    seed: int,
    tools: int | None,
    extra_metrics: Mapping[str, Metric],
    result: RunResult | None = None,
    *,
    memory_json: str | None = None,
    may_probe: bool = True,
) -> Episode:
    """Run an agent on a seed. Given a `result`, as when it crashed its worker, only record that.

    Given `memory_json`, the agent starts with that memory, and the episode keeps what it leaves.
    Without `may_probe`, a model is not tested for vision, as when a sweep has done that already.
    """
    tools = compiled.scenario.tools if tools is None else tools
    compiled.check_needs()
    agent_spec.check_tools(compiled.scenario, tools)
    config = compiled.config(seed, tools)
    agent_spec.check_vision([config], may_probe=may_probe)
    if not agent_spec.can_run(config):
        advice = "give it steps, or use another agent"
        if config.task.process:
            advice = "of the scripted agents, only oracle can follow a process"
        raise FatalConfigError(
            f"{compiled.origin}: {agent_spec.label} follows a task's golden steps, and task "
            f"{config.task.name} has none; {advice}"
        )
    # Real servers' tools can be counted only once they have been listed.
    size = (tools or 0) if compiled.has_mcp_servers else config.selection.size
    task, reference = config.task, compiled.reference(seed)
    if result is None:
        result, source = RunResult([End(0.0, 1, "infra_error")], None, None), compiled.source(seed)
        try:
            with (
                source.start(seed, compiled.scenario) as live,
                start_resources(compiled, source, task, live) as resources,
            ):
                task = replace(task, description=live.description) if live else task
                size, result = _run_agent(
                    compiled, agent_spec, seed, tools, resources, task, memory_json
                )
                result = _verify(result, source, resources, live)
        except InfraError as failure:
            result = _leave_unscored(result, f"{type(failure).__name__}: {failure}\n")
    if bug := reference.find_fault_bug():
        result = _leave_unscored(result, bug)
    if memory_json is not None and (
        result.end.memory_json is None or result.end.ended_by == "infra_error"
    ):
        end = replace(result.end, memory_json=memory_json)
        result = replace(result, events=[*result.events[:-1], end])
    return Episode(
        scenario=compiled.scenario,
        fingerprint=compiled.fingerprint,
        agent=agent_spec.label,
        scripted=agent_spec.scripted,
        seed=seed,
        tools=size,
        task=task,
        events=result.events,
        error=result.error,
        usage=result.usage,
        _arguments=(*compiled.arguments, *compiled.permissions, "--agent", agent_spec.argument),
        _reference=reference,
        _extra_metrics=extra_metrics,
        _fired_rules=result.fired_rules,
        _starting_memory_json=memory_json,
    )


def _run_agent(
    compiled: CompiledScenario,
    agent_spec: AgentSpec,
    seed: int,
    tools: int | None,
    resources: ExternalResources,
    task: Task,
    memory_json: str | None,
) -> tuple[int, RunResult]:
    """Run the agent among these resources. Return how many tools it began with, and the result."""
    try:
        config, mounted = mount(compiled, resources.listings, seed, tools)
    except ScenarioError as error:
        raise FatalConfigError(str(error)) from None
    if all(source.is_custom for source in compiled.sources):
        _warn_of_idle_rules(compiled, config)
    result = EpisodeRunner(
        config,
        agent_spec.factory,
        config.scenario.limits.wall_s,
        description=resources.describe(task),
        attach=partial(resources.attach, mounted),
        memory_json=memory_json,
    ).run()
    result.events[:0] = resources.listings
    if resources.listings:
        answer = resources.abbreviate(json.loads(result.end.answer_json))
        result.events[-1] = replace(result.end, answer_json=canonical(answer))
    return config.selection.size, result


def _warn_of_idle_rules(compiled: CompiledScenario, config: EpisodeConfig) -> None:
    """Warn of each rule that needs simulated tools, where custom tasks list none."""
    for rule in config.rules:
        fault = rule.fault
        if not (
            fault.adds_tools or fault.tools or any(map(config.selection.__contains__, rule.tools))
        ):
            warnings.warn(
                f"{compiled.origin}: faults[{rule.rank}]: {fault.kind}, set up like this, applies "
                f"to no tool of task {config.task.name}; see docs/guides/own-tools.md",
                stacklevel=1,
            )


def _verify(
    result: RunResult, source: TaskSource[Any], resources: ExternalResources, live: LiveTask | None
) -> RunResult:
    """Run the source's verifier if it has one, and put its finding in the trace."""
    if not (verifier := live.verifier if live else source.verifier):
        return result
    end, answer = result.end, json.loads(result.end.answer_json)
    evidence = Evidence(answer, result.events, resources.connections, resources.workspace)
    if end.ended_by == "infra_error":
        with suppress(InfraError):  # The first failure is the one to report.
            source.clean_up(evidence)
        return result
    try:
        found = verifier(evidence)
    except (FatalConfigError, InfraError):
        raise
    except Exception:
        return _leave_unscored(result, traceback.format_exc())
    end = replace(end, passed=bool(found.passed), score=float(found.score), reason=found.reason)
    return replace(result, events=[*result.events[:-1], end])


def _leave_unscored(result: RunResult, error: str) -> RunResult:
    end = End(result.end.at_s, result.end.order, "infra_error")
    return replace(result, events=[*result.events[:-1], end], error=error)
