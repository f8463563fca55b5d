"""Arguments that strain the elementary functions, and the measure of their error."""

import numpy as np
from scipy import special

from taut.codegen.elementary import FUNCTIONS

NAMES = sorted(FUNCTIONS)


def ufunc(name):
    return getattr(special if name.startswith("erf") else np, name)


def _signed(rng, sizes):
    return sizes * rng.choice([-1, 1], len(sizes))


def _spread(rng, dtype, count):
    """`count` each from every binade, several everyday ranges, and where functions have zeros, poles or limits."""
    info = np.finfo(dtype)
    lowest, near = info.minexp - info.nmant, _signed(rng, 2 ** rng.uniform(-info.nmant - 1, 0, count))
    groups = [
        _signed(rng, 2 ** rng.uniform(lowest, info.maxexp - 1e-3, count)),
        _signed(rng, 2 ** rng.uniform(-10, 60, count)),
        *(rng.uniform(-end, end, count) for end in (0.6, 1.2, 3, 8, 30, -lowest)),
        _signed(rng, 1 + near),
        np.rint(2 ** rng.uniform(0, 45, count)) * (np.pi / 2),
        rng.choice([lowest, info.minexp, info.maxexp], count) * rng.choice([1, np.log(2)], count) + 2 * near,
    ]
    return np.concatenate(groups).astype(dtype)


def arguments(name, dtype, count, rng):
    x = _spread(rng, dtype, count)
    if ufunc(name).nin == 1:
        return (x,)
    other = rng.permutation(_spread(rng, dtype, count))
    with np.errstate(all="ignore"):
        if "power" in name:  # exponents that take the result all over the range
            related = rng.uniform(-1.2, 1.2, len(x)) * np.finfo(dtype).maxexp / np.log2(abs(x))
            related = np.where(x < 0, np.rint(related), related)
        else:
            related = x * rng.uniform(-3, 3, len(x))
        return np.tile(x, 2), np.concatenate([other, related]).astype(dtype)


def errors_in_ulp(name, operands, got, wide):
    """`wide` holds the true values in a wider type. A wrong NaN, infinity or sign of zero is an infinite error."""
    info = np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        size = abs(wide)
        if name.startswith("logaddexp"):  # the larger operand and the logarithm may cancel
            size = np.fmax(size, abs(wide - np.maximum(*operands)))
        exponent = np.where(size == 0, info.minexp, np.frexp(size)[1] - 1)
        unit = np.ldexp(wide.dtype.type(1), np.clip(exponent, info.minexp, info.maxexp - 1) - info.nmant)
        errors = np.nan_to_num(abs(got - wide) / unit, nan=np.inf, posinf=np.inf)
        errors[(np.isinf(got) & (got == wide.astype(got.dtype))) | (np.isnan(got) & np.isnan(wide))] = 0
        errors[(got == 0) & (wide == 0) & (np.signbit(got) != np.signbit(wide))] = np.inf
    return errors
