"""This module repairs the streams of servers that copy OpenAI's Chat Completions loosely."""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from typing import Any

from openai.types.chat import ChatCompletionChunk
from openai.types.chat.chat_completion_chunk import ChoiceDelta, ChoiceDeltaToolCall
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)
from pydantic_ai.models.cerebras import CerebrasModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIStreamedResponse


class ChatClient(OpenAIChatModel):
    """This client speaks Chat Completions, and repairs what it is streamed."""

    @property
    def streamed_response_cls(self) -> type[OpenAIStreamedResponse]:
        return _RepairedStream

    def request_stream(self, messages: list[ModelMessage], *rest: Any, **named: Any) -> Any:
        moved = [_move_images(m) if isinstance(m, ModelRequest) else m for m in messages]
        return super().request_stream(moved, *rest, **named)


def _move_images(request: ModelRequest) -> ModelRequest:
    """Move results' images to one user message after them, since a tool message holds only text.

    pydantic-ai would do so too, but would quote the text as JSON, escaping a reply's every quote.
    """
    parts, moved = list(request.parts), list[UserContent]()
    for at, part in enumerate(parts):
        if isinstance(part, ToolReturnPart) and part.files:
            text = part.model_response_str(wrap_if_error=False)
            parts[at] = ToolReturnPart(
                part.tool_name, text, part.tool_call_id, outcome=part.outcome
            )
            call = f"{part.tool_name} (call {part.tool_call_id})"
            moved += [f"The result of {call} came with this:", *part.files]
    return replace(request, parts=[*parts, UserPromptPart(moved)]) if moved else request


class CerebrasClient(ChatClient, CerebrasModel):
    """This client adds Cerebras's own settings."""


class _RepairedStream(OpenAIStreamedResponse):
    """This stream keeps parallel calls apart, and loses no finish reason."""

    async def validate_chunks(self) -> AsyncIterator[ChatCompletionChunk]:
        calls: list[_StreamedCall] = []
        async for chunk in super().validate_chunks():
            for choice in chunk.choices or ():
                # pydantic-ai skips a choice that has no delta, and its finish reason with it.
                choice.delta = choice.delta or ChoiceDelta()
                for piece in choice.delta.tool_calls or ():
                    _renumber(piece, calls)
            yield chunk


@dataclass(slots=True)
class _StreamedCall:
    """A streamed call holds what has come of one call, under the index that the server gave it."""

    number: int
    index: int | None
    id: str | None
    name: str = ""
    arguments: str = ""

    @property
    def is_whole(self) -> bool:
        try:
            return isinstance(json.loads(self.arguments), dict)
        except (ValueError, RecursionError):
            return False


def _renumber(piece: ChoiceDeltaToolCall, calls: list[_StreamedCall]) -> None:
    """Give a piece its own call's index. Some servers give every call the index 0, or none."""
    if not (call := _find_call(piece, calls)):
        calls.append(call := _StreamedCall(len(calls), piece.index, piece.id))
    piece.index = call.number
    if function := piece.function:
        if function.name == call.name:  # Some repeat the name, which would be added to itself.
            function.name = None
        call.name += function.name or ""
        if isinstance(function.arguments, str):
            call.arguments += function.arguments


def _find_call(piece: ChoiceDeltaToolCall, calls: list[_StreamedCall]) -> _StreamedCall | None:
    """Return the call that a piece continues, or None if it begins one."""
    latest_first = [call for call in reversed(calls) if call.index == piece.index]
    if not latest_first:
        return None
    same_id = next((call for call in latest_first if piece.id and call.id == piece.id), None)
    call, function = same_id or latest_first[0], piece.function
    if not (function and function.name):
        return call
    if same_id:  # Some give every call one id, and some end a call by naming it again.
        differs = function.name != call.name or function.arguments not in (None, "", call.arguments)
        return None if call.is_whole and differs else call
    return None if (piece.id and call.id) or call.is_whole else call
