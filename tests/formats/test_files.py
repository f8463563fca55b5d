import io
import json
import os
import pickle
import resource
import stat
import threading
import zipfile

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from formats.samples import NARROW_FLOATS, PLAIN, SHAPES, assert_same, quantized, random_bits

import taut
from taut.formats.atomic import replacing
from taut.formats.expectation import Expectation
from taut.formats.files import open_source

WRITABLE = ["npy", "npz", "safetensors", "json"]
ROOMY = WRITABLE[1:]


@pytest.mark.parametrize("dtype", PLAIN)
def test_the_official_libraries_agree_both_ways(tmp_path, dtype):
    arrays = {f"t{number}": random_bits(dtype, shape) for number, shape in enumerate(SHAPES)}
    for path, their_save, their_load in [
        (tmp_path / "a.npz", lambda path: np.savez(path, **arrays), lambda path: dict(np.load(path))),
        (tmp_path / "b.npz", lambda path: np.savez_compressed(path, **arrays), lambda path: dict(np.load(path))),
        (
            tmp_path / "a.safetensors",
            lambda path: safetensors.numpy.save_file(arrays, path),
            safetensors.numpy.load_file,
        ),
    ]:
        their_save(path)
        ours = taut.load(path)
        taut.save(path, arrays)
        theirs = their_load(path)
        assert ours.keys() == theirs.keys() == arrays.keys()
        for name, array in arrays.items():
            assert_same(ours[name], array)
            assert_same(theirs[name], array)
    for array in arrays.values():
        np.save(tmp_path / "theirs.npy", array)
        taut.save(tmp_path / "ours.npy", array)
        assert (tmp_path / "ours.npy").read_bytes() == (tmp_path / "theirs.npy").read_bytes()
        assert_same(taut.load(tmp_path / "theirs.npy"), array)


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_narrow_floats_go_only_where_they_have_a_name(tmp_path, dtype):
    array, path = random_bits(dtype, (3, 5)), tmp_path / "a.safetensors"
    spec = safetensors.TensorSpec(dtype=dtype, shape=array.shape, data_ptr=array.ctypes.data, data_len=array.nbytes)
    theirs = safetensors.serialize({"x": spec})
    taut.save(path, {"x": array})
    assert safetensors.deserialize(path.read_bytes()) == safetensors.deserialize(theirs)
    path.write_bytes(theirs)
    assert_same(taut.load(path)["x"], array)
    for name in ("a.npy", "a.npz"):
        with pytest.raises(taut.FormatError, match=f"no name for {dtype}: use .safetensors"):
            taut.save(tmp_path / name, array)
    assert os.listdir(tmp_path) == ["a.safetensors"]


def test_a_real_checkpoint(checkpoint, tmp_path):
    theirs, ours = safetensors.numpy.load_file(checkpoint), taut.load(checkpoint)
    taut.save(tmp_path / "copy.safetensors", ours)
    assert len(ours) == len(theirs) == 104
    with safetensors.safe_open(tmp_path / "copy.safetensors", "numpy") as copy:
        assert copy.metadata() == ours.metadata == {"format": "pt"}
        for name, array in theirs.items():
            assert np.array_equal(ours[name], array) and np.array_equal(copy.get_tensor(name), array)


@pytest.mark.parametrize("extension", WRITABLE)
def test_any_memory_layout_is_saved_in_order(tmp_path, extension):
    base, path = np.arange(24.0).reshape(4, 6), tmp_path / f"a.{extension.upper()}"
    field = np.zeros(3, "u1,f8")["f1"]
    for array in (base.T, base[::-1, ::2], base.astype(">f4"), np.broadcast_to(base[0], (2, 6)), field):
        taut.save(path, array)
        assert taut.load(path).tolist() == array.tolist()
    taut.save(path, taut.tensor(base) * 2)
    assert_same(taut.load(path), base * 2)


def test_strings_and_times_in_numpys_formats(tmp_path):
    arrays = {"text": np.array(["é", "ab"]), "days": np.array(["2020-02-29", "NaT"], "M8[D]")}
    taut.save(tmp_path / "a.npz", arrays)
    for loaded in (taut.load(tmp_path / "a.npz"), dict(np.load(tmp_path / "a.npz"))):
        assert [loaded[name].tolist() for name in arrays] == [array.tolist() for array in arrays.values()]


def test_npy_as_others_write_it(tmp_path):
    path, base = tmp_path / "a.npy", np.arange(6).reshape(2, 3)
    for array in (np.asfortranarray(base), base.astype(">i4"), np.array(["é", "ab"]), np.array([b"a", b"bc"])):
        for version in ((1, 0), (2, 0), (3, 0)):
            with open(path, "wb") as file:
                np.lib.format.write_array(file, array, version)
            assert taut.load(path).tolist() == array.tolist() and taut.load(path).dtype.isnative
    np.save(path, np.array([0, 255, 1], np.uint8).view(bool))
    assert np.asarray(taut.load(path)).view(np.uint8).tolist() == [0, 1, 1]


@pytest.mark.parametrize("extension", ROOMY)
@pytest.mark.parametrize("dtype", ["int8", "int4"])
def test_names_metadata_and_quantization_survive(tmp_path, extension, dtype):
    path, original = tmp_path / f"a.{extension}", quantized(dtype)
    taut.save(path, original)
    assert taut.load(path).equals(original) and taut.load(path).name == original.name
    several = taut.formats.Tensors({"z": original, "shape": taut.tensor([1.5]), "": taut.tensor(2)})
    several.metadata = {"format": "pt", "step": 3}
    taut.save(path, several)
    loaded = taut.load(path)
    assert [tensor.name for tensor in loaded.values()] == list(loaded) == ["z", "shape", ""]
    assert loaded["z"].equals(original) and loaded.metadata == several.metadata


@pytest.mark.parametrize("extension", ROOMY)
def test_what_was_saved_alone_loads_alone(tmp_path, extension):
    path = tmp_path / f"a.{extension}"
    for name in (None, "tensor"):
        taut.save(path, taut.tensor([1], name=name))
        assert taut.load(path).name == name
    for mapping in ({}, {"tensor": [1]}):
        taut.save(path, mapping)
        assert list(taut.load(path)) == list(mapping)


def test_codes_are_never_written_bare(tmp_path):
    with pytest.raises(taut.FormatError, match=r"'w/é' is quantized, and \.npy has no room"):
        taut.save(tmp_path / "a.npy", quantized())
    with pytest.raises(taut.FormatError, match="is quantized"):
        taut.save(tmp_path / "a.json", quantized(), dialect="tinychain")
    assert not os.listdir(tmp_path)


def test_safetensors_are_aligned(tmp_path):
    taut.save(tmp_path / "a.safetensors", {"byte": np.zeros(3, "u1"), "half": np.zeros(1, "f2"), "wide": np.zeros(1)})
    with open_source(tmp_path / "a.safetensors", Expectation("load", None, None)) as source:
        assert [entry.offset % entry.stored.itemsize for _, entry in source.members.values()] == [0, 0, 0]


def test_large_files_are_read_on_threads(tmp_path):
    array = np.arange(3_000_001, dtype=np.int32)
    taut.save(tmp_path / "a.npy", array)
    assert_same(taut.load(tmp_path / "a.npy"), array)


@pytest.mark.parametrize("extension", WRITABLE)
def test_expectations(tmp_path, extension):
    taut.save(path := tmp_path / f"a.{extension}", np.array([[0.5, np.nan]]))
    assert taut.load(path, schema=taut.Schema(("n", 2), "float64"), max_bytes=16).shape == (1, 2)
    with pytest.raises(taut.SchemaError, match="expected nx3 float64, but got 1x2 float64"):
        taut.load(path, schema=taut.Schema(("n", 3), "float64"))
    with pytest.raises(taut.NonFiniteError, match=r"index \(0, 1\)"):
        taut.load(path, schema=taut.Schema((1, 2), "float64", finite=True))
    with pytest.raises(taut.FormatError, match="16 bytes, past the limit of 15"):
        taut.load(path, max_bytes=15)


def test_expectations_by_name_share_their_axes(tmp_path):
    taut.save(path := tmp_path / "a.safetensors", {"x": np.zeros(2), "y": np.zeros(3)})
    row = taut.Schema(("n",), "float64")
    assert list(taut.load(path, schema={"x": row})) == ["x", "y"]
    with pytest.raises(taut.SchemaError, match=r"tensor 'y'.*where n is 2"):
        taut.load(path, schema={"x": row, "y": row})
    with pytest.raises(taut.SchemaError, match="expected a tensor 'z'"):
        taut.load(path, schema={"z": row})


def npy_bytes(header, data=b""):
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode() + data


def npy_header(shape, descr="<f4"):
    return repr({"descr": descr, "fortran_order": False, "shape": shape})


def safetensors_bytes(data=b"", **tensors):
    text = json.dumps(tensors).encode()
    return len(text).to_bytes(8, "little") + text + data


def f32(shape, *offsets):
    return {"dtype": "F32", "shape": shape, "data_offsets": offsets}


def zipped(members, claimed_size=None):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
            archive.getinfo(name).file_size = claimed_size or len(data)
    return buffer.getvalue()


PICKLED = npy_bytes(npy_header((1,), "|O"), pickle.dumps([1]))
BAD_FILES = [
    ("npy", b"", "the file is empty"),
    ("npy", b"1,2,3\n4,5,6\n", "not a .npy file"),
    ("npy", npy_bytes(npy_header((2,)))[:30], "cut short inside its header"),
    ("npy", npy_bytes(npy_header((2,)), bytes(7)), "cut short"),
    ("npy", npy_bytes(npy_header((2,)), bytes(9)), "1 more bytes"),
    ("npy", npy_bytes(npy_header((2**50,))), "cut short"),
    ("npy", npy_bytes(npy_header((-1,))), "negative length"),
    ("npy", npy_bytes(npy_header((0, 2**61))), "too large"),
    ("npy", npy_bytes("(" * 5000), "header is corrupt"),
    ("npy", npy_bytes(npy_header((1,), [("a", "<f4")]), bytes(4)), "not numbers, strings or times"),
    ("npy", PICKLED, "never unpickles"),
    ("npz", zipped({"x.npy": PICKLED}), "'x.npy'.*never unpickles"),
    ("npz", zipped({"x.npy": npy_bytes(npy_header((2**40,)))}, 2**42), "stored cannot hold"),
    ("npz", b"PK\x03\x04 and no more", "archive is corrupt"),
    ("safetensors", b"version https://git-lfs", "Git LFS pointer"),
    ("safetensors", b"\xff" * 20, "header length past"),
    ("safetensors", safetensors_bytes(x=f32([2], 0, 8))[:20], "cut short"),
    ("safetensors", safetensors_bytes(x=f32([2**40], 0, 2**42)), "cut short"),
    ("safetensors", safetensors_bytes(bytes(4), x=f32([2], 0, 4)), "tensor 'x': 2 float32 takes 8 bytes"),
    ("safetensors", safetensors_bytes(bytes(4), x=f32([1], 0, 4), y=f32([1], 0, 4)), "'y' starts at offset 0"),
    ("safetensors", safetensors_bytes(bytes(8), x=f32([1], 4, 8)), "'x' starts at offset 4"),
    ("safetensors", safetensors_bytes(x=f32([1.0], 0, 4)), "axis 0 of the shape is 1.0"),
    ("safetensors", safetensors_bytes(x=f32([1], 0, 4) | {"dtype": "F7"}), 'dtype "F7"'),
    (
        "safetensors",
        safetensors_bytes(
            b"\x70",
            __metadata__={"__taut__": '{"tensors":{"x":{"packed":"int4"}}}'},
            x={"dtype": "I8", "shape": [1], "data_offsets": [0, 1]},
        ),
        "holds 112, which is not int4",
    ),
    ("csv", b"1,2", "must end in one of .npy"),
]


@pytest.mark.parametrize(("extension", "data", "message"), BAD_FILES, ids=[case[2] for case in BAD_FILES])
def test_bad_files(tmp_path, extension, data, message):
    (path := tmp_path / f"bad.{extension}").write_bytes(data)
    with pytest.raises(taut.FormatError, match=f"^error in load: {path}: .*{message}"):
        taut.load(path)


def test_a_zipped_folder_of_arrays(tmp_path):
    members = {"d/": b"", "d/x.npy": npy_bytes(npy_header(()), bytes(4)), "__MACOSX/d/._x.npy": b"junk"}
    (tmp_path / "a.npz").write_bytes(zipped(members))
    assert list(taut.load(tmp_path / "a.npz")) == ["d/x"]


def test_a_file_that_changes_while_open(tmp_path):
    taut.save(path := tmp_path / "a.npy", np.arange(4.0))
    with open_source(path, Expectation("load", None, None)) as source:
        taut.save(path, np.zeros(4))
        assert source.arrays(["tensor"])[0].tolist() == [0, 1, 2, 3]
    for change in (lambda: np.save(path, np.ones(4)), lambda: os.truncate(path, 130)):
        os.utime(path, (0, 0))
        with open_source(path, Expectation("load", None, None)) as source:
            change()
            with pytest.raises(taut.FormatError, match="changed while it was open"):
                source.arrays(["tensor"])


def test_an_interrupted_save_loses_nothing(tmp_path):
    (path := tmp_path / "a.npy").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old" and os.listdir(tmp_path) == ["a.npy"]


@pytest.mark.parametrize("extension", WRITABLE)
def test_a_full_disk_loses_nothing(tmp_path, extension):
    (path := tmp_path / f"a.{extension}").write_bytes(b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, limits[1]))
    try:
        with pytest.raises(OSError, match=f"File too large: '{path}'"):
            taut.save(path, np.ones(100_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == b"old" and os.listdir(tmp_path) == [path.name]


def test_a_save_keeps_permissions_and_links(tmp_path):
    real, link = tmp_path / ("n" * 250 + ".npy"), tmp_path / "link.npy"
    taut.save(real, [1])
    real.chmod(0o640)
    link.symlink_to(real.name)
    taut.save(link, [2])
    assert link.is_symlink() and taut.load(real).tolist() == [2] and stat.S_IMODE(real.stat().st_mode) == 0o640


def test_a_save_writes_through_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.json")
    writer = threading.Thread(target=taut.save, args=(pipe, [1, 2]))
    writer.start()
    assert taut.from_json(pipe.read_bytes()).tolist() == [1, 2] and pipe.is_fifo()
    writer.join()


def test_a_missing_folder_is_reported_under_the_users_path(tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        taut.save(tmp_path / "nowhere" / "a.npy", [1])
    assert caught.value.filename == str(tmp_path / "nowhere" / "a.npy")
