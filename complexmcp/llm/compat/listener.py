"""What a conversation does that its tools do not see."""

from collections.abc import Callable
from dataclasses import dataclass

from complexmcp.llm.compat.toolbox import Call
from complexmcp.llm.conversation import Witness
from complexmcp.trace import Turn


@dataclass(frozen=True)
class Listener(Witness):
    on_turn: Callable[[Turn], object]
    on_call: Callable[[Call], object]

    async def after_turn(self, turn: Turn) -> None:
        self.on_turn(turn)

    async def garbled(self, name: str, arguments: str) -> None:
        self.on_call(Call(name, arguments, "the arguments are not a JSON object", "provider"))
