"""Pools of names and prose, from which records are drawn."""

import json
from dataclasses import dataclass
from functools import cache
from importlib.resources import files


@dataclass(frozen=True, slots=True)
class Pools:
    """No entry of a pool is part of another, so a search for one finds only it."""

    people: tuple[str, ...]
    companies: tuple[str, ...]
    cities: tuple[str, ...]
    streets: tuple[str, ...]
    sentences: tuple[str, ...]


@cache
def default_pools() -> Pools:
    """Faker's output changes between releases, so scripts/build_pools.py froze these."""
    data = json.loads((files(__package__) / "pools.json").read_bytes())
    return Pools(**{name: tuple(pool) for name, pool in data.items()})
