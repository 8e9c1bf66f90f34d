"""A scenario states the tasks, the number of tools, the faults and the limits of an experiment."""

import math
from collections.abc import Callable, Collection, Mapping
from hashlib import blake2b
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    SerializeAsAny,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from complexmcp.core.errors import ScenarioError, did_you_mean
from complexmcp.core.values import Json, canonical
from complexmcp.scenario.mcp_servers import REVEALED, McpServers, list_recorded
from complexmcp.scenario.section import (
    Count,
    Duration,
    Names,
    NotBoolean,
    OneOrMore,
    Seconds,
    Section,
    Share,
    explain,
    problem_at,
    unknown,
)

Globs = Annotated[tuple[str, ...], Field(min_length=1), OneOrMore]
Milliseconds = Annotated[float, Field(ge=0, le=3_600_000), NotBoolean]

QUIRKS = ("pause", "quota", "maintenance", "unreliable", "format", "preference")
MAX_EPISODES = 1000

_LABELS = {"name", "description", "catalogues", "log_dir"}
"""The keys that affect no result."""


class Rule(Section):
    """A rule says when and where a fault occurs.

    Each kind of fault is a subclass that gives `kind` a default, and may add keys.
    """

    kinds: ClassVar[dict[str, type["Rule"]]] = {}

    refused_keys: ClassVar[tuple[str, ...]] = ()
    """The keys below that make no sense for this kind."""
    is_hunted_late: ClassVar[bool] = False
    """True if a plainer kind does much the same harm, so that a hunt tries that first."""
    own_kind: ClassVar[str | None] = None
    """The name of a kind that a catalogue defines. Such a kind is not among `kinds`."""
    own_server: ClassVar[str | None] = None
    """The only server that such a kind applies to, if it names one."""
    list_installed_kinds: ClassVar[Callable[[], Collection[str]]] = tuple
    """Names the kinds that installed catalogues define. `tasks/catalogue.py` provides it."""

    kind: str
    tools: Globs | None = None
    servers: Globs | None = None
    rate: Share | None = None
    calls: Annotated[tuple[Count, ...], Field(min_length=1), OneOrMore] | None = None
    at_s: Seconds | None = None
    for_s: Duration | None = None
    after: str | None = None
    """A kind of fault, `write`, or `write:` and a glob of tables. `at_s` then counts from there."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if isinstance(kind := cls.model_fields["kind"].default, str):
            # A class may replace itself, as when its file is loaded again.
            if Rule.kinds.get(kind, cls).__qualname__ != cls.__qualname__:
                raise ValueError(f'{cls.__name__}: there is already a kind of fault named "{kind}"')
            Rule.kinds[kind] = cls

    @model_validator(mode="after")
    def _check_triggers(self) -> Self:
        for key in self.refused_keys:
            if getattr(self, key) is not None:
                raise problem_at(key, f"a rule of kind {self.kind} takes no {key}")
        if self.rate is not None and self.calls:
            raise problem_at("calls", "a rule fires by rate or by calls, not by both")
        return self

    @property
    def per_call(self) -> bool:
        """Return whether single calls trigger it. If not, it is active for its whole window."""
        return self.rate is not None or self.calls is not None


class CatalogueRule(Rule):
    """This rule is of a kind that a catalogue defines, and is checked when that is loaded.

    It is plain data, so a scenario can be read, sent to a worker and stored without the code.
    """

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _check_spelling(cls, data: Any) -> Any:
        """Take any key."""
        return data


def parse_rule(data: object, kinds: Mapping[str, type[Rule]] = Rule.kinds) -> object:
    """Validate a rule as the subclass that its `kind` names."""
    if not isinstance(data, Mapping):
        return data
    kind = data.get("kind")
    if kind is None:
        raise problem_at("kind", f"this key is required; choose from {', '.join(sorted(kinds))}")
    if not isinstance(kind, str) or kind not in kinds:
        raise problem_at("kind", unknown("fault", kind, kinds))
    rule = kinds[kind].model_validate(data)
    if rule.after and rule.after.partition(":")[0] != "write" and rule.after not in kinds:
        raise problem_at("after", unknown("trigger", rule.after, [*kinds, "write"]))
    return rule


def _parse_scenario_rule(data: object, info: ValidationInfo) -> object:
    """Validate a rule, taking it on trust that the catalogues define the kinds that it names."""
    if not isinstance(data, Mapping):
        return data
    named = [each for each in (data.get("kind"), data.get("after")) if isinstance(each, str)]
    if not info.data.get("catalogues"):
        is_built_in = all(each in Rule.kinds or each.startswith("write") for each in named)
        named = [] if is_built_in else [*Rule.list_installed_kinds()]
    return parse_rule(data, dict.fromkeys(named, CatalogueRule) | Rule.kinds)


class TaskEntry(Section):
    """An entry of `tasks` is a recipe's name or a subclass of this, recognised by its keys."""

    kinds: ClassVar[dict[str, type["TaskEntry"]]] = {}
    is_cacheable: ClassVar[bool] = False
    """True if its tasks follow from the entry and the catalogue alone, and from no other file."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        TaskEntry.kinds[cls.__name__] = cls

    def within(self, folder: Path) -> Self:
        """Return the entry with its paths relative to the scenario file's folder."""
        return self

    def with_objects(self, written: dict[str, Any]) -> dict[str, Any]:
        """Return the entry's plain data, with any objects that JSON cannot hold put back."""
        return written


def _parse_task_entry(data: object) -> object:
    """Validate an entry as the kind that has the most of its keys, required ones first."""
    if isinstance(data, str | TaskEntry):
        return data
    if callable(data):
        data = {"python": data}
    if hasattr(data, "check"):
        raise ValueError("give a function of the seed that returns the CustomTask, for fresh state")
    if not isinstance(data, Mapping) or not data:
        raise ValueError("expected a task's name, or {generate: {steps: N}}, or {prompt, answer}")
    required = {
        kind: {name for name, field in kind.model_fields.items() if field.is_required()}
        for kind in TaskEntry.kinds.values()
    }
    keys = data.keys()
    best = max(required, key=lambda it: (len(keys & required[it]), len(keys & it.model_fields)))
    if keys.isdisjoint(best.model_fields):
        key, valid = next(iter(keys)), {name for names in required.values() for name in names}
        raise problem_at(key, f"unknown key; {did_you_mean(str(key), valid)}")
    return best.model_validate(data)


class Latency(Section):
    """Each call takes a time drawn uniformly from this range."""

    min_ms: Milliseconds = 50
    max_ms: Milliseconds = 2000
    add_real: bool = False
    """True to add the time that a real tool takes, which differs from run to run."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.max_ms < self.min_ms:
            problem = f"{self.max_ms:g} is below min_ms; the nearest valid value is {self.min_ms:g}"
            raise problem_at("max_ms", problem)
        return self


class Limits(Section):
    """The limits end an episode that takes too many calls or turns, or too much time or money."""

    calls: Count = 500
    time_s: Duration = 3600
    wall_s: Duration = 600
    turns: Count = 200
    tokens: Count | None = None
    cost_usd: Annotated[float, Field(gt=0), NotBoolean] | None = None


class Weights(Section):
    """The weights say how much each part counts in a score's quality."""

    efficiency: Share = 0.5
    planning: Share = 0.25
    robustness: Share = 0.25

    @model_validator(mode="after")
    def _check_sum(self) -> Self:
        total = self.efficiency + self.planning + self.robustness
        if not math.isclose(total, 1):
            raise ValueError(f"efficiency, planning and robustness must sum to 1, not {total:g}")
        return self


class DistractorMix(Section):
    """The mix gives each kind of distractor its share, which is the same at any number of tools."""

    unrelated: Share = 0
    same_domain: Share = 0
    lookalike: Share = 0

    @model_validator(mode="after")
    def _check_sum(self) -> Self:
        total = self.unrelated + self.same_domain + self.lookalike
        if not math.isclose(total, 1):
            raise ValueError(f"unrelated, same_domain and lookalike must sum to 1, not {total:g}")
        return self


class Campaign(Section):
    """A campaign is a series of different tasks in one company, whose hidden quirks stay fixed.

    The seed draws the company, and `episode` says which of its tasks to set.
    """

    episode: Annotated[int, Field(ge=0, le=MAX_EPISODES - 1), NotBoolean] = 0
    quirks: Names = QUIRKS
    changes: Share = 0.3
    """The chance that a quirk changes in mid-campaign."""
    coincidences: Share = 0.25
    """The chance that an episode has a one-off failure that looks like a quirk."""
    records: Literal["reset", "carry"] = "reset"
    memory_bytes: Annotated[Count, Field(le=10_000_000)] = 65_536

    @model_validator(mode="after")
    def _check_quirks(self) -> Self:
        for name in self.quirks:
            if name not in QUIRKS:
                raise problem_at("quirks", unknown("quirk", name, QUIRKS))
        return self


def _parse_mix(given: object) -> object:
    """Take a kind's name to mean that kind alone."""
    if isinstance(given, str) and given not in DistractorMix.model_fields:
        raise ValueError(unknown("kind", given, DistractorMix.model_fields))
    return {given: 1} if isinstance(given, str) else given


def _parse_switch(value: object) -> object:
    words = {"auto": "auto", "true": True, "yes": True, "on": True}
    words |= {"false": False, "no": False, "off": False}
    if isinstance(value, bool | str) and str(value).lower() in words:
        return words[str(value).lower()]
    raise ValueError(unknown("value", value, ["auto", "true", "false"]))


def _as_paths(given: object) -> object:
    paths = [given] if isinstance(given, str | Path) else given
    if not isinstance(paths, list | tuple):
        raise ValueError("expected the path of a saved tool listing, or a list of them")
    return [str(each) if isinstance(each, Path) else each for each in paths]


class Scenario(Section):
    """A scenario sets an experiment's tasks, number of tools, faults, latency and limits.

    It takes the same keys as a scenario file. A bad value raises `ScenarioError`.
    """

    name: Annotated[str, Field(coerce_numbers_to_str=True)] = "custom"
    description: str = ""
    version: Count | None = None
    catalogues: Annotated[tuple[str, ...], OneOrMore] = ()
    mcp_servers: McpServers | None = None
    log_dir: str = "."
    locale: str = "en_US"
    tasks: Annotated[
        tuple[Annotated[SerializeAsAny[str | TaskEntry], BeforeValidator(_parse_task_entry)], ...],
        Field(min_length=1),
        OneOrMore,
    ]
    tools: Count | None = None
    distractors: Annotated[tuple[str, ...], BeforeValidator(_as_paths)] = ()
    distractor_mix: Annotated[DistractorMix | None, BeforeValidator(_parse_mix)] = None
    twin_share: Share = 0
    twin_labels: bool = True
    twin_placement: Literal["task", "random"] = "task"
    latency: Latency = Field(default_factory=Latency)
    think_s: Seconds = 0
    error_style: Literal["json", "text", "html", "mixed"] = "json"
    faults: Annotated[
        tuple[Annotated[SerializeAsAny[Rule], BeforeValidator(_parse_scenario_rule)], ...],
        Field(max_length=1000),
        OneOrMore,
    ] = ()
    campaign: Campaign | None = None
    limits: Limits = Field(default_factory=Limits)
    hints: bool = True
    error_hints: bool = True
    long_new_ids: bool = True
    guardrails: Literal["enforce", "watch"] = "enforce"
    wait_tool: Annotated[Literal["auto"] | bool, BeforeValidator(_parse_switch)] = "auto"
    weights: Weights = Field(default_factory=Weights)

    @model_validator(mode="after")
    def _check_mix(self) -> Self:
        for key in ("twin_share", "twin_labels", "twin_placement") if self.distractor_mix else ():
            if getattr(self, key) != Scenario.model_fields[key].default:
                raise problem_at(key, "it cannot be set together with distractor_mix")
        return self

    def __init__(self, /, **data: Any) -> None:
        try:
            super().__init__(**data)
        except ValidationError as invalid:
            raise ScenarioError(explain(invalid)) from None


def reads_saved_files(scenario: Scenario) -> bool:
    """Return whether it names saved listings or recordings, which may change between two runs."""
    servers = [getattr(each, "mcp_servers", None) for each in (scenario, *scenario.tasks)]
    return bool(scenario.distractors or list_recorded(servers))


def as_data(scenario: Scenario, *, secrets: bool = False) -> dict[str, Any]:
    """Return the scenario as a user would write it, without defaults.

    With `secrets`, the result holds literal variables and headers, and must never be saved.
    """
    context = REVEALED if secrets else None
    data = scenario.model_dump(mode="json", exclude_defaults=True, context=context)
    for rule, written in zip(scenario.faults, data.get("faults", ()), strict=True):
        rest = dict(written)
        written.clear()
        written |= {"kind": rule.kind, **rest}
    for at, entry in enumerate(scenario.tasks if secrets else ()):
        if isinstance(entry, TaskEntry):
            data["tasks"][at] = entry.with_objects(data["tasks"][at])
    return data


def fingerprint_of(scenario: Scenario, catalogue_fingerprint: str, engine_version: Json) -> str:
    """Return a hash of the settings and versions that decide a scenario's results."""
    settings = scenario.model_dump(mode="json", exclude=_LABELS, exclude_defaults=True)
    kinds = [rule.kind for rule in scenario.faults]
    parts = canonical([settings, kinds, catalogue_fingerprint, engine_version])
    return blake2b(parts.encode(), digest_size=6).hexdigest()
