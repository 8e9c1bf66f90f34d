import io
import json
import sys
from pathlib import Path

import pytest

from complexmcp.llm.models.providers import PROVIDERS
from tests.command_line import run_command
from tests.model_server import ModelServer
from tests.servertest.stubs import STUB, TOOLS, obedient


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    """Work in a new folder, with no key in the environment."""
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
    """Return a function that writes the config, runs a command line and checks its exit code."""

    def run(line, code=0, stdin=b"", **config):
        whole = {"llm": llm, "mcp_servers": {"stub": STUB}} | config
        Path("llm_mcp_config.json5").write_text(json.dumps(whole))
        given = io.TextIOWrapper(io.BytesIO(stdin)) if isinstance(stdin, bytes) else stdin
        monkeypatch.setattr(sys, "stdin", given)
        return run_command(monkeypatch, capsys, line, code)

    return run
