"""Joins a function before a finished model, and one after it, into one file."""

import os
from pathlib import Path
from typing import Any

from taut.errors import ExpressionError
from taut.export.attaching.ends import Ends

__all__ = ["Ends", "attach_to"]


def attach_to(model: Any, ends: Ends, signature: str | None, single_precision: bool) -> Any:
    if ends.before is None and ends.schemas is not None:
        raise ExpressionError("error in attach: `schemas` describes the parameters of `before`, which was not given")
    for role, function in (("before", ends.before), ("after", ends.after)):
        if function is not None and not callable(function):
            raise ExpressionError(f"error in attach: `{role}` must be a function, not a {type(function).__name__}")
    suffix = Path(model).suffix.lower() if isinstance(model, (str, os.PathLike)) else None
    if suffix == ".onnx" or hasattr(model, "opset_import"):
        from taut.export.attaching import onnx

        if signature is not None or single_precision:
            raise ExpressionError("error in attach: `signature` and `single_precision` apply only to TFLite models")
        return onnx.attach(model, ends)
    if suffix is None and not isinstance(model, (bytes, bytearray, memoryview)):
        kinds = "a .tflite or .onnx path, a TFLite model's bytes or an onnx.ModelProto"
        raise ExpressionError(f"error in attach: it takes {kinds}, not a {type(model).__name__}")
    from taut.export.attaching import tflite

    return tflite.attach(model, ends, signature, single_precision)
