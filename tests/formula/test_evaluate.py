import inspect
import math
import sys

import numpy as np
import pytest

import taut
from taut import evaluate, graph
from taut.formula import evaluation, free_names, parse
from taut.graph import reference

equal = np.testing.assert_array_equal
X = np.random.default_rng(0).random((4, 6), np.float32)
Y = X[0, ::-1] + 1
REPEATS = 40  # enough for the generated call path to take over
AST_HAS_A_DEPTH_LIMIT = pytest.mark.skipif(sys.version_info >= (3, 14), reason="ast parses it, and so it works")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("d = x - mean(x, axis=0); d / std(x, axis=0)", (X - X.mean(0)) / X.std(0)),
        ("\r\n    d = x + 1  # shifted\r\n    x = d * d\r\n    x - d\r\n", (X + 1) * X),
        ("x[1:, ::-2] + x[0, 0] - y[None, :3]", X[1:, ::-2] + X[0, 0] - Y[None, :3]),
        ("x[..., [0, 2]].T", X[:, [0, 2]].T),
        ("int8(x * 100) + astype(x, 'int8') + x.astype(int8)", (X * 100).astype(np.int8)),
        ("float64(2) * x", np.float64(2) * X),
        ("sqrt(2 / pi) * x + e", math.sqrt(2 / math.pi) * X + math.e),
        ("0.2 < x <= 0.7", (X > 0.2) & (X <= 0.7)),
        ("where(~(x > 0.5) | (y < 0), nan, -inf)", np.where(X <= 0.5, np.nan, -np.inf)),
        ("nanmean(where(x > 0.9, nan, x), axis=1)", np.nanmean(np.where(X > 0.9, np.nan, X), 1)),
        ("np.exp(x).sum(axis=(0, 1), keepdims=True) / x.shape[0]", np.exp(X).sum(keepdims=True) / 4),
        ("x @ y", X @ Y),
        ("concatenate([x, y[np.newaxis]]).reshape(-1)", np.append(X, Y)),
        ("erf(x)", np.vectorize(math.erf)(X).astype(np.float32)),
        ("argmax(x)", X.argmax()),
        ("1 + 2", np.int64(3)),
    ],
)
def test_values_and_dtypes_are_numpys(text, expected):
    result = evaluate(text, x=X, y=Y)
    assert type(result) is type(expected)
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6, strict=True)


def test_numexprs_functions():
    unary = """abs arccos arcsin arcsinh arctan arctanh ceil conj copy cos cosh exp expm1 floor imag isfinite isinf
    isnan log log10 log1p log2 max min ones_like prod real round sign signbit sin sinh sqrt sum tan tanh trunc"""
    x = X[0]
    for name in unary.split():
        np.testing.assert_allclose(evaluate(f"{name}(x)", x=x), getattr(np, name)(x), rtol=1e-5, strict=True)
    for name in ["arctan2", "copysign", "fmod", "hypot", "maximum", "minimum", "nextafter"]:
        np.testing.assert_allclose(evaluate(f"{name}(x, y)", x=x, y=Y), getattr(np, name)(x, Y), rtol=1e-5)
    equal(evaluate("complex(x, inf)", x=np.ones(1)), [complex(1, math.inf)])
    equal(evaluate("contains(s, b'ab')", s=np.array([b"cab", b"ba"])), [True, False])


def test_scalars_do_not_widen_or_wrap():
    equal(evaluate("x * (2 * a)", x=X, a=0.1), X * 0.2, strict=True)
    equal(evaluate("x * a", x=X, a=np.float64(0.1)), X * np.float64(0.1), strict=True)
    equal(evaluate("x + n", x=np.uint8([200]), n=100), np.uint8([44]), strict=True)
    for n in (3, 2**40, -2, 2**70):
        equal(evaluate("x * (n * n)", x=np.ones(1), n=n), [float(n * n)])
    for n in (2, -2, 70):
        equal(evaluate("x * 2**n", x=np.ones(1), n=n), [2.0**n])


def test_an_integer_operand_that_does_not_fit_is_refused():
    with pytest.raises(OverflowError):
        evaluate("x + n", x=np.uint8([200]), n=300)


@pytest.mark.parametrize("text", ["x * a + n", "x / (n + 1) - exp(a)", "x[n % 4] * a"])
def test_a_new_scalar_value_does_not_plan_again(text, monkeypatch):
    evaluate(text, x=X, a=0.5, n=1)
    monkeypatch.setattr(evaluation, "CompiledGraph", None)
    for n in range(REPEATS):
        expected = eval(text, {"x": X, "a": n / 7, "n": n, "exp": math.exp})
        np.testing.assert_allclose(evaluate(text, x=X, a=n / 7, n=n), expected, rtol=1e-6, strict=True)


def test_a_repeated_call_builds_nothing(monkeypatch):
    out, tensor = np.empty_like(X), taut.tensor(X)
    calls = [
        lambda: evaluate("x * 3", x=X),
        lambda: evaluate("x * 3", x=tensor),
        lambda: evaluate("x * 3", out=out, x=X, finite=True),
        lambda: evaluate("x * 1", x=out, out=out),
        lambda: evaluate("x * (n + 1)", x=X, n=2),
    ]
    for call in calls:
        call()
    monkeypatch.setattr(evaluation, "build", None)
    for call in calls * REPEATS:
        equal(call(), X * 3)


def test_no_answer_goes_stale():
    for _ in range(REPEATS // 4):
        for axis in (0, 1, None, (0, 1), np.int64(1)):
            for flag in (True, False):
                equal(
                    evaluate("max(x, axis=k, keepdims=f)", x=X, k=axis, f=flag), X.max(axis, keepdims=flag), strict=True
                )
        for n in (1, 2, 2, 3):
            equal(evaluate("x[: n + 1]", x=X, n=n), X[: n + 1])
        for x in (X, X.T, X[::2], X.astype(">f4"), X.astype(float), X.tolist(), 2, 2.0, np.float32(2)):
            equal(evaluate("x + x", x=x), np.add(x, x), strict=True)
        equal(evaluate("a - b", a=X, b=Y), -evaluate("a - b", b=X, a=Y))
        assert evaluate("e", e=2.0) == 2 and evaluate("e") == math.e


def test_out_may_be_or_overlap_an_operand():
    for _ in range(REPEATS):
        x, other = np.ones(5000), np.zeros(4999)
        assert evaluate("a + b", a=x[1:], b=x[:-1], out=other) is other
        evaluate("a + b", a=x[1:], b=x[:-1], out=x[1:])
        equal(x, [1, *other])
        y, z = np.arange(5000.0), np.zeros(5000)
        evaluate("y[::-1] + 1", y=y, out=y)
        evaluate("y[::-1] + 1", y=y, out=z)
        equal(y, np.arange(5000, 0, -1))
        equal(z, np.arange(2, 5002))


@pytest.mark.parametrize("out", [np.zeros(3), np.zeros((4, 6), int), np.broadcast_to(0.0, (4, 6)), [0.0]])
def test_an_unsuitable_out_is_left_alone(out):
    with pytest.raises(taut.SchemaError, match="out="):
        evaluate("x + 1", x=X, out=out)
    assert not np.any(out)


def test_results_are_new_arrays_and_there_may_be_several():
    same, total = evaluate("x, sum(x > 2)", x=X)
    assert same.flags.writeable and not np.shares_memory(same, X)
    assert type(total) is np.int64 and total == 0


def test_tensors_give_tensors_and_expressions_give_expressions():
    for _ in range(REPEATS):
        assert type(evaluate("x + 1", x=taut.tensor(X))) is taut.Tensor
    with pytest.raises(taut.SchemaError, match="dequantize"):
        evaluate("x + 1", x=taut.view(X, quantization=taut.QuantizationParams(1)))
    y = Y.copy()
    lazy = evaluate("sum(x * y, axis=k) * a", x=taut.placeholder("x", ("n", 6)), y=y, k=1, a=2.0)
    y[:] = 0
    np.testing.assert_allclose(lazy.eval(x=X), X @ Y * 2, rtol=1e-6)


def test_finite_points_at_the_operation():
    for _ in range(REPEATS):
        evaluate("y = x + 1\ny * log(x)", x=X, finite=True)
    with pytest.raises(taut.NonFiniteError, match=r"y \* log\(x\)\n\s+\^{6}\n"):
        evaluate("y = x + 1\ny * log(x)", x=-X, finite=True)
    assert np.isnan(evaluate("y = x + 1\ny * log(x)", x=-X, finite=False)).all()
    equal(evaluate("where(a > 0, log(a), 0)", a=np.array([-1.0, 1]), finite=True), [0, 0])


@pytest.mark.parametrize(
    ("text", "problem", "carets"),
    [
        ("x +* 2", "invalid syntax", "   ^"),
        ("1 + exq(x)", "unknown function 'exq'; did you mean 'exp'?", "    ^^^"),
        ("é = 1; é + X", "unknown name 'X'; did you mean 'x'?", "           ^"),
        ("1 + (x + x.T)", "error in add: shapes 4x6 and 6x4 do not broadcast", "     ^^^^^^^"),
        ("~x", "error in invert: not defined for 4x6 float32", "^^"),
        ("sum(x, axis=2)", "axis 2 is out of range", "^" * 14),
        ("sum(x, axes=0)", "unexpected keyword argument 'axes'", "^" * 14),
        ("uint8(x) + 300", "300 out of bounds", "^" * 14),
        ("x.__class__", "unknown attribute '__class__'", "^" * 11),
        ("x + (2 if 'a' in 'abc' else 3)", "use where", "     " + "^" * 24),
        ("x > 0 and x < 1", "use & and |", "^" * 15),
        ("9**9**9", "more than 1024 bits", "^" * 7),
        ("1 << 10**12", "more than 1024 bits", "^" * 11),
        ("1 / 0", "division by zero", "^" * 5),
        ("'a' * 10**9", "text can only be compared", "^^^"),
        ("x; x", "not used", "^"),
        ("None", "not an array or a number", "^^^^"),
    ],
)
def test_errors_point_at_the_place(text, problem, carets):
    with pytest.raises(taut.TautError) as caught:
        evaluate(text, x=X)
    message, line, pointer = str(caught.value).split("\n")
    assert problem in message
    assert (line, pointer) == (f"  {text}", f"  {carets}")


@pytest.mark.parametrize(
    "text",
    [
        *("open('made', 'w')", "np.save('made', x)", "x.tofile('made')", "__import__('os')", "import os", "lambda: 0"),
        *(
            "[a for a in x]",
            "f'{x}'",
            "(y := x)",
            "x[0] = 1",
            "x += 1",
            "sum(*x)",
            "sum(**x)",
            "x()",
            "(x + 1)()",
            "{}",
        ),
        *("", "x\0", "\ud800", "sum", "x[x > 0]", b"x"),
        pytest.param("+".join(["x"] * 20_000), id="long sum", marks=AST_HAS_A_DEPTH_LIMIT),
        pytest.param("(" * 1000 + "x" + ")" * 1000, id="brackets"),
        pytest.param("-" * 20_000 + "x", id="signs"),
        pytest.param("9" * 5000, id="digits"),
        pytest.param("x" + " " * 100_000, id="length"),
    ],
)
def test_refused(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(taut.ExpressionError) as caught:
        evaluate(text, x=X)
    assert len(str(caught.value)) < 500
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("value", [np.ma.array([1.0], mask=[1]), {"a": 1}, [[1], [1, 2]]])
def test_operands_that_are_not_plain_arrays(value):
    with pytest.raises(taut.SchemaError, match="error in evaluate: x is"):
        evaluate("x * 2", x=value)


def test_many_operands_and_long_chains():
    operands = {f"x{n}": np.full(3, n) for n in range(200)}
    equal(evaluate("+".join(operands), **operands), [19_900] * 3)
    for text in ("+".join(["x"] * 2000), "y = x\n" + "y = y + x\n" * 1999 + "y"):
        equal(reference.evaluate([parse(text, {"x": graph.data(np.ones(1))})])[0], [2000])


def test_parse_marks_only_its_own_nodes():
    x = graph.input_node("x", ("n",), "float32")
    result = parse("2 * exp(x)", {"x": x})
    assert (result.args[1].location.text, result.args[1].location.columns) == ("2 * exp(x)", (4, 10))
    assert x.origin is None


def test_free_names_and_signature():
    assert free_names("d = b - mean(a); b = np.exp(d) * pi; b.astype(int8) + c") == ("b", "a", "c")
    assert list(inspect.signature(evaluate).parameters) == ["text", "out", "finite", "operands"]


@pytest.mark.parametrize("text", ["x / (n - 1)", "x * (len(x) - n)", "x * (n > 5)", "x * n ** 20 / 1e30", "x[n % 3 :]"])
def test_integer_arithmetic_follows_its_operands(text):
    for n in [*range(2, REPEATS), 2.5 if "[" not in text else 2, np.int8(3), 7]:
        for x in (X, X[:3], X[:3]):
            equal(evaluate(text, x=x, n=n), eval(text), strict=True)


def test_a_new_integer_builds_no_graph_and_still_meets_its_errors(monkeypatch):
    evaluate("x * (1 / (n - 1))", x=X, n=2)
    with monkeypatch.context() as patch:
        patch.setattr(evaluation, "build", None)
        equal(evaluate("x * (1 / (n - 1))", x=X, n=5), X / 4)
    with pytest.raises(taut.ExpressionError, match="division by zero"):
        evaluate("x * (1 / (n - 1))", x=X, n=1)


def test_what_a_numexpr_user_types():
    z, names = np.complex64([1 + 2j]), np.array([b"ab", b"c"])
    equal(evaluate("real(z) + 10 * z.imag", z=z), np.float32([21]), strict=True)
    equal(evaluate("(s == 'ab') & (s != b'c') & contains(s, 'b')", s=names), [True, False])
    equal(evaluate("~flag & (x > 0)", flag=False, x=Y), Y > 0, strict=True)
    equal(evaluate("0 < (i & 3) < 3", i=np.arange(4)), [False, True, True, False])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("i > 0 & i > 0", "bind tighter than comparisons"),
        ("max(i, i)", r"write maximum\(a, b\)"),
        ("log(i, 2)", "log takes 1 argument, not 2"),
        ("i == 'a'", "not defined for 3 int64 and"),
    ],
)
def test_common_slips_are_explained(text, message):
    with pytest.raises(taut.TautError, match=message):
        evaluate(text, i=np.arange(3))
