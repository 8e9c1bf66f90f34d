from typer.main import get_command
from typer.testing import CliRunner

from complexmcp.cli import app


def test_help_gives_each_command_one_whole_line_under_a_heading():
    text = CliRunner().invoke(app, ["--help"], terminal_width=78).output
    _usage, _about, _options, *sections, _epilog = text.strip().split("\n\n")
    lines = [line for section in sections for line in section.splitlines()[1:]]

    assert len(sections) > 1
    assert sorted(line.split()[0] for line in lines) == sorted(get_command(app).commands)
    assert [line for line in lines if line.endswith("...")] == []


def test_no_option_shows_a_python_list_type_for_its_value():
    for name in get_command(app).commands:
        text = CliRunner().invoke(app, [name, "--help"], terminal_width=78).output
        assert "list[" not in text.partition("Options:")[2], name
