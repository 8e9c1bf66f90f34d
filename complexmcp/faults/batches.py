"""In this fault, a write of several items gets through only some of them."""

from typing import cast

from pydantic_core import from_json, to_json

from complexmcp.core.errors import ToolError
from complexmcp.core.rng import Rng
from complexmcp.sim.call import PendingCall
from complexmcp.sim.fault import ActiveFault, Fault, FaultContext
from complexmcp.world.tools import SimTool, Tool


class PartialBatch(Fault):
    """A batch succeeds for its first items, and its reply lists the others as unprocessed."""

    kind: str = "partial_batch"

    splits_batches = True

    @property
    def reshapes_replies(self) -> bool:
        return True

    def applies_to(self, tool: Tool) -> bool:
        """Return whether the tool is a write whose only argument is a list."""
        if not isinstance(tool, SimTool) or not tool.traits.writes or tool.slow:
            return False
        if len(tool.parameters) != 1:
            return False
        (argument,) = tool.input_schema["properties"].values()
        return bool(argument.get("type") == "array" and argument.get("minItems", 0) <= 1)

    def after_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        record, world, tool = call.record, context.env.world, cast("SimTool", call.tool)
        ((name, items),) = call.arguments.items()
        if len(items) < 2 or not record.changes:
            return
        count = Rng(active.seed, self.kind, tool.name, call.nth).between(1, len(items) - 1)
        world.undo_since(call.journal_mark)
        try:
            reply = from_json(call.show(tool.run(world, {name: items[:count]})))
        except ToolError:  # The items stand or fall together.
            tool.run(world, call.arguments)
        else:
            call.reply = to_json(reply | {"unprocessed": record.request[name][count:]}).decode()
            record.changes, record.reply_json = world.changes_since(call.journal_mark), None
            call.mark_faulted(self.kind)
        world.broken_rules.clear()  # The first run has recorded them.
