"""Writes a program as `ptr main(ptr table, ptr inputs)`: its inputs, its exits, and all that needs Python or threads.

Addresses of Python's objects are read from the table, so that programs of the same text share their machine code.
"""

from collections.abc import Callable
from functools import cached_property, partial, reduce
from typing import Any

from taut.backend import recipes, support
from taut.backend.blocks import PER_MICROSECOND, POLL_WORK
from taut.backend.containers import ContainerWriter
from taut.backend.iterations import ahead_for, iterations_for
from taut.backend.loop_kernels import CAPTURE, TRIAL_WORK, LoopKernel
from taut.backend.plans import Planner
from taut.backend.spreading import Run, Spread, spread
from taut.backend.wavefronts import wavefronts_for
from taut.codegen.function import Module
from taut.codegen.ir import BOOL, I32, I64, PTR, Value, integer, maximum, minimum
from taut.graph import Dim, Node, Size
from taut.graph.sizes import Symbol, volume
from taut.ir import program as ir
from taut.passes.fission import PASSED_BYTES
from taut.runtime.matching import MISS
from taut.runtime.native import objects
from taut.runtime.native.records import WORD, Packer, Record, get, put
from taut.runtime.native.system import c_int, call_c, keep_for_good

_NEVER_FREED = 1 << 40
_STACK_BYTES = 256
_NOTE, _MAX_NOTES = 4 * WORD, 512
_PER_NANOSECOND = 4  # scalar operations of compiled code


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
    for jump in (x for x in ir.walk(program.body) if isinstance(x, (ir.Jump, ir.Loop))):
        for parameter, argument in zip(jump.label.parameters, jump.arguments, strict=True):
            if isinstance(parameter, ir.Buffer) and isinstance(argument, ir.View):
                leaders[leader(parameter.number)] = leader(argument.buffer.number)
    numbers: dict[int, int] = {}
    return {buffer.number: numbers.setdefault(leader(buffer.number), len(numbers)) for buffer in buffers}


def _small_and_private(program: ir.Program) -> set[ir.Buffer]:
    """The buffers that can be on the stack, since no Python object and no other buffer ever refers to them."""
    shared: set[ir.Buffer] = set()
    for statement in ir.walk(program.body):
        if isinstance(statement, (ir.Call, ir.Return, ir.Jump, ir.Loop)) or getattr(statement, "alarm", None):
            shared.update(x.buffer for x in ir.reads(statement) if isinstance(x, ir.View))
    sizes = {view.buffer: volume(view.shape) * view.dtype.itemsize for view in ir.allocated(program.body)}
    return {buffer for buffer, size in sizes.items() if type(size) is int and size <= _STACK_BYTES} - shared


class ProgramWriter(ContainerWriter):
    is_worth_optimising = True  # if it has loops

    def __init__(self, module: Module, program: ir.Program, packer: Packer, recheck: Any) -> None:
        f = module.function("main", PTR, [PTR, PTR], attributes='"no-builtins"')
        has_loops = ir.has_loops(program.body)
        on_stack = _small_and_private(program) if has_loops else set()
        super().__init__(f, _alias_classes(program), program.body, on_stack, has_loops)
        self.table: list[int] = []
        self._program, self._packer, self._recheck = program, packer, recheck
        self._table, self._inputs = f.parameters
        self._handles: dict[ir.Buffer, Value] = {}
        self._is_in_kernel = False  # a loop around this one has a kernel

    def write(self) -> None:
        f = self.f
        declined, self._finished = f.label(), f.label()
        self._next_poll, self._answer, self._calls = (f.stack(WORD) for _ in range(3))
        self._read_inputs(lambda condition: f.branch(declined, condition, rare=True))
        self._begin()
        put(self._next_poll, 0, POLL_WORK)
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
        answer = get(self._answer, 0)
        with f.when(get(self._calls, 0).ne(0) & answer.ne(0)):
            result = call_c(f, "PyObject_CallNoArgs", PTR, answer)
            call_c(f, "Py_DecRef", None, answer)
            f.ret(result)
        f.ret(answer)
        f.place(declined)
        call_c(f, "Py_IncRef", None, keep_for_good(MISS))
        f.ret(f.constant(id(MISS), PTR))

    def _constant(self, address: int) -> Value:
        self.table.append(address)
        return get(self._table, len(self.table) - 1)

    def _held(self, value: object) -> Value:
        return self._constant(self._packer.hold(value))

    def _handle(self, buffer: ir.Buffer) -> Value:
        return get(self._slot(buffer), 0) if buffer in self._owned else self._handles[buffer]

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

    def _bind_sizes(self, arrays: list[tuple[ir.View, Value]], fail: Any, strides: bool = True) -> None:
        """Defines the symbols that the arrays' own lengths and strides stand for, and then checks the rest."""
        pairs: list[tuple[Dim, Value]] = []
        for view, array in arrays:
            fields, size = objects.array_fields(array), view.dtype.itemsize
            pairs += [(dim, get(fields.shape, axis).to(I64)) for axis, dim in enumerate(view.shape)]
            for axis, dim in enumerate(view.strides if strides else ()):
                stride = get(fields.strides, axis).to(I64)
                fail((stride & size - 1).ne(0))
                pairs.append((dim, stride >> size.bit_length() - 1))
        for dim, value in pairs:
            symbol = dim.terms[0][0][0] if isinstance(dim, Size) else None
            if (
                type(symbol) is Symbol
                and dim == Size.of(symbol)
                and not symbol.node.args
                and "name" in symbol.node.attrs
            ):
                self.known.setdefault(symbol.node, (value,))
        for dim, value in pairs:
            if (expected := self.size(dim)) is not value:
                fail(expected.ne(value))

    def _write_checkpoint(self, checkpoint: ir.Checkpoint) -> None:
        if checkpoint.exit.is_used:
            f, after = self.f, self.f.label()
            if checkpoint.exit.undoes:
                put(self._notes, 0, 0)
            f.branch(after)
            f.place(self._label(checkpoint.exit))
            with self.aside():
                if checkpoint.exit.undoes:
                    self._undo()
                self._block(checkpoint.exit.body)
            f.place(after)

    @cached_property
    def _notes(self) -> Value:
        """The undo log. Its first entry holds a count, and each other an address, a size and the old bytes."""
        return self.f.stack(_NOTE * (_MAX_NOTES + 1))

    def _write_store(self, store: ir.Store) -> None:
        if store.exit is not None:
            count, target = self.f.load(self._notes, I64) + 1, store.target
            self._leave_if(count > _MAX_NOTES, store.exit)
            put(note := self._notes + count * _NOTE, 0, self.address(target))
            put(note, 1, target.dtype.itemsize)
            old = self.f.load(self.address(target), integer(8), target.dtype.itemsize, align=1)
            self.f.store(note + 2 * WORD, old, align=1)
            put(self._notes, 0, count)
        super()._write_store(store)

    def _undo(self) -> None:
        with self.f.count(0, count := self.f.load(self._notes, I64)) as taken:
            note = self._notes + (count - taken) * _NOTE
            objects.copy(get(note, 0), note + 2 * WORD, get(note, 1).to(I64))

    def _write_range(self, loop: ir.Loop, counter: Value, count: Value) -> None:
        """Offer a loop's iterations to its kernel, if it has one, and run those that are left in the scalar loop."""
        given = loop, self._program.facts, self.classes, self._on_stack
        kernel = None if self._is_in_kernel else ahead_for(*given) or iterations_for(*given) or wavefronts_for(*given)
        if kernel is None:
            self._write_iterations(loop, counter, count)
            return
        self._packer.hold(kernel)
        f, again, done = self.f, self.f.label(), self.f.label()
        run = Record(Run, f.stack(WORD * len(Run._fields) + CAPTURE * (len(kernel.captured) + len(kernel.written))))
        work = f.constant(TRIAL_WORK) if kernel.work is None else maximum(self.size(kernel.work), 1)
        least = minimum(work, kernel.least_work) * minimum(count, kernel.least_work)
        is_offered = (least >= kernel.least_work) & (count >= kernel.width) & ~self.overlap(kernel.apart)
        record = Record(Spread, self._constant(kernel.record.buffer_info()[0]))
        with f.aside(), f.when(is_spared := is_offered & (record.unasked > 0) & (count <= record.refused)):
            record.set("unasked", record.unasked - 1)
        run.set("work", work)
        put(stretch := f.stack(WORD), 0, (is_offered & ~is_spared).select(0, count))
        run.set("stretch", 0)
        f.place(again)
        first = f.load(counter, I64)
        end = first + minimum(count - first, f.load(stretch, I64))
        self._is_in_kernel, self._is_fallback = True, kernel.is_quicker
        self._write_iterations(loop, counter, end)
        self._is_in_kernel = self._is_fallback = False
        f.branch(done, end >= count)
        if loop.independence and loop.independence.settled:
            put(stretch, 0, end + 1)
            f.branch(again, self._is_unsettled(loop))
        with self.aside():
            has_run = (self._spread if kernel.loop is loop else partial(self._fold, loop))(kernel, run, end, count)
            put(counter, 0, position := end + maximum(has_run, 0))
            put(stretch, 0, run.stretch)
            self._add_work(run.elapsed * _PER_NANOSECOND)
            if kernel.blank:
                with self.aside(), f.when(run.is_spoilt.ne(0), rare=True):
                    for layout in (buffer.layout for buffer in kernel.blank if buffer.layout):
                        objects.clear(self.address(layout), self._bytes(layout))
                    self._assign(loop.label, loop.arguments)
                    put(counter, 0, 0)
            self.known[loop.counter] = (position,)  # type: ignore[index]
            self._read_variables(loop.label)
            with self.aside(), f.when(has_run.ne(0) & (position < count), rare=True):
                self._poll_at_head(loop)
        f.branch(again)
        f.place(done)
        self._read_variables(loop.label)

    @cached_property
    def _passed(self) -> Value:
        """The scalars that the first part of a split loop passes to the second. No two such loops run at once."""
        return self.f.stack(PASSED_BYTES)

    def _fold(self, loop: ir.Loop, kernel: LoopKernel, run: Record, first: Value, end: Value) -> Value:
        """Offer the first part of a split loop to its kernel, run the second in order, and give the iterations run."""
        assert loop.fission is not None
        _, after, places, length = loop.fission
        start = length * sum(view.dtype.itemsize for view in places)
        for view in reversed(places):  # one with several rows ends up at the lowest of them
            start -= length * view.dtype.itemsize
            self.point(view.buffer, self._passed + (start - first * view.dtype.itemsize))
        has_run = self._spread(kernel, run, first, first + minimum(end - first, length))
        self._forget_labels(after)
        put(counter := self.f.stack(WORD), 0, first)
        with self.aside():
            self._write_iterations(after, counter, first + has_run)
        return has_run

    def _written_extent(self, buffer: ir.Buffer, span: ir.View | None) -> tuple[Value, Value]:
        """Give the addresses between which a kernel may write to a buffer."""
        lows, highs = zip(*(self.extent(view) for view in (buffer.layout, span) if view), strict=True)
        return reduce(maximum, (x.to(I64) for x in lows)), reduce(minimum, (x.to(I64) for x in highs))

    def _spread(self, kernel: LoopKernel, run: Record, first: Value, end: Value) -> Value:
        """Pass a kernel its values, let it run, take the loop's variables back, and give the iterations run."""
        f, extents = self.f, run.pointer + WORD * len(Run._fields)
        for position, (buffer, span) in enumerate(kernel.written.items()):
            for side, end_of_span in enumerate(self._written_extent(buffer, span)):
                put(extents, 2 * position + side, end_of_span)
        slots = {x: extents + CAPTURE * position for position, x in enumerate(kernel.captured, len(kernel.written))}
        for thing, slot in slots.items():
            if isinstance(thing, Node):
                self._spill(slot, thing)
            else:
                put(slot, 0, f.load(self._place(thing), PTR))
        record = self._constant(kernel.record.buffer_info()[0])
        has_run = spread(self._context, record, run.pointer, first, end)
        for parameter in kernel.loop.label.variables:
            pairs = zip(self._loaded(slots[parameter], parameter.dtype), self.parts(parameter), strict=True)
            self._set(parameter, tuple((has_run > 0).select(new, old) for new, old in pairs))
        return has_run

    def _poll_at_head(self, loop: ir.Loop) -> None:
        """Poll between two iterations, with the loop's variables as the next one would find them."""
        for poll in (x for x in loop.body if isinstance(x, ir.Poll)):
            with self.aside(), self.f.when(self._poll(self.f.constant(True, BOOL), poll.rechecks), rare=True):
                is_inside = any(isinstance(x, ir.Checkpoint) and x.exit is poll.exit for x in loop.body)
                self._block(poll.exit.body if is_inside else [ir.Leave(poll.exit)])

    def _poll(self, is_due: Value, rechecks: bool) -> Value:
        """Poll if that is due, and give whether to take the exit."""
        f = self.f
        with f.aside():
            verdict = f.variable(c_int(f, 0))
            with f.when(is_due, rare=True):
                put(self._next_poll, 0, f.load(self._work, I64) + POLL_WORK)
                recheck, count = self._constant(self._packer.hold(self._recheck) * rechecks), len(self._program.inputs)
                verdict.set(support.call(f, "poll", I32, self._context, recheck, self._inputs, count))
            return verdict.value.ne(0)

    def _write_poll(self, poll: ir.Poll) -> None:
        _, work, is_brief = self._loops[-1]
        if not is_brief:
            self._leave_if(
                self._poll(self._add_work(work) > self.f.load(self._next_poll, I64), poll.rechecks), poll.exit
            )

    def _launch(self, compute: ir.Compute) -> None:
        f, operands = self.f, list(compute.operands.values())
        arguments = f.stack(WORD * (len(operands) + len(compute.results)))
        for position, operand in enumerate(operands):
            place = f.stack(2 * WORD) if isinstance(operand, Node) else self.address(operand)
            if isinstance(operand, Node):
                self._spill(place, operand)
            put(arguments, position, place)
        for position, (view, _) in enumerate(compute.results, len(operands)):
            put(arguments, position, self._slot(view.buffer))

        def run(watches: bool) -> tuple[Planner, Value]:
            self._packer.hold(planner := self._planner(compute, watches))
            plans = self._constant(planner.record.buffer_info()[0])
            return planner, support.call(f, "run", I32, self._context, plans, self._sizes(planner), arguments)

        self._run_watched(compute, run)
        for view, _ in compute.results:
            if view.buffer in self._on_stack:
                self._copy_words(self.address(view), get(self._slot(view.buffer), 1), view)
            else:
                self.point(view.buffer, get(self._slot(view.buffer), 1))

    def _planner(self, compute: ir.Compute, watches: bool) -> Planner:
        return Planner(compute, watches)

    def _sizes(self, planner: Planner) -> Value:
        sizes = self.f.stack(WORD * max(1, len(planner.symbols)))
        for position, symbol in enumerate(planner.symbols):
            put(sizes, position, self.scalar(symbol.node))
        return sizes

    def _run_watched(self, compute: ir.Compute, run: Callable[[bool], tuple[Planner, Value]]) -> None:
        """Run a plan, and sound its alarm if need be. `run` is told whether to watch for values that are not finite."""
        f, (planner, status) = self.f, run(compute.alarm is not None)
        if compute.alarm is None:
            self._leave_if(status.ne(0), compute.exit)
            return
        f.branch(checked := f.label(), status.eq(0))
        with self.aside():
            self._leave_if((status < 0), compute.exit)
            answer = self._build(planner.alarm())
            call_c(f, "Py_DecRef", None, answer)
            self._leave_if(answer.eq(0), compute.exit)
            self._leave_if(run(False)[1].ne(0), compute.exit)
        f.place(checked)

    def _copy_words(self, target: Value, source: Value, view: ir.View) -> None:
        """Copy a small dense array in whole words, for which both places have room."""
        for word in range(-(-int(self._bytes(view).known or 0) // WORD)):
            put(target, word, self.f.load(source + WORD * word, I64))

    def _build(self, value: ir.Object) -> Value:
        f, recipe = self.f, recipes.pack(self._packer, value)
        words = f.stack(WORD * max(1, recipe.words))
        for part, start in recipe.places:
            if isinstance(part, ir.Number):
                self._spill(words + WORD * start, part.node)
            elif isinstance(part, ir.ArrayOf):
                view = part.view
                layout = map(self.size, (*view.shape, *(stride * view.dtype.itemsize for stride in view.strides)))
                is_base = self.scalar(part.is_base).to(I64) if isinstance(part.is_base, Node) else int(part.is_base)
                for position, word in enumerate(
                    (*layout, self.address(view), self._handle(view.buffer) + is_base), start
                ):
                    put(words, position, word)
            else:
                put(words, start, f.load(self._work, I64) / PER_MICROSECOND - self._program.overhead)
        return support.call(f, "build", PTR, self._context, self._constant(recipe.address), words, words, self._inputs)

    def _write_call(self, call: ir.Call) -> None:
        f, answer = self.f, self._build(call.call)
        failed, arrays, after = f.label(), [], f.label()
        f.branch(failed, answer.eq(0) | answer.eq(id(None)), rare=True)
        for position, view in enumerate(call.results):
            arrays.append((view, array := call_c(f, "PyTuple_GetItem", PTR, answer, position)))
            data = support.call(f, "hold", PTR, self._context, self._slot(view.buffer), array)
            f.branch(failed, data.eq(0), rare=True)
            self.point(view.buffer, data)
        self._bind_sizes(arrays, lambda condition: f.branch(failed, condition, rare=True), strides=False)
        f.branch(after)
        f.place(failed)
        call_c(f, "Py_DecRef", None, answer)
        f.branch(self._label(call.exit))
        f.place(after)
        call_c(f, "Py_DecRef", None, answer)

    def _write_return(self, result: ir.Return) -> None:
        put(self._answer, 0, self._build(result.value))
        put(self._calls, 0, int(result.calls))
        self.f.branch(self._finished)
