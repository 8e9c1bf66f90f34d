"""Run the `complexmcp` command in this process."""

import shlex
import sys

import pytest

from complexmcp.cli import main


def run_command(monkeypatch, capture, line, code):
    """Run a command, check its exit code, and return what it printed."""
    monkeypatch.setattr(sys, "argv", ["complexmcp", *shlex.split(line)])
    with pytest.raises(SystemExit) as exited:
        main()
    printed = capture.readouterr()
    assert exited.value.code == code, printed
    return printed
