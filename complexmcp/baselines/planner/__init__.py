"""A baseline with no model and no script: it sees only what a user's agent sees."""

from complexmcp.baselines.planner.agent import Planner

__all__ = ["Planner"]
