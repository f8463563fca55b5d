import json
import struct

import numpy as np
import pytest
from formats.samples import NARROW_FLOATS, PLAIN, SHAPES, assert_same, quantized, random_bits

import taut
from taut.formats import from_oip, to_json, to_oip

NUMBER = "/state/scalar/value/number"
DENSE, SPARSE = "/state/collection/tensor/dense", "/state/collection/tensor/sparse"
DTYPES = {
    "taut": [*PLAIN, *NARROW_FLOATS, "complex128", "int4", "uint2"],
    "tinychain": [name for name in [*PLAIN, "complex128"] if name != "float16"],
    "oip": [*PLAIN[:-1], "bfloat16", "int4"],
}
DTYPES["tinychain-sparse"] = DTYPES["tinychain"]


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


def binary(name, datatype, shape, size):
    return {"name": name, "shape": shape, "datatype": datatype, "parameters": {"binary_data_size": size}}


def test_the_binary_extension():
    tensors = {"a": np.uint32([[1, 2], [3, 4]]), "b": np.array([True, False]), "c": np.array([b"\xff", b""], object)}
    body, length = to_oip(tensors, id="7")
    inputs = [binary("a", "UINT32", [2, 2], 16), binary("b", "BOOL", [2], 2), binary("c", "BYTES", [2], 9)]
    assert strict(body[:length]) == {"id": "7", "inputs": inputs}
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
    assert {type(value) for value in strict(text)["parameters"].values()} == {str, int}
    assert taut.from_json(text).equals(original) and from_oip(*to_oip(original))[original.name].equals(original)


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
