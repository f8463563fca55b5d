"""Few descriptors, Windows' calls, and missing libraries."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import click
import h5py
import numpy as np
import pytest

import taut
from taut.cli import main
from taut.formats import handles

X = np.arange(21_000.0).reshape(300, 70)
UNIX_ONLY = "O_NONBLOCK pread preadv pwrite pwritev chown fchown fchmod posix_fallocate sysconf register_at_fork getuid"


def save_hdf5(path, values):
    with h5py.File(path, "w") as file:
        file["x"] = values


@pytest.mark.parametrize(
    ("extension", "save"),
    [
        ("safetensors", lambda path, x: taut.save(path, {"x": x})),
        ("npz", lambda path, x: np.savez(path, x=x)),
        ("h5", save_hdf5),
    ],
)
def test_more_files_than_descriptors(extension, save):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    count = len(os.listdir("/dev/fd")) * 2 + 80
    for number in range(count):
        save(f"{number}.{extension}", np.full(3, number))
    resource.setrlimit(resource.RLIMIT_NOFILE, (count - 10, limits[1]))
    try:
        parts = [taut.open(f"{number}.{extension}")["x"] for number in range(count)]
        assert np.stack(parts).tolist() == [[number] * 3 for number in range(count)]
        save(f"0.{extension}", np.zeros(4))
        with pytest.raises(taut.FormatError, match="changed while it was open"):
            parts[0].sum().eval()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("extension", ["npy", "npz", "safetensors", "json", "zarr"])
def test_with_only_the_calls_that_windows_has(extension, monkeypatch):
    def replace(source, target, replace=os.replace):
        if any(os.path.samefile(handle.absolute_path, path) for handle in handles._handles() if handle.path == target):
            raise PermissionError("the file is open")
        replace(source, target)

    for name in UNIX_ONLY.split():
        monkeypatch.delattr(os, name, raising=False)
    monkeypatch.setattr(os, "replace", replace)
    taut.save(path := f"windows.{extension}", X)
    taut.save(path, taut.open(path)[::-1] + 1, memory=600_000 if extension == "zarr" else 100_000)
    assert np.array_equal(taut.load(path), X[::-1] + 1) and os.listdir() == [path]


def test_a_formula_is_not_taken_for_a_pattern_of_files(monkeypatch, capsys):
    np.save("x.npy", 3)
    Path("x_2").touch()
    monkeypatch.setattr(sys, "argv", ["taut", "eval", "x*2", "x=x.npy"])
    monkeypatch.setattr(click.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    main(standalone_mode=False)
    assert capsys.readouterr().out == "6\n"


def test_binary_formats_need_no_json_library():
    script = """
import sys
sys.modules["orjson"] = None
import taut, taut.cli.convert, taut.cli.diff, taut.cli.eval, taut.cli.inspect
for name in ("a.npy", "a.npz", "a.safetensors"):
    taut.save(name, taut.tensor([1], metadata={"k": 1}))
    assert taut.load(name).tolist() == [1]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
