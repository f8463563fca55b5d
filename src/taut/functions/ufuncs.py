"""Calls of ufuncs and of their methods, and ndarray's operators."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import as_dtype
from taut.errors import DTypeError, SchemaError
from taut.functions import products
from taut.functions.arithmetic import absolute, add, divide, subtract
from taut.functions.elsewhere import exported
from taut.functions.folds import accumulate, fold
from taut.functions.operands import Unsupported, check_cast, operand, stored_as, stretched, tensor
from taut.functions.special import SPECIAL
from taut.graph import Node, Operand, apply
from taut.graph.algebra import Real, like, on_nodes, where
from taut.graph.elementwise import kind_of
from taut.graph.leaves import CONSTANT


def _divmod(x: Node, y: Node) -> tuple[Node, Node]:
    return apply("floor_divide", x, y), apply("remainder", x, y)


def _modf(x: Node) -> tuple[Node, Node]:
    x = graph.astype(x, np.modf.resolve_dtypes((x.dtype, None, None))[0])
    whole = apply("trunc", x)
    return apply("copysign", graph.where(apply("isinf", x), 0, subtract(x, whole)), x), whole


def expit(x: Node) -> Node:
    return divide(1, add(1, apply("exp", apply("negative", x))))


def _entropy(x: Real) -> Real:
    return where(x < 0, -math.inf, where(x == 0, 0, -x * np.log(x)))


def _relative_entropy(x: Real, y: Real) -> Real:
    """Near a ratio of 1 the logarithm takes the difference, and where the ratio leaves the range it takes each."""
    ratio = x / y
    far = where((ratio > np.finfo(x.dtype).tiny) & (ratio < math.inf), np.log(ratio), np.log(x) - np.log(y))
    inside = x * where((ratio > 0.5) & (ratio < 2), np.log1p((x - y) / y), far)
    edge = where((x == 0) & (y >= 0), like(x, 0), math.inf)
    return where(np.isnan(x) | np.isnan(y), math.nan, where((x > 0) & (y > 0), inside, edge))


_COMPOSED: dict[np.ufunc, Callable[..., Any]] = {
    np.divmod: _divmod,
    np.modf: _modf,
    np.matmul: products.matmul,
    np.vecdot: products.vecdot,
    np.matvec: products.matvec,
    np.vecmat: products.vecmat,
}
_SCIPY: dict[str, Callable[..., Node]] = {
    **SPECIAL,
    "psi": SPECIAL["digamma"],
    "erf": partial(apply, "erf"),
    "erfc": partial(apply, "erfc"),
    "expit": expit,
    "log_expit": on_nodes(lambda x: -np.logaddexp(0, -x)),
    "entr": on_nodes(_entropy),
    "rel_entr": on_nodes(_relative_entropy),
    **{name: partial(apply, name) for name in ("expm1", "log1p", "exp2", "cbrt")},
}


def _call_foreign(ufunc: np.ufunc, operands: list[Node]) -> Node:
    """Other libraries' ufuncs may have side effects, so only SciPy's special functions join the graph."""
    name = ufunc.__name__
    if exported("scipy.special", name) is not ufunc or ufunc.nout != 1 or ufunc.signature:
        raise Unsupported(f"the ufunc {name} is not NumPy's")
    call = apply(ufunc, *operands)
    if name not in _SCIPY or call.dtype.kind != "f":
        return call
    return _SCIPY[name](*(graph.astype(x, call.dtype) for x in operands))


def _in_loop(ufunc: np.ufunc, operands: list[Node], dtype: Any, casting: Any) -> list[Node]:
    """The operands in the dtypes of the loop that `dtype=` selects."""
    results = (None if dtype is None else as_dtype(dtype, ufunc.__name__),) * ufunc.nout
    kinds = (*map(kind_of, operands), *(None,) * ufunc.nout)
    try:
        loop = ufunc.resolve_dtypes(kinds, signature=(*(None,) * ufunc.nin, *results), casting=casting)
    except TypeError as error:
        raise DTypeError(f"error in {ufunc.__name__}: {error}") from error
    return [stored_as(x, target) for x, target in zip(operands, loop, strict=False)]


def _call(ufunc: np.ufunc, *operands: Operand, dtype: Any = None, casting: Any = "same_kind", **options: Any) -> Any:
    if len(operands) != ufunc.nin or (options and (ufunc is not np.vecdot or set(options) != {"axis"})):
        raise Unsupported(f"{ufunc.__name__} was called with {', '.join(options) or 'an output'}")
    nodes = [operand(x) for x in operands]
    if dtype is not None or casting != "same_kind":
        nodes = _in_loop(ufunc, nodes, dtype, casting)
    if ufunc in _COMPOSED:
        return _COMPOSED[ufunc](*nodes, **options)
    if getattr(np, ufunc.__name__, None) is not ufunc:
        return _call_foreign(ufunc, nodes)
    if ufunc.nout != 1:
        raise Unsupported(f"{ufunc.__name__} has several results")
    return apply(ufunc, *nodes)


# It does in newer releases of NumPy.
_OUTER_KEEPS_SCALARS_WEAK = np.multiply.outer(2, np.ones(1, np.float32)).dtype == np.float32


def _outer(ufunc: np.ufunc, x: Operand, y: Operand, **options: Any) -> Any:
    if ufunc.signature or ufunc.nin != 2:
        raise Unsupported(f"{ufunc.__name__} has no outer product")
    if _OUTER_KEEPS_SCALARS_WEAK and (graph.as_node(x).weak or graph.as_node(y).weak):
        return _call(ufunc, x, y, **options)
    right = tensor(y)
    return _call(ufunc, graph.index(tensor(x), (..., *(None,) * right.ndim)), right, **options)


def _reduce(ufunc: np.ufunc, x: Operand, axis: Any = 0, dtype: Any = None, **options: Any) -> Node:
    return fold(ufunc, x, axis, dtype, **options)


_METHODS: dict[str, Callable[..., Any]] = {
    "__call__": _call,
    "outer": _outer,
    "reduce": _reduce,
    "accumulate": accumulate,
}


def call_ufunc(ufunc: np.ufunc, method: str, *operands: Operand, **options: Any) -> Any:
    """What `__array_ufunc__` is asked for: a node, or a tuple of them."""
    if method not in _METHODS:
        raise Unsupported(f"{ufunc.__name__}.{method} has no definition")
    return _METHODS[method](ufunc, *operands, **options)


def result_into(operation: str, result: Node, target: Node, casting: Any = "same_kind") -> Node:
    """What `target` holds after a ufunc has written `result` to it, as `out=` and `+=` do."""
    check_cast(operation, result.dtype, target.dtype, casting)
    shape = graph.sizes.broadcast_shapes(operation, result.shape, target.shape)
    pairs = zip(target.shape, shape, strict=False)
    if len(shape) > target.ndim or not all(a == b or graph.sizes.may_stretch(a, b) for a, b in pairs):
        raise SchemaError(f"error in {operation}: {result.describe()} does not fit into {target.describe()}")
    return stretched(graph.astype(result, target.dtype), target.shape)


def truncate_div(x: Operand, y: Operand) -> Node:
    """The quotient rounded towards zero, as in C. It pairs with `fmod`."""
    left, right = operand(x), operand(y)
    if graph.result_dtype(left, right, operation="truncate_div").kind not in "biu":
        return apply("trunc", divide(left, right))
    return apply("floor_divide", subtract(left, apply("fmod", left, right)), right)


_POWER_SHORTCUTS = {(int, 2): "square", (int, -1): "reciprocal", (float, 0.5): "sqrt"}


def _power(x: Operand, y: Operand) -> Node:
    """An array's `**` calls another ufunc for three exponents, which shows in dtypes and in signed zeros."""
    base, exponent = operand(x), operand(y)
    if exponent.op is CONSTANT and exponent.weak and base.ndim:
        value = exponent.attrs["value"]
        shortcut = _POWER_SHORTCUTS.get((type(value), value))
        if shortcut == "square" or (shortcut and base.dtype.kind in "fc"):
            return apply(shortcut, base)
    return apply("power", base, exponent)


def _binary(ufunc: np.ufunc) -> Callable[[Operand, Operand], Node]:
    return lambda x, y: apply(ufunc, operand(x), operand(y))


_BINARY: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide,
    "mod": np.remainder, "lshift": np.left_shift, "rshift": np.right_shift, "and": np.bitwise_and,
    "or": np.bitwise_or, "xor": np.bitwise_xor, "eq": np.equal, "ne": np.not_equal, "lt": np.less,
    "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
}  # fmt: skip

OPERATORS: dict[str, Callable[..., Any]] = {stem: _binary(ufunc) for stem, ufunc in _BINARY.items()} | {
    "pow": _power,
    "matmul": products.matmul,
    "divmod": partial(_call, np.divmod),
    "neg": partial(apply, "negative"),
    "pos": partial(apply, "positive"),
    "invert": partial(apply, "invert"),
    "abs": absolute,
}
