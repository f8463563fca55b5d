"""NumPy's functions of sets, from sorts, counts and masks. NumPy's own spend tens of microseconds in Python."""

from collections.abc import Callable
from typing import Any

import numpy as np

from taut.frontend.values import require
from taut.planner.inlining.members import MOST_PAIRS, MOST_UNROLLED

_WORTH_COUNTING = 256


def _by_sorting(values: Any, return_index: bool, return_inverse: bool, return_counts: bool) -> Any:
    if return_index or return_inverse:
        order = np.argsort(values, stable=return_index)
        ordered = values[order]
    else:
        ordered = np.sort(values)
    is_first = np.ones(len(values), bool)
    is_first[1:] = (ordered[1:] != ordered[:-1]) & (ordered[:-1] == ordered[:-1])  # all NaN count as one
    if not (return_index or return_inverse or return_counts):
        return ordered[is_first], None, None, None
    starts, inverse, counts = np.nonzero(is_first)[0], None, None
    if return_inverse:
        inverse = np.empty(len(values), np.int64)
        inverse[order] = np.cumsum(is_first) - 1
    if return_counts:
        ends = np.full(len(starts), len(values))
        ends[:-1] = starts[1:]
        counts = ends - starts
    return ordered[starts], order[starts] if return_index else None, inverse, counts


def _by_counting(values: Any, least: Any, return_inverse: bool, return_counts: bool) -> Any:
    offsets = values.astype(np.int64) - least
    counts = np.bincount(offsets)
    present = np.nonzero(counts)[0]
    inverse = (np.cumsum(counts > 0) - 1)[offsets] if return_inverse else None
    return (present + least).astype(values.dtype), None, inverse, counts[present] if return_counts else None


def unique(ar: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False) -> Any:
    require(type(ar) is np.ndarray and ar.dtype.kind in "iuf" and ar.ndim)
    require(type(return_index) is type(return_inverse) is type(return_counts) is bool)
    values = ar.ravel()
    least, is_narrow = 0, False
    if ar.dtype.kind != "f" and ar.dtype != np.uint64 and not return_index and len(values) >= _WORTH_COUNTING:
        least, most = values.min(), values.max()
        is_narrow = float(most) - float(least) < len(values)
    if is_narrow:
        found, index, inverse, counts = _by_counting(values, np.int64(least), return_inverse, return_counts)
    else:
        found, index, inverse, counts = _by_sorting(values, return_index, return_inverse, return_counts)
    answer: tuple[Any, ...] = (found, index) if return_index else (found,)
    answer += (inverse.reshape(ar.shape),) if return_inverse else ()
    answer += (counts,) if return_counts else ()
    return answer if len(answer) > 1 else found


def isin(element: Any, test_elements: Any, *, invert: bool = False) -> Any:
    """Many integers are looked up in a table if their range is narrow, and otherwise among the sorted members."""
    require(type(element) is type(test_elements) is np.ndarray and element.ndim and type(invert) is bool)
    require(np.can_cast(element.dtype, np.int64) and np.can_cast(test_elements.dtype, np.int64))
    values, members = element.astype(np.int64), test_elements.astype(np.int64).ravel()
    if len(members) <= MOST_UNROLLED or values.size * len(members) <= MOST_PAIRS:
        return np.isin(element, test_elements, invert=invert)
    least, most = members.min(), members.max()
    if float(most) - float(least) < 8 * (values.size + len(members)):
        table = np.zeros(most - least + 1, bool)
        table[members - least] = True
        nearest = np.minimum(np.maximum(values, least), most)
        found = table[nearest - least] & (nearest == values)
    else:
        members = np.sort(members)
        found = members[np.minimum(np.searchsorted(members, values), len(members) - 1)] == values
    return np.ascontiguousarray(found != invert)


def _among(ar1: Any, ar2: Any, invert: bool) -> Any:
    require(type(ar2) is np.ndarray and ar1.dtype == ar2.dtype)
    found = unique(ar1)
    return found[np.isin(found, ar2, invert=invert)]


def intersect1d(ar1: Any, ar2: Any) -> Any:
    return _among(ar1, ar2, False)


def setdiff1d(ar1: Any, ar2: Any) -> Any:
    return _among(ar1, ar2, True)


def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(np.concatenate((ar1.ravel(), ar2.ravel())))


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    getattr(np, own.__name__): own for own in (unique, isin, intersect1d, setdiff1d, union1d)
}
