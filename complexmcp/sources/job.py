"""This source gives a job at a level, with a budget that follows from its policy's run."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product
from typing import Annotated, Self

from pydantic import Field

from complexmcp.baselines.oracle import Oracle
from complexmcp.baselines.policy import PolicyContext, run_policy
from complexmcp.baselines.scripted import PrivilegedContext
from complexmcp.core.agent import DynamicToolRegistry, TaskSolution
from complexmcp.core.errors import ScenarioError, ToolError
from complexmcp.core.user_code import format_with_location
from complexmcp.runner.reference import ORACLE_WALL_S, list_steps
from complexmcp.runner.runner import EpisodeRunner
from complexmcp.runner.source import SourceContext, TaskSource
from complexmcp.scenario.model import Latency, Scenario, TaskEntry
from complexmcp.scenario.section import NotBoolean, unknown
from complexmcp.sim.call import PendingCall
from complexmcp.sim.simulation import EpisodeConfig, Simulation
from complexmcp.sim.tool_list import ToolSelection
from complexmcp.tasks.cases import MAX_USED_SHARE, JobData
from complexmcp.tasks.catalogue import seeded_world
from complexmcp.tasks.jobs import NEEDLESS_ANSWER, Job, JobBuilder, ScheduledAction, time_of_day
from complexmcp.tasks.task import Task
from complexmcp.world.tables import InitialState
from complexmcp.world.toolbox import Toolbox

MAX_LEVEL = 1000
"""This bounds the input, and lies far beyond what any agent's context could hold."""
_UNBOUNDED_CALLS = 100_000


class JobEntry(TaskEntry):
    """This entry asks for a job at a level: `{job: NAME, level: L}`."""

    job: str
    level: Annotated[int, Field(ge=1, le=MAX_LEVEL), NotBoolean] = 1

    is_cacheable = True


class JobSource(TaskSource[JobEntry]):
    """This source builds a job's situation for each seed, and puts it into each episode."""

    entry_type = JobEntry

    @classmethod
    def open(cls, entry: JobEntry, context: SourceContext) -> Sequence[Self]:
        if entry.job not in context.catalogue.jobs:
            raise ScenarioError(f"job: {unknown('job', entry.job, context.catalogue.jobs)}")
        return [cls(entry)]

    @property
    def name(self) -> str:
        return self.entry.job

    def make_task(self, seed: int, context: SourceContext) -> Task:
        return self._build(seed, context)[1]

    def configure(self, config: EpisodeConfig, context: SourceContext) -> EpisodeConfig:
        return self._build(config.seed, context)[0].configure(config)

    def _build(self, seed: int, context: SourceContext) -> tuple["_Situation", Task]:
        scenario, catalogue = context.scenario, context.catalogue
        seeded = context.seeded or seeded_world(seed, scenario.locale)
        job = catalogue.jobs[self.entry.job]
        return _build(
            job, self.entry.level, seeded, catalogue.toolbox, scenario.latency, scenario.think_s
        )


@dataclass(frozen=True, slots=True)
class _Situation:
    """A situation is the part of a built job that is code: its events and its policy."""

    job: Job
    builder: JobBuilder
    request: str

    def configure(self, config: EpisodeConfig) -> EpisodeConfig:
        """Return the config with the job's own limits, records, events and policy."""
        data, scenario = config.task.job, config.scenario
        assert data
        limits = scenario.limits.model_copy(update={"calls": data.max_calls, "time_s": data.time_s})
        scenario = scenario.model_copy(update={"limits": limits})
        return replace(config, scenario=scenario, prepare=self._prepare, policy=self._solve)

    def _prepare(self, simulation: Simulation) -> None:
        env, waiting = simulation.env, [it for it in self.builder._actions if it.after]
        env.world.start_from(self.builder.world)

        def start(each: ScheduledAction) -> None:
            env.schedule(each.delay_s, each.actor, partial(each.action, env.world))

        def react(call: PendingCall) -> None:
            for change, each in product(call.record.changes, list(waiting)):
                when = each.after
                is_it = (
                    when and when.table == change.table and when.matches(change.key, change.after)
                )
                if is_it and each in waiting:
                    waiting.remove(each)
                    start(each)

        for each in self.builder._actions:
            if not each.after:
                start(each)
        simulation.injector.observe(react)

    async def _solve(
        self, tools: DynamicToolRegistry, context: PrivilegedContext, without: Collection[str]
    ) -> TaskSolution:
        given = PolicyContext(tools, context, self.builder._meanings, self.request, without)
        return await run_policy(self.job.policy, given)


def count_allowed_calls(needed: int, level: int) -> int:
    """Return the budget for a job that its policy does in so many calls. Slack shrinks by level."""
    return math.ceil(needed * (1 / MAX_USED_SHARE + 1.5 / math.pow(level, 1.5)))


@lru_cache(maxsize=64)
def _build(
    job: Job, level: int, seeded: InitialState, toolbox: Toolbox, latency: Latency, think_s: float
) -> tuple[_Situation, Task]:
    seed, locale = seeded.seed, seeded.locale
    where = f"job {job.name}, level {level}, seed {seed}"
    builder = JobBuilder(job.name, seeded, level, latency.max_ms / 1000 + think_s)
    try:
        request = job.build(builder)
    except (ToolError, LookupError, TypeError, AttributeError) as error:
        raise ScenarioError(f"{where}: {format_with_location(error)}") from error
    situation, draft = (
        _Situation(job, builder, request),
        _draft_task(job, builder, request, toolbox),
    )
    calm = Scenario(tasks=(job.name,), locale=locale, latency=latency, think_s=think_s)
    selection = ToolSelection(toolbox, draft.tools, None, seed, 0)
    config = situation.configure(EpisodeConfig(calm, (), seeded, draft, selection))
    result = EpisodeRunner(config, Oracle, ORACLE_WALL_S).run()
    if result.end.status != "done" or result.end.at_s > MAX_USED_SHARE * builder.time_s:
        problem = result.error or "it gave up, or used over nine tenths of the time"
        raise ScenarioError(f"{where}: its policy does not do it: {problem}")
    steps = list_steps(result.events)
    max_calls, time_s = count_allowed_calls(len(steps), level), builder.time_s
    budget = f"You have {max_calls} tool calls, not counting waits."
    if job.slack:
        max_calls = math.ceil(job.slack * len(steps))
        extra_s = (max_calls - len(steps)) * builder.call_s
        time_s = max(time_s, 60 * math.ceil((result.end.at_s + extra_s) / 60))
        budget = (
            f"You have {max_calls} tool calls, not counting waits, "
            "which leaves room to look around and to correct mistakes."
        )
    assert draft.job
    return situation, replace(
        draft,
        description=f"{request}\n\n{budget} "
        f"Allow {math.ceil(builder.call_s)} s for each call, on top of any wait that it makes. "
        f"It is {time_of_day(0)} on {seeded.today}, and you must finish before "
        f"{time_of_day(time_s)}. No answer is needed: the records are what counts.",
        job=replace(draft.job, max_calls=max_calls, time_s=float(time_s)),
        reference_run=steps,
    )


def _draft_task(job: Job, builder: JobBuilder, request: str, toolbox: Toolbox) -> Task:
    """Return the task as it stands before its budget is known."""
    if not builder._cases:
        raise ScenarioError(f"job {job.name}: it has no case")
    judged = {each.table for case in builder._cases for each in case.expected}
    data = JobData(
        builder.level,
        tuple(builder._cases),
        tuple(change for change in builder.world.changes_since(0) if change.table in judged),
        tuple(builder._free_tables),
        NEEDLESS_ANSWER,
        _UNBOUNDED_CALLS,
        float(builder.time_s),
    )
    tools = tuple(sorted(toolbox.get(name).name for name in job.tools))
    return Task(job.name, request, (), (), (), tools, scorer="job", job=data)
