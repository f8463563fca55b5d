"""ONNX models, built by ndonnx. The tables list only dtypes that ONNX Runtime has kernels for."""

from collections.abc import Callable
from typing import Any

import numpy as np

from taut.dtypes import INT64, name_of
from taut.errors import import_extra
from taut.export.lowering import lower
from taut.export.model import Model
from taut.export.target import BOOLEAN, EVERY, FLOATS, INTEGERS, NUMBERS, SINGLE, Kernel, Target
from taut.graph import Node, interpret
from taut.graph.leaves import DATA

ndx = import_extra("ndonnx", "onnx")
onnx = import_extra("onnx", "onnx")
opset = import_extra("spox.opset.ai.onnx.v21", "onnx")  # ndonnx's own, for operators that the Array API lacks

_HELD = EVERY - {"bfloat16"}  # which ndonnx lacks


def _direct(build: Callable[..., Any]) -> Callable[..., Any]:
    """A function of ONNX variables as a function of ndonnx's arrays."""
    return lambda *arrays, **attrs: ndx.asarray(build(*(x.unwrap_spox() for x in arrays), **attrs))


def _integers(values: Any) -> Any:
    return opset.const(np.array(values, INT64))


def _long(x: Any) -> Any:
    return opset.cast(x, to=INT64)


def _reduction(build: Callable[..., Any]) -> Callable[..., Any]:
    return _direct(lambda x, axes, keepdims: build(x, _integers(axes), keepdims=int(keepdims)))


def _slice(x: Any, starts: tuple[int, ...], stops: tuple[int, ...], steps: tuple[int, ...]) -> Any:
    return opset.slice(x, *map(_integers, (starts, stops, range(len(steps)), steps)))


def _scatter(indices: Any, values: Any, shape: Any) -> Any:
    zeros = opset.constant_of_shape(_long(shape), value=np.zeros(1, values.unwrap_tensor().dtype))
    return opset.scatter_nd(zeros, _long(indices), values, reduction="add")


def _descending(x: Any, length: Any) -> Any:
    return opset.cast(opset.top_k(x, opset.reshape(_long(length), _integers([1])))[1], to=np.int32)


def _dtype(dtype: Any) -> Any:
    return getattr(ndx, name_of(dtype))


_COMPARISONS = ("less", "less_equal", "greater", "greater_equal")
_ON_FLOATS = ("divide", "floor", "ceil", "sqrt", "exp", "log", "sin", "tanh", "isnan")
_ON_SINGLES = {"tan": "tan", "arcsin": "asin", "arccos": "acos", "arctan": "atan", "sinh": "sinh", "cosh": "cosh"}

TARGET = Target(
    "ONNX",
    {
        **{name: Kernel(getattr(ndx, name), FLOATS) for name in _ON_FLOATS},
        **{name: Kernel(getattr(ndx, spelled), SINGLE) for name, spelled in _ON_SINGLES.items()},
        **{name: Kernel(getattr(ndx, name), NUMBERS) for name in ("add", "subtract", "multiply", "negative")},
        **{name: Kernel(getattr(ndx, name), NUMBERS) for name in _COMPARISONS},
        **{f"logical_{name}": Kernel(getattr(ndx, f"logical_{name}"), BOOLEAN) for name in ("and", "or", "not")},
        **{f"bitwise_{name}": Kernel(getattr(ndx, f"bitwise_{name}"), INTEGERS) for name in ("and", "or", "xor")},
        "equal": Kernel(ndx.equal, NUMBERS | BOOLEAN),
        "absolute": Kernel(ndx.abs, FLOATS),
        "rint": Kernel(ndx.round, FLOATS),
        "power": Kernel(ndx.pow, FLOATS),
        "where": Kernel(ndx.where, INTEGERS | {"uint8"}),
        "bare_where": Kernel(ndx.where, FLOATS),
        "bare_maximum": Kernel(ndx.maximum, FLOATS),
        "bare_minimum": Kernel(ndx.minimum, FLOATS),
        "bare_astype": Kernel(lambda x, dtype: ndx.astype(x, _dtype(dtype)), _HELD),
        "cos": Kernel(_direct(opset.cos), FLOATS),  # ndonnx's would go through float32
        "erf": Kernel(_direct(opset.erf), SINGLE),
        "fmod": Kernel(_direct(lambda x, y: opset.mod(x, y, fmod=1)), FLOATS),
        "bare_truncate_divide": Kernel(_direct(opset.div), INTEGERS | {"uint64"}),
        # On integers these two round through float64, and saturate.
        "bare_sum": Kernel(_reduction(opset.reduce_sum), FLOATS),
        "bare_prod": Kernel(_reduction(opset.reduce_prod), FLOATS),
        "bare_max": Kernel(_reduction(opset.reduce_max), NUMBERS),
        "bare_min": Kernel(_reduction(opset.reduce_min), NUMBERS),
        "bare_argmax": Kernel(ndx.argmax, NUMBERS),
        "bare_argmin": Kernel(ndx.argmin, NUMBERS),
        "bare_cumsum": Kernel(_direct(lambda x, axis: opset.cumsum(x, _integers(axis))), NUMBERS),
        "bare_matmul": Kernel(_direct(opset.matmul), NUMBERS),
        "bare_shape": Kernel(lambda x: x.dynamic_shape.astype(ndx.int32), _HELD),
        "bare_range": Kernel(lambda length: ndx.arange(length, dtype=ndx.int32), frozenset({"int32"})),
        "bare_reshape": Kernel(_direct(lambda x, shape: opset.reshape(x, _long(shape), allowzero=1)), _HELD),
        "bare_broadcast": Kernel(_direct(lambda x, shape: opset.expand(x, _long(shape))), _HELD),
        "bare_slice": Kernel(_direct(_slice), _HELD),
        "bare_gather": Kernel(_direct(opset.gather), _HELD),
        "bare_scatter": Kernel(_direct(_scatter), NUMBERS),
        "bare_descending": Kernel(_direct(_descending), NUMBERS),
        "transpose": Kernel(ndx.permute_dims, _HELD),
        "concatenate": Kernel(_direct(lambda *parts, axis: opset.concat(parts, axis=axis)), _HELD),
    },
    dtypes=_HELD,
)


def _dims(node: Node) -> tuple[int | str, ...]:
    return tuple(dim if isinstance(dim, int) else str(dim) for dim in node.shape)


def _visit(node: Node, arrays: list[Any]) -> Any:
    if node.op is DATA:
        return ndx.asarray(node.attrs["array"])
    return TARGET.kernels[node.op.name].form(*arrays, **node.attrs)


def write(model: Model) -> Any:
    roots = lower(list(model.outputs.values()), model.frozen_leaves(TARGET.name), TARGET)
    inputs = {name: ndx.argument(shape=_dims(x), dtype=_dtype(x.dtype)) for name, x in model.inputs.items()}
    arrays = interpret(roots, _visit, {x: inputs[name] for name, x in model.inputs.items()})
    proto = ndx.build(inputs, dict(zip(model.outputs, arrays, strict=True)))
    # ONNX's own inference loses the names of axes at the first reshape.
    for output in proto.graph.output:
        kind = output.type.tensor_type.elem_type
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(kind, _dims(model.outputs[output.name])))
    return proto
