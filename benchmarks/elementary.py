"""Each elementary function and integer division alone, on one core and in cache, beside NumPy and jax.jit."""

import os
import sys

import jax
import numpy as np
from timing import report, seconds_per_call

import taut

LENGTH = 50_000
UNARY = "exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh cbrt"
BINARY = "power arctan2 hypot logaddexp remainder floor_divide"


def race(label, name, *operands):
    function = getattr(np, name)
    fused = taut.fuse((lambda x: function(x)) if len(operands) == 1 else (lambda x, y: function(x, y)))
    jitted, on_device = jax.jit(getattr(jax.numpy, name)), jax.device_put(operands)
    peers = {
        "NumPy": seconds_per_call(function, *operands),
        "JAX": seconds_per_call(lambda: jitted(*on_device).block_until_ready()),
    }
    fastest = min(peers, key=peers.get)
    report(f"{label} ({fastest})", seconds_per_call(fused, *operands), peers[fastest], goal=2)


def main(names):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before JAX and taut start their threads
    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(0)
    for name in names:
        for dtype in ("float32", "float64"):
            race(f"{name} {dtype}", name, *rng.uniform(0.01, 0.99, (getattr(np, name).nin, LENGTH)).astype(dtype))
        for dtype in ("uint8", "int32", "int64") if name in ("remainder", "floor_divide") else ():
            x, y = rng.integers(1, 200, (2, LENGTH), dtype)
            race(f"{name} {dtype}", name, x, y)
            race(f"{name} {dtype} by a scalar", name, x, y.dtype.type(7))


if __name__ == "__main__":
    main(sys.argv[1:] or f"{UNARY} {BINARY}".split())
