"""One page of a long list."""

from collections.abc import Sequence

from graph.records.base import Record


class Page[T](Record):
    total: int
    """In the whole list."""
    items: tuple[T, ...]


def page_of[T](items: Sequence[T], limit: int, offset: int) -> Page[T]:
    return Page(total=len(items), items=tuple(items[offset : offset + limit]))
