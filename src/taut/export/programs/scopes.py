"""The values of a program's variables and buffers inside one body, and the statements that change them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from taut import graph
from taut.dtypes import BOOL, FLOAT32, INT64, DType
from taut.export import control, portable
from taut.export.portable import reshaped, stretched
from taut.export.programs import views
from taut.export.programs.liveness import Key, Liveness, Plane, planes_of
from taut.graph import Dim, Node, Shape, Size, apply, astype, constant
from taut.graph.elementwise import CAST
from taut.graph.leaves import CONSTANT, DATA, INPUT, SIZE
from taut.graph.sizes import Symbol, resolve, symbols_of, volume
from taut.ir import program as ir
from taut.ir.facts import LARGEST, Facts
from taut.ir.scalars import overflows

# The variable that says whether every check has held so far.
SOUND = graph.input_node("sound", (), BOOL)


class Scope:
    """What it reads from the scope around it becomes a parameter of its body."""

    def __init__(self, facts: Facts, live: Liveness, outer: Scope | None = None) -> None:
        self.facts, self.live, self.outer = facts, live, outer
        self.depth: int = outer.depth + 1 if outer else 0
        self.values: dict[Key, Node] = {}  # also of the scalars that have been computed here
        self.captured: dict[Node, Node] = {}
        self._sources: dict[Node, Node] = {}
        self._symbols: dict[str, Size] = {}
        self._numbers: Iterator[int] = outer._numbers if outer else itertools.count()

    def inner(self) -> Scope:
        return Scope(self.facts, self.live, self)

    def capture(self, value: Node) -> Node:
        if value.op in (CONSTANT, DATA):
            return value
        if value not in self.captured:
            self.captured[value] = control.parameter(value.shape, value.dtype)
            self._sources[self.captured[value]] = value
        return self.captured[value]

    def outside(self, value: Node) -> Node | None:
        """The same value in the scope around this one, if it has it."""
        return value if value.op in (CONSTANT, DATA) else self._sources.get(value)

    def __contains__(self, key: object) -> bool:
        """A cast is made again in each scope, where it may cancel with the next."""
        is_shared = self.outer is not None and getattr(key, "op", None) is not CAST
        return key in self.values or (is_shared and key in self.outer)  # type: ignore[operator]

    def __getitem__(self, key: Key) -> Node:
        if key not in self.values:
            assert self.outer is not None, "a value is read before it is defined"
            self.values[key] = self.capture(self.outer[key])
        return self.values[key]

    def like(self, key: Key) -> Node:
        """A new parameter that can take any of a key's values."""
        return control.parameter(self.live.stored(key) if isinstance(key, Plane) else (), key.dtype)

    def filler(self, key: Key) -> Node:
        """A value for a path on which nothing will read it."""
        shape = tuple(dim if isinstance(dim, int) else 1 for dim in self.like(key).shape)
        return self[key] if key in self else _zeros(shape, key.dtype)

    def length(self, dim: Dim) -> Dim:
        """The program's symbols hold in all of its scopes, and the graph's each in one."""
        for symbol in symbols_of(dim):
            if symbol not in self._symbols:
                own = Symbol(f"length#{next(self._numbers)}")
                own.node, own.require_equal = self.scalar(symbol.node), lambda *_: None
                is_short = symbol in self.live.lengths or self.facts.magnitude(Size.of(symbol)) <= portable.FAR
                own.high = portable.FAR if is_short else LARGEST
                self._symbols[symbol] = Size.of(own)
        return resolve(dim, self._symbols)

    def _renamed(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple.__new__(type(value), map(self._renamed, value))
        return self.length(value) if isinstance(value, Size) else value

    def _copied(self, node: Node, args: list[Node]) -> Node:
        if not node.args and not any(control.lengths_in(node)):
            return node
        attrs = {name: self._renamed(value) for name, value in node.attrs.items()}
        return Node(node.op, tuple(args), attrs, self._renamed(node.shape), node.dtype, node.origin, node.weak)

    def scalar(self, root: Node) -> Node:
        for node in graph.topological([root], self):
            if node not in self:
                assert node.op is not INPUT, "a variable is read before it is defined"
                self.values[node] = _for_models(self._copied(node, [self[x] for x in node.args]))
        return self[root]

    def _tensor(self, plane: Plane) -> Node:
        return portable.relabelled(self[plane], self._renamed(self.live.stored(plane)))

    def read(self, view: ir.View) -> Node:
        plane = Plane(view.buffer, view.dtype)
        if 0 in (*view.shape, *self.live.stored(plane)):
            return _zeros(self._renamed(view.shape), view.dtype)
        return views.read(self.facts, self._tensor(plane), self.live.stored(plane), self.live.dense(view), self.length)

    def _write(self, view: ir.View, value: Node) -> None:
        stored = self.live.stored(plane := Plane(view.buffer, view.dtype))
        if 0 not in (*view.shape, *stored):
            value = portable.relabelled(value, self._renamed(view.shape))
            x = self._tensor(plane)
            self.values[plane] = views.written(self.facts, x, stored, self.live.dense(view), value, self.length)

    def define(self, buffer: ir.Buffer, value: Node) -> None:
        self.values[Plane(buffer, value.dtype)] = self._laid_out(buffer, value)

    def _laid_out(self, buffer: ir.Buffer, value: Node) -> Node:
        return views.permuted(value, views.memory_order(self.live.layouts[buffer]))

    def argument(self, key: Key, given: Node | ir.View) -> Node:
        """What a jump passes for a label's parameter."""
        if isinstance(given, Node):
            return self.scalar(given)
        assert isinstance(key, Plane)
        if given.buffer.array is not None:  # an empty result, or an option that this path does not take
            lengths = zip(self.live.layouts[key.buffer].shape, given.shape, strict=True)
            shape = tuple(n if isinstance(n, int) else self.length(own) for n, own in lengths)
            return self._laid_out(key.buffer, _zeros(shape, key.dtype))
        layout, view = self.live.layouts[key.buffer], self.live.dense(given)
        is_whole = view == self.live.layouts.get(view.buffer) and views.memory_order(view) == views.memory_order(layout)
        if is_whole or key.dtype != view.dtype:
            return self[Plane(view.buffer, key.dtype)]
        return self._laid_out(key.buffer, self.read(given))

    def execute(self, statement: ir.Statement) -> None:
        """One that does not jump."""
        match statement:
            case ir.Let(node):
                self.scalar(node)
            case ir.Load(result, source):
                self.values[result] = self.read(source)
            case ir.Store(target, node):
                self._write(target, self.scalar(node))
            case ir.Check(condition):
                self.values[SOUND] = apply("logical_and", self[SOUND], self.scalar(condition))
            case ir.Allocate():
                self._allocate(statement)
            case ir.Compute():
                self._compute(statement)
            case ir.Compress():
                self._compress(statement)
            case _:
                assert isinstance(statement, (ir.Checkpoint, ir.Poll)), f"{statement} has no meaning in a model"

    def _allocate(self, statement: ir.Allocate) -> None:
        for plane in planes_of(statement.view.buffer, self.live.after[statement]):
            shape = self._renamed(self.live.stored(plane))
            if statement.contents is None:
                self.values[plane] = _zeros(shape, plane.dtype)
            else:
                old = self._tensor(Plane(statement.contents.buffer, plane.dtype))
                self.values[plane] = graph.concatenate([old, _zeros((shape[0] - old.shape[0],), plane.dtype)])

    def _compute(self, statement: ir.Compute) -> None:
        operands = {}
        for leaf, source in statement.operands.items():
            value = self.scalar(source) if isinstance(source, Node) else leaf if leaf.op is DATA else self.read(source)
            operands[leaf] = graph.weaken(value) if leaf.weak else value
        roots = statement.roots
        values = [CAST(x, dtype=x.dtype) if x.weak else x for x in graph.interpret(roots, self._copied, operands)]
        for (view, _), value in zip(statement.results, values, strict=False):
            self.define(view.buffer, value)
        for (target, _), value in zip(statement.writes, values[len(statement.results) :], strict=True):
            self._write(statement.operands[target], value)  # type: ignore[arg-type]

    def _compress(self, statement: ir.Compress) -> None:
        mask = self.read(statement.mask)
        flat = reshaped(mask, (volume(mask.shape),))
        found = portable.nonzero(flat)
        self.values[statement.count] = astype(graph.index(portable.shape_of(found), 0), INT64)
        count = self.length(statement.result.shape[0])
        value = reshaped(portable.relabelled(found, (count, 1)), (count,))
        if statement.source is not None:
            source = self.read(statement.source)
            value = portable.gathered(reshaped(source, (*flat.shape, *source.shape[mask.ndim :])), value, 0)
        self.define(statement.result.buffer, value)


def _for_models(node: Node) -> Node:
    """A program's scalar as a graph's. Overflow is found without float64, which a target may lack."""
    if node.op is overflows("mul"):
        return apply("greater", apply("absolute", apply("multiply", *(astype(x, FLOAT32) for x in node.args))), 9.2e18)
    if node.op in (overflows("add"), overflows("sub")):
        (x, y), adds = node.args, node.op is overflows("add")
        turned = apply("less", apply("add", x, y), x) if adds else apply("less", x, apply("subtract", x, y))
        return apply("not_equal", turned, apply("less", y, 0))
    return CAST(node, dtype=INT64) if node.op is SIZE else node


def _zeros(shape: Shape, dtype: DType) -> Node:
    return stretched(constant(dtype.type(0)), shape)
