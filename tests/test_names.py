"""`taut` lists its public names twice: for type checkers, and for loading on first use."""

import ast
import inspect

import taut


def typed_names():
    """Each name that type checkers see, with the value that its import gives."""
    tree = ast.parse(inspect.getsource(taut))
    block = next(node for node in tree.body if isinstance(node, ast.If))
    aliases = [alias for statement in block.body for alias in statement.names]
    assert all(alias.name in ("*", alias.asname) for alias in aliases), "without `as`, a name is private"
    names = {}
    exec(compile(ast.Module(block.body, []), taut.__file__, "exec"), {}, names)
    return names


def test_the_typed_names_are_the_lazy_ones():
    typed = typed_names()
    assert sorted(typed) == dir(taut)
    assert [name for name, value in typed.items() if getattr(taut, name) is not value] == []
