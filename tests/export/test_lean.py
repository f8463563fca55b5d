"""Idioms become the runtimes' own operators and dead guards go, while every value stays NumPy's."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from runtimes import LOADERS, difference, tflite_operators

import taut
from taut.functions import probabilities
from taut.tensors import wrap

nan, inf = np.nan, np.inf
ROWS = [[1, nan, 3, 0], [nan, -inf, nan, -inf], [inf, 1, nan, inf], [-inf] * 4, [2, 2, 1, 2], [-inf, 0, 1, -60]]
PARAMS = taut.QuantizationParams(0.1, 3)


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def log_softmax(x):
    z = x - x.max(axis=1)[:, None]
    return z - np.log(np.exp(z).sum(axis=1)[:, None])


def top_five(x):
    p = softmax(x)
    best = np.argsort(-p)[:, :5]
    return np.take_along_axis(p, best, -1), best


def resized(frame):
    rows, columns = np.arange(4) * 3, np.arange(4) * 2
    return np.maximum(np.exp(frame[rows[:, None], columns].astype(np.float32) / 255), 1.5)[None]


def by_the_reciprocal(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e * (1 / e.sum(axis=-1, keepdims=True))


LOGITS, FRAME = taut.Schema(("n", 10), "float32"), taut.Schema((12, 8, 3), "uint8")
OPERATORS = [
    (softmax, LOGITS, "SOFTMAX", "Softmax"),
    (lambda x: np.exp(x - x.max()) / np.sum(np.exp(x - x.max())), taut.Schema((1, 9), "float32"), "SOFTMAX", "Softmax"),
    (log_softmax, LOGITS, "LOG_SOFTMAX", "LogSoftmax"),
    (lambda x: 1 / (1 + np.exp(-x)), LOGITS, "LOGISTIC", "Neg Exp Add Neg Div"),
    (top_five, LOGITS, "SOFTMAX TOPK_V2 GATHER CAST", "Softmax TopK GatherElements"),
    (lambda x: np.argsort(x)[..., ::-1][..., :2], FRAME, "TOPK_V2 CAST", "Cast TopK"),
    (lambda x: np.argsort(softmax(x))[:, -5:][:, ::-1], LOGITS, "SOFTMAX TOPK_V2 CAST", "Softmax TopK"),
    (by_the_reciprocal, LOGITS, "SOFTMAX", "Softmax"),
    (
        lambda x: softmax(x)[0].argsort()[-5:][::-1],
        taut.Schema((1, 9), "float32"),
        "SOFTMAX RESHAPE TOPK_V2 CAST",
        "Softmax Reshape TopK",
    ),
    (resized, FRAME, "GATHER GATHER CAST DIV EXP MAXIMUM RESHAPE", "Gather Gather Cast Div Exp Max Reshape"),
    (lambda x: taut.quantize(x, PARAMS), FRAME, "CAST DIV ROUND MUL QUANTIZE", "Cast QuantizeLinear"),
]


@pytest.mark.parametrize(("function", "schema", "in_tflite", "in_onnx"), OPERATORS)
def test_the_operators(function, schema, in_tflite, in_onnx):
    assert tflite_operators(taut.export.tflite(function, schemas=[schema])) == in_tflite.split()
    assert [node.op_type for node in taut.export.onnx(function, schemas=[schema]).graph.node] == in_onnx.split()


def test_scipys_softmax():
    logits = taut.placeholder("x", LOGITS).node
    assert tflite_operators(taut.export.tflite(wrap(probabilities.softmax(logits, axis=1)))) == ["SOFTMAX"]


def formulas(x):
    top = x.max(axis=1, keepdims=True)
    return {
        "softmax": softmax(x),
        "down the columns": softmax(x, 0),
        "many axes": softmax(x.reshape(-1, 1, 1, 1, 2, x.shape[1] // 2)),
        "log": log_softmax(x),
        "log by the total": x - (top + np.log(np.exp(x - top).sum(axis=1, keepdims=True))),
        "sigmoid": 1 / (1 + np.exp(-x)),
        "swish": x / (np.exp(x * 0.5) + 1),
        "other axes": np.exp(x - top) / np.exp(x - top).sum(axis=0, keepdims=True),
        "other operand": np.exp(x * 0.5 - top) / np.exp(x - top).sum(axis=1, keepdims=True),
    }


def rankings(x):
    order = np.argsort(x, kind="stable")
    slices = [np.s_[:3], np.s_[-3:], np.s_[:-4:-1], np.s_[2::-1], np.s_[-1:], np.s_[1:3], np.s_[:9]]
    return {
        **{f"places{k}": order[:, part] for k, part in enumerate(slices)},
        **{f"down{k}": np.sort(x, axis=0)[part] for k, part in enumerate(slices)},
        "reversed": order[:, ::-1][1, :2],
        "negated": np.argsort(-x, kind="stable")[:, :3],
        "falling": -np.sort(-x)[:, :2],
        "probable": np.argsort(-softmax(x), kind="stable")[:, :2],
        "of one row": np.argsort(-softmax(x)[1], kind="stable")[:2],
        "of all rows": np.argsort(-softmax(x).reshape(-1), kind="stable")[:3],
        "picked": np.take_along_axis(x, np.argsort(x)[:, ::-1][:, :3], -1),
        "integers": np.argsort((x > 1).astype("uint8"), kind="stable")[:, -2:],
    }


@pytest.mark.parametrize("target", LOADERS)
def test_values_with_nan_infinity_and_ties(target):
    for width, cases in ((4, ROWS), (4, ROWS[-2:]), (200, np.tile(ROWS, 50))):
        x, values = taut.placeholder("x", ("n", width)), np.array(cases, "float32")
        outputs = {name.replace(" ", "_"): y for name, y in (formulas(x) | rankings(x)).items()}
        with np.errstate(all="ignore"):
            expected = dict(zip(outputs, (formulas(values) | rankings(values)).values(), strict=True))
        actual = LOADERS[target](outputs)(x=values)
        assert {name: difference(actual[name], y, 2e-5) for name, y in expected.items()} == dict.fromkeys(outputs)


@pytest.mark.parametrize("target", LOADERS)
def test_both_ends_of_one_sort_make_a_permutation(target):
    order = np.argpartition(taut.placeholder("x", (4,)), 2)
    found = LOADERS[target]({"low": order[:2], "high": order[2:]})(x=np.ones(4, "float32"))
    assert sorted([*found["low"], *found["high"]]) == [0, 1, 2, 3]


@pytest.mark.parametrize("target", LOADERS)
def test_quantize_is_exact_at_ties_and_beyond_the_range(target):
    x = taut.placeholder("x", ("n",))
    ties = (np.arange(-140, 140, dtype="float32") + 0.5) * np.float32(0.1)
    values = np.concatenate([ties, np.nextafter(ties, 0), np.float32([nan, inf, -inf, 1e30, -1e12])])
    cases = [(dtype, ties) for dtype in ("int8", "uint8", "int16") for ties in ("even", "away")]
    actual = LOADERS[target]({"_".join(case): taut.quantize(x, PARAMS, *case)[None] for case in cases})(x=values)
    for case in cases:
        assert difference(actual["_".join(case)][0], taut.quantize(values, PARAMS, *case)) is None


def test_tflite_codes_carry_their_parameters():
    codes = taut.quantize(x := taut.placeholder("x", (2, 3)), PARAMS)
    lite = Interpreter(model_content=taut.export.tflite(codes.T[None]))
    assert lite.get_output_details()[0]["quantization"] == (pytest.approx(0.1), 3)
    joined = np.concatenate([taut.quantize(x, PARAMS), x.astype("int8")])
    values = np.arange(6, dtype="float32").reshape(2, 3)
    assert difference(LOADERS["tflite"]({"y": joined})(x=values)["y"], joined.eval(x=values)) is None


@pytest.mark.parametrize("target", LOADERS)
def test_a_bad_index_is_still_an_error(target):
    x, index = taut.placeholder("x", (2, 3)), taut.placeholder("index", (2, 1), "int64")
    values = np.arange(6, dtype="float32").reshape(2, 3)
    for picked, good in ((x[:, index[:, 0]], [[0, 2], [3, 5]]), (np.take_along_axis(x, index, 1), [[0], [5]])):
        run = LOADERS[target]({"y": picked})
        assert run(x=values, index=np.array([[-3], [2]]))["y"].tolist() == good
        for bad in (3, -4, 2**32):
            with pytest.raises(Exception, match=r"(?i)indices|gather"):
                run(x=values, index=np.array([[bad], [0]]))


def test_the_box_with_the_best_score():
    schemas = [taut.Schema(("n", 4), "float32"), taut.Schema(("n",), "float32")]
    content = taut.export.tflite(lambda boxes, scores: boxes[scores.argmax()], schemas=schemas)
    boxes = np.arange(12, dtype="float32").reshape(3, 4)
    found = Interpreter(model_content=content).get_signature_runner()(boxes=boxes, scores=np.float32([1, 5, 2]))
    assert found["output"].tolist() == [4, 5, 6, 7]


def test_constants_fold_in_float64_under_single_precision():
    x = taut.placeholder("x", (90,))
    picked = x[(taut.arange(90, dtype="float64") * 0.7 + taut.zeros(90, dtype="float64")).astype(int)] * np.float64(2)
    run = Interpreter(model_content=taut.export.tflite(picked, single_precision=True)).get_signature_runner()
    assert run(x=np.arange(90, dtype="float32"))["output"].tolist() == ((np.arange(90) * 0.7).astype(int) * 2).tolist()


def test_a_single_compares_with_a_double_exactly():
    limits = np.array([0.1, 0.3, -0.1, 0.5, 1e300, -1e300, nan, inf])[:, None]
    near = np.float32([0.1, 0.3, -0.1, 0.5, inf, -inf, nan])
    values = np.concatenate([near, np.nextafter(near, 0), np.nextafter(near, inf)])

    def compared(x):
        return np.stack([x < limits, x <= limits, x > limits, x >= limits, np.less(limits, x)])

    run = LOADERS["tflite"](compared, schemas=[taut.Schema(("n",), "float32")])
    assert difference(run(x=values)["output"], compared(values)) is None


def test_bounds_of_an_empty_tensor_may_contradict_each_other():
    x = taut.placeholder("x", ("n", 0), "uint8")
    assert LOADERS["onnx"]({"y": 41 / (x * 0.5 + 1)})(x=np.zeros((3, 0), "uint8"))["y"].shape == (3, 0)
