"""The commands on a .tflite file."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from described_models import described, detector, image_port
from tflite_models import ModelBuilder

import taut

CODES = np.int8([[100, -100], [2, 4]])
REAL = [[114, 14], [0.5, 1]]


@pytest.fixture(autouse=True)
def model(command):
    builder = ModelBuilder()
    x = builder.input("x", (1, 2), "int8", scale=0.125, zero_point=3, shapeSignature=[-1, 2])
    w = builder.tensor("w", CODES, scale=[0.5, 0.25], zero_point=[-128, 0])
    builder.operator("ADD", [x, w], "y", (2, 2), "int8", output=True, scale=1.0)
    Path("m.tflite").write_bytes(builder.build())


def test_inspect_lists_tensors_with_and_without_values(command):
    x, w, y = command.json("inspect", "m.tflite")["tensors"]
    assert [row["role"] for row in (x, w, y)] == ["input", "constant", "output"]
    assert (x["shape"], x["quantization"]["zero_point"], x["mean"]) == ([None, 2], 3, None)
    assert (w["min"], w["max"], w["bytes"]) == (0.5, 114, 4)
    assert "?x2" in command("inspect", "m.tflite", "-f", "x").stdout


def test_convert_diff_and_eval(command):
    command("convert", "m.tflite", "codes.safetensors")
    command("convert", "m.tflite", "real.safetensors", "--dequantize")
    assert np.array_equal(safetensors.numpy.load_file("codes.safetensors")["w"], CODES)
    assert safetensors.numpy.load_file("real.safetensors")["w"].tolist() == REAL
    command("diff", "codes.safetensors", "real.safetensors")
    command("diff", "m.tflite", "real.safetensors")
    assert command("eval", "max(w)", "w=m.tflite:w").stdout == "114.0\n"
    assert "must end in" in command.error("convert", "real.safetensors", "m.tflite")


def test_a_models_own_tensor_is_saved_with_its_quantization():
    taut.save("w.npz", taut.tflite.Model("m.tflite")["w"])
    assert taut.load("w.npz").dequantize().tolist() == REAL


def test_a_truncated_model(command):
    Path("m.tflite").write_bytes(Path("m.tflite").read_bytes()[:60])
    assert command.error("inspect", "m.tflite").startswith("taut: error in inspect: m.tflite: ")


def test_inspect_begins_with_a_summary(command):
    builder = detector()
    builder.signature("detect", {"picture": 0}, {"boxes": builder.graph.outputs[0]})
    builder.subgraph()
    x = builder.input("v", (2,))
    for kind in ("GELU", "ADD", "ADD"):
        builder.operator(kind, [x], "sum", (2,))
    Path("d.tflite").write_bytes(described(builder, [image_port(127.5, 64)], files={"labels\x1b.txt": "a"}))
    summary = command.json("inspect", "d.tflite")["model"]
    assert list(summary["operators"].items()) == [("ADD", 2), ("GELU", 1)]
    assert summary["custom_operators"] == {"TFLite_Detection_PostProcess": 1}
    assert summary["inputs"][0]["metadata"]["std"] == [64] and summary["outputs"][0]["shape"] is None
    text = " ".join(command("inspect", "d.tflite").stdout.split())
    assert text.startswith("subgraphs 2 inputs image: 1x10x20x3 float32") and "scalar" not in text
    for part in ("mean 127.5", "detect(picture: 1x10x20x3 float32) -> (boxes: ? float32)", "license: MIT", r"\x1b.txt"):
        assert part in text


def test_damaged_metadata_does_not_hide_the_tensors(command):
    Path("d.tflite").write_bytes(described(detector(), [image_port(0, 1)]).replace(b"M001", b"M999"))
    listed = command.json("inspect", "d.tflite")
    assert "M999" in listed["model"]["metadata"]["unreadable"] and len(listed["tensors"]) == 8


def test_an_onnx_model_has_a_summary_too(command):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17, "acme": 1]>
        g (float[batch, ?, 3] x, float[1] w) => (int64[] y, seq(float[2]) z) <float[1] w = {2}> {
            a = Mul(x, w)  b = Mul(a, w)  c = Relu(b)  y, z = acme.Decode(c)
        }
    """)
    onnx.save(model, "m.onnx")
    summary = command.json("inspect", "m.onnx")["model"]
    assert (summary["operators"], summary["custom_operators"]) == ({"Mul": 2, "Relu": 1}, {"acme.Decode": 1})
    ports = [(port["name"], port["shape"], port["dtype"]) for port in summary["inputs"] + summary["outputs"]]
    assert ports == [("x", ["batch", None, 3], "float32"), ("y", None, "int64"), ("z", None, "sequence")]
    text = command("inspect", "m.onnx").stdout
    assert "opsets: ai.onnx 17, acme 1" in text and "x: [batch, ?, 3] float32" in text
