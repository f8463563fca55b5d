"""`np.fft`. The transforms are library calls, and the shifts fuse."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from taut.dtypes import DType
from taut.errors import SchemaError
from taut.functions.joins import roll
from taut.functions.operands import Unsupported, fixed, tensor
from taut.functions.operations import sampled_dtype
from taut.graph import Dim, Node, Operand, Operation, Shape
from taut.graph.movement import normalize_axes, normalize_axis

__all__ = [
    "fft", "fft2", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift", "ihfft", "irfft", "irfft2",
    "irfftn", "rfft", "rfft2", "rfftn",
]  # fmt: skip

_TO_HALF, _FROM_HALF = ("rfft", "ihfft"), ("irfft", "hfft")


def _length(name: str, have: Dim, asked: int | None) -> Dim:
    """The length of the last transformed axis. A real signal's spectrum is symmetric, so only half is kept."""
    points = asked if asked is not None else 2 * (have - 1) if name.startswith(_FROM_HALF) else have
    if isinstance(points, int) and points < 1:
        raise SchemaError(f"error in {name}: a transform cannot have {points} points")
    return points // 2 + 1 if name.startswith(_TO_HALF) else points


def _infer(name: str, x: Node, lengths: Sequence[int | None], axes: Sequence[int], norm: Any) -> tuple[Shape, DType]:
    if norm not in (None, "backward", "ortho", "forward"):
        raise SchemaError(f"error in {name}: norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    shape = list(x.shape)
    for axis, asked in zip(axes, lengths, strict=True):
        shape[axis] = _length(name if axis == axes[-1] else "fft", shape[axis], asked)
    return tuple(shape), sampled_dtype(getattr(np.fft, name), len(axes), x.dtype, length=2)


def _transformed(name: str, x: Any, lengths: Any, axes: Any, norm: Any) -> Any:
    if name.endswith("n"):
        return getattr(np.fft, name)(x, None if None in lengths else lengths, axes, norm)
    return getattr(np.fft, name)(x, lengths[0], axes[0], norm)


def _axes(node: Node) -> tuple[int, ...]:
    return tuple(node.attrs["axes"])


def _transform(name: str) -> Operation:
    return Operation(name, partial(_infer, name), partial(_transformed, name), can_fail=False, spans=_axes)


def _along_one(operation: Operation) -> Callable[..., Node]:
    def definition(a: Operand, n: int | None = None, axis: int = -1, norm: str | None = None) -> Node:
        x, points = tensor(a), None if n is None else operator.index(n)
        return operation(x, lengths=(points,), axes=(normalize_axis(operation.name, axis, x.ndim),), norm=norm)

    return definition


def _along_several(operation: Operation, default_axes: tuple[int, ...] | None) -> Callable[..., Node]:
    def definition(a: Operand, s: Any = None, axes: Any = default_axes, norm: str | None = None) -> Node:
        x = tensor(a)
        listed = range(x.ndim) if axes is None else axes
        positions = tuple(normalize_axis(operation.name, axis, x.ndim) for axis in listed)
        lengths = (None,) * len(positions) if s is None else tuple(map(operator.index, s))
        if (s is not None and axes is None) or -1 in lengths or not 0 < len(set(positions)) == len(lengths):
            raise Unsupported(f"{operation.name} is defined for distinct axes, with a length for each or for none")
        return operation(x, lengths=lengths, axes=positions, norm=norm)

    return definition


ALONG_ONE = {name: _transform(name) for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")}
fft, ifft, rfft, irfft, hfft, ihfft = map(_along_one, ALONG_ONE.values())
MULTIDIMENSIONAL = [_transform(name) for name in ("fftn", "ifftn", "rfftn", "irfftn")]
fftn, ifftn, rfftn, irfftn = (_along_several(operation, None) for operation in MULTIDIMENSIONAL)
fft2, ifft2, rfft2, irfft2 = (_along_several(operation, (-2, -1)) for operation in MULTIDIMENSIONAL)


def by_axes(node: Node, x: Node, lengths: Any, axes: Any, norm: Any) -> Node:
    """A transform of several axes as one for each axis, in NumPy's order."""
    name, steps = node.op.name.removesuffix("n"), list(zip(lengths, axes, strict=True))
    others = "ifft" if name.startswith("i") else "fft"
    passes = [*((others, *step) for step in steps[:-1]), (name, *steps[-1])]
    for kind, length, axis in passes if name == "irfft" else reversed(passes):
        x = ALONG_ONE[kind](x, lengths=(length,), axes=(axis,), norm=norm)
    return x


def _shifted(direction: int, x: Operand, axes: Any = None) -> Node:
    node = tensor(x)
    listed = normalize_axes("fftshift", axes, node.ndim)
    return roll(node, [direction * (fixed(node.shape[k], "fftshift") // 2) for k in listed], listed)


def fftshift(x: Operand, axes: Any = None) -> Node:
    return _shifted(1, x, axes)


def ifftshift(x: Operand, axes: Any = None) -> Node:
    return _shifted(-1, x, axes)
