"""Another benchmark's tasks, as the engine sees them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from complexmcp.scenario.imported import Imported
from complexmcp.scenario.model import Scenario
from complexmcp.tasks.task import Task


@dataclass(eq=False, frozen=True, slots=True)
class Import:
    task: Task
    revision: str
    """A hash of its prompt and its verifier."""
    lacks: Callable[[], Sequence[str]]
    """What it needs and has not got here."""


Turns: TypeAlias = tuple[tuple[int, Import | None], ...]
"""What the seeds cycle through: each place in `tasks`, once for each task imported there."""


class Importer(Protocol):
    """It must be hashable, and survive pickling."""

    @property
    def allow_foreign_code(self) -> bool: ...
    def read(self, entry: Imported, scenario: Scenario) -> Sequence[Import]: ...


def refusal(imports: Sequence[Import]) -> str | None:
    unmet = [(each.task.name, lacks) for each in imports if (lacks := each.lacks())]
    if not unmet:
        return None
    (name, lacks), others = unmet[0], len(unmet) - 1
    more = f". Of the other tasks, {others} cannot run either; choose with ids" if others else ""
    return f"task {name} cannot run without {'; '.join(lacks)}{more}"
