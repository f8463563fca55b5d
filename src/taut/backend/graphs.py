"""A graph that already has a plan, as a program of one Compute and a Return."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from taut import graph
from taut.backend.entry import ProgramWriter
from taut.backend.executable import compile_program
from taut.backend.plans import Planner
from taut.codegen.ir import I64, Value
from taut.dtypes import INT64
from taut.graph import Node
from taut.ir import program as ir
from taut.ir.facts import Facts
from taut.passes import optimise
from taut.planner.plan import Buffer, Plan
from taut.runtime.profilers import compiles
from taut.runtime.routes import Arrangement, NativeProgram, as_scalar
from taut.runtime.specialization import Specialization


@compiles
def compile_graph(
    specialization: Specialization, arrangement: Arrangement, in_python: Callable[..., Any]
) -> NativeProgram:
    """If the plan stops, the program answers with what `in_python` gives for its inputs."""
    program = _program(specialization, arrangement, in_python)
    return compile_program(optimise(program, ()), in_python, partial(_GraphWriter, plan=specialization.plan))


def _program(specialization: Specialization, arrangement: Arrangement, in_python: Callable[..., Any]) -> ir.Program:
    runner, plan = specialization.runner, specialization.plan
    views = [_view(number, buffer) for number, buffer in enumerate(plan.buffers)]
    inputs = [
        ir.Input(np.ndarray, views[k], k in runner.written) if kind is np.ndarray else _scalar(kind, runner.inputs[k])
        for k, (kind, *_) in enumerate(specialization.signatures)
    ]
    operands: dict[Node, Any] = {node: given.value for node, given in zip(runner.inputs, inputs, strict=True)}
    results = [(views[number], root) for number, root in zip(plan.results, runner.roots, strict=False)]
    writes = [(runner.inputs[k], root) for k, root in zip(runner.written, runner.roots[len(results) :], strict=True)]
    given = map(ir.Given, range(len(inputs)))
    retry = ir.Apply(partial, (ir.Held(_after_exit), ir.Held(in_python), ir.PendingError(), *given))
    stopped = ir.Exit([ir.Return(retry, calls=True)], is_used=True)
    value = _arrangement(arrangement, [view for view, _ in results], runner.written)
    body: ir.Block = [ir.Checkpoint(stopped), ir.Compute(operands, results, writes, stopped), ir.Return(value)]
    apart = [
        (views[a], views[b]) for a, b, _ in specialization.neighbours() if 0 not in views[a].shape + views[b].shape
    ]
    return ir.Program("graph", inputs, body, Facts(), apart)


def _view(number: int, buffer: Buffer) -> ir.View:
    strides = (0,) * len(buffer.shape) if 0 in buffer.shape else buffer.strides  # as in an empty array of NumPy's
    view = ir.View(ir.Buffer(number), 0, buffer.shape, strides, buffer.dtype)
    view.buffer.layout = view
    return view


def _scalar(kind: type, node: Node) -> ir.Input:
    """Describe a scalar input. A bool is read as the int that it also is, and the plan takes its lowest byte."""
    kind, dtype = (int, INT64) if kind is bool else (kind, node.dtype)
    return ir.Input(kind, graph.input_node("scalar", (), dtype))


def _arrangement(arrangement: Arrangement, results: Sequence[ir.View], written: Sequence[int]) -> ir.Object:
    values: list[ir.Object] = [ir.ArrayOf(view, is_base=True) for view in results]
    for position in arrangement.scalars:
        values[position] = ir.Apply(as_scalar, (values[position],))
    if arrangement.function is not None:
        return ir.Apply(arrangement.function, tuple(values))
    return values[0] if values else ir.Given(written[0])


def _after_exit(in_python: Callable[..., Any], error: BaseException | None, *values: Any) -> Any:
    if error is None or type(error) is MemoryError:  # NumPy's own says how much was needed
        return in_python(*values)
    try:
        raise error
    finally:
        del error  # its traceback refers to this frame


class _KnownPlan(Planner):
    """The plan is the one that Python ran, so the results have the same bits and the same strides."""

    def __init__(self, compute: ir.Compute, plan: Plan) -> None:
        super().__init__(compute)
        self._plan = plan

    def plan(self, sizes: Sequence[Any]) -> Plan:
        return self._plan


class _GraphWriter(ProgramWriter):
    """Leaves operations and lengths out of the code, so that graphs with operands of the same kinds share it."""

    def __init__(self, *args: Any, plan: Plan) -> None:
        super().__init__(*args)
        self._plan = plan

    def size(self, dim: Any) -> Value:
        return self._constant(dim).to(I64) if dim else super().size(dim)

    def _write_compute(self, compute: ir.Compute) -> None:
        self._launch(compute)

    def _planner(self, compute: ir.Compute, watches: bool) -> Planner:
        return _KnownPlan(compute, self._plan)
