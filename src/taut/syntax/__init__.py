"""The syntax tree of any function, from its source text or else from its bytecode.

Neither is taken on trust: a tree is given out only if CPython compiles it to the function's own code.
"""

import ast
import inspect
import weakref
from functools import partial
from types import CodeType

from taut.syntax.source import read_definition

__all__ = ["definition_of"]

# Keyed by identity, since equal code objects may come from different files.
_definitions: dict[int, tuple[weakref.ref[CodeType], ast.FunctionDef | None]] = {}


def definition_of(code: CodeType) -> ast.FunctionDef | None:
    """Returns a definition that means exactly what `code` does, or None. Callers share it and must not change it.

    It has no decorators, defaults, annotations or type parameters, and its private names are mangled. A lambda is a
    function named "<lambda>". It needs no `__future__` flag: the postponed annotations of inner functions are strings.
    """
    key = id(code)
    if key not in _definitions:
        _definitions.setdefault(key, (weakref.ref(code, partial(_definitions.pop, key)), _find(code)))
    return _definitions[key][1]


def _find(code: CodeType) -> ast.FunctionDef | None:
    is_function = code.co_flags & inspect.CO_OPTIMIZED and ".0" not in code.co_varnames[:1]
    if not is_function or code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        return None
    if definition := read_definition(code):
        return definition
    from taut.syntax.lifter import lift_definition  # Most programs never need it.

    return lift_definition(code)
