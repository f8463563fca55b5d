"""What the environment and NumPy's own state allow."""

import importlib
import os
import warnings
from contextlib import suppress
from functools import cache

import numpy as np

from taut.interruptions import pass_on_interruption


def is_disabled() -> bool:
    """Whether TAUT_DISABLE asks for everything to run through NumPy."""
    return os.environ.get("TAUT_DISABLE", "") not in ("", "0")


def can_run_kernels() -> bool:
    """Whether graphs may be compiled. The first time that this process turns out unable to, it warns."""
    return not is_disabled() and _runs_generated_code()


def can_compile() -> bool:
    """Whether a fused function may be compiled. Unlike a kernel, its code handles Python's objects."""
    return can_run_kernels() and _knows_objects()


def load_compiler() -> None:
    """Load LLVM while taut is imported, to spare the first call. If that fails, the first call warns."""
    if not is_disabled():
        with suppress(ImportError, OSError):
            importlib.import_module("llvmlite.binding")


@cache
def _runs_generated_code() -> bool:
    try:
        from llvmlite import binding

        binding.check_jit_execution()
    except (ImportError, OSError) as error:
        warnings.warn(f"taut cannot compile here, so NumPy does the work: {error}", RuntimeWarning, stacklevel=2)
        return False
    return True


@cache
def _knows_objects() -> bool:
    from taut.runtime.native.objects import layouts_are_known

    if not (known := layouts_are_known()):
        problem = "this build of Python or NumPy is laid out in a way that taut does not know"
        warnings.warn(f"fused functions run in NumPy here: {problem}", RuntimeWarning, stacklevel=2)
    return known


def fault(error: Exception) -> None:
    """Report that taut itself has failed and CPython is about to do the work, which only TAUT_DEBUG shows."""
    pass_on_interruption(error)
    if os.environ.get("TAUT_DEBUG", "") not in ("", "0"):
        raise SystemError("taut failed to compile") from error


def errors_are_quiet() -> bool:
    """Whether `np.errstate` only warns or ignores, so that a kernel, which reports nothing, may stand in for NumPy."""
    return {*np.geterr().values()} <= {"warn", "ignore"}


def whole_number(variable: str, least: int) -> int | None:
    """An environment variable's value, or None if it is not set."""
    text = os.environ.get(variable, "").strip()
    if text and not (text.isdecimal() and int(text) >= least):
        raise ValueError(f"{variable} is {text!r}, but must be a whole number, {least} or more")
    return int(text) if text else None
