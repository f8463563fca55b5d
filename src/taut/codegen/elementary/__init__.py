"""Elementary functions as inline code, within 2 ULP of the true value over their whole domain.

A lane's result never depends on its neighbours: a rare branch changes only the lanes that it was taken for.
"""

from collections.abc import Callable
from functools import partial

from taut.codegen.elementary.error_function import erf, erfc
from taut.codegen.elementary.exponential import cosh, exp, exp2, expm1, sinh, tanh
from taut.codegen.elementary.logarithm import arccosh, arcsinh, arctanh, log, log1p, log2, log10, logaddexp, logaddexp2
from taut.codegen.elementary.powers import cbrt, float_power, hypot, power
from taut.codegen.elementary.trigonometric import arccos, arcsin, arctan, arctan2, cos, sin, tan
from taut.codegen.ir import F64, Value


def _accurately(function: Callable[..., Value], *operands: Value) -> Value:
    """The float32 forms have no error to spare for unfused products, so a target without FMA computes in float64."""
    first = operands[0]
    if first.function.target.has_fma:
        return function(*operands)
    return function(*(operand.to(F64) for operand in operands)).to(first.type)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    function.__name__: partial(_accurately, function)
    for family in (
        (exp, exp2, expm1, sinh, cosh, tanh),
        (log, log2, log10, log1p, arcsinh, arccosh, arctanh, logaddexp, logaddexp2),
        (power, float_power, cbrt, hypot),
        (sin, cos, tan, arcsin, arccos, arctan, arctan2),
        (erf, erfc),
    )
    for function in family
}
