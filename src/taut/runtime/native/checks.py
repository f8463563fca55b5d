"""A route's guards and inputs as a list of checks, and the generated function that makes them.

An operand is the address of an object or, if odd, the number of a register. The call's arguments are the first
registers. Each check that reads a source fills the next one, so that a source is read once however often it is tested.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from taut.codegen.function import Function, Loop, Module
from taut.codegen.ir import I8, I32, I64, PTR, Value
from taut.runtime.contract import Contract, Signature
from taut.runtime.matching import satisfies
from taut.runtime.native import objects
from taut.runtime.native.records import NULL, Address, Packer, Record, count_of, get, put, row
from taut.runtime.native.system import are_equal, c_int, call_c, keep_for_good
from taut.runtime.routes import MISSING, Argument, Attribute, Cell, Guard, Held, Item, Source

# INDIRECT has passed, with inputs that only Python can judge or use. WRONG_SHAPE follows from the arguments' shapes.
PASSED, INDIRECT, FAILED, WRONG_SHAPE, RAISED = range(5)

_DICT, _SEQUENCE = 1 << 29, 1 << 25 | 1 << 26  # type flags; the second is for lists and tuples


class Kind(IntEnum):
    ARRAY = 0  # inputs
    SCALAR = 1
    INTEGER = 2
    ITEM = 3  # reads
    ATTRIBUTE = 4
    CELL = 5
    IS = 6  # tests
    TYPE = 7
    BITS = 8
    EQUALS = 9
    LENGTH = 10
    PREDICATE = 11


class _Check(NamedTuple):
    kind: int
    subject: int
    other: int  # an operand too; for ARRAY, a layout
    number: int  # an input's slot, a register, or a length


class _Layout(NamedTuple):
    dtype: Address
    rank: int
    shape: Address
    strides: Address
    flags: int  # that it needs to be used where it lies
    mismatch: int  # the verdict on another shape


class CheckList:
    def __init__(self, packer: Packer, arguments: int) -> None:
        self.checks: list[_Check] = []
        self.registers = arguments
        self._packer = packer
        self._read: dict[tuple[Any, ...], int] = {}

    def add_route(self, guards: Sequence[Guard], inputs: Sequence[Source], contract: Contract) -> None:
        """Arguments come first, as most misses are there. Guards keep their order, since each may rely on the last."""
        sources = list(enumerate([*inputs, *map(Held, contract.held)]))
        for slot, source in sources:
            if isinstance(source, Argument):
                self._add_input(slot, source, contract)
        for guard in guards:
            self._add_guard(*guard)
        for slot, source in sources:
            if not isinstance(source, Argument):
                self._add_input(slot, source, contract)

    def _add(self, kind: Kind, subject: int, other: Any = None, number: int = 0) -> None:
        self.checks.append(_Check(kind, subject, self._packer.hold(other), number))

    def _operand(self, source: Source) -> int:
        if isinstance(source, Argument):
            return 2 * source.position + 1
        if isinstance(source, Held):
            return self._packer.hold(source.value)
        if isinstance(source, Cell):
            return self._register(Kind.CELL, self._packer.hold(source.cell), None)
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
        if isinstance(source, Attribute) and test == "is" and _is_module_entry(source):
            source = Item(Held(vars(source.owner[0])), source.name)
        subject, kind = self._operand(source), type(expected)
        if test == "same":
            self.checks.append(_Check(Kind.IS, subject, self._operand(expected), 0))
        elif test == "is" or (test == "equals" and (kind is bool or expected is None)):
            self._add(Kind.IS, subject, expected)
        elif test == "type":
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

    def _add_input(self, slot: int, source: Source, contract: Contract) -> None:
        signature: Signature = contract.signatures[slot]
        subject, packer = self._operand(source), self._packer
        if signature.type is not np.ndarray:
            self._add(Kind.INTEGER if signature.type in (int, bool) else Kind.SCALAR, subject, signature.type, slot)
            return
        layout = _Layout(
            packer.hold(signature.dtype),
            len(signature.shape),
            packer.words(signature.shape),
            packer.words(signature.strides),
            objects.ALIGNED | objects.WRITEABLE * (slot in contract.runner.written),
            WRONG_SHAPE if isinstance(source, Argument) else FAILED,
        )
        self.checks.append(_Check(Kind.ARRAY, subject, packer.words(layout), slot))


def _is_module_entry(source: Attribute) -> bool:
    """A module's dict is quicker to ask than the module. If the entry goes, the guard fails either way."""
    owner = source.owner
    return isinstance(owner, Held) and type(owner.value) is ModuleType and source.name in vars(owner.value)


def emit_check(module: Module) -> None:
    """`i32 check(checks, registers, holders, addresses, integers)`. The caller releases the registers that it fills."""
    f = module.function("check", I32, [PTR] * 5)
    checks, registers, holders, addresses, integers = f.parameters
    count, position, verdict = count_of(checks), f.variable(f.constant(0)), f.variable(c_int(f, PASSED))
    with f.loop() as loop:
        loop.leave(position.value >= count)
        check = row(_Check, checks, position.value)
        position.set(position.value + 1)
        step = _CheckWriter(f, loop, check, registers)
        with step.case(Kind.ARRAY):
            verdict.set(verdict.value | step.array(holders, addresses))
        step.read(Kind.ITEM, step.item)
        with step.case(Kind.IS):
            step.require(step.subject.to(I64).eq(step.operand(check.other).to(I64)))
        step.read(Kind.CELL, lambda: call_c(f, "PyCell_Get", PTR, step.subject))
        step.read(Kind.ATTRIBUTE, lambda: call_c(f, "PyObject_GetAttr", PTR, step.subject, check.other))
        with step.case(Kind.SCALAR):
            step.take(holders, addresses, objects.scalar_data(step.subject))
        with step.case(Kind.INTEGER):
            step.integer(holders, addresses, integers.offset(check.number, I64))
        step.tests()
    f.give(verdict.value)


class _CheckWriter:
    """Writes what each kind of check does, in the body of the loop over checks."""

    def __init__(self, f: Function, loop: Loop, check: Record, registers: Value) -> None:
        self._f, self._loop, self._check, self._registers = f, loop, check, registers
        self._kind = check.kind
        self.subject = self.operand(check.subject)

    def operand(self, word: Value) -> Value:
        is_register = (word & 1).ne(0)
        return is_register.select(get(self._registers, is_register.select(word >> 1, 0)), word.to(PTR))

    @contextmanager
    def case(self, kind: Kind) -> Iterator[None]:
        with self._f.when(self._kind.eq(kind)):
            yield
            self._loop.repeat()

    def require(self, condition: Value, verdict: Value | None = None) -> None:
        with self._f.when(~condition, rare=True):
            self._f.give(c_int(self._f, FAILED) if verdict is None else verdict)

    def _require_truth(self, answer: Value) -> None:
        """Of a C function that gives 1, 0, or -1 when it raises."""
        self.require(answer > 0, answer.eq(0).select(c_int(self._f, FAILED), RAISED))

    def _type_flags(self) -> Value:
        return call_c(self._f, "PyType_GetFlags", I64, objects.type_of(self.subject))

    def _require_type(self, kind: Value) -> None:
        self.require(objects.type_of(self.subject).to(I64).eq(kind))

    def array(self, holders: Value, addresses: Value) -> Value:
        f, layout, found = self._f, Record(_Layout, self._check.other.to(PTR)), objects.array_fields(self.subject)
        self._require_type(f.constant(id(np.ndarray)))
        rank, mismatch = layout.rank, layout.mismatch.to(I32)
        self.require(objects.array_int(self.subject, "rank").to(I64).eq(rank), mismatch)
        with f.count(0, rank) as axis:
            self.require(get(found.shape, axis).eq(get(layout.shape, axis)), mismatch)
            self.require(get(found.strides, axis).eq(get(layout.strides, axis)))
        with f.when(found.dtype.ne(layout.dtype), rare=True):
            self.require(objects.call_numpy(f, "EquivTypes", I8, found.dtype, layout.dtype).ne(0))
        put(holders, self._check.number, self.subject)
        put(addresses, self._check.number, found.data)
        lacking = layout.flags.to(I32) & ~objects.array_int(self.subject, "flags")
        return lacking.eq(0).select(c_int(f, PASSED), INDIRECT)

    def take(self, holders: Value, addresses: Value, address: Value) -> None:
        self._require_type(self._check.other)
        put(holders, self._check.number, self.subject)
        put(addresses, self._check.number, address)

    def integer(self, holders: Value, addresses: Value, place: Value) -> None:
        self.take(holders, addresses, place)
        overflow = self._f.stack(8)
        put(place, 0, call_c(self._f, "PyLong_AsLongLongAndOverflow", I64, self.subject, overflow))
        self.require(self._f.load(overflow, I32).eq(0))

    def item(self) -> Value:
        f, key = self._f, self._check.other
        found = f.variable(f.constant(NULL, PTR))
        flags = f.variable(f.constant(_DICT))
        with f.when(objects.type_of(self.subject).ne(id(dict))):
            flags.set(self._type_flags())
        with f.when((flags.value & _DICT).ne(0)):
            found.set(call_c(f, "PyDict_GetItemWithError", PTR, self.subject, key))
            call_c(f, "Py_IncRef", None, found.value)
        with f.when((flags.value & _SEQUENCE).ne(0)):
            found.set(call_c(f, "PyObject_GetItem", PTR, self.subject, key))
        return found.value

    def read(self, kind: Kind, fetch: Callable[[], Value]) -> None:
        """`fetch` gives a new reference, or null."""
        f = self._f
        with self.case(kind):
            found = fetch()
            with f.when(found.eq(0), rare=True):
                with f.when(call_c(f, "PyErr_Occurred", PTR).ne(0)):
                    self.require(call_c(f, "PyErr_ExceptionMatches", I32, id(Exception)).ne(0), c_int(f, RAISED))
                    call_c(f, "PyErr_Clear", None)
                call_c(f, "Py_IncRef", None, keep_for_good(MISSING))
            put(self._registers, self._check.number, found.eq(0).select(f.constant(id(MISSING), PTR), found))

    def tests(self) -> None:
        f, check = self._f, self._check
        with self.case(Kind.TYPE):
            self._require_type(check.other)
        with self.case(Kind.BITS):
            mine, theirs = (get(objects.scalar_data(x), 0) for x in (self.subject, check.other.to(PTR)))
            self.require(mine.eq(theirs))
        with self.case(Kind.EQUALS):
            self._require_truth(are_equal(self.subject, check.other))
        with self.case(Kind.LENGTH):
            self.require((self._type_flags() & (_DICT | _SEQUENCE)).ne(0))
            length = call_c(f, "PyObject_Size", I64, self.subject)
            self.require(length.eq(check.number), (length < 0).select(c_int(f, RAISED), FAILED))
        answer = call_c(f, "PyObject_CallOneArg", PTR, check.other, self.subject)
        self.require(answer.ne(0), c_int(f, RAISED))
        call_c(f, "Py_DecRef", None, answer)
        self.require(answer.eq(id(True)))
