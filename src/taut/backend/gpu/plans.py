"""A Compute statement's plans on a GPU, as words for the function that runs the CPU's plans.

Their arguments are each operand's address, each result's address, each result's slot, the queue and the scratch.
A scalar operand is on the host, and kernels get its bits.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from taut.backend import plans, support
from taut.backend.gpu import support as gpu_support
from taut.backend.gpu.library import GpuFunction, cupy_array
from taut.backend.support import Action
from taut.graph import Node
from taut.ir import program as ir
from taut.planner.gpu import Gpu
from taut.planner.machine import Machine
from taut.planner.plan import Launch, LibraryCall, Plan, Window
from taut.runtime.cuda import interop
from taut.runtime.cuda.driver import Device
from taut.runtime.cuda.executable import fallible_runs
from taut.runtime.cuda.kernels import load_kernel, text_of
from taut.runtime.native import workers
from taut.runtime.native.records import WORD, Packer
from taut.runtime.scratch import last_uses, pack_temporaries


class GpuPlanner(plans.Planner):
    def __init__(self, device: Device, compute: ir.Compute, watches: bool = False, aligned: bool = True) -> None:
        super().__init__(compute, watches)
        self._device, self._aligned, self.has_failed = device, aligned, False
        self._scalars = frozenset(k for k, x in enumerate(compute.operands.values()) if isinstance(x, Node))

    def __call__(self, address: int) -> tuple[int, Any] | None:
        answer: tuple[int, Any] | None = super().__call__(address)
        self.has_failed |= answer is None
        return answer

    def applied(self, function: Callable[..., Any], *more: ir.Object) -> ir.Apply:
        """Make the call with copies of the feeds on the host."""

        def on_copies(roots: Sequence[Node], feeds: dict[Node, Any], *rest: Any) -> Any:
            return function(roots, {leaf: interop.fetched(value) for leaf, value in feeds.items()}, *rest)

        return super().applied(on_copies, *more)

    def machine(self) -> Machine:
        return Gpu(self._aligned, self._scalars, has_library=True)

    def text(self, kernels: Sequence[Any]) -> str:
        return text_of(kernels, self._device)

    def encode(self, plan: Plan, packer: Packer) -> list[Any]:
        offsets, status = pack_temporaries(plan)
        operands, results, ends = len(self.compute.operands), len(plan.results), last_uses(plan)
        queue, scratch = operands + 2 * results, operands + 2 * results + 1
        returned = [k for k, buffer in enumerate(plan.buffers) if buffer.role == "returned"]
        passing = [k for k in returned if k not in plan.results]
        places = {k: (k, 0) for k in range(operands)} | {k: (scratch, offset) for k, offset in offsets.items()}
        places |= {k: (operands + position + results * (k in returned), 0) for position, k in enumerate(plan.results)}
        places |= {k: (number, 0) for number, k in enumerate(passing, scratch + 1)}
        steps = plans.Steps(places | {-1: (queue, 0), -2: (scratch, 0)})

        def add(name: str, pointers: Sequence[tuple[int, Any]] = (), tiles: Any = 0, *words: Any) -> None:
            launch = workers.Launch(gpu_support.addresses()[f"step.{name}"], 0, tiles, 0, 0, 0, 0, 0)  # type: ignore[arg-type]
            steps.add(Action.LAUNCH, 0, 0, [(-1, 0), (-2, status), *pointers], *launch, *words)

        starts, stops = fallible_runs(plan)
        if offsets or starts:
            add("reserve", (), status + WORD)
        for position, step in enumerate(plan.steps):
            if position in starts:
                add("clear")
            if isinstance(step, Launch):
                packer.hold(kernel := load_kernel(self._device, step.kernel))
                flags = [int(buffer in self._scalars) for buffer, _ in step.pointers]
                head = int(kernel.function), step.kernel.grid.threads.block, len(flags), len(step.words)
                add("launch", step.pointers, step.tiles, *head, *flags, *step.words)
            else:
                steps.add(Action.CALL, places[step.result][0], *self.library_step(step, plan, packer))
            if position in stops:
                add("check")
            for k in (k for k in passing if ends[k] == position):
                steps.add(Action.RELEASE, places[k][0], 0)
        buffers = scratch + 1 + len(passing)
        return steps.finished(support.Header(scratch + 1, buffers + 1, buffers, 0, 0))

    def library_operand(self, view: Window, array: ir.ArrayOf) -> ir.Object:
        if view.buffer not in self._scalars:
            return cupy_array(array)
        is_weak = list(self.compute.operands)[view.buffer].weak
        return ir.Apply(partial(interop.scalar_operand, is_weak), (array,))

    def library_function(self, call: LibraryCall, reference: Any, expected: Any) -> Any:
        return GpuFunction(reference, [expected], interop.may_compute(call.node))
