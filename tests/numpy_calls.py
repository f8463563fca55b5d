"""Runs one line of NumPy code on arrays and, through `taut.functions`, on nodes, and compares the two."""

import operator
import warnings
from functools import partial
from types import ModuleType

import numpy as np
import pytest

from taut import functions, graph
from taut.execution import compute
from taut.graph import reference
from taut.graph.sizes import resolve


class Definitions:
    """Stands in for NumPy, or for one of its modules or ufuncs. Unlike an Expr, it never falls back on NumPy."""

    def __init__(self, original):
        self.original = original

    def __call__(self, *args, **options):
        return functions.call_ufunc(self.original, "__call__", *args, **options)

    def __getattr__(self, name):
        if isinstance(self.original, np.ufunc):
            return partial(functions.call_ufunc, self.original, name)
        member = getattr(self.original, name)
        if isinstance(member, (ModuleType, np.ufunc)):
            return Definitions(member)
        return functions.FUNCTIONS[member] if callable(member) and not isinstance(member, type) else member


def assigned(x, key, value):
    result = np.array(x)
    result[key] = value
    return result


def method(x, name, *args, **options):
    member = getattr(x, name)
    return member(*args, **options) if callable(member) else member


ON_ARRAYS = {
    "np": np,
    "get": operator.getitem,
    "put": assigned,
    "method": method,
    "op": lambda stem, *operands: getattr(operator, f"__{stem}__")(*operands),
}
ON_NODES = {
    "np": Definitions(np),
    "get": functions.getitem,
    "put": functions.setitem,
    "method": lambda x, name, *args, **options: functions.METHODS[name](x, *args, **options),
    "op": lambda stem, *operands: functions.OPERATORS[stem](*operands),
}


def operands(dtype):
    """The names that a line may use. The first eight have the given dtype."""
    random = np.random.default_rng(0)

    def values(*shape):
        if np.dtype(dtype).kind in "biu":
            return random.integers(-9, 10, shape).astype(dtype) if dtype != "bool" else random.random(shape) < 0.5
        imaginary = 1j * random.normal(size=shape) if np.dtype(dtype).kind == "c" else 0
        return np.asarray(random.normal(size=shape) * 3 + imaginary).astype(dtype)

    odd = values(4, 5)
    if odd.dtype.kind == "f":
        odd[0], odd[1, :3], odd[2, :3] = np.nan, (np.inf, -np.inf, -0.0), (np.nan, 0.0, 2.5)
    arrays = {"a": values(3, 4, 5), "m": values(4, 5), "q": values(2, 3, 3), "v": values(5), "u": values(3)}
    arrays |= {"s": np.asarray(values()), "e": values(0, 3), "odd": odd}
    arrays |= {"i": np.array([2, -1]), "j": np.array([[0], [1], [-3]], "i1"), "mask": random.random((4, 5)) < 0.5}
    return arrays | {"three": 3, "big": 300, "half": 0.5}


def _input(name, value, shape):
    return graph.input_node(name, shape, np.asarray(value).dtype, weak=type(value) in (int, float))


def built(line, values, shapes=None):
    """The line's result over input nodes, and the feeds of those nodes. `shapes` may name some operands' axes."""
    nodes = {name: _input(name, value, (shapes or {}).get(name, np.shape(value))) for name, value in values.items()}
    result = eval(line, {**ON_NODES, **nodes, "at": np.s_, "array": np.array})
    used = set(graph.topological(listed(result)))
    return result, {node: values[name] for name, node in nodes.items() if node in used}


def listed(result):
    return list(result) if isinstance(result, (tuple, list)) else [result]


def by_definitions(roots, feeds):
    return reference.evaluate(graph.expand(roots), feeds)


def in_numpy(line, values):
    with warnings.catch_warnings(action="ignore"):
        return eval(line, {**ON_ARRAYS, **values, "at": np.s_, "array": np.array})


def check(line, dtype, evaluators=(reference.evaluate, by_definitions, compute), exact=True, may_decline=False):
    """Fail unless the line gives NumPy's results, or raises where NumPy does and with the same kind of error."""
    values = operands(dtype)
    try:
        expected = in_numpy(line, values)
    except Exception as error:
        public = next(kind for kind in type(error).__mro__ if not kind.__name__.lstrip("_").startswith("UFunc"))
        for evaluate in evaluators:
            with pytest.raises((public, functions.Unsupported)):
                result, feeds = built(line, values)
                evaluate(listed(result), feeds)
        return
    try:
        result, feeds = built(line, values)
    except functions.Unsupported:
        if may_decline:
            return
        raise
    assert isinstance(result, (tuple, list)) == isinstance(expected, (tuple, list))
    for evaluate in evaluators:
        with warnings.catch_warnings(action="ignore"):
            computed = evaluate(listed(result), feeds)
        for node, got, wanted in zip(listed(result), computed, map(np.asarray, listed(expected)), strict=True):
            assert (node.shape, node.dtype, node.weak) == (wanted.shape, wanted.dtype, False), dtype
            assert_same(got, wanted, exact, np.dtype(dtype))


def check_with_named_axes(line, exact):
    """Fail if the line builds over named axes, but has other shapes or values once they have their lengths."""
    values = operands("float32")
    names = {"a": "prc", "m": "rc", "odd": "rc", "mask": "rc", "v": "c"}
    lengths = {"p": 3, "r": 4, "c": 5}
    try:
        expected = listed(in_numpy(line, values))
    except Exception:
        return
    try:
        result, feeds = built(line, values, names)
    except functions.Unsupported:
        return
    bound = {node: _input("bound", value, np.shape(value)) for node, value in feeds.items()}
    roots = graph.substitute(graph.expand(listed(result)), bound, lengths)
    with warnings.catch_warnings(action="ignore"):
        computed = reference.evaluate(roots, {bound[node]: value for node, value in feeds.items()})
    for node, got, wanted in zip(listed(result), computed, expected, strict=True):
        assert tuple(resolve(dim, lengths) for dim in node.shape) == np.shape(wanted)
        assert_same(got, np.asarray(wanted), exact, np.dtype("float32"))


def assert_same(got, wanted, exact, source):
    if exact or wanted.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, wanted, strict=True)
        return
    tolerance = 40 * max(np.finfo(dtype).eps for dtype in (wanted.dtype, source) if dtype.kind in "fc")
    np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, strict=True)
