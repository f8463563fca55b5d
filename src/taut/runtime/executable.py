"""A plan with its kernels compiled and its memory laid out, and the way to run one from Python."""

import ctypes
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from taut.planner.plan import Buffer, Launch, LibraryCall, Plan
from taut.runtime import warming
from taut.runtime.kernels import CompiledKernel, compile_kernels
from taut.runtime.library import LibraryStep, Stopped
from taut.runtime.native import workers
from taut.runtime.scratch import last_uses, pack_temporaries
from taut.runtime.staging import allocate

Task: TypeAlias = Callable[[list[Any]], None]  # takes what holds each slot, and fills that of a library call's result

_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


class Executable(ABC):
    """Each buffer has a slot, and the block of temporaries has the one after them. A device supplies the tasks."""

    def __init__(self, plan: Plan, weak: Container[int]) -> None:
        """`weak` are the inputs that stand for Python scalars."""
        self.plan, self._weak = plan, weak
        self._offsets, size = pack_temporaries(plan)
        scratch = Buffer("result" if self._offsets else "temporary", (size,), (1,), np.dtype(np.uint8))
        made = [buffer for buffer in (*plan.buffers, scratch) if buffer.role != "input"]
        self._allocators = [self._allocator(buffer) if buffer.role == "result" else _nothing for buffer in made]
        # For each step, what library calls have returned that nothing needs afterwards.
        expired: list[list[int]] = [[] for _ in plan.steps]
        for buffer, position in last_uses(plan).items():
            if plan.buffers[buffer].role == "returned" and buffer not in plan.results:
                expired[position].append(buffer)
        self._steps = list(zip(self._tasks(), expired, strict=True))

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """The results, from aligned arrays with the plan's strides. It raises `Stopped` if a step fails."""
        holders = [*inputs]
        for allocator in self._allocators:
            holders.append(allocator())
        for task, expired in self._steps:
            task(holders)
            for slot in expired:
                holders[slot] = None
        return [holders[slot] for slot in self.plan.results]

    def _place(self, buffer: int, offset: int = 0) -> tuple[int, int]:
        """The slot that holds a buffer, and where in that the byte at this offset is."""
        if buffer in self._offsets:
            return len(self.plan.buffers), self._offsets[buffer] + offset
        return buffer, offset

    @abstractmethod
    def _allocator(self, buffer: Buffer) -> Callable[[], Any]: ...

    @abstractmethod
    def _tasks(self) -> Iterator[Task]:
        """Yield a task for each of the plan's steps."""


def _nothing() -> None:
    return None


class HostExecutable(Executable):
    def _allocator(self, buffer: Buffer) -> Callable[[], Any]:
        return partial(allocate, buffer.shape, buffer.strides, buffer.dtype)

    def _tasks(self) -> Iterator[Task]:
        kernels = iter(compile_kernels(step.kernel for step in self.plan.steps if isinstance(step, Launch)))
        writing = False  # from then on Ctrl-C waits, so that it never leaves the inputs half changed
        for step in self.plan.steps:
            if isinstance(step, Launch):
                writing = writing or self.plan.changes_an_input(step)
                yield self._launching(step, next(kernels), interruptible=not writing)
            else:
                yield self._calling(step)

    def _launching(self, step: Launch, kernel: CompiledKernel, interruptible: bool) -> Task:
        places, words = [self._place(*pointer) for pointer in step.pointers], array("q", step.words)
        address = words.buffer_info()[0]
        launch = workers.describe_launch(kernel.address, address, step.tiles, step.nanoseconds, interruptible)

        def run(holders: list[Any], kept: object = (kernel, words)) -> None:
            pointers = array("Q", [holders[slot].ctypes.data + offset for slot, offset in places])
            if launch.parties and (workers.is_loaded() or warming.workers.add(step.nanoseconds)):
                status = workers.run(launch, pointers.buffer_info()[0])
            else:
                status = _KERNEL(launch.kernel)(pointers.buffer_info()[0], launch.words, 0, launch.tiles)
            if status:
                raise Stopped(status)

        return run

    def _calling(self, call: LibraryCall) -> Task:
        step = LibraryStep(call, self.plan, self._weak, self._offsets)

        def run(holders: list[Any]) -> None:
            holders[call.result] = step(*[holders[slot] for slot in step.slots])

        return run
