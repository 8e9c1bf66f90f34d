"""A wind tunnel for tool-using agents."""

from complexmcp.agent import AgentUnderTest, DynamicToolRegistry, TaskSolution
from complexmcp.api.debugging import regrade, replay, shrink
from complexmcp.api.results import Results, load
from complexmcp.api.running import arun, make_task, run
from complexmcp.api.sweeping import sweep
from complexmcp.episode.episode import Episode
from complexmcp.errors import Ended, InfraError, Misconfigured, ScenarioError
from complexmcp.experiments.reliability import pass_hat_k
from complexmcp.experiments.replay import ReplayError
from complexmcp.scenario.model import Scenario
from complexmcp.servers.server import SimServer, tool
from complexmcp.tasks.task import Task
from complexmcp.tool_spec import ToolResult, ToolSpec

__all__ = [
    "AgentUnderTest",
    "DynamicToolRegistry",
    "Ended",
    "Episode",
    "InfraError",
    "Misconfigured",
    "ReplayError",
    "Results",
    "Scenario",
    "ScenarioError",
    "SimServer",
    "Task",
    "TaskSolution",
    "ToolResult",
    "ToolSpec",
    "arun",
    "load",
    "make_task",
    "pass_hat_k",
    "regrade",
    "replay",
    "run",
    "shrink",
    "sweep",
    "tool",
]
