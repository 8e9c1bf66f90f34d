"""Searches seeds and mixes of faults for an episode that the faults make an agent fail."""

from dataclasses import dataclass
from typing import Literal, get_args, get_origin

from complexmcp.episode.entrant import Entrant
from complexmcp.episode.episode import Episode
from complexmcp.episode.running import run_episode
from complexmcp.episode.setup import Setup
from complexmcp.errors import ScenarioError
from complexmcp.experiments.fault_script import RuleData
from complexmcp.experiments.shrink import fails, with_faults
from complexmcp.scenario.rule import Rule
from complexmcp.seeds import Luck

_MIXES_PER_SEED = 3
_MOST_KINDS = 4
_RATES = (0.1, 0.3, 0.6)


@dataclass(slots=True)
class Hunt:
    runs: int = 0
    seeds: int = 0
    skipped: int = 0
    """The seeds on which the agent fails with no faults at all."""
    failure: Episode | None = None


def hunt(setup: Setup, entrant: Entrant, tools: int | None, budget: int) -> Hunt:
    """Each seed is run without faults, with the scenario's, and then with a few random mixes."""
    if budget < 2:
        raise ScenarioError(f"budget: expected at least 2 runs, not {budget}")
    found, calm = Hunt(), with_faults(setup, [])

    def play(under: Setup, seed: int) -> Episode:
        found.runs += 1
        return run_episode(under, entrant, seed, tools, {})

    while found.runs + 1 < budget:
        seed, found.seeds = found.seeds, found.seeds + 1
        if fails(play(calm, seed)):
            found.skipped += 1
            continue
        mixes = [with_faults(setup, _mix(Luck(seed, "hunt", n))) for n in range(_MIXES_PER_SEED)]
        for plan in [setup, *mixes] if setup.scenario.faults else mixes:
            fair = found.runs < budget and plan.yardsticks(seed).proof.feasible
            if fair and fails(episode := play(plan, seed)):
                found.failure = episode
                return found
    if found.skipped == found.seeds:
        raise ScenarioError(
            f"{entrant.label} fails all {found.seeds} seeds with no faults, so none was tried"
        )
    return found


def _mix(luck: Luck) -> list[RuleData]:
    kinds = luck.sample(sorted(Rule.kinds), luck.between(1, _MOST_KINDS))
    return [_rule(kind, luck) for kind in kinds]


def _rule(kind: str, luck: Luck) -> RuleData:
    model = Rule.kinds[kind]
    rule: RuleData = {"kind": kind}
    if "rate" not in model.refused_keys:
        rule["rate"] = luck.pick(_RATES)
    if "for_s" not in model.refused_keys and luck.chance(0.5):
        rule["for_s"] = luck.between(5, 60)
    for name, field in model.model_fields.items():
        if get_origin(field.annotation) is Literal:
            rule[name] = luck.pick(get_args(field.annotation))
    return rule
