import asyncio
import io
import json
import socket
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy
from formats.samples import SHAPES, assert_same, quantized, random_bits

import taut
from taut.formats import aencode, aread_chunks, encode, read_chunks, to_json

STREAMED = [{"format": "safetensors"}, {}, {"dialect": "oip"}, {"dialect": "tinychain"}, {"dialect": "tinychain-0.17"}]
each_format = pytest.mark.parametrize("options", STREAMED, ids=str)


def written(value, chunks=None, **options):
    taut.write(stream := io.BytesIO(), value, chunks, **options)
    return stream.getvalue()


def pieces(data, size):
    return (data[start : start + size] for start in range(0, len(data), size))


@each_format
@pytest.mark.parametrize("dtype", ["float32", "uint64", "bool", "complex64"])
def test_round_trips_in_pieces_of_any_size(options, dtype):
    if dtype == "complex64" and options.get("dialect") == "oip":
        dtype = "float16"
    for shape, sizes in [*((shape, (1, 7)) for shape in SHAPES), ((20_000,), (4099, 1 << 20))]:
        data = written(array := random_bits(dtype, shape), **options)
        assert_same(taut.read(io.BytesIO(data)), array)
        for size in sizes:
            assert_same(taut.read(pieces(data, size)), array)


@pytest.mark.parametrize("options", STREAMED[:3], ids=str)
def test_notes_and_mappings_survive(options):
    original = quantized()
    decoded = taut.read(pieces(written(original, **options), 5))
    assert decoded.equals(original) and decoded.name == original.name
    several = taut.read(io.BytesIO(written({"a": original, "b": np.arange(3.0)}, **options)))
    assert several["a"].equals(original) and several["b"].tolist() == [0, 1, 2]


def test_a_schema_alone_and_text_streams():
    taut.write(stream := io.StringIO(), schema := taut.Schema((2, 3), "float32"))
    assert stream.getvalue() == '[[2,3],"float32"]'
    assert taut.read(io.StringIO(stream.getvalue())) == schema
    taut.write(stream := io.StringIO(), np.array(["é", "]"]))
    assert taut.read(io.StringIO(stream.getvalue())).tolist() == ["é", "]"]


def test_safetensors_streams_are_files_and_may_follow_each_other():
    data = written({"x": np.arange(6.0).reshape(2, 3).T}, format="safetensors")
    assert safetensors.numpy.load(data)["x"].tolist() == [[0, 3], [1, 4], [2, 5]]
    stream = io.BytesIO(data + safetensors.numpy.save({"y": np.ones(1)}))
    assert [list(taut.read(stream)) for _ in range(2)] == [["x"], ["y"]]


def head_then_failure(head):
    yield head
    pytest.fail("values were asked for")


@each_format
def test_the_schema_is_refused_before_any_value_is_read(options):
    schema = taut.Schema((10**6, 10**6), "int32")
    head = next(encode(schema, [], **options))
    assert read_chunks(head_then_failure(head)).schema == schema
    with pytest.raises(taut.FormatError, match="past the limit of 1073741824"):
        taut.read(head_then_failure(head))
    with pytest.raises(taut.SchemaError, match="expected nx3 int32"):
        taut.read(head_then_failure(head), schema=taut.Schema(("n", 3), "int32"))


def test_a_record_without_a_dtype_is_refused_as_early():
    with pytest.raises(taut.SchemaError, match="expected 3 float32"):
        taut.read(head_then_failure(b'{"shape":{"dims":[2]},"values":['), schema=taut.Schema((3,), "float32"))


@each_format
def test_memory_does_not_grow_with_the_tensor(options):
    chunk, count, total = np.arange(50_000, dtype=np.int64), 40, 0
    stream = encode(taut.Schema((count, len(chunk)), "int64"), (chunk for _ in range(count)), **options)
    tracemalloc.start()
    for piece in read_chunks(stream):
        total += int(piece.values.sum())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == count * chunk.sum() and peak < count * chunk.nbytes / 2


def test_any_key_order():
    original = taut.tensor(np.arange(6).reshape(2, 3), name="x", metadata={"values": [1, 2], "shape": [2]})
    document = json.loads(original.to_json())
    for first in document:
        for last in document.keys() - {first}:
            keys = [first, *sorted(document.keys() - {first, last}), last]
            text = json.dumps({key: document[key] for key in keys}, indent=1).encode("utf-8-sig")
            decoded = taut.read(pieces(text, 3), schema=original.schema)
            assert decoded.equals(original) and decoded.name == "x"


def test_a_late_dtype_in_a_long_stream_is_not_misread():
    text = json.dumps({"shape": [40_000], "values": [2**24 + 1] * 40_000, "dtype": "int32"}).encode()
    with pytest.raises(taut.FormatError, match='"dtype" must come before "values"'):
        taut.read(io.BytesIO(text))


@each_format
def test_every_truncation_is_an_error(options):
    data = written(np.arange(3.0), **options)
    for end in range(len(data)):
        with pytest.raises(taut.FormatError, match=r"^error in read: "):
            taut.read(io.BytesIO(data[:end]))


def test_endless_values_are_cut_off():
    def endless(head, piece):
        yield head
        while True:
            yield piece

    head = b'{"shape":[5],"dtype":"int8","values":['
    for stream, message in [
        (endless(head, b"1," * 100), "needs 5 values, but there are more"),
        (endless(head + b"1", b"0" * 10**5), "takes more than"),
        (endless(b'{"name":"', b"x" * 10**5), "JSON in a stream must be"),
    ]:
        with pytest.raises(taut.FormatError, match=message):
            taut.read(stream, max_bytes=100)


def test_chunks_are_checked_both_ways():
    schema = taut.Schema((3,), "float32", finite=True)
    for chunks, error, message in [
        ([np.float32([1, 2])], taut.SchemaError, "the chunks hold 2"),
        ([np.float32([1, 2])] * 2, taut.SchemaError, "the chunks hold more"),
        ([np.float64([1, 2, 3])], taut.SchemaError, "but got 3 float64"),
        ([np.float32([1]), np.float32([2, np.nan])], taut.NonFiniteError, "counting from value 1"),
    ]:
        with pytest.raises(error, match=message):
            written(schema, chunks)
    with pytest.raises(taut.NonFiniteError):
        list(read_chunks(io.StringIO(to_json(np.float32([1, 2, np.inf]))), schema=schema))


@each_format
def test_over_a_socket_pair(options):
    array = random_bits("float32", (300, 300))

    async def exchange():
        left, right = socket.socketpair()
        (_, writer), (reader, other) = [await asyncio.open_connection(sock=end) for end in (left, right)]

        async def send():
            await taut.awrite(writer, array, **options)
            writer.close()

        received, _ = await asyncio.gather(taut.aread(reader), send())
        other.close()
        return received

    assert_same(asyncio.run(exchange()), array)


@each_format
def test_async_iterators(options):
    schema = taut.Schema((3, 2), "int16")

    async def rows():
        for number in range(3):
            yield np.int16([number, -number])

    async def exchange():
        whole = await taut.aread(aencode(schema, rows(), **options))
        reader = await aread_chunks(aencode(whole, **options))
        return whole.tolist(), reader.schema, [value async for chunk in reader for value in chunk.values]

    assert asyncio.run(exchange()) == ([[0, 0], [1, -1], [2, -2]], schema, [0, 0, 1, -1, 2, -2])
