"""Offers a loop's iterations to its kernel, and runs in order those that the kernel leaves."""

from functools import cached_property, partial, reduce

from taut.backend.diagonals import diagonals_for
from taut.backend.hosted import HostedWriter
from taut.backend.iterations import ahead_for, iterations_for
from taut.backend.loop_kernels import CAPTURE, TRIAL_WORK, LoopKernel
from taut.backend.spreading import Run, Spread, spread
from taut.backend.wavefronts import wavefronts_for
from taut.codegen.ir import I64, PTR, Value, maximum, minimum
from taut.graph import Node
from taut.ir import program as ir
from taut.passes.fission import PASSED_BYTES
from taut.runtime.native import objects
from taut.runtime.native.records import WORD, Record, put

_PER_NANOSECOND = 4  # scalar operations of compiled code


class OfferWriter(HostedWriter):
    _is_in_kernel = False  # a loop around this one has a kernel

    def _kernel_for(self, loop: ir.Loop) -> LoopKernel | None:
        given = loop, self._program.facts, self.classes, self._on_stack
        return ahead_for(*given) or iterations_for(*given) or wavefronts_for(*given) or diagonals_for(*given)

    def _write_range(self, loop: ir.Loop, counter: Value, count: Value) -> None:
        kernel = None if self._is_in_kernel else self._kernel_for(loop)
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
