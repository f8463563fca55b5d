"""Replaces each fixed sequence that the compiler emits for one piece of syntax with one instruction."""

from collections.abc import Hashable

from taut.syntax.compiling import constant_key
from taut.syntax.lifter.instructions import Instruction, bypass_idle, postorder

COMPREHENSION_BUILDERS = ("BUILD_LIST", "BUILD_SET", "BUILD_MAP")


def matching(instruction: Instruction, *names: str) -> Instruction | None:
    """Returns the last instruction of the run that starts here, if the run has these names."""
    for name in names[:-1]:
        if instruction.name != name:
            return None
        instruction = instruction.next
    return instruction if instruction.name == names[-1] else None


def replace_idioms(instructions: list[Instruction]) -> None:
    for instruction in reversed(instructions):
        if instruction.name in ("SWAP", "COPY", "BEFORE_WITH", "POP_EXCEPT", *COMPREHENSION_BUILDERS):
            _replace(instruction)
    bypass_idle(instructions)


def _replace(first: Instruction) -> None:
    if last := matching(first, "COPY", "BRANCH"):
        # An `and` or an `or`. The argument is the outcome on which the tested value stays on the stack.
        true, false = last.successors
        kept = false.name == "POP_TOP"
        first.position = last.position
        first.become("BRANCH", kept, *((true, false.next) if kept else (true.next, false)))
    elif last := matching(first, "SWAP", "COPY", "COMPARE_OP", "BRANCH"):
        # A link of `a < b < c`. Where a false link leads follows from the rest.
        first.become("CHAIN_COMPARE", first.next.next.argument, last.next)
    elif last := matching(first, "COPY", "LOAD_COMMON_CONSTANT", "COMPARE_OP", "BRANCH"):
        # Python 3.14 inlines `any`, `all` and `tuple`, and keeps the plain call in case the name is rebound.
        first.become("NOP", None, last.successors[1])
    elif last := matching(first, "POP_EXCEPT", "LOAD_CONST", "STORE_FAST", "DELETE_FAST") or matching(
        first, "POP_EXCEPT", "LOAD_CONST", "STORE_DEREF", "DELETE_DEREF"
    ):
        first.successors = last.successors
    elif last := matching(first, "BEFORE_WITH") or matching(
        first, "COPY", "LOAD_SPECIAL", "SWAP", "SWAP", "LOAD_SPECIAL", "CALL"
    ):
        first.become("ENTER_WITH", None, last.next, _after_suppression(last.next, 2 if last is first else 3))
    elif first.name in COMPREHENSION_BUILDERS and (
        last := matching(first.next, "SWAP", "FOR_ITER") or matching(first.next, "SWAP", "GET_ITER", "FOR_ITER")
    ):
        # The loop of an inlined comprehension becomes a graph of its own.
        first.become("COMPREHEND", (first.name, Instruction("START", successors=[last])), last.successors[1])
        last.successors[1] = Instruction("RERAISE")


def _after_suppression(body: Instruction, slots: int) -> Instruction:
    """Returns where a `with` goes on once `__exit__` has swallowed an exception. That is the statement after it."""
    assert body.handler
    branch = matching(body.handler, "PUSH_EXC_INFO", "WITH_EXCEPT_START", "BRANCH")
    last = branch and matching(branch.next, "POP_TOP", "POP_EXCEPT", *["POP_TOP"] * slots)
    assert last
    return last.next


def merge_copies(entry: Instruction) -> None:
    """Undoes the compiler's copying of short exits and of the condition of a `while`.

    A copy has its original's position and successors. Without the position, like ends of different statements would
    be merged too.
    """
    order = postorder(entry)
    # The second of two loads that were fused has lost its columns, so its copies are known by their line.
    loads = (first.next for first in order if first.name.endswith("_FAST") and first.next.offset == first.offset)
    fused = {(load.argument, load.position.lineno) for load in loads}
    originals: dict[Instruction, Instruction] = {}
    while True:
        known: dict[Hashable, Instruction] = {}
        for instruction in order:
            instruction.successors = [originals.get(successor, successor) for successor in instruction.successors]
            original = known.setdefault((_identity(instruction, fused), *instruction.successors), instruction)
            if original is not instruction:
                originals[instruction] = original
        remaining = [instruction for instruction in order if instruction not in originals]
        if len(remaining) == len(order):
            return
        order = remaining


def _identity(instruction: Instruction, fused: set[tuple[str, int | None]]) -> Hashable:
    name = instruction.name
    if name == "RERAISE":
        return name, instruction.handler
    if name == "LOAD_FAST" and (instruction.argument, instruction.position.lineno) in fused:
        return name, instruction.argument, instruction.position.lineno
    position = instruction.offset if instruction.position.lineno is None else instruction.position
    return name, position, None if name == "COMPREHEND" else constant_key(instruction.argument)
