"""A route's guards and inputs as a list of checks.

An operand is the address of an object or, if odd, the number of a register. The call's arguments are the first
registers. Each check that reads a source fills the next one, so that a source is read once however often it is tested.
"""

import ctypes
from collections.abc import Container, Sequence
from enum import IntEnum
from functools import partial
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from taut.runtime.matching import satisfies
from taut.runtime.native import objects
from taut.runtime.native.records import Address, Packer
from taut.runtime.native.system import python_function
from taut.runtime.routes import MISSING, Argument, Attribute, Guard, Held, Item, Signature, Source

# WRONG_SHAPE is a failure that follows from the arguments' shapes alone.
PASSED, FAILED, WRONG_SHAPE, RAISED = range(4)
ANY = -(2**63)  # in place of a length or a stride


_DICT_NEXT = python_function("PyDict_Next", ctypes.c_int, ctypes.py_object, *[ctypes.c_void_p] * 3)


class Kind(IntEnum):
    ARRAY = 0  # inputs
    OBJECT = 1
    ITEM = 2  # reads
    ATTRIBUTE = 3
    IS = 4  # tests
    IS_NOT = 5
    TYPE = 6
    BITS = 7
    EQUALS = 8
    LENGTH = 9
    PREDICATE = 10
    FIELD_IS = 11  # the commonest guards, each a read and a test in one
    ENTRY_IS = 12


class Check(NamedTuple):
    kind: int
    subject: int
    other: int  # an operand too; for ARRAY and ENTRY_IS, a record; for OBJECT, a type or null
    number: int  # an input's slot, a register, a length, or a field's offset


class ArrayLayout(NamedTuple):
    dtype: Address
    rank: int
    shape: Address
    strides: Address
    flags: int  # that it needs to be used where it lies
    mismatch: int  # the verdict on another shape


class DictEntry(NamedTuple):
    key: Address
    value: Address
    position: int  # where the dict had it; if it has moved, it is looked up


class CheckList:
    def __init__(self, packer: Packer, arguments: int) -> None:
        self.checks: list[Check] = []
        self.registers = arguments
        self._packer = packer
        self._read: dict[tuple[Any, ...], int] = {}
        self._types: dict[int, type] = {}  # of the operands that an input's check has seen

    def add_route(
        self, guards: Sequence[Guard], inputs: Sequence[Source], signatures: Sequence[Any], written: Container[int]
    ) -> None:
        """Arguments come first, as most misses are there. Guards keep their order, since each may rely on the last."""
        for slot, source in enumerate(inputs):
            if isinstance(source, Argument):
                self._add_input(slot, source, signatures[slot], slot in written)
        for guard in guards:
            self._add_guard(*guard)
        for slot, source in enumerate(inputs):
            if not isinstance(source, Argument):
                self._add_input(slot, source, signatures[slot], slot in written)

    def _add(self, kind: Kind, subject: int, other: Any = None, number: int = 0) -> None:
        self.checks.append(Check(kind, subject, self._packer.hold(other), number))

    def _operand(self, source: Source) -> int:
        if isinstance(source, Argument):
            return 2 * source.position + 1
        if isinstance(source, Held):
            return self._packer.hold(source.value)
        if isinstance(source, Item):
            return self._register(Kind.ITEM, self._operand(source.container), source.key)
        return self._register(Kind.ATTRIBUTE, self._operand(source.owner), source.name)

    def _register(self, kind: Kind, subject: int, detail: Any) -> int:
        key = (kind, subject, type(detail), detail)
        if key not in self._read:
            self._add(kind, subject, detail, self.registers)
            self._read[key] = 2 * self.registers + 1
            self.registers += 1
        return self._read[key]

    def _add_guard(self, source: Source, test: str, expected: Any) -> None:
        if test == "is" and expected is not MISSING and self._add_shortcut(source, expected):
            return
        subject, kind = self._operand(source), type(expected)
        if test in ("same", "other"):
            self.checks.append(Check(Kind.IS if test == "same" else Kind.IS_NOT, subject, self._operand(expected), 0))
        elif test == "is" or (test == "equals" and (kind is bool or expected is None)):
            self._add(Kind.IS, subject, expected)
        elif test == "type":
            if self._types.get(subject) is not expected:
                self._add(Kind.TYPE, subject, expected)
        elif test == "length":
            self._add(Kind.LENGTH, subject, number=expected)
        elif test == "equals" and kind in (float, np.float64, np.int64, int, str, bytes):
            self._add(Kind.TYPE, subject, kind)
            self._add(Kind.EQUALS if kind in (int, str, bytes) else Kind.BITS, subject, expected)
        elif test == "equals" and kind is tuple:
            self._add(Kind.TYPE, subject, tuple)
            self._add(Kind.LENGTH, subject, number=len(expected))
            for position, item in enumerate(expected):
                self._add_guard(Item(source, position), "equals", item)
        else:
            self._add(Kind.PREDICATE, subject, partial(satisfies, test, expected))

    def _add_shortcut(self, source: Source, expected: Any) -> bool:
        """Add one check that both reads and tests, if the source is a function's code, a cell or a global."""
        hold = self._packer.hold
        match source:
            case Attribute(Held(CellType() as cell), "cell_contents"):
                self._add(Kind.FIELD_IS, hold(cell), expected, objects.CELL_CONTENTS)
            case Attribute(Held(FunctionType() as function), "__code__"):
                self._add(Kind.FIELD_IS, hold(function), expected, objects.FUNCTION_CODE)
            case Attribute(Held(module), name) if type(module) is ModuleType and name in vars(module):
                return self._add_shortcut(Item(Held(vars(module)), name), expected)
            case Item(Held(dict() as names), str() as name):
                key, position = _find_entry(names, name)
                entry = self._packer.words(DictEntry(hold(key), hold(expected), position))
                self.checks.append(Check(Kind.ENTRY_IS, hold(names), entry, 0))
            case _:
                return False
        return True

    def _add_input(self, slot: int, source: Source, signature: Signature | None, is_written: bool) -> None:
        subject, packer = self._operand(source), self._packer
        if signature is not None:
            self._types[subject] = signature.type
        if signature is None or signature.type is not np.ndarray:
            self.checks.append(Check(Kind.OBJECT, subject, packer.hold(signature.type) if signature else 0, slot))
            return
        layout = ArrayLayout(
            packer.hold(signature.dtype),
            len(signature.shape),
            packer.words(ANY if n is None else n for n in signature.shape),
            packer.words(ANY if n is None else n for n in signature.strides),
            objects.ALIGNED | objects.WRITEABLE * is_written,
            WRONG_SHAPE if isinstance(source, Argument) else FAILED,
        )
        self.checks.append(Check(Kind.ARRAY, subject, packer.words(layout), slot))


def _find_entry(names: dict[Any, Any], name: str) -> tuple[Any, int]:
    """The dict's own object for a key, and the position from which PyDict_Next gives it."""
    keys = list(dict.keys(names))
    if name not in keys:
        return name, 0
    rank = keys.index(name)
    position, found = ctypes.c_ssize_t(rank), ctypes.c_void_p()  # entries that were deleted push it further on
    while _DICT_NEXT(names, ctypes.byref(position), ctypes.byref(found), None):
        if found.value == id(keys[rank]):
            return keys[rank], position.value - 1
    return name, 0
