"""Real lists, dicts and sets in compiled loops."""

import copy
import math
import threading
from collections import Counter, defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
from frontend.checking import agrees, assert_same, runs_body

import taut

RANDOM = np.random.default_rng(0)
FLOATS, INTEGERS = RANDOM.normal(size=100).tolist(), RANDOM.integers(0, 12, 100).tolist()
GRID = RANDOM.normal(size=(12, 10)).tolist()
POINTS = [tuple(row[:2]) for row in GRID]
NEIGHBOURS = [[], *RANDOM.integers(0, 12, (10, 3)).tolist(), []]


def insertion_sort(items):
    for i in range(1, len(items)):
        while i and items[i] < items[i - 1]:
            items[i - 1], items[i] = items[i], items[i - 1]
            i -= 1


def smooth(grid):
    for i in range(1, len(grid)):
        row = grid[i]
        for j, above in enumerate(grid[i - 1]):
            row[-j] += above / 2


def perimeter(points):
    total = 0.0
    for i, (x, y) in enumerate(points):
        total += abs(x - points[i - 1][0]) + abs(y - points[i - 1][1])
        points[i - 1] = y, x
    return total


def reach(neighbours, stack, seen):
    while stack:
        node = stack.pop()
        for other in neighbours[node]:
            if other not in seen:
                seen.add(other)
                stack.append(other)
    return len(seen)


def tally(items, counts):
    for i, item in enumerate(items):
        counts[item, i % 2] = counts.get((item, i % 2), 0) + 0.5
    return len(counts)


def count(items, counts):
    for item in items:
        counts[item] += 1


def take_out(items, table):
    total = 0
    for item in items:
        if item in table:
            total += table.pop(item)
    return total


def pairs(edges, out):
    for a, b in edges:
        out[a].append(b)
    return np.array(out[3]).sum()


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (insertion_sort, [FLOATS]),
        (insertion_sort, [[3, 1, 2]]),
        (smooth, [GRID]),
        (perimeter, [POINTS]),
        (reach, [NEIGHBOURS, [1], set()]),
        (reach, [dict(enumerate(NEIGHBOURS)), [1], {1}]),
        (tally, [INTEGERS, {}]),
        (tally, [np.array(INTEGERS), {(1, 1): 2}]),
        (count, [INTEGERS, Counter()]),
        (take_out, [INTEGERS, {k: k * k for k in range(0, 30, 2)}]),
        (pairs, [[[k % 5, k] for k in range(20)], [[] for _ in range(9)]]),
        (lambda items: max(items) + min(x * x for x in items), [FLOATS]),
    ],
)
def test_it_compiles_whole(function, args):
    fused = agrees(function, *args, rtol=0)
    assert not runs_body(fused, *copy.deepcopy(args))


def outcome(function, args):
    args = copy.deepcopy(args)
    try:
        return function(*args), args
    except Exception as error:
        return repr(error), args


def grows_while_read(items):
    for item in items:
        if 0 < item < 3:
            items.append(item - 1)


def grows_by_an_alias(items, same):
    for item in items:
        if 0 < item < 3:
            same[0].append(item - 1)


def changes_a_guarded_list(grid, weights):
    for i in range(len(grid)):
        grid[i][0] += weights[0]


def changes_a_guarded_dict(tables, settings):
    for i in range(len(tables)):
        settings[1] = i
        tables[i][0] = tables[i][i - i + 1] + settings[0]


def replaces_a_row(grid):
    total = 0.0
    for i in range(len(grid)):
        row = grid[i]
        grid[i] = 1.5
        total += row[0]
    return total


def keeps_the_last_row(grid):
    for i in range(len(grid)):
        row = grid[i - len(grid)]
        grid.append(0.5)
        row[0] = i


ROW, TABLE = [1.0, 2.0], {0: 1, 1: 2}


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (insertion_sort, [[*FLOATS[:50], 1, True, 2**70, np.float32(0.1), *FLOATS[50:]]]),
        (insertion_sort, [[*FLOATS[:50], "a", *FLOATS[50:]]]),
        (insertion_sort, [tuple(FLOATS)]),
        (smooth, [[*GRID[:5], GRID[5][:3], *GRID[6:]]]),
        (smooth, [[*GRID[:5], tuple(GRID[5]), *GRID[6:]]]),
        (smooth, [[GRID[0]] * 12]),
        (perimeter, [[*POINTS[:5], (1, 2.0), (1.0, 2.0, 3.0), *POINTS[5:]]]),
        (reach, [{1: [2, 40], 2: [1]}, [1], set()]),
        (count, [INTEGERS, defaultdict(int)]),
        (count, [INTEGERS, dict.fromkeys(range(11), 0)]),
        (count, [[*FLOATS, *[np.nan] * 3, 0.0, -0.0], Counter()]),
        (pairs, [[*([k % 5, k] for k in range(20)), [1, 2, 3], [3, 3]], [[] for _ in range(9)]]),
        (grows_while_read, [INTEGERS]),
        (grows_by_an_alias, [INTEGERS, [INTEGERS] * 9]),
        (changes_a_guarded_list, [[ROW] * 9, ROW]),
        (changes_a_guarded_dict, [[TABLE] * 9, TABLE]),
        (replaces_a_row, [GRID]),
        (keeps_the_last_row, [GRID]),
    ],
)
def test_what_samples_miss_is_as_in_python(function, args):
    fused = taut.fuse(function)
    for _ in range(2):
        assert repr(outcome(fused, args)) == repr(outcome(function, args))


def test_a_function_that_makes_its_own_table_goes_on_with_the_real_one():
    def common(a, b):
        best = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
        for i in range(len(a)):
            for j in range(len(b)):
                best[i + 1][j + 1] = best[i][j] + 1 if a[i] == b[j] else max(best[i][j + 1], best[i + 1][j])
        return best

    assert_same(taut.fuse(common)(INTEGERS, INTEGERS[::-1]), common(INTEGERS, INTEGERS[::-1]))


def test_another_thread_may_empty_a_list_in_use():
    def churn(grid, turns):
        while grid[0][0] < turns:
            for k in range(120):
                grid[k % 12][k % 10] += 1.0

    fused, grid = taut.fuse(churn), copy.deepcopy(GRID)
    fused(grid, 9.0)
    threading.Timer(0.02, grid.clear).start()
    with pytest.raises(IndexError):
        fused(grid, 1e15)


def test_nested_comprehensions_are_not_written_out_without_end():
    def cube(n):
        return [[[[i + j + k + m for i in range(n)] for j in range(n)] for k in range(n)] for m in range(n)]

    assert taut.fuse(cube)(30) == cube(30)


def test_a_bytearray_is_changed_in_place():
    def encode(data, out, same):
        for i, byte in enumerate(data):
            same[i] += 1
            data[i] ^= data[i - 1]
            out.append(byte + i)

    def run(function):
        data, out = bytearray(range(200)), bytearray()
        with pytest.raises(ValueError, match="range"):
            function(data, out, np.frombuffer(data, np.uint8))
        return data, out

    assert run(taut.fuse(encode)) == run(encode)


@pytest.mark.parametrize(
    "line",
    [
        "math.lgamma(abs(x))", "math.gamma(x)", "math.frexp(x)", "math.modf(x)", "round(x, 2)", "round(k, -1)",
        "k.bit_length()", "x.is_integer()", "pow(k, 5, 7)", "math.comb(k, 2)", "math.factorial(k)", "math.isqrt(9 - k)",
    ],
)  # fmt: skip
def test_pythons_other_functions_of_numbers(line):
    names = {"math": math}
    exec(f"def f(items, out):\n for k, x in enumerate(items):\n  out.append({line})", names)
    assert taut.explain(names["f"], FLOATS, []).mode == "replay"
    assert repr(outcome(taut.fuse(names["f"]), [FLOATS, []])) == repr(outcome(names["f"], [FLOATS, []]))


@pytest.mark.parametrize(
    ("line", "is_native"),
    [
        ("(h * 0xCC9E2D51 + k) & 0xFFFFFFFF", True),
        ("mask & (k ^ h * h * h)", True),
        ("(h * 6364136223846793005 - k) % (mask + 1)", True),
        ("((h << 40) | (h >> 3)) % 2**61", True),
        ("((h ^ k) * 0x100000001B3) & 0xFFFFFFFFFFFFFFFF", True),
        ("(h * 0x9E3779B97F4A7C15 + 1) % 2**64; h ^= h >> 7; h |= k; h ^= (h << 17) & 2**64 - 1", True),
        ("h * h % 2**64 | 1; h = h // 3 ^ h % 1001 ^ int(h / 2**64 * 99) ^ (h & mask) ^ (h & 2**63 + 5)", True),
        ("h * h * h % 2**64 | 1; h = h + k", False),
        ("h * h * h % 2**64 | 1; h = h ^ -k", False),
        ("h * h * h % 2**64 | 1; h = h // 2 if h > 2**62 else h", False),
        ("(h * h * h + k) % (mask + 2)", False),
        ("(h * h * h & -mask) % 1000003", False),
        ("((h * h * h + k) >> 40) & mask", False),
        ("((h * h * h) & (h * h * 77777)) % 1000003 + k", False),
    ],
)
def test_masked_arithmetic_needs_only_the_low_bits(line, is_native):
    names = {}
    exec(f"def f(h, mask):\n for k in range(99):\n  h = {line}\n return h", names)
    fused = agrees(names["f"], 2**32 - 5, 2**40 - 1)
    assert runs_body(fused, 2**32 - 5, 2**40 - 1) != is_native


def test_a_loop_over_a_text_goes_on_with_a_real_dict():
    def letters(text):
        counts = {}
        for letter in text:
            counts[letter] = counts.get(letter, 0) + 1
        return counts

    agrees(letters, "naïve \U0001f600 café" * 20, mode="re-run")


def clamps_rows(x):
    for i in range(len(x)):
        x[i] = max(0, x[i])


def sees_later_values(table):
    return [table.update({"b": value + 1}) or value for value in table.values()]


def spreads(table):
    for key, value in table.items():
        table["b"] = value + len(key)


def grows(table):
    for key in table:
        table[key + "!"] = 1
        repr(key)


def looks_for_nan(x):
    items = []
    for value in x:
        items.append(np.nan if value > 1 else float(value))
    return np.nan in items, items.count(np.nan)


def bumps_what_it_reads(x):
    def bump(value):
        x[-1] += value
        return value

    return [bump(value) for value in x]


def by_two_names(owner):
    def run(owner, attributes):
        for _ in range(100):
            owner.t += 1
            attributes["t"] += owner.t / 100

    taut.fuse(run)(owner, vars(owner)) if owner.is_fused else run(owner, vars(owner))
    return owner.t


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (clamps_rows, np.array([[-1.0], [2], [3], [0.5]])),
        *((function, {"a": 1, "b": 2, "c": 3}) for function in (sees_later_values, spreads, grows)),
        (looks_for_nan, np.arange(100.0)),
        (bumps_what_it_reads, np.arange(4.0)),
    ],
)
def test_a_loop_sees_its_own_changes(function, argument):
    assert repr(outcome(taut.fuse(function), [argument])) == repr(outcome(function, [argument]))


def test_attributes_may_also_be_given_as_a_dict():
    assert len({by_two_names(SimpleNamespace(t=0.0, is_fused=is_fused)) for is_fused in (False, True)}) == 1


def test_keys_are_added_in_the_order_of_the_data():
    def extremes(x, found):
        for value in x:
            if value > 1:
                found["high"] = value
            if value < 0:
                found["low"] = value

    agrees(extremes, np.array([-1.0, 2.0] * 50), {}, mode="re-run")


def test_a_view_that_is_stored_stays_one_object():
    def rows(x, out):
        for row in x:
            out.append(row)
        return row, x.squeeze() is x, SimpleNamespace(total=x.sum())

    row, is_itself, made = taut.fuse(rows)(np.ones((20, 2)), out := [])
    assert row is out[-1] and is_itself and made == SimpleNamespace(total=40)


def test_a_bad_value_is_found_on_an_object_and_after_a_line_of_python():
    def grow(state):
        for step in range(50):
            state.u = state.u * 1e10
            if step % 7 == 0:
                repr(step)
        return state.u

    def grow_quietly(state):
        for _ in range(50):
            state.u = state.u * 1e10

    for function in (grow, grow_quietly):
        with pytest.raises(taut.NonFiniteError) as failure:
            taut.fuse(function, finite=True)(SimpleNamespace(u=np.ones(5)))
        assert failure.value.iteration == (30,)
