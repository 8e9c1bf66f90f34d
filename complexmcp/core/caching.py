"""These caches are made for work that is done on every seed or in every episode."""

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")

CACHED_SEEDS = 256
RECENT_SEEDS = 16


def cache_by_seed(make: Callable[..., T]) -> Callable[..., T]:
    """Cache the latest few results, and many more for arguments that have come back later.

    A sweep uses each seed in one burst. Keeping hundreds of its worlds would only give the garbage
    collector more to scan. This is the 2Q policy.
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
        earlier.append(result if earlier else None)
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
