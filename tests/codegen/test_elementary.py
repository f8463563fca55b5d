"""Elementary functions against mpmath, and their special values against NumPy."""

from functools import cache

import mpmath
import numpy as np
import pytest
from elementary_cases import NAMES, arguments, errors_in_ulp, ufunc
from operation_loops import TARGETS, Case, Loops, assert_same, cases_of, edge_values

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
every_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
every_float = pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8")], ids=str)
every_function = pytest.mark.parametrize("name", NAMES)

# The nearest that any float32 and any float64 come to a multiple of pi / 2, and others that come near.
HARD_ANGLES = [16367173 * 2.0**72, 6381956970095103 * 2.0**797, 45.553093477052, 252.89820861816406, 1e22]
IN_MPMATH = {
    "exp2": lambda x: mpmath.power(2, x),
    "log2": lambda x: mpmath.log(x, 2),
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    "float_power": mpmath.power,
    "logaddexp": lambda a, b: max(a, b) + mpmath.log1p(mpmath.exp(-abs(a - b))),
    "logaddexp2": lambda a, b: max(a, b) + mpmath.log1p(mpmath.power(2, -abs(a - b))) / mpmath.ln2,
}


@cache
def compiled(name, dtype, target, lanes=8, uniform=None):
    case = Case(name, (dtype,) * ufunc(name).nin, dtype, lanes, uniform)
    loops = Loops([case], target)
    return lambda *operands: loops(case, *operands)


def special_arguments(name, dtype):
    return [grid.ravel() for grid in np.meshgrid(*[edge_values(dtype)] * ufunc(name).nin)]


@cache
def true_values(name, dtype):
    """Arguments whose results are finite and not zero, and those results."""
    operands = arguments(name, dtype, 30, np.random.default_rng(1))
    if len(operands) == 1:
        operands = [np.concatenate([operands[0], edge_values(dtype), np.array(HARD_ANGLES).astype(dtype)])]
    elif name == "logaddexp2":  # where the steps towards a normal result are subnormal
        operands = np.append(operands, np.array([[3.75e-321], [-1022.0000386705692]], dtype), axis=1)
    rough = ufunc(name)(*operands, dtype=np.float64).astype(dtype)
    operands = [x[np.isfinite([rough, *operands]).all(axis=0) & (rough != 0)] for x in operands]
    function = IN_MPMATH.get(name) or getattr(mpmath, name.replace("arc", "a"))
    with mpmath.workprec(120):
        return operands, [function(*map(mpmath.mpf, row)) for row in zip(*[x.tolist() for x in operands], strict=True)]


@every_target
@every_float
@every_function
def test_the_error_is_within_2_ulp(name, dtype, target):
    operands, wanted = true_values(name, dtype)
    got = compiled(name, dtype, target)(*operands)
    sizes = np.array([abs(float(value)) for value in wanted])
    if name.startswith("logaddexp"):
        sizes = np.maximum(sizes, abs(got - np.maximum(*operands)))
    units = np.spacing(np.nextafter(sizes.astype(dtype), dtype.type(0))).tolist()
    errors = np.array([float(abs(y - true) / unit) for y, true, unit in zip(got.tolist(), wanted, units, strict=True)])
    assert len(errors) > 50
    assert errors.max() <= 2, [x[errors.argmax()] for x in operands]


@every_target
@every_float
@every_function
def test_zeros_infinities_and_nans_are_numpys(name, dtype, target):
    operands = special_arguments(name, dtype)
    wide = ufunc(name)(*[x.astype(np.float64) for x in operands])
    got = compiled(name, dtype, target)(*operands)
    special = ~np.isfinite([wide.astype(dtype), got, *operands]).all(axis=0) | (got == 0) | (wide == 0)
    errors = errors_in_ulp(name, operands, got, wide)
    # SciPy's erfc flushes subnormal results to zero.
    errors[~special | (name == "erfc") & (wide == 0) & (got > 0) & (got < np.finfo(dtype).smallest_normal)] = 0
    assert errors.max() <= 2, [x[errors.argmax()] for x in (*operands, got, wide)]


@every_float
@every_function
def test_a_lane_does_not_depend_on_its_neighbours(name, dtype):
    rng = np.random.default_rng(2)
    both = zip(arguments(name, dtype, 200, rng), special_arguments(name, dtype), strict=True)
    operands = rng.permutation(np.stack([np.concatenate(pair) for pair in both]), axis=1)
    alone, together = (compiled(name, dtype, TARGETS["host"], lanes)(*operands) for lanes in (1, 8))
    assert_same(together, alone, name, operands)


@pytest.mark.parametrize("lanes", [2, 3, 64])
def test_huge_angles_reach_their_own_lanes(lanes):
    dtype, host = np.dtype("f4"), TARGETS["host"]
    angles = np.random.default_rng(3).permutation(edge_values(dtype))
    assert_same(compiled("tan", dtype, host, lanes)(angles), compiled("tan", dtype, host)(angles), lanes, [angles])


@every_float
@pytest.mark.parametrize("name", ["power", "arctan2", "hypot", "logaddexp"])
@pytest.mark.parametrize("side", [0, 1])
def test_a_uniform_operand_changes_no_result(name, dtype, side):
    values, host = edge_values(dtype), TARGETS["host"]
    for scalar in values:
        operands = (values, scalar) if side else (scalar, values)
        if name == "power" and side and scalar in (2, 0.5, -1):
            wanted = values**scalar
        elif name == "power" and side and scalar in range(-32, 33):
            continue  # the next test
        else:
            wanted = compiled(name, dtype, host)(*np.broadcast_arrays(*operands))
        assert_same(compiled(name, dtype, host, uniform=side)(*operands), wanted, name, operands)


@every_target
@every_float
def test_a_whole_exponent_is_within_1_ulp(dtype, target):
    rng = np.random.default_rng(4)
    for exponent in (-32, -7, -3, -2, 3, 5, 6, 12, 31, 32):
        reach = 1.1 * np.finfo(dtype).maxexp / abs(exponent)
        bases = np.append(
            edge_values(dtype), (rng.choice([-1, 1], 60) * 2 ** rng.uniform(-reach, reach, 60)).astype(dtype)
        )
        got, rough = compiled("power", dtype, target, uniform=1)(bases, dtype.type(exponent)), bases**exponent
        ordinary = np.isfinite(rough) & (rough != 0)
        assert_same(got[~ordinary], rough[~ordinary], exponent, [bases[~ordinary]])
        with mpmath.workprec(120):
            for x, y in zip(bases[ordinary].tolist(), got[ordinary], strict=True):
                assert abs(float(y) - mpmath.mpf(x) ** exponent) <= float(np.spacing(abs(y))), (x, exponent)


@every_target
@every_float
def test_results_that_users_expect_to_be_exact_are(dtype, target):
    def run(name, *operands):
        return compiled(name, dtype, target)(*np.broadcast_arrays(*map(np.atleast_1d, operands))).tolist()

    whole, pi = np.arange(11), float(dtype.type(np.pi))
    bases, exponents = (grid.ravel() for grid in np.meshgrid(np.arange(-60, 61), np.arange(5)))
    assert run("power", bases, exponents) == (bases**exponents).tolist()
    assert run("power", 10, whole) == (10**whole).tolist()
    assert run("exp2", whole) == (2**whole).tolist()
    assert run("log10", 10**whole) == run("log2", 2**whole) == run("cbrt", whole**3) == whole.tolist()
    assert run("hypot", 3 * whole, 4 * whole) == (5 * whole).tolist()
    assert run("exp", 0) == run("cos", 0) == run("cosh", 0) == run("erfc", 0) == run("sin", pi / 2) == [1]
    assert run("tanh", [20, np.inf]) == run("erf", [6, np.inf]) == [1, 1]
    assert run("arccos", [1, 0, -1]) == run("arctan2", [0, 1, 0], [1, 0, -1]) == [0, pi / 2, pi]
    assert run("arctan", [1, np.inf]) == [pi / 4, *run("arcsin", 1)] == [pi / 4, pi / 2]


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sin"])
def test_16_bit_floats_round_the_float32_result(name):
    cases = [case for case in cases_of(name, 8) if case.result.itemsize == 2]
    loops = Loops(cases, TARGETS["host"])
    assert len(cases) == 2
    for case in cases:
        every = np.arange(2**16, dtype=np.uint16).view(case.result)
        wanted = compiled(name, np.dtype("f4"), TARGETS["host"])(every).astype(case.result)
        assert_same(loops(case, every), wanted, case, [every])
