"""Gives a call's costly arguments statements of their own, so that they compile even if the call does not."""

import ast
import builtins
import copy
from collections.abc import Iterator

_WORTH = 2  # operations
_KNOWN = {"np", "numpy", "math", "cmath", *vars(builtins)} - {"print"}  # only speed depends on this
_BLOCKS = ("body", "orelse", "handlers")


def _root(callee: ast.expr) -> str | None:
    while isinstance(callee, ast.Attribute):
        callee = callee.value
    return callee.id if isinstance(callee, ast.Name) else None


def _is_costly(argument: ast.expr) -> bool:
    nodes = list(ast.walk(argument))
    calls = (x for x in nodes if isinstance(x, ast.Call) and _root(x.func) in ("np", "numpy"))
    return sum(isinstance(x, ast.BinOp) for x in nodes) + sum(1 for _ in calls) >= _WORTH


def _can_be_kept(argument: ast.expr) -> bool:
    """Tells whether a variable can hold an argument. In compiled code it cannot hold an iterator."""
    is_builtin = isinstance(argument, ast.Call) and getattr(argument.func, "id", None) in _KNOWN
    return not is_builtin and not isinstance(argument, (ast.Starred, ast.GeneratorExp))


def _hoisted(statement: ast.stmt, names: set[str]) -> Iterator[ast.stmt]:
    call = statement.value if isinstance(statement, (ast.Expr, ast.Assign, ast.Return)) else None
    if (
        not isinstance(call, ast.Call)
        or _root(call.func) in (None, *_KNOWN)
        or getattr(call.func, "attr", "") == "append"
    ):
        yield statement
        return
    parts = [call.func, *call.args, *(keyword.value for keyword in call.keywords)]
    last = max((k for k, part in enumerate(parts) if _is_costly(part)), default=-1)
    if last < 0 or not all(map(_can_be_kept, parts)) or not all(keyword.arg for keyword in call.keywords):
        yield statement
        return
    used = [k for k in range(last + 1) if not isinstance(parts[k], ast.Constant)]

    def name(position: int, context: ast.expr_context) -> ast.Name:
        names.add(f"@part{position}")
        return ast.copy_location(ast.Name(f"@part{position}", context), parts[position])

    for position in used:
        yield ast.copy_location(ast.Assign([name(position, ast.Store())], parts[position]), parts[position])
        parts[position] = name(position, ast.Load())
    count, rest = 1 + len(call.args), copy.copy(statement)
    keywords = [
        ast.copy_location(ast.keyword(x.arg, value), x) for x, value in zip(call.keywords, parts[count:], strict=True)
    ]
    rest.value = ast.copy_location(ast.Call(parts[0], parts[1:count], keywords), call)  # type: ignore[attr-defined]
    yield rest
    if not isinstance(statement, ast.Return):
        yield ast.copy_location(ast.Delete([name(position, ast.Del()) for position in used]), statement)


def _rewritten(node: ast.AST, names: set[str]) -> ast.AST:
    node = copy.copy(node)
    for field in _BLOCKS:
        block: list[ast.AST] = []
        for inner in getattr(node, field, ()):
            is_compound = isinstance(inner, (ast.If, ast.For, ast.While, ast.With, ast.Try, ast.ExceptHandler))
            block += [_rewritten(inner, names)] if is_compound else _hoisted(inner, names)
        if block:
            setattr(node, field, block)
    return node


def with_arguments_hoisted(definition: ast.FunctionDef) -> tuple[ast.FunctionDef, set[str]]:
    """Returns a definition that does the same, and the hidden variables that it needs."""
    names: set[str] = set()
    rewritten = _rewritten(definition, names)
    assert isinstance(rewritten, ast.FunctionDef)
    return rewritten if names else definition, names
