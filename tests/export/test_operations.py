"""Every elementwise operation and dtype, on edge values, in the real runtimes against taut's own result."""

import itertools

import numpy as np
import pytest
from runtimes import LOADERS, difference

import taut
from taut import graph
from taut.dtypes import as_dtype, is_float
from taut.graph import reference
from taut.planner.primitives import COSTS
from taut.tensors import wrap

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, "float16", "bfloat16", "float32", "float64"]
# These are not functions of their operands alone, so each has a test of its own below.
SPECIAL = {"astype", "bitcast", "where", "watch_finite"}
BEYOND_KERNELS = ["cbrt", "erfc", "logaddexp2"]
OPERATIONS = sorted({*COSTS, *BEYOND_KERNELS} - SPECIAL)
APPROXIMATE = {name for name, cost in COSTS.items() if cost > 20} | {"hypot", "degrees", "rad2deg", *BEYOND_KERNELS}
TOLERANCES = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 2e-6, "float64": 1e-14}
EITHER_ZERO = {"minimum", "maximum", "fmin", "fmax", "sign"}


def is_refused(target, node):
    """The gaps, each with its reason. Anything else must export."""
    if node.op.name == "nextafter":  # it steps through subnormals, which TensorFlow and LiteRT flush
        return True
    if node.op.name == "float_power" and target == "tflite":  # it computes in float64 whatever it is given
        return True
    dtypes = {dtype.name for dtype in (node.dtype, node.args[0].dtype, *graph.operand_dtypes(node))}
    if target == "tflite":
        if "float64" in dtypes:  # LiteRT computes nothing in float64, which casts to bool and uint64 would need
            return node.op.name != "astype" or not dtypes.isdisjoint({"bool", "uint64"})
        divides = node.op.name in ("floor_divide", "remainder", "fmod", "right_shift")
        return divides and "uint64" in dtypes  # nor does it divide uint64
    return target == "onnx" and "bfloat16" in dtypes  # for which ONNX Runtime has few kernels


def edge_values(dtype):
    dtype = as_dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if is_float(dtype):
        values = [0, 1e-3, 0.1, 0.4, 0.5, 0.9, 1, 1.5, 2, 2.5, 3, 7, 8, 41, 82, 1000, np.inf]
        values += [1e-10, 1e20] if dtype != np.float16 else []
        return np.array([*values, *(-float(x) for x in values), np.nan]).astype(dtype)
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 8, 31, 32, 63, 64, 100, -1, -2, -7, -100, limits.max // 3, limits.min // 5]
    values += [limits.min, limits.min + 1, limits.max // 2 + 1, limits.max - 1, limits.max]
    return np.array([x for x in values if limits.min <= x <= limits.max], dtype)


def pairs(first, second):
    x, y = np.meshgrid(edge_values(first), edge_values(second), indexing="ij")
    return x.ravel(), y.ravel()


def check(target, cases, feeds):
    """Export all of the cases as one model, and list what differs."""
    exported = {name: wrap(node) for name, node in cases.items() if not is_refused(target, node)}
    if not exported:
        return
    actual = LOADERS[target](exported)(**feeds)
    leaves = {x: feeds[x.attrs["name"]] for x in graph.topological(cases.values()) if x.op.name == "input"}
    problems = []
    for name in exported:
        node = cases[name]
        (expected,) = reference.evaluate([node], leaves)
        tolerance = TOLERANCES.get(node.dtype.name, 0) if node.op.name in APPROXIMATE else 0
        tolerance *= 10 if node.op.name.startswith("logaddexp") else 1  # its two terms can cancel
        got = actual[name]
        if target == "tflite" and node.op.name == "sqrt":  # which may be one unit off
            tolerance = TOLERANCES[node.dtype.name]
        if tolerance:  # the runtimes flush subnormal results, some of them a little early
            got = np.where((abs(expected) < 1e-30) & (abs(got) < 1e-30), expected, got)
        if problem := difference(got, expected, tolerance, node.op.name not in EITHER_ZERO and not tolerance):
            problems.append(f"{name} {problem}")
    assert not problems, "\n".join(problems)


def inputs(**arrays):
    return [taut.placeholder(name, ("n",), array.dtype).node for name, array in arrays.items()]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("target", LOADERS)
def test_every_operation(target, dtype):
    left, right = pairs(dtype, dtype)
    feeds = {"x": left, "y": right, "exponent": np.where(right < 0, 5, right).astype(dtype), "pick": left < right}
    x, y, exponent, pick = inputs(**feeds)
    cases = {"where": graph.where(pick, x, y), "watch_finite": graph.elementwise.WATCH_FINITE(x)}
    for name in OPERATIONS:
        operands = (x, y)[: getattr(getattr(np, name, None), "nin", 1)]
        try:
            node = graph.apply(name, *((x, exponent) if name == "power" and dtype in INTEGERS else operands))
        except TypeError:
            continue  # NumPy does not define it for this dtype
        if is_float(x.dtype) or not is_float(node.dtype) or name == "divide":  # the others are a cast and a float case
            cases[name] = node
    if is_float(x.dtype) and dtype != "bfloat16":
        cases["ldexp"] = graph.apply(
            "ldexp", x, graph.astype(graph.where(graph.apply("less", graph.apply("absolute", y), 100), y, 0), "int32")
        )
    if dtype in INTEGERS:  # the reciprocal of 0 is a cast of infinity
        cases["reciprocal"] = graph.apply("reciprocal", graph.where(graph.apply("equal", x, 0), 1, x))
    check(target, cases, feeds)


@pytest.mark.parametrize("target", LOADERS)
def test_every_cast(target):
    feeds, cases = {}, {}
    for source, result in itertools.product(DTYPES, DTYPES):
        values, name = edge_values(source), f"{source}_to_{result}"
        if source == "bfloat16" and result in INTEGERS:  # ml_dtypes' own casts do not wrap
            values = values[(values >= 0) & (values < 128)]
        elif is_float(values.dtype) and result in INTEGERS:
            wide = values.astype(float)
            values = values[(abs(wide) < 2**31) & ((wide > -1) | (result not in ("uint32", "uint64")))]
        feeds[f"x_{name}"] = values
        cases[name] = graph.elementwise.CAST(
            taut.placeholder(f"x_{name}", (name,), source).node, dtype=as_dtype(result)
        )
    check(target, cases, feeds)


@pytest.mark.parametrize("target", LOADERS)
def test_bitcast(target):
    feeds = {"x": edge_values("int32"), "y": edge_values("float32")}
    x, y = (taut.placeholder(name, array.shape, array.dtype).node for name, array in feeds.items())
    cases = {"integers": graph.bitcast(x, "uint32")}
    if target == "onnx":  # its BitCast is newer than most runtimes
        with pytest.raises(taut.ExpressionError, match="bitcast"):
            taut.export.onnx(wrap(graph.bitcast(y, "int32")))
    else:
        cases["floats"] = graph.bitcast(y, "int32")
    check(target, cases, feeds)


@pytest.mark.parametrize("target", LOADERS)
def test_promotion_and_constants(target):
    feeds, cases = {}, {}
    mixed = [("int8", "uint8"), ("int64", "uint64"), ("uint64", "int8"), ("bool", "int16"), ("int16", "float32")]
    for first, second in [*mixed, ("uint32", "int32"), ("float16", "float32"), ("int32", "float32")]:
        label = f"{first}_{second}"
        named = dict(zip((f"x_{label}", f"y_{label}"), pairs(first, second), strict=True))
        x, y = (taut.placeholder(name, (label,), array.dtype).node for name, array in named.items())
        feeds |= named
        for name in ("add", "floor_divide", "less", "equal", "greater_equal", "not_equal", "logical_and", "maximum"):
            cases[f"{name}_{label}"] = graph.apply(name, x, y)
    for dtype, scalars in {"uint8": (3, 100), "int32": (-7, 0, -1, 2), "int64": (10,), "float32": (41, 0.1, 0)}.items():
        feeds[dtype] = edge_values(dtype)
        x = taut.placeholder(dtype, (dtype,), dtype).node
        for k, (name, scalar) in enumerate(
            itertools.product(("add", "multiply", "floor_divide", "remainder", "maximum", "divide"), scalars)
        ):
            cases[f"{name}_{dtype}_{k}"] = graph.apply(name, x, scalar)
        for k, scalar in enumerate((-1, 300, 2**40)):
            cases[f"less_{dtype}_{k}"] = graph.apply("less", x, scalar)
        cases[f"cube_{dtype}"] = graph.apply("power", x, 3)
    check(target, cases, feeds)
