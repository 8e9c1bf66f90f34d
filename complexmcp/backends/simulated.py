"""The simulated backend runs a `SimServer`'s handler against the simulation's world."""

from collections.abc import Generator
from typing import cast

from complexmcp.core.errors import ToolError
from complexmcp.sim.call import PendingCall, Process, ToolBackend
from complexmcp.sim.environment import Environment
from complexmcp.world.tools import SimTool


class SimulatedBackend(ToolBackend):
    """This backend executes simulated tools, and records the changes that each call makes."""

    name = SimTool.backend

    def execute(self, call: PendingCall, env: Environment) -> Process:
        tool = cast("SimTool", call.tool)
        work = tool.work(env.world, call.arguments)
        if not tool.slow:
            _advance(call, work, env)
            return
        with env.workers_of(tool).request() as worker:
            yield worker
            while (seconds := _advance(call, work, env)) is not None:
                yield env.clock.sleep(seconds)


def _advance(
    call: PendingCall, work: Generator[float, None, str], env: Environment
) -> float | None:
    """Run the handler up to its next pause and return that pause's length, or None at its end."""
    record, world = call.record, env.world
    world.time.now_s, call.journal_mark = env.clock.now_s, len(world.journal)
    try:
        return next(work)
    except StopIteration as done:
        record.reply_json = str(done.value)
        call.show(done.value)
    except ToolError as error:
        call.error = error
    except Exception as bug:
        env.stop("infra_error", bug)
    finally:
        if world.broken_rules:
            record.broken_rule = record.broken_rule or world.broken_rules[0]
            world.broken_rules.clear()
    if len(world.journal) > call.journal_mark:
        record.changes = world.changes_since(call.journal_mark)
        record.applied = env.trace.next_order()
    return None
