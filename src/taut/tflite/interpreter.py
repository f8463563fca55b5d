"""Runs a model on LiteRT, with its inputs checked and quantized and its outputs dequantized."""

from __future__ import annotations

import operator
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from taut.dtypes import Array
from taut.errors import DTypeError, SchemaError
from taut.quantization import QuantizationParams, Ties, dequantize
from taut.tflite.inputs import as_array, fitted_shape, input_quantization, prepare
from taut.tflite.model import Model, ModelSource, Signature
from taut.tflite.session import Kernels, Session
from taut.tflite.tensor import ModelTensor, TensorView
from taut.tflite.tensor_type import TensorType


class LiveTensor(TensorView):
    """An input or output as it is now. `as_slice` gives a copy, which later runs do not change."""

    def __init__(self, interpreter: Interpreter, stored: ModelTensor) -> None:
        self._interpreter, self._stored = interpreter, stored
        self.name, self.tensor_type = stored.name, stored.tensor_type
        self.subgraph, self.index = stored.subgraph, stored.index

    @property
    def _dims(self) -> tuple[int, ...] | None:
        with self._interpreter._lock:
            dims = self._interpreter._session.shape(self._stored)
        return dims if dims or self._stored.has_rank or self.has_data else None

    @property
    def shape_signature(self) -> tuple[int | None, ...]:
        return self._stored.shape_signature

    @property
    def has_data(self) -> bool:
        """An input has data once it is set, and an output after `invoke`, until the next resize."""
        return self._interpreter._session.has_data(self._stored)

    @property
    def quantization_params(self) -> QuantizationParams | None:
        return self._stored.quantization_params

    @property
    def byte_size(self) -> int:
        if self.tensor_type is TensorType.String and self.has_data:
            return 4 * (self.volume + 2) + sum(map(len, self.as_slice()))
        return super().byte_size

    def as_slice(self, dtype: Any = None) -> Array:
        with self._interpreter._lock:
            return super().as_slice(dtype)

    def _elements(self) -> Array:
        return self._interpreter._session.read(self._stored).ravel()

    def copy_from_slice(self, values: Any) -> None:
        """Set an input from `volume` values, in any shape, which are checked and quantized as in `run`."""
        interpreter = self._interpreter
        if self._stored not in interpreter.model.inputs:
            raise DTypeError(f"error in copy_from_slice: {self} is not an input")
        with interpreter._lock:
            array = as_array(values, self._stored)
            if array.size != self.volume:
                problem = f"{self} has {self.volume} elements, but {array.size} were given"
                raise SchemaError(f"error in copy_from_slice: {problem}", self.volume, array.size)
            interpreter._feed({self._stored: array.reshape(self.shape)}, check_range=True)


class Interpreter:
    """`kernels` is "default" (XNNPACK), "builtin" (LiteRT's optimized ones) or "reference" (its plain ones)."""

    def __init__(self, model: Model | ModelSource, threads: int | None = None, kernels: Kernels = "default") -> None:
        self.model = model if isinstance(model, Model) else Model(model)
        if threads is not None and operator.index(threads) < 1:
            raise SchemaError(f"error in Interpreter: threads must be at least 1, not {threads}")
        self._threads, self._kernels = threads, kernels
        self._lock = threading.RLock()
        self._sessions: dict[tuple[Kernels, bool], Session] = {}
        self._names = {tensor: name for name, tensor in self.model.named.items()}
        self._expected: dict[ModelTensor, QuantizationParams | None] = {}
        self._select(kernels, keep_intermediates=False)
        self.inputs = tuple(LiveTensor(self, tensor) for tensor in self.model.inputs)
        self.outputs = tuple(LiveTensor(self, tensor) for tensor in self.model.outputs)

    def run(
        self,
        /,
        *values: Any,
        signature: str | None = None,
        raw: bool = False,
        intermediates: bool = False,
        kernels: Kernels | None = None,
        check_range: bool = True,
        **named: Any,
    ) -> dict[str, Array]:
        """The outputs by name, for inputs given in order, by keyword, or as one mapping.

        Values of an input's own dtype are its codes, and floats are real values. Outputs are real values unless
        `raw`. With `intermediates`, the result has the inputs and then every operator's outputs, in running order.
        """
        ports = self.ports(signature)
        is_mapping = len(values) == 1 and isinstance(values[0], Mapping)
        feeds = self.match(ports, (), {**values[0], **named}) if is_mapping else self.match(ports, values, named)
        with self._lock:
            self._select(kernels or self._kernels, intermediates)
            self._feed(feeds, check_range)
            self._session.invoke(ports.subgraph)
            wanted = self.activations(ports) if intermediates else ports.outputs
            stored = {name: self._session.kept(tensor) for name, tensor in wanted.items() if name not in ports.outputs}
            stored |= {name: self._session.read(t) for name, t in ports.outputs.items() if t.dtype is not None}
        return {
            name: array if raw or tensor.quantization_params is None else dequantize(array, tensor.quantization_params)
            for name, tensor in wanted.items()
            if (array := stored.get(name)) is not None
        }

    def invoke(self) -> None:
        """Run the first subgraph on the inputs as they are."""
        with self._lock:
            self._session.invoke(0)

    def resize_input(self, index: int, shape: Sequence[int]) -> None:
        """Change an input's dynamic axes. All inputs must then be set again. `run` does this by itself."""
        tensor = self.model.inputs[index]
        with self._lock:
            self._session.resize(tensor, fitted_shape(tuple(map(operator.index, shape)), tensor))
            self._session.allocate(0)

    def reset(self) -> None:
        """Forget the state that a recurrent or streaming model keeps between runs."""
        with self._lock:
            self._sessions.clear()
            self._select(self._kernels, keep_intermediates=False)

    def ports(self, signature: str | None = None) -> Signature:
        """A signature, or without one the first subgraph under its tensors' names."""
        if signature is None:
            named = (
                {self._names[tensor]: tensor for tensor in side} for side in (self.model.inputs, self.model.outputs)
            )
            return Signature(0, *named)
        if signature not in self.model.signatures:
            known = ", ".join(map(repr, self.model.signatures)) or "none"
            raise SchemaError(f"error in run: there is no signature {signature!r}; the model has {known}")
        return self.model.signatures[signature]

    def activations(self, ports: Signature) -> dict[str, ModelTensor]:
        """What `intermediates=True` returns: the tensors by name, in the order in which they get their values."""
        aliases = {tensor: name for side in (ports.inputs, ports.outputs) for name, tensor in side.items()}
        made = self.model.subgraphs[ports.subgraph].activations
        inner = {self._names[tensor]: tensor for tensor in made if tensor not in aliases}
        inputs = {self._names[t] if name in ports.outputs else name: t for name, t in ports.inputs.items()}
        position = {tensor: order for order, tensor in enumerate(made)}
        return dict(sorted({**inputs, **inner, **ports.outputs}.items(), key=lambda item: position.get(item[1], -1)))

    def match(self, ports: Signature, values: Sequence[Any], named: Mapping[str, Any]) -> dict[ModelTensor, Any]:
        """Each input's value. An input answers to its tensor's name, and to its name in a signature."""
        listed = ", ".join(map(repr, ports.inputs))
        if len(values) + len(named) != len(ports.inputs):
            problem = f"the model takes a value for each of {listed}, but was given {len(values) + len(named)}"
            raise SchemaError(f"error in run: {problem}")
        aliases = {self._names[tensor]: tensor for tensor in ports.inputs.values()}
        for other in (*self.model.signatures.values(), ports):
            aliases.update(other.inputs if other.subgraph == ports.subgraph else {})
        feeds = dict(zip(ports.inputs.values(), values, strict=False))
        for name, value in named.items():
            if name not in aliases or aliases[name] in feeds:
                problem = "was given twice" if name in aliases else f"is not one of the model's: {listed}"
                raise SchemaError(f"error in run: the input {name!r} {problem}")
            feeds[aliases[name]] = value
        return feeds

    def _select(self, kernels: Kernels, keep_intermediates: bool) -> None:
        """LiteRT fixes both choices when it loads a model, so each pair has its own interpreter."""
        if (key := (kernels, keep_intermediates)) not in self._sessions:
            self._sessions[key] = Session(self.model, *key, self._threads)
        self._session = self._sessions[key]
        self._ties: Ties = "away" if kernels == "reference" else "even"

    def _feed(self, feeds: Mapping[ModelTensor, Any], check_range: bool) -> None:
        arrays = {}
        for tensor, value in feeds.items():
            if tensor not in self._expected:
                self._expected[tensor] = input_quantization(self.model, tensor)
            arrays[tensor] = prepare(value, tensor, self._expected[tensor] if check_range else None, self._ties)
        for tensor, array in arrays.items():
            self._session.resize(tensor, array.shape)
        for tensor, array in arrays.items():
            self._session.write(tensor, array)
