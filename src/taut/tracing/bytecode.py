"""What a function's code does that stand-ins for its arguments and names would not see."""

import dis
import inspect
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_OPCODES = {
    "STORE_GLOBAL": "assigns a global",
    "DELETE_GLOBAL": "deletes a global",
    "LOAD_BUILD_CLASS": "defines a class",
    "MATCH_CLASS": "matches a class pattern",
    "MATCH_MAPPING": "matches a mapping pattern",
    "MATCH_SEQUENCE": "matches a sequence pattern",
}
_FRAME_READERS = frozenset({"breakpoint", "dir", "eval", "exec", "globals", "locals", "super", "vars"})
_INTROSPECTION = frozenset({"__class__", "__closure__", "__globals__", "_getframe", "currentframe"})
# These change an array's shape, dtype or flags in place, or write to it without a call.
_ARRAY_SETTERS = frozenset({"dtype", "flat", "imag", "real", "shape", "strides", "writeable"})
_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Survey(NamedTuple):
    """Of a function's code, with the functions, lambdas and comprehensions written inside it."""

    obstacle: str | None  # why it cannot run on stand-ins
    catches: bool  # it has a `try`, so that errors cannot be put off
    compares_identity: bool  # it has an `is` whose right side is not a literal


@lru_cache(maxsize=1024)
def survey(code: CodeType) -> Survey:
    obstacle = "it is asynchronous" if code.co_flags & _ASYNCHRONOUS else None
    catches = compares_identity = names_type = False
    for part in _with_nested(code):
        previous = ""
        for instruction in dis.get_instructions(part):
            if obstacle is None and (problem := _problem(instruction, code)):
                line = instruction.positions.lineno if instruction.positions else None
                obstacle = f"it {problem} at {part.co_filename}:{line or part.co_firstlineno}"
            names_type |= instruction.opname == "LOAD_ATTR" and instruction.argval == "type"
            catches |= previous == "PUSH_EXC_INFO" and instruction.opname != "WITH_EXCEPT_START"
            compares_identity |= instruction.opname == "IS_OP" and previous != "LOAD_CONST"
            previous = instruction.opname
    if compares_identity and names_type:
        obstacle = obstacle or "it may compare a dtype's `.type` with `is`"
    return Survey(obstacle, catches, compares_identity)


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _problem(instruction: dis.Instruction, outermost: CodeType) -> str | None:
    opcode, name = instruction.opname, instruction.argval
    if opcode in ("STORE_DEREF", "DELETE_DEREF") and name in outermost.co_freevars:
        return f"assigns the nonlocal {name}"
    if opcode == "LOAD_GLOBAL" and name in _FRAME_READERS:
        return f"calls {name}"
    if opcode in ("LOAD_ATTR", "LOAD_METHOD") and (name in _INTROSPECTION or name == "setflags"):
        return f"uses {name}"
    if opcode == "STORE_ATTR" and name in _ARRAY_SETTERS:
        return f"sets .{name}"
    return _OPCODES.get(opcode)
