"""A Compute statement's plans. Each is made when its sizes are first met, and serves all sizes that pass its guards."""

import ctypes
import math
from array import array
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from taut import graph
from taut.backend import recipes, support
from taut.backend.blocks import MOST_ELEMENTS
from taut.backend.library import Expected, LibraryFunction
from taut.backend.scalars import ScalarWriter
from taut.backend.support import Action
from taut.codegen.function import Module
from taut.codegen.ir import I32, I64, PTR
from taut.codegen.machine_code import LLVM_LOCK, MachineCode
from taut.codegen.target import host
from taut.errors import SchemaError
from taut.graph import Node, Size, Slice
from taut.graph.elementwise import WATCH_FINITE
from taut.graph.leaves import INPUT, SIZE
from taut.graph.reference import evaluate_node
from taut.graph.sizes import resolve
from taut.graph.traced import Tape, example_of, is_traced
from taut.ir import program as ir
from taut.ir.variables import symbols_in
from taut.planner.cpu import Cpu
from taut.planner.kernel import Kernel
from taut.planner.layouts import memory_order
from taut.planner.machine import Machine
from taut.planner.nest import SHUFFLE_LIMIT
from taut.planner.plan import Launch, LibraryCall, Plan, Window
from taut.planner.planning import make_plan
from taut.runtime.finite import watch
from taut.runtime.kernels import compile_kernels, module_of
from taut.runtime.native import workers
from taut.runtime.native.records import Packer, get, put
from taut.runtime.profilers import compiles
from taut.runtime.retries import Retries
from taut.runtime.scratch import byte_size, last_uses, pack_temporaries
from taut.runtime.settings import fault
from taut.runtime.sharing import shared

_MAX_VARIANTS = 256
_STACK_SCRATCH = 16 << 10


def _with_lengths(value: Any, lengths: Mapping[str, Any]) -> Any:
    if is_traced(value):
        operands = value.operands
        return lengths[operands[0]] if value.function is None else value.function(*_with_lengths(operands, lengths))
    if type(value) in (tuple, Slice):
        items = [_with_lengths(item, lengths) for item in value]
        return tuple(items) if type(value) is tuple else Slice(*items)
    return resolve(value, lengths) if type(value) is Size else value


class Planner:
    """Native code calls this object with the address of sizes that no plan so far serves, and it makes one."""

    def __init__(self, compute: ir.Compute, watches: bool = False) -> None:
        self.compute, self._watches = compute, watches
        self.symbols = symbols_in(compute)
        self._kept: list[Any] = []
        self._retries = Retries()
        self.record = array("q", support.Plans(0, id(self), len(self.symbols)))  # type: ignore[arg-type]

    def graph_for(self, sizes: Sequence[Any]) -> tuple[list[Node], list[Node]]:
        """Give the inputs and the roots, with these values for the symbols."""
        if not sizes:
            return list(self.compute.operands), self.compute.roots
        lengths = dict(zip(self.symbols, sizes, strict=True))
        leaves = {
            leaf: Node(INPUT, (), leaf.attrs, _with_lengths(leaf.shape, lengths), leaf.dtype, weak=leaf.weak)
            for leaf in self.compute.operands
        }

        def visit(node: Node, args: list[Node]) -> Node:
            attrs = {name: _with_lengths(value, lengths) for name, value in node.attrs.items()}
            if node.op is SIZE:
                return graph.size_node(attrs["size"])
            return graph.rebuild(node, args, attrs) if args or node.shape else node

        return list(leaves.values()), graph.interpret(self.compute.roots, visit, leaves)

    def plan(self, sizes: Sequence[Any]) -> Plan:
        compute, lengths = self.compute, dict(zip(self.symbols, sizes, strict=True))
        inputs, roots = self.graph_for(sizes)
        if any(example_of(length) < 0 for node in inputs for length in node.shape):
            raise SchemaError("a length is negative")  # which happens only with the sizes that `explain` guesses
        roots = watch(roots) if self._watches else roots
        outputs, given = roots[: len(compute.results)], dict(zip(compute.operands, inputs, strict=True))
        writes = {given[leaf]: root for (leaf, _), root in zip(compute.writes, roots[len(outputs) :], strict=True)}
        strides = [
            _with_lengths(x.strides, lengths) if isinstance(x, ir.View) else () for x in compute.operands.values()
        ]
        wanted = [_with_lengths(view.strides, lengths) for view, _ in compute.results]
        return make_plan(outputs, inputs, strides, writes, self.machine(), wanted)

    def machine(self) -> Machine:
        return Cpu(host().vector_bytes)

    def text(self, kernels: Sequence[Kernel]) -> str:
        return str(module_of(kernels, host()))

    def encode(self, plan: Plan, packer: Packer) -> list[Any]:
        return _encode(self, plan, packer)

    def library_step(self, step: LibraryCall, plan: Plan, packer: Packer) -> list[Any]:
        """Encode a library call as its recipe, its pointers, and then its words."""
        operands: list[ir.Object] = []
        pointers, words = [], []
        for operand in step.operands:
            if not isinstance(operand, Window):
                is_size = operand.op is SIZE
                operands.append(ir.Held(int(operand.attrs["size"]) if is_size else evaluate_node(operand, ())))
                continue
            dtype = plan.buffers[operand.buffer].dtype
            array = ir.ArrayOf(ir.View(ir.Buffer(0), 0, operand.shape, operand.strides, dtype), False, False, True)
            operands.append(self.library_operand(operand, array))
            pointers.append((operand.buffer, operand.offset * dtype.itemsize))
            words += [*operand.shape, *(stride * dtype.itemsize for stride in operand.strides)]
        node, result = step.node, plan.buffers[step.result]
        attrs = {name: _pinned(value) for name, value in node.attrs.items()}
        expected = Expected(node.dtype, tuple(memory_order(node.ndim, [(result.shape, result.strides)])))
        reference = _finite if node.op is WATCH_FINITE else partial(node.op.reference, **attrs)
        call = ir.Apply(self.library_function(step, reference, expected), tuple(operands))
        return [recipes.pack(packer, call, pointers_apart=True).address, pointers, *words]

    def library_operand(self, view: Window, array: ir.ArrayOf) -> ir.Object:
        is_weak = any(leaf.weak for leaf in list(self.compute.operands)[view.buffer : view.buffer + 1])
        return ir.Apply(lambda x: x.item(), (array,)) if is_weak else array

    def library_function(self, call: LibraryCall, reference: Any, expected: Expected) -> Any:
        shape = call.node.shape  # which an operation of the user's may not keep to
        reference = reference if call.node.op is WATCH_FINITE else shared(call.node, reference, expected.order)
        return LibraryFunction(reference, [expected], True, None if any(map(is_traced, shape)) else shape)

    def applied(self, function: Callable[..., Any], *more: ir.Object) -> ir.Apply:
        """Describe a call of a function with the statement's roots, their feeds, and then `more`."""
        count = len(self.symbols)

        def call(*values: Any) -> Any:
            inputs, roots = self.graph_for(values[:count])
            feeds = {x: value.item() if x.weak else value for x, value in zip(inputs, values[count:], strict=False)}
            return function(roots, feeds, *values[count + len(inputs) :])

        operands = [
            ir.Number(x, x.dtype.type) if isinstance(x, Node) else ir.ArrayOf(x, False, False, borrowed=True)
            for x in self.compute.operands.values()
        ]
        return ir.Apply(call, (*(ir.Number(symbol.node, int) for symbol in self.symbols), *operands, *more))

    def alarm(self) -> ir.Apply:
        alarm = self.compute.alarm
        assert alarm is not None
        return self.applied(alarm.function, *(ir.Number(x, int) for x in alarm.scalars))

    @compiles
    def __call__(self, address: int) -> tuple[int, Any] | None:
        if not self._retries.is_due():
            return None
        try:
            added = self._add_plan(list((ctypes.c_int64 * len(self.symbols)).from_address(address)))
        except Exception as error:
            if isinstance(error, MemoryError) and self.compute.exit.raises:  # NumPy will not get to raise its own
                raise
            if not isinstance(error, (SchemaError, OverflowError, MemoryError)):  # NumPy raises these, or copes
                fault(error)
                self._retries.failed()
            return None
        self._retries.succeeded()
        return added

    def _add_plan(self, examples: list[int]) -> tuple[int, Any]:
        tape, packer = Tape(), Packer()
        variables = [tape.variable(position, example) for position, example in enumerate(examples)]
        is_kept = len(self._kept) < _MAX_VARIANTS
        sizes = [x if is_kept and abs(x) > SHUFFLE_LIMIT else int(x) for x in variables]
        shapes: list[Any] = [node.shape for node in graph.topological(self.graph_for(sizes)[1])]
        # This also leaves guards, in floats, without which the plan's own sizes and guards could wrap round.
        if not all(math.prod(shape, start=1.0) < MOST_ELEMENTS for shape in shapes):
            raise MemoryError("an array would have more elements than any memory holds")
        plan = self.plan(sizes)
        words = self.encode(plan, packer)
        plain = packer.words(map(example_of, words))
        if is_kept:
            # Equal lengths can join two passes, and so change the order of a sum. Equal offsets only share a pointer.
            shapes += [x.shape for x in plan.buffers if x.role != "temporary" or len(x.shape) > 1]
            tape.keep_apart(length for shape in shapes for length in shape)
            pinned = {
                id(guard.left)
                for guard in tape.guards.values()
                if guard.outcome and type(guard.right) is int and guard.relation.__name__ == "eq"
            }
            fill = 0 if all(id(x) in pinned for x in variables) else _compile_fill(tape, words, packer)
            with LLVM_LOCK:  # other threads read the list without the GIL, so it only ever grows at its head
                self._kept.append(packer.kept)
                self.record[0] = packer.words((self.record[0], fill, packer.words(examples), plain, len(words)))
        return plain, packer.kept


def _compile_fill(tape: Tape, words: Sequence[Any], packer: Packer) -> int:
    """Compile `i32 fill(sizes, words)`, which writes a plan's words for any sizes that pass its guards."""
    module = Module(host())
    f = module.function("fill", I32, [PTR, PTR])
    writer = ScalarWriter(f, lambda position: get(f.parameters[0], position).to(I64))
    declined = f.label()
    for guard in tape.guards.values():
        f.branch(declined, ~writer.holds(guard))
    for position, word in enumerate(words):
        put(f.parameters[1], position, writer.size(word if is_traced(word) else int(word)))
    f.ret(f.constant(1, I32))
    f.place(declined)
    f.ret(f.constant(0, I32))
    packer.hold(code := MachineCode(module, level=0))
    return code.addresses["fill"]


class Steps:
    """Writes a plan's words. `places` has, for each buffer, the one in `support` that holds it and the offset there."""

    def __init__(self, places: Mapping[int, tuple[int, Any]]) -> None:
        self._places, self._most_pointers = places, 1
        self._words: list[Any] = []

    def add(self, action: Action, target: int, detail: Any, pointers: Sequence[Any] = (), *rest: Any) -> None:
        self._most_pointers = max(self._most_pointers, len(pointers))
        placed = [x for k, offset in pointers for x in (self._places[k][0], self._places[k][1] + offset)]
        length = len(support.StepRecord._fields) + len(placed) + len(rest)
        self._words += (action, length, target, detail, len(pointers), *placed, *rest)

    def finished(self, header: support.Header) -> list[Any]:
        self.add(Action.END, 0, 0)
        return [*header._replace(pointers=self._most_pointers), *self._words]


def _encode(planner: Planner, plan: Plan, packer: Packer) -> list[Any]:
    """Encode a plan as the words that `support` runs, with its results numbered just after its inputs."""
    offsets, scratch_bytes = pack_temporaries(plan)
    operands = range(len(planner.compute.operands))
    given = [*operands, *plan.results]
    returned = [k for k, buffer in enumerate(plan.buffers) if buffer.role == "returned" and k not in given]
    numbers = {buffer: number for number, buffer in enumerate((*given, *returned))}
    on_stack = not is_traced(scratch_bytes) and scratch_bytes <= _STACK_SCRATCH  # which then needs no guard
    scratch, ends = len(numbers), last_uses(plan)
    steps = Steps({k: (number, 0) for k, number in numbers.items()} | {k: (scratch, x) for k, x in offsets.items()})
    add = steps.add
    largest = sorted(operands, key=lambda k: example_of(byte_size(plan.buffers[k])))[-1:]
    for k in plan.results:
        if plan.buffers[k].role == "result":
            add(Action.RESERVE, numbers[k], byte_size(plan.buffers[k]), [(neighbour, 0) for neighbour in largest])
    if not on_stack:
        add(Action.RESERVE, scratch, scratch_bytes)
    kernels, writing = iter(compile_kernels(x.kernel for x in plan.steps if isinstance(x, Launch))), False
    for position, step in enumerate(plan.steps):
        if isinstance(step, Launch):
            packer.hold(kernel := next(kernels))
            writing = writing or plan.changes_an_input(step)  # from then on Ctrl-C waits for the plan to end
            launch = workers.describe_launch(kernel.address, 0, step.tiles, step.nanoseconds, not writing)
            launcher = workers.launcher() if workers.is_loaded() or launch.parties else 0
            add(Action.LAUNCH, 0, launcher, step.pointers, *launch, *step.words)
        else:
            add(Action.CALL, numbers[step.result], *planner.library_step(step, plan, packer))
        for k in returned:
            if ends[k] == position < len(plan.steps) - 1:
                add(Action.RELEASE, numbers[k], 0)
    return steps.finished(support.Header(len(given), scratch + 1, scratch, scratch_bytes if on_stack else 0, 0))


def _finite(values: Any) -> Any:
    return values if np.isfinite(values).all() else ()


def _pinned(value: Any) -> Any:
    if type(value) in (tuple, Slice):
        return tuple(map(_pinned, value)) if type(value) is tuple else Slice(*map(_pinned, value))
    return value.pinned() if is_traced(value) else value
