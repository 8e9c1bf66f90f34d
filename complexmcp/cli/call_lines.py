"""Telling of a model's turns and calls as they happen, on standard error."""

import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from complexmcp.cli.terminal import printable, warn
from complexmcp.reports.legible import legible
from complexmcp.trace import Turn

if TYPE_CHECKING:
    from complexmcp.llm.compat.targets import Target
    from complexmcp.llm.compat.toolbox import Call

_BRIEF_CHARS = 120
_BETWEEN_JOINERS = re.compile(r"[^\u200c\u200d]+")
"""The two joiners are kept, since Persian and emoji are spelt with them."""


def prose(text: str) -> str:
    """Its lines are kept. Odd spaces become plain ones, and control characters are spelt out."""
    spaced = re.sub(r"[^\S\n]", " ", text.replace("\r\n", "\n").expandtabs(4))
    return _BETWEEN_JOINERS.sub(lambda run: legible(run[0]), spaced)


class CallLines:
    """A call is told in full if we are `verbose` or its server has `debug`."""

    def __init__(self, targets: Sequence["Target"], *, verbose: bool, briefly: bool) -> None:
        self._debugged = {target.name for target in targets if target.preferences.debug}
        self._verbose = verbose
        self._briefly = briefly

    def call(self, call: "Call") -> None:
        ending = "failed" if call.blame else "ok"
        if call.latency_ms is not None:
            ending += f" in {call.latency_ms:,.0f} ms"
        if self._verbose or call.server in self._debugged:
            warn(f"[tool] {call.tool} {call.arguments_text}: {ending}")
            # Marked, so that a reply cannot pass for one of our own lines.
            print(re.sub("(?m)^", "  | ", prose(call.reply)), file=sys.stderr)
        elif self._briefly:
            why = f": {printable(call.reply, _BRIEF_CHARS)}" if call.blame else ""
            warn(f"[tool] {printable(call.tool, _BRIEF_CHARS)}: {ending}{why}")

    def turn(self, turn: Turn) -> None:
        if not self._verbose:
            return
        told = [f"{turn.input_tokens:,} tokens in", f"{turn.output_tokens:,} out"]
        if turn.cost_usd is not None:
            told.append(f"{turn.cost_usd:.4f} USD")
        if turn.first_token_s is not None:
            told.append(f"first token in {1000 * turn.first_token_s:,.0f} ms")
        warn(f"[model] {', '.join(told)}")
