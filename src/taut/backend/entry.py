"""Writes a program as `ptr main(ptr table, ptr inputs)`: its inputs, its exits and its answer."""

from typing import Any

from taut.backend.blocks import POLL_WORK
from taut.backend.journal import logs_of
from taut.backend.recursion import RecursionWriter
from taut.codegen.function import Module
from taut.codegen.ir import I32, I64, PTR, Value
from taut.graph import Size
from taut.graph.sizes import volume
from taut.ir import program as ir
from taut.runtime.matching import MISS
from taut.runtime.native import objects
from taut.runtime.native.records import WORD, Packer, Record, get, put
from taut.runtime.native.system import call_c, keep_for_good

_NEVER_FREED = 1 << 40
_STACK_BYTES = 256


def _alias_classes(program: ir.Program) -> dict[int, int]:
    """Number the buffers so that two which may ever share memory have the same number."""
    views = [x.value for x in program.inputs] + [x for s in ir.walk(program.body) for x in ir.reads(s)]
    defined = [x for s in ir.walk(program.body) for x in ir.defines(s) if isinstance(x, ir.Buffer)]
    buffers = dict.fromkeys([*(x.buffer for x in views if isinstance(x, ir.View)), *defined])
    leaders: dict[int, int] = {}

    def leader(number: int) -> int:
        while leaders.setdefault(number, number) != number:
            leaders[number] = number = leaders[leaders[number]]  # halving each path keeps them all short
        return number

    for buffer in buffers:
        for other in buffer.overlaps:
            leaders[leader(other)] = leader(buffer.number)
    for parameter, argument in (pair for statement in ir.walk(program.body) for pair in ir.bindings(statement)):
        if isinstance(parameter, ir.Buffer) and isinstance(argument, ir.View):
            leaders[leader(parameter.number)] = leader(argument.buffer.number)
    numbers: dict[int, int] = {}
    return {buffer.number: numbers.setdefault(leader(buffer.number), len(numbers)) for buffer in buffers}


def _small_and_private(program: ir.Program) -> set[ir.Buffer]:
    """The buffers that can be on the stack, since no Python object and no other buffer ever refers to them."""
    shared: set[ir.Buffer] = set()
    for statement in ir.walk(program.body):
        if isinstance(statement, (ir.Call, ir.Return)) or ir.bindings(statement) or getattr(statement, "alarm", None):
            shared.update(x.buffer for x in ir.reads(statement) if isinstance(x, ir.View))
    sizes = {view.buffer: volume(view.shape) * view.dtype.itemsize for view in ir.allocated(program.body)}
    return {buffer for buffer, size in sizes.items() if type(size) is int and size <= _STACK_BYTES} - shared


class ProgramWriter(RecursionWriter):
    is_worth_optimising = True  # if it has loops

    def __init__(self, module: Module, program: ir.Program, packer: Packer, recheck: Any) -> None:
        f = module.function("main", PTR, [PTR, PTR], attributes='"no-builtins"')
        has_loops = ir.has_loops(program.body)
        on_stack = _small_and_private(program) if has_loops else set()
        super().__init__(f, _alias_classes(program), program.body, on_stack, has_loops)
        self.table: list[int] = []
        self._program, self._packer, self._recheck = program, packer, recheck
        self._handles, self._logs = {}, logs_of(program)

    @property
    def _table(self) -> Value:
        return self.f.parameters[0]

    @property
    def _inputs(self) -> Value:
        return self.f.parameters[1]

    @property
    def _journal(self) -> Record:
        return self._own_journal

    def _limits(self) -> tuple[Value, Value]:
        return self._most_calls, self._floor()

    def write(self) -> None:
        f = self.f
        declined, self._finished = f.label(), f.label()
        self._next_poll, self._answer, self._calls = (f.stack(WORD) for _ in range(3))
        self._read_inputs(lambda condition: f.branch(declined, condition, rare=True))
        self._begin()
        put(self._next_poll, 0, POLL_WORK)
        if self._logs:
            self._own_journal = self._new_journal()
        if any(isinstance(x, ir.Recursion) for x in ir.running(self._program.body)):
            self._most_calls = call_c(f, "Py_GetRecursionLimit", I32).to(I64)
        assumptions, start = f.label(), f.label()
        f.branch(assumptions)
        f.place(start)
        with self.aside():
            self._block(self._program.body)
        f.place(assumptions)  # these are written last, since writing the body may add to them
        with self.aside():
            for guard in self._program.facts.tape.guards.values():
                f.branch(declined, ~self.holds(guard), rare=True)
        f.branch(start)
        f.place(self._finished)
        self._release_all()
        if any(log.grows for log in self._logs.values()):
            self._free_journal()
        answer = get(self._answer, 0)
        with f.when(get(self._calls, 0).ne(0) & answer.ne(0)):
            result = call_c(f, "PyObject_CallNoArgs", PTR, answer)
            call_c(f, "Py_DecRef", None, answer)
            f.ret(result)
        f.ret(answer)
        f.place(declined)
        call_c(f, "Py_IncRef", None, keep_for_good(MISS))
        f.ret(f.constant(id(MISS), PTR))

    def _borrow(self, buffer: ir.Buffer, owner: Value | int, data: Value) -> None:
        """Point a buffer at memory that outlives the program, with a handle that is never freed."""
        handle = self._handles[buffer] = self.f.stack(2 * WORD)
        put(handle, 0, _NEVER_FREED)
        put(handle, 1, owner)
        self.point(buffer, data)

    def _read_inputs(self, decline: Any) -> None:
        f, program, arrays = self.f, self._program, []
        for position, (kind, value, _) in enumerate(program.inputs):
            given = get(self._inputs, position)
            if isinstance(value, ir.View):
                self._borrow(value.buffer, given, objects.array_fields(given).data)
                arrays.append((value, given))
            elif value is not None and kind is int:
                overflow = f.stack(WORD)
                self.known[value] = (call_c(f, "PyLong_AsLongLongAndOverflow", I64, given, overflow),)
                decline(f.load(overflow, I32).ne(0))
            elif value is not None:
                self.known[value] = self._loaded(objects.scalar_data(given), value.dtype)
        self._bind_sizes([(x, given) for x, given in arrays if Size in map(type, (*x.shape, *x.strides))], decline)
        decline(self.overlap((first.buffer, second.buffer) for first, second in program.apart))
        constants = (x.buffer for s in ir.walk(program.body) for x in ir.reads(s) if isinstance(x, ir.View))
        for buffer in dict.fromkeys(buffer for buffer in constants if buffer.array is not None):
            self._packer.hold(buffer.array)
            self._borrow(buffer, 0, self._constant(buffer.array.ctypes.data if buffer.array.size else 0))

    def _write_checkpoint(self, checkpoint: ir.Checkpoint) -> None:
        if checkpoint.exit.is_used:
            f, after, log = self.f, self.f.label(), self._logs.get(checkpoint.exit)
            if log:
                self._open_journal(log)
            f.branch(after)
            f.place(self._label(checkpoint.exit))
            with self.aside():
                if log:
                    self._undo(log)
                self._block(checkpoint.exit.body)
            f.place(after)

    def _write_return(self, result: ir.Return) -> None:
        put(self._answer, 0, self._build(result.value))
        put(self._calls, 0, int(result.calls))
        self.f.branch(self._finished)
