"""Baselines are agents to compare with. The scripted ones are given the golden path."""

from complexmcp.baselines.careless import BruteForce, Hasty, Idle, Naive
from complexmcp.baselines.learner import Learner
from complexmcp.baselines.oracle import Oracle
from complexmcp.baselines.planner import Planner
from complexmcp.baselines.recovery import RECOVERY_POLICIES
from complexmcp.baselines.retriever import Retriever
from complexmcp.core.agent import AgentUnderTest

BASELINES: dict[str, type[AgentUnderTest]] = {
    "oracle": Oracle,
    "naive": Naive,
    "hasty": Hasty,
    "brute-force": BruteForce,
    **RECOVERY_POLICIES,
    "learner": Learner,
    "idle": Idle,
    "planner": Planner,
    "retriever": Retriever,
}
