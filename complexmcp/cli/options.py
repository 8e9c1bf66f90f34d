"""The options that several commands share."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from complexmcp.api.scenarios import resolve_scenario, with_changes
from complexmcp.episode.setup import Setup, errors_from
from complexmcp.errors import ScenarioError
from complexmcp.scenario.yaml_text import parse_yaml

ScenarioArgument = Annotated[
    str, typer.Argument(help="A bundled scenario's name, a YAML file, or a scenario as JSON.")
]
StoredRunArgument = Annotated[
    Path, typer.Argument(metavar="out", help="The folder of a stored run.")
]
SeedOption = Annotated[int, typer.Option(help="Fixes the task, the world and the faults.")]
ToolsOption = Annotated[int | None, typer.Option(help="How many tools are listed.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]
ForeignCodeFlag = Annotated[
    bool,
    typer.Option("--allow-foreign-code", help="Let an imported benchmark's own programs run."),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Override a scenario key, such as faults[0].rate=0.3."
    ),
]


def import_from_here() -> None:
    """As under `python -m`, a user's module is looked for in the current folder too."""
    sys.path.append(str(Path.cwd()))


def setup_from(
    scenario: str, assignments: list[str] | None, allow_foreign_code: bool = False
) -> Setup:
    import_from_here()
    setup = resolve_scenario(scenario, allow_foreign_code=allow_foreign_code)
    return with_changes(setup, dict(map(assignment, assignments or ())))


def assignment(text: str) -> tuple[str, object]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ScenarioError(f'--set: expected KEY=VALUE, not "{text}"')
    with errors_from(f"--set {key}"):
        return key.strip(), parse_yaml(value, key)
