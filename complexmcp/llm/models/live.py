"""A live model sends streamed requests to a provider, retries them and classifies their errors.

Every request runs on one real event loop in the background, so that an episode's loop sees no
socket.
"""

import asyncio
import itertools
import os
import random
import re
import threading
import time
from collections.abc import Coroutine, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, TypeVar, cast

from genai_prices import calc_price
from pydantic_ai import ModelMessage, ModelResponse, ToolDefinition
from pydantic_ai import exceptions as raised
from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import BinaryContent
from pydantic_ai.models import Model as Client
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.settings import ModelSettings

from complexmcp.llm.models.model import (
    BadKey,
    ContextOverflow,
    MalformedCall,
    Model,
    ModelError,
    NoVision,
    ProviderFailure,
    Reply,
    SchemaRejected,
    TooManyTools,
    UnknownModel,
    WrongApi,
)
from complexmcp.llm.models.providers import (
    FEWER_TOOLS,
    PROVIDERS,
    check_tool_count,
    connect,
    uses_responses,
)
from complexmcp.llm.models.replies import get_finish_word, normalise_reply
from complexmcp.llm.schemas import SchemaError, adapt_schema
from complexmcp.mcp_client.secrets import Secrets
from complexmcp.sim import watchdog
from complexmcp.sim.clock import VirtualLoop

T = TypeVar("T")

MAX_BACKOFF_S = 60
MAX_RETRY_AFTER_S = 600
_MAX_MESSAGE_CHARS = 600
_JITTER = random.SystemRandom()
_LOOP_LOCK = threading.Lock()


def _compile_any(*wordings: str) -> re.Pattern[str]:
    return re.compile("|".join(wordings), re.IGNORECASE)


_RATE = _compile_any(r"tokens per (min|hour|day)", r"rate.limit")
_OVERFLOW = _compile_any(  # Beyond those that pydantic-ai knows.
    r"exceeds? (the )?context (window|limit)",  # OpenAI; Anthropic, counting max_tokens
    r"input tokens exceed the configured limit",  # OpenAI
    r"request_too_large",  # Anthropic
    r"maximum prompt length",  # xAI
    r"context_length_exceeded",  # Cerebras, whose errors are not nested as OpenAI's are
    r"exceeds the available context size",  # llama.cpp
    r"(greater|longer) than the (model.{1,2}s )?context length",  # LM Studio, SGLang
    r"longer than the maximum model length",  # vLLM
)
_TOO_MANY_TOOLS = _compile_any(
    r"tools\W+array too long",  # OpenAI
    r"tools\W+maximum number of items",  # Groq
    r"at most \d+ function declarations",  # Gemini
    r"maximum tools limit",  # xAI
    r"too many tools",
)
_SCHEMA = _compile_any(r"schema", r"function_?declarations", r"\btools[.\[]\d")
_KEY = _compile_any(r"(incorrect|invalid|wrong) api.key", r"api key not valid")  # xAI's is a 400.
_MODEL = _compile_any(r"model not found", r"model_decommissioned")
_NEEDS_RESPONSES = _compile_any(r"(use|only supported in) /?v1/responses")
_MALFORMED = _compile_any(r"tool_use_failed", r"tool call validation failed")  # Groq
_NO_VISION = _compile_any(
    r"image_url is only supported by certain models",  # OpenAI
    r"(not|n't|no endpoints found that) support (image|vision|multi-?modal)",  # Ollama, OpenRouter
    r"(image inputs?|images|'image_url'|vision) (is|are) not supported",  # llama.cpp, xAI
    r"image input modality is not enabled",  # Gemini
    r"missing data required for image input",  # Ollama
    r"not a multi-?modal model|at most 0 image",  # vLLM
    r"content must be a string",  # Groq
    r"unknown variant `image_url`",  # DeepSeek
)
_IMAGE = _compile_any(r"image", r"too much media")


@dataclass(frozen=True, kw_only=True)
class LiveModel(Model):
    """This model is served by a provider. It holds no connection, so it can be sent to workers."""

    name: str
    base_url: str | None = field(repr=False)
    api_key: str | None = field(repr=False)
    api: str | None
    max_tools: int | None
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
        check_tool_count(self.name, self.api, self.max_tools, len(tools))
        return await _run_with_clocks_stopped(
            self._request_with_retries(list(messages), list(tools))
        )

    async def _request_with_retries(
        self, messages: list[ModelMessage], tools: list[ToolDefinition]
    ) -> Reply:
        request = ModelRequestParameters(function_tools=[self._adapt_tool(tool) for tool in tools])
        for attempt in itertools.count(1):
            try:
                async with asyncio.timeout(self.timeout_s):
                    return await self._attempt(messages, request)
            except ModelError:
                raise
            except Exception as error:  # Each SDK lets some of its transport's own errors through.
                kind, cause = _diagnose(error, has_images=_has_images(messages))
                asked_s = getattr(error, "retry_after", None) or 0
                retryable = kind is ProviderFailure and _is_transient(error)
            if not retryable or attempt > self.retries or asked_s > MAX_RETRY_AFTER_S:
                break
            await asyncio.sleep(max(asked_s, self._draw_backoff_s(attempt)))
        raise self._make_error(kind, f"after {attempt} attempts: {cause}" if attempt > 1 else cause)

    def _draw_backoff_s(self, attempt: int) -> float:
        doubled: float = self.backoff_s * 2 ** (attempt - 1)
        return min(doubled * _JITTER.uniform(1, 1.5), MAX_BACKOFF_S)

    def _adapt_tool(self, tool: ToolDefinition) -> ToolDefinition:
        schema = tool.parameters_json_schema
        if self.transform_schemas:
            try:
                schema = adapt_schema(self.provider, schema, self.remove_fields)
            except SchemaError as error:
                raise self._make_error(SchemaRejected, f"{tool.name}: {error}") from None
        return replace(tool, parameters_json_schema=schema, strict=False)

    async def _attempt(
        self, messages: list[ModelMessage], request: ModelRequestParameters
    ) -> Reply:
        key = self.api_key or "none"  # The SDKs insist on one.
        client = _get_client(self.name, self.api, self.base_url, key, asyncio.get_running_loop())
        settings = cast("ModelSettings", {**self.settings, "max_retries": 0})
        started, first_token_at = time.monotonic(), None
        async with model_request_stream(
            client, messages, model_settings=settings, model_request_parameters=request
        ) as stream:
            async for _ in stream:
                first_token_at = first_token_at or time.monotonic()
        first_token_s = (first_token_at or time.monotonic()) - started
        response = normalise_reply(stream.get())
        self._check_complete(response)
        usage = response.usage
        cost_usd = self._calculate_cost_usd(response)
        return Reply(response, usage.input_tokens, usage.output_tokens, cost_usd, first_token_s)

    def _check_complete(self, response: ModelResponse) -> None:
        reason = get_finish_word(response)
        if reason in ("model_context_window_exceeded", "model_length"):  # Anthropic, Mistral
            raise self._make_error(
                ContextOverflow, "the reply ran into the end of the context window"
            )
        if reason in ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL"):
            raise self._make_error(MalformedCall, f"the tool call could not be read ({reason})")
        if response.state != "complete":
            raise ConnectionError("the stream ended before the reply did")
        if response.finish_reason == "error":
            raise ConnectionError(f'the provider broke off the reply (finish reason "{reason}")')

    def _calculate_cost_usd(self, response: ModelResponse) -> float | None:
        if not response.usage.input_tokens:  # The server did not count.
            return None
        model, price_list = self.name.partition(":")[2], PROVIDERS[self.provider].price_list
        try:
            return float(calc_price(response.usage, model, provider_id=price_list).total_price)
        except (LookupError, ValueError):
            return None

    def _make_error(self, kind: type[ModelError], cause: str) -> ModelError:
        if kind is UnknownModel and self.base_url and uses_responses(self.name, self.api):
            cause = f"if this server lacks the Responses API, set api=chat; {cause}"
        if kind is BadKey:
            cause += f"; check {PROVIDERS[self.provider].key_variables[0]}"
        named = {"key": self.api_key or "", "url": self.base_url or ""}
        secrets = Secrets([*named.items(), *self.settings.get("extra_headers", {}).items()])
        line = " ".join(secrets.redact(cause).split())
        return kind(f"{self.name}: {line[:_MAX_MESSAGE_CHARS]}")


@cache
def _get_client(
    name: str, api: str | None, url: str | None, key: str, _loop: asyncio.AbstractEventLoop
) -> Client:
    """Return a client that episodes share. Its connections belong to the loop that opened them."""
    return connect(name, api, url, key)


async def _run_with_clocks_stopped(work: Coroutine[Any, Any, T]) -> T:
    """Await `work` from any loop, with simulated time and `wall_s` stopped. It can be cancelled.

    Whether an attempt will fail is known only afterwards, so `wall_s` stops for all of them.
    """
    with _LOOP_LOCK:
        background = _get_background_loop(os.getpid())
    with ExitStack() as stopped:
        if isinstance(loop := asyncio.get_running_loop(), VirtualLoop):
            loop.freeze()
            stopped.callback(loop.thaw)
        if wall := watchdog.current.get(None):
            stopped.enter_context(wall.paused())
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, background))


@cache
def _get_background_loop(_process_id: int) -> asyncio.AbstractEventLoop:
    """Return this process's loop. A forked child inherits no threads, so it needs its own."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="complexmcp-models", daemon=True).start()
    return loop


def _has_images(messages: Sequence[ModelMessage]) -> bool:
    contents = (getattr(part, "content", None) for each in messages for part in each.parts)
    lists = (content for content in contents if isinstance(content, list))
    return any(isinstance(item, BinaryContent) for items in lists for item in items)


def _diagnose(error: Exception, *, has_images: bool) -> tuple[type[ModelError], str]:
    """Return the kind of failure, and its cause in the provider's words."""
    status, message = getattr(error, "status_code", None), str(error) or type(error).__name__
    if isinstance(error, raised.ModelHTTPError):
        message = f"HTTP {status}: {error.body}"
    elif code := getattr(error, "provider_error_code", None):
        message += f" ({code})"
    if isinstance(error, raised.ModelQuotaExceededError):
        return BadKey, f"the key's credit or quota is spent: {message}"
    # "Request too large ... reduce your message size" may be about the account, not the context.
    if status == 429 or _RATE.search(message):
        return ProviderFailure, message
    if _MALFORMED.search(message):
        return MalformedCall, message
    if has_images and _NO_VISION.search(message):
        return NoVision, message
    if has_images and status == 413:  # The files' bytes did this, and not the context's tokens.
        return ProviderFailure, f"the images were refused; try a lower keep_images: {message}"
    if isinstance(error, raised.ModelContextWindowExceededError) or _OVERFLOW.search(message):
        return ContextOverflow, message
    if _is_transient(error):
        return ProviderFailure, message
    if has_images and status in (400, 422) and _IMAGE.search(message):
        return ProviderFailure, f"an image was refused; if too many, lower keep_images: {message}"
    return _diagnose_refusal(error, status, message)


def _diagnose_refusal(
    error: Exception, status: int | None, message: str
) -> tuple[type[ModelError], str]:
    """Return what is wrong with a request that no retry would mend."""
    if _NEEDS_RESPONSES.search(message):
        return WrongApi, f"set api=responses: {message}"
    if isinstance(error, raised.ModelAuthenticationError) or _KEY.search(message):
        return BadKey, f"the key was refused (HTTP {status})"  # The reply may quote part of it.
    if isinstance(error, raised.ModelNotFoundError) or status == 404 or _MODEL.search(message):
        return UnknownModel, f"no such model at this address: {message}"
    if _TOO_MANY_TOOLS.search(message):
        return TooManyTools, f"too many tools for one request; {FEWER_TOOLS}: {message}"
    if isinstance(error, raised.ModelSchemaTooComplexError) or _SCHEMA.search(message):
        return SchemaRejected, f"a tool's definition was rejected: {message}"
    return ProviderFailure, message


def _is_transient(error: Exception) -> bool:
    """Return whether a retry may help. It may, unless the request itself was refused."""
    if isinstance(error, raised.ModelHTTPError):
        return error.status_code in (408, 409, 429) or not 400 <= error.status_code < 500
    return not isinstance(error, raised.ModelRequestRejectedError | raised.UserError)
