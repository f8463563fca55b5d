"""Without a GPU: what users are told, and all that surrounds the kernels."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from running import run_script

import taut
from taut.runtime.cuda import driver

WAYS = {
    "tensor": lambda device: taut.tensor([1.0], device=device),
    "to": lambda device: taut.tensor([1.0]).to(device),
    "on": lambda device: taut.of("float32").on(device),
}


@pytest.fixture
def install_driver(monkeypatch):
    def install(version=13000, status=None, gpus=0):
        api = SimpleNamespace(
            cuDriverGetVersion=version if callable(version) else lambda: (0, version),
            cuInit=lambda flags: (status and SimpleNamespace(name=status),),
            cuDeviceGetCount=lambda: (0, gpus),
        )
        monkeypatch.setattr(driver, "import_extra", lambda module, extra: api)
        monkeypatch.setattr(driver, "load", driver.load.__wrapped__)

    return install


def missing_library():
    raise RuntimeError("libcuda.so.1 was not found")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("state", "advice"),
    [
        ({"version": missing_library}, "driver was not found: install it"),
        ({"version": 12040}, r"for CUDA 12\.4, but 13\.0 is needed: update it"),
        ({"status": "CUDA_ERROR_NO_DEVICE"}, "no GPU is visible: check nvidia-smi"),
    ],
)
def test_a_missing_gpu_is_explained(install_driver, way, state, advice):
    install_driver(**state)
    assert taut.devices() == ["cpu"]
    with pytest.raises(taut.DeviceError, match=f"error in {way}: there is no device 'cuda', because .*{advice}"):
        WAYS[way]("cuda")


@pytest.mark.parametrize("device", ["cuda:2", "cuda:-1", "gpu", "cuda:0 ", 0])
def test_an_unknown_device_lists_those_there_are(install_driver, device):
    install_driver(gpus=2)
    with pytest.raises(taut.DeviceError, match=r"the devices are: cpu, cuda:0, cuda:1$"):
        taut.tensor(np.ones(2), device=device)


def test_the_cpu_needs_no_cuda_package_and_the_gpu_names_the_extra():
    printed = run_script("""
        import sys
        sys.modules["cuda"] = None
        assert (taut.tensor([1.0]).to("cpu") + 1).device == "cpu" and taut.devices() == ["cpu"]
        try:
            taut.tensor([1.0], device="cuda")
        except taut.DeviceError as error:
            print(error)
    """)
    assert 'pip install ".[cuda]"' in printed


def test_the_gpus_tests_pass_on_a_simulated_one():
    """All but those that need the hardware, or its speed."""
    tests = [str(Path(__file__).with_name(f"test_{name}.py")) for name in ("tensors", "kernels", "cupy", "loops")]
    chosen = "not (hardware or threads or 1000) and (not test_kernels.py or to_the_bit)"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "simulated_gpu", "-k", chosen, *tests]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TAUT_TEST_SEEDS": "2:6"})
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout
