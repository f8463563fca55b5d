"""Random whole programs: views, writes, branches and library calls, on values small enough to be exact."""

import math
import random
from types import SimpleNamespace

import numpy as np

SHAPES = [(6,), (12,), (3, 4), (4, 4), (2, 3, 4), (1, 5), (4, 1, 3), (), (0, 3), (40,), (5, 18)]
DTYPES = ["f8", "f8", "f4", "i8", "i4"]
LAYOUTS = ["plain", "plain", "plain", "fortran", "reversed", "strided"]
RELATIONS = ["apart"] * 5 + ["same", "overlapping", "read-only"]

VIEWS = [
    "{a}[{key}]", "{a}[{key}]", "{a}.T", "{a}.reshape(-1)", "{a}.ravel()", "{a}.reshape({shape})", "np.flip({a})",
    "{a}[None]", "np.swapaxes({a}, 0, -1)", "np.asarray({a})", "np.ascontiguousarray({a})", "{a}.squeeze()",
    "{a}.astype({a}.dtype, copy=False)", "np.atleast_2d({a})", "np.broadcast_to({a}, (2, *{a}.shape))", "{a}[...]",
    "np.asfortranarray({a})", "np.array_split({a}, 2)[1]", "{a}.ravel(order='F')", "{a}.view()", "{a}.real",
    "np.lib.stride_tricks.sliding_window_view({a}, 2, axis=-1)", "{a}.diagonal()", "{a}[{a}.ravel().argmax() % 2]",
]  # fmt: skip
VALUES = [
    "{a} + {b}", "{a} - {b}", "{a} * {n}", "{a} * {b} % 7", "-{a}", "abs({a})", "{a} // 2", "np.maximum({a}, {b})",
    "np.where({a} > {n}, {a}, {b})", "{a}.copy()", "{a}.flatten()", "{a}.astype(np.float64)", "np.array({a})",
    "{a}.sum(axis={axis}) % 9", "{a}.max(axis={axis}, keepdims=True)", "{a}.sum() % 9", "np.clip({a}, -2, 3)",
    "np.zeros_like({a})", "np.full({a}.shape, {n})", "np.arange({a}.size).reshape({a}.shape)", "{a} * s", "{a} + k",
    "{a} + (s + 1) / (s - 2)", "{a} - (k * 2 + 1)", "np.concatenate([{a}, {b}])", "np.stack([{a}, {b}], axis={axis})",
    "np.roll({a}, 1, {axis})", "np.pad({a}, 1)", "np.cumsum({a}, {axis}) % 9", "np.diff({a})", "np.tile({a}, 2)",
    "{a}[{index}]", "{a}[..., {index}]", "{a}[np.abs({b}.ravel()[:2]).astype(int)]", "{a}[{a} > {n}]",
    "np.sort({a}, axis={axis})", "{a} @ {a}.T % 9", "np.unique({a})", "outside({a})", "helper({a}, {b})", "{a} + G",
    "np.float32({a})", "{a} + float({b}.sum())", "{a} + TABLE[:1]", "sum({a}[i] for i in range(2))",
    "np.argsort({a}, kind='stable')", "{a}[: int({b}.sum()) % 3]", "np.add.reduce({a}) % 9",
    "{a}[{b} > {n}] * 2 + 1", "{a}[{b} > {n}].sum() % 9", "{a}[{b} > 0] - {b}[{b} > 0]", "{a}[{rows}].sum(axis=0) % 9",
    "{a}[np.where({b} > 0)] + 1", "np.nonzero({a} > 0)[0]", "{a}[{b} > {n}].max()", "{a} + {b}[{b} > 0].size",
    "np.pad({a}, 1, constant_values=float({b}.max()))", "{a} * (float({a}.max()) // float({b}.max() % 2 + 1))",
    "np.r_[{a}, {n}]", "np.c_[{a}, {b}]", "np.diag({a})", "{a} + int({b}.argmax())",
    "{a}[{rows}, ...]", "np.partition({a}, 1)", "{a}[:, {index}]", "np.repeat({a}, 2, {axis})", "{a} + STATE.value",
    "{a} + math.floor(math.sqrt({b}.max()))", "{a} * max(float({b}.sum()) % 3, 1)",
]  # fmt: skip
WRITES = [
    "{a}[{key}] = {n}", "{a}[{key}] = {b}[{key}]", "{a}[{key}] += {n}", "{a} += {b}", "{a} -= {n}", "{a} *= -1",
    "{a}[...] = {b}", "{a}[{a} > {n}] = {n}", "{a}[{a} < 0] += 1", "np.add({a}, {b}, out={a})", "{a}.fill({n})",
    "np.negative({b}, out={a}, where={b} > 0)", "{a}[{index}] = {n}", "{a}[1:] += {a}[:-1]", "{a}.sort()",
    "{a}[...] = {a}[::-1]", "np.copyto({a}, {b})", "np.clip({a}, -3, 3, out={a})", "scribble({a})", "{a} += s",
    "{a}[...] = {a}.T", "np.put({a}, 0, {n})", "TABLE[0] += 1", "log.append({a}.sum())", "log.append({a})",
    "{a}[{b} > 0] = {b}[{b} > 0] * 2", "{a}[{rows}] -= s", "{a}[{a} < 1] = np.maximum({a}[{a} < 1], {b}[{a} < 1])",
    "{a}[np.where({b} > 0)] -= 1", "{a}[{rows}] = {a}[{rows}] * {b}[0] % 5", "{a}[np.nonzero({b} < 0)] = {n}",
    "STATE.value = {a}", "STATE.value += 1", "STATE.count += k", "STATE.value = {a}.sum()",
]  # fmt: skip
CONDITIONS = ["{a}.sum() > {n}", "s > 1", "k % 2", "({a} > 2).any()", "{a}.ndim > 1", "G > 1"]
PRELUDE = """
def helper(x, y, scale=2):
    return x * scale - y
def outside(x):
    global calls
    calls += 1
    return x[...]
def scribble(x):
    global calls
    calls += 1
    x[...] = x + 1
"""


def axes_by_stride(array):
    axes = [axis for axis in range(array.ndim) if array.shape[axis] > 1 and array.strides[axis]]
    return sorted(axes, key=lambda axis: -abs(array.strides[axis]))


def namespace():
    names = {"np": np, "G": 1, "TABLE": np.arange(3.0), "calls": 0, "log": []}
    names |= {"math": math, "STATE": SimpleNamespace(value=np.ones(1), count=np.int64(0))}
    exec(PRELUDE, names)
    return names


class Program:
    """The source of `f(a, b, s, k)`, and arguments for it. Each statement is tried out as it is chosen."""

    def __init__(self, seed):
        self.random = choose = random.Random(seed)
        self.shape, self.dtype = choose.choice(SHAPES), choose.choice(DTYPES)
        self.layouts, self.relation = choose.choices(LAYOUTS, k=2), choose.choice(RELATIONS)
        self.scope = namespace() | dict(zip("absk", self.arguments(0), strict=True))
        self.names = ["a", "b"]
        lines = [line for _ in range(choose.randint(2, 9)) for line in self.statement()]
        results = ", ".join(choose.choices(self.names, k=choose.randint(0, 2)) + self.names[-1:])
        self.source = "\n    ".join(["def f(a, b, s, k):", *lines, f"return {results}"])

    def arguments(self, variant):
        rng = np.random.default_rng(variant)
        a, b = (self.array(rng, layout) for layout in self.layouts)
        relation = self.relation if variant % 2 == 0 else "apart"
        if relation == "same":
            b = a
        elif relation == "overlapping" and a.ndim:
            b = a[::-1]
        elif relation == "read-only":
            a.flags.writeable = False
        return a, b, [1.0, 3.0, 2.0, 0.0][variant % 4], [2, 3, 4, 2][variant % 4]

    def array(self, rng, layout):
        if layout == "strided" and self.shape:
            return rng.integers(-4, 5, (*self.shape[:-1], self.shape[-1] * 2)).astype(self.dtype)[..., ::2]
        array = np.array(rng.integers(-4, 5, self.shape), self.dtype, order="F" if layout == "fortran" else "C")
        return array[::-1] if layout == "reversed" and self.shape else array

    def fill(self, template):
        choose = self.random
        a, b = choose.choice(self.names[-3:] + self.names), choose.choice(self.names)
        shape = np.shape(self.scope[a])
        entries = [choose.choice([":", "1:", ":-1", "::2", "::-1", "0", "-1", "1:3"]) for _ in shape]
        return template.format(
            a=a,
            b=b,
            n=choose.randint(-2, 3),
            rows=f"{a}[:{', 0' * (len(shape) - 1)}] > 0",
            axis=choose.randrange(len(shape) or 1),
            key=", ".join(entries[: choose.randint(1, 3)]) or "...",
            shape=choose.choice([shape[::-1], (2, -1), (-1, 1), (-1, *shape[-1:])]),
            index=[choose.randint(-1, 2) for _ in range(2)],
        )

    def simple(self, name):
        """A statement that works on the first arguments, or now and then one that does not."""
        while True:
            templates = self.random.choice([VIEWS, VALUES, VALUES, WRITES])
            line = self.fill(self.random.choice(templates))
            line = line if templates is WRITES else f"{name} = {line}"
            try:
                with np.errstate(all="ignore"):
                    exec(line, self.scope)
            except Exception:
                if self.random.random() > 0.04:
                    continue
            return line

    def statement(self):
        name, kind = f"v{len(self.names)}", self.random.random()
        if kind < 0.8:
            line = self.simple(name)
            self.names += [name] * (name in self.scope)
            return [line]
        body = f"    {self.simple(self.random.choice(self.names))}"
        if kind < 0.9:
            return [f"if {self.fill(self.random.choice(CONDITIONS))}:", body]
        if kind < 0.95:
            return ["for _ in range(2):", body]
        return ["try:", body, "except (IndexError, ValueError):", "    a = a + 1"]
