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
from taut.functions import Raises, Unsupported
from taut.graph import Dim, Node, Size
from taut.graph.complexes import COMPLEX
from taut.graph.leaves import CONSTANT
from taut.graph.sizes import symbols_of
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
_SPECULATIONS = 4  # different tests of integer arguments that get a program for each way


def python_operator(stem: str) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(operator, f"__{stem}__")
    return function


def folded(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls a pure function of constants now. If it raises, the statement is left to CPython."""
    try:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)
    except Exception as error:
        pass_on_interruption(error)
        raise Raises(type(error).__name__) from None


def each(ctx: Flow, function: Callable[..., Any], *values: Any) -> Any:
    """Applies a function of numbers to whichever option each choice holds when the program runs."""
    position = next((k for k, value in enumerate(values) if type(value) is Choice), None)
    if position is None:
        return function(*values)
    choice, results = values[position], []
    for tag, option in enumerate(choice.options):
        holds = ctx.apply("equal", choice.tag, tag)
        try:
            with ctx.assuming(holds):
                results.append((holds, each(ctx, function, *values[:position], option, *values[position + 1 :])))
        except Unsupported:
            if not results and tag + 1 == len(choice.options):
                raise
            ctx.check(ctx.apply("logical_not", holds))
    return reduce(lambda rest, case: ctx.either(case[0], case[1], rest), results[:-1], results[-1][1])


def narrowed(ctx: Flow, value: Any, keeps: Callable[[Any], bool] | None = None) -> Any:
    """Drops the options of a choice that are not wanted, or else all but the likeliest, and checks the tag."""
    if type(value) is not Choice:
        return value
    tags = [tag for tag, option in enumerate(value.options) if keeps and keeps(option)] or [ctx.option_for(value)]
    if len(tags) == len(value.options):
        return value
    tests = [ctx.apply("equal", value.tag, tag) for tag in tags]
    ctx.check(reduce(partial(ctx.apply, "logical_or"), tests))
    if len(tags) == 1:
        return value.options[tags[0]]
    tag = ctx.constant(len(tags) - 1, INT64)
    for new, test in enumerate(tests[:-1]):
        tag = ctx.select(test, ctx.constant(new, INT64), tag)
    return Choice(tag, tuple(value.options[k] for k in tags), value.payload)


def is_numeric(value: Any) -> bool:
    return any(map(is_number, value.options)) if type(value) is Choice else is_number(value)


def is_integer(value: Any) -> bool:
    return is_number(value) and np.dtype(type_of(value)).kind in "iu"


def size(ctx: Flow, value: Any) -> Dim:
    """Returns what `operator.index` gives, as a polynomial."""
    value = ctx.number(narrowed(ctx, ctx.resolved(value), is_integer))
    if type(value) is Array and not value.ndim:
        value = Scalar(value.dtype.type, ctx.load(value))
    if type(value) is Choice:
        return ctx.facts.size_of(ctx.cast(value.payload, INT64))
    if type(value) is Size:
        return value
    if not (is_integer(value) or type_of(value) is bool):
        raise Unsupported(f"{name_of(value)} stands where an integer is needed")
    if type(value) is not Scalar:
        return int(ctx.scalar_node(int(value)).attrs["value"])
    dim = ctx.facts.size_of(ctx.cast(value.node, INT64))
    if value.kind is np.uint64:
        ctx.require(dim)
    return dim


def integer(ctx: Flow, dim: Dim, kind: type = int) -> Any:
    """Returns a size as a number. A named length stays as it is."""
    return dim if ctx.is_graph else scalar(kind, ctx.integer(dim))


def bounded(ctx: Flow, node: Node, low: Dim, high: Dim) -> Dim:
    """Returns a size for an integer that is known to lie between two others."""
    return int(node.attrs["value"]) if node.op is CONSTANT else ctx.facts.symbol(node, low, high)


def extreme(ctx: Flow, name: str, x: Dim, y: Dim) -> Dim:
    """Returns the "minimum" or the "maximum" of two sizes."""
    for low, high in ((x, y), (y, x)):
        if ctx.is_at_least(high, low):
            return low if name == "minimum" else high
    facts, sign = ctx.facts, 1 if name == "minimum" else -1
    far = facts.common_bound([(x, ()), (y, ())], sign)
    if far is None:
        is_natural = name == "minimum" and ctx.is_at_least(x) and ctx.is_at_least(y)
        far = 0 if is_natural else -sign * max(facts.magnitude(x), facts.magnitude(y))
    near = x if facts.is_early(x) else y  # which is the likelier to be an end of an array
    return bounded(ctx, ctx.apply(name, ctx.integer(x), ctx.integer(y)), *(far, near)[::sign])


def truth(ctx: Flow, value: Any) -> Node:
    """Returns the truth of a number."""
    node = ctx.scalar_node(value)
    return node if node.dtype == BOOL else ctx.scalar_node(operate(ctx, "ne", value, 0))


def difference(ctx: Flow, stem: str, x: Any, y: Any) -> tuple[Dim | None, Dim | None]:
    """For a comparison of integers, returns a size that is not negative where it holds, and one where not."""
    if not all(is_number(v) and type_of(v) in (int, np.int64) for v in (x, y)):
        return None, None
    gap = size(ctx, x) - size(ctx, y) if stem[0] == "g" else size(ctx, y) - size(ctx, x)
    if stem in ("eq", "ne"):  # an index that is not at its end is inside it
        sides = () if ctx.facts.is_early(gap) else (gap, gap * -1)
        beyond = next((side - 1 for side in sides if ctx.is_at_least(side)), None)
        return (None, beyond) if stem == "eq" else (beyond, None)
    return (gap - 1, gap * -1) if stem[1] == "t" else (gap, gap * -1 - 1)


@cache
def _result_kind(stem: str, *kinds: type) -> type:
    return type(folded(python_operator(stem), *(kind(1) for kind in kinds)))


def operate(ctx: Flow, stem: str, *values: Any) -> Any:
    """Applies one of Python's operators to numbers."""
    if Choice in map(type, values):
        return each(ctx, partial(operate, ctx, stem), *values)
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
    if all(x in (bool, int, np.int64) for x in kinds) and (known := _polynomial(ctx, stem, values)) is not None:
        return kind(known) if type(known) is bool else integer(ctx, known, kind)
    if kind not in PYTHON_NUMBERS:
        return scalar(kind, ctx.lower(stem, functions.OPERATORS[stem], [as_operand(ctx, x) for x in values]))
    if any(issubclass(x, complex) for x in kinds):
        return _complex(ctx, stem, values)
    if any(issubclass(x, float) for x in kinds):
        return _float(ctx, stem, values)
    if kind is bool and stem not in COMPARISONS:
        return scalar(bool, ctx.apply(UFUNCS[stem], *map(ctx.scalar_node, values)))
    return _integer(ctx, stem, values)


def as_operand(ctx: Flow, value: Any) -> Node:
    """Returns a number as NumPy takes it: a Python one does not widen the other operands."""
    if type(value) is not Scalar:
        return graph.constant(value)
    return graph.weaken(value.node) if value.kind in (int, float, complex) else value.node


def _polynomial(ctx: Flow, stem: str, values: Sequence[Any]) -> Any:
    """Returns the result as a size if nothing can overflow, a comparison that is settled already, or None."""
    if (
        ctx.is_graph
        or stem not in ("add", "sub", "mul", "neg", "floordiv", "mod", *COMPARISONS)
        or bool in map(type_of, values)
    ):
        return None
    x, y = (*(size(ctx, value) for value in values), -1)[:2]
    facts = ctx.facts
    if stem in COMPARISONS:
        gap = x - y
        is_argument = type(gap) is not int and facts.is_early(gap) and not facts.is_length(gap)
        if is_argument and len(ctx.speculations) < _SPECULATIONS:
            ctx.speculations.add((stem, gap))
        is_settled = facts.is_length(gap) or (stem, gap) in ctx.speculations
        is_settled = type(gap) is int or (is_settled and facts.magnitude(gap) < LARGEST // 2)  # or a guard would wrap
        return bool(python_operator(stem)(facts.shown(gap), 0)) if is_settled else None
    if stem in ("floordiv", "mod"):
        is_guarded = facts.is_length(y) or (facts.is_early(x) and facts.is_early(y))
        if not (is_guarded and ctx.is_at_least(y, 1)):
            return None
        if facts.is_early(x) or stem == "floordiv":
            return x // y if stem == "floordiv" else x - x // y * y
        return bounded(ctx, _remainder(ctx, x, y), 0, y - 1)
    if stem in ("add", "sub") and y == 0:
        return x
    result = x * y if stem in ("mul", "neg") else x + y if stem == "add" else x - y
    is_small = not isinstance(result, Size) or (len(result.terms) <= 8 and len(result.terms[0][0]) <= 3)
    return result if is_small and (facts.magnitude(result) < LARGEST // 2 or _is_tested(ctx, result)) else None


def _is_tested(ctx: Flow, dim: Dim) -> bool:
    """Tells whether the branches and checks so far keep a size of data far from overflowing."""
    is_plain = isinstance(dim, Size) and len(symbols := {*symbols_of(dim)}) == 1 and not ctx.facts.is_early(dim)
    known = [fact for fact in ctx.state.natural if is_plain and not symbols.isdisjoint(symbols_of(fact))]
    return bool(known) and all(ctx.facts.is_at_least(x, -LARGEST // 4, known) for x in (dim, dim * -1))


def _remainder(ctx: Flow, x: Dim, y: Dim) -> Node:
    """Returns `x % y` for a positive size. A periodic index is at most one period out, and needs no division."""
    whole, period = ctx.integer(x), ctx.integer(y)
    if not (ctx.is_at_least(x, y * -1) and ctx.is_at_least(y * 2 - 1, x)):
        return ctx.apply("remainder", whole, period)
    inside = ctx.select(ctx.apply("less", whole, period), whole, ctx.integer(x - y))
    return inside if ctx.is_at_least(x) else ctx.select(ctx.apply("less", whole, 0), ctx.integer(x + y), inside)


def _overflowing(ctx: Flow, condition: Node) -> None:
    if ctx.overflows is None:
        ctx.check(ctx.apply("logical_not", condition))
    else:
        ctx.overflows.append(condition)


def _checked(ctx: Flow, stem: str, x: Node, y: Node) -> Node:
    _overflowing(ctx, ctx.node(overflows(stem), (x, y), BOOL))
    return ctx.apply(UFUNCS[stem], x, y)


def _integer(ctx: Flow, stem: str, values: Sequence[Any]) -> Any:
    x, y = (*(ctx.cast(ctx.scalar_node(value), INT64) for value in values), ctx.constant(0, INT64))[:2]
    if stem in ("add", "sub", "mul", "neg"):
        return scalar(int, _checked(ctx, "sub", y, x) if stem == "neg" else _checked(ctx, stem, x, y))
    if stem == "truediv":
        ctx.require_exact(x)
        ctx.require_exact(y)
        return _float(ctx, stem, values)
    if stem == "pow":
        return _integer_power(ctx, values, x, y)
    if stem in ("floordiv", "mod"):
        ctx.check(ctx.apply("not_equal", y, 0))
    if (
        stem in ("abs", "floordiv")
        and ctx.facts.magnitude(size(ctx, values[0])) >= LARGEST
        and not (y.op is CONSTANT and y.attrs["value"] > 0)
    ):
        ctx.check(ctx.apply("not_equal", x, -LARGEST))
    if stem in ("lshift", "rshift"):
        ctx.require(size(ctx, values[1]))
    result = ctx.apply(UFUNCS[stem], x) if len(values) == 1 else ctx.apply(UFUNCS[stem], x, y)
    if stem == "lshift":
        ctx.require(63, size(ctx, values[1]))
        _overflowing(ctx, ctx.apply("not_equal", ctx.apply("right_shift", result, y), x))
    masks = [value for value in values if type(value) is int and value >= 0]
    if stem == "and" and masks and not ctx.is_graph:
        return integer(ctx, bounded(ctx, result, 0, min(masks)))
    return scalar(bool if stem in COMPARISONS else int, result)


def _integer_power(ctx: Flow, values: Sequence[Any], x: Node, y: Node) -> Any:
    base, exponent = values
    if type(exponent) is not Scalar:
        if exponent < 0:
            return _float(ctx, "pow", values)
        if exponent <= 8:
            return reduce(partial(operate, ctx, "mul"), [base] * exponent, 1)
    ctx.require(size(ctx, exponent))
    if ctx.facts.is_early(size(ctx, base)) and ctx.facts.is_early(size(ctx, exponent)) and not ctx.is_graph:
        return operate(ctx, "pow", *(int(ctx.facts.shown(ctx.facts.as_length(size(ctx, v)))) for v in values))
    rough = ctx.node(libm("pow"), (ctx.cast(x, FLOAT64), ctx.cast(y, FLOAT64)), FLOAT64)
    ctx.check(ctx.apply("less", ctx.apply("absolute", rough), 2.0**62))
    return scalar(int, ctx.apply("power", x, y))


def real(ctx: Flow, value: Any) -> Node:
    """Returns what `float(value)` gives."""
    if not is_number(value) or np.dtype(type_of(value)).kind == "c":
        raise Unsupported(f"{name_of(value)} stands where a real number is needed")
    return ctx.cast(value.node, FLOAT64) if type(value) is Scalar else ctx.constant(folded(float, value), FLOAT64)


def finite(ctx: Flow, node: Node, *operands: Node) -> Node:
    """Checks that a value is finite, since otherwise Python may have an exception to raise.

    It has none where a function of these operands only passes on a NaN or an infinity.
    """
    varying = [x for x in operands if x.op is not CONSTANT]
    passed_on = [test for x in varying for test in (ctx.apply("isnan", x), ctx.apply("equal", node, x))]
    ctx.check(reduce(partial(ctx.apply, "logical_or"), passed_on, ctx.apply("isfinite", node)))
    return node


def _float(ctx: Flow, stem: str, values: Sequence[Any]) -> Any:
    nodes = [real(ctx, value) for value in values]
    if stem in COMPARISONS:
        for value in values:
            if type_of(value) is int:
                ctx.require_exact(ctx.scalar_node(value))
    if stem == "pow":
        is_square = nodes[1].op is CONSTANT and nodes[1].attrs["value"] == 2
        operands = tuple(nodes[: 2 - is_square])
        return scalar(
            float, finite(ctx, ctx.node(libm("square" if is_square else "pow"), operands, FLOAT64), *operands)
        )
    if stem in ("truediv", "floordiv", "mod"):
        ctx.check(truth(ctx, values[1]))
    return scalar(bool if stem in COMPARISONS else float, ctx.apply(UFUNCS[stem], *nodes))


def complex_parts(ctx: Flow, value: Any) -> tuple[Node, Node]:
    if np.dtype(type_of(value)).kind != "c":
        return real(ctx, value), ctx.constant(0, FLOAT64)
    x, y = ctx.parts(ctx.scalar_node(value))
    return ctx.cast(x, FLOAT64), ctx.cast(y, FLOAT64)


def complex_from(ctx: Flow, x: Node, y: Node) -> Any:
    return Scalar(complex, ctx.node(COMPLEX, (x, y), COMPLEX128))


def _complex(ctx: Flow, stem: str, values: Sequence[Any]) -> Any:
    add, subtract, multiply, divide = (partial(ctx.apply, name) for name in ("add", "subtract", "multiply", "divide"))
    (p, q), (r, s) = (complex_parts(ctx, value) for value in (values[0], values[-1]))
    # From 3.14 a real operand is not made complex first, which shows in signed zeros and infinities.
    lone = [
        sys.version_info >= (3, 14) and not issubclass(type_of(value), complex) for value in (values[0], values[-1])
    ]
    if stem == "abs":
        return scalar(float, finite(ctx, ctx.node(libm("hypot"), (p, q), FLOAT64), p, q))
    if stem in ("neg", "pos"):
        return complex_from(ctx, ctx.apply(UFUNCS[stem], p), ctx.apply(UFUNCS[stem], q))
    if stem in ("eq", "ne") and not any(type_of(value) is int and type(value) is Scalar for value in values):
        equal = ctx.apply("logical_and", ctx.apply("equal", p, r), ctx.apply("equal", q, s))
        return scalar(bool, equal if stem == "eq" else ctx.apply("logical_not", equal))
    if stem in ("add", "sub"):
        imaginary = q if lone[1] else ctx.apply("negative" if stem == "sub" else "positive", s) if lone[0] else None
        return complex_from(ctx, ctx.apply(UFUNCS[stem], p, r), imaginary or ctx.apply(UFUNCS[stem], q, s))
    if stem == "mul" and any(lone):
        return complex_from(ctx, multiply(p, r), multiply(p, s) if lone[0] else multiply(q, r))
    if stem == "mul":
        x, y = subtract(multiply(p, r), multiply(q, s)), add(multiply(p, s), multiply(q, r))
        if sys.version_info >= (3, 14):  # which recovers infinities from two NaNs
            ctx.check(ctx.apply("logical_not", ctx.apply("isnan", x)))
        return complex_from(ctx, x, y)
    if stem == "truediv" and not any(lone):
        is_wide = ctx.apply("greater_equal", ctx.apply("absolute", r), ctx.apply("absolute", s))
        large, small, m, n = (ctx.select(is_wide, *pair) for pair in ((r, s), (s, r), (p, q), (q, p)))
        ratio = divide(small, large)
        scale = add(large, multiply(small, ratio))
        cross = ctx.select(is_wide, subtract(n, multiply(m, ratio)), subtract(multiply(m, ratio), n))
        return complex_from(
            ctx, finite(ctx, divide(add(m, multiply(n, ratio)), scale)), finite(ctx, divide(cross, scale))
        )
    if stem == "pow" and type(values[1]) in (int, float) and values[1] in range(1, 101):
        result, power, rest = 1 + 0j, values[0], int(values[1])
        while rest:  # as CPython multiplies
            result = _complex(ctx, "mul", (result, power)) if rest & 1 else result
            power, rest = _complex(ctx, "mul", (power, power)) if rest > 1 else power, rest >> 1
        return complex_from(ctx, *(finite(ctx, part) for part in complex_parts(ctx, result)))
    raise Unsupported(f"it applies `{stem}` to Python's complex numbers")


def whole(ctx: Flow, value: Any, rounding: str = "trunc") -> Any:
    """Returns what `int`, `math.floor`, `math.ceil` or `round` gives."""
    if is_integer(value) or type_of(value) in (bool, np.bool_):
        return (
            scalar(int, ctx.cast(ctx.scalar_node(value), INT64))
            if ctx.is_graph
            else integer(ctx, size(ctx, operate(ctx, "add", value, 0) if type_of(value) is np.bool_ else value))
        )
    node = real(ctx, value)
    ctx.check(ctx.apply("less", ctx.apply("absolute", node), 2.0**63))
    return scalar(int, ctx.cast(node if rounding == "trunc" else ctx.apply(rounding, node), INT64))


def stored(ctx: Flow, value: Any, dtype: DType) -> Any:
    """Converts a number to an element of an array of this dtype, and checks that it fits where NumPy does."""
    if type(value) is Choice:
        return each(ctx, lambda option: stored(ctx, option, dtype), value)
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
        limits, dim = np.iinfo(dtype), size(ctx, whole(ctx, value))
        ctx.require(dim, int(limits.min))
        ctx.require(min(int(limits.max), LARGEST - 1), dim)
        return scalar(dtype.type, ctx.cast(ctx.integer(dim), dtype))
    is_python_int = value.kind is int and dtype.kind in "fcV"  # which goes through a float64
    return scalar(dtype.type, ctx.cast(ctx.cast(value.node, FLOAT64) if is_python_int else value.node, dtype))
