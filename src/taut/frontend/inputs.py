"""The value that stands for each real object that a program reads, and what is assumed of that object."""

from __future__ import annotations

import enum
import gc
from collections.abc import Hashable, Sequence
from functools import partial
from types import (
    BuiltinFunctionType,
    EllipsisType,
    FunctionType,
    MethodType,
    ModuleType,
    NoneType,
    UnionType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import INT64, DType, is_large_integer
from taut.frontend.builder import MAX_ITEMS
from taut.frontend.definition import definition_of, package_of
from taut.frontend.guards import Guards, key_of
from taut.frontend.values import (
    Array,
    Function,
    Method,
    Outside,
    Range,
    ReadOnly,
    Reference,
    Scalar,
    Storage,
    has_kernels,
    is_number_type,
    is_plain_named_tuple,
)
from taut.functions import Unsupported
from taut.graph import Dim, Node
from taut.graph.sizes import dense_strides, symbols_of
from taut.ir import program as ir
from taut.ir.facts import TINY
from taut.runtime.routes import Attribute, Held, Item, Source
from taut.syntax.installed import is_installed
from taut.tensors import Expr, Tensor

SHARED_WITH_LABELS = "it writes to an array that a Series or a DataArray may share"
_SMALL = 2**31
_MAX_VALUES = 16  # of one input, that each get a program
_SINGLETONS = (NoneType, bool, EllipsisType)
_BY_IDENTITY = (type, ModuleType, np.ufunc, np.dtype, enum.Enum, frozenset, UnionType, np.finfo, np.iinfo, type(np.sum))


def class_dict(kind: type) -> dict[str, Any]:
    """Returns the dict behind a class's read-only mapping, which a guard can read without running code."""
    names: dict[str, Any] = gc.get_referents(vars(kind))[0]
    return names


def is_prelude(names: dict[str, Any]) -> bool:
    """Tells whether these are the globals of a prelude, taut's own Python for other libraries' functions."""
    return names.get("__package__") == __package__ and names["__name__"].endswith("prelude")


def is_users(function: FunctionType, package: str) -> bool:
    """Tells whether calls into a function are read: it is not installed, or is in the fused one's package."""
    if is_prelude(function.__globals__):
        return True
    home = package_of(function)
    return home not in ("numpy", "taut") and (home == package or not is_installed(function.__code__.co_filename))


def _is_plain_array(value: Any) -> bool:
    return (
        type(value) is np.ndarray
        and has_kernels(value.dtype)
        and value.flags.aligned
        and not any(stride % value.itemsize for stride in value.strides)
    )


def _is_odd_array(value: Any) -> bool:
    return type(value) is np.ndarray and not _is_plain_array(value)


def _is_long_text(value: Any) -> bool:
    return type(value) is str and len(value) > MAX_ITEMS


def _constant_key(value: Any) -> Hashable:
    return value if type(value) is str else id(value)


def _is_new_constant(kind: type, known: dict[Hashable, Any], value: Any) -> bool:
    return type(value) is kind and _constant_key(value) not in known


def _original_of(dtype: DType) -> DType | None:
    """Returns NumPy's own dtype if this is a copy of that, as one that was unpickled is."""
    usual = np.dtype(dtype.type) if has_kernels(dtype) and dtype.metadata is None else None
    return usual if usual is not None and usual is not dtype and usual == dtype else None


def _is_like(usual: DType, dtype: Any) -> bool:
    return type(dtype) is type(usual) and dtype == usual and dtype.metadata is None


class Inputs(Guards):
    """The layer that turns real objects into values, with a guard for each thing that it assumes of them."""

    def __init__(self, arguments: Sequence[Any], seen: dict[Hashable, Any], package: str, is_graph: bool) -> None:
        super().__init__(arguments, seen, is_graph)
        self.package = package
        self.feeds: dict[Node, Source] = {}  # a graph's inputs
        self.base_nodes: dict[Storage, Node] = {}
        self.origins: dict[int, tuple[Any, Source]] = {}  # of the tuples and methods that came from outside
        self.arrays: list[tuple[Array, Source]] = []
        self.references: list[Reference] = []
        self.layouts: dict[Any, Any] = {}  # of the lists that are held as rows, by where they are made
        self.item_shapes: dict[Any, tuple[int, ...]] = {}  # likewise
        self.samples: dict[Reference, Any] = {}  # what samples of real containers hold
        self.levels_read: set[tuple[Reference, int]] = set()
        self.iterated: list[Any] = []  # the real lists that open loops go through
        self.saw_tensors = self.reads_labelled = self.writes_outside = False
        self.takes_snapshot = False  # the graph is for now only, so what it reads goes into it as it is
        self.follows_data = False  # and it takes the branches that the arrays take now
        self.most_values = _MAX_VALUES
        self._objects: dict[int, tuple[Any, Source]] = {}

    def read(self, value: Any) -> Any:
        """Looks at an `Outside` value, which guards its type. Any other value is returned as it is."""
        if type(value) is not Outside:
            return value
        if (key := key_of(value.source)) not in self._resolved:
            self._resolved[key] = self._described(value.source, self.example(value.source))
        return self._resolved[key]

    def _described(self, source: Source, value: Any) -> Any:
        """Returns the value that stands for a real object, and adds the guards that make it valid."""
        kind = type(value)
        if issubclass(kind, np.dtype) and (usual := _original_of(value)) is not None:
            self.guard(source, "passes", partial(_is_like, usual))
            return usual
        is_library = kind is FunctionType and not is_users(value, self.package)
        is_builtin = kind is BuiltinFunctionType and type(value.__self__) in (ModuleType, NoneType)
        if (
            kind in _SINGLETONS
            or kind is WrapperDescriptorType
            or issubclass(kind, _BY_IDENTITY)
            or is_library
            or is_builtin
        ):
            return self._pinned(source, "is", value)
        if kind is str and _is_long_text(value) and not (self.is_graph or self.is_model):
            self.guard(source, "passes", _is_long_text)
            return Reference(source, str)
        if kind is str or kind.__module__ == "taut.quantization":
            return self._pinned(source, "equals" if kind is str else "is", value)
        if self.is_graph and kind in (Node, Expr):
            return self._graph_array(value if kind is Node else value.node)
        if (
            is_large_integer(value) and isinstance(source, Item) and isinstance(source.container, Held)
        ):  # such as a mask
            self.guard(source, "equals", value)
            return value
        if is_large_integer(value) or _is_odd_array(value):
            self.guard(source, "passes", is_large_integer if kind is int else _is_odd_array)
            raise Unsupported(
                "an integer needs over 64 bits"
                if kind is int
                else f"an array is unaligned or has the dtype {value.dtype.str}"
            )
        if is_number_type(kind):
            return self._number(source, value)
        if kind is not np.ndarray:
            self.guard(source, "type", kind)
        if issubclass(kind, Tensor):
            return self._tensor(source, value)
        if kind in (range, slice):
            return (Range if kind is range else slice)(
                *(self.read(Outside(Attribute(source, x))) for x in ("start", "stop", "step"))
            )
        if kind is FunctionType:
            return self._function(source, value)
        if (inner := definition_of(value)) is not None and inner.is_plain:
            return self.read(Outside(Attribute(Attribute(source, "definition"), "function")))
        if kind in (MethodType, BuiltinFunctionType):
            function = Outside(Attribute(source, "__func__" if kind is MethodType else "__name__"))
            return self._from(source, Method(self.read(function), Outside(Attribute(source, "__self__"))))
        if (kind is tuple or (is_plain_named_tuple(kind) and not kind.__dictoffset__)) and len(value) <= MAX_ITEMS:
            self.guard(source, "length", len(value))
            return self._from(source, tuple.__new__(kind, [Outside(Item(source, k)) for k in range(len(value))]))
        if id(value) in self._objects:
            known, first = self._objects[id(value)]
            self.guard(source, "same", first)
            return known
        known = self._array(source, value) if kind is np.ndarray else self._object(source, value)
        self._objects[id(value)] = known, source
        self.references += [known] if isinstance(known, Reference) else []
        return known

    def _pinned(self, source: Source, test: str, value: Any) -> Any:
        """Returns a value as a constant. A source that keeps giving new ones must not go on making programs."""
        known = self.seen.setdefault(("constants", key_of(source)), {})
        if len(known) < MAX_ITEMS:
            known[_constant_key(value)] = value
        if _constant_key(value) in known or self.is_graph or self.is_model:
            self.guard(source, test, value)
            return value
        self.guard(source, "passes", partial(_is_new_constant, type(value), known))
        if type(value) is str:
            return Reference(source, str)
        raise Unsupported(f"{self.source_name(source)} is a new {type(value).__name__} at each call")

    def _object(self, source: Source, value: Any) -> Any:
        return Reference(source, type(value))

    def memory_of(self, source: Source) -> Any:
        """Returns a NumPy array with the address and the layout of an array from outside."""
        return self.example(source)

    def _from(self, source: Source, value: Any) -> Any:
        """Remembers a value's source, so that an exit hands back the very same object."""
        self.origins[id(value)] = value, source
        return value

    def _function(self, source: Source, function: FunctionType) -> Function:
        self.guard(Attribute(source, "__code__"), "is", function.__code__)
        if not isinstance(source, Held):  # one function's globals cannot be replaced
            self.guard(Attribute(source, "__globals__"), "is", function.__globals__)
        closure = Attribute(source, "__closure__")
        cells = [
            Held(cell) if isinstance(source, Held) else Item(closure, k)
            for k, cell in enumerate(function.__closure__ or ())
        ]
        self._cell_names.update(zip(map(key_of, cells), function.__code__.co_freevars, strict=True))
        return Function(function.__code__, function.__globals__, source, tuple(map(Outside, cells)))

    def _has_varied(self, key: Hashable, value: int) -> bool:
        if self.seen.setdefault(key, value) != value:
            self.seen[key] = None
        return self.seen[key] is None

    def _has_few_values(self, key: Hashable, value: int) -> bool:
        """Tells whether guards may still pin an input. One that keeps changing must not go on making programs."""
        if abs(value) <= MAX_ITEMS and self.most_values == _MAX_VALUES:  # there are only so many of these
            return True
        values = self.seen.setdefault(("values", key), set())
        values.update([value] * (len(values) <= self.most_values))
        return len(values) <= self.most_values

    def _number(self, source: Source, value: Any) -> Any:
        kind = type(value)
        if self.is_graph and (self.takes_snapshot or kind is int):
            self.guard(source, "equals", value)
            return value
        node = self.variable(np.dtype(kind), "x")
        self.feeds[node] = source
        self.given(source, ir.Input(kind, node))
        if node.dtype == INT64 and abs(int(value)) < _SMALL and self._has_few_values(key_of(source), int(value)):
            size = self.facts.symbol(node, -_SMALL, _SMALL, int(value))
            self.facts.is_at_least(size, -_SMALL), self.facts.is_at_least(_SMALL, size)
            self.facts.varies[next(symbols_of(size))] = partial(self._has_varied, key_of(source), int(value))
            node = self.integer(size)
        return Scalar(kind, node, source)

    def _tensor(self, source: Source, tensor: Tensor) -> Array:
        quantization = Attribute(source, "_quantization")
        if tensor.quantization is not None:
            self.guard(quantization, "other", Held(None))
            raise Unsupported("a tensor is quantized: use .dequantize() for real values, or .raw for codes")
        self.guard(quantization, "is", None)
        self.saw_tensors = True
        if self.is_graph:
            node = tensor._operand() if self.takes_snapshot else self._feed(Attribute(source, "_array"), tensor._array)
            return self._graph_array(node)
        if type(tensor._array) is not np.ndarray:
            raise Unsupported(f"a tensor is on {tensor.device}")
        array: Array = self.read(Outside(Attribute(source, "_array")))
        array.writable = False
        return array

    def _feed(self, source: Source, array: Any) -> Node:
        node = graph.input_node(self.source_name(source), array.shape, array.dtype)
        self.feeds[node] = source
        return node

    def _graph_array(self, node: Node) -> Array:
        strides = dense_strides(node.shape)
        storage = Storage(ir.View(self.buffer(), 0, node.shape, strides, node.dtype), is_outside=True)
        self.base_nodes[storage] = node
        return Array(storage, storage.layout, writable=False)

    def _array(self, source: Source, array: Any) -> Array:
        if self.is_graph and self.takes_snapshot:
            copy = array.copy("K")
            copy.setflags(write=False)
            return self._graph_array(graph.data(copy))
        if self.is_graph:
            return self._graph_array(self._feed(source, array))
        shape = tuple(self._length((key_of(source), "shape", axis), n) for axis, n in enumerate(array.shape))
        strides: list[Dim] = [stride // array.itemsize for stride in array.strides]
        dense: Dim = 1
        dense_example = 1
        for axis in sorted(range(array.ndim), key=lambda axis: (abs(array.strides[axis]), array.shape[axis])):
            example = array.strides[axis] // array.itemsize
            if dense_example == abs(example):
                strides[axis] = dense if example > 0 else dense * -1
            else:
                strides[axis] = self._length((key_of(source), "strides", axis), example)
            dense = (strides[axis] * (1 if example > 0 else -1) * shape[axis]) if example else dense
            dense_example = abs(example) * array.shape[axis] if example else dense_example
        storage = Storage(ir.View(self.buffer(is_outside=True), 0, shape, tuple(strides), array.dtype), is_outside=True)
        for other, place in self.arrays:
            if np.may_share_memory(array, self.memory_of(place)):
                # So does each variable of the program's that may have been given that array by now.
                for number in [x for x in other.view.buffer.overlaps if x > 0 or x == other.view.buffer.number]:
                    storage.layout.buffer.link(self.buffers[number])
        self.given(source, ir.Input(np.ndarray, storage.layout))
        self.arrays.append((value := Array(storage, storage.layout), source))
        return value

    def _length(self, key: Hashable, example: int) -> Dim:
        """Returns a constant until the length has been seen to vary. Lengths that are equal now share a symbol."""
        if not self._has_varied(key, example) or abs(example) <= TINY:
            return example
        if (known := self._resolved.get(("length", example))) is None:
            node, is_early = self.variable(INT64, "n"), example < 0 or self._has_few_values(key, example)
            known = self.facts.length(node, example) if is_early else self.facts.symbol(node, 0, 2**48)
            self._resolved["length", example] = known
        return known

    def source_of(self, storage: Storage) -> Source:
        return next(source for array, source in self.arrays if array.storage is storage)

    def require_writable(self, buffer: ir.Buffer) -> None:
        """Refuses a write to a buffer unless each array from outside that it may overlap is writable."""
        for array, source in self.arrays:
            if buffer.may_overlap(array.view.buffer):
                if self.reads_labelled:
                    raise Unsupported(SHARED_WITH_LABELS)
                self.writes_outside = True
                if not self.memory_of(source).flags.writeable:
                    self.guard(Attribute(Attribute(source, "flags"), "writeable"), "is", False)
                    raise ReadOnly
                self.given(source, ir.Input(np.ndarray, array.view, writable=True))

    def apart(self) -> list[tuple[ir.View, ir.View]]:
        """Returns the pairs of inputs that the program takes to share no memory."""
        arrays = [(given.value, given.writable) for given in self.inputs if isinstance(given.value, ir.View)]
        pairs = ((a, b, x or y) for k, (a, x) in enumerate(arrays) for b, y in arrays[:k])
        return [
            (a, b)
            for a, b, matters in pairs
            if matters and not a.buffer.may_overlap(b.buffer) and 0 not in a.shape + b.shape
        ]
