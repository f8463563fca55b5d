"""Operators and conversions on scalars. Python's numbers keep Python's results, and NumPy's keep NumPy's.

Wherever Python would raise, or would need an integer of over 64 bits, a check leaves the statement to it.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from taut import functions, graph
from taut.dtypes import BOOL, FLOAT64, INT64, DType
from taut.frontend.flow import Flow
from taut.frontend.forms import scalar
from taut.frontend.values import (
    PYTHON_NUMBERS,
    Array,
    Choice,
    Scalar,
    is_number,
    name_of,
    type_of,
)
from taut.functions import Unsupported
from taut.graph import Dim, Node, Size
from taut.graph.complexes import COMPLEX
from taut.graph.leaves import CONSTANT
from taut.interruptions import pass_on_interruption
from taut.ir.facts import LARGEST
from taut.ir.scalars import libm, overflows

COMPLEX128: DType = np.dtype(complex)
UFUNCS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide",
    "mod": "remainder", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "lshift": "left_shift",
    "rshift": "right_shift", "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater",
    "ge": "greater_equal", "neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert",
}  # fmt: skip
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_SPECULATIONS = 4  # branches on integer arguments that get a program for each way


def python_operator(stem: str) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(operator, f"__{stem}__")
    return function


def folded(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A pure function of constants."""
    try:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)
    except Exception as error:
        pass_on_interruption(error)
        raise Unsupported(f"it raises {type(error).__name__}") from None


def each(b: Flow, function: Callable[..., Any], *values: Any) -> Any:
    """A function of numbers, applied to whichever option each choice holds when the program runs."""
    position = next((k for k, value in enumerate(values) if type(value) is Choice), None)
    if position is None:
        return function(*values)
    choice, results = values[position], []
    for tag, option in enumerate(choice.options):
        holds = b.apply("equal", choice.tag, tag)
        try:
            with b.assuming(holds):
                results.append((holds, each(b, function, *values[:position], option, *values[position + 1 :])))
        except Unsupported:
            if not results and tag + 1 == len(choice.options):
                raise
            b.check(b.apply("logical_not", holds))
    return reduce(lambda rest, case: b.either(case[0], case[1], rest), results[:-1], results[-1][1])


def narrowed(b: Flow, value: Any, keeps: Callable[[Any], bool] | None = None) -> Any:
    """A choice without the options that are not wanted, or else as its last and so likeliest one."""
    if type(value) is not Choice:
        return value
    tags = [tag for tag, option in enumerate(value.options) if keeps and keeps(option)] or [b.guess(value)]
    if len(tags) == len(value.options):
        return value
    tests = [b.apply("equal", value.tag, tag) for tag in tags]
    b.check(reduce(partial(b.apply, "logical_or"), tests))
    if len(tags) == 1:
        return value.options[tags[0]]
    tag = b.constant(len(tags) - 1, INT64)
    for new, test in enumerate(tests[:-1]):
        tag = b.select(test, b.constant(new, INT64), tag)
    return Choice(tag, tuple(value.options[k] for k in tags), value.payload)


def is_numeric(value: Any) -> bool:
    return any(map(is_number, value.options)) if type(value) is Choice else is_number(value)


def is_integer(value: Any) -> bool:
    return is_number(value) and np.dtype(type_of(value)).kind in "iu"


def size(b: Flow, value: Any) -> Dim:
    """What `operator.index` gives."""
    value = b.number(narrowed(b, b.resolved(value), is_integer))
    if type(value) is Array and not value.ndim:
        value = Scalar(value.dtype.type, b.load(value))
    if type(value) is Choice:
        return b.facts.size_of(b.cast(value.payload, INT64))
    if type(value) is Size:
        return value
    if not (is_integer(value) or type_of(value) is bool):
        raise Unsupported(f"{name_of(value)} stands where an integer is needed")
    if type(value) is not Scalar:
        return int(b.node_for(int(value)).attrs["value"])
    dim = b.facts.size_of(b.cast(value.node, INT64))
    if value.kind is np.uint64:
        b.require(dim)
    return dim


def integer(b: Flow, dim: Dim, kind: type = int) -> Any:
    """A size as a number. A named length stays as it is."""
    return dim if b.is_graph else scalar(kind, b.integer(dim))


def bounded(b: Flow, node: Node, low: Dim, high: Dim) -> Dim:
    return int(node.attrs["value"]) if node.op is CONSTANT else b.facts.symbol(node, low, high)


def extreme(b: Flow, name: str, x: Dim, y: Dim) -> Dim:
    """The "minimum" or the "maximum" of two sizes."""
    for low, high in ((x, y), (y, x)):
        if b.is_at_least(high, low):
            return low if name == "minimum" else high
    reach = max(b.facts.magnitude(x), b.facts.magnitude(y))
    low = 0 if name == "minimum" and b.is_at_least(x) and b.is_at_least(y) else -reach
    return bounded(b, b.apply(name, b.integer(x), b.integer(y)), *((low, y) if name == "minimum" else (y, reach)))


def truth(b: Flow, value: Any) -> Node:
    """Of a number."""
    node = b.node_for(value)
    return node if node.dtype == BOOL else b.node_for(operate(b, "ne", value, 0))


def difference(b: Flow, stem: str, x: Any, y: Any) -> tuple[Dim | None, Dim | None]:
    """For a comparison of integers: a size that is not negative where it holds, and one where it does not."""
    if stem not in ("lt", "le", "gt", "ge") or not all(is_number(v) and type_of(v) in (int, np.int64) for v in (x, y)):
        return None, None
    gap = size(b, x) - size(b, y) if stem[0] == "g" else size(b, y) - size(b, x)
    return (gap - 1, gap * -1) if stem[1] == "t" else (gap, gap * -1 - 1)


@cache
def _result_kind(stem: str, *kinds: type) -> type:
    return type(folded(python_operator(stem), *(kind(1) for kind in kinds)))


def operate(b: Flow, stem: str, *values: Any) -> Any:
    """An operator of Python's on numbers."""
    if Choice in map(type, values):
        return each(b, partial(operate, b, stem), *values)
    if not all(map(is_number, values)):
        raise Unsupported(f"it applies `{stem}` to {' and '.join(map(name_of, values))}")
    if Scalar not in map(type, values):
        if (
            stem in ("pow", "lshift")
            and all(type(x) is int for x in values)
            and abs(values[0]) > (stem == "pow")
            and values[1] > 4096
        ):
            raise Unsupported("an integer needs over 64 bits")
        return folded(python_operator(stem), *values)
    kinds = [type_of(value) for value in values]
    kind = _result_kind(stem, *kinds)
    if all(x in (bool, int, np.int64) for x in kinds) and (known := _polynomial(b, stem, values)) is not None:
        return kind(known) if type(known) is bool else integer(b, known, kind)
    if kind not in PYTHON_NUMBERS:
        return scalar(kind, b.lower(stem, functions.OPERATORS[stem], [as_operand(b, x) for x in values]))
    if any(issubclass(x, complex) for x in kinds):
        return _complex(b, stem, values)
    if any(issubclass(x, float) for x in kinds):
        return _float(b, stem, values)
    if kind is bool and stem not in COMPARISONS:
        return scalar(bool, b.apply(UFUNCS[stem], *map(b.node_for, values)))
    return _integer(b, stem, values)


def as_operand(b: Flow, value: Any) -> Node:
    """A number as NumPy takes it: a Python one does not widen the other operands."""
    if type(value) is not Scalar:
        return graph.constant(value)
    return graph.weaken(value.node) if value.kind in (int, float, complex) else value.node


def _polynomial(b: Flow, stem: str, values: Sequence[Any]) -> Any:
    """The result as a size, where nothing can overflow, or a comparison that is settled already."""
    if (
        b.is_graph
        or stem not in ("add", "sub", "mul", "neg", "floordiv", "mod", *COMPARISONS)
        or bool in map(type_of, values)
    ):
        return None
    x, y = (*(size(b, value) for value in values), -1)[:2]
    facts = b.facts
    if stem in COMPARISONS:
        gap = x - y
        if type(gap) is not int and facts.is_early(gap) and not facts.is_length(gap):
            b.speculations += 1
        is_settled = facts.is_length(gap) or (facts.is_early(gap) and b.speculations <= _SPECULATIONS)
        is_settled = type(gap) is int or (is_settled and facts.magnitude(gap) < LARGEST // 2)  # or a guard would wrap
        return bool(python_operator(stem)(facts.shown(gap), 0)) if is_settled else None
    if stem in ("floordiv", "mod"):
        if not ((type(y) is int or facts.is_length(y)) and b.is_at_least(y, 1)):
            return None
        if facts.is_early(x) or stem == "floordiv":
            return x // y if stem == "floordiv" else x - x // y * y
        return bounded(b, _remainder(b, x, y), 0, y - 1)
    result = x * y if stem in ("mul", "neg") else x + y if stem == "add" else x - y
    is_small = not isinstance(result, Size) or (len(result.terms) <= 8 and len(result.terms[0][0]) <= 3)
    return result if is_small and facts.magnitude(result) < LARGEST // 2 else None


def _remainder(b: Flow, x: Dim, y: Dim) -> Node:
    """By a positive size. A periodic index is at most one period out, and so needs no division."""
    whole, period = b.integer(x), b.integer(y)
    if not (b.is_at_least(x, y * -1) and b.is_at_least(y * 2 - 1, x)):
        return b.apply("remainder", whole, period)
    inside = b.select(b.apply("less", whole, period), whole, b.integer(x - y))
    return inside if b.is_at_least(x) else b.select(b.apply("less", whole, 0), b.integer(x + y), inside)


def _overflowing(b: Flow, condition: Node) -> None:
    if b.overflows is None:
        b.check(b.apply("logical_not", condition))
    else:
        b.overflows.append(condition)


def _checked(b: Flow, stem: str, x: Node, y: Node) -> Node:
    _overflowing(b, b.node(overflows(stem), (x, y), BOOL))
    return b.apply(UFUNCS[stem], x, y)


def _integer(b: Flow, stem: str, values: Sequence[Any]) -> Any:
    x, y = (*(b.cast(b.node_for(value), INT64) for value in values), b.constant(0, INT64))[:2]
    if stem in ("add", "sub", "mul", "neg"):
        return scalar(int, _checked(b, "sub", y, x) if stem == "neg" else _checked(b, stem, x, y))
    if stem == "truediv":
        b.require_exact(x)
        b.require_exact(y)
        return _float(b, stem, values)
    if stem == "pow":
        return _integer_power(b, values, x, y)
    if stem in ("floordiv", "mod"):
        b.check(b.apply("not_equal", y, 0))
    if (
        stem in ("abs", "floordiv")
        and b.facts.magnitude(size(b, values[0])) >= LARGEST
        and not (y.op is CONSTANT and y.attrs["value"] > 0)
    ):
        b.check(b.apply("not_equal", x, -LARGEST))
    if stem in ("lshift", "rshift"):
        b.require(size(b, values[1]))
    result = b.apply(UFUNCS[stem], x) if len(values) == 1 else b.apply(UFUNCS[stem], x, y)
    if stem == "lshift":
        b.require(63, size(b, values[1]))
        _overflowing(b, b.apply("not_equal", b.apply("right_shift", result, y), x))
    masks = [value for value in values if type(value) is int and value >= 0]
    if stem == "and" and masks and not b.is_graph:
        return integer(b, bounded(b, result, 0, min(masks)))
    return scalar(bool if stem in COMPARISONS else int, result)


def _integer_power(b: Flow, values: Sequence[Any], x: Node, y: Node) -> Any:
    base, exponent = values
    if type(exponent) is not Scalar:
        if exponent < 0:
            return _float(b, "pow", values)
        if exponent <= 8:
            return reduce(partial(operate, b, "mul"), [base] * exponent, 1)
    b.require(size(b, exponent))
    if b.facts.is_early(size(b, base)) and b.facts.is_early(size(b, exponent)) and not b.is_graph:
        return operate(b, "pow", *(int(b.facts.shown(b.facts.as_length(size(b, v)))) for v in values))
    rough = b.node(libm("pow"), (b.cast(x, FLOAT64), b.cast(y, FLOAT64)), FLOAT64)
    b.check(b.apply("less", b.apply("absolute", rough), 2.0**62))
    return scalar(int, b.apply("power", x, y))


def real(b: Flow, value: Any) -> Node:
    """What `float(value)` gives."""
    if not is_number(value) or np.dtype(type_of(value)).kind == "c":
        raise Unsupported(f"{name_of(value)} stands where a real number is needed")
    return b.cast(value.node, FLOAT64) if type(value) is Scalar else b.constant(folded(float, value), FLOAT64)


def finite(b: Flow, node: Node) -> Node:
    """The value, unless it is not finite: then Python may have an exception to raise."""
    b.check(b.apply("isfinite", node))
    return node


def _float(b: Flow, stem: str, values: Sequence[Any]) -> Any:
    nodes = [real(b, value) for value in values]
    if stem in COMPARISONS:
        for value in values:
            if type_of(value) is int:
                b.require_exact(b.node_for(value))
    if stem == "pow":
        is_square = nodes[1].op is CONSTANT and nodes[1].attrs["value"] == 2
        return scalar(
            float, finite(b, b.node(libm("square" if is_square else "pow"), tuple(nodes[: 2 - is_square]), FLOAT64))
        )
    if stem in ("truediv", "floordiv", "mod"):
        b.check(truth(b, values[1]))
    return scalar(bool if stem in COMPARISONS else float, b.apply(UFUNCS[stem], *nodes))


def complex_parts(b: Flow, value: Any) -> tuple[Node, Node]:
    if np.dtype(type_of(value)).kind != "c":
        return real(b, value), b.constant(0, FLOAT64)
    x, y = b.parts(b.node_for(value))
    return b.cast(x, FLOAT64), b.cast(y, FLOAT64)


def joined(b: Flow, x: Node, y: Node) -> Any:
    return Scalar(complex, b.node(COMPLEX, (x, y), COMPLEX128))


def _complex(b: Flow, stem: str, values: Sequence[Any]) -> Any:
    add, subtract, multiply, divide = (partial(b.apply, name) for name in ("add", "subtract", "multiply", "divide"))
    (p, q), (r, s) = (complex_parts(b, value) for value in (values[0], values[-1]))
    # From 3.14 a real operand is not made complex first, which shows in signed zeros and infinities.
    lone = [
        sys.version_info >= (3, 14) and not issubclass(type_of(value), complex) for value in (values[0], values[-1])
    ]
    if stem == "abs":
        return scalar(float, finite(b, b.node(libm("hypot"), (p, q), FLOAT64)))
    if stem in ("neg", "pos"):
        return joined(b, b.apply(UFUNCS[stem], p), b.apply(UFUNCS[stem], q))
    if stem in ("eq", "ne") and not any(type_of(value) is int and type(value) is Scalar for value in values):
        equal = b.apply("logical_and", b.apply("equal", p, r), b.apply("equal", q, s))
        return scalar(bool, equal if stem == "eq" else b.apply("logical_not", equal))
    if stem in ("add", "sub"):
        imaginary = q if lone[1] else b.apply("negative" if stem == "sub" else "positive", s) if lone[0] else None
        return joined(b, b.apply(UFUNCS[stem], p, r), imaginary or b.apply(UFUNCS[stem], q, s))
    if stem == "mul" and any(lone):
        return joined(b, multiply(p, r), multiply(p, s) if lone[0] else multiply(q, r))
    if stem == "mul":
        x, y = subtract(multiply(p, r), multiply(q, s)), add(multiply(p, s), multiply(q, r))
        if sys.version_info >= (3, 14):  # which recovers infinities from two NaNs
            b.check(b.apply("logical_not", b.apply("isnan", x)))
        return joined(b, x, y)
    if stem == "truediv" and not any(lone):
        is_wide = b.apply("greater_equal", b.apply("absolute", r), b.apply("absolute", s))
        large, small, m, n = (b.select(is_wide, *pair) for pair in ((r, s), (s, r), (p, q), (q, p)))
        ratio = divide(small, large)
        scale = add(large, multiply(small, ratio))
        cross = b.select(is_wide, subtract(n, multiply(m, ratio)), subtract(multiply(m, ratio), n))
        return joined(b, finite(b, divide(add(m, multiply(n, ratio)), scale)), finite(b, divide(cross, scale)))
    if stem == "pow" and type(values[1]) in (int, float) and values[1] in range(1, 101):
        result, power, rest = 1 + 0j, values[0], int(values[1])
        while rest:  # as CPython multiplies
            result = _complex(b, "mul", (result, power)) if rest & 1 else result
            power, rest = _complex(b, "mul", (power, power)) if rest > 1 else power, rest >> 1
        return joined(b, *(finite(b, part) for part in complex_parts(b, result)))
    raise Unsupported(f"it applies `{stem}` to Python's complex numbers")


def whole(b: Flow, value: Any, rounding: str = "trunc") -> Any:
    """`int`, `math.floor`, `math.ceil` or `round`."""
    if is_integer(value) or type_of(value) in (bool, np.bool_):
        return (
            scalar(int, b.cast(b.node_for(value), INT64))
            if b.is_graph
            else integer(b, size(b, operate(b, "add", value, 0) if type_of(value) is np.bool_ else value))
        )
    node = real(b, value)
    b.check(b.apply("less", b.apply("absolute", node), 2.0**63))
    return scalar(int, b.cast(node if rounding == "trunc" else b.apply(rounding, node), INT64))


def stored(b: Flow, value: Any, dtype: DType) -> Any:
    """A number as an element of an array of this dtype, which refuses one that it cannot hold."""
    if type(value) is Choice:
        return each(b, lambda option: stored(b, option, dtype), value)
    if not is_number(value):
        raise Unsupported(f"{name_of(value)} is stored as one element")
    if type(value) is not Scalar:
        cell = np.empty(1, dtype)
        if np.dtype(type(value)).kind == "c" and dtype.kind not in "cb":
            raise Unsupported("a cast discards an imaginary part")
        folded(operator.setitem, cell, 0, value)
        return cell[0]
    source = value.node.dtype
    if source.kind == "c" and dtype.kind not in "cb":
        raise Unsupported("a cast discards an imaginary part")
    if dtype.kind in "iu" and not np.can_cast(source, dtype):
        limits, dim = np.iinfo(dtype), size(b, whole(b, value))
        b.require(dim, int(limits.min))
        b.require(min(int(limits.max), LARGEST - 1), dim)
        return scalar(dtype.type, b.cast(b.integer(dim), dtype))
    is_python_int = value.kind is int and dtype.kind in "fcV"  # which goes through a float64
    return scalar(dtype.type, b.cast(b.cast(value.node, FLOAT64) if is_python_int else value.node, dtype))
