"""A header describes a run: its scenario, its agents and the versions that it was made with."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from complexmcp.core.errors import ScenarioError
from complexmcp.core.values import Json, canonical


@dataclass(frozen=True, slots=True)
class Header:
    """A header says what a run was made with, and so whether another call may add to it."""

    scenario: dict[str, Json]
    """The scenario before any key is varied."""
    varied: list[str]
    variants: dict[str, dict[str, Json]]
    """The resolved scenario for each `Key.variant`."""
    catalogues: dict[str, str]
    """The fingerprint of the catalogue and the tasks' files, for each `Key.variant`."""
    engine_version: int
    agents: dict[str, str]
    """By label, a hash of each agent's source and settings."""
    metrics: dict[str, str]
    """The same for the user's own metrics."""
    packages: dict[str, str]
    """The versions with which the run began. They may differ on resuming."""

    def extended_by(self, new: "Header", folder: str) -> "Header":
        """Merge in a later call's header, or raise if its results would not be comparable."""
        if problem := next(self.find_conflicts(new), None):
            what, advice = problem
            raise ScenarioError(f"{folder}: cannot resume, since {what}; {advice}")
        return replace(
            self,
            variants=self.variants | new.variants,
            catalogues=self.catalogues | new.catalogues,
            agents=self.agents | new.agents,
        )

    def find_conflicts(self, new: "Header") -> Iterator[tuple[str, str]]:
        """Yield each difference that prevents resuming, with advice on what to do about it."""
        elsewhere = "give another folder as out"
        for key, was, now in _find_changes(self.scenario, new.scenario):
            if key not in ("description", "catalogues", "log_dir"):
                yield (
                    f"the scenario's {key} was {was} and is now {now}",
                    f"undo that, or {elsewhere}",
                )
        if sorted(self.varied) != sorted(new.varied):
            yield f"it varies {self.varied}, not {new.varied}", elsewhere
        if self.engine_version != new.engine_version:
            versions = f"was version {self.engine_version} and is now {new.engine_version}"
            yield f"the engine and its scoring {versions}", elsewhere
        kept = self.catalogues.values()
        if any(self.catalogues.get(key, each) != each for key, each in new.catalogues.items()) or (
            "catalogues" not in self.varied and set(kept) != set(new.catalogues.values())
        ):
            yield "the catalogue, or a file that tasks come from, has changed", elsewhere
        for label, identity in new.agents.items():
            if self.agents.get(label, identity) != identity:
                changed = f'the source or the settings of agent "{label}" have changed'
                yield (
                    changed,
                    f"give it a new label (as in --agent v2=FILE.py:CLASS), or {elsewhere}",
                )
        for name, *_ in _find_changes(self.metrics, new.metrics):
            yield f'metric "{name}" is new, gone or changed', f"regrade the run, or {elsewhere}"


def _find_changes(old: Json, new: Json, path: str = "") -> Iterator[tuple[str, str, str]]:
    """Yield each key that differs, such as `faults[0].rate`, with its two values in words."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in dict.fromkeys([*old, *new]):
            yield from _find_changes(old.get(key), new.get(key), f"{path}.{key}".removeprefix("."))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        if path != "catalogues":
            for place, pair in enumerate(zip(old, new, strict=True)):
                yield from _find_changes(*pair, f"{path}[{place}]")
    elif old != new:
        was, now = ("left out" if each is None else canonical(each)[:80] for each in (old, new))
        yield path, was, now
