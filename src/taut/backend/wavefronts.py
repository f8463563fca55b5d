"""Runs several time steps of a stencil on each part of the grid while that is in the cache.

Each thread takes a band of rows, which narrows by the stencil's reach at every sweep, so that it needs nothing of the
other bands. The wedges between the bands come next. Within either, a strip of rows goes through all of the sweeps,
moving back by the reach at each, before the next strip does.
"""

from __future__ import annotations

import ctypes
from typing import NamedTuple

from taut.backend import support
from taut.backend.inline import InlineWriter
from taut.backend.loop_kernels import KernelWriter, LoopKernel, kernel_function
from taut.backend.spreading import Batch
from taut.backend.stencils import Stencil, stencil_of
from taut.codegen.function import Function, Module
from taut.codegen.ir import I32, I64, PTR, Value, maximum, minimum
from taut.graph import Size
from taut.graph.traced import example_of
from taut.ir import program as ir
from taut.ir.facts import Facts
from taut.runtime import threads
from taut.runtime.native import workers
from taut.runtime.native.records import WORD, Record
from taut.runtime.native.system import call_at, named

_STRIP_BYTES, _CACHE_BYTES = 24 << 10, 768 << 10
_FEWEST_STEPS, _MOST_STEPS = 4, 64  # in a block, where the bands are wide enough
_LEAST_BYTES = 32 << 10  # of the grid; a smaller one is in the nearest cache anyway
_BYTES_IN_A_NANOSECOND, _SHARE = 64, 5_000  # of a sweep, and the least nanoseconds for a thread
_SPEEDUP = 1.5


class _Block(NamedTuple):
    """The time steps that each strip goes through at once."""

    first: int  # of its steps
    end: int
    bands: int
    growth: int  # of a tile at either edge, in reaches for each sweep: -1 for the bands, and 1 for the wedges


def wavefronts_for(loop: ir.Loop, facts: Facts, classes: dict[int, int], on_stack: set[ir.Buffer]) -> Wavefronts | None:
    if type(loop.count) is int and loop.count <= _FEWEST_STEPS:
        return None
    stencil = stencil_of(loop, facts)
    if stencil is None or not on_stack.isdisjoint(stencil.buffers):
        return None
    kernel, rows = Wavefronts(loop, stencil, classes, on_stack), example_of(facts.shown(stencil.rows))
    return kernel if rows >= 8 * kernel.lag and rows * stencil.row_bytes >= _LEAST_BYTES else None


class Wavefronts(LoopKernel):
    is_even = True

    def __init__(self, loop: ir.Loop, stencil: Stencil, classes: dict[int, int], on_stack: set[ir.Buffer]) -> None:
        """Its work does not count as steady, so that the program first runs a step, which gives results memory."""
        super().__init__(loop, classes, on_stack)
        self.stencil, sweeps = stencil, [x for _, sweeps in stencil.sweeps.values() for x in sweeps]
        self.sweeps, self.lag = len(sweeps), len(sweeps) * stencil.reach  # in one step
        self._capture(x for x in (stencil.rows, *(sweep.first for sweep in sweeps)) if isinstance(x, Size))
        self.captured += [buffer for buffer in stencil.buffers if buffer not in self.captured]
        self._describe(stops_cleanly=True, speedup=_SPEEDUP)

    def write(self, module: Module) -> None:
        _TileWriter(kernel_function(module, "tile"), self).write()
        _BlockWriter(kernel_function(module, "iterations"), self).write()


class _BlockWriter(KernelWriter):
    """Goes through each block's scalar statements first, so that no tile can fail."""

    def __init__(self, f: Function, kernel: Wavefronts) -> None:
        super().__init__(f, kernel)
        self._kernel = kernel

    def _write_compute(self, compute: ir.Compute) -> None:
        pass

    def write(self) -> None:
        f, kernel, (_, words, first, end) = self.f, self._kernel, self.f.parameters
        batch, stencil, lag = Record(Batch, words), kernel.stencil, max(1, kernel.lag)
        rows, threads_count = self.size(stencil.rows), f.load(f.constant(ctypes.addressof(threads.COUNT), PTR), I64)
        step_time = rows * (stencil.row_bytes * kernel.sweeps) / _BYTES_IN_A_NANOSECOND + 1
        bands = maximum(minimum(threads_count, rows / (4 * lag)), 1)
        steps = maximum(_CACHE_BYTES // (stencil.row_bytes * lag), f.constant(_FEWEST_STEPS))
        steps = maximum(minimum(minimum(steps, _MOST_STEPS), rows / (bands * (4 * lag))), 1)
        steps = steps if kernel.lag else f.constant(_MOST_STEPS)  # rows that need no others can go on alone
        bands = maximum(minimum(bands, step_time * steps / _SHARE), 1)
        block, head, counter = Record(_Block, f.stack(WORD * len(_Block._fields))), f.label(), self._start_at(first)
        launch = Record(workers.Launch, f.stack(WORD * len(workers.Launch._fields)))
        with f.when(rows < 2 * lag):
            f.ret(f.constant(1, I32))
        f.place(head)
        batch.set("stopped", start := f.load(counter, I64))
        with f.when(start >= end):
            f.ret(f.constant(0, I32))
        self._write_iterations(self._loop, counter, stop := minimum(start + steps, end))
        for growth, part in ((-1, 1), (1, 4)):
            for field, value in zip(_Block._fields, (start, stop, bands, f.constant(growth)), strict=True):
                block.set(field, value)
            fields = workers.launch_of(named(f, "tile"), block.pointer, bands, step_time * (stop - start) / part + 1)
            for field, number in zip(workers.Launch._fields, fields, strict=True):
                launch.set(field, number)
            support.call(f, "acquire", None, batch.context)
            call_at(f, workers.launcher(), I32, launch.pointer, f.parameters[0])
        self._give_back_variables()
        f.branch(head)
        f.place(self._failed)
        f.ret(f.constant(1, I32))


class _TileWriter(KernelWriter):
    def __init__(self, f: Function, kernel: Wavefronts) -> None:
        super().__init__(f, kernel)
        self._kernel, self._block_record = kernel, Record(_Block, f.parameters[1])
        self._edges: tuple[Value, Value, Value]  # of the tile, and where the strip starts
        self._height = max(1, _STRIP_BYTES // kernel.stencil.row_bytes)

    def write(self) -> None:
        f, block, kernel = self.f, self._block_record, self._kernel
        rows, bands, is_wedge = self.size(kernel.stencil.rows), block.bands, block.growth > 0
        with f.count(*f.parameters[2:]) as tile, f.count(tile, bands + is_wedge.to(I64), bands) as edge:
            low = rows * edge / bands  # the grid's two ends have half a wedge each, which the first tile takes
            high = is_wedge.select(low, rows * (edge + 1) / bands)
            last = is_wedge.select(low + (block.end - block.first) * (2 * kernel.lag), high)
            with self.aside(), f.count(low, last, self._height) as strip:
                self._edges = low, high, strip
                self._write_iterations(self._loop, self._start_at(block.first), block.end)
        f.ret(f.constant(0, I32))
        f.place(self._failed)
        f.unreachable()

    def _write_compute(self, compute: ir.Compute) -> None:
        assert self._loop.counter is not None
        f, kernel, (low, high, strip) = self.f, self._kernel, self._edges
        nests, sweeps = kernel.stencil.sweeps[compute]
        order = [sweep.group for _, others in kernel.stencil.sweeps.values() for sweep in others]
        step = self.scalar(self._loop.counter) - self._block_record.first
        for sweep in sweeps:
            number = next(k for k, group in enumerate(order) if group is sweep.group)
            back, first = (step * kernel.sweeps + number) * kernel.stencil.reach, self.size(sweep.first)
            growth = back * self._block_record.growth
            start = maximum(maximum(strip - back, low - growth) - first, 0)
            stop = minimum(strip + self._height - back, high + growth) - first
            stop = minimum(stop, 1 if sweep.length is None else self.size(sweep.length))
            with self.aside(), f.when(start < stop):
                InlineWriter(
                    self, compute, nests, lambda condition: self._leave_if(condition, compute.exit)
                ).write_rows(sweep.group, None if sweep.length is None else (start, stop))
