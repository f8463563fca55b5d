"""Functions that call themselves."""

import copy
import math
import signal
import sys
import threading
import traceback
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from frontend.checking import agrees, assert_same, runs_body

import taut
from taut.frontend.regions import Session

X = np.random.default_rng(0).standard_normal(64)
LONG = np.random.default_rng(1).standard_normal(5000)
WALLS = (np.random.default_rng(2).random((24, 24)) < 0.4).astype(np.int32)


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def ackermann(m, n):
    if m == 0:
        return n + 1
    if n == 0:
        return ackermann(m - 1, 1)
    return ackermann(m - 1, ackermann(m, n - 1))


def power(x, n):
    if n > 0:
        half = power(x, n // 2)
        return half * half * (x if n % 2 else 1)
    return 1


def matrix_power(a, n):
    if n == 1:
        return a
    half = matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


def extended_gcd(a, b):
    if b == 0:
        return a, 1, 0
    divisor, x, y = extended_gcd(b, a % b)
    return divisor, y, x - a // b * y


def is_even(n):
    return n == 0 or is_odd(n - 1)


def is_odd(n):
    return n != 0 and is_even(n - 1)


def basis(x, degree, i, knots):
    if degree == 0:
        return 1.0 if knots[i] <= x < knots[i + 1] else 0.0
    left = (x - knots[i]) / (knots[i + degree] - knots[i]) * basis(x, degree - 1, i, knots)
    end = knots[i + degree + 1]
    return left + (end - x) / (end - knots[i + 1]) * basis(x, degree - 1, i + 1, knots)


def spline(xs, knots):
    return np.array([sum(basis(x, 3, i, knots) * np.float64(i) for i in range(len(knots) - 4)) for x in xs])


def simpson(f, a, b, tolerance=1e-9):
    middle = (a + b) / 2
    whole = (b - a) / 6 * (f(a) + 4 * f(middle) + f(b))
    if abs(whole - (b - a) * f(middle)) < tolerance:
        return whole
    return simpson(f, a, middle, tolerance / 2) + simpson(f, middle, b, tolerance=tolerance / 2)


def area(scale):
    return simpson(lambda x: math.exp(-scale * x * x), 0, 3, 1e-5)


def pairwise_sum(x):
    return x[0] if len(x) == 1 else pairwise_sum(x[: len(x) // 2]) + pairwise_sum(x[len(x) // 2 :])


def fft(x):
    if len(x) == 1:
        return x.astype(complex)
    even, odd = fft(x[::2]), fft(x[1::2])
    odd = odd * np.exp(-2j * np.pi * np.arange(len(odd)) / len(x))
    return np.concatenate([even + odd, even - odd])


def sorted_by_masks(x):
    if len(x) < 2:
        return x
    return np.concatenate([sorted_by_masks(x[x < x[0]]), x[x == x[0]], sorted_by_masks(x[x > x[0]])])


def partition(a, low, high):
    i = low
    for j in range(low, high):
        if a[j] < a[high]:
            a[i], a[j] = a[j], a[i]
            i += 1
    a[i], a[high] = a[high], a[i]
    return i


def quicksort(a, low, high):
    if low < high:
        middle = partition(a, low, high)
        quicksort(a, low, middle - 1)
        quicksort(a, middle + 1, high)


def sorted_copy(a):
    b = a * 2
    quicksort(b, 0, len(b) - 1)
    return b + 1


def mergesort(a):
    if len(a) > 1:
        left, right = a[: len(a) // 2].copy(), a[len(a) // 2 :].copy()
        mergesort(left)
        mergesort(right)
        i = j = 0
        while i < len(left) and j < len(right):
            if left[i] <= right[j]:
                a[i + j] = left[i]
                i += 1
            else:
                a[i + j] = right[j]
                j += 1
        a[i + j :] = left[i:] if i < len(left) else right[j:]


def find(parents, i):
    if parents[i] != i:
        parents[i] = find(parents, parents[i])
    return parents[i]


def components(edges, n):
    parents, count = np.arange(n), n
    for a, b in edges:
        if find(parents, a) != find(parents, b):
            parents[find(parents, a)] = find(parents, b)
            count -= 1
    return count, parents


def flood(grid, i, j):
    if not (0 <= i < grid.shape[0] and 0 <= j < grid.shape[1]) or grid[i, j]:
        return 0
    grid[i, j] = 2
    return 1 + flood(grid, i + 1, j) + flood(grid, i - 1, j) + flood(grid, i, j + 1) + flood(grid, i, j - 1)


def areas(grid):
    return [flood(grid, i, i) for i in range(len(grid))]


def queens(n):
    columns, count = np.zeros(n, int), 0

    def place(row):
        nonlocal count
        if row == n:
            count += 1
            return
        for column in range(n):
            if all(columns[r] != column and abs(columns[r] - column) != row - r for r in range(row)):
                columns[row] = column
                place(row + 1)

    place(0)
    return count


def moves(n):
    made = []

    def hanoi(n, source, target, spare):
        if n:
            hanoi(n - 1, source, spare, target)
            made.append((source, target))
            hanoi(n - 1, spare, target, source)

    hanoi(n, 0, 2, 1)
    return made


def subsets_within(weights, start, limit):
    total = 1
    for i in range(start, len(weights)):
        if weights[i] <= limit:
            total += subsets_within(weights, i + 1, limit - weights[i])
    return total


def height(children, node):
    tallest = 0
    for child in children[node]:
        tallest = max(tallest, height(children, child))
    return tallest + 1


def counted(tally, n):
    tally.calls += 1
    return 1.0 if n < 2 else counted(tally, n - 1) + counted(tally, n - 2)


def position(x, wanted, low, high):
    if low >= high:
        return None
    middle = (low + high) // 2
    if x[middle] == wanted:
        return middle
    return position(x, wanted, *((middle + 1, high) if x[middle] < wanted else (low, middle)))


def sum_of_fibonaccis(n):
    return 0 if n == 0 else fibonacci(n) + sum_of_fibonaccis(n - 1)


def v_cycle(u, f):
    u[1:-1] = (u[2:] + u[:-2] + f[1:-1]) / 2
    if len(u) > 3:
        residual = np.zeros(len(u))
        residual[1:-1] = f[1:-1] + u[2:] + u[:-2] - 2 * u[1:-1]
        u[::2] += v_cycle(np.zeros(len(u) // 2 + 1), 4 * residual[::2])
    return u


def rotations(z, n):
    return z if n == 0 else rotations(z * 1j, n - 1) + z


CASES = [
    (fibonacci, 15), (fibonacci, np.int32(9)), (ackermann, 2, 3), (power, 1.1, 27), (power, 3, 27),
    (extended_gcd, 1071, 462), (is_even, 31), (spline, X, np.arange(-3.0, 9)), (area, 0.7), (pairwise_sum, X),
    (fft, X), (sorted_by_masks, X), (quicksort, LONG, 0, 4999), (sorted_copy, LONG), (mergesort, LONG),
    (components, np.random.default_rng(3).integers(0, 90, (80, 2)), 90), (areas, WALLS), (queens, 6), (moves, 7),
    (subsets_within, np.arange(1, 15), 0, 20), (counted, SimpleNamespace(calls=0), 10),
    (height, [[k for k in (2 * i + 1, 2 * i + 2) if k < 200] for i in range(200)], 0),
    (position, np.arange(100), 37, 0, 100), (position, np.arange(100), 137, 0, 100), (sum_of_fibonaccis, 12),
    (v_cycle, np.zeros(129), np.ones(129)), (rotations, 1 + 2j, 9), (matrix_power, X.reshape(8, 8) / 3, 11),
]  # fmt: skip


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].__name__)
def test_a_recursion_is_compiled_whole(case):
    function, *args = case
    fused = agrees(function, *args, rtol=1e-13 * (function in (fft, matrix_power)))
    assert not runs_body(fused, *copy.deepcopy(args))


def branching(rng, depth):
    size = 1
    for _ in range(rng.poisson(1.5) if depth else 0):
        size += branching(rng, depth - 1)
    return size


def test_draws_go_on_from_call_to_call():
    ours, theirs, fused = np.random.default_rng(4), np.random.default_rng(4), taut.fuse(strict=True)(branching)
    assert [fused(ours, 9) for _ in range(5)] == [branching(theirs, 9) for _ in range(5)]
    assert ours.random() == theirs.random()


def tail(x, n):
    return x if n == 0 else tail(x[1:], n - 1)


def tails(x, m, n):
    view = x[::2]
    first, second = tail(view, m), tail(view, n)
    first[0] = 7
    return second[0], view, first, second


@pytest.mark.parametrize("counts", [(0, 0), (0, 2), (2, 0), (1, 1), (2, 3)])
def test_a_view_that_comes_back_keeps_its_identity_and_its_memory(counts):
    agrees(tails, X, *counts)
    _, view, first, second = taut.fuse(tails)(X.copy(), *counts)
    assert [first is view, second is view, first is second] == [not counts[0], not counts[1], not any(counts)]


def stirred(a, scratch, depth, last):
    """Writes elements, slices and an array of its own, and indexes with `last` in the end."""
    own = a[:5] + 1
    a[depth % len(a)] += own[0]
    scratch[1:] = scratch[:-1] + depth
    if depth == 0:
        return a[last]
    own[1] = depth
    return stirred(scratch, a, depth - 1, last) + stirred(own, own.copy(), 0, 0)


def filled(a, low, high, last):
    if high - low == 1:
        a[low] += a[last if high == len(a) // 2 else low] + 1
    else:
        filled(a, low, (low + high) // 2, last)
        filled(a, (low + high) // 2, high, last)


def filled_twice(a, last):
    b = a + 1
    filled(b, 0, len(b), 0)
    try:
        filled(b, 0, len(b), last)
    except IndexError:
        a[0] = 9
    filled(a, 0, len(a), last)
    a[:] = b


def outcome(function, *args):
    args = copy.deepcopy(args)
    with pytest.raises(IndexError) as caught:
        function(*args)
    return str(caught.value), traceback.extract_tb(caught.tb)[-1].lineno, args


@pytest.mark.parametrize("length", [10, 3000, 40_000])
def test_after_an_exception_the_writes_before_it_have_happened_once(length):
    a = np.arange(float(length))
    for function, *args in [
        (stirred, a, a * 2, 40, length), (stirred, a[::-1], a[::-1] * 2, 3, length), (filled, a, 0, length, length),
        (filled, np.zeros(50 * length), 25 * length - length, 25 * length, 50 * length), (filled_twice, a, length),
    ]:  # fmt: skip
        assert taut.explain(function, *args).mode == "replay"
        assert_same(outcome(taut.fuse(function), *args), outcome(function, *args), rtol=0)


@taut.fuse
def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


def test_an_integer_past_64_bits_goes_to_cpython_once():
    assert factorial(20) == math.factorial(20)
    assert not runs_body(factorial, 20)
    failures = []
    sys.setprofile(lambda frame, event, _: failures.append(frame.f_code is Session.plain.__code__ and event == "call"))
    try:
        assert factorial(100) == math.factorial(100)
    finally:
        sys.setprofile(None)
    assert sum(failures) == 1
    assert not runs_body(factorial, 20)


def depth_of(n):
    return 0 if n == 0 else depth_of(n - 1) * 0.5 + n


def test_the_recursion_limit_holds_and_may_be_raised():
    fused, limit = taut.fuse(depth_of), sys.getrecursionlimit()
    for n in (limit, -1):
        with pytest.raises(RecursionError):
            fused(n)
    sys.setrecursionlimit(10**6)
    try:
        assert [fused(n) for n in (3000, 300_000)] == [depth_of(n) for n in (3000, 300_000)]
        assert not runs_body(fused, 3000)
    finally:
        sys.setrecursionlimit(limit)


def wander(state, n):
    state[0] += 1
    return n if n < 2 else wander(state, n - 1) ^ wander(state, n - 2)


def test_ctrl_c_stops_a_recursion_while_other_threads_run():
    fused, previous = taut.fuse(wander), signal.signal(signal.SIGINT, signal.default_int_handler)
    fused(state := np.zeros(1, int), 3)

    def interrupt():
        while state[0] < 100:
            pass
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            fused(state, 70)
    finally:
        signal.signal(signal.SIGINT, previous)


def memoised(n, known):
    if n not in known:
        known[n] = n if n < 2 else memoised(n - 1, known) + memoised(n - 2, known)
    return known[n]


def chatty(x, n, say):
    say(n)
    return x if n == 0 else chatty(np.sin(x) * 2 + np.cos(x), n - 1, say)


def test_what_cannot_be_taken_back_is_left_to_cpython():
    assert taut.fuse(memoised)(60, known := {}) == known[60] == 1548008755920
    assert_same(taut.fuse(chatty)(X, 3, partial(list.append, said := [])), chatty(X, 3, abs), rtol=1e-12)
    assert said == [3, 2, 1, 0]


def test_a_result_may_be_a_number_or_an_array():
    agrees(power, X, 5)


@taut.fuse
def digits(n):
    return 0 if n == 0 else len(str(n)) + digits(n - 1)


@taut.fuse
def reached(children, node, seen):
    seen.add(node)
    for child in children[node]:
        reached(children, child, seen)
    return len(seen)


class Counter:
    def __init__(self):
        self.code = 1

    @taut.fuse
    def descend(self, n, *, step=1):
        self.code = self.code * 3 + 1
        return 1 // (n + 1) if n < 1 else self.descend(n - step, step=step) + 1


def test_a_decorated_recursion_that_cpython_runs_goes_as_deep_as_a_plain_one():
    depth = sys.getrecursionlimit() - len(traceback.extract_stack()) - 100
    assert factorial(depth) == math.factorial(depth)
    assert digits(depth) == sum(len(str(k + 1)) for k in range(depth))
    assert reached([[k + 1] for k in range(depth)] + [[]], 0, set()) == depth + 1
    counter = Counter()
    assert counter.descend(depth) == depth + 1
    assert counter.code == (3 ** (depth + 2) - 1) // 2
    with pytest.raises(ZeroDivisionError):
        counter.descend(depth | 1, step=2)


@pytest.mark.parametrize("stack_bytes", [128 << 10, 512 << 10, 4 << 20])
def test_a_recursion_keeps_within_its_threads_stack(stack_bytes):
    fused, results, limit = taut.fuse(depth_of), [], sys.getrecursionlimit()
    fused(5), fused(6)
    before = threading.stack_size(stack_bytes)
    sys.setrecursionlimit(10**6)
    try:
        (thread := threading.Thread(target=lambda: results.append(fused(200_000)))).start()
        thread.join()
        assert results == [depth_of(200_000)]
    finally:
        threading.stack_size(before)
        sys.setrecursionlimit(limit)


def test_a_recursive_sort_of_a_list_is_not_read_in_place_for_ever():
    def merged(x):
        if len(x) < 2:
            return x
        return sorted(merged(x[: len(x) // 2]) + merged(x[len(x) // 2 :]))

    items = X[:10].tolist()
    assert taut.fuse(merged)(items) == sorted(items)
    taut.fuse(quicksort)(items, 0, 9)
    assert items == sorted(X[:10])


def bumped(a, n, last):
    a[::-2, n] += 1
    a[n, 1:, None] += 2
    a[1:3, 2 : 2 + n] *= 2
    return bumped(a, n - 1, last) if n else a[last, 0]


def test_writes_to_columns_and_blocks_are_taken_back():
    for a in (np.ones((9, 7)), np.ones((900, 70), order="F"), np.ones((60, 40))[::-1, ::2]):
        assert_same(outcome(taut.fuse(bumped), a, 5, 999), outcome(bumped, a, 5, 999), rtol=0)
