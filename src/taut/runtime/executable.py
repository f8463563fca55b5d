"""A plan with its kernels compiled and its memory laid out, and the way to run one from Python."""

import ctypes
from array import array
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from taut.dtypes import Array
from taut.planner.plan import Launch, Plan
from taut.runtime import warming
from taut.runtime.kernels import CompiledKernel, compile_kernels
from taut.runtime.library import LibraryStep, Stopped
from taut.runtime.native import workers
from taut.runtime.scratch import last_uses, pack_temporaries
from taut.runtime.staging import allocate

_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


class KernelStep(NamedTuple):
    launch: workers.Launch
    pointers: list[tuple[int, int]]  # a slot and an offset in bytes
    nanoseconds: float
    owners: tuple[CompiledKernel, "array[int]"]  # of the code and the words whose addresses `launch` has


class Executable:
    """Each buffer has a slot, and the block of temporaries has the one after them."""

    def __init__(self, plan: Plan, weak: Container[int]) -> None:
        """`weak` are the inputs that stand for Python scalars."""
        self.plan = plan
        self.scratch_slot = len(plan.buffers)
        offsets, self.scratch_bytes = pack_temporaries(plan)
        # For each step, what library calls have returned that nothing needs afterwards.
        self.expired: list[list[int]] = [[] for _ in plan.steps]
        for buffer, position in last_uses(plan).items():
            if plan.buffers[buffer].role == "returned" and buffer not in plan.results:
                self.expired[position].append(buffer)
        kernels = iter(compile_kernels(step.kernel for step in plan.steps if isinstance(step, Launch)))
        self.steps: list[KernelStep | LibraryStep] = []
        writing = False  # from then on Ctrl-C waits, so that it never leaves the inputs half changed
        for step in plan.steps:
            if isinstance(step, Launch):
                writing = writing or plan.changes_an_input(step)
                self.steps.append(self._kernel_step(step, next(kernels), offsets, interruptible=not writing))
            else:
                self.steps.append(LibraryStep(step, plan, weak, offsets))

    def _kernel_step(
        self, step: Launch, kernel: CompiledKernel, offsets: Mapping[int, int], interruptible: bool
    ) -> KernelStep:
        pointers = [
            (self.scratch_slot, offsets[buffer] + offset) if buffer in offsets else (buffer, offset)
            for buffer, offset in step.pointers
        ]
        words = array("q", step.words)
        address = words.buffer_info()[0]
        launch = workers.describe_launch(kernel.address, address, step.tiles, step.nanoseconds, interruptible)
        return KernelStep(launch, pointers, step.nanoseconds, (kernel, words))

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The results, from aligned arrays with the plan's strides. It raises `Stopped` if a step fails."""
        holders: list[Any] = [*inputs]
        others = self.plan.buffers[len(inputs) :]
        holders += [allocate(x.shape, x.strides, x.dtype) if x.role == "result" else None for x in others]
        holders.append(np.empty(self.scratch_bytes, np.uint8) if self.scratch_bytes else None)
        addresses = [0 if holder is None else holder.ctypes.data for holder in holders]
        for step, expired in zip(self.steps, self.expired, strict=True):
            if isinstance(step, LibraryStep):
                holders[step.result] = step(*[holders[slot] for slot in step.slots])
                addresses[step.result] = holders[step.result].ctypes.data
            elif status := _launch(step, array("Q", [addresses[slot] + offset for slot, offset in step.pointers])):
                raise Stopped(status)
            for slot in expired:
                holders[slot] = None
        return [holders[slot] for slot in self.plan.results]


def _launch(step: KernelStep, pointers: "array[int]") -> int:
    launch, addresses = step.launch, pointers.buffer_info()[0]
    if launch.parties and (workers.is_loaded() or warming.workers.add(step.nanoseconds)):
        return workers.run(launch, addresses)
    return int(_KERNEL(launch.kernel)(addresses, launch.words, 0, launch.tiles))
