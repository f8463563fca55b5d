"""Lists that grow or are indexed as a program runs, and bytes."""

import heapq
from collections import deque

import numpy as np
import pytest
from frontend.checking import agrees, assert_same, runs_body

import taut

X = np.random.default_rng(0).random(300)


def peaks(x):
    found = []
    for i in range(1, len(x) - 1):
        if x[i - 1] < x[i] > x[i + 1]:
            found.append(i)
    return np.array(found), found, len(found)


def spans(x):
    stack, result = [], [0] * len(x)
    for i, value in enumerate(x):
        while stack and x[stack[-1]] <= value:
            stack.pop()
        result[i] = i - stack[-1] if stack else i + 1.5
        stack.append(i)
    return result, stack


def flood(x):
    wet, pending, order = x.reshape(15, 20) > 0.9, [(7, 7)], [None]
    while pending:
        row, column = pending.pop()
        if 0 <= row < 15 and 0 <= column < 20 and not wet[row, column]:
            wet[row, column] = True
            order.append((row, x[row], 1j * column))
            for step in (-1, 1):
                pending.append((row + step, column))
                pending.append((row, column + step))
    return wet, order


def comprehended(x):
    squares, total = [value * value for value in x if value > 0.5], 0
    for square in reversed(squares):
        total += square
    return total, squares[len(squares) // 2], np.mean(squares)


def sieve(x):
    is_prime = [True] * (len(x) * 10)
    for n in range(2, len(is_prime)):
        if is_prime[n]:
            for multiple in range(n * n, len(is_prime), n):
                is_prime[multiple] = False
    return sum(1 for flag in is_prime if flag)


def queued(x):
    queue, total = deque([1]), 0.0
    while queue and len(queue) < 40:
        node = queue.popleft()
        total += x[node]
        for child in (2 * node, 2 * node + 1):
            queue.append(child)
    return total, queue


def heaped(x):
    heap, order = [], []
    for i, value in enumerate(x):
        heapq.heappush(heap, (round(value * 20), i))
        if i % 3 == 2:
            order.append(heapq.heappop(heap))
    return heap, order


def swapped(x):
    before = list(range(len(x)))
    for step in range(100):
        now = [step]
        for j in range(1, len(before)):
            now.append(min(before[j], now[-1]) + int(x[j] > 0.5))
        before = now
    return before, sum(before), max(before), min(abs(value - 0.5) for value in x)


@pytest.mark.parametrize("function", [peaks, spans, flood, comprehended, sieve, queued, heaped, swapped])
def test_a_list_of_numbers_compiles(function):
    fused = agrees(function, X)
    assert not runs_body(fused, X)
    assert_same(fused(X[::-1]), function(X[::-1]))


def test_an_empty_list_makes_an_array_of_floats():
    assert_same(taut.fuse(peaks)(np.arange(100.0)), peaks(np.arange(100.0)))


def test_a_list_may_grow_while_a_loop_goes_through_it():
    def f(x):
        queue = [k + 1 for k in range(len(x))]
        for n in queue:
            if n > 1:
                queue.append(n // 2)
        return queue

    assert_same(taut.fuse(f)(X), f(X))


def test_a_bad_index_and_a_pop_from_nothing_raise():
    def f(x, pops, index):
        kept = [-value for value in x]
        for _ in range(pops):
            kept.pop()
        return kept[index]

    fused = agrees(f, X, 100, -3)
    for pops, index, message in ((301, 0, "pop from empty"), (100, 200, "out of range")):
        with pytest.raises(IndexError, match=message):
            fused(X, pops, index)


def test_bytes_and_long_lists_are_read_afresh():
    def checksum(data, table):
        total = len(data)
        for byte in data:
            total = (total * 31 + table[byte] + data[-1]) % 65521
        return total

    table = list(range(256, 0, -1))
    fused = agrees(checksum, b"some text" * 50, table)
    for table[ord("t")], data in [(5, b"other text"), (2**70, b"text"), (0.5, b"text"), (1, b"")]:
        assert_same(fused(data, table), checksum(data, table))


def test_a_list_that_two_variables_hold_stays_one():
    def f(x):
        first = second = [0]
        for value in x:
            if value > 0.9:
                first = second = [1]
            first.append(2)
        return first, second, first is second

    assert_same(taut.fuse(f)(X), f(X))


def test_a_long_text_is_an_input():
    def f(text):
        score = 0
        for i, letter in enumerate(text):
            score += ord(letter) * (letter in "aé") + (letter == text[i - 1]) - (letter < "b")
        return score, text[len(text) // 2]

    fused = agrees(f, "abbé\U0001f600\ud800" * 20)
    assert not runs_body(fused, "ba" * 70)
    assert fused("ba" * 70) == f("ba" * 70)


def test_a_helpers_writes_happen_once_when_the_rest_of_its_statement_fails():
    def bump(counts, i):
        counts[i] += 1
        return counts[i]

    def f(counts, indices):
        total = 0
        for i in indices:
            total += int(bump(counts, i)) * int(bump(counts, i + 1)) * 2**55
        return total

    indices = np.arange(200) % 7
    fused = agrees(f, np.zeros(8, int), indices)  # whose total outgrows 64 bits
    ours, theirs = np.zeros(7, int), np.zeros(7, int)
    for function, counts in ((fused, ours), (f, theirs)):
        with pytest.raises(IndexError):
            function(counts, indices)
    assert_same(ours, theirs)


def test_a_loop_may_store_a_new_list_in_a_dict():
    def f(x, table):
        for value in x:
            table["last"] = [value, x]
        return table

    assert_same(taut.fuse(f)(X, {}), f(X, {}))


@pytest.mark.parametrize(
    "line",
    [
        "found = items.pop(k % 5 - 2)",
        "found = items.pop(0)",
        "items.insert(k - 20, -k)",
        "items.reverse()",
        "items.remove(items[k % 3])",
        "items.extend(items[k % 3 :: 9])",
        "items += [k, k]",
        "items.extend(np.flatnonzero(x > x[k]))",
        "items.extend(range(k % 3))",
        "items[: k % 4 + 1] = items[k % 4 :: -1]",
        "items = items[1:] + [k]",
        "items = items.copy()",
        "items.sort(reverse=k % 2 == 0)",
        "found += sorted(items)[2] + items.count(k) + items.index(items[3]) + (k in items)",
    ],
)
def test_methods_of_a_list_that_grows(line):
    names = {"np": np}
    exec(
        "def f(x):\n items, found = list(range(4)), 0\n for k in range(len(x)):\n"
        f"  items.append(int(x[k] * 9))\n  {line}\n return items, found",
        names,
    )
    agrees(names["f"], np.random.default_rng(0).normal(size=30))
