"""What an agent asks of a language model, and what it gets back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic_ai import ModelMessage, ModelResponse, ToolDefinition


@dataclass(frozen=True, slots=True)
class Reply:
    """One turn of a model, with what it took."""

    response: ModelResponse
    """Append it to the conversation. It has `.text` and `.tool_calls`."""
    input_tokens: int
    output_tokens: int
    cost_usd: float | None
    """None if the model's price is unknown."""
    first_token_s: float
    """Real seconds, within the attempt that succeeded."""


class Model(ABC):
    """A language model. To bring your own, give a subclass a `name` and a `reply`."""

    name: str
    """As the user wrote it: `openai:NAME`."""

    @abstractmethod
    async def reply(
        self, messages: Sequence[ModelMessage], tools: Sequence[ToolDefinition] = ()
    ) -> Reply:
        """The next turn, or a `ModelError`. In an episode the simulated clock stands meanwhile."""
