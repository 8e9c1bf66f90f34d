"""`replay`, `regrade` and `shrink`."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from complexmcp.api.agents import AgentLike, resolve_agent
from complexmcp.api.results import Results
from complexmcp.api.running import MetricsLike, whole_number
from complexmcp.api.scenarios import resolve_scenario
from complexmcp.episode.episode import Episode
from complexmcp.errors import ScenarioError
from complexmcp.experiments import replay as replaying
from complexmcp.experiments import shrink as shrinking
from complexmcp.scenario.model import Scenario
from complexmcp.scoring.metrics import named
from complexmcp.store.database import Store


def replay(episode: Episode) -> Episode:
    """Make an episode's calls again, against a fresh world and without its agent.

    The result has the same digest. If the world no longer gives that, a `ReplayError` names the
    first event that differs, and what has changed. This loads the scenario's `catalogues`.
    """
    _check_is_episode(episode)
    try:
        return replaying.replay(resolve_scenario(episode.scenario), episode)
    except replaying.ReplayError:
        raise
    except ScenarioError as error:
        raise replaying.ReplayError(f"its world can no longer be set up: {error}") from None


def shrink(
    episode: Episode,
    *,
    agent: AgentLike,
    budget: int = shrinking.BUDGET,
    out: str | os.PathLike[str] | None = None,
) -> Scenario:
    """The episode's task with the fewest scripted faults under which `agent` fails on its seed.

    Args:
        budget: The most runs of the agent. If they run out, it warns and gives the best so far.
        out: A YAML file to write it to, headed by the line that reproduces the failure.
    """
    from complexmcp.experiments.repro_file import write

    _check_is_episode(episode)
    setup, entrant = resolve_scenario(episode.scenario), resolve_agent(agent)
    shrunk = shrinking.shrink(setup, episode, entrant, whole_number("budget", budget))
    if out is not None:
        write(shrunk.episode, entrant.argument, Path(out).expanduser())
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
    from complexmcp.experiments.regrade import Regrading

    old = Store(Path(folder).expanduser(), create=False)
    regrading = Regrading(old, changes or {}, named(metrics))
    regrading.write(new := Store(None if out is None else Path(out).expanduser()))
    return Results(new)


def _check_is_episode(given: object) -> None:
    if not isinstance(given, Episode):
        advice = "as from cm.run or Results.episode"
        raise ScenarioError(f"episode: expected an Episode, {advice}, not {type(given).__name__}")
