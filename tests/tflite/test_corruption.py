"""Set TAUT_FUZZ_ROUNDS for a longer run."""

import io
import os
import random
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from described_models import described, image_port
from tflite_models import ModelBuilder, compressed_level, dense_level, detailed, record, sparse, string_bytes

import taut
from taut.tflite import Model, fields

ROUNDS = int(os.environ.get("TAUT_FUZZ_ROUNDS", 2000))


def varied_model():
    builder = ModelBuilder()
    scales = builder.tensor("scales", np.float16([[1, 2]]))
    blocks = detailed("BlockwiseQuantization", scales=scales, zeroPoints=-1, blockSize=2)
    builder.tensor("packed", b"\x12\x34", (1, 4), "int4", quantization=blocks)
    axes = detailed("MultiAxisQuantization", scales=scales, zeroPoints=-1, quantizedDimensions=[1])
    builder.tensor("axes", np.int8([[1, 2]]), quantization=axes)
    builder.tensor("strings", string_bytes([b"ab", b"c"]), (2,), "string")
    layout = sparse([0, 1, 2], [dense_level(2), compressed_level([0, 1, 1], [1]), dense_level(2)], [1])
    builder.tensor("sparse", np.float32([1, 2]), (2, 4), sparsity=layout)
    weights = builder.tensor("channels", np.int8([[1], [2]]), scale=[1, 2])
    x = builder.input("x", (1,), shapeSignature=[-1])
    builder.signature("key", {"x": x}, {"y": builder.operator("ADD", [x, weights], "y", (1,), output=True)})
    builder.model.externalBufferGroups = [record("ExternalBufferGroup", name="w.bin")]
    builder.operator("CUSTOM", [x], "shapeless", ())
    stream = io.BytesIO(described(builder, [image_port(1, 2)]))
    with zipfile.ZipFile(stream, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("labels.txt"), "a\nb", zipfile.ZIP_DEFLATED)
    return stream.getvalue()


def read_everything(content):
    """How many parts were refused. Any error but a FormatError escapes."""
    try:
        model = Model(content)
        parts = [model.to_tensors, lambda: model.labels, lambda: model.signatures, lambda: model.outputs]
        parts += [lambda: model.metadata, lambda: model.files]
        parts += [lambda graph=graph: graph.activations for graph in model.subgraphs]
        parts += [
            lambda t=t: (str(t), t.byte_size, t.quantization_params, t.has_rank and t.shape_signature) for t in model
        ]
    except taut.FormatError:
        return 1
    refused = len(parts)
    for part in parts:
        with suppress(taut.FormatError):
            part()
            refused -= 1
    return refused


def test_random_damage_gives_only_format_errors():
    content, chance = varied_model(), random.Random(0)
    words = [n.to_bytes(4, "little", signed=True) for n in (0, 1, 2, -1, -2, 64, 2**15, 2**31 - 1, -(2**31))]
    assert not read_everything(content)
    noticed = 0
    for _ in range(ROUNDS):
        damaged = bytearray(content)
        for _ in range(chance.randint(1, 4)):
            patch = chance.choice([chance.randbytes(1), chance.choice(words)])
            start = chance.randrange(len(content)) // len(patch) * len(patch)
            damaged[start : start + len(patch)] = patch
        noticed += bool(read_everything(damaged))
    assert noticed > ROUNDS / 3


def test_every_truncation_is_noticed():
    builder = ModelBuilder()
    builder.tensor("weights", np.int8([[1], [2]]), scale=[1, 2])
    content = builder.build()
    assert all(read_everything(content[:size]) for size in range(len(content) - 3))  # the rest is padding


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"data": bytes(4), "shape": (2**30, 2**20)}, "has 4 bytes, but its 1125899906842624 Float32 values need"),
        ({"data": bytes(4), "shape": (2**30,) * 3}, "impossible shape"),
        ({"data": bytes(4), "shape": (1,) * 65}, "limit is 64"),
        ({"shape": (1,), "buffer": 9}, "uses buffer 9"),
        ({"data": np.int8([1, 2, 3]), "scale": [1, 2]}, "2 scales on axis 0 do not fit shape 3"),
        ({"data": np.int8([1, 2]), "scale": [1, np.inf]}, "finite"),
        ({"data": string_bytes([b"a"]), "shape": (2**30,), "dtype": "string"}, "does not hold the 1073741824 strings"),
        ({"data": bytes(4), "shape": (2**20, 2**20), "sparsity": sparse([0, 1], [])}, "the limit is 16777216"),
        (
            {"data": bytes(4), "shape": (2,), "sparsity": sparse([0], [compressed_level([0, 1], [2])])},
            "outside its axis",
        ),
    ],
)
def test_the_message_says_what_and_where(fields, message):
    builder = ModelBuilder()
    builder.tensor("t", **fields)
    with pytest.raises(taut.FormatError, match=f"subgraph 0, tensor 0.* {message}"):
        Model(builder.build()).to_tensors()


@pytest.mark.parametrize(
    ("text", "message"), [("<!doctype html>", "bytes 4 to 7"), ("", "it is empty"), ("version https", ".* Git LFS")]
)
def test_another_kind_of_file(tmp_path, text, message):
    (path := tmp_path / "page.tflite").write_text(text)
    with pytest.raises(taut.FormatError, match=rf"page\.tflite: {message}"):
        Model(path)


def test_one_long_name_that_many_tensors_share_is_refused():
    builder = ModelBuilder()
    for name in ["n" * 100_000, *["short"] * 200]:
        builder.tensor(name, shape=(1,))
    content = bytearray(builder.build())
    links = [tensor._table.position_of(fields.Tensor.NAME) for tensor in Model(content)]
    long_name = content.index(b"n" * 100_000) - 4
    for link in links:
        content[link : link + 4] = (long_name - link).to_bytes(4, "little")
    with pytest.raises(taut.FormatError, match="more names than"):
        list(Model(content))
