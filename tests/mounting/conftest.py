import sys
import time
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def notes():
    """Makes the entry for a notes server."""

    def entry(*mode, **keys):
        script = str(Path(__file__).with_name("notes_server.py"))
        return {"command": sys.executable, "args": ["-S", script, *mode], **keys}

    return entry


@pytest.fixture
def survivors():
    """Which of the processes in a server's PID_FILE still run. A signal takes a moment to land."""

    def runs(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
        except OSError:
            return False

    def find(file):
        pids = Path(file).read_text().split()
        for _ in range(100):
            if not (pids := [*filter(runs, pids)]):
                break
            time.sleep(0.02)
        return pids

    return find
