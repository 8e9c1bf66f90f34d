"""The plots of one episode."""

from matplotlib.figure import Figure

from complexmcp.episode.episode import Episode
from complexmcp.errors import ScenarioError
from complexmcp.reports.canvas import house_style
from complexmcp.reports.dag import plot_dag
from complexmcp.reports.legible import label
from complexmcp.reports.timeline import plot_timeline
from complexmcp.scenario.section import unknown
from complexmcp.scoring.reasons import failure

_KINDS = {"timeline": plot_timeline, "dag": plot_dag}


def plot_episode(episode: Episode, kind: str) -> Figure:
    if kind not in _KINDS:
        raise ScenarioError(f"plot: {unknown('plot', kind, _KINDS)}")
    who = label(episode.agent, 24) + (" (scripted)" if episode.scripted else "")
    outcome = (failure(episode.review) or "success").replace("_", " ")
    title = f"{label(episode.task.name, 30)}, seed {episode.seed}, {who}: {outcome}"
    with house_style():
        return _KINDS[kind](episode.review, title)
