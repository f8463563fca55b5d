"""The Python array API standard over `taut.Expr`. `taut.exp`, `taut.sum` and the like are these functions."""

# ruff: noqa: F403
from math import e, inf, nan, pi

from taut.array_api import _creation, _elementwise, _manipulation, _ordering, _statistics, _types, fft, linalg
from taut.array_api._creation import *
from taut.array_api._elementwise import *
from taut.array_api._inspection import Info
from taut.array_api._manipulation import *
from taut.array_api._ordering import *
from taut.array_api._statistics import *
from taut.array_api._types import *
from taut.array_api.linalg import einsum, matmul, tensordot, vecdot

__array_api_version__ = "2025.12"
__array_namespace_info__ = Info
newaxis = None

__all__ = ["e", "einsum", "fft", "inf", "linalg", "matmul", "nan", "newaxis", "pi", "tensordot", "vecdot"]
__all__ += _creation.__all__
__all__ += _elementwise.__all__
__all__ += _manipulation.__all__
__all__ += _ordering.__all__
__all__ += _statistics.__all__
__all__ += _types.__all__
