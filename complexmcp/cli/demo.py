"""This module defines `complexmcp demo`, which runs two small studies."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from complexmcp.api import running
from complexmcp.api.results import Results
from complexmcp.baselines.recovery import RECOVERY_POLICIES
from complexmcp.cli.stored import REPORT_FILE, write_report
from complexmcp.cli.sweep import catch_sweep_warnings
from complexmcp.rendering.text import agent_label
from complexmcp.terminal.options import JsonFlag, SetOption, compile_scenario, parse_assignment
from complexmcp.terminal.output import print_json, print_table

SEEDS = {"scaling": range(39), "retries": range(120)}
"""Each count is a multiple of its scenario's number of tasks, so that all weigh the same."""
_SCALE_WIDTH = 26


@dataclass(frozen=True, slots=True)
class Study:
    """A study is one sweep of the demo."""

    title: str
    scenario: str
    agents: Sequence[str]
    report_file: Path
    tools: Sequence[int] | None = None

    def run(self, assignments: Sequence[str] = (), *, progress: bool = False) -> Results:
        sets_tools = "tools" in dict(map(parse_assignment, assignments))
        return running.sweep(
            compile_scenario(self.scenario, list(assignments)),
            agents=self.agents,
            tools=None if sets_tools else self.tools,
            seeds=SEEDS[self.scenario],
            progress=progress,
        )


SCALING = Study(
    "Success as the list of tools grows",
    "scaling",
    ["oracle", "retriever"],
    REPORT_FILE,
    tools=[10, 30, 100, 300, 1000],
)
POLICIES = Study(
    "Success of recovery policies under the same faults",
    "retries",
    list(RECOVERY_POLICIES),
    REPORT_FILE.with_stem(f"{REPORT_FILE.stem}-policies"),
)


def demo(assignments: SetOption = None, as_json: JsonFlag = False) -> None:
    """Run two short studies: tool scaling and recovery policies.

    It sweeps the scaling and retries scenarios, and writes a report of each. A --set of faults
    changes only the second.
    """
    changes = assignments or []
    without_faults = [each for each in changes if not each.lstrip().startswith("faults")]
    compile_scenario(POLICIES.scenario, changes)  # So that a mistake shows before the first study.
    with catch_sweep_warnings():
        runs = [
            (study, study.run(given, progress=not as_json))
            for study, given in ((SCALING, without_faults), (POLICIES, changes))
        ]
    if as_json:
        tables = [results.summary().assign(scenario=study.scenario) for study, results in runs]
        print_json([row for table in tables for row in table.to_dict("records")])
        for study, results in runs:
            results.report(study.report_file)
        return
    for study, results in runs:
        _show_success(study, results)
    note = (
        "* scripted: told the plan. The retriever must still find each step's tool by search. "
        "Ranges are 95% intervals over n episodes."
    )
    print(textwrap.fill(note, 80))
    for study, results in runs:
        write_report(results, study.report_file)


def _show_success(study: Study, results: Results) -> None:
    from complexmcp.experiments.statistics import summarise
    from complexmcp.reports.ranking import split_populations

    shown = split_populations(results.df)[0]
    rows = summarise(shown.df, ["agent", "tools"], ["success"]).to_dict("records")
    print(f"{study.title} ({study.scenario}, {shown.name} episodes)")
    scale = "0".ljust(_SCALE_WIDTH - 1) + "1"
    print_table(["agent", "tools", "n", "success", scale], map(_format_row, rows), right="123")
    print()


def _format_row(row: dict[Any, Any]) -> list[str]:
    mean, low, high = (row[f"success{end}"] for end in ("", "_low", "_high"))
    labels = [agent_label(row["agent"], row["scripted"]), str(row["tools"]), str(row["success_n"])]
    if math.isnan(low):
        return [*labels, "n/a" if math.isnan(mean) else f"{mean:.2f}", ""]
    return [*labels, f"{mean:.2f} ({low:.2f}-{high:.2f})", _draw_interval(mean, low, high)]


def _draw_interval(mean: float, low: float, high: float) -> str:
    """Draw a share and its interval on a scale from 0 to 1, as in `   --o---`."""
    middle, start, end = (round(share * (_SCALE_WIDTH - 1)) for share in (mean, low, high))
    return " " * start + "-" * (middle - start) + "o" + "-" * (end - middle)
