"""What this namespace supports."""

from typing import Any

import numpy as np

from taut.dtypes import DType
from taut.runtime.devices import CPU, devices, find_device


class Info:
    """The object that `__array_namespace_info__()` gives."""

    def capabilities(self) -> dict[str, Any]:
        """Shapes that depend on data are supported by evaluating the operands at once."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return CPU

    def devices(self) -> tuple[str, ...]:
        return tuple(devices())

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        find_device(device, "default_dtypes")
        return _by_name(np.__array_namespace_info__().default_dtypes())

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        find_device(device, "dtypes")
        return _by_name(np.__array_namespace_info__().dtypes(kind=kind))


def _by_name(dtypes: Any) -> dict[str, DType]:
    return {name: np.dtype(dtype) for name, dtype in dtypes.items()}
