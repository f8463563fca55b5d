import itertools
import json
import os
from pathlib import Path

import numpy as np
import pytest
from formats.samples import assert_same, quantized

import taut
from taut.dtypes import as_dtype


def test_a_chain_of_conversions_loses_nothing(command):
    original = taut.formats.Tensors(q=quantized("int4"), x=taut.tensor([np.nan, -0.0, 0.1], "float32"))
    original.metadata = {"format": "pt"}
    taut.save("a.safetensors", original)
    for source, target in itertools.pairwise(["a.safetensors", "b.json", "c.npz", "c.npz", "d.safetensors"]):
        command("convert", source, target)
    assert Path("d.safetensors").read_bytes() == Path("a.safetensors").read_bytes()


def test_codes_become_real_values_only_on_request(command):
    taut.save("a.safetensors", {"q": quantized(), "x": [1]})
    assert "holds one tensor, not 2" in command.error("convert", "a.safetensors", "b.npy")
    assert "--dequantize" in command.error("convert", "a.safetensors:q", "b.npy")
    assert os.listdir() == ["a.safetensors"]
    command("convert", "a.safetensors", "b.npy", "--dequantize", "-f", "q")
    assert np.array_equal(np.load("b.npy"), quantized().dequantize())


def test_dialects_and_limits(command):
    Path("a.json").write_text("[[1, 2]]")
    command("convert", "a.json", "b.json", "--dialect", "oip")
    assert json.loads(Path("b.json").read_text())["datatype"] == "INT64"
    assert "only JSON has dialects" in command.error("convert", "a.json", "b.npy", "--dialect", "oip")
    assert "past the limit of 8" in command.error("convert", "a.json", "b.npy", "--max-bytes", 8)


@pytest.mark.parametrize(("name", "dtype"), [("bf16", "bfloat16"), ("fp16", "float16"), ("F16", "float16")])
def test_a_float_dtype_is_for_the_floats(command, name, dtype):
    others = {"step": np.array(70001), "ids": np.arange(300), "mask": np.array([True]), "z": np.complex64([1j])}
    taut.save("a.safetensors", {"w": np.float32([0.1, -np.inf, np.nan]), **others})
    command("convert", "a.safetensors", "b.safetensors", "--dtype", name)
    found = taut.load("b.safetensors")
    assert_same(found["w"], np.float32([0.1, -np.inf, np.nan]).astype(as_dtype(dtype)))
    for key, array in others.items():
        assert_same(found[key], array)


@pytest.mark.parametrize(
    ("values", "dtype", "shown"),
    [
        (np.float32([1, 70000]), "float16", "70000"),
        (np.float32([1, 500]), "float8_e4m3fn", "500"),
        (np.float32([1, -np.inf]), "float8_e4m3fn", "-inf"),
        (np.float32([1, 0.25]), "int8", "0.25"),
        (np.float32([1, np.nan]), "int32", "nan"),
        (np.int64([1, -1]), "uint8", "-1"),
        (np.int64([1, 70001]), "bfloat16", "70001"),
        (np.complex64([1, 2j]), "float32", "2j"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_value_that_the_dtype_cannot_hold_is_refused_unless_asked_for(command, values, dtype, shown):
    np.save("a.npy", np.repeat(values, [40_000, 1]))
    message = command.error("convert", "a.npy", "b.safetensors", "--dtype", dtype, "--memory", "200kB")
    assert f"holds {shown}" in message and f"which {dtype} cannot hold" in message and os.listdir() == ["a.npy"]
    command("convert", "a.npy", "b.safetensors", "--dtype", dtype, "--lossy")
    np.save("a.npy", values[:1])
    command("convert", "a.npy", "b.safetensors", "--dtype", dtype)
    assert_same(taut.load("b.safetensors"), np.ones(1, as_dtype(dtype)))


def test_a_member_that_cannot_be_read_is_never_passed_over_unsaid(command):
    np.savez("a.npz", x=[1], settings={"rate": 1})
    assert "'settings' cannot be read" in command("inspect", "a.npz").stdout
    assert "not compared" in command("diff", "a.npz", "a.npz", status=1).stdout
    assert "--skip-unreadable" in command.error("convert", "a.npz", "b.safetensors")
    for options in (["--skip-unreadable"], ["-f", "x"]):
        command("convert", "a.npz", "b.safetensors", *options)
        assert list(taut.load("b.safetensors")) == ["x"]
