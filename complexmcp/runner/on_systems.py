"""Where servers run as several systems, a task is set on the systems of record."""

import math
from dataclasses import replace

from complexmcp.baselines.oracle import Oracle
from complexmcp.runner.reference import ORACLE_WALL_S, list_steps
from complexmcp.runner.runner import EpisodeRunner
from complexmcp.sim.simulation import EpisodeConfig
from complexmcp.tasks.cases import MAX_USED_SHARE
from complexmcp.tasks.task import Step, Task
from complexmcp.world.systems import REGISTER_TOOL
from complexmcp.world.toolbox import Toolbox

_CUE = "Some of our tools exist on several systems. IT's register says which of them we work in."


def set_on_systems(task: Task, toolbox: Toolbox) -> Task:
    """Return the task with the tools of record, the register, and a cue to read that."""
    names = {it: toolbox.aliases[it].name for it in task.simulated_tools if it in toolbox.aliases}

    def rename(*tools: str) -> tuple[str, ...]:
        return tuple(names.get(each, each) for each in tools)

    def move(step: Step) -> Step:
        if step.tool in names:
            step = replace(step, tool=names[step.tool], traits=toolbox.aliases[step.tool].traits)
        return replace(step, fallbacks=rename(*step.fallbacks), batches=rename(*step.batches))

    return replace(
        task,
        description=f"{task.description}\n\n{_CUE}",
        steps=tuple(map(move, task.steps)),
        tools=(*rename(*task.tools), REGISTER_TOOL),
        counters=tuple(replace(each, tool=rename(each.tool)[0]) for each in task.counters),
    )


def allow_for_register(config: EpisodeConfig) -> Task:
    """Return a job or a process whose reference run and budget include reading the register.

    The policy is run again, since starting later can change what it has to do.
    """
    task, scenario = config.task, config.scenario
    most_calls = task.job.max_calls if task.job else task.process and task.process.max_calls
    assert most_calls
    limits = scenario.limits.model_copy(update={"calls": 2 * most_calls})
    calm = scenario.model_copy(update={"faults": (), "limits": limits})
    result = EpisodeRunner(replace(config, rules=(), scenario=calm), Oracle, ORACLE_WALL_S).run()
    steps = list_steps(result.events)
    if not task.job:  # A process's budget has room to spare.
        return replace(task, reference_run=steps)
    extra = math.ceil(max(1, len(steps) - len(task.reference_run)) / MAX_USED_SHARE)
    return replace(
        task,
        description=f"{task.description} For that, you have {extra} more calls.",
        job=replace(task.job, max_calls=task.job.max_calls + extra),
        reference_run=steps,
    )
