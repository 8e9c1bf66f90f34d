"""The one list of tools that stands for an episode's, which the trace does not hold."""

from collections.abc import Collection, Sequence

from complexmcp.agent import AgentUnderTest, TaskSolution
from complexmcp.api.scenarios import resolve_scenario
from complexmcp.episode.episode import Episode
from complexmcp.episode.play import Play
from complexmcp.episode.stage import Stage
from complexmcp.experiments.replay import replay
from complexmcp.llm.specs import Spec
from complexmcp.registry.specs import spec_of
from complexmcp.tool_spec import ToolSpec
from complexmcp.trace import Listed


def tools_of(episode: Episode) -> list[Spec]:
    """Those listed at the start, and any that came later and were called.

    They come from today's catalogue. If that is not the episode's, a `ScenarioError` is raised
    unless the episode still replays to the same trace.
    """
    setup = resolve_scenario(episode.scenario)
    if setup.fingerprint != episode.fingerprint:
        replay(setup, episode)
    stage = setup.stage_of(episode.events, episode.seed, episode.tools)
    specs = {spec.name: spec for spec in _first_listing(stage)}
    known = dict(stage.lineup.toolbox.tools)
    for event in episode.events:
        if isinstance(event, Listed) and event.order and stage.real:
            stage.relist(event)
            known = stage.real.listed | known
    hints, called = episode.scenario.hints, set()
    for call in episode.calls:
        if call.tool in called or call.tool not in known or call.outcome == "unknown_tool":
            continue
        called.add(call.tool)
        tool = known[call.tool]
        specs.setdefault(tool.name, spec_of(tool, hints))
        renamed = call.request and call.arguments.keys() - call.request.keys()
        if renamed and not renamed <= specs[tool.name].input_schema.get("properties", {}).keys():
            specs[tool.name] = spec_of(tool, hints, ("rename_argument",))
    return list(specs.values())


def capped(
    specs: Sequence[Spec], most: int, called: Collection[str], wanted: Collection[str]
) -> list[Spec]:
    """In their order: all that were `called`, then while there is room the `wanted`, then any."""
    ranked = sorted(specs, key=lambda spec: (spec.name not in called, spec.name not in wanted))
    kept = {spec.name for spec in ranked[:most]}
    return [spec for spec in specs if spec.name in kept or spec.name in called]


def _first_listing(stage: Stage) -> list[ToolSpec]:
    """As a model meets it, with quotas, `clock_wait` and the faults that hold from the start."""
    listed: list[ToolSpec] = []

    class Onlooker(AgentUnderTest):
        can_sleep = False

        async def solve_task(self, task_description: str) -> TaskSolution:
            listed.extend(self.tools.list_tools())
            return TaskSolution()

    Play(stage, Onlooker, stage.scenario.limits.wall_s).run()
    return listed
