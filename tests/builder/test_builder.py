import dataclasses
import datetime
import enum
import itertools
import math
import os
import pathlib
import pickle
import subprocess
import sys
import uuid
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import taut
from taut.builder import fillers
from taut.builder.random import threefry
from taut.builder.seeds import seed_key

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
NUMBERS = [
    *INTEGERS,
    "bool",
    "float16",
    "bfloat16",
    "f4",
    "f8",
    "c8",
    "c16",
    "int4",
    "uint2",
    "float8_e4m3fn",
]


def six(dtype):
    return taut.of(dtype).with_shape(3, 2)


def flat(tensor):
    return tensor.values.tolist()


@pytest.mark.parametrize("dtype", [*NUMBERS, object])
def test_every_step_on_every_dtype(dtype):
    shaped = taut.of(dtype).on("cpu").with_shape([3, 2])
    for built in (shaped.and_fill(0, 1), shaped.and_fill_from(0).to(1).step(1), shaped.and_where(lambda i, at: at[1])):
        assert (built.schema, flat(built)) == (taut.Schema((3, 2), dtype), [0, 1] * 3)
    assert (flat(shaped.all(1)), taut.of(dtype).scalar(1).shape, taut.of(dtype).vector(1, 0).tolist()) == (
        [1] * 6,
        (),
        [1, 0],
    )
    assert taut.of(dtype).with_shape(0, 2).and_fill_from(0).to(1).step(1).shape == (0, 2)


def test_text_and_objects():
    assert flat(six(str).and_fill("a", "bcd", "")) == ["a", "bcd", ""] * 2
    assert flat(six(str).and_fill_from("e").to("a").step(-2)) == list("ecaeca")
    assert flat(six(bytes).and_where(lambda i, at: b"x" * at[0])) == [b"", b"", b"x", b"x", b"xx", b"xx"]
    assert flat(six(object).all((1, 2))) == [(1, 2)] * 6
    assert flat(six(object).and_fill_from(Decimal(0)).to(Decimal("0.2")).step(Decimal("0.1")))[2] == Decimal("0.2")


def test_each_step_is_immutable_and_offers_only_the_next():
    typed = taut.of(float)
    shaped = typed.with_shape(2)
    steps = [typed, typed.on("cpu"), shaped, shaped.and_fill_from(0), shaped.and_fill_from(0).to(1)]
    assert [" ".join(name for name in dir(step) if name[0] != "_") for step in steps] == [
        "on scalar vector with_shape",
        "scalar vector with_shape",
        "all and_fill and_fill_from and_seed and_where",
        "to",
        "step",
    ]
    assert (typed.with_shape(3).all(0).shape, shaped.all(0).shape) == ((3,), (2,))
    with pytest.raises(AttributeError):
        shaped._device = "other"


def test_all_stores_one_element():
    huge = taut.of("float64").with_shape(10**6, 10**6).all(1.5)
    assert np.asarray(huge).strides == (0, 0) and huge.reshape(-1).item(-1) == 1.5
    assert (pickle.loads(pickle.dumps(huge))[:2, -1] * 2).tolist() == [3, 3]


@pytest.mark.parametrize(("count", "length"), [(6, 4), (4, 4), (1_000_003, 3), (300_000, 7001), (100_000, 60_000)])
def test_and_fill_repeats_at_every_size(count, length):
    pattern = np.arange(length, dtype="f4")
    built = taut.of("float32").with_shape(count).and_fill(pattern)
    expected = np.resize(pattern, count)
    pattern[:] = -1
    assert np.array_equal(built.values, expected)


@pytest.mark.parametrize(
    ("dtype", "start", "end", "step", "expected"),
    [
        ("int32", -2, 4, 2, [-2, 0, 2, 4, -2, 0]),
        ("int32", -9, 18, 2, [-9, -7, -5, -3, -1, 1]),
        ("int32", 2, 9, 2.0, [2, 4, 6, 8, 2, 4]),
        ("uint8", 5, 1, -1, [5, 4, 3, 2, 1, 5]),
        ("int8", 120, 127, 5, [120, 125] * 3),
        ("int8", 3, 3, -1000, [3] * 6),
        ("int64", 2**62 + 1, -(2**63), -(2**62) - 1, [2**62 + 1, 0, -(2**62) - 1] * 2),
        ("uint64", 2**64 - 3, 2**64 - 1, 1, [2**64 - 3, 2**64 - 2, 2**64 - 1] * 2),
        ("float64", -3, 3, 0.5, [-3, -2.5, -2, -1.5, -1, -0.5]),
        ("float64", 0, 1, 0.2, [0, 0.2, 0.4, 0.6, 0.8, 1]),
        ("float64", 0, 0.3, 0.1, [0, 0.1, 0.2, 0.3, 0, 0.1]),
        ("float32", np.float32(0.3), 0, np.float32(-0.1), np.float32([0.3, 0.2, 0.1, 0, 0.3, 0.2]).tolist()),
        ("float64", 0, 1, Fraction(1, 3), [0, 1 / 3, 2 / 3, 1, 0, 1 / 3]),
        ("float64", 0, 0.3, 0.1 + 0.2, [0, 0.3] * 3),
        ("float64", -1e308, 1e308, 1e308, [-1e308, 0, 1e308] * 2),
        ("float64", 0, 1e300, 1e-300, [k * 1e-300 for k in range(6)]),
    ],
)
def test_ranges(dtype, start, end, step, expected):
    assert flat(six(dtype).and_fill_from(start).to(end).step(step)) == expected


def test_ranges_do_not_accumulate_error():
    values = taut.of(float).with_shape(100_001).and_fill_from(0).to(1000).step(0.01).values
    assert np.array_equal(values, np.arange(100_001) / 100)
    for parts in range(1, 30):
        assert flat(taut.of(float).with_shape(parts + 2).and_fill_from(0).to(math.pi).step(math.pi / parts))[-2:] == [
            math.pi,
            0,
        ]


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: taut.of(np.floating), "error in of: .*abstract"),
        (lambda: taut.of(float).on("abacus"), "no device 'abacus'"),
        (lambda: taut.of(float).with_shape(2, -1), "error in with_shape: .*negative"),
        (lambda: taut.of(float).with_shape(2**40, 2**40), r"2\*\*63"),
        (lambda: taut.of(float).with_shape("n"), "has no length"),
        (lambda: six("int8").and_fill(), "at least one value"),
        (lambda: six("int8").and_fill([]), "at least one value"),
        (lambda: six("int8").and_fill(*range(7)), "has room for 6 values, but more were given"),
        (lambda: six("int8").and_fill(np.zeros((2, 4))), "has room for 6 values"),
        (lambda: six("int8").and_fill(iter(int, 1)), "has room for 6 values"),
        (lambda: six("int8").and_fill(np.ma.masked_equal([1, 2], 2)), "would lose its mask"),
        (lambda: six("int8").and_fill(1, 200), "int8 cannot hold 200, the value at position 1"),
        (lambda: six("int8").and_fill_from(0).to(200), "int8 cannot hold 200"),
        (lambda: six("int8").and_fill_from(1).to(5).step(0), "cannot be zero"),
        (lambda: six("int8").and_fill_from(1).to(5).step(-1), "points away from 5"),
        (lambda: six("int8").and_fill_from(0).to(5).step(0.5), "cannot hold"),
        (lambda: six(float).and_fill_from(0).to(np.inf).step(1), "finite real"),
        (lambda: six(float).and_fill_from(0).to(1).step(np.nan), "finite real"),
        (lambda: six(float).and_where(3), "must be a function"),
        (lambda: six(float).and_where(lambda i, at: None), "cannot hold None"),
        (lambda: six(object).and_seed(1), "no random values"),
    ],
)
def test_bad_steps(build, cause):
    with pytest.raises(taut.TautError, match=cause):
        build()


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int32", 2.7), ("int32", np.nan), ("uint8", -1), ("uint64", np.int64(-1)), ("int64", 2.0**63),
        ("int64", 2**63), ("int4", 8), ("bool", 2),
        ("float32", 1e39), ("float64", 10**400), ("float16", 70000), ("float8_e4m3fn", 1000),
        ("float8_e4m3fn", np.inf), ("float32", 1j), ("complex64", 1e39j), ("float32", "1"), ("str", 1), ("U2", "abc"),
        ("bytes", "a"), ("bytes", b"a\0"),
    ],
)  # fmt: skip
def test_a_value_that_the_dtype_cannot_hold(dtype, value):
    as_array = np.array([value], object if isinstance(value, bytes) else None)
    for build in (
        lambda: six(dtype).all(value),
        lambda: taut.of(dtype).scalar(value),
        lambda: taut.of(dtype).vector(as_array),
    ):
        with pytest.raises(taut.SchemaError, match="cannot hold"):
            build()


def test_mixed_values_stay_exact():
    assert taut.of("int64").vector(2**62 + 1, 2.0, True, np.int8(3)).tolist() == [2**62 + 1, 2, 1, 3]
    assert taut.of("float32").vector(np.inf, 2**70, Fraction(1, 2)).tolist() == [np.inf, 2**70, 0.5]


SHAPE = (3, 31, 23)
SCALE = 0.1
TRACED = [
    lambda i, at: i * 5 - 30,
    lambda i, at: i + sum(at),
    lambda i, at: i**5 * 100,
    lambda i, at: (at[0] - at[1]) // 3 + (at[2] - 9) % -4,
    lambda i, at: (at[1] == at[2]) + (i > 5) - ~(i < 9),
    lambda i, at: (i ^ (i >> 3) | 5) & (at[1] - 7 << 29),
    lambda i, at: i / (at[2] + 1) * SCALE - abs(at[1] - 7.5) % 2,
    lambda i, at: np.sin(i * np.pi / 7) + np.sqrt((at[1] - 9) ** 2),
    lambda i, at: -(i * 0.0),
    lambda i, at: 7,
]
CALLED = [
    lambda i, at: i if i % 2 else -i,
    lambda i, at: (i + 2**62) * 8 % 1000,
    lambda i, at: math.sin(i),
    lambda i, at: (i + 1) ** -1,
    lambda i, at: max(at),
    lambda i, at: 1 if isinstance(i, int) else 2,
    lambda i, at: len(f"{i}"),
    lambda i, at: (i > 3) is True,
    lambda i, at: (np.sin(i) > 0) + (np.cos(i) > 0),
]


@pytest.mark.parametrize("filler", TRACED + CALLED)
def test_a_filler_gives_what_python_gives(filler):
    assert (fillers.trace(filler, SHAPE) is not None) == (filler in TRACED)
    expected = np.array([filler(i, at) for i, at in enumerate(np.ndindex(SHAPE))])
    for dtype in ("float32", expected.dtype):
        assert taut.of(dtype).with_shape(SHAPE).and_where(filler).values.tobytes() == expected.astype(dtype).tobytes()


def test_a_filler_with_state_is_called_once_for_each_element():
    shaped, counter, calls = taut.of(int).with_shape(SHAPE), itertools.count(), 0

    def counting(i, at):
        nonlocal calls
        calls += 1
        return calls - 1

    for filler in (lambda i, at: next(counter), counting):
        assert flat(shaped.and_where(filler)) == list(range(math.prod(SHAPE)))


@pytest.mark.parametrize("count", [200, 5000])
def test_a_filler_fails_alike_at_every_size(count):
    with pytest.raises(taut.SchemaError, match="int8 cannot hold 130, the value at position 32"):
        taut.of("int8").with_shape(count).and_where(lambda i, at: i * 5 - 30)
    with pytest.raises(taut.SchemaError, match=r"cannot hold 0\.5"):
        taut.of("int32").with_shape(count).and_where(lambda i, at: i / 2)
    with pytest.raises(ZeroDivisionError):
        taut.of("float32").with_shape(count).and_where(lambda i, at: 1 / (i - 100))


def test_the_bits_are_threefrys():
    reference = pytest.importorskip("jax.extend.random").threefry_2x32
    key, counters = np.uint32([0x13198A2E, 0x03707344]), np.uint32([[0x243F6A88, 0, 7], [0x85A308D3, 0, 2**32 - 1]])
    ours = threefry([taut.Expr(word) for word in key], *taut.tensor(counters))
    assert [word.tolist() for word in ours] == reference(key, counters).tolist()
    zero = taut.Expr(np.uint32(0))
    assert [word.item() for word in threefry([zero, zero], zero, zero)] == [0x6B200159, 0x99BA4EFE]  # from Random123


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_floats_are_standard_normal(dtype):
    stats = pytest.importorskip("scipy.stats")
    values = taut.of(dtype).with_shape(400_000).and_seed("normal").values
    values = values.view("f4") * math.sqrt(2) if dtype == "complex64" else values
    assert stats.kstest(values.astype(float), "norm").pvalue > 0.001
    assert 4 < abs(values).max() < 6.5 and abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 0.006


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_two_values_from_one_counter_are_independent(dtype):
    stats = pytest.importorskip("scipy.stats")
    first, second = stats.norm.cdf(taut.of(dtype).with_shape(200_000, 2).and_seed("pairs").values.reshape(-1, 2).T)
    assert stats.chisquare(np.histogram2d(first, second, 30, [(0, 1), (0, 1)])[0].ravel()).pvalue > 0.001


@pytest.mark.parametrize("dtype", [*NUMBERS, "U1"])
def test_an_odd_length_is_the_start_of_an_even_one(dtype):
    odd, even = (taut.of(dtype).with_shape(length).and_seed(1).tolist() for length in (5, 6))
    assert odd == even[:5]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_every_bit_of_an_integer_is_random(dtype):
    values = taut.of(dtype).with_shape(20_000).and_seed(0).values
    shares = np.unpackbits(values.view("u1").reshape(20_000, -1), axis=1).mean(axis=0)
    assert abs(shares - 0.5).max() < 0.02


@pytest.mark.parametrize(("dtype", "values"), [("bool", {0, 1}), ("int4", set(range(-8, 8))), ("uint2", {0, 1, 2, 3})])
def test_narrow_dtypes_cover_their_range(dtype, values):
    assert set(flat(taut.of(dtype).with_shape(500).and_seed(0))) == values


def test_nearby_seeds_are_unrelated():
    seeds = (0, 1, 2, -1, -2, 1.0, 3.0, "1", (1,), True)
    streams = np.array([taut.of("float32").with_shape(20_000).and_seed(seed).values for seed in seeds])
    shifted = np.concatenate([np.roll(streams, shift, axis=1) for shift in range(3)])
    assert abs(np.corrcoef(shifted) - np.eye(len(shifted))).max() < 0.035


def test_values_do_not_depend_on_process_threads_back_end_or_length():
    seed = "{'a', 'b', 'c', 1.5}, {'k': None}"
    build = f"[taut.of(d).with_shape(300_000).and_seed(({seed})).values.tobytes() for d in ('f4', 'f8')]"
    script = f"import sys, taut; sys.stdout.buffer.write(b''.join({build}))"
    here = b"".join(eval(build))
    for settings in ({"TAUT_THREADS": "1", "PYTHONHASHSEED": "1"}, {"TAUT_DISABLE": "1", "PYTHONHASHSEED": "2"}):
        assert subprocess.check_output([sys.executable, "-c", script], env=os.environ | settings) == here
    assert taut.of("f4").with_shape(2, 2).and_seed(eval(seed)).values.tobytes() == here[:16]


@dataclasses.dataclass
class Point:
    x: int


class Plain:
    def __init__(self, **state):
        vars(self).update(state)


class Colour(enum.Enum):
    RED, BLUE = 1, 2


def test_ordinary_objects_are_seeds_by_their_value():
    def seeds():
        for k in (1, 2):
            yield from (Point(k), Plain(x=k), Colour(k), Decimal(k), Fraction(k, 3), uuid.UUID(int=k), range(k))
            yield from (datetime.date(2020, 1, k), pathlib.PurePath(str(k)), np.arange(5000) == 2500 + k, 10**5000 + k)
        yield from (None, int, math.sin, six, b"", "", ())

    keys = list(map(seed_key, seeds()))
    assert keys == list(map(seed_key, seeds())) and len(set(keys)) == len(keys)
    assert seed_key(np.int8(3)) == seed_key(3)


@pytest.mark.parametrize("seed", [object(), Plain(), [Point(object())], lambda: 0, (k for k in "ab")])
def test_an_address_is_no_seed(seed):
    with pytest.raises(taut.SchemaError, match="no identity but its address"):
        six(float).and_seed(seed)


@pytest.mark.parametrize(("dtype", "end", "step"), [("f8", 1, 1 / 150_000), ("f4", 1500, 0.01), ("i4", -450_000, -3)])
def test_a_range_in_kernels_starts_as_one_in_numpy_and_reaches_its_end(dtype, end, step):
    short, long = (taut.of(dtype).with_shape(n).and_fill_from(0).to(end).step(step).values for n in (1000, 150_002))
    assert long[:1000].tolist() == short.tolist() and long[-2:].tolist() == [end, 0]
