"""Inert stand-ins for the objects that training scripts save beside their weights.

PyTorch's unpickler is given these in place of the real classes, so that a file can neither run code nor forge a dtype.
"""

import pickle
import re
from datetime import date, datetime
from functools import partial
from typing import Any, NoReturn

import numpy as np

from taut.dtypes import Array, DType
from taut.errors import FormatError

_NUMERIC = re.compile(r"[biufc]\d{1,2}")


class _Namespace(dict[str, Any]):
    __setstate__ = dict.update


class _Dtype:
    def __init__(self, name: Any, *_: Any) -> None:
        self.name = str(name)
        self.order: Any = "="

    def __setstate__(self, state: Any) -> None:
        self.order = state[1]

    def __str__(self) -> str:
        return self.name

    @property
    def numeric(self) -> DType | None:
        return np.dtype(self.name).newbyteorder(self.order) if _NUMERIC.fullmatch(self.name) else None


class PickledArray:
    def __init__(self, *_: Any) -> None:
        self._state: Any = None

    def __setstate__(self, state: Any) -> None:
        self._state = state

    def values(self) -> Array:
        try:
            _, shape, dtype, is_fortran, stored = self._state
            if dtype.numeric is None:
                raise ValueError(f"its dtype is {dtype}")
            array = np.frombuffer(stored, dtype.numeric).reshape(shape, order="F" if is_fortran else "C")
        except (TypeError, ValueError, AttributeError) as error:
            raise FormatError(f"it is a NumPy array, but not a plain one of numbers: {error}") from None
        return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)


def _scalar(dtype: _Dtype, stored: bytes) -> Any:
    if dtype.name.startswith("U"):
        return stored.decode("utf-32-be" if dtype.order == ">" else "utf-32-le")
    return stored if dtype.numeric is None else np.frombuffer(stored, dtype.numeric)[0]


def _path(*parts: str) -> str:
    return "/".join(parts).replace("//", "/", 1)


def _plain_dict(*_: Any) -> dict[Any, Any]:
    """The pickle then sets its items, which PyTorch allows for a real dict only."""
    return {}


def _factory(*_: Any) -> NoReturn:
    """A defaultdict names the type of its missing values, and nothing may call it."""
    raise pickle.UnpicklingError


def _plain_list(items: Any = (), *_: Any) -> list[Any]:
    return list(items) if isinstance(items, (list, tuple)) else []


class _Text:
    def __new__(cls, text: Any) -> Any:
        return str(text)


def _moment(kind: Any, state: bytes) -> str:
    return str(kind(state).isoformat())


_NUMPY = ("numpy.core.multiarray", "numpy._core.multiarray")  # before NumPy 2, and since
_PATHS = ("pathlib", "pathlib._local")
STAND_INS: list[tuple[Any, str]] = [
    (_Namespace, "argparse.Namespace"),
    (_plain_dict, "collections.defaultdict"),
    *((_factory, f"builtins.{kind}") for kind in ("list", "dict", "int", "float")),
    (_plain_list, "collections.deque"),
    (_Text, "torch.torch_version.TorchVersion"),
    *((partial(_moment, kind), f"datetime.{kind.__name__}") for kind in (date, datetime)),
    (_Dtype, "numpy.dtype"),
    (PickledArray, "numpy.ndarray"),
    *((PickledArray, f"{module}._reconstruct") for module in _NUMPY),
    *((_scalar, f"{module}.scalar") for module in _NUMPY),
    *((_path, f"{module}.{kind}") for module in _PATHS for kind in ("PosixPath", "WindowsPath")),
]
