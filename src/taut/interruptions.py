"""Tells what a signal handler raises from the errors that the compiler expects."""

import sys
import traceback

_OURS = {
    "taut",
    "numpy",
    "scipy",
    "pandas",
    "xarray",
    "ml_dtypes",
    "llvmlite",
    "cuda",
    "cupy",
    "cupyx",
    "cupy_backends",
}
_OURS |= sys.stdlib_module_names


def pass_on_interruption(error: Exception) -> None:
    """Raise again what a signal handler raised. The compiler runs none of the user's code, so the traceback tells."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _OURS:
            raise error
