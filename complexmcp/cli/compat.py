"""`complexmcp compat`."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from complexmcp.cli.agent_options import BaseUrlOption
from complexmcp.cli.call_lines import CallLines
from complexmcp.cli.compat_options import (
    ConfigOption,
    LogDirOption,
    MaxTurnsOption,
    ScenarioOption,
    ServersOption,
    VerboseFlag,
    config_from,
    models_from,
    targets_from,
)
from complexmcp.cli.compat_schemas import show_schemas
from complexmcp.cli.options import JsonFlag, SeedOption, SetOption
from complexmcp.cli.terminal import print_json, print_table, printable, warn
from complexmcp.errors import ScenarioError, needs_extra

if TYPE_CHECKING:
    from complexmcp.llm.compat.tally import Tally
    from complexmcp.llm.compat.trials import Trial

_HEADERS = ("model", "server", "verdict", "passed", "calls ok", "tokens", "USD", "first token")


class Provider(StrEnum):
    gemini = "gemini"
    openai = "openai"
    anthropic = "anthropic"


def compat(
    config: ConfigOption = None,
    models: Annotated[
        list[str] | None,
        typer.Option("--model", help="A label in the config, or PROVIDER:NAME. Repeatable."),
    ] = None,
    base_url: BaseUrlOption = None,
    servers: ServersOption = None,
    queries: Annotated[
        list[str] | None,
        typer.Option("--query", help="In the place of example_queries. Repeatable."),
    ] = None,
    scenario: ScenarioOption = None,
    assignments: SetOption = None,
    seed: SeedOption = 0,
    max_turns: MaxTurnsOption = 25,
    lint: Annotated[
        bool, typer.Option("--lint", help="Ask no model: list what each provider would reject.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Ask no model: show how each schema would change.")
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="For --dry-run, show what strict mode would need.")
    ] = False,
    providers: Annotated[
        list[Provider] | None,
        typer.Option("--provider", help="For --lint and --dry-run, only this provider."),
    ] = None,
    html: Annotated[Path | None, typer.Option(dir_okay=False, help="Write a page too.")] = None,
    as_json: JsonFlag = False,
    log_dir: LogDirOption = Path(),
    verbose: VerboseFlag = False,
) -> None:
    """Try each model with each server on each query.

    Exits with 1 unless every pair passes.
    """
    keyless = lint or dry_run
    if keyless and (html or queries or models):
        raise ScenarioError("--lint and --dry-run ask no model: drop --html, --query and --model")
    if providers and not keyless:
        raise ScenarioError("--provider needs --lint or --dry-run; to choose a model, give --model")
    if strict and not dry_run:
        raise ScenarioError("--strict needs --dry-run")
    read = config_from(config, scenario)
    targets = targets_from(read, servers, scenario, assignments, seed, log_dir, keyless=keyless)
    if keyless:
        dialects = [each.value for each in dict.fromkeys(providers or Provider)]
        clean = show_schemas(
            targets, dialects, lint=lint, diffs=dry_run, strict=strict, as_json=as_json
        )
        raise typer.Exit(0 if clean else 1)

    with needs_extra("llm"):
        from complexmcp.llm.compat import tally
        from complexmcp.llm.compat.trials import Matrix

    verbose = verbose or read.preferences.debug
    lines = CallLines(targets, verbose=verbose, briefly=False)
    entries = models_from(read, models, base_url)
    matrix = Matrix(read, entries, max_turns=max_turns, on_call=lines.call)
    trials: list[Trial] = []
    finished = False
    with suppress(KeyboardInterrupt):  # What has been paid for is still reported.
        for trial in matrix.run(targets, queries or ()):
            trials.append(trial)
            if verbose or sys.stderr.isatty():
                warn(f"{_heading(trial)}: {trial.outcome.replace('_', ' ')}")
        finished = True
    if as_json:
        print_json(tally.as_json(trials) | ({} if finished else {"ok": False}))
    else:
        _show(tally.by_pair(trials), trials)
    if html:
        warn(f"Wrote {tally.write_page(trials, html.expanduser())}")
    raise typer.Exit(130 if not finished else 0 if tally.all_pass(trials) else 1)


def _show(pairs: dict[tuple[str, str], "Tally"], trials: Sequence["Trial"]) -> None:
    print_table(_HEADERS, ([*pair, *_figures(each)] for pair, each in pairs.items()), "34567")
    affected: dict[str, list[Trial]] = {}
    for trial in trials:
        for problem in trial.problems:
            told = f"{problem.blame}: {printable(problem.text, 400)}"
            affected.setdefault(told, []).append(trial)
    for told, (first, *others) in affected.items():
        more = f", and {len(others)} more" if others else ""
        print(f"\n{told}\n  in {_heading(first)}{more}")


def _figures(each: "Tally") -> list[str]:
    return [
        f"failed: {each.verdict}" if each.blame else each.verdict,
        f"{each.passed}/{each.trials}",
        f"{each.calls_ok}/{each.calls}",
        f"{each.input_tokens + each.output_tokens:,}",
        "n/a" if each.cost_usd is None else f"{each.cost_usd:.4f}",
        "n/a" if each.first_token_ms is None else f"{each.first_token_ms:,.0f} ms",
    ]


def _heading(trial: "Trial") -> str:
    return printable(f'{trial.model}, {trial.server}, "{printable(trial.query, 50)}"')
