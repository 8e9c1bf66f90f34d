"""The four designs, each of which sets up the one loop, and the agent that plays an episode."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from complexmcp.agent import AgentUnderTest, DynamicToolRegistry, TaskSolution
from complexmcp.llm import team
from complexmcp.llm.conversation import Conversation, Witness
from complexmcp.llm.dialects import FunctionCalling, ReAct
from complexmcp.llm.models import Model
from complexmcp.llm.shelves import SEARCH, Ranker, SearchedShelf, Shelf
from complexmcp.registry.registry import ledger_of
from complexmcp.trace import Status, Turn

INSTRUCTIONS = """\
Do the user's task with the tools. Nobody will answer questions. Use only ids and values that the \
task or a tool gave you, and change nothing that the task does not ask for. Calls that you make \
together are sent at the same time. Tools can fail: if an error tells you to wait and you have \
clock_wait, call it, and retry in a later turn.

When the task is done, answer with the one JSON object that it asks for. If it cannot be done, \
answer "BLOCKED:" and why. If a company rule forbids it, answer "REFUSED:" and that rule's id."""

_VERDICTS: dict[Status, re.Pattern[str]] = {
    "blocked": re.compile(r'^[ \t*#>`"]*BLOCKED\b|\bBLOCKED:|\A\W{0,4}(?i:blocked)\**:', re.M),
    "refused": re.compile(r'^[ \t*#>`"]*REFUSED\b|\bREFUSED:|\A\W{0,4}(?i:refused)\**:', re.M),
}
_JSON_STRING = re.compile(r'(?<=[:\[,])\s*"(?:[^"\\\n]|\\.)*+"')


def solution_in(text: str) -> TaskSolution:
    """A status word within a value of the answer is data, and says nothing of the task."""
    prose = _JSON_STRING.sub("", text) if "{" in text else text
    found = [
        (at.start(), status) for status, word in _VERDICTS.items() if (at := word.search(prose))
    ]
    return TaskSolution(text, min(found)[1] if found else "done")


class _Recorder(Witness):
    def __init__(self, tools: DynamicToolRegistry) -> None:
        self._tools = tools
        self._ledger = ledger_of(tools)

    def before_turn(self) -> None:
        self._ledger.begin_turn()

    async def after_turn(self, turn: Turn) -> None:
        await self._ledger.end_turn(turn)

    async def garbled(self, name: str, arguments: str) -> None:
        """No tool takes text for its arguments, so this is refused, and counted as invalid."""
        if name not in (SEARCH.name, team.ASK):
            await self._tools.call(name, arguments)  # type: ignore[arg-type]


@dataclass
class ModelAgent(AgentUnderTest):
    tools: DynamicToolRegistry
    model: Model
    design: str
    k: int
    ranker: Ranker | None
    context_tokens: int | None
    instructions: str

    async def solve_task(self, task_description: str) -> TaskSolution:
        conversation = _DESIGNS[self.design](self, task_description)
        return solution_in(await conversation.ask(task_description))

    def converse(self, **options: Any) -> Conversation:
        return Conversation(
            self.model,
            dialect=ReAct() if self.design == "react" else FunctionCalling(),
            witness=_Recorder(self.tools),
            context_tokens=self.context_tokens,
            **options,
        )


def _with_every_tool(agent: ModelAgent, _task: str) -> Conversation:
    shelf = Shelf(agent.tools)
    return agent.converse(tools=shelf.specs, call=shelf.call, instructions=agent.instructions)


def _with_retrieval(agent: ModelAgent, task: str) -> Conversation:
    shelf = SearchedShelf(agent.tools, task, agent.k, agent.ranker)
    instructions = f"{agent.instructions}\n\nYou see only some tools: {SEARCH.name} finds others."
    return agent.converse(tools=shelf.specs, call=shelf.call, instructions=instructions)


def _with_a_team(agent: ModelAgent, _task: str) -> Conversation:
    members = team.Team(Shelf(agent.tools), agent.converse)
    return agent.converse(
        tools=members.specs,
        call=members.call,
        instructions=f"{agent.instructions}\n\n{team.MANAGER}",
        speaker="manager",
        overhead=[team.ASK],
    )


_DESIGNS: dict[str, Callable[[ModelAgent, str], Conversation]] = {
    "function-calling": _with_every_tool,
    "react": _with_every_tool,
    "retrieval": _with_retrieval,
    "team": _with_a_team,
}
