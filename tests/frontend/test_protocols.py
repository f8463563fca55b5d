"""Lazy iterators, and classes that give Python's protocols a meaning of their own."""

import enum
import functools
import os
import subprocess
import sys
from collections import namedtuple
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pytest
from frontend.checking import agrees, assert_same

import taut


def same(function, *args):
    """Checks results and writes, however much of the function is compiled."""
    return agrees(function, *args, mode=taut.explain(function, *args).mode)


def bump(x, k):
    x[k] += 1
    return x[k]


def loop_over_a_generator(x):
    for value in (x[k] for k in range(3)):
        x += value


def loop_over_a_map(x):
    for k, _ in enumerate(map(lambda k: bump(x, k), (0, 1, 2))):  # noqa: C417
        if k == 1:
            break


def any_of_a_map(x):
    return any(map(lambda k: bump(x, k) > 0, (0, 1, 2)))  # noqa: C417


def zip_with_a_generator(x):
    return list(zip(range(2), (bump(x, k) for k in range(4)), strict=False))


def reduce_a_generator(x):
    return functools.reduce(lambda total, value: total + value + bump(x, 2), (x[k] for k in range(3)))


def pop_while_reversed(x):
    weights = [1.0, 2.0, 3.0, 4.0]
    for weight in reversed(weights):
        x += weight
        weights.pop()


def append_in_python_while_reversed(x):
    weights = [1.0, 2.0, 3.0]
    for weight in reversed(weights):
        x += weight
        weights.append(float(f"{weight}") + 10)


def list_plus_array_in_place(x):
    values = [1.0, 2.0, 3.0, 4.0]
    values += x
    return values


@pytest.mark.parametrize(
    "function",
    [
        loop_over_a_generator,
        loop_over_a_map,
        any_of_a_map,
        zip_with_a_generator,
        reduce_a_generator,
        pop_while_reversed,
        append_in_python_while_reversed,
        list_plus_array_in_place,
    ],
)
def test_items_are_taken_when_python_takes_them(function):
    same(function, np.arange(1.0, 5.0))


def test_a_generator_that_is_taken_whole_still_compiles():
    agrees(lambda x: (tuple(x * k for k in range(3)), sum(map(np.sin, (x, x)))), np.arange(4.0))


def test_attributes_of_a_class_with_a_metaclass_are_read_at_each_call():
    class Settings(metaclass=type("Meta", (type,), {})):
        rate = 2.0

    fused = agrees(lambda x: x * Settings.rate, np.ones(3))
    Settings.rate = 3.0
    assert_same(fused(np.ones(3)), np.full(3, 3.0))


def test_an_enums_property_is_read_at_each_call():
    scales = [2.0]

    class Unit(enum.Enum):
        METRE = 1

        @property
        def scale(self):
            return scales[0]

    agrees(lambda x, unit: x * unit.value if unit is Unit.METRE and unit.name == "METRE" else x, np.ones(3), Unit.METRE)
    fused = same(lambda x: x * Unit.METRE.scale, np.ones(3))
    scales[0] = 3.0
    assert_same(fused(np.ones(3)), np.full(3, 3.0))


def test_a_metaclass_may_test_instances():
    class Vector(metaclass=type("Meta", (type,), {"__instancecheck__": lambda _, x: np.ndim(x) == 1})):
        pass

    same(lambda x: x * 2 if isinstance(x, (Vector, str)) else x, np.ones(3))


class Flag(NamedTuple):
    level: float

    def __bool__(self):
        return bool(self.level)


class Tagged(namedtuple("Tagged", "level")):
    def __init__(self, level):
        level += 1


def test_a_named_tuple_may_have_special_methods():
    same(lambda x, flag: x * 2 if flag else x, np.ones(3), Flag(0.0))
    same(lambda x, level: x * 2 if Flag(level) else x, np.ones(3), 0.0)
    same(lambda x: Tagged(x).level * 2, np.ones(3))


def test_divmod_asks_the_class():
    class Angle:
        __floordiv__ = __mod__ = lambda self, other: 1.0

        def __divmod__(self, other):
            return 2.0, 3.0

    angle = Angle()
    same(lambda x: x * divmod(angle, 2)[0], np.ones(3))


@pytest.mark.parametrize("value", [b"a", "a" * 100, Fraction(1, 2), np.longdouble(1), None, [1.0]])
def test_isscalar(value):
    same(lambda x, value: x * 2 if np.isscalar(value) else x, np.ones(3), value)


def test_a_series_has_no_truth():
    @taut.fuse
    def tripled(series):
        odd = series * 2 + 1
        if odd > 50:
            return odd * 3
        return odd

    series = pytest.importorskip("pandas").Series([1.0, 2.0])
    with pytest.raises(ValueError, match="ambiguous"):
        tripled(series)


OPTIMISED = """
import numpy as np, taut

def missing(n):
    squares = [k * k for k in range(n)]
    total = 0
    for k in range(n):
        assert k < 0
        try:
            total += squares.index(k)
        except ValueError:
            total += 1000
    return total

def repeated(x):
    np.putmask(x, x > 1, np.array([7.0, 8.0]))
    return x

print(taut.fuse(missing)(100) == missing(100), *taut.fuse(repeated)(np.arange(4.0)[::-1] * [0, 1, 2, 1]))
"""


def test_the_preludes_keep_their_checks_under_python_dash_o():
    environment = os.environ | {"TAUT_DEBUG": ""}
    run = subprocess.run([sys.executable, "-O", "-c", OPTIMISED], capture_output=True, text=True, env=environment)
    assert run.stdout.split() == ["True", "0.0", "8.0", "7.0", "0.0"], run.stderr
