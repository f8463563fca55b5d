"""Seeded short formulas of the kinds that optimisers rewrite, with results that must match NumPy to the bit."""

import contextlib
import random

import numpy as np

import taut
from taut import graph
from taut.graph import reference

SHAPES = [(), (1,), (1, 1), (3,), (1, 3), (3, 1), (3, 3), (1, 1, 1), (2, 3, 3), (0,), (0, 3)]
FLOATS = [0.0, -0.0, 1, -1, 2, 3, 41, 0.1, -2.5, 300.7, 2049, 1e-20, 1e30, np.inf, -np.inf, np.nan]
INTEGERS = [0, 1, 2, 3, -1, -7, 100, 300, 70000, 2**24 + 1, 2**31 - 1, 2**40 + 3]
DTYPES = ["float32"] * 4 + ["float64", "float16", "int32", "int64", "uint8", "int8", "int16", "bool"]
BINARY = [np.add, np.subtract, np.multiply, np.divide] * 3 + [np.less, np.greater_equal, np.equal, np.not_equal]
BINARY += [np.logical_and, np.floor_divide, np.remainder]
UNARY = [np.negative, np.logical_not, np.abs, np.square, np.floor, np.isnan, lambda x: 1 / x, lambda x: x.T]
UNARY += [lambda x: x[None], lambda x: x.reshape(-1), lambda x: x[..., ::-1], lambda x: x[1:], lambda x: x[..., 0]]
UNARY += [lambda x: x[[0]], lambda x: x[..., [2, 0]], lambda x: x[:5], lambda x: x.any(axis=-1), lambda x: x.argmax(0)]
UNARY += [lambda x: x.reshape(x.shape[::-1]), lambda x: np.argsort(x, kind="stable")[..., :2]]


class RandomFormula:
    def __init__(self, seed, dtypes=DTYPES):
        self.random, self.seed, self.dtypes = random.Random(seed), seed, dtypes
        self.feeds, self.arrays, self.parts = {}, {}, []
        self.result = self.placeholder()
        steps = [self.unary, self.binary, self.binary, self.cast, self.other]
        for _ in range(self.random.randint(2, 6)):
            with contextlib.suppress(TypeError, ValueError, IndexError, OverflowError), np.errstate(all="ignore"):
                result = self.random.choice(steps)(self.result)
                if result.dtype.name in dtypes and self.is_plain(self.value(result)):
                    self.parts.append(self.result)
                    self.result = result

    @staticmethod
    def is_plain(values):
        """Subnormal numbers are left to the runtime."""
        return values.dtype.kind != "f" or not ((values != 0) & (abs(values) < np.finfo(values.dtype).tiny)).any()

    def value(self, expr):
        dependencies = taut.tensors.evaluation.Dependencies([expr.node])
        outputs, feeds = dependencies.fed({name: self.feeds[name] for name in dependencies.placeholders}, "test")
        return reference.evaluate(outputs, feeds)[0]

    def suits_litert(self):
        nodes = graph.topological([self.result.node])
        doubles = (x.dtype == np.float64 and not x.weak for x in nodes)
        compared = (np.float64 in graph.operand_dtypes(x) for x in nodes if x.op.elementwise)
        return not any(doubles) and not any(compared) and all(self.value(x).size for x in (*self.parts, self.result))

    def array(self, dtype, choices=None):
        shape = self.random.choice(SHAPES)
        choices = choices or (FLOATS if np.dtype(dtype).kind == "f" else INTEGERS)
        with np.errstate(all="ignore"):
            array = np.array(self.random.choices(choices, k=int(np.prod(shape)))).astype(dtype).reshape(shape)
        return array

    def placeholder(self, dtype=None):
        array, name = self.array(dtype or self.random.choice(self.dtypes)), f"x{self.seed}_{len(self.feeds)}"
        self.feeds[name] = array
        named = self.random.random() < 0.4
        return taut.placeholder(name, [f"n{dim}" if named and dim != 1 else dim for dim in array.shape], array.dtype)

    def partner(self, x):
        kind = self.random.randrange(5)
        if kind == 0:
            return self.random.choice([0, 1, 1.0, 2, 41, 0.1, -0.0])
        if kind == 1:
            return self.array(x.dtype, [self.random.choice([0, 1, 41])])
        return self.random.choice([x, *self.parts]) if kind == 2 else self.placeholder(x.dtype)

    def unary(self, x):
        return self.random.choice(UNARY)(x)

    def binary(self, x):
        return self.random.choice(BINARY)(*self.random.sample([x, self.partner(x)], 2))

    def cast(self, x):
        dtype = np.dtype(self.random.choice(self.dtypes))
        if x.dtype.kind == "f" and dtype.kind in "iu" and not (abs(self.value(x).astype(float)) < 2**31).all():
            return x
        return x.astype(dtype)

    def other(self, x):
        y = self.partner(x)
        return self.random.choice(
            [
                lambda: np.where(self.placeholder("bool"), x, y),
                lambda: np.where(~(x < y), y, x),
                lambda: np.broadcast_to(x, self.random.choice(SHAPES)),
                lambda: np.concatenate([x, y]),
                lambda: np.maximum(x, y) * 0.5 + 1,
                lambda: np.clip(x, 1, 100),
                lambda: x[..., None] @ self.array(x.dtype, [3, 41]).reshape(1, -1) + 0,
            ]
        )()
