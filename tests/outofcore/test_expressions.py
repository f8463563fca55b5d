import random
import tracemalloc

import numpy as np
import pytest
from random_graphs import RandomGraph, assert_identical, seeds

import taut
from taut import graph
from taut.dtypes import as_dtype
from taut.formats.positioned import PositionedFile
from taut.graph import reference
from taut.outofcore import evaluate, tiling
from taut.outofcore.passes import Pass
from taut.tensors import wrap

RNG = np.random.default_rng(0)
X = RNG.standard_normal((601, 53))
W = RNG.standard_normal((53, 4))
STANDARDISED = "tanh((x - mean(x, axis=0)) / std(x, axis=0))"
NAMES = vars(np) | {"sliding_window_view": np.lib.stride_tricks.sliding_window_view}


def streamed(expression, **options):
    taut.save("out.npy", expression, **options)
    return np.load("out.npy")


@pytest.fixture
def bytes_read(monkeypatch):
    counts, read_into = [], PositionedFile.read_into

    def counted(file, targets):
        counts.extend(len(buffer) for _, buffer in targets)
        read_into(file, targets)

    monkeypatch.setattr(PositionedFile, "read_into", counted)
    return counts


@pytest.mark.parametrize(
    "formula",
    [
        STANDARDISED,
        "exp(x - max(x, axis=1, keepdims=True)) / sum(exp(x), axis=1, keepdims=True)",
        "x - mean(x, axis=0) - mean(x, axis=1, keepdims=True) + var(x, ddof=1)",
        "x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2] - 4 * x[1:-1, 1:-1]",
        "x.T * w[:, :1]",
        "x[:53] + x[:53].T",
        "x[::-3, 50:2:-7] + x[-1, 0]",
        "x.reshape(53, 601) + arange(601)",
        "x.T.ravel()[5:]",
        "concatenate([x, sum(x, axis=0, keepdims=True), x[::2]])",
        "pad(x, 2, 'reflect') + roll(pad(x, 2), 100, axis=0)",
        "mean(sliding_window_view(x, 9, axis=0), axis=-1)",
        "x[[600, 3, -2, 3]][:, [1, 50]]",
        "w[(abs(x) * 5).astype(int32), 1]",
        "take_along_axis(x, argsort(x, axis=1)[:, :3], axis=1)",
        "x @ w",
        "x[:, :9].T @ x[:, :5]",
        "sort(x, axis=1) - median(x, axis=1, keepdims=True)",
        "x - median(x[:, 0])",
        "quantile(x, [0.1, 0.9], axis=1)",
        "argsort(x[:, :5], axis=0)",
        "cumsum(x, axis=0)",
        "cumsum(x > 0)",
        "interp(x, [-1, 1], [0, 5])",
        "stack([argmax(round(x)), argmin(round(x)), count_nonzero(x > 1)])",
        "argmax(round(x), axis=0)",
        "prod(1 + x / 100, axis=0) + any(x > 3, axis=0) + all(x > -3, axis=0) + ptp(x, axis=0)",
        "sum(x * 1j + 1, axis=0) + mean(x * 1j)",
        "x[:0] + sum(x[:0], axis=0)",
    ],
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_results_match_numpy_at_any_budget(lazy, formula, order):
    expression = taut.evaluate(formula, x=lazy(np.asarray(X, order=order)), w=W)
    expected = eval(formula, NAMES | {"x": X, "w": W})
    for memory in (60_000, None):
        np.testing.assert_allclose(streamed(expression, memory=memory), expected, 1e-9, 1e-9, strict=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", seeds(60))
def test_random_graphs_match_numpy_to_the_bit(lazy, seed):
    case = RandomGraph(seed)
    leaves = {
        node: random.Random(seed).choice([lazy, lazy, taut.open])(array).node for node, array in case.feeds.items()
    }
    outputs = {str(number): wrap(node) for number, node in enumerate(graph.substitute(case.outputs, leaves))}
    memory = max(3000, *(4 * np.prod(node.shape, dtype=int) for node in case.nodes))
    while True:
        try:
            taut.save("out.safetensors", outputs, memory=memory)
            break
        except taut.ExpressionError as refusal:
            assert "memory budget" in str(refusal) and memory < 10**8
            memory *= 4
    expected = reference.evaluate(case.outputs, case.feeds)
    for got, want in zip(taut.load("out.safetensors").values(), expected, strict=True):
        assert_identical(np.asarray(got), want)


@pytest.mark.parametrize(
    ("formula", "passes"),
    [
        (STANDARDISED, 2),
        ("(x - nanmean(x)) / nanstd(x) + nanmax(x) + argmax(x)", 2),
        ("x / sum(x, axis=1, keepdims=True)", 1),
        ("max(x) - min(x) + mean(x[1:] - x[:-1])", 1),
        ("x[2:] + x[1:-1] + x[:-2]", 1),
        ("x / max(abs(x - mean(x)))", 3),
    ],
)
def test_the_file_is_read_as_often_as_explain_says(lazy, bytes_read, formula, passes):
    array = RNG.standard_normal((20_000, 16))
    expression = taut.evaluate(formula, x=lazy(array))
    with taut.set_memory("500kB"):
        explanation = taut.explain(expression)
        assert not bytes_read
        streamed(expression)
    assert len(explanation.passes) == passes and explanation.kernels and not explanation.outside
    assert str(explanation).count("pass: reads 2.6 MB from x0.npy") == passes
    assert passes <= sum(bytes_read) / array.nbytes < passes * 1.02


@pytest.mark.parametrize("function", [np.fft.rfft, lambda x: np.linalg.det(x[:, 1:].reshape(-1, 2, 2))])
def test_library_calls_go_row_by_row(lazy, function):
    np.testing.assert_allclose(streamed(function(lazy(X)), memory=60_000), function(X))


def test_a_slice_reads_only_its_part(lazy, bytes_read):
    array = np.arange(1_000_000).reshape(100, -1)
    assert np.array_equal(lazy(array)[10:90:40, 5:8], array[10:90:40, 5:8])
    assert sum(bytes_read) == 2 * 3 * 8


def test_several_results_share_a_pass(lazy, bytes_read):
    x = lazy(X)
    total, highest = evaluate(x.sum(), x.max(axis=0), memory=50_000)
    assert np.isclose(float(total), X.sum()) and np.array_equal(highest, X.max(axis=0))
    taut.save("out.safetensors", {"a": x + 1, "b": x * 2, "c": x.min()}, memory=50_000)
    assert sum(bytes_read) == 2 * X.nbytes


def test_a_large_mean_does_not_cancel_the_spread(lazy):
    array = (1e6 + RNG.standard_normal((30_000, 2))).astype(np.float32)
    x = lazy(array)
    for memory in (10_000, 100_000):
        mean, spread = evaluate(x.mean(axis=0), x.std(axis=0), memory=memory)
        np.testing.assert_allclose(mean, array.mean(axis=0, dtype=float), rtol=2e-7)
        np.testing.assert_allclose(spread, array.std(axis=0, dtype=float), rtol=1e-6)


def test_sums_of_narrow_types_do_not_drift_or_overflow(lazy):
    with taut.set_memory(20_000):
        assert float(lazy(np.full(100_000, 0.125, np.float16)).sum()) == np.float16(12_500)
        assert int(lazy(np.full(100_000, 255, np.uint8)).sum()) == 25_500_000
        assert float(lazy(np.full(100_000, 255, np.uint8)).mean()) == 255


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["nansum", "nanmean", "nanstd", "nanvar", "nanmin", "max", "argmin", "std"])
def test_nan_in_some_blocks_or_all(lazy, name):
    array = RNG.standard_normal((9000, 4))
    array[:5000, 0] = array[:, 1] = array[[4000, 8000], 2] = np.nan
    with taut.set_memory(20_000):
        np.testing.assert_allclose(getattr(np, name)(lazy(array), axis=0), getattr(np, name)(array, axis=0))


def test_placeholders_variables_and_user_operations(lazy):
    class Halved(taut.Op):
        def define(self, x):
            return x / 2

    x, scale, total = lazy(X), taut.placeholder("scale", ("n",), "float64"), taut.variable("total", 1.0)
    with taut.set_memory(50_000):
        total.assign(total + taut.Expr(Halved(x * scale)).sum()).eval(scale=W[:, 0])
    assert np.isclose(float(total), 1 + (X * W[:, 0]).sum() / 2)
    with pytest.raises(taut.ExpressionError, match="no value was given for 'scale'"):
        taut.save("out.npy", x * scale)


def test_long_chains_neither_recurse_nor_multiply(lazy):
    def diffused(u):
        for _ in range(25):
            u = (u[2:] + u[1:-1] + u[:-2]) / 3
        return u

    np.testing.assert_allclose(streamed(diffused(lazy(X)), memory=400_000), diffused(X))


@pytest.mark.parametrize("formula", [STANDARDISED, "x.T + 1", "sort(x, axis=1)", "x[:, 3] * 2", "cumsum(x)"])
def test_memory_stays_within_the_budget(lazy, formula):
    expression = taut.evaluate(formula, x=lazy(RNG.random((6000, 500), np.float32)))
    taut.save("out.npy", expression, memory="3MB")  # the compiler's own memory is not the budget's
    tracemalloc.start()
    try:
        taut.save("out.npy", expression, memory="3MB")
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("sort(x.ravel())", "error in sort: it needs 31853 values of 31853 float64 at once"),
        ("x - nanargmax(x)", "error in nanargmax: it needs 601x53 values"),
        ("concatenate([x[:, 0], nanargmax(x)[None], x[:, 1]])", "error in nanargmax"),
    ],
)
def test_what_cannot_fit_is_refused_before_any_work(lazy, bytes_read, tmp_path, formula, message):
    with pytest.raises(taut.ExpressionError, match=f"{message}.* the memory budget is 50 kB"):
        taut.save("out.npy", taut.evaluate(formula, x=lazy(X)), memory="50kB")
    assert not bytes_read and [path.name for path in tmp_path.iterdir()] == ["x0.npy"]


def test_a_hundred_gigabytes_are_planned_without_visiting_every_block(monkeypatch):
    x, visited, block = taut.open(np.broadcast_to(np.float32(1), (160_000, 160_000))), [], Pass.block
    monkeypatch.setattr(Pass, "block", lambda sweep, region: visited.append(region) or block(sweep, region))
    monkeypatch.setattr(tiling, "BLOCK_TIME", 1_000_000)
    assert len(taut.explain(np.pad(x, 1) - x.mean()).passes) == 2
    assert len(visited) < 2000


def test_a_large_result_is_not_evaluated_into_memory(lazy, monkeypatch):
    monkeypatch.setenv("TAUT_MEMORY", "100 KiB")
    assert taut.get_memory() == 102_400
    with pytest.raises(taut.ExpressionError, match=r"the result is 601x53 float64.*taut\.save"):
        np.asarray(lazy(X) + 1)


@pytest.mark.parametrize("amount", [0, -5, "lots", "5 parsecs", True, float("nan")])
def test_a_budget_must_be_an_amount(amount):
    with pytest.raises(taut.ExpressionError, match="is not an amount of memory"):
        taut.set_memory(amount)


@pytest.mark.parametrize(
    ("formula", "operation", "index"),
    [
        ("log(x) + 1", "log", (4321, 2)),
        ("log(x[1000:].T[::-1])", "log", (1, 3321)),
        ("x - mean(sqrt(x), axis=0)", "sqrt", (4321, 2)),
        ("x - sum(x - max(sqrt(x)))", "sqrt", (4321, 2)),
        ("sum(log(x).astype(int32))", "log", (4321, 2)),
        ("x / std(x, axis=0)", "divide", (0, 0)),
        ("x - sum(x * 1e305, axis=0)", "sum", (0,)),
        ("y * 2", "x1", (4999, 1)),
    ],
)
def test_finite_reports_the_index_in_the_whole(lazy, tmp_path, formula, operation, index):
    x, y = np.ones((2, 5000, 4))
    x[4321, 2], y[4999, 1] = -1, np.nan
    with pytest.raises(taut.NonFiniteError) as raised:
        taut.save("out.npy", taut.evaluate(formula, x=lazy(x), y=lazy(y)), finite=True, memory=50_000)
    assert (raised.value.operation, raised.value.index) == (operation, index)
    assert f"at index {index}" in str(raised.value) and not list(tmp_path.glob("*out*"))


def test_finite_passes_over_values_that_are_discarded(lazy):
    array = np.ones((5000, 2))
    array[4000, 1] = -1
    x = lazy(array)
    with taut.set_memory(50_000):
        assert float(np.where(x > 0, np.log(x), 0).sum().eval(finite=True)) == 0
        assert float(np.sqrt(x).sum(axis=0)[0].eval(finite=True)) == 5000


@pytest.mark.parametrize("memory", ["100kB", "1GB"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_sums_of_16_bit_floats_do_not_depend_on_the_budget(dtype, memory):
    values = (RNG.random((8, 3000)) * 100).astype(as_dtype(dtype))
    values[:, ::7] = np.nan
    taut.save("x.safetensors", values)
    x, exact = taut.open("x.safetensors"), values.astype(float)
    for formula in ("nanmean(x)", "nanstd(x, axis=1)", "nanmax(x)", "nansum(x / 64)", "nancumsum(x / 64)[-1]"):
        found = evaluate(eval(formula, NAMES, {"x": x}), memory=memory)
        assert found.dtype == values.dtype
        np.testing.assert_allclose(np.asarray(found).astype(float), eval(formula, NAMES, {"x": exact}), rtol=0.01)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (
            "argsort(x.ravel(), stable=True)",
            "argsort: it needs 31853 values of 31853 float32 at once, which takes 127.4 kB",
        ),
        ("x - unique(x)[0]", "unique: it needs all of 601x53 float32 at once, which takes 127.4 kB"),
        ("(x + 1).eval()", "eval: the result is 601x53 float32, which takes 127.4 kB"),
        ("x.ravel()[abs(x).astype(int32)]", "take: it needs 31853 values of 31853 float32"),
        ("x - argmax(x * 1j)", "argmax: it needs 31853 values of 31853 complex64 at once, which takes 254.8 kB"),
    ],
)
def test_a_refusal_gives_the_true_size_and_operation(lazy, formula, message):
    names = NAMES | {"x": lazy(X.astype("f4"))}
    with taut.set_memory(100_000), pytest.raises(taut.ExpressionError, match=f"error in {message}"):
        streamed(eval(formula, names))


def test_a_budget_without_its_unit_is_refused_at_once(lazy):
    with pytest.raises(taut.ExpressionError, match="give a unit, as in 16MB"):
        streamed(lazy(X) + 1, memory=16)
