"""Complex numbers in kernels, against NumPy and mpmath."""

import os
import sys

import mpmath
import numpy as np
import pytest
from random_graphs import RandomComplexGraph, assert_identical, check, seeds
from running import node_for, program_for

import taut
from taut import graph
from taut.execution import compute
from taut.graph import reference
from taut.graph.complexes import COMPLEX, IMAG, REAL
from taut.graph.leaves import CONSTANT
from taut.planner.complex_formulas import FORMULAS
from taut.planner.plan import Launch
from taut.planner.simplify import LEAVES, simplify

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")
each_dtype = pytest.mark.parametrize("dtype", ["complex64", "complex128"])

# The bound on each part's error, in ULP.
BOUNDS = {"sqrt": 3, **dict.fromkeys(("log", "log2", "log10"), 4), "tan": 8, "tanh": 8}
BOUNDS |= dict.fromkeys(("exp", "sin", "cos", "sinh", "cosh"), 5)
BOUNDS |= dict.fromkeys(("arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"), 5)
POWERS = {"power", "float_power"}
ROUNDED = {*BOUNDS, *POWERS, "absolute", "exp2", "expm1", "log1p"}


def in_kernels(build, *values):
    program = program_for(lambda *nodes: [build(*nodes)], *values)
    assert all(isinstance(step, Launch) for step in program.plan.steps)
    return program(*values)[0]


def normal(shape, dtype="complex128", seed=0):
    return np.random.default_rng(seed).standard_normal((*shape, 2)).view(complex)[..., 0].astype(dtype)


def grid(dtype, extreme=True):
    info = np.finfo(dtype)
    limits = [info.max, info.smallest_subnormal, info.tiny, np.log(info.max) + 0.2, np.log(info.max) * 1.5, 1e4]
    sizes = np.array([0, 1, 2, 0.5, 3.3, np.inf, *(limits if extreme else ())], info.dtype)
    parts = np.concatenate([sizes, -sizes, np.array([np.nan], info.dtype)])
    return COMPLEX.reference(parts[:, None], parts).ravel()


def operands_for(ufunc, z):
    return [z] if ufunc.nin == 1 else [np.repeat(z, len(z)), np.tile(z, len(z))]


@pytest.mark.parametrize("seed", seeds(80))
def test_random_graphs_match_numpy_to_the_bit(seed):
    check(seed, compute, RandomComplexGraph)


@each_dtype
@pytest.mark.parametrize("name", sorted(FORMULAS.keys() - ROUNDED))
def test_arithmetic_has_numpys_bits(name, dtype):
    ufunc = getattr(np, name)
    operands = operands_for(ufunc, np.concatenate([grid(dtype), normal((40,), dtype)]))
    if name in ("multiply", "square") and "TAUT_CPU" in os.environ:
        pytest.skip("NumPy uses this processor's fused multiply-add")
    assert_identical(in_kernels(lambda *xs: graph.apply(name, *xs), *operands), ufunc(*operands))


@pytest.mark.skipif(sys.platform != "linux", reason="the C standard leaves some signs to each library")
@each_dtype
@pytest.mark.parametrize("name", sorted(ROUNDED - POWERS))
def test_special_values_are_numpys(name, dtype):
    z = grid(dtype)
    got, want = in_kernels(lambda x: graph.apply(name, x), z), getattr(np, name)(z)
    for part, wanted in ((got.real, want.real), (got.imag, want.imag)):
        info = np.finfo(dtype)
        np.testing.assert_allclose(part, wanted, rtol=8 * info.eps, atol=4 * info.smallest_subnormal, strict=True)
        assert (np.signbit(part) == np.signbit(wanted))[~np.isnan(wanted)].all()


@each_dtype
@pytest.mark.parametrize("name", BOUNDS)
def test_each_part_is_within_its_bound(name, dtype):
    rng, count = np.random.default_rng(1), len(seeds(30))
    circle = np.exp(1j * rng.uniform(-4, 4, count) + rng.normal(size=count) * 10 ** rng.uniform(-9, 0, count))
    spread = rng.normal(size=(count, 2)) * 10 ** rng.uniform(-6, 1.3, (count, 2))
    z = np.concatenate([normal((count,)) * 2, circle, spread.view(complex)[:, 0]]).astype(dtype)
    true = {"log2": lambda x: mpmath.log(x, 2)}.get(name) or getattr(mpmath, name.replace("arc", "a"))
    with mpmath.workdps(60):
        pairs = zip(in_kernels(lambda x: graph.apply(name, x), z), map(true, z.tolist()), strict=True)
        parts = [pair for got, want in pairs for pair in ((got.real, want.real), (got.imag, want.imag))]
        least = np.finfo(dtype).eps * name.startswith("log")  # the unit circle passes between floats
        errors = [abs(float(got) - want) / float(np.spacing(max(abs(got), least))) for got, want in parts]
    print(name, dtype, float(max(errors)))
    assert max(errors) <= BOUNDS[name]


@each_dtype
def test_whole_powers_have_numpys_bits_whether_or_not_the_exponent_is_known(dtype):
    z = np.concatenate([grid(dtype), normal((40,), dtype)])
    for count in (0, 1, 2, 3, 4, 7, 99, -1, -2, -6):
        want = np.power(z, count)
        assert_identical(in_kernels(lambda x, count=count: graph.apply("power", x, count), z), want)
        assert_identical(compute([graph.apply("power", z, np.full(len(z), count, dtype))])[0], want)


@pytest.mark.skipif(sys.platform == "win32", reason="its C library gives NumPy other infinities")
@each_dtype
def test_other_powers_are_close_to_numpys(dtype):
    base, exponent = operands_for(np.power, grid(dtype, extreme=False))
    got, want = in_kernels(lambda *xs: graph.apply("power", *xs), base, exponent), np.power(base, exponent)
    finite = np.isfinite(want)
    np.testing.assert_allclose(got[finite], want[finite], rtol=40 * np.finfo(dtype).eps)
    assert_identical(got[~finite], want[~finite])


def test_a_product_of_scalars_is_pythons():
    for a, b in zip(normal((20,)).tolist(), normal((20,), seed=1).tolist(), strict=True):
        nodes = node_for(a), node_for(b)
        assert compute([graph.apply("multiply", *nodes)], dict(zip(nodes, (a, b), strict=True)))[0] == a * b


@pytest.mark.parametrize("scalar", [2 - 3j, np.complex64(2 - 3j), np.array(2 - 3j), 2.5, 3, True], ids=repr)
@pytest.mark.parametrize("dtype", ["complex64", "float32", "int8"])
def test_scalars_promote_as_in_numpy(scalar, dtype):
    x = np.arange(40).astype(dtype)
    assert_identical(in_kernels(lambda a, b: graph.apply("add", a, b), x, scalar), x + scalar)
    assert_identical(in_kernels(lambda a: graph.apply("add", a, scalar), x), x + scalar)


def test_only_parts_are_computed_on():
    z, weak, x = node_for(np.complex64(1)), node_for(1j), node_for(1.0)
    product = graph.weaken(graph.apply("multiply", weak, graph.apply("add", x, 2j)))
    roots = [product, graph.apply("exp", graph.apply("divide", z, product)), IMAG(product), REAL(graph.constant(3j))]
    simple = simplify(roots)
    assert [root.op for root in simple[:2]] == [COMPLEX, COMPLEX]
    assert simple[3].op is CONSTANT
    for node in graph.topological(simple):
        assert node.dtype.kind != "c" or node.op in LEAVES or node in simple
        assert node.op in (REAL, IMAG) or all(arg.dtype.kind != "c" for arg in node.args)
    feeds = {z: np.complex64(1 + 2j), weak: 3 - 1j, x: 0.5}
    for got, want in zip(compute(roots, feeds), reference.evaluate(roots, feeds), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6, strict=True)


@each_dtype
@pytest.mark.parametrize("name", ["mean", "var", "std"])
def test_statistics_are_kernels(name, dtype):
    z = normal((50, 70), dtype)
    for axis in (None, 0):
        got = in_kernels(lambda x, axis=axis: graph.reduce(name, x, axis), z)
        np.testing.assert_allclose(got, getattr(np, name)(z, axis), rtol=200 * np.finfo(dtype).eps, strict=True)


def test_a_formula_and_a_gather_need_no_temporary():
    z, chosen = normal((1000,)), np.array([5, -1, 7])
    program = program_for(lambda x, k: [graph.apply("exp", graph.take(x, k))], z, chosen)
    assert [buffer.role for buffer in program.plan.buffers] == ["input", "input", "result"]
    np.testing.assert_allclose(program(z, chosen)[0], np.exp(z[chosen]), rtol=1e-15)


def test_a_result_is_laid_out_like_its_operand():
    assert in_kernels(lambda x: graph.apply("multiply", x, 2j), normal((30, 20)).T).flags.f_contiguous


@pytest.mark.parametrize("dtype", ["complex64", "complex128", "clongdouble", "longdouble", "S3", "U5", "M8[s]"])
def test_any_dtype_is_stored_through_a_reversed_stride(dtype):
    values, out = np.arange(6002).reshape(-1, 2).astype(dtype)[::2], np.zeros((3001, 2), dtype)[::-2]
    target = node_for(out)
    compute([], {target: out}, {target: graph.data(values)})
    np.testing.assert_array_equal(out, values)


def test_parts_and_conjugates_of_expressions_stay_lazy():
    def formula(z):
        return z.real * np.imag(z.conj()) + np.real(z.conjugate() * 1j) * z.imag

    z, lazy = normal((30,)), formula(taut.placeholder("z", (30,), "complex128"))
    assert_identical(np.asarray(lazy.eval({"z": z})), formula(z))
    assert_identical(taut.evaluate("z.conj().imag + real(z)", z=z), z.real - z.imag)


def test_what_has_no_formula_is_numpys():
    z = normal((30,))
    assert_identical(taut.evaluate("cumprod(z + 1) * 2", z=z), np.cumprod(z + 1) * 2)
    if np.dtype("clongdouble") != z.dtype:
        assert_identical(taut.evaluate("z * z", z=z.astype("clongdouble")), z.astype("clongdouble") ** 2)
    assert_identical(taut.evaluate("exp(z) * z", z=z[:0]), z[:0])
