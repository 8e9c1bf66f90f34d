"""A conversation's past, which can be kept to a size without parting a call from its result."""

from dataclasses import dataclass

from pydantic_ai.messages import ModelMessage

BYTES_PER_TOKEN = 4
"""An estimate, so that what is dropped does not depend on a provider's tokenizer."""

_CUT = " [cut to fit]"


@dataclass(frozen=True, slots=True)
class _Round:
    """A question, or a reply with all that answered it. It is kept or dropped whole."""

    messages: tuple[ModelMessage, ...]
    size_bytes: int
    is_question: bool


class History:
    def __init__(self) -> None:
        self._rounds: list[_Round] = []

    @property
    def messages(self) -> list[ModelMessage]:
        return [message for each in self._rounds for message in each.messages]

    def add(self, *messages: ModelMessage, size_bytes: int, is_question: bool = False) -> None:
        self._rounds.append(_Round(messages, size_bytes, is_question))

    def fit(self, room_bytes: float) -> bool:
        """Drop the oldest rounds, but never the latest question or the latest round.

        Says whether that was enough.
        """
        rounds = self._rounds
        while sum(each.size_bytes for each in rounds) > room_bytes:
            questions = [at for at, each in enumerate(rounds) if each.is_question]
            if len(questions) > 1:
                del rounds[: questions[1]]
            elif len(rounds) > 2:
                del rounds[1]
            else:
                return False
        return True


def clipped(text: str, most_bytes: float) -> str:
    data = text.encode(errors="replace")
    if len(data) <= most_bytes:
        return text
    return data[: max(0, int(most_bytes) - len(_CUT))].decode(errors="ignore") + _CUT
