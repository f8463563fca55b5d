"""Runs a graph from Python on inputs of any layout. Native code hands over whatever is unusual."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from taut.dtypes import Array, is_large_integer
from taut.graph import Node, interpret, substitute, topological
from taut.graph.reference import evaluate_node
from taut.planner.kernel import SAW_NON_FINITE
from taut.planner.plan import Launch
from taut.planner.planning import make_plan
from taut.runtime.blame import diagnose
from taut.runtime.caches import make_room
from taut.runtime.executable import Executable
from taut.runtime.finite import watch
from taut.runtime.library import Stopped, evaluate_watching
from taut.runtime.processors import Processor
from taut.runtime.profilers import compiles
from taut.runtime.settings import can_run_kernels
from taut.runtime.staging import Layout, stage

_MAX_LAYOUTS = 8


class Runner:
    """A runner takes a value for each of `inputs`, which are all the leaves that are fed."""

    def __init__(
        self,
        outputs: Sequence[Node],
        inputs: Sequence[Node],
        writes: Mapping[Node, Node],
        finite: bool,
        processor: Processor,
    ) -> None:
        self.inputs, self._processor = list(inputs), processor
        self.written = [self.inputs.index(target) for target in writes]
        self.outputs = len(outputs)
        self._weak = {k for k, node in enumerate(self.inputs) if node.weak}
        self.roots = [*outputs, *writes.values()]
        self._watched = watch(self.roots) if finite else self.roots
        # Objects are not bytes that a plan could move.
        plain = all(node.dtype.itemsize and not node.dtype.hasobject for node in topological([*inputs, *self.roots]))
        self.compiles = plain and can_run_kernels()
        self._executables: dict[Layout, Executable] = {}

    def examine(self, examples: Sequence[Any]) -> tuple[Layout, bool]:
        """The layout to plan for, and whether native code can hand such values straight to kernels."""
        examples = _without_large_integers(examples)
        arrays, layout = self._processor.stage(self.inputs, examples, self.written)
        is_direct = all(map(self._processor.is_direct, self.inputs, examples, arrays))
        return layout, self.compiles and is_direct and not layout.twins

    def ir(self, layout: Layout) -> str:
        kernels = [step.kernel for step in self.executable(layout).plan.steps if isinstance(step, Launch)]
        return self._processor.text(kernels, layout) if kernels else ""

    def executable(self, layout: Layout) -> Executable:
        found = self._executables.get(layout)
        if found is None:
            make_room(self._executables, _MAX_LAYOUTS)
            found = self._executables[layout] = self._compile(layout)
        return found

    @compiles
    def _compile(self, layout: Layout) -> Executable:
        roots = self._watched
        if layout.twins:
            roots = substitute(roots, {self.inputs[twin]: self.inputs[target] for twin, target in layout.twins})
        writes = {self.inputs[k]: root for k, root in zip(self.written, roots[self.outputs :], strict=True)}
        plan = make_plan(roots[: self.outputs], self.inputs, layout.strides, writes, self._processor.machine(layout))
        return self._processor.load(plan, self._weak, layout)

    def run(self, *values: Any) -> list[Array]:
        """The results. Where the plan stops, NumPy gives the answer or raises its own error."""
        try:
            return self._run(values, self.compiles and not any(map(is_large_integer, values)))
        except Stopped as stop:
            cause = stop.__cause__
        if cause is not None:
            raise cause
        return self._run(values, compiled=False)

    def attempt(self, *values: Any) -> list[Array] | None:
        """The results, or None if an operation refuses these values. Then no input has changed."""
        try:
            return self._run(values, self.compiles)
        except Stopped:
            return None

    def _run(self, values: Sequence[Any], compiled: bool) -> list[Array]:
        try:
            return self._compiled(values) if compiled else self._interpreted(values, watching=True)
        except Stopped as stop:
            if stop.status != SAW_NON_FINITE:
                raise
        diagnose(self.roots, self._feeds(values))
        # A false alarm. A kernel's sum may overflow where NumPy's just does not, so only NumPy's values are known good.
        return self._interpreted(values, watching=False)

    def _compiled(self, values: Sequence[Any]) -> list[Array]:
        arrays, layout = self._processor.stage(self.inputs, values, self.written)
        results = self.executable(layout).run(arrays)
        for k in self.written:
            self._processor.write_back(values[k], arrays[k])
        return results

    def _feeds(self, values: Sequence[Any]) -> dict[Node, Any]:
        values = list(map(self._processor.download, values))
        arrays, _ = stage(self.inputs, _without_large_integers(values), self.written)
        return {
            node: _as_fed(node, value, array) for node, value, array in zip(self.inputs, values, arrays, strict=True)
        }

    def _interpreted(self, values: Sequence[Any], watching: bool) -> list[Array]:
        roots, visit = (self._watched, evaluate_watching) if watching else (self.roots, evaluate_node)
        with np.errstate(all="ignore"):
            found = interpret(roots, visit, self._feeds(values))
            results = [np.array(value, root.dtype) for root, value in zip(roots, found, strict=True)]
        for k, value in zip(self.written, results[self.outputs :], strict=True):
            self._processor.write_back(values[k], value)
        layout, _ = self.examine(values)
        return [self._processor.upload(result, layout) for result in results[: self.outputs]]


def _without_large_integers(values: Sequence[Any]) -> list[Any]:
    return [0 if is_large_integer(value) else value for value in values]


def _as_fed(node: Node, value: Any, array: Array) -> Any:
    if is_large_integer(value):
        return value if node.weak else np.asarray(value, node.dtype)
    return array.item() if node.weak else array
