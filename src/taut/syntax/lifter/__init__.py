"""Finds a function's definition from its bytecode alone.

`instructions` decodes it into a graph, which `idioms` and `regions` simplify. `flow` runs that graph on a stack of
syntax trees, `structuring` nests the resulting blocks, and `equivalence` checks the outcome. Only the first and the
last of these need to be right for the answer to be.
"""

import ast
from types import CodeType

from taut.interruptions import pass_on_interruption
from taut.syntax.compiling import compile_like
from taut.syntax.lifter.equivalence import are_equivalent
from taut.syntax.lifter.finishing import finish
from taut.syntax.lifter.functions import lift_function
from taut.syntax.lifter.instructions import IS_SUPPORTED

# Bytes of code, which is a few thousand lines.
_LONGEST = 100_000


def lift_definition(code: CodeType) -> ast.FunctionDef | None:
    if not IS_SUPPORTED or len(code.co_code) > _LONGEST:
        return None
    try:
        definition = lift_function(code)
        finish(definition, code.co_firstlineno)
        return definition if are_equivalent(compile_like(definition, code), code) else None
    except Exception as error:
        pass_on_interruption(error)
        # The steps assume code that the compiler made from syntax that they know. Other code can fail any of them.
        return None
