"""Paged lists."""

import re
from collections.abc import Iterable
from typing import Annotated, Generic, TypeVar

from pydantic import Field

from complexmcp.servers.records import Record
from complexmcp.servers.tool_error import ToolError

T = TypeVar("T")

Cursor = Annotated[str | None, "The next_cursor of the page before. Leave out for the first page."]
Limit = Annotated[int, Field(ge=1, le=50), "The most items on a page."]


class Page(Record, Generic[T]):
    items: tuple[T, ...]
    total: int
    next_cursor: str | None


def page(items: Iterable[T], cursor: str | None, limit: int) -> Page[T]:
    """One page of `items`, for a tool that takes `cursor: Cursor = None, limit: Limit = 20`."""
    if cursor and not re.fullmatch(r"from-[0-9]{1,9}", cursor):
        raise ToolError(400, "That cursor is not one that this list gave out.")
    everything, start = tuple(items), int(cursor.removeprefix("from-")) if cursor else 0
    end = start + limit
    more = f"from-{end}" if end < len(everything) else None
    return Page(items=everything[start:end], total=len(everything), next_cursor=more)
