"""Finds a function's definition in its source text, reading only the lines that it occupies."""

import __future__

import ast
import itertools
import linecache
import os
import re
from collections.abc import Hashable, Iterator
from contextlib import suppress
from types import CodeType

from taut.syntax.compiling import (
    LAMBDA,
    REFUSALS,
    compile_like,
    constant_key,
    function_node,
    inner_code,
    interface_of,
    parameters_of,
    parse,
)
from taut.syntax.context import mangle_names, quote_annotations

# How many places are tried as the end of a definition.
_ATTEMPTS = 12


def read_definition(code: CodeType) -> ast.FunctionDef | None:
    """Returns the definition in the source text, if that still compiles to `code` at the same lines and columns."""
    lines = _lines_of(code)
    if not 0 < code.co_firstlineno <= len(lines):
        return None
    postponed = code.co_flags & __future__.annotations.compiler_flag
    for definition, text in (_lambdas if code.co_name == LAMBDA else _functions)(code, lines):
        with suppress(*REFUSALS):
            _strip_signature(definition.args)
            mangle_names(definition, code, text)
            if _fingerprint(compile_like(definition, code, postponed)) == _fingerprint(code):
                if postponed and inner_code(code):
                    quote_annotations(definition)
                return definition
    return None


def _lines_of(code: CodeType) -> list[str]:
    path = code.co_filename
    with suppress(OSError, ImportError, *REFUSALS):
        if os.path.exists(path) and not os.path.isfile(path):
            return []  # Reading a pipe or a terminal would wait, or take the program's input.
        linecache.checkcache(path)
        # Later Pythons file what was typed at the prompt under its code object.
        return linecache.getlines(path) or getattr(linecache, "_getlines_from_code", lambda _: [])(code)
    return []


def _last_position(code: CodeType) -> tuple[int, int]:
    ends = ((line, column or 0) for _, line, _, column in set(code.co_positions()) if line)
    return max(ends, default=(code.co_firstlineno, 0))


def _functions(code: CodeType, lines: list[str]) -> Iterator[tuple[ast.FunctionDef, str]]:
    first = code.co_firstlineno - 1
    margin = len(lines[first]) - len(lines[first].lstrip())
    # Blank lines put the text at its own line numbers, and the `if` lets it keep its indentation.
    prefix = "\n" * (first - 1) + "if 1:\n" if margin else "\n" * first
    after = range(max(_last_position(code)[0], first + 1), len(lines))
    ends = (end for end in after if lines[end][: margin + 1].strip() and not lines[end].lstrip().startswith("#"))
    for end in itertools.islice(itertools.chain(ends, [len(lines)]), _ATTEMPTS):
        text = "".join(lines[first:end])
        try:
            statements = parse(prefix + text)
        except REFUSALS:
            continue  # The line was within brackets or a string.
        match statements:
            case [ast.FunctionDef() as found, *_] | [ast.If(body=[ast.FunctionDef() as found, *_]), *_]:
                yield ast.copy_location(function_node(code.co_name, found.args, found.body), found), text
        return


def _lambdas(code: CodeType, lines: list[str]) -> Iterator[tuple[ast.FunctionDef, str]]:
    """Yields the expressions that start at a `lambda` and end at, or a few tokens after, the last instruction's."""
    first = code.co_firstlineno - 1
    last, column = _last_position(code)
    # Columns count bytes.
    rows = [line.encode(errors="replace") for line in lines[first : last + _ATTEMPTS]]
    text = b"".join(rows)
    least = sum(map(len, rows[: last - 1 - first])) + column
    tokens = itertools.islice(re.finditer(rb"\w+|\S", text[least:]), _ATTEMPTS)
    ends = [least, *(least + token.end() for token in tokens)]
    starts = [word.start() for word in re.finditer(rb"\blambda\b", rows[0][: least or None])]
    for start, end in itertools.product(starts[: -_ATTEMPTS - 1 : -1], ends):
        with suppress(*REFUSALS):
            piece = text[start:end].decode()
            match parse(f"(\n{' ' * start}{piece}\n)"):
                case [ast.Expr(ast.Lambda() as found)]:
                    ast.increment_lineno(found, first - 1)
                    result = ast.copy_location(ast.Return(found.body), found.body)
                    yield ast.copy_location(function_node(LAMBDA, found.args, [result]), found), piece


def _strip_signature(arguments: ast.arguments) -> None:
    arguments.defaults = []
    arguments.kw_defaults = [None] * len(arguments.kwonlyargs)
    for parameter in parameters_of(arguments):
        parameter.annotation = None


def _fingerprint(code: CodeType) -> Hashable:
    return (
        interface_of(code),
        (code.co_code, code.co_exceptiontable, code.co_firstlineno, code.co_linetable),
        (code.co_names, code.co_varnames, code.co_cellvars),
        constant_key(code.co_consts),
        tuple(map(_fingerprint, inner_code(code))),
    )
