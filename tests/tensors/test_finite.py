import inspect

import numpy as np
import pytest

import taut

X = np.float32([[1, 2, 4], [8, -3, 0]])


def through_eval(function, array):
    return function(taut.placeholder("x", array.shape, array.dtype)).eval(x=array, finite=True)


def through_compile(function, array):
    return taut.compile(function(taut.placeholder("x", array.shape, array.dtype)), finite=True)(x=array)


def through_fuse(function, array):
    return taut.fuse(finite=True)(function)(array)


@pytest.fixture(params=[through_eval, through_compile, through_fuse])
def run(request):
    return request.param


def failure(run, function, array=X):
    with pytest.raises(taut.NonFiniteError) as caught:
        run(function, array)
    return caught.value


def test_the_error_names_the_origin_its_operands_and_the_line(run):
    def model(x):
        shifted = x - 1
        scaled = np.sqrt(shifted) * 2
        return (scaled.T + 1).sum(axis=1)

    error = failure(run, model)
    assert (error.operation, error.index) == ("sqrt", (1, 1))
    assert str(error).startswith("error in sqrt: sqrt(-4.0) gave nan at index (1, 1)")
    assert f"{__file__}:{inspect.getsourcelines(model)[1] + 2}\n    scaled = np.sqrt(shifted) * 2" in str(error)


@pytest.mark.parametrize(
    ("function", "operation", "index"),
    [
        (lambda x: np.exp(x * 20) / np.exp(x * 20), "exp", (1, 0)),
        (lambda x: (1 / x)[::-1].reshape(6) * 0, "divide", (1, 2)),
        (lambda x: np.log(x)[:, 2] + 1, "log", (1, 2)),
        (lambda x: np.concatenate([x, np.sqrt(x)])[[3, 0]], "sqrt", (1, 1)),
        (lambda x: np.where(x == 0, 1 / x, np.sqrt(abs(x)) + np.where(x < 0, 0, np.sqrt(x))), "divide", (1, 2)),
        (lambda x: np.maximum(-1 / (x + 3), np.sqrt(x)), "sqrt", (1, 1)),
        (lambda x: (abs(x) * 4e37).sum(axis=1), "sum", (1,)),
        (lambda x: np.cumsum(np.sqrt(x), axis=1)[:, 2], "sqrt", (1, 1)),
        (lambda x: x @ np.sqrt(x).T, "sqrt", (1, 1)),
        (lambda x: np.sort(np.sqrt(x)), "sqrt", (1, 1)),
        (lambda x: np.median(np.sqrt(x - 2), axis=1)[1], "sqrt", (1, 1)),
        (lambda x: np.sqrt(x).std(), "sqrt", (1, 1)),
        (lambda x: (x * 1e4).astype(np.float16), "astype", (1, 0)),
        (lambda x: np.where(x > 0, x, -np.inf) * 2, "where", (1, 1)),
        (lambda x: np.sqrt(x) * 1j, "sqrt", (1, 1)),
        (lambda x: np.sqrt(x).astype(np.int32) + 1, "sqrt", (1, 1)),
        (lambda x: np.sqrt(x).argmax(axis=1), "sqrt", (1, 1)),
        (lambda x: x[0][np.sqrt(x).astype(np.int32) + 7], "sqrt", (1, 1)),
        (lambda x: np.argsort(np.sqrt(x)), "sqrt", (1, 1)),
        (lambda x: np.sqrt(x).sum(dtype=np.int64), "sqrt", (1, 1)),
    ],
)
def test_the_value_that_reached_the_result_is_followed_back(function, operation, index):
    error = failure(through_eval, function)
    assert (error.operation, error.index) == (operation, index)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.where(x > 0, np.log(x), 0),
        lambda x: np.where(x > 0, np.log(x).astype(np.int32), 0),
        lambda x: np.where((x > 0).all(axis=1), np.log(x).argmax(axis=1), -1),
        lambda x: np.log(x).astype(np.int32)[0],
        lambda x: np.exp(-1 / (x * x)),
    ],
)
def test_a_discarded_value_raises_nothing(run, function):
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(run(function, X), function(X), rtol=1e-6)


@pytest.mark.parametrize("position", [0, 150_000, 300_002])
def test_an_input_is_named_at_any_position(run, position):
    values = np.ones(300_003, "f4")
    values[position] = np.nan
    error = failure(run, lambda x: x * 2 + 1, values)
    assert (error.operation, error.index) == ("x", (position,))
    assert "the input 'x' has nan" in str(error)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_quantize_does_not_hide_a_bad_value(bad):
    codes = taut.quantize(taut.Expr(taut.tensor([1, bad], "float32", "real")), taut.QuantizationParams(0.5, 0))
    assert codes.tolist()[0] == 2
    with pytest.raises(taut.NonFiniteError, match=f"the input 'real' has {bad}"):
        codes.eval(finite=True)


def test_a_users_operation_is_named():
    class Root(taut.Op):
        def define(self, x):
            return np.sqrt(x).astype("int32") + 1

    class Opaque(taut.Op):
        def compute(self, x):
            return np.sqrt(x)

    assert failure(through_eval, lambda x: taut.Expr(Root(x))).operation == "sqrt"
    assert failure(through_eval, lambda x: taut.Expr(Opaque(x)) + 1).operation == "Opaque"


def test_a_formula_gets_a_caret():
    with pytest.raises(taut.NonFiniteError, match=r"\n    1 \+ sqrt\(x\)\n        \^{7}\n"):
        taut.evaluate("1 + sqrt(x)", x=X, finite=True)


def test_a_checked_write_waits_for_the_check():
    @taut.fuse(finite=True)
    def invert(x):
        x[...] = 1 / x

    values = np.arange(100_000, dtype="f4")[::-1].copy()
    w = taut.variable("w", values)
    for write in (lambda: invert(values), lambda: w.assign(1 / w).eval(finite=True)):
        with pytest.raises(taut.NonFiniteError, match="error in divide"):
            write()
    assert values.tolist() == w.tolist() == list(range(100_000))[::-1]


def test_a_deep_graph_is_diagnosed_without_recursion():
    e = np.log(taut.tensor([1.0, 0.0]))
    for _ in range(3000):
        e = -e
    with pytest.raises(taut.NonFiniteError, match=r"log\(0.0\) gave -inf"):
        e.validate()


@pytest.mark.parametrize(
    "select",
    [np.unique, lambda x: x[x != 7], lambda x: np.unique(x[x != 7]), lambda x: np.unique(x, return_counts=True)[0]],
)
def test_blame_passes_through_calls_that_ran_at_once(select):
    logarithms = np.log(taut.tensor([1.0, 2, -3, 4]))
    with pytest.raises(taut.NonFiniteError, match=r"log\(-3.0\) gave nan at index \(2,\)"):
        (select(logarithms) * 2).eval(finite=True)


def test_a_nan_that_a_mask_discards_is_not_blamed():
    t = taut.tensor([-1.0, 2, -3, 4])
    with pytest.raises(taut.NonFiniteError, match=r"sqrt\(-3.0\) gave nan at index \(2,\)"):
        np.sqrt(t)[t != -1].eval(finite=True)
    assert np.sqrt(t)[t > 3].eval(finite=True).tolist() == [2]


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_call_that_ran_at_once_is_blamed_for_its_own_value():
    with pytest.raises(taut.NonFiniteError, match=r"error in vander: .* gave inf"):
        np.vander(taut.tensor([1e200, 1]), 3).eval(finite=True)


def test_a_selection_from_a_variable_is_an_input_since_the_variable_may_have_changed():
    w = taut.variable("w", [np.nan, 1])
    with pytest.raises(taut.NonFiniteError, match="an input of 1 float64 has nan"):
        w[w != 1].eval(finite=True)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", ">f4", "float64"])
def test_a_large_check_reads_every_value(dtype, order):
    schema = taut.Schema((1025, 1027), dtype, finite=True)
    values = np.zeros(schema.shape, dtype, order)
    flat = values.ravel("K")
    schema.check(values)
    for position in (0, flat.size // 8, flat.size // 8 * 8, flat.size - 1):
        flat[position] = -np.inf
        with pytest.raises(taut.NonFiniteError, match="1 of 1052675 values"):
            schema.check(values)
        flat[position] = 0
