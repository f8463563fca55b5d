"""The loops of a kernel: tiles, then the outer axes, then a pass over the inner axes for each level of reductions.

A loop's body is written once. Its last vector is moved back to end with the axis, so there is no scalar remainder to
compile and no masked access. Sums leave out the lanes that this repeats. What is overwritten is loaded one vector
early, so a repeated lane stores the same value again.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from taut.codegen.accumulators import Accumulator, FloatSum
from taut.codegen.conversions import memory_type, register_type
from taut.codegen.cpu.stages import StagingWriter
from taut.codegen.function import Module, Variable
from taut.codegen.ir import BOOL, I32, I64, PTR, U8, U64, Type, Value, halves, minimum
from taut.codegen.row_passes import Pass
from taut.planner.kernel import SUM_RUN, Kernel, Store, Streaming

_KEPT_BYTES = 8
_COLUMNS_AHEAD, _STREAM_AHEAD = 64, 768  # in elements


def emit_kernel(module: Module, name: str, kernel: Kernel) -> None:
    """Add `i32 name(ptr pointers, ptr words, i64 first_tile, i64 end_tile)`."""
    _Loops(module.function(name, I32, [PTR, PTR, I64, I64]), kernel, _KEPT_BYTES).write()


class _Loops(StagingWriter):
    def write(self) -> None:
        function, kernel = self.function, self.kernel
        self._open = 0  # a bit for each axis whose index is known
        self._rows = {term: self._row_buffer(term) for term in self.passes.kept}
        self._compute_ready(self.passes.once_per_row(0))
        with function.count(*function.parameters[2:], nonempty=True) as tile, ExitStack() as loops:
            bounds = self._tile_bounds(tile)
            for axis, (start, stop) in enumerate(bounds):
                if kernel.transposed and not kernel.inner and axis == kernel.vector - 1:
                    along, across = ((first, end - first) for first, end in bounds[::-1][:2] if end is not None)
                    self.copy_in(along, across)
                if stop is None:
                    self._enter(axis, start)
                else:
                    loops.enter_context(self._loop(axis, start, stop, () if kernel.inner else kernel.stores))
                self._compute_ready(self.passes.once_per_row(0))
            if kernel.transposed and kernel.inner:
                along = self.indices[kernel.vector], function.constant(kernel.lanes)
                self.copy_in(along, (function.constant(0), self.word(kernel.outer)))
            for level, current in enumerate(self.passes.passes, 1):
                self._pass(current)
                self.compute(self.passes.once_per_row(level))
            if not kernel.inner:
                self._prefetch_lone_stream()
            self.copy_out()
            self.store(self.passes.row_stores)
        if function.target.is_x86:
            with function.when(self.word(kernel.streaming_word).ne(0), rare=True):
                function.call("llvm.x86.sse.sfence", None)
        function.ret(self.status())

    def _compute_ready(self, terms: Sequence[int]) -> None:
        self.compute([t for t in terms if t not in self.values and not self.passes.masks[t] & ~self._open])

    def _enter(self, axis: int, index: Value) -> None:
        self.indices[axis] = index
        self._open |= 1 << axis

    def _tile_bounds(self, tile: Value) -> list[tuple[Value, Value | None]]:
        """Give a tile's start and stop on each outer axis. Without a stop it has a single index there."""
        bounds: list[tuple[Value, Value | None]] = []
        for axis in reversed(range(self.kernel.outer)):
            tiled = axis >= self.kernel.outer - 2
            count = self.word(self.kernel.tile_word(axis) + 1 if tiled else axis)
            rest = (tile.to(U64) / count.to(U64)).to(I64) if axis else tile
            position, tile = tile - rest * count if axis else tile, rest
            if tiled:
                length = self.word(self.kernel.tile_word(axis))
                start = position * length
                bounds.append((start, (position + 1).eq(count).select(self.word(axis), start + length)))
            else:
                bounds.append((position, None))
        return bounds[::-1]

    @contextmanager
    def _loop(self, axis: int, start: Value, stop: Value, stores: Sequence[Store]) -> Iterator[None]:
        function, lanes = self.function, self.kernel.lanes
        if axis != self.kernel.vector or lanes == 1:
            with function.count(start, stop, nonempty=True) as index:
                self._enter(axis, index)
                yield
        else:
            last = stop - lanes
            self.indices[axis] = start
            current, following = function.variable(start), function.variable(start + self._first_step(stores))
            repeated = function.variable(function.constant(0))
            early = self.kernel.in_place if stores and self.loads_ahead else ()
            loaded = {t: function.variable(self._term_at(t, start)) for t in early if self.lanes(t) > 1}
            with function.loop() as loop:
                index, upcoming, self.repeated = current.value, following.value, repeated.value
                for term, variable in loaded.items():
                    self.values[term] = variable.value
                    variable.set(self._term_at(term, minimum(upcoming, last)))
                self._enter(axis, index)
                yield
                current.set(upcoming)
                following.set(upcoming + lanes)
                loop.repeat(upcoming <= last)
                loop.leave(index >= last)
                current.set(last)
                repeated.set(upcoming - last)
        self._open &= ~(1 << axis)

    def _term_at(self, term: int, index: Value) -> Value:
        self.indices[self.kernel.vector] = index
        return self._value(term, self.kernel.terms[term])

    def _first_step(self, stores: Sequence[Store]) -> Value:
        """Give the length of the first step: a whole vector, or less if that aligns stores to bypass the cache."""
        whole = self.function.constant(self.kernel.lanes)
        for store in stores[:1]:
            type = memory_type(self.kernel.terms[store.term].dtype)
            if store.access.steps[self.kernel.vector].known == 1 and (alignment := self.streaming_alignment(type)):
                mask = self.word(self.kernel.streaming_word).eq(Streaming.ALIGNING).select(whole.like(alignment - 1), 0)
                return whole - ((self.address(store.access, type).to(I64) & mask) >> (type.bits // 8).bit_length() - 1)
        return whole

    def _inner_length(self, axis: int) -> Value:
        kernel = self.kernel
        if kernel.blocks is None or axis > kernel.outer:
            return self.word(axis)
        is_last = (self.indices[kernel.blocks] + 1).eq(self.word(kernel.blocks))
        return is_last.select(self.word(kernel.last_block_word), self.word(axis))

    def _pass(self, current: Pass) -> None:
        function, kernel = self.function, self.kernel
        accumulators = {term: self.start_reduction(term) for term in current.reductions}
        self.start_scans(current.terms)
        sums = [accumulator for accumulator in accumulators.values() if isinstance(accumulator, FloatSum)]
        countdown = function.variable(function.constant(SUM_RUN)) if sums else None
        computed = [term for term in current.terms if term not in current.recalled]
        # Aligning repeats lanes, and nothing marks those. A kernel that works in place never aligns.
        aligned = () if accumulators and not kernel.in_place else current.stores
        with ExitStack() as loops:
            for axis in range(kernel.outer, kernel.outer + kernel.inner):
                loops.enter_context(self._loop(axis, function.constant(0), self._inner_length(axis), aligned))
                if not current.recalled:
                    self._compute_ready(computed)
            for term in sorted(current.recalled):
                self._recall(term)
            self._compute_ready(computed)
            for term in self._rows.keys() & computed:
                function.store(self._row_address(term), self.values[term].to(self._row_type(term)))
            self._look_ahead(current)
            self._accumulate(accumulators)
            if countdown is not None:
                self._fold_now_and_then(sums, countdown)
            self.store(current.stores)
        for term in current.terms:
            del self.values[term]
        across_lanes = [halves] * (kernel.lanes.bit_length() - 1) if kernel.vector >= kernel.outer else []
        self.values |= {term: accumulator.total(across_lanes) for term, accumulator in accumulators.items()}

    def _look_ahead(self, current: Pass) -> None:
        """Prefetch where the processor would not."""
        kernel, passes = self.kernel, self.passes.passes
        if kernel.vector < kernel.outer:
            if current is passes[0] and not kernel.is_cached:  # it reads more rows at once than the processor follows
                self.prefetch(current.terms, kernel.vector, max(kernel.lanes, _COLUMNS_AHEAD))
        elif len(passes) > 1 and current is passes[1]:  # the passes after the first would leave memory idle
            self.prefetch(passes[0].terms, kernel.outer - 1, 1)
        elif len(passes) == 1:
            self._prefetch_lone_stream()

    def _prefetch_lone_stream(self) -> None:
        """The processor's own prefetching fills memory's bandwidth only with several streams."""
        loads = {t: term for t, term in enumerate(self.kernel.terms) if term.op == "load" and self.lanes(t) > 1}
        if len({term.detail.pointer for term in loads.values()}) == 1 and not self.kernel.transposed:
            self.prefetch(loads, self.kernel.vector, _STREAM_AHEAD)

    def _accumulate(self, accumulators: dict[int, Accumulator]) -> None:
        overlaps = self.kernel.vector >= self.kernel.outer and self.kernel.lanes > 1
        careful = {
            term: a for term, a in accumulators.items() if overlaps and (a.minds_repeats or self.kernel.in_place)
        }
        operands = {term: [self.values[arg] for arg in self.kernel.terms[term].args] for term in accumulators}
        for term in accumulators.keys() - careful.keys():
            accumulators[term].add(*operands[term])
        if careful:
            with self.function.choose(self.repeated.ne(0), rare=True) as choice:
                for term, accumulator in careful.items():
                    accumulator.add(self.is_fresh().select(operands[term][0], accumulator.neutral), *operands[term][1:])
                choice.otherwise()
                for term, accumulator in careful.items():
                    accumulator.add(*operands[term])

    def _fold_now_and_then(self, sums: Sequence[FloatSum], countdown: Variable) -> None:
        countdown.set(countdown.value - 1)
        with self.function.when(countdown.value.eq(0), rare=True):
            countdown.set(SUM_RUN)
            for accumulator in sums:
                accumulator.fold()

    def _row_type(self, term: int) -> Type:
        type = register_type(self.kernel.terms[term].dtype)
        return U8 if type == BOOL else type

    def _with_lanes(self, count: Value) -> Value:
        """Rows that are reduced side by side keep a whole vector at each position."""
        return count * self.kernel.lanes if self.kernel.vector < self.kernel.outer else count

    def _row_buffer(self, term: int) -> Value:
        size = self.function.constant(self._row_type(term).bits // 8)
        for axis in range(self.kernel.outer, self.kernel.outer + self.kernel.inner):
            size *= self.word(axis)
        return self.function.stack(self._with_lanes(size))

    def _row_address(self, term: int) -> Value:
        kernel = self.kernel
        position = self.indices[kernel.outer]
        for axis in range(kernel.outer + 1, kernel.outer + kernel.inner):
            position = position * self.word(axis) + self.indices[axis]
        return self._rows[term].offset(self._with_lanes(position), self._row_type(term))

    def _recall(self, term: int) -> None:
        loaded = self.function.load(self._row_address(term), self._row_type(term), self.lanes(term))
        self.values[term] = loaded.ne(0) if self.kernel.terms[term].dtype.kind == "b" else loaded
