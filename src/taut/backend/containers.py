"""Reads and changes real containers, and calls Python's own functions of numbers, with the GIL.

It holds no reference from one statement to the next. Each starts again from an input and checks all that it meets,
so whatever other threads have done meanwhile, it touches no freed object.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from taut.backend import support
from taut.backend.blocks import BlockWriter
from taut.backend.scalars import Parts
from taut.codegen.ir import F64, I32, I64, PTR, U64, Value, integer
from taut.ir import program as ir
from taut.runtime.native import objects
from taut.runtime.native.records import WORD, Record, get, put
from taut.runtime.native.system import call_c
from taut.runtime.routes import pack_tuple

_BYTE = integer(8, signed=False)
_BOXERS = {int: "PyLong_FromLongLong", float: "PyFloat_FromDouble"}
_SIZES: dict[type, str] = {dict: "PyDict_Size", set: "PySet_Size"}


def _family(kind: type) -> type:
    return dict if issubclass(kind, dict) else kind


class ContainerWriter(BlockWriter):
    _program: ir.Program

    @property
    def _inputs(self) -> Value:
        raise NotImplementedError

    def _build(self, value: ir.Object) -> Value:
        """Make a Python object, and give a new reference to it or null."""
        raise NotImplementedError

    def _held(self, value: object) -> Value:
        raise NotImplementedError

    def _take_gil(self) -> None:
        with self.f.when(Record(support.Context, self._context).thread.ne(0), rare=True):
            support.call(self.f, "acquire", None, self._context)

    def _write_ufunc(self, call: ir.Ufunc) -> None:
        if call.exit is not None:
            self._take_gil()
        super()._write_ufunc(call)
        if call.exit is not None:
            self._leave_if(call_c(self.f, "PyErr_Occurred", PTR).ne(0), call.exit)

    def _write_evaluate(self, evaluate: ir.Evaluate) -> None:
        self._take_gil()
        result = self._call(evaluate.call, lambda failed: self._leave_if(failed, evaluate.exit))
        fitted = self._match(result, [evaluate.option])
        call_c(self.f, "Py_DecRef", None, result)
        self._leave_if(fitted.ne(0), evaluate.exit)

    def _call(self, call: ir.Apply, leave_if: Callable[[Value], None], *first: Value) -> Value:
        f, count = self.f, len(first) + len(call.operands)
        with self._boxed(call.operands, leave_if) as boxed:
            vector = f.stack(WORD * count)
            for position, value in enumerate((*first, *boxed)):
                put(vector, position, value)
            result = call_c(f, "PyObject_Vectorcall", PTR, self._held(call.function), vector, count, 0)
        leave_if(result.eq(0))
        return result

    def _write_access(self, access: ir.Access) -> None:
        def leave_if(condition: Value) -> None:
            self._leave_if(condition, access.exit)

        self._take_gil()
        container = get(self._inputs, access.root.position)
        for kind, key, inner in zip(access.kinds, access.keys, access.kinds[1:], strict=False):
            self._leave_among(container, kind, self._program.assigned, leave_if)
            container, _ = self._find(container, kind, key, leave_if)
            leave_if(container.eq(0))
            leave_if(objects.type_of(container).ne(self._held(inner)))
        kind, last = access.kinds[-1], access.keys[len(access.kinds) - 1 :]
        self._leave_among(
            container, kind, self._program.guarded if access.is_probe else self._program.assigned, leave_if
        )
        if access.action == "measure":
            self.known |= zip(access.results, ((container.to(I64),), (_length(container, kind),)), strict=True)
        elif access.action == "apply" and isinstance(access.value, ir.Apply):
            call_c(self.f, "Py_DecRef", None, self._call(access.value, leave_if, container))
        elif kind in (bytearray, str):
            self._access_code(access, container, last, leave_if)
        elif access.action == "get":
            found, position = self._find(container, kind, last[0], leave_if)
            self.known |= zip(access.results, ((position,), (self._match(found, access.options),)), strict=True)
        else:
            leave_if(self._change(access, container, last, leave_if) < 0)

    def _access_code(
        self, access: ir.Access, container: Value, key: Sequence[ir.Object], leave_if: Callable[[Value], None]
    ) -> None:
        """Read or write one character of a bytearray or a text."""
        f, position = self.f, objects.length_of(container)
        if access.action == "append":
            leave_if(call_c(f, "PyByteArray_Resize", I32, container, position + 1) < 0)
        else:
            position, is_inside = self._position(container, key[0])
            leave_if(~is_inside)
        if access.kinds[-1] is str:
            code = call_c(f, "PyUnicode_ReadChar", I32, container, position)
        else:
            code = f.load(place := call_c(f, "PyByteArray_AsString", PTR, container) + position, _BYTE)
        if isinstance(access.value, ir.Number):
            f.store(place, self.scalar(access.value.node).to(_BYTE))
        else:
            found = position, f.constant(0), code.to(I64)
            self.known |= {x: (value,) for x, value in zip(ir.defines(access), found, strict=True)}  # type: ignore[misc]

    def _leave_among(
        self, container: Value, kind: type, others: Sequence[tuple[ir.Object, type]], leave_if: Callable[[Value], None]
    ) -> None:
        """Take the exit if the container is one of these others, which the program knows under another name."""
        for other in (other for other, found in others if found is kind):
            leave_if(container.eq(self._borrowed(other)))

    def _borrowed(self, value: ir.Object) -> Value:
        assert isinstance(value, (ir.Given, ir.Held))
        return get(self._inputs, value.position) if isinstance(value, ir.Given) else self._held(value.value)

    def _position(self, sequence: Value, key: ir.Object) -> tuple[Value, Value]:
        """Give an index counted from the start, and whether the sequence has it."""
        assert isinstance(key, ir.Number)
        index, length = self.scalar(key.node), objects.length_of(sequence)
        position = (index < 0).select(index + length, index)
        return position, position.to(U64) < length.to(U64)

    def _find(
        self, container: Value, kind: type, key: ir.Object, leave_if: Callable[[Value], None]
    ) -> tuple[Value, Value]:
        """Give a borrowed item, or null if a dict or a set lacks the key, and its position."""
        f = self.f
        if kind in (list, tuple):
            position, is_inside = self._position(container, key)
            leave_if(~is_inside)
            return get(objects.items_of(container, kind), position), position
        with self._boxed([key], leave_if) as (boxed,):
            if kind is set:
                found = (call_c(f, "PySet_Contains", I32, container, boxed) > 0).select(self._held(None), 0)
            else:
                found = call_c(f, "PyDict_GetItemWithError", PTR, container, boxed)
        with f.when(found.eq(0)):
            leave_if(call_c(f, "PyErr_Occurred", PTR).ne(0))
        return found, f.constant(0)

    def _match(self, item: Value, options: Sequence[ir.Option]) -> Value:
        """Give the number of the first option that fits an item, or else their count, and define their variables."""
        f, tag, matched = self.f, self.f.stack(WORD), self.f.label()
        variables = [x for option in options for x in ir.variables_in(option)]
        for variable in variables:
            self._set(variable, self.zeros(variable.dtype))
        put(tag, 0, len(options))
        for number, option in sorted(enumerate(options), key=lambda pair: pair[1].kind is not None):
            with self.aside():
                f.branch(matched if option.kind else (other := f.label()), item.eq(0) ^ (option.kind is None))
                if option.kind is not None:
                    self._unpack(item, option, other := f.label())
                put(tag, 0, number)
                f.branch(matched)
            f.place(other)
        f.place(matched)
        self._read_variables(ir.Label([*variables]))
        return f.load(tag, I64)

    def _unpack(self, item: Value, option: ir.Option, other: str) -> None:
        f = self.f
        f.branch(other, objects.type_of(item).ne(self._held(option.kind)))
        if option.items:
            f.branch(other, objects.length_of(item).ne(len(option.items)))
        for position, inner in enumerate(option.items):
            self._unpack(get(objects.items_of(item, tuple), position), inner, other)
        if option.number is None:
            return
        parts: Parts = (item.eq(self._held(True)),)
        if option.kind is int:
            parts = (call_c(f, "PyLong_AsLongLongAndOverflow", I64, item, overflow := f.stack(WORD)),)
            f.branch(other, f.load(overflow, I32).ne(0), rare=True)
        elif option.kind is not bool:
            parts = self._loaded(objects.scalar_data(item), option.number.dtype)
        self._set(option.number, parts)

    def _change(
        self, access: ir.Access, container: Value, key: Sequence[ir.Object], leave_if: Callable[[Value], None]
    ) -> Value:
        """Set, append or delete an item, and give CPython's status, which is negative after an error."""
        f, family = self.f, _family(access.kinds[-1])
        values = [] if access.value is None else [access.value]
        if family is list and access.action != "append":
            position, is_inside = self._position(container, key[0])
            leave_if(~is_inside)
            if access.action == "delete":
                return call_c(f, "PyList_SetSlice", I32, container, position, position + 1, 0)
            leave_if((value := self._box(values[0])).eq(0))
            return call_c(f, "PyList_SetItem", I32, container, position, value)  # which takes the reference
        names: dict[type, str] = {list: "PyList_Append", dict: "PyDict_SetItem", set: "PySet_Add"}
        names |= {dict: "PyDict_DelItem", set: "PySet_Discard"} if access.action == "delete" else {}
        with self._boxed([*key, *values], leave_if) as boxed:
            return call_c(f, names[family], I32, container, *boxed)

    @contextmanager
    def _boxed(self, values: Sequence[ir.Object], leave_if: Callable[[Value], None]) -> Iterator[list[Value]]:
        boxed = []
        for value in values:
            boxed.append(self._box(value))
            leave_if(boxed[-1].eq(0))
        yield boxed
        for reference in boxed:
            call_c(self.f, "Py_DecRef", None, reference)

    def _box(self, value: ir.Object) -> Value:
        """Give a new reference or null, as `_build` does, but without a recipe for the commonest objects."""
        f = self.f
        if isinstance(value, ir.Number) and value.kind in _BOXERS:
            return call_c(f, _BOXERS[value.kind], PTR, self.scalar(value.node).to(F64 if value.kind is float else I64))
        if isinstance(value, ir.Number) and issubclass(value.kind, np.generic):
            self._spill(place := f.stack(2 * WORD), value.node)
            return objects.call_numpy(f, "Scalar", PTR, place, self._held(value.node.dtype), 0)
        if isinstance(value, ir.Apply) and value.function is chr and isinstance(code := value.operands[0], ir.Number):
            return call_c(f, "PyUnicode_FromOrdinal", PTR, self.scalar(code.node).to(I32))
        if isinstance(value, (ir.Held, ir.Given)):
            call_c(f, "Py_IncRef", None, reference := self._borrowed(value))
            return reference
        if not (isinstance(value, ir.Apply) and value.function is pack_tuple):
            return self._build(value)
        made = f.variable(call_c(f, "PyTuple_New", PTR, len(value.operands)))
        for position, operand in enumerate(value.operands):
            with self.aside(), f.when(made.value.ne(0)):
                call_c(f, "PyTuple_SetItem", I32, made.value, position, item := self._box(operand))
                with f.when(item.eq(0), rare=True):
                    call_c(f, "Py_DecRef", None, made.value)
                    made.set(item)
        return f.final(made)


def _length(container: Value, kind: type) -> Value:
    name = _SIZES.get(_family(kind))
    return objects.length_of(container) if name is None else call_c(container.function, name, I64, container)
