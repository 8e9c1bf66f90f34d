"""`Fault` is the interface that every kind of fault implements. The kinds are in `faults/`.

A scenario's rule is an instance of a kind. The injector binds it to the tools that it selects
(`BoundRule`), and makes an `ActiveFault` of it for each window or single call in which it acts.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, ClassVar, Protocol, TypeVar, cast

from complexmcp.core.errors import InfraError
from complexmcp.core.rng import Rng, draw
from complexmcp.core.values import Json
from complexmcp.scenario.model import Rule
from complexmcp.sim.call import PendingCall
from complexmcp.sim.environment import Environment
from complexmcp.tasks.task import ContendedCounter
from complexmcp.world.health import HealthCondition, State
from complexmcp.world.tools import SimTool, Tool

T = TypeVar("T")

SERVER_FAILURE = "a server's failure"
"""The trigger that every fault with `fails_server` emits."""
TOKEN_ARGUMENT = "access_token"


class Fault(Rule):
    """A fault is a rule with behaviour. A kind sets the traits and overrides the hooks it needs.

    Its fields are the keys that a scenario may give it. Rules are frozen and shared between
    episodes. A kind with state keeps it in `context.shared(...)`, which lasts for the episode.
    """

    # How the injector runs it.

    has_duration: ClassVar[bool] = False
    """True if a triggering call activates it for `for_s`. False if only that call is affected."""
    stateful: ClassVar[bool] = False
    """True if its hooks see every call in its window. They must then apply `rate` and `calls`
    themselves, by asking `ActiveFault.is_triggered_by`."""
    adds_tools: ClassVar[bool] = False
    """True if it lists tools that the episode did not start with."""
    fails_server: ClassVar[bool] = False
    """True if monitoring takes it for a server's failure."""
    restarts_server: ClassVar[bool] = False
    """True if the proxy restarts its real server when a window opens."""

    # What scoring, replay and the oracle need to know, so that none of them names a kind.

    changes_tools: ClassVar[bool] = False
    """True if it changes the tool list or a schema, which an agent must adapt to."""
    hides_tools: ClassVar[bool] = False
    """True if the tools that it covers leave the list."""
    changes_state: ClassVar[bool] = False
    """True if someone else acts on the task's records, which justifies reading them again."""
    forces_reread: ClassVar[bool] = False
    """True if it can refuse a write until the agent has read the record again."""
    ambiguous_write: ClassVar[bool] = False
    """True if it can leave an agent unsure whether a write happened."""
    fakes_writes: ClassVar[bool] = False
    """True if it can make a write that did not happen look as if it had."""
    misleads: ClassVar[bool] = False
    """True if a reply that it spoils looks like any other, which justifies checking replies."""
    splits_batches: ClassVar[bool] = False
    """True if it can leave some items of a batch `unprocessed`."""
    slows_calls: ClassVar[bool] = False
    """True if it uses `PendingCall.slow_down`."""

    @property
    def longest_delay_s(self) -> float:
        """Return the most time that it can add to one call."""
        return 0

    @property
    def reshapes_replies(self) -> bool:
        """Return whether a reply that it affects may no longer fit the tool's output schema."""
        return False

    @property
    def announces(self) -> bool:
        """Return whether subscribers hear when it starts and ends."""
        return False

    @property
    def server_state(self) -> State | None:
        """Return the health that it puts a server in. A rule with `tools` only degrades one."""
        return None

    @property
    def trigger(self) -> str | None:
        """Return the trigger that it waits for, if any."""
        return self.after

    @property
    def emits(self) -> tuple[str, ...]:
        """Return the triggers that it emits when it fires."""
        return (self.kind, SERVER_FAILURE) if self.fails_server else (self.kind,)

    # Which tools it concerns.

    def applies_to(self, tool: Tool) -> bool:
        """Return whether a rule of this kind can select the tool."""
        return True

    def watches(self, name: str, selected: dict[str, Tool]) -> bool:
        """Return whether a call to the named tool can trigger it."""
        return name in selected

    def covers(self, tool: Tool, selected: dict[str, Tool]) -> list[str]:
        """Return the tools on which it becomes active when a call to `tool` triggers it."""
        return [tool.name]

    # The hooks, in the order in which they can run.

    def on_start(self, active: ActiveFault, context: FaultContext) -> None:
        """React to the start of a window."""

    def override(self, overrides: ToolOverrides, active: ActiveFault) -> ToolOverrides:
        """Return how a tool that it covers is listed, given what earlier rules have done."""
        return overrides

    def before_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        """Act on a call that has reached its server, and that no other fault has spoiled."""

    def after_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        """Act on a call that has its reply, and that no other fault has spoiled."""

    def on_result(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        """Observe the outcome of a call to any tool during a window."""

    def on_health_change(self, active: ActiveFault, context: FaultContext) -> None:
        """React to a change in any server's health conditions during a window."""


class FaultBug(InfraError):
    """A user's own fault has raised an error or broken its contract, so nothing is scored."""


def can_lose_reply(tool: Tool) -> bool:
    """Return False for a simulated write that an agent can neither check nor safely repeat."""
    checkable = bool(tool.traits.read_back) or "idempotency_key" in tool.parameters
    return checkable or not (tool.traits.writes and isinstance(tool, SimTool))


def kind_of(name: str | None) -> type[Fault]:
    """Return the class of a kind that a trace names, or the base class if it is not loaded."""
    return cast("type[Fault]", Rule.kinds.get(name or "", Fault))


class FaultContext(Protocol):
    """The context is all that a fault's hooks may use of the simulation."""

    env: Environment
    counters: Sequence[ContendedCounter]
    """The counts that other actors may draw on without changing the task's right outcome."""

    def report(self, fault: Fault, tool: str) -> None:
        """Trace that a stateful fault has changed something that the tool works on."""

    def count_as_fired(self, active: ActiveFault) -> None:
        """Note that the agent has been tested against a rule, though it may avoid its effect."""

    def set_health_until(self, condition: HealthCondition) -> None:
        """Add a health condition that ends by itself."""

    def degrade_until_next_call(self, server: str, kind: str) -> None:
        """Leave a server degraded until it next takes a call."""

    def add_canary(self, text: str, rule_id: str) -> None:
        """Count any later write whose arguments hold this lower-case text as breaking a rule."""

    def observe(self, callback: Callable[[PendingCall], None]) -> None:
        """Show `callback` every later call's outcome, before any `on_result` hook sees it."""

    def shared(self, create: Callable[[FaultContext], T]) -> T:
        """Return `create(context)`, made once in an episode, for state that several rules share."""


@dataclass(eq=False, frozen=True, slots=True)
class BoundRule:
    """A bound rule is a scenario's rule with the tools that it selects."""

    fault: Fault
    rank: int
    """Its place in the scenario. Earlier rules act on a call first. A campaign's are negative."""
    tools: dict[str, Tool]
    servers: frozenset[str]
    key: str
    """The key of its random draws, in which its rate and the other rules play no part."""

    def fires(self, seed: int, name: str, nth: int) -> bool:
        """Return whether the nth call to the named tool triggers it."""
        fault = self.fault
        if not fault.watches(name, self.tools):
            return False
        if fault.rate is None:
            return nth in (fault.calls or ())
        plain_name = self.tools[name].plain_name if name in self.tools else name
        return draw(seed, self.key, plain_name, nth) < fault.rate


@dataclass(eq=False, slots=True)
class ActiveFault:
    """An active fault is a rule in force on some tools, for a window of time or for one call."""

    rule: BoundRule
    seed: int
    tools: dict[str, Tool]
    began_s: float = 0.0
    until_s: float = math.inf
    started_by: PendingCall | None = None
    has_ended: bool = False
    condition: HealthCondition | None = None
    memory: dict[Any, Any] = field(default_factory=dict)
    """State that lasts as long as this object, which may be for one call only."""

    @property
    def fault(self) -> Fault:
        return self.rule.fault

    @property
    def rank(self) -> int:
        return self.rule.rank

    @property
    def where(self) -> str:
        """Return what it covers, in words."""
        fault, servers = self.fault, self.fault.servers
        if len(self.tools) == 1:
            return next(iter(self.tools))
        if self.started_by or fault.adds_tools:
            servers = tuple(dict.fromkeys(tool.server for tool in self.tools.values()))
        return ", ".join(fault.tools or servers or ["*"])

    def is_triggered_by(self, call: PendingCall) -> bool:
        """Return whether the rule's `rate` or `calls` picks this call. With neither, all are."""
        return not self.fault.per_call or self.rule.fires(self.seed, call.tool.name, call.nth)

    def make_rng(self, call: PendingCall) -> Rng:
        """Return the RNG for what it does to one call."""
        return Rng(self.seed, self.fault.kind, call.tool.plain_name, call.nth)

    def surprises(self, tool: str, batch_number: int) -> bool:
        """Return whether a call that its start or end broke could not have known better.

        That holds for the first such call, and those sent with it, if the change was not announced.
        """
        if self.fault.announces:
            return False
        return bool(self.memory.setdefault((tool, self.has_ended), batch_number) == batch_number)

    def time_left_s(self, now_s: float) -> int | None:
        """Return the whole seconds until it ends, as a Retry-After header gives them."""
        return None if self.until_s == math.inf else math.ceil(round(self.until_s - now_s, 6))


def _unchanged(value: Json) -> Json:
    return value


@dataclass(eq=False, frozen=True, slots=True)
class SchemaChange:
    """A schema change says how a fault reshapes a tool's arguments or its replies."""

    kind: str
    rank: int
    """Changes are applied in this order, whichever began first."""
    reply: Callable[[Json], Json] = _unchanged
    output_schema: Callable[[Json], Json] = _unchanged
    input_schema: Callable[[Json], Json] = _unchanged
    renamed_argument: Callable[[Tool], tuple[str, str]] | None = None
    """Gives the old and the new name of an argument that it renames."""
    adds_token: bool = False
    """True if it adds `TOKEN_ARGUMENT`, which a fault reads and the tool never sees."""


@dataclass(frozen=True, slots=True)
class ToolOverrides:
    """The overrides say how the active faults change one tool's entry in the list."""

    hidden_by: ActiveFault | None = None
    added: bool = False
    schema_changes: tuple[SchemaChange, ...] = ()
    per_minute: int | None = None

    @property
    def takes_token(self) -> bool:
        return any(change.adds_token for change in self.schema_changes)

    def with_change(self, change: SchemaChange) -> ToolOverrides:
        changes = sorted({*self.schema_changes, change}, key=attrgetter("rank"))
        return replace(self, schema_changes=tuple(changes))

    def renamed_argument(self, tool: Tool) -> tuple[str, str] | None:
        """Return the old and the new name of the argument that is renamed, if one is."""
        for change in self.schema_changes:
            if change.renamed_argument:
                return change.renamed_argument(tool)
        return None

    def validate(self, tool: Tool, arguments_json: str) -> dict[str, Any]:
        """Validate arguments against the tool as it is listed, and return them as it takes them."""
        if not (self.schema_changes and arguments_json.startswith("{")):
            return tool.validate(arguments_json)
        if self.takes_token:
            own = json.loads(arguments_json)
            own.pop(TOKEN_ARGUMENT, None)
            arguments_json = json.dumps(own)
        if not (renamed := self.renamed_argument(tool)):
            return tool.validate(arguments_json)
        old, new = renamed
        swap = {old: new, new: old}
        given = {swap.get(name, name): value for name, value in json.loads(arguments_json).items()}
        return tool.validate(json.dumps(given), shown_as=swap)
