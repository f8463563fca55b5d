"""Functions as people write them, each with a maker of arguments. `scale=1` gives real sizes."""

import math

import numpy as np


def prepare(frame, mean, std, size):  # uint8 BGR frame -> padded NCHW float32
    h, w, _ = frame.shape
    canvas = np.full((size, size, 3), 114, np.uint8)
    canvas[:h, :w] = frame[..., ::-1]
    x = canvas.astype(np.float32)
    x /= 255
    return np.ascontiguousarray(((x - mean) / std).transpose(2, 0, 1)[None])


def detections(q, scale, zero, threshold):  # int8 (1, 84, 8400) head -> boxes, best first
    p = (q[0].T.astype(np.float32) - zero) * scale
    score, label = p[:, 4:].max(axis=1), p[:, 4:].argmax(axis=1)
    keep = score > threshold
    centre, half = p[keep, :2], p[keep, 2:4] / 2
    box = np.concatenate([centre - half, centre + half], axis=1).clip(0, 1)
    order = np.argsort(-score[keep], kind="stable")
    return box[order], score[keep][order], label[keep][order]


def top_k(logits, temperature, k):
    z = logits / temperature
    p = np.exp(z - z.max(axis=-1, keepdims=True))
    p /= p.sum(axis=-1, keepdims=True)
    best = np.argsort(-p, axis=-1, kind="stable")[:, :k]
    return best, np.take_along_axis(p, best, axis=-1)


def diffuse(u, rate, steps):  # updates its argument through a view
    for _ in range(steps):
        c = u[1:-1, 1:-1]
        c += rate * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * c)
    return np.stack(np.gradient(u))


def option_prices(spot, strike, years, rate, volatility):  # finance: Black-Scholes
    from scipy.special import erf

    def cdf(x):
        return 0.5 * (1 + erf(x / math.sqrt(2)))

    spread = volatility * np.sqrt(years)
    d1 = (np.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
    discounted = strike * np.exp(-rate * years)
    call = spot * cdf(d1) - discounted * cdf(d1 - spread)
    return {"call": call, "put": call - spot + discounted}


def gravity(position, mass, softening):  # astronomy: accelerations of n bodies
    offset = position[None, :, :] - position[:, None, :]
    distance = np.sqrt((offset**2).sum(axis=-1) + softening**2)
    return (offset * (mass / distance**3)[..., None]).sum(axis=1)


def log_mel(samples, filters, width, hop):  # audio
    emphasised = np.append(samples[0], samples[1:] - 0.97 * samples[:-1])
    frames = np.lib.stride_tricks.sliding_window_view(emphasised, width)[::hop] * np.hanning(width)
    power = np.abs(np.fft.rfft(frames)) ** 2 / width
    return 10 * np.log10(np.maximum(power @ filters, 1e-10))


def vegetation(red, infrared, cloud):  # remote sensing: anomalies of a vegetation index
    red, infrared = red.astype(np.float32), infrared.astype(np.float32)
    with np.errstate(invalid="ignore", divide="ignore"):
        index = (infrared - red) / (infrared + red)
    index[cloud > 200] = np.nan
    return (index - np.nanmean(index, axis=0)) / np.nanstd(index, axis=0)


def k_means(points, centres, tolerance):  # statistics: a loop that ends on its data
    for _ in range(10):
        nearest = ((points[:, None, :] - centres) ** 2).sum(axis=2).argmin(axis=1)
        counts = np.bincount(nearest, minlength=len(centres))
        sums = np.stack([np.bincount(nearest, column, len(centres)) for column in points.T], axis=1)
        moved = sums / np.maximum(counts, 1)[:, None]
        if np.abs(moved - centres).max() < tolerance:
            break
        centres = moved
    return centres, nearest


def adam(weights, gradient, first, second, step, rate=1e-3, betas=(0.9, 0.999)):  # machine learning, in place
    first *= betas[0]
    first += (1 - betas[0]) * gradient
    second *= betas[1]
    second += (1 - betas[1]) * gradient**2
    weights -= rate * (first / (1 - betas[0] ** step)) / (np.sqrt(second / (1 - betas[1] ** step)) + 1e-8)


def _head(rng, anchors):
    q = rng.integers(-128, -100, (1, 84, anchors), dtype=np.int8)
    q[0, :4] = rng.integers(-128, 128, (4, anchors))
    found = rng.choice(anchors, max(1, anchors // 100), replace=False)
    q[0, rng.integers(4, 84, found.size), found] = rng.integers(0, 128, found.size)
    return q


def arguments(function, scale, rng):
    def n(size):
        return max(4, int(size * scale))

    def floats(*shape):
        return rng.standard_normal(shape, dtype=np.float32)

    return {
        prepare: lambda: (
            rng.integers(0, 256, (n(480), n(640), 3), dtype=np.uint8),
            np.float32([0.485, 0.456, 0.406]),
            np.float32([0.229, 0.224, 0.225]),
            n(640),
        ),
        detections: lambda: (_head(rng, n(8400)), 1 / 255, -128, 0.25),
        top_k: lambda: (floats(8, n(32000)), 0.7, 5),
        diffuse: lambda: (rng.random((n(1000), n(1000))), 0.1, 20),
        option_prices: lambda: (*rng.uniform(50, 150, (2, n(500_000))), rng.uniform(0.1, 2, n(500_000)), 0.03, 0.2),
        gravity: lambda: (rng.standard_normal((n(600), 3)), rng.random(n(600)), 0.01),
        log_mel: lambda: (floats(n(480_000) + 400), rng.random((201, 80)), 400, 160),
        vegetation: lambda: (
            *rng.integers(1, 10_000, (2, 24, n(256), n(256)), dtype=np.uint16),
            rng.integers(0, 256, (24, n(256), n(256)), dtype=np.uint8),
        ),
        k_means: lambda: (rng.standard_normal((n(50_000), 4)), rng.standard_normal((8, 4)), 1e-3),
        adam: lambda: (*(floats(n(1_000_000)) for _ in range(3)), floats(n(1_000_000)) ** 2, 3),
    }[function]()


FUNCTIONS = [prepare, detections, top_k, diffuse, option_prices, gravity, log_mel, vegetation, k_means, adam]
