"""Compiles a graph for inputs like its examples, and caches that by the graph's structure."""

import math
import threading
from array import array
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from taut.dtypes import Array
from taut.errors import ExpressionError, NonFiniteError
from taut.execution.structures import StructureCache
from taut.graph import Node, topological
from taut.graph.leaves import DATA
from taut.planner.plan import Plan
from taut.runtime import warming
from taut.runtime.blame import diagnose
from taut.runtime.caches import make_room
from taut.runtime.cuda.arrays import DeviceArray
from taut.runtime.dispatcher import Dispatcher
from taut.runtime.matching import MISS
from taut.runtime.native.objects import layouts_are_known
from taut.runtime.processors import Host
from taut.runtime.routes import Argument, Arrangement, Guard, Held, NativeProgram, Route, Source, pack_tuple
from taut.runtime.runner import Runner
from taut.runtime.settings import fault, is_disabled
from taut.runtime.specialization import Specialization, signature_of

MAX_NODES = 1_000_000  # which would take over a minute to plan
_MAX_BUFFERS = 4096  # a larger plan would take too much of the stack, and has no use for a quick call


class CompiledGraph:
    """Computes `outputs` from values with the types, dtypes, shapes and strides of `examples`, one for each input.

    `writes` maps an input to the value that its array holds afterwards. All reads see the values from before.
    Results are new, writable arrays. `data` nodes feed themselves, unless they are listed as inputs. Values with
    other strides than the examples' give the same results, more slowly. If an input is on a GPU, so are the results.
    """

    def __init__(
        self,
        outputs: Sequence[Node],
        inputs: Sequence[Node],
        examples: Sequence[Any],
        writes: Mapping[Node, Node] = {},
        finite: bool = False,
    ) -> None:
        self.outputs, self.inputs, self.writes = outputs, inputs, writes
        listed = set(inputs)
        nodes = topological([*outputs, *writes, *writes.values()], listed)
        if len(nodes) > MAX_NODES:
            problem = f"the expression has {len(nodes):,} nodes, and at most {MAX_NODES:,} can be compiled at once"
            raise ExpressionError(f"error in eval: {problem}; evaluate a part of it first")
        own = [node for node in nodes if node.op is DATA and node not in listed]
        held = [node.attrs["array"] for node in own]
        if DeviceArray in map(type, (*examples, *held)):
            from taut.runtime.cuda.processor import Cuda, DeviceSpecialization

            on_gpu = Runner(outputs, [*inputs, *own], writes, finite, Cuda())
            self.specialization: Specialization = DeviceSpecialization(on_gpu, examples, held)
        else:
            on_host = Runner(outputs, [*inputs, *own], writes, finite, Host())
            self.specialization = Specialization(on_host, examples, held)
        self._programs: dict[Arrangement, NativeProgram] = {}
        self._dispatcher: Dispatcher | None = None
        self._has_run = False

    def __call__(self, *values: Any) -> list[Array]:
        if self._dispatcher is None:
            if not self._has_run:
                self._has_run = self.specialization.is_direct
                return self.specialization.run(*values)
            self._dispatcher = Dispatcher(self.specialization.run)
            arguments = list(map(Argument, range(len(self.inputs))))
            self._dispatcher.add(self.route(len(arguments), (), (), arguments, Arrangement(pack_tuple)))
        return [*self._dispatcher(*values)]

    def route(
        self,
        positional: int,
        keywords: Sequence[str],
        guards: Sequence[Guard],
        inputs: Sequence[Source],
        arrangement: Arrangement,
    ) -> Route:
        """A route that answers with this graph's results, where the inputs are like the examples."""
        if (program := self._programs.get(arrangement)) is None:
            program = self._programs[arrangement] = _program(self.specialization, arrangement)
        sources = (*inputs, *map(Held, self.specialization.held))
        return Route(positional, tuple(keywords), tuple(guards), sources, program)

    @property
    def plan(self) -> Plan | None:
        """The plan for values like the examples, or None if NumPy evaluates the whole graph."""
        return self.specialization.plan if self.specialization.runner.compiles else None

    def ir(self) -> str:
        """LLVM's text for the plan's kernels, with a function for each launch."""
        runner = self.specialization.runner
        return runner.ir(self.specialization.layout) if runner.compiles else ""


def _program(specialization: Specialization, arrangement: Arrangement) -> NativeProgram:
    in_python, entry = partial(_in_python, specialization, arrangement), array("Q", (0, 0))
    if not specialization.is_direct:  # Python judges the arrays, which may be unaligned
        kinds = [None if x.type is np.ndarray else x for x in specialization.signatures]
        return NativeProgram(entry, kinds, [], in_python, [])
    run = _Warming(specialization, arrangement, in_python, entry)
    return NativeProgram(entry, [*specialization.signatures], specialization.runner.written, run, [])


def _in_python(specialization: Specialization, arrangement: Arrangement, *values: Any) -> Any:
    results = specialization.attempt(*values)
    return MISS if results is None else arrangement.answer(results, [values[k] for k in specialization.runner.written])


class _Warming:
    """Runs a graph from Python until that has lost as much time as compiling takes, and then fills in `entry`."""

    def __init__(
        self,
        specialization: Specialization,
        arrangement: Arrangement,
        in_python: Callable[..., Any],
        entry: "array[int]",
    ) -> None:
        self._specialization, self._arrangement, self._run, self._entry = specialization, arrangement, in_python, entry
        outputs = specialization.runner.roots[: specialization.runner.outputs]
        result_bytes = sum(math.prod(x.dims) * x.dtype.itemsize for x in outputs)
        self._loss = warming.PYTHON_CALL + warming.PER_RESULT_BYTE * result_bytes
        self._threshold, self._once = warming.Threshold(warming.GRAPH_LIMIT), threading.Lock()

    def __call__(self, *values: Any) -> Any:
        is_due = self._threshold.add(self._loss) & warming.first_graph.add(self._loss)
        if is_due and self._once.acquire(blocking=False):  # it is never released, so only one call compiles
            self._compile()
        return self._run(*values)

    def _compile(self) -> None:
        from taut.backend.graphs import compile_graph  # a short script need not load the back end

        if not layouts_are_known() or len(self._specialization.plan.buffers) > _MAX_BUFFERS:
            return
        try:
            self._native = compile_graph(self._specialization, self._arrangement, self._run)
        except Exception as error:
            fault(error)
            return
        self._run, self._entry[:] = self._native.run, self._native.entry


class LabelCache:
    """The compiled graphs of a front end that knows, without a walk, which of its calls build the same graph."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._programs: dict[Hashable, CompiledGraph] = {}

    def find(self, label: Hashable, values: Iterable[Any], make: Callable[[], CompiledGraph]) -> CompiledGraph:
        """`label` is equal for calls that build the same graph from values of the same layout."""
        layouts = [(signature_of(x), type(x) is not np.ndarray or x.flags.aligned) for x in values]
        if (program := self._programs.get(key := (label, is_disabled(), *layouts))) is None:
            program = make()
            make_room(self._programs, self._limit)
            self._programs[key] = program
        return program


_graphs = StructureCache(CompiledGraph)


def compute(
    outputs: Sequence[Node], feeds: Mapping[Node, Any] = {}, writes: Mapping[Node, Node] = {}, finite: bool = False
) -> list[Array]:
    """Run a graph once. A graph of the same structure, on the same shapes and strides, reuses its program."""
    program, values = _graphs.find(outputs, feeds, writes, finite)
    try:
        return program(*values)
    except NonFiniteError as error:
        shared = error
    # That described the graph that the program was made from, whose names and source lines may be others.
    diagnose([*outputs, *writes.values()], feeds)
    raise shared
