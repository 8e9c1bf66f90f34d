"""`TaskSource` is the interface for where tasks come from. The sources are in `sources/`.

A `Task` is plain data. Whatever else its episodes need, such as real servers, a folder to work in
or code that checks the outcome, belongs to its source.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeAlias, TypeVar

from complexmcp.backends.mcp import McpConnection
from complexmcp.core.trace import Event
from complexmcp.core.values import Json
from complexmcp.scenario.mcp_servers import DesktopConfig, InlineServers
from complexmcp.scenario.model import Scenario
from complexmcp.sim.simulation import EpisodeConfig
from complexmcp.tasks.catalogue import Catalogue, seeded_world
from complexmcp.tasks.task import Task
from complexmcp.world.tables import InitialState
from complexmcp.world.tools import SimTool

E = TypeVar("E")


@dataclass(frozen=True, slots=True)
class SourceContext:
    """The context is what a source may draw on to make its tasks."""

    scenario: Scenario
    catalogue: Catalogue
    allow_foreign_code: bool
    seeded: InitialState | None = None
    """In a campaign, the initial state of the one episode that this context is for."""

    def initial_state(self, seed: int) -> InitialState:
        return self.seeded or seeded_world(seed, self.scenario.locale, self.scenario.long_new_ids)


@dataclass(frozen=True, slots=True)
class Evidence:
    """The evidence is an episode that has just ended, whose servers and workspace still exist."""

    answer: Json
    """As the agent gave it, or None."""
    events: Sequence[Event]
    servers: Mapping[str, McpConnection]
    """Calls to these meet no fault, and are not recorded."""
    workspace: Path | None


@dataclass(frozen=True, slots=True)
class VerifierResult:
    """The result says what a verifier found. It is kept in the trace's `End`."""

    passed: bool
    score: float
    reason: str = ""

    def __post_init__(self) -> None:
        if not 0 <= self.score <= 1:
            raise ValueError(f"a verifier's score lies between 0 and 1, unlike {self.score}")


Verifier: TypeAlias = Callable[[Evidence], VerifierResult]
"""Checks what no trace can show. One that raises makes the episode an `infra_error`."""


@dataclass(frozen=True, slots=True)
class LiveTask:
    """A live task is what a user's code has set up for one episode."""

    description: str
    connection: McpConnection
    verifier: Verifier


@dataclass(frozen=True)
class TaskSource(ABC, Generic[E]):
    """A source makes the task for each seed that falls to one entry of a scenario's `tasks`.

    A subclass sets `entry_type` and writes `make_task`; the rest is optional. Sources are pickled
    for worker processes, so they do not keep the context.
    """

    by_entry_type: ClassVar[dict[type, type["TaskSource[Any]"]]] = {}
    entry_type: ClassVar[type]
    """The `TaskEntry` subclass whose entries it serves."""
    is_foreign: ClassVar[bool] = False
    """True if its tasks come with other people's code, which may act on real systems."""
    is_custom: ClassVar[bool] = False
    """True if its tasks get their description, tools and verifier only from `start`."""
    has_own_tools: ClassVar[bool] = False
    """True if `make_tools` gives any."""
    is_fixed: ClassVar[bool] = False
    """True if every seed gets the same request."""
    is_from_catalogue: ClassVar[bool] = False
    """True if its tasks are cheap to draw from any records, as a campaign's series needs."""

    entry: E

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        TaskSource.by_entry_type[cls.entry_type] = cls

    @classmethod
    def open(cls, entry: E, context: SourceContext) -> Sequence[Self]:
        """Check an entry, and return its sources. Seeds take the scenario's sources in turn."""
        return [cls(entry)]

    @abstractmethod
    def make_task(self, seed: int, context: SourceContext) -> Task:
        """Return the task, which must follow from the seed and the context alone."""

    def make_tools(self, seed: int, context: SourceContext) -> Mapping[str, SimTool]:
        """Return the simulated tools that its task brings along, which no catalogue has."""
        return {}

    def configure(self, config: EpisodeConfig, context: SourceContext) -> EpisodeConfig:
        """Return an episode's config with any limits, events or policy of the task's own."""
        return config

    @property
    def name(self) -> str | None:
        """Return its task's name, if that is known without a seed."""
        return None

    @property
    def revision(self) -> str:
        """Return a hash of whatever decides its tasks and is not in the scenario or catalogue."""
        return ""

    @property
    def given_code(self) -> object:
        """Return any function that it was given as an object, which a worker must get as it is."""
        return None

    def narrow(self, written: Json) -> Json:
        """Return its entry, given as plain data, changed so as to open no other source."""
        return written

    @property
    def whole(self) -> Self:
        """Return the source as it was before `keep_items`."""
        return self

    def list_items(self, task: Task) -> list[int]:
        """Return the numbers of the task's items, if shrinking may drop some of them."""
        return []

    def keep_items(self, written: Json, items: Sequence[int]) -> Json:
        """Return its entry, given as plain data, changed so as to give only these items."""
        return written

    def find_missing(self) -> Sequence[str]:
        """Return what its episodes need and this machine lacks, in words."""
        return ()

    @property
    def mcp_servers(self) -> InlineServers | DesktopConfig | None:
        """Return the real servers that its episodes have beside the scenario's."""
        return None

    def start(self, seed: int, scenario: Scenario) -> AbstractContextManager[LiveTask | None]:
        """Run the user's code that sets up an episode, and tear that down afterwards."""
        return nullcontext()

    def make_workspace(self) -> AbstractContextManager[Path | None]:
        """Set up an episode's `${workspaceFolder}` before its servers start, and tear it down."""
        return nullcontext()

    def prepare_servers(
        self, servers: Sequence[McpConnection], workspace: Path | None
    ) -> AbstractContextManager[object]:
        """Set up an episode's servers once they have started, and tear that down."""
        return nullcontext()

    @property
    def starts_early(self) -> bool:
        """Return whether its workspace and servers may start during the episode before."""
        return False

    @property
    def verifier(self) -> Verifier | None:
        """Return the check to run as an episode ends, for a task whose scorer is `verifier`."""
        return None

    def clean_up(self, evidence: Evidence) -> None:
        """Undo what the agent left behind, when an `infra_error` skips the verifier."""
