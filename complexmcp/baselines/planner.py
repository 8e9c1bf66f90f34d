"""Picks tools by search, and chains them by their schemas."""

from complexmcp.baselines.careless import Idle


class Planner(Idle):
    """Picks tools by search, chains them by their schemas, backs off and lists again."""
