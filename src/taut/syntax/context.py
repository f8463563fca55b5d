"""Writes into a definition what its surroundings add to its meaning: private names and postponed annotations."""

import ast
import itertools
import re
from types import CodeType

from taut.syntax.compiling import parameters_of

# The field in which each kind of node holds names that a class makes private. The keywords of a call are not such.
_NAME_FIELDS: dict[type[ast.AST], str] = {
    ast.Name: "id",
    ast.Attribute: "attr",
    ast.arg: "arg",
    ast.Global: "names",
    ast.Nonlocal: "names",
    ast.ExceptHandler: "name",
    ast.alias: "asname",
    ast.MatchAs: "name",
    ast.MatchStar: "name",
    ast.MatchMapping: "rest",
}


def mangle_names(definition: ast.FunctionDef, code: CodeType, text: str) -> None:
    """Mangles in place. A look at the definition's text spares most functions the walk."""
    if "__" in text and re.search(r"\b__\w+\b(?<!__)", text):
        _mangle(definition, _enclosing_class(code))


def _enclosing_class(code: CodeType) -> str:
    pairs = itertools.pairwise(code.co_qualname.split("."))
    classes = [name for name, following in pairs if following != "<locals>" and not name.startswith("<")]
    return classes[-1] if classes else ""


def _mangle(node: ast.AST, owner: str) -> None:
    def mangled(name: str) -> str:
        is_private = name.startswith("__") and not name.endswith("__") and owner.strip("_")
        return f"_{owner.lstrip('_')}{name}" if is_private else name

    field = _NAME_FIELDS.get(type(node))
    if field and (names := getattr(node, field)):
        setattr(node, field, mangled(names) if isinstance(names, str) else [mangled(name) for name in names])
    for child in ast.iter_child_nodes(node):
        _mangle(child, node.name if isinstance(node, ast.ClassDef) and isinstance(child, ast.stmt) else owner)


def quote_annotations(definition: ast.FunctionDef) -> None:
    def quoted(annotation: ast.expr) -> ast.expr:
        return ast.copy_location(ast.Constant(ast.unparse(annotation)), annotation)

    for node in ast.walk(definition):
        if isinstance(node, ast.AnnAssign):
            node.annotation = quoted(node.annotation)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            node.returns = node.returns and quoted(node.returns)
            for parameter in parameters_of(node.args):
                parameter.annotation = parameter.annotation and quoted(parameter.annotation)
