import array
import copy
import pickle
from fractions import Fraction

import numpy as np
import pytest

import taut
from taut import F32Tensor

COPIES = [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]


@pytest.mark.parametrize("make", [taut.tensor, lambda values: F32Tensor((3,), values)])
def test_an_owned_tensor_never_changes(make):
    source = np.arange(3, dtype="f4")
    t = make(source)
    source[0] = np.nan
    t.into_values()[1] = np.nan
    np.array(t)[2] = np.nan
    for exposed in (t.values, np.asarray(t), np.asarray(t.data), t.reshape(3, 1).values, t.as_view().values):
        assert np.shares_memory(exposed, t.values)
        with pytest.raises(ValueError, match="read-only"):
            exposed[0] = 9
        with pytest.raises(ValueError, match="WRITEABLE"):
            exposed.setflags(write=True)
    np.asarray(t).shape = (3, 1)
    for write in (lambda: t.__setitem__(0, 9), lambda: np.add(t, 1, out=t), lambda: np.add.at(t, [0], 1)):
        with pytest.raises(TypeError, match="never change"):
            write()
    with pytest.raises(ValueError, match="read-only"):
        np.copyto(t, 9)
    alias = t
    alias += 1
    assert t.tolist() == [0, 1, 2]


def test_a_view_borrows_and_to_owned_copies():
    source = np.arange(6.0)
    borrowed = taut.view(source, metadata={"k": 1}).reshape(2, 3)
    owned, doubled = borrowed.to_owned(), borrowed * 2
    assert doubled.tolist()[0][0] == 0
    source[0] = 7
    assert (borrowed.item(0), doubled.item(0), owned.item(0)) == (7, 14, 0)
    assert (borrowed.borrowed, owned.borrowed, owned.metadata, source.flags.writeable) == (True, False, {"k": 1}, True)
    source[4] = np.inf
    with pytest.raises(taut.NonFiniteError, match=r"index \(1, 1\)"):
        borrowed.validate()
    with pytest.raises(taut.SchemaError, match="list has no memory to borrow"):
        taut.view([1, 2])


def test_buffers_are_borrowed():
    source = array.array("i", [1, 2])
    borrowed = taut.view(source)
    source[0] = 5
    assert (borrowed.tolist(), borrowed.dtype, borrowed.data.format) == ([5, 2], "int32", "i")
    assert taut.view(b"ab").tolist() == [97, 98]
    assert (taut.view(np.array([1, 2], ">f4")) + 1).tolist() == [2, 3]


@pytest.mark.parametrize("dtype", ["str", "object", "int4", "float8_e4m3fn", "bfloat16", "complex64", "bool"])
def test_every_dtype_is_stored_reshaped_and_indexed(dtype):
    t = taut.tensor([1, 0, 1, 1], dtype)
    assert np.asarray(t.reshape(2, 2)[:, 1]).tolist() == np.asarray(t)[1::2].tolist()
    assert pickle.loads(pickle.dumps(t)).equals(t)


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: taut.tensor([[1], [2, 3]]), taut.SchemaError, "error in tensor: .*inhomogeneous"),
        (lambda: taut.tensor([300], "uint8"), taut.SchemaError, "300 out of bounds"),
        (lambda: taut.tensor([1], "float33"), taut.SchemaError, "float33"),
        (lambda: taut.tensor(np.ma.array([1, 2], mask=[0, 1])), taut.SchemaError, "lose its mask"),
        (lambda: taut.tensor([1e39], "float32", finite=True), taut.NonFiniteError, "inf at index"),
        (lambda: taut.tensor(np.array([np.nan]), "int32", finite=True), taut.NonFiniteError, "nan at index"),
        (lambda: taut.tensor([1], device="abacus"), taut.DeviceError, "abacus"),
        (lambda: taut.tensor([1]).to("abacus"), taut.DeviceError, "abacus"),
        (
            lambda: taut.tensor([[1, 2, 3, 4]], "f4").reshape(3, 2),
            taut.SchemaError,
            "1x4 float32 has 4 elements, but 3x2",
        ),
        (lambda: taut.tensor([1, 2]).reshape("n"), taut.SchemaError, "has no length"),
    ],
)
def test_bad_input(make, error, cause):
    with pytest.raises(error, match=cause):
        make()


def test_no_alias_reaches_the_metadata():
    nested = {"b": [1, {"z": 1, "a": np.float32(2)}], "a": None}
    t = taut.tensor([1, 2], metadata=nested)
    relatives = [t.reshape(2, 1), t.as_view(), copy.copy(t), t.with_metadata("a", None)]
    nested["b"].append(3)
    t.metadata["b"].append(4)
    with pytest.raises(TypeError, match="set_metadata"):
        t.metadata["c"] = 1
    assert t.set_metadata("A", 1).set_metadata("A", 2) is t
    assert list(t.metadata.items()) == [("A", 2), ("a", None), ("b", [1, {"a": 2.0, "z": 1}])]
    assert all(other.metadata == {"a": None, "b": [1, {"a": 2.0, "z": 1}]} for other in relatives)


@pytest.mark.parametrize(("key", "value"), [(1, 1), ("k", {1: 2}), ("k", np.nan), ("k", {1}), ("k", b""), ("k", 1j)])
def test_metadata_must_be_json(key, value):
    t = taut.tensor([1])
    with pytest.raises(taut.SchemaError, match="metadata must be JSON"):
        t.set_metadata(key, value)
    assert t.metadata == {}


def test_equals_is_structural_and_the_operator_is_elementwise():
    t = taut.tensor([1.0, np.nan])
    assert t.equals(taut.tensor([1.0, np.nan], name="other")) and t.equals(t + 0)
    others = [t.reshape(2, 1), t.astype("f4"), t + 1, t.with_metadata("k", 1), np.asarray(t)]
    assert not any(map(t.equals, others))
    assert not t.with_metadata("k", 1).equals(t.with_metadata("k", True))
    assert (t == t).tolist() == [True, False]
    with pytest.raises(ValueError, match="ambiguous"):
        bool(t == t)


@pytest.mark.parametrize("duplicate", COPIES)
def test_copies_keep_everything(duplicate):
    params = taut.QuantizationParams(0.5, 1)
    for t in (F32Tensor((1, 2), [1, 2], {"k": 1}), taut.view(np.int8([3]), "q", {"k": 1}, params)):
        other = duplicate(t)
        assert (type(other), other.name, other.equals(t)) == (type(t), t.name, True)
        assert not other.values.flags.writeable


def test_repr_is_short():
    assert repr(taut.tensor([1, 2], "int8", "t", {"k": 1})) == 'Tensor(t: 2 int8, metadata={"k": 1}, [1, 2])'
    assert len(repr(taut.of("float32").with_shape(10**6, 10**6).all(1))) < 400


def test_arithmetic_on_codes_is_refused():
    q = taut.view(np.int8([100]), "q", quantization=taut.QuantizationParams(0.5, -128))
    x = taut.placeholder("x", (1,), "int8")
    for use in (lambda: q + 1, lambda: np.exp(q), q.sum, lambda: x.eval(x=q), lambda: F32Tensor((1,), q)):
        with pytest.raises(taut.SchemaError, match=r"q is quantized: use .dequantize\(\)"):
            use()
    assert (np.asarray(q).tolist(), (q.raw + 1).tolist(), q.dequantize().tolist()) == ([100], [101], [114])


@pytest.mark.parametrize("size", [2, 1_100_001])
@pytest.mark.parametrize(
    ("dtype", "bad"), [("f4", np.nan), ("f4", -np.inf), ("f8", 1e39), ("f2", np.inf), (">f8", 1e39)]
)
def test_an_f32_tensor_is_finite_at_every_size(size, dtype, bad):
    values = np.ones(size, dtype)
    assert np.array_equal(F32Tensor((size,), values).values, np.ones(size, "f4"))
    values[-1] = bad
    with pytest.raises(taut.NonFiniteError, match="error in F32Tensor: 1 of") as caught:
        F32Tensor((1, size), values)
    assert caught.value.index == (0, size - 1)
    assert ("overflows float32" in str(caught.value)) == np.isfinite(bad)


def test_no_other_way_of_making_an_f32_tensor_skips_the_check():
    pickled = pickle.dumps(F32Tensor((1,), [1.5])).replace(np.float32(1.5).tobytes(), np.float32("nan").tobytes())
    for make in (
        lambda: pickle.loads(pickled),
        lambda: F32Tensor.from_dims([1], [10**40]),
        lambda: F32Tensor((1,), taut.tensor([1.0]) / 0),
        lambda: F32Tensor.from_json('{"shape":{"dims":[1]},"values":[1e39]}'),
        lambda: F32Tensor.from_json(taut.tensor([np.nan], "float32").to_json()),
    ):
        with pytest.raises(taut.TautError):
            make()


@pytest.mark.parametrize(
    ("shape", "values", "cause"),
    [
        ((2, 2), [1, 2, np.nan], "2x2 needs 4 values, but 3 were given"),
        ((2**64 - 1, 2), [], r"2\*\*63"),
        ((-1,), [1], "negative"),
        ((2, 3), np.zeros((3, 2)), "flat or 2x3"),
        ((1,), ["1"], "real numbers"),
        ((1,), [1j], "real numbers"),
        ((1,), [None], "real numbers"),
    ],
)
def test_f32_tensor_refusals(shape, values, cause):
    with pytest.raises(taut.SchemaError, match=cause):
        F32Tensor(shape, values)


def test_an_f32_tensor_is_a_record_and_an_operand():
    f = F32Tensor((1, 4), [1, Fraction(2), 3, 4]).with_metadata("k", 1)
    assert f.reshape(2, 2) == F32Tensor((2, 2), [[1, 2], [3, 4]], {"k": 1})
    assert f != f.reshape(2, 2) and f != f.with_metadata("k", 2) and f != 1
    assert type(f.as_view()) is taut.Tensor and (f.as_view() == f).tolist() == [[True] * 4]
    assert (f * 2).tolist() == [[2, 4, 6, 8]]
    assert F32Tensor((), [1]).item() == 1 and F32Tensor((0, 2), []).shape == (0, 2)


def test_checks_read_a_repeated_value_once():
    huge = taut.of("float32").with_shape(10**7, 10**7).all(0.5)
    assert taut.Schema(("n", "n"), "float32", finite=True, bounds=(0, 1)).check(huge) == {"n": 10**7}
    with pytest.raises(taut.NonFiniteError, match="6 of 6 values"):
        taut.of("float32").with_shape(2, 3).all(np.nan).validate()


@pytest.mark.parametrize("data", [None, {"a": 1}, {1, 2}, iter([1, 2])])
def test_an_object_is_stored_only_on_request(data):
    with pytest.raises(taut.SchemaError, match="is no array, list or number"):
        taut.tensor(data)
    assert taut.tensor(data, object).item() is data


@pytest.mark.parametrize("make", [taut.tensor, taut.view])
def test_a_name_is_a_string(make):
    with pytest.raises(taut.SchemaError, match="a name is a string, not 3"):
        make(np.ones(1), name=3)


@pytest.mark.parametrize(("value", "dtype"), [(1e39, "float32"), (np.nan, "int8")])
def test_a_cast_that_loses_a_value_warns_as_numpy_does(value, dtype):
    with pytest.warns(RuntimeWarning, match="encountered in cast"):
        taut.tensor(np.array([value]), dtype)
