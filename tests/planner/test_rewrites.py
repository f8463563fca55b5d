import ml_dtypes
import numpy as np
import pytest
from elementary_cases import arguments, errors_in_ulp
from operation_loops import assert_same, edge_values

from taut import graph
from taut.graph.reference import evaluate
from taut.planner.rewrites import cheaper

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def rewritten(name, values, scalar, *, scalar_first=False):
    """What the cheaper form computes, or None if there is none."""
    operands = [graph.data(values), graph.constant(values.dtype.type(scalar))]
    node = graph.apply(name, *operands[:: -1 if scalar_first else 1])
    new = cheaper(node)
    assert (new.shape, new.dtype) == (node.shape, node.dtype)
    return None if new is node else evaluate([new])[0]


@pytest.mark.parametrize(
    ("name", "dtypes", "scalars"),
    [
        ("power", ["f4", "f8"], [0, 1, 2, -1, 0.5]),
        ("power", ["i1", "u2", "i4", "i8"], [0, 1, 2, 3, 7, 64]),
        ("divide", ["f2", ml_dtypes.bfloat16, "f4", "f8"], [2, -0.25, 2.0**-14, 2.0**15]),
        ("floor_divide", ["i1", "u1", "i8", "u8"], [1, 2, 64]),
        ("remainder", ["i1", "u1", "i8", "u8"], [1, 2, 64]),
    ],
)
def test_a_rewrite_gives_numpys_bits(name, dtypes, scalars):
    for values in (edge_values(np.dtype(dtype)) for dtype in dtypes):
        for scalar in scalars:
            wanted = getattr(np, name)(values, values.dtype.type(scalar))
            assert_same(rewritten(name, values, scalar), wanted, (name, scalar), [values])


@pytest.mark.parametrize("exponent", [3, 4, -2, 1.5, -0.5])
def test_a_small_power_stays_within_2_ulp(exponent):
    dtype = np.dtype("f4")
    values = np.concatenate([edge_values(dtype), *arguments("exp", dtype, 20_000, np.random.default_rng(0))])
    wide = np.power(values.astype(float), np.full(len(values), exponent))
    assert errors_in_ulp("power", [values], rewritten("power", values, exponent), wide).max() <= 2


def test_a_power_of_two_is_exp2():
    values = edge_values(np.dtype("f8"))
    assert_same(rewritten("power", values, 2, scalar_first=True), np.exp2(values), "power", [values])


@pytest.mark.parametrize(
    ("name", "dtype", "scalar"),
    [
        *(("divide", "f4", scalar) for scalar in (41, 0, np.inf, np.nan, 2.0**-140)),
        ("divide", "f8", 5e-324),
        ("power", "f4", 5),
        ("power", "f2", 3),
        ("floor_divide", "i4", -2),
        ("floor_divide", "f4", 2),
        ("remainder", "i4", 0),
    ],
)
def test_no_rewrite_where_it_would_change_results(name, dtype, scalar):
    assert rewritten(name, np.ones(3, dtype), scalar) is None


@pytest.mark.parametrize("name", ["minimum", "maximum"])
@pytest.mark.parametrize("scalar_first", [False, True])
def test_a_constant_bound_lets_nans_through(name, scalar_first):
    values = edge_values(np.dtype("f4"))
    for bound in (-1.5, 3, np.inf):
        got = rewritten(name, values, bound, scalar_first=scalar_first)
        assert_same(got, getattr(np, name)(values, np.float32(bound)), (name, bound), [values])
    assert rewritten(name, values, np.nan, scalar_first=scalar_first) is None


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("source", ["u1", "i1", "i2", "u2"])
def test_narrow_integers_are_divided_exactly(source, dtype):
    every = np.arange(np.iinfo(source).min, np.iinfo(source).max + 1).astype(source)
    rewrites = 0
    for divisor in np.array([255, 127.5, 32767, 65535, 10000, 3, -7, 0.1, 0, np.inf], dtype):
        node = graph.apply("divide", graph.astype(every, dtype), divisor)
        rewrites += cheaper(node) is not node
        assert_same(evaluate([cheaper(node)])[0], every.astype(dtype) / divisor, divisor, [every])
    assert rewrites >= 2
