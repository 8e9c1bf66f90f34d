"""Agents in order of their mean score."""

from dataclasses import dataclass
from typing import Any

from complexmcp.experiments.cells import is_scored
from complexmcp.experiments.run_view import RunView
from complexmcp.experiments.summary import HEADLINE, summarise
from complexmcp.reports.populations import Population, populations


@dataclass(frozen=True, slots=True)
class Ranking:
    population: Population
    rows: list[dict[Any, Any]]
    pooled: list[str]
    """The axes that each mean spans."""
    is_even: bool
    """Whether every agent was scored on the same seeds and settings, equally often."""


def rankings(run: RunView) -> list[Ranking]:
    return [_ranking(population, run.axes[1:]) for population in populations(run.df)]


def _ranking(population: Population, axes: list[str]) -> Ranking:
    df = population.df
    table = summarise(df, ["agent"], HEADLINE)
    table["rank"] = table["score"].round(9).rank(method="min", ascending=False)
    rows = table.sort_values("rank", kind="stable").to_dict("records")
    scored = df[is_scored(df)]
    agents_at_a_point = scored.groupby([*axes, "seed", "trial"], dropna=False).size()
    pooled = [name for name in axes if df[name].nunique(dropna=False) > 1]
    return Ranking(population, rows, pooled, bool((agents_at_a_point == len(rows)).all()))
