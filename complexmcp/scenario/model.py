"""A scenario: the tasks, the number of tools, the faults and the limits of an experiment."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationError, model_validator

from complexmcp.errors import ScenarioError
from complexmcp.scenario.imported import Imported
from complexmcp.scenario.mcp_servers import REVEALED, McpServers
from complexmcp.scenario.rule import Rule, rule_of_its_kind
from complexmcp.scenario.section import (
    Count,
    Duration,
    NotBoolean,
    OneOrMore,
    Seconds,
    Section,
    Share,
    explain,
    problem_at,
    unknown,
)
from complexmcp.scenario.written import Written

Milliseconds = Annotated[float, Field(ge=0, le=3_600_000), NotBoolean]


class Latency(Section):
    """Each call takes a time drawn uniformly from this range."""

    min_ms: Milliseconds = 50
    max_ms: Milliseconds = 2000

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.max_ms < self.min_ms:
            problem = f"{self.max_ms:g} is below min_ms; the nearest valid value is {self.min_ms:g}"
            raise problem_at("max_ms", problem)
        return self


class Limits(Section):
    calls: Count = 500
    time_s: Duration = 3600
    wall_s: Duration = 600
    turns: Count = 200
    tokens: Count | None = None
    cost_usd: Annotated[float, Field(gt=0), NotBoolean] | None = None


class Weights(Section):
    """The parts of a score's quality."""

    efficiency: Share = 0.5
    planning: Share = 0.25
    robustness: Share = 0.25

    @model_validator(mode="after")
    def _check_sum(self) -> Self:
        total = self.efficiency + self.planning + self.robustness
        if not math.isclose(total, 1):
            raise ValueError(f"efficiency, planning and robustness must sum to 1, not {total:g}")
        return self


class Size(Section):
    steps: Annotated[int, Field(ge=1, le=60), NotBoolean]
    width: Count | None = None
    """The most steps that can be under way at once."""


class Generated(Section):
    generate: Size


def _task_entry(entry: object) -> object:
    if isinstance(entry, Mapping):
        if entry.keys() & {"benchmark", "ids"}:
            return Imported.model_validate(entry)
        written = "generate" not in entry and entry.keys() & {"name", "prompt", "answer"}
        return (Written if written else Generated).model_validate(entry)
    if not isinstance(entry, str | Generated | Written | Imported):
        raise ValueError("expected a task's name, or {generate: {steps: N}}, or {prompt, answer}")
    return entry


def _switch(value: object) -> object:
    words = {"auto": "auto", "true": True, "yes": True, "on": True}
    words |= {"false": False, "no": False, "off": False}
    if isinstance(value, bool | str) and str(value).lower() in words:
        return words[str(value).lower()]
    raise ValueError(unknown("value", value, ["auto", "true", "false"]))


class Scenario(Section):
    """docs/scenarios.md describes each key. Bad values raise `ScenarioError`."""

    name: Annotated[str, Field(coerce_numbers_to_str=True)] = "custom"
    description: str = ""
    version: Count | None = None
    catalogues: Annotated[tuple[str, ...], OneOrMore] = ()
    mcp_servers: McpServers | None = None
    log_dir: str = "."
    locale: str = "en_US"
    tasks: Annotated[
        tuple[Annotated[str | Generated | Written | Imported, BeforeValidator(_task_entry)], ...],
        Field(min_length=1),
        OneOrMore,
    ]
    tools: Count | None = None
    twin_share: Share = 0
    latency: Latency = Field(default_factory=Latency)
    think_s: Seconds = 0
    error_style: Literal["json", "text", "html", "mixed"] = "json"
    faults: Annotated[
        tuple[Annotated[SerializeAsAny[Rule], BeforeValidator(rule_of_its_kind)], ...],
        Field(max_length=1000),
        OneOrMore,
    ] = ()
    limits: Limits = Field(default_factory=Limits)
    hints: bool = True
    guardrails: Literal["enforce", "watch"] = "enforce"
    wait_tool: Annotated[Literal["auto"] | bool, BeforeValidator(_switch)] = "auto"
    weights: Weights = Field(default_factory=Weights)

    def __init__(self, /, **data: Any) -> None:
        try:
            super().__init__(**data)
        except ValidationError as invalid:
            raise ScenarioError(explain(invalid)) from None


def as_data(scenario: Scenario, *, secrets: bool = False) -> dict[str, Any]:
    """The scenario as a user would write it, without the defaults. Never save it with `secrets`."""
    context = REVEALED if secrets else None
    data = scenario.model_dump(mode="json", exclude_defaults=True, context=context)
    for rule, written in zip(scenario.faults, data.get("faults", ()), strict=True):
        rest = dict(written)
        written.clear()
        written |= {"kind": rule.kind, **rest}
    return data
