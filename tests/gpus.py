"""What the GPU's tests share."""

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
