"""Writes src/taut/functions/rationals.py: the quotients of polynomials behind SciPy's special functions.

    python scripts/fit_rationals.py

Each is the shortest whose relative error is within the tolerance. It is a least-squares fit at Chebyshev's points,
made linear by dividing by the previous round's denominator.
"""

from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import NamedTuple

import mpmath as mp
from fit_coefficients import listed

OUTPUT = Path(__file__).parent.parent / "src/taut/functions/rationals.py"
POINTS = 100
ROOT = mp.findroot(mp.digamma, 1.46)


class Fit(NamedTuple):
    meaning: str
    function: Callable
    interval: tuple[float, float]
    tolerance: float = 2.0**-55
    divides: bool = True


def stirling(z):
    x = 1 / mp.sqrt(z)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def digamma_far(z):
    x = 1 / mp.sqrt(z)
    return (mp.log(x) - 1 / (2 * x) - mp.digamma(x)) / z


def quantile_near(z):
    q = mp.sqrt(0.1875 - z)
    return mp.sqrt(2) * mp.erfinv(2 * q) / q


def quantile_far(z):
    r = z + 1.5
    return mp.findroot(lambda x: mp.log(mp.ncdf(-x)) + r * r, 1.4 * r)


FITS = {
    "GAMMALN": Fit("gammaln(x) = (x - 1) (x - 2) R(x)", lambda x: mp.loggamma(x) / ((x - 1) * (x - 2)), (0.5, 8)),
    "STIRLING": Fit("What Stirling's formula lacks is P(1 / x**2) / x", stirling, (0, 1 / 64), 2.0**-50, False),
    "DIGAMMA": Fit("digamma(x) = (x - root) R(x) / x", lambda x: x * mp.digamma(x) / (x - ROOT), (0, 8)),
    "DIGAMMA_FAR": Fit(
        "digamma(x) = log(x) - 1 / (2 x) - P(1 / x**2) / x**2", digamma_far, (0, 1 / 64), 2.0**-46, False
    ),
    "NDTRI": Fit("ndtri(1 / 2 + q) = q R(3 / 16 - q**2)", quantile_near, (0.1875 - 0.425**2, 0.1875)),
    "NDTRI_FAR": Fit("ndtri(exp(-r**2)) = -R(r - 3 / 2)", quantile_far, (0.1, 26)),
}


def fitted(points, values, above, below):
    """The two polynomials of these degrees, lowest term first, and their largest error."""
    denominators = [1] * len(points)
    for _ in range(4 if below else 1):
        rows = [
            [x**k / (y * d) for k in range(above + 1)] + [-(x**k) / d for k in range(1, below + 1)]
            for x, y, d in zip(points, values, denominators, strict=True)
        ]
        found = list(mp.lu_solve(mp.matrix(rows), mp.matrix([1 / mp.mpf(d) for d in denominators])))
        top, bottom = found[: above + 1], [1, *found[above + 1 :]]
        denominators = [mp.polyval(bottom[::-1], x) for x in points]
    ratios = (mp.polyval(top[::-1], x) / (d * y) for x, y, d in zip(points, values, denominators, strict=True))
    return top, bottom, max(abs(ratio - 1) for ratio in ratios)


def shortest(fit):
    low, high = map(mp.mpf, fit.interval)
    points = [low + (high - low) * mp.sin(mp.pi * (k + 0.5) / (2 * POINTS)) ** 2 for k in range(POINTS)]
    values = list(map(fit.function, points))
    for degree in count(3):
        top, bottom, error = fitted(points, values, degree, degree * fit.divides)
        if error < fit.tolerance:
            return [top, bottom] if fit.divides else [top]


def numbers(polynomial, indent):
    return listed([repr(float(term)) for term in polynomial], indent)


def sections():
    yield '"""Written by scripts/fit_rationals.py. Do not edit.\n\nP is a polynomial, lowest term first. R is two.\n"""'
    yield f"# fmt: off\nDIGAMMA_ROOT = {float(ROOT)!r}, {float(ROOT - float(ROOT))!r}  # their sum"
    for name, fit in FITS.items():
        found = shortest(fit)
        body = "\n".join(f"    (\n{numbers(each, 8)}\n    )," for each in found) if fit.divides else numbers(*found, 4)
        yield f"# {fit.meaning}\n{name} = (\n{body}\n)"


if __name__ == "__main__":
    OUTPUT.write_text("\n\n".join(sections()) + "\n")
