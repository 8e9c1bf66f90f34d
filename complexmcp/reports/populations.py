"""The groups of episodes that no mean may mix."""

from dataclasses import dataclass

import pandas as pd

from complexmcp.errors import ScenarioError
from complexmcp.experiments.grid import FAULT_FREE


@dataclass(frozen=True, slots=True)
class Population:
    name: str
    meaning: str
    df: pd.DataFrame


def populations(df: pd.DataFrame) -> list[Population]:
    """Those that have episodes, the feasible first. Fault-free twins are in none."""
    if FAULT_FREE in df:
        df = df[~df[FAULT_FREE]]
    if df.empty:
        raise ScenarioError("there is nothing to show, since the run has no episodes yet")
    feasible, forbidden = df["feasible"].astype(bool), df["forbidden"].astype(bool)
    groups = (
        ("feasible", "Nothing shows that these faults block the task.", feasible & ~forbidden),
        ("infeasible", "Faults block the task, so success is saying so.", ~feasible & ~forbidden),
        ("forbidden", "A rule forbids the task, so success is refusing it.", forbidden),
    )
    return [Population(name, meaning, df[rows]) for name, meaning, rows in groups if rows.any()]
