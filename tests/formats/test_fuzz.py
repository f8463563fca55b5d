"""Damaged input gives a FormatError or a tensor, and a tensor only if an independent parser agrees.

Set TAUT_FUZZ_ROUNDS for a longer run.
"""

import io
import json
import os
import random
import re

import numpy as np
import pytest
import safetensors
from formats.samples import assert_same, quantized

import taut
from taut.formats import from_oip, to_json, to_oip

ROUNDS = int(os.environ.get("TAUT_FUZZ_ROUNDS", 400))
LIMIT = 1 << 20
WORDS = (
    b'[ ] { } , : " \\ - . e 0 -0 1e999 null true NaN "NaN" [] {} [[ ]] "" 18446744073709551616 9223372036854775807 -1 '
    b'0.5 "\\ud800" \xff "values":[ "data":[ "O" "U1" "S1" "M8" "bool" "complex64" "float128" "BYTES" [0] [[0]] [1,1]'
).split()
TOKEN = re.compile(rb'"[^"]*"|[-+.\w]+|\[[^\[\]]*\]')


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at = rng.randrange(len(data) + 1)
        match rng.randrange(6):
            case 0:
                data[at : at + 1] = bytes([rng.randrange(256)])
            case 1:
                del data[at : at + rng.choice([1, 2, 8, 1000])]
            case 2:
                data[at:at] = rng.choice(WORDS)
            case 3:
                data[at : at + 4] = rng.choice([bytes(4), b"\xff" * 4, b"\xff\xff\xff\x7f"])
            case _ if tokens := list(TOKEN.finditer(bytes(data))):
                data[slice(*rng.choice(tokens).span())] = rng.choice([*WORDS, rng.choice(tokens)[0]])
    return bytes(data)


def outcome(decode, *arguments):
    try:
        return decode(*arguments, max_bytes=LIMIT)
    except taut.FormatError:
        return None


def json_samples():
    floats = np.linspace(-1, 1, 30, dtype=np.float32).reshape(5, 6)
    arrays = [
        floats,
        np.arange(60).reshape(3, 20),
        np.float32([np.nan, 0, -np.inf] * 8),
        np.complex64([1j, 0]),
        np.int8(3),
    ]
    texts = [to_json(array, dialect) for array in arrays for dialect in ("taut", "tinychain", "tinychain-sparse")]
    texts += [
        to_json(value, dialect)
        for value in (quantized("int4"), {"a": floats, "b": ["x"]})
        for dialect in ("taut", "oip")
    ]
    texts += [json.dumps(array.tolist()) for array in arrays[:2]] + [
        to_json(taut.Schema(("n", 2), "int8", bounds=(0, 1)))
    ]
    return [text.encode() for text in texts]


def test_json():
    rng, samples, accepted = random.Random(1), json_samples(), 0
    for _ in range(5 * ROUNDS):
        text = damaged(rng.choice(samples), rng)
        whole, streamed = outcome(taut.from_json, text), outcome(taut.read, io.BytesIO(text))
        assert type(whole) is type(streamed), text
        if whole is None:
            continue
        accepted += 1
        document = json.loads(text)
        if isinstance(whole, taut.Tensor):
            assert whole.equals(streamed), text
            listed = document.get("values") if isinstance(document, dict) else document
            if listed is not None and whole.dtype.kind in "iuf":
                assert np.array_equal(np.array(listed, object).astype(whole.dtype).ravel(), whole.values, True), text
    assert accepted > ROUNDS / 10


@pytest.mark.parametrize("extension", ["npy", "npz", "safetensors"])
def test_files(tmp_path, extension):
    rng, path = random.Random(2), tmp_path / f"a.{extension}"
    taut.save(path, np.arange(6.0).reshape(2, 3) if extension == "npy" else {"q": quantized("int4"), "x": np.ones(2)})
    samples = [path.read_bytes()]
    if extension == "npz":
        np.savez_compressed(path, x=np.arange(50))
        samples.append(path.read_bytes())
    for _ in range(ROUNDS):
        data = damaged(sample := rng.choice(samples), rng)
        if extension == "safetensors" and rng.random() < 0.7:  # mend the length, to get past the first check
            data = (
                max(0, int.from_bytes(sample[:8], "little") + len(data) - len(sample)).to_bytes(8, "little") + data[8:]
            )
        path.write_bytes(data)
        if (loaded := outcome(taut.load, path)) is None:
            continue
        if extension == "npy":
            assert loaded.tolist() == np.load(path).tolist() or np.isnan(loaded.values).any(), data
        elif extension == "safetensors":
            assert_same(loaded.get("x", 0), taut.read(io.BytesIO(data)).get("x", 0))
            assert {name for name, _ in safetensors.deserialize(data)} == loaded.keys(), data


def test_the_binary_extension():
    rng, accepted = random.Random(3), 0
    body, length = to_oip({"q": quantized("int4"), "s": np.array([b"ab", b""], object), "b": np.array([True])})
    for _ in range(ROUNDS):
        header, data = body[:length], body[length:]
        header, data = (damaged(header, rng), data) if rng.random() < 0.7 else (header, damaged(data, rng))
        accepted += outcome(from_oip, header + data, len(header)) is not None
    assert 0 < accepted < ROUNDS
