"""Exceptions, np.errstate, finite=, strict= and schemas."""

from typing import Annotated

import numpy as np
import pytest
from frontend.checking import agrees, assert_same

import taut
from taut import Schema

GOOD, BAD = np.array([0, 2]), np.array([0, 5])


def unused(x, index):
    x[index]
    return x * 2


def half_used(x, index):
    return (x[index] * 2)[:1]


def between_writes(x, index):
    x += 1
    y = x[index]
    x += 1
    return y


def after_an_effect(x, index):
    print(end="")
    return between_writes(x, index)


@pytest.mark.parametrize("function", [unused, half_used, between_writes, after_an_effect])
@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("size", [3, 30_000])
def test_a_bad_index_raises_after_the_writes_before_it(function, warm, size):
    fused, ours, theirs = taut.fuse(function), np.zeros(size), np.zeros(size)
    if warm:
        assert_same(fused(ours, GOOD), function(theirs, GOOD))
    for run, x in ((fused, ours), (function, theirs)):
        with pytest.raises(IndexError, match="out of bounds") as caught:
            run(x, BAD * size)
        assert caught.type is IndexError
    assert_same(ours, theirs)


def test_an_error_is_caught_where_it_happens():
    def f(x, index):
        try:
            y = x[index]
        except IndexError:
            y = -x[:2]
        return y + 1

    fused = taut.fuse(f)
    for index in (GOOD, BAD, GOOD):
        assert_same(fused(np.arange(3.0), index), f(np.arange(3.0), index))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: x + x[:2], ValueError),
        (lambda x: x.sum(axis=3), np.exceptions.AxisError),
        (lambda x: x.astype(int) ** (x.astype(int) - 1), ValueError),
        (lambda x: (np.linalg.inv(np.outer(x, x)), x)[1], np.linalg.LinAlgError),
        (lambda x: np.zeros(2, "i1").fill(x.sum() * 100), OverflowError),
        (lambda x: x.nothing, AttributeError),
        (lambda x: np.broadcast_to(x, (2, 3)).fill(0), ValueError),
    ],
)
def test_numpys_own_error_is_raised(function, error):
    with pytest.raises(error) as theirs:
        function(np.arange(3.0))
    with pytest.raises(error) as ours:
        taut.fuse(function)(np.arange(3.0))
    assert (ours.type, str(ours.value)) == (theirs.type, str(theirs.value))


def test_errstate_raises_outside_and_inside():
    def inside(x):
        y = x - 1
        with np.errstate(divide="raise"):
            return 1 / y

    fused = agrees(lambda x: 1 / x, np.ones(3))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        fused(np.zeros(3))
    with pytest.raises(FloatingPointError):
        taut.fuse(inside)(np.ones(30_000))


def replayed(x):
    return np.log(x) * 2


def split_after(x):
    y = np.log(x)
    return y * 2 if x.size and x[0] > 0 else y


def split_before(x):
    return np.log(x) * 2 if x[0] > 0 else x


def untraceable(x):
    return np.log(x) * 2 + len(locals())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("function", [replayed, split_after, split_before, untraceable])
@pytest.mark.parametrize("disabled", ["0", "1"])
def test_finite_raises_on_every_path(function, disabled, monkeypatch):
    monkeypatch.setenv("TAUT_DISABLE", disabled)
    fused = taut.fuse(function, finite=True)
    for _ in range(3):
        assert_same(fused(np.ones(3)), function(np.ones(3)))
        with pytest.raises(taut.NonFiniteError) as caught:
            fused(np.array([1.0, -1, 2]))
        assert caught.value.index == (1,)
        if function is not untraceable:
            assert caught.value.operation == "log"
            assert "test_errors.py" in str(caught.value)


def test_finite_lets_a_later_where_discard_a_value():
    def f(x):
        y = np.log(x)
        return np.where(x > 0, y, 0) if x.sum() > 0 else x

    assert_same(taut.fuse(f, finite=True)(np.array([-1.0, 1, 1])), np.zeros(3))


def test_finite_names_an_input_and_checks_indices():
    with pytest.raises(taut.NonFiniteError, match="samples"):
        taut.fuse(lambda samples: samples[1:], finite=True)(np.array([1, np.nan]))
    with pytest.raises(taut.NonFiniteError):
        taut.fuse(lambda x: x[:1] if x.argmax() else x[:1] * 2, finite=True)(np.array([1, np.nan]))


def test_finite_blames_the_value_that_reached_the_result():
    def f(x):
        y = np.log(x)
        if x.any():
            return np.where(x > 0, y, 0) / (x - 1)

    def g(x):
        y = np.log(x)
        return x if y.argmax() else x * 2

    for function, operation in ((f, "divide"), (g, "log")):
        with pytest.raises(taut.NonFiniteError) as caught:
            taut.fuse(function, finite=True)(np.array([-1.0, 1]))
        assert caught.value.operation == operation


def in_place(x):
    x /= x - 1


def in_place_and_split(x):
    if x.any():
        x /= x - 1


def in_place_untraceable(x):
    x /= x - len(locals())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("function", [in_place, in_place_and_split, in_place_untraceable])
def test_a_checked_write_happens_only_once_it_has_passed(function):
    x = np.array([3.0, 1])
    with pytest.raises(taut.NonFiniteError):
        taut.fuse(function, finite=True)(x)
    assert x.tolist() == [3, 1]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: np.sort(x, stable=True) + 1, "sort is a library call"),
        (lambda x: np.roots(x), "roots is a library call"),
        (lambda x: print(x), "it calls print"),
        (untraceable, "it calls locals"),
    ],
)
def test_strict_names_the_step_and_its_line(function, reason):
    for _ in range(2):
        with pytest.raises(taut.ExpressionError, match=rf"strict=True.*{reason}.*test_errors\.py:\d+"):
            taut.fuse(function, strict=True)(np.ones(3))


Rows = Annotated[np.ndarray, Schema(("n", 3), "float64")]
Column = Annotated[np.ndarray, Schema(("n",), "float64")]


def test_schemas_share_their_named_axes():
    @taut.fuse
    def weigh(x: Rows, weights: "Column", drop=0) -> Column:
        return (x.sum(axis=1) * weights)[drop:]

    for _ in range(3):
        assert_same(weigh(np.ones((2, 3)), weights=np.ones(2)), np.full(2, 3.0))
        with pytest.raises(taut.SchemaError, match=r"weigh \(argument weights\).*where n is 2"):
            weigh(np.ones((2, 3)), np.ones(1))
        with pytest.raises(taut.SchemaError, match=r"weigh \(result\)"):
            weigh(np.ones((2, 3)), np.ones(2), 1)
        with pytest.raises(taut.SchemaError, match=r"argument x"):
            taut.fuse(lambda x: weigh(x.T, x[0]))(np.ones((2, 3)))


def test_rules_on_values_and_selected_shapes_are_checked_at_every_call():
    @taut.fuse
    def scale(x: Annotated[np.ndarray, Schema(("n",), "float64", bounds=(0, 1))]):
        return x * 2

    @taut.fuse
    def select(x: Column) -> Column:
        return x[x > 0]

    for function in (scale, select) * 3:
        function(np.ones(2))
        with pytest.raises(taut.SchemaError):
            function(np.array([1.0, -1]))
    assert scale(taut.placeholder("x", ("rows",), "float64")).schema == Schema(("rows",), "float64")


def test_a_write_that_changes_nothing_still_needs_a_writable_array():
    @taut.fuse
    def f(x):
        x[1:] = x[1:]
        return np.exp(x) + 1

    f(x := np.ones(4))
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        f(x)


@pytest.mark.parametrize("finish", [lambda y: y, lambda y: y * 2 + 1])
def test_finite_does_not_blame_a_value_that_a_mask_discarded(finish):
    with pytest.raises(taut.NonFiniteError, match=r"sqrt\(-3.0\)") as caught:
        taut.fuse(lambda a: finish(np.sqrt(a)[a != -1]), finite=True)(np.array([1.0, -1, 2, -3]))
    assert (caught.value.operation, caught.value.index) == ("sqrt", (3,))


def test_schemas_hold_for_lengths_that_have_varied():
    @taut.fuse
    def weigh(x: Rows, weights: Column) -> Column:
        return x.sum(axis=1) * weights[0]

    for n in (20, 30, 40):
        weigh(np.ones((n, 3)), np.ones(n))
    for rows, n in ((50, 60), (20, 30), (50, 1)):
        with pytest.raises(taut.SchemaError, match="where n is"):
            weigh(np.ones((rows, 3)), np.ones(n))
