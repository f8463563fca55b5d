"""A .tflite file: its subgraphs, tensors, signatures, metadata and labels."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

from taut.errors import FormatError
from taut.tensors import Tensor
from taut.tflite import fields
from taut.tflite.buffers import Buffers
from taut.tflite.flatbuffer import UINT32, FlatBuffer, Table
from taut.tflite.listing import Listing, Shared
from taut.tflite.metadata import METADATA_ENTRY, Metadata, TensorMetadata, read_metadata
from taut.tflite.operators import CUSTOM, DENSIFY, DEQUANTIZE, kind_of, read_kinds
from taut.tflite.ranks import Ranks
from taut.tflite.tensor import ModelTensor
from taut.tflite.tensor_type import TensorType

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview

_IDENTIFIER = b"TFL3"
_OTHER_STARTS = {b"": "it is empty", b"version ": "this is a Git LFS pointer, not the model: run git lfs pull"}
_OMITTED = -1  # an operator's optional operand


class Signature(NamedTuple):
    """A named way to call a subgraph, with its own names for the inputs and outputs."""

    subgraph: int
    inputs: Mapping[str, ModelTensor]
    outputs: Mapping[str, ModelTensor]


class Operator(NamedTuple):
    code: int  # the schema's BuiltinOperator
    inputs: tuple[ModelTensor, ...]
    outputs: tuple[ModelTensor, ...]
    name: str  # a builtin's, or a custom operator's own

    @property
    def is_custom(self) -> bool:
        return self.code == CUSTOM


class Subgraph:
    def __init__(self, table: Table, root: Table, listing: Listing) -> None:
        self._table = table
        self._root = root
        self._listing = listing
        self.index = listing.subgraph
        self.name = table.string(fields.Subgraph.NAME)

    @cached_property
    def tensors(self) -> tuple[ModelTensor, ...]:
        return tuple(self._listing.tensors(range(self._listing.count)))

    @property
    def inputs(self) -> tuple[ModelTensor, ...]:
        return self._listed(self._table, fields.Subgraph.INPUTS)

    @property
    def outputs(self) -> tuple[ModelTensor, ...]:
        return self._listed(self._table, fields.Subgraph.OUTPUTS)

    @cached_property
    def operators(self) -> tuple[Operator, ...]:
        """In the order in which they run."""
        kinds, operators = read_kinds(self._root), []
        for table in self._table.tables(fields.Subgraph.OPERATORS, f"subgraph {self.index}, operator"):
            code, name = kind_of(table, kinds)
            inputs, outputs = self._listed(table, fields.Operator.INPUTS), self._listed(table, fields.Operator.OUTPUTS)
            operators.append(Operator(code, inputs, outputs, name))
        return tuple(operators)

    @cached_property
    def activations(self) -> tuple[ModelTensor, ...]:
        """What the operators compute, in order, but for weights that are only unpacked from the file's."""
        unpacked: set[ModelTensor] = set()
        for code, inputs, outputs, _ in self.operators:
            if code in (DEQUANTIZE, DENSIFY) and all(tensor.has_data or tensor in unpacked for tensor in inputs):
                unpacked.update(outputs)
        return tuple(tensor for step in self.operators for tensor in step.outputs if tensor not in unpacked)

    def tensor_at(self, referrer: Table, index: int) -> ModelTensor:
        return self.tensors[self._listing.checked_index(referrer, index)]

    def _listed(self, table: Table, field: int) -> tuple[ModelTensor, ...]:
        return tuple(self.tensor_at(table, index) for index in table.integers(field) if index != _OMITTED)

    def __repr__(self) -> str:
        return f"<subgraph {self.index} {self.name!r}: {len(self.tensors)} tensors>"


class Model:
    """The bytes are read once, so later changes to the file do not show. Tensors are decoded when asked for."""

    def __init__(self, source: ModelSource) -> None:
        path = os.fsdecode(source) if isinstance(source, (str, os.PathLike)) else None
        self._file = _from_bytes(source) if path is None else _from_file(path)
        self._root = self._file.root("the model")
        self._buffers = buffers = Buffers(self._root, path)
        tables = self._root.tables(fields.Model.SUBGRAPHS, "subgraph")
        ranks, shared = Ranks(self._root, tables), Shared(self._file)
        listings = [Listing(table, index, buffers, ranks, shared) for index, table in enumerate(tables)]
        # Subgraphs that shared their lists of tensors could make a small file list billions.
        if sum(listing.count for listing in listings) > len(self.data) // 4:
            raise self._root.error(f"lists more tensors than its {len(self.data)} bytes can hold")
        self.subgraphs = tuple(Subgraph(table, self._root, listings[index]) for index, table in enumerate(tables))
        self.description = self._root.string(fields.Model.DESCRIPTION)

    @property
    def data(self) -> bytes:
        return self._file.data

    @property
    def source(self) -> str:
        return self._file.source

    @cached_property
    def tensors(self) -> tuple[ModelTensor, ...]:
        """Those of every subgraph, in file order."""
        return tuple(chain.from_iterable(subgraph.tensors for subgraph in self.subgraphs))

    @property
    def inputs(self) -> tuple[ModelTensor, ...]:
        return self.subgraphs[0].inputs if self.subgraphs else ()

    @property
    def outputs(self) -> tuple[ModelTensor, ...]:
        return self.subgraphs[0].outputs if self.subgraphs else ()

    @cached_property
    def named(self) -> Mapping[str, ModelTensor]:
        """Every tensor, under a unique name: its own, with `#subgraph:index` added if that is empty or taken."""
        own = {tensor.name: tensor for tensor in reversed(self.tensors) if tensor.name}
        named: dict[str, ModelTensor] = {}
        for tensor in self.tensors:
            name = tensor.name
            while own.get(name, tensor) is not tensor or name in named or not name:
                name += f"#{tensor.subgraph}:{tensor.index}"
            named[name] = tensor
        return MappingProxyType(named)

    @cached_property
    def signatures(self) -> Mapping[str, Signature]:
        tables = self._root.tables(fields.Model.SIGNATURES, "signature")
        return MappingProxyType({table.string(fields.Signature.KEY): self._signature(table) for table in tables})

    def _signature(self, table: Table) -> Signature:
        if (index := table.scalar(fields.Signature.SUBGRAPH, UINT32)) >= len(self.subgraphs):
            raise table.error(f"calls subgraph {index}, but there are {len(self.subgraphs)}")

        def ports(field: int) -> dict[str, ModelTensor]:
            return {
                entry.string(fields.TensorMap.NAME): self.subgraphs[index].tensor_at(
                    table, entry.scalar(fields.TensorMap.INDEX, UINT32)
                )
                for entry in table.tables(field, f"{table.what}, entry")
            }

        return Signature(index, ports(fields.Signature.INPUTS), ports(fields.Signature.OUTPUTS))

    @cached_property
    def metadata_entries(self) -> Mapping[str, memoryview]:
        """The bytes that tools have stored in the model, by name."""
        entries = {}
        for table in self._root.tables(fields.Model.METADATA, "metadata entry"):
            if (index := table.scalar(fields.MetadataEntry.BUFFER, UINT32)) >= self._buffers.count:
                raise table.error(f"uses buffer {index}, but there are {self._buffers.count}")
            entries[table.string(fields.MetadataEntry.NAME)] = self._buffers.numbered(index)
        return MappingProxyType(entries)

    @cached_property
    def metadata(self) -> Metadata | None:
        """What the model's author says of it, and of each of its `inputs` and `outputs`."""
        stored = self.metadata_entries.get(METADATA_ENTRY)
        return None if stored is None else read_metadata(bytes(stored), self.source)

    def metadata_of(self, tensor: ModelTensor) -> TensorMetadata:
        """What the metadata says of an input or an output, which may be nothing."""
        if (metadata := self.metadata) is not None:
            for tensors, described in ((self.inputs, metadata.inputs), (self.outputs, metadata.outputs)):
                if tensor in tensors and len(tensors) == len(described):
                    return described[tensors.index(tensor)]
        return TensorMetadata()

    @cached_property
    def files(self) -> tuple[str, ...]:
        """The names of the files in the zip archive that may be appended to the model."""
        from taut.tflite.archive import appended_names

        return appended_names(self._file)

    def read_lines(self, name: str) -> tuple[str, ...]:
        """The lines of one of the `files`."""
        from taut.tflite.archive import appended_lines

        return appended_lines(self._file, name)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The class names in the appended archive, if there are any."""
        # An archive may also hold a tokenizer's vocabulary, and translations of the labels after the first list.
        texts = [name for name in self.files if name.lower().endswith(".txt")]
        named = [name for name in texts if "label" in name.lower()]
        likely = named or [name for name in texts if "vocab" not in name.lower()]
        return self.read_lines(likely[0]) if likely else ()

    def labels_of(self, output: ModelTensor) -> tuple[str, ...]:
        """The class names that the metadata gives this output, or else `labels`."""
        name = self.metadata_of(output).label_file
        return self.read_lines(name) if name is not None and name in self.files else self.labels

    @cached_property
    def has_state(self) -> bool:
        """Whether a run may depend on the runs before it."""
        return any(tensor.is_variable or tensor.tensor_type is TensorType.Resource for tensor in self.tensors)

    @property
    def has_separate_weights(self) -> bool:
        return self._root.extent(fields.Model.EXTERNAL_BUFFERS, 4)[1] > 0

    def to_tensors(self) -> dict[str, Tensor]:
        """The tensors that have data of a known type, under their unique names, with their quantization."""
        stored = {name: tensor for name, tensor in self.named.items() if tensor.has_data and tensor.dtype is not None}
        return {name: tensor.to_tensor(name) for name, tensor in stored.items()}

    def __getitem__(self, key: str | tuple[int, int]) -> ModelTensor:
        """By name, or by `(subgraph, index)`. A repeated name gives its first tensor."""
        if isinstance(key, tuple):
            return self.subgraphs[key[0]].tensors[key[1]]
        if key not in self.named:
            raise KeyError(f"{self.source} has no tensor named {key!r}")
        return self.named[key]

    def __contains__(self, name: object) -> bool:
        return name in self.named

    def __iter__(self) -> Iterator[ModelTensor]:
        return iter(self.tensors)

    def __repr__(self) -> str:
        return f"<Model {self.source}: {len(self.tensors)} tensors in {len(self.subgraphs)} subgraphs>"


def _from_bytes(content: object) -> FlatBuffer:
    if not isinstance(content, (bytes, bytearray, memoryview)):
        raise TypeError(f"error in Model: it takes a path or bytes, not a {type(content).__name__}")
    data = bytes(content)
    _check_identifier(data, "TFLite model")
    return FlatBuffer(data, "TFLite model")


def _from_file(path: str) -> FlatBuffer:
    with open(path, "rb", buffering=0) as file:
        _check_identifier(file.read(8), path)
        file.seek(0)
        return FlatBuffer(file.readall(), path)


def _check_identifier(start: bytes, source: str) -> None:
    if start[4:8] != _IDENTIFIER:
        problem = f"bytes 4 to 7 are {start[4:8]!r}, where a .tflite file has {_IDENTIFIER!r}"
        raise FormatError(f"error in {source}: {_OTHER_STARTS.get(start[:8], problem)}")
