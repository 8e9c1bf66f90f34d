"""`complexmcp check`."""

import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from complexmcp.api import checking
from complexmcp.cli.options import JsonFlag, import_from_here
from complexmcp.cli.terminal import print_json, printable


def check(
    target: Annotated[str, typer.Argument(help="A scenario, or a catalogue's .py file.")],
    seeds: Annotated[int, typer.Option(min=1, help="How many seeds each task is tried on.")] = 10,
    as_json: JsonFlag = False,
) -> None:
    """Test your own servers, recipes or scenario for mistakes.

    It checks schemas, read-backs, fallbacks and determinism, and that the oracle solves each task
    and idle does not. Exits with 1 if it finds a problem.
    """
    import_from_here()
    with redirect_stdout(sys.stderr):
        problems = checking.check(target, seeds)
    if as_json:
        print_json({"target": target, "seeds": seeds, "problems": problems})
    else:
        print(*map(printable, problems or [f"{target}: no problems found"]), sep="\n")
    raise typer.Exit(1 if problems else 0)
