"""Replies that a task's recipe has already worked out, which spare an episode the handler."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

THE_TIME = "(time)"
"""Stands among the tables that a call read, if it looked at the clock."""


class KnownRead(NamedTuple):
    """Unchanged data gives the same reply, so it holds until one of its tables is written to."""

    reply_json: str
    tables: frozenset[str]


KnownReads: TypeAlias = Mapping[tuple[str, str], KnownRead]
"""By the tool's name, and the arguments as canonical JSON."""
