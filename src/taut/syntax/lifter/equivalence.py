"""Decides whether two code objects do the same thing, however their blocks are laid out or repeated.

The test is bisimulation: walking both graphs in step, through every branch and handler, never meets a difference.
"""

from collections.abc import Hashable
from types import CodeType

from taut.syntax.compiling import constant_key, interface_of
from taut.syntax.lifter.instructions import Instruction, decode, docstring_of

_CANNOT_RAISE = {"LOAD_CONST", "POP_TOP", "SWAP", "COPY", "RETURN_VALUE"}
# These always give a bool, so the compiler is free to test the opposite and exchange the branches.
_IS_NEGATED = {"is": False, "is not": True, "in": False, "not in": True}


def are_equivalent(first: CodeType, second: CodeType) -> bool:
    if interface_of(first) != interface_of(second) or docstring_of(first) != docstring_of(second):
        return False
    pending = [(decode(first)[0], decode(second)[0])]
    seen = set(pending)
    inner: dict[tuple[int, int], tuple[CodeType, CodeType]] = {}
    while pending:
        one, other = pending.pop()
        (action, successors), (other_action, other_successors) = _step(one), _step(other)
        if action != other_action:
            return False
        if isinstance(one.argument, CodeType):
            inner[id(one.argument), id(other.argument)] = one.argument, other.argument
        pairs = set(zip(successors, other_successors, strict=True)) - seen
        seen |= pairs
        pending += pairs
    return all(are_equivalent(*pair) for pair in inner.values())


def _step(instruction: Instruction) -> tuple[Hashable, list[Instruction]]:
    """Returns what the instruction does, and where it may go next."""
    name, argument, successors = instruction.name, instruction.argument, instruction.successors
    if name == "COMPARE_OP" and argument in _IS_NEGATED and instruction.next.name == "BRANCH":
        successors = instruction.next.successors[:: -1 if _IS_NEGATED[argument] else 1]
        name, argument = "BRANCH", "is" if argument.startswith("is") else "in"
    if instruction.handler is None or name in _CANNOT_RAISE:
        return (name, constant_key(argument)), successors
    return (name, constant_key(argument), instruction.unwinding), [*successors, instruction.handler]
