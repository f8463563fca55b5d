"""Gives a lifted tree what `compile` asks of it: the contexts of targets, and a position for every node."""

import ast
from typing import Any

_Point = tuple[int, int]
_STORE, _DELETE = ast.Store(), ast.Del()


def finish(definition: ast.FunctionDef, line: int) -> None:
    for node in ast.walk(definition):
        for target in getattr(node, "targets", None) or [getattr(node, "target", getattr(node, "optional_vars", None))]:
            _set_context(target, _DELETE if isinstance(node, ast.Delete) else _STORE)
    _place(definition, (line, 0), (line, 0))
    _cover(definition)
    _inherit(definition, (line, 0))


def _set_context(target: Any, context: ast.expr_context) -> None:
    if target is not None:
        target.ctx = context
        for part in [target.value] if isinstance(target, ast.Starred) else getattr(target, "elts", ()):
            _set_context(part, context)


def _place(node: ast.AST, start: _Point, end: _Point) -> None:
    vars(node).update(lineno=start[0], col_offset=start[1], end_lineno=end[0], end_col_offset=end[1])


def _cover(node: Any) -> list[_Point]:
    """Widens each position to hold those within it. Returns the node's first and last points, if it has any."""
    head: list[_Point] = []
    body: list[_Point] = []
    if hasattr(node, "lineno"):
        head += [(node.lineno, node.col_offset), (node.end_lineno or node.lineno, node.end_col_offset)]
    for child in ast.iter_child_nodes(node):
        (body if isinstance(child, ast.stmt) else head).extend(_cover(child))
    if not head and not body:
        return []
    # A body does not move the start, since CPython puts some returns at the line of an enclosing statement.
    start, end = min(head or body), max(head + body)
    if node._attributes:
        _place(node, start, end)
    return [start, end]


def _inherit(node: Any, point: _Point) -> None:
    """Puts what left no instruction, such as `pass`, where its parent starts or the statement before it ends."""
    if node._attributes:
        if not hasattr(node, "lineno"):
            _place(node, point, point)
        point = node.lineno, node.col_offset
    for child in ast.iter_child_nodes(node):
        _inherit(child, point)
        if isinstance(child, ast.stmt):
            point = child.end_lineno or 0, child.end_col_offset or 0
