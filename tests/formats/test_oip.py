"""The Open Inference Protocol's messages."""

import json
import struct

import numpy as np
import pytest
from formats.samples import assert_same, quantized, random_bits

import taut
from taut.formats import from_oip, to_json, to_oip


def binary(name, datatype, shape, size):
    return {"name": name, "shape": shape, "datatype": datatype, "parameters": {"binary_data_size": size}}


def test_the_binary_extension():
    tensors = {"a": np.uint32([[1, 2], [3, 4]]), "b": np.array([True, False]), "c": np.array([b"\xff", b""], object)}
    body, length = to_oip(tensors, id="7")
    inputs = [binary("a", "UINT32", [2, 2], 16), binary("b", "BOOL", [2], 2), binary("c", "BYTES", [2], 9)]
    assert json.loads(body[:length]) == {"id": "7", "inputs": inputs}
    assert body[length:] == struct.pack("<4I2?IcI", 1, 2, 3, 4, True, False, 1, b"\xff", 0)
    decoded = from_oip(body, str(length))
    assert {name: t.tolist() for name, t in decoded.items()} == {name: t.tolist() for name, t in tensors.items()}
    for damaged, message in [
        (body[:-1], "is 9, but 8 bytes"),
        (body + b"x", "1 bytes of binary data belong to no tensor"),
        (body[:-4] + b"\xff" * 4, "are not 2 strings"),
        (body.replace(b"[2,2]", b"[2,3]"), "takes 24 bytes"),
        (body[: length - 1], "the body has"),
    ]:
        with pytest.raises(taut.FormatError, match=message):
            from_oip(damaged, length)


def test_a_response_may_mix_json_and_binary():
    listed = {"name": "y", "shape": [1, 2], "datatype": "INT8", "data": [[1, 2]], "parameters": {"unit": "m"}}
    header = json.dumps({"model_name": "m", "outputs": [listed, binary("z", "FP16", [1], 2)]}).encode()
    decoded = from_oip(header + np.float16(1.5).tobytes(), len(header))
    assert (decoded["y"].tolist(), decoded["y"].metadata, decoded["z"].tolist()) == ([[1, 2]], {"unit": "m"}, [1.5])


@pytest.mark.parametrize("dtype", ["int8", "int4"])
def test_the_protocol_keeps_notes_in_scalar_parameters(dtype):
    original = quantized(dtype).with_metadata("binary_data_size", 5)
    text = original.to_json("oip")
    assert {type(value) for value in json.loads(text)["parameters"].values()} == {str, int}
    assert taut.from_json(text).equals(original) and from_oip(*to_oip(original))[original.name].equals(original)


RESULTS = {"label": np.int64([3]), "scores": np.float32([[0.25, 0.75]])}


def request(**members):
    return json.dumps({"inputs": [{"name": "x", "shape": [1], "datatype": "FP32", "data": [1]}], **members}).encode()


def test_a_plain_response():
    body, length = to_oip(RESULTS, "outputs", binary=False, model_name="m")
    assert length == len(body) and json.loads(body) == {
        "model_name": "m",
        "outputs": [
            {"name": "label", "shape": [1], "datatype": "INT64", "data": [3]},
            {"name": "scores", "shape": [1, 2], "datatype": "FP32", "data": [0.25, 0.75]},
        ],
    }
    assert from_oip(body).fields == {"model_name": "m"}


def test_a_request_has_its_id_parameters_and_wanted_outputs():
    wanted = [{"name": "scores", "parameters": {"classification": 2}}, {"name": "label"}]
    message = from_oip(request(id="42", outputs=wanted, parameters={"priority": 1}))
    assert (list(message), message.id, message.metadata) == (["x"], "42", {"priority": 1})
    assert message.outputs == {"scores": {"classification": 2}, "label": {}}
    assert (from_oip(request()).id, from_oip(request(outputs=None)).outputs) == (None, {})


@pytest.mark.parametrize(
    ("members", "forms"),
    [
        ({}, {"label": False, "scores": False}),
        ({"outputs": [{"name": "scores"}]}, {"scores": False}),
        ({"parameters": {"binary_data_output": True}}, {"label": True, "scores": True}),
        (
            {
                "parameters": {"binary_data_output": True},
                "outputs": [{"name": "scores"}, {"name": "label", "parameters": {"binary_data": False}}],
            },
            {"scores": True, "label": False},
        ),
    ],
)
def test_a_response_is_what_its_request_wants(members, forms):
    body, length = to_oip(RESULTS, request=from_oip(request(id="7", **members)), model_name="m")
    listed = json.loads(body[:length])["outputs"]
    assert [(output["name"], "data" not in output) for output in listed] == list(forms.items())
    response = from_oip(body, str(length).encode())
    assert response.id == "7" and all(np.array_equal(response[name], RESULTS[name]) for name in forms)


def test_an_output_that_the_model_lacks():
    with pytest.raises(taut.FormatError, match="wants the output 'boxes'"):
        to_oip(RESULTS, request=from_oip(request(outputs=[{"name": "boxes"}])))


@pytest.mark.parametrize(("dtype", "code"), [("float16", "FP16"), ("bfloat16", "BF16")])
def test_half_precision_is_never_a_json_number(dtype, code):
    array = random_bits(dtype, (300,))
    text = to_json(array, "oip")
    assert json.loads(text)["datatype"] == "FP32"
    assert_same(taut.from_json(text), array)
    body, length = to_oip({"x": array})
    assert json.loads(body[:length])["inputs"][0]["datatype"] == code
    assert taut.from_json(f'{{"shape":[1],"datatype":"{code}","data":[0.5]}}').dtype == dtype


def test_schemas_read_back():
    for schema in (taut.Schema((2, 3), "int8"), taut.Schema(("dim0", "dim1", 3), "float16")):
        assert taut.from_json(to_json(schema, "oip")) == schema


def test_a_models_metadata_checks_its_requests():
    inputs = [{"name": "x", "datatype": "FP32", "shape": [-1]}, {"name": "mask", "datatype": "BOOL", "shape": [-1, 2]}]
    outputs = [{"name": "y", "datatype": "INT64", "shape": [1]}]
    model = taut.from_json(json.dumps({"name": "m", "platform": "onnx_onnxv1", "inputs": inputs, "outputs": outputs}))
    assert model.outputs == {"y": taut.Schema((1,), "int64")} and model["mask"].shape == ("mask_dim0", 2)
    tensors = {"x": np.ones(3, "f4"), "mask": np.ones((5, 2), bool)}
    assert list(from_oip(*to_oip(tensors), schema=model.inputs)) == ["x", "mask"]
    with pytest.raises(taut.SchemaError, match="mask"):
        from_oip(*to_oip(tensors | {"mask": np.ones((5, 3), bool)}), schema=model.inputs)


@pytest.mark.parametrize("read", [from_oip, taut.from_json])
def test_a_request_without_data_is_not_taken_for_metadata(read):
    with pytest.raises(taut.FormatError, match='"data" is missing'):
        read(b'{"inputs":[{"name":"x","shape":[1],"datatype":"FP32"}]}')


def test_a_files_metadata_goes_in_the_messages_parameters():
    tensors = taut.from_json('{"tensors":{"x":[1]},"metadata":{"step":3,"tags":["a"]}}')
    assert taut.from_json(to_json(tensors, "oip")).metadata == from_oip(*to_oip(tensors)).metadata == tensors.metadata
