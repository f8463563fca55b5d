"""Reads and writes through a view, on a tensor that holds a buffer's elements in their order in memory.

A view is an offset and strides. They are taken apart again into positions along the tensor's axes, and where that
cannot be proved right, two axes are taken as one. At worst the tensor is flat, which suits any view.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from taut.export import portable
from taut.export.portable import counted, gathered, reshaped, stretched
from taut.functions.operands import length_of, spread
from taut.graph import Dim, Node, Shape, Size, apply, transpose
from taut.graph.sizes import dense_strides, volume
from taut.ir.facts import Facts
from taut.ir.program import View

Renaming = Callable[[Dim], Dim]  # from the program's lengths to the graph's


class _Run(NamedTuple):
    """The positions that a view takes along one axis of the tensor."""

    length: Dim  # of that axis
    start: Dim
    steps: dict[int, Dim]  # by the view's axes that move along it


def memory_order(layout: View) -> list[int]:
    """The axes of a dense view, outermost first."""
    pending, order = list(range(len(layout.shape))), list[int]()
    while pending:
        stride = volume(layout.shape[axis] or 1 for axis in order)
        fits = [axis for axis in pending if layout.strides[axis] == stride or layout.shape[axis] == 1]
        order.insert(
            0, max(fits, key=lambda axis: (layout.shape[axis] in (0, 1) and layout.strides[axis] == stride, axis))
        )
        pending.remove(order[0])
    return order


def _divided(dim: Dim, stride: Dim) -> tuple[Dim, Dim]:
    """A quotient, and what it leaves."""
    if isinstance(dim, int):
        return divmod(dim, stride) if isinstance(stride, int) else (0, dim)
    (needed, unit), *more = stride.terms if isinstance(stride, Size) else [((), stride)]
    quotient: Dim = int(bool(more) and dim == stride)
    for factors, scale in dim.terms if not more else ():
        if Counter(needed) <= Counter(factors) and not (factors and scale % unit):
            quotient += volume(map(Size.of, (Counter(factors) - Counter(needed)).elements())) * (scale // unit)
    return quotient, dim - quotient * stride


def _split(view: View, shape: Shape) -> list[_Run]:
    offset, runs = view.offset, []
    moving = {k: step for k, (n, step) in enumerate(zip(view.shape, view.strides, strict=True)) if n != 1 and step != 0}
    for length, stride in zip(shape, dense_strides(shape), strict=True):
        start, offset = _divided(offset, stride)
        steps = {k: parts[0] for k, step in moving.items() if (parts := _divided(step, stride))[1] == 0}
        moving = {k: step for k, step in moving.items() if k not in steps}
        runs.append(_Run(length, start, steps))
    return runs


def _stays_inside(facts: Facts, view: View, run: _Run) -> bool:
    low = high = run.start
    for axis, step in run.steps.items():
        if facts.is_at_least(step):
            high += (view.shape[axis] - 1) * step
        elif facts.is_at_least(0, step):
            low += (view.shape[axis] - 1) * step
        else:
            return False
    return facts.is_at_least(low) and facts.is_at_least(run.length - 1, high)


def _runs(facts: Facts, view: View, stored: Shape) -> list[_Run]:
    """The program's own checks keep a view inside its buffer, so the first run needs no proof."""
    shape = list(stored or (1,))
    while True:
        runs = _split(view, tuple(shape))
        axis = next((k for k in range(len(runs) - 1, 0, -1) if not _stays_inside(facts, view, runs[k])), None)
        if axis is None:
            return runs
        shape[axis - 1 : axis + 1] = [shape[axis - 1] * shape[axis]]


def _positions(view: View, run: _Run, renamed: Renaming) -> Node:
    terms = [
        spread(apply("multiply", counted(renamed(view.shape[axis])), length_of(renamed(step))), k, len(run.steps))
        for k, (axis, step) in enumerate(run.steps.items())
    ]
    return reduce(partial(apply, "add"), terms, length_of(renamed(run.start)))


def _is_whole(view: View, run: _Run) -> bool:
    return run.start == 0 and [(view.shape[axis], step) for axis, step in run.steps.items()] == [(run.length, 1)]


def permuted(x: Node, order: Sequence[int]) -> Node:
    return x if list(order) == sorted(order) else transpose(x, order)


def read(facts: Facts, x: Node, stored: Shape, view: View, renamed: Renaming) -> Node:
    """`x` has the shape `stored`, renamed."""
    runs, axes = _runs(facts, view, stored), list[int]()
    shape = tuple(map(renamed, view.shape))
    runs = [run for run in runs if run.length != 1 or run.steps] or runs[:1]
    if len(runs) == 1 and runs[0].length == 1:
        return stretched(reshaped(x, (1,) * len(shape)), shape)
    x = reshaped(x, tuple(renamed(run.length) for run in runs))
    for run in runs:
        x = x if _is_whole(view, run) else gathered(x, _positions(view, run, renamed), len(axes))
        axes += run.steps
    x = permuted(x, sorted(range(len(axes)), key=axes.__getitem__))
    return stretched(reshaped(x, tuple(n if axis in axes else 1 for axis, n in enumerate(shape))), shape)


def written(facts: Facts, x: Node, stored: Shape, view: View, value: Node, renamed: Renaming) -> Node:
    """`x` after the view has been given a value of its own shape."""
    runs = _runs(facts, view, stored)
    if any(list(run.steps.values()) not in ([], [1]) for run in runs):
        (run,), count = _split(view, (volume(stored),)), (volume(value.shape),)
        positions, flat = reshaped(_positions(view, run, renamed), count), reshaped(x, (volume(x.shape),))
        return reshaped(portable.make("put", (flat, reshaped(value, count), positions), flat.shape, x.dtype), x.shape)
    axes = [axis for run in runs for axis in run.steps]
    value = reshaped(value, tuple(value.shape[axis] for axis in sorted(axes)))
    value = permuted(value, [sorted(axes).index(axis) for axis in axes])
    if all(_is_whole(view, run) or (run.length == 1 and not run.steps) for run in runs):
        return reshaped(value, x.shape)
    block = reshaped(value, tuple(renamed(volume(view.shape[axis] for axis in run.steps)) for run in runs))
    whole = reshaped(x, tuple(renamed(run.length) for run in runs))
    starts = portable.shape_vector(tuple(renamed(run.start) for run in runs))
    return reshaped(portable.make("paste", (whole, block, starts), whole.shape, x.dtype), x.shape)
