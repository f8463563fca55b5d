"""Records of 64-bit words, which Python writes and generated code reads. A NamedTuple describes each kind.

A table is a count followed by that many records.
"""

import ctypes
from array import array
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NewType

from taut.codegen.ir import I64, PTR, Operand, Value
from taut.runtime.native.system import python_function

WORD = 8
Address = NewType("Address", int)
NULL = Address(0)


class Packer:
    """Records hold bare addresses. They stay valid while `kept` lives, which the garbage collector can see into."""

    def __init__(self) -> None:
        self.kept: list[Any] = []

    def hold(self, value: Any) -> Address:
        self.kept.append(value)
        return Address(id(value))

    def words(self, numbers: Iterable[int]) -> Address:
        self.kept.append(block := array("q", numbers))
        return Address(block.buffer_info()[0])

    def table(self, records: Sequence[Sequence[int]]) -> Address:
        return self.words([len(records), *chain.from_iterable(records)])


class Record:
    """In generated code, the record of the type `kind` at `pointer`. Naming a field loads it."""

    def __init__(self, kind: Any, pointer: Value) -> None:
        self._kind, self.pointer = kind, pointer

    def at(self, field: str) -> Value:
        return self.pointer + WORD * int(self._kind._fields.index(field))

    def __getattr__(self, field: str) -> Value:
        return self.pointer.function.load(self.at(field), PTR if self._kind.__annotations__[field] is Address else I64)

    def set(self, field: str, value: Operand) -> None:
        put(self.at(field), 0, value)


def count_of(table: Value) -> Value:
    return table.function.load(table, I64)


def row(kind: Any, table: Value, position: Value) -> Record:
    return Record(kind, table.offset(position * len(kind._fields) + 1, I64))


def get(pointers: Value, position: Operand) -> Value:
    return pointers.function.load(pointers.offset(position, PTR), PTR)


def put(words: Value, position: Operand, value: Operand) -> None:
    words.function.store(words.offset(position, I64), words.function.constant(0).like(value))


def immortal(size: int) -> Address:
    """Zeroed memory that starts a cache line and is never freed: workers and arrays can outlive the interpreter."""
    allocate = python_function("PyMem_RawCalloc", ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
    return Address(allocate(size + 63, 1) + 63 & -64)
