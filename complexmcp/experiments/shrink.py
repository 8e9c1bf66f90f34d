"""Shrinking reduces the faults of a failed episode to the fewest under which its agent fails.

It first rewrites the faults that occurred as rules that leave nothing to chance. Then it drops
rules by delta debugging, and narrows those that are left. Last, it drops the items of a generated
task, or the cases of a process, in the same way.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from complexmcp.backends.recording import UnrecordedCall
from complexmcp.core.errors import InfraError, ScenarioError
from complexmcp.core.trace import Call
from complexmcp.core.user_code import find_error_line
from complexmcp.core.values import Json, canonical, find_ids
from complexmcp.experiments.replay import TraceReplayer, find_task_changes
from complexmcp.runner.compiled import CompiledScenario
from complexmcp.runner.early_start import starting_early
from complexmcp.runner.episode import Episode
from complexmcp.runner.run import run_episode
from complexmcp.runner.runner import AgentSpec
from complexmcp.scenario.load import apply_overrides, from_data
from complexmcp.scenario.model import Rule, as_data
from complexmcp.sim.call import PendingCall
from complexmcp.sim.clock import TICKS_PER_S
from complexmcp.sim.fault import ActiveFault, Fault
from complexmcp.tasks.task import Step, Task

T = TypeVar("T")
RuleData: TypeAlias = dict[str, Json]

BUDGET = 200
_FLAKY_TRIES = 3
_SELECTION_AND_TRIGGER = ("tools", "servers", "rate", "calls", "at_s", "after")


@dataclass(frozen=True, slots=True)
class Shrunk:
    """The result of shrinking holds the simplest failure that was found."""

    episode: Episode
    """A failure under the shrunk scenario."""
    faults_before: int
    """How many faults occurred before shrinking."""
    faults_after: int
    steps_before: int
    """How many steps the task had before shrinking."""
    runs: int
    caveats: tuple[str, ...]
    """Why it may not be minimal, or may not fail every time."""
    cases_before: int = 0
    """How many cases its process had before shrinking."""

    @property
    def task_note(self) -> tuple[str, ...]:
        """Return a line that says how far the task was cut, if it was."""
        before, after, noun = self.steps_before, len(self.episode.task.steps), "steps"
        if process := self.episode.task.process:
            before, after, noun = self.cases_before, len(process.cases), "cases"
        return (f"The task was cut from {before} {noun} to {after}.",) if after < before else ()


@starting_early()
def shrink(
    compiled: CompiledScenario, episode: Episode, agent_spec: AgentSpec, budget: int
) -> Shrunk:
    """Shrink a failed episode's faults and task, running the agent at most `budget` times."""
    if budget < 1:
        raise ScenarioError(f"budget: expected at least 1 run, not {budget}")
    if episode.ended_by == "infra_error" or episode.metrics.success:
        how = "succeeded" if episode.metrics.success else "ended in an infra_error"
        raise ScenarioError(f"there is no failure to shrink: seed {episode.seed} {how}")
    return _Search(compiled, episode, agent_spec, budget).run()


class _Search:
    """The search keeps the simplest failure so far in `_best`, and its faults in `_rules`."""

    def __init__(
        self, compiled: CompiledScenario, episode: Episode, agent_spec: AgentSpec, budget: int
    ) -> None:
        place, source = compiled.task_cycle[compiled.turn(episode.seed)]
        entries = as_data(compiled.scenario, secrets=True)["tasks"]
        alone = as_data(compiled.scenario, secrets=True) | {
            "name": f"{compiled.scenario.name.removesuffix('-shrunk')}-shrunk",
            "description": "",
            "version": None,
            # A campaign's task follows from those of its other episodes.
            "tasks": entries if compiled.scenario.campaign else [source.narrow(entries[place])],
            "tools": episode.tools or None,
        }
        self._compiled = compiled.with_scenario(from_data(alone), ())
        self._compiled.check_needs()
        task = episode.task if source.is_custom else self._compiled.task(episode.seed)
        if change := next(find_task_changes(episode.task, task), None):
            raise ScenarioError(
                f"seed {episode.seed} cannot be shrunk, since tasks[{place}] on its own does not "
                f"give the episode's task: {change}"
            )
        self._original = self._best = episode
        self._agent_spec, self._budget = agent_spec, budget
        self._rules: list[RuleData] = []
        self._harmless: set[str] = set()
        self._runs, self._flaky = 0, False

    def run(self) -> Shrunk:
        original, caveats = self._original, []
        rules = [*map(_dump_rule, original.scenario.faults)]
        with suppress(_OutOfRuns):
            self._fails_under(rules, expected=original.digest)
        if self._best is original:
            raise ScenarioError(
                f"{self._agent_spec.label} did not fail again on seed {original.seed} in "
                f"{self._runs} runs; it is flaky, or it is not the agent that ran the episode"
            )
        script = script_faults(self._replay_best())
        try:
            if not self._fails_under([]):
                # If the script misses the failure, the scenario's own rules are shrunk.
                self._fails_under(script)
                minimise(self._rules, self._fails_under)
                while self._narrow():
                    minimise(self._rules, self._fails_under)
            while self._cut_task():
                minimise(self._rules, self._fails_under)
        except _OutOfRuns:
            what = "faults or steps" if len(self._list_items()) > 1 else "faults"
            caveats.append(f"The budget of {self._budget} runs ran out, so fewer {what} may do.")
        if self._flaky:
            caveats.append("The agent does not repeat itself, so it may not fail on every run.")
        sizes = len(script), len(self._rules), len(original.task.steps)
        cases = len(original.task.process.cases) if original.task.process else 0
        return Shrunk(self._best, *sizes, self._runs, tuple(caveats), cases)

    def _list_items(self) -> list[int]:
        return self._compiled.source(self._original.seed).list_items(self._best.task)

    def _cut_task(self) -> bool:
        """Drop the items that the failure does not need, and return whether there were any."""
        items = self._list_items()
        return minimise(items, self._fails_with) != items

    def _fails_with(self, items: list[int]) -> bool:
        """Return whether the agent fails with only these items, and if so keep them as the best."""
        if not items:
            return False
        scenario = self._compiled.scenario
        place, source = self._compiled.task_cycle[self._compiled.turn(self._original.seed)]
        entries = as_data(scenario, secrets=True)["tasks"]
        entries[place] = source.keep_items(entries[place], items)
        scenario = apply_overrides(scenario, {"tasks": entries})
        cut = self._compiled.with_scenario(scenario, ())
        try:
            task = cut.task(self._original.seed)
        except ScenarioError:  # Such as items that need one that is gone.
            return False
        return self._fails_under(_retarget_rules(self._rules, self._best, task), base=cut)

    def _narrow(self) -> bool:
        """Replace one window's rule with one that selects less, and return whether any could be."""
        rules, replayer = self._rules, self._replay_best()
        for place, rule in enumerate(rules):
            fault = self._compiled.catalogue.parse_rule(rule)
            assert isinstance(fault, Fault)
            for other in _narrow_rule(rule, fault, replayer):
                narrowed = [*rules[:place], other, *rules[place + 1 :]]
                if other != rule and self._fails_under(narrowed):
                    return True
        return False

    def _replay_best(self) -> TraceReplayer:
        return TraceReplayer(with_faults(self._compiled, merge_rules(self._rules)), self._best)

    def _fails_under(
        self,
        rules: list[RuleData],
        expected: str | None = None,
        base: CompiledScenario | None = None,
    ) -> bool:
        """Return whether the agent fails under these rules, and if so keep them as the best.

        Rules that make a feasible task infeasible do not count. `base` gives another task.
        """
        base, plan, seed = base or self._compiled, merge_rules(rules), self._original.seed
        items = base.source(self._original.seed).list_items(self._original.task)
        key = canonical([plan, items])
        if key in self._harmless:
            return False
        try:
            compiled = with_faults(base, plan)
        except ScenarioError:  # Such as a rule that waits for one that is gone.
            return False
        if self._original.feasible and not compiled.reference(seed).feasibility.feasible:
            return False
        for _ in range(_FLAKY_TRIES):
            if self._runs == self._budget:
                raise _OutOfRuns
            self._runs += 1
            memory_json = self._original._starting_memory_json
            episode = run_episode(
                compiled, self._agent_spec, seed, None, {}, memory_json=memory_json
            )
            self._flaky |= expected not in (None, episode.digest)
            if fails(episode) and (
                gave_up_unproven(self._original) or not gave_up_unproven(episode)
            ):
                self._best, self._rules, self._compiled = episode, rules, base
                return True
            if not self._flaky:
                break
        self._harmless.add(key)
        return False


class _OutOfRuns(Exception):
    """The search has used up its budget of runs."""


def fails(episode: Episode) -> bool:
    """Return whether the agent failed, or raise `InfraError` if the episode was not scored.

    Faults that only lead the agent off a recording give a warning, so that a search goes on.
    """
    if episode.ended_by == "infra_error":
        cause = find_error_line(episode.error or "")
        unrecorded = cause.partition(f"{UnrecordedCall.__name__}: ")[2]
        if unrecorded and any(call.fault for call in episode.calls):
            warnings.warn(f"some faults could not be judged: {unrecorded}", stacklevel=1)
            return False
        raise InfraError(f"seed {episode.seed} ended in an infra_error: {cause}")
    return not episode.metrics.success


def has_reference(task: Task) -> bool:
    """Return whether the oracle can show that the task is feasible under some faults."""
    return bool(task.is_simulated or task.job or task.process)


def gave_up_unproven(episode: Episode) -> bool:
    """Return whether the agent said it was blocked, where nothing can show that it was not."""
    solution = episode.solution
    return bool(solution and solution.status == "blocked" and not has_reference(episode.task))


def with_faults(compiled: CompiledScenario, rules: Sequence[RuleData]) -> CompiledScenario:
    """Compile the scenario with these rules in place of its own."""
    scenario = apply_overrides(compiled.scenario, {"faults": list(rules)})
    return compiled.with_scenario(scenario, (canonical(as_data(scenario)),))


def minimise(items: list[T], holds: Callable[[list[T]], bool]) -> list[T]:
    """Return a sublist that `holds`, and would not without any one item, by delta debugging."""
    size = len(items)
    while size := min(size, len(items)):
        for start in reversed(range(0, len(items), size)):
            if holds(rest := items[:start] + items[start + size :]):
                items = rest
                break
        else:
            size = (size + 1) // 2 if size > 1 else 0
    return items


def _dump_rule(rule: Rule) -> RuleData:
    return {"kind": rule.kind, **rule.model_dump(mode="json", exclude_defaults=True)}


def script_faults(replayer: TraceReplayer) -> list[RuleData]:
    """Return a rule for each call that triggered a fault and each window that opened.

    They keep the order of the scenario's rules. None waits for another, so any can be left out.
    """
    found = [(each.rank, _rule_for_window(each)) for each in replayer.windows if _is_window(each)]
    for call, faults in replayer.faults_met.items():
        for active in faults:
            if not _is_window(active) and _was_triggered_by(active, call):
                found.append((active.rank, _rule_for_call(active.fault, call)))
    # A campaign's quirks, whose ranks are negative, come with its seed and stay.
    return [rule for rank, rule in sorted(found, key=lambda pair: pair[0]) if rank >= 0]


def _narrow_rule(rule: RuleData, fault: Fault, replayer: TraceReplayer) -> Iterator[RuleData]:
    """Yield rules that might do a window's harm with less: on one call, or else on one tool."""
    if "calls" in rule:
        return
    hit = [
        call
        for call, faults in replayer.faults_met.items()
        if call.record.fault == fault.kind and any(each.fault == fault for each in faults)
    ]
    firsts = {call.tool.name: call for call in reversed(hit)}
    yield from (_rule_for_call(fault, each) for each in reversed(firsts.values()))
    settings = {key: value for key, value in rule.items() if key not in ("tools", "servers")}
    yield from ({"kind": fault.kind, "tools": name} | settings for name in reversed(firsts))


def _retarget_rules(rules: list[RuleData], episode: Episode, cut: Task) -> list[RuleData]:
    """Return rules that hit the same calls once the calls for the dropped steps are gone."""
    kept = {step.id for step in cut.steps}
    steps = [step for step in episode.task.steps if step.id not in kept]

    def is_gone(call: Call) -> bool:
        return any(_attempts(call, step) for step in steps)

    retargeted = []
    for rule in rules:
        if "calls" in rule and isinstance(rule.get("tools"), str):
            gone = [is_gone(call) for call in episode.calls if call.tool == rule["tools"]]
            rule = rule | {"calls": [max(1, nth - sum(gone[: nth - 1])) for nth in rule["calls"]]}
        elif rule.get("at_s"):
            before = [call for call in episode.calls if call.ended_s <= rule["at_s"]]
            saved_s = sum(call.ended_s - call.started_s for call in before if is_gone(call))
            rule = rule | {"at_s": round(max(0, rule["at_s"] - saved_s), 6)}
        retargeted.append(rule)
    return retargeted


def _attempts(call: Call, step: Step) -> bool:
    """Tell whether a call is to a step's tool, and names every record that the step names."""
    if call.tool != step.tool:
        return False
    if wanted := {*find_ids(step.arguments_json)}:
        return wanted <= {*find_ids(call.arguments_json)}
    return call.arguments_json == step.arguments_json


def merge_rules(rules: Iterable[RuleData]) -> list[RuleData]:
    """Merge the rules that differ only in their `calls`."""
    groups: dict[str, RuleData] = {}
    for place, rule in enumerate(rules):
        key = canonical(rule | {"calls": None}) if "calls" in rule else str(place)
        if key in groups:
            groups[key]["calls"] = sorted({*groups[key]["calls"], *rule["calls"]})
        else:
            groups[key] = dict(rule)
    return list(groups.values())


def _is_window(active: ActiveFault) -> bool:
    """Return whether a fault must be scripted as a window, and not as a rule on one call.

    That includes a window that a call opened on more than its own tool, such as a whole server.
    """
    fault = active.fault
    return not fault.per_call or fault.adds_tools or (fault.has_duration and len(active.tools) > 1)


def _was_triggered_by(active: ActiveFault, call: PendingCall) -> bool:
    if active.fault.stateful:
        return call.record.fault is not None and active.is_triggered_by(call)
    return active.started_by is call


def _rule_for_call(fault: Fault, call: PendingCall) -> RuleData:
    dropped = _SELECTION_AND_TRIGGER if fault.has_duration else (*_SELECTION_AND_TRIGGER, "for_s")
    selection = {"kind": fault.kind, "tools": call.tool.name, "calls": [call.nth]}
    return selection | _without(fault, dropped)


def _rule_for_window(active: ActiveFault) -> RuleData:
    fault = active.fault
    if not fault.per_call and not fault.trigger:
        return _dump_rule(fault)
    rule = _without(fault, ("rate", "calls", "after"))
    if active.started_by and not fault.adds_tools:
        rule["servers"] = active.started_by.tool.server
    # Its trigger came first at that instant, and must not fall inside the window.
    later_s = 0 if active.started_by or fault.at_s else 1 / TICKS_PER_S
    return rule | {"at_s": round(active.began_s + later_s, 6)}


def _without(fault: Fault, keys: Sequence[str]) -> RuleData:
    return {key: value for key, value in _dump_rule(fault).items() if key not in keys}
