import itertools
import json
import os
from pathlib import Path

import numpy as np
from formats.samples import quantized

import taut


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
