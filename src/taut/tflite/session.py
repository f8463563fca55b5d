"""One LiteRT interpreter. Data only ever crosses as copies: its views crash on strings, overrun packed and sparse
tensors, and dangle after a resize."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal, TypeAlias

import numpy as np

from taut.dtypes import Array
from taut.errors import ExpressionError, FormatError, SchemaError, TautError, import_extra
from taut.tflite.model import Model
from taut.tflite.tensor import ModelTensor
from taut.tflite.tensor_type import TensorType

Kernels: TypeAlias = Literal["default", "builtin", "reference"]

_RESOLVERS = {"default": "AUTO", "builtin": "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "reference": "BUILTIN_REF"}


def _loadable(model: Model) -> bytes:
    """The model's bytes, checked for what LiteRT would read out of bounds, and with misplaced axes put right."""
    if model.has_separate_weights or not model.subgraphs:
        problem = "keeps its weights in a separate file" if model.subgraphs else "has no subgraphs"
        raise FormatError(f"error in {model.source}: LiteRT's interpreter cannot run a model that {problem}")
    for tensor in model.tensors:
        # LiteRT checks the sizes of plain tensors itself, but follows these ones' offsets unchecked.
        if tensor.has_data and (tensor.is_sparse or tensor.tensor_type is TensorType.String):
            tensor.as_slice()
    positions = [position for tensor in model.tensors if (position := tensor.misplaced_axis_position())]
    if not positions:
        return model.data
    repaired = bytearray(model.data)
    for position in positions:
        repaired[position : position + 4] = bytes(4)
    return bytes(repaired)


class Session:
    """Not safe for several threads at once."""

    def __init__(self, model: Model, kernels: Kernels, keep_intermediates: bool, threads: int | None) -> None:
        if kernels not in _RESOLVERS:
            raise SchemaError(f"error in run: kernels is one of {', '.join(map(repr, _RESOLVERS))}, not {kernels!r}")
        litert = import_extra("ai_edge_litert.interpreter", "tflite")
        content = _loadable(model)
        self._complaints = ""
        with self._reported(FormatError, f"{model.source}: LiteRT cannot load it"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*experimental_preserve_all_tensors")  # that it takes memory
            self._owner = litert.Interpreter(
                model_content=content,
                num_threads=threads,
                experimental_op_resolver_type=litert.OpResolverType[_RESOLVERS[kernels]],
                experimental_preserve_all_tensors=keep_intermediates,
            )
        # The public methods reach the first subgraph only, and a signature runner locks the interpreter while it lives.
        self._native = self._owner._interpreter
        self._model = model
        self._allocated: set[int] = set()
        self._filled: set[ModelTensor] = set()

    @contextmanager
    def _reported(self, kind: type[TautError], context: str) -> Iterator[None]:
        """LiteRT begins each complaint with all its earlier ones, and puts nothing between their sentences."""
        try:
            yield
        except (ValueError, RuntimeError) as error:
            text = str(error)
            if isinstance(error, RuntimeError) and text.startswith(self._complaints):
                text, self._complaints = text[len(self._complaints) :], text
            text = " ".join(text.replace("Node number", " Node number").split())
            raise kind(f"error in {context}: {text}") from error

    def has_data(self, tensor: ModelTensor) -> bool:
        return tensor in self._filled

    def shape(self, tensor: ModelTensor) -> tuple[int, ...]:
        return tuple(self._native.TensorSize(tensor.index, tensor.subgraph).tolist())

    def resize(self, tensor: ModelTensor, shape: tuple[int, ...]) -> None:
        """Memory moves, so every tensor of the subgraph loses its data."""
        if shape != self.shape(tensor):
            self._allocated.discard(tensor.subgraph)
            self._filled.difference_update(self._model.subgraphs[tensor.subgraph].tensors)
            with self._reported(SchemaError, f"resizing {tensor.name!r} to {shape}"):
                self._native.ResizeInputTensor(tensor.index, np.array(shape, np.int32), False, tensor.subgraph)

    def allocate(self, subgraph: int) -> None:
        if subgraph not in self._allocated:
            with self._reported(ExpressionError, f"{self._model.source}: LiteRT cannot prepare it"):
                self._native.AllocateTensors(subgraph)
            self._allocated.add(subgraph)

    def write(self, tensor: ModelTensor, array: Array) -> None:
        self.allocate(tensor.subgraph)
        with self._reported(SchemaError, f"setting {tensor.name!r}"):
            self._native.SetTensor(tensor.index, array, tensor.subgraph)
        self._filled.add(tensor)

    def invoke(self, subgraph: int) -> None:
        graph = self._model.subgraphs[subgraph]
        inputs, outputs = graph.inputs, graph.outputs
        if unset := [tensor.name for tensor in inputs if tensor not in self._filled]:
            raise SchemaError(f"error in invoke: no value was given for {', '.join(map(repr, unset))}")
        self.allocate(subgraph)
        self._filled.difference_update(set(outputs) - set(inputs))
        with self._reported(ExpressionError, f"{self._model.source}: LiteRT failed to run it"):
            self._native.Invoke(subgraph)
        self._filled.update(tensor for tensor in outputs if tensor.dtype is not None)

    def kept(self, tensor: ModelTensor) -> Array | None:
        """An intermediate's values, unless it is opaque or LiteRT gave it no memory, as for a loop's unused result."""
        with suppress(ExpressionError):
            return None if tensor.dtype is None else self.read(tensor)
        return None

    def read(self, tensor: ModelTensor) -> Array:
        """A copy of the tensor's values."""
        if tensor.has_data:
            return np.array(tensor)
        if 0 in (shape := self.shape(tensor)):
            return np.empty(shape, tensor.dtype)
        with self._reported(ExpressionError, f"reading {tensor.name!r}"):
            return np.asarray(self._native.GetTensor(tensor.index, tensor.subgraph), tensor.dtype)
