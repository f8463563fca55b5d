"""The two functions as graphs that fit a model's inputs and outputs, whatever its format."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from taut import graph
from taut.dtypes import DType, is_float, name_of
from taut.errors import ExpressionError
from taut.export import control, portable
from taut.export.functions import ArgumentsError, applied, traced
from taut.export.model import Model, gathered
from taut.functions.operands import length_of
from taut.graph import Dim, Node, Shape, Size, apply
from taut.graph.sizes import describe_shape, symbols_of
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

    def decoded(self, outputs: Sequence[Port], inputs: Sequence[Port], before: Model | None) -> Model | None:
        """`after`. Each of its inputs is named by a position among the outputs, the inputs and those of `before`."""
        if self.after is None:
            return None
        new = [Port(name, x.shape, x.dtype, None) for name, x in (before.inputs if before else {}).items()]
        ports = list(enumerate((*outputs, *inputs, *new)))
        codes = {
            k: graph.input_node(str(k), x.shape, x.dtype)
            for k, x in ports
            if x.shape is not None and x.dtype is not None
        }
        given = {x.name: x.real(codes[k]) if k in codes else None for k, x in ports[: len(outputs)]}
        offered = {x.name: x.real(codes[k]) for k, x in ports[len(outputs) :] if k in codes}
        try:
            result = applied(self.after, given, offered, self.unrolls)
        except ArgumentsError as error:
            problem = f"the parameters of `after` do not match the outputs {_listed(outputs)}: {error}"
            raise ExpressionError(f"error in attach: {problem}") from None
        except ExpressionError as error:
            if opaque := [x for x in outputs if given[x.name] is None]:
                raise ExpressionError(
                    f"{error}; `after` cannot be given the output {opaque[0]}, and gets None"
                ) from None
            raise
        wanted = inspect.signature(self.after).parameters
        return gathered({str(k): x for k, x in codes.items() if k < len(outputs) or ports[k][1].name in wanted}, result)


def refuse_shared_names(inputs: Iterable[str], outputs: Iterable[str]) -> None:
    for name in set(inputs).intersection(outputs):
        raise ExpressionError(f"error in attach: {name!r} names both an input and an output")


def _fitted(x: Node, port: Port) -> Node:
    """A batch of one may leave out its axis. A length that `before` computes is checked when the model runs."""
    if port.shape is None:
        return x
    candidate = x if x.ndim == len(port.shape) else graph.index(x, None)
    pairs = list(zip(candidate.shape, port.shape, strict=False))
    unequal = [(have, need) for have, need in pairs if isinstance(need, int) and have != need]
    if candidate.ndim != len(port.shape) or not all(_is_computed(have) for have, _ in unequal):
        raise ExpressionError(f"error in attach: `before` gives {control.describe(x)} for the input {port}")
    if not unequal:
        return candidate
    fits = reduce(partial(apply, "logical_and"), (apply("equal", length_of(have), need) for have, need in unequal))
    return portable.reshaped(
        portable.checked(candidate, fits), tuple(need if isinstance(need, int) else have for have, need in pairs)
    )


def _is_computed(length: Dim) -> bool:
    return isinstance(length, Size) and (length.name is None or any(symbols_of(length)))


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
    raise ExpressionError(f"error in attach: `before` gives {control.describe(x)}, but the input {port} takes {wanted}")
