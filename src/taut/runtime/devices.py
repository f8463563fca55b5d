"""The devices that can hold values, and the moves between them."""

import re
from typing import Any

import numpy as np

from taut.capsules import CUDA_TYPE
from taut.errors import DeviceError
from taut.runtime.cuda import driver
from taut.runtime.cuda.arrays import DeviceArray, upload

CPU = "cpu"


def devices() -> list[str]:
    """The names of the devices that are there: "cpu", and then "cuda:0" and so on for each NVIDIA GPU."""
    try:
        return [CPU, *(f"cuda:{ordinal}" for ordinal in range(driver.count()))]
    except DeviceError:
        return [CPU]


def find_device(device: Any, operation: str) -> str:
    """The canonical name of a device that exists. "cuda" is "cuda:0"."""
    if device is None or (name := str(device).lower()) in (CPU, "cpu:0"):
        return CPU
    match = re.fullmatch(r"cuda(?::([0-9]{1,9}))?", name)
    try:
        if match and (ordinal := int(match[1] or 0)) < driver.count():
            return f"cuda:{ordinal}"
    except DeviceError as error:
        raise DeviceError(f"error in {operation}: there is no device {name!r}, because {error}") from error
    raise DeviceError(f"error in {operation}: there is no device {name!r}; the devices are: {', '.join(devices())}")


def any_gpu_is_in_use() -> bool:
    return bool(driver.opened)


def device_of(array: Any) -> str:
    return array.form.device.name if type(array) is DeviceArray else CPU


def on_host(value: Any) -> Any:
    """A copy of an array that is on a GPU, and any other value as it is."""
    return value.download() if type(value) is DeviceArray else value


def moved(array: Any, device: str) -> Any:
    """The array itself if it is on the device of this canonical name, and otherwise a copy there."""
    if device_of(array) == device:
        return array
    return on_host(array) if device == CPU else upload(on_host(array), driver.device(int(device.partition(":")[2])))


def is_view_of(reshaped: Any, array: Any) -> bool:
    if type(array) is DeviceArray:
        return bool(reshaped.address == array.address)
    return np.may_share_memory(reshaped, array)


def is_on_gpu(source: Any) -> bool:
    """Whether this is an array, of any library, that is on a GPU."""
    exports = hasattr(type(source), "__dlpack_device__")
    return exports and bool(source.__dlpack_device__()[0] == CUDA_TYPE)


def borrowed_from_gpu(source: Any, operation: str) -> Any:
    """The memory of another library's array, or None if that is not on a GPU."""
    if type(source) is np.ndarray or not is_on_gpu(source):
        return None
    from taut.runtime.cuda.exchange import borrow

    return borrow(source, operation)
