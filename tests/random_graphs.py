"""Seeded random graphs whose results are exact, so that a kernel must match NumPy to the bit."""

import contextlib
import os
import platform
import random

import numpy as np

from taut import graph
from taut.errors import SchemaError
from taut.graph import reference
from taut.graph.complexes import COMPLEX, IMAG, REAL

DTYPES = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float32",
    "float32",
    "float64",
    "float64",
]
LENGTHS = [
    1,
    1,
    2,
    2,
    3,
    3,
    4,
    4,
    *range(5, 11),
    12,
    15,
    16,
    17,
    24,
    31,
    32,
    33,
    50,
    64,
    70,
    130,
    257,
    1000,
    9001,
    40000,
]
LEAST_CAST = -np.inf if platform.machine() == "x86_64" else -1  # elsewhere, NumPy's casts to unsigned do not wrap
UNARY = ["negative", "absolute", "square", "floor", "sqrt", "logical_not", "sign"]
BINARY = [
    "add",
    "add",
    "subtract",
    "multiply",
    "maximum",
    "minimum",
    "floor_divide",
    "remainder",
    "divide",
    "less",
    "equal",
    "bitwise_xor",
]
REDUCTIONS = ["sum", "sum", "sum", "max", "min", "argmax", "argmin", "any", "all", "prod"]


def seeds(usual):
    """TAUT_TEST_SEEDS=START:STOP asks for a longer run."""
    return range(*map(int, os.environ.get("TAUT_TEST_SEEDS", f"0:{usual}").split(":")))


class RandomGraph:
    dtypes, unary, binary = DTYPES, UNARY, BINARY

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.limit = self.random.choice([300, 5000, 5000, 200_000])
        self.feeds, self.values, self.nodes = {}, {}, []
        self.add(self.new_input(self.shape()))
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        steps += [self.step_binary] * 4 + [self.step_reduce, self.step_normalize]
        for _ in range(self.random.randint(1, 12)):
            with contextlib.suppress(SchemaError, OverflowError):
                self.add(self.random.choice(steps)(self.pick()))
        self.outputs = [
            self.nodes[-1],
            *self.random.sample(self.nodes, self.random.choice([0, 0, 1, len(self.nodes) // 2])),
        ]
        self.writes = {}
        for target in self.feeds:
            fitting = [node for node in self.nodes if node.shape == target.shape and node is not target]
            if fitting and self.feeds[target].flags.writeable and self.random.random() < 0.2:
                self.writes[target] = graph.astype(fitting[-1], target.dtype) if self.castable(fitting[-1]) else target

    def shape(self):
        while True:
            shape = tuple(self.random.choice(LENGTHS) for _ in range(self.random.choice([0, 1, 1, 2, 2, 2, 3, 3, 4])))
            if np.prod(shape) <= self.limit:
                return shape

    def array(self, shape, dtype):
        """In one of the layouts that users have: row-major, permuted, strided or reversed."""
        steps = [self.random.choice([1] * 8 + [-1, 2, 3]) for _ in shape]
        order = list(range(len(shape)))
        if self.random.random() < 0.3:
            self.random.shuffle(order)
        whole = self.numbers.integers(-9, 10, [shape[axis] * abs(steps[axis]) for axis in order]).astype(dtype)
        if whole.dtype.kind == "f" and whole.size and self.random.random() < 0.2:
            whole.flat[self.numbers.integers(0, whole.size, 3)] = self.random.choice([np.nan, np.inf, -np.inf])
        return whole.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]

    def new_input(self, shape, array=None):
        array = self.array(shape, self.random.choice(self.dtypes)) if array is None else array
        node = graph.input_node(f"x{len(self.feeds)}", shape, array.dtype)
        self.feeds[node] = self.values[node] = array
        return node

    def value(self, node):
        if node not in self.values:
            (self.values[node],) = reference.evaluate([node], self.values)
        return self.values[node]

    def add(self, node):
        if node is not None and np.prod(node.shape) <= 4 * self.limit:
            self.value(node)
            self.nodes.append(node)

    def pick(self):
        return self.nodes[-1] if self.random.random() < 0.7 else self.random.choice(self.nodes)

    def castable(self, x):
        return x.dtype.kind != "f" or bool(np.all((self.value(x) > LEAST_CAST) & (np.abs(self.value(x)) < 30000)))

    def partner(self, shape):
        """Something that broadcasts to `shape`."""
        fitting = [
            node
            for node in self.nodes
            if node.ndim <= len(shape) and all(a in (1, b) for a, b in zip(node.shape[::-1], shape[::-1], strict=False))
        ]
        if fitting and self.random.random() < 0.5:
            return self.random.choice(fitting)
        if self.random.random() < 0.3:
            return graph.constant(self.random.choice([2, 3, 0.5, 7.0, True, np.float32(3)]))
        lengths = [1 if self.random.random() < 0.3 else length for length in shape]
        return self.new_input(tuple(lengths[self.random.choice([0, 0, 1]) :]))

    def key(self, shape):
        def entry(length):
            start, stop = sorted(self.random.choices([0, 1, 2, length // 2, length - 1, length], k=2))
            plain = [slice(None), slice(None), slice(1, None), slice(None, -1), slice(start, stop + 1)]
            rare = [slice(None, None, -1), slice(None, None, 2), slice(1, None, 3)]
            return self.random.choice(
                plain * 2 + rare + ([self.random.randrange(-length, length)] * 2 if length else [])
            )

        key = [entry(length) for length in shape]
        if self.random.random() < 0.2:
            key.insert(self.random.randint(0, len(key)), None)
        return tuple(key)

    def unsigned_zeros(self, x):
        """The sign of a zero in a tie is unspecified, and a division would show it."""
        return graph.apply("add", x, 0) if x.dtype.kind == "f" else x

    def step_unary(self, x):
        return graph.apply(self.random.choice(self.unary), x)

    def step_binary(self, x):
        name, operands = self.random.choice(self.binary), [x, self.partner(x.shape)]
        self.random.shuffle(operands)
        result = graph.apply(name, *operands)
        return self.unsigned_zeros(result) if name in ("maximum", "minimum") else result

    def step_outer(self, x):
        other = self.new_input((self.random.choice(LENGTHS[:24]),))
        return graph.apply("add", graph.index(x, (..., None)), graph.apply("floor_divide", other, 3))

    def step_where(self, x):
        return graph.where(graph.apply("greater", self.partner(x.shape), 0), x, self.partner(x.shape))

    def step_cast(self, x):
        dtype = self.random.choice([name for name in DTYPES if name not in ("uint32", "uint64")])
        return graph.astype(x, dtype) if self.castable(x) else None

    def step_index(self, x):
        return graph.index(x, self.key(x.shape))

    def step_stencil(self, x):
        before = (slice(None),) * self.random.randrange(x.ndim or 1)
        return graph.apply("add", graph.index(x, (*before, slice(1, None))), graph.index(x, (*before, slice(-1))))

    def step_transpose(self, x):
        moved = graph.transpose(x, self.random.sample(range(x.ndim), x.ndim))
        return graph.lay_out(moved) if self.random.random() < 0.5 else moved

    def step_reshape(self, x):
        shape, left = [], int(np.prod(x.shape))
        while left > 1 and self.random.random() < 0.6:
            shape.append(self.random.choice([n for n in range(1, 60) if left % n == 0]))
            left //= shape[-1]
        shape.insert(self.random.randint(0, len(shape)), left)
        return graph.reshape(x, shape)

    def step_windows(self, x):
        return graph.windows(x, self.random.choice([2, 3, 12]), self.random.randrange(x.ndim or 1))

    def step_join(self, x):
        axis = self.random.randint(0, x.ndim)
        if self.random.random() < 0.5 or axis == x.ndim:
            x = graph.index(x, (*[slice(None)] * axis, None))
        others = [graph.broadcast_to(self.partner(x.shape), x.shape) for _ in range(self.random.randint(1, 3))]
        return graph.concatenate(self.random.sample([x, *others], len(others) + 1), axis)

    def step_update(self, x):
        key = self.key(x.shape)
        value = self.partner(graph.index(x, key).shape)
        if self.random.random() < 0.5:
            value = graph.apply("add", graph.index(x, key), value)
        safe = value.dtype.kind != "f" or (self.castable(value) and x.dtype.name not in ("uint32", "uint64"))
        return graph.update(x, key, value) if safe else None

    def step_take(self, x):
        if not x.ndim or 0 in x.shape:
            return None
        shape = self.random.choice([(), (1,), (5,), (40,), (3, 17)])
        dtype = self.random.choice(["int32", "int64"])
        chosen = x.shape[: self.random.randint(1, x.ndim)]
        return graph.take(
            x, *(self.new_input(shape, np.asarray(self.numbers.integers(-n, n, shape), dtype)) for n in chosen)
        )

    def step_count(self, x):
        return graph.apply("add", x, graph.iota(x.shape[-1])) if x.ndim else None

    def step_scan(self, x):
        return graph.scan(self.random.choice(["cumsum", "cumsum", "cumprod"]), x, self.random.randrange(x.ndim or 1))

    def step_reduce(self, x, keepdims=False):
        name = self.random.choice(REDUCTIONS)
        if x.dtype.kind == "f" and name in ("sum", "prod"):
            finite = np.nan_to_num(self.value(x).astype(float), posinf=0, neginf=0)
            exact = np.all(finite == np.floor(finite)) and np.abs(finite).sum() < 2 ** np.finfo(x.dtype).nmant
            name = "sum" if exact else "max"
        axes = tuple(self.random.sample(range(x.ndim), self.random.randint(min(1, x.ndim), x.ndim)))
        axis = self.random.choice([None, *axes]) if name.startswith("arg") else axes
        result = graph.reduce(name, x, axis, keepdims or self.random.random() < 0.5)
        return self.unsigned_zeros(result) if name in ("max", "min") else result

    def step_normalize(self, x):
        return graph.apply(self.random.choice(["subtract", "remainder"]), x, self.step_reduce(x, keepdims=True))

    def step_two_passes(self, x):
        axis = self.random.randrange(x.ndim or 1)
        top = self.unsigned_zeros(graph.reduce("max", x, axis, keepdims=True))
        costly = graph.apply("floor_divide", graph.apply("subtract", x, top), 3)
        return graph.apply("add", costly, self.unsigned_zeros(graph.reduce("min", costly, axis, keepdims=True)))


class RandomComplexGraph(RandomGraph):
    """The parts stay whole and small, so that neither the order of a sum nor the rounding of a product shows."""

    dtypes = ("complex64", "complex128", "complex128", "float32", "int16")
    unary = ("negative", "conjugate", "square", "isnan", "logical_not")
    binary = ("add", "add", "subtract", "multiply", "multiply", "less", "equal")

    def array(self, shape, dtype):
        array = super().array(shape, dtype)
        if array.dtype.kind == "c":
            array.imag = self.numbers.integers(-9, 10, shape)
        return array

    def add(self, node):
        if node is not None and np.prod(node.shape) <= 4 * self.limit and self.castable(node):
            super().add(node)

    def castable(self, x):
        return bool(np.all(np.abs(self.value(x)) < 2000)) or not self.nodes

    def step_parts(self, x):
        z = graph.astype(x, "complex64") if x.dtype.kind != "c" else x
        return self.random.choice([REAL(z), IMAG(z), COMPLEX(IMAG(z), REAL(z)), graph.apply("multiply", z, 1 - 2j)])

    def step_library(self, x):
        return _NEGATED_BY_NUMPY(x) if x.dtype.kind == "c" else None

    def step_cast(self, x):
        return graph.astype(x, self.random.choice([*self.dtypes, "bool"])) if np.isfinite(self.value(x)).all() else None

    def step_reduce(self, x, keepdims=False):
        axes = tuple(self.random.sample(range(x.ndim), self.random.randint(min(1, x.ndim), x.ndim)))
        is_exact = np.abs(self.value(x)).sum() < 2**23
        return graph.reduce("sum" if is_exact else "any", x, axes, keepdims or self.random.random() < 0.5)

    def step_normalize(self, x):
        return graph.apply("subtract", x, self.step_reduce(x, keepdims=True))

    def step_two_passes(self, x):
        return self.step_normalize(self.step_normalize(x))


_NEGATED_BY_NUMPY = graph.Operation("negated", lambda z: (z.shape, z.dtype), np.negative)


def assert_identical(got, want):
    """The same dtype, shape and values, zeros' signs included."""
    np.testing.assert_array_equal(got, want, strict=True)
    if want.dtype.kind == "c":
        assert_identical(got.real, want.real)
        assert_identical(got.imag, want.imag)
    if want.dtype.kind == "f":
        np.testing.assert_array_equal(np.signbit(got)[got == 0], np.signbit(want)[want == 0])


def check(seed, compute, kind=RandomGraph):
    case = kind(seed)
    expected = [value.copy() for value in reference.evaluate([*case.outputs, *case.writes.values()], case.feeds)]
    after = {node: array.copy() for node, array in case.feeds.items()}
    after |= dict(zip(case.writes, expected[len(case.outputs) :], strict=True))
    for got, want in zip(compute(case.outputs, case.feeds, case.writes), expected, strict=False):
        assert_identical(got, want)
    for node, want in after.items():
        assert_identical(case.feeds[node], want)
