"""Kinds of fault that users of other array compilers have met. Each is tried within one vector and past one thread."""

import os
import warnings

import numpy as np
import pytest

import taut
from taut.runtime import kernels

A, NAN = np.array, np.nan
REPEATS = pytest.mark.parametrize("repeats", [1, 37, 150_001])


def stable_softmax(x):
    z = x * 0.3
    e = np.exp(z - z.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


# A function, its arguments and the right result. Each array is repeated along its first axis.
ROWS = {
    "a Python float does not widen": (lambda x: x * 0.1, [A([1], "f4")], A([0.1], "f4")),
    "a Python int does not widen": (lambda x: x + 100, [A([200], "u1")], A([44], "u1")),
    "int64 does not narrow": (lambda x: x + 1, [A([3_000_000_000])], A([3_000_000_001])),
    "uint64 does not narrow": (lambda x: x + 1, [A([2**63], "u8")], A([2**63 + 1], "u8")),
    "a sum widens": (lambda x: x.sum(axis=1), [A([[2**30] * 4], "i4")], A([4294967296])),
    "a float power is a float": (lambda x: x**2.0, [A([50000], "i4")], A([2.5e9])),
    "floor division": (lambda x: x // 2, [A([-7, 7])], A([-4, 3])),
    "remainder": (lambda x: x % 3, [A([-7, 7])], A([2, 1])),
    "float floor division": (lambda x: x // 0.1, [A([1.0])], A([9.0])),
    "integer division never traps": (lambda x, y: x // y, [A([7, -(2**63)]), A([0, -1])], A([0, -(2**63)])),
    "max keeps a NaN": (lambda x: x.max(axis=1), [A([[1, NAN, 3]], "f4")], A([NAN], "f4")),
    "argmax finds a NaN": (lambda x: x.argmax(axis=1), [A([[1, NAN, 3]], "f4")], A([1])),
    "softmax stays stable": (stable_softmax, [A([[1e11, 0]], "f4")], A([[1, 0]], "f4")),
    "division is not by a reciprocal": (lambda x: np.floor(x / 41), [A([41, 82], "f4")], A([1, 2], "f4")),
    "adding zero is kept": (lambda x: 1 / (x + 0.0), [A([-0.0], "f4")], A([np.inf], "f4")),
    "subnormals count": (lambda x: np.round(np.log(x), 2), [A([1e-40], "f4")], A([-92.1], "f4")),
    "clip takes wide bounds": (lambda x: np.clip(x, -1, 300), [A([0, 100, 250], "u1")], A([0, 100, 250], "u1")),
}


@REPEATS
@pytest.mark.parametrize(("function", "arguments", "right"), ROWS.values(), ids=ROWS)
def test_kernels_give_the_right_value(function, arguments, right, repeats):
    *arguments, right = (np.tile(x, (repeats, 1)[: x.ndim]) for x in (*arguments, right))
    fused = taut.fuse(function, strict=True)
    for _ in range(2):
        np.testing.assert_array_equal(fused(*arguments), right, strict=True)


@REPEATS
def test_a_whole_reduction_neither_overflows_nor_skips_a_nan(repeats):
    assert taut.fuse(np.sum, strict=True)(np.full(4 * repeats, 2**30, "i4")) == 4294967296 * repeats
    x = np.ones(3 * repeats, "f4")
    x[-2] = NAN
    largest, place = taut.fuse(lambda x: (x.max(), x.argmax()), strict=True)(x)
    assert np.isnan(largest)
    assert place == x.size - 2


def test_a_float32_sum_does_not_drift():
    total = taut.fuse(lambda x: x.sum(axis=0), strict=True)(np.full((100_000, 2), 0.1, "f4"))
    np.testing.assert_allclose(total, A([10000, 10000], "f4"), rtol=1e-6, strict=True)


@pytest.mark.parametrize("size", [3, 5000, 400_001])
def test_an_output_may_overlap_its_input(size):
    def shift(x):
        x[1:] += x[:-1]

    def add(a, b):
        a += b

    for run in (taut.fuse(shift, strict=True), lambda x, fused=taut.fuse(add): fused(x[1:], x[:-1])):  # noqa: B008
        for _ in range(2):
            run(x := np.ones(size))
            assert x[0] == 1
            assert (x[1:] == 2).all()


def test_empty_arrays():
    np.testing.assert_array_equal(taut.fuse(lambda x: x.sum(axis=0))(np.zeros((0, 3))), np.zeros(3), strict=True)
    with pytest.raises(ValueError, match="zero-size"):
        taut.fuse(lambda x: x.max())(np.zeros(0))


@REPEATS
def test_unusual_layouts(repeats):
    values = np.arange(2.0 * repeats)
    records = np.zeros(values.size, "u1,f8")
    records["f1"] = values
    fused = taut.fuse(lambda x: x + 1)
    for x in [values, values.astype(">f4"), records["f1"], values[::-1], np.asfortranarray(values.reshape(-1, 2))] * 2:
        np.testing.assert_array_equal(result := fused(x), x + 1, strict=True)
        assert result.flags.f_contiguous == (x + 1).flags.f_contiguous


def test_a_subclass_keeps_its_meaning():
    masked = np.ma.array([1.0, -9999], mask=[0, 1])
    double = taut.fuse(lambda x: x * 2)
    double(masked.data)
    assert double(masked).tolist() == [2, None]
    assert taut.fuse(lambda x: x * 2 * masked)(np.ones(2)).tolist() == [2, None]
    assert taut.fuse(lambda x: np.ma.masked_less(x * 2, 0).mean())(masked.data) == 2


@REPEATS
def test_an_index_out_of_range_raises(repeats):
    fused, index = taut.fuse(lambda x, i: x[i]), np.zeros(repeats, int)
    fused(np.arange(3.0), index)
    index[-1] = 3
    with pytest.raises(IndexError):
        fused(np.arange(3.0), index)


def test_a_tensor_does_not_alias_the_callers_buffer():
    values = np.ones(3)
    tensor = taut.tensor(values)
    values[0] = NAN
    assert np.asarray(tensor).tolist() == [1, 1, 1]


def test_a_captured_value_does_not_go_stale():
    fused = taut.fuse(lambda x: x * factor)
    for factor in (2, 3, 4.5, 0.0, -0.0):
        assert fused(np.ones(1)).tobytes() == np.float64(factor).tobytes()


@REPEATS
def test_a_branch_is_not_frozen(repeats):
    fused = taut.fuse(lambda x: x * 2 if x.sum() > 0 else -x)
    assert [fused(np.full(repeats, value))[-1] for value in (3.0, -1.0, 4.0)] == [6, 1, 8]


def test_new_lengths_and_scalars_compile_nothing_more():
    fused = taut.fuse(lambda x, k: x * k + 1, strict=True)
    before = kernels.compiled.kernels
    for length in range(1, 1001):
        assert fused(np.ones(length), length / 2)[-1] == length / 2 + 1
    assert kernels.compiled.kernels - before <= 8


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_computes():
    fused, x = taut.fuse(lambda x: np.sqrt(x).sum(), strict=True), np.ones(4_000_000)
    assert all(fused(x) == x.size for _ in range(20))
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if child == 0:
        os._exit(int(fused(x) != x.size))
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("text", ["x.__class__", "x + (2 if 'a' in 'abc' else 3)", "9**9**9", "(" * 5000 + "x"])
def test_a_formula_never_reaches_eval(text):
    with pytest.raises(taut.ExpressionError):
        taut.evaluate(text, x=np.ones(2))


def test_many_operands_and_deep_trees():
    arrays = [np.full(3, float(k)) for k in range(200)]
    assert taut.fuse(lambda *xs: sum(xs), strict=True)(*arrays).tolist() == [19900] * 3
    for strict in (False, True):
        assert taut.fuse(lambda x: sum(x for _ in range(5000)), strict=strict)(np.ones(3)).tolist() == [5000] * 3
    assert np.asarray(sum([taut.tensor(np.ones(3))] * 5000)).tolist() == [5000] * 3


@REPEATS
def test_a_discarded_nan_raises_no_alarm(repeats):
    fused = taut.fuse(lambda a: np.where(a > 0, np.log(a), 0), finite=True)
    assert not fused(np.tile([-1.0, 0, 1], repeats)).any()


def test_quantization_does_not_wrap():
    assert np.asarray(taut.dequantize(A([100], "i1"), taut.QuantizationParams(0.5, -128))).tolist() == [114]
    assert np.asarray(taut.quantize(A([0.9, 70]), taut.QuantizationParams(0.5, 0))).tolist() == [2, 127]
