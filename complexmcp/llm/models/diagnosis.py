"""What a provider's error means: who is at fault, and whether another attempt could help."""

import re

from pydantic_ai import exceptions as raised

from complexmcp.llm.models.errors import (
    BadKey,
    ContextOverflow,
    MalformedCall,
    ModelError,
    ProviderFailure,
    SchemaRejected,
    TooManyTools,
    UnknownModel,
)


def _any_of(*wordings: str) -> re.Pattern[str]:
    return re.compile("|".join(wordings), re.IGNORECASE)


_RATE = _any_of(r"tokens per (min|hour|day)", r"rate.limit")
_OVERFLOW = _any_of(  # Beyond those that pydantic-ai knows.
    r"exceeds? (the )?context (window|limit)",  # OpenAI; Anthropic, counting max_tokens
    r"input tokens exceed the configured limit",  # OpenAI
    r"request_too_large",  # Anthropic
    r"maximum prompt length",  # xAI
    r"context_length_exceeded",  # Cerebras, whose errors are not nested as OpenAI's are
    r"exceeds the available context size",  # llama.cpp
    r"(greater|longer) than the (model.{1,2}s )?context length",  # LM Studio, SGLang
    r"longer than the maximum model length",  # vLLM
)
_TOO_MANY_TOOLS = _any_of(
    r"tools\W+array too long",  # OpenAI
    r"tools\W+maximum number of items",  # Groq
    r"at most \d+ function declarations",  # Gemini
    r"maximum tools limit",  # xAI
    r"too many tools",
)
_SCHEMA = _any_of(r"schema", r"function_?declarations", r"\btools[.\[]\d")
_KEY = _any_of(r"(incorrect|invalid|wrong) api.key", r"api key not valid")  # xAI's is a 400.
_MODEL = _any_of(r"model not found", r"model_decommissioned")
_MALFORMED = _any_of(r"tool_use_failed", r"tool call validation failed")  # Groq

_RETRIEVAL = "list fewer, or use the retrieval design, which shows the model a few at a time"


def diagnose(error: Exception) -> tuple[type[ModelError], str]:
    """The kind of failure, and its cause in the provider's words."""
    status, said = getattr(error, "status_code", None), str(error) or type(error).__name__
    if isinstance(error, raised.ModelHTTPError):
        said = f"HTTP {status}: {error.body}"
    elif code := getattr(error, "provider_error_code", None):
        said += f" ({code})"
    if isinstance(error, raised.ModelQuotaExceededError):
        return BadKey, f"the key's credit or quota is spent: {said}"
    # "Request too large ... reduce your message size" may be about the account, not the context.
    if status == 429 or _RATE.search(said):
        return ProviderFailure, said
    if _MALFORMED.search(said):
        return MalformedCall, said
    if isinstance(error, raised.ModelContextWindowExceededError) or _OVERFLOW.search(said):
        return ContextOverflow, said
    if is_passing(error):
        return ProviderFailure, said
    if isinstance(error, raised.ModelAuthenticationError) or _KEY.search(said):
        return BadKey, f"the key was refused (HTTP {status})"  # The reply may quote part of it.
    if isinstance(error, raised.ModelNotFoundError) or status == 404 or _MODEL.search(said):
        return UnknownModel, f"no such model at this address: {said}"
    if _TOO_MANY_TOOLS.search(said):
        return TooManyTools, f"too many tools for one request; {_RETRIEVAL}: {said}"
    if isinstance(error, raised.ModelSchemaTooComplexError) or _SCHEMA.search(said):
        return SchemaRejected, f"a tool's definition was rejected: {said}"
    return ProviderFailure, said


def is_passing(error: Exception) -> bool:
    """Anything but a refusal of the request itself may go better next time."""
    if isinstance(error, raised.ModelHTTPError):
        return error.status_code in (408, 409, 429) or not 400 <= error.status_code < 500
    return not isinstance(error, raised.ModelRequestRejectedError | raised.UserError)
