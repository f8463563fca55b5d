"""Writes a program whose buffers are on a GPU. Its scalars, its control flow and its exits are the CPU's."""

import ctypes
from functools import partial
from typing import Any

import numpy as np

from taut.backend.entry import ProgramWriter
from taut.backend.gpu import support
from taut.backend.gpu.library import for_cupy, remade
from taut.backend.gpu.loops import BLOCK, GpuLoop
from taut.backend.gpu.plans import GpuPlanner
from taut.backend.gpu.support import SPARES, Queue
from taut.backend.loop_kernels import CAPTURE
from taut.backend.plans import Planner
from taut.codegen.function import Module
from taut.codegen.ir import I32, I64, PTR, Operand, Value, maximum
from taut.graph import Node, reference
from taut.ir import program as ir
from taut.planner.gpu import VECTOR_BYTES
from taut.runtime.cuda import interop
from taut.runtime.cuda.driver import Device
from taut.runtime.library import extent
from taut.runtime.native.records import WORD, Packer, Record, get, put
from taut.runtime.native.system import call_c
from taut.runtime.settings import fault

_LAUNCH_WORK = 1 << 13  # so that a loop looks up after some hundreds of launches
_MOST_THREADS = BLOCK * (2**31 - 1)
_WORK_PER_LAUNCH = 150  # about what one thread does while the host launches a kernel
_MANY_ROWS = 256


def _uploaded(array: Any) -> tuple[interop.Proxy, int]:
    """Copy all the memory that a constant spans to the GPU, and give that with the address of its first element."""
    low, high = extent(array.shape, array.strides)
    memory = np.frombuffer(ctypes.string_at(array.ctypes.data + low, high - 1 - low + array.itemsize), np.uint8)
    copy = interop.proxy(interop.cupy().asarray(memory))
    interop.cupy().cuda.get_current_stream().synchronize()  # a later call may be on another stream
    copy.array = None
    return copy, copy.ctypes.data - low


def _evaluate(planners: list[GpuPlanner], roots: list[Node], feeds: dict[Node, Any], error: Any, *targets: Any) -> None:
    """Compute a statement with NumPy on the host, if it failed only because it could not be planned."""
    if error is not None or not any(planner.has_failed for planner in planners):
        raise error or SystemError("a library call failed after the statement had written to memory")
    for target, value in zip(targets, reference.evaluate(roots, feeds), strict=True):
        target[...] = interop.cupy().asarray(np.array(value, target.dtype))


class GpuWriter(ProgramWriter):
    """Writes a program that `keep_on_gpu` gave, whose last input is the stream."""

    is_worth_optimising = False  # the driver takes nearly all of its time
    exchanges_memory = False  # it keeps spares of its own

    def __init__(
        self,
        module: Module,
        program: ir.Program,
        packer: Packer,
        recheck: Any,
        device: Device,
        kernels: dict[ir.Label, GpuLoop],
    ) -> None:
        super().__init__(module, program, packer, recheck)
        self._device, self._kernels, self._on_stack, self._has_loops = device, kernels, set(), False
        loops = (x for x in ir.running(program.body) if isinstance(x, ir.Loop))
        repeated = dict.fromkeys(view.buffer for loop in loops for view in ir.allocated(loop.body))
        self._spares = {buffer: [self._new_buffer() for _ in range(SPARES)] for buffer in repeated}
        self._scratch = self._new_buffer()

    def _new_buffer(self) -> ir.Buffer:
        self._owned[buffer := ir.Buffer(0)] = len(self._owned)
        return buffer

    def _read_inputs(self, decline: Any) -> None:
        super()._read_inputs(decline)
        given = [(x.value, get(self._inputs, position)) for position, x in enumerate(self._program.inputs)]
        self._bind_sizes([(view, array) for view, array in given if isinstance(view, ir.View)], decline)
        for buffer in [x for x in self._handles if x.array is not None and x.array.size]:
            copy, address = _uploaded(buffer.array)
            self._borrow(buffer, self._constant(self._packer.hold(copy)), self._constant(address))

    def _begin(self) -> None:
        super()._begin()
        stream, first = self._program.inputs[-1].value, self._program.body[0]
        assert isinstance(stream, Node) and isinstance(first, ir.Checkpoint)
        self._failure, self._queue = first.exit, Record(Queue, self.f.stack(WORD * len(Queue._fields)))
        self._queue.set("stream", self.scalar(stream))
        self._queue.set("scratch_bytes", 0)
        self._queue.set("context", self._context)
        self._queue.set("scratch", self._slot(self._scratch))
        put(self._slot(self._scratch), 1, 0)
        # A thread that has not yet called CuPy's runtime has no context.
        support.call_driver(self.f, "cuCtxSetCurrent", self._constant(int(self._device.context)))

    def _status_of(self, name: str, *args: Operand) -> Value:
        self._add_work(_LAUNCH_WORK)
        return support.call(self.f, name, I32, self._queue.pointer, *args)

    def _queued(self, name: str, *args: Operand) -> None:
        self._leave_if(self._status_of(name, *args).ne(0), self._failure)

    def _longest_run(self, loop: ir.Loop, work: int) -> int | None:
        waits = any(isinstance(x, ir.Load) for x in ir.running(loop.body))
        return super()._longest_run(loop, work + _LAUNCH_WORK * waits)

    def _reserve(self, view: ir.View, exit: ir.Exit) -> Value:
        size, spares = self._bytes_to_reserve(view), self._spares.get(view.buffer, [])
        kept = self._slot(spares[0]) if spares else 0
        data = support.call(
            self.f, "obtain", PTR, self._queue.pointer, self._slot(view.buffer), size, kept, len(spares)
        )
        self._leave_if(data.eq(0), exit)
        self.point(view.buffer, data)
        return size

    def _write_release(self, release: ir.Release) -> None:
        for buffer in (release.buffer, *self._spares.get(release.buffer, ())):
            super()._write_release(ir.Release(buffer))

    def _write_allocate(self, allocate: ir.Allocate) -> None:
        size, target, contents = (
            self._reserve(allocate.view, allocate.exit),
            self.address(allocate.view),
            allocate.contents,
        )
        if contents is None:
            self._queued("clear", target, size)
        else:
            self._queued("copy", target, self.address(contents), self._bytes(contents))

    def _write_load(self, load: ir.Load) -> None:
        place, dtype = self.f.stack(CAPTURE), load.source.dtype
        self._queued("read", place, self.address(load.source), dtype.itemsize)
        self.known[load.result] = self._loaded(place, dtype)

    def _build(self, value: ir.Object) -> Value:
        return super()._build(remade(value, for_cupy))

    def _launch(self, compute: ir.Compute) -> None:
        f, operands, results = self.f, list(compute.operands.values()), [view for view, _ in compute.results]
        for view in results:
            self._reserve(view, compute.exit)
        addresses = [f.stack(CAPTURE + WORD) if isinstance(x, Node) else self.address(x) for x in (*operands, *results)]
        addresses += [self._slot(view.buffer) for view in results]
        arguments, low_bits = f.stack(WORD * (len(addresses) + 2)), f.constant(0)
        for position, address in enumerate(addresses):
            put(arguments, position, address)
        for operand, address in zip(operands, addresses, strict=False):
            if isinstance(operand, Node):
                self._spill(address, operand)
            else:
                low_bits |= address.to(I64) & VECTOR_BYTES - 1

        def run(watches: bool) -> tuple[Planner, Value]:
            planners = [GpuPlanner(self._device, compute, watches, aligned) for aligned in (True, False)]
            self._packer.hold(planners)
            plans = low_bits.eq(0).select(*(self._constant(x.record.buffer_info()[0]) for x in planners))
            status = self._status_of("run", plans, self._sizes(planners[0]), arguments, len(addresses) + 2)
            return planners[0], self._or_on_host(planners, status) if compute.exit.raises and not watches else status

        self._run_watched(compute, run)
        for view in results:
            self.point(view.buffer, get(self._slot(view.buffer), 1))

    def _or_on_host(self, planners: list[GpuPlanner], status: Value) -> Value:
        """If there is no plan for a statement that CPython cannot take over, NumPy evaluates it."""
        f, compute = self.f, planners[0].compute
        targets = [
            ir.ArrayOf(x, False, borrowed=True) for x in (*(x for x, _ in compute.results), *ir.targets(compute))
        ]
        with self.aside():
            outcome = f.variable(status)
            with f.when(status.ne(0), rare=True):
                answer = self._build(planners[0].applied(partial(_evaluate, planners), ir.PendingError(), *targets))
                call_c(f, "Py_DecRef", None, answer)
                outcome.set(answer.eq(0).select(status, 0))
            return outcome.value

    def _write_range(self, loop: ir.Loop, counter: Value, count: Value) -> None:
        """If a loop's kernel fails, its writes are undone, and the host goes through the loop to find the exit."""
        kernel, loaded = self._kernels.get(loop.label), None
        try:
            loaded = kernel.load(self._device, self.classes) if kernel else None
        except Exception as error:
            fault(error)
        if kernel is None or loaded is None:
            self._write_iterations(loop, counter, count)
            return
        f, by_host, done = self.f, self.f.label(), self.f.label()
        self._packer.hold(loaded)
        with self.aside():
            self._run_kernel(kernel, self._constant(int(loaded.function)), count, by_host)
            f.branch(done)
        f.place(by_host)
        with self.aside():
            self._write_iterations(loop, counter, count)
        f.place(done)
        self._read_variables(loop.label)

    def _run_kernel(self, kernel: GpuLoop, function: Value, count: Value, by_host: str) -> None:
        f, counts = self.f, [count, *(self.size(level.count) for level in kernel.levels[1:])]
        threads = f.constant(1)
        for length in counts[: len(kernel.levels)]:
            f.branch(by_host, (length < 1) | (length > _MOST_THREADS / threads))
            threads = maximum(threads * length, 1)
        f.branch(by_host, (count < 1) | self.overlap(kernel.apart))
        if kernel.has_long_rows:
            least = _MANY_ROWS if kernel.work is None else self.size(kernel.work) / _WORK_PER_LAUNCH
            f.branch(by_host, threads < least)
        self._read_variables(kernel.loop.label)
        parameter = f.stack(kernel.first_capture + CAPTURE * len(kernel.captured))
        for position, thing in enumerate(kernel.captured):
            place = parameter + (kernel.first_capture + CAPTURE * position)
            if isinstance(thing, Node):
                self._spill(place, thing)
            else:
                put(place, 0, f.load(self._place(thing), PTR))
        reported = CAPTURE * (1 + len(kernel.variables))
        backups, size = [], f.constant(reported)
        for buffer, span in kernel.written.items():
            low, high = self._written_extent(buffer, span)
            backups.append((low, size, length := maximum(high - low, 0)))
            size += length + (-length & VECTOR_BYTES - 1)
        scratch = support.call(f, "scratch", PTR, self._queue.pointer, size)
        self._leave_if(scratch.eq(0), self._failure)
        for position, word in enumerate((scratch, *counts)):
            put(parameter, position, word)
        if reports := kernel.can_fail or kernel.variables:
            self._queued("clear", scratch, reported)
        for low, offset, length in backups:
            self._queued("copy", scratch + offset, low, length)
        self._queued("launch", function, (threads + (BLOCK - 1)) / BLOCK, BLOCK, parameter)
        if reports:
            self._queued("read", report := f.stack(reported), scratch, reported)
            with self.aside(), f.when(f.load(report, I64).ne(0), rare=True):
                for low, offset, length in backups:
                    self._queued("copy", low, scratch + offset, length)
                f.branch(by_host)
            for position, variable in enumerate(kernel.variables, 1):
                parts = self._loaded(report + CAPTURE * position, variable.dtype)
                self._set(variable, (parts[0] + self.scalar(variable),) if variable in kernel.sums else parts)
