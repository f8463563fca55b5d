"""Tensors that the tests of the formats share."""

import numpy as np

import taut
from taut.dtypes import as_dtype

PLAIN = ["bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
PLAIN += ["float16", "float32", "float64", "complex64"]
NARROW_FLOATS = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]
SHAPES = [(), (1,), (0,), (0, 4), (3, 0, 2), (2, 3), (5, 7, 3)]


def random_bits(dtype, shape, seed=0):
    """Any values of the dtype, with the NaNs, infinities and subnormals that random bits bring."""
    dtype, rng = as_dtype(dtype), np.random.default_rng(seed)
    if dtype.kind == "b" or dtype.name.endswith(("int4", "int2")):
        return rng.integers(0, 2, shape).astype(dtype)
    return np.frombuffer(rng.bytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape).copy()


def assert_same(actual, expected):
    """Bit for bit, but that any NaN stands for any other."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    actual, expected = (x.ravel().view(x.real.dtype) for x in (actual, expected))
    with np.errstate(all="ignore"):
        numbers = expected == expected
        assert np.array_equal(actual == actual, numbers)
    assert actual[numbers].tobytes() == expected[numbers].tobytes()


def quantized(dtype="int8"):
    params = taut.QuantizationParams([0.5, 0.1], [-2, 1], axis=0)
    codes = np.array([[1, -2, 3], [4, 5, -6]]).astype(as_dtype(dtype))
    return taut.view(codes, name="w/é", metadata={"k": [1, {"data": None}], "n": 2**70, "s": "x"}, quantization=params)
