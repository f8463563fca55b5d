"""Keeps a loop's sorts, medians and quantiles in native code, which calls NumPy's sorting routine itself.

A call by way of Python takes longer than sorting a hundred values, and would keep the loop on one thread.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from taut import graph
from taut.dtypes import BOOL
from taut.functions import sorting
from taut.functions.views import moveaxis
from taut.graph import Node
from taut.graph.leaves import INPUT
from taut.graph.movement import RESHAPE
from taut.graph.sizes import volume
from taut.ir import program as ir
from taut.ir.facts import TINY, Facts
from taut.planner.inlining import inlined, networks, ranks
from taut.planner.simplify import REQUIRE
from taut.runtime.native.objects import sorting_routine

_SORTS = (sorting.SORT, sorting.ARGSORT)


def sort_natively(program: ir.Program) -> ir.Program:
    if ir.has_loops(program.body):
        _rewrite(program.body, False, program.facts, ir.new_buffers(program.body))
    return program


def _rewrite(block: ir.Block, is_repeated: bool, facts: Facts, buffers: Iterator[ir.Buffer]) -> None:
    statements, block[:] = block[:], []
    for statement in statements:
        for inner in () if isinstance(statement, ir.Checkpoint) else ir.blocks_of(statement):
            _rewrite(inner, is_repeated or (isinstance(statement, ir.Loop) and inner is statement.body), facts, buffers)
        if is_repeated and isinstance(statement, ir.Compute) and statement.alarm is None:
            block += _Sorts(statement, facts, buffers).statements()
        else:
            block.append(statement)


def _suits(node: Node) -> bool:
    """The planner does better with many rows, which it sorts in the lanes of a vector or in one library call."""
    if node.op not in _RULES and node.op not in _SORTS:
        return False
    dtype, axes = node.args[0].dtype, node.attrs.get("axes") or (node.attrs.get("axis"),)
    rows = volume(length for axis, length in enumerate(node.args[0].shape) if axis not in axes)
    has_routine = dtype.kind in "iuf" and bool(sorting_routine(dtype, node.op is sorting.ARGSORT))
    return has_routine and type(rows) is int and 0 < rows <= TINY


def _ranking(x: Node, axes: Sequence[int], *given: Any) -> ranks.Ranking:
    is_fixed = all(type(length) is int for length in x.shape)
    return (is_fixed and ranks.by_network(x, axes, *given)) or ranks.by_sorting(x, axes, *given)


# A network and a sort may differ in the sign of a zero, which a quantile would show once its length had varied.
_RULES = ranks.rules(ranks.by_sorting) | {sorting.MEDIAN: ranks.rules(_ranking)[sorting.MEDIAN]}


class _Sorts:
    """Takes the sorts out of a Compute statement. Each gets its operand in new memory, and a statement of its own."""

    def __init__(self, compute: ir.Compute, facts: Facts, buffers: Iterator[ir.Buffer]) -> None:
        self._compute, self._facts, self._buffers = compute, facts, buffers
        self._operands = dict(compute.operands)
        self._ahead: ir.Block = []

    def statements(self) -> ir.Block:
        compute = self._compute
        if not any(map(_suits, graph.topological(compute.roots))):
            return [compute]
        roots = graph.interpret(compute.roots, self._visit)
        return [*self._ahead, compute.with_graph(self._operands, roots)]

    def _visit(self, node: Node, args: list[Node]) -> Node:
        node = graph.with_args(node, args)
        if not _suits(node):
            return node
        found = self._statistic(node) if node.op in _RULES else self._network(node)
        if found is not None:
            return graph.interpret([found], self._visit, {arg: arg for arg in args})[0]
        return node if node.op in _RULES or node.attrs["stable"] else self._sort(node)

    def _statistic(self, node: Node) -> Node | None:
        count, exit = self._facts.polynomial(volume(node.args[0].shape)), self._compute.exit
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
        rows = moveaxis(node.args[0], node.attrs["axis"], -1) if node.ndim > 1 else node.args[0]
        source = rows.args[0] if rows.op is RESHAPE else rows  # new memory can be read in either shape
        values = self._memory(source)
        results = [(values, source)]
        if node.op is sorting.ARGSORT:
            counts = graph.broadcast_to(graph.iota(rows.shape[-1]), rows.shape)
            results.append((self._memory(counts), counts))
        views = [self._dense(view.buffer, rows.shape, view.dtype) for view, _ in results]
        exit = self._compute.exit
        self._ahead.append(ir.Compute({}, results, [], exit).with_graph(self._operands, [x for _, x in results]))
        self._ahead.append(ir.Sort(views[0], views[1] if len(views) > 1 else None, node.location))
        leaf = Node(INPUT, (), {"name": "sorted values"}, rows.shape, node.dtype)
        self._operands[leaf] = views[-1]
        return moveaxis(leaf, -1, node.attrs["axis"]) if node.ndim > 1 else leaf

    def _memory(self, node: Node) -> ir.View:
        buffer = next(self._buffers)
        buffer.layout = self._dense(buffer, node.shape, node.dtype)
        return buffer.layout

    def _dense(self, buffer: ir.Buffer, shape: Any, dtype: Any) -> ir.View:
        lengths = tuple(map(self._facts.polynomial, shape))
        return ir.View(buffer, 0, lengths, tuple(volume(lengths[k + 1 :]) for k in range(len(lengths))), dtype)
