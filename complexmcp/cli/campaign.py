"""This module defines `complexmcp campaign`."""

from dataclasses import asdict
from typing import Annotated

import typer

from complexmcp.api import campaigns
from complexmcp.cli.sweep import (
    AgentsOption,
    BudgetTokensOption,
    BudgetUsdOption,
    ConcurrencyOption,
    JunitOption,
    OutOption,
    SeedsOption,
    ToolCountsOption,
    WorkersOption,
    label_agents,
    parse_numbers,
    parse_seeds,
    parse_workers,
    run_and_show,
)
from complexmcp.cli.thresholds import FailOverOption, FailUnderOption, MinScoredOption, Thresholds
from complexmcp.core.agent import Usage
from complexmcp.scoring.metrics import BUILT_IN
from complexmcp.terminal.options import (
    BaseUrlOption,
    DesignOption,
    ForeignCodeFlag,
    JsonFlag,
    LlmOption,
    ModelOption,
    ScenarioArgument,
    SetOption,
    compile_scenario,
)


def campaign(
    scenario: ScenarioArgument,
    agents: AgentsOption,
    seeds: SeedsOption = "20",
    episodes: Annotated[int, typer.Option(help="How many tasks each seed's campaign has.")] = 10,
    control: Annotated[
        bool, typer.Option(help="Also run each agent with its memory wiped.")
    ] = True,
    tools: ToolCountsOption = None,
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    design: DesignOption = None,
    llm_settings: LlmOption = None,
    budget_usd: BudgetUsdOption = None,
    budget_tokens: BudgetTokensOption = None,
    assignments: SetOption = None,
    allow_foreign_code: ForeignCodeFlag = False,
    out: OutOption = None,
    workers: WorkersOption = None,
    concurrency: ConcurrencyOption = None,
    fail_under: FailUnderOption = None,
    fail_over: FailOverOption = None,
    min_scored: MinScoredOption = None,
    junit: JunitOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Run agents through a series of tasks, and show what they learn."""
    thresholds = Thresholds(fail_under, fail_over, min_scored, [*BUILT_IN, *asdict(Usage())])
    results = run_and_show(
        lambda: campaigns.campaign(
            compile_scenario(scenario, assignments, allow_foreign_code),
            agents=label_agents(agents, model, base_url, design, llm_settings),
            seeds=parse_seeds(seeds),
            episodes=episodes,
            out=out,
            control=control,
            tools=None if tools is None else parse_numbers("--tools", tools),
            workers=parse_workers(workers),
            concurrency=concurrency,
            budget_usd=budget_usd,
            budget_tokens=budget_tokens,
        ),
        out,
        junit,
        as_json,
    )
    thresholds.enforce(results)
