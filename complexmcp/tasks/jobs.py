"""A job is a piece of work that states an outcome and no steps, and is judged case by case.

Its function builds the situation for a seed and a level on a `JobBuilder`. Its policy then
has to do the work through the tools alone, which shows that it can be done, and sets the budget.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar

from pydantic import Field
from pydantic_core import to_jsonable_python

from complexmcp.core.rng import Rng
from complexmcp.core.values import Json
from complexmcp.tasks.cases import Case, Expectation
from complexmcp.world.records import Record, id_field
from complexmcp.world.server import SimServer, Slow, tool
from complexmcp.world.state import World
from complexmcp.world.tables import InitialState, Row, Table, table

R = TypeVar("R", bound=Record)
Action: TypeAlias = Callable[[World], object]
Policy: TypeAlias = Callable[[Any], Awaitable[None]]
"""An async function of a `PolicyContext`."""

NEEDLESS_ANSWER = "I have nothing to add on that. Please go by the rules that we have."
_START_OF_DAY_S = 9 * 3600
_ANSWER_S = 120
_MIN_SLACK, _MAX_SLACK = 1.2, 100


@dataclass(eq=False, frozen=True, slots=True)
class Job:
    """A job makes one task for each seed and level. `@job` creates it."""

    name: str
    summary: str
    build: Callable[[JobBuilder], str]
    policy: Policy
    tools: tuple[str, ...]
    slack: float | None = None


def job(
    *, policy: Policy, tools: Sequence[str], slack: float | None = None
) -> Callable[[Callable[[JobBuilder], str]], Job]:
    """Make a job of a function that builds its situation on a `JobBuilder` and returns the request.

    `def payment_run` makes the job `payment-run`. `policy` is its reference solution, and `tools`
    names the tools that are listed for it. The budget of calls tightens as the level rises, unless
    `slack` is given: it is then that many times the policy's calls, at every level.
    """
    if slack is not None and not _MIN_SLACK <= slack <= _MAX_SLACK:
        raise ValueError(f"slack is from {_MIN_SLACK} to {_MAX_SLACK}, not {slack}")

    def make(build: Callable[[JobBuilder], str]) -> Job:
        summary = " ".join((build.__doc__ or "").split())
        return Job(build.__name__.replace("_", "-"), summary, build, policy, tuple(tools), slack)

    return make


def time_of_day(seconds: float) -> str:
    """Return a moment of a job's episode, which starts at 09:00, as the time of day."""
    days, minutes = divmod(int(_START_OF_DAY_S + seconds) // 60, 24 * 60)
    return f"{minutes // 60:02}:{minutes % 60:02}" + (f" on day {days + 1}" if days else "")


class ScheduledAction(NamedTuple):
    """An actor changes the world after a delay: from the start, or from the agent's first write."""

    delay_s: float
    actor: str
    action: Action
    after: Expectation | None = None
    """If set, the delay starts when the agent first leaves a record like this."""


class JobBuilder:
    """The builder collects one seed of a job: its records, its events and its cases."""

    def __init__(self, name: str, seeded: InitialState, level: int, call_s: float) -> None:
        self.level = level
        self.rng = Rng(seeded.episode_seed, "job", name, level)
        self.world = World(seeded)
        """The company as the episode will find it, with whatever is written here."""
        self.call_s = call_s
        """The most time that a call takes in this scenario, with the thinking before it."""
        self.time_s = 3600.0
        """The episode's limit on simulated time."""
        self._cases: list[Case] = []
        self._actions: list[ScheduledAction] = []
        self._meanings: dict[str, Json] = {}
        self._free_tables: list[str] = []
        self._ids_used: dict[Table[Any], int] = {}

    @property
    def today(self) -> date:
        return self.world.seeded.today

    def new_id(self, source: Table[Any]) -> str:
        """Return an unused id that cannot be told from a seeded record's."""
        self._ids_used[source] = used = self._ids_used.get(source, 0) + 1
        return self.world.seeded[source].id_at(source.size + used)

    def add(self, source: Table[R], record: R, *, at_s: float = 0, actor: str = "colleague") -> R:
        """Add a record, whose id comes from `new_id`: at the start, or later by an actor."""
        if at_s:
            self.schedule(at_s, actor, lambda world: world[source].insert(record))
        else:
            self.world[source].insert(record)
        return record

    def schedule(self, at_s: float, actor: str, action: Action) -> None:
        """Have an actor, such as `colleague`, change the world at a moment of the episode."""
        self._actions.append(ScheduledAction(at_s, actor, action))

    def react(self, when: Expectation, *, after_s: float, actor: str, action: Action) -> None:
        """Have an actor change the world a while after a write first meets a condition."""
        self._actions.append(ScheduledAction(after_s, actor, action, when))

    def means(self, text: str, meaning: Json) -> str:
        """Return the text, and note what it means. The policy may ask once it has been shown it."""
        self._meanings[text] = meaning
        return text

    def user_says(self, text: str, *, at_s: float) -> None:
        """Have the user send a message, which `user_list_messages` shows from then on."""
        key = self.new_id(user_messages)
        message = UserMessage(message_id=key, sent_at=time_of_day(at_s), text=text)
        self.add(user_messages, message, at_s=at_s, actor="user")

    def user_answers(self, text: str, *, about: Sequence[str]) -> None:
        """Have the user give this answer to a question about any of these ids or names."""
        key = self.new_id(user_answers)
        self.add(user_answers, UserAnswer(answer_id=key, about=tuple(about), text=text))

    def expect(self, source: Table[Any], count: int = 1, /, **values: Any) -> Expectation:
        """Return the condition that `count` of the job's records have these values or `id`."""
        return Expectation(source.name, to_jsonable_python(values), count)

    def case(
        self,
        record: Record,
        skill: str,
        *expected: Expectation,
        changed_at_s: float | None = None,
        before: Sequence[Expectation] = (),
    ) -> None:
        """Add a case about a record, which is right if all that is expected holds at the end.

        If the request changes for it, `before` is right too if it was dealt with by then.
        """
        key = getattr(record, id_field(record))
        self._cases.append(
            Case(key, skill, expected, changed_at_s and float(changed_at_s), tuple(before))
        )

    def allow(self, *tables: Table[Any]) -> None:
        """Let the agent change these tables freely. Other changes outside a case are collateral."""
        self._free_tables += (each.name for each in tables)


class UserMessage(Record):
    """The user sends this while the agent works."""

    message_id: str
    sent_at: str
    text: str


class UserMessages(Record):
    """These are the user's messages so far."""

    messages: tuple[UserMessage, ...]


class UserAnswer(Record):
    """The user gives this answer if asked. No tool lists these."""

    answer_id: str
    about: tuple[str, ...]
    text: str


class UserReply(Record):
    """This is the user's reply to a question."""

    answer: str


class TimeNow(Record):
    """This is the time of day, and the seconds since the episode began."""

    today: date
    time: str
    elapsed_s: float


@table("MSG", size=0)
def user_messages(row: Row) -> UserMessage | None:
    return None


@table("ANS", size=0)
def user_answers(row: Row) -> UserAnswer | None:
    return None


class SimulatedUser(SimServer):
    """The person who handed over a job, and the office clock."""

    name = "user"
    standalone = True

    @tool
    def user_ask(
        self,
        about: Annotated[
            str, Field(max_length=200), "The id or name of the one thing it is about."
        ],
        question: Annotated[str, Field(min_length=1, max_length=2000)],
    ) -> Slow[UserReply]:
        """Ask the person who gave you the task a question, or for a confirmation. Takes minutes."""
        yield _ANSWER_S
        subject = about.strip().casefold()
        known = (it for it in self[user_answers] if subject in map(str.casefold, it.about))
        return UserReply(answer=next((each.text for each in known), NEEDLESS_ANSWER))

    @tool
    def user_list_messages(self) -> UserMessages:
        """List what the person who gave you the task has written to you since, oldest first."""
        return UserMessages(messages=tuple(sorted(self[user_messages], key=lambda it: it.sent_at)))

    @tool
    def clock_now(self) -> TimeNow:
        """Get the date and the time of day."""
        return TimeNow(today=self.today, time=time_of_day(self.now_s), elapsed_s=round(self.now_s))
