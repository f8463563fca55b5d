"""A loop's iterations as a kernel for threads: `i32 iterations(ptr captured, ptr unused, i64 first, i64 end)`.

It is compiled only once the loop has run long enough to repay that. In place of an exit it fails, and then the writes
are undone and the program's own loop goes on alone.
"""

from array import array

from taut.backend import support
from taut.backend.blocks import BlockWriter
from taut.backend.nests import nests_of
from taut.backend.scalars import Parts
from taut.backend.spreading import Spread
from taut.codegen.function import Module
from taut.codegen.ir import I32, I64, PTR, Value
from taut.codegen.machine_code import MachineCode
from taut.codegen.target import host
from taut.graph import Node
from taut.ir import program as ir
from taut.runtime import threads
from taut.runtime.native import workers
from taut.runtime.native.records import WORD, put

CAPTURE = 2 * WORD  # the bytes for a scalar, or for a buffer's address
_ENDLESS_WORK = 1 << 28  # in one iteration; a thread that is not the caller cannot see Ctrl-C


class IterationWriter(BlockWriter):
    def __init__(self, loop: ir.Loop, classes: dict[int, int], on_stack: set[ir.Buffer]) -> None:
        f = Module(host()).function("iterations", I32, [PTR, PTR, I64, I64], attributes='"no-builtins"')
        super().__init__(f, classes, loop.body, on_stack, has_loops=True)
        self.captured: dict[Node | ir.Buffer, Value] = {}
        self.can_fail = False
        self._loop, self._failed = loop, f.label()

    @staticmethod
    def suits(loop: ir.Loop) -> bool:
        return all(nests_of(x) is not None for x in ir.walk(loop.body) if isinstance(x, ir.Compute))

    def write(self) -> None:
        f, loop, (given, _, first, end) = self.f, self._loop, self.f.parameters
        prologue, start, finished, status = f.label(), f.label(), f.label(), f.stack(WORD)
        self._begin()
        put(self._context, 1, support.ON_A_WORKER)
        put(status, 0, 0)
        f.branch(prologue)
        f.place(start)
        put(counter := f.stack(WORD), 0, first)
        with self.aside():
            self._write_iterations(loop, counter, end)
        f.branch(finished)
        f.place(prologue)  # only now is it known what the iterations use
        for position, place in enumerate(self.captured.values()):
            for word in range(CAPTURE // WORD):
                put(place, word, f.load(given + CAPTURE * position + WORD * word, I64 if word else PTR))
        f.branch(start)
        f.place(self._failed)
        put(status, 0, 1)
        f.place(finished)
        self._release_all()
        f.give(f.load(status, I32))

    def _capture(self, thing: Node | ir.Buffer) -> Value:
        if thing not in self.captured:
            self.captured[thing] = self.f.stack(CAPTURE)
        return self.captured[thing]

    def _place(self, buffer: ir.Buffer) -> Value:
        return super()._place(buffer) if buffer in self._owned else self._capture(buffer)

    def _undefined(self, variable: Node) -> Parts:
        return self._loaded(self._capture(variable), variable.dtype)

    def _label(self, target: ir.Label | ir.Exit) -> str:
        self.can_fail |= isinstance(target, ir.Exit)
        return self._failed if isinstance(target, ir.Exit) else super()._label(target)

    def _write_checkpoint(self, checkpoint: ir.Checkpoint) -> None:
        pass

    def _write_poll(self, poll: ir.Poll) -> None:
        if (open_loop := self._loops[-1]).loop is self._loop:
            put(self._work, 0, 0)
        elif open_loop.loop.counter is None and not open_loop.is_brief:
            self._leave_if(self._add_work(open_loop.work) > _ENDLESS_WORK, poll.exit)

    def _poll_at_head(self, loop: ir.Loop) -> None:
        for poll in (x for x in loop.body if isinstance(x, ir.Poll) and loop.counter is None):
            self._leave_if(self.f.load(self._work, I64) > _ENDLESS_WORK, poll.exit)

    def _launch(self, compute: ir.Compute) -> None:
        self._write_leave(ir.Leave(compute.exit))


class Iterations:
    """Native code calls this when it is time to compile."""

    def __init__(self, writer: IterationWriter) -> None:
        threads.shared_count()  # which native code reads, and which is set at first use
        self._module = writer.f.module
        self.record = array("q", Spread(0, 0, 0, id(self), writer.can_fail))  # type: ignore[arg-type]

    def __call__(self) -> None:
        code = vars(self).setdefault("_code", MachineCode(self._module, optimise=True))
        self.record[1] = workers.launcher()
        self.record[0] = code.addresses["iterations"]
