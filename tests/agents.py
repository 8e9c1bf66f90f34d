"""Agents for tests, written as plain functions."""

import complexmcp as cm


def agent_of(solve):
    """An agent class from `async def solve(tools)`. If that returns nothing, it says it is done."""

    class Agent(cm.AgentUnderTest):
        async def solve_task(self, task_description):
            return await solve(self.tools) or cm.TaskSolution()

    return Agent


def scenario(task, *faults, **keys):
    """One task, with every call taking 100 ms."""
    return {
        "tasks": [task],
        "latency": {"min_ms": 100, "max_ms": 100},
        "faults": list(faults),
    } | keys
