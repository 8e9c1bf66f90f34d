"""In a campaign, a task is set among the quirks that are in force in its episode."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace

from complexmcp.baselines.oracle import Oracle
from complexmcp.baselines.scripted import Scripted
from complexmcp.faults.quirks import ASK_TOOL, Preference, Unreliable
from complexmcp.runner.quirk_draws import PROPOSERS, draw_coincidence, draw_quirk, plan_calls
from complexmcp.runner.reference import ORACLE_WALL_S
from complexmcp.runner.runner import EpisodeRunner
from complexmcp.runner.series import Series
from complexmcp.scenario.model import Scenario
from complexmcp.sim.fault import BoundRule, Fault
from complexmcp.sim.simulation import EpisodeConfig
from complexmcp.tasks.quirks import CampaignData, QuirkFact
from complexmcp.tasks.task import Task
from complexmcp.world.toolbox import Toolbox

_CUE = (
    "Failed calls and the time that you take both count against you, as does a record that you "
    "recall instead of reading it. Where an error or a wait gives the time, it is in seconds since "
    "this request."
)
_SPARE_SHARE = 0.1


class EpisodeQuirks:
    """This class holds the quirks of one episode of a seed's campaign, and any coincidence."""

    def __init__(
        self, scenario: Scenario, seed: int, series: Series, toolbox: Toolbox, is_real: bool
    ) -> None:
        assert scenario.campaign
        campaign, latency = scenario.campaign, scenario.latency
        self._episode = episode = campaign.episode
        self._facts: list[QuirkFact] = []
        self.faults: list[Fault] = []
        if not campaign.quirks:
            return
        task = series[episode][1]
        if is_real or not task:
            _warn("only recipes and generated tasks with no real servers can have quirks")
            return
        call_s = (latency.min_ms + latency.max_ms) / 2000 + scenario.think_s
        plan = plan_calls(task, call_s)
        kinds = [fault.removeprefix("quirk_") for fault in PROPOSERS]
        for kind in (each for each in kinds if each in campaign.quirks):
            if not (drawn := draw_quirk(kind, seed, series, toolbox, campaign.changes, call_s)):
                _warn(f"on some seeds, the tasks give {kind} nothing to act on")
                continue
            quirk, since = drawn.find_version(episode)
            self._facts.append(QuirkFact(kind, quirk.text, since, drawn.is_at_stake(episode, plan)))
            self.faults.append(quirk.for_task(task))
        if self.faults and (found := draw_coincidence(seed, episode, task, campaign.coincidences)):
            self.faults.append(found)

    def set_task(self, task: Task) -> Task:
        """Return the task with what the user says of the quirks, and the tools that avoid them."""
        said, tools = [], list(task.tools)
        for fact, quirk in zip(self._facts, self.faults, strict=False):
            if isinstance(quirk, Preference):
                said += [quirk.request] if fact.since == self._episode else []
                tools.append(ASK_TOOL)
            elif isinstance(quirk, Unreliable) and quirk.tools[0] in tools:
                tools += quirk.fallbacks
        return replace(
            task,
            description="\n\n".join([task.description, *said, *([_CUE] if self.faults else [])]),
            tools=tuple(dict.fromkeys(tools)),
            campaign=CampaignData(self._episode, tuple(self._facts)),
        )

    def bind(self, toolbox: Toolbox) -> tuple[BoundRule, ...]:
        """Return the rules. Their ranks are negative, so that they act before a scenario's own."""
        rules = []
        for rank, fault in enumerate(self.faults, start=-len(self.faults)):
            names = set(fault.tools or ())
            tools = {name: tool for name, tool in toolbox.tools.items() if tool.plain_name in names}
            servers = frozenset(tool.server for tool in tools.values())
            rules.append(BoundRule(fault, rank, tools, servers, fault.kind))
        return tuple(rules)


class _StepByStepOracle(Oracle):
    """This oracle makes one call at a time, as most agents do."""

    async def run_steps(self) -> None:
        await Scripted.run_steps(self)


def allow_time(config: EpisodeConfig) -> Task:
    """Return the task with the time that an agent who knows the quirks can do it in.

    That agent takes one step at a time, meets the scenario's faults, and has the slowest calls.
    """
    task, scenario = config.task, config.scenario
    assert task.campaign
    slowest_ms = scenario.latency.max_ms + 1000 * scenario.think_s
    latency = scenario.latency.model_copy(update={"min_ms": slowest_ms, "max_ms": slowest_ms})
    slow = replace(config, scenario=scenario.model_copy(update={"latency": latency}))
    runs: Sequence[tuple[EpisodeConfig, type[Oracle]]] = (slow, _StepByStepOracle), (config, Oracle)
    longest_s = max(EpisodeRunner(*each, ORACLE_WALL_S).run().end.at_s for each in runs)
    allowed_s = float(math.floor(longest_s * (1 + _SPARE_SHARE)) + 1)
    return replace(task, campaign=replace(task.campaign, allowed_s=allowed_s))


def _warn(reason: str) -> None:
    warnings.warn(f"campaign.quirks: some are left out, since {reason}", stacklevel=1)
