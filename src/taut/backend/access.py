"""A program's loads and stores, of scalars and of vectors."""

from collections.abc import Iterable
from typing import Any

from taut.backend.scalars import Parts, ScalarWriter, part_dtypes
from taut.codegen.conversions import from_memory, memory_type, to_memory
from taut.codegen.cpu.vectors import reversed_lanes
from taut.codegen.function import Function
from taut.codegen.ir import BOOL, I64, PTR, U64, Type, Value, from_lanes, halves, integer, maximum, minimum
from taut.graph import Node
from taut.ir import program as ir

_FIRST_TAG = 10  # in the module's numbered metadata


def is_contiguous(view: ir.View, stride: Any) -> bool:
    """Tell whether lanes that are so many elements apart take a single load or store."""
    return bool(stride == 1 or (stride == -1 and view.dtype.kind != "c"))


def _interleaved(first: Value, second: Value) -> Value:
    return first.shuffle([lane + side * first.lanes for lane in range(first.lanes) for side in (0, 1)], second)


class MemoryWriter(ScalarWriter):
    lanes = 1  # the iterations that it writes at once

    def __init__(self, function: Function, classes: dict[int, int]) -> None:
        """`classes` numbers the buffers so that those with different numbers never overlap."""
        super().__init__(function)
        self.classes = classes
        self._data: dict[ir.Buffer, Value] = {}

    def _place(self, buffer: ir.Buffer) -> Value:
        """Give the stack slot that holds a buffer's address."""
        if buffer not in self._data:
            self._data[buffer] = self.f.stack(8)
        return self._data[buffer]

    def point(self, buffer: ir.Buffer, data: Value) -> None:
        """Set a buffer's address."""
        self.f.store(self._place(buffer), data)

    def address(self, view: ir.View) -> Value:
        data = self.f.load(self._place(view.buffer), PTR)
        return data.offset(self.size(view.offset), integer(8 * view.dtype.itemsize))

    def extent(self, view: ir.View) -> tuple[Value, Value]:
        """Give a view's lowest address, and the one just past its highest."""
        low = self.address(view).to(I64)
        high = low + view.dtype.itemsize
        for length, stride in zip(view.shape, view.strides, strict=True):
            reach = self.size((length - 1) * stride * view.dtype.itemsize)
            low, high = low + minimum(reach, 0), high + maximum(reach, 0)
        return low.to(U64), high.to(U64)

    def overlap(self, pairs: Iterable[tuple[ir.Buffer, ir.Buffer]]) -> Value:
        """Test whether the extents of any of these pairs of buffers overlap."""
        found = self.f.constant(False, BOOL)
        for pair in pairs:
            (low, high), (other_low, other_high) = (self.extent(x.layout) for x in pair if x.layout)
            found |= (low < other_high) & (other_low < high)
        return found

    def prepare(self, operand: ir.View | Node) -> None:
        """Compute an operand's scalars here, so that later branches can share them."""
        if isinstance(operand, Node):
            self.parts(operand)
        else:
            for dim in (operand.offset, *operand.shape, *operand.strides):
                self.size(dim)

    def _tag(self, buffer: ir.Buffer) -> str:
        """Give the metadata that tells LLVM which accesses cannot alias, in the form that C uses for types."""
        declarations, number = self.f.module.declarations, _FIRST_TAG + 2 + 2 * self.classes.get(buffer.number, 0)
        declarations["!root"] = f'!{_FIRST_TAG} = !{{!"buffers"}}'
        declarations[f"!{number}"] = (
            f'!{number + 1} = !{{!"class {number}", !{_FIRST_TAG}, i64 0}}\n'
            f"!{number} = !{{!{number + 1}, !{number + 1}, i64 0}}"
        )
        return f"!tbaa !{number}"

    def _pointers(self, view: ir.View, distance: Value | None, stride: Any, lanes: int) -> list[Value]:
        """Give a pointer for each lane, or a single one if the lanes lie side by side or are all the same."""
        start, element = self.address(view), integer(8 * view.dtype.itemsize)
        if distance is not None and distance.lanes > 1:
            steps = [distance.lane(lane) + self.size(stride * lane) for lane in range(lanes)]
            return [start.offset(step, element) for step in steps]
        start = start if distance is None else start.offset(distance, element)
        if lanes == 1 or stride == 0 or is_contiguous(view, stride):
            return [start.offset(1 - lanes, element) if stride == -1 else start]
        return [start.offset(self.size(stride * lane), element) for lane in range(lanes)]

    def load(
        self, view: ir.View, distance: Value | None = None, stride: Any = 0, lanes: int = 1, mask: Value | None = None
    ) -> Parts:
        """Load from `distance` elements into a view, with `stride` elements from each lane to the next."""
        pointers, parts = self._pointers(view, distance, stride, lanes), []
        if view.dtype.kind == "c" and stride == 1 and len(pointers) < lanes:
            type = memory_type(part_dtypes(view.dtype)[0])
            pairs = self._load(view, pointers[0], type, 2 * lanes, None if mask is None else _interleaved(mask, mask))
            return tuple(pairs.shuffle(range(side, 2 * lanes, 2)) for side in (0, 1))
        for position, dtype in enumerate(part_dtypes(view.dtype)):
            type, width = memory_type(dtype), lanes if len(pointers) == 1 and stride != 0 else 1
            wanted = None if mask is None or width == 1 else reversed_lanes(mask) if stride == -1 else mask
            loaded = [self._load(view, x.offset(position, type), type, width, wanted) for x in pointers]
            value = reversed_lanes(loaded[0]) if width > 1 and stride == -1 else from_lanes(loaded)
            parts.append(from_memory(value, dtype))
        return tuple(parts)

    def _load(self, view: ir.View, pointer: Value, type: Type, lanes: int, mask: Value | None) -> Value:
        f = self.f
        if mask is not None:
            name = f"llvm.masked.load.{type.suffix(lanes)}.p0"
            return f.call(name, type, pointer, mask, f.constant(0, type, lanes), lanes=lanes)
        text = f"load {type.spelled(lanes)}, {pointer}, align {type.bits // 8}, {self._tag(view.buffer)}"
        return f.effect(text, type, lanes)

    def store(
        self,
        view: ir.View,
        parts: Parts,
        distance: Value | None = None,
        stride: Any = 0,
        lanes: int = 1,
        mask: Value | None = None,
    ) -> None:
        f, pointers = self.f, self._pointers(view, distance, stride, lanes)
        values = [to_memory(x, dtype).splat(lanes) for x, dtype in zip(parts, part_dtypes(view.dtype), strict=True)]
        if view.dtype.kind == "c" and len(pointers) < lanes and stride == 1:
            values, mask = [_interleaved(*values)], None if mask is None else _interleaved(mask, mask)
        for position, value in enumerate(values):
            if len(pointers) == 1 and stride == -1:
                value, mask = reversed_lanes(value), None if mask is None else reversed_lanes(mask)
            if mask is not None:
                f.call(f"llvm.masked.store.{value.type.suffix(value.lanes)}.p0", None, value, pointers[0], mask)
                continue
            for lane, pointer in enumerate(pointers):
                stored, target = value if len(pointers) == 1 else value.lane(lane), pointer.offset(position, value.type)
                f.emit(f"store {stored}, {target}, align {value.type.bits // 8}, {self._tag(view.buffer)}")

    def store_first(self, view: ir.View, value: Value, distance: Value, count: Value) -> None:
        """Store the first `count` lanes of a vector side by side, as whole vectors of fewer lanes."""
        with self.aside(), self.f.choose(count.eq(value.lanes)) as choice:
            self.store(view, (value,), distance, 1, value.lanes)
            choice.otherwise()
            while value.lanes > 1:
                low, high = halves(value)
                with self.aside(), self.f.when(is_whole := (count & low.lanes).ne(0)):
                    self.store(view, (low,), distance, 1, low.lanes)
                value, distance = is_whole.select(high, low), distance + (count & low.lanes)
