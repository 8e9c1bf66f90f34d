"""The generator writes subtasks, one after another, until a task has exactly enough steps."""

from collections import Counter
from collections.abc import Iterable, Sequence

from complexmcp.core.errors import ScenarioError, errors_from
from complexmcp.tasks.generator.builder import GUESSABLE, Rejected, TaskBuilder
from complexmcp.tasks.generator.cutting import CutPlan
from complexmcp.tasks.generator.grammar import (
    Entry,
    TaskGrammar,
    TypeGraph,
    find_grammars,
    list_entries,
)
from complexmcp.tasks.generator.subtasks import (
    GenerationState,
    Subtask,
    SubtaskBuilder,
    join_subtasks,
)
from complexmcp.tasks.task import Task
from complexmcp.world.tables import InitialState
from complexmcp.world.toolbox import Toolbox

MAX_STARTS = 8
MAX_FAILURES_IN_A_ROW = 150
TRIAL_WORLDS = 40
TRIAL_STEPS = 60
GREETINGS = (
    "I have a few things for you.",
    "Could you work through this list?",
    "Here is today's list.",
    "Please take care of these.",
)


class TaskGenerator:
    """The generator makes tasks of any size from a catalogue's task grammars.

    With `servers`, every step of its tasks is on one of those.
    """

    def __init__(
        self, members: Iterable[object], toolbox: Toolbox, servers: Sequence[str] = ()
    ) -> None:
        self.graph = TypeGraph(find_grammars(members), toolbox, servers)
        self._toolbox, self._servers = toolbox, servers
        if not self.graph.starts:
            raise ScenarioError(
                f"no task grammar has a fact or a link on {', '.join(servers)}; "
                "declare some in a TaskGrammar, or name more servers"
            )

    def make(
        self, seeded: InitialState, steps: int, width: int | None, keep: Sequence[int] = ()
    ) -> Task:
        """Return a task or, with `keep`, only the items of it that have those numbers."""
        builder, subtasks = self._write_task(seeded, steps, width)
        greeting = builder.rng.pick(GREETINGS)
        if not keep:
            return builder.finish(join_subtasks([each.text for each in subtasks], greeting))
        with errors_from(f"seed {seeded.seed}: generate.keep"):
            return CutPlan(builder, subtasks, keep).finish(greeting)

    def _write_task(
        self, seeded: InitialState, steps: int, width: int | None
    ) -> tuple[TaskBuilder, list[Subtask]]:
        """Write the subtasks, and start afresh at a point where no further one fits."""
        rng, most_steps, reasons = None, 0, Counter[str]()
        for start in range(MAX_STARTS):
            builder = TaskBuilder(seeded, self._toolbox, steps, width, self._servers)
            builder.rng = rng = rng or builder.rng
            builder.accepts_free_text = start >= MAX_STARTS // 2
            subtasks = self._write_subtasks(builder, reasons)
            if not builder.steps_left:
                return builder, subtasks
            most_steps = max(most_steps, steps - builder.steps_left)
        where = f" on {', '.join(self._servers)}" if self._servers else ""
        size = "1 step" if steps == 1 else f"{steps} steps"
        problem = f"seed {seeded.seed}: the task grammars have too little for {size}{where}"
        if most_steps == steps - 1 and reasons[GUESSABLE]:
            raise ScenarioError(f"{problem}: {GUESSABLE}; add a fact that is an id or a name")
        raise ScenarioError(
            f"{problem}, and gave at most {most_steps}; "
            "ask for fewer steps, or add servers, records, facts or links"
        )

    def _write_subtasks(self, builder: TaskBuilder, reasons: Counter[str]) -> list[Subtask]:
        state, failures = GenerationState(), 0
        subtasks: list[Subtask] = []
        while builder.steps_left and failures < MAX_FAILURES_IN_A_ROW:
            try:
                subtasks.append(SubtaskBuilder(self.graph, builder, state).write())
                failures = 0
            except Rejected as rejection:
                reasons[str(rejection)] += 1
                failures += 1
        return subtasks

    def find_unfit(self, grammars: Iterable[TaskGrammar]) -> list[str]:
        """Try each entry of these grammars, and name those that suit no record.

        A mistake in an entry raises `ScenarioError`, as it would when a task came to use it.
        """
        worlds = [InitialState(seed) for seed in range(TRIAL_WORLDS)]
        problems = (self._try(entry, worlds) for entry in list_entries(grammars))
        return list(filter(None, problems))

    def _try(self, entry: Entry, worlds: Iterable[InitialState]) -> str | None:
        reasons: Counter[str] = Counter()
        for seeded in worlds:
            builder = TaskBuilder(seeded, self._toolbox, TRIAL_STEPS, None)
            try:
                SubtaskBuilder(self.graph, builder, GenerationState()).try_entry(entry)
            except Rejected as rejection:
                reasons[str(rejection)] += 1
            else:
                return None
        [(reason, _)] = reasons.most_common(1)
        return f"{entry}: it suited no record in {reasons.total()} tries: {reason}"
