"""ComplexMCP tests tool-using agents among simulated MCP servers that fail."""

from complexmcp import faults, metrics, scorers, sources  # noqa: F401 (these register themselves)
from complexmcp.api.campaigns import campaign
from complexmcp.api.debugging import regrade, replay, shrink
from complexmcp.api.rating import Rating, rate
from complexmcp.api.results import Results, load
from complexmcp.api.retrieval import retriever
from complexmcp.api.running import arun, make_task, run, sweep
from complexmcp.baselines.plan_follower import PlanFollower, PlanStep
from complexmcp.core.agent import (
    AgentUnderTest,
    DynamicToolRegistry,
    TaskSolution,
    ToolResult,
    ToolSpec,
)
from complexmcp.core.errors import EndEpisode, FatalConfigError, InfraError, ScenarioError
from complexmcp.experiments.reliability import pass_hat_k
from complexmcp.experiments.replay import ReplayError
from complexmcp.runner.episode import Episode
from complexmcp.scenario.model import Scenario
from complexmcp.sources.custom import CustomTask
from complexmcp.tasks.task import Task
from complexmcp.world.server import SimServer, tool

# These older spellings keep working. The manual shows only the new ones.
Ended = EndEpisode
Misconfigured = FatalConfigError

__all__ = [
    "AgentUnderTest",
    "CustomTask",
    "DynamicToolRegistry",
    "EndEpisode",
    "Ended",
    "Episode",
    "FatalConfigError",
    "InfraError",
    "Misconfigured",
    "PlanFollower",
    "PlanStep",
    "Rating",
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
    "campaign",
    "load",
    "make_task",
    "pass_hat_k",
    "rate",
    "regrade",
    "replay",
    "retriever",
    "run",
    "shrink",
    "sweep",
    "tool",
]
