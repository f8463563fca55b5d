"""The rules that every program obeys, whichever pass made it."""

from typing import Any

from taut.dtypes import BOOL
from taut.graph import Node
from taut.ir import program as ir
from taut.ir.variables import variables_of


class InvalidProgram(AssertionError):
    pass


def verify(program: ir.Program) -> None:
    """Raise unless each use follows its definition on every path, each jump fits its label, and each block ends."""
    given = {x for input in program.inputs if input.value is not None for x in variables_of(input.value)}
    if _Verifier().block(program.body, given) is not None:
        raise InvalidProgram("the program does not end with a return")


class _Verifier:
    def __init__(self) -> None:
        self._arrivals: dict[ir.Label, list[set[Any]]] = {}

    def block(self, block: ir.Block, known: set[Any]) -> set[Any] | None:
        """Give what is defined after the block, or None if control never gets there."""
        current: set[Any] | None = set(known)
        for statement in block:
            if current is None:
                raise InvalidProgram(f"a {type(statement).__name__} cannot be reached")
            used = variables_of(*ir.reads(statement))
            for thing in (*used, *filter(None, [ir.exit_of(statement)])):
                if thing not in current and getattr(thing, "array", None) is None:
                    raise InvalidProgram(f"a {type(statement).__name__} uses {thing} before it is defined")
            current = self._after(statement, current)
        return current

    def _after(self, statement: ir.Statement, known: set[Any]) -> set[Any] | None:
        match statement:
            case ir.Check(condition) | ir.If(condition) if (condition.shape, condition.dtype) != ((), BOOL):
                raise InvalidProgram(f"a condition is {condition.describe()}")
            case ir.Store(target, node) if (node.shape, node.dtype) != ((), target.dtype):
                raise InvalidProgram(f"{node.describe()} is stored as {target.dtype}")
            case ir.If(_, then):
                return _common([self.block(then, known), known])
            case ir.Scope(label) | ir.Loop(label):
                return self._labelled(statement, label, known)
            case ir.Recursion(entry, arguments, body, label):
                _match(entry, arguments)
                self._labelled(ir.Scope(label, body), label, known | {entry, *entry.parameters})
                return known | set(label.parameters)
            case ir.Recurse(entry, arguments):
                if entry not in known:
                    raise InvalidProgram("a call is outside its subroutine")
                _match(entry, arguments)
            case ir.Jump(label, arguments):
                if label not in self._arrivals:
                    raise InvalidProgram("a jump is outside its label's statement")
                _match(label, arguments)
                self._arrivals[label].append(known)
                return None
            case ir.Checkpoint(taken):
                if taken.is_used and self.block(taken.body, known | {taken}) is not None:
                    raise InvalidProgram("an exit does not end with a return")
                known.add(taken)
            case ir.Release(buffer):
                known.discard(buffer)
            case ir.Leave() | ir.Return():
                return None
            case ir.Call():
                known.update(x for view in statement.results for x in variables_of(view))
        known.update(ir.defines(statement))
        return known

    def _labelled(self, statement: ir.Scope | ir.Loop, label: ir.Label, known: set[Any]) -> set[Any] | None:
        self._arrivals[label] = []
        inside = known | set(ir.defines(statement)) if isinstance(statement, ir.Loop) else known
        if any(inner and self.block(inner, inside) is not None for inner in ir.blocks_of(statement)):
            raise InvalidProgram("the body of a scope or a loop does not end with a jump")
        arrivals = self._arrivals.pop(label)
        if isinstance(statement, ir.Loop):
            _match(label, statement.arguments)
            return None
        after = _common(list(arrivals))
        return None if after is None else after | set(label.parameters)


def _common(ends: list[set[Any] | None]) -> set[Any] | None:
    reached = [end for end in ends if end is not None]
    return set.intersection(*reached) if reached else None


def _match(label: ir.Label, arguments: list[Node | ir.View]) -> None:
    for parameter, argument in zip(label.parameters, arguments, strict=True):
        if isinstance(parameter, ir.Buffer) != isinstance(argument, ir.View) or (
            isinstance(parameter, Node) and parameter.dtype != argument.dtype
        ):
            raise InvalidProgram(f"a jump gives {argument} for {parameter}")
