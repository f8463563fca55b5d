"""Runs a graph whose inputs are on a GPU. NumPy sees copies of them only to explain a failure."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from taut.dtypes import Array
from taut.errors import DeviceError
from taut.graph import Node
from taut.planner.gpu import Gpu
from taut.planner.kernel import SAW_NON_FINITE
from taut.planner.plan import Launch, LibraryCall
from taut.runtime.contract import Contract
from taut.runtime.cuda.arrays import DeviceArray, Form, upload
from taut.runtime.cuda.driver import Device
from taut.runtime.cuda.executable import DeviceExecutable, HostScalar
from taut.runtime.cuda.kernels import module_of
from taut.runtime.devices import CPU, device_of, on_host
from taut.runtime.library import Stopped
from taut.runtime.profilers import compiles
from taut.runtime.runner import Runner
from taut.runtime.structures import is_literal

Forms = tuple[Form | None, ...]  # None for a scalar on the host


class DeviceRunner(Runner):
    """Its layouts are `Forms`."""

    def examine(self, examples: Sequence[Any]) -> tuple[Any, bool]:
        return _forms(self.place(examples)), False

    def place(self, values: Sequence[Any]) -> list[Any]:
        """The values, with those that the graph itself supplies on the GPU. Scalars may stay on the host."""
        first, device = next((k, v.form.device) for k, v in enumerate(values) if type(v) is DeviceArray)
        placed = list(values)
        for k, (node, value) in enumerate(zip(self.inputs, values, strict=True)):
            if type(value) is DeviceArray:
                if value.form.device is not device:
                    raise _apart(self.inputs[first], device, node, device_of(value))
            elif k in self.written or (node.shape and not is_literal(node)):
                raise _apart(self.inputs[first], device, node, CPU)
            elif node.shape:
                placed[k] = upload(value, device)
        return placed

    def ir(self, layout: Any) -> str:
        kernels = [step.kernel for step in self.executable(layout).plan.steps if isinstance(step, Launch)]
        return "\n".join(str(module_of(kernel, _device(layout).compute_capability)) for kernel in kernels)

    @compiles
    def _compile(self, layout: Any) -> Any:
        device, scalars = _device(layout), frozenset(k for k, form in enumerate(layout) if form is None)
        machine = Gpu(all(form.aligned for form in layout if form), scalars)
        plan = self._plan(self._watched, [form.steps if form else () for form in layout], machine)
        detour = f", so its operands are copied from {device.name} to the host, and its result back"
        steps = [s._replace(reason=s.reason + detour) if isinstance(s, LibraryCall) else s for s in plan.steps]
        return DeviceExecutable(plan._replace(steps=tuple(steps)), device, self._weak)

    def _compiled(self, values: Sequence[Any]) -> list[Array]:
        placed = self.place(values)
        pairs = zip(self.inputs, placed, strict=True)
        holders: list[Any] = [x if type(x) is DeviceArray else HostScalar(x, node.dtype) for node, x in pairs]
        layout: Any = _forms(placed)
        return self.executable(layout).run(holders)

    def _feeds(self, values: Sequence[Any]) -> dict[Node, Any]:
        return super()._feeds([on_host(value) for value in values])

    def _interpreted(self, values: Sequence[Any], watching: bool) -> list[Any]:
        device, copies = _device(_forms(self.place(values))), [on_host(value) for value in values]
        results = super()._interpreted(copies, watching)
        for k in self.written:
            values[k].overwrite(copies[k])
        return [upload(result, device) for result in results]


class DeviceContract(Contract):
    """`attempt` is all the Python that a routed call runs before it launches, so it does as little as it can."""

    def __init__(self, runner: DeviceRunner, examples: Sequence[Any], held: Sequence[Any]) -> None:
        placed = runner.place([*examples, *held])
        super().__init__(runner, examples, placed[len(examples) :])
        self._expected = [_expectation(value) for value in placed]
        self._scalars = [(k, runner.inputs[k].dtype) for k, form in enumerate(_forms(placed)) if form is None]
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


def _forms(placed: Sequence[Any]) -> Forms:
    return tuple([value.form if type(value) is DeviceArray else None for value in placed])


def _device(forms: Forms) -> Device:
    return next(form.device for form in forms if form)


def _apart(first: Node, device: Device, second: Node, elsewhere: str) -> DeviceError:
    problem = f"{_label(first)} is on {device.name}, but {_label(second)} is on {elsewhere}"
    return DeviceError(f"error in eval: {problem}; move one with .to(device) or taut.tensor(array, device=device)")


def _label(node: Node) -> str:
    name = node.attrs.get("name")
    return f"an operand of {node.describe()}" if name in (None, "an input") else repr(name)
