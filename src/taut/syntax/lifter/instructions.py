"""Bytecode as a graph of instructions that is the same on every supported Python.

Jumps become edges, and fused or specialised instructions become their plain parts. Each step keeps the meaning,
because the test of a lifted definition compares these graphs.
"""

import dis
import itertools
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

IS_SUPPORTED = sys.implementation.name == "cpython" and sys.version_info < (3, 15)


class UnsupportedError(Exception):
    """The code has no definition that the lifter can find."""


@dataclass(eq=False, slots=True)
class Instruction:
    """A BRANCH goes to its first successor on true. FOR_ITER goes to its second when the iterator is exhausted."""

    name: str
    argument: Any = None
    position: dis.Positions = field(default_factory=dis.Positions)
    offset: int = 0
    successors: list["Instruction"] = field(default_factory=list, repr=False)
    handler: "Instruction | None" = field(default=None, repr=False)
    unwinding: tuple[int, bool] | None = None

    @property
    def next(self) -> "Instruction":
        return self.successors[0]

    def become(self, name: str, argument: Any, *successors: "Instruction") -> None:
        self.name, self.argument, self.successors = name, argument, list(successors)


_IDLE = {"NOP", "NOT_TAKEN", "RESUME", "PRECALL", "EXTENDED_ARG", "END_FOR", "RETURN_GENERATOR"}
_JUMPS = {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
_ENDS = {"RETURN_VALUE", "RAISE_VARARGS", "RERAISE"}
_CONDITIONAL_JUMP = re.compile(r"(?:POP_)?JUMP_(?:FORWARD_|BACKWARD_)?IF_(TRUE|FALSE|NONE|NOT_NONE)(_OR_POP)?")
# After these, a POP drops what older Pythons never pushed.
_BEFORE_IDLE_POP = {"RETURN_GENERATOR", "END_FOR"} if sys.version_info >= (3, 13) else {"RETURN_GENERATOR"}
_NAMED = frozenset(dis.hasname + dis.haslocal + dis.hasfree)
_SYNONYMS = {
    "LOAD_FAST_CHECK": "LOAD_FAST",
    "LOAD_FAST_BORROW": "LOAD_FAST",
    "LOAD_CLOSURE": "LOAD_FAST",
    "POP_ITER": "POP_TOP",
}
_NULL = ("PUSH_NULL", None)


def _parts(raw: dis.Instruction, code: CodeType) -> list[tuple[str, Any]]:
    """Returns the plain instructions that do what `raw` does, jumps aside."""
    name, number = raw.opname, raw.arg or 0
    match name:
        case "LOAD_CONST" if isinstance(raw.argval, slice) and raw.argval.step is None:
            return [(name, raw.argval.start), (name, raw.argval.stop), ("BUILD_SLICE", 2)]
        case "LOAD_CONST" | "LOAD_SMALL_INT":
            return [("LOAD_CONST", raw.argval)]
        case "RETURN_CONST":
            return [("LOAD_CONST", code.co_consts[number]), ("RETURN_VALUE", None)]
        case "LOAD_GLOBAL" if number & 1:
            return [(name, raw.argval), _NULL] if sys.version_info >= (3, 13) else [_NULL, (name, raw.argval)]
        case "LOAD_ATTR" if number & 1 and sys.version_info >= (3, 12):
            return [("LOAD_METHOD", raw.argval)]
        case "LOAD_SUPER_ATTR":
            return [("CALL_SUPER", bool(number & 2)), ("LOAD_METHOD" if number & 1 else "LOAD_ATTR", raw.argval)]
        case "LOAD_ASSERTION_ERROR":
            return [("LOAD_COMMON_CONSTANT", 0)]
        case "BINARY_OP":
            return [("BINARY_SUBSCR", None) if raw.argrepr == "[]" else (name, raw.argrepr)]
        case "BINARY_SLICE" | "STORE_SLICE":
            return [("BUILD_SLICE", 2), (name.replace("SLICE", "SUBSCR"), None)]
        case "COMPARE_OP":
            return [(name, raw.argval)] + [("TO_BOOL", None)] * (sys.version_info >= (3, 13) and bool(number & 16))
        case "IS_OP":
            return [("COMPARE_OP", "is not" if number else "is")]
        case "CONTAINS_OP":
            return [("COMPARE_OP", "not in" if number else "in")]
        case "CALL_INTRINSIC_1":
            return [(raw.argrepr.removeprefix("INTRINSIC_"), None)]
        case "KW_NAMES":
            return [("LOAD_CONST", code.co_consts[number]), (name, None)]
        case "CALL_KW":
            return [("KW_NAMES", None), ("CALL", number)]
        case "CALL_FUNCTION_EX":
            return [_NULL] * (raw.arg == 0) + [(name, None)]
        case "FORMAT_SIMPLE" | "FORMAT_WITH_SPEC":
            return [("FORMAT_VALUE", 4 * (name == "FORMAT_WITH_SPEC"))]
        case "MAKE_FUNCTION":
            return [(name, None)] + [("SET_FUNCTION_ATTRIBUTE", bit) for bit in (8, 4, 2, 1) if number & bit]
        case "YIELD_VALUE":
            return [(name, None)]
        case _ if name.count("FAST") == 2:
            return [("STORE_FAST" if name.startswith("STORE") else "LOAD_FAST", raw.argval[0]),
                    ("STORE_FAST" if name.endswith("STORE_FAST") else "LOAD_FAST", raw.argval[1])]  # fmt: skip
    return [(_SYNONYMS.get(name, name), raw.argval if raw.opcode in _NAMED else raw.arg)]


def _jump_parts(raw: dis.Instruction) -> tuple[list[tuple[str, Any]], bool]:
    """Returns the parts of a jump, and whether the target is the first successor of the part that jumps."""
    if raw.opname in _JUMPS or raw.opname == "FOR_ITER":
        return [("NOP" if raw.opname in _JUMPS else raw.opname, None)], raw.opname in _JUMPS
    if not (match := _CONDITIONAL_JUMP.fullmatch(raw.opname)):
        raise UnsupportedError(raw.opname)
    parts: list[tuple[str, Any]] = [("BRANCH", None)]
    if match[2]:
        parts = [("COPY", 1), *parts, ("POP_TOP", None)]
    elif "NONE" in match[1]:
        parts = [("LOAD_CONST", None), ("COMPARE_OP", "is"), *parts]
    return parts, match[1] in ("TRUE", "NONE")


def decode(code: CodeType) -> list[Instruction]:
    """Returns the instructions in the order of the code. The first is the entry, and no edge leads back to it."""
    bytecode = dis.Bytecode(code)
    instructions = [Instruction("START")]
    starts: dict[int, Instruction] = {}
    jumps = []
    previous = ""
    for raw in bytecode:
        position, offset, is_jump = raw.positions or dis.Positions(), raw.offset, raw.opcode in dis.hasjrel
        if is_jump:
            parts, is_first = _jump_parts(raw)
            if raw.opname.startswith("POP_JUMP"):
                # Only some Pythons put a conditional jump at its condition.
                condition = next(item for item in reversed(instructions) if item.name != "NOP")
                position = condition.position
                # From Python 3.13 the jump gets a bool, so it is the condition's handler that counts.
                offset = condition.offset if sys.version_info >= (3, 13) else offset
        elif raw.opname in _IDLE or previous in _BEFORE_IDLE_POP:
            parts = [("NOP", None)]
        else:
            parts = _parts(raw, code)
        made = [Instruction(name, argument, position, offset) for name, argument in parts]
        if is_jump:
            jumps.append((made[-2 if made[-1].name == "POP_TOP" else -1], raw.argval, is_first))
        starts[raw.offset], previous = made[0], raw.opname
        instructions += made
    for instruction, following in itertools.pairwise(instructions):
        instruction.successors = [] if instruction.name in _ENDS else [following]
    for instruction, offset, is_first in jumps:
        kept = [] if instruction.name == "NOP" else instruction.successors
        instruction.successors = [starts[offset], *kept] if is_first else [*kept, starts[offset]]
    entries = bytecode.exception_entries  # type: ignore[attr-defined]
    covering = {offset: entry for entry in entries for offset in range(entry.start, entry.end, 2)}
    for instruction in instructions[1:] if covering else ():
        if entry := covering.get(instruction.offset):
            instruction.handler, instruction.unwinding = starts[entry.target], (entry.depth, entry.lasti)
    for instruction in reversed(instructions):
        if instruction.name in ("TO_BOOL", "UNARY_NOT", "COPY"):
            _simplify_test(instruction)
    bypass_idle(instructions)
    return instructions


def _simplify_test(first: Instruction) -> None:
    """Leaves the asking for a value's truth to a plain BRANCH, where nothing else uses the value or the answer."""
    second = _past_idle(first.next)
    if first.name == "TO_BOOL" and second.name in ("BRANCH", "UNARY_NOT") and first.handler is second.handler:
        first.name = "NOP"
    elif first.name == "UNARY_NOT" and second.name == "BRANCH":
        first.become("BRANCH", None, *reversed(second.successors))
    elif (first.name, first.argument, second.name) == ("COPY", 1, "BRANCH"):
        outcomes = [_past_idle(outcome) for outcome in second.successors]
        if all(outcome.name == "POP_TOP" for outcome in outcomes):
            first.handler, first.unwinding = second.handler, second.unwinding
            first.become("BRANCH", None, *(outcome.next for outcome in outcomes))


def bypass_idle(instructions: list[Instruction]) -> None:
    for instruction in instructions:
        instruction.successors = [_past_idle(item) if item.name == "NOP" else item for item in instruction.successors]


def _past_idle(instruction: Instruction) -> Instruction:
    """Follows NOPs to the next real instruction, or to one of them if they form an endless loop."""
    seen = set()
    while instruction.name == "NOP" and instruction not in seen:
        seen.add(instruction)
        instruction = instruction.next
    return instruction


def postorder(entry: Instruction) -> list[Instruction]:
    """Returns what `entry` reaches without an exception. Only the edges that close loops lead to later items."""
    order, seen = [], {entry}
    path: list[tuple[Instruction, Iterator[Instruction]]] = [(entry, iter(entry.successors))]
    while path:
        for successor in path[-1][1]:
            if successor not in seen:
                seen.add(successor)
                path.append((successor, iter(successor.successors)))
                break
        else:
            order.append(path.pop()[0])
    return order


def docstring_of(code: CodeType) -> str | None:
    has_one = code.co_flags & 0x4000000 if sys.version_info >= (3, 14) else not code.co_name.startswith("<")
    return code.co_consts[0] if has_one and code.co_consts and isinstance(code.co_consts[0], str) else None
