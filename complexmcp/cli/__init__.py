"""This package is the `complexmcp` command."""

import io
import sys
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from complexmcp.cli.demo import demo
from complexmcp.cli.diff import diff
from complexmcp.cli.play import play
from complexmcp.cli.process import process
from complexmcp.cli.rate import rate
from complexmcp.cli.run import run
from complexmcp.cli.serve import proxy, serve
from complexmcp.cli.shrink import hunt, shrink
from complexmcp.cli.stored import export, regrade, replay, report
from complexmcp.cli.sweep import campaign, sweep
from complexmcp.cli.tasks import check, import_tasks, list_installed
from complexmcp.core.errors import ScenarioError
from complexmcp.servertest.commands import chat, compat, load
from complexmcp.terminal.output import warn

_SECTIONS: dict[str, Mapping[str, Callable[..., object]]] = {
    "Start here": {"demo": demo, "run": run},
    "Rank and study agents": {"sweep": sweep, "rate": rate, "campaign": campaign},
    "Test an agent over MCP": {"serve": serve, "play": play},
    "Find out why an agent fails": {"hunt": hunt, "shrink": shrink},
    "Use a stored run": {
        "report": report,
        "diff": diff,
        "export": export,
        "replay": replay,
        "regrade": regrade,
    },
    "Work on tasks": {
        "list": list_installed,
        "check": check,
        "import": import_tasks,
        "process": process,
    },
    "Test real MCP servers": {"proxy": proxy, "chat": chat, "compat": compat, "load": load},
}


class _SectionedGroup(TyperGroup):
    """This group lists its commands under section headings in `--help`."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        summaries = {name: each.get_short_help_str(80) for name, each in self.commands.items()}
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summaries[name]) for name in names])


app = typer.Typer(
    cls=_SectionedGroup,
    help="Test tool-using agents among simulated MCP servers that fail.",
    epilog="Run 'complexmcp COMMAND --help' for a command's options.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _section in _SECTIONS.values():
    for _name, _command in _section.items():
        # The options after a proxied server's command are that server's.
        _settings = {"allow_interspersed_args": _command is not proxy}
        app.command(_name, context_settings=_settings)(_command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("complexmcp"))
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_print_version, help="Show the version and exit.")


@app.callback()
def _accept_global_options(version: Annotated[bool, _VERSION] = False) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A model may write what the locale cannot.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="complexmcp")
    except (ScenarioError, OSError) as error:
        warn(f"{'OSError' if isinstance(error, OSError) else 'ScenarioError'}: {error}")
        sys.exit(2)
