import itertools
import json
import subprocess
import sys

import numpy as np
import pytest
from formats.samples import NARROW_FLOATS, PLAIN, SHAPES, assert_same, random_bits

import taut
from taut.formats import to_json

NUMBER = "/state/scalar/value/number"
DENSE, SPARSE = "/state/collection/tensor/dense", "/state/collection/tensor/sparse"
DTYPES = {
    "taut": [*PLAIN, *NARROW_FLOATS, "complex128", "int4", "uint2"],
    "tinychain": [name for name in [*PLAIN, "complex128"] if name != "float16"],
    "oip": [*PLAIN[:-1], "bfloat16", "int4"],
}
DTYPES |= dict.fromkeys(["tinychain-sparse", "tinychain-0.17", "tinychain-0.17-sparse"], DTYPES["tinychain"])


def strict(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


@pytest.mark.parametrize(("dialect", "dtype"), [(dialect, dtype) for dialect in DTYPES for dtype in DTYPES[dialect]])
def test_round_trips_are_exact(dialect, dtype):
    for shape in [*SHAPES, (17_000,) if "sparse" not in dialect else (600,)]:
        array = random_bits(dtype, shape)
        text = to_json(array, dialect)
        strict(text)
        assert_same(taut.from_json(text), array)


def test_the_layouts():
    record = taut.F32Tensor((2,), [1, 0.1])
    assert record.to_json() == '{"shape":{"dims":[2]},"values":[1.0,0.1]}'
    assert record.with_metadata("k", 1).to_json() == '{"shape":{"dims":[2]},"values":[1.0,0.1],"metadata":{"k":1}}'
    array = np.array([[0, 7], [0, 0]], np.int8)
    assert strict(to_json(array)) == {"shape": {"dims": [2, 2]}, "dtype": "int8", "values": [0, 7, 0, 0]}
    assert strict(to_json(array, "tinychain")) == {DENSE: [[[2, 2], f"{NUMBER}/int/8"], [0, 7, 0, 0]]}
    assert strict(to_json(array, "tinychain-sparse")) == {SPARSE: [[[2, 2], f"{NUMBER}/int/8"], [[[0, 1], 7]]]}
    assert strict(to_json({"x": array}, "oip")) == {
        "inputs": [{"name": "x", "shape": [2, 2], "datatype": "INT8", "data": [0, 7, 0, 0]}]
    }
    special = np.array([np.nan, np.inf, -np.inf, -0.0], np.float32)
    assert to_json(special) == '{"shape":{"dims":[4]},"values":["NaN","Infinity","-Infinity",-0.0]}'


def test_a_sparse_tensor_longer_than_one_piece():
    array = np.zeros((300, 200), np.float32)
    array[0, 1], array[299, 5] = -0.0, 3
    text = to_json(array, "tinychain-sparse")
    assert strict(text)[SPARSE][1] == [[[0, 1], 0], [[299, 5], 3]]
    assert_same(taut.from_json(text), array)


def test_schemas():
    schema = taut.Schema(("n", 3), "float32", finite=True)
    assert taut.from_json(to_json(schema)) == schema
    assert strict(to_json(schema, "oip")) == {"shape": [-1, 3], "datatype": "FP32"}
    text = to_json(taut.Schema((2, 3), "float32"), "tinychain")
    assert strict(text) == [[2, 3], f"{NUMBER}/float/32"]
    assert taut.from_json(text) == taut.Schema((2, 3), "float32")


@pytest.mark.parametrize("repeats", [1, 100])
def test_float32_digits_survive_a_double_parser(repeats):
    array = np.array([0x15AE43FD, 0x95AE43FD, 0x15AE43FE, 1, 0x7F7FFFFF] * repeats, np.uint32).view(np.float32)
    assert_same(np.array(strict(to_json(array))["values"], np.float32), array)
    shortest = f'{{"shape":[{array.size}],"values":[{",".join(map(str, array))}]}}'
    assert_same(taut.from_json(shortest), array)


@pytest.mark.parametrize("padding", [0, 100])
def test_numbers_as_other_writers_spell_them(padding):
    def read(words, dtype):
        words = [*words.split(), *["1"] * padding]
        text = f'{{"shape":[{len(words)}],"dtype":"{dtype}","values":[{" , ".join(words)}]}}'
        return np.asarray(taut.from_json(text))[: len(words) - padding]

    assert_same(read("-0 0 1e-0 -0e1 -0.5", "float32"), np.array([-0.0, 0, 1, -0.0, -0.5], np.float32))
    assert_same(read("100000000000000000000 NaN -Infinity", "float64"), np.array([1e20, np.nan, -np.inf]))
    assert read("2.0 1e3 -0 9223372036854775807", "int64").tolist() == [2, 1000, 0, 2**63 - 1]
    assert read("true 0 false", "bool").tolist() == [True, False, False]


@pytest.mark.parametrize("size", [2, 60])
def test_json_as_people_save_it(size):
    array = np.arange(size * 3, dtype=np.int16).reshape(size, 3)
    metadata = {"values": list(range(100)), "note": '"data":[1,2] ]', "\\ud800": "😀", "nested": {"data": [[1.5] * 50]}}
    original = taut.tensor(array, name="é", metadata=metadata)
    clean = strict(original.to_json())
    for document in (
        clean,
        dict(reversed(clean.items())),
        clean | {"values": array.tolist(), "shape": [size, 3.0], "x": 1},
    ):
        for text in (json.dumps(document), json.dumps(document, indent=2, ensure_ascii=False).replace("\n", "\r\n")):
            for saved in (text, f"\ufeff{text}\n", text.encode("utf-8-sig"), bytearray(text.encode())):
                assert taut.from_json(saved).equals(original) and taut.from_json(saved).name == "é"


@pytest.mark.parametrize("repeats", [1, 50])
@pytest.mark.parametrize(
    "row", [[1, 2], [1, 2.5], [1e30, 1], [True, False], [2**63, 2**63 + 1], [np.nan, 1], [[1], [2]], [], [[], []]]
)
def test_plain_lists_are_what_numpy_makes_of_them(row, repeats):
    for lists in (row * repeats, [row] * repeats):
        assert_same(taut.from_json(json.dumps(lists)), np.array(lists))


def test_plain_lists_take_the_expected_dtype():
    assert_same(taut.from_json("[[1, 2]]", schema=taut.Schema(("n", 2), "float32")), np.float32([[1, 2]]))
    assert taut.from_json('["1", "b"]', schema=taut.Schema((2,), str)).tolist() == ["1", "b"]


def test_strings():
    words = ['a"]', "é\n", "", "NaN", "[1,2]"] * 30
    for dtype in ("U", "T", object):
        array = np.array(words, dtype)
        assert taut.from_json(to_json(array)).equals(taut.tensor(array))
        assert taut.from_json(to_json(array, "oip")).tolist() == words


def own(values, dims="[2]", dtype="float32"):
    return f'{{"shape":{{"dims":{dims}}},"dtype":"{dtype}","values":{values}}}'


def sparse(pairs, dims="[2]"):
    return f'{{"{SPARSE}":[[{dims},"{NUMBER}/int/32"],{pairs}]}}'


BAD_VALUES = [
    ("1.9", "int32", "1.9, which int32 cannot hold"),
    ("300", "uint8", "300, which uint8"),
    ("-1", "uint64", "-1, which uint64"),
    ("8", "int4", "8, which int4"),
    ("9223372036854775808", "int64", "9223372036854775808, which int64"),
    ("9007199254740993.0", "int64", "9007199254740992.0, which int64"),
    ("1e39", "float32", "1e\\+39, which float32"),
    ("1e999", "float64", "a number past float64's range"),
    ('"Infinity"', "float8_e4m3fn", '"Infinity", which float8_e4m3fn'),
    ('"NaN"', "int32", '"NaN", which int32'),
    ("null", "float32", 'null.*written "NaN"'),
    ("true", "float32", "true, which float32"),
    ('"1.5"', "float32", '"1.5", which float32'),
    ("[1]", "float32", "a list"),
    ("2", "bool", "2, which bool"),
]


@pytest.mark.parametrize("before", [1, 70_000])
@pytest.mark.parametrize(("word", "dtype", "message"), BAD_VALUES)
def test_a_value_that_does_not_fit_is_named(word, dtype, message, before):
    with pytest.raises(taut.FormatError, match=f"value {before} is {message}"):
        taut.from_json(own(f"[{'1,' * before}{word}]", [before + 1], dtype))


BAD_TEXTS = [
    ("", "ends too early"),
    (own("[1]"), "2 float32 needs 2 values, but there are 1"),
    (own("[1,2]", "[2.7]"), "axis 0 of the shape is 2.7"),
    (own("[1]", "[true]"), "axis 0 of the shape is True"),
    (own("[1,2]", "[-2]"), "negative length"),
    (own("[1]", [1] * 65), "64 axes"),
    (own("[1]", [2**40]), "past the limit of 1073741824"),
    (own("[1,2]", dtype="integer"), "abstract dtype"),
    (own('["abc","d"]', dtype="U2"), '"abc", which'),
    (own("[[1,2,3],[4,5,6]]", "[3,2]"), "nested as 2x3"),
    ("[[1],[2,3],[]]", r"ragged: \[1\] has length 2"),
    ("[" + "[1,2]," * 40 + "[3],[4,5,6]]", r"ragged: \[40\] has length 1"),
    ("[" + "[1]," * 40 + "[]]", r"ragged: \[40\] has length 0"),
    ("[" + "1," * 100 + "]", "invalid JSON"),
    ("[" + "1," * 65_536 + "]", "invalid JSON"),
    (own("[1,2]")[:-3], "ends inside the list that opens at line 1, column 50"),
    (own(f"[{'1,' * 99}1]", [100])[:-1] + ',\n "k" 1}', "line 2, column 6: expecting ':'"),
    ("[" * 70 + "]" * 70, "nested more than 64"),
    ("[" * 100_000 + "]" * 100_000, "nested more than"),
    (own("[1,2]")[:-1] + ',"metadata":' + '{"a":' * 200 + "1" + "}" * 201, "nested more than 128"),
    (own("[1,2]")[:-1] + ',"values":[3,4]}', '"values" appears twice'),
    (own("[1,2]", dtype="int8")[:-1] + ',"quantization":{"scale":[1,2,3],"axis":0}}', "do not fit shape 2"),
    ('["\\ud83d\\ude00", "\\ud800"]', "half of a surrogate pair"),
    ('[1, "1.5"]', '"1.5", which float64'),
    ('{"values":[1]}', '"shape" is missing'),
    ('{"a":1}', 'an object with "a" is not a tensor'),
    ('{"error":"no such model"}', "no such model"),
    ("[1]".encode("utf-16"), "not UTF-8"),
    (sparse("[[[2],1]]"), r"entry 0 is at \[2\], outside"),
    (sparse("[[[1],1],[[1],2]]"), r"two sparse entries are at \[1\]"),
    (sparse("[[[0,0],1]]"), "sparse entry 0 must be"),
    (sparse("[]", "[1000000,1000000]"), "past the limit"),
]


@pytest.mark.parametrize(("text", "message"), BAD_TEXTS, ids=[case[1] for case in BAD_TEXTS])
def test_bad_texts(text, message):
    with pytest.raises(taut.FormatError, match=f"^error in from_json: .*{message}"):
        taut.from_json(text)


def test_decoding_checks_what_construction_does():
    with pytest.raises(taut.NonFiniteError):
        taut.F32Tensor.from_json(own('[1,"NaN"]'))
    with pytest.raises(taut.SchemaError, match="outside"):
        taut.from_json(own("[1,2]"), schema=taut.Schema((2,), "float32", bounds=(0, 1)))


@pytest.mark.parametrize("shape", [(30_000, 3), (300, 200), (40, 50, 40), (1, 60_000), (50_000, 1)])
@pytest.mark.parametrize("indent", [None, 1])
def test_long_nested_lists_and_a_fault_late_in_them(shape, indent):
    array = np.arange(np.prod(shape)).reshape(shape)
    rows = array.tolist()
    np.testing.assert_array_equal(taut.from_json(json.dumps(rows, indent=indent)), array, strict=True)
    with pytest.raises(taut.FormatError, match="value 32768 is 32768, which int16"):
        taut.from_json(json.dumps(rows, indent=indent), schema=taut.Schema(shape, "int16"))
    if len(rows) > 1:
        rows[-2].append(rows[-1].pop())
        with pytest.raises(taut.FormatError, match="ragged"):
            taut.from_json(json.dumps(rows, indent=indent))


def test_plain_lists_of_text_and_of_large_integers():
    assert taut.from_json('["cat", "NaN"]').tolist() == ["cat", "NaN"]
    assert taut.from_json(json.dumps([*range(50_000), 2**63])).dtype == np.uint64


def test_what_is_not_text_is_refused_with_advice():
    with pytest.raises(TypeError, match=r"not a dict: .*json\.dumps"):
        taut.from_json({"shape": [1], "values": [1]})
    body, _ = taut.formats.to_oip({"x": np.ones(2)})
    with pytest.raises(taut.FormatError, match="Inference-Header-Content-Length"):
        taut.formats.from_oip(body)


@pytest.mark.parametrize("read", [taut.from_json, lambda text: taut.read(iter([text.encode()]))])
def test_what_json_dump_makes_of_arrays(read):
    lists = {"inputs": [[1, 2]], "data": [0.5] * 30_000}
    assert {name: t.tolist() for name, t in read(json.dumps(lists)).items()} == lists
    assert read('{"shape": [1, 2], "dtype": "int8", "data": [1, 2]}').equals(taut.tensor([[1, 2]], "int8"))


def read_in_pieces(text):
    return taut.read(text[start : start + 4099].encode() for start in range(0, len(text), 4099))


MISSPELT = [
    {"type": "int64"}, {"Dtype": "int64"}, {"dtpye": "nit64"}, {"data_type": 7}, {"dataType": "INT64"},
    {"type": "long"}, {"kind": "<i8"}, {"precision": "torch.float64"}, {"elem": "DT_INT64"}, {"format": "f64"},
    {"dtype": "int32", "quantisation": {"scale": 2}}, {"dtype": "int32", "q": {"scale": 2, "zero_point": 0}},
    {"metdata": {"unit": "m"}}, {"kind": "long"}, {"precision": "double"},
]  # fmt: skip


@pytest.mark.parametrize("read", [taut.from_json, read_in_pieces])
@pytest.mark.parametrize("extra", MISSPELT, ids=str)
def test_a_misspelt_key_is_not_passed_over(extra, read):
    for count in (1, 10_000):
        record = {"shape": [count], "values": [1_700_000_001] * count}
        for document in (record | extra, extra | record):
            with pytest.raises(taut.FormatError, match=f'key "{list(extra)[-1]}" is not known|must come before'):
                read(json.dumps(document))


def test_a_dtype_beside_several_tensors_is_not_passed_over():
    record = {"shape": [1], "values": [1_700_000_001]}
    with pytest.raises(taut.FormatError, match='"dtype" beside "tensors"'):
        taut.from_json(json.dumps({"dtype": "int64", "tensors": {"a": record}}))
    assert taut.from_json(json.dumps({"dtype": "int8", "tensors": {"a": record | {"dtype": "int64"}}}))["a"].item() % 2


def test_a_dtype_inside_the_shape_is_not_passed_over():
    with pytest.raises(taut.FormatError, match='"dtype" in "shape"'):
        taut.from_json('{"shape":{"dims":[1],"dtype":"int64"},"values":[1700000001]}')


@pytest.mark.parametrize(
    "extra", [{"type": "tensor"}, {"type": "float32"}, {"id": 7}, {"metric": "f1"}, {"side": "long"}, {"names": ["a"]}]
)
def test_other_unknown_keys_are_ignored(extra):
    assert_same(taut.from_json(json.dumps({"shape": [1], "values": [0.1]} | extra)), np.float32([0.1]))


def test_tinychain_with_the_dtype_first():
    pair, path = np.complex64([1 + 2j, 0]), f"{NUMBER}/complex/32"
    assert strict(to_json(pair, "tinychain-0.17")) == {DENSE: [[path, [2]], [1, 2, 0, 0]]}
    assert strict(to_json(pair, "tinychain-0.17-sparse")) == {SPARSE: [[path, [2]], [[[0], [1, 2]]]]}
    schema = taut.Schema((2,), "complex64")
    assert strict(to_json(schema, "tinychain-0.17")) == [path, [2]]
    for dtype in (path, {path: []}):
        assert taut.from_json(json.dumps([dtype, [2]])) == schema
        assert_same(taut.from_json(json.dumps({DENSE: [[dtype, [2]], [1, 2, 0, 0]]}, indent=1)), pair)


def test_other_formats_do_without_the_json_library(tmp_path):
    program = """
import sys
sys.modules["orjson"] = None
import taut
for name in ("a.npy", "a.npz", "a.safetensors"):
    taut.save(name, taut.tensor([1.5], metadata={"k": [1]}))
    assert taut.load(name).tolist() == [1.5]
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_nested_lists_with_any_two_marks_swapped_read_as_pythons_parser_has_them():
    padding = " " * 100  # short lists take the slower way
    for clean in ("[[1,2],[3,4],[5,6]]", "[[[1],[2]],[[3],[4]]]", "[[1], [], [-0]]"):
        for i, j in itertools.combinations_with_replacement(range(1, len(clean)), 2):
            marks = list(clean)
            marks[i], marks[j] = marks[j], marks[i]
            text = f"[{padding}{''.join(marks[1:])}"
            try:
                expected = np.array(json.loads(text))
            except ValueError:
                with pytest.raises(taut.FormatError):
                    taut.from_json(text)
            else:
                assert_same(taut.from_json(text), expected)
