"""`complexmcp export`."""

from pathlib import Path
from typing import Annotated

import typer

from complexmcp.api.results import load
from complexmcp.cli.options import JsonFlag
from complexmcp.cli.terminal import print_json, printable


def export(
    out: Annotated[Path, typer.Argument(help="The folder of a stored run.")],
    file: Annotated[Path, typer.Argument(help="A name that ends in .csv, .jsonl or .parquet.")],
    as_json: JsonFlag = False,
) -> None:
    """Write a row for each stored episode, with its metrics and the agent's answer."""
    results = load(out)
    path = results.export(file)
    if as_json:
        print_json({"path": str(path), "episodes": len(results)})
    else:
        print(f"Wrote {len(results):,} episodes to {printable(str(path))}")
