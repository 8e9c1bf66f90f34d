"""The `complexmcp` command."""

import io
import sys

import typer

from complexmcp.cli.chat import chat
from complexmcp.cli.check import check
from complexmcp.cli.compat import compat
from complexmcp.cli.demo import demo
from complexmcp.cli.export import export
from complexmcp.cli.importing import import_tasks
from complexmcp.cli.listing import list_things
from complexmcp.cli.load import load
from complexmcp.cli.proxy import proxy
from complexmcp.cli.regrade import regrade
from complexmcp.cli.replay import replay
from complexmcp.cli.report import report
from complexmcp.cli.run import run
from complexmcp.cli.serve import serve
from complexmcp.cli.shrink import hunt, shrink
from complexmcp.cli.sweep import sweep
from complexmcp.cli.terminal import printable
from complexmcp.errors import ScenarioError

app = typer.Typer(
    help="A wind tunnel for tool-using agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo)
app.command()(run)
app.command()(sweep)
app.command()(export)
app.command()(report)
app.command()(replay)
app.command()(regrade)
app.command()(shrink)
app.command()(hunt)
app.command()(serve)
app.command(context_settings={"allow_interspersed_args": False})(proxy)
app.command()(chat)
app.command()(compat)
app.command()(load)
app.command()(check)
app.command("import")(import_tasks)
app.command("list")(list_things)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A model may write what the locale cannot.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="complexmcp")
    except ScenarioError as error:
        print(f"ScenarioError: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
