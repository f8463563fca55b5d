"""Arranges a graph of blocks as nested statements.

Each compound statement has a follower: the block at which its parts meet again. Once that is known, each part is
arranged on its own until it reaches the follower, the start or the follower of the innermost loop, or an end.
"""

import ast
import copy
import math
from typing import NamedTuple

from taut.syntax.lifter.blocks import Block, Graph, Scope, negated
from taut.syntax.lifter.instructions import Instruction, UnsupportedError

_Arranged = tuple[list[ast.stmt], Block | None]


class _Context(NamedTuple):
    """Where falling off the end, `continue` and `break` lead."""

    follower: Block | None = None
    loop: Block | None = None
    after_loop: Block | None = None

    def until(self, follower: Block | None) -> "_Context":
        return self._replace(follower=follower)

    def jumps_to(self, block: Block) -> bool:
        return block is not self.follower and block in self

    def rank(self, block: Block) -> float:
        return math.inf if block in self else block.order


def structure(graph: Graph, entry: Instruction) -> list[ast.stmt]:
    return _Structurer(graph).sequence(graph.destination(entry), _Context())


class _Structurer:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._placed: set[Block] = set()

    def _successors(self, block: Block) -> list[Block]:
        return [self._graph.destination(edge.target) for edge in block.edges]

    def sequence(self, block: Block | None, context: _Context) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        while block is not None and block is not context.follower:
            if block is context.loop or block is context.after_loop:
                return [*statements, ast.Continue() if block is context.loop else ast.Break()]
            if block.is_constant_return:
                is_implied = context.follower and _returned(context.follower) == _returned(block)
                return statements if is_implied else statements + copy.deepcopy(block.statements)
            is_while = block.loop_end is not None and block.kind != "for"
            more, block = self._while(block, context) if is_while else self._block(block, context)
            statements += more
        return statements

    def _body(self, block: Block | None, context: _Context) -> list[ast.stmt]:
        return self.sequence(block, context) or [ast.Pass()]

    def _block(self, block: Block, context: _Context) -> _Arranged:
        if block in self._placed:
            raise UnsupportedError("a jump that no statement makes")
        self._placed.add(block)
        if block.kind in ("goto", "end", "reraise"):
            return block.statements, next(iter(self._successors(block)), None)
        statement, follower = getattr(self, f"_{block.kind}")(block, context, *self._successors(block))
        return [*block.statements, statement], follower

    def _advance(self, block: Block, context: _Context, *fronts: set[Block]) -> None:
        """Replaces the block with its successors in each front that holds it. Jumps back to inner loops are dropped."""
        for front in fronts:
            if block in front:
                front.remove(block)
                front.update(item for item in self._successors(block) if context.rank(item) > block.order)

    def _branch(self, block: Block, context: _Context, true: Block, false: Block) -> tuple[ast.stmt, Block | None]:
        """The sides are explored in source order until they meet or one of them ends. The other then follows."""
        fronts = {true}, {false}
        while True:
            for front in fronts:
                front -= {item for item in front if context.jumps_to(item)}
            if not all(fronts):
                break
            first = min(fronts[0] | fronts[1], key=context.rank)
            if first in fronts[0] and first in fronts[1]:
                inner = context.until(first)
                if true is first or (false is not first and false.order < true.order):
                    return _if(negated(block.head), self._body(false, inner), self.sequence(true, inner)), first
                return _if(block.head, self._body(true, inner), self.sequence(false, inner)), first
            self._advance(first, context, *fronts)
        if fronts[0]:
            return _if(negated(block.head), self._body(false, context.until(None)), []), true
        return _if(block.head, self._body(true, context.until(None)), []), false

    def _while(self, block: Block, context: _Context) -> _Arranged:
        test, body, orelse = None, None, None
        if block.kind == "branch" and not block.statements:
            true, false = self._successors(block)
            if self._is_past(false, block, context):
                test, body, orelse = block.head, true, false
            elif self._is_past(true, block, context):
                test, body, orelse = negated(block.head), false, true
        follower = self._after_while(block, context, orelse)
        inner = _Context(block, block, follower)
        statements, body = ([], body) if test else self._block(block, inner)
        statements = [*statements, *self.sequence(body, inner)] or [ast.Pass()]
        loop = ast.While(test or ast.Constant(True), statements, self.sequence(orelse, context.until(follower)))
        return [loop], follower

    def _is_past(self, block: Block, loop: Block, context: _Context) -> bool:
        assert loop.loop_end is not None
        return block in context or (block.order > loop.loop_end and len(block.scopes) <= len(loop.scopes))

    def _after_while(self, loop: Block, context: _Context, orelse: Block | None) -> Block | None:
        """Returns the first block past the loop that every `break` leads to, and the `else` too if it falls through."""
        broken, ended = set(self._successors(loop)) - {loop, orelse}, {orelse} if orelse else set()
        while broken:
            ended -= {item for item in ended if context.jumps_to(item)}
            first = min(broken | ended, key=context.rank)
            if first in context:
                return min(broken, key=lambda item: item.is_constant_return)
            is_alone = broken == {first} and not ended
            if self._is_past(first, loop, context) and (is_alone or first in broken & ended):
                return first
            self._advance(first, context, broken, ended)
        return orelse

    def _exits(self, scope: Scope | None) -> list[Block]:
        assert scope
        return [self._graph.destination(target) for target in scope.exits]

    def _fall_through(self, exits: list[Block], context: _Context) -> Block | None:
        """Returns the exit that no `break`, `continue` or `return` can take. There is at most one."""
        jumps = (context.loop, context.after_loop)
        return next((block for block in exits if not block.is_constant_return and block not in jumps), None)

    def _for(self, block: Block, context: _Context, body: Block, orelse: Block) -> tuple[ast.stmt, Block]:
        follower = self._fall_through(self._exits(block.opened[0]), _Context()) or orelse
        block.head.body = self._body(body, _Context(block, block, follower))
        block.head.orelse = self.sequence(orelse, context.until(follower))
        return block.head, follower

    def _with(self, block: Block, context: _Context, body: Block, follower: Block) -> tuple[ast.stmt, Block]:
        block.head.body = self._body(body, context.until(follower))
        return block.head, follower

    def _end_of_try(self, block: Block, context: _Context, preferred: Block | None) -> Block | None:
        exits = self._exits(block.opened[0])
        last = max(exits, key=lambda item: (item is preferred, item.order), default=None)
        return self._fall_through(exits, context) or last

    def _finally(self, block: Block, context: _Context, body: Block, handler: Block) -> tuple[ast.stmt, Block | None]:
        assert block.opened[1]
        follower = self._end_of_try(block, context, context.follower)
        statements = self._body(body, context.until(follower))
        final = self._body(handler, _Context(block.opened[1].end))
        match statements:
            case [ast.Try(finalbody=[]) as inner]:
                inner.finalbody = final
                return inner, follower
        return ast.Try(statements, [], [], final), follower

    def _except(self, block: Block, context: _Context, body: Block, handler: Block) -> tuple[ast.stmt, Block | None]:
        follower = self._fall_through(self._exits(block.opened[1]), context)
        orelse = self._end_of_try(block, context, follower or context.follower)
        inner = context.until(follower or orelse)
        clauses = []
        while isinstance(handler.head, ast.ExceptHandler) and not handler.statements:
            clauses.append(handler.head)
            matched, handler = self._successors(handler)
            clauses[-1].body = self._body(matched, inner)
        if handler.kind != "reraise":
            clauses.append(ast.ExceptHandler(None, None, self._body(handler, inner)))
        statement = ast.Try(self._body(body, context.until(orelse)), clauses, self.sequence(orelse, inner), [])
        return statement, inner.follower


def _returned(block: Block) -> str | None:
    return ast.dump(block.statements[0]) if block.is_constant_return else None


def _first_line(node: ast.AST) -> int:
    return min((vars(part)["lineno"] for part in ast.walk(node) if "lineno" in vars(part)), default=0)


def _if(test: ast.expr, body: list[ast.stmt], orelse: list[ast.stmt]) -> ast.stmt:
    match test, body, orelse:
        case ast.BoolOp(ast.And(), values), _, [] if _first_line(values[0]) < _first_line(values[-1]):
            # Nested tests were folded like an `and`. Apart again, each reports its errors at its own line.
            count = [_first_line(value) for value in values].index(_first_line(values[-1]))
            return _if(_conjunction(values[:count]), [_if(_conjunction(values[count:]), body, [])], [])
        case _, [ast.Assert(ast.Constant(False)) as assertion], []:
            assertion.test = negated(test)
            return assertion
    return ast.If(test, body, orelse)


def _conjunction(values: list[ast.expr]) -> ast.expr:
    return ast.BoolOp(ast.And(), values) if values[1:] else values[0]
