"""An adapter that cannot pass an image on stops the run, whatever its framework does."""

from contextlib import suppress
from importlib import import_module
from pathlib import Path

import pytest

import complexmcp as cm
from tests.mcp_protocol.easel import SCENARIO


def test_an_image_stops_the_run_even_if_the_framework_swallows_the_error(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "agents")
    monkeypatch.setenv("OPENAI_MODEL", "unused")
    monkeypatch.setenv("OPENAI_API_KEY", "unused")

    class Swallowing(import_module("framework_agent").FrameworkAgent):
        async def converse(self, task, client_options):
            with suppress(Exception):
                await self.call_tool("easel_look", {})
            return "{}"

    with pytest.raises(cm.FatalConfigError, match="this adapter cannot pass on"):
        cm.run(SCENARIO, agent=Swallowing)
