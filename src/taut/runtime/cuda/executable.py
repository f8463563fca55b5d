"""A plan whose kernels are on a GPU, with their parameters packed but for the addresses."""

import threading
from array import array
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from taut.dtypes import Array, DType
from taut.graph import Node
from taut.graph.reference import evaluate_node
from taut.planner.kernel import CHECKS
from taut.planner.layouts import memory_order
from taut.planner.plan import Buffer, Launch, LibraryCall, Plan, Window
from taut.runtime.cuda import interop
from taut.runtime.cuda.arrays import DeviceArray, Form, allocate, at, upload
from taut.runtime.cuda.driver import Device
from taut.runtime.cuda.kernels import load_kernel
from taut.runtime.executable import Executable, Task
from taut.runtime.library import LibraryStep, Stopped
from taut.runtime.scratch import byte_size


class HostScalar:
    """A scalar operand, whose bits a kernel takes in the place of an address."""

    __slots__ = ("address", "array", "bits")

    def __init__(self, value: Any, dtype: DType) -> None:
        self.array = np.asarray(value, dtype)
        self.bits = self.array.tobytes()
        self.address = int.from_bytes(self.bits[:8], "little", signed=True)


class DeviceExecutable(Executable):
    def __init__(self, plan: Plan, weak: Container[int], device: Device) -> None:
        detour = f", so its operands are copied from {device.name} to the host, and its result back"
        is_away = [isinstance(step, LibraryCall) and not _suits_cupy(step) for step in plan.steps]
        steps = (x._replace(reason=x.reason + detour * away) for x, away in zip(plan.steps, is_away, strict=True))
        self._device = device
        self._lock = threading.RLock()  # the driver reads parameters without the GIL
        _, self._stops = fallible_runs(plan)
        self._status = upload(np.zeros(1, np.int32), device) if self._stops else None
        super().__init__(plan._replace(steps=tuple(steps)), weak)

    def run(self, inputs: Sequence[DeviceArray | HostScalar]) -> list[Any]:
        """The results are ready for any later work on the stream."""
        with self._lock:
            return Executable.run(self, inputs)

    def _allocator(self, buffer: Buffer) -> Callable[[], DeviceArray]:
        form = Form(self._device, *buffer[1:])
        return partial(allocate, form, self._device.pool.blocks(form.span[1]))

    def _tasks(self) -> Iterator[Task]:
        for position, step in enumerate(self.plan.steps):
            task = self._launching(step) if isinstance(step, Launch) else self._calling(step)
            yield _checked(task, self._status) if position in self._stops else task

    def _launching(self, step: Launch) -> Task:
        device, kernel, launch = self._device, load_kernel(self._device, step.kernel), self._device.api.cuLaunchKernel
        parameter = array("q", [*[0] * len(step.pointers), self._status.address if self._status else 0, *step.words])
        parameters = array("q", parameter.buffer_info()[:1])
        places = [(position, *self._place(*pointer)) for position, pointer in enumerate(step.pointers)]
        # An offset into a scalar that is passed by value selects its imaginary part.
        inner = [place for place in places if place[0] in step.kernel.grid.by_value and place[2]]
        places = [place for place in places if place not in inner]
        shape = step.tiles, 1, 1, step.kernel.grid.threads.block, 1, 1
        arguments = (kernel.function, *shape, 0, device.stream, parameters.buffer_info()[0], 0)

        def run(holders: Sequence[Any], kept: object = (kernel, parameters)) -> None:
            for position, slot, offset in places:
                parameter[position] = holders[slot].address + offset
            for position, slot, offset in inner:
                parameter[position] = int.from_bytes(holders[slot].bits[offset : offset + 8], "little", signed=True)
            if launch(*arguments)[0]:  # as it does if this thread has another context, or none
                device.call("cuLaunchKernel", *arguments)

        return run

    def _calling(self, call: LibraryCall) -> Task:
        on_host = self._on_host(call)
        if not _suits_cupy(call) or (cupy := interop.cupy()) is None:
            return on_host
        device, node, buffers, weak = self._device, call.node, self.plan.buffers, self._weak
        places = {x.buffer: self._place(x.buffer) for x in call.operands if isinstance(x, Window)}
        allocator = self._allocator(buffers[call.result])
        order = memory_order(node.ndim, [buffers[call.result][1:3]])
        function, size = partial(node.op.reference, **node.attrs), byte_size(buffers[call.result])

        def operand(holders: Sequence[Any], view: Window | Node) -> Any:
            if isinstance(view, Node):
                return evaluate_node(view, ())
            (slot, start), dtype = places[view.buffer], buffers[view.buffer].dtype
            if type(holder := holders[slot]) is HostScalar:
                return interop.scalar_operand(view.buffer in weak, np.broadcast_to(holder.array, view.shape))
            address = holder.address + start + view.offset * dtype.itemsize
            strides = tuple([stride * dtype.itemsize for stride in view.strides])
            return interop.borrowed(dtype, {"data": (address,), "shape": view.shape, "strides": strides})

        def compute(holders: Sequence[Any]) -> Any:
            return interop.dense(function(*(operand(holders, x) for x in call.operands)), node.dtype, order)

        def run(holders: list[Any]) -> None:
            with cupy.cuda.Device(device.ordinal), cupy.cuda.Stream.null:  # which is the legacy stream
                answer = interop.attempt(compute, [holders])
            if answer is NotImplemented or answer.shape != node.shape:
                on_host(holders)
            else:
                holders[call.result] = result = allocator()
                device.call("cuMemcpyDtoDAsync", result.address, answer.data.ptr, size, device.stream)

        return run

    def _on_host(self, call: LibraryCall) -> Task:
        device, allocator = self._device, self._allocator(self.plan.buffers[call.result])
        views = [operand for operand in call.operands if isinstance(operand, Window)]
        copies = [Buffer("input", *view[2:], self.plan.buffers[view.buffer].dtype) for view in views]
        sources = [(*self._place(view.buffer), view.offset, copy) for view, copy in zip(views, copies, strict=True)]
        renamed = (Window(number, 0, *view[2:]) for number, view in enumerate(views))
        operands = tuple(next(renamed) if isinstance(operand, Window) else operand for operand in call.operands)
        scalars = {number for number, view in enumerate(views) if view.buffer in self._weak and not view.shape}
        alone = Plan((*copies, self.plan.buffers[call.result]), (), ())
        step = LibraryStep(call._replace(operands=operands, result=len(copies)), alone, scalars, {})

        def fetch(holder: Any, start: int, offset: int, copy: Buffer) -> Array:
            if type(holder) is HostScalar:
                return np.broadcast_to(holder.array, copy.shape)
            return at(device, *copy[1:], holder.address + start + offset * copy.dtype.itemsize, holder).download()

        def run(holders: list[Any]) -> None:
            holders[call.result] = result = allocator()
            result.overwrite(step(*[fetch(holders[slot], start, skip, copy) for slot, start, skip, copy in sources]))

        return run


def _suits_cupy(call: LibraryCall) -> bool:
    """CuPy leaves out many of NumPy's checks on values, though not those of linear algebra."""
    node = call.node
    is_checked = not node.op.can_fail or getattr(node.op.reference, "__module__", None) == "numpy.linalg"
    return is_checked and 0 not in node.shape and interop.may_compute(node) and interop.is_installed()


def fallible_runs(plan: Plan) -> tuple[set[int], set[int]]:
    """The positions of the first and of the last step in each run of launches that can fail."""
    launches = ((position, step) for position, step in enumerate(plan.steps) if isinstance(step, Launch))
    found = {k for k, step in launches if any(term.op in CHECKS for term in step.kernel.terms)}
    return {k for k in found if k - 1 not in found}, {k for k in found if k + 1 not in found}


def _checked(task: Task, word: Any) -> Task:
    def run(holders: list[Any]) -> None:
        task(holders)
        if status := int(word.download()[0]):
            word.overwrite(np.zeros(1, np.int32))
            raise Stopped(status)

    return run
