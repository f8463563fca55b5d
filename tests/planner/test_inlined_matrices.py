"""Products and factorisations that kernels take over give NumPy's values and errors."""

from fractions import Fraction

import numpy as np
import pytest
from inlined_calls import agree, compiled, library_calls, refuses, whole
from running import program_for

import taut
from taut import functions, graph
from taut.planner.plan import Launch
from taut.runtime import warming


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((70,), (70,)),
        ((67, 131), (131,)),
        ((67,), (67, 131)),
        ((90, 90), (90, 1)),
        ((300, 5), (5,)),
        ((3, 200), (200, 2)),
        ((4, 4), (4, 4)),
        ((50, 3, 3), (50, 3, 3)),
        ((6, 1, 2, 3), (5, 3, 4)),
        ((3,), (40, 3, 2)),
        ((1, 1), (1, 1)),
    ],
)
def test_short_products_are_kernels(random, left, right):
    a, b = whole(random, *left), whole(random, *right)
    for operands in ({"a": a, "b": b}, {"a": np.asfortranarray(a), "b": b[::-1].astype("f4")}):
        program = agree("np.matmul(a, b)", **operands)
        assert program(*operands.values())[0].flags.c_contiguous


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "complex64"])
def test_products_keep_their_dtype(random, dtype):
    a, b = (whole(random, *shape, dtype=int) * 5 for shape in ((20, 60), (60, 3)))
    a, b = (a[0] * (1 + 2j), b[:, 0] - 1j) if dtype == "complex64" else (a, b)
    agree("np.matmul(a, b)", a=a.astype(dtype), b=b.astype(dtype))


def test_a_scaled_matrix_is_never_stored(random):
    a, x = whole(random, 64, 80), whole(random, 80)
    program = agree("np.add(np.matmul(np.multiply(1.5, a), x), np.matmul(np.multiply(2, b), x))", a=a, b=a + 1, x=x)
    assert len(program.plan.steps) == 1


def test_equal_rows_have_equal_products(random):
    program, fed = compiled("np.matmul(a, x)", a=np.tile(random.random(333), (23, 1)), x=random.random(333))
    assert len(set(program(*fed)[0])) == 1


def test_large_products_are_one_library_call(random):
    program = agree("np.matmul(a, b)", calls=1, a=whole(random, 9, 7, 1, 40), b=whole(random, 40, 50))
    assert [x.shape for x in library_calls(program)[0].args] == [(63, 40), (40, 50)]


def passes_over(program, number):
    """How many times the plan's loops visit each element of a matrix that is an input."""
    size = np.prod(program.plan.buffers[number].shape)
    launches = [step for step in program.plan.steps if isinstance(step, Launch)]
    loads = [
        np.prod(step.words[: step.kernel.outer + step.kernel.inner])
        for step in launches
        for term in step.kernel.terms
        if term.op == "load" and step.pointers[term.detail.pointer][0] == number
    ]
    return sum(loads) / size


@pytest.mark.parametrize(("rows", "columns", "order"), [(64, 64, "C"), (203, 77, "C"), (70, 331, "F")])
@pytest.mark.parametrize(
    "line",
    [
        "np.matmul(y, a), np.matmul(a, x)",
        "np.matmul(np.maximum(np.matmul(a, x), y), a) if order == 'C' else np.matmul(a, np.matmul(y, a))",
        "np.sum(a, 0), np.sum(a, 1), np.sum(np.square(a), 0)",
    ],
)
def test_two_products_read_their_matrix_once(random, line, rows, columns, order):
    a = np.array(whole(random, rows, columns), order=order)
    program = agree(line.replace("order", repr(order)), a=a, x=whole(random, columns), y=whole(random, rows))
    assert passes_over(program, 0) == 1


@pytest.mark.parametrize("between", ["np.flip(t)", "np.subtract(t, np.max(t))", "np.cumsum(t)", "get(t, i)"])
def test_a_product_waits_for_the_other_rows_that_it_needs(random, between):
    line = f"np.matmul({between.replace('(t', '(np.matmul(a, x)')}, a)"
    program = agree(line, a=whole(random, 70, 70), x=whole(random, 70), i=random.permutation(70))
    assert passes_over(program, 0) == 2


def test_products_update_their_own_operands(random):
    def build(a, x, y):
        new = [graph.apply("add", x, functions.MATMUL(a, y)), graph.apply("add", y, functions.MATMUL(x, a))]
        return [], dict(zip((x, y), new, strict=True))

    a, x, y = whole(random, 70, 70), whole(random, 70), whole(random, 70)
    wanted = x + a @ y, y + x @ a
    program_for(build, a, x, y)(a, x, y)
    np.testing.assert_array_equal((x, y), wanted)


def test_a_shared_pass_is_the_same_on_any_number_of_threads(random, monkeypatch):
    monkeypatch.setattr(warming.workers, "limit", 0)
    program, fed = compiled("np.matmul(np.matmul(a, x), a)", a=random.random((1500, 700)), x=random.random(700))
    before, results = taut.get_threads(), set()
    try:
        for count in (1, 2, 5, 5, 5):
            taut.set_threads(count)
            results.add(program(*fed)[0].tobytes())
    finally:
        taut.set_threads(before)
    assert len(results) == 1


@pytest.mark.parametrize(
    ("subscripts", "shapes", "calls"),
    [
        ("nij,nkj->nik", [(40, 3, 3), (40, 3, 3)], 0),
        ("ni,ij,nj->n", [(40, 3), (3, 3), (40, 3)], 0),
        ("ij,kj->ki", [(30, 50), (2, 50)], 0),
        ("ij,...j->...i", [(2, 1), (4, 5, 9)], 0),
        ("abj,jc->cab", [(6, 7, 50), (50, 40)], 1),
    ],
)
def test_einsums_are_kernels_or_matrix_products(random, subscripts, shapes, calls):
    operands = {name: whole(random, *shape) for name, shape in zip("abc", shapes, strict=False)}
    program = agree(f"np.einsum({subscripts!r}, {', '.join(operands)})", calls=calls, **operands)
    assert all(node.op is functions.MATMUL for node in library_calls(program))


@pytest.mark.parametrize(("batch", "n", "dtype"), [((), 2, "f8"), ((3,), 1, "i4"), ((40,), 3, "f4"), ((2, 9), 4, "f8")])
def test_small_factorizations_are_kernels(random, batch, n, dtype):
    a = (random.normal(size=(*batch, n, n)) + 4 * np.eye(n)[::-1]).astype(dtype)
    line = "np.linalg.det(a), np.linalg.inv(a), np.linalg.solve(a, v), np.linalg.solve(a, b)"
    agree(
        line, rtol=1e-6 if dtype == "f4" else 1e-13, a=a, v=a.ravel()[:n], b=whole(random, 2, *batch, n, 2, dtype=dtype)
    )
    lopsided = (
        a @ a.mT + np.triu(np.ones_like(a), 1) + 9 * np.eye(n, dtype=dtype)
    )  # which shows the triangle that is read
    agree("np.linalg.cholesky(a), np.linalg.cholesky(a, upper=True)", rtol=1e-6 if dtype == "f4" else 1e-13, a=lopsided)


def test_complex_matrices_and_stacks_of_larger_ones(random):
    line, a = (
        "np.linalg.solve(a, b), np.linalg.det(a)",
        random.normal(size=(9, 3, 3)) + 1j * random.normal(size=(9, 3, 3)),
    )
    agree(f"{line}, np.linalg.inv(a)", rtol=1e-11, a=a, b=random.normal(size=3))
    agree(line, rtol=1e-8, a=random.normal(size=(1024, 6, 6)), b=random.normal(size=6))


def test_complex_filters(random):
    z, taps = (whole(random, n) + 1j * whole(random, n) for n in (50, 4))
    agree("np.convolve(z, h), np.correlate(z, h, 'same')", z=z, h=taps)


def test_powers_and_traces(random):
    powers = ", ".join(f"np.linalg.matrix_power(a, {n})" for n in (2, 3, 6))
    agree(f"{powers}, np.einsum('nii->n', a)", a=whole(random, 20, 3, 3))


def test_a_small_system_may_have_many_right_hand_sides(random):
    a = random.normal(size=(2, 3, 3)) + 4 * np.eye(3)
    agree("np.linalg.solve(a, b), np.linalg.solve(get(a, 0), b)", rtol=1e-13, a=a, b=random.normal(size=(70, 3)).T)


def test_solutions_have_residuals_as_small_as_lapacks(random):
    turns = np.linalg.qr(random.normal(size=(2, 60, 4, 4))).Q
    a, b = turns[0] * [1, 1, 1e-2, 1e-8] @ turns[1], random.normal(size=(60, 4, 1))
    a[::2, 0, 0] = 1e-18
    program = agree("np.linalg.solve(a, b)", rtol=1e-5, a=a, b=b)
    exact = np.vectorize(Fraction)

    def worst(x):
        return (abs(exact(a) @ exact(x) - exact(b)).astype(float).max(1) / abs(x).max(1)).max()

    assert worst(program(a, b)[0]) <= 2 * worst(np.linalg.solve(a, b))


@pytest.mark.usefixtures("expected_stops")
def test_singular_matrices_end_as_in_numpy(random):
    inverse, _ = compiled("np.linalg.inv(a)", a=np.eye(3))
    factor, _ = compiled("np.linalg.cholesky(a)", a=np.eye(3))
    refused = 0
    for _ in range(100):
        thin = random.integers(-9, 10, (3, 2)) / 7
        for program, function in ((inverse, np.linalg.inv), (factor, np.linalg.cholesky)):
            try:
                wanted = function(thin @ thin.T)
            except np.linalg.LinAlgError as error:
                refused += 1
                with pytest.raises(np.linalg.LinAlgError, match=str(error)):
                    program(thin @ thin.T)
            else:
                np.testing.assert_array_equal(program(thin @ thin.T)[0], wanted)
    assert 0 < refused < 200


def test_one_bad_matrix_is_noticed_wherever_it_is(random):
    a = np.tile(np.eye(2), (50, 1, 1))
    a[31, 1, 1] = 0
    for line in ("np.linalg.inv(a)", "np.linalg.cholesky(a)", "np.linalg.solve(a, get(a, 0))"):
        refuses(np.linalg.LinAlgError, f"get({line}, at[:2, 0, 0])", a=a)
    refuses(np.linalg.LinAlgError, "np.linalg.cholesky(a)", a=-np.eye(2))
    agree("np.linalg.det(a)", a=a)


@pytest.mark.parametrize("diagonal", [(1e200, 1e200, 1e-200), (1e-200, 1e-200, 1e200), (1, np.nan, 1), (1, 1, np.inf)])
@pytest.mark.usefixtures("expected_stops")
def test_extreme_matrices_are_left_to_numpy(diagonal):
    for line in ("np.linalg.det(a)", "np.linalg.inv(a)"):
        try:
            agree(line, stops=True, a=np.diag(diagonal))
        except np.linalg.LinAlgError:  # on AArch64, NumPy calls a matrix with a NaN singular
            assert np.isnan(diagonal).any()
            with pytest.raises(np.linalg.LinAlgError):
                np.linalg.inv(np.diag(diagonal))
            refuses(np.linalg.LinAlgError, line, a=np.diag(diagonal))
