"""Standardising a .npy file into another, as whole processes: taut beside Dask, NumPy and a plain copy.

Usage: python benchmarks/outofcore.py [GIGABYTES] [COLUMNS]. The files go in the temporary folder.
"""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np

FORMULA = "tanh((x - mean(x, axis=0)) / std(x, axis=0))"
NUMPY = """
import numpy as np
x = np.load("in.npy")
np.save("out.npy", np.tanh((x - x.mean(axis=0)) / x.std(axis=0)))
"""
DASK = """
import dask.array as da, numpy as np
source = np.load("in.npy", mmap_mode="r")
class Mapped:  # from_array would copy the map itself into memory
    shape, dtype, ndim, __getitem__ = source.shape, source.dtype, source.ndim, source.__getitem__
x = da.from_array(Mapped(), chunks=("auto", -1), name=False)
out = np.lib.format.open_memmap("out.npy", "w+", source.dtype, source.shape)
da.store(da.tanh((x - x.mean(axis=0)) / x.std(axis=0)), out, lock=False)
"""
COMMANDS = {
    "taut": [sys.executable, "-m", "taut", "eval", FORMULA, "x=in.npy", "-o", "out.npy"],
    "Dask": [sys.executable, "-c", DASK],
    "NumPy": [sys.executable, "-c", NUMPY],
    "cp": ["cp", "--reflink=never", "in.npy", "out.npy"],
}
REPEATS = 3


def write_input(gigabytes, columns):
    rng, rows = np.random.default_rng(0), int(gigabytes * 1e9 / 4 / columns)
    step = max(2**20 // columns, 1)
    with open("in.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (rows, columns)})
        for start in range(0, rows, step):
            rng.random((min(step, rows - start), columns), np.float32).tofile(file)
    os.sync()


def run_once(command):
    """Seconds, and the peak resident megabytes."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    seconds = time.perf_counter() - start
    assert status == 0, command
    os.unlink("out.npy")
    return seconds, usage.ru_maxrss * 1024 / 1e6


def best_of(names):
    runs = [{name: run_once(COMMANDS[name]) for name in names} for _ in range(REPEATS)]
    return {name: (min(run[name][0] for run in runs), max(run[name][1] for run in runs)) for name in names}


def main(gigabytes=2.0, columns=1000):
    write_input(gigabytes, int(columns))
    found = best_of(COMMANDS)
    for name, (seconds, megabytes) in found.items():
        lead = "" if name == "taut" else f"{seconds / found['taut'][0]:6.2f}x taut's time"
        print(f"{name:<6} {gigabytes:5.1f} GB {seconds:6.2f} s {megabytes:7.0f} MB resident {lead}", flush=True)
    print("The goal is 2x Dask, in under 400 MB. Over a tenfold range of sizes:")
    for size in (gigabytes / 4, gigabytes, gigabytes * 2.5):
        write_input(size, int(columns))
        seconds, megabytes = best_of(["taut"])["taut"]
        print(
            f"taut   {size:5.1f} GB {seconds:6.2f} s {megabytes:7.0f} MB resident {seconds / size:6.2f} s/GB",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        # Every process gets cached bytecode after its first run, as installed packages have.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = folder
        main(*map(float, sys.argv[1:]))
