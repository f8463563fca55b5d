"""What the environment and NumPy's own state allow."""

import os

import numpy as np


def is_disabled() -> bool:
    """Whether TAUT_DISABLE asks for everything to run through NumPy."""
    return os.environ.get("TAUT_DISABLE", "") not in ("", "0")


def fault(error: Exception) -> None:
    """taut itself has failed, and CPython is about to do the work. Under TAUT_DEBUG that must not go unseen."""
    if os.environ.get("TAUT_DEBUG", "0") != "0":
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
