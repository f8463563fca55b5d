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
