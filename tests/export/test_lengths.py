"""Named lengths as numbers: arithmetic on them and questions about them are exported."""

import math

import numpy as np
import pytest
from runtimes import LOADERS, difference

import taut

SCHEMA = taut.Schema(("h", "w"), "float32")
x = taut.placeholder("x", SCHEMA)

QUESTIONS = [
    lambda x: x if x.shape[0] == 4 else -x,
    lambda x: x if x.shape[0] != 4 else -x,
    lambda x: x if x.shape[0] == x.shape[1] else -x,
    lambda x: x if x.shape == (4, 4) else -x,
    lambda x: x if x.shape[0] in (1, 3) else -x,
    lambda x: x if x.size else -x,
    lambda x: x if x.shape[0] % 2 else -x,
    lambda x: x if x.shape[0] > x.shape[1] else -x,
    lambda x: x / max(x.shape),
    lambda x: x / math.sqrt(x.shape[0]),
    lambda x: x * int(x.shape[0] / 2),
    lambda x: x * (x.shape[0] == 4),
]


@pytest.mark.parametrize("function", QUESTIONS)
def test_a_question_is_answered_by_the_model(function):
    run = LOADERS["onnx"](function, schemas=[SCHEMA])
    for shape in [(4, 4), (1, 5), (3, 2), (0, 2)][: 3 if "sqrt" in function.__code__.co_names else 4]:
        values = np.arange(math.prod(shape), dtype="float32").reshape(shape)
        assert difference(run(x=values)["output"], function(values)) is None


@pytest.mark.parametrize("function", [*QUESTIONS, lambda x: x * {1: 2}.get(x.shape[0], 3)])
def test_an_expression_refuses_a_question_by_line(function):
    place = rf"test_lengths.py:{function.__code__.co_firstlineno} depends on a named axis"
    for call in (function, taut.fuse(function)):
        with pytest.raises(taut.ExpressionError, match=place):
            call(x)


def test_functions_that_would_guess_a_length():
    for guess in (lambda: x.squeeze(), lambda: np.array_equal(x, x.T)):
        with pytest.raises(taut.ExpressionError, match="needs the length of the axis"):
            guess()


def test_a_length_equals_itself():
    assert x.shape == (x + 1).shape and x[1:].shape[0] == x[:-1].shape[0]


def arithmetic(x):
    h, w = x.shape
    corner = x[0, 0]
    return {
        "scaled": x * (h / 128),
        "ratio": corner * (1.5 - w / h) + h**-0.5,
        "whole": corner * (h % 3 - abs(w - h) + -h // 2 + divmod(w, 2)[1]),
        "long": corner * (h**2 * 1000 // 7),
        "tiles": corner * (math.ceil(h / 8) + math.floor(w / 3)),
        "single": corner * (np.float32(2) / h),
        "branch": np.where(np.greater(h, w), x, -x),
        "reshaped": x.reshape(np.int64(1) * h * w),
    }


def in_float64(x):
    h, w = x.shape
    return {
        "rows": x[(np.arange(4) * (h / 4)).astype(int)],
        "rounded": x[0, 0] * (round(h * 0.7) + math.floor(w * 0.7) + h // 2.5),
        "root": x / np.sqrt(h),
    }


@pytest.mark.parametrize("target", LOADERS)
def test_arithmetic(target):
    functions = [arithmetic] if target == "tflite" else [arithmetic, in_float64]
    for function in functions:
        outputs = taut.fuse(function)(x)
        run, own = LOADERS[target](outputs), taut.compile(outputs)
        for shape in [(1, 1), (5, 90), (50_000, 2)]:
            values = np.arange(1, math.prod(shape) + 1, dtype="float32").reshape(shape)
            for actual in (run(x=values), own(x=values)):
                found = {name: difference(actual[name], value, 1e-6) for name, value in function(values).items()}
                assert found == dict.fromkeys(outputs)


def test_litert_does_not_round_a_length_in_float32():
    with pytest.raises(taut.ExpressionError, match="single_precision"):
        taut.export.tflite(x * math.floor(x.shape[0] * 0.7))
