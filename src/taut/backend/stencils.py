"""Finds the loops, over time steps or over levels, in which each row of a result needs only the rows near it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from taut.backend.nests import Nests, Position, broadcast_index, elementwise_nests, operand_index
from taut.graph import Dim, Node, Size
from taut.graph.movement import LAY_OUT, VIEWS
from taut.graph.sizes import volume
from taut.graph.traced import example_of
from taut.ir import program as ir
from taut.ir.facts import Facts

_WIDEST_REACH = 8
_SCALAR = (ir.Let, ir.Load, ir.Check, ir.If, ir.Scope, ir.Jump, ir.Checkpoint, ir.Poll, ir.Leave)


class Sweep(NamedTuple):
    """One nest of a step, and the rows of its first target that it stores."""

    group: list[tuple[ir.View, Node]]
    first: Dim
    length: Dim | None  # along its first axis, or None if all of it lies in one row


class Stencil(NamedTuple):
    sweeps: dict[ir.Compute, tuple[Nests, list[Sweep]]]
    reach: int  # the most rows between a sweep's position and that of another which touches the same element
    rows: Dim
    row_bytes: int  # of all of its arrays together, as they were first met
    buffers: list[ir.Buffer]  # that it writes


class _Unsuited(Exception):
    pass


class _Polynomials(NamedTuple):
    """Stands in for a writer, where an index is wanted as a polynomial."""

    size: Any


def stencil_of(loop: ir.Loop, facts: Facts) -> Stencil | None:
    statements = list(ir.running(loop.body))
    computes = [x for x in statements if isinstance(x, ir.Compute)]
    jumps = (x for x in statements if isinstance(x, ir.Jump))
    if loop.counter is None or not computes or not all(isinstance(x, (ir.Compute, *_SCALAR)) for x in statements):
        return None
    if ir.jumps_out(loop) or any(ir.View in map(type, x.arguments) for x in jumps) or any(x.alarm for x in computes):
        return None
    # The kernel allocates nothing. It uses the memory that results got in the first step, which the program runs.
    if not set(_always_run(loop.body)).issuperset(x for x in computes if x.results):
        return None
    written = dict.fromkeys(x.buffer for compute in computes for x in (*ir.targets(compute), *dict(compute.results)))
    views = [x for statement in statements for x in ir.reads(statement) if isinstance(x, ir.View)]
    if any(x.buffer is not buffer and x.buffer.may_overlap(buffer) for x in views for buffer in written):
        return None
    if any(x.source.buffer in written for x in statements if isinstance(x, ir.Load)):
        return None
    try:
        return _Rows(facts, list(written)).stencil(computes, {view.buffer for view in views} | set(written))
    except _Unsuited:
        return None


def _always_run(block: ir.Block) -> Iterator[ir.Statement]:
    """Yield the statements of a block without loops that no branch can pass over."""
    for statement in block:
        yield statement
        if isinstance(statement, ir.Scope):
            yield from _always_run(statement.body)
        if ir.jumps_out(statement):
            return


class _Rows:
    def __init__(self, facts: Facts, written: list[ir.Buffer]) -> None:
        self._facts = facts
        self._shifts: dict[ir.Buffer, tuple[set[int], set[int]]] = {x: (set(), set()) for x in written}  # all, stored

    def _example(self, dim: Dim) -> int:
        if not self._facts.is_early(dim):
            raise _Unsuited
        return int(example_of(self._facts.shown(dim)))

    def _row_of(self, view: ir.View) -> int:
        """Guess a view's first row, for `_shift` to prove. A counter is taken to move along it, as in `x[..., k]`."""
        terms = view.offset.terms if isinstance(view.offset, Size) else (((), view.offset),)
        parts = [math.prod(map(Size.of, factors), start=scale) for factors, scale in terms]
        return self._example(sum(filter(self._facts.is_early, parts))) // self._example(
            self._layout(view.buffer).strides[0]
        )

    def stencil(self, computes: list[ir.Compute], buffers: set[ir.Buffer]) -> Stencil:
        sweeps = {}
        for compute in computes:
            if (nests := elementwise_nests(compute)) is None:
                raise _Unsuited
            sweeps[compute] = nests, [self._sweep(compute, group) for group in nests.groups]
        reach = max(abs(a - b) for touched, stored in self._shifts.values() for a in touched for b in stored)
        layouts = [self._layout(buffer) for buffer in self._shifts]
        rows = max((layout.shape[0] for layout in layouts), key=self._example)
        if reach > _WIDEST_REACH or not all(self._facts.is_at_least(rows, layout.shape[0]) for layout in layouts):
            raise _Unsuited
        known = [x.layout for x in buffers if x.layout and self._facts.is_early(volume(x.layout.shape))]
        total = sum(self._example(volume(layout.shape)) * layout.dtype.itemsize for layout in known)
        return Stencil(sweeps, reach, rows, max(1, total // self._example(rows)), list(self._shifts))

    def _layout(self, buffer: ir.Buffer) -> ir.View:
        layout = buffer.layout
        if (
            layout is None
            or not layout.shape
            or self._example(layout.strides[0]) < 1
            or not self._example(layout.shape[0])
        ):
            raise _Unsuited
        return layout

    def _sweep(self, compute: ir.Compute, group: list[tuple[ir.View, Node]]) -> Sweep:
        target, layout = group[0][0], self._layout(group[0][0].buffer)
        is_full = bool(target.shape) and target.strides[0] == layout.strides[0]
        example = self._row_of(target)
        from_end = self._example(layout.shape[0]) - example
        sweep = Sweep(
            group, layout.shape[0] - from_end if from_end < example else example, target.shape[0] if is_full else None
        )
        for view, root in group:
            self._shifts[view.buffer][1].add(self._shift(view, sweep))
            for source in (x for x in self._sources(root, compute) if x.buffer in self._shifts):
                self._shift(source, sweep)
        return sweep

    def _shift(self, view: ir.View, sweep: Sweep) -> int:
        """Give the distance from the sweep's row to the one row of a view that it touches there."""
        facts, layout = self._facts, self._layout(view.buffer)
        row, axes = layout.strides[0], list(zip(view.shape, view.strides, strict=True))
        if view.dtype != layout.dtype or (sweep.length is not None and axes.pop(0)[1] != row):
            raise _Unsuited
        shift = self._row_of(view) - self._example(sweep.first)
        low = high = view.offset - (sweep.first + shift) * row
        for length, stride in axes:
            is_forwards = self._example(stride) >= 0 and self._example(length) > 0
            if not facts.is_at_least(stride if is_forwards else stride * -1):
                raise _Unsuited
            low, high = (low, high + (length - 1) * stride) if is_forwards else (low + (length - 1) * stride, high)
        if not (facts.is_at_least(low) and facts.is_at_least(row, high + 1)):
            raise _Unsuited
        self._shifts[view.buffer][0].add(shift)
        return shift

    def _sources(self, root: Node, compute: ir.Compute) -> Iterator[ir.View]:
        """Yield the memory that an elementwise graph reads, as views that have the graph's own shape."""
        shape = tuple(map(self._facts.polynomial, root.shape))
        for length in shape:
            self._example(length)
        units = [tuple(Position(0, int(k == axis)) for k in range(root.ndim)) for axis in range(root.ndim)]
        pending, seen = [(root, tuple(units or [()]))], set()
        while pending:
            if (item := pending.pop()) in seen:
                continue
            seen.add(item)
            node, indices = item
            if isinstance(view := compute.operands.get(node), ir.View):
                offset = view.offset + sum(at.start * step for at, step in zip(indices[0], view.strides, strict=True))
                strides = (sum(at.lane * step for at, step in zip(x, view.strides, strict=True)) for x in indices)
                yield ir.View(view.buffer, offset, shape, tuple(strides)[: root.ndim], view.dtype)
            elif node.op in VIEWS and node.op is not LAY_OUT:
                writer: Any = _Polynomials(self._facts.polynomial)
                pending.append((node.args[0], tuple(operand_index(node, index, writer)[1] for index in indices)))
            else:
                pending += [(arg, tuple(broadcast_index(index, arg) for index in indices)) for arg in node.args]
