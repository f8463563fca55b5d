"""A GPU as the processor of a graph. NumPy sees copies of its inputs only to explain a failure."""

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from taut.dtypes import Array
from taut.errors import DeviceError
from taut.graph import Node
from taut.graph.leaves import is_literal
from taut.planner.gpu import Gpu
from taut.planner.kernel import SAW_NON_FINITE, Kernel
from taut.planner.plan import Plan
from taut.runtime.cuda import interop
from taut.runtime.cuda.arrays import DeviceArray, upload
from taut.runtime.cuda.driver import Device
from taut.runtime.cuda.executable import DeviceExecutable, HostScalar
from taut.runtime.cuda.kernels import text_of
from taut.runtime.devices import CPU, device_of, on_host
from taut.runtime.library import Stopped
from taut.runtime.runner import Runner
from taut.runtime.specialization import Specialization


class DeviceLayout(NamedTuple):
    device: Device
    strides: tuple[tuple[int, ...], ...]
    scalars: frozenset[int]  # the inputs that stay on the host
    aligned: bool
    twins: tuple[tuple[int, int], ...] = ()


class Cuda:
    def stage(
        self, nodes: Sequence[Node], values: Sequence[Any], written: Sequence[int]
    ) -> tuple[list[Any], DeviceLayout]:
        pairs = zip(nodes, _placed(nodes, values, written), strict=True)
        staged: list[Any] = [x if type(x) is DeviceArray else HostScalar(x, node.dtype) for node, x in pairs]
        forms = [x.form for x in staged if type(x) is DeviceArray]
        strides = tuple([x.form.steps if type(x) is DeviceArray else () for x in staged])
        scalars = frozenset(k for k, x in enumerate(staged) if type(x) is HostScalar)
        return staged, DeviceLayout(forms[0].device, strides, scalars, all(form.aligned for form in forms))

    def is_direct(self, node: Node, value: Any, staged: Any) -> bool:
        return False

    def machine(self, layout: DeviceLayout) -> Gpu:
        return Gpu(layout.aligned, layout.scalars, interop.is_installed())

    def load(self, plan: Plan, weak: Container[int], layout: DeviceLayout) -> DeviceExecutable:
        return DeviceExecutable(plan, weak, layout.device)

    def text(self, kernels: Sequence[Kernel], layout: DeviceLayout) -> str:
        return text_of(kernels, layout.device)

    def download(self, value: Any) -> Any:
        return on_host(value)

    def upload(self, array: Array, layout: DeviceLayout) -> DeviceArray:
        return upload(array, layout.device)

    def write_back(self, target: DeviceArray, new: Any) -> None:
        if new is not target:
            copy = target.download()
            copy[...] = new
            target.overwrite(copy)


def _placed(nodes: Sequence[Node], values: Sequence[Any], written: Sequence[int]) -> list[Any]:
    """The values, with those that the graph itself supplies on the GPU. Scalars may stay on the host."""
    first, device = next((k, v.form.device) for k, v in enumerate(values) if type(v) is DeviceArray)
    placed = list(values)
    for k, (node, value) in enumerate(zip(nodes, values, strict=True)):
        if type(value) is DeviceArray:
            if value.form.device is not device:
                raise _apart(nodes[first], device, node, device_of(value))
        elif k in written or (node.shape and not is_literal(node)):
            raise _apart(nodes[first], device, node, CPU)
        elif node.shape:
            placed[k] = upload(value, device)
    return placed


class DeviceSpecialization(Specialization):
    """`attempt` is all the Python that a routed call runs before it launches, so it does as little as it can."""

    def __init__(self, runner: Runner, examples: Sequence[Any], held: Sequence[Any]) -> None:
        placed = _placed(runner.inputs, [*examples, *held], runner.written)
        super().__init__(runner, examples, placed[len(examples) :])
        self._expected = [_expectation(value) for value in placed]
        self._scalars = [(k, runner.inputs[k].dtype) for k, x in enumerate(placed) if type(x) is not DeviceArray]
        self._executable: Any = None

    def attempt(self, *values: Any) -> list[Array] | None:
        if [value.form if type(value) is DeviceArray else _expectation(value) for value in values] != self._expected:
            return None
        if self._executable is None:
            if not self.runner.compiles:
                return self.runner.attempt(*values)
            self._executable = self.runner.executable(self.layout)
        holders = [*values]
        try:
            for k, dtype in self._scalars:
                holders[k] = HostScalar(values[k], dtype)
            return self._executable.run(holders)  # type: ignore[no-any-return]
        except OverflowError:  # a Python integer that no buffer holds
            return None
        except Stopped as stop:
            if stop.status != SAW_NON_FINITE:
                return None
        return self.runner.attempt(*values)


def _expectation(value: Any) -> object:
    if type(value) is DeviceArray:
        return value.form
    return (value.shape, value.dtype) if type(value) is np.ndarray else type(value)


def _apart(first: Node, device: Device, second: Node, elsewhere: str) -> DeviceError:
    problem = f"{_label(first)} is on {device.name}, but {_label(second)} is on {elsewhere}"
    return DeviceError(f"error in eval: {problem}; move one with .to(device) or taut.tensor(array, device=device)")


def _label(node: Node) -> str:
    name = node.attrs.get("name")
    return f"an operand of {node.describe()}" if name in (None, "an input") else repr(name)
