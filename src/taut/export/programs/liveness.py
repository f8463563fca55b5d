"""What each place in a program still needs, which is what a branch or a loop has to pass on."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from taut.dtypes import DType
from taut.export.control import lengths_in
from taut.export.programs.reading import Reading
from taut.export.programs.views import memory_order
from taut.graph import Dim, Node, Shape, topological
from taut.graph.leaves import INPUT
from taut.graph.sizes import resolve, symbols_of
from taut.ir import program as ir


class Plane(NamedTuple):
    """A buffer's elements as one dtype. Only a list's bytes have several, for columns that never overlap."""

    buffer: ir.Buffer
    dtype: DType


Key: TypeAlias = Node | Plane
Keys: TypeAlias = dict[Key, None]  # a set that keeps its order, so that a model is the same at each export


class Liveness:
    def __init__(self, program: Reading) -> None:
        self._program = program
        layouts = (*program.layouts.values(), *ir.allocated(program.body), *_selections(program.body))
        self.layouts = {layout.buffer: self.dense(layout) for layout in layouts}
        self.lengths = {str(dim) for layout in self.layouts.values() for dim in layout.shape}
        self._variables: dict[Node, Keys] = {}
        self.at: dict[ir.Label, Keys] = {}
        self.after: dict[ir.Statement, Keys] = {}
        outputs = [Plane(x, self.layouts[x].dtype) if isinstance(x, ir.Buffer) else x for x in program.label.parameters]
        self.at[program.label] = dict.fromkeys(x for key in outputs for x in self._with_lengths(key))
        self._before(program.body, {})

    def dense(self, view: ir.View) -> ir.View:
        """A view in terms of the memory that the model has."""
        offset, *steps = (resolve(dim, self._program.strides) for dim in (view.offset, *view.strides))
        return view._replace(offset=offset, strides=tuple(steps))

    def stored(self, plane: Plane) -> Shape:
        """The shape of the tensor that holds a plane."""
        layout = self.layouts[plane.buffer]
        if plane.dtype != layout.dtype:
            return (layout.shape[0] // plane.dtype.itemsize,)
        return tuple(layout.shape[axis] for axis in memory_order(layout))

    def _of_lengths(self, dims: Iterable[Dim]) -> Keys:
        return {key: None for symbol in symbols_of(*dims) for key in self._of_scalar(symbol.node)}

    def _of_scalar(self, root: Node) -> Keys:
        for node in topological([root], self._variables):
            if node not in self._variables:
                found = {key: None for x in node.args for key in self._variables[x]}
                self._variables[node] = {node: None} if node.op is INPUT else found | self._of_lengths(lengths_in(node))
        return self._variables[root]

    def _with_lengths(self, key: Key) -> Keys:
        return {key: None} | (self._of_lengths(self.stored(key)) if isinstance(key, Plane) else {})

    def _used(self, value: Node | ir.View, dtype: DType | None = None) -> Keys:
        if isinstance(value, Node):
            return self._of_scalar(value)
        view = self.dense(value)
        if view.buffer.array is not None:
            return self._of_lengths(view.shape)
        plane = Plane(view.buffer, view.dtype if dtype is None else dtype)
        return self._with_lengths(plane) | self._of_lengths((view.offset, *view.shape, *view.strides))

    def passed(self, label: ir.Label, arguments: list[Node | ir.View]) -> dict[Key, Node | ir.View]:
        """The argument for each of a label's parameters that is needed."""
        given = dict(zip(label.parameters, arguments, strict=True))
        owners = {key: key.buffer if isinstance(key, Plane) else key for key in self.at[label]}
        return {key: given[owner] for key, owner in owners.items() if owner in given}

    def _jumping(self, label: ir.Label, arguments: list[Node | ir.View]) -> Keys:
        passed = self.passed(label, arguments)
        live = {key: None for key in self.at[label] if key not in passed}
        for key, argument in passed.items():
            live |= self._used(argument, key.dtype)
        return live

    def _before(self, block: ir.Block, live: Keys) -> Keys:
        for statement in reversed(block):
            self.after[statement] = live
            live = self._through(statement, live)
        return live

    def _through(self, statement: ir.Statement, live: Keys) -> Keys:
        match statement:
            case ir.Jump(label, arguments):
                return self._jumping(label, arguments)
            case ir.If(condition, then):
                return self._before(then, live) | live | self._used(condition)
            case ir.Scope(label, body):
                self.at[label] = live
                return self._before(body, {})
            case ir.Loop():
                return self._around(statement)
            case ir.Leave():
                return {}
        used = {key: None for value in ir.reads(statement) for key in self._used(value)}
        if isinstance(statement, ir.Compute):
            nodes = topological(statement.roots)
            used |= self._of_lengths(dim for node in nodes for dim in lengths_in(node))
        if isinstance(statement, ir.Allocate):
            used = self._of_lengths(statement.view.shape)
            for key in planes_of(statement.view.buffer, live) if statement.contents else ():
                used |= self._used(statement.contents, key.dtype)  # type: ignore[arg-type]
        defined = set(ir.defines(statement))
        return {x: None for x in live if (x.buffer if isinstance(x, Plane) else x) not in defined} | used

    def _around(self, loop: ir.Loop) -> Keys:
        live = self._before(loop.done, {}) | self._of_lengths([loop.count]) | self.at.get(loop.label, {})
        while True:
            self.at[loop.label] = live
            live = live | {key: None for key in self._before(loop.body, {}) if key is not loop.counter}
            if len(live) == len(self.at[loop.label]):
                return self._jumping(loop.label, loop.arguments)


def planes_of(buffer: ir.Buffer, keys: Keys) -> list[Plane]:
    return [key for key in keys if isinstance(key, Plane) and key.buffer is buffer]


def writes(statement: ir.Statement) -> list[ir.View]:
    if isinstance(statement, ir.Compute):
        return [statement.operands[target] for target, _ in statement.writes]  # type: ignore[misc]
    return [statement.target] if isinstance(statement, ir.Store) else []


def _selections(block: ir.Block) -> list[ir.View]:
    return [statement.result for statement in ir.walk(block) if isinstance(statement, ir.Compress)]
