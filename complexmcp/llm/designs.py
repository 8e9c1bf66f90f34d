"""A model agent runs an episode in one of four designs, on a live model or recorded replies."""

import asyncio
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, cast

from pydantic_ai import ModelMessage, ModelResponse, ToolDefinition
from pydantic_ai.messages import FinishReason, TextPart, ToolCallPart

from complexmcp.core.agent import AgentUnderTest, DynamicToolRegistry, TaskSolution, ToolResult
from complexmcp.core.trace import Status, Turn
from complexmcp.llm.call_formats import FunctionCalling, ReAct
from complexmcp.llm.conversation import Conversation, ConversationHooks
from complexmcp.llm.episode_memory import Call, EpisodeMemory
from complexmcp.llm.memory import Memory
from complexmcp.llm.models import (
    ContextOverflow,
    MalformedCall,
    Model,
    NoVision,
    ProviderFailure,
    ReplayMismatch,
    Reply,
)
from complexmcp.llm.tool_access import SEARCH, AllTools, PlainSpec, RetrievedTools, Spec, get_server
from complexmcp.llm.vision import ImageGuard
from complexmcp.runner.episode import Episode
from complexmcp.scenario.section import unknown
from complexmcp.sim.registry import memory_limit_of, usage_tracker_of
from complexmcp.sim.search import Ranker
from complexmcp.sim.tool_list import WAIT_TOOL

INSTRUCTIONS = """\
Do the user's task with the tools. Nobody will answer questions, unless you have a tool for \
asking them. Use only ids and values that the task or a tool gave you, and change nothing that the \
task does not ask for. Calls that you make together are sent at the same time. Tools can fail: if \
an error tells you to wait and you have clock_wait, call it, and retry in a later turn.

When the task is done, answer with the one JSON object that it asks for, or "Done." if it asks for \
none. If it cannot be done, answer "BLOCKED:" and why. If a company rule forbids it, answer \
"REFUSED:" and that rule's id."""

_SERIES = (
    "This is one of a series of different tasks in one company. Its tools may have quirks that no "
    "description states, and the user's standing wishes hold from task to task."
)
_ASK = "ask_expert"
_MANAGER = (
    f"You lead a team with one expert for each server. Get things done through {_ASK}. An expert "
    "knows only what you write to it, so give it every id and value that it needs."
)
_EXPERT = (
    "You are the expert on the {} server. Do what your manager asks with your tools, and change "
    "nothing else. If an error tells you to wait, wait before you retry. Then report briefly, "
    "with every id and value that was asked for, or with the error or the rule that stopped you."
)

_STATUS_WORDS: dict[Status, re.Pattern[str]] = {
    "blocked": re.compile(r'^[ \t*#>`"]*BLOCKED\b|\bBLOCKED:|\A\W{0,4}(?i:blocked)\**:', re.M),
    "refused": re.compile(r'^[ \t*#>`"]*REFUSED\b|\bREFUSED:|\A\W{0,4}(?i:refused)\**:', re.M),
}
_JSON_STRING = re.compile(r'(?<=[:\[,])\s*"(?:[^"\\\n]|\\.)*+"')


@dataclass
class ModelAgent(AgentUnderTest):
    """This agent gives the task to a language model, in a conversation that its design sets up."""

    tools: DynamicToolRegistry
    model: Model
    design: str
    k: int
    ranker: Ranker | None
    context_tokens: int | None
    instructions: str
    memory_kind: Memory | None = None
    keep_images: int | None = None
    _episode_memory: EpisodeMemory | None = field(default=None, init=False)
    _shown: dict[str, Spec] = field(default_factory=dict, init=False)
    _background: list[str] = field(default_factory=list, init=False)
    """In a campaign, what every speaker is told after its instructions."""

    async def solve_task(self, task_description: str) -> TaskSolution:
        if max_bytes := memory_limit_of(self.tools):
            await self._join_campaign(task_description, max_bytes)
        answer = await self._start_design(task_description).ask(task_description)
        if self._episode_memory:
            await self._episode_memory.finish(answer)
        return parse_solution(answer)

    async def _join_campaign(self, task: str, max_bytes: int) -> None:
        self._background.append(_SERIES)
        if self.memory_kind:
            self._episode_memory = EpisodeMemory(
                self, self.memory_kind, self.model, task, max_bytes, self.context_tokens
            )
            if recalled := await self._episode_memory.begin():
                self._background.append(recalled)

    def _start_design(self, task: str) -> Conversation:
        if self.design == "team":
            team = Team(AllTools(self.tools), self._start_conversation)
            return self._start_conversation(
                tools=team.specs,
                call=team.call,
                instructions=f"{self.instructions}\n\n{_MANAGER}",
                speaker="manager",
                overhead=[_ASK],
            )
        instructions = self.instructions
        view: AllTools
        if self.design == "retrieval":
            view = RetrievedTools(self.tools, task, self.k, self.ranker)
            instructions += f"\n\nYou see only some tools: {SEARCH.name} finds others."
        else:
            view = AllTools(self.tools)
        return self._start_conversation(tools=view.specs, call=view.call, instructions=instructions)

    @cached_property
    def _guard(self) -> ImageGuard:
        return ImageGuard(self.model.name, can_see=self.keep_images != 0)

    def _start_conversation(
        self, *, tools: Callable[[], Sequence[Spec]], call: Call, instructions: str, **options: Any
    ) -> Conversation:
        def list_specs() -> Sequence[Spec]:
            specs = tools()
            self._shown.update((spec.name, spec) for spec in specs)
            return specs

        return Conversation(
            self.model,
            tools=list_specs,
            call=partial(self._call, call),
            instructions="\n\n".join([instructions, *self._background]),
            call_format=ReAct() if self.design == "react" else FunctionCalling(),
            hooks=_Recorder(self.tools, self._guard),
            context_tokens=self.context_tokens,
            keep_images=self.keep_images if self._guard.can_see else 0,
            **options,
        )

    async def _call(self, call: Call, name: str, arguments: dict[str, Any]) -> ToolResult:
        if self._episode_memory and name not in (SEARCH.name, _ASK):
            call = partial(self._episode_memory.call, call)
        result = await call(name, arguments)
        self._guard.check(name, self._shown.get(name), result)
        return result


def parse_solution(text: str) -> TaskSolution:
    """Return the solution in a model's final message.

    A status word within a value of the answer is data, and says nothing of the task.
    """
    prose = _JSON_STRING.sub("", text) if "{" in text else text
    found = [
        (at.start(), status) for status, word in _STATUS_WORDS.items() if (at := word.search(prose))
    ]
    return TaskSolution(text, min(found)[1] if found else "done")


class _Recorder(ConversationHooks):
    """These hooks record each turn in the episode, and hold it to the episode's limits."""

    def __init__(self, tools: DynamicToolRegistry, guard: ImageGuard) -> None:
        self._tools = tools
        self._guard = guard
        self._tracker = usage_tracker_of(tools)

    def before_turn(self) -> None:
        self._tracker.begin_turn()

    async def after_turn(self, turn: Turn) -> None:
        await self._tracker.end_turn(turn)

    async def on_invalid_arguments(self, name: str, arguments: str) -> None:
        """Send the text as it is, so that the call is refused and counted as invalid."""
        if name not in (SEARCH.name, _ASK):
            await self._tools.call(name, arguments)  # type: ignore[arg-type]

    def on_no_vision(self, error: NoVision) -> None:
        self._guard.go_without()


class Team:
    """A team has a manager, who holds no server's tools, and an expert for each server.

    All share one model. An expert remembers its earlier requests. Experts work one at a time, in
    the order asked, so that no trace depends on which of their replies came first.
    """

    def __init__(self, tools: AllTools, start_conversation: Callable[..., Conversation]) -> None:
        self._tools = tools
        self._start_conversation = start_conversation
        self._experts: dict[str, Conversation] = {}
        self._one_at_a_time = asyncio.Lock()

    def specs(self) -> Sequence[Spec]:
        """Return the manager's tools."""
        by_server = self._group_by_server()
        lines = (f"{server}: {', '.join(names)}" for server, names in by_server.items())
        description = "\n".join(
            ["Have an expert do something. The experts and their tools:", *lines]
        )
        properties = {"expert": {"type": "string"}, "request": {"type": "string"}}
        schema = {"type": "object", "properties": properties, "required": [*properties]}
        return [PlainSpec(_ASK, description, schema), *self._list_specs(None)]

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """Make one of the manager's calls."""
        if name != _ASK:
            return await self._call_as(None, name, arguments)
        server, request = arguments.get("expert"), arguments.get("request")
        if not isinstance(server, str) or server not in self._group_by_server():
            return ToolResult(True, unknown("expert", server, self._group_by_server()))
        if not isinstance(request, str) or not request.strip():
            return ToolResult(True, 'invalid arguments: "request" must say what to do')
        async with self._one_at_a_time:
            return ToolResult(False, await self._get_expert(server).ask(request))

    def _get_expert(self, server: str) -> Conversation:
        if server not in self._experts:
            self._experts[server] = self._start_conversation(
                tools=partial(self._list_specs, server),
                call=partial(self._call_as, server),
                instructions=_EXPERT.format(server),
                speaker=f"{server} expert",
                overhead=["user"],
            )
        return self._experts[server]

    def _group_by_server(self) -> dict[str, list[str]]:
        by_server: dict[str, list[str]] = {}
        for spec in self._tools.specs():
            if spec.name != WAIT_TOOL.name:
                by_server.setdefault(get_server(spec.name), []).append(spec.name)
        return by_server

    def _list_specs(self, server: str | None) -> list[Spec]:
        specs = self._tools.specs()
        return [s for s in specs if s.name == WAIT_TOOL.name or get_server(s.name) == server]

    async def _call_as(
        self, server: str | None, name: str, arguments: dict[str, Any]
    ) -> ToolResult:
        """Call a tool as a server's expert or, with None, as the manager.

        A name that nobody has goes through, to be counted as an unknown tool.
        """
        owner = get_server(name)
        if owner != server and name in self._group_by_server().get(owner, ()):
            return ToolResult(True, f"only the {owner} expert can call {name}")
        return await self._tools.call(name, arguments)


class ReplayModel(Model):
    """This model repeats one episode's recorded replies. Create a new one for each replay."""

    def __init__(self, episode: Episode) -> None:
        self.name = episode.agent
        self._turns = iter(episode.turns)
        self._ended_by = episode.ended_by

    async def reply(
        self, messages: Sequence[ModelMessage], tools: Sequence[ToolDefinition] = ()
    ) -> Reply:
        if not (turn := next(self._turns, None)):
            failures = {"context_limit": ContextOverflow, "infra_error": ProviderFailure}
            raise failures.get(self._ended_by, ReplayMismatch)("the recorded replies have run out")
        message = turn.messages[-1]
        if turn.first_token_s is None:  # No reply came, since the provider withheld it.
            raise MalformedCall(" ".join(name for name, _ in message.calls))
        calls = [ToolCallPart(name, arguments) for name, arguments in message.calls]
        finish_reason = cast("FinishReason | None", turn.finish_reason)
        response = ModelResponse([TextPart(message.text), *calls], finish_reason=finish_reason)
        tokens = turn.input_tokens, turn.output_tokens
        return Reply(response, *tokens, turn.cost_usd, turn.first_token_s)
