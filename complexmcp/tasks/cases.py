"""A job's cases say, as plain data, how its records must stand when the episode ends."""

from dataclasses import dataclass

from complexmcp.core.trace import Change
from complexmcp.core.values import Json

ROUTINE = "routine"
"""The skill of a case that needs no particular one."""
MAX_USED_SHARE = 0.9
"""The share of each budget that a job's reference policy may need."""


@dataclass(frozen=True, slots=True)
class Expectation:
    """Exactly `count` records of a table must have these values. The key `id` means the id."""

    table: str
    values: dict[str, Json]
    count: int = 1

    def matches(self, key: str, record: dict[str, Json] | None) -> bool:
        """Return whether a record of its table has its values."""
        return record is not None and all(
            value == (key if name == "id" else record.get(name))
            for name, value in self.values.items()
        )


@dataclass(frozen=True, slots=True)
class Case:
    """A case is one item of a job, such as a bill, with one right outcome and one skill."""

    id: str
    """The id of the record that it is about."""
    skill: str
    expected: tuple[Expectation, ...]
    changed_at_s: float | None = None
    """When the request changes for this case, if it does."""
    expected_before: tuple[Expectation, ...] = ()
    """The outcome that is right if the agent had dealt with the case by then."""


@dataclass(frozen=True, slots=True)
class JobData:
    """This is what scoring needs to know of one seed of a job."""

    level: int
    cases: tuple[Case, ...]
    setup: tuple[Change, ...]
    """The records that the job begins with, in the tables that its cases are judged on."""
    free_tables: tuple[str, ...]
    """The tables that an agent may change as it likes."""
    needless_answer: str
    """What the simulated user says to a question that did not need asking."""
    max_calls: int
    time_s: float
