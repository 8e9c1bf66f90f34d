"""This module defines `replay`, `shrink` and `regrade`."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from complexmcp.api.resolve import AgentLike, resolve_agent, resolve_scenario
from complexmcp.api.results import Results
from complexmcp.api.running import MetricsLike, to_int
from complexmcp.core.errors import ScenarioError, needs_extra
from complexmcp.experiments import replay as replaying
from complexmcp.experiments import shrink as shrinking
from complexmcp.llm.factory import Factory
from complexmcp.llm.models import ReplayMismatch
from complexmcp.runner.episode import Episode
from complexmcp.runner.runner import AgentSpec
from complexmcp.scenario.model import Scenario
from complexmcp.scoring.metrics import metrics_by_name
from complexmcp.store.database import Store


def replay(episode: Episode, *, rerun: bool | AgentLike = False) -> Episode:
    """Make an episode's calls again, against a fresh world and without its agent.

    The result has the same digest. If the world no longer gives that, a `ReplayError` names the
    first event that differs, and what has changed. This loads the scenario's `catalogues`.

    Args:
        rerun: Run a model's agent again, on the replies that the episode recorded. This needs no
            key. Pass the agent itself if a command line could not hold its settings.
    """
    _check_is_episode(episode)
    try:
        if rerun:
            return _rerun(episode, None if rerun is True else rerun)
        return replaying.replay(resolve_scenario(episode.scenario), episode)
    except replaying.ReplayError:
        raise
    except ScenarioError as error:
        raise replaying.ReplayError(f"its world can no longer be set up: {error}") from None


def _rerun(episode: Episode, agent: AgentLike | None) -> Episode:
    with needs_extra("llm"):
        from complexmcp.llm.designs import ReplayModel

    argument = episode._arguments[episode._arguments.index("--agent") + 1]
    factory = (
        resolve_agent(agent or argument).factory if agent or argument.startswith("llm:") else None
    )
    if not isinstance(factory, Factory):
        advice = "if it was made by llm.agent, pass it as rerun"
        raise replaying.ReplayError(f"{episode.agent} cannot be run again from replies; {advice}")
    options = {"vision": True} | factory.options  # Recorded replies cannot answer a probe.
    replayed = replace(factory, model=ReplayModel(episode), options=options)
    agent_spec = AgentSpec(episode.agent, replayed, argument)
    try:
        return replaying.rerun(resolve_scenario(episode.scenario), episode, agent_spec)
    except ReplayMismatch as error:
        raise replaying.ReplayError(f"the agent goes on, but {error}") from None


def shrink(
    episode: Episode,
    *,
    agent: AgentLike,
    budget: int = shrinking.BUDGET,
    out: str | os.PathLike[str] | None = None,
    allow_foreign_code: bool = False,
) -> Scenario:
    """Return the episode's task with the fewest scripted faults that make `agent` fail its seed.

    A generated task is also cut down to the items that the failure needs, and a process to
    fewer cases.

    Args:
        budget: The most runs of the agent. If they run out, it warns and gives the best so far.
        out: A YAML file to write it to, headed by the line that reproduces the failure.
        allow_foreign_code: Let an imported benchmark's own Python programs run, as you.
    """
    from complexmcp.experiments.repro_file import write_repro_file

    _check_is_episode(episode)
    compiled = resolve_scenario(episode.scenario, allow_foreign_code=allow_foreign_code)
    agent_spec = resolve_agent(agent)
    shrunk = shrinking.shrink(compiled, episode, agent_spec, to_int("budget", budget))
    if out is not None:
        write_repro_file(shrunk.episode, agent_spec.argument, Path(out).expanduser())
    for caveat in shrunk.caveats:
        warnings.warn(caveat, stacklevel=2)
    return shrunk.episode.scenario


def regrade(
    folder: str | os.PathLike[str],
    *,
    changes: Mapping[str, Any] | None = None,
    metrics: MetricsLike = (),
    out: str | os.PathLike[str] | None = None,
) -> Results:
    """Score a stored run again, with no agent and no catalogue. The run itself is left as it is.

    Args:
        changes: New weights, under keys such as `weights.efficiency`.
        metrics: Your own metrics, as functions of an episode's `Review`.
        out: A new folder to store the result in.
    """
    from complexmcp.experiments.regrade import Regrader

    old = Store(Path(folder).expanduser(), create=False)
    regrader = Regrader(old, changes or {}, metrics_by_name(metrics))
    regrader.write(new := Store(None if out is None else Path(out).expanduser()))
    return Results(new)


def _check_is_episode(given: object) -> None:
    if not isinstance(given, Episode):
        advice = "as from cm.run or Results.episode"
        raise ScenarioError(f"episode: expected an Episode, {advice}, not {type(given).__name__}")
