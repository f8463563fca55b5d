"""Checks, the builder and small expressions, each beside the code that users would otherwise write."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float32
from timing import report, seconds_per_call

import taut

SHAPE = (3000, 3000)
COUNT = SHAPE[0] * SHAPE[1]


def race(name, ours, theirs, goal=None):
    report(name, seconds_per_call(ours), seconds_per_call(theirs), goal)


def finite_check(values):
    x = taut.placeholder("x", values.shape, "float32")
    for name, formula in {"x * 2 + 1": x * 2 + 1, "tanh(x) * x": np.tanh(x) * x}.items():
        checked, plain = taut.compile(formula, finite=True), taut.compile(formula)
        race(f"finite=True on {name}, against unchecked", lambda f=checked: f(values), lambda f=plain: f(values), 0.91)


def large_tensors(values):
    schema = taut.Schema(SHAPE, "float32", finite=True)
    race(
        "F32Tensor, against copy and isfinite",
        lambda: taut.F32Tensor(SHAPE, values),
        lambda: np.isfinite(values.copy()).all(),
        2,
    )
    race("finiteness, against isfinite", lambda: schema.check(values), lambda: np.isfinite(values).all(), 2)


def builder():
    shaped = taut.of("float32").with_shape(SHAPE)
    pattern = np.array([5, 3, 5], np.float32)
    random = np.random.default_rng(0)
    race("and_fill, against np.tile", lambda: shaped.and_fill(5, 3, 5), lambda: np.tile(pattern, COUNT // 3), 2)
    race(
        "and_seed, against default_rng",
        lambda: shaped.and_seed(0),
        lambda: random.standard_normal(SHAPE, np.float32),
        4,
    )
    race(
        "and_where(i * 5 - 30), against NumPy",
        lambda: shaped.and_where(lambda i, at: i * 5 - 30),
        lambda: (np.arange(COUNT) * 5 - 30).astype(np.float32),
        4,
    )
    rows, columns = np.ogrid[: SHAPE[0], : SHAPE[1]]
    race(
        "and_where(row * 0.5 + column % 7), against NumPy",
        lambda: shaped.and_where(lambda i, at: at[0] * 0.5 + at[1] % 7),
        lambda: (rows * 0.5 + columns % 7).astype(np.float32),
        4,
    )


def small_calls():
    image = np.zeros((8, 224, 224, 3), np.float32)
    schema, annotation = taut.Schema(("batch", 224, 224, 3), "float32"), Float32[np.ndarray, "batch 224 224 3"]
    race(
        "shape and dtype check, against jaxtyping",
        lambda: schema.check(image),
        lambda: isinstance(image, annotation),
        2,
    )
    values = np.arange(16, dtype=np.float32)
    ours, theirs = taut.tensor(values), jnp.asarray(values)
    race(
        "(t * 2 + 1).eval(), against eager JAX",
        lambda: (ours * 2 + 1).eval(),
        lambda: (theirs * 2 + 1).block_until_ready(),
        2,
    )
    compiled = taut.compile(taut.placeholder("x", ("n",), "float32") * 2 + 1)
    race("compiled x * 2 + 1, against NumPy", lambda: compiled(values), lambda: values * 2 + 1)


if __name__ == "__main__":
    normal = np.random.default_rng(0).standard_normal(SHAPE, np.float32)
    finite_check(normal)
    large_tensors(normal)
    builder()
    small_calls()
