"""A kernel's parameters, and its loads and stores at the current indices."""

from collections import defaultdict
from collections.abc import Sequence

from taut.codegen.conversions import to_memory
from taut.codegen.function import Function
from taut.codegen.ir import I32, I64, Type, Value, from_lanes, integer
from taut.codegen.terms import TermWriter
from taut.planner.gpu import Grid
from taut.planner.kernel import Access, Kernel, Store, Stride

GLOBAL = Type("ptr addrspace(1)", "p", 64)


class ThreadWriter(TermWriter):
    """Addresses are integers until they are used. LLVM then finds the instructions that multiply and add at once."""

    def __init__(self, function: Function, kernel: Kernel) -> None:
        super().__init__(function, kernel, kept_bytes=0)
        self.grid: Grid = kernel.grid
        self.index_type = I64 if self.grid.wide else I32
        self.indices: dict[int, Value] = {}
        self._offsets: dict[int, set[int]] = defaultdict(set)
        for term in kernel.terms:
            if term.op == "load":
                self._offsets[term.detail.pointer].add(term.detail.offset)

    def parameter(self, position: int) -> Value:
        (block,) = self.function.parameters
        return self.function.pure(f"extractvalue {block}, {position}", I64, 1, block)

    def word(self, position: int) -> Value:
        return self.parameter(self.grid.pointers + 1 + position)

    def index_word(self, position: int) -> Value:
        return self.word(position).to(self.index_type)

    def _step(self, step: Stride) -> Value:
        return (
            self.function.constant(step.known or 0, self.index_type)
            if step.word is None
            else self.index_word(step.word)
        )

    def _distance(self, access: Access) -> Value:
        moving = [self.indices[axis] * self._step(step) for axis, step in enumerate(access.steps) if step.known != 0]
        return sum(moving[1:], moving[0]) if moving else self.function.constant(0, self.index_type)

    def _address(self, access: Access, type: Type) -> Value:
        """Give the first lane's address, without the access's offset."""
        return _moved(self.parameter(access.pointer), self._distance(access), type)

    def _lane_addresses(self, access: Access, type: Type, lanes: int) -> list[Value]:
        first = self._address(access, type) + access.offset * type.bits // 8
        step = self._step(access.steps[self.kernel.vector])
        return [first, *(_moved(first, step * lane, type) for lane in range(1, lanes))]

    def _moves_whole_vectors(self, access: Access, offsets: set[int]) -> bool:
        """Whether these interleaved accesses together fill aligned vectors."""
        return access.pointer in self.grid.aligned and access.steps[self.kernel.vector].known == len(offsets)

    def position(self, access: Access, type: Type) -> Value:
        first = self.word(access.pointer).to(type) + self._distance(access).to(type)
        step = access.steps[self.kernel.vector]
        if step.known == 0:
            return first
        return first + self.function.vector(range(self.kernel.lanes), type) * self._step(step).to(type)

    def load(self, access: Access, type: Type, moved: Value | None) -> Value:
        if access.pointer in self.grid.by_value:
            return self.parameter(access.pointer).to(integer(type.bits)).bitcast(type)
        lanes, step = self.kernel.lanes, access.steps[self.kernel.vector]
        if moved is None and self._moves_whole_vectors(access, fields := self._offsets[access.pointer]):
            start, size = self._address(access, type), lanes * type.bits // 8
            parts = [self._read(start + part * size, type, lanes) for part in range(len(fields))]
            elements = [part.lane(lane) for part in parts for lane in range(lanes)]
            return parts[0] if len(parts) == 1 else from_lanes(elements[access.offset :: len(fields)])
        addresses = self._lane_addresses(
            access, type, lanes if step.known != 0 else 1 if moved is None else moved.lanes
        )
        if moved is not None:
            addresses = [_moved(address, moved.lane(lane), type) for lane, address in enumerate(addresses)]
        return from_lanes([self._read(address, type, 1) for address in addresses])

    def _read(self, address: Value, type: Type, lanes: int) -> Value:
        """Every index is kept inside its axis, so a load is safe wherever it is moved to."""
        pointer, hint = address.to(GLOBAL), "" if self.kernel.in_place else ", !invariant.load !{}"
        text = f"load {type.spelled(lanes)}, {pointer}, align {lanes * type.bits // 8}{hint}"
        return self.function.pure(text, type, lanes, pointer)

    def store(self, stores: Sequence[Store]) -> None:
        by_pointer: dict[int, dict[Access, Value]] = defaultdict(dict)
        for term, access in stores:
            lanes = 1 if access.steps[self.kernel.vector].known == 0 else self.kernel.lanes
            by_pointer[access.pointer][access] = to_memory(self.values[term], self.kernel.terms[term].dtype).splat(
                lanes
            )
        for values in by_pointer.values():
            if self._moves_whole_vectors(next(iter(values)), {access.offset for access in values}):
                self._store_whole(values)
                continue
            for access, value in values.items():
                for lane, address in enumerate(self._lane_addresses(access, value.type, value.lanes)):
                    self.function.store(address.to(GLOBAL), value.lane(lane))

    def _store_whole(self, values: dict[Access, Value]) -> None:
        fields = [values[access] for access in sorted(values, key=lambda access: access.offset)]
        type, lanes = fields[0].type, fields[0].lanes
        start, size = self._address(next(iter(values)), type), lanes * type.bits // 8
        elements = [field.lane(lane) for lane in range(lanes) for field in fields]
        for part in range(len(fields)):
            vector = fields[0] if len(fields) == 1 else from_lanes(elements[part * lanes : (part + 1) * lanes])
            self.function.store((start + part * size).to(GLOBAL), vector, align=size)


def _moved(address: Value, elements: Value, type: Type) -> Value:
    return address + elements.to(I64) * (type.bits // 8)
