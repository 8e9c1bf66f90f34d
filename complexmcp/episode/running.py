"""Runs one episode: among simulated servers alone, or on a site with real ones and a verifier."""

import json
import traceback
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from complexmcp.episode.entrant import Entrant
from complexmcp.episode.episode import Episode
from complexmcp.episode.play import Outcome, Play
from complexmcp.episode.setup import Setup
from complexmcp.episode.site import Site, opened
from complexmcp.episode.stage import Stage
from complexmcp.errors import InfraError, Misconfigured, ScenarioError
from complexmcp.scoring.collectors import Collector
from complexmcp.tasks.task import Task
from complexmcp.tasks.verifier import Evidence
from complexmcp.trace import End


def run_episode(
    setup: Setup,
    entrant: Entrant,
    seed: int,
    tools: int | None,
    collectors: Mapping[str, Collector],
    outcome: Outcome | None = None,
) -> Episode:
    """Given an `outcome`, the agent is not played, as when it took its worker down with it."""
    tools = setup.scenario.tools if tools is None else tools
    setup.check_needs()
    stage = setup.stage(seed, tools)
    task = stage.task
    if entrant.scripted and not task.script:
        raise Misconfigured(
            f"{setup.origin}: {entrant.label} follows a task's golden steps, and task {task.name} "
            "has none; give it steps, or use another agent"
        )
    if not outcome and (setup.mounts or task.servers or task.workspace or task.verifier):
        stage, outcome = _play_on_site(setup, stage, entrant, tools)
    outcome = outcome or Play(stage, entrant.factory, setup.scenario.limits.wall_s).run()
    uncounted = setup.mounts and not stage.real
    return Episode(
        scenario=setup.scenario,
        fingerprint=setup.fingerprint,
        agent=entrant.label,
        scripted=entrant.scripted,
        seed=seed,
        tools=(tools or 0) if uncounted else stage.lineup.size,
        task=stage.task,
        events=outcome.events,
        error=outcome.error,
        usage=outcome.usage,
        _arguments=(*setup.arguments, *setup.permissions, "--agent", entrant.argument),
        _yardsticks=setup.yardsticks(seed),
        _collectors=collectors,
    )


def _play_on_site(
    setup: Setup, stage: Stage, entrant: Entrant, tools: int | None
) -> tuple[Stage, Outcome]:
    scenario, task = setup.scenario, stage.task
    outcome = Outcome([End(0.0, 1, "infra_error")], None, None)
    try:
        with opened(scenario, task, setup.connect) as site:
            try:
                stage = setup.stage_of(site.listings, stage.seed, tools)
            except ScenarioError as error:
                raise Misconfigured(str(error)) from None
            outcome = Play(stage, entrant.factory, scenario.limits.wall_s, site).run()
            outcome = replace(outcome, events=[*site.listings, *outcome.events])
            if task.verifier:
                outcome = _verified(outcome, task, site)
    except InfraError as failure:
        outcome = _unscored(outcome, f"{type(failure).__name__}: {failure}\n")
    return stage, outcome


def _verified(outcome: Outcome, task: Task, site: Site) -> Outcome:
    *rest, end = outcome.events
    assert isinstance(end, End)
    assert task.verifier
    evidence = Evidence(json.loads(end.answer_json), outcome.events, site.sources, site.workspace)
    if end.ended_by == "infra_error":
        if task.clean_up:
            with suppress(InfraError):  # The first failure is the one to report.
                task.clean_up(evidence)
        return outcome
    try:
        found = task.verifier(evidence)
    except (Misconfigured, InfraError):
        raise
    except Exception:
        return _unscored(outcome, traceback.format_exc())
    end = replace(end, passed=bool(found.passed), score=float(found.score), reason=found.reason)
    return replace(outcome, events=[*rest, end])


def _unscored(outcome: Outcome, error: str) -> Outcome:
    *rest, end = outcome.events
    assert isinstance(end, End)
    return Outcome([*rest, End(end.at_s, end.order, "infra_error")], outcome.usage, error)
