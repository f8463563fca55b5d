"""Expressions and fused functions as TensorFlow graphs, TFLite models and ONNX models.

`source` is an expression, a sequence or a mapping of them, or a function. A function's parameters take their schemas
from its annotations, or from `schemas`: a sequence of them, or a mapping from the parameters' names.
"""

from collections.abc import Callable
from typing import Any

from taut.export.model import model_of

__all__ = ["onnx", "tensorflow", "tflite"]


def tensorflow(source: Any, graph: Any = None, *, schemas: Any = None, id_gen: Callable[[], str] | None = None) -> Any:
    """Create the operations in a `tf.Graph`, and give the output tensors in the form of `source`.

    The graph is by default the one being built, or else a new one. `id_gen` gives the operations' names.
    """
    from taut.export.targets.tensorflow import write

    return write(model_of(source, schemas), graph, id_gen)


def tflite(source: Any, *, schemas: Any = None, single_precision: bool = False) -> bytes:
    """A TFLite model of built-in operators, with one signature whose inputs have the placeholders' names.

    LiteRT does not compute in float64. With `single_precision`, all that would be float64 is float32 instead.
    """
    from taut.export.targets.tflite import write

    return write(model_of(source, schemas), single_precision)


def onnx(source: Any, *, schemas: Any = None) -> Any:
    """An `onnx.ModelProto`, whose inputs have the placeholders' names."""
    from taut.export.targets.onnx import write

    return write(model_of(source, schemas))
