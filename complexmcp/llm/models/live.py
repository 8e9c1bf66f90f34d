"""A model at a provider: streamed requests, retried in real time."""

import asyncio
import itertools
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, cast

from genai_prices import calc_price
from pydantic_ai import ModelMessage, ModelResponse, ToolDefinition
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import Model as Client
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.settings import ModelSettings

from complexmcp.llm.models.background import off_the_clocks
from complexmcp.llm.models.diagnosis import diagnose, is_passing
from complexmcp.llm.models.errors import (
    BadKey,
    ContextOverflow,
    MalformedCall,
    ModelError,
    ProviderFailure,
    SchemaRejected,
)
from complexmcp.llm.models.model import Model, Reply
from complexmcp.llm.models.providers import PROVIDERS
from complexmcp.llm.models.tool_schemas import schema_for
from complexmcp.llm.schemas import SchemaError
from complexmcp.wire.secrets import Secrets

MAX_BACKOFF_S = 60
MAX_RETRY_AFTER_S = 600
_MAX_MESSAGE_CHARS = 600
_JITTER = random.SystemRandom()


@cache
def _client(name: str, url: str | None, key: str, _loop: asyncio.AbstractEventLoop) -> Client:
    """Shared, so that episodes reuse connections. Those belong to the loop that opened them."""
    provider, _, model = name.partition(":")
    return PROVIDERS[provider].connect(model, url, key)


@dataclass(frozen=True, kw_only=True)
class LiveModel(Model):
    """It holds no connection, so it can be sent to a sweep's workers."""

    name: str
    base_url: str | None = field(repr=False)
    api_key: str | None = field(repr=False)
    transform_schemas: bool
    remove_fields: tuple[str, ...]
    retries: int
    backoff_s: float
    timeout_s: float
    settings: dict[str, Any] = field(repr=False)

    @property
    def provider(self) -> str:
        return self.name.partition(":")[0]

    async def reply(
        self, messages: Sequence[ModelMessage], tools: Sequence[ToolDefinition] = ()
    ) -> Reply:
        return await off_the_clocks(self._persist(list(messages), list(tools)))

    async def _persist(self, messages: list[ModelMessage], tools: list[ToolDefinition]) -> Reply:
        request = ModelRequestParameters(function_tools=[self._as_sent(tool) for tool in tools])
        for attempt in itertools.count(1):
            try:
                async with asyncio.timeout(self.timeout_s):
                    return await self._attempt(messages, request)
            except ModelError:
                raise
            except Exception as error:  # Each SDK lets some of its transport's own errors through.
                kind, cause = diagnose(error)
                asked_s = getattr(error, "retry_after", None) or 0
                hopeful = kind is ProviderFailure and is_passing(error)
            if not hopeful or attempt > self.retries or asked_s > MAX_RETRY_AFTER_S:
                break
            await asyncio.sleep(max(asked_s, self._backoff_s(attempt)))
        raise self._error(kind, f"after {attempt} attempts: {cause}" if attempt > 1 else cause)

    def _backoff_s(self, attempt: int) -> float:
        doubled: float = self.backoff_s * 2 ** (attempt - 1)
        return min(doubled * _JITTER.uniform(1, 1.5), MAX_BACKOFF_S)

    def _as_sent(self, tool: ToolDefinition) -> ToolDefinition:
        schema = tool.parameters_json_schema
        if self.transform_schemas:
            try:
                schema = schema_for(self.provider, schema, self.remove_fields)
            except SchemaError as error:
                raise self._error(SchemaRejected, f"{tool.name}: {error}") from None
        return replace(tool, parameters_json_schema=schema, strict=False)

    async def _attempt(
        self, messages: list[ModelMessage], request: ModelRequestParameters
    ) -> Reply:
        key = self.api_key or "none"  # The SDKs insist on one.
        client = _client(self.name, self.base_url, key, asyncio.get_running_loop())
        settings = cast("ModelSettings", {**self.settings, "max_retries": 0})
        started, first_token_at = time.monotonic(), None
        async with model_request_stream(
            client, messages, model_settings=settings, model_request_parameters=request
        ) as stream:
            async for _ in stream:
                first_token_at = first_token_at or time.monotonic()
        first_token_s = (first_token_at or time.monotonic()) - started
        response = stream.get()
        self._check_whole(response)
        usage = response.usage
        cost_usd = self._cost_usd(response)
        return Reply(response, usage.input_tokens, usage.output_tokens, cost_usd, first_token_s)

    def _check_whole(self, response: ModelResponse) -> None:
        reason = (response.provider_details or {}).get("finish_reason")
        if reason == "model_context_window_exceeded":
            raise self._error(ContextOverflow, "the reply ran into the end of the context window")
        if reason in ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL"):
            raise self._error(MalformedCall, f"the tool call could not be read ({reason})")
        if response.state != "complete":
            raise ConnectionError("the stream ended before the reply did")

    def _cost_usd(self, response: ModelResponse) -> float | None:
        if not response.usage.input_tokens:  # The server did not count.
            return None
        model, price_list = self.name.partition(":")[2], PROVIDERS[self.provider].price_list
        try:
            return float(calc_price(response.usage, model, provider_id=price_list).total_price)
        except (LookupError, ValueError):
            return None

    def _error(self, kind: type[ModelError], cause: str) -> ModelError:
        if kind is BadKey:
            cause += f"; check {PROVIDERS[self.provider].key_variables[0]}"
        named = {"key": self.api_key or "", "url": self.base_url or ""}
        secrets = Secrets([*named.items(), *self.settings.get("extra_headers", {}).items()])
        line = " ".join(secrets.redact(cause).split())
        return kind(f"{self.name}: {line[:_MAX_MESSAGE_CHARS]}")
