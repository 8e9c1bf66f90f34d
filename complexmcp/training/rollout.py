"""A rollout lets a training loop run one episode a call at a time. Every environment uses one."""

import threading
import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from complexmcp.api.running import to_int
from complexmcp.core.agent import ToolResult, ToolSpec
from complexmcp.core.errors import EndEpisode, InfraError, ScenarioError
from complexmcp.core.trace import End
from complexmcp.mcp_server.server import parse_submission
from complexmcp.runner.compiled import CompiledScenario
from complexmcp.runner.episode import Episode
from complexmcp.runner.session import compile_episode, start_session
from complexmcp.scenario.section import unknown
from complexmcp.scoring.review import Review
from complexmcp.sim.threads import EpisodeOver
from complexmcp.training.splits import SEEDS, Split

UNREADABLE = "(unreadable)"
"""In the trace, the tool of an action that is neither a call nor an answer."""

_OVER = "The episode has ended."


class Rollout:
    """A rollout runs one episode. Each method blocks until it has answered; dropping it ends it.

    `tools` is listed again when a change is announced or a call fails, as it is for a model agent.
    So a change that nobody announces comes as a surprise.
    """

    def __init__(
        self,
        compiled: CompiledScenario,
        seed: int,
        tools: int | None,
        *,
        label: str,
        memory_json: str | None = None,
    ) -> None:
        self.seed = to_int("seed", seed)
        size = None if tools is None else to_int("tools", tools)
        self.episode: Episode | None = None
        """The episode, once it has ended."""
        self.tools: list[ToolSpec] = []
        self._session, self._ended = start_session(
            compiled, self.seed, size, label=label, memory_json=memory_json
        )
        self._finalizer = weakref.finalize(self, self._session.close)
        self.description = self._session.task_description
        self._compiled, self._size = compiled, size
        self._turns_left = compiled.scenario.limits.turns
        if compiled.task(self.seed).process:  # It raises the limits to fit its size.
            self._turns_left = compiled.config(self.seed, size).scenario.limits.turns
        self._stale = stale = threading.Event()
        self._session.on_change = lambda _: (
            stale.set()
        )  # The episode's thread must not hold `self`.
        self.tools = self._session.list_tools().result()

    def call(self, name: str, arguments: Any) -> ToolResult:
        """Call a tool. Every failure is returned, the end of the episode too."""
        result = ToolResult(True, _OVER)
        try:
            result = self._session.call(name, arguments).result()
            # A round trip that does nothing, so that all changes at this instant have arrived.
            self._session.start_clock().result()
            if result.is_error or self._stale.is_set():
                self._stale.clear()
                self.tools = self._session.list_tools().result()
        except EpisodeOver:
            self.finish()
        return result

    def submit(self, arguments: Mapping[str, Any]) -> ToolResult:
        """Hand in an `answer` and a `status`. If they cannot be taken, the episode goes on."""
        try:
            solution = parse_submission(arguments)
        except ValueError as problem:
            return self.reject(f"Nothing was submitted: {problem}")
        result = ToolResult(True, _OVER)
        with suppress(EpisodeOver):
            self._session.submit(solution).result()
            result = ToolResult(False, "Submitted. The task is over.")
        self.finish()
        return result

    def reject(self, why: str) -> ToolResult:
        """Charge an unreadable action as a wasted call, so that junk is never free."""
        result = self.call(UNREADABLE, None)
        return result if self.episode else ToolResult(True, why, status=400)

    def end_turn(self) -> None:
        """Count a turn against `limits.turns`, or a policy could wait zero seconds for ever."""
        self._turns_left -= 1
        if self._turns_left <= 0:
            self.finish(EndEpisode("budget_limit"))

    def finish(self, why: EndEpisode | InfraError | None = None) -> Episode:
        """Return the episode. One that still runs ends with no answer, by default as `stalled`."""
        if not self.episode:
            self._finalizer.detach()
            self._session.close(why)
            self.episode = self._ended.result()
        return self.episode

    def start_next(self) -> "Rollout":
        """End this episode, and start the campaign's next with the memory that it leaves."""
        if not (campaign := self._compiled.scenario.campaign):
            raise ScenarioError("only a scenario with a campaign key has a next episode")
        ended, compiled = self.finish(), compile_episode(self._compiled, campaign.episode + 1)
        memory_json = ended._end.memory_json
        return Rollout(compiled, self.seed, self._size, label=ended.agent, memory_json=memory_json)

    def measure_progress(self) -> float:
        """Return the share of the golden steps achieved so far, or a process's conformance."""
        task = self._compiled.task(self.seed)
        if not (task.steps or task.process):
            return 0.0
        events = self._session.events
        review = Review(
            task, [*events, End(0.0, 0, "stalled")], self._compiled.reference(self.seed)
        )
        if task.process:
            return review.conformance or 0.0
        return len(review.alignment.achiever) / len(task.steps)


def dump_tools(tools: list[ToolSpec]) -> list[dict[str, Any]]:
    """Return the tools as a policy reads them in text."""
    return [
        {"name": spec.name, "description": spec.description, "input_schema": spec.input_schema}
        for spec in tools
    ]


def get_seeds(split: Split) -> range:
    if split not in SEEDS:
        raise ScenarioError(f"split: {unknown('split', str(split), SEEDS)}")
    return SEEDS[split]


def take_seeds(count: int, split: Split) -> range:
    if to_int("seeds", count) < 1:
        raise ScenarioError(f"seeds: expected 1 or more, not {count}")
    return get_seeds(split)[:count]
