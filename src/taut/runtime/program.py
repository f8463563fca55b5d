"""Graphs made runnable."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from taut.dtypes import Array
from taut.errors import ExpressionError, NonFiniteError
from taut.graph import Node, topological
from taut.graph.leaves import DATA
from taut.planner.plan import Plan
from taut.runtime import warming
from taut.runtime.contract import Contract
from taut.runtime.cuda.arrays import DeviceArray
from taut.runtime.processors import Host
from taut.runtime.runner import Runner
from taut.runtime.settings import can_run_kernels
from taut.runtime.structures import ProgramCache

if TYPE_CHECKING:
    from taut.runtime.native.calls import CallPath

MAX_NODES = 1_000_000  # which would take over a minute to plan


def native_path(lost_nanoseconds: float) -> "CallPath | None":
    """The generated call path, once calls through Python have lost enough time, and if this process can have it."""
    if not warming.call_path.add(lost_nanoseconds) or not can_run_kernels():
        return None
    from taut.runtime.native.calls import load

    with suppress(IndexError):  # another thread may be here too
        while True:
            warming.when_busy.pop()()
    return load()


class Program:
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
            from taut.runtime.cuda.processor import Cuda, DeviceContract

            on_gpu = Runner(outputs, [*inputs, *own], writes, finite, Cuda())
            self.contract: Contract = DeviceContract(on_gpu, examples, held)
        else:
            self.contract = Contract(Runner(outputs, [*inputs, *own], writes, finite, Host()), examples, held)
        self.result_cost = warming.PER_RESULT_BYTE * sum(math.prod(x.dims) * x.dtype.itemsize for x in outputs)
        self._native: Callable[..., list[Array]] | None = None
        self._has_run = False

    def __call__(self, *values: Any) -> list[Array]:
        if self._native is None:
            path = native_path(warming.PYTHON_CALL + self.result_cost) if self._has_run else None
            if path is None:
                self._has_run = self.contract.is_direct
                return self.contract.run(*values)
            self._native = path.caller(self.contract)
        return self._native(*values)

    @property
    def plan(self) -> Plan | None:
        """For values like the examples. None if NumPy evaluates the whole graph."""
        runner = self.contract.runner
        return runner.executable(self.contract.layout).plan if runner.compiles else None

    def ir(self) -> str:
        """LLVM's text for the plan's kernels, with a function for each launch."""
        runner = self.contract.runner
        return runner.ir(self.contract.layout) if runner.compiles else ""


_programs = ProgramCache(Program)


def compute(
    outputs: Sequence[Node], feeds: Mapping[Node, Any] = {}, writes: Mapping[Node, Node] = {}, finite: bool = False
) -> list[Array]:
    """Run a graph once. A graph of the same structure, on the same shapes and strides, reuses its program."""
    program, values = _programs.find(outputs, feeds, writes, finite)
    try:
        return program(*values)
    except NonFiniteError as error:
        shared = error
    # That described the graph that the program was made from, whose names and source lines may be others.
    from taut.runtime.finite import diagnose

    diagnose([*outputs, *writes.values()], feeds)
    raise shared
