"""The generated function that makes a route's checks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from taut.codegen.function import Function, Loop, Module
from taut.codegen.ir import I8, I32, I64, PTR, Value
from taut.runtime.native import objects
from taut.runtime.native.checks import ANY, FAILED, PASSED, RAISED, ArrayLayout, Check, DictEntry, Kind
from taut.runtime.native.records import NULL, Record, count_of, get, put, row
from taut.runtime.native.system import are_equal, c_int, call_c, keep_for_good
from taut.runtime.routes import MISSING

_DICT, _SEQUENCE = 1 << 29, 1 << 25 | 1 << 26  # type flags; the second is for lists and tuples


def emit_check(module: Module) -> None:
    """`i32 check(checks, registers, inputs)`. The caller releases the registers that it fills."""
    f = module.function("check", I32, [PTR] * 3)
    checks, registers, inputs = f.parameters
    count, position = count_of(checks), f.variable(f.constant(0))
    with f.loop() as loop:
        loop.leave(position.value >= count)
        check = row(Check, checks, position.value)
        position.set(position.value + 1)
        step = _CheckWriter(f, loop, check, registers)
        with step.case(Kind.ARRAY):
            step.array(inputs)
        with step.case(Kind.ENTRY_IS):
            step.entry_is()
        with step.case(Kind.FIELD_IS):
            step.require(get(step.subject + check.number, 0).to(I64).eq(check.other))
        step.read(Kind.ITEM, step.item)
        with step.case(Kind.IS):
            step.require(step.subject.to(I64).eq(step.operand(check.other).to(I64)))
        step.read(Kind.ATTRIBUTE, lambda: call_c(f, "PyObject_GetAttr", PTR, step.subject, check.other))
        with step.case(Kind.OBJECT):
            step.require(check.other.eq(0) | objects.type_of(step.subject).to(I64).eq(check.other))
            put(inputs, check.number, step.subject)
        with step.case(Kind.IS_NOT):
            step.require(step.subject.to(I64).ne(step.operand(check.other).to(I64)))
        step.tests()
    f.ret(c_int(f, PASSED))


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
            self._f.ret(c_int(self._f, FAILED) if verdict is None else verdict)

    def _require_truth(self, answer: Value) -> None:
        """Test the answer of a C function that gives 1, 0, or -1 when it raises."""
        self.require(answer > 0, answer.eq(0).select(c_int(self._f, FAILED), RAISED))

    def _type_flags(self) -> Value:
        return call_c(self._f, "PyType_GetFlags", I32, objects.type_of(self.subject)).to(I64)  # a C long may be short

    def _require_type(self, kind: Value) -> None:
        self.require(objects.type_of(self.subject).to(I64).eq(kind))

    def array(self, inputs: Value) -> None:
        f, layout, found = self._f, Record(ArrayLayout, self._check.other.to(PTR)), objects.array_fields(self.subject)
        self._require_type(f.constant(id(np.ndarray)))
        rank, mismatch = layout.rank, layout.mismatch.to(I32)
        self.require(objects.array_int(self.subject, "rank").to(I64).eq(rank), mismatch)
        with f.count(0, rank) as axis:
            length, stride = (get(numbers, axis).to(I64) for numbers in (layout.shape, layout.strides))
            self.require(get(found.shape, axis).to(I64).eq(length) | length.eq(ANY), mismatch)
            self.require(get(found.strides, axis).to(I64).eq(stride) | stride.eq(ANY))
        with f.when(found.dtype.ne(layout.dtype), rare=True):
            self.require(objects.call_numpy(f, "EquivTypes", I8, found.dtype, layout.dtype).ne(0))
        self.require((layout.flags.to(I32) & ~objects.array_int(self.subject, "flags")).eq(0))
        put(inputs, self._check.number, self.subject)

    def entry_is(self) -> None:
        f, entry, cursor = self._f, Record(DictEntry, self._check.other.to(PTR)), self._f.stack(24)
        put(cursor, 0, entry.position)
        put(cursor, 1, 0)
        call_c(f, "PyDict_Next", I32, self.subject, cursor, cursor + 8, cursor + 16)
        with f.when(get(cursor, 1).ne(entry.key), rare=True):
            put(cursor, 2, call_c(f, "PyDict_GetItem", PTR, self.subject, entry.key))
        self.require(get(cursor, 2).eq(entry.value))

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
        """Write a check that fills a register. `fetch` gives a new reference, or null."""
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
