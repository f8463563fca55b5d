"""Keeps on the GPU the scalars that only other array work needs, since the host would have to wait for each.

A scalar that is loaded stays in memory, its home, unless a branch, a check, a size or a kernel's loop needs it. What is
computed from it moves into the Compute statements that use it, and a label that takes it takes a buffer. Each Store
becomes a Compute statement too.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from taut import graph
from taut.backend.gpu.library import remade
from taut.graph import Node
from taut.graph.leaves import INPUT
from taut.ir import program as ir
from taut.ir.variables import Used, uses, variables_of
from taut.planner.primitives import COSTS
from taut.runtime.cuda import interop

_IDLE = (ir.Let, ir.Load, ir.Check, ir.Checkpoint, ir.Poll)  # these write nothing


def keep_on_gpu(program: ir.Program, kernels: Container[ir.Label]) -> ir.Program:
    """`kernels` are the labels of the loops that are kernels, which take their scalars from the host.

    The new program starts with the checkpoint of an exit that only raises, for statements that had none.
    """
    return replace(program, body=_Residence(program, kernels).body)


def _raise(error: BaseException) -> None:
    raise error


def _is_kernel_operation(node: Node) -> bool:
    is_real = all(x.dtype.kind != "c" for x in (node, *node.args))
    return is_real and node.op.elementwise and node.op.name in COSTS


def _scalars(values: Iterable[Used]) -> list[Node]:
    return [x for x in variables_of(*values) if isinstance(x, Node)]


def _for_host(values: Sequence[Used]) -> list[Used]:
    """List the parts of these values that no kernel can compute."""
    nodes = graph.topological([x for x in values if isinstance(x, Node)])
    others = (x for x in values if not isinstance(x, Node))
    return [*others, *(x for x in nodes if x.op is not INPUT and not _is_kernel_operation(x))]


class _Residence:
    def __init__(self, program: ir.Program, kernels: Container[ir.Label]) -> None:
        statements, self._kernels = list(ir.walk(program.body)), kernels
        self._users: dict[Node, list[ir.Statement]] = defaultdict(list)
        self._on_host: set[Node] = set()
        for statement in statements:
            self._note_uses(statement)
        jumps = [x for x in statements if isinstance(x, (ir.Jump, ir.Loop))]
        changing = {view.buffer for x in statements for view in ir.targets(x)}
        changing |= {view.buffer for jump in jumps for view in jump.arguments if isinstance(view, ir.View)}
        results = (view for x in statements if isinstance(x, ir.Compute) for view, _ in x.results)
        self._private = {view for view in results if not view.shape and view.buffer not in changing}
        pairs = (pair for jump in jumps for pair in ir.bindings(jump))
        passed = [(x, y) for x, y in pairs if isinstance(x, Node) and isinstance(y, Node)]
        self._from_arrays, self._numbers = _from_arrays(statements, passed), count(1 << 32)
        self._homes = {x: self._new_home(x) for x in self._carried(passed)}
        self._failure = ir.Exit([ir.Return(ir.Apply(_raise, (ir.PendingError(),)))], is_used=True, raises=True)
        self.body = [ir.Checkpoint(self._failure), *self._block(program.body, is_exit=False)]
        for label in {jump.label for jump in jumps}:
            label.parameters = [self._homes[x].buffer if x in self._homes else x for x in label.parameters]

    def _new_home(self, scalar: Node) -> ir.View:
        self._private.add(home := ir.View(ir.Buffer(next(self._numbers)), 0, (), (), scalar.dtype))
        return home

    def _carried(self, passed: list[tuple[Node, Node]]) -> list[Node]:
        """Find the labels' variables that can stay on the GPU. The host must compute all that any other is given."""
        while True:
            known, carried = len(self._on_host), self._from_arrays - self._on_host
            for parameter, argument in passed:
                self._on_host.update(_scalars(_for_host([argument]) if parameter in carried else [argument]))
            if len(self._on_host) == known:
                return [x for x in dict(passed) if x in carried]

    def _note_uses(self, statement: ir.Statement) -> None:
        used = [] if isinstance(statement, ir.Let) else uses(statement)
        if isinstance(statement, ir.Check) and statement.usually is not None:
            used = [*used, *statement.usually]
        for variable in _scalars(used):
            self._users[variable].append(statement)
        if isinstance(statement, ir.Store) or (isinstance(statement, ir.Compute) and statement.alarm is None):
            used = _for_host(used)
        elif isinstance(statement, (ir.Call, ir.Return, ir.Access)):  # a Load goes before it, if need be
            used = [*statement.results] if isinstance(statement, ir.Call) else []
        elif isinstance(statement, ir.Loop) and statement.label in self._kernels:
            inside = list(ir.running(statement.body))
            own = {x for inner in inside for x in ir.defines(inner)}
            used = [*used, *(x for inner in inside for x in _scalars(uses(inner)) if x not in own)]
            labels = (x.label for x in (statement, *inside) if isinstance(x, (ir.Loop, ir.Scope)))
            used += [x for label in labels for x in label.variables]
        elif isinstance(statement, (ir.Jump, ir.Loop)):
            used = [x for x in (*statement.arguments, getattr(statement, "count", 0)) if not isinstance(x, Node)]
        self._on_host.update(_scalars(used))

    def _block(self, block: ir.Block, is_exit: bool) -> ir.Block:
        made: ir.Block = []
        for position, statement in enumerate(block):
            match statement:
                case ir.Load():
                    made += self._load(statement, block[position + 1 :], is_exit)
                case ir.Let(node) if self._resident(node):
                    pass
                case ir.Store(target, node):
                    made.append(self._compute(self._stored(target, node)))
                case ir.Compute():
                    made.append(self._compute(statement))
                case ir.Call() | ir.Return() | ir.Access():
                    boxing = self._boxing(statement)
                    made += [*(ir.Load(x, self._homes[x]) for x in self._resident(*ir.reads(boxing))), boxing]
                case ir.If(condition, then):
                    made.append(ir.If(condition, self._block(then, is_exit)))
                case ir.Scope(label, body):
                    made.append(ir.Scope(label, self._block(body, is_exit)))
                case ir.Loop():
                    arguments = self._passed(statement, made)
                    body, done = (self._block(x, is_exit) for x in ir.blocks_of(statement))
                    made.append(replace(statement, arguments=arguments, body=body, done=done))
                case ir.Jump(label):
                    made.append(ir.Jump(label, self._passed(statement, made)))
                case ir.Checkpoint(exit):
                    exit.body = self._block(exit.body, is_exit=True)
                    made.append(statement)
                case _:
                    made.append(statement)
        return made

    def _passed(self, jump: ir.Jump | ir.Loop, block: ir.Block) -> list[Node | ir.View]:
        """Give a jump's new arguments, and add a statement to the block for those that have no home yet."""
        arguments, compute = list(jump.arguments), ir.Compute({}, [], [], self._failure)
        for position, (parameter, argument) in enumerate(zip(jump.label.parameters, arguments, strict=True)):
            if parameter in self._homes and isinstance(argument, Node):
                if (home := self._homes.get(argument)) is None:
                    compute.operands[leaf := graph.input_node("a scalar", (), argument.dtype)] = argument
                    compute.results.append((home := self._new_home(argument), leaf))
                arguments[position] = home
        block += [self._compute(compute)] if compute.results else []
        return arguments

    def _resident(self, *values: Used) -> list[Node]:
        return [x for x in _scalars(values) if x in self._homes]

    def _load(self, load: ir.Load, rest: ir.Block, is_exit: bool) -> ir.Block:
        """Give what replaces a load. An exit keeps its loads, since nothing is planned with an exception pending."""
        result, source = load.result, load.source
        if result in self._on_host or (is_exit and source not in self._private):
            return [load]
        user = next((x for x in rest if not isinstance(x, _IDLE)), load)
        is_next = isinstance(user, (ir.Compute, ir.Store)) and self._users[result] == [user]
        is_overwritten = any(target.buffer.may_overlap(source.buffer) for target in ir.targets(user))
        if source in self._private or (is_next and not is_overwritten):
            self._homes[result] = source
            return []
        home = self._homes[result] = self._new_home(result)
        leaf = graph.input_node("an element", (), source.dtype)
        return [ir.Compute({leaf: source}, [(home, leaf)], [], self._failure)]

    def _stored(self, target: ir.View, node: Node) -> ir.Compute:
        place, value = (graph.input_node("an element", (), target.dtype) for _ in range(2))
        return ir.Compute({place: target, value: node}, [], [(place, value)], self._failure)

    def _compute(self, compute: ir.Compute) -> ir.Compute:
        moved = {leaf: x for leaf, x in compute.operands.items() if isinstance(x, Node) and self._resident(x)}
        if not moved:
            return compute
        operands = {leaf: x for leaf, x in compute.operands.items() if leaf not in moved}
        inner = [x for x in graph.topological(list(moved.values())) if self._resident(x)]
        ends = dict.fromkeys(x for node in inner for x in node.args or [node] if not (x.args and x in inner))
        leaves = {x: graph.input_node("a scalar", (), x.dtype) for x in ends}
        operands |= {leaf: self._homes.get(x, x) for x, leaf in leaves.items()}
        values = graph.interpret(list(moved.values()), graph.rebuild, leaves)
        given = {leaf: graph.weaken(x) if leaf.weak else x for leaf, x in zip(moved, values, strict=True)}
        return compute.with_graph(operands, graph.interpret(compute.roots, graph.with_args, given))

    def _boxing(self, statement: ir.Call | ir.Return | ir.Access) -> ir.Statement:
        """Make a statement's scalars from arrays into CuPy's, except a library's operands, which no user sees."""
        if isinstance(statement, ir.Call):
            call = statement.call if statement.results else remade(statement.call, self._as_cupy_has_it)
            assert isinstance(call, ir.Apply)
            return replace(statement, call=call)
        if statement.value is None or bytearray in getattr(statement, "kinds", ()):
            return statement
        return replace(statement, value=remade(statement.value, self._as_cupy_has_it))

    def _as_cupy_has_it(self, part: ir.Object) -> ir.Object:
        """Where NumPy gives a scalar, CuPy gives an array of rank 0."""
        if not (isinstance(part, ir.Number) and issubclass(part.kind, np.generic)):
            return part
        if (home := self._homes.get(part.node)) in self._private and np.dtype(part.kind) == part.node.dtype:
            return ir.ArrayOf(home, False)
        is_from_arrays = not self._from_arrays.isdisjoint(_scalars([part.node]))
        return ir.Apply(interop.cupy().asarray, (part,)) if is_from_arrays else part


def _from_arrays(statements: list[ir.Statement], passed: list[tuple[Node, Node]]) -> set[Node]:
    """The variables whose values depend on elements. `passed` has each label's variable with each of its arguments."""
    found = {x.result for x in statements if isinstance(x, ir.Load)}
    sources = [(parameter, _scalars([argument])) for parameter, argument in passed]
    while new := {parameter for parameter, parts in sources if not found.isdisjoint(parts)} - found:
        found |= new
    return found
