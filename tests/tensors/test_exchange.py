import copy
import ctypes
import json
import pickle
from typing import Annotated

import numpy as np
import pytest

import taut
from taut import F32Tensor, Schema, Tensor


def test_dlpack_shares_only_what_a_write_cannot_harm():
    source = np.arange(4.0)
    owned = taut.tensor(source)
    assert np.shares_memory(np.from_dlpack(taut.view(source)), source)
    assert not np.shares_memory(np.from_dlpack(taut.view(source), copy=True), source)
    assert np.shares_memory(np.from_dlpack(owned, copy=False), owned.values)
    for same_memory in (owned, owned.as_view(), taut.view(owned), taut.view(np.asarray(owned))):
        assert not np.shares_memory(np.from_dlpack(same_memory), owned.values)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "bool"])
def test_pytorch(dtype):
    torch = pytest.importorskip("torch")
    source = torch.ones(2, 3, dtype=getattr(torch, dtype))
    borrowed, owned = taut.view(source), taut.tensor(source)
    lazy = owned.T
    for exporter in (owned, lazy, borrowed):
        exported = torch.from_dlpack(exporter)
        assert exported.dtype == source.dtype and exported.all()
        exported.zero_()
    assert (owned.dtype, np.asarray(owned).all(), np.asarray(lazy).all()) == (dtype, True, True)
    assert not source.any() and not np.asarray(borrowed).any()


def test_pytorch_oddities():
    torch = pytest.importorskip("torch")
    assert torch.from_dlpack(taut.view(np.arange(3)[::-1])).tolist() == [2, 1, 0]
    assert torch.from_dlpack(taut.view(np.arange(3, dtype=">i4"))).tolist() == [0, 1, 2]
    assert torch.from_dlpack(taut.of("int8").with_shape(2).all(3)).tolist() == [3, 3]
    assert taut.tensor(torch.tensor([1j], requires_grad=True).conj()).tolist() == [-1j]
    assert (taut.tensor([1.0]) + torch.ones(1)).tolist() == [2]
    assert Schema(("n",), torch.bfloat16).check(torch.ones(2, dtype=torch.bfloat16, requires_grad=True)) == {"n": 2}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax(dtype):
    jnp = pytest.importorskip("jax.numpy")
    source = jnp.arange(4, dtype=dtype)
    borrowed = taut.view(source)
    assert borrowed.values.ctypes.data == source.unsafe_buffer_pointer()
    for exporter in (borrowed, borrowed.to_owned(), borrowed + borrowed - borrowed):
        back = jnp.from_dlpack(exporter)
        assert (back.dtype, back.tolist()) == (dtype, [0, 1, 2, 3])


@pytest.fixture(scope="module")
def request_model():
    pydantic = pytest.importorskip("pydantic")

    class Request(pydantic.BaseModel):
        image: Annotated[Tensor, Schema(("n", 2), "float32", bounds=(0, 1))]
        embedding: Annotated[F32Tensor, Schema((2,), "float32")] | None = None
        anything: Tensor | None = None

    return Request


def test_pydantic_fields_round_trip(request_model):
    anything = taut.tensor([[np.nan, -0.0]], metadata={"k": 1})
    request = request_model(image=[[0, 0.1]], embedding=F32Tensor((2,), [1, 2]), anything=anything)
    assert request.image.equals(taut.tensor([[0, 0.1]], "float32"))
    text = request.model_dump_json()
    assert json.loads(text)["embedding"] == {"shape": {"dims": [2]}, "values": [1, 2]}
    for back in (request_model.model_validate_json(text), request_model(**request.model_dump())):
        assert back.image.equals(request.image) and back.anything.equals(anything)
        assert back.embedding == request.embedding


def test_a_pydantic_field_owns_its_values(request_model):
    source = np.zeros((1, 2), "f4")
    requests = [request_model(image=source), request_model(image=taut.view(source))]
    source[...] = 9
    assert [request.image.tolist() for request in requests] == [[[0, 0]]] * 2


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"image": [[0, 2]]}, "outside"),
        ({"image": [0, 1]}, "expected nx2 float32"),
        ({"image": [["0", "1"]]}, "expected nx2 float32"),
        ({"image": np.zeros((1, 2))}, "but got 1x2 float64"),
        ({"image": {"values": []}}, "image"),
        ({"image": [[0, 1]], "embedding": [1, 1e39]}, "not finite"),
        ({"image": [[0, 1]], "embedding": {"shape": {"dims": [2]}, "values": [1]}}, "embedding"),
        ({"image": [[0, 1]], "anything": [{}]}, "anything"),
    ],
)
def test_pydantic_reports_bad_fields(request_model, fields, cause):
    with pytest.raises(pytest.importorskip("pydantic").ValidationError, match=cause):
        request_model(**fields)


@pytest.fixture(scope="module")
def batch_model():
    pydantic = pytest.importorskip("pydantic")

    class Batch(pydantic.BaseModel, validate_assignment=True):
        ids: Annotated[Tensor, Schema(("b", "t"), "int64")]
        mask: Annotated[Tensor | None, Schema(("b", "t"), "int64")] = None
        weights: Annotated[F32Tensor | None, Schema(("b",), "float32")] = None
        inner: "Batch | None" = None
        after: Annotated[Tensor, Schema(("t",), "int64")] | None = None

    return Batch


def test_named_axes_agree_across_fields(batch_model):
    refused = pytest.importorskip("pydantic").ValidationError
    ids = [[1, 2, 3], [4, 5, 6]]
    batch = batch_model(ids=ids, mask=ids, weights=[1, 2], inner={"ids": [[1]]}, after=[1, 2, 3])
    for fields, cause in [({"mask": [[1, 1, 1]]}, "b is 2"), ({"weights": [1]}, "b is 2"), ({"after": [1]}, "t is 3")]:
        with pytest.raises(refused, match=cause):
            batch_model.model_validate_json(json.dumps(fields | {"inner": {"ids": [[1]]}, "ids": ids}))
    with pytest.raises(refused, match="b is 2"):
        batch.ids = [[1, 2, 3]]
    alone = batch_model(ids=batch.mask, mask=None)
    alone.ids = [[7]]
    assert (alone.ids.tolist(), alone.mask, batch.ids.tolist()) == ([[7]], None, ids)


def test_named_axes_agree_with_tensors_in_containers():
    pydantic = pytest.importorskip("pydantic")
    row = Annotated[Tensor, Schema(("n",), "int64")]

    class Table(pydantic.BaseModel):
        rows: list[row]
        named: dict[str, tuple[row, int]] | None = None
        weights: row | None = None

    assert len(Table(rows=[[1], [1, 2]]).rows) == len(Table(rows=[[1], [2]], weights=[3]).rows)
    for fields in {"rows": [[1], [1, 2]]}, {"rows": [], "named": {"a": ([1, 2], 0)}}:
        with pytest.raises(pydantic.ValidationError, match="n is 2"):
            Table(**fields, weights=[3])


def test_optional_fields_in_json(batch_model):
    jsonschema = pytest.importorskip("jsonschema")
    for batch in (batch_model(ids=[[1]]), batch_model(ids=[[1]], mask=[[0]], weights=[0.5])):
        jsonschema.validate(batch.model_dump(mode="json"), batch_model.model_json_schema())
        assert batch_model.model_validate_json(batch.model_dump_json()) == batch


def test_models_compare_whole_and_their_tensors_elementwise(batch_model, request_model):
    batch = batch_model(ids=[[1, 2]], mask=[[1, 0]])
    assert batch == batch_model(ids=[[1, 2]], mask=[[1, 0]]) == copy.deepcopy(batch)
    for ids, mask in ([[1, 3]], [[1, 0]]), ([[1, 2]], None), ([[1, 2]] * 2, [[1, 0]] * 2), ([[1, 2, 3]], None):
        assert batch != batch_model(ids=ids, mask=mask) and batch_model(ids=ids, mask=mask) != batch
    for other in (batch.mask, batch_model(ids=[[1, 3]]).ids, pickle.loads(pickle.dumps(batch.mask)), 1):
        assert (batch.ids == other).tolist() == [[True, False]]
    for anything in (taut.tensor([np.nan, 1]), taut.quantize(taut.tensor([1.0, 2]), taut.QuantizationParams(0.5))):
        assert request_model(image=[[0, 1]], anything=anything) == request_model(image=[[0, 1]], anything=anything)


@pytest.mark.parametrize("mode", ["validation", "serialization"])
def test_the_json_schema_describes_what_is_written(request_model, mode):
    jsonschema = pytest.importorskip("jsonschema")
    described = request_model.model_json_schema(mode=mode)
    request = request_model(image=[[0, 1]], embedding=[1, 2], anything=taut.tensor([np.inf], name="a"))
    written = request.model_dump(mode="json")
    jsonschema.validate(written, described)
    written["image"]["shape"]["dims"] = [1, 3]
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(written, described)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_pytorchs_float8_goes_both_ways(name):
    torch = pytest.importorskip("torch")
    borrowed = taut.view(torch.tensor([0.5, -2]).to(getattr(torch, name)))
    assert (borrowed.dtype.name, borrowed.tolist()) == (name, [0.5, -2])
    for exporter in (borrowed, borrowed.to_owned()):
        back = torch.from_dlpack(exporter)
        assert (back.dtype, back.tolist()) == (getattr(torch, name), [0.5, -2])


class PlainExporter:
    """It knows only DLPack's first version."""

    def __init__(self, source):
        self._source = source

    def __dlpack__(self, stream=None):
        return self._source.__dlpack__()


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"])
def test_narrow_floats_from_any_exporter(name):
    torch = pytest.importorskip("torch")
    source = torch.tensor([0.5, 2]).to(getattr(torch, name))
    borrowed = taut.view(PlainExporter(source))
    assert (borrowed.dtype.name, borrowed.tolist(), borrowed.values.ctypes.data) == (name, [0.5, 2], source.data_ptr())


def test_an_unknown_dtype_is_not_blamed_on_the_device():
    torch = pytest.importorskip("torch")
    with pytest.raises(taut.SchemaError, match="dtype"):
        taut.view(torch.zeros(2, dtype=torch.uint8).view(torch.float4_e2m1fn_x2))


def test_a_capsule_says_whether_it_is_a_copy():
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)

    def flags(exporter, copy):
        capsule = exporter.__dlpack__(max_version=(1, 0), copy=copy)
        address = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
        return ctypes.c_uint64.from_address(address + 24).value

    source = np.ones(2)
    shared, copied = flags(source, False), flags(source, True)
    assert [flags(taut.view(source), copy) for copy in (None, False, True)] == [shared, shared, copied]
    assert flags(taut.tensor(source), None) == flags(taut.tensor(source, "bfloat16"), True) == copied != shared


def test_a_refused_buffer_runs_no_assignment():
    w = taut.variable("w", [1], "bfloat16")
    update = w.assign(w + 1)
    with pytest.raises(ValueError, match="cannot include dtype"):
        update.__buffer__(0)
    assert np.asarray(update).tolist() == w.tolist() == [2]


def test_a_named_axis_agrees_with_what_a_models_own_validator_gave():
    pydantic = pytest.importorskip("pydantic")
    row = Annotated[taut.Tensor, taut.Schema(("n",), "float32")]

    class Sample(pydantic.BaseModel):
        weights: Annotated[row, pydantic.AfterValidator(lambda w: (w / w.sum()).eval())]
        values: row

    assert Sample(weights=[1, 3], values=[5, 6]).weights.tolist() == [0.25, 0.75]
    with pytest.raises(pydantic.ValidationError, match="where n is 1"):
        Sample(weights=[1], values=[5, 6])
    assert Sample.model_json_schema()["required"] == ["weights", "values"]
