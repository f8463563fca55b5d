"""The two functions as graphs that fit a model's inputs and outputs, whatever its format."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from taut import graph
from taut.dtypes import DType, is_float, name_of
from taut.errors import ExpressionError
from taut.export.functions import ArgumentsError, applied, traced
from taut.export.model import Model, gathered
from taut.graph import Node, Shape
from taut.graph.sizes import describe_shape
from taut.quantization import QuantizationParams, dequantize_node, quantize_node
from taut.tensors import to_node


class Port(NamedTuple):
    """An input or an output of the model."""

    name: str
    shape: Shape | None  # None if the file does not give its rank
    dtype: DType | None  # None for what is no array of numbers
    quantization: QuantizationParams | None

    def __str__(self) -> str:
        dims = None if self.shape is None else describe_shape(d if isinstance(d, int) else "?" for d in self.shape)
        dtype = "of no numeric type" if self.dtype is None else name_of(self.dtype)
        return f"{self.name!r} ({dims or 'unknown shape'} {dtype})"

    def real(self, codes: Node) -> Node:
        return codes if self.quantization is None else dequantize_node(codes, self.quantization)


def _listed(ports: Sequence[Port]) -> str:
    return ", ".join(map(str, ports))


class Ends(NamedTuple):
    before: Callable[..., Any] | None
    after: Callable[..., Any] | None
    schemas: Any
    unrolls: bool

    def prepared(self, ports: Sequence[Port]) -> tuple[Model, dict[str, Port]] | None:
        """`before`, and the input that each of its outputs feeds. A dict may leave some inputs as they are."""
        if self.before is None:
            return None
        inputs, result = traced(self.before, self.schemas, self.unrolls)
        named = {port.name: port for port in ports}
        if not isinstance(result, Mapping):
            values = result if isinstance(result, (list, tuple)) else [result]
            if len(values) != len(ports):
                problem = f"`before` gives {len(values)} values, but the model takes {_listed(ports)}"
                raise ExpressionError(f"error in attach: {problem}; a dict by name may give only some")
            pairs = list(zip(ports, values, strict=True))
        elif result and result.keys() <= named.keys():
            pairs = [(named[name], value) for name, value in result.items()]
        else:
            raise ExpressionError(
                f"error in attach: `before` gives {list(result)}, but the model takes {_listed(ports)}"
            )
        for name in inputs.keys() & named.keys() - {port.name for port, _ in pairs}:
            raise ExpressionError(f"error in attach: {name!r} names both a new input and one that the model keeps")
        # These names are never written, and no parameter can have one.
        fed = {f"#{k}": pair for k, pair in enumerate(pairs)}
        outputs = {key: _stored(_fitted(to_node(value), port), port) for key, (port, value) in fed.items()}
        return gathered(inputs, outputs), {key: port for key, (port, _) in fed.items()}

    def decoded(self, ports: Sequence[Port], taken: Sequence[str]) -> Model | None:
        """`after`, whose inputs are the outputs that it reads, each named by its position."""
        if self.after is None:
            return None
        for port in ports:
            if port.shape is None or port.dtype is None:
                raise ExpressionError(f"error in attach: `after` cannot be given the output {port}")
        codes = [graph.input_node(f"#{k}", port.shape or (), port.dtype) for k, port in enumerate(ports)]
        try:
            result = applied(
                self.after, [port.name for port in ports], list(map(Port.real, ports, codes)), self.unrolls
            )
        except ArgumentsError as error:
            problem = f"the parameters of `after` do not match the outputs {_listed(ports)}: {error}"
            raise ExpressionError(f"error in attach: {problem}") from None
        model = gathered({x.attrs["name"]: x for x in codes}, result)
        for name in model.outputs.keys() & set(taken):
            raise ExpressionError(f"error in attach: {name!r} names both an input and an output")
        return model


def _fitted(x: Node, port: Port) -> Node:
    """A batch of one may leave out its axis."""
    if port.shape is None:
        return x
    for candidate in (x, graph.index(x, None)):
        pairs = zip(candidate.shape, port.shape, strict=False)
        if candidate.ndim == len(port.shape) and all(have == need or not isinstance(need, int) for have, need in pairs):
            return candidate
    raise ExpressionError(f"error in attach: `before` gives {x.describe()} for the input {port}")


def _stored(x: Node, port: Port) -> Node:
    """Real values are quantized. Integers of a quantized input's own dtype are its codes, and others are ambiguous."""
    if port.dtype is not None and x.dtype == port.dtype:
        return x
    if port.quantization is not None:
        if is_float(x.dtype):
            return quantize_node(graph.astype(x, np.float32), port.quantization, port.dtype)
        wanted = "real values as floats, or codes of its own dtype"
    elif port.dtype is not None and (np.can_cast(x.dtype, port.dtype, "same_kind") or is_float(port.dtype)):
        return graph.astype(x, port.dtype)
    else:
        wanted = "its own dtype; cast the result"
    raise ExpressionError(f"error in attach: `before` gives {x.describe()}, but the input {port} takes {wanted}")
