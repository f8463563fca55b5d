import json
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
def test_pytorchs_float8_is_read(name):
    torch = pytest.importorskip("torch")
    borrowed = taut.view(torch.tensor([0.5, -2]).to(getattr(torch, name)))
    assert (borrowed.dtype.name, borrowed.tolist()) == (name, [0.5, -2])


def test_a_refused_buffer_runs_no_assignment():
    w = taut.variable("w", [1], "bfloat16")
    update = w.assign(w + 1)
    with pytest.raises(ValueError, match="cannot include dtype"):
        update.__buffer__(0)
    assert np.asarray(update).tolist() == w.tolist() == [2]
