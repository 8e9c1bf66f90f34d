import asyncio
import json
import sys
from pathlib import Path
from textwrap import dedent

import pytest

import complexmcp as cm


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(tmp_path):
    """Writes files, given as text or as JSON data, into a folder, and returns that."""

    def files(folder, contents):
        for name, content in contents.items():
            file = tmp_path / folder / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(dedent(content) if isinstance(content, str) else json.dumps(content))
        return tmp_path / folder

    return files


@pytest.fixture
def desk():
    """Makes the entry for a server that writes files in a folder."""

    def entry(folder="${workspaceFolder}"):
        script = str(Path(__file__).with_name("desk_server.py"))
        return {"command": sys.executable, "args": ["-S", script, str(folder)]}

    return entry


@pytest.fixture
def mcpmark(write):
    """Makes a scenario's entry for an MCPMark task with this verify.py and no server."""

    def entry(verify, service="playwright", name="greet", files=(), servers=(), **keys):
        meta = {"mcp": list(servers), "category_id": "desk"}
        contents = {"meta.json": meta, "description.md": "Greet.", "verify.py": verify}
        write(f"mcpmark/tasks/{service}/easy/desk/{name}", contents | dict(files))
        return {"benchmark": "mcpmark", **keys}

    return entry


@pytest.fixture
def doer():
    """Makes an agent that makes these calls, each until it gets through, and then answers."""

    def make(*calls, answer="Done.", tries=3, then=None):
        class Doer(cm.AgentUnderTest):
            told = []  # noqa: RUF012

            async def solve_task(self, task_description):
                self.told.append(task_description)
                for call in calls:
                    for _ in range(tries):
                        if not (result := await self.tools.call(*call)).is_error:
                            break
                        await asyncio.sleep(result.retry_after_s or 1)
                if then:
                    raise then
                return cm.TaskSolution(answer)

        return Doer

    return make
