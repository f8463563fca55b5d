"""A quicker way to run a loop's iterations: `i32 iterations(ptr captured, ptr batch, i64 first, i64 end)`.

It gives the same bits as the program's own loop, and is written only once that has run long enough to repay it.
In place of an exit it fails, and then its writes are undone and the program's own loop goes on alone.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable

from taut.backend import support
from taut.backend.blocks import BlockWriter
from taut.backend.spreading import NEVER, Spread
from taut.codegen.function import Function, Module
from taut.codegen.ir import I32, I64, PTR, Value
from taut.codegen.machine_code import MachineCode
from taut.codegen.target import host
from taut.graph import Dim, Node
from taut.ir import program as ir
from taut.ir.variables import Used, free_variables
from taut.runtime import threads
from taut.runtime.native import workers
from taut.runtime.native.records import WORD, get, put
from taut.runtime.profilers import compiles
from taut.runtime.settings import fault

CAPTURE = 2 * WORD  # the bytes for a scalar, or for a buffer's address
TRIAL_WORK = 20_000  # what an iteration is taken for, if the data decide its work


class LoopKernel:
    """Native code calls this object once the loop has run long enough, and it then compiles the kernel."""

    work: Dim | None = None  # of an iteration, if it is steady
    is_even = False  # its iterations take about as long as each other, even if it is not steady
    width = 1  # the iterations that go together
    is_shared = False  # threads may run it
    is_quicker = False  # also on one thread, so that the program's own loop hardly runs
    may_lose = False  # to the program's own loop, even on threads
    least_work = 0  # for which to offer it iterations

    def __init__(self, loop: ir.Loop, classes: dict[int, int], on_stack: set[ir.Buffer]) -> None:
        threads.shared_count()  # which native code reads, and which is set at first use
        self.loop, self.classes, self.on_stack = loop, classes, on_stack
        self.apart: list[tuple[ir.Buffer, ir.Buffer]] = []  # it must not run if any of these overlap
        self.written: dict[ir.Buffer, ir.View | None] = {}  # what to put back if it fails
        self.blank: list[ir.Buffer] = []  # or else what to clear, before the loop starts again
        self.captured: list[Node | ir.Buffer] = []

    def _capture(self, more: Iterable[Used] = ()) -> None:
        """List the loop's parameters, which the kernel also gives back, and all else that it takes from the program."""
        self.captured = [*self.loop.label.parameters, *free_variables(self.loop, *more)]

    def _describe(self, stops_cleanly: bool, speedup: float) -> None:
        is_steady, sizes = self.work is not None, (self.width, int(16 * speedup), len(self.written))
        settings = stops_cleanly, self.is_shared, is_steady, is_steady or self.is_even, self.may_lose, *sizes
        self.record = array("q", Spread(0, 0, 0, 0, id(self), *settings))  # type: ignore[arg-type]

    def write(self, module: Module) -> None:
        raise NotImplementedError

    @compiles
    def __call__(self) -> None:
        try:
            self.write(module := Module(host()))
            code = vars(self).setdefault("_code", MachineCode(module, optimise=True))
        except Exception as error:
            self.record[Spread._fields.index("lost")] = NEVER
            fault(error)
            return
        self.record[Spread._fields.index("launcher")] = workers.launcher() if Spread(*self.record).is_shared else 0  # type: ignore[arg-type]
        self.record[Spread._fields.index("kernel")] = code.addresses["iterations"]


def kernel_function(module: Module, name: str) -> Function:
    return module.function(name, I32, [PTR, PTR, I64, I64], attributes='"no-builtins"')


class KernelWriter(BlockWriter):
    """Writes a kernel, starting from its captured values. Any thread may run that, so it never touches Python."""

    def __init__(self, f: Function, kernel: LoopKernel) -> None:
        super().__init__(f, kernel.classes, kernel.loop.body, kernel.on_stack, has_loops=True)
        self._loop, self._failed = kernel.loop, f.label()
        self._captured = {x: f.parameters[0] + CAPTURE * position for position, x in enumerate(kernel.captured)}
        self._begin()
        put(self._context, 1, support.ON_A_WORKER)
        for thing, slot in self._captured.items():
            if isinstance(thing, Node):
                self.known[thing] = self._loaded(slot, thing.dtype)
            else:
                self.point(thing, get(slot, 0))

    def _label(self, target: ir.Label | ir.Exit) -> str:
        return self._failed if isinstance(target, ir.Exit) else super()._label(target)

    def _longest_run(self, loop: ir.Loop, work: int) -> int | None:
        return super()._longest_run(loop, work) if loop.counter is None else None

    def _write_checkpoint(self, checkpoint: ir.Checkpoint) -> None:
        pass

    def _write_poll(self, poll: ir.Poll) -> None:
        pass

    def _give_back_variables(self) -> None:
        for parameter in self._loop.label.variables:
            self._spill(self._captured[parameter], parameter)

    def _start_at(self, first: Value) -> Value:
        """Set the loop's variables, and give the place of a counter that starts at `first`."""
        self._assign(self._loop.label, [*self._loop.label.variables])
        put(counter := self.f.stack(WORD), 0, first)
        return counter
