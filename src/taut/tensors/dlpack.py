"""DLPack export. PyTorch ignores the read-only flag, so memory is shared only where a write is harmless."""

from typing import Any

from taut import capsules
from taut.dtypes import Array, name_of
from taut.execution.arrays import copied
from taut.runtime.devices import CPU, device_of, on_host


def device_code(device: str) -> tuple[int, int]:
    return (capsules.CPU_TYPE, 0) if device == CPU else (capsules.CUDA_TYPE, int(device.partition(":")[2]))


def export(array: Array, lender: Array | None, copy: bool | None, **options: Any) -> Any:
    """A capsule for a tensor's array. `lender` is the same memory as its owner has it, if it is borrowed."""
    if device_of(array) != CPU:
        return _export_from_gpu(array, lender is not None, copy, **options)
    # PyTorch aborts on negative strides, and DLPack has no byte order.
    portable = array.dtype.isnative and array.flags.aligned and min(array.strides, default=0) >= 0
    if lender is not None and lender.flags.writeable and portable and not copy:
        return _capsule(lender, options)
    if copy is not False:
        return capsules.mark_copied(_capsule(array.astype(array.dtype.newbyteorder("="), order="C"), options))
    if not portable:
        raise BufferError("error in __dlpack__: the values are reversed, unaligned or byte-swapped, and need a copy")
    return _capsule(array, options)


def _capsule(array: Array, options: dict[str, Any]) -> Any:
    if (code := capsules.NARROW_CODES.get(name_of(array.dtype))) is None:
        return array.__dlpack__(**options)
    capsule = array.view(f"u{array.itemsize}").__dlpack__(**options)
    capsules.description(capsule).code = code
    return capsule


def _export_from_gpu(array: Any, is_borrowed: bool, copy: bool | None, dl_device: Any, **options: Any) -> Any:
    from taut.runtime.cuda.exchange import lend

    if dl_device is not None and tuple(dl_device) != device_code(device_of(array)):
        if copy is False or tuple(dl_device) != device_code(CPU):
            raise BufferError(f"error in __dlpack__: the values are on {device_of(array)}; move them with .to() first")
        return export(on_host(array), None, True, max_version=options["max_version"])
    portable = min(array.strides, default=0) >= 0
    if copy is False and not portable:
        raise BufferError("error in __dlpack__: the values are reversed, and need a copy")
    shares = copy is False or (is_borrowed and portable and not copy)
    return lend(array, **options) if shares else capsules.mark_copied(lend(copied(array), **options))
