"""Runs a graph from Python on inputs of any layout. The native call path hands over whatever is unusual."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from taut.dtypes import Array
from taut.graph import Node, interpret, substitute, topological
from taut.planner.kernel import SAW_NON_FINITE
from taut.runtime.executable import Executable
from taut.runtime.library import Stopped, evaluate_watching
from taut.runtime.settings import is_disabled
from taut.runtime.staging import Layout, stage

_MAX_LAYOUTS = 8


class Runner:
    """Takes a value for each of `inputs`, which are all the leaves that are fed."""

    def __init__(
        self, outputs: Sequence[Node], inputs: Sequence[Node], writes: Mapping[Node, Node], finite: bool
    ) -> None:
        self.inputs = list(inputs)
        self.written = [self.inputs.index(target) for target in writes]
        self.outputs = len(outputs)
        self._roots = [*outputs, *writes.values()]
        self._finite = finite
        self._watched = self._roots
        if finite:
            from taut.runtime.finite import watch

            self._watched = watch(self._roots)
        # Objects are not bytes that a plan could move.
        plain = all(node.dtype.itemsize and not node.dtype.hasobject for node in topological([*inputs, *self._roots]))
        self.compiles = plain and not is_disabled() and ENGINE
        self._executables: dict[tuple[Layout, bool], Executable] = {}

    def executable(self, layout: Layout, watched: bool = True) -> Executable:
        found = self._executables.get((layout, watched))
        if found is None:
            if len(self._executables) >= _MAX_LAYOUTS:
                self._executables.clear()
            found = self._executables[layout, watched] = self._compile(layout, watched)
        return found

    def _compile(self, layout: Layout, watched: bool) -> Executable:
        from taut.codegen.target import host
        from taut.planner.machine import Cpu
        from taut.planner.planning import make_plan

        roots = self._watched if watched else self._roots
        if layout.twins:
            roots = substitute(roots, {self.inputs[twin]: self.inputs[target] for twin, target in layout.twins})
        writes = {self.inputs[k]: root for k, root in zip(self.written, roots[self.outputs :], strict=True)}
        plan = make_plan(roots[: self.outputs], self.inputs, layout.strides, writes, Cpu(host().vector_bytes))
        return Executable(plan, [node.weak for node in self.inputs])

    def run(self, *values: Any) -> list[Array]:
        """The results. Where the plan stops, NumPy gives the answer or raises its own error."""
        try:
            return self._run(values, self.compiles)
        except Stopped as stop:
            cause = stop.__cause__
        except OverflowError:  # a Python integer that no buffer holds
            cause = None
        if cause is not None:
            raise cause
        return self._run(values, compiled=False)

    def attempt(self, *values: Any) -> list[Array] | None:
        """The results, or None if an operation refuses these values. Then no input has changed."""
        try:
            return self._run(values, self.compiles)
        except (Stopped, OverflowError):
            return None

    def _run(self, values: Sequence[Any], compiled: bool) -> list[Array]:
        run = self._compiled if compiled else self._interpreted
        try:
            return run(values, True)
        except Stopped as stop:
            if stop.status != SAW_NON_FINITE or not self._finite:
                raise
        from taut.runtime.finite import diagnose

        diagnose(self._roots, self._feeds(values))
        return run(values, False)

    def _compiled(self, values: Sequence[Any], watched: bool) -> list[Array]:
        arrays, layout = stage(self.inputs, values, self.written)
        results = self.executable(layout, watched).run(arrays)
        for k in self.written:
            if not np.may_share_memory(arrays[k], values[k]):
                values[k][...] = arrays[k]
        return results

    def _feeds(self, values: Sequence[Any]) -> dict[Node, Any]:
        integers = [node.weak and type(value) is int for node, value in zip(self.inputs, values, strict=True)]
        arrays, _ = stage(self.inputs, [0 if big else x for big, x in zip(integers, values, strict=True)], self.written)
        return {
            node: value if big else array.item() if node.weak else array
            for node, value, array, big in zip(self.inputs, values, arrays, integers, strict=True)
        }

    def _interpreted(self, values: Sequence[Any], watched: bool) -> list[Array]:
        roots = self._watched if watched else self._roots
        with np.errstate(all="ignore"):
            found = interpret(roots, evaluate_watching, self._feeds(values))
            results = [np.array(value, root.dtype) for root, value in zip(roots, found, strict=True)]
        for k, value in zip(self.written, results[self.outputs :], strict=True):
            values[k][...] = value
        return results[: self.outputs]


ENGINE = bool(__import__("os").environ.get("TAUT_ENGINE"))
