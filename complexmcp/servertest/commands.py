"""The `chat`, `compat` and `load` commands read their options, and hand over to their modules.

Those are imported only when a command runs, so that the CLI starts quickly and without extras.
"""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from complexmcp.core.errors import ScenarioError, needs_extra
from complexmcp.terminal.options import (
    BaseUrlOption,
    JsonFlag,
    SeedOption,
    SetOption,
    compile_scenario,
)

if TYPE_CHECKING:
    from complexmcp.servertest.config import Config, ModelEntry
    from complexmcp.servertest.targets import Target

DEFAULT_CONFIG = Path("llm_mcp_config.json5")

ConfigOption = Annotated[
    Path | None, typer.Option("--config", "-c", help=f"A JSON5 file. [default: {DEFAULT_CONFIG}]")
]
ServersOption = Annotated[
    list[str] | None,
    typer.Option("--server", metavar="NAME", help="Use only this server. Repeatable."),
]
ScenarioOption = Annotated[
    str | None, typer.Option(help="A simulated scenario, to stand in for the config's servers.")
]
LogDirOption = Annotated[
    Path, typer.Option(file_okay=False, help="The folder for each mcp-server-NAME.log.")
]
MaxTurnsOption = Annotated[int, typer.Option(min=1, help="The most model turns for one query.")]
VerboseFlag = Annotated[
    bool, typer.Option("--verbose", "-v", help="Show each call's arguments and reply.")
]


class ProviderOption(StrEnum):
    """This enum lists the values of `--provider`."""

    gemini = "gemini"
    openai = "openai"
    anthropic = "anthropic"


def chat(
    config: ConfigOption = None,
    model: Annotated[
        str | None, typer.Option(help="A label in the config, or PROVIDER:NAME.")
    ] = None,
    base_url: BaseUrlOption = None,
    servers: ServersOption = None,
    scenario: ScenarioOption = None,
    assignments: SetOption = None,
    seed: SeedOption = 0,
    max_turns: MaxTurnsOption = 25,
    no_cache: Annotated[
        bool, typer.Option("--no-cache", help="List the tools afresh for each query.")
    ] = False,
    log_dir: LogDirOption = Path(),
    verbose: VerboseFlag = False,
) -> None:
    """Talk to a model that can use your servers.

    Queries may be piped in, one to a line.
    """
    with needs_extra("llm"):
        from complexmcp.servertest.chat import run_chat

    loaded = _find_config(config, scenario)
    entry = _choose_models(loaded, [model] if model else None, base_url)[0]
    targets = _choose_targets(loaded, servers, scenario, assignments, seed, log_dir)
    ok = run_chat(loaded, entry, targets, max_turns=max_turns, cache=not no_cache, verbose=verbose)
    raise typer.Exit(0 if ok else 1)


def compat(
    config: ConfigOption = None,
    models: Annotated[
        list[str] | None,
        typer.Option(
            "--model", metavar="MODEL", help="A label in the config, or PROVIDER:NAME. Repeatable."
        ),
    ] = None,
    base_url: BaseUrlOption = None,
    servers: ServersOption = None,
    queries: Annotated[
        list[str] | None,
        typer.Option(
            "--query", metavar="TEXT", help="In the place of example_queries. Repeatable."
        ),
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
        list[ProviderOption] | None,
        typer.Option(
            "--provider",
            metavar="NAME",
            help="For --lint and --dry-run: gemini, openai or anthropic.",
        ),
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
    loaded = _find_config(config, scenario)
    targets = _choose_targets(
        loaded, servers, scenario, assignments, seed, log_dir, keyless=keyless
    )
    if keyless:
        from complexmcp.servertest.lint import show_schemas

        dialects = [each.value for each in dict.fromkeys(providers or ProviderOption)]
        clean = show_schemas(
            targets, dialects, lint=lint, diffs=dry_run, strict=strict, as_json=as_json
        )
        raise typer.Exit(0 if clean else 1)

    with needs_extra("llm"):
        from complexmcp.servertest.compat import Matrix, run_compat

    matrix = Matrix(
        loaded, _choose_models(loaded, models, base_url), targets, max_turns, verbose=verbose
    )
    raise typer.Exit(run_compat(matrix, queries or (), as_json=as_json, html=html))


def load(
    tool: Annotated[str, typer.Argument(help="The tool's name, as its server lists it.")],
    args: Annotated[str, typer.Option(help="Its arguments, as a JSON object.")] = "{}",
    server: Annotated[str | None, typer.Option(help="Its server, if there are several.")] = None,
    concurrency: Annotated[str, typer.Option(help="The levels to try.")] = "1,2,4,8,16",
    count: Annotated[int, typer.Option(min=1, help="How many calls at each level.")] = 50,
    allow_writes: Annotated[
        bool, typer.Option("--allow-writes", help="Take a tool that is not marked read-only.")
    ] = False,
    config: ConfigOption = None,
    scenario: ScenarioOption = None,
    assignments: SetOption = None,
    seed: SeedOption = 0,
    log_dir: LogDirOption = Path(),
    as_json: JsonFlag = False,
) -> None:
    """Load-test one tool, at rising concurrency.

    Exits with 1 if any call fails.
    """
    from complexmcp.servertest.load import read_levels, run_load

    planned = read_levels(concurrency, count)
    loaded, only = _find_config(config, scenario), [server] if server else None
    targets = _choose_targets(loaded, only, scenario, assignments, seed, log_dir, real_clock=True)
    if len(targets) > 1:
        names = ", ".join(target.name for target in targets)
        raise ScenarioError(f"say with --server which one has the tool: {names}")
    ok = run_load(targets[0], tool, args, planned, count, writes=allow_writes, as_json=as_json)
    raise typer.Exit(0 if ok else 1)


def _find_config(file: Path | None, scenario: str | None) -> "Config":
    """Read the given config, or the default one if it is there. A scenario needs neither."""
    from complexmcp.servertest.config import read_config

    if file or DEFAULT_CONFIG.exists():
        return read_config((file or DEFAULT_CONFIG).expanduser())
    if scenario:
        return read_config(None)
    raise ScenarioError(f"there is no {DEFAULT_CONFIG} here; give -c FILE, or --scenario NAME")


def _choose_models(
    config: "Config", names: list[str] | None, base_url: str | None
) -> list["ModelEntry"]:
    if entries := config.models(names or (), base_url):
        return entries
    raise ScenarioError(f'no model is named; give --model, or "llm" in {config.origin}')


def _choose_targets(
    config: "Config",
    servers: list[str] | None,
    scenario: str | None,
    assignments: list[str] | None,
    seed: int,
    log_dir: Path,
    *,
    keyless: bool = False,
    real_clock: bool = False,
) -> list["Target"]:
    from complexmcp.servertest.targets import make_real_targets, make_simulated_target

    if scenario and servers:
        raise ScenarioError("--scenario stands in for the servers, so it takes no --server")
    if scenario:
        compiled = compile_scenario(scenario, assignments)
        return [make_simulated_target(compiled, seed, config.preferences, real=real_clock)]
    if assignments:
        raise ScenarioError("--set changes a scenario, so it needs --scenario")
    if targets := make_real_targets(config, servers or (), log_dir.expanduser(), keyless=keyless):
        return targets
    raise ScenarioError(f"{config.origin}: mcp_servers lists none that is enabled")
