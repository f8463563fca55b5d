"""The runtimes' default optimisers change no value and no shape, in any opset."""

from functools import partial

import numpy as np
import onnxruntime
import pytest
import scipy.special
from random_formulas import RandomFormula
from random_graphs import seeds
from runtimes import LOADERS, difference

import taut

WEIGHTS = np.arange(-32, 32, dtype="float32").reshape(8, 8)
REWRITTEN = {
    "reciprocal": lambda a, b: np.floor((1 / a) * b),
    "integer reciprocal": lambda a, b: 1 % a.astype("int32"),
    "zero added": lambda a, b: 1 / (a * 0 + 0),
    "scaled product": lambda a, b: (a @ WEIGHTS).T / 41,
    "scaled factor": lambda a, b: (a / 41) @ WEIGHTS,
    "nearly a GELU": lambda a, b: a / 9 * 0.5 * (1 + scipy.special.erf(a / 9 / 1.41421)),
    "negated choice": lambda a, b: 1 / np.where(~(a < b), 1, a * 0),
    "stretched to nothing": lambda a, b: np.broadcast_to(a[:1], (0, 8)) + 1,
    "casts": lambda a, b: (a / 7).astype("float16").astype("float32").astype("int32").astype("float32"),
}


@pytest.mark.parametrize("name", REWRITTEN)
def test_onnx_runtime_gives_the_same_with_its_optimiser(name):
    schemas, generator = [taut.Schema((8, 8), "float32")] * 2, np.random.default_rng(0)
    content = taut.export.onnx(REWRITTEN[name], schemas=schemas).SerializeToString()
    feeds = {key: generator.integers(-50, 50, (8, 8)).astype("float32") for key in "ab"}
    feeds["a"][0, 0] = feeds["b"][0, 0] = 41
    plain = onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    on, off = (onnxruntime.InferenceSession(content, options).run(None, feeds)[0] for options in (None, plain))
    assert difference(on, off) is None
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(on, REWRITTEN[name](**feeds), rtol=1e-4, atol=1e-4, strict=True)


def test_tensorflow_keeps_a_negated_comparison_with_nan():
    x = taut.placeholder("x", (1,))
    assert LOADERS["tensorflow"]({"y": ~(x < 1) & (x != 2)})(x=np.float32([np.nan]))["y"].tolist() == [True]


@pytest.mark.parametrize("target", [*LOADERS, "opset 11"])
def test_random_formulas(target):
    load = LOADERS.get(target) or partial(LOADERS["onnx"], opset=11)
    cases = [RandomFormula(seed) for seed in seeds(120)]
    if target == "tflite":  # it has no float64, and raises errors for some empty tensors
        cases = [case for case in cases if case.suits_litert()]
    outputs = {f"y{case.seed}": case.result for case in cases}
    actual = load(outputs)(**{name: x for case in cases for name, x in case.feeds.items()})
    found = {str(case.result): difference(actual[f"y{case.seed}"], case.value(case.result), 0, True) for case in cases}
    assert len(found) > 20 and {formula: problem for formula, problem in found.items() if problem} == {}


def processing(x, labels):
    written = x * 1
    written[1:, labels[:2]] = 7
    return {
        "written": written,
        "reduced": x.sum(axis=0) + x.max(axis=0) * (x[0] >= 1),
        "bits": (labels ^ -3) & (labels.astype("int32") | 6),
        "tail": x[2:].reshape(2, -1)[None],
        "top": np.argsort(x, kind="stable")[:, :2],
    }


@pytest.mark.parametrize("opset", [11, 13, 17, 23])
def test_opsets(opset):
    outputs = processing(taut.placeholder("x", ("n", 4)), taut.placeholder("labels", (3,), "int64"))
    model = taut.export.onnx(outputs, opset=opset)
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", opset)]
    run, labels = LOADERS["onnx"](outputs, opset=opset), np.array([3, 3, -(2**40)])
    for rows in (2, 5):
        x = np.arange(rows * 4, dtype="float32").reshape(rows, 4) % 3
        expected, actual = processing(x, labels), run(x=x, labels=labels)
        assert {name: difference(actual[name], expected[name]) for name in outputs} == dict.fromkeys(outputs)


def test_what_an_opset_lacks():
    x = taut.placeholder("x", (3,))
    with pytest.raises(taut.ExpressionError, match="no kernel for scatter on such operands in opset 15"):
        taut.export.onnx(taut.grad(x[x.argsort()] * x, x), opset=15)
    for opset in (10, 1000, "17"):
        with pytest.raises(taut.ExpressionError, match="`opset` must be an integer from 11 to"):
            taut.export.onnx(x, opset=opset)
