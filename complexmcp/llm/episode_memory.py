"""This module runs a `Memory` for one episode, and holds it within the campaign's bound.

An episode can be stopped at any moment, so its log is saved in the agent's memory after every call.
A log that is still there when the next episode starts is remembered then.
"""

import json
import logging
import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import ModelRequest

from complexmcp.core.agent import AgentUnderTest, ToolResult, attach
from complexmcp.core.errors import FatalConfigError
from complexmcp.core.trace import Message, Turn
from complexmcp.core.user_code import format_one_line
from complexmcp.core.values import snapshot
from complexmcp.llm.context import BYTES_PER_TOKEN
from complexmcp.llm.memory import Experience, LoggedCall, Memory
from complexmcp.llm.models import Model
from complexmcp.sim import watchdog
from complexmcp.sim.registry import name_matches, usage_tracker_of

Call = Callable[[str, dict[str, Any]], Awaitable[ToolResult]]

SPEAKER = "memory"
_MAX_LOG_BYTES = 16_384
_MAX_TASK_CHARS = 4000
_MAX_TEXT_CHARS = 400
_TOOLS_FOR_TASK = 10
_TOOLS_FOR_LINE = 3
_SHARE_OF_CONTEXT = 0.25
_ENVELOPE_BYTES = len('{"data": , "log": }')
_RECALLED = "From your memory of earlier tasks, which may be out of date:"


class EpisodeMemory:
    """An episode's memory has three quarters of the bound for its data, and the rest for its log.

    A failure of the memory is logged, and the episode goes on.
    """

    def __init__(
        self,
        agent: AgentUnderTest,
        memory: Memory,
        model: Model,
        task: str,
        max_bytes: int,
        context_tokens: int | None,
    ) -> None:
        self._tools = agent.tools
        self._saved = agent.memory
        self._memory = memory
        self._model = model
        self._task = task
        self._data_bytes = max_bytes * 3 // 4
        self._log_bytes = max_bytes - self._data_bytes - _ENVELOPE_BYTES
        self._log = Experience(_shorten(task, _MAX_TASK_CHARS), (), "stopped before an answer")
        self._shown: set[str] = set()
        self._free_chars = (context_tokens or math.inf) * BYTES_PER_TOKEN * _SHARE_OF_CONTEXT

    async def begin(self) -> str:
        """Remember any log that the last episode left, and return what the task recalls."""
        if left := self._saved.pop("log", None):
            task, calls, ending = left
            await self._remember(Experience(task, [LoggedCall(*each) for each in calls], ending))
        self._save_log()
        tools = name_matches(self._tools, self._task, _TOOLS_FOR_TASK)
        for line in self._task.splitlines():  # A request may ask for several things.
            tools += name_matches(self._tools, line, _TOOLS_FOR_LINE)
        return self._recall(self._task, [*dict.fromkeys(tools)], fatal=(FatalConfigError,))

    async def call(self, call: Call, name: str, arguments: dict[str, Any]) -> ToolResult:
        """Make a call and log it. An error comes back with what it recalls."""
        started_s = self._tools.now
        result = await call(name, arguments)
        texts = name, json.dumps(arguments, ensure_ascii=False), result.text
        tool, sent, reply = (_shorten(text, _MAX_TEXT_CHARS) for text in texts)
        times = round(started_s, 2), round(self._tools.now, 2)
        calls = [*self._log.calls, LoggedCall(*times, tool, sent, result.is_error, reply)]
        self._log = _fit(replace(self._log, calls=calls), _MAX_LOG_BYTES)
        self._save_log()
        if result.is_error and (recalled := self._recall(f"{tool}: {reply}", [name])):
            others = [block for block in result.content if block.get("type") != "text"]
            return attach(ToolResult(True, f"{result.text}\n\n{recalled}"), others)
        return result

    async def finish(self, answer: str) -> None:
        """Remember this episode. If that fails, its log stays for the next one to try again."""
        self._log = replace(self._log, ending=f"you answered {_shorten(answer, _MAX_TEXT_CHARS)}")
        self._save_log()
        if await self._remember(self._log):
            self._saved.pop("log", None)

    def _save_log(self) -> None:
        log = _as_json(_fit(self._log, self._log_bytes))
        if len(json.dumps(log)) <= self._log_bytes:
            self._saved["log"] = log

    def _recall(
        self, query: str, tools: Sequence[str], fatal: tuple[type[Exception], ...] = ()
    ) -> str:
        with _guard("recall", fatal):
            texts = self._memory.recall(deepcopy(self._saved.get("data", {})), query, tools)
            if isinstance(texts, str):
                raise TypeError("recall must return a list of texts")
            new = [text for text in dict.fromkeys(texts) if text and text not in self._shown]
            self._shown.update(new)
            whole = "\n".join(new).encode(errors="replace").decode()
            shown = whole[: int(min(len(whole), self._free_chars))]
            self._free_chars -= len(shown)
            return shown and f"{_RECALLED}\n{shown}"
        return ""

    async def _remember(self, experience: Experience) -> bool:
        with _guard("remember"):
            data = deepcopy(self._saved.get("data", {}))
            await self._memory.remember(data, experience, self._ask, self._data_bytes)
            size = len(json.dumps(data, allow_nan=False))
            if size > self._data_bytes or self._log_bytes < 0:
                raise ValueError(f"its {size:,} bytes do not fit in campaign.memory_bytes")
            self._saved.update(json.loads(snapshot({"data": data}, size + _ENVELOPE_BYTES)))
            return True
        return False

    async def _ask(self, prompt: str) -> str:
        """Ask the model. A request that fails is a turn too, so that a rerun stays in step."""
        tracker, asked = usage_tracker_of(self._tools), Message("user", prompt)
        turn = Turn(0.0, 0, SPEAKER, (asked, Message("assistant", "")), finish_reason="error")
        try:
            reply = await self._model.reply([ModelRequest.user_text_prompt(prompt)])
            text = reply.response.text or ""
            turn = replace(
                turn,
                messages=(asked, Message("assistant", text)),
                input_tokens=reply.input_tokens,
                output_tokens=reply.output_tokens,
                cost_usd=reply.cost_usd,
                first_token_s=reply.first_token_s,
                finish_reason=reply.response.finish_reason,
            )
        finally:
            tracker.add_memory_turn(turn)
        if not text.strip() or turn.finish_reason not in (None, "stop"):
            raise ValueError(f"the model's reply is empty or unfinished ({turn.finish_reason})")
        return text


@contextmanager
def _guard(action: str, fatal: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Stop `wall_s`, and turn an error into a warning."""
    wall = watchdog.current.get(None)
    try:
        with wall.paused() if wall else nullcontext():
            yield
    except fatal:
        raise
    except Exception as error:
        logging.getLogger(__name__).warning("memory: %s failed: %s", action, format_one_line(error))


def _fit(log: Experience, max_bytes: int) -> Experience:
    """Drop calls until the log fits, the oldest first. Failures and their neighbours go last."""
    calls = log.calls
    excess = len(json.dumps(_as_json(log))) - max_bytes
    if excess <= 0:
        return log
    failed = [at for at, call in enumerate(calls) if call.is_error]
    near = {at + step for at in failed for step in (-1, 0, 1, 2)}
    dropped = set()
    for at in sorted(range(len(calls)), key=lambda at: at in near):
        if excess > 0:
            dropped.add(at)
            excess -= len(json.dumps(calls[at]))
    return replace(log, calls=[call for at, call in enumerate(calls) if at not in dropped])


def _as_json(log: Experience) -> list[Any]:
    return [log.task, [list(call) for call in log.calls], log.ending]


def _shorten(text: str, max_chars: int) -> str:
    """Cut out the middle of a long text, and replace any half of a surrogate pair."""
    text, half = text.encode(errors="replace").decode(), max_chars // 2
    return text if len(text) <= max_chars else f"{text[:half]} ... {text[-half:]}"
