"""Accesses that are strided along the vector axis go through a transposed copy on the stack.

A kernel without inner axes copies a tile at a time. One with short rows copies a vector's worth of rows at a time, and
so reduces them side by side instead of across lanes.
"""

from taut.codegen.conversions import memory_type
from taut.codegen.cpu import vectors
from taut.codegen.cpu.memory import VectorWriter
from taut.codegen.function import Function
from taut.codegen.ir import Type, Value
from taut.planner.kernel import Access, Kernel


class TransposingWriter(VectorWriter):
    def __init__(self, function: Function, kernel: Kernel, kept_bytes: int) -> None:
        super().__init__(function, kernel, kept_bytes)
        loads = [(term.detail, term.dtype) for term in kernel.terms if term.op == "load" and not term.args]
        stores = [(store.access, kernel.terms[store.term].dtype) for store in kernel.stores]
        self._copied_in, self._copied_out = (
            {access: memory_type(dtype) for access, dtype in accesses if access.pointer in kernel.transposed}
            for accesses in (loads, stores)
        )
        self._across = kernel.outer if kernel.inner else kernel.vector - 1
        self._corner: dict[int, Value] = {}
        self._copies: dict[int, Value] = {}
        if not kernel.transposed:
            return
        if kernel.inner:
            self._width, height = function.constant(kernel.lanes), self.word(self._across)
        else:  # the last tile is less than twice as long
            self._width, height = (self.word(kernel.tile_word(axis)) * 2 for axis in (kernel.vector, self._across))
            self._width += 16  # so that rows do not share the cache's sets
        for access, type in (self._copied_in | self._copied_out).items():
            self._copies[access.pointer] = function.stack(self._width * height * (type.bits // 8))

    def copy_in(self, along: tuple[Value, Value], across: tuple[Value, Value]) -> None:
        """Transpose a block onto the stack. `along` and `across` are each a start and a length."""
        self._corner = {self.kernel.vector: along[0], self._across: across[0]}
        self._lengths = along[1], across[1]
        for access, type in self._copied_in.items():
            self._transpose(type, *self._in_copy(access), *self._in_memory(access, type), *self._lengths)

    def copy_out(self) -> None:
        for access, type in self._copied_out.items():
            self._transpose(type, *self._in_memory(access, type), *self._in_copy(access), *self._lengths[::-1])

    def _transpose(self, type: Type, *arguments: Value) -> None:
        self.function.call(vectors.transposer(self.function.module, type.bits), None, *arguments)

    def _in_copy(self, access: Access) -> tuple[Value, Value]:
        return self._copies[access.pointer], self._width

    def _in_memory(self, access: Access, type: Type) -> tuple[Value, Value]:
        return self.address(access, type, self._corner), self.step(access.steps[self.kernel.vector])

    def _current(self, access: Access, type: Type) -> Value:
        along, across = (self.indices[axis] - self._corner[axis] for axis in (self.kernel.vector, self._across))
        return self._copies[access.pointer].offset(across * self._width, type).offset(along, type)

    def load(self, access: Access, type: Type, moved: Value | None) -> Value:
        if moved is None and access in self._copied_in:
            return self.function.load(self._current(access, type), type, self.kernel.lanes)
        return super().load(access, type, moved)

    def store_group(self, access: Access, values: dict[int, Value]) -> None:
        if access in self._copied_out:
            self.function.store(self._current(access, values[0].type), values[0])
        else:
            super().store_group(access, values)
