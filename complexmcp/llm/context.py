"""A model's context holds the past rounds of a conversation, within limits on size and images."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pydantic_ai.messages import ModelMessage, ModelRequest

from complexmcp.core.agent import ToolResult
from complexmcp.llm.call_formats import SentResult
from complexmcp.llm.images import SentImage, read_images

BYTES_PER_TOKEN = 4
"""An estimate, so that what is dropped does not depend on a provider's tokenizer."""

_CUT = " [cut to fit]"
_NO_ROOM = "[An image is left out, since it does not fit in the context.]"
_WARNING = "\n[Older images will be removed, so write down what you will need from each.]"
_REMOVED = "\n[Image removed.]"
_TEXT_SHARE = 0.25
"""Images leave the text of their turn's results at least this much of the room, if it needs it."""


@dataclass(slots=True)
class Round:
    """A round is a question, or a reply with its results. Only its images can be dropped alone."""

    opening: tuple[ModelMessage, ...]
    text_bytes: int
    is_question: bool = False
    results: Sequence[SentResult] = ()
    format_results: Callable[[Sequence[SentResult]], ModelRequest] | None = None

    @property
    def messages(self) -> tuple[ModelMessage, ...]:
        if not self.format_results:
            return self.opening
        return *self.opening, self.format_results(self.results)

    @property
    def images(self) -> list[SentImage]:
        return [image for result in self.results for image in result.images]

    @property
    def size_bytes(self) -> int:
        return self.text_bytes + sum(map(_measure_image, self.images))

    def annotate(self, note: str, *, drop_image: bool = False) -> None:
        """Add a note to the first result that has an image, and perhaps drop that image."""
        results = list(self.results)
        at, first = next((at, each) for at, each in enumerate(results) if each.images)
        images = first.images[1:] if drop_image else first.images
        results[at] = replace(first, text=first.text + note, images=images)
        self.results = results
        self.text_bytes += len(note)


class Context:
    """The context holds past rounds, and shrinks without parting a call from its result."""

    def __init__(self, keep_images: int) -> None:
        self.keep_images = keep_images
        self._rounds: list[Round] = []
        self._has_warned = False

    @property
    def messages(self) -> list[ModelMessage]:
        return [message for each in self._rounds for message in each.messages]

    def add(self, new: Round) -> None:
        """Add a round. Past `keep_images`, drop older rounds' images until half as many are left.

        Each change to the past costs the provider's prompt cache, so they go several at a time.
        """
        if new.images and not self._has_warned:
            self._has_warned = True
            new.annotate(_WARNING)
        self._rounds.append(new)
        if new.images and (count := self._count_images()) > self.keep_images:
            for _ in range(count - math.ceil(self.keep_images / 2)):
                _drop_oldest_image(self._rounds[:-1])

    def stop_images(self) -> None:
        """Drop every image, and take no more."""
        self.keep_images = 0
        while _drop_oldest_image(self._rounds):
            pass

    def fit(self, max_bytes: float) -> bool:
        """Drop the oldest images and then rounds until the rest fit, and return whether they do.

        The latest question and the latest round are never dropped. The latest images are dropped
        only with their round.
        """
        rounds = self._rounds
        while sum(each.size_bytes for each in rounds) > max_bytes:
            if _drop_oldest_image([each for each in rounds if each.images][:-1]):
                continue
            questions = [at for at, each in enumerate(rounds) if each.is_question]
            if len(questions) > 1:
                del rounds[: questions[1]]
            elif len(rounds) > 2:
                del rounds[1]
            else:
                return False
        return True

    def _count_images(self) -> int:
        return sum(len(each.images) for each in self._rounds)


def fit_results(
    results: Sequence[ToolResult], max_bytes: float, *, vision: bool
) -> list[SentResult]:
    """Return one turn's results within a size. Text is cut, and an image is whole or left out."""
    texts = [f"Error: {each.text}" if each.is_error else each.text for each in results]
    read = [read_images(each) if vision else ([], []) for each in results]
    if any(images or notes for images, notes in read):
        max_bytes -= len(_WARNING) + sum(
            len(images) * (1 + len(_NO_ROOM)) + sum(1 + len(note) for note in notes)
            for images, notes in read
        )
    longest_bytes = max(len(text.encode(errors="replace")) for text in texts)
    kept_for_text = min(longest_bytes * len(texts), max_bytes * _TEXT_SHARE)
    for images, notes in read:
        while images and sum(map(_measure_image, images)) > max_bytes - kept_for_text:
            images.pop()
            notes.append(_NO_ROOM)
        max_bytes -= sum(map(_measure_image, images))
    share = max_bytes / len(results)
    return [
        SentResult(result.is_error, "\n".join([_clip(text, share), *notes]), (*images,))
        for result, text, (images, notes) in zip(results, texts, read, strict=True)
    ]


def _drop_oldest_image(rounds: Sequence[Round]) -> bool:
    """Drop the first image in these rounds, and return whether there was one."""
    if oldest := next((each for each in rounds if each.images), None):
        oldest.annotate(_REMOVED, drop_image=True)
    return oldest is not None


def _measure_image(image: SentImage) -> int:
    return image.tokens * BYTES_PER_TOKEN


def _clip(text: str, max_bytes: float) -> str:
    data = text.encode(errors="replace")
    if len(data) <= max_bytes:
        return text
    return data[: max(0, int(max_bytes) - len(_CUT))].decode(errors="ignore") + _CUT
