"""Runs a recursion in CPython as if it were not decorated.

Each call of a fused function takes time, frames and some of the C stack. So CPython gets a copy of the function that
calls itself directly wherever the original would find its own decorator.
"""

from __future__ import annotations

import ast
import copy
import sys
import traceback
from collections.abc import Callable
from itertools import islice
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from taut.frontend.body import Body, body_of
from taut.frontend.definition import definition_of
from taut.frontend.driver import compiled, expression
from taut.functions import Unsupported

_HIDDEN = (".fused", ".direct", ".resolve")
_GAIN = 60  # microseconds that a call must have saved, for those that it makes to be tried in compiled code too
_LARGE, _DEEP = 4096, 32  # elements, and calls


def function_of(callee: Any) -> FunctionType | None:
    """Returns the Python function that a callee runs, unless it adds checks of its own."""
    function = callee.__func__ if type(callee) is MethodType else callee
    if (definition := definition_of(function)) is not None and definition.is_plain:
        function = definition.function
    return function if type(function) is FunctionType else None


def may_call_itself(code: CodeType) -> bool:
    inner = (constant for constant in code.co_consts if type(constant) is CodeType)
    return any(code.co_name in (*each.co_names, *each.co_freevars) for each in (code, *inner))


class _DirectCalls(ast.NodeTransformer):
    def __init__(self, name: str) -> None:
        self._name = name

    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id == self._name:
            node.func = expression("_direct if CALLEE is _fused else _resolve(CALLEE)", node.lineno, CALLEE=node.func)
        elif isinstance(node.func, ast.Attribute) and node.func.attr == self._name:
            node.func = expression("_resolve(CALLEE)", node.lineno, CALLEE=node.func)
        return node


def _direct_code(body: Body, original: CodeType) -> CodeType:
    if _DirectCalls not in body.compiled:
        definition = copy.deepcopy(body.definition)
        definition.name, definition.decorator_list, definition.returns = ".direct_calls", [], None
        definition.body = list(map(_DirectCalls(body.name).visit, definition.body))
        free = (*original.co_freevars, *_HIDDEN)
        body.compiled[_DirectCalls] = compiled(body, definition, free, body.name, body.qualname)
    return body.compiled[_DirectCalls]


def unfused(callee: Any) -> Any:
    """Returns what runs a call, and all the calls of itself that it makes, in CPython."""
    if (function := function_of(callee)) is None or not may_call_itself(function.__code__):
        return callee
    try:
        code = _direct_code(body_of(function.__code__), function.__code__)
    except Unsupported:
        return callee

    def resolve(found: Any) -> Any:
        is_method = type(found) is MethodType
        if (inner := found.__func__ if is_method else found) is not fused.cell_contents:
            if inner is function or type(inner) is MethodType or function_of(inner) is not function:
                return found
            fused.cell_contents = inner
        return MethodType(direct, found.__self__) if is_method else direct

    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    cells |= zip(_HIDDEN, (fused := CellType(resolve), itself := CellType(), CellType(resolve)), strict=True)
    closure = tuple([cells[name] for name in code.co_freevars])
    direct = itself.cell_contents = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    direct.__kwdefaults__ = function.__kwdefaults__
    return MethodType(direct, callee.__self__) if type(callee) is MethodType else direct


def inner_call(callee: Any, split: Callable[[Any], Any], credit: int) -> Any:
    """Returns what a driver calls in place of its own function. CPython runs all below a call that gains little."""
    driver, *callers = (frame.f_code for frame, _ in islice(traceback.walk_stack(sys._getframe(2)), 8 * _DEEP))
    depth = sum(code is driver for code in callers)
    if credit >= _GAIN or depth:
        return split(callee) if credit >= _GAIN and depth < _DEEP else unfused(callee)

    def first(*args: Any, **kwargs: Any) -> Any:  # the outermost call may only pick out the arrays to work on
        is_large = any(type(x) is np.ndarray and x.size >= _LARGE for x in args)
        return (split if is_large else unfused)(callee)(*args, **kwargs)

    return first
