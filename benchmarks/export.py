"""Export time against the number of nodes, and a compiled loss with its gradient against JAX."""

import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from timing import report, seconds_per_call

import taut


def logistic(xp, w, x, y):
    z = w * x
    return (xp.log1p(xp.exp(z)) - y * z).mean()


def huber(xp, w, x, y):
    error = w * x - y
    return xp.where(abs(error) < 1, 0.5 * error**2, abs(error) - 0.5).sum()


def tanh_fit(xp, w, x, y):
    return ((xp.tanh(w * x) - y) ** 2).mean() + 1e-3 * (w * w).sum()


def cross_entropy(xp, w, x, y):
    z = w * x
    z = z - z.max(axis=-1, keepdims=True)
    return -(y * (z - xp.log(xp.exp(z).sum(axis=-1, keepdims=True)))).sum()


def normalised_fit(xp, w, x, y):
    z = w * x
    return (((z - z.mean(axis=-1, keepdims=True)) / z.std(axis=-1, keepdims=True) - y) ** 2).mean()


MILLION, SQUARE = (1_000_000,), (1000, 1000)
LOSSES = [
    (logistic, MILLION, MILLION),
    (huber, MILLION, MILLION),
    (tanh_fit, MILLION, MILLION),
    (tanh_fit, (1000,), SQUARE),
    (cross_entropy, SQUARE, SQUARE),
    (normalised_fit, SQUARE, SQUARE),
]


def race(loss, weights, samples):
    generator = np.random.default_rng(0)
    arrays = [generator.standard_normal(shape, "float32") for shape in (weights, samples, samples)]
    inputs = [taut.placeholder(name, array.shape) for name, array in zip("wxy", arrays, strict=True)]
    value = loss(np, *inputs)
    ours = taut.compile([value, taut.grad(value, inputs[0])], inputs)
    theirs = jax.jit(jax.value_and_grad(lambda *args: loss(jnp, *args)))
    on_device = list(map(jnp.asarray, arrays))
    for actual, expected in zip(ours(*arrays), theirs(*on_device), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4 * float(abs(expected).max()))
    peer = seconds_per_call(lambda: jax.block_until_ready(theirs(*on_device)))
    name = f"{loss.__name__}, weights {'x'.join(map(str, weights))}: JAX"
    report(name, seconds_per_call(ours, *arrays), peer, goal=1.5)


def race_function(rows):
    """A likelihood as an optimiser calls it: on NumPy arrays, with its data captured."""
    generator = np.random.default_rng(0)
    features, labels = generator.standard_normal((rows, 8), "float32"), generator.integers(0, 2, rows).astype("float32")

    def likelihood(xp, w):
        z = features @ w
        return (xp.logaddexp(0, z) - labels * z).mean() + 1e-3 * (w @ w)

    ours, w = taut.value_and_grad(partial(likelihood, np)), np.ones(8, "float32")
    theirs = jax.jit(jax.value_and_grad(partial(likelihood, jnp)))
    for _ in range(5):
        np.testing.assert_allclose(ours(w)[1], theirs(w)[1], rtol=1e-3)
    peer = seconds_per_call(lambda: [np.asarray(x) for x in theirs(w)])
    report(f"value_and_grad of a function, {rows} rows: JAX", seconds_per_call(ours, w), peer, goal=2)


def chain(nodes):
    value = x = taut.placeholder("x", ("n", 3))
    for _ in range(nodes // 3):
        value = np.tanh(value) * x + value
    return value


def scaling(export):
    export(chain(3))
    times = []
    for nodes in (300, 1200, 4800):
        expr, start = chain(nodes), time.perf_counter()
        export(expr)
        times.append(f"{(time.perf_counter() - start) / nodes * 1e6:5.0f} us at {nodes}")
    print(f"{export.__name__:<10} time per node: {', '.join(times)}", flush=True)


if __name__ == "__main__":
    for row in LOSSES:
        race(*row)
    for count in (100, 100_000):
        race_function(count)
    for target in (taut.export.tflite, taut.export.onnx, taut.export.tensorflow):
        scaling(target)
