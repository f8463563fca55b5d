"""The loops of a kernel, as one thread runs them.

A thread that falls past the end of an axis takes the last index again. Its loads are then safe, and its stores repeat
another thread's, so the usual path has no branches. Sums, running totals and stores in place leave such repeats out.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from taut.codegen.accumulators import Accumulator, FloatSum
from taut.codegen.function import Function, Module
from taut.codegen.gpu.memory import GLOBAL, ThreadWriter
from taut.codegen.gpu.teams import barrier, exchanges, special_register
from taut.codegen.ir import I32, Type, Value, integer, intrinsic
from taut.codegen.row_passes import Pass
from taut.planner.kernel import CHECKS, Kernel, Store


def emit_kernel(module: Module, name: str, kernel: Kernel) -> None:
    """Add the entry `name`, whose parameter `planner.gpu.Grid` describes. A module holds only one."""
    grid = kernel.grid
    _Loops(kernel_entry(module, name, grid.pointers + 1 + grid.words, grid.threads.block), kernel).write()


def kernel_entry(module: Module, name: str, words: int, threads: int) -> Function:
    """A kernel whose one parameter is so many 64-bit numbers, for blocks of so many threads."""
    # Without the size of a block, the assembler may use more registers than that many threads can have.
    limit = f'!{{ptr @{name}, !"maxntidx", i32 {threads}}}'
    module.declarations["nvvm.annotations"] = f"!nvvm.annotations = !{{!2}}\n!2 = {limit}"
    return module.function(name, None, [Type(f"[{words} x i64]", "i", 64 * words)], "ptx_kernel")


@dataclass
class _Copy:
    """One of the vectors that a thread takes at a time."""

    indices: dict[int, Value]
    is_fresh: Value  # no other thread or copy has it
    values: dict[int, Value]


class _Loops(ThreadWriter):
    def write(self) -> None:
        function, threads = self.function, self.grid.threads
        thread = special_register(function, "tid").to(self.index_type)
        first = special_register(function, "ctaid").to(self.index_type) * (threads.block // threads.team)
        if self.kernel.inner:
            self._member = _quotient(thread, threads.spacing) & threads.team - 1
            row = _quotient(thread, threads.spacing * threads.team) * threads.spacing + (thread & threads.spacing - 1)
            self._rows(*_clamped(first + row, self.index_word(self.grid.total_word)))
        else:
            self._elements(*_clamped(first + thread, self.index_word(self.grid.total_word)))
        if any(term.op in CHECKS for term in self.kernel.terms):
            with function.when((status := self.status()).ne(0), rare=True):
                function.effect(
                    f"atomicrmw or {self.parameter(self.grid.pointers).to(GLOBAL)}, {status} monotonic", I32
                )
        function.ret()

    def _unravel(self, flat: Value, axes: Sequence[int]) -> dict[int, Value]:
        """The position on each of these axes, outermost first. On the vector axis, that counts vectors."""
        bits, positions = self.index_type.bits, {}
        single, double = integer(bits, signed=False), integer(2 * bits, signed=False)
        for axis in reversed(axes[1:]):
            count, multiplier, shift = (self.index_word(self.grid.count_word(axis) + k) for k in range(3))
            high = (flat.to(single).to(double) * multiplier.to(single).to(double) >> bits).to(single)
            rest = ((high + flat) >> shift).to(self.index_type)
            positions[axis], flat = flat - rest * count, rest
        return positions | {axes[0]: flat}

    def _as_indices(self, positions: dict[int, Value]) -> dict[int, Value]:
        return {axis: at * self.kernel.lanes if axis == self.kernel.vector else at for axis, at in positions.items()}

    def _positions_on(self, axis: int, length: Value) -> Value:
        return _quotient(length, self.kernel.lanes) if axis == self.kernel.vector else length

    def _elements(self, flat: Value, is_fresh: Value) -> None:
        threads, vector, axes = self.grid.threads, self.kernel.vector, list(range(self.kernel.outer))
        if threads.tile:
            positions = self._unravel(_quotient(flat, threads.tile), [*axes[:-2], vector, threads.axis])
            along = positions[vector] * threads.tile + (flat & threads.tile - 1)
            positions[vector], is_inside = _clamped(along, self._positions_on(vector, self.index_word(vector)))
            is_fresh &= is_inside
        else:
            positions = self._unravel(flat, axes)
        own, length = positions[threads.axis], self._positions_on(threads.axis, self.index_word(threads.axis))
        start = (own & -threads.spacing) * threads.copies + (own & threads.spacing - 1)
        copies = []
        for copy in range(threads.copies):
            position, is_inside = _clamped(start + copy * threads.spacing, length)
            copies.append(_Copy(self._as_indices(positions | {threads.axis: position}), is_fresh & is_inside, {}))
        self._run(copies, Pass((), self.kernel.stores, tuple(range(len(self.kernel.terms))), frozenset()), {})

    def _rows(self, flat: Value, is_fresh: Value) -> None:
        kernel, threads = self.kernel, self.grid.threads
        row = self._row = _Copy(self._as_indices(self._unravel(flat, range(kernel.outer))), is_fresh, {})
        self._compute_in(row, self.passes.once_per_row(0))
        self._length = self._row_length()
        resident = self._copies_from(self._member) if threads.resident else []
        across = exchanges(threads, kernel.lanes if kernel.vector >= kernel.outer else 1)
        for level, current in enumerate(self.passes.passes, 1):
            accumulators = {term: self.start_reduction(term) for term in current.reductions}
            self.start_scans(current.terms)
            with nullcontext(resident) if resident else self._along_row(accumulators) as copies:
                self._run(copies, current, accumulators)
            row.values |= {term: accumulator.total(across) for term, accumulator in accumulators.items()}
            self._compute_in(row, self.passes.once_per_row(level))
            for copy in resident:
                copy.values |= row.values
        if self.passes.row_stores:
            if kernel.in_place:
                barrier(self.function)  # the other members read what the first is about to replace
            with self.function.when(is_fresh & self._member.eq(0)):
                self.store(self.passes.row_stores)

    def _row_length(self) -> Value:
        """Count a row's vectors, over all the inner axes."""
        kernel, first = self.kernel, self.index_word(self.kernel.outer)
        if kernel.blocks is not None:
            is_last = (self.indices[kernel.blocks] + 1).eq(self.index_word(kernel.blocks))
            first = is_last.select(self.index_word(kernel.last_block_word), first)
        length = self._positions_on(kernel.outer, first)
        for axis in range(kernel.outer + 1, kernel.outer + kernel.inner):
            length *= self.index_word(self.grid.count_word(axis))
        return length

    def _copies_from(self, start: Value) -> list[_Copy]:
        kernel, threads, row = self.kernel, self.grid.threads, self._row
        copies = []
        for copy in range(threads.copies):
            flat, is_inside = _clamped(start + copy * threads.team, self._length)
            inner = self._as_indices(self._unravel(flat, range(kernel.outer, kernel.outer + kernel.inner)))
            copies.append(
                _Copy(row.indices | inner, row.is_fresh & is_inside if kernel.in_place else is_inside, dict(row.values))
            )
        return copies

    @contextmanager
    def _along_row(self, accumulators: dict[int, Accumulator]) -> Iterator[list[_Copy]]:
        function, threads = self.function, self.grid.threads
        start = function.variable(self._member)
        with function.loop() as loop:
            yield self._copies_from(start.value)
            for accumulator in accumulators.values():
                if isinstance(accumulator, FloatSum):
                    accumulator.fold()
            start.set(start.value + threads.team * threads.copies)
            loop.leave(start.value >= self._length)

    def _compute_in(self, copy: _Copy, terms: Sequence[int]) -> None:
        self.indices, self.values = copy.indices, copy.values
        self.compute([term for term in terms if term not in copy.values])

    def _run(self, copies: Sequence[_Copy], current: Pass, accumulators: dict[int, Accumulator]) -> None:
        terms = self.kernel.terms
        for copy in copies:
            self._compute_in(copy, [t for t in current.terms if terms[t].op == "load" and not terms[t].args])
        for copy in copies:
            self._compute_in(copy, current.terms)
            for term, accumulator in accumulators.items():
                value, *position = (copy.values[arg] for arg in terms[term].args)
                if accumulator.minds_repeats or self.kernel.in_place:
                    value = copy.is_fresh.select(value, accumulator.neutral)
                accumulator.add(value, *position)
            self._store(copy, current.stores)

    def _store(self, copy: _Copy, stores: Sequence[Store]) -> None:
        repeats_differ = self.kernel.in_place or any(term.op == "scan" for term in self.kernel.terms)
        with self.function.when(copy.is_fresh) if stores and repeats_differ else nullcontext():
            self.store(stores)


def _quotient(value: Value, power_of_two: int) -> Value:
    return value >> power_of_two.bit_length() - 1


def _clamped(position: Value, length: Value) -> tuple[Value, Value]:
    """Clamp a position to the last one, and give whether it was inside."""
    return intrinsic("smin", position, length - 1), position < length
