"""Pools of names and prose, from which records are drawn."""

import difflib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import chain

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
        raise ScenarioError(f'locale: unknown locale "{locale[:80]}"; did you mean "{near}"?')
    fake = Faker(locale)
    fake.seed_instance(0)
    for provider in fake.get_providers():
        if isinstance(cities := getattr(provider, "cities", None), list):
            vars(provider)["cities"] = sorted(cities)  # Those of it_IT come in a set's order.
    default = pools_for(DEFAULT_LOCALE)

    def pool(make: Callable[[], str], spare: tuple[str, ...]) -> tuple[str, ...]:
        return distinct_entries(make, len(spare), spare)

    return Pools(
        people=pool(fake.name, default.people),
        companies=pool(fake.company, default.companies),
        cities=pool(fake.city, default.cities),
        streets=pool(fake.street_address, default.streets),
        sentences=pool(fake.sentence, default.sentences),
    )


def distinct_entries(
    make: Callable[[], str], size: int, spare: Iterable[str] = ()
) -> tuple[str, ...]:
    """Up to `size` entries. Where a small locale runs out, `spare` ones keep records distinct."""
    kept: dict[str, str] = {}
    for text in chain((make() for _ in range(5 * size)), spare):
        entry = " ".join(text.split())
        folded = entry.casefold()
        if entry and not any(folded in other or other in folded for other in kept):
            kept[folded] = entry
        if len(kept) == size:
            break
    return tuple(kept.values())
