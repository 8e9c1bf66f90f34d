import shlex
import sys

import pytest

from complexmcp.cli import main


@pytest.fixture
def command(monkeypatch, capfd, tmp_path):
    """Run a command, check its exit code, and return what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(line, code=0):
        monkeypatch.setattr(sys, "argv", shlex.split(f"complexmcp {line}"))
        with pytest.raises(SystemExit) as exited:
            main()
        printed = capfd.readouterr()
        assert exited.value.code == code, printed
        return printed

    return run
