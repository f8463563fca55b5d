"""Makers of the two kinds of operation that this package adds to the graph's primitives."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from taut.dtypes import DType, fits_kernels
from taut.graph import Node, Operation, Shape


def _infer_by(definition: Callable[..., Node], *operands: Node, **attrs: Any) -> tuple[Shape, DType]:
    result = definition(*operands, **attrs)
    return result.shape, result.dtype


def expand_in_kernels(definition: Callable[..., Node], *operands: Node, **attrs: Any) -> Any:
    """Where no kernel could compute the parts, one library call is better than one for each."""
    return definition(*operands, **attrs) if all(fits_kernels(x.dtype) for x in operands) else NotImplemented


def composite(name: str, definition: Callable[..., Node], reference: Callable[..., Any]) -> Operation:
    """An elementwise operation that keeps its name in formulas and messages, and fuses as its definition."""
    infer, expand = partial(_infer_by, definition), partial(expand_in_kernels, definition)
    return Operation(name, infer, reference, expand, elementwise=True)


@cache
def sampled_dtype(function: Callable[..., Any], rank: int, *dtypes: DType, length: int = 1) -> DType:
    """The dtype that a NumPy function gives for operands of these dtypes, found by calling it on tiny arrays."""
    return np.asarray(function(*(np.ones((length,) * rank, dtype) for dtype in dtypes))).dtype


def _infer_sampled(
    function: Callable[..., Any], shape: Callable[..., Shape], rank: int, *operands: Node, **attrs: Any
) -> tuple[Shape, DType]:
    return shape(*operands, **attrs), sampled_dtype(function, rank, *(x.dtype for x in operands))


def library(function: Callable[..., Any], shape: Callable[..., Shape], rank: int = 1) -> Operation:
    """A call of a NumPy function, whose dtype depends only on those of its operands. They need at least this rank."""
    return Operation(function.__name__, partial(_infer_sampled, function, shape, rank), function)


def last_two_axes(node: Node) -> tuple[int, ...]:
    return node.args[0].ndim - 2, node.args[0].ndim - 1


def of_each_matrix(function: Callable[..., Any], shape: Callable[..., Shape]) -> Operation:
    return replace(library(function, shape, rank=2), spans=last_two_axes)


def same_shape(x: Node, *_: Node, **__: Any) -> Shape:
    return x.shape


def same_schema(x: Node, *_: Node, **__: Any) -> tuple[Shape, DType]:
    return x.shape, x.dtype


def over_axes(function: Callable[..., Any], x: Any, *rest: Any, axes: tuple[int, ...], **options: Any) -> Any:
    """The reference of a reduction, whose node has `axes` where NumPy's function takes `axis`."""
    axis = None if len(axes) == np.ndim(x) else axes[0] if len(axes) == 1 else axes
    return function(x, *rest, axis=axis, **options)
