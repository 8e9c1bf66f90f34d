"""This module defines what an agent asks of a language model, and how a request can fail.

An error also inherits from the engine's error that ends an episode for the right reason.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from complexmcp.core.errors import EndEpisode, FatalConfigError, InfraError

if TYPE_CHECKING:
    from pydantic_ai import ModelMessage, ModelResponse, ToolDefinition


class Model(ABC):
    """A model answers a conversation. To bring your own, give a subclass a `name` and a `reply`."""

    name: str
    """The name as the user wrote it: `openai:NAME`."""

    @abstractmethod
    async def reply(
        self, messages: Sequence[ModelMessage], tools: Sequence[ToolDefinition] = ()
    ) -> Reply:
        """Return the next turn, or raise a `ModelError`. The simulated clock stops meanwhile."""


@dataclass(frozen=True, slots=True)
class Reply:
    """A reply holds one turn of a model, with its tokens, cost and latency."""

    response: ModelResponse
    """The message to append to the conversation: `.text`, `.tool_calls` and `.finish_reason`."""
    input_tokens: int
    output_tokens: int
    cost_usd: float | None
    """None if the model's price is unknown."""
    first_token_s: float
    """Real seconds, within the attempt that succeeded."""


class ModelError(Exception):
    """A request to a model failed. The message is one line, with no key in it."""


class ContextOverflow(ModelError, EndEpisode):
    """The conversation and the tools do not fit. This is scored as a failure."""

    def __init__(self, message: str) -> None:
        super().__init__("context_limit")
        self.args = (message,)


class TruncatedReply(ModelError, EndEpisode):
    """The reply was cut off at the limit on output tokens. This is scored as a failure."""

    def __init__(self, message: str) -> None:
        super().__init__("output_limit")
        self.args = (message,)


class ModelRefusal(ModelError, EndEpisode):
    """The model or a content filter declined to reply. This is scored as a failure."""

    def __init__(self, message: str) -> None:
        super().__init__("model_refusal")
        self.args = (message,)


class MalformedCall(ModelError):
    """The provider withheld a tool call that the model wrote badly. Tell the model, and go on."""


class ProviderFailure(ModelError, InfraError):
    """The provider gave no reply, through no fault of the agent. The episode is not scored."""


class BadKey(ModelError, FatalConfigError):
    """The key is missing, refused or out of credit."""


class UnknownModel(ModelError, FatalConfigError):
    """There is no such provider, or it has no such model."""


class WrongApi(ModelError, FatalConfigError):
    """The model takes this request only on OpenAI's other API."""


class SchemaRejected(ModelError, FatalConfigError):
    """The provider will not take a tool's definition."""


class TooManyTools(ModelError, FatalConfigError):
    """The provider takes fewer tools in one request."""


class NoVision(ModelError, FatalConfigError):
    """The model takes no images."""


class ReplayMismatch(ModelError, FatalConfigError):
    """The conversation has departed from the recording that is being replayed."""
