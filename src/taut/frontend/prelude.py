"""Functions that CPython has in C, in Python that the front end can read. Each leaves the very same state."""

import heapq
from collections.abc import Callable
from typing import Any


def _rise(heap: list[Any], position: int, item: Any) -> None:
    while position > 0 and item < heap[(position - 1) // 2]:
        heap[position] = heap[(position - 1) // 2]
        position = (position - 1) // 2
    heap[position] = item


def heappush(heap: list[Any], item: Any) -> None:
    heap.append(item)
    _rise(heap, len(heap) - 1, item)


def heappop(heap: list[Any]) -> Any:
    """The gap at the top goes down to a leaf, and the last item rises from there."""
    top, gap = heap[0], 0
    last = heap.pop()
    while (child := 2 * gap + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[gap] = heap[child]
        gap = child
    if heap:
        _rise(heap, gap, last)
    return top


FUNCTIONS: dict[Any, Callable[..., Any]] = {heapq.heappush: heappush, heapq.heappop: heappop}
