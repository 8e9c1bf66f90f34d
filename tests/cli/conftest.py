import sys

import pytest

from tests.command_line import run_command


@pytest.fixture
def command(monkeypatch, capfd, tmp_path):
    """Run a command, check its exit code, and return what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(line, code=0):
        return run_command(monkeypatch, capfd, line, code)

    return run
