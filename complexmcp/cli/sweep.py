"""This module defines `complexmcp sweep` and `campaign`, which share most of their options."""

import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from functools import partial, wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any, NoReturn, TypeAlias

import typer

from complexmcp.api import campaigns, running
from complexmcp.api.resolve import resolve_agent
from complexmcp.api.results import Results
from complexmcp.cli.summary_table import show_summary
from complexmcp.cli.thresholds import FailOverOption, FailUnderOption, MinScoredOption, Thresholds
from complexmcp.core.agent import Usage
from complexmcp.core.errors import ScenarioError, errors_from
from complexmcp.experiments.sweep import BudgetSpent
from complexmcp.experiments.sweep_warnings import SweepWarning
from complexmcp.scenario.load import parse_yaml
from complexmcp.scoring.metrics import BUILT_IN
from complexmcp.terminal.options import (
    AGENT_HELP,
    BaseUrlOption,
    DesignOption,
    ForeignCodeFlag,
    JsonFlag,
    LlmOption,
    ModelOption,
    ScenarioArgument,
    SetOption,
    compile_scenario,
    expand_agents,
)
from complexmcp.terminal.output import warn
from complexmcp.training.splits import train_seeds

MAX_NUMBERS = 1_000_000

SeedsOption = Annotated[
    str, typer.Option(help="How many (50), which (0-49 or 3,7), or training seeds (train:50).")
]
_Run: TypeAlias = Callable[..., Results]


def _run_and_show(
    run: _Run,
    scenario: ScenarioArgument,
    agents: Annotated[
        list[str], typer.Option("--agent", metavar="AGENT", help=f"{AGENT_HELP} Repeatable.")
    ],
    tools: Annotated[str | None, typer.Option(help="Tool counts, such as 10,30,100.")] = None,
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    design: DesignOption = None,
    llm_settings: LlmOption = None,
    budget_usd: Annotated[
        float | None, typer.Option(help="Start no further episode once this is spent.")
    ] = None,
    budget_tokens: Annotated[int | None, typer.Option(help="The same, in tokens.")] = None,
    assignments: SetOption = None,
    allow_foreign_code: ForeignCodeFlag = False,
    out: Annotated[Path | None, typer.Option(help="A folder to store and resume the run.")] = None,
    workers: Annotated[
        str | None,
        typer.Option(metavar="N|ADDRESS", help="Processes (0: this one), or a Dask scheduler."),
    ] = None,
    concurrency: Annotated[
        int | None, typer.Option(min=1, help="Episodes at once in each worker.")
    ] = None,
    fail_under: FailUnderOption = None,
    fail_over: FailOverOption = None,
    min_scored: MinScoredOption = None,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write JUnit XML, a test to an episode.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a sweep or campaigns, and print the summary. Exit if the run is cut short or fails."""
    thresholds = Thresholds(fail_under, fail_over, min_scored, [*BUILT_IN, *asdict(Usage())])
    with exit_if_interrupted(out), redirect_stdout(sys.stderr), catch_sweep_warnings() as spent:
        results = run(
            compile_scenario(scenario, assignments, allow_foreign_code),
            agents=_label_agents(agents, model, base_url, design, llm_settings),
            tools=None if tools is None else _parse_numbers("--tools", tools),
            out=out,
            workers=int(workers) if workers and re.fullmatch(r"-?\d+", workers) else workers,
            concurrency=concurrency,
            budget_usd=budget_usd,
            budget_tokens=budget_tokens,
        )
    show_summary(results, as_json=as_json)
    if junit:
        results.export(junit, format="junit")
    if spent:
        _stop(f"Stopped, since {spent[0]}", out, 3)
    thresholds.enforce(results)


def _add_shared_options(choose_run: Callable[..., _Run]) -> Callable[..., None]:
    """Return a command that has the options of `choose_run` and those of `_run_and_show`."""
    own = signature(choose_run).parameters
    _run, scenario, agents, tools, *others = signature(_run_and_show).parameters.values()

    @wraps(choose_run)
    def command(**given: Any) -> None:
        run = choose_run(**{name: given.pop(name) for name in own})
        _run_and_show(run, **given)

    # Typer reads a command's options from its signature.
    vars(command)["__signature__"] = Signature([scenario, agents, tools, *own.values(), *others])
    return command


@_add_shared_options
def sweep(
    seeds: SeedsOption = "50",
    trials: Annotated[int, typer.Option(min=1, help="How often each episode is run.")] = 1,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=[..]", help="A further axis, such as faults[0].rate=[0.1,0.3]."),
    ] = None,
    fault_free: Annotated[
        bool, typer.Option("--fault-free", help="Also run each episode without its faults.")
    ] = False,
) -> _Run:
    """Run agents over many seeds and tool counts, and summarise them."""
    axes = _parse_axes(vary or [])
    return partial(
        running.sweep, seeds=parse_seeds(seeds), trials=trials, vary=axes, fault_free=fault_free
    )


@_add_shared_options
def campaign(
    seeds: SeedsOption = "20",
    episodes: Annotated[int, typer.Option(help="How many tasks each seed's campaign has.")] = 10,
    control: Annotated[
        bool, typer.Option(help="Also run each agent with its memory wiped.")
    ] = True,
) -> _Run:
    """Run agents through a series of tasks, and show what they learn."""
    return partial(campaigns.campaign, seeds=parse_seeds(seeds), episodes=episodes, control=control)


@contextmanager
def exit_if_interrupted(out: Path | None) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        _stop("Interrupted", out, 130)


@contextmanager
def catch_sweep_warnings() -> Iterator[list[str]]:
    """Collect warnings of a spent budget, and print a sweep's others as plain lines."""
    spent: list[str] = []
    show = warnings.showwarning

    def handle(message: Warning | str, *rest: Any, **options: Any) -> None:
        if isinstance(message, BudgetSpent):
            spent.append(str(message))
        elif isinstance(message, SweepWarning):
            warn(str(message))
        else:
            show(message, *rest, **options)

    with warnings.catch_warnings(action="always", category=SweepWarning):
        warnings.showwarning = handle
        yield spent


def _label_agents(texts: list[str], *llm_options: Any) -> dict[str, str]:
    """Return the agents by label. `LABEL=AGENT` gives one a label of the user's own."""
    found = [re.fullmatch(r"(?:([\w.+-]+)=)?(.*)", text, re.S) for text in texts]
    labels, agents = zip(*(each.groups() for each in found if each), strict=True)
    labelled: dict[str, str] = {}
    for label, agent in zip(labels, expand_agents(agents, *llm_options), strict=True):
        if (label := label or resolve_agent(agent).label) in labelled:
            raise ScenarioError(f'--agent: two are labelled "{label}"; write LABEL={agent}')
        labelled[label] = agent
    return labelled


def _stop(reason: str, out: Path | None, code: int) -> NoReturn:
    advice = f"the same command resumes from {out}" if out else "with --out it could be resumed"
    warn(f"{reason}; {advice}")
    raise typer.Exit(code)


def parse_seeds(text: str) -> Sequence[int]:
    if re.fullmatch(r"\d{1,19}", count := text.removeprefix("train:")):
        _check_count("--seeds", int(count))
        return range(int(count)) if count == text else train_seeds(int(count))
    if text.startswith("train"):
        raise ScenarioError(f'--seeds: expected a count such as train:50, not "{text}"')
    return _parse_numbers("--seeds", text)


def _parse_numbers(option: str, text: str) -> list[int]:
    """Parse a list such as `1,5-8`."""
    numbers: list[int] = []
    for part in text.split(","):
        ends = re.fullmatch(r"(\d{1,19})(?:-(\d{1,19}))?", part.strip())
        if not ends or not (span := range(int(ends[1]), int(ends[2] or ends[1]) + 1)):
            raise ScenarioError(f'{option}: expected numbers such as 10,30 or 0-49, not "{text}"')
        _check_count(option, len(numbers) + span.stop - span.start)
        numbers += span
    return numbers


def _check_count(option: str, count: int) -> None:
    if count > MAX_NUMBERS:
        raise ScenarioError(f"{option}: it may give {MAX_NUMBERS:,} numbers at the most")


def _parse_axes(texts: list[str]) -> dict[str, Any]:
    axes: dict[str, Any] = {}
    for text in texts:
        key, equals, values = map(str.strip, text.partition("="))
        if not equals:
            raise ScenarioError(f'--vary: expected KEY=[VALUE, ...], not "{text}"')
        if key in axes:
            raise ScenarioError(f"--vary: {key} is given twice; put its values in one list")
        with errors_from(f"--vary {key}"):
            axes[key] = parse_yaml(values, key)
    return axes
