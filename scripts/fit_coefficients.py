"""Writes src/taut/codegen/elementary/coefficients.py: minimax polynomials, and constants to extra precision.

    python scripts/fit_coefficients.py

Each polynomial is the shortest that keeps its share of the error within a tolerance. Coefficients are rounded one at
a time, lowest first, and the rest are fitted again to make up for it.
"""

from collections.abc import Callable
from itertools import count
from pathlib import Path
from textwrap import fill
from typing import NamedTuple

import mpmath as mp
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

OUTPUT = Path(__file__).parent.parent / "src/taut/codegen/elementary/coefficients.py"
PRECISIONS = {32: 24, 64: 53}
POINTS = 400
mp.mp.prec = 300


class Fit(NamedTuple):
    meaning: str
    function: Callable
    weight: Callable  # turns the polynomial's error into the result's, in units of 2**-precision
    interval: tuple[float, float]
    tolerance: float


def of_root(function):
    return lambda z: function(mp.sqrt(z))


def odd_series(name, function, end, tolerance):
    """function(x) = x + x**3 * P(x**2)."""
    return Fit(
        f"{name}(x) = x + x**3 P(x**2)",
        of_root(lambda x: (function(x) - x) / x**3),
        of_root(lambda x: x**3 / function(x)),
        (0, end**2),
        tolerance,
    )


def even_series(name, function, end, tolerance):
    """function(x) = 1 + x**2 * P(x**2)."""
    return Fit(
        f"{name} = 1 + x**2 P(x**2)", of_root(lambda x: (function(x) - 1) / x**2), lambda z: z, (0, end**2), tolerance
    )


def exponential(name, rate, end):
    """The last place is twice as large above 1 as below it."""
    return Fit(
        f"{name}(x) = 1 + x P(x)", lambda x: mp.expm1(rate * x) / x, lambda x: x / (2 if x > 0 else 1), (-end, end), 1.2
    )


def erfc_exponent(shifted):
    t = shifted + 0.5
    x = 2 * t / (1 - t)
    return (mp.log(mp.erfc(x) * (1 + 2 * x)) + x * x) / t


def fits(bits):
    half_ln2, eighth_turn, log_reach = 0.3467, 0.791 if bits == 32 else 0.7856, 0.1716
    erf_end, erfc_end = (4, 10.25) if bits == 32 else (6, 27.5)
    return {
        "EXP": exponential("exp", 1, half_ln2),
        "EXP2": exponential("exp2", mp.ln2, 0.5),
        "EXPM1": Fit(
            "expm1(x) = x + x**2 P(x)",
            lambda x: (mp.expm1(x) - x) / x**2,
            lambda x: x**2 / mp.expm1(x),
            (-half_ln2, half_ln2),
            0.25,
        ),
        "X_COTH": even_series("x coth(x)", lambda x: x * mp.coth(x), half_ln2 / 2, 0.1),
        "LOG": Fit(
            "log((1 + s) / (1 - s)) = 2 s + s**3 P(s**2)",
            of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3),
            lambda z: z / 2,
            (0, log_reach**2),
            0.1,
        ),
        "LONG_LOG": Fit(
            "log((1 + s) / (1 - s)) / 2 = s + s**3 / 3 + s**5 P(s**2), closely enough for the largest powers",
            of_root(lambda s: (mp.atanh(s) - s - s**3 / 3) / s**5),
            lambda z: z * z * (104 if bits == 32 else 745),
            (0, log_reach**2),
            0.2,
        ),
        "SIN": odd_series("sin", mp.sin, eighth_turn, 0.2),
        "COS": even_series("cos(x)", mp.cos, eighth_turn, 0.65),
        "X_COT": even_series("x cot(x)", lambda x: x * mp.cot(x), eighth_turn, 0.2),
        "ARCSIN": odd_series("arcsin", mp.asin, 0.5, 0.2),
        "ARCTAN": odd_series("arctan", mp.atan, 0.5, 0.25),
        "ERF_NEAR": Fit(
            "erf(x) = x + x P(x**2)",
            of_root(lambda x: mp.erf(x) / x - 1),
            of_root(lambda x: x / mp.erf(x)),
            (0, 1),
            0.3,
        ),
        "ERF_FAR": Fit(
            "erfc(1 + x) = P(x)**4",
            lambda x: mp.erfc(1 + x) ** 0.25,
            lambda x: 4 * mp.erfc(1 + x) ** 0.75 + mp.erfc(erf_end) ** 0.75 * 40,
            (0, erf_end - 1),
            0.35,
        ),
        "ERFC": Fit(
            "erfc(x) = exp(t P(t - 1/2) - x**2) / (1 + 2 x), where t = x / (x + 2)",
            erfc_exponent,
            lambda shifted: shifted + 0.5,
            (-0.5, erfc_end / (erfc_end + 2) - 0.5),
            0.2,
        ),
        "CBRT": Fit(
            "cbrt(x) = P(x), as a first guess",
            mp.cbrt,
            lambda x: 1 / mp.cbrt(x),
            (0.35, 2.83),
            2.0 ** (PRECISIONS[bits] - 8.5),
        ),
    }


def nearest(number, precision):
    with mp.workprec(precision):
        return float(+number)


def minimax_step(points, scale, errors, terms):
    """The polynomial p that minimises max |errors - scale * p|, by Lawson's reweighted least squares."""
    domain = (points.min(), points.max())
    basis = np.stack([scale * Chebyshev.basis(degree, domain)(points) for degree in range(terms)], axis=1)
    emphasis = np.ones_like(points)
    for _ in range(60):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(basis * root[:, None], errors * root)[0]
        emphasis *= np.abs(errors - basis @ solution)
        emphasis = emphasis / emphasis.max() + 1e-12
    return Chebyshev(solution, domain).convert(kind=Polynomial).coef


def shortest(fit, precision):
    """The coefficients, lowest first, and their largest weighted error."""
    low, high = fit.interval
    points = low + (high - low) * (1 - np.cos(np.pi * (np.arange(POINTS) + 0.5) / POINTS)) / 2
    exact = [mp.mpf(x) for x in points]
    wanted = [fit.function(x) for x in exact]
    weights = np.array([abs(float(fit.weight(x))) for x in exact]) * 2.0**precision

    def errors(coefficients):
        highest_first = coefficients[::-1]
        return weights * [float(y - mp.polyval(highest_first, x)) for x, y in zip(exact, wanted, strict=True)]

    def refit(coefficients, first):
        step = minimax_step(points, weights * points**first, errors(coefficients), len(coefficients) - first)
        for degree, change in enumerate(step, first):
            coefficients[degree] += change

    for terms in count(2):
        coefficients = [mp.mpf(0)] * terms
        for _ in range(3):  # each step is solved in float64, and so gains only that many digits
            refit(coefficients, 0)
        if np.abs(errors(coefficients)).max() > fit.tolerance:
            continue
        for degree in range(terms):
            refit(coefficients, degree)
            coefficients[degree] = mp.mpf(nearest(coefficients[degree], precision))
        return tuple(map(float, coefficients)), np.abs(errors(coefficients)).max()


def pieces(number, *lengths):
    """Positive floats of these many bits, whose sum is the number."""
    found = []
    for length in lengths:
        found.append(float(mp.fadd(number, 0, prec=length, rounding="d")))
        number -= found[-1]
    return tuple(found)


def split_constants():
    """For each: what it is, its value, and its pieces' lengths. A short piece times an exponent is exact."""
    whole, short = {32: (24, 24), 64: (53, 53)}, {32: (15, 24), 64: (41, 53)}
    return {
        "LN2": ("log(2)", mp.ln2, short),
        "LOG10_2": ("log10(2)", mp.log10(2), short),
        "LOG2_E": ("log2(e)", 1 / mp.ln2, whole),
        "LOG10_E": ("log10(e)", 1 / mp.ln10, whole),
        "THIRD": ("1 / 3", mp.mpf(1) / 3, whole),
        "HALF_PI": ("pi / 2", mp.pi / 2, {32: (24, 24, 24), 64: (53, 53, 53)}),
        "HALF_PI_UNFUSED": ("pi / 2, for targets that round every product", mp.pi / 2, {64: (33, 20, 33, 53)}),
    }


def listed(items, indent):
    return fill(", ".join(items) + ",", 120, initial_indent=" " * indent, subsequent_indent=" " * indent)


def table(name, comment, rows):
    entries = [f"    {bits}: (\n{listed(map(repr, numbers), 8)}\n    )," for bits, numbers in rows.items()]
    return "\n".join([f"# {comment}", f"{name}: Table = {{", *entries, "}"])


def sections():
    yield '"""Written by scripts/fit_coefficients.py. Do not edit."""'
    yield "# fmt: off\nTable = dict[int, tuple[float, ...]]  # by the float's width, with the lowest term first"
    for name, fit in fits(64).items():
        found = {bits: shortest(fits(bits)[name], precision) for bits, precision in PRECISIONS.items()}
        print(name, *(f"float{bits}: {len(terms)} terms, error {error:.2f};" for bits, (terms, error) in found.items()))
        yield table(name, fit.meaning, {bits: terms for bits, (terms, _) in found.items()})
    for name, (meaning, number, lengths) in split_constants().items():
        yield table(name, f"The sum is {meaning}", {bits: pieces(number, *each) for bits, each in lengths.items()})
    with mp.workprec(1400):
        words = [f"0x{int(2 / mp.pi * 2 ** (64 * place)) % 2**64:016X}" for place in range(20)]
    yield f"# 2 / pi in base 2**64, from its integer part on\nTWO_OVER_PI = (\n{listed(words, 4)}\n)"


if __name__ == "__main__":
    OUTPUT.write_text("\n\n".join(sections()) + "\n")
