"""Products whose results stay in registers, and rows that are updated in place, give NumPy's values."""

import numpy as np
import pytest
from inlined_calls import agree, whole

import taut
from taut.planner.plan import Launch


def is_tiled(program):
    return any(step.kernel.is_cached for step in program.plan.steps if isinstance(step, Launch))


@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        ((50, 10), (10, 5), "f8"),
        ((4, 40), (40, 21), "f4"),
        ((10, 700), (700, 11), "f8"),
        ((3, 12, 12), (3, 12, 12), "f4"),
        ((600,), (600, 19), "f8"),
        ((30, 20), (20, 9), "i4"),
    ],
)
def test_thin_products_are_tiled(random, left, right, dtype):
    a, b = whole(random, *left, dtype=dtype), whole(random, *right, dtype=dtype)
    assert is_tiled(agree("np.maximum(np.matmul(np.multiply(a, 2), b), 1)", a=a, b=b))
    agree("np.matmul(a, b)", a=np.asfortranarray(a), b=np.asfortranarray(b))


@pytest.mark.parametrize("order", "CF")
def test_a_few_rows_times_a_large_matrix_need_no_library(random, order):
    a, b = whole(random, 7, 901, dtype="f4"), np.array(whole(random, 901, 299, dtype="f4"), order=order)
    assert all(isinstance(step, Launch) for step in agree("np.matmul(a, b)", a=a, b=b).plan.steps)


@pytest.mark.parametrize("reduction", ["sum", "min"])
def test_distances_between_all_pairs_are_tiled(random, reduction):
    line = f"np.{reduction}(np.abs(np.subtract(x, y)), -1)"
    assert is_tiled(agree(line, x=whole(random, 23, 1, 37), y=whole(random, 18, 37)))


def test_a_product_is_added_in_place_at_any_size(random):
    def update(c, a, b):
        c += a @ b

    fused = taut.fuse(update)
    for rows, inner, columns in [(70, 12, 10), (71, 13, 11), (69, 14, 29), (9, 300, 13)]:
        a, b, c = whole(random, rows, inner), whole(random, inner, columns), whole(random, rows, columns)
        wanted = c + a @ b
        fused(c, a, b)
        np.testing.assert_array_equal(c, wanted)


def test_overlapping_vectors_update_each_element_once(random):
    def update(a, b):
        a[:, 1:, 0] += a[:, 1:, 1] * b[:, 1:]
        b[1:, 2:] -= b[1:, 2:].sum(1, keepdims=True)

    fused = taut.fuse(update)
    for length in (7, 12, 19, 38):
        given = whole(random, 40, length, 3), whole(random, 40, length)
        wanted = [x.copy() for x in given]
        update(*wanted)
        fused(*given)
        for got, expected in zip(given, wanted, strict=True):
            np.testing.assert_array_equal(got, expected)


def test_a_transposed_array_is_updated_in_place(random):
    def update(c, a, b):
        c += a @ b

    c, a, b = np.asfortranarray(whole(random, 15, 368)), whole(random, 15, 4), whole(random, 4, 368)
    wanted = c + a @ b
    taut.fuse(update)(c, a, b)
    np.testing.assert_array_equal(c, wanted)


def test_blocks_of_unequal_length(random):
    a, b, c = (np.asfortranarray(whole(random, *shape)) for shape in [(9, 42), (42, 8), (9, 8)])
    assert is_tiled(agree("np.einsum('ij,jk,ik->i', a, b, c)", a=a, b=b, c=c))


def test_a_short_loop_over_slices_is_written_out(random):
    def both_sides(a):
        total = np.zeros_like(a)
        for side in range(2):
            total[:, 1 - side :] += np.tanh(a[:, : side - 1 or None])
        return total

    a = random.random((90, 90))
    np.testing.assert_allclose(taut.fuse(both_sides)(a), both_sides(a))
    assert not any("loop" in step.operations for step in taut.explain(both_sides, a).steps)
