import errno
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import safetensors.numpy
import zarr
from formats.samples import quantized

import taut
from taut.dtypes import as_dtype
from taut.outofcore.sinks import RawSink

X = np.random.default_rng(0).standard_normal((300, 70)).astype(np.float32)
EXTENSIONS = ["npy", "safetensors", "zarr", "npz", "json"]


@pytest.mark.parametrize("source", EXTENSIONS)
@pytest.mark.parametrize("target", EXTENSIONS)
def test_every_format_to_every_format(source, target):
    taut.save(f"a.{source}", X)
    taut.save(f"b.{target}", taut.open(f"a.{source}").T * 2, memory=400_000 if source == "zarr" else 50_000)
    assert taut.load(f"b.{target}").equals(taut.tensor(X.T * 2))


def test_other_libraries_read_what_is_streamed(lazy):
    x = lazy(X)
    for path in ("out.safetensors", "out.zarr"):
        taut.save(path, {"layer/w": x + 1, "mask": x > 0, "small": np.arange(3), "total": x.max()}, memory=100_000)
    for found in (safetensors.numpy.load_file("out.safetensors"), zarr.open("out.zarr")):
        assert np.array_equal(found["layer/w"][...], X + 1) and np.array_equal(found["mask"][...], X > 0)
        assert found["total"][...] == X.max()
    assert list(taut.open("out.zarr")) == ["layer/w", "mask", "small", "total"]


@pytest.mark.parametrize("options", [{"zarr_format": 2, "order": "F"}, {"shards": (64, 32)}, {"dtype": ">f4"}])
def test_zarr_as_others_write_it(options):
    settings = {"shape": X.shape, "chunks": (32, 16), "dtype": "f4", "attributes": {"unit": "m"}} | options
    zarr.create_array("a.zarr", **settings)[:200] = X[:200]
    expected = np.concatenate([X[:200], np.zeros_like(X[200:])])
    assert taut.load("a.zarr/").equals(taut.tensor(expected, metadata={"unit": "m"}))
    with taut.set_memory(100_000):
        for source in ("a.zarr", zarr.open("a.zarr")):
            assert np.array_equal(taut.open(source)[::-2].max(axis=0), expected[::-2].max(axis=0))


@pytest.mark.filterwarnings("ignore:The data type")
def test_zarr_keeps_what_taut_knows():
    named = taut.tensor([-0.0, np.nan], name="n", metadata={"k": [1]})
    for value in (quantized("int4"), named, taut.tensor(np.zeros((0, 3))), taut.tensor(2), taut.tensor(["a", "bc"])):
        taut.save("a.zarr", value)
        assert taut.load("a.zarr").equals(value) and taut.load("a.zarr").name == value.name
    assert os.listdir() == ["a.zarr"]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"../up": X}, "cannot be the path"),
        ({"a": X, "a/b": X}, "cannot be the path"),
        ({"a": taut.tensor([1], "bfloat16")}, "Zarr has no dtype for tensor 'a'"),
    ],
)
def test_what_zarr_cannot_hold_is_refused(value, message):
    with pytest.raises(taut.FormatError, match=message):
        taut.save("a.zarr", value)
    assert not os.listdir()


def test_a_folder_of_something_else_is_not_replaced():
    os.mkdir("a.zarr")
    Path("a.zarr/notes.txt").write_text("mine")
    for attempt in (lambda: taut.save("a.zarr", X), lambda: taut.open("a.zarr")):
        with pytest.raises(taut.FormatError, match="not a Zarr array or group"):
            attempt()
    assert os.listdir("a.zarr") == ["notes.txt"]


def test_replacing_a_store_keeps_the_files_that_are_not_zarrs():
    taut.save("a.zarr", {"c/0": X, "old": X})
    os.mkdir("a.zarr/notes")
    for path in ("a.zarr/README", "a.zarr/notes/1"):
        Path(path).write_text("mine")
    taut.save("a.zarr", {"new": X})
    assert sorted(os.listdir("a.zarr")) == ["README", "new", "notes", "zarr.json"] and os.listdir("a.zarr/notes") == [
        "1"
    ]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_an_input_is_replaced_only_by_what_has_reached_the_disk(extension, monkeypatch):
    seen = []
    taut.save(path := f"a.{extension}", [1])
    monkeypatch.setattr(os, "fsync", lambda _: seen.append(taut.load(path).tolist()))
    taut.save(path, taut.open(path) + 1)
    assert seen and all(values == [1] for values in seen) and taut.load(path).tolist() == [2]


def test_other_libraries_packed_arrays():
    packing, codes = {"scale_factor": 0.5, "_FillValue": -1}, np.int16([3, -1])
    zarr.create_array("a.zarr", data=codes, dimension_names=["n"], attributes=packing)
    with h5py.File("a.h5", "w") as file, netCDF4.Dataset("a.nc", "w") as other:
        file.create_dataset("x", data=codes).attrs.update(packing)
        for array in (zarr.open("a.zarr"), file["x"]):
            np.testing.assert_array_equal(taut.open(array), [1.5, np.nan])
            assert taut.open(array, raw=True).tolist() == [3, -1]
        other.createDimension("n", 1)
        variable = other.createVariable("x", "i2", ["n"])
        variable.scale_factor, variable[:] = 0.5, 1.5
        with pytest.raises(taut.FormatError, match="says that it is int16, but gives float64"):
            taut.open(variable).eval()


def test_a_chunk_larger_than_the_budget_is_refused():
    zarr.create_array("a.zarr", data=X, chunks=X.shape)
    with pytest.raises(taut.ExpressionError, match=r"error in reading a\.zarr: it needs a whole chunk of 300x70"):
        taut.save("b.npy", taut.open("a.zarr") + 1, memory=50_000)


@pytest.mark.parametrize("options", [{}, {"chunks": (50, 20), "compression": "gzip"}])
def test_h5py(options):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("height", data=X.astype(">f4"), **options)
    with h5py.File("a.h5") as file:
        x = taut.open(file["height"])
        taut.save("b.npy", x[::-1] - x.max(axis=0), memory=60_000)
        assert str(x + 1) == "height + 1"
    assert np.array_equal(np.load("b.npy"), X[::-1] - X.max(axis=0))
    with pytest.raises(taut.FormatError, match="was closed"):
        x.sum().eval()


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "int4", "complex64"])
def test_dtypes_that_kernels_do_not_compute_on(dtype):
    values = X.astype(as_dtype(dtype))
    taut.save("a.safetensors", values)
    taut.save("b.safetensors", taut.open("a.safetensors")[:, :69], memory=60_000)
    assert np.array_equal(taut.load("b.safetensors"), values[:, :69])


def test_stored_forms(lazy):
    np.savez_compressed("a.npz", w=np.asfortranarray(X))
    taut.save("q.safetensors", quantized())
    with taut.set_memory(150_000):
        assert np.array_equal(lazy(X.astype(">f4"))[:, ::9], X[:, ::9])
        assert np.array_equal(taut.open("a.npz")["w"][5:], X[5:])
        assert np.array_equal(taut.open("q.safetensors"), quantized().dequantize())
        assert np.array_equal(taut.open("q.safetensors", raw=True), quantized().raw)
        assert np.array_equal(lazy(np.array(["a", "bc", "d"]))[::-1], ["d", "bc", "a"])


@pytest.mark.parametrize(
    ("dtype", "nodata"), [("uint16", 0), ("int16", -9999), ("uint16", -9999), ("float32", -3.4028235e38)]
)
def test_nodata_becomes_nan(lazy, dtype, nodata):
    x = lazy(np.array([[1, nodata], [3, 4]]).astype(dtype), nodata=nodata)
    np.testing.assert_array_equal(x, np.float32([[1, np.nan], [3, 4]]), strict=True)
    assert np.nanmean(x, axis=0).tolist() == [2, 4]


def test_dtype_and_nodata_together(lazy):
    codes = np.int32([2**24, 2**24 + 1, 7])
    np.testing.assert_array_equal(lazy(codes, dtype="float32", nodata=(2**24 + 1, 7)), [2**24, np.nan, np.nan])
    assert (lazy(np.uint8([200]), dtype="int32") + 100).tolist() == [300]
    with pytest.raises(taut.SchemaError, match="nodata becomes NaN, which int64 cannot hold"):
        lazy(codes, dtype="int64", nodata=0)
    for marker in (0.5, 256, -9999, "none"):
        with pytest.raises(taut.SchemaError, match="which uint8 values cannot hold"):
            lazy(np.uint8([1]), nodata=marker)


def test_what_is_not_an_array_is_refused():
    with pytest.raises(TypeError, match="a shape, a dtype and slicing, not list"):
        taut.open([1, 2])
    with pytest.raises(taut.FormatError, match="mask would be lost"):
        taut.open(np.ma.array([1.0, 2.0], mask=[0, 1])).sum().eval()


@pytest.mark.parametrize("extension", ["npy", "safetensors", "zarr"])
def test_the_output_may_be_the_input(extension):
    taut.save(path := f"a.{extension}", X, memory=20_000)
    taut.save(path, taut.open(path)[::-1] + 1, memory=100_000)
    assert np.array_equal(taut.load(path), X[::-1] + 1) and os.listdir() == [path]


def test_a_replaced_file_gives_its_old_values(lazy):
    x = lazy(X)
    taut.save("x0.npy", X + 1)
    assert np.array_equal(x, X)


@pytest.mark.parametrize("change", [lambda path: os.truncate(path, 200), lambda path: np.save(path, X + 1)])
def test_a_file_that_changes_gives_an_error(lazy, change):
    x = lazy(X)
    change("x0.npy")
    with pytest.raises(taut.FormatError, match=r"x0\.npy changed while it was open"):
        taut.save("out.npy", x * 2, memory=30_000)
    assert os.listdir() == ["x0.npy"]


def test_a_truncated_memory_map_gives_an_error():
    np.save("a.npy", X)
    x = taut.open(np.load("a.npy", mmap_mode="r")[1:])
    assert float(x.max()) == X[1:].max()
    os.truncate("a.npy", 200)
    with pytest.raises(taut.FormatError, match="changed"):
        x.max().eval()


@pytest.mark.parametrize(
    "change",
    [
        lambda: os.unlink("a.zarr/c/2/0"),
        lambda: shutil.rmtree("a.zarr"),
        lambda: zarr.open("a.zarr").__setitem__(150, 0),
        lambda: taut.save("a.zarr", X + 1),
    ],
)
def test_a_zarr_store_that_changes_gives_an_error(change):
    zarr.create_array("a.zarr", data=X, chunks=(64, 70))
    x = taut.open("a.zarr")
    change()
    with pytest.raises(taut.FormatError, match=r"a\.zarr changed while it was open"):
        x.sum().eval()


class Rows:
    """An array that calls a function when its second half is read."""

    shape, dtype = X.shape, X.dtype

    def __init__(self, half_way):
        self.half_way = half_way

    def __getitem__(self, key):
        if key[0].start >= 150:
            self.half_way()
        return X[key]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_ctrl_c_leaves_the_earlier_output(extension):
    taut.save(path := f"out.{extension}", np.arange(3))
    once = threading.Lock()
    rows = Rows(lambda: once.acquire(blocking=False) and os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        taut.save(path, taut.open(rows) + 1, memory=30_000)
    assert taut.load(path).tolist() == [0, 1, 2] and os.listdir() == [path]


KILLED = """
import os, sys, numpy as np, taut
class Rows:
    shape, dtype = (1000, 100), np.dtype(float)
    def __getitem__(self, key):
        if key[0].start > 500:
            os.kill(os.getpid(), 9)
        return np.ones(self.shape)[key]
taut.save(sys.argv[1], taut.open(Rows()), memory=200_000)
"""


@pytest.mark.parametrize("extension", ["npy", "zarr"])
def test_kill_9_leaves_the_earlier_output_and_nothing_that_looks_finished(extension):
    taut.save(path := f"out.{extension}", np.arange(3))
    assert subprocess.run([sys.executable, "-c", KILLED, path]).returncode == -9
    assert taut.load(path).tolist() == [0, 1, 2]
    [partial] = set(os.listdir()) - {path}
    assert partial.startswith(".") and partial.endswith(".partial")
    os.rename(partial, f"renamed.{extension}")
    with pytest.raises(taut.FormatError):
        taut.load(f"renamed.{extension}")


def test_a_full_disk_leaves_the_earlier_output(lazy, monkeypatch):
    def pwrite(descriptor, data, offset, write=os.pwrite):
        if offset > 40_000:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(descriptor, data[:1000], offset)

    np.save("out.npy", [1])
    monkeypatch.setattr(os, "pwrite", pwrite)
    with pytest.raises(OSError, match=r"No space left on device: 'out\.npy'"):
        taut.save("out.npy", lazy(X) + 1, memory=30_000)
    assert np.load("out.npy").tolist() == [1] and sorted(os.listdir()) == ["out.npy", "x0.npy"]


def test_reading_overlaps_with_writing(monkeypatch):
    read_on, write = threading.Event(), RawSink.write

    def slow_write(sink, region, values):
        if region[0].start < 150 <= region[0].stop:  # the last block of the first half waits for the second's reads
            assert read_on.wait(10)
        write(sink, region, values)

    monkeypatch.setattr(RawSink, "write", slow_write)
    with taut.set_threads(1):
        taut.save("out.npy", taut.open(Rows(read_on.set)) + 1, memory=60_000)
    assert np.array_equal(np.load("out.npy"), X + 1)


@pytest.mark.parametrize("nodata", [np.int16([-9999]), np.array(-9999), np.float32([-9999, 7]), (np.int16(-9999), 7)])
def test_nodata_may_be_an_array_as_attributes_are(lazy, nodata):
    np.testing.assert_array_equal(lazy(np.int16([1, -9999]), nodata=nodata), np.float32([1, np.nan]))


def test_large_nodata_values_are_not_rounded_beside_others(lazy):
    x = lazy(np.uint64([2**64 - 1, 2**64 - 2, 0]), dtype="float64", nodata=[2**64 - 1, 0.0])
    assert np.isnan(x).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: np.histogram(x, "auto"), "histogram"),
        (np.unique, "unique"),
        (lambda x: x.nonzero(), "nonzero"),
    ],
)
def test_what_only_numpy_computes_is_refused_by_name(function, name):
    x = taut.open(X)
    with taut.set_memory(30_000), pytest.raises(taut.ExpressionError, match=f"error in {name}: it needs all of"):
        function(x)
