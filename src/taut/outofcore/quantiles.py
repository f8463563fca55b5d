"""Exact medians and quantiles of more values than a block can span, by radix selection.

Each value has an unsigned key that sorts as it does. A pass counts the next digit of the keys that begin as a wanted
one is known to, which tells that digit of it. After the last pass the keys are whole, and so are the values.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import INT64, Array, DType, fits_kernels, is_float
from taut.errors import SchemaError
from taut.graph import Node, Operation, Shape, reference
from taut.graph.leaves import INPUT

NAMES = ("median", "quantile", "percentile", "nanmedian", "nanquantile", "nanpercentile")

_KEY: DType = np.dtype(np.uint64)
_WIDEST_DIGIT = 16
_AT_ONCE = 1 << 16  # so that the keys stay in the cache
_PIECES = 8  # a block is counted in at least so many, which keeps the temporaries smaller than it

# The constants alpha and beta of the continuous methods, from Hyndman and Fan, "Sample quantiles in statistical
# packages" (1996).
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_PLACES: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda n, q: (n - 1) * q,
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q - 1) + np.floor(n * q)) / 2,
    "closest_observation": lambda n, q: np.where((n * q - 1.5) % 2 == 1, n * q - 1.5, np.floor(n * q - 0.5)),
}
_DISCRETE = ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")


def _places(counts: Array, levels: Array, method: str) -> Array:
    """Where each level lies among each lane's sorted values, counted from 0. `counts` are of the first digits."""
    n = counts[..., 0, :].sum(-1, keepdims=True).astype(float)
    if method in _PLACES:
        places = _PLACES[method](n, levels)
    else:
        alpha, beta = _PLOTTING_POSITIONS[method]
        places = n * levels + (alpha + levels * (1 - alpha - beta)) - 1
    clipped: Array = np.clip(places, 0, np.maximum(n - 1, 0))
    return clipped


def _keys(values: Array) -> Array:
    bits = values.view(f"u{values.itemsize}")
    top = bits.dtype.type(1 << 8 * values.itemsize - 1)
    if not is_float(values.dtype):
        return bits ^ top if values.dtype.kind == "i" else bits
    keys: Array = (values.view(f"i{values.itemsize}") >> 8 * values.itemsize - 1).view(bits.dtype)
    keys |= top
    keys ^= bits
    return keys


def _values(keys: Array, dtype: DType) -> Array:
    keys = keys.astype(f"u{dtype.itemsize}")
    top = keys.dtype.type(1 << 8 * dtype.itemsize - 1)
    if not is_float(dtype):
        return (keys ^ top if dtype.kind == "i" else keys).view(dtype)
    return np.where(keys & top, keys ^ top, ~keys).view(dtype)


def _infer_counts(x: Node, *known: Node, over: tuple[int, ...], shift: int, bits: int) -> tuple[Shape, DType]:
    lanes = tuple(1 if axis in over else length for axis, length in enumerate(x.shape))
    return (*lanes, known[0].shape[-1] if known else 1, 1 << bits), INT64


def _count_digits(x: Array, known: Array | None = None, *, over: tuple[int, ...], shift: int, bits: int) -> Array:
    """For each lane and each `known` start of a key, how many keys go on with each digit. NaN is not counted."""
    lanes = tuple(1 if axis in over else length for axis, length in enumerate(x.shape))
    counts = np.zeros((*lanes, 1 if known is None else known.shape[-1], 1 << bits), INT64)
    flags: Any = ["external_loop", "buffered"]
    for lane in np.ndindex(lanes):
        part = x[tuple(slice(None) if axis in over else at for axis, at in enumerate(lane))]
        starts, places = np.unique([0] if known is None else known[lane], return_inverse=True)
        found = np.zeros(len(starts) << bits, INT64)
        for piece in np.nditer(part, flags, buffersize=min(_AT_ONCE, max(x.size // _PIECES, 1024))):
            values = np.asarray(piece)
            if is_float(x.dtype) and (missing := np.isnan(values)).any():
                values = values[~missing]
            digits = _keys(values) >> shift
            if known is not None:
                heads = digits >> bits
                digits = digits[np.isin(heads, starts.astype(heads.dtype))].astype(_KEY)
                digits = np.searchsorted(starts, digits >> bits).astype(_KEY) << bits | digits & (1 << bits) - 1
            np.add.at(found, digits.astype(np.intp), 1)
        counts[lane] = found.reshape(len(starts), -1)[places]
    return counts


def _ranks(first: Array, levels: Array, *, method: str) -> Array:
    """The ranks of the values on either side of each level."""
    places = _places(first, levels, method)
    return np.concatenate([np.floor(places), np.ceil(places)], -1).astype(_KEY)


def _narrow(counts: Array, ranks: Array, known: Array | None = None) -> Array:
    """The starts of the wanted keys with one digit more, and their ranks among the keys that start so."""
    ends = np.cumsum(counts, -1, _KEY)
    before = ends <= ranks[..., None]
    digits = np.count_nonzero(before, -1).astype(_KEY)
    skipped = np.where(before, ends, 0).max(-1)
    return np.stack([digits if known is None else known * _KEY.type(counts.shape[-1]) + digits, ranks - skipped])


def _interpolate(
    keys: Array, first: Array, levels: Array, peak: Array, *, shape: Shape, dtype: DType, method: str, weak: bool,
    name: str,
) -> Array:  # fmt: skip
    """NumPy itself takes the last step, between the two neighbours, so that the result has its bits."""
    places, neighbours = _places(first, levels, method), _values(keys, peak.dtype)
    result = np.empty(places.shape, dtype)
    for *lane, level in np.ndindex(places.shape):
        pair, fraction = neighbours[(*lane, slice(level, None, len(levels)))], places[(*lane, level)] % 1
        if name.endswith("median"):
            result[(*lane, level)] = np.mean(pair if fraction else pair[:1])
        else:
            result[(*lane, level)] = (
                pair[0] if method in _DISCRETE else np.quantile(pair, float(fraction) if weak else fraction)
            )
    if is_float(peak.dtype):
        result[~first[..., 0, :].any(-1) if name.startswith("nan") else np.isnan(peak)] = np.nan
    return np.moveaxis(result, -1, 0).reshape(shape)


DIGIT_COUNTS = Operation("digit_counts", _infer_counts, _count_digits)
_RANKS = Operation("ranks", lambda first, levels, **_: ((*first.shape[:-2], 2 * levels.shape[0]), _KEY), _ranks)
_NARROW = Operation("narrow", lambda counts, ranks, *_: ((2, *ranks.shape), _KEY), _narrow)


@cache
def _last_step(name: str) -> Operation:
    """The step has the name of what was asked for, which messages give."""
    return Operation(name, lambda *_, shape, dtype, **__: (shape, dtype), _interpolate)


def _levels(node: Node) -> Array | None:
    """The fractions that were asked for, if they are known."""
    if len(node.args) == 1:
        return np.array([0.5])
    if any(part.op is INPUT for part in graph.topological(node.args[1:])):
        return None
    whole = 100 if node.op.name.endswith("percentile") else 1
    levels: Array = np.true_divide(reference.evaluate(node.args[1:])[0], whole).astype(float).reshape(-1)
    if not ((levels >= 0) & (levels <= 1)).all():
        raise SchemaError(f"error in {node.op.name}: q must be between 0 and {whole}")
    return levels


def by_selection(node: Node, budget: int) -> Node:
    """A median or a quantile as passes that count digits, where a block could not span it and the counts fit."""
    x, axes, method = node.args[0], node.attrs["axes"], node.attrs.get("method", "linear")
    length = math.prod(x.dims[axis] for axis in axes)
    is_short = length * x.dtype.itemsize <= budget // 16
    if is_short or not fits_kernels(x.dtype) or (levels := _levels(node)) is None or not len(levels):
        return node
    width, wanted = 8 * x.dtype.itemsize, math.prod(x.dims) // length * 2 * len(levels)
    for widest in range(_WIDEST_DIGIT, 0, -1):
        bits = -(-width // (passes := -(-width // widest)))
        if (wanted << bits) * INT64.itemsize * max(64, 8 * passes) <= budget:
            break
    else:
        return node
    given, known = graph.data(levels), list[Node]()
    for done in range(0, width, bits):
        counts = DIGIT_COUNTS(x, *known, over=axes, shift=max(width - done - bits, 0), bits=min(bits, width - done))
        if not done:
            first, ranks = counts, _RANKS(counts, given, method=method)
        narrowed = _NARROW(counts, ranks, *known)
        known, ranks = [graph.index(narrowed, 0)], graph.index(narrowed, 1)
    peak = graph.reduce("max", x, axes, keepdims=True)  # NaN if any value is, and by a way that blame can follow
    options = {"method": method, "weak": node.args[-1].weak, "name": node.op.name}
    return _last_step(node.op.name)(known[0], first, given, peak, shape=node.shape, dtype=node.dtype, **options)
