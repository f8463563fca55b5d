"""Reductions across blocks. Kernels reduce each block, and the results are merged in order, floats in float64."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import FLOAT32, FLOAT64, INT64, Array, DType, fits_kernels, is_float
from taut.graph import Node, Operation, Region, apply, astype
from taut.graph.movement import RESHAPE
from taut.graph.regions import FIRST, whole
from taut.outofcore.quantiles import DIGIT_COUNTS
from taut.outofcore.regions import overlap, shape_of, view_of
from taut.outofcore.rules import Need, derive
from taut.outofcore.targets import Target
from taut.runtime.moments import Moments

State = Sequence[Array]

_MERGES: dict[str, np.ufunc] = {
    "sum": np.add,
    "mean": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "any": np.logical_or,
    "all": np.logical_and,
}
VARIANCES = ("var", "std", "nanvar", "nanstd")


def _wide(dtype: DType) -> DType:
    """The dtype in which totals over many blocks are kept."""
    return np.result_type(dtype, FLOAT64) if dtype.kind in "fc" else FLOAT64 if is_float(dtype) else dtype


def _at_least_single(x: Node) -> Node:
    return astype(x, FLOAT32) if is_float(x.dtype) and x.dtype.itemsize < 4 else x


class Fold(Target, ABC):
    """The state is some arrays with the operand's axes, of length 1 where they are reduced."""

    dtypes: tuple[DType, ...]

    def __init__(self, node: Node) -> None:
        self.node, self.operands, self.shape, self.axes = node, node.args, node.args[0].dims, node.attrs["axes"]
        self._state: list[Array] = []

    def _kept(self, region: Region) -> Region:
        return tuple(FIRST if axis in self.axes else positions for axis, positions in enumerate(region))

    def _count(self, shape: Sequence[int]) -> int:
        return math.prod(shape[axis] for axis in self.axes)

    def _reduce(self, name: str, x: Node, dtype: DType | None = None) -> Node:
        return graph.reduce(name, x, self.axes, keepdims=True, dtype=dtype)

    def _as_floats(self, x: Node) -> Node:
        """The operand in the dtype that a mean is taken in."""
        x = astype(x, self.node.attrs.get("dtype", x.dtype))
        return astype(x, FLOAT64) if x.dtype.kind in "biu" else _at_least_single(x)

    def needs_for(self, element: Region, region: Region) -> list[Need]:
        pairs = zip(self.needs(region), derive(self.node, element).needs, strict=True)
        return [(operand, overlap(in_block, used)) for (operand, in_block), (_, used) in pairs]

    @property
    def held_bytes(self) -> int:
        # The state, and about as much again while it becomes the value.
        return 2 * math.prod(self.node.dims) * sum(dtype.itemsize for dtype in self.dtypes)

    def accept(self, region: Region, results: State) -> None:
        if not self._state:
            self._state = [np.empty(shape_of(self._kept(whole(self.shape))), dtype) for dtype in self.dtypes]
        views = [view_of(array, self._kept(region)) for array in self._state]
        with np.errstate(all="ignore"):
            state = self._state_of(region, results)
            if any(region[axis].start for axis in self.axes):
                state = self._merged(views, state)
            for view, values in zip(views, state, strict=True):
                view[...] = values

    def finish(self) -> Array:
        state, self._state = self._state, []
        with np.errstate(all="ignore"):
            return np.asarray(self._value(state)).astype(self.node.dtype).reshape(self.node.dims)

    def _state_of(self, region: Region, results: State) -> State:
        return results

    @abstractmethod
    def _merged(self, old: State, new: State) -> State: ...

    def _value(self, state: State) -> Any:
        return state[0]


class _Simple(Fold):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._name = node.op.name
        self.dtypes = (_wide(node.dtype) if self._name in ("sum", "mean", "prod") else node.dtype,)

    def results(self, parts: list[Node]) -> list[Node]:
        if self._name == "mean":
            return [self._reduce("sum", self._as_floats(parts[0]))]
        if self._name in ("sum", "prod") and is_float(self.node.dtype):
            return [self._reduce(self._name, _at_least_single(astype(parts[0], self.node.dtype)))]
        return [self._reduce(self._name, parts[0], self.node.attrs.get("dtype"))]

    def _merged(self, old: State, new: State) -> State:
        return [_MERGES[self._name](old[0], new[0])]

    def _value(self, state: State) -> Any:
        return state[0] / self._count(self.shape) if self._name == "mean" else state[0]


class _Variance(Fold):
    """The state is `Moments`."""

    dtypes = (FLOAT64,) * 3

    def results(self, parts: list[Node]) -> list[Node]:
        x, counts = self._as_floats(parts[0]), []
        if self.node.op.name.startswith("nan"):
            present = apply("equal", x, x)
            counts = [self._reduce("sum", present)]
            total = self._reduce("sum", graph.where(present, x, 0))
            centre = astype(apply("divide", total, apply("maximum", counts[0], 1)), x.dtype)
            distance = graph.where(present, apply("subtract", x, centre), 0)
        else:
            centre = apply("divide", self._reduce("sum", x), self._count(x.dims))
            distance = apply("subtract", x, centre)
        # The distances' sum is what rounding took from the centre, which matters where the mean dwarfs the spread.
        return [centre, self._reduce("sum", distance), self._reduce("sum", apply("square", distance)), *counts]

    def _state_of(self, region: Region, results: State) -> State:
        centre, total, squares, *counts = (values.astype(FLOAT64) for values in results)
        count = counts[0] if counts else np.array(self._count(shape_of(region)), FLOAT64)
        return Moments.about(centre, count, total, squares)

    def _merged(self, old: State, new: State) -> State:
        return Moments(*old).merge(Moments(*new))

    def _value(self, state: State) -> Any:
        freedom = np.maximum(state[0] - self.node.attrs.get("ddof", 0), 0)
        if self.node.op.name.startswith("nan"):
            freedom = np.where(freedom > 0, freedom, np.nan)
        return np.sqrt(state[2] / freedom) if self.node.op.name.endswith("std") else state[2] / freedom


class _Position(Fold):
    """argmin and argmax. One over all the values is taken on the operand's own axes, to share its siblings' pass."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        if (x := node.args[0]).ndim == 1:
            while x.op is RESHAPE and x.args[0].ndim:
                x = x.args[0]
            self.operands, self.shape, self.axes = (x,), x.dims, tuple(range(x.ndim))
        self.dtypes = INT64, x.dtype

    def results(self, parts: list[Node]) -> list[Node]:
        name, axis = self.node.op.name, self.axes[0] if len(self.axes) == 1 else None
        return [graph.reduce(name, parts[0], axis, keepdims=True), self._reduce(name.removeprefix("arg"), parts[0])]

    def _state_of(self, region: Region, results: State) -> State:
        spans = [region[axis] for axis in self.axes]
        inside = np.unravel_index(results[0].ravel(), [len(span) for span in spans])
        index = [at + span.start for at, span in zip(inside, spans, strict=True)]
        flat = np.ravel_multi_index(index, [self.shape[axis] for axis in self.axes])
        return np.reshape(flat, results[0].shape), results[1]

    def _merged(self, old: State, new: State) -> State:
        was_nan, is_nan = old[1] != old[1], new[1] != new[1]
        beats = new[1] > old[1] if self.node.op.name == "argmax" else new[1] < old[1]
        ties = (new[1] == old[1]) | (was_nan & is_nan)
        wins = np.where(ties, new[0] < old[0], beats | is_nan)
        return np.where(wins, new[0], old[0]), np.where(wins, new[1], old[1])


class _Product(Fold):
    """A product of matrices or vectors whose inner axis is cut, such as `x.T @ x`."""

    def __init__(self, node: Node) -> None:
        self.node, self.operands, self.axes, self._state = node, node.args, (0,), []
        self.shape, self.dtypes = node.args[0].dims[-1:], (_wide(node.dtype),)

    def _kept(self, region: Region) -> Region:
        return whole(self.node.dims)

    def needs(self, region: Region) -> list[Need]:
        left, right = self.operands
        return [(left, (*whole(left.dims[:-1]), *region)), (right, (*region, *whole(right.dims[1:])))]

    def results(self, parts: list[Node]) -> list[Node]:
        return [graph.rebuild(self.node, [_at_least_single(part) for part in parts])]

    def _merged(self, old: State, new: State) -> State:
        return [old[0] + new[0]]


class _Digits(Fold):
    """The counts of one pass of a radix selection."""

    dtypes = (INT64,)

    def __init__(self, node: Node) -> None:
        self.node, self.operands, self.axes, self._state = node, node.args, node.attrs["over"], []
        self.shape = node.args[0].dims

    def _kept(self, region: Region) -> Region:
        return (*super()._kept(region), *whole(self.node.dims[-2:]))

    def needs(self, region: Region) -> list[Need]:
        return [(self.operands[0], region), *((known, self._kept(region)[:-1]) for known in self.operands[1:])]

    def results(self, parts: list[Node]) -> list[Node]:
        return [graph.rebuild(self.node, parts)]

    def _merged(self, old: State, new: State) -> State:
        return [old[0] + new[0]]


def fold_for(node: Node) -> Fold | None:
    """The target that computes this node from blocks that do not span its axes, if there is one."""
    x, name = node.args[0], node.op.name
    if type(node.op) is not Operation or 0 in x.dims or not (fits_kernels(x.dtype) or x.dtype.kind == "c"):
        return None
    if node.op is DIGIT_COUNTS:
        return _Digits(node)
    if name == "matmul":
        return _Product(node) if node.args[1].ndim <= 2 and 0 not in node.dims else None
    if name in ("argmin", "argmax"):
        return _Position(node) if x.dtype.kind != "c" else None
    if name in VARIANCES:
        return _Variance(node) if x.dtype.kind != "c" and is_float(node.dtype) else None
    return _Simple(node) if name in _MERGES and (name != "mean" or node.dtype.kind not in "biu") else None
