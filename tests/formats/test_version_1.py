"""The files in version1/ were written by the first release. They never change, and must always load whole."""

from pathlib import Path

import numpy as np
import pytest
from formats.samples import quantized

import taut

FOLDER = Path(__file__).with_name("version1")
LOOKS_PACKED = {"scale_factor": 0.5, "add_offset": 1, "_FillValue": -32767, "missing_value": 100}
SEVERAL = {
    "z/q": quantized("int4"),
    "codes": quantized(),
    "plain": taut.tensor([100, -32767], "int16", metadata=LOOKS_PACKED),
    "a": taut.tensor([np.nan, -0.0, 0.1], "float32"),
    "n": taut.tensor(2**62 + 1),
}


@pytest.mark.parametrize("extension", ["json", "npz", "safetensors", "zarr"])
def test_they_load_whole(extension, tmp_path):
    lone = taut.load(FOLDER / f"lone.{extension}")
    assert lone.equals(quantized("int4")) and lone.name == "w/é"
    taut.save(tmp_path / "again.zarr", taut.load(FOLDER / f"several.{extension}"))
    for path in (FOLDER / f"several.{extension}", tmp_path / "again.zarr"):
        loaded, lazy = taut.load(path), taut.open(path)
        assert list(loaded) == list(SEVERAL) and loaded.metadata == lazy.metadata == {"format": "pt", "step": 3}
        for name, tensor in SEVERAL.items():
            assert loaded[name].equals(tensor)
            np.testing.assert_array_equal(lazy[name], tensor.dequantize(), strict=True)
