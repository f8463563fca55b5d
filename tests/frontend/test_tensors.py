"""Tensors, expressions and graph nodes as arguments."""

import collections

import numpy as np
import pytest
from frontend.checking import assert_same

import taut
from taut import graph
from taut.frontend import declared_schemas, trace
from taut.graph import reference

X = np.arange(6.0).reshape(2, 3)
WEIGHTS = taut.tensor(X[0])


def centred(x):
    y = x - x.mean(axis=0)
    y[:, 0] = 1
    return y / x.shape[1]


@pytest.mark.parametrize(
    "function",
    [
        centred,
        lambda x: x.sum(),
        lambda x: x.T,
        lambda x: x[x > 1],
        lambda x: x if x.any() else -x,
        lambda x: locals()["x"],
    ],
)
def test_tensors_in_tensors_out(function):
    fused, lender = taut.fuse(function), X.copy()
    results = [fused(tensor) for tensor in (taut.tensor(X), taut.tensor(X), taut.view(lender))]
    lender[...] = -1
    for result in results:
        assert type(result) is taut.Tensor
        assert_same(np.asarray(result), np.asarray(function(X)))
    assert not isinstance(fused(X), taut.Tensor)


def test_a_captured_tensor_is_an_input():
    fused = taut.fuse(lambda x: x * WEIGHTS)
    for _ in range(2):
        assert fused(X).equals(taut.tensor(X * X[0]))


def test_a_tensor_is_never_written_to():
    def clear(x):
        x[0] = 0

    tensor = taut.tensor(X)
    with pytest.raises(ValueError, match="read-only"):
        taut.fuse(clear)(tensor)
    assert_same(np.asarray(tensor), X)


def test_quantization_fuses_and_codes_are_refused():
    params, codes = taut.QuantizationParams(0.5, 3), np.int8([1, 2, 100])
    fused = taut.fuse(lambda q: taut.quantize(taut.dequantize(q, params) * 2, params), strict=True)
    assert np.asarray(fused(codes)).tolist() == [-1, 1, 127]
    with pytest.raises(taut.SchemaError, match="quantized"):
        taut.fuse(lambda q: q * 2)(taut.view(codes, quantization=params))


def test_an_expression_gives_an_expression():
    result = taut.fuse(centred)(taut.placeholder("x", ("n", 3), "float64"))
    assert type(result) is taut.Expr
    assert_same(np.asarray(result.eval(x=X)), centred(X))
    branching = taut.fuse(lambda x: x * 2 if x.sum() > 0 else x)
    assert_same(np.asarray(branching(taut.tensor(X) + 1)), (X + 1) * 2)


def test_trace_gives_nodes_and_copies_captured_arrays():
    table, node = np.ones(3), graph.input_node("x", ("n", 3), "float64")
    outputs = trace(taut.fuse(lambda x: {"y": centred(x) + table}), node)
    table[:] = 0
    (bound,) = graph.substitute([outputs["y"]], {node: graph.data(X)}, {"n": 2})
    assert_same(reference.evaluate([bound])[0], centred(X) + 1)
    assert trace(lambda x: x.reshape(len(x), -1, 1), node).shape == (*node.shape, 1)
    assert declared_schemas(centred).parameters == {}
    with pytest.raises(taut.ExpressionError, match=r"branches on an array's value.*test_tensors\.py"):
        trace(lambda x: x if x.sum() > 0 else -x, node)


def test_what_load_gives_is_a_dict_of_tensors(tmp_path):
    def layer(weights, x, name="b"):
        return x @ weights["w"] + weights[name]

    def scaled(weights, x):
        return sum(x.sum() * weights.metadata["scale"] * w.sum() for w in weights.values())

    taut.save(tmp_path / "layer.npz", {"w": X.T, "b": X[:, 0]})
    loaded, plain = taut.load(tmp_path / "layer.npz"), collections.OrderedDict(w=X.T, b=X[:, 0])
    loaded.metadata = {"scale": 2}
    assert taut.explain(layer, loaded, X).mode == taut.explain(layer, plain, X).mode == "replay"
    fused = taut.fuse(layer)
    for _ in range(2):
        assert type(fused(loaded, X)) is taut.Tensor
        assert_same(np.asarray(fused(loaded, X)), fused(plain, X))
        assert_same(fused(plain, X), layer(plain, X))
        loaded["b"], plain["b"] = taut.tensor(X[:, 1]), X[:, 1]
    with pytest.raises(KeyError, match="missing"):
        fused(loaded, X, "missing")
    assert float(taut.fuse(scaled)(loaded, X)) == 15 * 2 * 20
