"""A model that says again what one said in an episode, and so needs no key."""

from collections.abc import Sequence

from pydantic_ai import ModelMessage, ModelResponse, ToolDefinition
from pydantic_ai.messages import TextPart, ToolCallPart

from complexmcp.episode.episode import Episode
from complexmcp.llm.models import (
    ContextOverflow,
    MalformedCall,
    Model,
    OffRecord,
    ProviderFailure,
    Reply,
)


class Echo(Model):
    """It is good for one run."""

    def __init__(self, episode: Episode) -> None:
        self.name = episode.agent
        self._turns = iter(episode.turns)
        self._ended_by = episode.ended_by

    async def reply(
        self, messages: Sequence[ModelMessage], tools: Sequence[ToolDefinition] = ()
    ) -> Reply:
        if not (turn := next(self._turns, None)):
            failures = {"context_limit": ContextOverflow, "infra_error": ProviderFailure}
            raise failures.get(self._ended_by, OffRecord)("the recorded replies have run out")
        said = turn.messages[-1]
        if turn.first_token_s is None:  # No reply came, since the provider withheld it.
            raise MalformedCall(" ".join(name for name, _ in said.calls))
        calls = [ToolCallPart(name, arguments) for name, arguments in said.calls]
        response = ModelResponse([TextPart(said.text), *calls])
        tokens = turn.input_tokens, turn.output_tokens
        return Reply(response, *tokens, turn.cost_usd, turn.first_token_s)
