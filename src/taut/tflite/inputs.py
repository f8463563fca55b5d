"""Checks on what a user feeds a model, and its conversion to what the input tensor stores."""

from typing import Any

import numpy as np

from taut.dtypes import Array, is_float, is_integer, name_of
from taut.errors import DTypeError, NonFiniteError, SchemaError
from taut.quantization import QuantizationParams, Ties, code_range, quantize
from taut.tensors import Tensor
from taut.tflite.model import Model
from taut.tflite.operators import QUANTIZE
from taut.tflite.tensor import ModelTensor
from taut.tflite.tensor_type import TensorType


def input_quantization(model: Model, tensor: ModelTensor) -> QuantizationParams | None:
    """The input's own, or that of the QUANTIZE operator that alone reads a float input."""
    if tensor.quantization_params is not None:
        return tensor.quantization_params
    readers = [operator for operator in model.subgraphs[tensor.subgraph].operators if tensor in operator.inputs]
    if len(readers) == 1 and readers[0].code == QUANTIZE and readers[0].outputs:
        return readers[0].outputs[0].quantization_params
    return None


def real_range(params: QuantizationParams) -> tuple[float, float]:
    """The least and the greatest value that the codes can stand for."""
    assert params.dtype is not None
    ends = [np.multiply(params.scale, float(code) - params.zero_point) for code in code_range(params.dtype)]
    return float(np.min(ends)), float(np.max(ends))


def as_array(value: Any, tensor: ModelTensor) -> Array:
    """Codes that come with other scales than the input's are taken by their real values."""
    if isinstance(value, Tensor) and value.quantization not in (None, tensor.quantization_params):
        value = value.dequantize()
    return _strings(value, tensor) if tensor.tensor_type is TensorType.String else np.asarray(value)


def prepare(value: Any, tensor: ModelTensor, expected: QuantizationParams | None, ties: Ties) -> Array:
    """`value` in the tensor's dtype and rank. Real values are checked against the range of `expected`."""
    array = as_array(value, tensor)
    array = array.reshape(fitted_shape(array.shape, tensor))
    if tensor.tensor_type is TensorType.String:
        return array
    if tensor.dtype is None or tensor.tensor_type.bits < 8:
        raise DTypeError(f"error in run: LiteRT cannot be given a value for {tensor}")
    params = tensor.quantization_params
    if is_float(array.dtype) and (params is not None or not tensor.tensor_type.is_integer):
        _check_real(array, tensor, expected)
        array = array.astype(tensor.dtype, copy=False) if params is None else quantize(array, params, ties=ties)
    elif array.dtype != tensor.dtype:
        array = _converted(array, tensor)
    contiguous: Array = np.require(array, requirements=["C", "A"])
    return contiguous


def _strings(value: Any, tensor: ModelTensor) -> Array:
    items = np.asarray(value, object)
    if not all(isinstance(item, (str, bytes)) for item in items.flat):
        raise DTypeError(f"error in run: {tensor} takes str or bytes")
    encoded = [item.encode() if isinstance(item, str) else item for item in items.flat]
    return np.array(encoded, object).reshape(items.shape)


def fitted_shape(given: tuple[int, ...], tensor: ModelTensor) -> tuple[int, ...]:
    """The shape that the input takes for a value of this one. A batch of one may leave out its axis."""
    signature = tensor.shape_signature if tensor.has_rank else (None,) * len(given)
    for shape in (given, (1, *given)):
        pairs = zip(shape, signature, strict=False)
        if len(shape) == len(signature) and all(0 <= have < 2**31 and need in (None, have) for have, need in pairs):
            return shape
    problem = f"input {tensor.name!r} needs the shape {signature}, but was given {given}"
    raise SchemaError(f"error in run: {problem}", signature, given)


def _span(array: Array) -> str:
    return f"{array.min().item():.6g} to {array.max().item():.6g}" if array.size else "nothing"


def _converted(array: Array, tensor: ModelTensor) -> Array:
    """Only a change of width is made silently: integers for a float or quantized input could mean several things."""
    assert tensor.dtype is not None
    params, dtype = tensor.quantization_params, tensor.dtype
    given = f"{name_of(array.dtype)} from {_span(array)}" if is_integer(array.dtype) else name_of(array.dtype)
    if params is not None:
        codes, (low, high) = code_range(dtype), real_range(params)
        wanted = f"{name_of(dtype)} codes from {codes[0]} to {codes[1]}, or floats from {low:.6g} to {high:.6g}"
    elif is_integer(dtype):
        least, greatest = code_range(dtype)
        if is_integer(array.dtype) and (not array.size or least <= int(array.min()) <= int(array.max()) <= greatest):
            return array.astype(dtype)
        wanted = f"integers from {least} to {greatest}"
    elif array.dtype.kind == dtype.kind == "c":
        return array.astype(dtype)
    else:
        wanted = f"{name_of(dtype)}{', scaled as it was in training' if is_float(dtype) else ''}"
    raise DTypeError(f"error in run: input {tensor.name!r} takes {wanted}, but was given {given}", dtype, array.dtype)


def _check_real(array: Array, tensor: ModelTensor, params: QuantizationParams | None) -> None:
    if not array.size:
        return
    least, greatest = float(array.min()), float(array.max())
    if np.isnan(least):
        index = tuple(map(int, np.unravel_index(np.isnan(array).argmax(), array.shape)))
        raise NonFiniteError(f"error in run: input {tensor.name!r} has a NaN at {index}", "run", index)
    if params is None:
        return
    (low, high), step = real_range(params), float(np.max(params.scale))
    problem = None
    if least < low - step or greatest > high + step:
        problem = _excess(array, low - step, high + step)
    elif high > 100 and step > 0.5 and least >= -1 and greatest <= 1 and (np.rint(array) != array).any():
        problem = "would all round to -1, 0 or 1"
    if problem:
        ranges = f"covers {low:.6g} to {high:.6g}, but the values given span {_span(array)} and {problem}"
        raise SchemaError(
            f"error in run: input {tensor.name!r} {ranges}: scale them as in training", (low, high), (least, greatest)
        )


def _excess(array: Array, low: float, high: float) -> str | None:
    """What shows that values were scaled for another range. Calibration leaves a few outside any."""

    counted = int(np.count_nonzero(array)) or 1  # zeros fit any range, and a dark image is mostly zeros

    def share_beyond(margin: float) -> float:
        return int(np.count_nonzero((array < low - margin) | (array > high + margin))) / counted

    if share_beyond(0) > 1 / 2:
        return "are mostly outside it"
    far = share_beyond((high - low) / 4)  # as when -1..1 is given for 0..1
    return f"{far:.0%} of them are far outside it" if far > 1 / 4 else None
