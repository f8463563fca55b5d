"""JSON, .npy and safetensors beside the bare libraries, and `taut inspect` beside the same statistics in NumPy."""

import contextlib
import io
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import orjson
import safetensors.numpy
from huggingface_hub import hf_hub_download
from timing import report, seconds_per_call

import taut
from taut.cli import main as command
from taut.formats import to_json

RNG = np.random.default_rng(0)
NUMPY_INSPECT = """
import sys, numpy as np, safetensors.numpy
for name, x in safetensors.numpy.load_file(sys.argv[1]).items():
    print(name, x.shape, x.dtype, x.nbytes, x.min(), x.max(), x.mean(), x.std(), np.isnan(x).sum(), np.isinf(x).sum())
"""


def race(name, ours, theirs, goal):
    report(name, seconds_per_call(ours), seconds_per_call(theirs), goal)


def json_pair(name, array):
    tensor = taut.tensor(array)
    record, text = {"shape": {"dims": array.shape}, "values": array}, to_json(tensor).encode()

    def bare_read():
        document = orjson.loads(text)
        return np.array(document["values"], array.dtype).reshape(document["shape"]["dims"])

    race(f"to_json {name}", tensor.to_json, lambda: orjson.dumps(record, option=orjson.OPT_SERIALIZE_NUMPY), 0.8)
    race(f"from_json {name}", lambda: taut.from_json(text), bare_read, 1)


def nested_pair(name, array):
    text = json.dumps(array.tolist()).encode()
    race(f"from_json nested {name}", lambda: taut.from_json(text), lambda: np.array(orjson.loads(text)), 1)


def json_texts():
    for size in (16, 1000, 30_000, 1_000_000):
        json_pair(f"{size} float32", RNG.standard_normal(size, np.float32))
    json_pair("1000000 float32, half zeros", RNG.standard_normal(1_000_000, np.float32).clip(0))
    json_pair("1000000 float64", RNG.standard_normal(1_000_000))
    json_pair("1000000 uint8", RNG.integers(0, 256, 1_000_000, np.uint8))
    nested_pair("1000x1000 floats", RNG.standard_normal((1000, 1000)))
    nested_pair("224x224x3 integers", RNG.integers(0, 256, (224, 224, 3)))


def binary_pair(folder, size):
    array = RNG.standard_normal(size, np.float32)
    npy, packed, named = folder / "a.npy", folder / "a.safetensors", {"x": array}
    race(f"save .npy {size}", lambda: taut.save(npy, array), lambda: np.save(npy, array), 1)
    race(f"load .npy {size}", lambda: taut.load(npy), lambda: np.load(npy), 1)
    safetensors_pair(packed, named, size)


def safetensors_pair(path, arrays, label):
    theirs = safetensors.numpy
    race(f"save .safetensors {label}", lambda: taut.save(path, arrays), lambda: theirs.save_file(arrays, path), 1)
    race(f"load .safetensors {label}", lambda: taut.load(path), lambda: theirs.load_file(path), 1)


def process_seconds(*arguments):
    def once():
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start

    return min(once() for _ in range(3))


def inspection(checkpoint):
    def ours():
        with contextlib.redirect_stdout(io.StringIO()):
            command(["inspect", checkpoint], standalone_mode=False)

    def theirs():
        return [
            (x.min(), x.max(), x.mean(), x.std(), np.isnan(x).sum(), np.isinf(x).sum())
            for x in safetensors.numpy.load_file(checkpoint).values()
        ]

    race("inspect MiniLM, in a warm process", ours, theirs, 3)
    whole = process_seconds("-m", "taut", "inspect", checkpoint), process_seconds("-c", NUMPY_INSPECT, checkpoint)
    report("inspect MiniLM, as a whole process", *whole)


def main(topics):
    checkpoint = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    if "json" in topics:
        json_texts()
    if "binary" in topics:
        with tempfile.TemporaryDirectory() as folder:
            for size in (16, 100_000, 20_000_000):
                binary_pair(Path(folder), size)
            safetensors_pair(Path(folder, "b.safetensors"), safetensors.numpy.load_file(checkpoint), "MiniLM")
    if "inspect" in topics:
        inspection(checkpoint)


if __name__ == "__main__":
    main(sys.argv[1:] or ["json", "binary", "inspect"])
