"""Writes an angle as a whole number of quarter turns and a rest of at most an eighth of a turn."""

from collections.abc import Sequence

from taut.codegen.elementary.coefficients import HALF_PI, HALF_PI_UNFUSED, TWO_OVER_PI
from taut.codegen.floats import all_mended, bits_of, copysign, fabs, fma, format_of, ordered_sum, product
from taut.codegen.function import Function
from taut.codegen.ir import F64, I64, U64, Type, Value, from_lanes, integer, intrinsic

_FAR_NAME = "taut_far_quadrant"
_I128, _U128 = integer(128), integer(128, signed=False)


def quadrant(x: Value, *, with_lost: bool = False) -> list[Value]:
    """The quarter turns in a float's low bits, the rest, and if asked, what rounding took from the rest.

    Cody and Waite's method subtracts pi / 2 piece by piece. All but the last two of those steps are exact.
    """
    fused, shifter = x.function.target.has_fma, format_of(x).shifter
    *exact, middle, last = (HALF_PI if fused else HALF_PI_UNFUSED)[x.type.bits]
    shifted = fma(x, 1 / sum(HALF_PI[64]), shifter)
    turns, rest = shifted - shifter, x
    for piece in exact:
        rest = fma(turns, -piece, rest)
    if with_lost:
        step, step_lost = product(turns, middle)
        rest, lost = ordered_sum(rest, -step)
        near = [shifted, *ordered_sum(rest, -fma(turns, last, step_lost - lost))]
    else:
        near = [shifted, fma(turns, -last, fma(turns, -middle, rest))]
    reach = 2.0 ** (17 if x.type.bits == 32 else 39 if fused else 20)
    return all_mended(near, fabs(x) > reach, lambda: _with_far_lanes(near, x, reach))


def _with_far_lanes(near: Sequence[Value], x: Value, reach: float) -> list[Value]:
    function = x.function
    results = [function.variable(value) for value in near]
    with function.count(0, x.lanes, nonempty=True) as lane:
        angle = x if x.lanes == 1 else function.pure(f"extractelement {x}, {lane}", x.type, 1, x, lane)
        with function.when(fabs(angle) > reach):
            for result, value in zip(results, _far_quadrant(angle), strict=False):
                if x.lanes > 1:
                    value = function.effect(f"insertelement {result.value}, {value}, {lane}", x.type, x.lanes)
                result.set(value)
    return [result.value for result in results]


def _far_quadrant(x: Value) -> list[Value]:
    module = x.function.module
    if _FAR_NAME not in module.functions:
        _write_payne_hanek(module.function(_FAR_NAME, Type(F64.spelled(4), "f", 256), [F64], "internal"))
    found = x.function.call(_FAR_NAME, F64, x.to(F64), lanes=4)
    turns, rest, lost = (found.lane(position) for position in range(3))
    short = rest.to(x.type)
    return [turns.to(x.type) + format_of(x).shifter, short, (rest - short.to(F64) + lost).to(x.type)]


def _write_payne_hanek(function: Function) -> None:
    """Multiplies by just those 192 bits of 2 / pi that decide the product modulo 4."""
    (x,) = function.parameters
    layout, bits = format_of(x), bits_of(fabs(x)).to(U64)
    significand = ((bits & layout.fraction_mask) | 1 << layout.fraction).to(_U128)
    first_bit = (bits >> layout.fraction) - (layout.bias + layout.fraction + 2 - 64)
    table = function.table("taut_two_over_pi", TWO_OVER_PI, U64).offset(first_bit >> 6, U64)
    words = [function.load(table.offset(position, U64), U64) for position in range(4)]
    high, middle, low = (significand * intrinsic("fshl", *words[k : k + 2], first_bit).to(_U128) for k in range(3))
    quarters = (high << 64) + middle + (low >> 64)  # with 126 bits after the point
    turns = ((quarters + (1 << 125)) >> 126).to(I64).to(F64)
    fraction, chunk = (quarters << 2).to(_I128), (1 << 43) - 1
    head, tail = ordered_sum(
        (fraction >> 86).to(I64).to(F64) * 2.0**-42, ((fraction >> 43).to(I64) & chunk).to(F64) * 2.0**-85
    )
    tail = fma((fraction.to(I64) & chunk).to(F64), 2.0**-128, tail)
    half_pi, half_pi_low, _ = HALF_PI[64]
    rest, lost = product(head, half_pi)
    rest, lost = ordered_sum(rest, fma(tail, half_pi, fma(head, half_pi_low, lost)))
    sign = copysign(1.0, x) + (x - x)  # NaN for an infinity
    function.give(from_lanes([turns, rest, lost, lost]) * sign)
