"""An agent as an episode is given it: a factory, and the names that it goes by."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from complexmcp.episode.play import is_scripted


@dataclass(frozen=True, slots=True)
class Entrant:
    label: str
    factory: Callable[..., Any]
    argument: str
    """What to give `--agent` on a command line."""

    @property
    def scripted(self) -> bool:
        """Whether it is told the plan."""
        return is_scripted(self.factory)
