from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tflite_models import ModelBuilder, classifier, compressed_level, dense_level, record, sparse

import taut
from taut.tflite import Interpreter

equal = np.testing.assert_array_equal
IMAGE = np.broadcast_to(np.float32([0.2, 0.8, 0.4]), (4, 4, 3))


def adder(dtype="float32"):
    """Adds 1 to any number of rows; its second signature subtracts."""
    builder = ModelBuilder()
    x = builder.input("in", (1, 4), dtype, shapeSignature=[-1, 4])
    one = builder.tensor("one", np.ones(1, dtype))
    total = builder.operator("ADD", [x, one], "out", (1, 4), dtype, "AddOptions", output=True)
    builder.signature("add", {"x": x}, {"total": total})
    builder.subgraph()
    a, b = builder.input("in", (2,)), builder.input("other", (2,))
    gap = builder.operator("SUB", [a, b], "out", (2,), options="SubOptions", output=True)
    builder.signature("subtract", {"a": a, "b": b}, {"gap": gap})
    return Interpreter(builder.build())


@pytest.mark.parametrize("kernels", ["default", "builtin", "reference"])
def test_run_quantizes_invokes_and_dequantizes(kernels):
    interpreter = Interpreter(classifier(quantized=True))
    np.testing.assert_allclose(interpreter.run(IMAGE, kernels=kernels)["scores"], IMAGE[0, :1], atol=0.01)
    layers = interpreter.run(IMAGE, kernels=kernels, intermediates=True)
    assert list(layers) == ["image", "means;folded", "hidden", "scores"]
    np.testing.assert_allclose(layers["hidden"], IMAGE[0, :1] * 2, atol=0.01)
    codes = interpreter.run(np.int8(np.rint(IMAGE * 255) - 128), raw=True, kernels=kernels)["scores"]
    equal(codes, np.int8([[-77, 76, -26]]), strict=True)


def test_a_tensor_with_other_scales_is_taken_by_its_real_values():
    image = taut.quantize(taut.tensor(IMAGE), taut.QuantizationParams(0.1))
    np.testing.assert_allclose(Interpreter(classifier(quantized=True)).run(image)["scores"], IMAGE[0, :1], atol=0.01)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (IMAGE * 255, "covers 0 to 1, but the values given span 51 to 204"),
        (np.linspace(-0.9, 1, 48).reshape(4, 4, 3), "span -0.9 to 1 and 33% of them are far outside"),
        (np.pad(IMAGE[:1, :1] * 255, ((0, 3), (0, 3), (0, 0))), "mostly outside"),
        (
            np.uint8(IMAGE * 255),
            "int8 codes from -128 to 127, or floats from 0 to 1, but was given uint8 from 51 to 204",
        ),
        (IMAGE * [1, np.nan, 1], r"NaN at \(0, 0, 0, 1\)"),
        (IMAGE.T, r"needs the shape \(1, 4, 4, 3\), but was given \(3, 4, 4\)"),
    ],
)
def test_wrong_inputs(value, message):
    with pytest.raises(taut.TautError, match=message):
        Interpreter(classifier(quantized=True)).run(value)


def quantizer(scale):
    builder = ModelBuilder()
    builder.operator("QUANTIZE", [builder.input("x", (3,))], "q", (3,), "uint8", output=True, scale=scale)
    return Interpreter(builder.build())


def test_a_float_input_has_the_range_of_its_quantize_operator():
    equal(quantizer(1 / 255).run([0, 1, 1.1], raw=True)["q"], [0, 255, 255])
    equal(quantizer(1 / 255).run([0, 99.0, 255], check_range=False, raw=True)["q"], [0, 255, 255])
    with pytest.raises(taut.SchemaError, match="covers 0 to 1,"):
        quantizer(1 / 255).run([0, 99.0, 255])
    with pytest.raises(taut.SchemaError, match=r"covers 0 to 255.*would all round"):
        quantizer(1).run([0, 0.4, 1])


def test_integers_change_width_only_if_they_fit():
    equal(adder("int32").run([1, 2, 3, 4])["out"], np.int32([[2, 3, 4, 5]]), strict=True)
    for dtype, value in (("int32", [2**40] * 4), ("int32", [0.5] * 4), ("float32", np.uint8([1] * 4))):
        with pytest.raises(taut.SchemaError, match="input 'in' takes"):
            adder(dtype).run(value)


def test_signatures_names_and_dynamic_axes():
    interpreter, ones = adder(), np.ones((3, 4))
    for result in (interpreter.run(ones), interpreter.run({"in": ones}), interpreter.run(x=ones)):
        equal(result["out"], ones + 1)
    equal(interpreter.run(b=[1.0, 2], a=[5.0, 5], signature="subtract")["gap"], [4, 3])
    equal(interpreter.run(ones[:2], signature="add")["total"], ones[:2] + 1)
    for options, message in (
        ({}, "takes a value for each of"),
        ({"y": ones}, "'y' is not one of"),
        ({"signature": "mul"}, "has 'add', 'subtract'"),
        ({"x": ones, "kernels": "gpu"}, "kernels is one of"),
    ):
        with pytest.raises(taut.SchemaError, match=message):
            interpreter.run(**options)


def test_live_views_are_never_stale():
    interpreter = adder()
    (x,), (y,) = interpreter.inputs, interpreter.outputs
    for call, message in (
        (interpreter.invoke, "no value"),
        (y.as_slice, "no data"),
        (lambda: x.copy_from_slice([1.0]), "4 elements"),
    ):
        with pytest.raises(taut.SchemaError, match=message):
            call()
    x.copy_from_slice([1.0, 2, 3, 4])
    interpreter.invoke()
    held = y.as_slice("float32")
    assert (str(y), y.byte_size) == ("out: 1x4 Float32", 16)
    interpreter.resize_input(0, (5000, 4))
    assert (y.shape, x.has_data, y.has_data) == ((5000, 4), False, False)
    interpreter.run(np.zeros((5000, 4)))
    equal(y.dequantize(), np.ones((5000, 4)))
    del interpreter, y
    equal(held, [2, 3, 4, 5])


def test_strings_packed_and_sparse_outputs_are_read_safely():
    builder = ModelBuilder()
    words = builder.input("words", (2,), "string")
    builder.operator(
        "GATHER", [words, builder.tensor("i", np.int32([1, 0]))], "swapped", (2,), "string", "GatherOptions", True
    )
    layout = sparse([0, 1], [dense_level(1), compressed_level([0, 1], [2])])
    builder.graph.outputs += [
        builder.tensor("packed", b"\xe1\x0b", (3,), "int4"),
        builder.tensor("sparse", np.float32([7]), (1, 3), sparsity=layout),
    ]
    interpreter = Interpreter(builder.build())
    expected = [[b"b\0", "é".encode()], [1, -2, -5], [0, 0, 7]]
    assert [values.ravel().tolist() for values in interpreter.run(["é", b"b\0"]).values()] == expected
    assert [tensor.as_slice().tolist() for tensor in interpreter.outputs] == expected


def test_threads_share_an_interpreter():
    interpreter = adder()
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: interpreter.run(np.full((n, 4), float(n)))["out"], range(1, 100))
        for n, result in enumerate(results, 1):
            equal(result, np.full((n, 4), n + 1))


def test_a_bias_with_a_misplaced_axis_runs():
    builder = ModelBuilder()
    builder.operator(
        "DEQUANTIZE", [builder.tensor("b", np.int8([1, 1]), scale=[2, 3], axis=3)], "real", (2,), output=True
    )
    equal(Interpreter(builder.build(), kernels="reference").run()["real"], [2, 3])


def test_what_litert_cannot_run_is_one_clear_error():
    builder = ModelBuilder()
    builder.operator("CUSTOM", [builder.input("x", (1,))], "y", (1,), output=True)
    builder.model.operatorCodes[0].customCode = "Mystery"
    with pytest.raises(taut.ExpressionError, match="Mystery"):
        Interpreter(builder.build()).run([1.0])
    builder.model.externalBuffers = [record("ExternalBuffer", id=1)]
    with pytest.raises(taut.FormatError, match="separate file"):
        Interpreter(builder.build())


def test_a_failure_does_not_repeat_the_one_before():
    ids, mask = taut.placeholder("ids", ("n",), "int32"), taut.placeholder("mask", ("n",))
    interpreter = Interpreter(taut.export.tflite({"y": taut.tensor(np.float32([1, 2]))[ids] * mask}))
    with pytest.raises(taut.ExpressionError, match="out of bounds"):
        interpreter.run([9], [1.0])
    with pytest.raises(taut.ExpressionError, match="cannot prepare") as second:
        interpreter.run([0, 1], [1.0, 1.0, 1.0])
    assert "out of bounds" not in str(second.value)
