"""Expressions and fused functions as TensorFlow graphs, TFLite models and ONNX models.

`source` is an expression, a sequence or a mapping of them, or a function. A function's parameters take their schemas
from its annotations, or from `schemas`: a sequence of them, or a mapping from the parameters' names.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from taut.errors import ExpressionError
from taut.export.model import model_of

__all__ = ["attach", "onnx", "tensorflow", "tflite"]

T = TypeVar("T")


def _either(export: Callable[[bool], T]) -> T:
    """A loop that the target cannot run may still export written out, since its counter is then a constant."""
    try:
        return export(False)
    except ExpressionError:
        with suppress(ExpressionError):
            return export(True)
        raise


def tensorflow(
    source: Any,
    graph: Any = None,
    *,
    schemas: Any = None,
    inputs: Mapping[str, Any] | None = None,
    id_gen: Callable[[], str] | None = None,
) -> Any:
    """Create the operations in a `tf.Graph`, and give the output tensors in the form of `source`.

    `inputs` binds placeholders or parameters, by name, to tensors that the graph has already. The graph is by default
    theirs, or the one being built, or else a new one. `id_gen` gives the operations' names.
    """
    from taut.export.targets.tensorflow import stand_ins, write

    if not isinstance(tensors := {} if inputs is None else inputs, Mapping):
        raise ExpressionError(f"error in export: `inputs` maps names to tensors, and is no {type(inputs).__name__}")
    return _either(
        lambda unrolls: write(model_of(source, schemas, unrolls, stand_ins(tensors)), graph, id_gen, tensors)
    )


def tflite(source: Any, *, schemas: Any = None, single_precision: bool = False) -> bytes:
    """A TFLite model of built-in operators, with one signature whose inputs have the placeholders' names.

    LiteRT does not compute in float64. With `single_precision`, all that would be float64 is float32 instead.
    """
    from taut.export.targets.tflite import write

    return _either(lambda unrolls: write(model_of(source, schemas, unrolls), single_precision))


def onnx(source: Any, *, schemas: Any = None, opset: int = 21) -> Any:
    """An `onnx.ModelProto`, whose inputs have the placeholders' names. `opset` is 11 or later."""
    from taut.export.targets.onnx import write

    return _either(lambda unrolls: write(model_of(source, schemas, unrolls), opset))


def attach(
    model: Any,
    before: Callable[..., Any] | None = None,
    after: Callable[..., Any] | None = None,
    *,
    schemas: Any = None,
    signature: str | None = None,
    single_precision: bool = False,
) -> Any:
    """One model that runs `before`, `model` and `after` in turn. Both functions see real values, never codes.

    `model` is a .tflite or .onnx path, a TFLite model's bytes or an `onnx.ModelProto`. The result is bytes for TFLite
    and a new `ModelProto` for ONNX. `schemas` describes the parameters of `before`. `signature` picks one of a TFLite
    model's, and `single_precision` is as in `tflite`. Further parameters of `after` get the inputs that they name.
    """
    from taut.export.attaching import Ends, attach_to

    return _either(lambda unrolls: attach_to(model, Ends(before, after, schemas, unrolls), signature, single_precision))
