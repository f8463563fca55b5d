"""A loop of products with one matrix makes one product, unless its operands change on the way."""

import numpy as np
import pytest
from frontend.checking import assert_same
from frontend.loops import load

import taut
from taut.passes import batching


@pytest.mark.parametrize(
    ("statement", "is_batched"),
    [
        ("out[i] = np.tanh(a.T @ a[:, i])", True),
        ("out[i, i + 1 :] = out[i + 1 :, i] = a[:, i] @ a[:, i + 1 :] / 3", True),
        ("out[i, : i + 1] = np.dot(a.T[: i + 1], a[:, len(out) - 1 - i])", True),
        ("out[i] = a[:, i] @ a; a[3] *= 0.99", False),
        ("out[i] = a[:, i] @ a\n        if out[i, 0] > 1e9: break", False),
    ],
)
def test_products_in_a_loop(statement, is_batched, monkeypatch):
    batched, take_out = [], batching._Products.take_out
    monkeypatch.setattr(batching._Products, "take_out", lambda *args: batched.extend(x := take_out(*args)) or x)
    start = "def f(a):\n    out = np.zeros((a.shape[1], a.shape[1]))\n    for i in range(len(out)):\n"
    function = load(f"{start}        {statement}\n    return out\n")["f"]
    fused, results = taut.fuse(function), []
    for shape in [(50, 41), (47, 36), (50, 41)]:
        a = np.random.default_rng(0).normal(size=shape)
        results.append(fused(a.copy()))
        assert_same(results[-1], function(a), rtol=1e-10)
    assert len(batched) == 2 * is_batched  # for the first shape, and for any
    np.testing.assert_array_equal(results[0], results[2])
