import copy
import json
import pickle
from typing import Annotated

import numpy as np
import pytest

import taut
from taut import Schema

NUMBER = "/state/scalar/value/number"
DTYPES = [
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "bfloat16", "float32",
    "float64", "complex64", "complex128", "str", "bytes", "U3", "S2", "T", "object", "int4", "uint4", "int2",
    "float8_e4m3fn", "float8_e5m2", "datetime64[s]",
]  # fmt: skip


def test_a_schema_is_an_immutable_hashable_record():
    schema = Schema([2, np.int64(3)], np.float32)
    assert (schema.shape, schema.dtype, schema.rank, schema.volume, schema.byte_size) == ((2, 3), "float32", 2, 6, 24)
    assert str(schema) == "2x3 float32"
    assert eval(repr(schema)) == schema == copy.deepcopy(schema) == pickle.loads(pickle.dumps(schema))
    assert len({schema, Schema((2, 3), ">f4"), Schema((2, 3), "float32", finite=True)}) == 2
    with pytest.raises(AttributeError):
        schema.shape = (1,)


@pytest.mark.parametrize("shape", [(), (2, 0), (1,) * 64, (2**32, 2**31), ("batch", 3)])
def test_valid_shapes(shape):
    assert Schema(shape, "uint8").validate("reshape") is None


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (Schema((2, -1), "float32"), "axis 1 has the negative length -1"),
        (Schema((2.7,), "float32"), "axis 0 is 2.7"),
        (Schema(("3",), "float32"), "axis 0 is '3'"),
        (Schema((True,), "float32"), "neither an integer nor a name"),
        (Schema((1,) * 65, "float32"), "64 axes, not 65"),
        (Schema((2**32, 2**32), "uint8"), r"more than 2\*\*63 bytes"),
        (Schema((2**64 - 1, 2, 0), "uint8"), r"more than 2\*\*63 bytes"),
        (Schema((2,), np.floating), "abstract"),
        (Schema((2,), "number"), "abstract"),
        (Schema((2,), "float33"), "'float33' is not a known dtype"),
        (Schema((2,), None), "not a known dtype"),
        (Schema((2,), "float32", bounds=(1, 0)), "hold no value"),
        (Schema((2,), "float32", bounds=(0, np.nan)), "pair of numbers"),
        (Schema((2,), "complex64", bounds=(0, 1)), "cannot have bounds"),
    ],
)
def test_validation_names_the_caller_and_the_cause(schema, cause):
    with pytest.raises(taut.SchemaError, match=f"^error in create Dense: .*{cause}"):
        schema.validate("create Dense")


@pytest.mark.parametrize("dtype", [*DTYPES, "floating"])
@pytest.mark.parametrize(
    "rules", [{}, {"finite": True}, {"bounds": (0, None)}, {"finite": True, "bounds": (-0.5, 2**70)}]
)
def test_plain_values_round_trip(dtype, rules):
    schema = Schema(("n", 0, -1), dtype, **rules)
    assert Schema.from_value(json.loads(json.dumps(schema.to_value()))) == schema


@pytest.mark.parametrize(
    ("path", "dtype"),
    [("bool", "bool"), ("int/8", "int8"), ("uint/64", "uint64"), ("float/32", "float32"), ("complex/32", "complex64")],
)
def test_tinychain_paths(path, dtype):
    link = f"{NUMBER}/{path}"
    for written in (link, {link: []}, {link: {}}):
        assert Schema.from_value([[2, 3], written]).to_value() == [[2, 3], dtype]


@pytest.mark.parametrize("path", ["", "/uint", "/int", "/float", "/complex"])
def test_abstract_paths_cast_but_do_not_validate(path):
    schema = Schema.from_value([[2], NUMBER + path])
    with pytest.raises(taut.SchemaError, match=r"error in sum: .*abstract"):
        schema.validate("sum")


@pytest.mark.parametrize(
    "value",
    [
        None, "ab", [[2]], [2, "float32"], ["ab", "float32"], [[2.7], "float32"], [["3"], "float32"], [[True], "int8"],
        [[[2]], "int8"], [[2], "/state/scalar/value/string"], [[2], 4], [[2], None], [[2], "i4,f4"], [[2], "(2,)f4"],
        [[2], "int8", {"finite": 1}], [[2], "int8", {"bounds": [0]}], [[2], "int8", {"other": 1}],
        [[2], "int8", {}, {}],
    ],
)  # fmt: skip
def test_the_three_casts_agree_on_what_is_not_a_schema(value):
    assert Schema.can_cast_from(value) is False
    assert Schema.opt_cast_from(value) is None
    with pytest.raises(taut.FormatError):
        Schema.from_value(value)


def test_to_value_refuses_what_could_not_be_read_back():
    with pytest.raises(taut.SchemaError, match="error in to_value"):
        Schema((2.7,), "float32").to_value()


def test_named_axes_must_agree():
    assert Schema(("n", "n", 2), "float64").check(np.zeros((3, 3, 2))) == {"n": 3}
    with pytest.raises(taut.SchemaError, match="expected nxn float64, where n is 3, but got 3x4 float64"):
        Schema(("n", "n"), "float64").check(np.zeros((3, 4)))
    lengths = Schema(("n",), "float64").check(np.zeros(3))
    with pytest.raises(taut.SchemaError, match=r"error in f: .*where n is 3"):
        Schema((2, "n"), "float64").check(np.zeros((2, 4)), "f", lengths)
    with pytest.raises(taut.SchemaError, match="'n' of n float64 has no length"):
        _ = Schema(("n",), "float64").volume


@pytest.mark.parametrize("array", [np.zeros((2, 4), "f4"), np.zeros((2, 3)), np.zeros(6, "f4")])
def test_a_mismatch_gives_both_schemas(array):
    schema = Schema((2, 3), "float32")
    with pytest.raises(taut.SchemaError, match="error in check: expected 2x3 float32, but got") as caught:
        schema.check(array)
    assert (caught.value.expected, caught.value.actual) == (schema, Schema(array.shape, array.dtype))


def test_check_takes_tensors_lists_text_and_swapped_bytes():
    assert Schema(("n",), "float32").check(taut.tensor([1, 2], "float32") * 2) == {"n": 2}
    assert Schema(("n",), "float32", finite=True).check(np.ones(2, ">f4")) == {"n": 2}
    assert Schema(("n",), str).check(["a", "bc"]) == {"n": 2}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "complex64", "float8_e5m2"])
@pytest.mark.parametrize("columns", [5, 530_001])
def test_finite_gives_the_first_index_and_the_count(dtype, columns):
    schema = Schema((2, columns), dtype, finite=True)
    array = np.zeros((columns, 2), schema.dtype).T
    assert schema.check(array) == {}
    array[1, 0], array[0, -1] = np.nan, -np.inf
    with pytest.raises(taut.NonFiniteError, match=f"2 of {2 * columns} values .* the first is .?-inf") as caught:
        schema.check(array, "load")
    assert (caught.value.operation, caught.value.index) == ("load", (0, columns - 1))
    assert len(str(caught.value)) < 200


@pytest.mark.parametrize(
    ("dtype", "bounds", "inside", "outside"),
    [
        ("float32", (0, 0.1), 0.1, 0.1000001),
        ("float32", (0, None), np.inf, np.nan),
        ("float16", (0, 1e9), 65504, np.inf),
        ("bfloat16", (0, 1), 1, 1.5),
        ("uint8", (-1, 200.5), 200, 201),
        ("int64", (None, 2**62), 2**62, 2**62 + 1),
        ("int64", (0, 2.0**62), 2**62, 2**62 + 1),
        ("int4", (-2, 2), -2, 3),
        ("bool", (0, 0), False, True),
    ],
)
def test_bounds(dtype, bounds, inside, outside):
    schema = Schema(("n",), dtype, bounds=bounds)
    assert schema.check(np.array([inside], schema.dtype)) == {"n": 1}
    assert schema.check(np.array([], schema.dtype)) == {"n": 0}
    with pytest.raises(taut.SchemaError, match=r"2 of 3 values are outside .* at index \(1,\)"):
        schema.check(np.array([inside, outside, outside], schema.dtype))


def test_annotations_on_a_fused_function_share_named_axes():
    rows, vector = Schema(("n", 3), "float32"), Schema(("n",), "float32", bounds=(0, None))
    assert Schema.declared_by(Annotated[np.ndarray, "note", rows]) is rows
    assert Schema.declared_by(np.ndarray) is None

    @taut.fuse
    def weigh(x: Annotated[np.ndarray, rows], w: Annotated[np.ndarray, vector]) -> Annotated[np.ndarray, vector]:
        return x.sum(axis=1) * w

    x, w = np.ones((2, 3), "f4"), np.ones(2, "f4")
    for _ in range(3):
        assert weigh(x, w).tolist() == [3, 3]
    with pytest.raises(taut.SchemaError, match="where n is 2"):
        weigh(x, w[:1])
    with pytest.raises(taut.SchemaError, match="outside"):
        weigh(-x, w)
