"""Writes the statements that need the process around a program: polls, plans, and calls of Python.

Addresses of Python's objects are read from a table, so that programs of the same text share their machine code.
"""

from collections.abc import Callable
from typing import Any

from taut.backend import recipes, support
from taut.backend.blocks import PER_MICROSECOND, POLL_WORK
from taut.backend.journal import JournalWriter
from taut.backend.plans import Planner
from taut.codegen.ir import BOOL, I32, I64, PTR, Value
from taut.graph import Dim, Node, Size
from taut.graph.leaves import INPUT
from taut.graph.sizes import Symbol
from taut.ir import program as ir
from taut.runtime.native import objects
from taut.runtime.native.records import WORD, Packer, get, put
from taut.runtime.native.system import c_int, call_c


class HostedWriter(JournalWriter):
    table: list[int]
    _packer: Packer
    _recheck: Any
    _next_poll: Value  # the place of the amount of work at which to poll

    @property
    def _table(self) -> Value:
        raise NotImplementedError

    def _constant(self, address: int) -> Value:
        self.table.append(address)
        return get(self._table, len(self.table) - 1)

    def _held(self, value: object) -> Value:
        return self._constant(self._packer.hold(value))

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
            is_variable = type(symbol) is Symbol and dim == Size.of(symbol) and symbol.node.op is INPUT
            if is_variable and not self._is_defined(symbol.node):  # type: ignore[union-attr]
                self.known[symbol.node] = (value,)  # type: ignore[union-attr]
        for dim, value in pairs:
            if (expected := self.size(dim)) is not value:
                fail(expected.ne(value))

    def _is_defined(self, variable: Node) -> bool:
        return variable in self.known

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
