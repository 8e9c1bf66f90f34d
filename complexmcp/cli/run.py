"""This module defines `complexmcp run`, which shows one episode as text or as JSON."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import Any

from complexmcp.api.resolve import resolve_agent
from complexmcp.core.trace import Call, End, Event, FaultEvent, HealthEvent, Turn, Wait, to_json
from complexmcp.runner.episode import Episode
from complexmcp.runner.run import run_episode
from complexmcp.scoring.review import UNVERIFIED_REASON, count_by_skill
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
    SeedOption,
    SetOption,
    ToolsOption,
    compile_scenario,
    expand_agents,
    parse_memory,
)
from complexmcp.terminal.output import console, print_json, print_table, printable


def run(
    scenario: ScenarioArgument,
    agent: AgentOption,
    seed: SeedOption = 0,
    tools: ToolsOption = None,
    memory: MemoryOption = None,
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    design: DesignOption = None,
    llm_settings: LlmOption = None,
    assignments: SetOption = None,
    allow_foreign_code: ForeignCodeFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Run one episode, and show its task, timeline and metrics."""
    (agent,) = expand_agents([agent], model, base_url, design, llm_settings)
    compiled = compile_scenario(scenario, assignments, allow_foreign_code)
    memory_json = parse_memory(memory, compiled)
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        episode = run_episode(
            compiled, resolve_agent(agent), seed, tools, {}, memory_json=memory_json
        )
    if as_json:
        print_json(_as_data(episode))
    else:
        _print_episode(episode)


def _as_data(episode: Episode) -> dict[str, Any]:
    task = episode.task
    call_keys = ("tool", "arguments", "started_s", "ended_s", "is_error", "status", "fault")
    return {
        "scenario": episode.scenario.name,
        "fingerprint": episode.fingerprint,
        "agent": episode.agent,
        "scripted": episode.scripted,
        "seed": episode.seed,
        "tools": episode.tools,
        "task": {"name": task.name, "description": task.description},
        "ended_by": episode.ended_by,
        "solution": episode.solution and asdict(episode.solution),
        "feasible": episode.feasible,
        "metrics": dict(episode.metrics),
        "usage": episode.usage and asdict(episode.usage),
        "cases": [case._asdict() for case in episode.review.cases],
        "why_failed": episode.why_failed,
        "error": episode.error,
        "calls": [{key: getattr(call, key) for key in call_keys} for call in episode.calls],
        "events": [*map(to_json, episode.events)],
        **({} if episode.memory is None else {"memory": episode.memory}),
        "digest": episode.digest,
        "repro": episode.repro,
    }


def _print_episode(episode: Episode) -> None:
    out = console()
    who = f"{episode.agent} (scripted)" if episode.scripted else episode.agent
    tools = "1 tool" if episode.tools == 1 else f"{episode.tools} tools"
    title = f"{episode.task.name}: {who}, seed {episode.seed}, {tools}"
    out.print(printable(title), style="bold")
    for line in filter(None, episode.task.description.splitlines()):
        out.print(printable(line))
    out.print()
    print_table(["at", "event", "outcome"], _list_timeline(episode), right="0")
    out.print()
    figures = {**episode.metrics, **(asdict(episode.usage) if episode.usage else {})}
    cells = [(name, _format_value(value)) for name, value in figures.items()]
    half = (len(cells) + 1) // 2
    pairs = zip(cells[:half], [*cells[half:], ("", "")], strict=False)
    print_table(["metric", "value"] * 2, [(*left, *right) for left, right in pairs], right="13")
    out.print()
    if episode.review.cases and episode.metrics.success is not None:
        print_table(["skill", "right", "wrong cases"], _list_skills(episode), right="1")
        out.print()
    if episode.metrics.unverified:
        out.print(f"This success is unverified: {UNVERIFIED_REASON}", style="yellow")
    for reason in episode.why_failed:
        out.print(printable(reason), style="red")
    for line in (episode.error or "").splitlines():
        out.print(printable(line), soft_wrap=True)
    out.print(f"Reproduce with: {printable(episode.repro)}", soft_wrap=True)


def _list_skills(episode: Episode) -> Iterator[tuple[str, str, str]]:
    cases = episode.review.cases
    for skill, (right, total) in count_by_skill(cases).items():
        wrong = [case.id for case in cases if case.skill == skill and not case.correct]
        yield skill, f"{right} of {total}", ", ".join(wrong)


def _format_value(value: object) -> str:
    return "n/a" if value is None else f"{value:.5g}" if isinstance(value, float) else str(value)


def _list_timeline(episode: Episode) -> Iterator[tuple[str, str, str]]:
    review = episode.review
    graded = zip(review.alignment.graded_calls, review.verdicts, strict=True)
    for event in episode.events:
        if isinstance(event, Call):
            entry, verdict = next(graded)
            notes = [_describe_outcome(event), verdict, *(["premature"] if entry.premature else [])]
            call = printable(f"{event.tool} {event.arguments_json}", 64)
            yield f"{event.started_s:.2f}", call, ", ".join(notes)
        elif description := _describe_event(event):
            yield f"{event.at_s:.2f}", *description


def _describe_outcome(call: Call) -> str:
    parts = [
        str(call.status) if call.outcome == "error" else call.outcome.replace("_", " "),
        call.fault,
        f"(wait {call.retry_after_s:g} s)" if call.retry_after_s else None,
    ]
    return " ".join(filter(None, parts))


def _describe_event(event: Event) -> tuple[str, str] | None:
    match event:
        case FaultEvent():
            return f"* {event.kind} {'begins' if event.began else 'ends'} on {event.where}", ""
        case HealthEvent():
            return f"* {event.server} is {event.state.replace('maint', 'under maint')}", ""
        case Wait():
            return f"waits {event.for_s:g} s", ""
        case Turn(messages=[*_, message]):
            words = " ".join(message.text.split()) or ", ".join(name for name, _ in message.calls)
            tokens = f"{event.input_tokens:,} + {event.output_tokens:,} tokens"
            return printable(f"{event.speaker}: {words}", 64), tokens
        case End(status=None):
            return "ends", event.ended_by
        case End():
            return printable(f"answers {event.answer_json}", 64), str(event.status)
    return None
