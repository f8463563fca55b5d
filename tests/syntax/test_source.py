"""Definitions that are read from source text."""

import ast
import gc
import linecache
import warnings
import weakref

import pytest

from taut.syntax import definition_of
from taut.syntax.source import read_definition


@pytest.fixture
def load(tmp_path):
    def load(text, name="module.py"):
        path = tmp_path / name
        path.write_text(text, encoding="utf-8")
        names = {}
        exec(compile(text, str(path), "exec"), names)
        return names

    return load


def text_of(function):
    return ast.unparse(read_definition(function.__code__))


def test_the_signature_keeps_only_its_names(load):
    names = load(
        "import math\n\n"
        "@(lambda f: f)\n"
        "def f(a: int, /, b=lambda: 1, *c: int, d=2, **e) -> int:\n"
        "    def g(x: int = 3): return math.sqrt(x) + b.sqrt(x)\n"
        "    return g\n"
    )
    definition = definition_of(names["f"].__code__)
    assert ast.unparse(definition).startswith("def f(a, /, b, *c, d, **e):\n\n    def g(x: int=3):")
    assert [definition.lineno, definition.body[1].lineno, definition.body[1].col_offset] == [4, 6, 4]


def test_a_method_has_its_private_names_mangled(load):
    names = load(
        "class _Box:\n"
        "    def f(self, __x):\n"
        "        global __g\n"
        "        __g = super().f(__key=self.__y, z=lambda: __x.__len__())\n"
    )
    assert text_of(names["_Box"].f).splitlines() == [
        "def f(self, _Box__x):",
        "    global _Box__g",
        "    _Box__g = super().f(__key=self._Box__y, z=lambda: _Box__x.__len__())",
    ]


def test_an_indented_closure_with_text_at_the_margin(load):
    names = load(
        "def outer(n):\n\tdef f():\n\t\tnonlocal n\n# A comment.\n\t\tn = f('''a\nb''')\n\t\treturn (n\n)\n\treturn f\n"
    )
    assert text_of(names["outer"](1)) == "def f():\n    nonlocal n\n    n = f('a\\nb')\n    return n"


def test_lambdas_are_told_apart(load):
    names = load(
        "fs = ['é', lambda x: x + 1, lambda x: (x + 2), lambda x: lambda: x, (\n  3), lambda x: (x\n * 4\n)]\n"
    )
    bodies = [text_of(f).split("return ")[1] for f in names["fs"] if callable(f)]
    assert bodies == ["x + 1", "x + 2", "lambda: x", "x * 4"]
    assert definition_of(names["fs"][-1].__code__).body[0].value.right.lineno == 3


def test_postponed_annotations_stay_unevaluated(load):
    names = load("from __future__ import annotations\ndef f():\n    def g(x: Missing[int]): pass\n    return g\n")
    exec(compile(ast.Module([read_definition(names["f"].__code__)], []), "", "exec"), again := {})
    assert again["f"]().__annotations__ == names["f"]().__annotations__ == {"x": "Missing[int]"}


@pytest.mark.parametrize(
    ("before", "after"),
    [("0.0", "0e1j"), ("1.0 ", "True"), ("(1, -0.0)", "(1, +0.0)"), ("lambda: 1", "lambda: 2"), ("x", "(\nx)")],
)
def test_an_edited_file_is_not_believed(load, before, after):
    old = load(f"def f(x):\n    return {before}\n")["f"]
    new = load(f"def f(x):\n    return {after}\n")["f"]
    assert read_definition(old.__code__) is None
    assert read_definition(new.__code__) is not None


def test_a_notebook_cell(monkeypatch):
    text = "def f(x):\n    return x is 1, '\\d'\n"
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(text), None, text.splitlines(keepends=True), "<cell 1>"))
    with warnings.catch_warnings(action="ignore"):
        exec(compile(text, "<cell 1>", "exec"), names := {})
    with warnings.catch_warnings(action="error"):
        assert text_of(names["f"]) == "def f(x):\n    return (x is 1, '\\\\d')"


def test_the_cache_is_by_identity_and_lets_code_go(load):
    first, second = (load("def f(): return 1\n", name).pop("f").__code__ for name in ("a.py", "b.py"))
    assert first == second
    assert definition_of(first) is definition_of(first) is not definition_of(second)
    watched = [weakref.ref(first), weakref.ref(definition_of(first))]
    del first
    gc.collect()
    assert [reference() for reference in watched] == [None, None]


def test_only_plain_functions_have_definitions(load):
    names = load("async def f(): pass\ng = (x for x in ())\n")
    for code in (names["f"].__code__, names["g"].gi_code, compile("1", "", "eval")):
        assert definition_of(code) is None
