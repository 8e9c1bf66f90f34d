import io
import json
import shlex
import sys
from pathlib import Path

import pytest

from complexmcp.cli import main
from complexmcp.llm.models.providers import PROVIDERS
from tests.compat.shelf import SHELF, TOOLS, obedient
from tests.model_server import ModelServer


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    """An empty current folder, and no key in the environment."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    for provider in PROVIDERS.values():
        for name in provider.key_variables:
            monkeypatch.delenv(name, raising=False)
    Path("tools.json").write_text(json.dumps(TOOLS))


@pytest.fixture
def provider():
    with ModelServer(obedient) as server:
        yield server


@pytest.fixture
def llm(provider):
    return {"provider": "openai", "model": "gpt-4o", "base_url": provider.url, "retries": 0}


@pytest.fixture
def shell(monkeypatch, capsys, llm):
    """Writes the config, runs a command line, checks its exit code, and gives what it printed."""

    def run(line, code=0, stdin=b"", **config):
        whole = {"llm": llm, "mcp_servers": {"shelf": SHELF}} | config
        Path("llm_mcp_config.json5").write_text(json.dumps(whole))
        monkeypatch.setattr(sys, "argv", ["complexmcp", *shlex.split(line)])
        given = io.TextIOWrapper(io.BytesIO(stdin)) if isinstance(stdin, bytes) else stdin
        monkeypatch.setattr(sys, "stdin", given)
        with pytest.raises(SystemExit) as exited:
            main()
        printed = capsys.readouterr()
        assert exited.value.code == code, printed
        return printed

    return run
