"""Finds sorts of which only one end is kept, so that a runtime's top-k can take their place."""

from collections import Counter

import numpy as np

from taut import graph
from taut.dtypes import INT32, INT64, is_float
from taut.export import portable
from taut.functions.gathers import take_along_axis
from taut.functions.operands import along, length_of
from taut.functions.views import flip, moveaxis
from taut.gradients.matching import name_of
from taut.graph import Dim, Node, Slice, apply
from taut.graph.movement import INDEX

# The order on each side of a partition is unspecified, so a sort is one.
_SORTS = ("sort", "argsort", "partition", "argpartition")
_SAMPLE_LENGTH = 2**30  # stands for a named one


def largest(x: Node, count: Dim, nan_first: bool) -> Node:
    """The int32 places of the largest values along the last axis, falling. Equal values keep their order."""
    return portable.make("top", (x, length_of(count)), (*x.shape[:-1], count), INT32, nan_first=nan_first)


def smallest(x: Node, count: Dim) -> Node:
    """The first places of a stable argsort along the last axis."""
    if not is_float(x.dtype):
        return largest(apply("invert", x), count, nan_first=False)
    return largest(x.args[0] if name_of(x) == "negative" else apply("negative", x), count, nan_first=False)


def top(node: Node, readers: Counter[Node]) -> Node | None:
    """For an index such as `argsort(x)[:5]` or `sort(x)[:, ::-1][:, :5]`."""
    chain = [node]
    while len(chain) < 4 and chain[-1].args[0].op is INDEX:
        chain.append(chain[-1].args[0])
    ordered = chain[-1].args[0]
    if name_of(ordered) not in _SORTS or ordered.args[0].dtype == np.uint64:
        return None
    (x,), axis = ordered.args, ordered.attrs["axis"]
    keys = [link.attrs["key"] for link in reversed(chain)]
    if not all(_slices_only(key, axis) for key in keys[:-1]) or None in keys[-1] or isinstance(keys[-1][axis], int):
        return None
    if (kept := _kept_end(x.shape[axis], [key[axis] for key in keys])) is None:
        return None
    from_end, backwards = kept
    count, rows = graph.index(node.args[0], along(axis, keys[-1][axis])).shape[axis], _last(x, axis)
    if not from_end:
        places = smallest(rows, count)
    elif ordered.attrs.get("stable") or any(readers[link.args[0]] > 1 for link in chain):
        # Ties fall as in a stable sort, with which any other part of this one is computed.
        places = apply("subtract", length_of(x.shape[axis] - 1), largest(flip(rows, -1), count, nan_first=True))
    else:
        places = largest(rows, count, nan_first=True)
    found = graph.astype(places, INT64) if name_of(ordered).startswith("arg") else _values(rows, places)
    found = flip(found, -1) if backwards else found  # last, so that a reversal that follows can undo it
    return INDEX(
        found if rows is x else moveaxis(found, -1, axis), key=(*keys[-1][:axis], Slice(), *keys[-1][axis + 1 :])
    )


def _last(x: Node, axis: int) -> Node:
    return x if axis == x.ndim - 1 else moveaxis(x, axis, -1)


def _values(rows: Node, places: Node) -> Node:
    if name_of(rows) == "negative":  # as in -sort(-x), of which only the few need negating
        return apply("negative", take_along_axis(rows.args[0], places, -1))
    return take_along_axis(rows, places, -1)


def _slices_only(key: tuple[int | Slice | None, ...], axis: int) -> bool:
    return all(isinstance(entry, Slice) and (k == axis or entry == Slice()) for k, entry in enumerate(key))


def _kept_end(length: Dim, slices: list[Slice]) -> tuple[bool, bool] | None:
    """Whether the slices keep the last values and not the first, and whether they put the most extreme one last."""
    whole = length if isinstance(length, int) else _SAMPLE_LENGTH
    places, cuts = range(whole), 0
    for part in slices:
        places, before = places[slice(*part)], places
        cuts += len(places) < len(before)
    if cuts != 1 or abs(places.step) != 1 or not 0 < len(places) <= (whole if whole is length else whole // 2):
        return None
    ends = (places[0], places[-1])
    if 0 in ends:
        return False, places[0] != 0
    return (True, places[0] != whole - 1) if whole - 1 in ends else None
