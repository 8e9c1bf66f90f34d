"""`complexmcp report`."""

from pathlib import Path
from typing import Annotated

import typer

from complexmcp.api.results import Results, load
from complexmcp.cli.options import JsonFlag, StoredRunArgument
from complexmcp.cli.terminal import console, print_json, printable

DEFAULT_FILE = Path("complexmcp-report.html")


def report(
    folder: StoredRunArgument,
    file: Annotated[Path, typer.Argument(help="The page to write.")] = DEFAULT_FILE,
    as_json: JsonFlag = False,
) -> None:
    """Write a stored run as one self-contained HTML page."""
    results = load(folder)
    if as_json:
        print_json({"report": str(results.report(file)), "episodes": len(results)})
    else:
        write_and_tell(results, file)


def write_and_tell(results: Results, file: Path) -> None:
    console().print(f"Wrote {printable(str(results.report(file)))}", soft_wrap=True)
