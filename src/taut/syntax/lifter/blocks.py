"""Blocks of statements, and the rules that fold branches back into `and`, `or` and conditional expressions."""

import ast
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from taut.syntax.lifter.instructions import Instruction


@dataclass(eq=False)
class Scope:
    """The body of a `for`, `with`, `try` or handler. It lists where control goes on leaving it."""

    exits: list[Instruction] = field(default_factory=list)
    # Where a handler raises the exception again.
    end: "Block | None" = None


class Edge(NamedTuple):
    target: Instruction
    keeps_test: bool = False


@dataclass(eq=False)
class Block:
    """Statements, and then a transfer of some `kind`: goto, branch, for, with, except, finally, reraise or end."""

    start: Instruction
    order: int
    stack: list[Any]
    scopes: tuple[Scope, ...]
    # If this starts a loop, the order of the loop's last instruction.
    loop_end: int | None = None
    statements: list[ast.stmt] = field(default_factory=list)
    kind: str = "goto"
    # The condition of a branch, or the statement that the other kinds open.
    head: Any = None
    edges: list[Edge] = field(default_factory=list)
    # The scope that each edge enters, if any.
    opened: tuple[Scope | None, ...] = (None, None)
    # What the first edge adds to the stack.
    pushed: list[Any] = field(default_factory=list)
    # Whether the block ends by leaving its innermost scope.
    has_left: bool = False
    # Where the branch's `and` or `or` starts. Python 3.11 compiles it differently from one on its operand's line.
    location: ast.AST | None = None
    # Whether `head` is an `and` or `or` that may still gain operands.
    is_growing: bool = False

    @property
    def is_constant_return(self) -> bool:
        """The compiler unwinds before it loads a returned constant, so this may belong to any scope that leads here."""
        match self.statements:
            case [ast.Return(value)]:
                return value is None or (is_literal(value) and not isinstance(value, ast.Set))
        return False


def is_literal(node: ast.expr) -> bool:
    if isinstance(node, ast.Tuple | ast.Set):
        return all(map(is_literal, node.elts))
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)


_OPPOSITES: dict[type, type] = {ast.Is: ast.IsNot, ast.In: ast.NotIn, ast.And: ast.Or}
_OPPOSITES |= {opposite: kind for kind, opposite in _OPPOSITES.items()}


def negated(test: ast.expr) -> ast.expr:
    """Returns the opposite of a condition. Only its truth is kept, not its value."""
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            return operand
        case ast.BoolOp(operator, values):
            return ast.BoolOp(_OPPOSITES[type(operator)](), [negated(value) for value in values])
        case ast.Compare(left, [operator], right) if type(operator) in _OPPOSITES:
            return ast.copy_location(ast.Compare(left, [_OPPOSITES[type(operator)]()], right), test)
    return ast.UnaryOp(ast.Not(), test)


class Graph:
    """The blocks by their first instructions, with the blocks that lead to each."""

    def __init__(self) -> None:
        self.blocks: dict[Instruction, Block] = {}
        self.sources: defaultdict[Instruction, list[Block]] = defaultdict(list)

    def connect(self, block: Block, edges: list[Edge]) -> None:
        for edge in block.edges:
            self.sources[edge.target].remove(block)
        block.edges = edges
        for edge in edges:
            self.sources[edge.target].append(block)

    def destination(self, start: Instruction) -> Block:
        """Returns the first block from `start` on that does something."""
        block = self.blocks[start]
        while block.kind == "goto" and not block.statements and block.loop_end is None:
            block = self.blocks[block.edges[0].target]
        return block

    def fold(self, blocks: Iterable[Block], *, is_complete: bool = False) -> None:
        """Folds each of these blocks that is only an operand into the branch before it, and so on upwards."""
        pending = list(blocks)
        while pending:
            block = pending.pop()
            if block.start in self.blocks and (sources := self.sources[block.start]):
                branch = sources[0]
                if self._fold_operand(branch, block, is_complete) or self._fold_alternatives(branch, is_complete):
                    pending += [self.blocks[edge.target] for edge in branch.edges if edge.target in self.blocks]
                    pending.append(branch)

    def _as_operand(self, branch: Block, edge: Edge) -> tuple[Block, ast.expr, list[Edge]] | None:
        """Views a block that only computes one more value for `branch` as that value and its true and false edges."""
        block = self.blocks.get(edge.target)
        if block is None or branch.kind != "branch" or not isinstance(branch.head, ast.expr) or edge.keeps_test:
            return None
        if block.statements or block.loop_end is not None or len(self.sources[block.start]) > 1:
            return None
        if block.kind == "branch" and block.stack == branch.stack:
            return block, block.head, block.edges
        if block.kind == "goto" and block.edges and block.stack and block.stack[:-1] == branch.stack:
            return block, block.stack[-1], [Edge(block.edges[0].target, True)] * 2
        return None

    def _fold_operand(self, branch: Block, block: Block, is_complete: bool) -> bool:
        """Where both tests can lead to one place, they are operands of an `and` or an `or`."""
        side = [edge.target for edge in branch.edges].index(block.start)
        if not (operand := self._as_operand(branch, branch.edges[side])):
            return False
        _, right, edges = operand
        shortcut = branch.edges[1 - side]
        for outcome in (1 - side,) if shortcut.keeps_test else (1 - side, side):
            if self._are_alike(shortcut, edges[outcome], is_complete):
                left = negated(branch.head) if outcome == side else branch.head
                operator = ast.And() if outcome else ast.Or()
                # In `(a or b) or c` a true `a` may be tested twice, so those brackets stay.
                lefts = _operands(left, operator) if branch.is_growing or not shortcut.keeps_test else [left]
                value = ast.BoolOp(operator, lefts + _operands(right, operator))
                if shortcut.keeps_test and branch.location:
                    ast.copy_location(value, branch.location)
                self._replace(branch, value, edges, block)
                return True
        return False

    def _fold_alternatives(self, branch: Block, is_complete: bool) -> bool:
        """Where both sides of a test compute a value for the same use, they are a conditional expression."""
        match [self._as_operand(branch, edge) for edge in branch.edges]:
            case [(first, body, edges), (second, orelse, others)]:
                for is_opposite in (False, True):
                    pairs = zip(edges, others[::-1] if is_opposite else others, strict=True)
                    if all(self._are_alike(*pair, is_complete) for pair in pairs):
                        test, orelse = branch.head, negated(orelse) if is_opposite else orelse
                        if second.start.offset < first.start.offset:
                            test, body, orelse = negated(test), orelse, body
                        self._replace(branch, ast.IfExp(test, body, orelse), edges, first, second)
                        return True
        return False

    def _are_alike(self, one: Edge, other: Edge, is_complete: bool) -> bool:
        """The compiler gives each way out of a function its own `return None`, and those count as one place."""
        if one == other or not is_complete:
            return one == other
        ends = self.destination(one.target), self.destination(other.target)
        return ends[0] is ends[1] or all(is_bare_return(end.statements[:1]) for end in ends)

    def _replace(self, branch: Block, value: ast.expr, edges: list[Edge], *folded: Block) -> None:
        for block in folded:
            self.connect(self.blocks.pop(block.start), [])
        branch.is_growing = not (edges[0].keeps_test and edges[0] == edges[1])
        if branch.is_growing:
            branch.head = value
            self.connect(branch, edges)
        else:
            branch.kind, branch.stack = "goto", [*branch.stack, value]
            self.connect(branch, [Edge(edges[0].target)])


def is_bare_return(statements: list[ast.stmt]) -> bool:
    return len(statements) == 1 and isinstance(statements[0], ast.Return) and statements[0].value is None


def _operands(value: ast.expr, operator: ast.boolop) -> list[ast.expr]:
    return value.values if isinstance(value, ast.BoolOp) and type(value.op) is type(operator) else [value]
