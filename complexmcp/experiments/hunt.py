"""This module searches seeds and mixes of faults for an episode that faults make an agent fail."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal, cast, get_args, get_origin

from complexmcp.core.errors import ScenarioError
from complexmcp.core.rng import Rng
from complexmcp.core.user_code import find_error_line
from complexmcp.experiments.shrink import (
    RuleData,
    fails,
    gave_up_unproven,
    has_reference,
    with_faults,
)
from complexmcp.runner.compiled import CompiledScenario
from complexmcp.runner.early_start import starting_early
from complexmcp.runner.episode import Episode
from complexmcp.runner.external import mount
from complexmcp.runner.run import run_episode
from complexmcp.runner.runner import AgentSpec
from complexmcp.scenario.model import Rule, parse_rule
from complexmcp.sim.fault import Fault
from complexmcp.world.tools import Tool

_MIXES_PER_SEED = 3
_MAX_KINDS = 4
_SINGLE_KINDS = ("lost_reply", "timeout", "unavailable", "rate_limit")
_RATES = (0.1, 0.3, 0.6)


@dataclass(slots=True)
class HuntResult:
    """The result counts what a search tried, and holds the failure if it found one."""

    runs: int = 0
    seeds: int = 0
    skipped: int = 0
    """The seeds on which the agent fails with no faults at all."""
    unverified: int = 0
    """The runs that passed with a write that nothing checked."""
    failure: Episode | None = None


@starting_early()
def find_failure(
    compiled: CompiledScenario, agent_spec: AgentSpec, tools: int | None, budget: int
) -> HuntResult:
    """Run each seed without faults, with the scenario's and with random mixes, until one fails."""
    if budget < 2:
        raise ScenarioError(f"budget: expected at least 2 runs, not {budget}")
    found, fault_free = HuntResult(), with_faults(compiled, [])
    tried: set[object] = set()

    def run(scenario: CompiledScenario, seed: int) -> Episode:
        found.runs += 1
        episode = run_episode(scenario, agent_spec, seed, tools, {})
        found.unverified += bool(episode.metrics.unverified)
        return episode

    while found.runs + 1 < budget:
        seed, found.seeds = found.seeds, found.seeds + 1
        if fails(calm := run(fault_free, seed)):
            found.skipped += 1
            continue
        for rule in islice(_list_single_faults(calm, tried), (budget - found.runs + 1) // 2):
            if fails(episode := run(with_faults(compiled, [rule]), seed)):
                found.failure = episode
                return found
        kinds = _list_kinds(compiled, calm, is_late=2 * found.runs > budget)
        drawn = [_draw_rules(kinds, Rng(seed, "hunt", n)) for n in range(_MIXES_PER_SEED)]
        if compiled.source(seed).is_custom:
            own = mount(fault_free, calm.events, seed, None)[1].listed.values()
            drawn = [[rule for rule in rules if _is_fair(rule, own, kinds)] for rules in drawn]
        mixes = [with_faults(compiled, rules) for rules in drawn if rules]
        for candidate in [compiled, *mixes] if compiled.scenario.faults else mixes:
            feasible = found.runs < budget and candidate.reference(seed).feasibility.feasible
            if not (feasible and fails(episode := run(candidate, seed))):
                continue
            if candidate is compiled or not gave_up_unproven(episode):  # A mix may leave no way.
                found.failure = episode
                return found
    if found.skipped == found.seeds:
        reason = find_error_line(calm.error) if calm.error else " ".join(calm.why_failed)
        raise ScenarioError(
            f"{agent_spec.label} fails all {found.seeds} seeds with no faults, so none was tried. "
            f"On seed {calm.seed}: {reason} Reproduce with: {calm.repro}"
        )
    return found


def _list_single_faults(calm: Episode, tried: set[object]) -> Iterator[RuleData]:
    """Yield a passing fault for each call that an episode without faults made to a real tool.

    They take the oracle's place for a task that has none: any agent should get past one of them.
    """
    if has_reference(calm.task):
        return
    counts: Counter[str] = Counter()
    calls = []
    for call in calm.calls:
        if call.real_json:
            counts[call.tool] += 1
            calls.append((call, counts[call.tool]))
    for kind in _SINGLE_KINDS:
        for call, nth in calls:
            key = calm.task.name, kind, call.tool, nth
            if key not in tried and (call.traits.writes or kind != "lost_reply"):
                tried.add(key)
                yield {"kind": kind, "tools": call.tool, "calls": [nth]}


def _is_fair(rule: RuleData, tools: Collection[Tool], kinds: dict[str, type[Rule]]) -> bool:
    """Return whether a rule touches a custom task's tools, in a way that an agent can find out."""
    fault = cast("Fault", parse_rule(rule, kinds))
    can_read = not all(tool.traits.writes for tool in tools)
    return any(map(fault.applies_to, tools)) and (can_read or not fault.fakes_writes)


def _list_kinds(
    compiled: CompiledScenario, calm: Episode, *, is_late: bool
) -> dict[str, type[Rule]]:
    """Return the kinds to draw from. One with a required key of its own cannot be drawn."""
    tools = compiled.catalogue.toolbox.tools
    servers = {tools[name].server for name in calm.task.tools if name in tools}
    return {
        kind: model
        for kind, model in (Rule.kinds | compiled.catalogue.faults).items()
        if (is_late or not model.is_hunted_late)
        and model.own_server in (None, *servers)
        and not any(it.is_required() for key, it in model.model_fields.items() if key != "kind")
    }


def _draw_rules(kinds: dict[str, type[Rule]], rng: Rng) -> list[RuleData]:
    drawn = rng.sample(sorted(kinds), rng.between(1, _MAX_KINDS))
    return [_draw_rule(kind, kinds[kind], rng) for kind in drawn]


def _draw_rule(kind: str, model: type[Rule], rng: Rng) -> RuleData:
    rule: RuleData = {"kind": kind}
    if "rate" not in model.refused_keys:
        rule["rate"] = rng.pick(_RATES)
    if "for_s" not in model.refused_keys and rng.chance(0.5):
        rule["for_s"] = rng.between(5, 60)
    for name, field in model.model_fields.items():
        if get_origin(field.annotation) is Literal:
            rule[name] = rng.pick(get_args(field.annotation))
    return rule
