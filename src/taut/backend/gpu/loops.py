"""A loop over elements as one kernel. Threads take independent iterations, and one thread takes any others in order.

The kernel's parameter has the address of its report, each nested loop's count, and then what it captures. The report
has a word that says whether an iteration would have taken an exit, and then the loop's variables.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, reduce

from taut import graph
from taut.backend.blocks import BlockWriter
from taut.backend.inline import InlineWriter
from taut.backend.loop_kernels import CAPTURE
from taut.backend.nests import nests_of
from taut.backend.scalars import Parts, combine
from taut.codegen.function import Function
from taut.codegen.gpu import kernel_entry
from taut.codegen.gpu.memory import GLOBAL
from taut.codegen.gpu.teams import special_register
from taut.codegen.ir import I64, PTR, U64, Value
from taut.dtypes import DType
from taut.graph import Node, Operation
from taut.graph.sizes import volume
from taut.ir import program as ir
from taut.ir.costs import steady_work
from taut.ir.facts import Facts
from taut.ir.variables import free_variables, variables_of
from taut.planner.simplify import simplify
from taut.runtime.cuda.driver import Device
from taut.runtime.cuda.kernels import ENTRY, LoadedKernel, new_module
from taut.runtime.native.records import WORD, put

BLOCK = 128
_WIDE = 32  # iterations that are worth threads of their own
_STACK_BYTES = 256
_ENDLESS_WORK = 1 << 28  # in one thread, which cannot see Ctrl-C
_WRITING = (ir.Store, ir.Compute, ir.Allocate)
_UNDERSTOOD = (
    *_WRITING,
    ir.Let,
    ir.Load,
    ir.Check,
    ir.If,
    ir.Scope,
    ir.Loop,
    ir.Jump,
    ir.Checkpoint,
    ir.Poll,
    ir.Leave,
)


def _is_parallel(loop: ir.Loop) -> bool:
    found = loop.independence
    return found is not None and not (found.recurrences or found.settled or found.scratch)


def _loops_in(block: ir.Block) -> list[ir.Loop]:
    return [x for x in ir.running(block) if isinstance(x, ir.Loop)]


def _suits(loop: ir.Loop) -> bool:
    """Tell whether a loop can be a kernel, and is not better left to the host as a loop around other kernels."""
    statements = list(ir.running(loop.body))
    nests = [nests_of(x) if x.alarm is None else None for x in statements if isinstance(x, ir.Compute)]
    sizes = [volume(view.shape) * view.dtype.itemsize for view in ir.allocated(loop.body)]
    is_closed = (
        loop.counter is not None
        and all(isinstance(x, _UNDERSTOOD) and getattr(x, "contents", None) is None for x in statements)
        and not ir.jumps_out(loop)
        and not any(isinstance(x, ir.Buffer) for label in ir.inner_labels(loop) for x in label.parameters)
        and all(type(size) is int and size <= _STACK_BYTES for size in sizes)
        and all(view.buffer.layout for x in statements for view in ir.targets(x))
    )
    if not (is_closed and all(nests) and any(isinstance(x, (ir.Load, *_WRITING)) for x in statements)):
        return False
    is_wide = any(_is_parallel(x) and (type(x.count) is not int or x.count >= _WIDE) for x in _loops_in(loop.body))
    return _is_parallel(loop) or (not is_wide and all(x and x.is_unrolled for x in nests))


def loop_kernels(block: ir.Block, facts: Facts) -> Iterator[GpuLoop]:
    for statement in (x for x in block if not isinstance(x, ir.Checkpoint)):
        inner = ir.blocks_of(statement)
        if isinstance(statement, ir.Loop) and _suits(statement):
            yield (kernel := GpuLoop(statement, facts))
            inner = inner if kernel.has_long_rows else inner[1:]
        for part in inner:
            yield from loop_kernels(part, facts)


class GpuLoop:
    def __init__(self, loop: ir.Loop, facts: Facts) -> None:
        statements, self.loop = list(ir.running(loop.body)), loop
        self._defined, self.variables = ir.defined_in(loop), loop.label.variables
        self.captured: list[Node | ir.Buffer] = [*self.variables, *free_variables(loop)]
        found = loop.independence if _is_parallel(loop) else None
        self.levels = list(self._levels(loop)) if found else []  # the loops whose iterations have threads
        self.sums, self.apart = (found.sums, found.apart) if found else ([], [])
        nests = [nests_of(x) for x in statements if isinstance(x, ir.Compute)]
        self.has_long_rows = not all(x and x.is_unrolled for x in nests)  # so that few iterations are better launched
        self.work = steady_work(loop.body, facts) if self.has_long_rows else None
        self.can_fail = any(x and x.can_fail for x in nests) or any(
            isinstance(x, (ir.Check, ir.Leave)) or (isinstance(x, ir.Loop) and x.counter is None) for x in statements
        )
        targets = dict.fromkeys(view.buffer for x in statements for view in ir.targets(x))
        written = found.written if found else {x: None for x in targets if x not in self._defined}
        self.written = written if self.can_fail else {}  # what to put back if it fails

    def _levels(self, loop: ir.Loop) -> Iterator[ir.Loop]:
        """Yield the nested loops that get threads. Code between two is repeated, so it must not see or make a write."""
        yield loop
        inner = next(iter(_loops_in(loop.body)), None)
        if inner is None or not _is_parallel(inner) or loop.label.parameters or inner.label.parameters:
            return
        inside = set(ir.running(inner.body))
        between = [x for x in ir.running(loop.body) if x not in inside and x is not inner]
        written = [view.buffer for x in inside for view in ir.targets(x)]
        loaded = (x.source.buffer for x in between if isinstance(x, ir.Load))
        is_pure = not any(isinstance(x, (*_WRITING, ir.Loop)) for x in between)
        is_fixed = self._defined.isdisjoint(variables_of(inner.count))
        if is_pure and is_fixed and not any(x.may_overlap(y) for x in loaded for y in written):
            yield from self._levels(inner)

    @property
    def first_capture(self) -> int:
        """The offset in bytes of the captured values in the kernel's parameter."""
        return WORD * (1 + max(1, len(self.levels)))

    def load(self, device: Device, classes: dict[int, int]) -> LoadedKernel:
        module, words = (
            new_module(device.compute_capability),
            (self.first_capture + CAPTURE * len(self.captured)) // WORD,
        )
        _ThreadWriter(kernel_entry(module, ENTRY, words, BLOCK), self, classes).write(words)
        return LoadedKernel(device, module)


@cache
def _definition(op: Operation, *dtypes: DType) -> tuple[list[Node], Node]:
    leaves = [graph.input_node("x", (), dtype) for dtype in dtypes]
    assert op.expand is not None
    return leaves, simplify([op.expand(*leaves)])[0]


class _ThreadWriter(BlockWriter):
    def __init__(self, f: Function, kernel: GpuLoop, classes: dict[int, int]) -> None:
        body = kernel.loop.body
        super().__init__(f, classes, body, {view.buffer for view in ir.allocated(body)}, has_loops=True)
        self._kernel, self._failed = kernel, f.label()
        self._indices: dict[ir.Loop, Value] = {}

    def write(self, words: int) -> None:
        f, kernel, loop, finished = self.f, self._kernel, self._kernel.loop, self.f.label()
        self._begin()
        (block,), parameter = f.parameters, f.stack(WORD * words)
        given = [f.pure(f"extractvalue {block}, {position}", I64, 1, block) for position in range(words)]
        for position, word in enumerate(given):
            put(parameter, position, word)
        for position, thing in enumerate(kernel.captured):
            place = kernel.first_capture + CAPTURE * position
            if isinstance(thing, Node):
                self.known[thing] = (
                    self.zeros(thing.dtype) if thing in kernel.sums else self._loaded(parameter + place, thing.dtype)
                )
            else:
                self.point(thing, _pointer(given[place // WORD]))
        report, counts = _pointer(given[0]), given[1 : 1 + len(kernel.levels)]
        thread = special_register(f, "ctaid").to(I64) * BLOCK + special_register(f, "tid").to(I64)
        total = reduce(Value.__mul__, counts, f.constant(1))
        f.branch(finished, thread >= total)
        rest = thread.to(U64)
        for level, count in reversed(list(zip(kernel.levels, counts, strict=True))):
            is_outermost = level is loop
            self._indices[level] = (rest if is_outermost else rest % count.to(U64)).to(I64)
            rest = rest if is_outermost else rest / count.to(U64)
        self._assign(loop.label, list(kernel.variables))
        put(counter := f.stack(WORD), 0, 0)
        with self.aside():
            self._write_range(loop, counter, given[1])
            for position, variable in enumerate(kernel.variables, 1):
                if variable in kernel.sums:
                    f.effect(f"atomicrmw add {report + CAPTURE * position}, {self.scalar(variable)} monotonic", I64)
                    continue
                with self.aside(), f.when(thread.eq(total - 1)):
                    self._spill(report + CAPTURE * position, variable)
        f.branch(finished)
        f.place(self._failed)
        put(report, 0, 1)
        f.place(finished)
        f.ret()

    def parts(self, root: Node) -> Parts:
        """A GPU has no C library, so the kernels' own functions stand in for it."""
        for node in graph.topological([root], self.known) if root not in self.known else ():
            if node not in self.known and node.op.name.startswith("libm."):
                leaves, defined = _definition(node.op, *(x.dtype for x in node.args))
                given = dict(zip(leaves, map(super().parts, node.args), strict=True))
                (self.known[node],) = graph.interpret([defined], lambda x, args: combine(x, args, self.f), given)
        return super().parts(root)

    def _write_range(self, loop: ir.Loop, counter: Value, count: Value) -> None:
        if (index := self._indices.get(loop)) is not None:
            put(counter, 0, index)
            count = (index < count).select(index + 1, count)
        self._write_iterations(loop, counter, count)

    def _reserve(self, view: ir.View, exit: ir.Exit) -> Value:
        """Zeros are stored as whole words, which a GPU can do only where they are aligned."""
        size = int(self._bytes(view).known or 0)
        self.point(view.buffer, self.f.stack(size + WORD - size % WORD))
        return self.size(size)

    def _label(self, target: ir.Label | ir.Exit) -> str:
        return self._failed if isinstance(target, ir.Exit) else super()._label(target)

    def _longest_run(self, loop: ir.Loop, work: int) -> int | None:
        return None

    def _write_checkpoint(self, checkpoint: ir.Checkpoint) -> None:
        pass

    def _write_poll(self, poll: ir.Poll) -> None:
        loop, work, _ = self._loops[-1]
        if loop.counter is None:
            self._leave_if(self._add_work(work) > _ENDLESS_WORK, poll.exit)
        elif loop is self._kernel.loop:
            put(self._work, 0, 0)

    def _write_compute(self, compute: ir.Compute) -> None:
        nests = nests_of(compute)
        assert nests is not None
        for view, _ in compute.results:
            self._reserve(view, compute.exit)
        with self.aside():
            InlineWriter(self, compute, nests, lambda condition: self._leave_if(condition.any(), compute.exit)).write()


def _pointer(address: Value) -> Value:
    return address.to(GLOBAL).convert("addrspacecast", PTR)
