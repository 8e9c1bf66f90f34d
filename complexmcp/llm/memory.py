"""A memory carries what a model agent learns from one episode of a campaign to the next."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

Ask: TypeAlias = Callable[[str], Awaitable[str]]
"""This function gives the agent's model a prompt, with no tools, and returns its reply."""


class LoggedCall(NamedTuple):
    """A logged call is one that the agent made, with its arguments and reply cut short."""

    started_s: float
    ended_s: float
    tool: str
    arguments: str
    is_error: bool
    reply: str

    def __str__(self) -> str:
        outcome = "FAILED" if self.is_error else "gave"
        when = f"{self.started_s:g} s to {self.ended_s:g} s"
        return f"[{when}] {self.tool} {self.arguments} {outcome}: {self.reply}"


@dataclass(frozen=True, slots=True)
class Experience:
    """An experience is what an agent saw of one episode. `str` gives it as text for a prompt.

    Each call has `started_s`, `ended_s`, `tool`, `arguments`, `is_error` and `reply`.
    """

    task: str
    calls: Sequence[LoggedCall]
    ending: str

    def __str__(self) -> str:
        return "\n".join([f"Request: {self.task}", *map(str, self.calls), f"Ending: {self.ending}"])


class Memory(ABC):
    """A memory says what a model agent keeps through a campaign, and what it is reminded of.

    One object serves every campaign, so all that it knows must be in `data`, a JSON dict that
    starts empty.
    """

    @abstractmethod
    def recall(self, data: dict[str, Any], query: str, tools: Sequence[str]) -> list[str]:
        """Return texts to show the model. Any that it has seen in this episode are left out.

        At the start, `query` is the task and `tools` names those that match it best. After a
        failed call, they are the error and that tool.
        """

    @abstractmethod
    async def remember(
        self, data: dict[str, Any], experience: Experience, ask: Ask, max_bytes: int
    ) -> None:
        """Update `data` with an episode, so that `json.dumps(data)` stays within `max_bytes`.

        `await ask(prompt)` gives a reply of the agent's model. If this raises, or `data` does not
        fit, the update is undone. Do not sleep here, since that would pass simulated time.
        """
