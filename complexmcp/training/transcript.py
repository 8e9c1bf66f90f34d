"""An episode that ended with an answer, as the messages of an OpenAI chat."""

import json
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import count

from complexmcp.episode.episode import Episode
from complexmcp.errors import needs_extra
from complexmcp.llm import react
from complexmcp.registry.call_path import MAX_ARGUMENT_CHARS
from complexmcp.registry.wait_tool import WAIT_TOOL
from complexmcp.trace import Call, Message
from complexmcp.training.rounds import rounds_of
from complexmcp.values import Json, canonical, snapshot

with needs_extra("llm"):
    from complexmcp.llm.designs import INSTRUCTIONS
    from complexmcp.llm.dialects import parse_arguments


def conversation_of(episode: Episode) -> list[Message]:
    """A lone model's own, or else the one in which a model makes the episode's calls."""
    if len({turn.speaker for turn in episode.turns}) != 1 or episode.turns[0].speaker != "agent":
        return list(_retold(episode))
    first, *rest = episode.messages
    said = [first, *(each for each in rest if each.role != "system")]
    return list(_as_plain_text(said)) if is_react(said) else said


def is_react(conversation: Sequence[Message]) -> bool:
    return conversation[0].role == "system" and react.RULES in conversation[0].text


def in_openai_shape(conversation: Sequence[Message], *, string_arguments: bool) -> list[Json]:
    """Ids have nine letters and digits, the one form that Mistral's templates take."""
    fresh_ids = (f"call{number:05}" for number in count())
    awaited: deque[str] = deque()
    messages = []
    for each in conversation:
        message: dict[str, Json] = {"role": each.role, "content": each.text}
        if each.role == "tool":
            message |= {"tool_call_id": awaited.popleft(), "name": each.tool}
        for name, written in each.calls:
            awaited.append(call_id := next(fresh_ids))
            arguments = _object_in(written)
            function = {
                "name": name,
                "arguments": _json_text(arguments) if string_arguments else arguments,
            }
            call = {"id": call_id, "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        messages.append(message)
    return messages


def _retold(episode: Episode) -> Iterator[Message]:
    yield Message("system", INSTRUCTIONS)
    yield Message("user", episode.task.description)
    for each in rounds_of(episode.calls):
        if each.wait_s:
            seconds = int(each.wait_s) if each.wait_s.is_integer() else each.wait_s
            yield Message("assistant", "", ((WAIT_TOOL.name, canonical({"seconds": seconds})),))
            yield Message("tool", canonical({"waited_s": each.wait_s}), tool=WAIT_TOOL.name)
        yield Message("assistant", "", tuple((c.tool, c.arguments_json) for c in each.calls))
        yield from (Message("tool", _reply_to(call), tool=call.tool) for call in each.calls)
    yield Message("assistant", _last_words(episode))


def _reply_to(call: Call) -> str:
    if not call.delivered:
        return "Error: no reply came in time."
    return f"Error: {call.text}" if call.is_error else call.text


def _last_words(episode: Episode) -> str:
    """In the form that `INSTRUCTIONS` asks for."""
    solution = episode.solution
    assert solution
    answer = solution.answer
    text = "" if answer is None else answer if isinstance(answer, str) else _json_text(answer)
    if solution.status == "done" or text.startswith(word := solution.status.upper()):
        return text
    last_tries = {(call.tool, call.arguments_json): call for call in episode.calls}
    failed = dict.fromkeys(call.tool for call in last_tries.values() if call.is_error)
    why = f"I could not get {' or '.join(failed)} to work." if failed else "I cannot do this."
    return f"{word}: {text or why}"


def _as_plain_text(conversation: Sequence[Message]) -> Iterator[Message]:
    """As ReAct sends it: a turn's results are one user message, and made-up ones are cut."""
    observed: list[str] = []
    for each in conversation:
        if each.role == "tool":
            observed.append(f"Observation: {each.text}")
            continue
        if observed:
            yield Message("user", "\n".join(observed))
            observed = []
        yield Message("assistant", react.read(each.text).kept) if each.role == "assistant" else each


def _object_in(written: str) -> dict[str, Json]:
    """Arguments that were refused as unreadable become none, since no template can show them."""
    try:
        snapshot(arguments := parse_arguments(written), MAX_ARGUMENT_CHARS)
    except ValueError:
        return {}
    return arguments


def _json_text(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)
