"""`attach` on TFLite and ONNX models, float and quantized, against the model run between NumPy's own steps."""

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter
from described_models import described, detector, echo, image_port
from onnx import helper, numpy_helper
from tflite_models import ModelBuilder, classifier, record

import taut
from taut.export import attach

FRAME = taut.Schema(("h", "w", 3), "uint8")
PICTURE = np.random.default_rng(0).integers(0, [90, 256, 170], (9, 14, 3)).astype("uint8")


def prepare(frame):
    h, w, _ = frame.shape
    return frame[np.arange(4) * h // 4][:, np.arange(4) * w // 4] / 255


def decode(scores):
    return {"best": np.argsort(-scores[0])[:2], "total": scores.sum()}


def lite(content, key=None, **feeds):
    return Interpreter(model_content=content).get_signature_runner(key)(**feeds)


def ort(model, **feeds):
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return dict(zip((x.name for x in session.get_outputs()), session.run(None, feeds), strict=True))


@pytest.mark.parametrize("quantized", [False, True])
def test_a_frame_goes_in_and_an_answer_comes_out(quantized, tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(classifier(quantized))
    found = lite(attach(path, before=prepare, after=decode, schemas=[FRAME]), frame=PICTURE)
    assert found["best"].tolist() == [1, 2]
    assert found["total"] == pytest.approx(prepare(PICTURE).mean(axis=(0, 1)).sum(), abs=0.02 if quantized else 1e-5)


def test_an_end_that_is_left_out_stays_as_it_was():
    original = classifier(quantized=True)
    codes = taut.quantize(prepare(PICTURE)[None].astype("float32"), taut.QuantizationParams(1 / 255, -128))
    scores = lite(attach(original), image=codes)["scores"]
    first, last = attach(original, before=prepare, schemas=[FRAME]), attach(original, after=lambda scores: scores)
    assert lite(first, frame=PICTURE)["scores"].tolist() == scores.tolist()
    assert lite(last, image=codes)["output"] == pytest.approx((scores + 128.0) / 255)
    models = [taut.tflite.Model(x) for x in (original, first, last)]
    assert models[1].outputs[0].quantization_params == models[0].outputs[0].quantization_params
    assert models[2].inputs[0].quantization_params == models[0].inputs[0].quantization_params
    weights = [tensor.name for tensor in models[0] if tensor.has_data]
    assert weights and all(models[1][name].to_tensor().equals(models[0][name].to_tensor()) for name in weights)
    mirrored = attach(original, before=lambda a: np.concatenate([a, a]), schemas=[taut.Schema((2, 4, 3), "int8")])
    assert lite(mirrored, a=codes[0, :2])["scores"].argmax() == 1


def test_labels_and_metadata_stay_but_a_normalisation_is_not_applied_twice():
    content = described(echo((1, 4, 4, 3)), [image_port(128, 64)], files={"labels.txt": "cat\ndog\n"})
    original = taut.tflite.Model(content)
    from_bytes = taut.tflite.Model(attach(original.data, before=prepare, schemas=[FRAME]))
    assert (from_bytes.labels, from_bytes.metadata) == (("cat", "dog"), original.metadata)
    from_floats = attach(original.data, before=lambda x: x / 64 - 2, schemas=[taut.Schema((4, 4, 3), "float32")])
    assert taut.tflite.Model(from_floats).metadata.inputs == (original.metadata.inputs[0]._replace(mean=(), std=()),)


def test_a_detector_whose_operator_sets_the_shapes():
    def best(boxes, classes, scores, count):  # the rows past the count hold whatever the memory did
        return boxes[0, np.where(np.arange(scores.shape[1]) < count.astype("int32"), scores[0], 0).argmax()]

    joined = attach(detector().build(), after=best)
    assert lite(joined, image=np.zeros((1, 10, 20, 3), "float32"))["output"].tolist() == [0.5, 0.5, 1, 1]


def test_weights_after_the_flatbuffer_and_a_second_signature():
    builder = ModelBuilder()
    for key in ("first", "second"):
        x, weights = builder.input("x", (2,)), builder.tensor("w", shape=(2,), buffer=len(builder.model.buffers))
        builder.model.buffers.append(record("Buffer", offset=4096, size=8))
        builder.signature(key, {"x": x}, {"y": builder.operator("MUL", [x, weights], "y", (2,), output=True)})
        builder.subgraph()
    builder.model.subgraphs.pop()
    content = builder.build().ljust(4096, b"\0") + np.float32([2, 3]).tobytes()
    joined, ones = attach(content, after=lambda y: y.sum(), signature="second"), np.ones(2, "float32")
    assert (lite(joined, "first", x=ones)["y"].tolist(), lite(joined, "second", x=ones)["output"]) == ([2, 3], 5)
    with pytest.raises(taut.ExpressionError, match=r"has the signatures \['first', 'second'\], not 'third'"):
        attach(content, signature="third")


a, b = taut.placeholder("a", ("n", 2)), taut.placeholder("b", (2,))
PAIR, ROWS = np.float32([1, 2]), np.float32([[1, 2], [3, 4], [5, 6]])
FORMATS = [(taut.export.tflite, lite), (taut.export.onnx, ort)]


@pytest.mark.parametrize(("export", "run"), FORMATS)
def test_several_inputs_and_outputs(export, run):
    model, schemas = export({"output": a + b, "product": a * b}), [a.schema]
    by_position = attach(model, lambda a: (a, a[0]), lambda first, second: second - first, schemas=schemas)
    assert run(by_position, a=ROWS)["output"].tolist() == (ROWS * ROWS[0] - ROWS - ROWS[0]).tolist()
    by_name = attach(model, lambda rows: {"a": rows * 2}, lambda product: product[-1], schemas=schemas)
    assert run(by_name, rows=ROWS, b=PAIR)["output"].tolist() == [10, 24]
    twice = attach(by_name, after=lambda output: {"product": output + 1})
    assert run(twice, rows=ROWS, b=PAIR)["product"].tolist() == [11, 25]


@pytest.mark.parametrize(("export", "run"), FORMATS)
def test_after_gets_the_inputs_that_it_names(export, run):
    model, ends = export({"total": a + b, "product": a * b}), {"schemas": [a.schema]}
    ends["before"] = lambda rows: {"a": rows * 2}
    by_name = attach(model, after=lambda product, a, rows: (product - a) * len(rows), **ends)
    assert run(by_name, rows=ROWS, b=PAIR)["output"].tolist() == [[0, 12], [0, 24], [0, 36]]
    by_position = attach(model, after=lambda rows, second, b: rows - b, **ends)
    assert run(by_position, rows=ROWS, b=PAIR)["output"].tolist() == (ROWS * 2).tolist()


@pytest.mark.parametrize(("export", "run"), FORMATS)
def test_a_length_that_before_computes_is_checked_in_the_runtime(export, run):
    square = export(taut.placeholder("x", (2, 3)) + 1)
    joined = attach(square, lambda rows: rows[rows[:, 0] > 0][:, :9], schemas=[taut.Schema(("n", "m"), "float32")])
    assert run(joined, rows=np.float32([[1, 2, 3], [0, 0, 0], [4, 5, 6]]))["output"].tolist() == [[2, 3, 4], [5, 6, 7]]
    with pytest.raises(Exception, match=r"(?i)gather|reshape"):
        run(joined, rows=ROWS)


def test_a_model_with_text_long_names_and_a_misplaced_axis():
    builder, name = ModelBuilder(), "layer/" * 99
    x, text = builder.input(name, (2,)), builder.input("text", (1,), "STRING")
    builder.tensor("bias", np.int32([1, 2]), scale=[1, 2], axis=3)
    builder.operator("NEG", [x], "y", (2,), output=True)
    builder.operator("RESHAPE", [text, builder.tensor("shape", np.int32([1]))], "z", (1,), "STRING", output=True)
    joined = attach(builder.build(), lambda b: {name: b * 2}, lambda y, _: y.sum(), schemas=[b.schema])
    assert lite(joined, b=PAIR, text=np.array([b"a"]))["output"] == -6
    with pytest.raises(taut.ExpressionError, match="cannot be given the output 'z'"):
        attach(builder.build(), after=lambda y, z: z[0])


@pytest.mark.parametrize(("export", "run"), FORMATS)
def test_what_an_export_quantized_is_real_to_after(export, run):
    model = export(taut.quantize(b, taut.QuantizationParams(0.25, 3)))
    assert run(attach(model, after=lambda x: x), b=np.float32([0.3, -2]))["output"].tolist() == [0.25, -2]


@pytest.mark.parametrize("export", [taut.export.tflite, taut.export.onnx])
def test_refusals(export):
    model, schemas = export(a + b), [a.schema]
    for options, message in [
        ({"before": lambda x: x, "schemas": schemas}, r"gives 1 values, but the model takes 'a' \(\?x2 float32\), 'b'"),
        ({"before": lambda x: {"c": x}, "schemas": schemas}, r"gives \['c'\]"),
        ({"before": lambda x: {"b": x[:, 0]}, "schemas": schemas}, "gives n float32 for the input 'b'"),
        ({"before": lambda b: {"a": b}, "schemas": schemas}, "'b' names both a new input and one that the model keeps"),
        ({"before": lambda x: x}, "needs a Schema for 'x'"),
        ({"after": lambda x, y: x}, "the parameters of `after` do not match the outputs 'output'"),
        ({"after": lambda x: {"a": x}}, "'a' names both an input and an output"),
        ({"after": b}, "`after` must be a function"),
        ({"schemas": schemas}, "which was not given"),
    ]:
        with pytest.raises(taut.ExpressionError, match=message):
            attach(model, **options)
    with pytest.raises(taut.ExpressionError, match="takes its own dtype; cast the result"):
        attach(export(taut.placeholder("ids", (2,), "int32") + 1), before=lambda x: x, schemas=[b.schema])


def test_tflite_refuses_what_could_be_misread():
    original = classifier(quantized=True)
    with pytest.raises(taut.ExpressionError, match="real values as floats, or codes of its own dtype"):
        attach(original, before=lambda frame: frame[:4, :4], schemas=[taut.Schema((5, 5, 3), "uint8")])

    def by_fractions(frame):
        return frame[(np.arange(4) * (frame.shape[0] / 4)).astype(int)] / 255

    schemas = [taut.Schema(("h", 4, 3), "uint8")]
    with pytest.raises(taut.ExpressionError, match="single_precision"):
        attach(original, before=by_fractions, schemas=schemas)
    joined = attach(original, before=by_fractions, schemas=schemas, single_precision=True)
    assert lite(joined, frame=PICTURE[:, :4].copy())["scores"].argmax() == 1


def test_files_that_are_no_models(tmp_path):
    for name in ("model.onnx", "model.tflite"):
        (tmp_path / name).write_text("a note, and no model")
        with pytest.raises(taut.FormatError, match=name):
            attach(tmp_path / name, after=decode)


def channel_means(opset, quantized):
    """An older exporter's model, which lists its weights among its inputs."""
    kind = onnx.TensorProto.UINT8 if quantized else onnx.TensorProto.FLOAT
    arrays = {"w": np.tile(np.eye(3, dtype="float32"), (16, 1)) / 16}
    nodes = [helper.make_node("Flatten", ["real" if quantized else "frame"], ["total"])]
    nodes += [helper.make_node("MatMul", ["total", "w"], ["means" if quantized else "best"])]
    if quantized:
        arrays |= {"scale": np.float32(1 / 200), "zero": np.uint8(20)}
        nodes.insert(0, helper.make_node("DequantizeLinear", ["frame", "scale", "zero"], ["real"]))
        nodes.append(helper.make_node("QuantizeLinear", ["means", "scale", "zero"], ["best"]))
    weights = [numpy_helper.from_array(np.asarray(x), name) for name, x in arrays.items()]
    inputs = [helper.make_tensor_value_info("frame", kind, ["N", 4, 4, 3])]
    inputs += [helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in weights if opset < 9]
    graph = helper.make_graph(nodes, "means", inputs, [helper.make_tensor_value_info("best", kind, ["N", 3])], weights)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])
    helper.set_model_props(model, {"labels": "red,green,blue"})
    return model


@pytest.mark.parametrize(("opset", "quantized"), [(7, False), (11, True), (13, False), (17, True), (22, False)])
def test_onnx_in_the_models_own_opset(opset, quantized, tmp_path):
    original = channel_means(opset, quantized)
    onnx.save(channel_means(opset, quantized), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    for source in (original, tmp_path / "m.onnx"):
        model = attach(source, before=prepare, after=decode, schemas=[FRAME])
        found = ort(model, frame=PICTURE)
        assert found["best"].tolist() == [1, 2]
        assert found["total"] == pytest.approx(prepare(PICTURE).mean(axis=(0, 1)).sum(), abs=0.01)
        assert (model.opset_import[0].version, model.metadata_props[0].value) == (max(opset, 11), "red,green,blue")
    assert original == channel_means(opset, quantized)
