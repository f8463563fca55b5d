import gc
import io
import weakref
import zipfile

import ml_dtypes  # noqa: F401  (registers the narrow dtypes' names)
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from described_models import described
from tflite_models import ModelBuilder, compressed_level, dense_level, detailed, record, sparse, string_bytes

import taut
from taut.tflite import Model, TensorType
from taut.tflite.operators import BUILTINS

equal = np.testing.assert_array_equal
rng = np.random.default_rng(0)


def only(*args, **fields):
    builder = ModelBuilder()
    builder.tensor("t", *args, **fields)
    return Model(builder.build())["t"]


def litert(builder):
    return Interpreter(model_content=builder.build(), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)


def test_the_view_of_a_tensor():
    tensor = only(None, (1, 224, 224, 3), shapeSignature=[-1, 224, 224, 3])
    assert str(tensor) == repr(tensor) == "t: 1x224x224x3 Float32"
    assert (tensor.tensor_type, tensor.num_dims, tensor.dim(3)) == (TensorType.Float32, 4, 3)
    assert (tensor.volume, tensor.byte_size, tensor.quantization_params) == (150_528, 602_112, None)
    assert tensor.shape_signature == (None, 224, 224, 3)
    for call, message in ((lambda: tensor.dim(4), "out of range"), (tensor.as_slice, "no data")):
        with pytest.raises(taut.SchemaError, match=message):
            call()


@pytest.mark.parametrize(
    "name",
    "float16 bfloat16 float32 float64 complex64 complex128 bool int8 int16 int32 int64 uint8 uint16 uint32 uint64"  # noqa: SIM905
    " float8_e4m3fn float8_e5m2".split(),
)
def test_each_plain_type_is_a_view_of_the_file(name):
    values = np.arange(6).reshape(2, 3).astype(name)
    tensor = only(values)
    flat = tensor.as_slice(name)
    assert (flat.dtype, flat.tobytes(), tensor.byte_size) == (name, values.tobytes(), values.nbytes)
    assert np.shares_memory(flat, np.asarray(tensor.data)) and not flat.flags.writeable
    assert str(tensor.tensor_type).lower() == name.replace("_", "")
    equal(np.asarray(tensor.dequantize()).astype(complex), values.astype(complex))
    with pytest.raises(taut.SchemaError, match="does not hold"):
        tensor.as_slice("uint32" if name == "float32" else "float32")


@pytest.mark.parametrize(("number", "name"), [(13, "Resource"), (14, "Variant"), (99, "NoType"), (-1, "NoType")])
def test_opaque_types(number, name):
    tensor = only(None, (2,), number)
    assert (str(tensor), tensor.dtype, tensor.byte_size) == (f"t: 2 {name}", None, 0)


@pytest.mark.parametrize(
    ("name", "values"), [("int4", [1, -2, -5]), ("uint4", [1, 14, 11]), ("int2", [1, 0, -2, -1, -1])]
)
def test_packed_types(name, values):
    tensor = only(b"\xe1\x0b", (len(values),), name, scale=0.5)
    assert (tensor.as_slice(name).tolist(), tensor.byte_size) == (values, 2)
    equal(tensor.dequantize(), np.float32(values) / 2)


def test_int4_per_channel_and_strings_match_litert():
    builder = ModelBuilder()
    builder.tensor("w", rng.bytes(8), (3, 5), "int4", scale=[1, 2, 3])
    builder.tensor("s", string_bytes([b"a\0b", b"", "é".encode()]), (3,), "string")
    weights, strings = Model(builder.build())
    equal(weights.dequantize(), litert(builder).get_tensor(0).astype(int) * [[1], [2], [3]])
    assert strings.as_slice(bytes).tolist() == litert(builder).get_tensor(1).tolist() == [b"a\0b", b"", "é".encode()]


def test_ranks_and_odd_shapes():
    builder = ModelBuilder()
    builder.tensor("unknown", None, ())
    assert Model(builder.build())["unknown"].shape == ()
    builder.tensor("marked", None, (), hasRank=True)
    builder.tensor("stored", np.array(1.0))
    builder.tensor("empty", None, (2, 0))
    builder.tensor("dynamic", None, (-1, 3))
    unknown, marked, stored, empty, dynamic = Model(builder.build())
    assert (marked.shape, stored.volume, empty.volume, dynamic.shape_signature) == ((), 1, 0, (None, 3))
    assert (str(unknown), unknown.has_rank) == ("unknown:  Float32", False)
    for attribute in ("shape", "num_dims", "volume"):
        with pytest.raises(taut.SchemaError, match="not set"):
            getattr(unknown, attribute)


def test_an_old_files_empty_shapes_are_scalars_only_where_they_can_be():
    builder = ModelBuilder()
    x, number = builder.input("x", (2, 3)), builder.input("number", ())
    custom = builder.operator("CUSTOM", [number], "custom", ())
    builder.operator("SUM", [custom], "after custom", ())
    builder.operator("ADD", [x, number], "broadcast", ())
    builder.operator("ADD", [builder.operator("SUM", [x], "total", ()), number], "more", ())
    assert [t.name for t in Model(builder.build()) if t.has_rank and not t.shape] == ["number", "total", "more"]


def test_operators_have_the_schemas_names():
    theirs = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}
    assert all(theirs[number] == name for number, name in enumerate(BUILTINS))
    builder = ModelBuilder()
    builder.operator("ADD", [], "y", (1,))
    builder.model.operatorCodes[0].builtinCode = 9999
    assert Model(builder.build()).subgraphs[0].operators[0].name == "BUILTIN_9999"


def test_only_a_line_break_ends_a_label():
    model = Model(described(ModelBuilder(), files={"labels.txt": "a\u2028b\r\n\rc\x0cd\n\n"}))
    assert model.labels == ("a\u2028b", "", "c\x0cd")


def test_names_subgraphs_and_signatures():
    builder = ModelBuilder()
    for position, name in enumerate(("w", "w", None, b"\xff", "w#0:1")):
        builder.tensor(name, np.int8([position]), scale=2)
    builder.subgraph()
    builder.signature("second", {"x": builder.input("w", (1,))}, {})
    model = Model(builder.build())
    assert [tensor.name for tensor in model.tensors] == ["w", "w", "", "<invalid-utf8>", "w#0:1", "w"]
    tensors = model.to_tensors()
    assert list(tensors) == ["w", "w#0:1#0:1", "#0:2", "<invalid-utf8>", "w#0:1"]
    assert [np.asarray(tensor.dequantize()).item() for tensor in tensors.values()] == [0, 2, 4, 6, 8]
    assert model.signatures["second"].inputs["x"] is model[1, 0] is model["w#1:0"]


def test_a_model_without_subgraphs():
    builder = ModelBuilder()
    builder.model.subgraphs = None
    model = Model(builder.build())
    assert (model.tensors, model.inputs, model.to_tensors()) == ((), (), {})


def test_data_outlives_the_model_and_the_file(tmp_path):
    builder, path = ModelBuilder(), tmp_path / "m.tflite"
    builder.tensor("t", np.arange(5000))
    path.write_bytes(content := bytearray(builder.build()))
    tensors = [Model(path)["t"], Model(content)["t"]]
    with path.open("r+b") as file:
        file.write(bytes(len(content)))
    content[:] = bytes(len(content))
    values = [tensor.as_slice() for tensor in tensors]
    del tensors
    gc.collect()
    equal(values, [np.arange(5000)] * 2)


def test_quantization_quirks():
    assert only(np.int32([1, 1]), scale=[2, 3], axis=3).quantization_params.axis == 0
    assert (
        only(np.int8([1]), quantization=record("QuantizationParameters", min=[0], max=[1])).quantization_params is None
    )
    equal(only(np.float32([3]), scale=2).dequantize(), [3])
    with pytest.raises(taut.SchemaError, match="custom quantization"):
        only(np.int8([1]), quantization=detailed("CustomQuantization")).dequantize()


@pytest.mark.parametrize(
    ("kind", "details", "grid", "spread"),
    [
        ("BlockwiseQuantization", {"blockSize": 2}, (2, 3, 2), 2),
        ("MultiAxisQuantization", {"quantizedDimensions": [0, 1]}, (2, 3, 1), 4),
        ("MultiAxisQuantization", {"quantizedDimensions": [0, 2], "blockSize": 2}, (2, 1, 2), 2),
    ],
)
@pytest.mark.parametrize("has_zeros", [False, True])
def test_scales_in_other_tensors(kind, details, grid, spread, has_zeros):
    codes, scales = rng.integers(-128, 128, (2, 3, 4), np.int8), rng.random(grid).astype(np.float16)
    zeros = rng.integers(-9, 9, grid, np.int32) * has_zeros
    builder = ModelBuilder()
    where = {"scales": builder.tensor("s", scales), "zeroPoints": builder.tensor("z", zeros) if has_zeros else -1}
    builder.tensor("w", codes, quantization=detailed(kind, **where, **details))
    equal(Model(builder.build())["w"].dequantize(), (codes - zeros.repeat(spread, 2)) * scales.repeat(spread, 2))


@pytest.mark.parametrize(
    ("count", "layout"),
    [
        (3, sparse([0, 1], [dense_level(4), compressed_level([0, 1, 1, 3, 3], [5, 0, 2])])),
        (
            2,
            sparse(
                [1, 0],
                [dense_level(6), compressed_level([0, 0, 1, 1, 1, 1, 2], [3, 1], ("Uint16Vector", "Uint8Vector"))],
            ),
        ),
        (
            18,
            sparse(
                [0, 1, 2, 3],
                [dense_level(2), compressed_level([0, 1, 3], [1, 0, 1]), dense_level(2), dense_level(3)],
                [0, 1],
            ),
        ),
        (6, sparse([0, 1, 2], [dense_level(4), compressed_level([0, 1, 1, 1, 2], [1, 0]), dense_level(3)], [1])),
    ],
)
def test_sparse_tensors_match_densify(count, layout):
    builder = ModelBuilder()
    stored = builder.tensor("w", np.arange(1, count + 1, dtype=np.float32), (4, 6), sparsity=layout)
    dense = builder.operator("DENSIFY", [stored], "dense", (4, 6), output=True)
    interpreter = litert(builder)
    interpreter.allocate_tensors()
    interpreter.invoke()
    tensor = Model(builder.build())["w"]
    equal(tensor.dequantize(), interpreter.get_tensor(dense))
    assert tensor.is_sparse and tensor.byte_size == 4 * count


def test_a_buffer_after_the_flatbuffer():
    builder = ModelBuilder()
    builder.tensor("t", None, (2,), "int64", buffer=1)
    builder.model.buffers.append(record("Buffer", offset=1004, size=16))
    content = builder.build().ljust(1004, b"\0") + np.int64([7, -8]).tobytes()
    equal(Model(content)["t"].dequantize(), [7, -8])
    with pytest.raises(taut.FormatError, match="buffer 1 needs 16 bytes at byte 1004"):
        Model(content[:-1]).to_tensors()


def with_weights_file(folder, name, length=4):
    builder = ModelBuilder()
    builder.tensor("t", None, (4,), "uint8", externalBuffer=77)
    builder.model.externalBufferGroups = [record("ExternalBufferGroup", name=name)]
    builder.model.externalBuffers = [record("ExternalBuffer", id=77, group=0, offset=2, length=length)]
    (folder / "m.tflite").write_bytes(builder.build())
    return Model(folder / "m.tflite")


def test_a_weights_file_is_read_only_from_the_models_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    for place in (tmp_path, folder):
        (place / "w.bin").write_bytes(bytes(range(6)))
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")
    refused = {
        "outside the model's folder": [
            with_weights_file(folder, n) for n in ("../w.bin", f"{tmp_path}/w.bin", "link.bin")
        ],
        "not a file": [with_weights_file(folder, "missing.bin")],
        "weights file has 6": [with_weights_file(folder, "w.bin", 2**60)],
        "by its path": [Model(with_weights_file(folder, "w.bin").data)],
    }
    model = with_weights_file(folder, "w.bin")
    (folder / "w.bin").write_bytes(bytes(6))
    equal(model["t"].as_slice(), [2, 3, 4, 5])
    for message, models in refused.items():
        for model in models:
            assert (str(model["t"]), model["t"].byte_size) == ("t: 4 UInt8", 4)
            with pytest.raises(taut.FormatError, match=message):
                model["t"].as_slice()


@pytest.mark.parametrize(
    ("files", "labels"),
    [
        ({}, ()),
        ({"vocab.txt": "a"}, ()),
        ({"notes.txt": "a", "labels.txt": "\ufeffcat\r\n\r\nchien à poil\r\n"}, ("cat", "", "chien à poil")),
    ],
)
def test_appended_labels(files, labels):
    stream = io.BytesIO(ModelBuilder().build())
    assert Model(stream.getvalue()).labels == ()
    with zipfile.ZipFile(stream, "a", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    assert Model(stream.getvalue()).labels == labels


def test_a_model_is_freed_without_a_collection():
    builder = ModelBuilder()
    builder.tensor("weights", np.int8([[1], [2]]), scale=[1, 2])
    model = Model(builder.build())
    model.to_tensors()
    file = weakref.ref(model._file)
    del model
    assert file() is None
