import pickle

import numpy as np
import pytest
import scipy.special
from numpy_calls import assigned, built, by_definitions, listed, operands

import taut
from taut import functions, graph
from taut.errors import DTypeError, SchemaError
from taut.execution import compute
from taut.functions import FUNCTIONS, Unsupported, call_ufunc
from taut.graph import movement, reference


def operations(line):
    roots = graph.expand(listed(built(line, operands("float32"))[0]))
    return {node.op for node in graph.topological(roots) if node.args}


@pytest.mark.parametrize(
    "line",
    [
        "get(m, mask)",
        "np.where(mask)",
        "get(v, at[:three])",
        "np.sum(m, axis=three)",
        "np.sum(m, keepdims=s)",
        "np.sum(m, 0, None, v)",
        "np.sum(m, out=s)",
        "np.add(m, m, m)",
        "np.add(m, m, where=mask)",
        "np.add.at(v, i, 1)",
        "np.frexp(m)",
        "np.zeros(three)",
        "np.repeat(u, i)",
        "np.round(m, three)",
        "np.pad(m, 1, 'mean')",
        "np.ravel(m, 'K')",
        "np.asarray(m, '>f4')",
        "np.nan_to_num(m, copy=False)",
        "np.add(m, None)",
    ],
)
def test_what_the_graph_cannot_express_is_left_to_numpy(line):
    with pytest.raises(Unsupported):
        built(line, operands("float32"))


def test_subclasses_and_foreign_ufuncs_are_left_to_numpy():
    with pytest.raises(Unsupported, match="MaskedArray"):
        FUNCTIONS[np.sum](np.ma.array([1.0, 2.0], mask=[0, 1]))
    with pytest.raises(Unsupported, match="not NumPy's"):
        call_ufunc(np.frompyfunc(print, 1, 1), "__call__", np.ones(2))


@pytest.mark.parametrize(
    "line",
    ["np.reshape(a, (6, 10), 'F')", "np.rot90(a)", "np.split(m, 2)", "np.diagonal(a, 1)", "np.broadcast_arrays(m, v)"],
)
def test_views_are_made_of_views(line):
    assert eval(line.partition("(")[0]) in functions.VIEWS
    assert operations(line) <= movement.VIEWS


@pytest.mark.parametrize(
    "line",
    ["np.pad(m, 2, 'reflect')", "np.roll(m, 1, 0)", "np.tile(m, 2)", "np.repeat(m, 2, 1)", "put(a, at[:, mask], 0)"],
)
def test_regular_movements_need_no_gather_or_scatter(line):
    assert not {operation.name for operation in operations(line)} & {"take", "scatter"}


@pytest.mark.parametrize("line", ["np.roll(m, 1, 0)", "np.pad(m, 2, 'wrap')", "np.gradient(m)", "np.nanvar(m, 0)"])
def test_named_axes_are_accepted(line):
    result, _ = built(line, operands("float32"), {"m": ("n", 5)})
    assert all(node.shape[-1] in (5, 9) for node in listed(result))


def test_queries_give_plain_values():
    x = graph.input_node("x", (2, 3), "float32")
    assert [FUNCTIONS[f](x) for f in (np.shape, np.ndim, np.size, np.isrealobj)] == [(2, 3), 2, 6, True]
    assert FUNCTIONS[np.result_type](x, graph.constant(1.0), "int8") == np.float32
    assert FUNCTIONS[np.empty_like](x, "int8").describe() == "2x3 int8"


@pytest.mark.parametrize("name", ["erf", "erfc", "expit"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8"])
def test_scipy_ufuncs(name, dtype):
    ufunc, x = getattr(scipy.special, name), np.linspace(-8, 8, 33).astype(dtype)
    wanted = ufunc(x)
    (got,) = compute([call_ufunc(ufunc, "__call__", x)])
    np.testing.assert_allclose(got, wanted, rtol=100 * np.finfo(wanted.dtype).eps, strict=True)


def test_truncate_div_rounds_towards_zero():
    ints = functions.truncate_div(np.array([-7, 7, -128, 127], "i1"), np.array([2, -2, 3, -1], "i1"))
    floats = functions.truncate_div(np.array([-7.5, 7.5], "f4"), 2)
    assert [value.tolist() for value in compute([ints, floats])] == [[-3, -3, -42, -127], [-3, 3]]


def test_a_result_must_fit_its_target():
    target = graph.input_node("x", (2, 3), "int32")
    assert functions.result_into("add", graph.as_node(np.ones(3, "i8")), target).describe() == "2x3 int32"
    with pytest.raises(DTypeError, match="cannot cast float64 to int32"):
        functions.result_into("add", graph.as_node(np.ones(3)), target)
    with pytest.raises(SchemaError, match="does not fit"):
        functions.result_into("add", graph.as_node(np.ones((4, 2, 3), "i4")), target)


@pytest.mark.parametrize("line", ["np.matmul(m, v)", "np.linalg.inv(q)", "np.fft.rfft(m)", "put(v, i, 0)"])
def test_library_operations_can_be_pickled(line):
    node, feeds = built(line, operands("float64"))
    copy = pickle.loads(pickle.dumps(node.op))
    np.testing.assert_array_equal(*reference.evaluate([node, copy(*node.args, **node.attrs)], feeds))


def test_packed_argsort_is_stable_on_every_kind_of_float():
    random = np.random.default_rng(0)
    special = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-45, -1e-45], "f4")
    any_bits = random.integers(0, 2**32, 200, "u4").view("f4")
    x = random.choice(np.concatenate([np.repeat(special, 20), any_bits]), (3, 700))
    node = FUNCTIONS[np.argsort](x, kind="stable")
    assert graph.definition(node) is not None
    np.testing.assert_array_equal(compute([node])[0], np.argsort(x, kind="stable"), strict=True)


def test_ranges_are_bit_identical():
    random = np.random.default_rng(0)
    for start, span, step in (random.random((100, 3)) * (20, 50, 1) + (-10, 0, 0.01)).tolist():
        for dtype in ("float32", "float64"):
            for function, last in ((np.arange, step), (np.linspace, int(span))):
                (got,) = by_definitions([FUNCTIONS[function](start, start + span, last, dtype=dtype)], {})
                assert got.tobytes() == function(start, start + span, last, dtype=dtype).tobytes()


def test_random_keys_index_and_assign_as_in_numpy():
    random, x = np.random.default_rng(0), np.arange(81).reshape(3, 3, 3, 3)
    row = np.array([True, False, True])
    entries = [1, -3, None, ..., slice(None), slice(1, None), slice(None, None, -2), [0, 2], [[1], [-1]], row, True]
    entries += [np.array(2), np.outer(row, row[::-1] & [True, True, False])]
    for _ in range(1500):
        key = tuple(entries[k] for k in random.integers(len(entries), size=random.integers(1, 6)))
        try:
            wanted = x[key]
        except IndexError:
            with pytest.raises(IndexError):
                functions.getitem(x, key)
            continue
        got, cleared = reference.evaluate([functions.getitem(x, key), functions.setitem(x, key, -1)])
        np.testing.assert_array_equal(got, wanted, strict=True, err_msg=str(key))
        np.testing.assert_array_equal(cleared, assigned(x, key, -1), err_msg=str(key))


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"])
def test_tiny_floats_are_summed_in_float32(dtype):
    x = taut.tensor(np.tile(np.float32([0, 2]), 5000)).astype(dtype)
    assert [float(y) for y in (x.mean(), x.std(), x.var())] == [1, 1, 1] and x.mean().dtype == x.dtype
