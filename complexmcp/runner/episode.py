"""An episode is the record of one agent's run on one seed."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from complexmcp.core.agent import TaskSolution, Usage
from complexmcp.core.caching import cached_property
from complexmcp.core.trace import Call, Change, End, EndedBy, Event, Message, Turn, digest
from complexmcp.core.values import Json
from complexmcp.scenario.model import Scenario
from complexmcp.scoring.metrics import Metric, Metrics, collect
from complexmcp.scoring.review import Review, ScoringReference
from complexmcp.tasks.task import Task

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from complexmcp.processes.drawing import CaseDrawing

_MAX_ARGUMENT_BYTES = 100_000


@dataclass(frozen=True, slots=True)
class AuditEntry:
    """An audit entry describes one write that an agent tried, and what came of it."""

    at_s: float
    tool: str
    arguments: Json
    changes: tuple[Change, ...]
    """Empty if the write was refused or had no effect."""
    broken_rule: str | None
    collateral: bool


@dataclass(eq=False, repr=False, kw_only=True)
class Episode:
    """An episode records what an agent did on one seed: its task, trace, answer and metrics.

    The metrics are computed from `events` when they are first read.
    """

    scenario: Scenario
    fingerprint: str
    """A hash of the scenario, catalogues and engine. Compare only results that share it."""
    agent: str
    scripted: bool
    """True if the agent was told the plan."""
    seed: int
    tools: int
    task: Task
    events: list[Event]
    error: str | None
    """The traceback behind an `agent_error` or an `infra_error`."""
    usage: Usage | None
    _arguments: tuple[str, ...]
    _reference: ScoringReference
    _extra_metrics: Mapping[str, Metric] = field(default_factory=dict)
    _fired_rules: Sequence[int] | None = None
    """The places in `scenario.faults` of the rules that fired. An old store does not say."""
    _starting_memory_json: str | None = None
    """In a campaign, the memory that the agent was given."""

    @property
    def calls(self) -> list[Call]:
        return [event for event in self.events if isinstance(event, Call)]

    @property
    def turns(self) -> list[Turn]:
        """Return each reply of a model, with its tokens, cost and latency."""
        return [event for event in self.events if isinstance(event, Turn)]

    @property
    def messages(self) -> list[Message]:
        """Return every message to or from a model, in order."""
        return [message for turn in self.turns for message in turn.messages]

    @property
    def ended_by(self) -> EndedBy:
        return self._end.ended_by

    @property
    def solution(self) -> TaskSolution | None:
        """Return the agent's solution, or None if the episode ended without an answer."""
        end = self._end
        return TaskSolution(json.loads(end.answer_json), end.status) if end.status else None

    @property
    def memory(self) -> dict[str, Json] | None:
        """Return the memory that the agent had at the end, or None outside a campaign."""
        kept = self._end.memory_json
        return None if kept is None else dict(json.loads(kept))

    @cached_property
    def review(self) -> Review:
        """Return the findings from which the metrics are computed."""
        return Review(self.task, self.events, self._reference)

    @cached_property
    def metrics(self) -> Metrics:
        return collect(self.review, self._extra_metrics)

    @property
    def why_failed(self) -> list[str]:
        return self.review.reasons

    @property
    def audit_log(self) -> list[AuditEntry]:
        """Return every write that the agent tried, with its changes and any rule that it broke."""
        review = self.review
        return [
            AuditEntry(
                call.started_s,
                call.tool,
                call.arguments,
                call.changes,
                call.broken_rule,
                entry in review.state.collateral,
            )
            for call, entry in zip(review.calls, review.alignment.graded_calls, strict=True)
            if call.traits.writes or call.broken_rule
        ]

    @property
    def feasible(self) -> bool:
        """Return whether the oracle finishes this seed under these faults and limits.

        For a task with no steps, or with steps on real servers, that is assumed and not checked.
        """
        return self._reference.feasibility.feasible

    @cached_property
    def digest(self) -> str:
        return digest(self.events)

    @property
    def repro(self) -> str:
        """Return a shell command that runs this episode again, from the same memory if any."""
        place = ("--seed", str(self.seed), *(("--tools", str(self.tools)) if self.tools else ()))
        return self._format_command((*self._arguments, *place))

    def plot(self, kind: str = "timeline", *, ax: "Axes | None" = None) -> "Figure":
        """Plot calls and faults over time (`timeline`), or the path through the steps (`dag`).

        For a process, `dag` draws the diagram with each case's path and first deviation.
        `frames` shows the images that the agent got, each with the calls that followed it.
        Given `ax`, it draws there and returns that figure.
        """
        from complexmcp.runner.plots import plot_episode

        return plot_episode(
            self.review, kind, agent=self.agent, scripted=self.scripted, seed=self.seed, ax=ax
        )

    def _format_command(self, arguments: Sequence[str]) -> str:
        """Return a `complexmcp run` line. A memory too long for an argument is piped to it."""
        command = shlex.join(("complexmcp", "run", *arguments))
        if self._starting_memory_json is None:
            return command
        text = json.dumps(json.loads(self._starting_memory_json), separators=(",", ":"))
        quoted = shlex.quote(text)
        if len(text) > _MAX_ARGUMENT_BYTES:
            return f"printf %s {quoted} | {command} --memory -"
        return f"{command} --memory {quoted}"

    def _draw_cases(self, most: int) -> "list[CaseDrawing]":
        from complexmcp.processes.drawing import draw_cases

        assert self.task.process
        review = self.review
        return draw_cases(
            self.task.process, review.replays, review.calls, most, passed=review.success
        )

    def _repr_html_(self) -> str:
        from complexmcp.rendering.html import render

        return render("episode_card.html", episode=self)

    @property
    def _end(self) -> End:
        end = self.events[-1]
        assert isinstance(end, End)
        return end

    def __repr__(self) -> str:
        score = self.metrics.score
        return (
            f"Episode({self.task.name}, agent={self.agent}, seed={self.seed}, tools={self.tools}, "
            f"ended_by={self.ended_by}, score={score if score is None else round(score, 3)}"
            f"{', unverified' if self.metrics.get('unverified') else ''})"
        )
