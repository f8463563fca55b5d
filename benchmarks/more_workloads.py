"""Twenty functions from other fields, for `race.py --workloads`.

They cover what the twelve in workloads.py do not: other elementary functions, integers and 16-bit data, odd and very
short rows, strided and Fortran-order inputs, reductions over outer, middle and several axes, and tiny broadcasts.
"""

from math import isqrt

import numpy
from workloads import Workload, doubles, f32, normal, rows


def black_scholes(np):
    def run(spot, strike, years):
        spread = 0.3 * np.sqrt(years)
        d = (np.log(spot / strike) + 0.065 * years) / spread
        chance = lambda z: 1 / (1 + np.exp(-1.702 * z))  # noqa: E731
        return spot * chance(d) - strike * np.exp(-0.02 * years) * chance(d - spread)

    return run


def srgb(np):
    return lambda x: np.where(x <= 0.0031308, 12.92 * x, 1.055 * x ** (1 / 2.4) - 0.055)


def bearing(np):
    return lambda x, y: np.atan2(y, x) * np.hypot(x, y)


def log_loss(np):
    return lambda z, y: np.mean(np.clip(z, 0, None) - z * y + np.log1p(np.exp(-np.abs(z))))


def planck(np):
    return lambda wavelength, kelvin: 1.19e8 / wavelength**5 / np.expm1(14388 / (wavelength * kelvin))


def integer_hash(np):
    def run(x):
        x = (x ^ (x >> 16)) * 0x45D9F3B
        x = (x ^ (x >> 16)) * 0x45D9F3B
        return (x ^ (x >> 16)) % 1009

    return run


def clock(np):
    return lambda seconds: seconds // 3600 % 24 * 60 + seconds // 60 % 60


def audio_mix(np):
    def run(a, b):
        mixed = (np.astype(a, np.int32) * 23170 + np.astype(b, np.int32) * 30000) >> 15
        return np.astype(np.clip(mixed, -32768, 32767), np.int16)

    return run


def ndvi(np):
    def run(red, infrared):
        r, i = np.astype(red, np.float32), np.astype(infrared, np.float32)
        return (i - r) / (i + r + 1)

    return run


def half_rms(np):
    def run(x):
        wide = np.astype(x, np.float32)
        return wide / np.sqrt(np.mean(wide * wide, axis=-1, keepdims=True) + 1e-6)

    return run


def unit_vectors(np):
    return lambda v: v / np.sqrt(np.sum(v * v, axis=-1, keepdims=True))


def log_softmax(np):
    def run(x):
        shifted = x - np.max(x, axis=-1, keepdims=True)
        return shifted - np.log(np.sum(np.exp(shifted), axis=-1, keepdims=True))

    return run


def nearest(np):
    return lambda points, centres: np.argmin(np.sum((points[:, None, :] - centres) ** 2, axis=-1), axis=1)


def gray(np):
    return lambda rgb, weights: np.sum(np.astype(rgb, np.float32) * weights, axis=-1)


def blend(np):
    return lambda top, bottom: top[..., :3] * top[..., 3:] + bottom * (1 - top[..., 3:])


def power_spectrum(np):
    return lambda pairs: 10 * np.log10(pairs[::2] ** 2 + pairs[1::2] ** 2 + 1e-9)


def fortran_scale(np):
    def run(x):
        low = np.min(x, axis=0)
        return (x - low) / (np.max(x, axis=0) - low)

    return run


def symmetrize(np):
    return lambda a: (a + a.T) / 2


def batch_norm(np):
    def run(x):
        d = x - np.mean(x, axis=(0, 2, 3), keepdims=True)
        return d / np.sqrt(np.mean(d * d, axis=(0, 2, 3), keepdims=True) + 1e-5)

    return run


def segment(np):
    return lambda scores: np.argmax(scores, axis=1)


def uniform(count, low, high, dtype=numpy.float64):
    return lambda rng, n: tuple(rng.uniform(low, high, n).astype(dtype) for _ in range(count))


def integers(count, low, high, dtype):
    return lambda rng, n: tuple(rng.integers(low, high, n, dtype=dtype) for _ in range(count))


def picture(rng, n, channels):
    return rng.random((isqrt(n // 3), isqrt(n // 3) + 1, channels), dtype=f32)


def feature_maps(rng, n, channels):
    side = isqrt(n // (2 * channels))
    return normal(rng, 2, channels, side, side)


WORKLOADS = {
    "options": Workload(uniform(3, 0.5, 2), black_scholes),
    "srgb": Workload(uniform(1, 0, 1, f32), srgb),
    "bearing": Workload(doubles(2), bearing, numexpr="arctan2(b, a) * hypot(a, b)"),
    "log_loss": Workload(lambda rng, n: (normal(rng, n), f32(rng.integers(0, 2, n))), log_loss),
    "planck": Workload(lambda rng, n: (rng.uniform(0.4, 2, n), rng.uniform(2000, 9000, n)), planck),
    "hash": Workload(integers(1, 0, 2**31, numpy.int32), integer_hash),
    "clock": Workload(integers(1, 0, 2**33, numpy.int64), clock),
    "audio_mix": Workload(integers(2, -32768, 32768, numpy.int16), audio_mix),
    "ndvi": Workload(integers(2, 0, 10000, numpy.uint16), ndvi),
    "half_rms": Workload(lambda rng, n: (rows(rng, n, 333).astype(numpy.float16),), half_rms),
    "unit": Workload(lambda rng, n: (normal(rng, n // 3, 3, dtype=numpy.float64),), unit_vectors),
    "logsoftmax": Workload(lambda rng, n: (rows(rng, n, 10),), log_softmax),
    "nearest": Workload(lambda rng, n: (normal(rng, n // 32, 2), normal(rng, 16, 2)), nearest),
    "gray": Workload(lambda rng, n: (numpy.uint8(picture(rng, n, 3) * 255), f32([0.299, 0.587, 0.114])), gray),
    "blend": Workload(lambda rng, n: (picture(rng, n, 4), picture(rng, n, 3)), blend),
    "spectrum": Workload(lambda rng, n: (normal(rng, n),), power_spectrum),
    "fortran": Workload(lambda rng, n: (normal(rng, 37, n // 37).T,), fortran_scale),
    "symmetrize": Workload(lambda rng, n: (normal(rng, isqrt(n), isqrt(n)),), symmetrize),
    "batch_norm": Workload(lambda rng, n: (feature_maps(rng, n, 16),), batch_norm),
    "segment": Workload(lambda rng, n: (feature_maps(rng, n, 21),), segment),
}
