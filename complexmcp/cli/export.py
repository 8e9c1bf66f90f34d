"""`complexmcp export`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from complexmcp.api.results import load
from complexmcp.cli.options import JsonFlag, import_from_here
from complexmcp.cli.terminal import print_json, printable
from complexmcp.errors import ScenarioError
from complexmcp.training.selection import Selection

MAX_TOOLS = 128


def export(
    stores: Annotated[
        list[Path],
        typer.Argument(metavar="out", help="The folder of a stored run, or with --sft several."),
    ],
    file: Annotated[Path, typer.Argument(help="A name that ends in .csv, .jsonl or .parquet.")],
    sft: Annotated[
        bool, typer.Option("--sft", help="Write messages and tools, to fine-tune a model on.")
    ] = False,
    split: Annotated[
        Literal["train", "test", "all"] | None,
        typer.Option(help="Which seeds to take. The default is train."),
    ] = None,
    min_score: Annotated[
        float | None, typer.Option(help="The lowest score to take. The default is any success.")
    ] = None,
    best_of: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Keep the best of N trials on each task and seed."),
    ] = None,
    weights: Annotated[
        list[float] | None,
        typer.Option("--weight", help="A run's share of the records. Give one for each."),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Fixes the sample and its order.")] = None,
    max_tools: Annotated[
        int, typer.Option(min=1, help="Cut longer lists, but for the tools that are called.")
    ] = MAX_TOOLS,
    string_arguments: Annotated[
        bool,
        typer.Option("--string-arguments", help="Arguments as JSON text, as OpenAI's API wants."),
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a stored run as a table, or with --sft as fine-tuning data."""
    filters: dict[str, Any] = {
        "split": split,
        "min_score": min_score,
        "best_of": best_of,
        "weights": weights or None,
        "seed": seed,
    }
    given = {name: value for name, value in filters.items() if value is not None}
    stores, file = [store.expanduser() for store in stores], file.expanduser()
    if sft:
        from complexmcp.training.sft import export_sft, in_words

        import_from_here()
        done = export_sft(
            stores, file, Selection(**given), max_tools=max_tools, string_arguments=string_arguments
        )
        facts = {"records": done.records, "left_out": done.left_out}
        rest = f"; left out {in_words(done.left_out)}" if done.left_out else ""
        line = f"Wrote {done.records:,} records to {file}{rest}"
    elif given or string_arguments or max_tools != MAX_TOOLS or len(stores) > 1:
        raise ScenarioError("export: several stores, and every option but --json, need --sft")
    else:
        results = load(stores[0])
        results.export(file)
        facts, line = {"episodes": len(results)}, f"Wrote {len(results):,} episodes to {file}"
    if as_json:
        print_json({"path": str(file), **facts})
    else:
        print(printable(line))
