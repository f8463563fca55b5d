"""Definitions that are lifted from bytecode."""

import ast
import dataclasses
import random
import subprocess
import sys
import textwrap
import traceback
import types

import pytest
from random_functions import random_function

from taut.syntax import definition_of
from taut.syntax.lifter.equivalence import are_equivalent


def made(text):
    exec(text, names := {})
    return names["f"]


def with_body(body):
    return "def f(a, b, /, c, *d, e, **g):\n" + textwrap.indent(textwrap.dedent(body), "    ")


def rebuilt(function):
    return made(compile(ast.Module([definition_of(function.__code__)], []), "<again>", "exec"))


BODIES = [
    "return -a ** 2 @ +b // ~c % 3 << 1 | a & b ^ -1.5 - a * 2j",
    "return a[1:, ::2, None, ..., b:c:-1], a[:], a[1:2], a[b:], a.b.c(1)(2)",
    "return [1, 2, 3], {1}, {'k': 1, 'j': a}, {a: b, **c, 1: 2}, [*a, b], (*a, *b), {*a}, (), b'x', -0.0",
    "return a(*b), a(b, *c, k=1), a(**g, k=1), a.m(b, k=c), a(1, 2, **g), a(*(b, c))",
    f"return a({', '.join(['b'] * 40)}), [{', '.join(['b'] * 40)}]",
    "return a and b or c, a or b and c, not a and b, a if b else c if d else e, (a or b) + 1, not not a",
    "return a < b <= c != d, a is not b, a in b, a not in (1, 2)",
    "return f'{a} and {b!r:>{c}.3f}', f'{a:x}'",
    "return (\n    a and b\n) or c",
    "a.x = b if b is not None else {}",
    "return (x := a + 1) * x",
    "return a(b if c else d)",
    "a, b = b, a\na, b, c = c, a, b\na[b], a[c] = a[c], a[b]\na, b, c, d = d, c, b, a",
    "a, (b, *c), d.x = e\n_, _, a = b\nx = y = a[0] = b\n(x, y) = z = a",
    "a += 1\na.x -= b\na[b, c] *= 2\na[b:c] /= d\na[1:] @= e if c else d",
    "del a\ndel b.x\ndel c[1:d]",
    "import os.path\nimport os.path as p\nimport a.b.c as q\nfrom .m import x, y as z",
    "'''The docstring.'''\nglobal z\nz = a",
    "assert a\nassert a < b < c or d, e\nif c:\n    raise a from b\nraise",
    "if a and b or not c:\n    x = 1\nelif a is None:\n    x = 2\nelse:\n    x = 3\nreturn x",
    "if a or b and c:\n    d()\nreturn e",
    """
    for i, j in a:
        for k in b:
            if k:
                break
            if j:
                return k
        else:
            continue
        break
    else:
        d()
    return e
    """,
    "while a < b and c:\n    a += 1\n    if d:\n        break\nelse:\n    e()\nreturn a",
    "while True:\n    a()\n    if b:\n        break\n    c()\nreturn a",
    "while True:\n    pass",
    "return [x * y for x in a if x if b for y in x], {x: y for x, y in a}, {x for x in [y for y in a]}",
    "return sum(x for x in a if x > b), any(x for x in a), tuple(x if b else c for x in a)",
    "return lambda x, y=a, *z, k=b: lambda: x + c if y else None",
    """
    @a
    @b(1)
    def h(x: int, y=2, *, k: c = 3) -> d:
        global e
        nonlocal g
        g = e + x
    return h
    """,
    "with a as (x, y), b:\n    if x:\n        return y\n    c()\nreturn d",
    """
    try:
        a()
    except (b, c) as error:
        return error
    except d:
        raise
    except:
        e()
    else:
        g()
    finally:
        a.close()
    return b
    """,
    "for x in a:\n    try:\n        if x:\n            break\n        a()\n    finally:\n        c()\nreturn d",
]


@pytest.mark.parametrize("body", BODIES)
def test_the_statements_come_back_as_they_were_written(body):
    text = with_body(body)
    lifted, written = (ast.unparse(tree) for tree in (definition_of(made(text).__code__), ast.parse(text)))
    # The bytecode does not say whether these were written together or apart.
    lifted = lifted.replace("as (x, y):\n        with b:", "as (x, y), b:").replace("if x and b", "if x if b")
    assert lifted.split() == written.split()


def behaviour(function, seed):
    """Runs with a `log` that answers at random, sometimes raises, and ends the run if it is long."""
    choices, events = random.Random(seed), []

    def log(number):
        events.append(number)
        if len(events) > 60:
            raise TimeoutError
        if choices.random() < 0.1:
            raise choices.choice([KeyError, ValueError])
        return choices.randint(0, 2)

    class Guard:
        def __enter__(self):
            return log("enter")

        def __exit__(self, kind, *_):
            return log(kind) == 2

    def limit(frame, event, _):
        if event == "line" and next(steps) == 2000:
            raise TimeoutError
        return limit

    box, steps, tracer = [0], iter(range(2001)), sys.gettrace()
    sys.settrace(limit)
    try:
        result = function(*(choices.randint(0, 2) for _ in "abc"), box, log, Guard())
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        result = type(error), error.args, [frame.lineno for frame in frames if frame.name == "f"]
    finally:
        sys.settrace(tracer)
    return (result, box, events) if next(steps, 2000) < 1000 else None


def test_random_functions_do_the_same_at_the_same_lines():
    functions = [made(random_function(seed)) for seed in range(150)]
    lifted = [function for function in functions if definition_of(function.__code__)]
    assert len(lifted) >= 140
    compared = 0
    for function in lifted:
        again = rebuilt(function)
        for seed in range(4):
            if expected := behaviour(function, seed):
                assert behaviour(again, seed) == expected
                compared += 1
    assert compared > 400


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("return 0.0", "return -0.0"),
        ("return (1, 2)", "return (True, 2)"),
        ("return lambda: 1", "return lambda: 1.0"),
        ("return lambda x: 1", "return lambda y: 1"),
        ("return a.x(b)", "return a.y(b)"),
        ("return a(b, k=c)", "return a(b, j=c)"),
        ("return a is b", "return a is not b"),
        ("return not not a", "return a"),
        ("return f'{a!r}'", "return f'{a!s}'"),
        ("a += b", "a = a + b"),
        ("if a is None: b()", "if a is not None: b()"),
        ("if a < b: c()", "if not a >= b: c()"),
        ("if not a: b()", "if a: b()"),
        ("a and b()", "a or b()"),
        ("while a: b()", "if a: b()"),
        ("for x in a:\n  if x: break\n  b()", "for x in a:\n  if x: continue\n  b()"),
        ("try: a(); b()\nexcept c: pass", "try: a()\nexcept c: pass\nelse: b()"),
        ("with a:\n  b()\n  c()", "with a: b()\nc()"),
        ("x = a\nreturn x", "global x\nx = a\nreturn x"),
        ("return a", "return a\nyield"),
    ],
)
def test_different_code_is_not_equivalent(one, other):
    first, again, second = (made(with_body(body)).__code__ for body in (one, one, other))
    assert are_equivalent(first, again)
    assert not are_equivalent(first, second)


def test_a_lambda_is_one_return():
    definition = definition_of(eval("lambda x, k=2: x if k else -x").__code__)
    assert ast.unparse(definition) == "def <lambda>(x, k):\n    return x if k else -x"


def test_a_method_keeps_its_mangled_names_and_its_class():
    text = "class A:\n  def m(self, __x):\n    return super().m(self.__y) + __x\nf = A.m"
    expected = "def m(self, _A__x):\n    return super().m(self._A__y) + _A__x"
    assert ast.unparse(definition_of(made(text).__code__)) == expected


def test_a_dataclass_initialiser():
    @dataclasses.dataclass
    class Point:
        x: float
        tags: list = dataclasses.field(default_factory=list)

    body = definition_of(Point.__init__.__code__).body
    assert [ast.unparse(statement.targets[0]) for statement in body] == ["self.x", "self.tags"]
    assert isinstance(body[1].value, ast.IfExp)


def checked(x, y):
    assert x.real > 0 and (y is None or 0 < len(y) < x), "bad"
    return x + 1


def test_assertions_that_pytest_rewrote():
    module = compile(ast.Module([definition_of(checked.__code__)], []), __file__, "exec")
    again = types.FunctionType(next(item for item in module.co_consts if isinstance(item, types.CodeType)), globals())
    assert again(3, "ab") == 4
    with pytest.raises(AssertionError, match=r"bad\n.*\n.*\n.*len\('abcd'\)") as caught:
        again(3, "abcd")
    assert caught.traceback[-1].lineno == checked.__code__.co_firstlineno


@pytest.mark.parametrize("options", [[], ["-OO"], ["-X", "no_debug_ranges"]])
def test_python_dash_c(options):
    function = "def f(x):\n    while x > 1 and x % 2:\n        x = x - 2 if x else 0\n    return x"
    script = f"import ast, taut.syntax\n{function}\nprint(ast.unparse(taut.syntax.definition_of(f.__code__)))"
    assert subprocess.check_output([sys.executable, *options, "-c", script], text=True).strip() == function


def test_an_edited_file_gives_what_the_function_does(tmp_path):
    path = tmp_path / "module.py"
    path.write_text("\n\ndef f(x):\n    return x + 2\n")
    definition = definition_of(made(compile("\n\ndef f(x):\n    return x + 1\n", str(path), "exec")).__code__)
    assert (ast.unparse(definition.body), definition.body[0].lineno) == ("return x + 1", 4)


@pytest.mark.parametrize(
    "body",
    ["class A: pass", "match a:\n  case [x]: return x", "yield from a", pytest.param("a(b)\n" * 9000, id="long")],
)
def test_what_is_not_lifted_gives_none(body):
    assert definition_of(made(with_body(body)).__code__) is None
