"""Small array computations as loops in the program itself, where a launch would cost more than the work.

Tiny arrays are written out element by element. Other lengths may be anything at run time, including zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from itertools import product
from typing import Any, NamedTuple, TypeAlias

from taut import graph
from taut.backend.access import MemoryWriter
from taut.backend.nests import (
    UNROLLED_LENGTH,
    Nests,
    Position,
    broadcast_index,
    is_taken_in_order,
    lane_strides,
    operand_index,
    reduction_strides,
    within,
)
from taut.backend.scalars import Parts, combine
from taut.codegen.accumulators import FloatSum, accumulator
from taut.codegen.function import Function
from taut.codegen.ir import I32, I64, Operand, Value, halves, minimum
from taut.graph import Dim, Node
from taut.graph.leaves import CONSTANT, IOTA, SIZE, WEAKEN
from taut.graph.movement import LAY_OUT, VIEWS
from taut.ir import program as ir
from taut.planner.kernel import SUM_RUN
from taut.planner.simplify import GATHER, KERNEL_REDUCTIONS, REQUIRE

Index: TypeAlias = tuple[Position, ...]
Body: TypeAlias = Callable[[Index], None]
_STRIDED_LANES = 4
_LONG, _CHAINS, _CHEAP = 64, 4, 4  # a reduction of this length and of at most so many operations has so many chains


class _Vector(NamedTuple):
    """How the innermost loop is being run."""

    lanes: int = 1
    mask: Value | None = None  # the lanes that are inside the array
    inside: Value | None = None  # and how many those are


class _Line(NamedTuple):
    """The elements along the axis that is vectorised."""

    start: Index
    axis: int
    length: Value


class InlineWriter:
    def __init__(self, writer: MemoryWriter, compute: ir.Compute, nests: Nests, fail: Callable[[Value], None]) -> None:
        """`fail` takes the statement's exit if a condition holds in any lane."""
        self._writer, self._f, self._nests, self._fail = writer, writer.f, nests, fail
        self._operands, self._targets = compute.operands, {leaf for leaf, _ in compute.writes}
        self._values: dict[tuple[Node, Any], Parts] = {}
        self._vector = _Vector()
        self._is_in_line = False  # of vectors. Its scalar remainder must add in the same order as they do

    def write(self) -> None:
        for length in self._nests.nonempty:
            self._fail(self._writer.size(length) < 1)
        for operand in self._operands.values():  # what the loops share must be computed outside them
            self._writer.prepare(operand)
        for node in self._nests.scalars:
            self._element(node, (Position(0),) * node.ndim)
        if self._nests.is_unrolled:
            stores = [
                (x, node, index) for group in self._nests.groups for x, node in group for index in _indices(node.dims)
            ]
            self._store([(x, index, self._element(node, index)) for x, node, index in stores])
            return
        for group in self._nests.groups:
            self._write_nest(group)

    def write_rows(self, group: Sequence[tuple[ir.View, Node]], rows: tuple[Value, Value] | None) -> None:
        """Write one nest, or the part of it between two indices of its first axis."""
        for operand in self._operands.values():
            self._writer.prepare(operand)
        self._write_nest(group, rows)

    def _write_nest(self, group: Sequence[tuple[ir.View, Node]], rows: tuple[Value, Value] | None = None) -> None:
        shape: Sequence[Dim] = group[0][1].shape

        def strides(lanes: tuple[int, ...]) -> list[Any]:
            index = tuple(Position(0, lane) for lane in lanes)
            stored: list[Any] = [
                sum(lane * stride for lane, stride in zip(lanes, x.strides, strict=True)) for x, _ in group
            ]
            stored = [None if x.dtype.kind == "c" else stride for stride, (x, _) in zip(stored, group, strict=True)]
            return stored + [s for _, node in group for s in lane_strides(node, index, self._operands)]

        def body(index: Index) -> None:
            index = (Position(rows[0] + index[0].start, index[0].lane), *index[1:]) if rows else index
            self._store([(view, index, self._element(node, index)) for view, node in group], is_exact)

        nodes = graph.topological([node for _, node in group])
        order = sorted(range(len(shape)), key=lambda k: -_magnitude(group[0][0].strides[k]))
        if not any(node.op is IOTA for node in nodes):
            shape = _merged(shape, [k for k in order if k or rows is None], strides)
        is_idempotent = self._targets.isdisjoint(nodes)
        # A load waits for any masked store whose vector covers it, and the next line's first load would.
        is_exact = not is_idempotent and sum(length != 1 for length in shape) > 1
        axis, cost = _cheapest(shape, strides)
        inner = min((self._reduction_axis(node)[1] for node in self._nests.reductions_in(group)), default=math.inf)
        axis = None if inner < cost else axis
        with self._outer_loops(shape, order, axis, rows and rows[1] - rows[0]) as line:
            if axis is None:
                body(line.start)
            else:
                lanes, can_mask = self._lanes(shape, axis, strides)
                lanes = min(lanes, 1 << (int(line.length.known or lanes) - 1).bit_length())
                self._whole_line(line, lanes, can_mask, body, is_idempotent)

    def _whole_line(self, line: _Line, lanes: int, can_mask: bool, body: Body, is_idempotent: bool) -> None:
        """Vectorise a line of any length with few masks, since only AVX-512 stores quickly through one."""
        length = line.length
        if length.known is not None and length.known % lanes == 0:
            self._along(line, 0, length, lanes, body)
        elif can_mask and self._f.target.vector_bytes == 64:
            self._along(line, 0, length, lanes, body, is_masked=True)
        elif is_idempotent and (length.known or 0) >= lanes:  # the last vector overlaps the one before it
            self._along(line, 0, length, lanes, body, last=length - lanes)
        else:
            self._along(line, 0, whole := length & -lanes, lanes, body)
            self._along(line, whole, length, lanes if can_mask else 1, body, is_masked=can_mask)

    @contextmanager
    def _outer_loops(
        self, shape: Sequence[Dim], order: Sequence[int], axis: int | None, rows: Value | None = None
    ) -> Iterator[_Line]:
        """Open a loop over every axis but the one to vectorise. `rows` shortens the first."""
        index = [Position(0)] * len(shape)
        lengths = [self._writer.size(length) if k or rows is None else rows for k, length in enumerate(shape)]
        with self._forgetting(), ExitStack() as loops:
            for k in order:
                if k != axis and lengths[k].known != 1:
                    index[k] = Position(loops.enter_context(self._f.count(0, lengths[k])))
            yield _Line(tuple(index), axis or 0, self._f.constant(1) if axis is None else lengths[axis])

    def _along(
        self,
        line: _Line,
        start: Operand,
        stop: Value,
        lanes: int,
        body: Body,
        is_masked: bool = False,
        last: Value | None = None,
    ) -> None:
        """Write the vector loop over a part of a line. A vector that would start after `last` moves back to it."""
        f = self._f
        with self._forgetting(), f.count(start, stop, lanes) as position:
            count = minimum(stop - position, lanes) if is_masked else None
            mask = None if count is None else f.vector(range(lanes), I32) < count.to(I32)
            self._vector, self._is_in_line = _Vector(lanes, mask, count), True
            at = Position(position if last is None else minimum(position, last), int(lanes > 1))
            body((*line.start[: line.axis], at, *line.start[line.axis + 1 :]))
        self._vector, self._is_in_line = _Vector(), False

    def _lanes(
        self, shape: Sequence[Dim], axis: int, strides: Callable[[tuple[int, ...]], list[Any]]
    ) -> tuple[int, bool]:
        """Give the lanes for a loop along this axis, and whether its last vector can be masked."""
        target = self._f.target
        if not all(stride in (-1, 0, 1) for stride in strides(_unit(len(shape), axis))):
            return _STRIDED_LANES, False
        lanes = max(2, target.vector_bytes // self._nests.widest)
        return lanes, target.vector_bytes == 64 or (target.vector_bytes == 32 and self._nests.narrowest >= 4)

    @contextmanager
    def _forgetting(self) -> Iterator[None]:
        values = dict(self._values)
        with self._writer.aside():
            yield
        self._values = values

    def _store(self, stores: Sequence[tuple[ir.View, Index, Parts]], is_exact: bool = False) -> None:
        """With `is_exact`, a vector that is partly inside the array is stored in pieces and not through its mask."""
        lanes, mask, count = self._vector
        for view, index, parts in stores:
            distance, stride = self._located(view, index)
            if is_exact and count is not None and stride == 1:
                self._writer.store_first(view, parts[0].splat(lanes), distance, count)
            else:
                self._writer.store(view, parts, distance, stride, lanes, mask)

    def _located(self, view: ir.View, index: Index) -> tuple[Value, Any]:
        """Give the distance of the first lane from the view's start, and from each lane to the next."""
        size, pairs = self._writer.size, list(zip(index, view.strides, strict=True))
        fixed = sum(at.start * stride for at, stride in pairs if type(at.start) is int)
        moving = [
            at.start * size(stride) if stride != 1 else at.start for at, stride in pairs if type(at.start) is not int
        ]
        return reduce(Value.__add__, moving, size(fixed)), sum(at.lane * stride for at, stride in pairs)

    def _element(self, node: Node, index: Index) -> Parts:
        key = node, tuple([(at.start if type(at.start) is int else at.start.text, at.lane) for at in index])
        if key not in self._values:
            self._values[key] = self._computed(node, index)
        return self._values[key]

    def _computed(self, node: Node, index: Index) -> Parts:
        f, writer = self._f, self._writer
        if node in self._operands:
            operand = self._operands[node]
            if isinstance(operand, Node):
                return writer.parts(operand)
            return writer.load(operand, *self._located(operand, index), self._vector.lanes, self._vector.mask)
        if node.op is SIZE:
            return (writer.size(node.attrs["size"]),)
        if node.op is IOTA:
            start, lane = index[0]
            first = f.constant(0).like(start)
            return (first + f.vector([k * lane for k in range(self._vector.lanes)], I64) if lane else first,)
        if node.op in KERNEL_REDUCTIONS:
            return (self._reduced(node, index),)
        if node.op is GATHER:
            source, *indices = node.args
            chosen = len(index) - (source.ndim - len(indices))
            picked = [self._element(x, broadcast_index(index[:chosen], x))[0].to(I64) for x in indices]
            return self._element(source, (*map(Position, picked), *index[chosen:]))
        if not node.op.elementwise and node.op is not CONSTANT:
            position, inner = (0, index) if node.op in (LAY_OUT, WEAKEN) else operand_index(node, index, writer)
            return self._element(node.args[position], inner)
        operands = [self._element(arg, broadcast_index(index, arg)) for arg in node.args]
        if node.op is REQUIRE:
            broken = ~operands[1][0]
            self._fail(broken if self._vector.mask is None else broken & self._vector.mask)
            return operands[0]
        return combine(node, operands, f)

    def _reduction_axis(self, node: Node) -> tuple[int | None, float]:
        """Choose the reduced axis to vectorise, and give what that costs."""
        shape = [node.args[0].shape[axis] for axis in node.attrs["axes"]]
        axis, cost = _cheapest(shape, partial(reduction_strides, node, operands=self._operands), 12)
        is_ordered = node.op.name == "prod" or (node.op.name.startswith("arg") and len(shape) > 1)
        return (None, math.inf) if is_ordered or is_taken_in_order(node, self._operands) else (axis, cost)

    def _reduced(self, node: Node, index: Index) -> Value:
        (operand,), name, f = node.args, node.op.name, self._f
        shape = [operand.shape[axis] for axis in node.attrs["axes"]]
        is_tiny = all(type(n) is int for n in shape) and 0 < math.prod(shape) <= UNROLLED_LENGTH
        axis = None if is_tiny or self._is_in_line else self._reduction_axis(node)[0]
        lanes, can_mask = max(self._vector.lanes, self._writer.lanes), False
        if axis is not None:
            lanes, can_mask = self._lanes(shape, axis, partial(reduction_strides, node, operands=self._operands))
        total = _Total(f, node, lanes, folds=not is_tiny)

        def add(total: _Total, reduced: Index) -> None:
            (value,) = self._element(operand, within(node, index, reduced))
            if axis is not None and (self._vector.mask is not None or self._vector.lanes == 1):
                inside = f.constant(1) if self._vector.inside is None else self._vector.inside
                value = (f.vector(range(lanes), I32) < inside.to(I32) + _hidden_zero(f)).select(
                    value, total.state.neutral
                )
            positions = self._computed(Node(IOTA, (), {}, (1,), node.dtype), reduced[:1]) if name[:3] == "arg" else ()
            total.add(value, *positions)

        if is_tiny:
            for reduced in _indices(shape):
                add(total, reduced)
            return total.state.state[0] if name in ("sum", "prod") else total.state.total()
        with self._outer_loops(shape, range(len(shape)), axis) as line:
            if axis is None:
                add(total, line.start)
            elif not can_mask:
                self._whole_line(line, lanes, False, partial(add, total), is_idempotent=False)
            else:
                start = self._head(node, line, total, add) if self._may_be_long(node, shape[axis]) else 0
                self._along(line, start, line.length, lanes, partial(add, total), is_masked=True)
        return total.state.total([] if axis is None else [halves] * (lanes.bit_length() - 1))

    def _may_be_long(self, reduction: Node, length: Dim) -> bool:
        is_cheap = sum(bool(x.args) and x.op not in VIEWS for x in graph.topological(reduction.args)) <= _CHEAP
        return is_cheap and reduction.op.name[:3] != "arg" and not (type(length) is int and length < _LONG)

    def _head(self, reduction: Node, line: _Line, total: _Total, add: Callable[[_Total, Index], None]) -> Value:
        """Reduce most of a long line in several vectors, so that no addition waits for the last, and say how much."""
        f, lanes = self._f, total.state.lanes * _CHAINS
        stop = (line.length >= _LONG).select(line.length & -lanes, 0)
        with self._forgetting(), f.when(stop > 0):
            wide = _Total(f, reduction, lanes, folds=True)
            self._along(line, 0, stop, lanes, partial(add, wide))
            total.add(wide.state.total([halves] * (_CHAINS.bit_length() - 1)))
        return stop


class _Total:
    """A reduction's state. A float sum folds after each run of additions."""

    def __init__(self, f: Function, reduction: Node, lanes: int, folds: bool) -> None:
        self.state = accumulator(f, reduction.op.name, [reduction.args[0].dtype, reduction.dtype], lanes)
        self._f, self._countdown = f, f.variable(f.constant(SUM_RUN)) if folds else None

    def add(self, value: Value, *positions: Value) -> None:
        self.state.add(value.splat(self.state.lanes), *positions)
        if isinstance(self.state, FloatSum) and (countdown := self._countdown) is not None:
            countdown.set(countdown.value - 1)
            with self._f.when(countdown.value.eq(0), rare=True):
                countdown.set(SUM_RUN)
                self.state.fold()


def _hidden_zero(f: Function) -> Value:
    """A zero that LLVM cannot see. Version 22 aborts on some sums across vectors whose last lanes are constant."""
    text = 'call i32 asm "", "=r,0"(i32 0) nounwind willreturn memory(none)'
    return f.pure(text, I32, 1) if f.target.is_x86 else f.constant(0, I32)


def _indices(shape: Sequence[Any]) -> Iterator[Index]:
    return product(*([Position(k) for k in range(length)] for length in shape))


def _unit(rank: int, axis: int) -> tuple[int, ...]:
    return tuple(int(k == axis) for k in range(rank))


def _magnitude(stride: Dim) -> float:
    return abs(stride) if isinstance(stride, int) else math.inf


def _merged(shape: Sequence[Dim], order: Sequence[int], strides: Callable[[tuple[int, ...]], list[Any]]) -> list[Dim]:
    """Lengthen the innermost axis to run on through the axes around it, while every access to memory runs on too."""
    lengths, axes = list(shape), [axis for axis in order if shape[axis] != 1]
    for outer in reversed(axes[:-1]):
        if type(length := lengths[axes[-1]]) is not int:
            break
        to_next_line = tuple(1 if k == outer else -length if k == axes[-1] else 0 for k in range(len(shape)))
        if any(stride is None or stride != 0 for stride in strides(to_next_line)):
            break
        lengths[axes[-1]], lengths[outer] = length * lengths[outer], 1
    return lengths


def _cheapest(
    shape: Sequence[Dim], strides: Callable[[tuple[int, ...]], list[Any]], finishing: int = 0
) -> tuple[int | None, float]:
    """Choose the axis that is cheapest to vectorise, and estimate the instructions for each element."""

    def cost(axis: int) -> float:
        length = min(_magnitude(shape[axis]), 64)
        moving = sum(
            1 if stride in (0, 1) else 2 if stride == -1 else 12 for stride in strides(_unit(len(shape), axis))
        )
        return ((moving + 2) * math.ceil(length / 8) + finishing) / length

    axes = [axis for axis in reversed(range(len(shape))) if _magnitude(shape[axis]) > 1]
    return (best := min(axes, key=cost), cost(best)) if axes else (None, math.inf)
