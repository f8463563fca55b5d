"""Functions that CPython has in C, in Python that the front end can read. Each leaves the very same state."""

import bisect
import heapq
import math
import operator
from collections.abc import Callable
from typing import Any

from taut.frontend.values import require


def _rise(heap: list[Any], position: int, item: Any) -> None:
    while position > 0 and item < heap[(position - 1) // 2]:
        heap[position] = heap[(position - 1) // 2]
        position = (position - 1) // 2
    heap[position] = item


def heappush(heap: list[Any], item: Any) -> None:
    heap.append(item)
    _rise(heap, len(heap) - 1, item)


def heappop(heap: list[Any]) -> Any:
    """Moves the gap at the top down to a leaf, and lets the last item rise from there."""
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


def bisect_left(a: Any, x: Any, lo: int = 0, hi: int | None = None) -> int:
    require(lo >= 0 and (hi is None or hi >= 0))
    low, high = operator.index(lo), len(a) if hi is None else operator.index(hi)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if a[middle] < x else (low, middle)
    return low


def bisect_right(a: Any, x: Any, lo: int = 0, hi: int | None = None) -> int:
    require(lo >= 0 and (hi is None or hi >= 0))
    low, high = operator.index(lo), len(a) if hi is None else operator.index(hi)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if x < a[middle] else (middle + 1, high)
    return low


def gcd(a: int, b: int, /) -> int:
    a, b = abs(operator.index(a)), abs(operator.index(b))
    while b:
        a, b = b, a % b
    return a


HEAPS: dict[Any, Callable[..., Any]] = {heapq.heappush: heappush, heapq.heappop: heappop}
FUNCTIONS = HEAPS | {bisect.bisect_left: bisect_left, bisect.bisect_right: bisect_right, math.gcd: gcd}
