"""Compiles one definition as CPython compiled it in its module, so that the two code objects can be compared."""

import ast
import copy
import dis
import inspect
import re
import struct
import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from types import CodeType
from typing import Any

LAMBDA = "<lambda>"
REFUSALS = (SyntaxError, ValueError, RecursionError, MemoryError)

_FILE = "<taut.syntax>"
_SILENCE = ("ignore", None, Warning, re.compile(re.escape(_FILE)), 0)
_FLAGS = (
    inspect.CO_OPTIMIZED
    | inspect.CO_VARARGS
    | inspect.CO_VARKEYWORDS
    | inspect.CO_GENERATOR
    | inspect.CO_COROUTINE
    | inspect.CO_ASYNC_GENERATOR
)
_VARIABLE_OPCODES = frozenset(dis.haslocal + dis.hasfree)
_NOWHERE: dict[str, Any] = {"lineno": 1, "col_offset": 0}


@contextmanager
def _quiet() -> Iterator[None]:
    """The user has seen the compiler's warnings. `catch_warnings` would make their other warnings show again."""
    filters: Any = warnings.filters
    filters.insert(0, _SILENCE)
    try:
        yield
    finally:
        with suppress(ValueError):
            filters.remove(_SILENCE)


def parse(text: str) -> list[ast.stmt]:
    with _quiet():
        return ast.parse(text, _FILE).body


def function_node(name: str, parameters: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    fields: dict[str, Any] = {"type_params": []} if "type_params" in ast.FunctionDef._fields else {}
    return ast.FunctionDef(name=name, args=parameters, body=body, decorator_list=[], returns=None, **fields)


def parameters_of(arguments: ast.arguments) -> list[ast.arg]:
    every = (*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg)
    return [parameter for parameter in every if parameter]


def compile_like(definition: ast.FunctionDef, code: CodeType, flags: int = 0) -> CodeType:
    """Compiles the definition among the same free variables and imports as `code`, with its assertions kept."""
    inner: ast.stmt
    if code.co_name == LAMBDA and isinstance(result := definition.body[0], ast.Return) and result.value:
        inner = ast.Expr(ast.copy_location(ast.Lambda(definition.args, result.value), definition), **_NOWHERE)
    else:
        inner = copy.copy(definition)
        inner.name = code.co_qualname
        inner.lineno = inner.end_lineno = code.co_firstlineno
        inner.col_offset = inner.end_col_offset = 0
    # A function that is declared global has its name as its qualified name, which classes within it record.
    body: list[ast.stmt] = [ast.Global([code.co_qualname], **_NOWHERE), inner]
    cells = [ast.arg(name, **_NOWHERE) for name in code.co_freevars]
    outer = function_node("<outer>", ast.arguments([], cells, None, [], [], None, []), body)
    outer.lineno, outer.col_offset = 1, 0
    imports = [ast.alias(name, **_NOWHERE) for name in ("<none>", *_possible_imports(code))]
    module = ast.Module([ast.Import(imports, **_NOWHERE), outer], [])
    with _quiet():
        compiled = compile(module, _FILE, "exec", flags, dont_inherit=True, optimize=0)
    return inner_code(inner_code(compiled)[0])[0]


def inner_code(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _possible_imports(code: CodeType) -> set[str]:
    """CPython compiles `name.f()` as a method call unless the module imports `name`. Both mean the same."""
    names: set[str] = set()
    receivers: set[str] = set()
    pending = [code]
    while pending:
        code = pending.pop()
        pending += inner_code(code)
        names.update(code.co_names, variables_of(code))
        receivers.update(_receivers(code))
    return names - receivers - {"__debug__"}


def variables_of(code: CodeType) -> tuple[str, ...]:
    """Returns the names of the frame's slots, in order."""
    return (*dict.fromkeys(code.co_varnames + code.co_cellvars), *code.co_freevars)


def _receivers(code: CodeType) -> Iterator[str]:
    """Yields each name that is loaded just before a method. This reads the bytes, since `dis` is slow."""
    variables, raw = variables_of(code), code.co_code
    flagged = "LOAD_SUPER_ATTR" in dis.opmap
    loaded, high = "", 0
    for opcode, low in zip(raw[::2], raw[1::2], strict=True):
        if not opcode:
            continue
        name, argument, high = dis.opname[opcode], high | low, 0
        if name == "EXTENDED_ARG":
            high = argument << 8
        elif name == "LOAD_GLOBAL":
            loaded = code.co_names[argument >> 1]
        elif name == "LOAD_NAME":
            loaded = code.co_names[argument]
        elif opcode in _VARIABLE_OPCODES:
            loaded = variables[argument & 15 if name.count("FAST") == 2 else argument]
        else:
            if name == "LOAD_SUPER_ATTR":
                yield "super"
            elif name == "LOAD_METHOD" or (flagged and name == "LOAD_ATTR" and argument & 1):
                yield loaded
            loaded = ""


def interface_of(code: CodeType) -> Hashable:
    """Returns what callers and closures see of the code."""
    flags = code.co_flags & _FLAGS
    count = (
        code.co_argcount + code.co_kwonlyargcount + (flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
    )
    return flags, code.co_posonlyargcount, code.co_argcount, code.co_varnames[:count], code.co_freevars


def constant_key(value: object) -> Hashable:
    """Returns a key that is equal only for constants of the same type and bits. Code is left to the caller."""
    if type(value) is float or type(value) is complex:
        return type(value).__name__, struct.pack("dd", value.real, value.imag)
    if type(value) is tuple or type(value) is frozenset:
        return type(value), type(value)(map(constant_key, value))
    if type(value) is slice:
        return slice, constant_key((value.start, value.stop, value.step))
    if type(value) in (int, bool, str, bytes):
        return type(value), value
    return (CodeType, value.co_name) if type(value) is CodeType else id(value)
