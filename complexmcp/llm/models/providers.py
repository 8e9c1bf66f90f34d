"""This module lists the model providers, connects to them and knows their limits on tools."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import urlsplit

from complexmcp.llm.models.model import TooManyTools

if TYPE_CHECKING:
    from pydantic_ai.models import Model as Client

Connect: TypeAlias = Callable[[str, str | None, str], "Client"]
"""A connector makes a client from a model's name, a base URL and a key."""

APIS = ("chat", "responses")
KEEP_IMAGES = 6
FEWER_TOOLS = "list fewer, or use design=retrieval, which shows the model a few at a time"

_OPENAI_MODEL = re.compile(r"ft:|(chat)?gpt-\d|o\d(-|$)")
_OPENAI_REASONING_MODEL = re.compile(r"(ft:)?(gpt-[5-9]|o\d([-:]|$))")

# Left alone, pydantic-ai rewrites schemas unasked, takes a stream that stops short for whole, and
# refuses requests on behalf of a gateway that may well take them.
_PROFILE: Any = {
    "json_schema_transformer": None,
    "openai_chat_streaming_requires_finish_reason": True,
    "openai_chat_function_tools_require_reasoning_off": False,
}


@dataclass(frozen=True, slots=True)
class Provider:
    """A provider says where its key is found, which SDK it needs and how its client is made."""

    connect: Connect
    sdk: str
    key_variables: tuple[str, ...]
    price_list: str
    """The provider's id in genai-prices."""
    max_tools: int | None = None
    """The most tools that one request may hold, if there is a known limit."""
    keep_images: int = KEEP_IMAGES


def _connect_openai(name: str, url: str | None, key: str) -> Client:
    from pydantic_ai.providers.openai import OpenAIProvider

    from complexmcp.llm.models.chat_completions import ChatClient

    provider = OpenAIProvider(url, key)
    # OpenAI has renamed `max_tokens`, but Ollama and others silently ignore the new name.
    at_openai = urlsplit(provider.base_url).hostname == "api.openai.com"
    renamed = at_openai or bool(_OPENAI_REASONING_MODEL.match(name))
    profile = _PROFILE | {"openai_chat_supports_max_completion_tokens": renamed}
    return ChatClient(name, provider=provider, profile=profile)


def _connect_responses(name: str, url: str | None, key: str) -> Client:
    from pydantic_ai.models.openai import OpenAIResponsesModel, OpenAIResponsesModelSettings
    from pydantic_ai.providers.openai import OpenAIProvider

    # Unlike Chat Completions, this API keeps every conversation unless it is told not to.
    settings = OpenAIResponsesModelSettings(openai_store=False)
    provider = OpenAIProvider(url, key)
    return OpenAIResponsesModel(name, provider=provider, profile=_PROFILE, settings=settings)


def _make_connector(system: str, usual_url: str) -> Connect:
    def connect(name: str, url: str | None, key: str) -> Client:
        from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

        from complexmcp.llm.models.chat_completions import ChatClient

        provider = OpenAICompatibleProvider(system, base_url=url or usual_url, api_key=key)
        return ChatClient(name, provider=provider, profile=_PROFILE)

    return connect


def _connect_cerebras(name: str, url: str | None, key: str) -> Client:
    from pydantic_ai.providers.cerebras import CerebrasProvider

    from complexmcp.llm.models.chat_completions import CerebrasClient

    provider = CerebrasProvider(api_key=key, base_url=url)
    return CerebrasClient(name, provider=provider, profile=_PROFILE)


def _connect_anthropic(name: str, url: str | None, key: str) -> Client:
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    provider = AnthropicProvider(api_key=key, base_url=url)
    return AnthropicModel(name, provider=provider, profile=_PROFILE)


def _connect_google(name: str, url: str | None, key: str) -> Client:
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    return GoogleModel(name, provider=GoogleProvider(api_key=key, base_url=url), profile=_PROFILE)


_connect_xai = _make_connector("xai", "https://api.x.ai/v1")
# pydantic-ai's own Groq model ends alike for a stream cut short and for a malformed tool call.
# One is the provider's fault and the other the model's, so scores need them apart.
_connect_groq = _make_connector("groq", "https://api.groq.com/openai/v1")

PROVIDERS = {
    "openai": Provider(_connect_openai, "openai", ("OPENAI_API_KEY",), "openai", 128),
    "anthropic": Provider(_connect_anthropic, "anthropic", ("ANTHROPIC_API_KEY",), "anthropic"),
    "google": Provider(
        _connect_google, "google.genai", ("GOOGLE_API_KEY", "GEMINI_API_KEY"), "google", 512
    ),
    "xai": Provider(_connect_xai, "openai", ("XAI_API_KEY",), "x-ai", 350),
    "cerebras": Provider(_connect_cerebras, "openai", ("CEREBRAS_API_KEY",), "cerebras"),
    "groq": Provider(_connect_groq, "openai", ("GROQ_API_KEY",), "groq", 128, keep_images=3),
}


def connect(name: str, api: str | None, url: str | None, key: str) -> Client:
    """Return a new client for the model named `PROVIDER:NAME`."""
    provider, _, model = name.partition(":")
    connector = _connect_responses if uses_responses(name, api) else PROVIDERS[provider].connect
    return connector(model, url, key)


def check_tool_count(name: str, api: str | None, max_tools: int | None, count: int) -> None:
    """Refuse more tools in a request than `max_tools` or, without that, than the provider takes."""
    limit = max_tools or _find_max_tools(name, api)
    if limit and count > limit:
        raise TooManyTools(
            f"{name} takes {limit} tools in a request, and would be offered {count}; "
            f"{FEWER_TOOLS}. If it does take more, set max_tools"
        )


def choose_keep_images(name: str) -> int:
    """Return how many images stay in a model's context by default. Groq takes fewer than most."""
    provider = PROVIDERS.get(name.partition(":")[0])
    return provider.keep_images if provider else KEEP_IMAGES


def uses_responses(name: str, api: str | None) -> bool:
    """Return whether to use the Responses API, where OpenAI's reasoning models take tools."""
    provider, _, model = name.partition(":")
    if api:
        return api == "responses"
    return provider == "openai" and bool(_OPENAI_REASONING_MODEL.match(model))


def _find_max_tools(name: str, api: str | None) -> int | None:
    provider, _, model = name.partition(":")
    # OpenAI's limit is that of Chat Completions, and says nothing of other servers' models.
    if provider == "openai" and (uses_responses(name, api) or not _OPENAI_MODEL.match(model)):
        return None
    return PROVIDERS[provider].max_tools if provider in PROVIDERS else None
