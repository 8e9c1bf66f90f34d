"""These caches are made for work that is done on every seed or in every episode."""

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")

CACHED_SEEDS = 256
RECENT_SEEDS = 16


def cache_by_seed(make: Callable[..., T]) -> Callable[..., T]:
    """Cache results as `lru_cache` does, until the cache is full.

    From then on, keep only the latest few and those whose arguments have come back (the 2Q policy).
    A long sweep uses each seed in one burst, so its worlds would only give the garbage collector
    more to scan.
    """

    @functools.lru_cache(maxsize=CACHED_SEEDS, typed=True)
    def list_earlier(*_arguments: object) -> list[T | None]:
        return []

    @functools.lru_cache(maxsize=RECENT_SEEDS, typed=True)
    def find(*arguments: object) -> T:
        earlier = list_earlier(*arguments)
        if earlier and earlier[-1] is not None:
            return earlier[-1]
        result = make(*arguments)
        has_room = list_earlier.cache_info().currsize < CACHED_SEEDS
        earlier.append(result if earlier or has_room else None)
        return result

    return find


if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """This one takes no lock. Python 3.11's has one that all instances and threads share."""

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            value = instance.__dict__[self.attrname] = self.func(instance)
            return value
