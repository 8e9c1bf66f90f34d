"""This module defines `complexmcp process`."""

from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from complexmcp.core.errors import ScenarioError
from complexmcp.processes.constructs import CONSTRUCTS
from complexmcp.scenario.section import explain
from complexmcp.sources.process import GeneratedProcess

_CONSTRUCTS_HELP = f"What it may use, with commas between. By default all: {', '.join(CONSTRUCTS)}."


def process(
    activities: Annotated[int, typer.Option(help="How many tasks it has.")] = 12,
    depth: Annotated[int, typer.Option(help="How deep its blocks may nest.")] = 3,
    constructs: Annotated[str | None, typer.Option(help=_CONSTRUCTS_HELP)] = None,
    seed: Annotated[int, typer.Option(help="The seed of the episode that has this diagram.")] = 0,
    out: Annotated[Path | None, typer.Option(help="The file to write. By default, print.")] = None,
) -> None:
    """Generate a business process as a BPMN file.

    A modelling tool opens it, and a scenario runs it as {process: FILE}.
    """
    from complexmcp.processes.writer import write_xml

    names = None if constructs is None else constructs.replace(",", " ").split()
    given = {"activities": activities, "depth": depth, "constructs": names}
    try:
        wanted = GeneratedProcess.model_validate(given)
    except ValidationError as invalid:
        raise ScenarioError(f"--{explain(invalid)}") from None
    xml = write_xml(wanted.generate(seed), with_layout=True)
    if out:
        out.write_text(xml, encoding="utf-8")
    else:
        print(xml, end="")
