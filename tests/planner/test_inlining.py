"""Library calls that kernels take over give NumPy's values and errors."""

import warnings
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from numpy_calls import ON_ARRAYS, ON_NODES, built, listed
from running import program_for

import taut
from taut import functions, graph
from taut.graph import reference
from taut.planner.inlining.networks import comparisons
from taut.planner.plan import Launch, LibraryCall
from taut.runtime import warming
from taut.runtime.program import Program, compute

SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0]


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def expected_stops(hidden_faults):
    """For a test in which NumPy should answer for a plan that has stopped."""
    yield
    assert hidden_faults
    hidden_faults.clear()


@pytest.fixture(autouse=True)
def _names(monkeypatch):
    def applied_at(name, x, key, value):
        getattr(np, name).at(result := np.array(x), key, value)
        return result

    monkeypatch.setitem(ON_ARRAYS, "apply_at", applied_at)
    monkeypatch.setitem(ON_NODES, "apply_at", lambda name, *rest: functions.ufunc_at(getattr(np, name), *rest))


def compiled(line, **values):
    result, feeds = built(line, values)
    return Program(listed(result), list(feeds), list(feeds.values())), list(feeds.values())


def library_calls(program):
    return [step.node for step in program.plan.steps if isinstance(step, LibraryCall)]


def agree(line, *, calls=0, rtol=0, stops=False, **values):
    """The plan has this many library calls, and gives NumPy's results itself unless it `stops`."""
    program, fed = compiled(line, **values)
    assert len(library_calls(program)) == calls
    held = [x.attrs["array"] for x in program.contract.runner.inputs[len(fed) :]]
    assert (program.contract.runner.attempt(*fed, *held) is None) == stops
    with warnings.catch_warnings(action="ignore"):
        expected = listed(eval(line, {**ON_ARRAYS, **values, "at": np.s_}))
        results = program(*fed)
    for got, wanted in zip(results, map(np.asarray, expected), strict=True):
        if rtol:
            np.testing.assert_allclose(got, wanted, rtol=rtol, atol=rtol, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)
    return program


def refuses(error, line, **values):
    program, fed = compiled(line, **values)
    assert not library_calls(program)
    with pytest.raises(error):
        program(*fed)


def whole(random, *shape, dtype=float):
    """Small whole numbers, whose sums are exact in any order."""
    return random.integers(-3, 4, shape).astype(dtype)


def sprinkled(random, x, values=SPECIAL):
    return np.where(random.random(x.shape) < 0.05, random.choice(values, x.shape), x).astype(x.dtype)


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
        agree(line, stops=True, a=np.diag(diagonal))


def test_the_networks_sort(random):
    for count in range(1, 33):
        # A network that sorts every row of zeros and ones sorts anything.
        rows = np.array(list(product((0, 1), repeat=count))) if count <= 12 else random.random((3000, count))
        wanted = np.sort(rows)
        for i, j in comparisons(count):
            rows[:, i], rows[:, j] = np.minimum(rows[:, i], rows[:, j]), np.maximum(rows[:, i], rows[:, j])
        np.testing.assert_array_equal(rows, wanted)


@pytest.mark.parametrize(("dtype", "length"), [("f8", 1), ("f4", 8), ("f8", 5), ("f2", 4), ("i1", 6), ("u8", 3)])
def test_short_sorts_and_medians_are_kernels(random, dtype, length):
    x = (random.normal(size=(200, length)) * 60).astype(int).astype(dtype)
    x = sprinkled(random, x) if x.dtype.kind == "f" else x
    program = agree("np.sort(x), np.median(x, 1), np.median(np.transpose(x), 0, keepdims=True)", x=x)
    if x.dtype.kind == "f":
        assert np.signbit(program(x)[0]).sum() == np.signbit(x).sum()


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
def test_short_quantiles_are_kernels(random, dtype):
    x = (random.normal(size=(3, 100, 3)) * 60).astype(dtype)
    x = sprinkled(random, x) if x.dtype.kind == "f" else x
    agree("np.percentile(x, [0, 35, 50, 100], (2, 0)), np.quantile(x, q, 2, keepdims=True)", x=x, q=np.float32(0.8))
    agree("np.quantile(x, q, 0), np.percentile(x, 90, 0)", rtol=1e-5 * (dtype == "f4"), x=x, q=0.3)
    refuses(ValueError, "np.quantile(x, q, 0)", x=x, q=1.5)


def test_a_short_median_skips_nan(random):
    x = sprinkled(random, random.normal(size=(300, 6)))
    x[random.random(x.shape) < 0.5] = np.nan
    agree("np.nanmedian(x, 1)", x=x)


def test_a_median_filter_is_fused(random):
    windows = "np.lib.stride_tricks.sliding_window_view(x, (3, 3))"
    assert len(agree(f"np.median({windows}, (-1, -2))", x=sprinkled(random, random.random((30, 40)))).plan.steps) == 1


def tables(random, length):
    even = np.linspace(-2, 2, length)
    yield from (even, np.sort(random.normal(size=length)), np.round(even), np.geomspace(1e-9, 2, length), even * 0)


@pytest.mark.parametrize("length", [2, 11, 45])
def test_searches_are_numpys_to_the_bit(random, length):
    for table in tables(random, length):
        x = sprinkled(random, np.concatenate([random.normal(size=1500), table, np.nextafter(table, -9)]))
        y = sprinkled(random, random.normal(size=length), [np.nan, -0.0])
        agree("np.interp(x, t, y), np.interp(x, t, y, -5, 7.5)", x=x, t=table, y=y)
        for ends in (table[[0, -1]], (-np.inf, np.inf), (table[0], np.inf), (-1e308, 1e308)):
            table[[0, -1]] = ends
            agree("np.searchsorted(t, x), np.searchsorted(t, x, 'right')", x=x, t=table)
            agree("np.digitize(x, t), np.digitize(x, r, True)", x=x, t=table, r=table[::-1].copy())


@pytest.mark.parametrize("dtype", ["u1", "i1"])
def test_bytes_are_looked_up(random, dtype):
    x, table = random.integers(0, 256, (70, 70)).astype(dtype), np.linspace(-100, 200, 300)
    program = agree("np.interp(x, t, y), np.searchsorted(t, x)", calls=2, x=x, t=table, y=random.random(300))
    assert {node.shape for node in library_calls(program)} == {(256,)}


def test_searches_compare_integers_exactly(random):
    table = 2**62 + np.sort(random.integers(0, 900, 40))
    agree("np.searchsorted(t, x)", x=2**62 + random.integers(-9, 999, (40, 50)), t=table)
    agree("np.searchsorted(t, x), np.interp(x, t, t)", x=whole(random, 50, dtype="u1"), t=np.int8([-1, 1, 2]))


@pytest.mark.usefixtures("expected_stops")
def test_disorderly_tables_are_left_to_numpy(random):
    x = random.normal(size=50)
    for table in ([0, 2, 1.0], [0, 1, np.nan]):
        agree("np.searchsorted(t, x)", stops=True, x=x, t=np.array(table))
        agree("np.interp(x, t, t)", stops=True, x=x, t=np.array(table))
    agree("np.interp(x, t, y)", stops=True, x=x, t=np.arange(3.0), y=np.array([np.inf, np.inf, 0]))
    refuses(ValueError, "np.digitize(x, t)", x=x, t=np.array([0, 2, 1.0]))


@pytest.mark.parametrize(
    ("name", "target", "given"),
    [
        ("add", "f8", "f8"),
        ("add", "f4", "f8"),
        ("add", "f2", "f2"),
        ("subtract", "i1", "i8"),
        ("maximum", "f8", "f4"),
        ("logical_or", "?", "?"),
    ],
)
def test_ufunc_at_keeps_numpys_order(random, name, target, given):
    x, v = (random.normal(size=(6, 5)) * 3).astype(target), (random.normal(size=(200, 1)) * 9).astype(given)
    i, j = random.integers(-6, 6, (200, 1)), random.integers(0, 5, 3, "u1")
    agree(
        f"apply_at({name!r}, x, (i, j), v), apply_at({name!r}, np.transpose(x), j, get(x, at[:, 0]))",
        x=x,
        i=i,
        j=j,
        v=v,
    )


def test_the_last_write_to_an_element_stays(random):
    x, i, v = random.random((9, 3)), random.integers(-9, 9, 100), random.random((100, 3))
    agree("put(x, i, v), put(x, (i, j), 2), put(put(x, i, 1), at[[1, 2], :], get(v, at[:1]))", x=x, i=i, j=i % 3, v=v)
    agree("put(x, i, v), apply_at('add', x, i, 1)", x=x[:1, 0], i=np.array([0]), v=v[:1, 0])


def test_a_bad_index_changes_nothing(random):
    def build(x, i):
        return [], {x: functions.ufunc_at(np.add, x, i, 1)}

    x, i = np.zeros(4), np.array([0, 0, 3, 1])
    program = program_for(build, x, i)
    program(x, i)
    with pytest.raises(IndexError, match="4 is out of bounds"):
        program(x, i + 1)
    assert x.tolist() == [2, 1, 0, 1]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("reads_itself", [False, True])
def test_a_scatter_into_an_argument_is_made_in_place_where_that_is_safe(random, order, reads_itself):
    def build(x, i):
        return [], {x: functions.ufunc_at(np.add, x, (i, i), graph.index(x, (0, slice(3))) if reads_itself else 1.5)}

    x, i = np.array(random.random((20, 20)), order=order), np.array([1, 0, 1])
    wanted, program = x.copy(), program_for(build, x, i)
    np.add.at(wanted, (i, i), wanted[0, :3].copy() if reads_itself else 1.5)
    program(x, i)
    np.testing.assert_array_equal(x, wanted)
    copies = [buffer for buffer in program.plan.buffers if buffer.role != "input" and buffer.shape == x.shape]
    assert len(copies) == (order == "F" or reads_itself)


def test_a_matrix_is_updated_in_place_beside_its_products(random):
    def build(a, u, w):
        new = graph.apply("add", a, u)
        return [], {a: new, w: functions.MATMUL(new, functions.MATMUL(w, new))}

    a, u, w = whole(random, 70, 70), whole(random, 70), whole(random, 70)
    wanted, program = (a + u, (a + u) @ (w @ (a + u))), program_for(build, a, u, w)
    program(a, u, w)
    assert (a == wanted[0]).all() and (w == wanted[1]).all()
    assert [buffer.role for buffer in program.plan.buffers if buffer.shape == a.shape] == ["input"]


def test_a_vector_is_broadcast_against_a_table_of_indices():
    node = functions.ufunc_at(np.add, np.zeros(2), np.array([[0, 1], [1, 1]]), np.array([1.0, 10.0]))
    assert compute([node])[0].tolist() == reference.evaluate([node])[0].tolist() == [1, 21]


def test_other_keys_are_library_calls(random):
    agree("apply_at('add', x, at[1:, [0, 0]], 1)", calls=1, x=random.random((3, 3)))
    agree("apply_at('power', x, [0, 0], 2)", calls=1, x=random.random(3))


@pytest.mark.parametrize("count", [50, 140_001])
def test_bincount_is_numpys_to_the_bit(random, count):
    x = random.integers(0, 256, count, "u1")
    agree("np.bincount(x, minlength=256), np.bincount(x, w, 300)", x=x, w=random.random(count, "f4"))


def test_bincount_within_a_length_refuses_what_is_outside_it():
    x = np.array([0, 2, 2])
    program = program_for(lambda x: [functions.bincount_within(x, None, 4)], x)
    assert program(x)[0].tolist() == [1, 0, 2, 0]
    for shift, error in ((2, IndexError), (2**32, IndexError), (-1, ValueError)):
        with pytest.raises(error):
            program(x + shift)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
def test_histograms_count_as_numpy_does(random, dtype):
    edges = np.linspace(-7.3, 9.1, 42).astype(dtype)
    x = np.concatenate([random.normal(size=140_001) * 6, edges, np.nextafter(edges, -99)]).astype(dtype)
    agree("np.histogram(x, 30)", calls=1, x=x)
    x = sprinkled(random, x) if x.dtype.kind == "f" else x
    agree("np.histogram(x, 41, (-7.3, 9.1)) + np.histogram(x, e)", x=x, e=edges)
    agree("np.histogram(x, 41, (-7, 9), True, w)", rtol=1e-12, x=x, w=random.random(x.shape))


def test_a_histogram_of_pairs_is_numpys_to_the_bit(random):
    x, y = np.round(random.normal(size=(2, 3000)), 1)
    agree("np.histogram2d(x, y, (5, 40), weights=y)", calls=2, x=x.astype("f4"), y=y.astype("f4"))
    agree("np.histogram2d(x, y, 20, [(-1, 1), (0, 2)])", x=sprinkled(random, x), y=y)


def test_bad_histograms_raise(random):
    refuses(ValueError, "np.histogram(x, e)", x=random.random(9), e=np.array([0, 2, 1.0]))
    node, feeds = built("np.histogram(x)", {"x": np.array([1, np.nan])})
    with pytest.raises(ValueError, match="not finite"):
        reference.evaluate(node, feeds)
