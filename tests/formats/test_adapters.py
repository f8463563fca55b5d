"""Other programs' files, written by their own libraries."""

import argparse
import json
import pickle
import sys
import zipfile
from collections import defaultdict, deque
from datetime import datetime
from fractions import Fraction
from pathlib import Path

import gguf
import h5py
import netCDF4
import numpy as np
import onnx
import pytest
import safetensors.numpy
import torch
import xarray as xr
from formats.samples import assert_same
from onnx import helper, numpy_helper

import taut
from taut.dtypes import as_dtype
from taut.formats.positioned import PositionedFile

X = np.random.default_rng(0).standard_normal((96, 256)).astype(np.float32)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_holds(path, expected, budget=60_000):
    """Whole, and in blocks that are smaller than X."""
    loaded, lazy = taut.load(path), taut.open(path)
    assert list(loaded) == list(lazy) == list(expected)
    for name, array in expected.items():
        assert_same(loaded[name], array)
        with taut.set_memory(budget):
            assert_same(lazy[name][..., 1::3] if array.ndim else lazy[name], array[..., 1::3] if array.ndim else array)
    return loaded


def write_index(name, places):
    Path(name).write_text(json.dumps({"metadata": {"total_size": 0}, "weight_map": places}))


def test_shards_in_natural_order():
    safetensors.numpy.save_file({"h.10.w": X, "h.1.w": X + 1}, "one.safetensors", {"format": "pt"})
    safetensors.numpy.save_file({"h.2.w": X + 2}, "two.safetensors")
    places = {"h.1.w": "one.safetensors", "h.10.w": "one.safetensors", "h.2.w": "two.safetensors"}
    write_index(index := "model.safetensors.index.json", places)
    assert assert_holds(index, {"h.1.w": X + 1, "h.2.w": X + 2, "h.10.w": X}).metadata == {"format": "pt"}
    for shard, message in [
        ("three.safetensors", "missing from"),
        ("../x", "outside its"),
        ("two.safetensors", "not have"),
    ]:
        write_index(index, places | {"h.1.w": shard})
        with pytest.raises(taut.FormatError, match=message):
            taut.open(index)
    torch.save({"w": torch.from_numpy(X)}, "one.bin")
    write_index("pytorch_model.bin.index.json", {"w": "one.bin"})
    assert_holds("pytorch_model.bin.index.json", {"w": X})


def rezipped(state, path):
    torch.save(state, "plain.pt")
    with zipfile.ZipFile("plain.pt") as old, zipfile.ZipFile(path, "w") as new:
        for name in reversed(old.namelist()):
            new.writestr(name, old.read(name))


@pytest.mark.parametrize(
    "save", [torch.save, rezipped, lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False)]
)
def test_a_pytorch_checkpoint(save):
    x = torch.from_numpy(X)
    model = {
        "w": torch.nn.Parameter(x),
        "tied": x.T,
        "part": x[3:50:2, 7:100],
        "last": x.reshape(4, 24, 16, 16).contiguous(memory_format=torch.channels_last),
        "wide": x[0].expand(3, 256),
        "empty": x[:0],
        "mask": x > 0,
        "count": torch.tensor(2**40),
    }
    save({"model": model, "half": [x.bfloat16()], "epoch": 3, "best": float("inf"), "betas": (0.9, 0.99)}, "a.pt")
    expected = {f"model.{name}": tensor.detach().numpy() for name, tensor in model.items()}
    loaded = assert_holds("a.pt", expected | {"half.0": X.astype(as_dtype("bfloat16"))})
    assert loaded.metadata == {"epoch": 3, "best": "Infinity", "betas": [0.9, 0.99]}


@pytest.mark.filterwarnings("ignore")
def test_a_lone_tensor_and_quantized_ones():
    torch.save(torch.tensor([1 + 2j]).conj(), "a.pth")
    assert taut.load("a.pth").tolist() == [1 - 2j]
    x = torch.from_numpy(X)
    state = {
        "whole": torch.quantize_per_tensor(x, 0.1, 3, torch.quint8),
        "rows": torch.quantize_per_channel(x, x.abs().amax(1) / 127, torch.zeros(96, dtype=int), 0, torch.qint8),
    }
    torch.save(state, "q.pt")
    for name, tensor in taut.load("q.pt").items():
        assert_same(tensor.dequantize(), state[name].dequantize().numpy())


@pytest.mark.parametrize("is_zip", [True, False])
def test_what_training_scripts_save_beside_the_weights(is_zip):
    options = argparse.Namespace(rate=np.float32(0.5), data=Path("/data/train"), name=np.str_("é"), steps=[np.int64(3)])
    arrays = {"mean": np.asfortranarray(X.astype(">f8")), "notes": np.array([{}, 1], object)}
    state = {"w": torch.from_numpy(X), "args": options, "best": np.float64(0.1), **arrays}
    torch.save(state, "a.ckpt", _use_new_zipfile_serialization=is_zip)
    allowed = torch.serialization.get_safe_globals()
    with pytest.warns(match="'notes' cannot be read"):
        loaded = taut.load("a.ckpt")
    assert list(loaded) == ["w", "mean"] and loaded["w"].tolist() == loaded["mean"].tolist() == X.tolist()
    settings = {"args.rate": 0.5, "args.data": "/data/train", "args.name": "é", "args.steps": [3]}
    assert loaded.metadata == settings | {"best": 0.1}
    assert set(torch.serialization.get_safe_globals()) == set(allowed)


def test_histories_dates_and_versions_beside_the_weights():
    extras = {"losses": defaultdict(list, train=[0.5]), "last": deque([1, 2], 9), "when": datetime(2020, 1, 2, 3, 4)}
    torch.save({"w": torch.ones(1), "torch": torch.__version__, **extras}, "best.pth.tar")
    expected = {"torch": str(torch.__version__), "losses.train": [0.5], "last": [1, 2], "when": "2020-01-02T03:04:00"}
    assert taut.load("best.pth.tar").metadata == expected
    torch.save({"w": torch.ones(1)}, "a.pt", pickle_protocol=4)
    with pytest.raises(taut.FormatError, match="pickle protocol"):
        taut.load("a.pt")


def test_a_folder_of_shards_names_its_index():
    Path("model").mkdir()
    for name in "config.json", "model-1.safetensors", "model.safetensors.index.json":
        Path("model", name).touch()
    with pytest.raises(taut.FormatError, match=r"such as model.model\.safetensors\.index\.json"):
        taut.open("model")


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


def test_no_code_in_a_checkpoint_runs():
    torch.save({"w": torch.ones(1), "hook": Touch()}, "a.pt")
    Path("b.pt").write_bytes(pickle.dumps(Touch(), 2))
    torch.save({"rate": Fraction(1, 3)}, "c.ckpt")
    for path, message in [("a.pt", "could run code"), ("b.pt", "could run code"), ("c.ckpt", "fractions.Fraction")]:
        with pytest.raises(taut.FormatError, match=message):
            taut.load(path)
    assert not Path("touched").exists()


@pytest.mark.parametrize("external", [False, True])
def test_onnx_initializers(external):
    arrays = {"w": X, "half": X.astype(as_dtype("bfloat16")), "q": np.arange(-7, 8).astype(as_dtype("int4"))}
    branch = helper.make_graph([], "branch", [], [], [numpy_helper.from_array(np.int64([4, 5]), "inner")])
    node = helper.make_node("If", ["c"], [], "choice", then_branch=branch, else_branch=branch)
    graph = helper.make_graph([node], "g", [], [], [numpy_helper.from_array(x, name) for name, x in arrays.items()])
    helper.set_model_props(model := helper.make_model(graph), {"author": "é"})
    onnx.save(model, "a.onnx", save_as_external_data=external, location="a.data", size_threshold=0)
    inner = {"inner": np.int64([4, 5]), "choice/then_branch/inner": np.int64([4, 5])}
    assert assert_holds("a.onnx", arrays | inner).metadata == {"author": "é"}
    if external:
        Path("a.data").unlink()
    with taut.set_memory(60_000), pytest.raises(taut.TautError, match="missing" if external else "must be read whole"):
        taut.open("a.onnx")


def write_gguf(path):
    writer, expected = gguf.GGUFWriter(path, "llama"), {"plain": X, "half": X.astype("f2")}
    writer.add_token_list([f"token {n}" for n in range(2000)])
    writer.add_token_scores([0.5] * 2000)
    writer.add_array("sizes", [1, 2])
    for name, array in expected.items():
        writer.add_tensor(name, array)
    for name in ("Q8_0", "Q4_0", "Q4_K", "BF16"):
        kind = gguf.GGMLQuantizationType[name]
        blocks = (
            np.random.default_rng(0).integers(0, 60, (96, 144), np.uint8) if name == "Q4_K" else gguf.quantize(X, kind)
        )
        writer.add_tensor(name, blocks, raw_dtype=kind)
        expected[name] = gguf.dequantize(blocks, kind).astype(as_dtype("bfloat16" if name == "BF16" else "f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return expected


def test_gguf():
    assert assert_holds("a.gguf", write_gguf("a.gguf")).metadata == {"general.architecture": "llama", "sizes": [1, 2]}


def test_the_first_part_of_a_split_gguf_stands_for_all():
    writer = gguf.GGUFWriter("a.gguf", "llama", split_max_tensors=1)
    for name in "abc":
        writer.add_tensor(name, X)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert_holds("a-00001-of-00003.gguf", dict.fromkeys("abc", X))
    Path("a-00003-of-00003.gguf").unlink()
    assert list(taut.load("a-00002-of-00003.gguf")) == ["b"]
    with pytest.raises(taut.FormatError, match=r"a-00003-of-00003\.gguf', which is missing"):
        taut.load("a-00001-of-00003.gguf")


def test_hdf5():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("layer10/w", data=X.astype(">f4"), chunks=(8, 64), compression="gzip")
        file["layer2/w"], file["step"] = X + 1, 7
        file["layer2/up"] = file["/"]
        file["layer2/w"].attrs.update(unit=np.bytes_(b"m"), limits=[0, np.inf])
        file.attrs["version"] = np.int32(2)
    loaded = assert_holds("a.h5", {"layer2/w": X + 1, "layer10/w": X, "step": np.array(7)})
    assert loaded.metadata == {"version": 2}
    assert loaded["layer2/w"].metadata == {"unit": "m", "limits": [0, "Infinity"]}
    with h5py.File("b.h5", "w") as file:
        file["words"] = ["é", "ab"]
    assert taut.load("b.h5")["words"].tolist() == taut.open("b.h5")["words"].tolist() == ["é", "ab"]


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_netcdf_reads_as_in_xarray(kind):
    holes = np.where(X > 2, np.nan, X)
    dataset = xr.Dataset(dict.fromkeys(("plain", "packed"), (("y", "x"), holes)), {"y": np.arange(96.0)})
    packing = {"dtype": "int16", "scale_factor": np.float32(0.01), "add_offset": np.float32(1), "_FillValue": -999}
    dataset.assign(level=2.5).to_netcdf("a.nc", format=kind, engine="netcdf4", encoding={"packed": packing})
    theirs = xr.load_dataset("a.nc")
    assert_holds("a.nc", {name: theirs[name].values for name in taut.open("a.nc")})
    assert set(taut.open("a.nc")) == set(theirs.variables) and taut.load("a.nc", raw=True)["packed"].dtype == np.int16
    taut.save("b.zarr", taut.open("a.nc"))
    xr.testing.assert_identical(xr.open_zarr("b.zarr"), theirs)


def test_what_netcdf_never_wrote_is_missing():
    with netCDF4.Dataset("a.nc", "w") as file:
        file.createDimension("n", 3)
        file.createGroup("inner").createVariable("v", "f4", ["n"])[:2] = [1, 2]
    assert_same(taut.load("a.nc")["inner/v"], np.float32([1, 2, np.nan]))


def test_opening_reads_no_values(monkeypatch):
    torch.save({"w": torch.from_numpy(X)}, "a.pt")
    write_gguf("a.gguf")
    monkeypatch.setattr(PositionedFile, "read_into", None)
    with taut.set_memory(10_000):
        assert taut.open("a.pt")["w"].shape == taut.open("a.gguf")["Q4_K"].shape == X.shape


EXTRAS = {"pt": "torch", "onnx": "onnx", "gguf": "gguf", "h5": "h5py", "nc": "netCDF4"}


@pytest.mark.parametrize("extension", EXTRAS)
def test_a_file_that_cannot_be_read_gets_one_message(extension, monkeypatch):
    torch.save({"w": torch.from_numpy(X)}, "a.pt")
    onnx.save(helper.make_model(helper.make_graph([], "g", [], [], [numpy_helper.from_array(X, "w")])), "a.onnx")
    write_gguf("a.gguf")
    xr.Dataset({"w": (("y", "x"), X)}).to_netcdf("a.nc", format="NETCDF3_CLASSIC")
    xr.Dataset({"w": (("y", "x"), X)}).to_netcdf("a.h5")
    whole, path = Path(f"a.{extension}").read_bytes(), Path(f"bad.{extension}")
    for data in (b"", b"a,b\n1,2\n" * 9, whole[:30], whole[: len(whole) // 2], b"version https://git-lfs.github.com/"):
        path.write_bytes(data)
        with pytest.raises(taut.FormatError, match=rf"\Aerror in load: {path}: .*{'LFS' * (b'lfs' in data)}.*\Z"):
            taut.load(path)
    monkeypatch.setitem(sys.modules, EXTRAS[extension], None)
    with pytest.raises(ImportError, match=f"this needs {EXTRAS[extension]}, which is not installed"):
        taut.load(f"a.{extension}")


def test_strings_are_read_again_and_again_from_a_netcdf_file_that_is_open():
    xr.Dataset({"v": ("station", [1.0, 2])}, {"station": ["a", "bb"]}).to_netcdf("a.nc", engine="netcdf4")
    held = taut.open("a.nc")
    assert [taut.load("a.nc")["station"].tolist() for _ in range(3)] == [["a", "bb"]] * 3
    assert held["station"][1:].tolist() == ["bb"]
