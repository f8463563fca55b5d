"""Writes the statements that need no Python: scalars, memory, control flow and small arrays."""

from collections.abc import Container
from functools import partial, reduce
from typing import NamedTuple

from taut.backend import compressing, draws, routines, support
from taut.backend.access import MemoryWriter
from taut.backend.inline import InlineWriter
from taut.backend.nests import nests_of
from taut.backend.scalars import Parts, part_dtypes
from taut.codegen.conversions import from_memory, memory_type, register_type, to_memory
from taut.codegen.function import Function
from taut.codegen.ir import BOOL, F64, I64, PTR, Value, minimum
from taut.dtypes import DType
from taut.graph import Node, Size, topological
from taut.graph.sizes import volume
from taut.graph.traced import example_of
from taut.ir import program as ir
from taut.ir.costs import is_brief, routine_work, work_of
from taut.ir.variables import Dependents, scalars_of, variables_of
from taut.runtime.native import memory, objects
from taut.runtime.native.records import WORD, get, put

# Work is counted in scalar operations, of which Python does about 25 in a microsecond.
PER_MICROSECOND, POLL_WORK = 25, 1 << 22
_ELEMENTS_SHIFT = 5
_FOR_EVER = 2**62
_EXCHANGED_BYTES = 64 << 10
MOST_ELEMENTS = 2.0**52  # more than any memory holds, and few enough that counts of bytes fit in 64 bits


class OpenLoop(NamedTuple):
    loop: ir.Loop
    work: int  # of an iteration
    is_brief: bool = False  # so that an iteration need not poll


class BlockWriter(MemoryWriter):
    """Each kind of statement has a method `_write_<kind>`. Subclasses add those that need Python or threads."""

    exchanges_memory = True

    def __init__(
        self, f: Function, classes: dict[int, int], block: ir.Block, on_stack: set[ir.Buffer], has_loops: bool
    ) -> None:
        super().__init__(f, classes)
        self._owned = {buffer: position for position, buffer in enumerate(ir.buffers_defined(block))}
        self._on_stack, self._has_loops = on_stack, has_loops
        self._labels: dict[ir.Label | ir.Exit, str] = {}
        self._variables: dict[Node, list[Value]] = {}
        self._loops: list[OpenLoop] = []
        self._is_fallback = False  # quicker code for these loops runs most of their iterations

    def _begin(self) -> None:
        f = self.f
        self._context = f.stack(2 * WORD)  # a `support.Context`
        self._work = f.stack(WORD)  # done so far, which decides when to poll
        for place in (self._context, self._context + WORD, self._work):
            put(place, 0, 0)
        self._begin_slots()

    def _begin_slots(self) -> None:
        self._slots = self.f.stack(2 * WORD * max(1, len(self._owned)))  # a `support.Slot` for each buffer that it owns
        for buffer in self._owned:
            put(self._slot(buffer), 0, 0)

    def _release_all(self) -> None:
        support.call(self.f, "release", None, self._context, self._slots, len(self._owned))

    def _launch(self, compute: ir.Compute) -> None:
        """Run a statement through a plan, which may use threads and libraries."""
        raise NotImplementedError

    def _poll_at_head(self, loop: ir.Loop) -> None:
        raise NotImplementedError

    def _write_range(self, loop: ir.Loop, counter: Value, count: Value) -> None:
        """Write a loop's iterations from the counter's value up to `count`. A subclass may use a kernel for them."""
        self._write_iterations(loop, counter, count)

    def _handle(self, buffer: ir.Buffer) -> Value:
        return get(self._slot(buffer), 0)

    def _slot(self, buffer: ir.Buffer) -> Value:
        return self._slots + 2 * WORD * self._owned[buffer]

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

    def _is_unsettled(self, loop: ir.Loop) -> Value:
        """Test whether a loop must go on in order, since a parameter has yet to get the value that it will keep."""
        pairs = loop.independence.settled.items() if loop.independence else ()
        changes = (self.scalar(parameter).ne(self.scalar(value)) for parameter, value in pairs)
        return reduce(Value.__or__, changes, self.f.constant(False, BOOL))

    def _forget_labels(self, loop: ir.Loop) -> None:
        """Let a loop's body be written once more."""
        for label in ir.inner_labels(loop):
            self._labels.pop(label, None)

    def _leave_if(self, condition: Value, exit: ir.Exit) -> None:
        self.f.branch(self._label(exit), condition, rare=True)

    def _add_work(self, amount: Value | int) -> Value:
        put(self._work, 0, total := self.f.load(self._work, I64) + amount)
        return total

    def _block(self, block: ir.Block) -> None:
        for statement in block:
            getattr(self, f"_write_{type(statement).__name__.lower()}")(statement)

    def _write_invariants(self, loop: ir.Loop, first: Value, count: Value) -> None:
        """Write what a loop need only do once, as if at the head of the iteration `first`, if there is that one."""
        exits, loaded = {ir.exit_of(x) for x in loop.invariants}, ir.Label()
        checkpoints = [x for x in loop.body if isinstance(x, ir.Checkpoint) and x.exit in exits]
        loaded.parameters += (variable for statement in loop.invariants for variable in ir.defines(statement))
        self.f.branch(self._label(loaded), first >= count)
        with self.aside():
            self._read_variables(loop.label)
            self.known[loop.counter] = (first,)  # type: ignore[index]
            self._block([*checkpoints, *loop.invariants])
            self._assign(loaded, [*loaded.variables])
        for checkpoint in checkpoints:
            self._labels.pop(checkpoint.exit, None)
        self._arrive(loaded)

    def _write_let(self, let: ir.Let) -> None:
        self.parts(let.node)

    def _write_load(self, load: ir.Load) -> None:
        self.known[load.result] = self.load(load.source)

    def _write_store(self, store: ir.Store) -> None:
        self.store(store.target, self.parts(store.node))

    def _write_check(self, check: ir.Check) -> None:
        f, usually = self.f, check.usually
        if usually is None or usually.node in self.known:
            self._leave_if(~self.scalar(check.condition), check.exit)
            return
        value = f.variable(self.scalar(usually.simpler))
        is_unusual = ~self.scalar(usually.condition)
        with self.aside(), f.when(is_unusual, rare=True):
            self._leave_if(~self.scalar(check.condition), check.exit)
            value.set(self.scalar(usually.node))
        self.known[usually.node] = (f.final(value),)

    def _write_leave(self, leave: ir.Leave) -> None:
        self.f.branch(self._label(leave.exit))

    def _write_release(self, release: ir.Release) -> None:
        support.call(self.f, "release", None, self._context, self._slot(release.buffer), 1)

    def _write_compress(self, compress: ir.Compress) -> None:
        result, mask, length = compress.result, self.address(compress.mask), self.size(volume(compress.mask.shape))
        row = self._bytes(result._replace(shape=result.shape[1:]))
        self._add_work((length >> _ELEMENTS_SHIFT) + PER_MICROSECOND)
        self.known[compress.count] = (room := compressing.count(mask, length, compress.source and row),)
        self._reserve(result, compress.exit)
        source = compress.source and self.address(compress.source)
        self.known[compress.count] = (compressing.compress(self.address(result), source, mask, length, row, room),)

    def _write_sort(self, sort: ir.Sort) -> None:
        self._add_work(self.size(routine_work(sort)))
        has_failed = routines.sort(self, sort)
        if sort.exit is not None:
            self._leave_if(has_failed, sort.exit)

    def _write_ufunc(self, call: ir.Ufunc) -> None:
        self._add_work(self.size(routine_work(call)))
        routines.ufunc(self, call)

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
            with self.aside():
                if draw.distribution.endswith("permutation"):
                    draws.permute(f, draw.distribution, state, self.address(target), count)
                else:
                    with f.count(0, count) as index:
                        self.store(target, (drawn(),), index)
        self.known.update({word: (f.load(state + WORD * k, I64),) for k, word in enumerate(draw.after)})

    def _write_if(self, branch: ir.If) -> None:
        self.f.branch_on_data(after := self.f.label(), ~self.scalar(branch.condition))
        with self.aside():
            self._block(branch.then)
        self.f.place(after)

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
        for variable in label.variables:
            type = register_type(part_dtypes(variable.dtype)[0])
            self.known[variable] = tuple(self.f.load(place, type, align=1) for place in self._places(variable))

    def _set(self, parameter: Node, parts: Parts) -> None:
        for place, value in zip(self._places(parameter), parts, strict=True):
            self.f.store(place, value, align=1)

    def _assign(self, label: ir.Label, arguments: list[Node | ir.View], spent: Container[ir.Buffer] = ()) -> None:
        """Give a label's parameters their values. Buffers change hands last, so that two of them can swap.

        A small one that is `spent` takes its parameter's old memory in exchange, for the next iteration to use.
        """
        f, moves = self.f, []
        for parameter, argument in zip(label.parameters, arguments, strict=True):
            if isinstance(parameter, Node):
                assert isinstance(argument, Node)
                self._set(parameter, self.parts(argument))
            elif isinstance(argument, ir.View) and (argument.buffer is not parameter or argument.offset != 0):
                handle = self._handle(argument.buffer)
                with f.when(changes := handle.ne(self._handle(parameter))):
                    put(handle, 0, f.load(handle, I64) + 1)
                moves.append((parameter, argument, handle, self.address(argument), changes))
        for buffer, view, handle, data, changes in moves:
            with self.aside(), f.when(changes):
                if view.buffer in spent:
                    self._exchange(buffer, view)
                else:
                    self._write_release(ir.Release(buffer))
                put(self._slot(buffer), 0, handle)
            self.point(buffer, data)

    def _exchange(self, parameter: ir.Buffer, spent: ir.View) -> None:
        with self.f.choose(self._bytes(spent) <= _EXCHANGED_BYTES) as choice:
            handle, old = self._handle(spent.buffer), self._handle(parameter)
            put(handle, 0, self.f.load(handle, I64) - 1)
            put(self._slot(spent.buffer), 0, old)
            put(self._slot(spent.buffer), 1, old + memory.HEADER)
            choice.otherwise()
            self._write_release(ir.Release(parameter))

    def _write_jump(self, jump: ir.Jump) -> None:
        loop = next((x.loop for x in self._loops if x.loop.label is jump.label), None)
        views = [x for x in jump.arguments if isinstance(x, ir.View)]
        made = {view.buffer for view in ir.allocated(loop.body)} if loop and views and self.exchanges_memory else set()
        spent = {x.buffer for x in views if x.buffer in made and sum(x.buffer is y.buffer for y in views) == 1}
        self._assign(jump.label, jump.arguments, spent)
        self.f.branch(self._label(jump.label))

    def _write_loop(self, loop: ir.Loop) -> None:
        self._assign(loop.label, loop.arguments)
        if not self._loops:
            self._hoist_calls(loop)
        put(counter := self.f.stack(WORD), 0, 0)
        self._write_range(loop, counter, self.size(loop.count if loop.counter else _FOR_EVER))
        if loop.counter is None:
            self.f.unreachable()
        self._block(loop.done)

    def _hoist_calls(self, loop: ir.Loop) -> None:
        """Compute invariant calls of the C library first. LLVM leaves one in a loop if a check comes before it."""
        own = Dependents(ir.defined_in(loop))
        for node in scalars_of(*(x for statement in ir.running(loop.body) for x in ir.reads(statement))):
            if (
                node.op.name.startswith("libm.")
                and not own.reaches(node)
                and variables_of(node).keys() <= self.known.keys()
            ):
                self.parts(node)

    def _longest_run(self, loop: ir.Loop, work: int) -> int | None:
        """Give the most brief iterations to run between two polls, or None for no limit."""
        return max(1, POLL_WORK // work)

    def _write_iterations(self, loop: ir.Loop, counter: Value, count: Value) -> None:
        """Write the scalar loop. Brief iterations poll only between long runs of them, so that LLVM can vectorise."""
        f, work, is_short = self.f, work_of(loop.body), is_brief(loop.body)
        chunk, head, ended, run = f.label(), f.label(), f.label(), self._longest_run(loop, work)
        f.place(chunk)
        first = f.load(counter, I64)
        if loop.invariants:
            self._write_invariants(loop, first, count)
        is_chunked = is_short and run is not None and (count.known is None or count.known > run)
        limit = minimum(count, first + run) if run and is_chunked else count
        f.place(head)
        self._read_variables(loop.label)
        position = f.load(counter, I64)
        self.known.update({loop.counter: (position,)} if loop.counter else {})
        f.branch(ended, position >= limit)
        self._loops.append(OpenLoop(loop, work, is_short))
        with self.aside():
            self._block([x for x in loop.body if x not in loop.invariants])
        self._loops.pop()
        f.place(self._label(loop.label))
        put(counter, 0, position._binary("add nuw nsw", 1))
        (f.branch_back if self._is_fallback else f.branch)(head)
        f.place(ended)
        if is_short and not (self._loops and self._loops[-1].is_brief):
            self._add_work((position - first) * work)
        if is_chunked:
            with self.aside(), f.when(position < count, rare=True):
                self._poll_at_head(loop)
                f.branch(chunk)

    def _reserve(self, view: ir.View, exit: ir.Exit) -> Value:
        """Give a view's buffer memory, on the stack or from the pool, and return its size in bytes."""
        size = self._bytes_to_reserve(view)
        if view.buffer in self._on_stack:
            self.point(view.buffer, self.f.stack(int(size.known or 0) + WORD))
            return size
        data = support.call(self.f, "reserve", PTR, self._context, self._slot(view.buffer), size, 0)
        self._leave_if(data.eq(0), exit)
        self.point(view.buffer, data)
        return size

    def _write_allocate(self, allocate: ir.Allocate) -> None:
        size = self._reserve(allocate.view, allocate.exit)
        if allocate.view.buffer in self._on_stack and allocate.contents is None:
            for word in range(-(-int(size.known or 0) // WORD)):
                put(self.address(allocate.view), word, 0)
        elif (contents := allocate.contents) is None:
            objects.clear(self.address(allocate.view), size)
        else:
            objects.copy(self.address(allocate.view), self.address(contents), self._bytes(contents))

    def _bytes(self, view: ir.View) -> Value:
        return self.size(volume(view.shape) * view.dtype.itemsize)

    def _bytes_to_reserve(self, view: ir.View) -> Value:
        """Give a size that no allocator has, where the product of the lengths could wrap round to a small one."""
        size = self._bytes(view)
        if type(volume(view.shape)) is int:
            return size
        elements = reduce(Value.__mul__, (self.size(length).to(F64) for length in view.shape))
        return (elements < MOST_ELEMENTS).select(size, _FOR_EVER)

    def _write_compute(self, compute: ir.Compute) -> None:
        f, nodes = self.f, topological(compute.roots)
        elements = max(
            (volume(x.shape) for x in nodes),
            key=lambda n: example_of(n.terms[0][1]) << 40 if isinstance(n, Size) else example_of(n),
        )
        operations = sum(bool(node.args) for node in nodes)
        self._add_work(((self.size(elements) >> _ELEMENTS_SHIFT) + PER_MICROSECOND // 2) * operations)
        for operand in compute.operands.values():
            self.prepare(operand)
        nests = nests_of(compute) if self._has_loops and compute.alarm is None else None
        planned, after = f.label(), f.label()
        for view in (view for view, _ in compute.results if view.buffer in self._on_stack):
            self._reserve(view, compute.exit)
        if nests is not None:
            if nests.limit is not None:
                f.branch(planned, self.size(nests.elements) > nests.limit, rare=True)
            with self.aside():
                for view in (view for view, _ in compute.results if view.buffer not in self._on_stack):
                    self._reserve(view, compute.exit)
                InlineWriter(
                    self, compute, nests, lambda condition: self._leave_if(condition.any(), compute.exit)
                ).write()
            f.branch(after)
        if nests is None or nests.limit is not None:
            f.place(planned)
            with self.aside():
                self._launch(compute)
        f.place(after)
