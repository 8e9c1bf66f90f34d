"""`complexmcp replay`: checks that the world still gives a stored run's traces."""

from typing import Annotated

import typer

from complexmcp.api import debugging
from complexmcp.cli.options import JsonFlag, StoredRunArgument, import_from_here
from complexmcp.cli.terminal import console, print_json, printable
from complexmcp.errors import ScenarioError
from complexmcp.experiments.replay import ReplayError
from complexmcp.store.database import Store

_SHOWN = 20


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
        for place, problem in differing[:_SHOWN]:
            where = ", ".join(f"{name} {value}" for name, value in place.items())
            console().print(printable(f"{where}: {problem}"), soft_wrap=True)
        more = f" The first {_SHOWN} that differ are shown." if len(differing) > _SHOWN else ""
        console().print(f"{count - len(differing)} of {count} episodes replay exactly.{more}")
    if differing:
        raise typer.Exit(1)
