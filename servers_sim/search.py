"""These functions hold the matching rules that the servers' search and list tools share."""

from collections.abc import Callable, Iterable, Iterator
from datetime import date
from typing import TypeVar

T = TypeVar("T")


def search(records: Iterable[T], query: str, *texts: Callable[[T], str]) -> Iterator[T]:
    """Yield the records that have the query in one of their texts, in any case.

    Space around the query is ignored, and an empty query finds every record.
    """
    wanted = query.strip().casefold()
    for record in records:
        for text in texts:
            if wanted in text(record).casefold():
                yield record
                break


def search_words(records: Iterable[T], query: str, text: Callable[[T], str]) -> Iterator[T]:
    """Yield the records whose text has every word of the query, in any order and any case."""
    words = query.casefold().split()
    for record in records:
        folded = text(record).casefold()
        if all(word in folded for word in words):
            yield record


def within(day: date | None, first: date | None, last: date | None) -> bool:
    """Tell whether a day passes a list's date filter. With no filter, even None does."""
    if day is None:
        return first is None and last is None
    return (first or day) <= day <= (last or day)
