"""Loads and stores for several iterations of a loop at once."""

from typing import Any

from taut.backend.access import MemoryWriter, is_contiguous
from taut.backend.scalars import Parts, part_dtypes
from taut.backend.vectorising import WIDE_STEP, Lanes
from taut.codegen.conversions import from_memory, memory_type, to_memory
from taut.codegen.ir import BOOL, I64, PTR, Value, from_lanes, integer
from taut.graph import Dim, Node
from taut.graph.sizes import volume
from taut.ir import program as ir
from taut.ir.facts import linear_in


class LaneMemory(MemoryWriter):
    """Keeps each private array on the stack, with the lanes' copies of each element side by side."""

    def __init__(self, outer: MemoryWriter, lanes: Lanes) -> None:
        super().__init__(outer.f, outer.classes)
        self.lanes, self.plan, self._outer, self._counter = lanes.width, lanes, outer, lanes.counter
        self.mask: Value | None = None  # the lanes that run the present statement, unless all do
        self.first: Value  # the first lane's iteration
        self._copies: dict[ir.Buffer | ir.View, Value] = {}
        self.known |= {node: parts for node, parts in outer.known.items() if node.op.name.startswith("libm.")}
        self._ramp = self.f.vector(range(lanes.width), I64)

    def _place(self, buffer: ir.Buffer) -> Value:
        return self._outer._place(buffer)

    def _undefined(self, variable: Node) -> Parts:
        return self._outer.parts(variable)

    def within(self, condition: Value) -> Value:
        """Mask a condition to the running lanes. The others may have computed anything."""
        condition = condition.splat(self.lanes)
        return condition if self.mask is None else self.mask.select(condition, False)

    @property
    def running(self) -> Value:
        return self.f.constant(True, BOOL, self.lanes) if self.mask is None else self.mask

    def _copy_of(self, view: ir.View) -> tuple[Value, Dim] | None:
        """Give the lanes' own copy of a view's memory and its offset there, if they have one."""
        if view.buffer in self.plan.private:
            assert view.buffer.layout is not None
            return self._copy(view.buffer, view.buffer.layout), view.offset
        row = self.plan.rows.get(view)
        return row and (self._copy(row, row), view.offset - row.offset)

    def _copy(self, key: ir.Buffer | ir.View, whole: ir.View) -> Value:
        if key not in self._copies:
            self._copies[key] = self.f.stack(int(volume(whole.shape)) * whole.dtype.itemsize * self.lanes)
        return self._copies[key]

    def _in_copy(self, start: Value, view: ir.View, index: Value, part: int) -> Value:
        dtypes = part_dtypes(view.dtype)
        position = (index * len(dtypes) + part) * self.lanes
        return start.offset(position + self._ramp if index.lanes > 1 else position, memory_type(dtypes[0]))

    def _offset(self, offset: Dim, distance: Value | None) -> Value:
        return self.size(offset) if distance is None else self.size(offset) + distance

    def _stepping(self, view: ir.View, distance: Value | None) -> tuple[Value, Dim] | None:
        """Give the first lane's offset and the step from each lane to the next, if that is always the same."""
        if (found := linear_in(view.offset, self._counter)) is None:
            return None
        step, rest = self.size(found[0]), self._offset(found[1], distance)
        return (rest + step * self.first, found[0]) if step.lanes == rest.lanes == 1 else None

    def _is_direct(self, view: ir.View, step: Dim) -> bool:
        return self.mask is None or step == 0 or is_contiguous(view, step)

    def load(self, view: ir.View, distance: Value | None = None, *_: Any) -> Parts:
        if (copy := self._copy_of(view)) is not None:
            return self._load_copy(copy[0], view, self._offset(copy[1], distance))
        return self._load_shared(view, distance)

    def _load_copy(self, start: Value, view: ir.View, index: Value) -> Parts:
        pointers = [self._in_copy(start, view, index, k) for k in range(len(part_dtypes(view.dtype)))]
        dtype = part_dtypes(view.dtype)[0]
        if index.lanes > 1:
            loaded = [from_lanes([self.f.load(x, memory_type(dtype)) for x in self._safe(each)]) for each in pointers]
        else:
            loaded = [self.f.load(pointer, memory_type(dtype), self.lanes) for pointer in pointers]
        return tuple(from_memory(value, dtype) for value in loaded)

    def _load_shared(self, view: ir.View, distance: Value | None) -> Parts:
        f, whole, stepping = self.f, view._replace(offset=0), self._stepping(view, distance)
        step = stepping[1] if stepping and type(stepping[1]) is int else 0
        if stepping and 1 < step <= WIDE_STEP and self.mask is None and view.dtype.kind != "c":
            return (self._load_spaced(whole, stepping[0], step),)
        if stepping is not None and self._is_direct(view, stepping[1]):
            return super().load(whole, *stepping, self.lanes, self.mask)
        offsets = self._offset(view.offset, distance).splat(self.lanes)

        def gathered() -> Parts:  # a lane that is not running takes the array's first element
            inside = offsets if self.mask is None else self.mask.select(offsets, 0)
            return super(LaneMemory, self).load(whole, inside, 0, self.lanes)

        if stepping is not None or view.dtype.kind == "c" or not self.plan.varying.follows(view, self._counter.node):
            return gathered()
        # An index that is wrapped or clamped steps by one, except at the ends.
        steady = f.pure(f"freeze {offsets}", I64, self.lanes, offsets)
        (result,) = (f.variable(x.splat(self.lanes)) for x in self.zeros(view.dtype))
        with self.aside(), f.choose(steady.ne(steady.lane(0) + self._ramp).any()) as choice:
            result.set(gathered()[0])
            choice.otherwise()
            result.set(super().load(whole, steady.lane(0), 1, self.lanes, self.mask)[0])
        return (f.final(result),)

    def _load_spaced(self, whole: ir.View, first: Value, step: int) -> Value:
        """Load whole vectors and pick the lanes' elements from them. The last moves back, to end with the last lane."""
        lanes, picked = self.lanes, None
        for start in (min(k * lanes, (lanes - 1) * (step - 1)) for k in range(step)):
            (loaded,) = super().load(whole, first + start, 1, lanes)
            sources = [lanes + at if 0 <= (at := lane * step - start) < lanes else lane for lane in range(lanes)]
            picked = (loaded if picked is None else picked).shuffle(sources, loaded)
        assert picked is not None
        return picked

    def _safe(self, pointers: Value) -> list[Value]:
        """Give each lane's pointer, or a dummy on the stack for a lane that is not running."""
        pointers = pointers if self.mask is None else self.mask.select(pointers, self.f.stack(8))
        return [pointers.lane(lane) for lane in range(self.lanes)]

    def store(self, view: ir.View, parts: Parts, distance: Value | None = None, *_: Any) -> None:
        if (copy := self._copy_of(view)) is not None:
            self._store_copy(copy[0], view, parts, self._offset(copy[1], distance))
        else:
            self._store_shared(view, parts, distance)

    def _store_copy(self, start: Value, view: ir.View, parts: Parts, index: Value) -> None:
        for position, (part, dtype) in enumerate(zip(parts, part_dtypes(view.dtype), strict=True)):
            pointer, value = self._in_copy(start, view, index, position), to_memory(part, dtype).splat(self.lanes)
            if index.lanes > 1:
                self._scatter(pointer, value)
            else:
                self.blend(pointer, value)

    def blend(self, place: Value, value: Value) -> None:
        """Changes the running lanes of a vector on the stack."""
        value = value.splat(self.lanes)
        old = None if self.mask is None else self.f.load(place, value.type, self.lanes, align=1)
        self.f.store(place, value if self.mask is None or old is None else self.mask.select(value, old), align=1)

    def _scatter(self, pointers: Value, value: Value) -> None:
        for lane, pointer in enumerate(self._safe(pointers)):
            self.f.store(pointer, value.lane(lane))

    def _store_shared(self, view: ir.View, parts: Parts, distance: Value | None) -> None:
        whole, stepping = view._replace(offset=0), self._stepping(view, distance)
        if stepping is not None and stepping[1] != 0 and self._is_direct(view, stepping[1]):
            super().store(whole, parts, *stepping, self.lanes, self.mask)
            return
        offsets = self._offset(view.offset, distance).splat(self.lanes)
        pointers = self.f.load(self._place(view.buffer), PTR).offset(offsets, integer(8 * view.dtype.itemsize))
        for position, (part, dtype) in enumerate(zip(parts, part_dtypes(view.dtype), strict=True)):
            self._scatter(pointers.offset(position, memory_type(dtype)), to_memory(part, dtype))

    def fetch(self, row: ir.View) -> None:
        """Copy each lane's row from memory to the stack."""
        with self.aside(), self.f.count(0, self.size(row.shape[0])) as index:
            self._store_copy(self._copy(row, row), row, self._load_shared(row, index), index)

    def put_back(self, row: ir.View) -> None:
        """Copy each lane's row from the stack to memory."""
        with self.aside(), self.f.count(0, self.size(row.shape[0])) as index:
            self._store_shared(row, self._load_copy(self._copy(row, row), row, index), index)

    def each_element(self, buffer: ir.Buffer, is_kept: bool) -> None:
        """Gives every lane the values of a scratch array, or else gives that array the last lane's."""
        whole = buffer.layout
        assert whole is not None
        with self.aside(), self.f.count(0, self.size(volume(whole.shape))) as index:
            if is_kept:
                self._outer.store(whole, tuple(x.lane(self.lanes - 1) for x in self.load(whole, index)), index)
            else:
                self.store(whole, self._outer.load(whole, index), index)
