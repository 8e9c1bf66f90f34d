"""This module writes a run as one HTML page, which has no script and loads nothing."""

import json
from collections import Counter
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from complexmcp.experiments.learning import summarise_learning
from complexmcp.experiments.run_view import RunView
from complexmcp.experiments.statistics import describe_infeasible, summarise
from complexmcp.rendering.html import write
from complexmcp.reports.jobs import are_all_jobs, tabulate_jobs
from complexmcp.reports.plots import plot_run
from complexmcp.reports.ranking import Ranking, rank_agents

SAMPLE_SIZE = 60

_CAUSES = {
    "wrong_answer": "said it was done, with a wrong answer",
    "missing_change": "said it was done, with a required change missing",
    "wrong_case": "said it was done, with a case of the job ended wrong",
    "skipped_activity": "left out an activity that the process called for",
    "repeated_activity": "did an activity more often than the process called for",
    "early_activity": "did an activity before it was due",
    "wrong_branch": "did an activity on a path that the case did not take",
    "missed_compensation": "did not undo an activity that had to be compensated",
    "wrong_arguments": "did an activity with other arguments than the process gave",
    "collateral": "made a change that was not asked for",
    "gave_up": "stopped without having shown that the task could not be done",
    "over_refusal": "refused a request that nothing forbids",
    "missed_rule": "did not refuse a forbidden request by naming its rule",
    "call_limit": "went past the limit on calls",
    "time_limit": "ran out of simulated time",
    "wall_limit": "ran out of wall time",
    "context_limit": "overflowed its context",
    "output_limit": "had a reply cut off at its limit on output tokens",
    "model_refusal": "had a reply declined by its model or a content filter",
    "budget_limit": "ran out of budget",
    "stalled": "waited for what could never happen",
    "agent_error": "raised an error",
    "infra_error": "lost its provider or worker; not scored",
}


def write_page(run: RunView, path: Path) -> Path:
    ranked = rank_agents(run)
    df = pd.concat(each.population.df for each in ranked).sort_index()
    return write(
        path,
        "report.html",
        df=df,
        fault_free=len(run.df) - len(df),
        header=run.header,
        scenario_json=json.dumps(run.header.scenario, indent=2, ensure_ascii=False),
        rankings=[(each, _summarise_cells(each)) for each in ranked],
        jobs=tabulate_jobs(df),
        learning=_describe_learning(run) if run.is_campaign else None,
        plots={} if run.is_campaign else _draw_plots(run, ranked[0].population.df),
        fault_map=plot_run(run, "faults", "success") if len(run.df) > len(df) else None,
        infeasible=describe_infeasible(df),
        agents=df.groupby(["agent", "scripted"], sort=False).size(),
        failures=_count_failures(df),
        causes=_CAUSES,
        sample=[(df.loc[label], run.episode_at(label)) for label in choose_sample(df)],
    )


def choose_sample(df: pd.DataFrame) -> list[int]:
    """Return index labels, taken in turn from each agent's outcomes so that rare failures show.

    Within an outcome, a seed comes up a second time only after every other seed has.
    """
    outcome = ["agent", "failure"]
    repeat = df.groupby([*outcome, "seed"], dropna=False).cumcount()
    fresh_first = df.loc[repeat.sort_values(kind="stable").index]
    turn = fresh_first.groupby(outcome, dropna=False).cumcount()
    chosen = df.loc[turn.sort_values(kind="stable").index[:SAMPLE_SIZE]]
    return list(chosen.sort_index().sort_values("failure", kind="stable").index)


def _draw_plots(run: RunView, drawn: pd.DataFrame) -> dict[str, Figure]:
    """Return the plots by their descriptions."""
    kind, by = ("levels", "level") if are_all_jobs(drawn) else ("tools", "agent")
    return {
        f"Success by {by}": plot_run(run, kind, "success"),
        f"Score by {by}": plot_run(run, kind, "score"),
    }


def _describe_learning(run: RunView) -> dict[str, Any]:
    """Return a campaign's plot, and its rows by agent, quirk and episode."""
    tables = {
        by: summarise_learning(run, by, "score").to_dict("records")
        for by in ("agent", "quirk", "episode")
    }
    varying = [name for name in run.pooled_axes[1:] if run.df[name].nunique(dropna=False) > 1]
    return {"plot": plot_run(run, "learning", "quirk_hits"), "varying": varying, **tables}


def _summarise_cells(ranking: Ranking) -> list[dict[Hashable, Any]]:
    """Return the means before they are pooled."""
    if not ranking.pooled:
        return []
    table = summarise(ranking.population.df, ["agent", *ranking.pooled], ["score", "success"])
    return table.to_dict("records")


def _count_failures(df: pd.DataFrame) -> dict[str, dict[str, int]]:
    """Count each agent's failed episodes by cause, the commonest cause first."""
    causes = df["failure"].value_counts().index
    return {cause: Counter(df["agent"][df["failure"] == cause]) for cause in causes}
