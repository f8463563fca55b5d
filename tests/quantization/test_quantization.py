import copy
import json
import pickle

import ml_dtypes
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_models import ModelBuilder

import taut
from taut import QuantizationParams, dequantize, quantize

rng = np.random.default_rng(0)
equal = np.testing.assert_array_equal

# Parameters for a 4x6 tensor, with the scale and the zero point of each element.
GRID = rng.random((4, 3), np.float32) + np.float32(0.1)
ZEROS = rng.integers(-5, 5, (4, 3))
LAYOUTS = {
    "tensor": (QuantizationParams(0.25, -3), np.float32(0.25), -3),
    "rows": (QuantizationParams(GRID[:, 0], ZEROS[:, 0], axis=0), GRID[:, :1], ZEROS[:, :1]),
    "columns": (QuantizationParams(GRID.flat[:6], 1, axis=-1), GRID.flat[:6], 1),
    "blocks": (QuantizationParams(GRID, ZEROS, block_size=2), GRID.repeat(2, 1), ZEROS.repeat(2, 1)),
    "ragged": (QuantizationParams(GRID[:, :2], block_size=4), GRID[:, [0, 0, 0, 0, 1, 1]], 0),
    "row blocks": (QuantizationParams(GRID[:2, :1], axis=0, block_size=2), GRID[[0, 0, 1, 1], :1], 0),
    "grid": (QuantizationParams(GRID[:, :1], dtype="int8"), GRID[:, :1], 0),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_element_meets_its_own_scale(layout):
    params, scale, zero = LAYOUTS[layout]
    codes = rng.integers(-128, 128, (4, 6), np.int8)
    real = dequantize(codes, params)
    equal(real, (codes.astype(int) - zero).astype(np.float32) * scale, strict=True)
    equal(quantize(real, params), codes, strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_params_survive_json_pickle_and_copies(layout):
    params = LAYOUTS[layout][0]
    for other in (
        QuantizationParams.from_value(json.loads(json.dumps(params.to_value()))),
        pickle.loads(pickle.dumps(params)),
        copy.deepcopy(params),
    ):
        assert other == params and hash(other) == hash(params)
    assert [name for name, (other, *_) in LAYOUTS.items() if other == params] == [layout]


def test_params_never_change():
    scales = np.float32([1, 2])
    params = QuantizationParams(scales, axis=0)
    scales[0] = 9
    assert params.scale.tolist() == [1, 2]
    with pytest.raises(ValueError, match="read-only"):
        params.scale[0] = 9
    with pytest.raises(AttributeError):
        params.axis = 1


def test_nothing_wraps():
    equal(dequantize(np.int8([100]), QuantizationParams(0.5, -128)), [114])
    equal(dequantize(np.uint8([0]), QuantizationParams(0.5, 128)), [-64])
    equal(dequantize(np.int32([2**31 - 1]), QuantizationParams(1, -(2**31))), [2.0**32])
    equal(quantize(np.array([0.9, 70]), QuantizationParams(0.5)), [2, 127])


@pytest.mark.parametrize("source", ["float16", "float32", "float64"])
@pytest.mark.parametrize("name", ["int2", "int4", "uint4", "int8", "uint8", "int16", "int32", "int64", "uint64"])
def test_extremes_saturate_and_nan_is_the_zero_point(name, source):
    limits = ml_dtypes.iinfo(np.dtype(name))
    codes = quantize(np.array([-np.inf, -6e4, np.nan, 6e4, np.inf] * 9, source), QuantizationParams(1e-20, 1), name)
    assert codes.dtype == name
    assert codes.tolist() == [limits.min, limits.min, 1, limits.max, limits.max] * 9


@pytest.mark.parametrize("name", ["int2", "int4", "uint4"])
def test_every_packed_code(name):
    limits = ml_dtypes.iinfo(np.dtype(name))
    values = np.arange(limits.min, limits.max + 1)
    equal(dequantize(values.astype(name), QuantizationParams(0.5, 1)), (values - 1) / 2)


def test_tie_rules():
    x, params = np.float32([-2.5, -0.5, 0.49999997, 0.5, 1.5, 2.5]), QuantizationParams(1)
    equal(quantize(x, params), [-2, 0, 0, 0, 2, 2])
    equal(quantize(x, params, ties="away"), [-3, -1, 0, 1, 2, 3])


def test_ties_away_is_the_reference_kernel():
    ties = np.float32((np.arange(-150, 150) + 0.5) * 0.1)
    x = np.concatenate([ties, np.nextafter(ties, 99), np.nextafter(ties, -99)])
    builder = ModelBuilder()
    source = builder.input("x", x.shape)
    result = builder.operator("QUANTIZE", [source], "q", x.shape, "int8", output=True, scale=0.1, zero_point=3)
    litert = Interpreter(model_content=builder.build(), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    litert.allocate_tensors()
    litert.set_tensor(source, x)
    litert.invoke()
    equal(quantize(x, QuantizationParams(0.1, 3), ties="away"), litert.get_tensor(result))


def test_tensors_carry_their_params_and_expressions_stay_lazy():
    params = QuantizationParams(0.5, 1)
    codes = quantize(taut.tensor([1.0, 2.0], name="w"), params)
    assert (codes.name, codes.quantization) == ("w", params)
    assert isinstance(dequantize(codes, params), taut.Expr)
    equal(codes.dequantize(), [1, 2])
    x = taut.placeholder("x", ("n", 2))
    by_column = QuantizationParams([1, 0.5], axis=1)
    equal(dequantize(quantize(x, by_column), by_column).eval(x=np.float32([[0.6, 0.6]])), [[1, 0.5]])


def test_inside_a_fused_function():
    params = QuantizationParams(0.5, -128)
    double = taut.fuse(lambda q: quantize(dequantize(q, params) * 2, params))
    assert "1 kernel" in str(taut.explain(double, np.zeros(100_000, np.int8)))
    for code, doubled in ((-100, -72), (100, 127)):
        equal(double(np.full(100_000, code, np.int8)), np.full(100_000, doubled, np.int8), strict=True)


def test_finite_sees_what_clamping_would_hide():
    with pytest.raises(taut.NonFiniteError, match="log"):
        quantize(np.log(taut.tensor([-1.0])), QuantizationParams(1)).eval(finite=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: QuantizationParams(np.nan), "finite"),
        (lambda: QuantizationParams(1, 0.5), "zero points cannot be float64"),
        (lambda: QuantizationParams([1, 2]), "needs an axis"),
        (lambda: QuantizationParams([1, 2], [0, 0, 0], 0), "2 scales but 3 zero points"),
        (lambda: QuantizationParams([[1]], block_size=0), "positive size"),
        (lambda: QuantizationParams.from_value({"step": 1}), "does not describe"),
        (lambda: quantize([1.0], QuantizationParams(1, 128)), "int8 cannot hold the zero point"),
        (lambda: quantize([1.0], QuantizationParams(0)), "scale is zero"),
        (lambda: quantize([1.0], QuantizationParams(1), ties="up"), "'even' or 'away'"),
        (lambda: quantize([1.0] * 3, QuantizationParams([1, 2], axis=0)), "2 scales on axis 0 do not fit shape 3"),
        (lambda: dequantize([1.0], QuantizationParams(1)), "codes are integers"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(taut.SchemaError, match=message):
        call()


@pytest.mark.parametrize("dtype", ["int4", "uint8", "int16", "int32", "uint64"])
@pytest.mark.parametrize(
    ("grid", "layout"), [((), {}), ((6,), {"axis": 0}), ((6, 3), {"block_size": 4}), ((1, 10), {})]
)
def test_numpy_and_kernels_dequantize_to_the_same_bits(dtype, grid, layout):
    rng = np.random.default_rng(0)
    codes = taut.tensor(rng.integers(0, 2**40, (6, 10))).astype(dtype).eval()
    params = taut.QuantizationParams(rng.random(grid), rng.integers(-3, 4, grid), **layout)
    fused = np.asarray(taut.dequantize(codes, params))
    np.testing.assert_array_equal(taut.dequantize(np.asarray(codes), params), fused, strict=True)
