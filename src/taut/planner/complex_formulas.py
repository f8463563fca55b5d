"""Functions of complex numbers in real arithmetic, with the special values that NumPy gives.

The arithmetic follows NumPy's own steps, and so gives its bits. NumPy leaves the elementary functions to the C
library, whose special values are those of Annex G in the C standard.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from taut.graph.algebra import Real, like, multiply_add, split_significand, where
from taut.graph.leaves import CONSTANT

_MULTIPLIED_EXPONENTS = 100  # NumPy multiplies a smaller whole power out


class Complex(NamedTuple):
    re: Real
    im: Real


def _choose(condition: Real, a: Complex, b: Complex) -> Complex:
    return Complex(where(condition, a.re, b.re), where(condition, a.im, b.im))


def _plain_product(a: Complex, b: Complex) -> Complex:
    return Complex(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)


def _multiply(a: Complex, b: Complex) -> Complex:
    """NumPy's vector code rounds one product of each pair less, where the processor can. Its scalars do not."""
    if not any(part.node.shape for part in (*a, *b)):
        return _plain_product(a, b)
    return Complex(multiply_add(a.re, b.re, -(a.im * b.im)), multiply_add(a.re, b.im, a.im * b.re))


def _smith(z: Complex) -> tuple[Real, Real, Real]:
    """Give the parts of Smith's division: whether the real part is larger, their ratio, and |z|² over the larger."""
    flat = abs(z.re) >= abs(z.im)
    larger, smaller = where(flat, z.re, z.im), where(flat, z.im, z.re)
    ratio = smaller / larger
    return flat, ratio, larger + smaller * ratio


def _divide(a: Complex, b: Complex) -> Complex:
    flat, ratio, length = _smith(b)
    by_zero = (b.re == 0) & (b.im == 0)
    scale = 1 / where(by_zero, 0, length)
    re, im = a.re * ratio, a.im * ratio
    top = _choose(by_zero, a, _choose(flat, Complex(a.re + im, a.im - re), Complex(re + a.im, im - a.re)))
    return Complex(top.re * scale, top.im * scale)


def _reciprocal(z: Complex) -> Complex:
    flat, ratio, length = _smith(z)
    with np.errstate(all="ignore"):
        at_zero = float(np.reciprocal(np.complex128(0)).real)  # NaN, or infinity in later versions of NumPy
    return Complex(where(truth(z), where(flat, 1, ratio) / length, at_zero), -where(flat, ratio, 1) / length)


def truth(z: Complex) -> Real:
    return (z.re != 0) | (z.im != 0)


def _isnan(z: Complex) -> Real:
    return np.isnan(z.re) | np.isnan(z.im)


def _isinf(z: Complex) -> Real:
    return np.isinf(z.re) | np.isinf(z.im)


def _ordered(strictly: np.ufunc, at_a_tie: np.ufunc, a: Complex, b: Complex) -> Real:
    """Compare by the real parts, and at a tie by the imaginary ones."""
    decided = strictly(a.re, b.re) & ~(np.isnan(a.im) | np.isnan(b.im))
    return decided | ((a.re == b.re) & at_a_tie(a.im, b.im))


def _times_exp(x: Real, factor: float, *values: Real) -> list[Real]:
    """`value * exp(x) * factor` for each value of at most 1, which may be finite even where exp(x) is not."""
    step = math.floor(math.log(np.finfo(x.dtype).max))
    once, twice, large = x > step, x > 2 * step, like(x, math.exp(step))
    rest = np.exp(x - where(twice, 2 * step, where(once, like(x, step), 0)))
    first, second = where(once, large * factor, factor), where(twice, large, 1)
    return [value * first * second * rest for value in values]


def _exp(z: Complex) -> Complex:
    x, y = z
    # An infinite x decides the result whatever the angle, but for the imaginary part of an infinite result.
    decided = np.isinf(x) & ~np.isfinite(y)
    sine = where(decided & (x < 0), np.copysign(1, y), np.sin(y))
    re, im = _times_exp(x, 1, where(decided, 1, np.cos(y)), sine)
    return Complex(re, where(y == 0, y, im))


def _expm1(z: Complex) -> Complex:
    half = np.sin(z.im / 2)
    return Complex(np.expm1(z.re) * np.cos(z.im) - 2 * half * half, np.exp(z.re) * np.sin(z.im))


def _by_size(z: Complex, limit: float, large: float, small: float, usual: float) -> Real:
    """One of three numbers, for a z whose larger part is above the limit, below its reciprocal, or in between."""
    size = abs(z.re) + abs(z.im)
    return where(size > limit, large, where(size < 1 / limit, like(size, small), usual))


def _log(z: Complex) -> Complex:
    """Near the unit circle the real part is tiny, and so it needs what rounding took from the sum of squares."""
    exponent = np.finfo(z.re.dtype).maxexp
    limit, shift = 2.0 ** (exponent // 4), exponent * 3 // 4 - 4
    scale = _by_size(z, limit, 2.0**-shift, 2.0**shift, 1)
    x, y = abs(z.re) * scale, abs(z.im) * scale
    larger, smaller = where(x > y, x, y), where(x > y, y, x)
    first, second = larger * larger, smaller * smaller
    total = first + second
    lost = first - total + second + (_lost_from_square(larger, first) + _lost_from_square(smaller, second))
    doubled = np.log(total) + where((total > 0.25) & (total < 4), lost / total, 0)
    length = doubled * 0.5 + _by_size(z, limit, shift * math.log(2), -shift * math.log(2), 0)
    return Complex(where(_isinf(z), math.inf, length), np.arctan2(z.im, z.re))


def _lost_from_square(x: Real, square: Real) -> Real:
    high, low = split_significand(x)
    return multiply_add(low, low, multiply_add(high + high, low, multiply_add(high, high, -square)))


def _scaled(z: Complex, factor: float) -> Complex:
    return Complex(z.re * factor, z.im * factor)


def _sqrt(z: Complex) -> Complex:
    limit = 2.0 ** (np.finfo(z.re.dtype).maxexp // 2)
    scale = _by_size(z, limit, 1 / limit, limit, 1)
    x, y = abs(z.re) * scale, z.im * scale
    root = np.sqrt((x + np.hypot(x, y)) * 0.5) * _by_size(z, limit, limit**0.5, limit**-0.5, 1)
    other = where(root == 0, 0, abs(z.im) / (root + root))
    root, other = (where(np.isinf(z.im), math.inf, part) for part in (root, other))
    return Complex(where(z.re < 0, other, root), np.copysign(where(z.re < 0, root, other), z.im))


def _hyperbolic(x: Real, with_sinh: Real, with_cosh: Real) -> tuple[Real, Real]:
    """`sinh(x) * with_sinh` and `cosh(x) * with_cosh`. A zero in either product outweighs an infinity or a NaN."""
    far = abs(x) > math.floor(math.log(np.finfo(x.dtype).max))
    far_odd, far_even = _times_exp(abs(x), 0.5, with_sinh * np.copysign(1, x), with_cosh)
    odd, even = where(far, far_odd, np.sinh(x) * with_sinh), where(far, far_even, np.cosh(x) * with_cosh)
    zero = where(np.isnan(with_sinh), x, where(np.isnan(x), with_sinh, np.copysign(0, x) * with_sinh))
    return where((x == 0) | (with_sinh == 0), zero, odd), where(with_cosh == 0, with_cosh, even)


def _sinh(z: Complex) -> Complex:
    re, im = _hyperbolic(z.re, np.cos(z.im), np.sin(z.im))
    return Complex(where(np.isinf(z.re) & ~np.isfinite(z.im), math.inf, re), im)


def _cosh(z: Complex) -> Complex:
    im, re = _hyperbolic(z.re, np.sin(z.im), np.cos(z.im))
    im = where(np.isfinite(z.im), im, abs(im))
    return Complex(where(np.isinf(z.re) & ~np.isfinite(z.im), math.inf, re), im)


def _tanh(z: Complex) -> Complex:
    x, y = z
    sine, cosine, sinh = np.sin(y), np.cos(y), np.sinh(x)
    length = multiply_add(sinh, sinh, cosine * cosine)
    far, fading = abs(x) > math.log(np.finfo(x.dtype).max) / 4, np.exp(-abs(x))
    re = where(far & (np.isinf(x) | np.isfinite(y)), np.copysign(1, x), sinh * np.cosh(x) / length)
    im = where(far, 4 * sine * cosine * fading * fading, sine * cosine / length)
    return Complex(where(x == 0, x, re), where((y == 0) | (np.isinf(x) & ~np.isfinite(y)), np.copysign(0, y), im))


def _is_far(z: Complex) -> Real:
    """Whether 1 is lost beside z."""
    limit = 1 / np.finfo(z.re.dtype).eps
    return (abs(z.re) > limit) | (abs(z.im) > limit)


def _arc(z: Complex) -> tuple[Complex, Complex, Real]:
    """Give the parts of Kahan's formulas: the roots of `1 - z` and `1 + z`, and the imaginary part of arcsin(z)."""
    below, above = _sqrt(Complex(1 - z.re, -z.im)), _sqrt(Complex(1 + z.re, z.im))
    near = np.arcsinh(below.re * above.im - below.im * above.re)
    return below, above, np.copysign(where(_is_far(z), _log(z).re + math.log(2), near), z.im)


def _arcsin(z: Complex) -> Complex:
    below, above, im = _arc(z)
    re = np.arctan2(z.re, where(_is_far(z), abs(z.im), below.re * above.re - below.im * above.im))
    return Complex(where(z.re == 0, z.re, re), im)


def _arccos(z: Complex) -> Complex:
    (below, above, im), far = _arc(z), _is_far(z)
    angle = np.arctan2(where(far, abs(z.im), below.re), where(far, z.re, above.re))
    return Complex(where(z.re == 0, math.pi / 2, where(far, angle, angle + angle)), -im)


def _arccosh(z: Complex) -> Complex:
    angle, length = _arccos(z)
    return Complex(abs(length), np.copysign(angle, z.im))


def _arctanh(z: Complex) -> Complex:
    x, y, far = abs(z.re), z.im, _is_far(z)
    at_pole = (x == 1) & (abs(y) < np.finfo(x.dtype).eps)  # where the square of y may vanish
    near = np.log1p(4 * x / ((1 - x) * (1 - x) + y * y)) * 0.25
    length = np.hypot(x * 0.5, y * 0.5)
    re = where(far, x * 0.25 / length / length, where(at_pole, (math.log(2) - np.log(abs(y))) * 0.5, near))
    im = np.arctan2(y + y, (1 - x) * (1 + x) - y * y) * 0.5
    im = where(far & ~np.isnan(y) & (np.isinf(y) | ~np.isnan(x)), np.copysign(math.pi / 2, y), im)
    return Complex(np.copysign(where(_isinf(z) | (x == 0), 0, re), z.re), im)


def _turned(function: Callable[[Complex], Complex], z: Complex) -> Complex:
    """`-i f(i z)` for an odd f that commutes with conjugation. It turns sinh into sin, and arcsin into arcsinh."""
    im, re = function(Complex(z.im, z.re))
    return Complex(re, im)


def _whole_power(z: Complex, count: int) -> Complex:
    if count in (1, 2, 3):
        return z if count == 1 else _plain_product(z, _whole_power(z, count - 1))
    result = one = Complex(like(z.re, 1), like(z.re, 0))
    for bit in range(abs(count).bit_length()):
        result = _plain_product(result, z) if abs(count) >> bit & 1 else result
        z = _plain_product(z, z)
    return _divide(one, result) if count < 0 else result


def _any_whole_power(z: Complex, count: Real) -> Complex:
    """The same steps as `_whole_power`, for a count that is known only when the kernel runs."""
    result = one = Complex(like(count, 1), like(count, 0))
    square, rest = z, abs(count)
    for _ in range(_MULTIPLIED_EXPONENTS.bit_length()):
        half = np.floor(rest * 0.5)
        result = _choose(rest != half + half, _plain_product(result, square), result)
        square, rest = _plain_product(square, square), half
    for small in (1, 2, 3):
        result = _choose(count == small, _whole_power(z, small), result)
    return _choose(count < 0, _divide(one, result), result)


def _product_in_c(a: Complex, b: Complex) -> Complex:
    """C finds the direction of a product with an infinity, where the plain formula gives two NaNs."""

    def direction(z: Complex) -> Complex:
        ones = Complex(*(np.copysign(where(np.isinf(part), like(part, 1), 0), part) for part in z))
        return _choose(_isinf(z), ones, Complex(*(where(np.isnan(part), 0, part) for part in z)))

    plain = _plain_product(a, b)
    is_lost = np.isnan(plain.re) & np.isnan(plain.im) & (_isinf(a) | _isinf(b))
    return _choose(is_lost, _scaled(_plain_product(direction(a), direction(b)), math.inf), plain)


def _power(z: Complex, exponent: Complex) -> Complex:
    count, turn = (part.node.attrs["value"] if part.node.op is CONSTANT else None for part in exponent)
    if count is None or turn is None:
        count, turn = exponent
        whole = (turn == 0) & (abs(count) < _MULTIPLIED_EXPONENTS) & (np.rint(count) == count)
        result = _choose(whole, _any_whole_power(z, count), _exp(_product_in_c(exponent, _log(z))))
    elif turn == 0 and abs(count) < _MULTIPLIED_EXPONENTS and count == int(count):
        result = _whole_power(z, int(count))
    else:
        result = _exp(_product_in_c(exponent, _log(z)))
    of_zero = where(exponent.re > 0, like(z.re, 0), math.nan)
    return _choose(truth(exponent), _choose(truth(z), result, Complex(of_zero, of_zero)), Complex(1, 0))


# By the name of the ufunc. Each takes a Complex for each operand, and gives a Complex or a Real.
FORMULAS: dict[str, Callable[..., Any]] = {
    "positive": lambda z: z,
    "negative": lambda z: Complex(-z.re, -z.im),
    "conjugate": lambda z: Complex(z.re, -z.im),
    "rint": lambda z: Complex(np.rint(z.re), np.rint(z.im)),
    "add": lambda a, b: Complex(a.re + b.re, a.im + b.im),
    "subtract": lambda a, b: Complex(a.re - b.re, a.im - b.im),
    "multiply": _multiply,
    "square": lambda z: _multiply(z, z),
    "divide": _divide,
    "reciprocal": _reciprocal,
    "power": _power,
    "float_power": _power,
    "absolute": lambda z: np.hypot(z.re, z.im),
    "equal": lambda a, b: (a.re == b.re) & (a.im == b.im),
    "not_equal": lambda a, b: (a.re != b.re) | (a.im != b.im),
    "less": partial(_ordered, np.less, np.less),
    "less_equal": partial(_ordered, np.less, np.less_equal),
    "greater": partial(_ordered, np.greater, np.greater),
    "greater_equal": partial(_ordered, np.greater, np.greater_equal),
    "logical_not": lambda z: ~truth(z),
    "logical_and": lambda a, b: truth(a) & truth(b),
    "logical_or": lambda a, b: truth(a) | truth(b),
    "logical_xor": lambda a, b: truth(a) ^ truth(b),
    "isnan": _isnan,
    "isinf": _isinf,
    "isfinite": lambda z: np.isfinite(z.re) & np.isfinite(z.im),
    "exp": _exp,
    "exp2": lambda z: _exp(_scaled(z, math.log(2))),
    "expm1": _expm1,
    "log": _log,
    "log2": lambda z: _scaled(_log(z), math.log2(math.e)),
    "log10": lambda z: _scaled(_log(z), math.log10(math.e)),
    "log1p": lambda z: Complex(np.log(np.hypot(z.re + 1, z.im)), np.arctan2(z.im, z.re + 1)),
    "sqrt": _sqrt,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": partial(_turned, _sinh),
    "cos": lambda z: _cosh(Complex(-z.im, z.re)),
    "tan": partial(_turned, _tanh),
    "arcsin": _arcsin,
    "arccos": _arccos,
    "arctan": partial(_turned, _arctanh),
    "arcsinh": partial(_turned, _arcsin),
    "arccosh": _arccosh,
    "arctanh": _arctanh,
}
