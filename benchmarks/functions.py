"""NumPy's composite functions, each fused on its own, beside NumPy. Arguments select the calls that contain them."""

import sys

import numpy as np
from timing import report, seconds_per_call

import taut

CALLS = """
np.pad(image, ((2, 2), (2, 2), (0, 0))) | np.pad(m, 3, 'reflect') | np.pad(m, 1, 'edge') | np.roll(m, (1, 1), (0, 1))
np.tile(row, (500, 2)) | np.repeat(image, 2, axis=0).repeat(2, axis=1) | np.diff(m, 2) | np.gradient(m)
np.cross(points, points[::-1]) | np.linalg.norm(points, axis=1) | np.linalg.norm(m) | np.trapezoid(m, dx=0.1)
np.nanmean(m, axis=0) | np.nanstd(m, axis=1) | np.nanmax(m, axis=1) | np.average(m, axis=1, weights=row)
np.clip(m, -1, 1) | np.round(m, 2) | np.nan_to_num(m) | np.isclose(m, m.T) | np.select([m < -1, m > 1], [-m, m * m], 0.0)
np.polyval([1.0, -2.0, 0.5, 3.0], m) | np.sinc(m) | np.triu(m) | np.trace(m) | np.outer(row, row) | np.kron(m[:30, :30], m[:30, :30])
np.take_along_axis(m, order, 1) | np.take(m, order[0], axis=1) | m[order[0]] | np.count_nonzero(m > 0, axis=0)
np.argsort(m, kind='stable') | np.argsort(m.ravel(), kind='stable') | np.argsort(m.reshape(-1, 40), kind='stable')
np.einsum('ij,ij->i', m, m) | np.einsum('ij,j->i', m, row) | np.einsum('ij,ij->i', points, points) | np.vecdot(m, m)
np.convolve(signal, row[:5], 'same') | np.convolve(signal, row[:31], 'valid') | np.cumsum(m, axis=1)
np.lib.stride_tricks.sliding_window_view(signal, 16).mean(axis=1) | np.meshgrid(row, row) | np.linspace(0, 1, signal.size)
"""


def main() -> None:
    random = np.random.default_rng(0)
    arrays = {
        "m": random.standard_normal((1000, 1000), "float32"),
        "row": random.random(1000, "float32"),
        "signal": random.standard_normal(500_000),
        "points": random.standard_normal((200_000, 3)),
        "image": random.integers(0, 256, (480, 640, 3), "uint8"),
        "order": random.integers(0, 1000, (1000, 1000)),
    }
    for call in CALLS.strip().replace("\n", " | ").split(" | "):
        if all(word in call for word in sys.argv[1:]):
            plain = eval(f"lambda {', '.join(arrays)}: {call}", {"np": np})
            ours, theirs = (seconds_per_call(f, *arrays.values()) for f in (taut.fuse(plain), plain))
            report(call[-52:], ours, theirs, goal=1)


if __name__ == "__main__":
    main()
