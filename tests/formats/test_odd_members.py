import io
import json
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch
import zarr
from formats.samples import assert_same

import taut
from taut.dtypes import as_dtype

pytestmark = pytest.mark.filterwarnings("ignore:.*members are left out", "ignore:The data type")
RECORDS = np.zeros(2, "i4,f4")


def with_f6(path):
    table = {
        "odd": {"dtype": "F6_E2M3", "shape": [4], "data_offsets": [0, 3]},
        "x": {"dtype": "U8", "shape": [2], "data_offsets": [3, 5]},
    }
    header = json.dumps(table).encode()
    Path(path).write_bytes(len(header).to_bytes(8, "little") + header + bytes([9, 9, 9, 1, 2]))


def with_a_note(path):
    np.savez(path, x=[1, 2])
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("odd", "some words")


def zarr_with_records(path):
    group = zarr.create_group(path)
    group.create_array("x", data=np.array([1, 2]))
    group.create_array("odd", data=RECORDS)


def zarr_with_an_unknown_codec(path):
    zarr_with_records(path)
    description = path / "odd" / "zarr.json"
    description.write_text((path / "x" / "zarr.json").read_text().replace("zstd", "future"))


def hdf5_with_records(path):
    with h5py.File(path, "w") as file:
        file["x"], file["odd"] = [1, 2], RECORDS


@pytest.mark.parametrize(
    ("name", "write", "reason"),
    [
        ("a.npz", lambda path: np.savez(path, odd={"rate": 1}, x=[1, 2]), "never unpickles"),
        ("a.npz", lambda path: np.savez(path, odd=RECORDS, x=[1, 2]), "not numbers"),
        ("a.npz", with_a_note, "not a .npy file"),
        ("a.safetensors", with_f6, "F6_E2M3"),
        ("a.zarr", zarr_with_records, "not numbers"),
        ("a.zarr", zarr_with_an_unknown_codec, "future"),
        ("a.h5", hdf5_with_records, "not numbers"),
        ("a.pt", lambda path: torch.save({"odd": torch.eye(2).to_sparse(), "x": torch.tensor([1, 2])}, path), "sparse"),
    ],
)
def test_the_others_are_read_and_the_odd_one_is_named(tmp_path, name, write, reason):
    write(path := tmp_path / name)
    for reader in (taut.load, taut.open):
        with pytest.warns(UserWarning, match="'odd' cannot be read"):
            found = reader(path)
        assert list(found) == ["x"] and found["x"].tolist() == [1, 2] and list(found.unreadable) == ["odd"]
        with pytest.raises(taut.FormatError, match=reason):
            found["odd"]
        with pytest.raises(taut.FormatError, match="'odd' could not be read, and would be lost"):
            taut.save(tmp_path / "copy.npz", found)
    with pytest.raises(taut.FormatError, match=reason):
        taut.load(path, schema={"odd": taut.Schema((2,), "int32")})


def test_a_stream_steps_over_an_odd_member(tmp_path):
    with_f6(tmp_path / "a.safetensors")
    stream = io.BytesIO((tmp_path / "a.safetensors").read_bytes() * 2)
    assert [taut.read(stream)["x"].tolist() for _ in range(2)] == [[1, 2]] * 2


def test_float4_has_two_values_to_a_byte_as_pytorch_packs_them(tmp_path):
    data = np.random.default_rng(0).integers(0, 256, (301, 35), np.uint8)
    safetensors.torch.save_file(
        {"w": torch.from_numpy(data).view(torch.float4_e2m1fn_x2)}, path := tmp_path / "a.safetensors"
    )
    magnitudes = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    expected = np.concatenate([magnitudes, -magnitudes])[np.stack([data & 15, data >> 4], -1)].reshape(301, 70)
    loaded = taut.load(path)["w"]
    assert_same(np.asarray(loaded).astype("f4"), expected)
    assert taut.read(io.BytesIO(path.read_bytes()))["w"].equals(loaded)
    with taut.set_memory(60_000):
        assert_same(taut.open(path, "float32")["w"][5::7, 3::2], expected[5::7, 3::2])
        taut.save(copy := tmp_path / "b.safetensors", {"w": taut.open(path)["w"][:300, :69]})
    assert_same(np.asarray(taut.load(copy)["w"]).astype("f4"), expected[:300, :69])
    taut.save(copy, {"w": loaded})
    assert np.array_equal(safetensors.torch.load_file(copy)["w"].view(torch.uint8), data)
    assert taut.from_json(loaded.to_json()).equals(loaded)
    with pytest.raises(taut.FormatError, match="in a byte, so it cannot hold 3"):
        taut.save(copy, np.zeros(3, as_dtype("float4_e2m1fn")))
