"""Writes an angle as a whole number of quarter turns and a rest of at most an eighth of a turn."""

from functools import partial

from taut.codegen.elementary.coefficients import HALF_PI, HALF_PI_UNFUSED, TWO_OVER_PI
from taut.codegen.floats import all_mended, bits_of, copysign, fabs, fma, format_of, ordered_sum, product
from taut.codegen.function import Function
from taut.codegen.ir import F64, I64, U64, Type, Value, integer, intrinsic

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
    mend = partial(all_mended, near, _is_far(x), partial(_with_far_lanes, x, near))
    return x.function.once(f"quadrant {len(near)} {x}", len(near), mend)  # a sine and a cosine share it


def _is_far(x: Value) -> Value:
    return fabs(x) > 2.0 ** (17 if x.type.bits == 32 else 39 if x.function.target.has_fma else 20)


def _with_far_lanes(x: Value, near: list[Value]) -> list[Value]:
    """Mend the lanes with huge angles in a shared function. It takes `near` too, lest the usual path spill that."""
    module, lanes, length = x.function.module, x.lanes, len(near) * x.lanes
    name = f"taut_far_quadrants_{len(near)}_{x.type.suffix(lanes)}"
    if name not in module.functions:
        result, vector = (x.type._replace(text=x.type.spelled(count)) for count in (length, lanes))
        _write_far_lanes(module.function(name, result, [vector] * (1 + len(near)), "internal"), x.type, lanes)
    joined = x.function.call(name, x.type, x, *near, lanes=length)
    return [joined.shuffle(range(start, start + lanes)) for start in range(0, length, lanes)]


def _write_far_lanes(function: Function, type: Type, lanes: int) -> None:
    results = len(function.parameters) - 1
    scratch = function.stack((1 + results) * lanes * type.bits // 8)
    for k, vector in enumerate(function.parameters):
        function.store(scratch.offset(k * lanes, type), vector)
    with function.count(0, lanes, nonempty=True) as lane:
        place = scratch.offset(lane, type)
        x = function.load(place, type)
        with function.when(_is_far(x)):
            turns, rest, lost = _payne_hanek(x.to(F64))
            parts = [turns + format_of(x).shifter, rest, rest - rest.to(type).to(F64) + lost]
            for k, part in enumerate(parts[:results], 1):
                function.store(place.offset(k * lanes, type), part.to(type))
    function.ret(function.load(scratch.offset(lanes, type), type, results * lanes))


def _payne_hanek(x: Value) -> list[Value]:
    """Multiplies by just those 192 bits of 2 / pi that decide the product modulo 4."""
    function, layout, bits = x.function, format_of(x), bits_of(fabs(x)).to(U64)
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
    return [turns * sign, rest * sign, lost * sign]
