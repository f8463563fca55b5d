"""`taut inspect` on one checkpoint in each format, and calibration's statistics beside NumPy's, as whole processes.

Usage: python benchmarks/checkpoints.py [GIGABYTES]. The files go in the temporary folder.
"""

import os
import subprocess
import sys
import tempfile
import time

WRITE = """
import sys, gguf, h5py, numpy as np, torch, taut
rng = np.random.default_rng(0)
x = rng.standard_normal((int(float(sys.argv[1]) * 1e9 / 4 / 1024), 1024), np.float32)
layers = {f"layer.{n}": part for n, part in enumerate(np.array_split(x, 8))}
np.save("x.npy", x)
taut.save("a.safetensors", layers)
torch.save({name: torch.from_numpy(part) for name, part in layers.items()}, "a.pt")
with h5py.File("a.h5", "w") as file:
    file.update(layers)
writer, kind = gguf.GGUFWriter("a.gguf", "llama"), gguf.GGMLQuantizationType.Q8_0
writer.add_token_list([f"token {n}" for n in range(150_000)])
for name, part in layers.items():
    writer.add_tensor(name, gguf.quantize(part, kind), raw_dtype=kind)
writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
"""
STATISTICS = ["np.percentile(x, 99.9)", "np.histogram(x, 2048)[0]", "np.cov(x[:, :64].T)", "x[x > 1].mean()"]


def run(*arguments):
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0, arguments
    return f"{time.perf_counter() - start:6.2f} s {usage.ru_maxrss * 1024 / 1e6:5.0f} MB resident"


def main(gigabytes="1"):
    run("-c", WRITE, gigabytes)
    for extension in ("safetensors", "pt", "h5", "gguf"):
        print(f"inspect a.{extension:<18} {run('-m', 'taut', 'inspect', f'a.{extension}')}", flush=True)
    for formula in STATISTICS:
        ours = run("-c", f"import numpy as np, taut; x = taut.open('x.npy'); np.asarray({formula})")
        theirs = run("-c", f"import numpy as np; x = np.load('x.npy'); {formula}")
        print(f"{formula:<28} {ours}; NumPy {theirs}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(*sys.argv[1:])
