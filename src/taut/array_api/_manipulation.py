"""The standard's functions that rearrange, join and index arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from taut.array_api._adapt import ArrayLike, Axes, lazy, results_of
from taut.errors import SchemaError
from taut.graph import sizes
from taut.tensors import Expr

__all__ = [
    "broadcast_arrays", "broadcast_shapes", "broadcast_to", "concat", "concatenate", "expand_dims", "flip",
    "matrix_transpose", "moveaxis", "pad", "permute_dims", "repeat", "reshape", "roll", "squeeze", "stack", "take",
    "take_along_axis", "tile", "transpose", "unstack",
]  # fmt: skip


def broadcast_arrays(*arrays: ArrayLike) -> tuple[Expr, ...]:
    return tuple(results_of(np.broadcast_arrays, *arrays))


def broadcast_shapes(*shapes: tuple[Any, ...]) -> tuple[Any, ...]:
    return sizes.broadcast_shapes("broadcast_shapes", (), *map(tuple, shapes))


def broadcast_to(x: ArrayLike, /, shape: Any) -> Expr:
    return lazy(np.broadcast_to, x, shape)


def concat(arrays: Sequence[ArrayLike], /, *, axis: int | None = 0) -> Expr:
    return lazy(np.concatenate, arrays, axis)


concatenate = concat


def stack(arrays: Sequence[ArrayLike], /, *, axis: int = 0) -> Expr:
    return lazy(np.stack, arrays, axis)


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Expr, ...]:
    return tuple(results_of(np.unstack, x, axis=axis))


def expand_dims(x: ArrayLike, /, axis: int | tuple[int, ...] = 0) -> Expr:
    return lazy(np.expand_dims, x, axis)


def squeeze(x: ArrayLike, /, axis: Axes = None) -> Expr:
    return lazy(np.squeeze, x, axis)


def flip(x: ArrayLike, /, *, axis: Axes = None) -> Expr:
    return lazy(np.flip, x, axis)


def moveaxis(x: ArrayLike, source: int | tuple[int, ...], destination: int | tuple[int, ...], /) -> Expr:
    return lazy(np.moveaxis, x, source, destination)


def permute_dims(x: ArrayLike, /, axes: Sequence[int] | None = None) -> Expr:
    return lazy(np.transpose, x, axes)


transpose = permute_dims


def matrix_transpose(x: ArrayLike, /) -> Expr:
    return lazy(np.matrix_transpose, x)


def reshape(x: ArrayLike, /, shape: Any, *, copy: bool | None = None) -> Expr:
    """`copy` says whether writes to the result and to `x` stay apart. No values are copied either way."""
    result = lazy(np.reshape, x, shape)
    if copy is False and isinstance(x, Expr) and result._alias is None:
        raise SchemaError(f"error in reshape: copy=False, but no view of this {x.schema} has the shape {shape}")
    return result.copy() if copy else result


def repeat(x: ArrayLike, repeats: ArrayLike, /, *, axis: int | None = None) -> Expr:
    if getattr(repeats, "dtype", None) == np.uint64:
        repeats = repeats.astype(np.int64)  # NumPy refuses this cast
    return lazy(np.repeat, x, repeats, axis)


def tile(x: ArrayLike, repetitions: tuple[int, ...], /) -> Expr:
    return lazy(np.tile, x, repetitions)


def roll(x: ArrayLike, /, shift: int | tuple[int, ...], *, axis: Axes = None) -> Expr:
    return lazy(np.roll, x, shift, axis)


def pad(x: ArrayLike, pad_width: Any, mode: str = "constant", **options: Any) -> Expr:
    """Pad an array, as `numpy.pad` does."""
    return lazy(np.pad, x, pad_width, mode, **options)


def take(x: ArrayLike, indices: ArrayLike, /, *, axis: int | None = None) -> Expr:
    return lazy(np.take, x, indices, axis)


def take_along_axis(x: ArrayLike, indices: ArrayLike, /, *, axis: int = -1) -> Expr:
    return lazy(np.take_along_axis, x, indices, axis)
