"""`CustomFault` is the base class of a user's own faults, whose hooks see only a `FaultCall`."""

import inspect
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, get_args

from complexmcp.core.agent import ToolResult
from complexmcp.core.errors import ToolError
from complexmcp.core.rng import Rng
from complexmcp.core.trace import Recovery
from complexmcp.core.user_code import format_with_location
from complexmcp.scenario.model import Rule
from complexmcp.scenario.section import MAX_TIME_S, unknown
from complexmcp.sim.call import PendingCall
from complexmcp.sim.fault import ActiveFault, Fault, FaultBug, FaultContext, can_lose_reply
from complexmcp.world.state import World
from complexmcp.world.tools import Tool

_HOOKS = ("on_request", "on_reply")


@dataclass(frozen=True, slots=True)
class FaultCall:
    """A fault's hook is given this view of one call."""

    tool: str
    server: str
    writes: bool
    arguments: dict[str, Any]
    """A copy of the validated arguments."""
    nth: int
    """Which of this tool's valid calls it is, from 1."""
    now_s: float
    rng: Rng
    """Its draws depend only on the seed, the kind, the hook, the tool and `nth`."""
    state: dict[Any, Any]
    """What this rule keeps through one episode. It starts empty."""
    _act: Callable[[Callable[[World], object], float, bool], Any] = field(repr=False)
    _delays_s: list[float] = field(default_factory=list, repr=False)

    def delay(self, seconds: float) -> None:
        """Make the call take this much longer."""
        self._delays_s.append(_check_delay(seconds))

    def act(
        self, action: Callable[[World], object], *, after_s: float = 0, spoils: bool = False
    ) -> Any:
        """Change the world in the fault's name: now, returning what `action` does, or later.

        The call counts as touched by the fault, or as hit if it `spoils` the call. An action that
        runs now and changes nothing leaves no mark, so it can be used to look at the world.
        """
        return self._act(action, _check_delay(after_s), spoils)


class CustomFault(Fault):
    """A subclass in a catalogue defines a kind of fault, and its fields are that kind's own keys.

    Write `class Quota(CustomFault, kind="quota", recovery="retry")`, and define `on_request`,
    `on_reply` or both. `recovery` is `retry`, `read_back` or `give_up`. A kind that makes sense
    for one server only names it with `server="..."`.
    """

    recovery: ClassVar[Recovery]

    def on_request(self, call: FaultCall) -> None:
        """Act before the tool runs. Raise `ToolError` to fail the call, with no effect."""

    def on_reply(self, call: FaultCall, reply: dict[str, Any]) -> dict[str, Any] | None:
        """Act after the tool has run. Raise `ToolError`, or return another reply, to spoil it."""
        return None

    def __init_subclass__(
        cls, *, kind: str = "", recovery: Recovery | None = None, server: str | None = None
    ) -> None:
        super().__init_subclass__()
        if problem := next(_find_mistakes(cls, kind, recovery), None):
            raise TypeError(f"{cls.__name__}: {problem}")
        assert recovery
        cls.own_kind, cls.recovery, cls.own_server = kind, recovery, server or cls.own_server
        cls.ambiguous_write = recovery == "read_back"
        cls.has_duration = recovery == "give_up"
        cls.refused_keys = ("for_s",) if recovery == "give_up" else ()

    @property
    def reshapes_replies(self) -> bool:
        return type(self).on_reply is not CustomFault.on_reply

    def applies_to(self, tool: Tool) -> bool:
        return self.own_server in (None, tool.server)

    def before_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        with self._running("on_request", call, active, context) as view:
            if self.on_request(view) is not None:  # type: ignore[func-returns-value]
                raise TypeError("on_request returns nothing; to fail the call, raise ToolError")

    def after_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        if call.error or not (call.reply and self.reshapes_replies and can_lose_reply(call.tool)):
            return
        with self._running("on_reply", call, active, context) as view:
            given = json.loads(call.reply)
            reply = given if (returned := self.on_reply(view, given)) is None else returned
            if not isinstance(reply, dict):
                raise TypeError(f"on_reply returns a dict or None, not {type(reply).__name__}")
            if reply != json.loads(call.reply):
                text = json.dumps(reply, separators=(",", ":"), allow_nan=False)
                self._spoil(call, ToolResult(False, text, json.loads(text)))

    @contextmanager
    def _running(
        self, hook: str, call: PendingCall, active: ActiveFault, context: FaultContext
    ) -> Iterator[FaultCall]:
        """Give a hook its view, and apply what it does. A bug in it ends the episode unscored."""
        tool = call.tool
        view = FaultCall(
            tool.plain_name,
            tool.server,
            tool.traits.writes,
            json.loads(json.dumps(call.record.request)),
            call.nth,
            context.env.clock.now_s,
            Rng(active.seed, self.kind, hook, tool.plain_name, call.nth),
            context.shared(_make_states)[active.rank],
            partial(self._act, call, context),
        )
        try:
            try:
                yield view
            except ToolError as error:
                self._spoil(call, _check_error(error))
        except (Exception, SystemExit) as error:
            bug = self._make_bug(hook, error)
            call.fail(self.kind, ToolError(500, str(bug)))
            context.env.stop("infra_error", bug)
        else:
            if delay_s := sum(view._delays_s):
                call.slow_down(self.kind, delay_s)

    def _act(
        self,
        call: PendingCall,
        context: FaultContext,
        action: Callable[[World], object],
        after_s: float,
        spoils: bool,
    ) -> object:
        env, result = context.env, None

        def run() -> object:
            env.world.time.now_s = env.clock.now_s
            return action(env.world)

        def run_later() -> None:
            try:
                run()
            except (Exception, SystemExit) as error:
                env.stop("infra_error", self._make_bug("a delayed action", error))

        mark = len(env.world.journal)
        if after_s:
            env.schedule(after_s, self.kind, run_later)
        else:
            with env.acting(self.kind):
                result = run()
        if after_s or len(env.world.journal) > mark:
            (call.mark_faulted if spoils else call.mark_touched)(self.kind)
        return result

    def _make_bug(self, where: str, error: BaseException) -> FaultBug:
        bug = FaultBug(f'fault "{self.kind}" failed in {where}: {format_with_location(error)}')
        bug.__cause__ = error
        return bug

    def _spoil(self, call: PendingCall, outcome: ToolError | ToolResult) -> None:
        if call.reply and call.tool.traits.writes and self.recovery != "read_back":
            raise ValueError(
                f'{call.tool.name} has written, so "{self.recovery}" is not a sound recovery; '
                'declare "read_back", or leave calls alone if call.writes'
            )
        call.spoil(self.kind, outcome, self.recovery)


def _make_states(_context: FaultContext) -> dict[int, dict[Any, Any]]:
    return defaultdict(dict)


def _check_delay(seconds: float) -> float:
    if not 0 <= seconds <= MAX_TIME_S:
        raise ValueError(f"a delay is from 0 to {MAX_TIME_S:,} seconds, not {seconds!r}")
    return seconds


def _check_error(error: ToolError) -> ToolError:
    if not (isinstance(error.status, int) and 400 <= error.status <= 599):
        raise ValueError(f"a ToolError's status is from 400 to 599, not {error.status!r}")
    if not isinstance(error.message, str):
        raise TypeError(f"a ToolError's message is text, not {type(error.message).__name__}")
    if not 0 <= (error.retry_after_s or 0) <= MAX_TIME_S:
        raise ValueError(f"retry_after_s is from 0 to {MAX_TIME_S:,}, not {error.retry_after_s}")
    return error


def _find_mistakes(cls: type[CustomFault], kind: object, recovery: object) -> Iterator[str]:
    if not kind or not recovery:
        yield f'write class {cls.__name__}(CustomFault, kind="my_fault", recovery="retry")'
    if not (isinstance(kind, str) and re.fullmatch("[a-z][a-z0-9_]*", kind)):
        yield f"a kind is lower-case letters, digits and underscores, not {kind!r}"
    if kind in (*Rule.kinds, "write"):
        yield f'the name "{kind}" is taken; choose another kind'
    if recovery not in get_args(Recovery):
        yield unknown("recovery", recovery, get_args(Recovery))
    if all(getattr(cls, name) is getattr(CustomFault, name) for name in _HOOKS):
        yield "it does nothing; define on_request or on_reply"
    for name in _HOOKS:
        if inspect.iscoroutinefunction(getattr(cls, name)):
            yield f"{name} must not be async; to take time, use call.delay(seconds)"
    for name in inspect.get_annotations(cls):
        if name in Rule.model_fields:
            yield f"every rule has the key {name}; give this field another name"
