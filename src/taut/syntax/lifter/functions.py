"""Lifts a whole code object, with the functions and comprehensions within it."""

import ast
import inspect
from types import CodeType
from typing import Any

from taut.syntax.compiling import LAMBDA, function_node, parameters_of, variables_of
from taut.syntax.lifter.blocks import is_bare_return, negated
from taut.syntax.lifter.expressions import LOAD, NULL
from taut.syntax.lifter.flow import Flow
from taut.syntax.lifter.idioms import COMPREHENSION_BUILDERS, merge_copies, replace_idioms
from taut.syntax.lifter.instructions import Instruction, UnsupportedError, decode, docstring_of
from taut.syntax.lifter.regions import mark_regions
from taut.syntax.lifter.statements import COLLECTION
from taut.syntax.lifter.structuring import structure


def lift_function(code: CodeType, enclosing: frozenset[str] = frozenset()) -> ast.FunctionDef:
    """`enclosing` holds the variables of the functions around this one."""
    instructions = decode(code)
    declarations = _declarations(code, instructions, enclosing)
    body = _Lifter(code, enclosing).whole(instructions, [])
    if code.co_name == LAMBDA:
        body = [ast.Return(_result(body))]
    else:
        docstring = docstring_of(code)
        _drop_last_return(body)
        body = [ast.Expr(ast.Constant(docstring))] * (docstring is not None) + declarations + body
    return function_node(code.co_name, _parameters(code), body or [ast.Pass()])


def _parameters(code: CodeType) -> ast.arguments:
    names = iter(code.co_varnames)

    def take(count: int) -> list[ast.arg]:
        return [ast.arg(next(names), None) for _ in range(count)]

    only, plain = take(code.co_posonlyargcount), take(code.co_argcount - code.co_posonlyargcount)
    named = take(code.co_kwonlyargcount)
    star, stars = (
        take(1)[0] if code.co_flags & flag else None for flag in (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS)
    )
    return ast.arguments(only, plain, star, named, [None] * len(named), stars, [])


def _declarations(code: CodeType, instructions: list[Instruction], enclosing: frozenset[str]) -> list[ast.stmt]:
    def used_by(*names: str) -> set[str]:
        return {instruction.argument for instruction in instructions if instruction.name in names}

    module = used_by("STORE_GLOBAL", "DELETE_GLOBAL") | (used_by("LOAD_GLOBAL") & enclosing)
    outer = used_by("STORE_DEREF", "DELETE_DEREF") & set(code.co_freevars)
    # A variable may be free although no instruction is left that uses it.
    outer |= set(code.co_freevars) - used_by("LOAD_DEREF", "LOAD_FAST") - {"__class__"}
    return [kind(sorted(names)) for kind, names in ((ast.Global, module), (ast.Nonlocal, outer)) if names]


def _drop_last_return(body: list[ast.stmt]) -> None:
    if is_bare_return(body[-1:]):
        body.pop()


def _result(body: list[ast.stmt]) -> ast.expr:
    """Returns the one expression that a lambda's statements stand for."""
    match body:
        case [ast.Return(value) as statement, *_]:
            return value or ast.copy_location(ast.Constant(None), statement)
        case [ast.If(test, chosen, orelse), *rest]:
            return ast.IfExp(test, _result(chosen + rest), _result(orelse + rest))
    raise UnsupportedError("a lambda with statements")


def _comprehension(builder: str, body: list[ast.stmt]) -> Any:
    """Turns loops that yield into a comprehension."""
    clauses: list[ast.comprehension] = []
    while True:
        match body:
            case [ast.For(target, source, body), *_]:
                clauses.append(ast.comprehension(target, source, [], 0))
            case [ast.Assign([target], source), *body]:
                clauses.append(ast.comprehension(target, ast.List([source], LOAD), [], 0))
            case [ast.If(test, [ast.Continue()], []), *body]:
                clauses[-1].ifs.append(negated(test))
            case [ast.If(test, body, [])]:
                clauses[-1].ifs.append(test)
            case [ast.Expr(ast.Yield(ast.Tuple([key, value])))] if builder == "BUILD_MAP":
                return ast.DictComp(key, value, clauses)
            case [ast.Expr(ast.Yield(ast.expr() as element))]:
                kinds = {"BUILD_LIST": ast.ListComp, "BUILD_SET": ast.SetComp}
                return kinds.get(builder, ast.GeneratorExp)(element, clauses)
            case _:
                raise UnsupportedError("a comprehension with statements")


class _Lifter(Flow):
    """Adds the instructions that hold code of their own."""

    def __init__(self, code: CodeType, enclosing: frozenset[str]) -> None:
        super().__init__()
        self._code, self._visible = code, enclosing.union(variables_of(code))

    def whole(self, instructions: list[Instruction], stack: list[Any]) -> list[ast.stmt]:
        replace_idioms(instructions)
        mark_regions(instructions)
        return self._from(instructions[0], stack)

    def _from(self, entry: Instruction, stack: list[Any]) -> list[ast.stmt]:
        merge_copies(entry)
        return structure(self.run(entry, stack), entry)

    def comprehend(self, inlined: tuple[str, Instruction]) -> None:
        builder, entry = inlined
        body = _Lifter(self._code, self._visible)._from(entry, [COLLECTION, self.stack.pop()])
        self.push(_comprehension(builder, body))

    def make_function(self, _: None) -> None:
        code = self.stack.pop()
        if code.co_varnames[:1] == (".0",):
            self.push(code)  # A comprehension is lifted once the call gives it its source.
            return
        definition = lift_function(code, self._visible)
        self.push(ast.Lambda(definition.args, _result(definition.body)) if code.co_name == LAMBDA else definition)

    def set_function_attribute(self, flag: int) -> None:
        value, function = self.take(2)
        self.stack.append(function)
        if flag == 1:
            function.args.defaults = value.elts
        elif flag == 2:
            defaults = _by_name(value.keys, value.values)
            function.args.kw_defaults = [defaults.get(parameter.arg) for parameter in function.args.kwonlyargs]
        elif flag == 4:
            _annotate(function, _by_name(value.elts[::2], value.elts[1::2]))
        elif flag == 16:
            # Python 3.14 has a function that returns the annotations.
            _annotate(function, _by_name(value.body[-1].value.keys, value.body[-1].value.values))

    def call(self, count: int) -> None:
        function, argument = self.stack[-2:]
        if count or NULL in (function, argument):
            super().call(count)
        elif isinstance(function, CodeType):
            del self.stack[-2:]
            self.push(self._called_comprehension(function, argument))
        elif isinstance(argument, ast.FunctionDef):
            argument.decorator_list.insert(0, self.stack.pop(-2))
        else:
            super().call(count)

    def _called_comprehension(self, code: CodeType, source: ast.expr) -> ast.expr:
        instructions = decode(code)
        first = next(item for item in instructions if item.name in (*COMPREHENSION_BUILDERS, "LOAD_FAST"))
        builder = first.name
        if builder in COMPREHENSION_BUILDERS:
            first.name = "NOP"
        node = _comprehension(builder, _Lifter(code, self._visible).whole(instructions, [COLLECTION]))
        node.generators[0].iter = source
        return node  # type: ignore[no-any-return]


def _by_name(names: list[Any], values: list[ast.expr]) -> dict[str, ast.expr]:
    return {name.value: value for name, value in zip(names, values, strict=True)}


def _annotate(function: ast.FunctionDef, annotations: dict[str, ast.expr]) -> None:
    function.returns = annotations.get("return")
    for parameter in parameters_of(function.args):
        parameter.annotation = annotations.get(parameter.arg)
