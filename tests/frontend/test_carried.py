"""Values that cross a loop's back edge, or another place where paths meet."""

import numpy as np
import pytest
from frontend.checking import agrees, assert_same, runs_body

import taut


def last_prefix(x):
    for i in range(len(x)):
        prefix = x[:i]
    return prefix


def earlier_suffix(x):
    lengths, suffix = np.zeros(len(x)), x
    for i in range(len(x)):
        lengths[i] = len(suffix)
        suffix = x[i:]
    return lengths


def turned(x):
    z = x.astype(complex)
    for i in range(1, len(z)):
        z = np.conj(z * 0.5j + x)
        z[i] += z[i - 1]
    return z


def transposed(x):
    table = np.outer(x, x)
    for i in range(3):
        table = table.T + i
    return table, table.strides


def first_large(x):
    found, values = -1, x.astype(np.uint64) - np.uint64(3)
    for value in values:
        if value > 2**62:
            found = value
    return 0.5 + found


def stepped(x):
    table = np.outer(x, x)
    for i in range(len(x)):
        table[2:i:2, :-1] *= 0.5
    return table


@pytest.mark.parametrize("function", [last_prefix, earlier_suffix, turned, transposed, first_large, stepped])
def test_a_carried_value_is_that_of_its_own_iteration(function):
    fused = taut.fuse(function)
    for length in (20, 33, 2, 70):
        assert_same(fused(np.arange(float(length))), function(np.arange(float(length))))


@pytest.mark.parametrize("base", [np.int8(3), np.int8([3, 4])])
def test_a_narrow_integer_refuses_a_negative_power(base):
    def f(base, exponent):
        for _ in range(2):
            result = base ** (exponent - 1)
        return result

    fused = taut.fuse(f)
    for exponent in (3, 8):
        assert_same(fused(base, exponent), f(base, exponent))
    with pytest.raises(ValueError, match="negative integer powers"):
        fused(base, -5)


@pytest.mark.parametrize("returns", [False, True])
def test_a_finally_sees_what_a_compiled_loop_assigned(returns):
    def f(x, seen):
        total = 0
        try:
            for value in x:
                total += value
            if returns:
                return x * 2
        finally:
            seen.append(total)

    taut.fuse(f)(np.arange(50.0), seen := [])
    assert seen == [1225]


def test_a_narrow_integer_keeps_its_dtype_as_an_array():
    def f(x):
        total = sum(x[i] for i in range(2))
        return np.ascontiguousarray(total), total.ravel(), np.zeros(total)

    assert_same(taut.fuse(f)(np.arange(12, dtype="i4")), f(np.arange(12, dtype="i4")))


class Box:
    pass


def boxed(x):
    box = Box()
    box.value = 1
    if x[0] > 0:
        return box
    box.value = 2
    return box


def made_before_the_paths_part(x):
    return getattr(boxed(x), "value", None), getattr(boxed(-x), "value", None)


def names_for_views(x):
    kept = new = old = x[::1]
    for row in x[:, None]:
        old, new, same, last = new, x[:], kept, row
    return kept is same, old is new, last is row, (kept, same, old, new)


def outgrows_a_narrow_scalar(x):
    total = 1
    while total < 2**40:
        total *= 1000 + len(x)
    for _ in x:
        total += np.int32(1)
    return total


def leaves_from_an_else(x):
    count = 0
    for value in x:
        for j in range(int(value), 3):
            count += j
        else:
            if value > 1:
                continue
        count += 10 // (int(value) - 1)
    return count


def slices_in_a_list(x):
    grid, steps = np.outer(x, x), 0
    while steps < 3:
        key = [slice(None)] * grid.ndim
        for axis in range(grid.ndim):
            key[axis] = slice(1, None)
            grid[tuple(key)] += 1
        steps += 1
    return grid


def captured_too_early(x):
    for value in x:
        total = (lambda: total)() + value if value < 0 else total  # noqa: F821
    return total


def attributes_of_none(x, missing=None):
    return x * hasattr(missing, "__array__") + getattr(missing, "shape", 2)


@pytest.mark.parametrize(
    "function",
    [
        *(made_before_the_paths_part, names_for_views, outgrows_a_narrow_scalar, leaves_from_an_else),
        *(slices_in_a_list, captured_too_early, attributes_of_none),
    ],
)
def test_objects_and_exceptions_come_through_as_they_are(function):
    def outcome(call):
        try:
            return call(np.arange(12.0, 0, -1))
        except (ArithmeticError, NameError) as error:
            return repr(error)

    assert_same(outcome(taut.fuse(function)), outcome(function))


def total_by_for(x, n):
    total = 0
    for k in range(n):
        total += x * k
    return total, sum(x / (k + 1) for k in range(n))


def total_by_while(x, n):
    total, k = 0.0, 0
    while k < n:
        total, k = total + x * k, k + 1
    return total


@pytest.mark.parametrize("function", [total_by_for, total_by_while])
def test_a_total_may_start_as_a_number_and_become_an_array(function):
    fused = agrees(function, np.arange(5.0), 100)
    assert not runs_body(fused, np.arange(5.0), 100)
    for count in (1, 0):
        assert_same(fused(np.arange(5.0), count), function(np.arange(5.0), count))
