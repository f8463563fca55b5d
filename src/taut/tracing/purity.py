"""Which values and library functions are known to have no hidden state and no effects."""

import builtins
import math
import operator
import sys
import sysconfig
from types import BuiltinFunctionType, EllipsisType, FunctionType, NoneType, NotImplementedType, UnionType
from typing import Any

import numpy as np

from taut.functions import FUNCTIONS
from taut.graph import Size
from taut.runtime.routes import MISSING

PLAIN_TYPES = frozenset(
    {NoneType, EllipsisType, NotImplementedType, UnionType, bool, int, float, complex, str, bytes, range}
    | {np.finfo, np.iinfo, Size}
)


def is_plain(value: Any) -> bool:
    """Whether a value is immutable and can hold no array."""
    kind = type(value)
    if kind in PLAIN_TYPES:
        return True
    if kind is tuple or kind is frozenset:
        return all(map(is_plain, value))
    if kind is slice:
        return is_plain((value.start, value.stop, value.step))
    if (kind.__module__, kind.__name__) == ("taut.quantization", "QuantizationParams"):
        return True
    return issubclass(kind, (np.generic, np.dtype)) and not issubclass(kind, np.void)


_BUILTINS = """abs all any bool complex dict divmod enumerate filter format frozenset getattr iter len list
map max min next pow range repr reversed round set slice sorted str sum tuple zip"""
_OPERATORS = "add sub mul truediv floordiv mod pow neg abs and_ or_ xor eq ne lt le gt ge getitem index matmul"
# These reach their arguments only through special methods, so that they can be called on stand-ins as they are.
_TRANSPARENT = {id(getattr(builtins, name)) for name in _BUILTINS.split()}
_TRANSPARENT |= {id(getattr(operator, name)) for name in _OPERATORS.split()}
_TRANSPARENT_NAMES = {
    "_functools": ("reduce",),
    "itertools": ("accumulate", "chain", "combinations", "islice", "pairwise", "permutations", "product", "repeat"),
    "typing": ("cast",),
}


def is_transparent(value: Any) -> bool:
    if id(value) in _TRANSPARENT:
        return True
    if isinstance(value, type) and (issubclass(value, BaseException) or is_record_type(value)):
        return True
    named = isinstance(value, (type, BuiltinFunctionType, FunctionType))
    return named and value.__name__ in _TRANSPARENT_NAMES.get(value.__module__, ())


def class_attribute(kind: type, name: str) -> Any:
    """What an attribute's name finds in a class, before any descriptor has run."""
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), MISSING)


def is_record_type(kind: type) -> bool:
    """Whether this is a named tuple with no methods of its own."""
    if kind.__bases__ != (tuple,) or not hasattr(kind, "_fields"):
        return False
    methods = (item.fget if isinstance(item, property) else item for item in vars(kind).values())
    return all(f.__code__.co_filename.endswith("collections/__init__.py") for f in methods if type(f) is FunctionType)


_NUMPY_MODULES = ("numpy", "numpy.fft", "numpy.lib.stride_tricks", "numpy.linalg", "numpy.polynomial.polynomial")
_STATEFUL = """array2string array_repr array_str busday_count busday_offset datetime64 errstate from_dlpack frombuffer
fromfile fromregex genfromtxt get_printoptions getbufsize geterr geterrcall info is_busday load loadtxt may_share_memory
memmap ndarray nditer nested_iters printoptions save savetxt savez savez_compressed set_printoptions setbufsize seterr
seterrcall shares_memory show_config show_runtime"""
_NUMPY_STATEFUL = frozenset(_STATEFUL.split())


def is_pure(function: Any) -> bool:
    """Whether a library function depends on its arguments alone, and changes nothing but them."""
    if isinstance(function, np.ufunc):
        return not all("O" in loop for loop in function.types)  # np.frompyfunc's call Python
    if not callable(function) or not hasattr(function, "__name__"):
        return False
    if getattr(math, function.__name__, None) is function or function is float or function is int:
        return True
    if type(function) is FunctionType and function in FUNCTIONS:
        return True
    module = getattr(function, "__module__", None)
    if module not in _NUMPY_MODULES or function.__name__ in _NUMPY_STATEFUL:
        return False
    return getattr(sys.modules.get(module), function.__name__, None) is function


def is_index_trick(value: Any) -> bool:
    return any(value is trick for trick in (np.r_, np.c_, np.s_, np.index_exp, np.mgrid, np.ogrid))


_LIBRARY_FOLDERS = (*{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")}, "<frozen")


def is_users(function: FunctionType, package: str) -> bool:
    """Whether to follow a call into this function: it is not installed code, or it is from the fused one's package."""
    home = str(function.__globals__.get("__name__")).partition(".")[0]
    return home not in ("numpy", "taut") and (
        home == package or not function.__code__.co_filename.startswith(_LIBRARY_FOLDERS)
    )
