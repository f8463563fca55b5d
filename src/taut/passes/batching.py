"""Makes one matrix product ahead of a loop that multiplies one matrix by each row or column of another.

The loop would read the whole matrix for every vector. It may take a part that shrinks or grows by a column at a time,
as for one triangle of a covariance: twice the arithmetic is still far quicker in one product.
"""

from collections.abc import Iterator

from taut import graph
from taut.functions import MATMUL
from taut.graph import Dim, Node, Size
from taut.graph.leaves import INPUT
from taut.graph.movement import TRANSPOSE
from taut.ir import program as ir
from taut.ir.facts import Facts, linear_in

_SHORTEST_SIDE = 32
# With only these, every iteration runs, and each of its views has been proved to lie within its array.
_UNCONDITIONAL = (ir.Checkpoint, ir.Poll, ir.Let, ir.Load, ir.Store, ir.Compute)


def batch_products(program: ir.Program) -> ir.Program:
    if ir.has_loops(program.body):
        _batch(program.body, None, program.facts, ir.new_buffers(program.body))
    return program


def _batch(block: ir.Block, exit: ir.Exit | None, facts: Facts, buffers: Iterator[ir.Buffer]) -> None:
    """`exit` is that of an earlier statement. A product takes it only for lack of memory."""
    for statement in list(block):
        if isinstance(statement, ir.Loop) and exit and _runs_to_its_end(statement, facts):
            ahead = _Products(statement, facts, buffers).take_out(exit)
            block[block.index(statement) : block.index(statement)] = ahead
        for inner in () if isinstance(statement, ir.Checkpoint) else ir.blocks_of(statement):
            _batch(inner, exit, facts, buffers)
        exit = statement.exit if isinstance(statement, (ir.Compute, ir.Allocate)) else exit


def _runs_to_its_end(loop: ir.Loop, facts: Facts) -> bool:
    *body, last = loop.body
    is_plain = all(isinstance(x, _UNCONDITIONAL) for x in body) and isinstance(last, ir.Jump)
    return is_plain and last.label is loop.label and loop.counter is not None and facts.is_early(loop.count)  # type: ignore[union-attr]


class _Products:
    def __init__(self, loop: ir.Loop, facts: Facts, buffers: Iterator[ir.Buffer]) -> None:
        assert loop.counter is not None
        self._loop, self._facts, self._buffers, self._counter = loop, facts, buffers, facts.symbol_of(loop.counter)
        self._changing = [*ir.buffers_defined([loop]), *(x.buffer for part in loop.body for x in ir.targets(part))]

    def take_out(self, exit: ir.Exit) -> ir.Block:
        """Give the products to put before the loop, and make the loop's statements read those."""
        ahead: ir.Block = []
        for position, compute in enumerate(self._loop.body):
            if not isinstance(compute, ir.Compute) or compute.alarm:
                continue
            operands, leaves = dict(compute.operands), {}
            for node in graph.topological(compute.roots):
                if node.op is MATMUL and (found := self._batched(node, compute, exit)):
                    leaves[node] = Node(INPUT, (), {"name": "a product"}, node.shape, node.dtype)
                    operands[leaves[node]] = found[1]
                    ahead.append(found[0])
            if leaves:
                roots = graph.interpret(compute.roots, graph.with_args, leaves)
                self._loop.body[position] = compute.with_graph(operands, roots)
        return ahead

    def _batched(self, node: Node, compute: ir.Compute, exit: ir.Exit) -> tuple[ir.Compute, ir.View] | None:
        """Give the statement for the whole product, and the view of it that one iteration needs."""
        left, right = (self._steady_view(arg, compute) for arg in node.args)
        if left is None or right is None or sorted(x.ndim for x in node.args) != [1, 2] or node.dtype.kind not in "fc":
            return None
        vector, matrix = (left, right) if len(left.shape) == 1 else (right, _transposed(left))
        lines = [self._line(dim) for dim in (vector.offset, matrix.offset, matrix.shape[1])]
        fixed = (*vector.shape, *vector.strides, *matrix.strides)
        if None in lines or not all(map(self._facts.is_early, fixed)):
            return None
        (step, start), (shift, corner), (growth, columns) = filter(None, lines)
        moves = shift == matrix.strides[1] and growth == -1
        if step == 0 or not (moves or (shift == 0 and growth in (-1, 0, 1))):
            return None
        rows, (inner,) = self._loop.count, vector.shape
        width = columns + rows - 1 if growth == 1 else columns
        if not all(self._facts.is_at_least(length, _SHORTEST_SIDE) for length in (rows, inner, width)):
            return None
        if not self._facts.is_at_least(2 * inner * (rows + width), rows * width):  # the memory that it may take
            return None
        factors = (
            vector._replace(offset=start, shape=(rows, inner), strides=(step, *vector.strides)),
            matrix._replace(offset=corner, shape=(inner, width)),
        )
        operands: dict[Node, ir.View | Node] = {self._leaf(view): view for view in factors}
        buffer = next(self._buffers)
        whole = buffer.layout = ir.View(buffer, 0, (rows, width), (width, 1), node.dtype)
        product = Node(MATMUL, tuple(operands), {}, self._leaf(whole).shape, node.dtype, node.origin)
        own = ir.View(buffer, Size.of(self._counter) * (width + int(moves)), matrix.shape[1:], (1,), node.dtype)
        return ir.Compute(operands, [(whole, product)], [], exit), own

    def _leaf(self, view: ir.View) -> Node:
        return Node(INPUT, (), {"name": "a factor"}, tuple(map(self._facts.shown, view.shape)), view.dtype)

    def _steady_view(self, node: Node, compute: ir.Compute) -> ir.View | None:
        """Give the memory that holds a node, if the loop does not change it."""
        is_turned = node.op is TRANSPOSE and node.attrs["axes"] == (1, 0)
        view = compute.operands.get(node.args[0] if is_turned else node)
        if not isinstance(view, ir.View) or any(view.buffer.may_overlap(buffer) for buffer in self._changing):
            return None
        return _transposed(view) if is_turned else view

    def _line(self, dim: Dim) -> tuple[Dim, Dim] | None:
        """Split a size into what each iteration adds and its first value, if both are early."""
        line = linear_in(dim, self._counter)
        return line if line and all(map(self._facts.is_early, line)) else None


def _transposed(view: ir.View) -> ir.View:
    return view._replace(shape=view.shape[::-1], strides=view.strides[::-1])
