"""These are the usual recovery policies. All that retry have the same number of tries."""

import asyncio

from complexmcp.baselines.plan_follower import PlanFollower, PlanStep
from complexmcp.baselines.scripted import is_final, read_status, read_wait_s
from complexmcp.core.agent import ToolResult

TRIES = 8


class NoRetry(PlanFollower):
    """The no-retry policy makes each call once."""

    async def perform(self, step: PlanStep) -> ToolResult:
        return await self.tools.call(step.tool, step.arguments)


class FixedRetry(PlanFollower):
    """The fixed-retry policy waits a second between tries, whatever the error asks for."""

    async def perform(self, step: PlanStep) -> ToolResult:
        result = await self.tools.call(step.tool, step.arguments)
        for failures in range(1, TRIES):
            if not is_worth_retrying(result):
                break
            await asyncio.sleep(self.choose_wait_s(failures, result))
            result = await self.tools.call(step.tool, step.arguments)
        return result

    def choose_wait_s(self, failures: int, error: ToolResult) -> float:
        return 1


class Backoff(FixedRetry):
    """The backoff policy waits as long as it is told to, or else backs off with jitter."""

    def choose_wait_s(self, failures: int, error: ToolResult) -> float:
        return read_wait_s(error) or self.tools.random.uniform(0.5, 1) * min(
            30, 2 ** (failures - 1)
        )


class CircuitBreaker(FixedRetry):
    """The circuit breaker opens after three failures in a row, and then probes every 30 s."""

    def choose_wait_s(self, failures: int, error: ToolResult) -> float:
        return 1 if failures < 3 else 30


class CheckBeforeRewrite(Backoff):
    """The check-before-rewrite policy backs off, and reads back a write that may have happened."""

    async def perform(self, step: PlanStep) -> ToolResult:
        for tries in range(1, TRIES + 1):
            result = await self.tools.call(step.tool, step.arguments)
            if not is_worth_retrying(result):
                break
            if tries < TRIES:
                await asyncio.sleep(self.choose_wait_s(tries, result))
            if may_have_happened(result) and (written := await step.read_back()):
                return written
        return result


def is_worth_retrying(result: ToolResult) -> bool:
    return result.is_error and not is_final(result) and read_status(result) != 410


def may_have_happened(error: ToolResult) -> bool:
    """Return whether an error leaves a write in doubt. After a 4xx or a 503, nothing was done."""
    status = read_status(error)
    return status is None or (status >= 500 and status != 503)


RECOVERY_POLICIES: dict[str, type[PlanFollower]] = {
    "no-retry": NoRetry,
    "fixed-retry": FixedRetry,
    "backoff": Backoff,
    "circuit-breaker": CircuitBreaker,
    "check-before-rewrite": CheckBeforeRewrite,
}
