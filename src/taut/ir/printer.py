"""A program as text. TAUT_DEBUG=1 prints it after each pass."""

from typing import Any

from taut.graph import Node, topological
from taut.graph.leaves import CONSTANT, INPUT, SIZE
from taut.ir import program as ir


def show(program: ir.Program) -> str:
    printer = _Printer()
    inputs = ", ".join("_" if given.value is None else printer.value(given.value) for given in program.inputs)
    printer.block(program.body, 1)
    return "\n".join([f"program {program.name}({inputs})", *printer.lines])


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[Any, str] = {}

    def _name(self, thing: Any, prefix: str) -> str:
        return self._names.setdefault(thing, f"{prefix}{len(self._names)}")

    def value(self, value: Node | ir.View | ir.Buffer) -> str:
        if isinstance(value, ir.Buffer):
            return repr(value)
        if isinstance(value, ir.View):
            axes = ", ".join(f"{length} by {stride}" for length, stride in zip(value.shape, value.strides, strict=True))
            return f"{value.buffer}[{value.offset}{'; ' * bool(axes)}{axes}]"
        if value in self._names:
            return self._names[value]
        if value.op in (CONSTANT, SIZE):
            return str(next(iter(value.attrs.values())))
        if value.op is INPUT:
            return self._names.setdefault(value, value.attrs["name"])
        return f"{value.op.name}({', '.join(map(self.value, value.args))})"

    def _values(self, values: Any) -> str:
        return ", ".join(map(self.value, values))

    def _object(self, value: ir.Object) -> str:
        match value:
            case ir.Apply(function, operands):
                name = getattr(function, "__name__", type(function).__name__)
                return f"{name}({', '.join(map(self._object, operands))})"
            case ir.Held(held):
                return repr(held) if type(held) in (int, float, str, bool, type(None)) else f"<{type(held).__name__}>"
            case ir.Given(position):
                return f"input {position}"
            case ir.Number(inner) | ir.ArrayOf(inner):
                return self.value(inner)
        return type(value).__name__

    def _define(self, roots: list[Node], depth: int) -> None:
        for node in topological(roots, self._names):
            if node.args and node not in self._names:
                text = self.value(node)
                self.lines.append(f"{'  ' * depth}{self._name(node, 't')}: {node.describe()} = {text}")

    def block(self, block: ir.Block, depth: int) -> None:
        for statement in block:
            if isinstance(statement, ir.Checkpoint) and not statement.exit.is_used:
                continue
            self._define([x for x in ir.reads(statement) if isinstance(x, Node)], depth)
            if isinstance(statement, ir.Let):
                continue
            taken = ir.exit_of(statement)
            suffix = f" else {self._name(taken, 'exit')}" if taken and not isinstance(statement, ir.Leave) else ""
            self.lines.append(f"{'  ' * depth}{self._heading(statement)}{suffix}")
            if isinstance(statement, ir.Compute):
                self._graph(statement, depth + 1)
            for position, inner in enumerate(ir.blocks_of(statement)):
                if position and inner:
                    self.lines.append(f"{'  ' * depth}else")
                self.block(inner, depth + 1)

    def _graph(self, compute: ir.Compute, depth: int) -> None:
        self._names |= {leaf: self.value(operand) for leaf, operand in compute.operands.items()}
        stores: list[tuple[Any, Node]] = [*compute.results, *compute.writes]
        self._define([node for _, node in stores], depth)
        self.lines += [f"{'  ' * depth}{self.value(target)} = {self.value(node)}" for target, node in stores]

    def _findings(self, loop: ir.Loop) -> str:
        return f", {len(loop.invariants)} invariant" * bool(loop.invariants) + self._independence(loop)

    def _independence(self, loop: ir.Loop) -> str:
        if loop.fission is not None:
            return f", independent but for a fold of {len(loop.fission.places)} scalars"
        if loop.skew is not None:
            return f", skewed to start at {loop.skew.start}"
        if (found := loop.independence) is None:
            return ""
        parts = {
            "sums": found.sums,
            "recurrences": found.recurrences,
            "settled": found.settled,
            "scratch": found.scratch,
        }
        return ", independent" + "".join(f", {name} {self._values(x)}" for name, x in parts.items() if x)

    def _heading(self, statement: ir.Statement) -> str:
        match statement:
            case ir.Load(result, source):
                return f"{self.value(result)}: {result.describe()} = {self.value(source)}"
            case ir.Store(target, node):
                return f"{self.value(target)} = {self.value(node)}"
            case ir.Call():
                return f"{self._values(statement.results)} = call {statement.name}({self._values(ir.reads(statement))})"
            case ir.Access(action, root, _, keys, value):
                place = self._object(root) + "".join(f"[{self._object(key)}]" for key in keys)
                stored = "" if value is None else f", {self._object(value)}"
                return f"{self._values(ir.defines(statement))}{' = ' * bool(statement.results)}{action} {place}{stored}"
            case ir.Evaluate(call):
                return f"{self._values(ir.defines(statement))} = {self._object(call)}"
            case ir.Compress(result):
                return f"{self.value(result)} = compress({self._values(ir.reads(statement))})"
            case ir.Sort() | ir.Ufunc():
                return f"{statement.name} {self._values(ir.reads(statement))}"
            case ir.Draw(name, operands, before, after, target):
                return f"{self._values([target, *after])} = draw {name}({self._values([*operands, *before])})"
            case ir.Scope(label):
                return f"scope {self._name(label, 'label')}({self._values(label.parameters)})"
            case ir.Loop(label, arguments):
                counted = f" for {self.value(statement.counter)} < {statement.count}" if statement.counter else ""
                carried = f"{self._values(label.parameters)} = {self._values(arguments)}" * bool(arguments)
                return f"loop {self._name(label, 'label')}({carried}){counted}{self._findings(statement)}"
            case ir.Recursion(entry, arguments, _, label):
                given = f"{self._values(entry.parameters)} = {self._values(arguments)}" * bool(arguments)
                returned = f"{self._name(label, 'label')}({self._values(label.parameters)})"
                return f"recursion {self._name(entry, 'entry')}({given}) returning at {returned}"
            case ir.Recurse(entry, arguments, results):
                called = f"recurse {self._name(entry, 'entry')}({self._values(arguments)})"
                return f"{self._values(results)} = {called}" if results else called
            case ir.Jump(label, arguments):
                return f"jump {self._name(label, 'label')}({self._values(arguments)})"
            case ir.Checkpoint(taken) | ir.Leave(taken):
                return f"{type(statement).__name__.lower()} {self._name(taken, 'exit')}"
            case ir.Return(value):
                return f"return {self._object(value)}{'()' * statement.calls}"
            case ir.Allocate(inner) | ir.Release(inner) | ir.Save(inner) | ir.Check(inner) | ir.If(inner):
                return f"{type(statement).__name__.lower()} {self.value(inner)}"
        return type(statement).__name__.lower()
