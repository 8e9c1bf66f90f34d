"""Pools of names and prose, from which records are drawn."""

import difflib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from complexmcp.errors import ScenarioError

DEFAULT_LOCALE = "en_US"


@dataclass(frozen=True, slots=True)
class Pools:
    """No entry of a pool is part of another, so a search for one finds only it."""

    people: tuple[str, ...]
    companies: tuple[str, ...]
    cities: tuple[str, ...]
    streets: tuple[str, ...]
    sentences: tuple[str, ...]


@cache
def pools_for(locale: str) -> Pools:
    """Faker's output changes between releases, so scripts/build_pools.py froze the default's."""
    if locale != DEFAULT_LOCALE:
        return _from_faker(locale)
    data = json.loads((files(__package__) / "pools.json").read_bytes())
    return Pools(**{name: tuple(pool) for name, pool in data.items()})


def _from_faker(locale: str) -> Pools:
    from faker import Faker
    from faker.config import AVAILABLE_LOCALES

    if locale not in AVAILABLE_LOCALES:
        by_case = {each.lower(): each for each in AVAILABLE_LOCALES}
        near = by_case[difflib.get_close_matches(locale.lower(), by_case, n=1, cutoff=0)[0]]
        raise ScenarioError(
            f'locale: unknown locale "{locale}"; did you mean "{near}"?'
        )
    fake = Faker(locale)
    fake.seed_instance(0)
    return Pools(
        people=distinct_entries(fake.name, 599),
        companies=distinct_entries(fake.company, 307),
        cities=distinct_entries(fake.city, 211),
        streets=distinct_entries(fake.street_address, 211),
        sentences=distinct_entries(fake.sentence, 211),
    )


def distinct_entries(make: Callable[[], str], size: int) -> tuple[str, ...]:
    """Up to `size` entries. A small locale may not have that many."""
    kept: dict[str, str] = {}
    for _ in range(5 * size):
        entry = " ".join(make().split())
        folded = entry.casefold()
        if len(kept) < size and not any(folded in other or other in folded for other in kept):
            kept[folded] = entry
    return tuple(kept.values())
