"""What `chat`, `compat` and `load` share: a config, and the servers that it or a scenario gives."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from complexmcp.cli.options import setup_from
from complexmcp.errors import ScenarioError

if TYPE_CHECKING:
    from complexmcp.llm.compat.config import Config, ModelEntry
    from complexmcp.llm.compat.targets import Target

DEFAULT_CONFIG = Path("llm_mcp_config.json5")

ConfigOption = Annotated[
    Path | None, typer.Option("--config", "-c", help=f"A JSON5 file. [default: {DEFAULT_CONFIG}]")
]
ServersOption = Annotated[
    list[str] | None, typer.Option("--server", help="Use only this server. Repeatable.")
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


def config_from(file: Path | None, scenario: str | None) -> "Config":
    """A scenario needs no config, though it uses the default one if that is there."""
    from complexmcp.llm.compat.config import read_config

    if file or DEFAULT_CONFIG.exists():
        return read_config((file or DEFAULT_CONFIG).expanduser())
    if scenario:
        return read_config(None)
    raise ScenarioError(f"there is no {DEFAULT_CONFIG} here; give -c FILE, or --scenario NAME")


def models_from(
    config: "Config", names: list[str] | None, base_url: str | None
) -> list["ModelEntry"]:
    if entries := config.models(names or (), base_url):
        return entries
    raise ScenarioError(f'no model is named; give --model, or "llm" in {config.origin}')


def targets_from(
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
    from complexmcp.llm.compat.simulated import simulated_target
    from complexmcp.llm.compat.targets import real_targets

    if scenario and servers:
        raise ScenarioError("--scenario stands in for the servers, so it takes no --server")
    if scenario:
        setup = setup_from(scenario, assignments)
        return [simulated_target(setup, seed, config.preferences, real=real_clock)]
    if assignments:
        raise ScenarioError("--set changes a scenario, so it needs --scenario")
    if targets := real_targets(config, servers or (), log_dir.expanduser(), keyless=keyless):
        return targets
    raise ScenarioError(f"{config.origin}: mcp_servers lists none that is enabled")
