"""taut's errors. Each also subclasses the builtin that Python users would catch."""

import importlib
from types import ModuleType

import numpy as np


class TautError(Exception):
    """The base of every error that taut raises on purpose."""


class SchemaError(TautError, ValueError):
    """A shape, dtype or value is not what was required."""

    def __init__(self, message: str, expected: object = None, actual: object = None) -> None:
        super().__init__(message)
        self.expected = expected
        self.actual = actual


class DTypeError(SchemaError, TypeError):
    """An operation is not defined for its operands' dtypes."""


class IndexingError(SchemaError, IndexError):
    """An index is out of range, or is not an index."""


class AxisError(IndexingError, np.exceptions.AxisError):
    """An array has no such axis."""

    __str__ = IndexingError.__str__


class NonFiniteError(TautError, FloatingPointError, ValueError):
    """A NaN or an infinity appeared where finite values were required."""

    def __init__(self, message: str, operation: str | None = None, index: tuple[int, ...] | None = None) -> None:
        super().__init__(message)
        self.operation = operation
        self.index = index
        self.iteration: tuple[int, ...] = ()  # of each compiled loop around the operation, outermost first


class FormatError(TautError, ValueError):
    """A file, stream or text does not hold what its format requires."""


class ExpressionError(TautError, ValueError):
    """A formula or an expression cannot be parsed, evaluated, differentiated or exported."""


class DeviceError(TautError, RuntimeError):
    """A device is missing, is out of memory, or differs between operands."""


class MissingExtraError(TautError, ImportError):
    """An optional package is not installed."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional package, or say in one line how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        hint = f'run pip install ".[{extra}]" in a clone of taut'
        raise MissingExtraError(f"this needs {module.partition('.')[0]}, which is not installed: {hint}") from error
