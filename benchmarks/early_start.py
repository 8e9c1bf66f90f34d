"""This benchmark times a sweep on a stdio server, with and without `start_early`.

The agent waits in real time, as one does for a model. Pass the server's command, or the default is
the `mcp-server-sqlite` that `make interop` installs.
"""

import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import complexmcp as cm

EPISODES, ROUNDS, THINK_S = 8, 3, 2.0
SERVER = sys.argv[1] if sys.argv[1:] else str(Path(".venv-mcp1/bin/mcp-server-sqlite").absolute())


class Thinker(cm.AgentUnderTest):
    async def solve_task(self, task_description: str) -> cm.TaskSolution:
        time.sleep(THINK_S)
        await self.tools.call("db_create_table", {"query": "create table orders (item)"})
        return cm.TaskSolution()


def check(workspace: Path) -> bool:
    return b"orders" in (workspace / "shop.db").read_bytes()


def measure(start_early: bool, logs: str) -> tuple[float, list[str]]:
    """Return the seconds for each episode, and the episodes' digests."""
    server = {"command": SERVER, "args": ["--db-path", "${workspaceFolder}/shop.db"]}
    task = {"prompt": "Make the table.", "check": check, "start_early": start_early}
    scenario = {"mcp_servers": {"db": server}, "tasks": [task], "log_dir": logs}
    began = time.perf_counter()
    results = cm.sweep(scenario, agents=[Thinker], seeds=range(EPISODES), workers=0)
    took_s = time.perf_counter() - began
    assert results.df["success"].sum() == EPISODES, "run `make interop` first, for the server"
    return took_s / EPISODES, list(results.df["digest"])


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        rounds = [(measure(False, folder), measure(True, folder)) for _ in range(ROUNDS)]
    assert all(late[1] == early[1] for late, early in rounds)
    for name, runs in zip(("one by one", "start_early"), zip(*rounds, strict=True), strict=True):
        each_s = median(seconds for seconds, _ in runs)
        print(f"{name:12} {each_s:.2f} s an episode, {each_s - THINK_S:.2f} s beyond the agent's")
