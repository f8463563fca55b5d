"""Where in memory a view's elements are, for lengths and offsets that may only be known when the program runs."""

from collections.abc import Sequence
from typing import Any

from taut.graph import Dim, Node, Shape, Size, Slice
from taut.graph.leaves import INPUT
from taut.graph.movement import BROADCAST, INDEX, RESHAPE, TRANSPOSE, WINDOWS
from taut.graph.sizes import dense_strides, symbols_of
from taut.ir.facts import Facts
from taut.ir.program import View
from taut.planner.indices import may_overlap, may_overlap_itself
from taut.planner.layouts import memory_order, view_strides


def is_dense(view: View, order: Sequence[int] | None = None) -> bool:
    """Tells whether a view has no gaps whatever its sizes are."""
    pairs = zip(view.shape, view.strides, dense_strides(view.shape, order), strict=True)
    return 0 in view.shape or all(length == 1 or a == b for length, a, b in pairs)


def is_dense_here(facts: Facts, view: View, order: Sequence[int] | None = None) -> bool:
    """Also compares the sizes that the program starts with, under guards. `a[:, :k]` is dense if `k` is large."""
    if all(map(facts.is_early, view.shape + view.strides)):
        view = view._replace(shape=tuple(map(facts.shown, view.shape)), strides=tuple(map(facts.shown, view.strides)))
    return is_dense(view, order)


def order_of(facts: Facts, rank: int, views: Sequence[View]) -> list[int]:
    """Returns the order in memory that NumPy gives an elementwise result, outermost axis first."""
    votes = [
        ([n if type(n) is int else 2 for n in view.shape], tuple(map(facts.typical, view.strides)))
        for view in views
        if len(view.shape) > 1
    ]
    return memory_order(rank, votes)


def viewed(facts: Facts, view: View, step: Node) -> View | None:
    """Applies one of the graph's views. It returns None if that needs a copy, or if it cannot tell."""
    shape = tuple(map(facts.polynomial, step.shape))
    offset, strides = view.offset, list(view.strides)
    if step.op is TRANSPOSE:
        strides = [strides[axis] for axis in step.attrs["axes"]]
    elif step.op is BROADCAST:
        kept = [0 if length == 1 else stride for length, stride in zip(view.shape, strides, strict=True)]
        strides = [0] * (len(shape) - len(kept)) + kept
    elif step.op is WINDOWS:
        strides.append(strides[step.attrs["axis"]])
    elif step.op is RESHAPE:
        return _reshaped(facts, view, step, shape)
    else:
        assert step.op is INDEX
        axes, strides = iter(zip(step.args[0].shape, view.strides, strict=True)), []
        for entry in step.attrs["key"]:
            length, stride = (1, 0) if entry is None else next(axes)
            start = 0 if entry is None else _start(entry, length)
            if start is None:
                return None
            offset += facts.polynomial(start) * stride
            if entry is None or isinstance(entry, Slice):
                strides.append(stride * (1 if entry is None else facts.polynomial(entry.step or 1)))
    return View(view.buffer, 0 if 0 in shape else offset, shape, tuple(strides), view.dtype)


def _start(entry: Any, length: Dim) -> Dim | None:
    if not isinstance(entry, Slice):
        return entry + length if entry < 0 else entry  # type: ignore[no-any-return]
    if not isinstance(length, Size):
        return entry.span(length).start
    if entry.start is None:
        return 0 if (entry.step or 1) > 0 else length - 1
    return None if any(symbols_of(length)) else entry.start + length * (entry.start < 0)


def _reshaped(facts: Facts, view: View, step: Node, shape: Shape) -> View | None:
    if is_dense(view):
        return view._replace(shape=shape, strides=dense_strides(shape))
    if [n for n in shape if n != 1] == [n for n in view.shape if n != 1]:
        moving = (stride for stride, length in zip(view.strides, view.shape, strict=True) if length != 1)
        return view._replace(shape=shape, strides=tuple(0 if length == 1 else next(moving) for length in shape))
    if not all(map(facts.is_early, (*view.shape, *view.strides, *shape))):
        return None
    found = view_strides(step, tuple(map(facts.shown, view.strides)))
    return found and view._replace(shape=shape, strides=tuple(map(facts.polynomial, found[1])))


def stand_in(facts: Facts, view: View) -> Node:
    """Makes a new input node with a view's shape and dtype."""
    return Node(INPUT, (), {"name": "an input"}, tuple(map(facts.shown, view.shape)), view.dtype)


def overlaps_itself(facts: Facts, view: View, is_tangled: bool = False) -> bool:
    """Tells whether two indices may name one element. With `is_tangled`, the view may be part of one where they do."""
    if not all(map(facts.is_early, (*view.shape, *view.strides))):
        steps = [stride for stride, length in zip(view.strides, view.shape, strict=True) if length != 1]
        return 0 in steps or (is_tangled and len(steps) > 1)
    return may_overlap_itself(map(facts.shown, view.shape), map(facts.shown, view.strides))


def are_apart(facts: Facts, a: View, b: View, known: Sequence[Dim] = ()) -> bool:
    """Tells whether two views certainly have no element in common."""
    if not a.buffer.may_overlap(b.buffer) or 0 in a.shape or 0 in b.shape:
        return True
    if a.buffer is not b.buffer or a.dtype.itemsize != b.dtype.itemsize:
        return False
    distance = b.offset - a.offset
    numbers = (distance, *a.shape, *a.strides, *b.shape, *b.strides)
    if all(type(number) is int for number in numbers):
        return not may_overlap((0, a.shape, a.strides), (distance, b.shape, b.strides))  # type: ignore[arg-type]
    if (first := reach(facts, a, known)) and (second := reach(facts, b, known)):
        (low, high), (other_low, other_high) = first, second
        if facts.is_at_least(distance + other_low, high + 1, known) or facts.is_at_least(
            low, distance + other_high + 1, known
        ):
            return True
    # Columns: all of both views' steps are multiples of a row, and they are less than a row apart.
    steps = {stride for view in (a, b) for stride, length in zip(view.strides, view.shape, strict=True) if length != 1}
    row = min(steps, key=facts.typical, default=0)
    if row == 0 or not all(
        (stride // row * row == stride and type(stride // row) is int) or stride == row for stride in steps
    ):
        return False
    gap = distance if facts.is_at_least(distance, 1, known) else distance * -1
    return facts.is_at_least(gap, 1, known) and facts.is_at_least(row, gap + 1, known)


def reach(facts: Facts, view: View, known: Sequence[Dim]) -> tuple[Dim, Dim] | None:
    """Returns the distances from a view's first element to its lowest and its highest, if they are known."""
    low: Dim = 0
    high: Dim = 0
    for length, stride in zip(view.shape, view.strides, strict=True):
        if facts.is_at_least(stride, 0, known):
            high += (length - 1) * stride
        elif facts.is_at_least(0, stride, known):
            low += (length - 1) * stride
        else:
            return None
    return low, high
