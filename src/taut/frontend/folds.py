"""A list comprehension, or `sum`, `min`, `max`, `any` or `all` of a generator expression, as a function with a loop."""

import ast
from types import CodeType
from typing import Any

from taut.frontend.body import Body
from taut.frontend.driver import filled, inner_code
from taut.frontend.values import Marker

FIRST_ITEMS = "@items"  # the outermost iterable, which the caller evaluates
_EXTREME = "NEXT = ITEM\nif not SEEN or NEXT {} TOTAL:\n    TOTAL, SEEN = NEXT, True"
_VARIABLES = {name: (f"@{name.lower()}",) for name in ("TOTAL", "SEEN", "NEXT", "ARRAY", "TABLE", "ENUMERATE")}
_FOLDS: dict[Any, tuple[str, str]] = {
    sum: ("TOTAL = 0\nLOOP\nreturn TOTAL", "TOTAL = TOTAL + ITEM"),
    list: ("TOTAL = []\nLOOP\nreturn TOTAL", "TOTAL.append(ITEM)"),
    max: ("SEEN = False\nLOOP\nreturn TOTAL", _EXTREME.format(">")),
    min: ("SEEN = False\nLOOP\nreturn TOTAL", _EXTREME.format("<")),
    any: ("LOOP\nreturn False", "if ITEM:\n    return True"),
    all: ("LOOP\nreturn True", "if not ITEM:\n    return False"),
}
first_row, all_rows = Marker("first row"), Marker("all rows")
_FILL = """NEXT = ITEM
assert NEXT.shape == TABLE.shape[1:] and NEXT.dtype == TABLE.dtype
TABLE[SEEN] = NEXT"""
_TABLES: dict[Any, tuple[str, str]] = {first_row: ("LOOP", "return ITEM"), all_rows: ("LOOP", _FILL)}
_GIVEN: dict[Any, tuple[str, ...]] = {
    first_row: ("@array",),
    all_rows: ("@array", "@table", "@enumerate"),
}  # after the items


def may_be_table(call: ast.Call) -> bool:
    """Tells whether a call has the look of `np.array` of a comprehension with one `for` and no `if`."""
    is_comprehension = [*map(type, call.args)] == [ast.ListComp] and not call.keywords
    loops = call.args[0].generators if is_comprehension else []  # type: ignore[attr-defined]
    name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
    return name in ("array", "asarray", "@array") and len(loops) == 1 and not loops[0].ifs


def is_fold(function: object) -> bool:
    return any(function is fold for fold in _FOLDS)


def may_be_fold(call: ast.Call) -> bool:
    return (
        len(call.args) == 1
        and any(getattr(call.func, "id", None) == fold.__name__ for fold in _FOLDS)
        and ast.Starred not in map(type, call.args)
    )


def over(body: Body, iterable: ast.expr) -> Any:
    """Returns the generator expression that gives an iterable's items."""
    if ("over", iterable) not in body.compiled:
        (statement,) = filled("(ITEM for ITEM in ITEMS)", iterable.lineno, ITEM=("@item",), ITEMS=iterable)
        body.compiled["over", iterable] = statement.value  # type: ignore[attr-defined]
    return body.compiled["over", iterable]


def names_read(expression: ast.GeneratorExp | ast.ListComp) -> list[str]:
    """Returns the names that a comprehension reads and does not assign."""
    names = [node for node in ast.walk(expression) if isinstance(node, ast.Name)]
    return sorted({x.id for x in names} - {x.id for x in names if isinstance(x.ctx, ast.Store)})


def code_of(
    body: Body, function: object, expression: ast.GeneratorExp | ast.ListComp, parameters: list[str]
) -> CodeType:
    """Returns the code of the function for a fold. It takes the outermost iterable, and then these variables."""
    if (key := (expression, function, *parameters)) not in body.compiled:
        line, (whole, step) = expression.lineno, next(x for fold, x in (_FOLDS | _TABLES).items() if fold is function)
        given, item = [FIRST_ITEMS, *_GIVEN.get(function, ())], expression.elt
        if function in _TABLES:
            item = filled("ARRAY(ITEM)", line, ITEM=item, **_VARIABLES)[0].value  # type: ignore[attr-defined]
        block = filled(step, line, ITEM=item, **_VARIABLES)
        for generator in reversed(expression.generators):
            for test in reversed(generator.ifs):
                block = filled("if TEST:\n    BODY", line, TEST=test, BODY=block)
            items = (FIRST_ITEMS,) if generator is expression.generators[0] else generator.iter
            head = "for SEEN, TARGET in ENUMERATE(ITEMS)" if function is all_rows else "for TARGET in ITEMS"
            block = filled(f"{head}:\n    BODY", line, TARGET=generator.target, ITEMS=items, BODY=block, **_VARIABLES)
        (definition,) = filled("def fold(): BODY", line, BODY=filled(whole, line, LOOP=block, **_VARIABLES))
        assert isinstance(definition, ast.FunctionDef)
        definition.args.args = [ast.copy_location(ast.arg(name), expression) for name in (*given, *parameters)]
        body.compiled[key] = inner_code(body, definition)
    return body.compiled[key]
