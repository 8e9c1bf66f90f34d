"""A hash of all that decides a scenario's results: its settings, its catalogues and the engine."""

from hashlib import blake2b

from complexmcp.scenario.model import Scenario
from complexmcp.values import Json, canonical

_LABELS = {"name", "description", "catalogues", "log_dir"}


def fingerprint_of(scenario: Scenario, catalogue_fingerprint: str, engine_version: Json) -> str:
    settings = scenario.model_dump(mode="json", exclude=_LABELS, exclude_defaults=True)
    kinds = [rule.kind for rule in scenario.faults]
    parts = canonical([settings, kinds, catalogue_fingerprint, engine_version])
    return blake2b(parts.encode(), digest_size=6).hexdigest()
