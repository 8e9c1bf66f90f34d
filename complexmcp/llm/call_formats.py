"""A model asks for tools in one of two formats: by function calling, or by writing ReAct text."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, Protocol

from pydantic_ai import ToolDefinition
from pydantic_ai.messages import (
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)

from complexmcp.core.trace import Message
from complexmcp.llm.images import SentImage
from complexmcp.llm.tool_access import Spec, format_schema

REACT_RULES = """\
You use tools by writing text in this form:

Thought: what you will do next, and why
Action: the tool's name
Action Input: its arguments, as one JSON object

Then stop. The result comes back as "Observation: ...". Several actions in one message are sent at \
the same time. When you have finished, write:

Final Answer: your answer"""

_LABEL = re.compile(
    r"(?:^[ \t>#*_`-]{0,12}|(?<=[ \t*])(?=(?-i:Action[ _]Input|Final Answer)))"
    r"(thought|action[ _]input|action|observation|final[ _]answer)[ \d*_`]{0,8}:[*_]{0,2}",
    re.IGNORECASE | re.MULTILINE,
)
_DECODER = json.JSONDecoder()
_NAME = re.compile(r"[\w.-]+")
_NO_ACTION = ("", "none", "n")  # The last is how "N/A" begins.


@dataclass(frozen=True, slots=True)
class ParsedReply:
    """A parsed reply holds a model's calls or its answer. With neither, it needs a reminder."""

    message: Message
    """The reply as the model wrote it."""
    response: ModelResponse
    """The reply as it goes back to the provider."""
    calls: tuple[tuple[str, str], ...]
    answer: str | None
    ending_dropped: bool = False
    """True if the reply ran on past its calls, so that it does not matter how it ended."""


@dataclass(frozen=True, slots=True)
class SentResult:
    """A sent result is a tool's reply or error as a model gets it."""

    is_error: bool
    text: str
    images: tuple[SentImage, ...] = ()

    @property
    def files(self) -> list[UserContent]:
        return [image.file for image in self.images]


class CallFormat(Protocol):
    """A call format says how tools, calls and results are written in a conversation."""

    reminder: str

    def offer_tools(
        self, instructions: str, specs: Sequence[Spec]
    ) -> tuple[str, list[ToolDefinition]]:
        """Return the system prompt and the tools of a request."""

    def parse(self, response: ModelResponse) -> ParsedReply:
        """Find the calls or the answer in a response."""

    def format_results(self, parsed: ParsedReply, results: Sequence[SentResult]) -> ModelRequest:
        """Return the message that carries a result for each call, in the calls' order."""


class FunctionCalling:
    """This format uses the provider's own tool calls."""

    reminder = "Your reply was empty. Call a tool, or give your answer."

    def __init__(self) -> None:
        self._used_ids: set[str] = set()
        self._spare_ids = (f"call{number:05}" for number in count())

    def offer_tools(
        self, instructions: str, specs: Sequence[Spec]
    ) -> tuple[str, list[ToolDefinition]]:
        return instructions, [
            ToolDefinition(
                name=spec.name,
                description=spec.description,
                parameters_json_schema=spec.input_schema,
                strict=False,
            )
            for spec in specs
        ]

    def parse(self, response: ModelResponse) -> ParsedReply:
        text = response.text or ""
        calls = tuple((call.tool_name, _format_arguments(call)) for call in response.tool_calls)
        parts = [self._repair(p) if isinstance(p, ToolCallPart) else p for p in response.parts]
        answer = text if text.strip() and not calls else None
        kept = replace(response, parts=parts) if calls or answer else _make_text_response(text)
        return ParsedReply(Message("assistant", text, calls), kept, calls, answer)

    def format_results(self, parsed: ParsedReply, results: Sequence[SentResult]) -> ModelRequest:
        """Put images in their results. An error's come last, since Anthropic takes none in one."""
        returns, last = [], []
        for call, result in zip(parsed.response.tool_calls, results, strict=True):
            part = ToolReturnPart(call.tool_name, result.text, call.tool_call_id)
            if result.is_error:
                part.outcome = "failed"
                if result.images:
                    heading = f"The error from {call.tool_name} came with this:"
                    last.append(UserPromptPart([heading, *result.files]))
            elif result.images:
                part.content = [result.text, *result.files]
            returns.append(part)
        return ModelRequest([*returns, *last])

    def _repair(self, call: ToolCallPart) -> ToolCallPart:
        """Give the call a unique id and arguments that parse, or providers refuse the history."""
        call_id = call.tool_call_id
        while not call_id or call_id in self._used_ids:
            call_id = next(self._spare_ids)
        self._used_ids.add(call_id)
        try:
            parse_arguments(_format_arguments(call))
        except ValueError:
            call = replace(call, args={})
        return replace(call, tool_call_id=call_id)


def parse_arguments(text: str) -> dict[str, Any]:
    """Parse a call's arguments, or raise a ValueError that is worded for the model.

    Empty text means no arguments.
    """
    try:
        arguments = json.loads(text.strip() or "{}", parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"they are not valid JSON ({error})") from None
    if not isinstance(arguments, dict):
        raise ValueError("they must be one JSON object")
    return arguments


def _refuse_constant(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON value")


def _format_arguments(call: ToolCallPart) -> str:
    return call.args if isinstance(call.args, str) else json.dumps(call.args or {})


def _make_text_response(text: str) -> ModelResponse:
    """Wrap text in a response, with a placeholder for none: providers refuse an empty message."""
    return ModelResponse([TextPart(text if text.strip() else "(nothing)")])


class ReAct:
    """This format is plain text, for models without function calling."""

    reminder = (
        'Write "Action:" and "Action Input:" lines to use a tool, or "Final Answer:" to finish.'
    )

    def offer_tools(
        self, instructions: str, specs: Sequence[Spec]
    ) -> tuple[str, list[ToolDefinition]]:
        listed = (f"{s.name}: {s.description}\nArguments: {format_schema(s)}" for s in specs)
        return "\n\n".join([instructions, REACT_RULES, "The tools:", *listed]), []

    def parse(self, response: ModelResponse) -> ParsedReply:
        step = parse_react(text := response.text or "")
        message, kept = Message("assistant", text), _make_text_response(step.kept)
        return ParsedReply(message, kept, step.calls, step.answer, ending_dropped=step.kept != text)

    def format_results(self, parsed: ParsedReply, results: Sequence[SentResult]) -> ModelRequest:
        items = [item for each in results for item in (f"Observation: {each.text}", *each.files)]
        if any(each.images for each in results):
            return ModelRequest([UserPromptPart(items)])
        return ModelRequest.user_text_prompt("\n".join(map(str, items)))


@dataclass(frozen=True, slots=True)
class ReActStep:
    """A step is what a ReAct text holds. With neither calls nor an answer, it broke the form."""

    kept: str
    """The text up to any observation that the model made up."""
    calls: tuple[tuple[str, str], ...] = ()
    answer: str | None = None


def parse_react(text: str) -> ReActStep:
    """Read any text leniently as a step. An answer after an action is a guess, and is dropped."""
    calls: list[tuple[str, str]] = []
    end = 0
    while label := _LABEL.search(text, end):
        end = _find_section_end(text, label.end())
        kind, body = label[1].lower().replace("_", " "), text[label.end() : end]
        if calls and kind in ("observation", "final answer"):
            return ReActStep(text[: label.start()].rstrip(), tuple(calls))
        if kind == "final answer":
            return ReActStep(text, answer=text[label.end() :].strip())
        if kind == "action" and (name := _NAME.search(body)) and name[0].lower() not in _NO_ACTION:
            rest = body[name.end() :]
            calls.append((name[0].rstrip("."), _extract_arguments(rest) if "{" in rest else ""))
        elif kind == "action input" and calls:
            calls[-1] = calls[-1][0], _extract_arguments(body)
    return ReActStep(text, tuple(calls))


def _find_section_end(text: str, start: int) -> int:
    """Return where the next label starts. What looks like one inside a JSON object is data."""
    following = _LABEL.search(text, start)
    if following and (brace := text.find("{", start, following.start())) >= 0:
        with suppress(ValueError, RecursionError):
            # Given the whole text, each failure would count its lines from the top.
            following = _LABEL.search(text, brace + _DECODER.raw_decode(text[brace:])[1])
    return following.start() if following else len(text)


def _extract_arguments(body: str) -> str:
    """Return the JSON object amid any fences and prose, or else the bare text, to be refused."""
    start = body.find("{")
    try:
        _, end = _DECODER.raw_decode(body, max(0, start))
    except (ValueError, RecursionError):
        return body.strip()
    return body[max(0, start) : end]
