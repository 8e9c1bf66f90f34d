"""A model's replies as JSON, and a model that plays them back with no key."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, cast

from complexmcp.errors import needs_extra
from complexmcp.llm.models.errors import ContextOverflow, MalformedCall, OffRecord
from complexmcp.llm.models.model import Model, Reply
from complexmcp.values import Json

if TYPE_CHECKING:
    from pydantic_ai import ModelMessage, ModelResponse, ToolDefinition

_SCORED = {kind.__name__: kind for kind in (ContextOverflow, MalformedCall)}
_SEEN_BY_MODEL = ("part_kind", "content", "tool_name", "args", "tool_call_id")


def reply_to_json(reply: Reply) -> dict[str, Json]:
    from pydantic_ai import ModelMessagesTypeAdapter

    (response,) = ModelMessagesTypeAdapter.dump_python([reply.response], mode="json")
    return {each.name: getattr(reply, each.name) for each in fields(reply)} | {"response": response}


def reply_from_json(stored: dict[str, Json]) -> Reply:
    with needs_extra("llm"):
        from pydantic_ai import ModelMessagesTypeAdapter

    (response,) = ModelMessagesTypeAdapter.validate_python([stored["response"]])
    return replace(Reply(**stored), response=cast("ModelResponse", response))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _asked(messages: Sequence[ModelMessage], tools: Sequence[ToolDefinition]) -> dict[str, str]:
    """Digests of what the model is shown. Timestamps and the like are no part of it."""
    said = [
        [getattr(message, "instructions", None)]
        + [[getattr(part, name, None) for name in _SEEN_BY_MODEL] for part in message.parts]
        for message in messages
    ]
    offered = [(tool.name, tool.description, tool.parameters_json_schema) for tool in tools]
    return {"messages": _digest(said), "tools": _digest(offered)}


class Recorder(Model):
    """Passes requests on to `model`. `records` gains a JSON object for each reply."""

    def __init__(self, model: Model) -> None:
        self.name = model.name
        self.records: list[dict[str, Json]] = []
        self._model = model

    async def reply(
        self, messages: Sequence[ModelMessage], tools: Sequence[ToolDefinition] = ()
    ) -> Reply:
        asked = _asked(messages, tools)
        try:
            reply = await self._model.reply(messages, tools)
        except tuple(_SCORED.values()) as error:
            self.records.append({**asked, "error": type(error).__name__, "message": str(error)})
            raise
        self.records.append({**asked, "reply": reply_to_json(reply)})
        return reply


class Playback(Model):
    """Gives each record once, to the request that earned it, in whatever order they come."""

    def __init__(self, name: str, records: Iterable[dict[str, Json]]) -> None:
        self.name = name
        self._left = list(records)
        self._played = 0

    async def reply(
        self, messages: Sequence[ModelMessage], tools: Sequence[ToolDefinition] = ()
    ) -> Reply:
        record = self._take(_asked(messages, tools))
        if "error" in record:
            raise _SCORED[record["error"]](record["message"])
        return reply_from_json(record["reply"])

    def _take(self, asked: dict[str, str]) -> dict[str, Json]:
        self._played += 1
        alike = [record for record in self._left if record["messages"] == asked["messages"]]
        for record in alike:
            if record["tools"] == asked["tools"]:
                self._left.remove(record)
                return record
        what = "tools" if alike else "messages"
        why = f"its {what} differ" if self._left else "no replies are left"
        raise OffRecord(f"{self.name}: request {self._played} departs from the recording: {why}")
