"""Turns the exception table into instructions: ENTER_TRY where a protected region starts, LEAVE where it is left.

The copies of a `finally` body and the calls of `__exit__` that lie on each way out are dropped.
"""

import dis
import functools

from taut.syntax.lifter.idioms import matching
from taut.syntax.lifter.instructions import Instruction, UnsupportedError


class _Regions:
    """A region is known by the first instruction of its handler."""

    def __init__(self, instructions: list[Instruction]) -> None:
        self._matching = {item.handler for item in instructions if item.name == "CHECK_EXC_MATCH"}
        self.around = functools.cache(self._around)
        self._marker = functools.cache(self._make_marker)

    def _around(self, handler: Instruction | None) -> tuple[Instruction, ...]:
        """Returns the regions from the outermost in, without those that the compiler adds to tidy up."""
        if handler is None:
            return ()
        return self.around(handler.handler) + (handler,) * (handler.name == "PUSH_EXC_INFO")

    def _kind(self, region: Instruction) -> str:
        if region.next.name == "WITH_EXCEPT_START":
            return "with"
        return "except" if region.next.name == "POP_TOP" or region.handler in self._matching else "finally"

    def _make_marker(self, name: str, region: Instruction, target: Instruction) -> Instruction:
        if name == "LEAVE":
            return Instruction(name, region, successors=[target])
        return Instruction(name, self._kind(region), successors=[target, region])

    def route(self, inside: tuple[Instruction, ...], target: Instruction) -> Instruction:
        """Returns the start of the marked path to `target` from within these regions."""
        wanted = self.around(target.handler)
        if inside and inside[-1] not in wanted:
            return self._marker("LEAVE", inside[-1], self.route(inside[:-1], self._past_exit(inside[-1], target)))
        for region in reversed(wanted[len(inside) :]):
            if self._kind(region) != "with":
                target = self._marker("ENTER_TRY", region, target)
        return target

    def _past_exit(self, region: Instruction, start: Instruction) -> Instruction:
        kind = self._kind(region)
        if kind == "except":
            return start
        end = after = _past_exit_call(start) if kind == "with" else _past_copy(region, start)
        while end.name in ("SWAP", "POP_TOP", "POP_EXCEPT", "LOAD_CONST"):
            end = end.next
        if end.name == "RETURN_VALUE":
            end.position = dis.Positions()  # It has that of the dropped code, like every other return through here.
        return after


def _past_exit_call(start: Instruction) -> Instruction:
    while start.name == "SWAP":
        start = start.next
    if last := matching(start, "LOAD_CONST", "LOAD_CONST", "LOAD_CONST", "CALL", "POP_TOP"):
        return last.next
    raise UnsupportedError("a way out of `with`")


def _past_copy(region: Instruction, copy: Instruction) -> Instruction:
    """Walks a `finally` handler and a copy of its body in step, to where the handler raises again."""
    pending, seen = [(region.next, copy)], set()
    while pending:
        original, copy = pending.pop()
        if original.name == "RERAISE" and original.handler is region.handler:
            return copy
        if original not in seen:
            seen.add(original)
            pending += zip(original.successors, copy.successors, strict=True)
    raise UnsupportedError("a `finally` that never ends")


def mark_regions(instructions: list[Instruction]) -> None:
    if not any(instruction.name == "PUSH_EXC_INFO" for instruction in instructions):
        return
    for instruction in instructions:
        for branch in instruction.successors:
            if branch.name == "BRANCH" and instruction.name != "NOP":
                branch.handler = branch.handler or instruction.handler  # Some Pythons leave one out of the table.
    regions = _Regions(instructions)
    # Every route is found before any edge changes, since the walks follow the compiler's edges.
    routes: dict[Instruction, list[Instruction]] = {}
    pending = [instructions[0]]
    while pending:
        instruction = pending.pop()
        if instruction.name in ("ENTER_TRY", "LEAVE"):
            pending += instruction.successors
        elif instruction not in routes:
            inside = regions.around(instruction.handler)
            routes[instruction] = [regions.route(inside, successor) for successor in instruction.successors]
            pending += routes[instruction]
    for instruction, successors in routes.items():
        instruction.successors = successors
