"""The Python array API standard over `taut.Expr`. `taut.exp`, `taut.sum` and the like are these functions."""

# ruff: noqa: F403
from typing import TYPE_CHECKING

from taut.array_api import _creation, _elementwise, _manipulation, _ordering, _products, _statistics, _types
from taut.array_api import fft as fft
from taut.array_api import linalg as linalg
from taut.array_api._creation import *
from taut.array_api._elementwise import *
from taut.array_api._inspection import Info
from taut.array_api._manipulation import *
from taut.array_api._ordering import *
from taut.array_api._products import *
from taut.array_api._statistics import *
from taut.array_api._types import *

__array_api_version__ = "2025.12"
__array_namespace_info__ = Info

if not TYPE_CHECKING:  # mypy cannot read a computed list, and finds the same names without one
    _PARTS = (_creation, _elementwise, _manipulation, _ordering, _products, _statistics, _types)
    __all__ = ["fft", "linalg", *(name for part in _PARTS for name in part.__all__)]
