"""This module defines `complexmcp shrink` and `hunt`, which find the faults behind a failure."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from complexmcp.api.resolve import resolve_agent
from complexmcp.core.errors import InfraError, ScenarioError
from complexmcp.experiments import shrink as shrinking
from complexmcp.experiments.hunt import find_failure
from complexmcp.runner.run import run_episode
from complexmcp.runner.runner import AgentSpec
from complexmcp.scenario.model import as_data
from complexmcp.scoring.review import UNVERIFIED_REASON
from complexmcp.terminal.options import (
    AgentOption,
    BaseUrlOption,
    DesignOption,
    ForeignCodeFlag,
    JsonFlag,
    LlmOption,
    MemoryOption,
    ModelOption,
    ScenarioArgument,
    SetOption,
    ToolsOption,
    compile_scenario,
    expand_agents,
    parse_memory,
)
from complexmcp.terminal.output import console, print_json, printable

OutOption = Annotated[Path | None, typer.Option(help="A YAML file for the shrunk scenario.")]


def shrink(
    scenario: ScenarioArgument,
    agent: AgentOption,
    seed: Annotated[int, typer.Option(help="A seed on which the agent fails.")] = 0,
    tools: ToolsOption = None,
    memory: MemoryOption = None,
    budget: Annotated[int, typer.Option(help="The most runs to shrink with.")] = shrinking.BUDGET,
    out: OutOption = None,
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    design: DesignOption = None,
    llm_settings: LlmOption = None,
    assignments: SetOption = None,
    allow_foreign_code: ForeignCodeFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Cut a failed episode's faults to the fewest that break the agent."""
    (agent,) = expand_agents([agent], model, base_url, design, llm_settings)
    with _guard_output(as_json):
        compiled = compile_scenario(scenario, assignments, allow_foreign_code)
        agent_spec = resolve_agent(agent)
        memory_json = parse_memory(memory, compiled)
        episode = run_episode(compiled, agent_spec, seed, tools, {}, memory_json=memory_json)
        shrunk = shrinking.shrink(compiled, episode, agent_spec, budget)
    data, lines = _report_failure(shrunk, agent_spec, out)
    _show(data, lines, as_json)


def hunt(
    scenario: ScenarioArgument,
    agent: AgentOption,
    tools: ToolsOption = None,
    budget: Annotated[int, typer.Option(help="The most runs to search with.")] = shrinking.BUDGET,
    shrink_budget: Annotated[
        int, typer.Option(min=1, help="The most runs to shrink with.")
    ] = shrinking.BUDGET,
    out: OutOption = None,
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    design: DesignOption = None,
    llm_settings: LlmOption = None,
    assignments: SetOption = None,
    allow_foreign_code: ForeignCodeFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Search seeds and fault mixes for a failure, and shrink it.

    Exits with 1 if it finds one.
    """
    (agent,) = expand_agents([agent], model, base_url, design, llm_settings)
    with _guard_output(as_json):
        compiled = compile_scenario(scenario, assignments, allow_foreign_code)
        agent_spec = resolve_agent(agent)
        found = find_failure(compiled, agent_spec, tools, budget)
        failure = found.failure
        shrunk = failure and shrinking.shrink(
            compiled.with_scenario(failure.scenario, ()), failure, agent_spec, shrink_budget
        )
    data, lines = _report_failure(shrunk, agent_spec, out) if shrunk else (None, [])
    searched = f"{_format_count(found.runs, 'run')} on {_format_count(found.seeds, 'seed')}"
    skipped = f"Skipped {_format_count(found.skipped, 'seed')} on which it fails with no faults."
    heading = [f"Found {'a' if shrunk else 'no'} failure in {searched}."]
    heading += [skipped] if found.skipped else []
    if found.unverified:
        heading += [
            f"{_format_count(found.unverified, 'run')} passed unverified: {UNVERIFIED_REASON}"
        ]
    counts = {"runs": found.runs, "seeds": found.seeds, "skipped": found.skipped}
    counts |= {"unverified": found.unverified} if found.unverified else {}
    _show(counts | {"failure": data}, [*heading, *lines], as_json)
    if shrunk:
        raise typer.Exit(1)


@contextmanager
def _guard_output(as_json: bool) -> Iterator[None]:
    """Keep what agents print out of the JSON, and a provider's outage from exiting with 1."""
    try:
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            yield
    except InfraError as error:
        raise ScenarioError(f"the search stopped, since {error}") from None


def _report_failure(
    shrunk: shrinking.Shrunk, agent_spec: AgentSpec, out: Path | None
) -> tuple[dict[str, Any], list[str]]:
    """Write the file, if one is wanted, and return the failure as data and as lines of text."""
    from complexmcp.experiments.repro_file import format_repro_line, format_yaml, write_repro_file

    episode, path = shrunk.episode, out and out.expanduser()
    if path:
        write_repro_file(episode, agent_spec.argument, path)
    repro = format_repro_line(episode, agent_spec.argument, path)
    faults, runs = _format_count(shrunk.faults_before, "fault"), _format_count(shrunk.runs, "run")
    outcome = f"Shrunk {faults} to {shrunk.faults_after} in {runs}."
    lines = [
        f"{episode.agent} fails {episode.task.name} on seed {episode.seed}. "
        + (outcome if shrunk.faults_after else "It needs no faults to fail."),
        *shrunk.task_note,
        *shrunk.caveats,
        "",
        *format_yaml(episode, Path.cwd()).splitlines(),
        "",
        *episode.why_failed,
        *(episode.error or "").splitlines()[-1:],
        f"Reproduce with: {repro}",
    ]
    data = {
        "scenario": as_data(episode.scenario),
        "seed": episode.seed,
        "faults_before": shrunk.faults_before,
        "faults_after": shrunk.faults_after,
        "steps_before": shrunk.steps_before,
        "steps_after": len(episode.task.steps),
        "runs": shrunk.runs,
        "caveats": shrunk.caveats,
        "why_failed": episode.why_failed,
        "repro": repro,
    }
    return data, lines


def _format_count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _show(data: object, lines: list[str], as_json: bool) -> None:
    if as_json:
        print_json(data)
    else:
        console().print("\n".join(map(printable, lines)), soft_wrap=True)
