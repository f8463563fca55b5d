"""Keeps a dict that serves as a cache within its limit."""

from typing import Any


def make_room(cache: dict[Any, Any], limit: int) -> None:
    """Drop the oldest entries, so that one more fits. Other threads may be doing the same."""
    for oldest in list(cache)[: max(len(cache) + 1 - limit, 0)]:
        cache.pop(oldest, None)
