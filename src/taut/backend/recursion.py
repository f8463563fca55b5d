"""Writes a recursion's subroutine as a function of its own: `i32 subroutine(ptr shared, i64 depth, arguments...)`.

It gives 1 in place of an exit. Each call then frees what it has made, and the program takes the exit.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from taut.backend.blocks import POLL_WORK
from taut.backend.iterations import iterations_for
from taut.backend.journal import Journal
from taut.backend.loop_kernels import CAPTURE, LoopKernel
from taut.backend.offers import OfferWriter
from taut.backend.scalars import Parts, part_dtypes
from taut.codegen.conversions import from_memory, memory_type, register_type
from taut.codegen.ir import I32, I64, PTR, Value
from taut.graph import Node
from taut.ir import program as ir
from taut.ir.costs import work_of
from taut.runtime.native.records import WORD, Address, Record, get, put
from taut.runtime.native.stacks import stack_floor
from taut.runtime.native.system import c_int, call_c

_STACK_BYTES = 16 << 10  # that calls may take before they ask how much the thread has
_LARGEST_STACK = 1 << 30
_INLINED_STATEMENTS = 120
_SCALAR = (ir.Let, ir.Load, ir.Store, ir.Save, ir.Check, ir.If, ir.Scope, ir.Jump, ir.Leave, ir.Recurse)


class _Shared(NamedTuple):
    """What all calls of a subroutine share. Slots follow for its results, and then for what it takes from outside."""

    thread: Address  # this and the next are a `support.Context`
    polled: int
    work: int
    next_poll: int
    table: Address
    inputs: Address
    journal: Address
    floor: int  # of the stack


def _is_small(body: ir.Block) -> bool:
    statements = list(ir.running(body))
    calls = sum(isinstance(x, ir.Recurse) for x in statements)
    return len(statements) * calls <= _INLINED_STATEMENTS and all(isinstance(x, _SCALAR) for x in statements)


class RecursionWriter(OfferWriter):
    _handles: dict[ir.Buffer, Value]  # of the buffers whose memory something else keeps alive

    def _handle(self, buffer: ir.Buffer) -> Value:
        return self._handles[buffer] if buffer in self._handles else super()._handle(buffer)

    def _limits(self) -> tuple[Value, Value]:
        """Give how many more calls may be open, and the lowest address for the stack."""
        raise NotImplementedError

    def _floor(self) -> Value:
        return self._stack_pointer() - _STACK_BYTES

    def _stack_pointer(self) -> Value:
        return self.f.call("llvm.stacksave.p0", PTR).to(I64)

    def _write_recursion(self, recursion: ir.Recursion) -> None:
        f, callee = self.f, _SubroutineWriter(self, recursion)
        callee.write()
        shared = Record(_Shared, f.stack(WORD * len(_Shared._fields) + CAPTURE * len(callee.slots)))
        depth, floor = self._limits()
        changing = self._context, self._context + WORD, self._work, self._next_poll
        fixed = self._table, self._inputs, self._journal.pointer if self._logs else 0, floor
        for field, value in zip(_Shared._fields, (*(f.load(x, I64) for x in changing), *fixed), strict=True):
            shared.set(field, value)
        for thing in (x for x in callee.slots if x not in recursion.label.parameters):
            self._pass(callee.slot(shared, thing), thing)
        status = f.call(callee.name, I32, shared.pointer, depth, *self._values(recursion.arguments))
        for field, place in zip(_Shared._fields, changing, strict=False):
            is_kept = status.eq(0) | (field in ("thread", "polled"))  # work that failed has saved no time
            put(place, 0, is_kept.select(f.load(shared.at(field), I64), f.load(place, I64)))
        self._leave_if(status.ne(0), recursion.exit)
        self._receive(recursion.label.parameters, lambda k: callee.slot(shared, recursion.label.parameters[k]))

    def _pass(self, slot: Value, thing: Node | ir.Buffer) -> None:
        if isinstance(thing, Node):
            self._spill(slot, thing)
        else:
            put(slot, 0, self.f.load(self._place(thing), PTR))
            put(slot, 1, self._handle(thing))

    def _values(self, arguments: list[Node | ir.View]) -> list[Value]:
        parts = (self.parts(x) if isinstance(x, Node) else (self.address(x), self._handle(x.buffer)) for x in arguments)
        return [value for part in parts for value in part]

    def _receive(self, results: list[Node | ir.Buffer], slot: Callable[[int], Value]) -> None:
        """Take a call's results. Each buffer comes with a reference of its own."""
        for position, result in enumerate(results):
            if isinstance(result, Node):
                self.known[result] = self._loaded(slot(position), result.dtype)
            else:
                self._write_release(ir.Release(result))
                self.point(result, get(slot(position), 0))
                put(self._slot(result), 0, get(slot(position), 1))


class _SubroutineWriter(RecursionWriter):
    """Gives a slot to each variable and buffer from outside as it meets them."""

    def __init__(
        self, outer: RecursionWriter, recursion: ir.Recursion, first: "_SubroutineWriter | None" = None
    ) -> None:
        """With `first` it writes a copy, which LLVM puts in place of that one's calls. So half the calls are saved."""
        module, parameters = outer.f.module, recursion.entry.parameters
        kinds = [[*map(register_type, part_dtypes(x.dtype))] if isinstance(x, Node) else [PTR, PTR] for x in parameters]
        self.name = f"subroutine{len(module.functions)}"
        types, attributes = (
            [PTR, I64, *(x for kind in kinds for x in kind)],
            '"no-builtins"' + " alwaysinline" * bool(first),
        )
        f = module.function(self.name, I32, types, "internal", attributes)
        f.header = f.header.replace("ptr %p0", "ptr noalias %p0")
        super().__init__(f, outer.classes, recursion.body, outer._on_stack, has_loops=True)
        self.table, self._packer, self._recheck = outer.table, outer._packer, outer._recheck
        self._program, self._logs, self._is_in_kernel = outer._program, outer._logs, outer._is_in_kernel
        self._recursion, self._outer, self._failed = recursion, outer, f.label()
        self._shared, self._depth = Record(_Shared, f.parameters[0]), f.parameters[1]
        self.slots: dict[Node | ir.Buffer, int] = (
            first.slots if first else {x: k for k, x in enumerate(recursion.label.parameters)}
        )
        self._is_copy, self._callee = first is not None, (first or self).name
        self._handles, values = {}, iter(f.parameters[2:])
        for parameter, kind in zip(parameters, kinds, strict=True):
            if isinstance(parameter, Node):
                self.known[parameter] = tuple(next(values) for _ in kind)
            else:
                data, self._handles[parameter] = next(values), next(values)
                self.point(parameter, data)

    def write(self) -> None:
        if not self._is_copy and _is_small(self._recursion.body):
            (copy := _SubroutineWriter(self._outer, self._recursion, self)).write()
            self._callee = copy.name
        self._begin_slots()
        self._context, self._work, self._next_poll = map(self._shared.at, ("thread", "work", "next_poll"))
        with self.aside():
            self._block(self._recursion.body)
        self.f.place(self._failed)
        self._end(1)

    def _end(self, status: int) -> None:
        if self._owned:
            self._release_all()
        self.f.ret(c_int(self.f, status))

    def slot(self, shared: Record, thing: Node | ir.Buffer) -> Value:
        return shared.pointer + self._offset(thing)

    def _offset(self, thing: Node | ir.Buffer) -> int:
        return WORD * len(_Shared._fields) + CAPTURE * self.slots.setdefault(thing, len(self.slots))

    @property
    def _table(self) -> Value:
        return self._shared.table

    @property
    def _inputs(self) -> Value:
        return self._shared.inputs

    @property
    def _journal(self) -> Record:
        return Record(Journal, self._shared.journal)

    def _limits(self) -> tuple[Value, Value]:
        return self._depth, self._shared.floor

    def _is_defined(self, variable: Node) -> bool:
        return variable in self.known or self._outer._is_defined(variable)

    def _undefined(self, variable: Node) -> Parts:
        parts = enumerate(part_dtypes(variable.dtype))
        load, start = partial(self.f.load_at_entry, self._shared.pointer), self._offset(variable)
        return tuple(from_memory(load(start + k * part.itemsize, memory_type(part)), part) for k, part in parts)

    def _is_own(self, buffer: ir.Buffer) -> bool:
        return buffer in self._owned or buffer in self._handles

    def _place(self, buffer: ir.Buffer) -> Value:
        return super()._place(buffer) if self._is_own(buffer) else self.slot(self._shared, buffer)

    def _handle(self, buffer: ir.Buffer) -> Value:
        return super()._handle(buffer) if self._is_own(buffer) else get(self.slot(self._shared, buffer), 1)

    def _label(self, target: ir.Label | ir.Exit) -> str:
        return self._failed if isinstance(target, ir.Exit) else super()._label(target)

    def _kernel_for(self, loop: ir.Loop) -> LoopKernel | None:
        """Other kinds of kernel need too much of the stack, or more time steps than a subroutine is likely to take."""
        return iterations_for(loop, self._program.facts, self.classes, self._on_stack)

    def _require_stack(self, exit: ir.Exit) -> None:
        f, pointer = self.f, self._stack_pointer()
        with self.aside(), f.when(pointer < self._shared.floor, rare=True):
            self._leave_if((answer := self._build(ir.Apply(stack_floor, ()))).eq(0), exit)
            self._shared.set("floor", floor := call_c(f, "PyLong_AsLongLong", I64, answer))
            call_c(f, "Py_DecRef", None, answer)
            self._leave_if((pointer < floor) | (pointer - floor > _LARGEST_STACK), exit)

    def _write_recurse(self, call: ir.Recurse) -> None:
        f, recursion = self.f, self._recursion
        self._leave_if(self._depth <= 1, call.exit)
        if self._is_copy or self._callee == self.name:
            self._require_stack(call.exit)
            work = min(work_of(recursion.body) * (1 + self._is_copy), POLL_WORK)
            self._leave_if(self._poll(self._add_work(work) > f.load(self._next_poll, I64), rechecks=True), call.exit)
        status = f.call(self._callee, I32, self._shared.pointer, self._depth - 1, *self._values(call.arguments))
        self._leave_if(status.ne(0), call.exit)
        self._receive(call.results, lambda k: self.slot(self._shared, recursion.label.parameters[k]))

    def _write_jump(self, jump: ir.Jump) -> None:
        if jump.label is not self._recursion.label:
            super()._write_jump(jump)
            return
        for result, argument in ir.bindings(jump):
            slot = self.slot(self._shared, result)
            if isinstance(argument, Node):
                self._spill(slot, argument)
            else:
                put(handle := self._handle(argument.buffer), 0, self.f.load(handle, I64) + 1)
                put(slot, 0, self.address(argument))
                put(slot, 1, handle)
        self._end(0)
