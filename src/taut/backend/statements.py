"""Writes a program's statements as `ptr main(ptr table, ptr inputs)`.

Addresses of Python's objects are read from the table, so that programs of the same text share their machine code.
"""

from functools import partial
from typing import Any

from taut.backend import draws, recipes, support
from taut.backend.access import MemoryWriter
from taut.backend.inline import InlineWriter
from taut.backend.nests import nests_of
from taut.backend.plans import Planner
from taut.backend.scalars import Parts, part_dtypes
from taut.codegen.conversions import from_memory, memory_type, register_type, to_memory
from taut.codegen.function import Module
from taut.codegen.ir import BOOL, I32, I64, PTR, U64, Value, maximum, minimum
from taut.dtypes import DType
from taut.graph import Dim, Node, Size, topological
from taut.graph.sizes import Symbol, volume
from taut.ir import program as ir
from taut.ir.costs import is_brief, work_of
from taut.runtime.matching import MISS
from taut.runtime.native import objects
from taut.runtime.native.records import WORD, Packer, get, put
from taut.runtime.native.system import c_int, call_c, keep_for_good

# Work is counted in scalar operations, of which Python does about 25 in a microsecond.
_PER_MICROSECOND, _POLL_WORK = 25, 1 << 22
_ELEMENTS_SHIFT = 5
_NEVER_FREED = 1 << 40


def _alias_classes(program: ir.Program) -> dict[int, int]:
    views = [x.value for x in program.inputs] + [x for s in ir.walk(program.body) for x in ir.reads(s)]
    buffers = [x.buffer for x in views if isinstance(x, ir.View)]
    buffers += [x for s in ir.walk(program.body) for x in ir.defines(s) if isinstance(x, ir.Buffer)]
    leaders: dict[int, int] = {}

    def leader(number: int) -> int:
        while leaders.setdefault(number, number) != number:
            number = leaders[number]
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


class ProgramWriter(MemoryWriter):
    def __init__(self, module: Module, program: ir.Program, packer: Packer, recheck: Any) -> None:
        super().__init__(module.function("main", PTR, [PTR, PTR], attributes='"no-builtins"'), _alias_classes(program))
        self.table: list[int] = []
        self.planners: list[Planner] = []
        self._program, self._packer, self._recheck = program, packer, recheck
        self._table, self._inputs = self.f.parameters
        owned = [x for s in ir.walk(program.body) for x in ir.defines(s) if isinstance(x, ir.Buffer)]
        self._owned = {buffer: position for position, buffer in enumerate(dict.fromkeys(owned))}
        self._handles: dict[ir.Buffer, Value] = {}
        self._labels: dict[ir.Label | ir.Exit, str] = {}
        self._variables: dict[Node, list[Value]] = {}
        self._polls: list[int | None] = []  # for each open loop, an iteration's work, if each must look up
        self._has_loops = any(isinstance(statement, ir.Loop) for statement in ir.walk(program.body))

    def write(self) -> None:
        f = self.f
        declined, self._finished = f.label(), f.label()
        self._context, self._slots = f.stack(2 * WORD), f.stack(2 * WORD * max(1, len(self._owned)))
        self._work, self._next_poll, self._answer, self._calls = (f.stack(WORD) for _ in range(4))
        self._read_inputs(lambda condition: f.branch(declined, condition, rare=True))
        for place in (self._context, self._context + WORD, self._work, *map(self._slot, self._owned)):
            put(place, 0, 0)
        put(self._next_poll, 0, _POLL_WORK)
        assumptions, start = f.label(), f.label()
        f.branch(assumptions)
        f.place(start)
        with self.aside():
            self._block(self._program.body)
        f.place(assumptions)  # these are written last, since writing the body may add to them
        with self.aside():
            for guard in self._program.assumptions.guards.values():
                f.branch(declined, ~self.holds(guard), rare=True)
        f.branch(start)
        f.place(self._finished)
        support.call(f, "release", None, self._context, self._slots, len(self._owned))
        answer = get(self._answer, 0)
        with f.when(get(self._calls, 0).ne(0) & answer.ne(0)):
            result = call_c(f, "PyObject_CallNoArgs", PTR, answer)
            call_c(f, "Py_DecRef", None, answer)
            f.give(result)
        f.give(answer)
        f.place(declined)
        call_c(f, "Py_IncRef", None, keep_for_good(MISS))
        f.give(f.constant(id(MISS), PTR))

    def _constant(self, address: int) -> Value:
        self.table.append(address)
        return get(self._table, len(self.table) - 1)

    def _slot(self, buffer: ir.Buffer) -> Value:
        return self._slots + 2 * WORD * self._owned[buffer]

    def _handle(self, buffer: ir.Buffer) -> Value:
        return get(self._slot(buffer), 0) if buffer in self._owned else self._handles[buffer]

    def _borrow(self, buffer: ir.Buffer, owner: Value | int, data: Value) -> None:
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
        for first, second in program.apart:
            (low, high), (other_low, other_high) = self._extent(first), self._extent(second)
            decline((low < other_high) & (other_low < high))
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

    def _extent(self, view: ir.View) -> tuple[Value, Value]:
        """The lowest address, and the one just past the highest."""
        low = self.address(view).to(I64)
        high = low + view.dtype.itemsize
        for length, stride in zip(view.shape, view.strides, strict=True):
            reach = self.size((length - 1) * stride * view.dtype.itemsize)
            low, high = low + minimum(reach, 0), high + maximum(reach, 0)
        return low.to(U64), high.to(U64)

    def _loaded(self, place: Value, dtype: DType) -> Parts:
        return tuple(
            from_memory(self.f.load(place + k * part.itemsize, memory_type(part)), part)
            for k, part in enumerate(part_dtypes(dtype))
        )

    def _spill(self, place: Value, node: Node) -> None:
        for k, (value, part) in enumerate(zip(self.parts(node), part_dtypes(node.dtype), strict=True)):
            self.f.store(place + k * part.itemsize, to_memory(value, part))

    def _label(self, target: ir.Label | ir.Exit) -> str:
        return self._labels.setdefault(target, self.f.label())

    def _leave_if(self, condition: Value, exit: ir.Exit) -> None:
        self.f.branch(self._label(exit), condition, rare=True)

    def _add_work(self, amount: Value | int) -> Value:
        put(self._work, 0, total := self.f.load(self._work, I64) + amount)
        return total

    def _block(self, block: ir.Block) -> None:
        for statement in block:
            getattr(self, f"_write_{type(statement).__name__.lower()}")(statement)

    def _write_let(self, let: ir.Let) -> None:
        self.parts(let.node)

    def _write_load(self, load: ir.Load) -> None:
        self.known[load.result] = self.load(load.source)

    def _write_store(self, store: ir.Store) -> None:
        self.store(store.target, self.parts(store.node))

    def _write_check(self, check: ir.Check) -> None:
        self._leave_if(~self.scalar(check.condition), check.exit)

    def _write_leave(self, leave: ir.Leave) -> None:
        self.f.branch(self._label(leave.exit))

    def _write_release(self, release: ir.Release) -> None:
        support.call(self.f, "release", None, self._context, self._slot(release.buffer), 1)

    def _write_draw(self, draw: ir.Draw) -> None:
        f, target, state = self.f, draw.target, self.f.stack(WORD * len(draw.before))
        for position, word in enumerate(draw.before):
            put(state, position, self.scalar(word))
        drawn = partial(
            draws.draw, f, draw.distribution, state, register_type(target.dtype), [*map(self.scalar, draw.operands)]
        )
        if isinstance(target, Node):
            self.known[target] = (drawn(),)
        else:
            self._reserve(target, draw.exit)
            self._add_work(count := self.size(volume(target.shape)))
            with self.aside(), f.count(0, count) as index:
                self.store(target, (drawn(),), index)
        self.known.update({word: (f.load(state + WORD * k, I64),) for k, word in enumerate(draw.after)})

    def _write_checkpoint(self, checkpoint: ir.Checkpoint) -> None:
        if checkpoint.exit.is_used:
            f, after = self.f, self.f.label()
            f.branch(after)
            f.place(self._label(checkpoint.exit))
            with self.aside():
                self._block(checkpoint.exit.body)
            f.place(after)

    def _write_if(self, branch: ir.If) -> None:
        f, otherwise, after = self.f, self.f.label(), self.f.label()
        is_cold = bool(branch.otherwise) and isinstance(branch.otherwise[-1], ir.Leave)
        f.branch(otherwise, ~self.scalar(branch.condition), rare=is_cold)
        for block, label in ((branch.then, otherwise), (branch.otherwise, after)):
            with self.aside():
                self._block(block)
                f.branch(after)
            f.place(label)

    def _write_scope(self, scope: ir.Scope) -> None:
        with self.aside():
            self._block(scope.body)
        self._arrive(scope.label)

    def _places(self, variable: Node) -> list[Value]:
        if variable not in self._variables:
            self._variables[variable] = [self.f.stack(WORD) for _ in part_dtypes(variable.dtype)]
        return self._variables[variable]

    def _arrive(self, label: ir.Label) -> None:
        self.f.place(self._label(label))
        self._read_variables(label)

    def _read_variables(self, label: ir.Label) -> None:
        for variable in label.parameters:
            if isinstance(variable, Node):
                type = register_type(part_dtypes(variable.dtype)[0])
                self.known[variable] = tuple(self.f.load(place, type, align=1) for place in self._places(variable))

    def _assign(self, label: ir.Label, arguments: list[Node | ir.View]) -> None:
        f, moves = self.f, []
        for parameter, argument in zip(label.parameters, arguments, strict=True):
            if isinstance(parameter, Node):
                assert isinstance(argument, Node)
                for place, value in zip(self._places(parameter), self.parts(argument), strict=True):
                    f.store(place, value, align=1)
            elif isinstance(argument, ir.View) and (argument.buffer is not parameter or argument.offset != 0):
                handle = self._handle(argument.buffer)
                put(handle, 0, f.load(handle, I64) + 1)
                moves.append((parameter, handle, self.address(argument)))
        for buffer, handle, data in moves:
            self._write_release(ir.Release(buffer))
            put(self._slot(buffer), 0, handle)
            self.point(buffer, data)

    def _write_jump(self, jump: ir.Jump) -> None:
        self._assign(jump.label, jump.arguments)
        self.f.branch(self._label(jump.label))

    def _write_loop(self, loop: ir.Loop) -> None:
        self._assign(loop.label, loop.arguments)
        if loop.counter is None:
            self._arrive(loop.label)
            self._polls.append(work_of(loop.body))
            self._block(loop.body)
            self._polls.pop()
            return
        put(counter := self.f.stack(WORD), 0, 0)
        self._write_iterations(loop, counter, self.size(loop.count))
        self._block(loop.done)

    def _write_iterations(self, loop: ir.Loop, counter: Value, count: Value) -> None:
        """A loop whose iterations are short looks up only between long runs of them, so that it can be vectorised."""
        assert loop.counter is not None
        f, work, is_short = self.f, work_of(loop.body), is_brief(loop.body)
        chunk, head, ended, run = f.label(), f.label(), f.label(), max(1, _POLL_WORK // work)
        f.place(chunk)
        first = f.load(counter, I64)
        is_chunked = is_short and (count.known is None or count.known > run)
        limit = minimum(count, first + run) if is_chunked else count
        f.place(head)
        self._read_variables(loop.label)
        self.known[loop.counter] = (position := f.load(counter, I64),)
        f.branch(ended, position >= limit)
        self._polls.append(None if is_short else work)
        with self.aside():
            self._block(loop.body)
        self._polls.pop()
        f.place(self._label(loop.label))
        put(counter, 0, position._binary("add nuw nsw", 1))
        f.branch(head)
        f.place(ended)
        if is_short and (not self._polls or self._polls[-1] is not None):
            self._add_work((position - first) * work)
        if is_chunked:
            with self.aside(), f.when(position < count, rare=True):
                self._poll_at_head(loop)
                f.branch(chunk)

    def _poll_at_head(self, loop: ir.Loop) -> None:
        """Outside the loop's body, with its variables as the next iteration would find them."""
        for poll in (x for x in loop.body if isinstance(x, ir.Poll)):
            with self.aside(), self.f.when(self._poll(self.f.constant(True, BOOL), poll.rechecks), rare=True):
                is_inside = any(isinstance(x, ir.Checkpoint) and x.exit is poll.exit for x in loop.body)
                self._block(poll.exit.body if is_inside else [ir.Leave(poll.exit)])

    def _poll(self, is_due: Value, rechecks: bool) -> Value:
        """Whether to take the exit."""
        f = self.f
        with f.aside():
            verdict = f.variable(c_int(f, 0))
            with f.when(is_due, rare=True):
                put(self._next_poll, 0, f.load(self._work, I64) + _POLL_WORK)
                recheck, count = self._constant(self._packer.hold(self._recheck) * rechecks), len(self._program.inputs)
                verdict.set(support.call(f, "poll", I32, self._context, recheck, self._inputs, count))
            return verdict.value.ne(0)

    def _write_poll(self, poll: ir.Poll) -> None:
        if (work := self._polls[-1]) is not None:
            self._leave_if(
                self._poll(self._add_work(work) > self.f.load(self._next_poll, I64), poll.rechecks), poll.exit
            )

    def _reserve(self, view: ir.View, exit: ir.Exit) -> Value:
        size = self._bytes(view)
        data = support.call(self.f, "reserve", PTR, self._context, self._slot(view.buffer), size, 0)
        self._leave_if(data.eq(0), exit)
        self.point(view.buffer, data)
        return size

    def _write_allocate(self, allocate: ir.Allocate) -> None:
        size = self._reserve(allocate.view, allocate.exit)
        if (contents := allocate.contents) is None:
            objects.clear(self.address(allocate.view), size)
        else:
            objects.copy(self.address(allocate.view), self.address(contents), self._bytes(contents))

    def _bytes(self, view: ir.View) -> Value:
        return self.size(volume(view.shape) * view.dtype.itemsize)

    def _write_compute(self, compute: ir.Compute) -> None:
        f, roots = self.f, [node for _, node in (*compute.results, *compute.writes)]
        nodes = topological(roots)
        elements = max(
            (volume(x.shape) for x in nodes),
            key=lambda n: n.terms[0][1] << 40 if isinstance(n, Size) else getattr(n, "example", n),
        )
        operations = sum(bool(node.args) for node in nodes)
        self._add_work(((self.size(elements) >> _ELEMENTS_SHIFT) + _PER_MICROSECOND // 2) * operations)
        for operand in compute.operands.values():
            self.prepare(operand)
        nests = nests_of(compute) if self._has_loops and compute.alarm is None else None
        planned, after = f.label(), f.label()
        if nests is not None:
            if nests.limit is not None:
                f.branch(planned, self.size(nests.elements) > nests.limit, rare=True)
            with self.aside():
                for view, _ in compute.results:
                    self._reserve(view, compute.exit)
                InlineWriter(self, compute, nests, lambda condition: self._leave_if(condition, compute.exit)).write()
            f.branch(after)
        if nests is None or nests.limit is not None:
            f.place(planned)
            with self.aside():
                self._launch(compute)
        f.place(after)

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

        def run(planner: Planner) -> Value:
            self.planners.append(planner)
            sizes = f.stack(WORD * max(1, len(planner.symbols)))
            for position, symbol in enumerate(planner.symbols):
                put(sizes, position, self.scalar(symbol.node))
            return support.call(
                f, "run", I32, self._context, self._constant(planner.record.buffer_info()[0]), sizes, arguments
            )

        planner = Planner(compute, watches=compute.alarm is not None)
        status = run(planner)
        if compute.alarm is not None:
            checked = f.label()
            f.branch(checked, status.eq(0))
            with self.aside():
                self._leave_if((status < 0), compute.exit)
                answer = self._build(planner.alarm())
                call_c(f, "Py_DecRef", None, answer)
                self._leave_if(answer.eq(0), compute.exit)
                self._leave_if(run(Planner(compute)).ne(0), compute.exit)
            f.place(checked)
        else:
            self._leave_if(status.ne(0), compute.exit)
        for view, _ in compute.results:
            self.point(view.buffer, get(self._slot(view.buffer), 1))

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
                put(words, start, f.load(self._work, I64) / _PER_MICROSECOND)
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
