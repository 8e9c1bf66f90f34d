"""One particular record that a generated request speaks of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from complexmcp.tasks.expressions import Expression, Ref
from complexmcp.tasks.generator.phrasebook import Thing


@dataclass(slots=True)
class Subject:
    """In an f-string it gives its words, such as "order ORD-123456" or "that order"."""

    thing: Thing
    id: Expression
    """To pass to `plan.call`, `prose` or `plan.answer`. It never goes into the request."""
    row: Any
    """Its record, to peek at. Whatever an agent would have to find out must come from a call."""
    words: str
    look_up: Callable[[str, Mapping[str, Any]], Ref]
    is_brief: bool = True
    """Whether its words can be repeated in a sentence, unlike "the carrier of shipment ..."."""

    def called(self, words: str) -> "Subject":
        return Subject(self.thing, self.id, self.row, words, self.look_up)

    def __str__(self) -> str:
        return self.words

    def __getitem__(self, field: str) -> Ref:
        """A field of its read tool's reply. The call is made unless the task has made it before."""
        if self.thing.read is None:
            raise TypeError(f'"{self.thing.noun}" has no read tool')
        return self.look_up(self.thing.read, {})[field]
