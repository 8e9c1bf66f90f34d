"""How tasks, episodes and results look in Jupyter."""

from __future__ import annotations

from typing import TYPE_CHECKING

from complexmcp.reports.templating import render

if TYPE_CHECKING:
    from complexmcp.episode.episode import Episode
    from complexmcp.experiments.run_view import RunView
    from complexmcp.tasks.task import Task


def task_card(task: Task) -> str:
    return render("task_card.html", task=task)


def episode_card(episode: Episode) -> str:
    return render("episode_card.html", episode=episode)


def run_card(run: RunView) -> str:
    from complexmcp.reports.ranking import rankings

    return render("run_card.html", df=run.df, rankings=rankings(run) if len(run.df) else [])
