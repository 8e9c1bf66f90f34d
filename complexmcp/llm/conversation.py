"""A conversation asks a model, makes its calls and tells it the results, until it answers.

Every design shares this loop. It knows nothing of episodes, so that it runs on any event loop and
over any tools:

    chat = Conversation(model, tools=lambda: specs, call=call)
    answer = await chat.ask("What is in my notes?")
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from pydantic_ai import ToolDefinition
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    ToolCallPart,
)

from complexmcp.core.agent import ToolResult, ToolSpec, size_bytes
from complexmcp.core.errors import EndEpisode
from complexmcp.core.trace import Message, Turn
from complexmcp.llm.call_formats import CallFormat, FunctionCalling, ParsedReply, parse_arguments
from complexmcp.llm.context import BYTES_PER_TOKEN, Context, Round, fit_results
from complexmcp.llm.models import (
    ContextOverflow,
    MalformedCall,
    Model,
    ModelError,
    ModelRefusal,
    NoVision,
    ProviderFailure,
    Reply,
    TruncatedReply,
)
from complexmcp.llm.models.providers import choose_keep_images
from complexmcp.llm.tool_access import Spec, format_schema

MAX_REMINDERS = 2
"""After this many reminders in a row, whatever the model says is its answer."""

_UNFINISHED: dict[str | None, tuple[type[ModelError], str]] = {
    "length": (TruncatedReply, "the reply was cut off at the limit on tokens; raise max_tokens"),
    "content_filter": (ModelRefusal, "the model or a content filter declined to reply"),
    "error": (ProviderFailure, "the provider broke off the reply"),
}
"""The finish reasons after which a reply is no answer, and none of its calls is made."""


class ConversationHooks:
    """Hooks observe a conversation. Each method may raise to stop it."""

    def before_turn(self) -> None:
        """Run just before the model is asked."""

    async def after_turn(self, turn: Turn) -> None:
        """Run when the model has replied, before its calls are made."""

    async def on_invalid_arguments(self, name: str, arguments: str) -> None:
        """Run when a call is refused because its arguments are not a JSON object."""

    def on_no_vision(self, error: NoVision) -> None:
        """Run when the model refuses images. Unless this raises, it goes on with text alone."""
        raise error


class Conversation:
    """A conversation puts questions to a model. Each goes on from the last, even if that raised.

    Args:
        tools: Gives the tools to offer. It is asked before every turn.
        call: Makes one call. A turn's calls are all started at once.
        call_format: By default, function calling.
        context_tokens: Old rounds are dropped, and long results cut, to stay within about this.
        keep_images: How many images stay in the context. With 0, the model gets only text.
        max_turns: For one question. Past it, `ask` raises `EndEpisode`.
        overhead: `user`, or a tool's name, if its messages come from another member of a team.
    """

    def __init__(
        self,
        model: Model,
        *,
        tools: Callable[[], Sequence[Spec]],
        call: Callable[[str, dict[str, Any]], Awaitable[ToolResult]],
        instructions: str = "",
        call_format: CallFormat | None = None,
        hooks: ConversationHooks | None = None,
        context_tokens: int | None = None,
        keep_images: int | None = None,
        max_turns: float = math.inf,
        speaker: str = "agent",
        overhead: Sequence[str] = (),
    ) -> None:
        self._model = model
        self._tools = tools
        self._call = call
        self._instructions = instructions
        self._format = call_format or FunctionCalling()
        self._hooks = hooks or ConversationHooks()
        self._context_bytes = (context_tokens or math.inf) * BYTES_PER_TOKEN
        self._max_turns = max_turns
        self._speaker = speaker
        self._overhead = overhead
        self._context = Context(
            choose_keep_images(model.name) if keep_images is None else keep_images
        )
        self._system = ""
        self._fixed_bytes = 0
        self._shown: set[tuple[str, str, str]] = set()
        self._unrecorded: list[Message] = []

    async def ask(self, question: str) -> str:
        """Return the model's answer, once it has made all the calls that it wants to."""
        asked = Message("user", question, overhead="user" in self._overhead)
        self._unrecorded.append(asked)
        request = ModelRequest.user_text_prompt(question)
        self._context.add(Round((request,), asked.size_bytes, is_question=True))
        turns = reminders = 0
        while (turns := turns + 1) <= self._max_turns:
            parsed = await self._take_turn()
            if parsed.calls:
                reminders = 0
                await self._answer_calls(parsed, asked)
            elif parsed.answer is None and (reminders := reminders + 1) <= MAX_REMINDERS:
                reminder = Message("user", self._format.reminder)
                self._add_round(parsed, [reminder], ModelRequest.user_text_prompt(reminder.text))
            else:
                self._add_round(parsed, [])
                return parsed.message.text if parsed.answer is None else parsed.answer
        raise EndEpisode("budget_limit")

    async def _take_turn(self) -> ParsedReply:
        self._hooks.before_turn()
        specs = self._tools()
        system, definitions = self._format.offer_tools(self._instructions, specs)
        self._fixed_bytes = _measure_text(system) + (
            sum(map(_measure_sent, specs)) if definitions else 0
        )
        if not self._context.fit(self._context_bytes - self._fixed_bytes):
            raise ContextOverflow("the tools and the latest messages exceed context_tokens")
        opening = [ModelRequest([SystemPromptPart(system)])] if system else []
        response, reply = await self._request(opening, definitions)
        parsed = self._format.parse(response)
        await self._hooks.after_turn(self._build_turn(system, specs, parsed, reply))
        if response.finish_reason in _UNFINISHED and not parsed.ending_dropped:
            kind, cause = _UNFINISHED[response.finish_reason]
            raise kind(f"{self._model.name}: {cause}")
        return parsed

    async def _request(
        self, opening: Sequence[ModelMessage], tools: list[ToolDefinition]
    ) -> tuple[ModelResponse, Reply | None]:
        """Ask the model. A call that the provider withheld becomes one with invalid arguments."""
        try:
            reply = await self._model.reply([*opening, *self._context.messages], tools)
        except NoVision as error:
            if not self._context.keep_images:
                raise
            self._hooks.on_no_vision(error)
            self._context.stop_images()
            return await self._request(opening, tools)
        except MalformedCall as error:
            named = [tool.name for tool in tools if tool.name in str(error)]
            call = ToolCallPart(max(named, key=len, default="unnamed"), "(withheld as malformed)")
            return ModelResponse([call]), None
        return reply.response, reply

    def _build_turn(
        self, system: str, specs: Sequence[Spec], parsed: ParsedReply, reply: Reply | None
    ) -> Turn:
        new, self._unrecorded = self._unrecorded, []
        if system != self._system:
            self._system, new = system, [Message("system", system), *new]
        offered = {(spec.name, spec.description, format_schema(spec)): spec for spec in specs}
        shown = sum(_measure_shown(spec) for key, spec in offered.items() if key not in self._shown)
        shown += sum(each.size_bytes for each in new if each.role == "tool")
        self._shown.update(offered)
        return Turn(
            at_s=0.0,
            order=0,
            speaker=self._speaker,
            messages=(*new, parsed.message),
            shown_bytes=shown,
            input_tokens=reply.input_tokens if reply else 0,
            output_tokens=reply.output_tokens if reply else 0,
            cost_usd=reply.cost_usd if reply else None,
            first_token_s=reply.first_token_s if reply else None,
            finish_reason=reply.response.finish_reason if reply else None,
        )

    async def _answer_calls(self, parsed: ParsedReply, asked: Message) -> None:
        results = await asyncio.gather(*(self._make_call(*call) for call in parsed.calls))
        free_bytes = (
            self._context_bytes - self._fixed_bytes - asked.size_bytes - parsed.message.size_bytes
        )
        sent = fit_results(results, free_bytes, vision=bool(self._context.keep_images))
        received = [
            Message(
                "tool",
                each.text,
                tool=name,
                overhead=name in self._overhead and not each.is_error,
                images=tuple((image.width, image.height) for image in each.images),
            )
            for (name, _), each in zip(parsed.calls, sent, strict=True)
        ]
        self._unrecorded += received
        size = sum(each.size_bytes for each in (parsed.message, *received))
        write = partial(self._format.format_results, parsed)
        self._context.add(Round((parsed.response,), size, results=sent, format_results=write))

    async def _make_call(self, name: str, written: str) -> ToolResult:
        try:
            arguments = parse_arguments(written)
        except ValueError as problem:
            await self._hooks.on_invalid_arguments(name, written)
            return ToolResult(True, f"invalid arguments: {problem}. You sent: {written[:200]}")
        return await self._call(name, arguments)

    def _add_round(
        self, parsed: ParsedReply, received: list[Message], *request: ModelRequest
    ) -> None:
        self._unrecorded += received
        size = sum(each.size_bytes for each in (parsed.message, *received))
        self._context.add(Round((parsed.response, *request), size))


def _measure_text(text: str) -> int:
    return len(text.encode(errors="replace"))


def _measure_sent(spec: Spec) -> int:
    return _measure_text(spec.name + spec.description + format_schema(spec))


def _measure_shown(spec: Spec) -> int:
    """Return a spec's size in bytes, as the numerator of `context_efficiency` counts it."""
    return size_bytes(spec) if isinstance(spec, ToolSpec) else _measure_sent(spec)
