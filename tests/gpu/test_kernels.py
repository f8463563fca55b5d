"""On a GPU: the CPU's property tests, and each schedule at its real size."""

import itertools

import numpy as np
import pytest
from elementary_cases import NAMES, arguments, errors_in_ulp, ufunc
from gpus import SCALES, fetched, needs_a_gpu, on_gpu, scale_down
from operation_loops import DTYPES, EXACT_NAMES, assert_same, cases_of, edge_values
from random_graphs import RandomComplexGraph, assert_identical, check, seeds

import taut
from taut import graph
from taut.execution import CompiledGraph, compute
from taut.runtime.cuda import driver
from taut.runtime.cuda.arrays import mirror

pytestmark = [needs_a_gpu, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def compute_on_gpu(outputs, feeds, writes={}):  # noqa: B006  (it is only read)
    """The inputs keep their layouts, and what is written to them is copied back."""
    placed = [mirror(array, driver.device(0)) for array in feeds.values()]
    results = CompiledGraph(outputs, list(feeds), placed, writes)(*placed)
    for array, copy in zip(feeds.values(), placed, strict=True):
        array[...] = copy.download()
    return [result.download() for result in results]


def on_both(build, operand_lists):
    """The results of the GPU and of the CPU, for each list of operands."""
    nodes = [[graph.input_node("x", x.shape, x.dtype) for x in operands] for operands in operand_lists]
    feeds = dict(zip(itertools.chain(*nodes), itertools.chain(*operand_lists), strict=True))
    outputs = [build(position, *inputs) for position, inputs in enumerate(nodes)]
    return zip(compute_on_gpu(outputs, feeds), compute(outputs, feeds), strict=True)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("seed", seeds(400))
def test_kernels_match_numpy_to_the_bit(seed, scale, monkeypatch):
    scale_down(monkeypatch, scale)
    check(seed, compute_on_gpu)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("seed", seeds(100))
def test_complex_kernels_match_numpy_to_the_bit(seed, scale, monkeypatch):
    scale_down(monkeypatch, scale)
    check(seed, compute_on_gpu, RandomComplexGraph)


@pytest.mark.parametrize("scale", ["real", "large"])
@pytest.mark.parametrize("name", EXACT_NAMES)
def test_an_exact_operation_matches_the_cpu(name, scale, monkeypatch):
    scale_down(monkeypatch, scale)
    cases = cases_of(name, 1, exact=True)
    grids = [np.meshgrid(*map(edge_values, case.dtypes)) for case in cases]
    operands = [[np.resize(x, x.size + -x.size % 32) for x in grid] for grid in grids]
    operands = [[x, np.maximum(y, 0)] for x, y in operands] if name == "power" else operands
    results = on_both(lambda _, *inputs: graph.apply(name, *inputs), operands)
    for case, given, pair in zip(cases, operands, results, strict=True):
        is_tie_free = name in ("minimum", "maximum", "fmin", "fmax")
        assert_same(*(x + x.dtype.type(0) if is_tie_free else x for x in pair), case, given)


def test_the_least_integers_keep_their_signs_through_absolute():
    for dtype in ("int8", "int16", "int32", "int64"):
        x = edge_values(np.dtype(dtype))
        assert_identical(fetched(abs(on_gpu(x)).astype("float32")), abs(x).astype("float32"))


@pytest.mark.parametrize("scale", ["real", "large"])
@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts_match_the_cpu(source, scale, monkeypatch):
    scale_down(monkeypatch, scale)
    values = np.resize(edge_values(source), 256)
    results = on_both(lambda position, x: graph.astype(x, DTYPES[position]), [[values]] * len(DTYPES))
    for dtype, pair in zip(DTYPES, results, strict=True):
        assert_same(*pair, dtype, [values])


@pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8")], ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_an_elementary_function_is_as_accurate_as_on_the_cpu(name, dtype):
    """The CPU's are tested against mpmath. These give the same bits, and float32's are checked against float64."""
    special = [grid.ravel() for grid in np.meshgrid(*[edge_values(dtype)] * ufunc(name).nin)]
    usual = arguments(name, dtype, 8000, np.random.default_rng(1))
    results = list(on_both(lambda _, *inputs: graph.apply(ufunc(name), *inputs), [usual, special]))
    for given, pair in zip([usual, special], results, strict=True):
        assert_same(*pair, name, given)
    if dtype.itemsize == 4:
        wide = ufunc(name)(*(x.astype(np.float64) for x in usual))
        assert errors_in_ulp(name, usual, results[0][0], wide).max() <= 2


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("divisors", [(), (1, 1), (2048, 1), (2048, 256)], ids=str)
def test_division_is_correctly_rounded(dtype, divisors):
    rng = np.random.default_rng(0)
    divide, edges = taut.fuse(lambda a, b: a / b), edge_values(np.dtype(dtype))

    def values(shape, round):
        any_bits = np.frombuffer(rng.bytes(int(np.prod(shape)) * edges.itemsize), dtype).reshape(shape)
        return np.asarray([any_bits, rng.normal(size=shape), rng.choice(edges, shape)][round], dtype)

    for left, right in list(itertools.product(range(3), repeat=2)) * 3:
        a, b = values((2048, 256), left), values(divisors, right)
        assert_identical(fetched(divide(on_gpu(a), on_gpu(b))), a / b)


SHAPES = [(5_000_001,), (1 << 22,), (200_000, 12), (9001, 50), (3000, 1000), (1100, 9000), (5, 400_000), (70, 300, 44)]


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_large_reductions_and_row_chains(shape, dtype):
    def everything(x, axis):
        totals = x.sum(axis), x.min(axis), (x > 4).any(axis), x - x.max(axis, keepdims=True)
        return (*totals, x.argmax(axis)) if type(axis) is not tuple else totals

    x = np.random.default_rng(0).integers(0, 4, shape).astype(dtype)
    x.flat[x.size // 3], x.flat[-1] = 5, 6
    for axis in [0, *([-1, None] if x.ndim > 1 else []), *([1, (0, 2)] if x.ndim > 2 else [])]:
        for got, want in zip(taut.fuse(everything)(on_gpu(x), axis), everything(x, axis), strict=True):
            assert_identical(fetched(got), np.asarray(want))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float64"])
@pytest.mark.parametrize("shape", [(1200, 1600), (1201, 1003), (500_000, 3), (400_000, 20), (90, 130, 110)], ids=str)
def test_large_views(shape, dtype):
    def everything(x):
        return np.ascontiguousarray(x.T), x[1:] + x[:-1], x[..., ::-1] * 2, x * x[0], x + x[..., :1], x[::2, 1:] + 1

    x = np.random.default_rng(0).integers(0, 9, shape).astype(dtype)
    for position, want in enumerate(everything(x)):
        assert_identical(fetched(taut.fuse(lambda x, k=position: everything(x)[k])(on_gpu(x))), want)


@pytest.mark.parametrize("shape", [(20_000_000,), (4_000_000, 10), (1100, 40_000)], ids=str)
def test_a_float_sum_keeps_its_accuracy(shape):
    x = np.full(shape, 0.1, np.float32)
    axis = int(np.argmax(shape))
    np.testing.assert_allclose(fetched(on_gpu(x).sum(axis)), x.sum(axis, dtype=np.float64), rtol=5e-7)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("shape", "axis"), [((4099,), 0), ((2048, 6), 0), ((1100, 10), 0), ((3, 2001), 1)], ids=str)
def test_a_variance_in_one_pass_is_as_accurate_as_in_two(shape, axis, dtype, monkeypatch):
    scale_down(monkeypatch, "large")
    eps = np.finfo(dtype).eps
    x = np.sort(np.random.default_rng(0).normal(0.1 / eps**0.5, 1, shape), axis).astype(dtype)
    node = graph.input_node("x", shape, dtype)
    mean, variance = compute_on_gpu([graph.reduce(name, node, axis) for name in ("mean", "var")], {node: x})
    wide = x.astype(np.longdouble)
    np.testing.assert_allclose(mean, wide.mean(axis), rtol=4 * eps)
    np.testing.assert_allclose(variance, wide.var(axis), rtol=4 * eps)


def test_sizes_past_two_to_the_31():
    count = 2**31 + 2**20
    ones = taut.of("uint8").on("cuda").with_shape(count).all(1)
    marked = (ones + (taut.arange(count) == count - 3)).eval()
    assert (marked.sum().item(), marked.argmax().item()) == (count + 1, count - 3)
    assert marked[on_gpu([0, count - 3])].tolist() == [1, 2]
    columns = marked.reshape(-1, 1024).sum(axis=0)
    assert columns[-4:].tolist() == [count // 1024 + extra for extra in (0, 1, 0, 0)]
    assert marked.reshape(-1, 1024).max(axis=1)[-2:].tolist() == [1, 2]
    assert marked.reshape(1024, -1).T.copy().eval()[-3, -2:].tolist() == [1, 2]
