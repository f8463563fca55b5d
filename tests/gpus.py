"""What the GPU's tests share."""

import copy
import sys
from collections import Counter

import numpy as np
import pytest

import taut
from taut.planner import gpu

needs_a_gpu = pytest.mark.skipif("cuda:0" not in taut.devices(), reason="there is no GPU")

# Limits under which small arrays get the schedules of large ones.
SCALES = {
    "real": {},
    "large": {"_SMALL": 16, "_BUSY": 2048, "_BLOCK": 64},
    "huge": {"_SMALL": 64, "_BUSY": 256, "_BLOCK": 64, "_NARROW_LIMIT": 0},
}


def scale_down(monkeypatch, scale):
    for name, value in SCALES[scale].items():
        monkeypatch.setattr(gpu, name, value)


def on_gpu(values, *args, **options):
    return taut.tensor(values, *args, **options, device="cuda")


def fetched(result):
    """The values of a result, which must be on the GPU."""
    assert result.device == "cuda:0"
    return result.to("cpu").__array__()


def in_cupy(value, bases=None):
    """With CuPy's arrays in place of NumPy's. They keep their layouts, and share memory where those do."""
    import cupy

    bases = {} if bases is None else bases
    if type(value) in (tuple, list):
        return type(value)(in_cupy(item, bases) for item in value)
    if type(value) is dict:
        return {key: in_cupy(item, bases) for key, item in value.items()}
    if type(value) is not np.ndarray:
        return value
    base = value if value.base is None else value.base
    if id(value) not in bases:
        if ("memory", id(base)) not in bases:
            bases["memory", id(base)] = cupy.asarray(base.ravel("K")).data
        start = bases["memory", id(base)] + (value.ctypes.data - base.ctypes.data) * bool(value.size)
        bases[id(value)] = cupy.ndarray(value.shape, value.dtype, start, value.strides)
    return bases[id(value)]


def assert_numpys(got, want, rtol=1e-6):
    """Where NumPy has an array there must be one of CuPy's, and where it has a scalar there may be."""
    import cupy

    if isinstance(want, (tuple, list, dict)):
        assert type(got) is type(want) and len(got) == len(want)
        for key in want if isinstance(want, dict) else range(len(want)):
            assert_numpys(got[key], want[key], rtol)
    elif isinstance(want, (np.ndarray, np.generic, float)):
        assert type(got) is cupy.ndarray or (type(got) is type(want) and type(want) is not np.ndarray)
        np.testing.assert_allclose(cupy.asnumpy(got), np.asarray(want), rtol=rtol, atol=rtol, strict=True)
    else:
        assert (type(got), got) == (type(want), want)


def queued(call, *args):
    """How often a call launches, downloads, waits and so on. Only the simulated driver keeps such a log."""
    if (simulated := sys.modules.get("simulated_gpu")) is None:
        pytest.skip("the driver is not simulated")
    simulated.DRIVER.log.clear()
    call(*args)
    return Counter(name for name, _ in simulated.DRIVER.log)


def agrees(function, *args, mode="replay", rtol=1e-6):
    """Fused on CuPy's arrays, it gives and writes what it does undecorated on NumPy's. Returns the fused function."""
    fused = taut.fuse(function)
    explanation = taut.explain(fused, *in_cupy(args))
    assert explanation.mode == mode, explanation
    for _ in range(2):
        ours, theirs = in_cupy(args), copy.deepcopy(args)
        assert_numpys((fused(*ours), ours), (function(*theirs), theirs), rtol)
    return fused
