"""This module defines the commands on a stored run: `report`, `export`, `replay` and `regrade`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from complexmcp.api import debugging
from complexmcp.api.results import Results, load
from complexmcp.cli.summary_table import show_summary
from complexmcp.cli.thresholds import FailOverOption, FailUnderOption, MinScoredOption, Thresholds
from complexmcp.core.errors import ScenarioError, errors_from
from complexmcp.core.user_code import load_function
from complexmcp.experiments.replay import ReplayError
from complexmcp.scoring.metrics import Metric
from complexmcp.store.database import Store
from complexmcp.terminal.options import (
    JsonFlag,
    StoredRunArgument,
    import_from_here,
    parse_assignment,
)
from complexmcp.terminal.output import console, print_json, print_table, printable

REPORT_FILE = Path("complexmcp-report.html")
MAX_TOOLS = 128
_MAX_SHOWN = 20


def report(
    folder: StoredRunArgument,
    file: Annotated[Path, typer.Argument(help="The page to write.")] = REPORT_FILE,
    fail_under: FailUnderOption = None,
    fail_over: FailOverOption = None,
    min_scored: MinScoredOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a stored run as one self-contained HTML page."""
    results = load(folder)
    thresholds = Thresholds(fail_under, fail_over, min_scored, list(results.df.columns))
    if as_json:
        print_json({"report": str(results.report(file)), "episodes": len(results)})
    else:
        write_report(results, file)
    if fail_under or fail_over or min_scored is not None:
        thresholds.enforce(results)


def write_report(results: Results, file: Path) -> None:
    console().print(f"Wrote {printable(str(results.report(file)))}", soft_wrap=True)


def export(
    stores: Annotated[
        list[Path],
        typer.Argument(metavar="out", help="The folder of a stored run, or with --sft several."),
    ],
    file: Annotated[Path, typer.Argument(help="The file to write, or for atif a folder.")],
    file_format: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="NAME",
            help="csv, jsonl, parquet, junit, atif or otel. The default goes by the file's suffix.",
        ),
    ] = None,
    content: Annotated[
        bool, typer.Option("--content", help="Put messages, arguments and replies in otel spans.")
    ] = False,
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
        typer.Option(
            "--weight", metavar="SHARE", help="A run's share of the records. Give one for each."
        ),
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
    """Write a run as a table, JUnit XML, traces or fine-tuning data."""
    filters: dict[str, Any] = {
        "split": split,
        "min_score": min_score,
        "best_of": best_of,
        "weights": weights or None,
        "seed": seed,
    }
    given = {name: value for name, value in filters.items() if value is not None}
    stores, file = [store.expanduser() for store in stores], file.expanduser()
    if sft and (file_format or content):
        raise ScenarioError(
            "export: --sft has a format of its own, so takes no --format or --content"
        )
    if sft:
        from complexmcp.training.sft import Selection, export_sft, format_left_out

        import_from_here()
        done = export_sft(
            stores, file, Selection(**given), max_tools=max_tools, string_arguments=string_arguments
        )
        facts = {"records": done.records, "left_out": done.left_out}
        rest = f"; left out {format_left_out(done.left_out)}" if done.left_out else ""
        line = f"Wrote {done.records:,} records to {file}{rest}"
    elif given or string_arguments or max_tools != MAX_TOOLS or len(stores) > 1:
        raise ScenarioError(
            "export: several stores, and the options that select or shape records, need --sft"
        )
    else:
        results = load(stores[0])
        results.export(file, format=file_format, content=content)
        facts, line = {"episodes": len(results)}, f"Wrote {len(results):,} episodes to {file}"
    if as_json:
        print_json({"path": str(file), **facts})
    else:
        print(printable(line))


def replay(
    folder: StoredRunArgument,
    agent: Annotated[str | None, typer.Option(help="Only the agent with this label.")] = None,
    seed: Annotated[int | None, typer.Option(help="Only this seed.")] = None,
    tools: Annotated[int | None, typer.Option(help="Only this number of tools.")] = None,
    rerun: Annotated[
        bool, typer.Option("--rerun", help="Run models' agents again on their recorded replies.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Make a stored run's calls again, without its agents.

    Exits with 1 if any trace differs.
    """
    import_from_here()
    store = Store(folder.expanduser(), create=False)
    given = {"agent": agent, "seed": seed, "tools": tools}
    wanted = {name: value for name, value in given.items() if value is not None}
    count, differing = 0, []
    for page in store.pages():
        for number, _, row in page:
            if wanted.items() <= row.items():
                count += 1
                try:
                    episode = store.episode(number)
                    debugging.replay(episode, rerun=rerun and bool(episode.turns))
                except ReplayError as error:
                    place = {name: row[name] for name in (*given, "trial", *store.header.varied)}
                    differing.append((place, str(error)))
    if not count:
        raise ScenarioError(f"{folder}: no stored episode has {wanted or 'been finished'}")
    if as_json:
        problems = [place | {"problem": problem} for place, problem in differing]
        print_json({"episodes": count, "same": count - len(differing), "differing": problems})
    else:
        for place, problem in differing[:_MAX_SHOWN]:
            where = ", ".join(f"{name} {value}" for name, value in place.items())
            console().print(printable(f"{where}: {problem}"), soft_wrap=True)
        more = (
            f" The first {_MAX_SHOWN} that differ are shown." if len(differing) > _MAX_SHOWN else ""
        )
        console().print(f"{count - len(differing)} of {count} episodes replay exactly.{more}")
    if differing:
        raise typer.Exit(1)


def regrade(
    folder: StoredRunArgument,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A weight, such as weights.planning=0.5."),
    ] = None,
    references: Annotated[
        list[str] | None,
        typer.Option("--metric", metavar="FILE.py:FUNCTION", help="A metric of your own."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A new folder to store the result in.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a stored run again, with other weights or metrics.

    It needs no agent and no catalogue, and leaves the run as it is.
    """
    import_from_here()
    changes = dict(map(parse_assignment, assignments or ()))
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        metrics = dict(map(_load_metric, references or ()))
        results = debugging.regrade(folder, changes=changes, metrics=metrics, out=out)
    numeric = [name for name in metrics if not any(isinstance(v, str) for v in results.df[name])]
    if not numeric:
        show_summary(results, as_json=as_json)
        return
    summary = results.summary(metrics=numeric)
    if as_json:
        print_json((results.summary().combine_first(summary)).to_dict("records"))
        return
    show_summary(results, as_json=False)
    console().print()
    columns = [*summary.columns[: list(summary.columns).index("scripted")], "feasible", *numeric]
    rows = summary[columns].itertuples(index=False)
    print_table(
        columns, ([f"{v:.4g}" if isinstance(v, float) else str(v) for v in r] for r in rows)
    )


def _load_metric(reference: str) -> tuple[str, Metric]:
    with errors_from("--metric"):
        return reference.rpartition(":")[2], load_function(reference)
