"""Writing onto a file that is also an input."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from formats.samples import quantized

import taut


@pytest.fixture(params=["safetensors", "npz", "json", "zarr"])
def path(request, command):
    tensors = taut.formats.Tensors(w=taut.tensor([1.0, 2.0], metadata={"unit": "m"}), q=quantized(), b=[3.0])
    tensors.metadata = {"format": "pt"}
    taut.save(path := f"m.{request.param}", tensors)
    return path


def assert_edited(path, w, names=("w", "q", "b")):
    found = taut.load(path)
    assert tuple(found) == names and found.metadata == {"format": "pt"} and found["q"].equals(quantized())
    assert found["w"].equals(taut.tensor(w, metadata={"unit": "m"})) and found["b"].tolist() == [3]


def test_only_what_was_picked_is_replaced(command, path):
    os.symlink(path, link := f"link.{path.split('.')[1]}")
    command("eval", "w * 2", f"w={path}:w", "-o", link)
    assert_edited(path, [2.0, 4.0])
    command("convert", path, f"./{path}", "-f", "w", "--dtype", "float32")
    assert_edited(path, np.float32([2, 4]))
    command("convert", f"{path}:b", path)
    command("eval", "zeros_like(w)", f"w={path}:w", "-o", path)
    command("eval", "q + 0", f"q={path}:q", "-o", path, "--raw")
    assert_edited(path, np.float32([0, 0]))
    assert sorted(os.listdir()) == [link, path]


def test_a_result_of_two_tensors_needs_a_name(command, path):
    sources = f"w={path}:w", f"b={path}:b"
    assert "computed from 2 of its tensors" in command.error("eval", "w + b", *sources, "-o", path)
    assert "its scale would not hold" in command.error("eval", "q * 0.5", f"q={path}:q", "-o", path, "--raw")
    command("eval", "w + b", *sources, "-o", f"{path}:w")
    np.save("new.npy", [7])
    command("convert", "new.npy", f"{path}:new")
    assert_edited(path, [4.0, 5.0], ("w", "q", "b", "new"))


def test_in_python(path):
    taut.save(path, taut.open(path)["w"] + 1)
    with pytest.raises(taut.FormatError, match="its tensor 'q' would be lost"):
        taut.save(path, {"w": taut.open(path)["w"] + 1})
    assert_edited(path, [2.0, 3.0])
    tensors = taut.open(path)
    tensors["w"] = tensors["w"] * 2
    taut.save(path, tensors)
    assert_edited(path, [4.0, 6.0])
    del (tensors := taut.open(path))["b"]
    taut.save(path, tensors)
    assert list(taut.load(path)) == ["w", "q"]


def test_two_edits_from_one_opening_are_both_kept(path):
    tensors = taut.open(path)
    taut.save(path, tensors["w"] * 2)
    taut.save(path, tensors["b"] + 0)
    taut.save(path, taut.open(path, raw=True)["q"])
    assert_edited(path, [2.0, 4.0])
    taut.save("codes.npy", taut.open(path, raw=True)["q"])
    assert np.array_equal(np.load("codes.npy"), quantized().raw)


def test_what_could_not_be_kept_is_refused(command):
    np.savez("run.npz", x=[1.0], settings={"rate": 1})
    Path("reply.json").write_text('{"id": "7", "outputs": [{"name":"x","shape":[1],"datatype":"FP32","data":[1]}]}')
    taut.save("shard.safetensors", {"x": [1.0], "y": [2.0]})
    Path("m.safetensors.index.json").write_text(json.dumps({"weight_map": dict.fromkeys("xy", "shard.safetensors")}))
    before = {name: Path(name).read_bytes() for name in os.listdir()}
    for source, target, message in [
        ("run.npz", "run.npz", "'settings' cannot be read"),
        ("reply.json", "reply.json", "its key 'id'"),
        ("m.safetensors.index.json", "shard.safetensors", "overlaps the input"),
    ]:
        assert message in command.error("eval", "x * 2", f"x={source}:x", "-o", target)
    assert {name: Path(name).read_bytes() for name in os.listdir()} == before


def test_a_dialect_without_metadata_does_not_replace_its_source(command):
    taut.save("a.json", tensor := taut.tensor([1.0], metadata={"unit": "m"}))
    assert "would lose" in command.error("convert", "a.json", "a.json", "--dialect", "tinychain")
    assert taut.load("a.json").equals(tensor)
