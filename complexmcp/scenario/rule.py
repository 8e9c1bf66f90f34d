"""What every fault rule says: which tools it selects, and when it fires."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from complexmcp.scenario.section import (
    Count,
    Duration,
    OneOrMore,
    Seconds,
    Section,
    Share,
    problem_at,
    unknown,
)

Globs = Annotated[tuple[str, ...], Field(min_length=1), OneOrMore]


class Rule(Section):
    """Each kind of fault is a subclass that gives `kind` a default, and may add keys."""

    kinds: ClassVar[dict[str, type["Rule"]]] = {}

    refused_keys: ClassVar[tuple[str, ...]] = ()
    """The keys below that make no sense for this kind."""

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
            Rule.kinds[kind] = cls

    @model_validator(mode="after")
    def _check_triggers(self) -> Self:
        for key in self.refused_keys:
            if getattr(self, key) is not None:
                raise problem_at(key, f"a rule of kind {self.kind} takes no {key}")
        if self.rate is not None and self.calls:
            raise problem_at("calls", "a rule fires by rate or by calls, not by both")
        if self.after and self.after.partition(":")[0] != "write" and self.after not in Rule.kinds:
            raise problem_at("after", unknown("trigger", self.after, [*Rule.kinds, "write"]))
        return self

    @property
    def per_call(self) -> bool:
        """Whether single calls set it off. If not, it is in force for the whole of its window."""
        return self.rate is not None or self.calls is not None


def rule_of_its_kind(data: object) -> object:
    if not isinstance(data, Mapping):
        return data
    kind = data.get("kind")
    if kind is None:
        raise problem_at(
            "kind", f"this key is required; choose from {', '.join(sorted(Rule.kinds))}"
        )
    if not isinstance(kind, str) or kind not in Rule.kinds:
        raise problem_at("kind", unknown("fault", kind, Rule.kinds))
    return Rule.kinds[kind].model_validate(data)
