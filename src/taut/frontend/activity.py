"""Which variables and buffers of a piece of a program depend on the arguments of a gradient."""

from __future__ import annotations

from collections.abc import Container, Iterable

from taut import graph
from taut.frontend.builder import Builder
from taut.graph import Node
from taut.graph.leaves import CONSTANT, WEAKEN
from taut.ir import program as ir


def is_inexact(value: Node | ir.View) -> bool:
    return value.dtype.kind not in "biu"


def targets_of(statement: ir.Statement) -> list[ir.View]:
    """Returns the memory that a statement changes, by way of a library call too."""
    if isinstance(statement, ir.Call):
        return [x.view for x in ir.parts_of(statement.call) if type(x) is ir.ArrayOf and x.writable]
    return ir.targets(statement)


def outputs_of(compute: ir.Compute) -> list[tuple[ir.View, Node]]:
    return [*compute.results, *zip(targets_of(compute), (node for _, node in compute.writes), strict=True)]


class Activity:
    """The active variables and buffers of a block, found as a fixed point from the arguments."""

    def __init__(self, ctx: Builder, block: ir.Block, arguments: Iterable[Node | ir.Buffer]) -> None:
        self._ctx, self.active = ctx, set(arguments)
        self.statements = list(ir.walk(block))
        self.own = {x for statement in self.statements for x in ir.defines(statement)}
        self._formulas: dict[Node, Node] = {}
        self.lowered: dict[Node, Node] = {}  # the program's scalar for each formula
        count = 0
        while count < (count := len(self.active)):
            for statement in self.statements:
                self.active.update(self._reached(statement))

    def formula(self, scalar: Node) -> Node:
        """Returns a scalar in the operations that the user wrote, where the program has primitives on bits."""
        pending = [scalar]
        while pending:
            node = pending[-1]
            define, operands = self._ctx.definitions.get(node, (None, node.args))
            inner = [x.args[0] if x.op is WEAKEN else x for x in operands]
            if missing := [x for x in inner if x not in self._formulas]:
                pending += missing
                continue
            if pending.pop() in self._formulas:
                continue
            args = [
                graph.weaken(self._formulas[x]) if given.op is WEAKEN else self._formulas[x]
                for given, x in zip(operands, inner, strict=True)
            ]
            if define is None and node.op.name.startswith("libm."):
                define = node.op.expand
            formula = self._formulas[node] = graph.with_args(node, args) if define is None else define(*args)
            if formula.op is not CONSTANT:
                self.lowered.setdefault(formula, node)
        return self._formulas[scalar]

    def reaching(self, roots: Iterable[Node], leaves: Container[Node | ir.Buffer]) -> set[Node]:
        """Returns the nodes of a graph that change smoothly with some of these leaves."""
        found = set[Node]()
        for node in graph.topological(roots):
            if is_inexact(node) and (node in leaves or not found.isdisjoint(node.args)):
                found.add(node)
        return found

    def has(self, value: Node | ir.View) -> bool:
        if isinstance(value, ir.View):
            return value.buffer in self.active
        return is_inexact(value) and (root := self.formula(value)) in self.reaching([root], self.active)

    def leaves_of(self, compute: ir.Compute) -> list[Node]:
        return [leaf for leaf, operand in compute.operands.items() if is_inexact(leaf) and self.has(operand)]

    def _reached(self, statement: ir.Statement) -> list[Node | ir.Buffer]:
        match statement:
            case ir.Load(result, source) if is_inexact(result) and self.has(source):
                return [result]
            case ir.Store(target, value) | ir.Allocate(target, _, ir.View() as value) if self.has(value):
                return [target.buffer]
            case ir.Compute():
                pairs = outputs_of(statement)
                found = self.reaching((node for _, node in pairs), self.leaves_of(statement))
                return [view.buffer for view, node in pairs if node in found]
            case ir.Jump(label, arguments) | ir.Loop(label, arguments):
                passed = list(zip(label.parameters, arguments, strict=True))
                shared = (x.buffer for name, x in passed if name in self.active and isinstance(x, ir.View))
                return [*(name for name, x in passed if self.has(x)), *self.own.intersection(shared)]
        return []

    def touches(self, block: ir.Block) -> bool:
        """Tells whether any statement of a block has a part in the gradient."""
        return any(
            not self.active.isdisjoint(ir.defines(statement)) or any(map(self.has, ir.reads(statement)))
            for statement in ir.walk(block)
            if not isinstance(statement, (ir.Let, ir.Check, ir.If))
        )
