"""Whole programs from several fields, beside the undecorated function and Numba; then lengths that keep changing."""

import heapq
import itertools
import time

import numba
import numpy as np
from timing import report, seconds_per_call

import taut

rng = np.random.default_rng(0)


def shortest_paths(starts, neighbours, weights):
    distance, heap = np.full(len(starts) - 1, np.inf), [(0.0, 0)]
    distance[0] = 0
    while heap:
        cost, node = heapq.heappop(heap)
        for edge in range(starts[node], starts[node + 1]):
            if cost + weights[edge] < distance[neighbours[edge]]:
                distance[neighbours[edge]] = cost + weights[edge]
                heapq.heappush(heap, (cost + weights[edge], neighbours[edge]))
    return distance


def edit_distance(a, b):
    before = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        now = [i]
        for j, y in enumerate(b, 1):
            now.append(min(before[j] + 1, now[-1] + 1, before[j - 1] + (x != y)))
        before = now
    return before[-1]


def edges(image):
    out, kernel = np.zeros(image.shape, np.float32), np.array([[1, 0, -1], [2, 0, -2], [1, 0, -1]])
    for y in range(1, image.shape[0] - 1):
        for x in range(1, image.shape[1] - 1):
            patch = image[y - 1 : y + 2, x - 1 : x + 2]
            out[y, x] = np.hypot((patch * kernel).sum(), (patch * kernel.T).sum())
    return out


def runge_kutta(state, dt, steps):
    def slope(s):
        return np.array([10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]])

    for _ in range(steps):
        k1 = slope(state)
        k2 = slope(state + dt / 2 * k1)
        k3 = slope(state + dt / 2 * k2)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + slope(state + dt * k3))
    return state


def wave_packet(x):
    y = np.empty_like(x)
    for i in range(len(x)):
        y[i] = np.exp(-(x[i] ** 2)) * np.sin(x[i]) if x[i] > 0.1 else 0.0
    return y


def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1)
    for item in range(len(weights)):
        for room in range(capacity, weights[item] - 1, -1):
            best[room] = max(best[room], best[room - weights[item]] + values[item])
    return best


def insertion_sort(values):
    a = values.copy()
    for i in range(1, len(a)):
        j = i
        while j > 0 and a[j - 1] > a[j]:
            a[j - 1], a[j] = a[j], a[j - 1]
            j -= 1
    return a


CALLS = [
    (shortest_paths, np.arange(0, 30_001, 6), rng.integers(0, 5000, 30_000), rng.random(30_000)),
    (edit_distance, rng.bytes(300), rng.bytes(300)),
    (edges, rng.integers(0, 256, (200, 200), np.uint8)),
    (runge_kutta, np.ones(3), 1e-3, 5000),
    (wave_packet, rng.random(100_000)),
    (knapsack, rng.integers(1, 50, 100), rng.random(100), 1000),
    (insertion_sort, rng.random(1000)),
]


def race(function, *args):
    fused, peer = taut.fuse(function), numba.njit(function)
    np.testing.assert_allclose(fused(*args), function(*args), rtol=1e-6)
    for _ in range(300):
        fused(*args)
    ours = seconds_per_call(fused, *args)
    report(f"{function.__name__}: undecorated", ours, seconds_per_call(function, *args))
    peer(*args)
    report(f"{function.__name__}: Numba", ours, seconds_per_call(peer, *args))


def normalise(x):
    return (x - x.mean()) / (x.std() + 1e-6)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def ragged(function, *width):
    """Each timed call has a length that the function has never seen."""
    lengths, values, fused = rng.permutation(np.arange(20, 3020)), rng.random((3020, *width)), taut.fuse(function)
    warming, fresh = [values[:n] for n in lengths[:2000]], [values[:n] for n in lengths[2000:]]

    def seconds(run, batch):
        start = time.perf_counter()
        for x in batch:
            run(x)
        return (time.perf_counter() - start) / len(batch)

    seconds(fused, warming)
    ours = seconds(fused, fresh)
    report(f"{function.__name__}, a new length at each call: NumPy", ours, seconds(function, fresh), goal=3)
    fixed, middle = taut.fuse(function), list(itertools.repeat(values[:1520], 1000))
    seconds(fixed, middle)
    report(f"{function.__name__}, the same: taut on one length", ours, seconds(fixed, middle))


if __name__ == "__main__":
    for call in CALLS:
        race(*call)
    ragged(normalise)
    ragged(softmax, 16)
