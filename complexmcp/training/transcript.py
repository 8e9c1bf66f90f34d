"""This module turns an answered episode into the messages and the tools of an OpenAI chat.

An agent's calls overlap and sleep as they please, so they are grouped into turns that a model can
take. The trace holds no list of tools, so that is rebuilt.
"""

import json
import math
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count

from complexmcp.api.resolve import resolve_scenario
from complexmcp.core.agent import ToolSpec
from complexmcp.core.errors import needs_extra
from complexmcp.core.trace import Call, Message, ServerToolsListed
from complexmcp.core.values import Json, canonical, snapshot
from complexmcp.experiments.replay import replay
from complexmcp.faults.schema import DRIFTS
from complexmcp.llm.tool_access import Spec
from complexmcp.runner.episode import Episode
from complexmcp.runner.external import mount
from complexmcp.sim.dispatch import MAX_ARGUMENT_CHARS
from complexmcp.sim.simulation import EpisodeConfig, Simulation
from complexmcp.sim.tool_list import WAIT_TOOL, spec_of

with needs_extra("llm"):
    from complexmcp.llm.call_formats import REACT_RULES, parse_arguments, parse_react
    from complexmcp.llm.designs import INSTRUCTIONS


def build_conversation(episode: Episode) -> list[Message]:
    """Return a lone model's own messages, or else ones in which a model makes the same calls."""
    turns = [turn for turn in episode.turns if turn.speaker != "memory"]
    if {turn.speaker for turn in turns} != {"agent"}:
        return list(_reconstruct(episode))
    first, *rest = (message for turn in turns for message in turn.messages)
    messages = [first, *(each for each in rest if each.role != "system")]
    return list(_format_as_react(messages)) if is_react(messages) else messages


def is_react(conversation: Sequence[Message]) -> bool:
    return conversation[0].role == "system" and REACT_RULES in conversation[0].text


def format_for_openai(conversation: Sequence[Message], *, string_arguments: bool) -> list[Json]:
    """Return the messages in OpenAI's format.

    Ids have nine letters and digits, the one form that Mistral's templates take.
    """
    fresh_ids = (f"call{number:05}" for number in count())
    awaited: deque[str] = deque()
    messages = []
    for each in conversation:
        message: dict[str, Json] = {"role": each.role, "content": each.text}
        if each.role == "tool":
            message |= {"tool_call_id": awaited.popleft(), "name": each.tool}
        for name, written in each.calls:
            awaited.append(call_id := next(fresh_ids))
            arguments = _parse_or_drop_arguments(written)
            function = {
                "name": name,
                "arguments": _dump_json(arguments) if string_arguments else arguments,
            }
            call = {"id": call_id, "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        messages.append(message)
    return messages


def _reconstruct(episode: Episode) -> Iterator[Message]:
    yield Message("system", INSTRUCTIONS)
    yield Message("user", episode.task.description)
    for each in _group_into_rounds(episode.calls):
        if each.wait_s:
            seconds = int(each.wait_s) if each.wait_s.is_integer() else each.wait_s
            yield Message("assistant", "", ((WAIT_TOOL.name, canonical({"seconds": seconds})),))
            yield Message("tool", canonical({"waited_s": each.wait_s}), tool=WAIT_TOOL.name)
        yield Message("assistant", "", tuple((c.tool, c.arguments_json) for c in each.calls))
        yield from (Message("tool", _format_reply(call), tool=call.tool) for call in each.calls)
    yield Message("assistant", _format_solution(episode))


def _format_reply(call: Call) -> str:
    if not call.delivered:
        return "Error: no reply came in time."
    return f"Error: {call.text}" if call.is_error else call.text


def _format_solution(episode: Episode) -> str:
    """Return the final message, in the form that `INSTRUCTIONS` asks for."""
    solution = episode.solution
    assert solution
    answer = solution.answer
    text = "" if answer is None else answer if isinstance(answer, str) else _dump_json(answer)
    if solution.status == "done" and (episode.task.job or episode.task.process):
        return text or "Done."  # It asks for no answer, but a model should not learn silence.
    if solution.status == "done" or text.startswith(word := solution.status.upper()):
        return text
    last_tries = {(call.tool, call.arguments_json): call for call in episode.calls}
    failed = dict.fromkeys(call.tool for call in last_tries.values() if call.is_error)
    why = f"I could not get {' or '.join(failed)} to work." if failed else "I cannot do this."
    return f"{word}: {text or why}"


def _format_as_react(conversation: Sequence[Message]) -> Iterator[Message]:
    """Yield what ReAct sends: a turn's results are one user message, and made-up ones are cut."""
    observed: list[str] = []
    for each in conversation:
        if each.role == "tool":
            observed.append(f"Observation: {each.text}")
            continue
        if observed:
            yield Message("user", "\n".join(observed))
            observed = []
        yield (
            Message("assistant", parse_react(each.text).kept) if each.role == "assistant" else each
        )


def _parse_or_drop_arguments(written: str) -> dict[str, Json]:
    """Parse arguments. Those that were refused become none, since no template can show them."""
    try:
        snapshot(arguments := parse_arguments(written), MAX_ARGUMENT_CHARS)
    except ValueError:
        return {}
    return arguments


def _dump_json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)


@dataclass(slots=True)
class _CallRound:
    """A round is a wait, which may be 0, and then calls that are made together."""

    wait_s: float = 0.0
    calls: list[Call] = field(default_factory=list)


def _group_into_rounds(calls: Sequence[Call]) -> list[_CallRound]:
    """Group the calls so that none shares a round with one whose reply it could have used.

    A pause is waited out before the round that holds its call. Pauses that overlap share a wait.
    """
    rounds: list[_CallRound] = []
    waited_by: dict[int, float] = {}
    waited_s = 0.0
    for together in _batch(calls):
        wait_s = 0.0
        for call in together:
            cause, pause_s = _find_pause(call, [each for each in calls if _precedes(each, call)])
            since_s = waited_s - (waited_by[cause.sent] if cause else 0)
            wait_s = max(wait_s, math.ceil(round((pause_s - since_s) * 10, 3)) / 10)
        waited_s += wait_s
        waited_by |= {call.sent: waited_s for call in together}
        rounds.append(_CallRound(wait_s, together))
    return rounds


def _batch(calls: Sequence[Call]) -> Iterator[list[Call]]:
    together: list[Call] = []
    for call in calls:
        if any(_precedes(each, call) for each in together):
            yield together
            together = []
        together.append(call)
    if together:
        yield together


def _find_pause(call: Call, past: Sequence[Call]) -> tuple[Call | None, float]:
    """Return the call after which the agent slept before it made this one, and for how long.

    The trace holds no sleeps, so they are read from its gaps. A retry's is counted from its own
    last try or read-back, whatever else went on meanwhile.
    """
    if not past:
        return None, call.started_s
    cause = max(past, key=_get_end_s)
    woke_by_itself = _get_end_s(cause) < call.started_s
    if tries := [each for each in past if _is_repeat(each, call)]:
        if tries[-1].is_error and (announced_s := tries[-1].retry_after_s):
            return tries[-1], min(announced_s, call.started_s - _get_end_s(tries[-1]))
        checks = [each for each in past if each.tool == call.traits.read_back]
        last = max([*tries, *checks], key=_get_end_s)
        if last.is_error or woke_by_itself:
            cause = last
    return cause, call.started_s - _get_end_s(cause)


def _is_repeat(one: Call, other: Call) -> bool:
    return (one.tool, one.arguments_json) == (other.tool, other.arguments_json)


def _precedes(earlier: Call, call: Call) -> bool:
    """Return whether the agent had the reply, or had given up on it, when it sent `call`."""
    if earlier.gave_up_s is not None:
        return earlier.sent < call.sent and earlier.gave_up_s <= call.started_s
    return earlier.delivered and earlier.landed < call.sent


def _get_end_s(call: Call) -> float:
    return call.ended_s if call.gave_up_s is None else call.gave_up_s


def list_offered_tools(episode: Episode) -> list[Spec]:
    """Return the tools listed at the start, and any that came later and were called.

    They come from today's catalogue. If that is not the episode's, a `ScenarioError` is raised
    unless the episode still replays to the same trace.
    """
    compiled = resolve_scenario(episode.scenario)
    if compiled.fingerprint != episode.fingerprint:
        replay(compiled, episode)
    config, mounted = mount(compiled, episode.events, episode.seed, episode.tools)
    specs = {spec.name: spec for spec in _list_initial_tools(config)}
    known = config.selection.saved | config.selection.toolbox.tools
    for event in episode.events:
        if isinstance(event, ServerToolsListed) and event.order:
            known = mounted.update(event)[0] | known
    hints, called = episode.scenario.hints, set()
    for call in episode.calls:
        if call.tool in called or call.tool not in known or call.outcome == "unknown_tool":
            continue
        called.add(call.tool)
        tool = known[call.tool]
        specs.setdefault(tool.name, spec_of(tool, hints))
        renamed = call.request and call.arguments.keys() - call.request.keys()
        if renamed and not renamed <= specs[tool.name].input_schema.get("properties", {}).keys():
            specs[tool.name] = spec_of(tool, hints, (DRIFTS["rename_argument"],))
    return list(specs.values())


def cap_tools(
    specs: Sequence[Spec], max_tools: int, called: Collection[str], wanted: Collection[str]
) -> list[Spec]:
    """Keep, in their order, all the `called`, then up to the cap the `wanted`, then any."""
    ranked = sorted(specs, key=lambda spec: (spec.name not in called, spec.name not in wanted))
    kept = {spec.name for spec in ranked[:max_tools]}
    return [spec for spec in specs if spec.name in kept or spec.name in called]


def _list_initial_tools(config: EpisodeConfig) -> list[ToolSpec]:
    """List the tools as a model first sees them, with quotas, `clock_wait` and active faults."""
    tools = Simulation(config, (), wait_tool=config.scenario.wait_tool is not False).tools
    return [tools.spec(tool) for tool in tools.all()]
