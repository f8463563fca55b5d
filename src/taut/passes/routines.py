"""Keeps a loop's small library calls in native code, which calls the library's compiled routine itself.

A call by way of Python takes longer than sorting a hundred values, and would keep the loop on one thread.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import BOOL, DType
from taut.functions import sorting
from taut.functions.views import moveaxis
from taut.graph import Dim, Node, Shape
from taut.graph.leaves import INPUT
from taut.graph.movement import RESHAPE
from taut.graph.sizes import dense_strides, volume
from taut.ir import program as ir
from taut.ir.facts import TINY, Facts
from taut.passes.ufuncs import Binding, binding_of
from taut.planner.inlining import inlined, networks, ranks
from taut.planner.simplify import REQUIRE
from taut.runtime.native.routines import sorting_routine, strided_loop

_LONG = 2 * ranks.LONG_ROW  # from here on a partition repays a call by way of Python
_SORTS = (sorting.SORT, sorting.ARGSORT)


def call_natively(program: ir.Program) -> ir.Program:
    if ir.has_loops(program.body):
        _rewrite(program.body, False, program.facts, ir.new_buffers(program.body))
    return program


def _rewrite(block: ir.Block, is_repeated: bool, facts: Facts, buffers: Iterator[ir.Buffer]) -> None:
    statements, block[:] = block[:], []
    for statement in statements:
        for inner in () if isinstance(statement, ir.Checkpoint) else ir.blocks_of(statement):
            repeats = isinstance(statement, (ir.Loop, ir.Recursion)) and inner is statement.body
            _rewrite(inner, is_repeated or repeats, facts, buffers)
        if is_repeated and isinstance(statement, ir.Compute) and statement.alarm is None:
            block += _Calls(statement, facts, buffers).statements()
        else:
            block.append(statement)


def _is_stable(node: Node) -> bool:
    return bool(node.attrs.get("stable"))


def _sorts_few_rows(node: Node) -> bool:
    """The planner does better with many rows, which it sorts in the lanes of a vector or in one library call."""
    if node.op not in _RULES and node.op not in _SORTS:
        return False
    dtype, axes = node.args[0].dtype, node.attrs.get("axes") or (node.attrs.get("axis"),)
    rows = volume(length for axis, length in enumerate(node.args[0].shape) if axis not in axes)
    has_routine = dtype.kind in "iuf" and bool(sorting_routine(dtype, node.op is sorting.ARGSORT, _is_stable(node)))
    return has_routine and type(rows) is int and 0 < rows <= TINY


def _ranking(x: Node, axes: Sequence[int], *given: Any) -> ranks.Ranking:
    is_fixed = all(type(length) is int for length in x.shape)
    return (is_fixed and ranks.by_network(x, axes, *given)) or ranks.by_sorting(x, axes, *given)


# A network and a sort may differ in the sign of a zero, which a quantile would show once its length had varied.
_RULES = ranks.rules(ranks.by_sorting) | {sorting.MEDIAN: ranks.rules(_ranking)[sorting.MEDIAN]}


class _Calls:
    """Takes the calls out of a Compute statement. Each gets its operands in new memory, and a statement of its own."""

    def __init__(self, compute: ir.Compute, facts: Facts, buffers: Iterator[ir.Buffer]) -> None:
        self._compute, self._facts, self._buffers = compute, facts, buffers
        self._operands = dict(compute.operands)
        self._ahead: ir.Block = []

    def statements(self) -> ir.Block:
        compute = self._compute
        if not any(_sorts_few_rows(node) or binding_of(node) for node in graph.topological(compute.roots)):
            return [compute]
        roots = graph.interpret(compute.roots, self._visit)
        return [*self._ahead, compute.with_graph(self._operands, roots)]

    def _visit(self, node: Node, args: list[Node]) -> Node:
        node = graph.with_args(node, args)
        if (binding := binding_of(node)) is not None:
            return self._ufunc(node, binding)
        if not _sorts_few_rows(node):
            return node
        found = self._statistic(node) if node.op in _RULES else self._network(node)
        if found is not None:
            return graph.interpret([found], self._visit, {arg: arg for arg in args})[0]
        return node if node.op in _RULES or (_is_stable(node) and self._compute.exit.raises) else self._sort(node)

    def _statistic(self, node: Node) -> Node | None:
        count, exit = self._facts.polynomial(volume(node.args[0].shape)), self._compute.exit
        if self._facts.is_early(count) and self._facts.is_at_least(count, _LONG):
            return None
        is_filled = self._facts.is_early(count) and self._facts.is_at_least(count, 1)
        if not (is_filled or not exit.raises) or (found := inlined(node, _RULES)) is None:
            return None
        if not is_filled:
            self._ahead.append(ir.Check(graph.astype(graph.size_node(count), BOOL), exit))
        return found

    def _network(self, node: Node) -> Node | None:
        is_tiny = all(type(length) is int and length <= TINY for length in node.shape)
        found = inlined(node, networks.RULES) if is_tiny else None
        return None if found is None or any(x.op is REQUIRE for x in graph.topological([found], node.args)) else found

    def _sort(self, node: Node) -> Node:
        rows = [moveaxis(node.args[0], node.attrs["axis"], -1) if node.ndim > 1 else node.args[0]]
        if node.op is sorting.ARGSORT:
            rows.append(graph.broadcast_to(graph.iota(rows[0].shape[-1]), rows[0].shape))
        values, *positions = self._stored(rows)
        exit = self._compute.exit if _is_stable(node) else None
        self._ahead.append(ir.Sort(values, positions[0] if positions else None, exit, node.location))
        leaf = self._leaf((positions or [values])[0].buffer, rows[0].shape, node)
        return moveaxis(leaf, -1, node.attrs["axis"]) if node.ndim > 1 else leaf

    def _ufunc(self, node: Node, binding: Binding) -> Node:
        ufunc, operands, shapes, is_checked = binding
        exit, dtypes = self._compute.exit, (*(x.dtype for x in operands), *[node.dtype] * len(shapes))
        if strided_loop(ufunc, dtypes) is None or (is_checked and exit.raises):
            return node
        sources, whole, targets = self._stored(operands), self._memory(node), []
        start: Dim = 0
        for shape in shapes:
            targets.append(self._dense(whole.buffer, shape, node.dtype)._replace(offset=start))
            start += volume(targets[-1].shape)
        may_raise = node.op.elementwise and getattr(np, ufunc.__name__, None) is not ufunc  # as some of SciPy's do
        self._ahead += [
            ir.Allocate(whole, exit),
            ir.Ufunc(ufunc, sources, targets, exit if may_raise else None, node.location),
        ]
        leaf = self._leaf(whole.buffer, node.shape, node)
        if is_checked:
            (has_nan,) = self._stored([graph.reduce("any", graph.apply("isnan", leaf))])
            self._ahead.append(ir.Load(flag := Node(INPUT, (), {"name": "has_nan"}, (), BOOL), has_nan))
            self._ahead.append(ir.Check(graph.apply("logical_not", flag), exit))
        return leaf

    def _stored(self, nodes: list[Node]) -> list[ir.View]:
        """Compute nodes into new memory. That can be read in any shape, so a last reshape is left out."""
        sources = [x.args[0] if x.op is RESHAPE else x for x in nodes]
        results = [(self._memory(source), source) for source in sources]
        self._ahead.append(ir.Compute({}, results, [], self._compute.exit).with_graph(self._operands, sources))
        return [self._dense(view.buffer, x.shape, x.dtype) for (view, _), x in zip(results, nodes, strict=True)]

    def _leaf(self, buffer: ir.Buffer, shape: Shape, call: Node) -> Node:
        leaf = Node(INPUT, (), {"name": f"the result of {call.op.name}"}, shape, call.dtype)
        self._operands[leaf] = self._dense(buffer, shape, call.dtype)
        return leaf

    def _memory(self, node: Node) -> ir.View:
        buffer = next(self._buffers)
        buffer.layout = self._dense(buffer, node.shape, node.dtype)
        return buffer.layout

    def _dense(self, buffer: ir.Buffer, shape: Shape, dtype: DType) -> ir.View:
        lengths = tuple(map(self._facts.polynomial, shape))
        return ir.View(buffer, 0, lengths, dense_strides(lengths), dtype)
