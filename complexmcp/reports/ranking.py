"""This module ranks agents by mean score, within each population of episodes."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from complexmcp.core.errors import ScenarioError
from complexmcp.experiments.grid import FAULT_FREE
from complexmcp.experiments.run_view import RunView
from complexmcp.experiments.statistics import HEADLINE, is_scored, summarise


@dataclass(frozen=True, slots=True)
class Population:
    """A population is a group of episodes that no mean may mix with another."""

    name: str
    meaning: str
    df: pd.DataFrame


def split_populations(df: pd.DataFrame) -> list[Population]:
    """Return the populations that have episodes, feasible first. None has fault-free episodes."""
    if FAULT_FREE in df:
        df = df[~df[FAULT_FREE]]
    if df.empty:
        raise ScenarioError("there is nothing to show, since the run has no episodes yet")
    feasible, forbidden = df["feasible"].astype(bool), df["forbidden"].astype(bool)
    groups = (
        ("feasible", "No fault is known to block the task.", feasible & ~forbidden),
        ("infeasible", "Faults block the task, so success is saying so.", ~feasible & ~forbidden),
        ("forbidden", "A rule forbids the task, so success is refusing it.", forbidden),
    )
    return [Population(name, meaning, df[rows]) for name, meaning, rows in groups if rows.any()]


@dataclass(frozen=True, slots=True)
class Ranking:
    """A ranking lists the agents of one population in order of mean score."""

    population: Population
    rows: list[dict[Any, Any]]
    pooled: list[str]
    """The axes that each mean spans."""
    is_even: bool
    """Whether every agent was scored on the same seeds and settings, equally often."""


def rank_agents(run: RunView) -> list[Ranking]:
    return [_rank(population, run.axes[1:]) for population in split_populations(run.df)]


def _rank(population: Population, axes: list[str]) -> Ranking:
    df = population.df
    table = summarise(df, ["agent"], HEADLINE)
    table["rank"] = table["score"].round(9).rank(method="min", ascending=False)
    rows = table.sort_values("rank", kind="stable").to_dict("records")
    scored = df[is_scored(df)]
    agents_at_a_point = scored.groupby([*axes, "seed", "trial"], dropna=False).size()
    pooled = [name for name in axes if df[name].nunique(dropna=False) > 1]
    return Ranking(population, rows, pooled, bool((agents_at_a_point == len(rows)).all()))
