"""A formula of any length is one pass over memory, a costly choice is a branch, and moved bools keep their bytes."""

import math
import random
import re

import numpy as np
import pytest
from random_graphs import assert_identical, seeds
from running import node_for, program_for

from taut import graph
from taut.codegen import predicates
from taut.codegen.cpu import stages
from taut.execution import compute
from taut.runtime import kernels
from taut.tensors import to_node, wrap

rng = np.random.default_rng(0)


def checked(function, *arrays):
    program = program_for(lambda *nodes: [to_node(function(*map(wrap, nodes)))], *arrays)
    with np.errstate(all="ignore"):
        assert_identical(program(*arrays)[0], np.asarray(function(*arrays)))
    return program


def temporary_bytes(program):
    return sum(math.prod(b.shape) * b.dtype.itemsize for b in program.plan.buffers if b.role == "temporary")


def iterate(c, steps=1500):
    x = y = c
    for _ in range(steps):
        x, y = x * x - y * y + c, 2 * x * y + c
    return x


@pytest.mark.parametrize("shape", [(), (5,), (100,), (3000,)])
def test_a_long_loop_is_one_launch_of_a_few_stages_that_repeat(shape):
    program = checked(iterate, np.asarray(rng.normal(size=shape) / 20))
    assert (len(program.plan.steps), temporary_bytes(program)) == (1, 0)
    assert 1 < program.ir().count("define ") < 16


def test_a_wide_formula_with_a_broadcast_operand_has_no_large_temporary():
    def formula(a, b, p):
        values, pick = [a, b, p, np.sqrt(a)], random.Random(0).choice
        for k in range(120):
            values.append((values[-1] * pick(values) + 0.01 * k) / (pick(values) + 2))
        return values[-1]

    a, b = rng.random((2, 204, 50, 26))
    assert temporary_bytes(checked(formula, a, b, rng.random((1, 1, 26)))) < a.nbytes / 4


def test_a_long_formula_shares_the_pass_of_its_reduction():
    program = checked(lambda c: iterate(c, 100).max(axis=1), rng.normal(size=(20, 300)).astype("float32") / 20)
    assert (len(program.plan.steps), temporary_bytes(program)) == (1, 0)


def test_values_that_wait_for_later_stages_do_not_fill_the_stack():
    def formula(x):
        terms = [x + k for k in range(1500)]
        return sum(terms) - sum(reversed(terms)) + sum(terms[::2])

    program = checked(formula, rng.random(200))
    sizes = [int(size) for size in re.findall(r"alloca \[(\d+) x i8", program.ir())]
    assert 0 < max(sizes) < 300_000


@pytest.mark.parametrize("seed", seeds(40))
def test_skipping_a_choice_changes_no_result(seed, monkeypatch):
    monkeypatch.setattr(predicates, "_WORTH_A_BRANCH", 1)
    monkeypatch.setattr(stages, "UNSTAGED_WORK", 800 * (seed % 2))
    monkeypatch.setattr(kernels, "_cache", type(kernels._cache)())

    def formula(x, row, column):
        pick = random.Random(seed).choice
        values, conditions = [x, row, column], [x > 0.5, x > 0.99, row < 0.1, column > 0.5]
        for _ in range(25):
            a, b = pick(values[-3:]), pick(values)
            values.append(pick([a + b, a - b / 3, np.where(pick(conditions), a, b), np.where(pick(conditions), b, a)]))
            conditions.append(pick([pick(conditions), a > b]))
        result = values[-1] + values[-2] * x
        return result - result.max(axis=seed % 3 - 1, keepdims=True) if seed % 5 < 2 else result

    checked(formula, np.sort(rng.random((9, 150))), rng.random(150), rng.random((9, 1)))


def test_a_costly_choice_is_computed_under_a_branch():
    x = np.arange(100.0)
    text = checked(lambda x: np.where(x > 90, np.sqrt(np.sqrt(np.sqrt(np.sqrt(x)))), x), x).ir()
    before = text[: text.index("call <", text.index("fcmp"))].splitlines()
    assert before[-3].startswith("br i1")


def test_bools_that_are_only_moved_keep_their_bytes():
    def move(m):
        chosen = np.where(np.arange(300) % 2 == 0, m, m[::-1])
        return np.concatenate([m, chosen, m[np.arange(300) // 2], ~m])

    mask = np.tile(np.uint8([0, 255, 2]), 100).view(bool)
    (got,) = program_for(lambda node: [to_node(move(wrap(node)))], mask)(mask)
    assert_identical(got.view("u1"), move(mask).view("u1"))
    target, expected = node_for(mask), mask[::-1].view("u1").copy()
    compute([], {target: mask}, {target: graph.index(target, slice(None, None, -1))})
    assert_identical(mask.view("u1"), expected)
