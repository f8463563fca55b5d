"""Selection by a mask becomes a `where` if its length is never needed, and is NumPy's otherwise."""

import numpy as np
import pytest
from frontend.checking import agrees, assert_same

import taut

X = np.linspace(-2, 2, 60).reshape(20, 3)


def sigmoid(x):
    result, positive = np.empty_like(x), x >= 0
    result[positive] = 1 / (1 + np.exp(-x[positive]))
    e = np.exp(x[~positive])
    result[~positive] = e / (1 + e)
    return result


def bounce(x):
    x[abs(x) > 1] *= -0.9
    x[x[:, 0] > 0, 1] += x[x[:, 0] > 0, 2]


def logarithms(x):
    x[x > 0] = np.log(x[x > 0])


def summaries(x):
    rows = x[:, 0] > 0
    return x[x > 1].mean(), x[rows].sum(axis=0), np.std(x[rows] * 2, ddof=1), (x[x > 5] > 0).all()


def by_positions(x):
    low, rows = np.where(x < 0), np.flatnonzero(x[:, 0] > 1)
    x[low] = np.expm1(x[low])
    return low[1].sum(), x[rows].size, (x[rows, :2] * np.array([1, 2])).sum()


def with_a_new_axis(x):
    rows = x[:, 0] > 0
    x[rows, None, 1] *= 2
    return (x[rows] / x[:, 0][rows, None]).sum(axis=0)


@pytest.mark.parametrize("function", [sigmoid, bounce, logarithms, summaries, by_positions, with_a_new_axis])
def test_it_stays_in_kernels(function):
    agrees(function, X)
    assert_same(taut.fuse(function, strict=True, finite=True)(X.copy()), function(X.copy()))


def written_after(x):
    mask = x > 0
    kept = x[mask] * 2
    x += 1
    mask[:] = False
    return kept


def changed_outside(x):
    kept = x[x > 0]
    np.random.default_rng(0).shuffle(x)
    return kept


def flushed_between(x):
    mask = x > 0
    kept = x[mask]
    x *= 3
    x[mask] = kept + int(x.max())


def positions_changed(x):
    mask, weights = x[:, 0] > 0, np.ones(3)
    rows, others = np.nonzero(mask)[0], np.flatnonzero(mask)
    scaled = x[rows] * weights
    mask[:], weights[0] = True, 5
    others -= 1
    x[rows] += 1
    return scaled, x[others], x[np.where(x > 0)[::-1][:1]]


def other_mask(x):
    x[x < 0] = x[x > 0]


def updated_in_place(x):
    kept = alias = x[x > 0]
    before = kept + 1
    kept += 5
    return before, alias


def many_steps(x):
    kept = x[x > 0]
    for _ in range(1500):
        kept = kept + 1
    x[x > 0] = kept


@pytest.mark.parametrize(
    "function",
    [written_after, positions_changed, changed_outside, flushed_between, other_mask, updated_in_place, many_steps],
)
def test_it_is_a_copy_made_when_numpy_would_make_it(function):
    fused = taut.fuse(function)
    for x in (X, -X, X[::-1] * 2):
        ours, theirs = x.copy(), x.copy()
        assert_same((fused(ours), ours), (function(theirs), theirs))


@pytest.mark.parametrize("dtype", ["f4", "i1"])
def test_extremes_of_an_empty_selection_fail(dtype):
    fused = agrees(lambda x: (x[x < 0].max(), np.min(x[x[:, 0] > 0], axis=0)), (X * 9).astype(dtype))
    assert not taut.explain(fused, (X * 9).astype(dtype)).outside
    with pytest.raises(ValueError, match="zero-size array"):
        fused(np.ones(X.shape, dtype))


def test_what_is_not_selected_cannot_fail():
    def f(n):
        n[n >= 0] = 2 ** n[n >= 0]

    agrees(f, np.arange(-3, 4))


def test_what_is_not_selected_cannot_spoil_a_result():
    def f(x):
        kept = x[np.isfinite(x)]
        return kept.mean(), kept.std(), (kept * 0).sum()

    x = np.array([1, np.nan, 2, np.inf, 4])
    assert_same(taut.fuse(f, strict=True, finite=True)(x), f(x))


def test_a_selection_can_be_an_output():
    def f(x):
        kept = x[x > 0]
        np.negative(kept, kept)
        np.clip(kept, -1, 0, kept)
        return kept

    assert_same(taut.fuse(f)(X), f(X))


def test_an_earlier_error_is_not_hidden_by_a_selection():
    def f(x):
        x[np.array([99])]
        kept = x[x > 0]
        return int(x.sum()), kept

    with pytest.raises(IndexError):
        taut.fuse(f)(X)


def test_explain_names_the_line_of_the_selection():
    def f(x):
        kept = x[x > 0]
        return kept[0]

    (step,) = [x for x in taut.explain(f, X).kernels if "selection by a mask" in x.operations]
    assert step.location.line == f.__code__.co_firstlineno + 1


def survivors(x, v, labels, steps):
    for step in range(steps):
        x = x + v
        labels[x < 0] = step
        alive = np.abs(x) < 3
        x, v, labels = x[alive], v[alive], labels[alive]
        v = v[: len(v) - (step == 40)]
        labels = labels[: len(labels) - (step == 30)]
    return x, v, labels


def test_arrays_that_shrink_together_stay_in_kernels():
    x, v = np.random.default_rng(0).normal(size=(2, 500))
    args = x, v / 9, np.arange(1000).reshape(500, 2)
    fused = agrees(survivors, *args, 20)
    assert not taut.explain(fused, *args, 20).outside
    with pytest.raises(IndexError, match="boolean index did not match"):
        fused(*args, 35)


@pytest.mark.parametrize("count", [0, 7, 30])
def test_a_mask_may_pick_columns(count):
    def picked(w, x):
        return w[:, x > 0], w[1:, x > 0].sum(1), w.T[x > 0, ::2]

    w, x = np.arange(600.0).reshape(20, 30), np.random.default_rng(0).permutation(30) - 29 + count
    fused = agrees(picked, w, x)
    assert not taut.explain(fused, w, x).outside
    assert count == 0 or fused(w, x)[0].strides == picked(w, x)[0].strides
    with pytest.raises(IndexError, match="boolean index did not match"):
        fused(w, x[1:])


def test_the_positions_in_a_matrix_are_strided_as_numpys_are():
    def function(a):
        rows, columns = np.nonzero(a > 0)
        flat = rows.ravel()
        rows -= 2
        return flat, rows, columns

    a = np.arange(12).reshape(3, 4) % 3
    for got, wanted in zip(taut.fuse(function)(a), function(a), strict=True):
        assert (got.tolist(), got.strides) == (wanted.tolist(), wanted.strides)


@pytest.mark.parametrize("shape", [(3, 40), (2, 40, 3), (30, 40)])
@pytest.mark.parametrize("order", "CF")
def test_columns_are_assigned_by_a_mask_or_by_positions(shape, order):
    def mixed(a, b, x):
        for limit in (0.0, 9.0, -1.0):
            a[:, x > limit] = b[:, x > limit] * 2
            b[1:, x > limit] += a[0, x > limit]
        a[:, (x * 5).astype(int)] = b[:1]
        return a

    rng = np.random.default_rng(0)
    agrees(mixed, np.array(rng.random(shape), order=order), rng.random(shape), rng.normal(size=40))


def test_a_mask_of_a_vector_takes_no_matrix():
    def assign(x):
        x[x > 0] = x[x > 0][None]

    with pytest.raises(TypeError, match="0 or 1-dimensional"):
        taut.fuse(assign)(np.ones(3))


def test_any_key_with_arrays_of_positions_stores_where_numpy_does():
    rng = np.random.default_rng(0)
    entries = ["i", "j", "k", "i", "0", "-2", ":", "1:", "::-2", "3:1", "None", "...", "1:2", "7"]
    keys = [", ".join(rng.permutation([*rng.choice(entries, rng.integers(4)), "i"])) for _ in range(70)]
    for key in [*keys, *["i", "j, i", "i, ..."] * 4]:
        statement = rng.choice(["b[{}] = v", "b[{}] += v", "a[{}] = v", "np.add.at(b, np.s_[{}], v)"]).format(key)
        exec(f"def f(a, i, j, k, v):\n    b = a * 2\n    {statement}\n    return b", scope := {"np": np})
        fused = taut.fuse(scope["f"])
        for shape in [(4, 5, 4, 9), (11, 4, 9, 10), (12, 4, 10, 11)][: rng.choice([1, 1, 3])]:
            a = rng.integers(0, 9, shape)
            arrays = dict(zip("ijk", (rng.integers(-4, 4, each) for each in (3, (2, 1), ())), strict=True))
            try:
                part = eval(f"a[{key}]", {"a": a, **arrays})
            except IndexError:
                with pytest.raises(IndexError):
                    fused(a, *arrays.values(), 1)
                continue
            v, ours = rng.integers(0, 99, part.shape[rng.integers(3) :]), a.copy()
            assert_same((fused(ours, *arrays.values(), v), ours), (scope["f"](a, *arrays.values(), v), a))


def test_a_slice_in_a_key_for_add_at_may_vary():
    fused = taut.fuse(lambda a, i, n: np.add.at(a, (i, slice(n, None)), 1.0))
    for n in range(3):
        fused(a := np.zeros((40, 5)), np.array([0, 1, 1]), n)
        assert a.sum() == 3 * (5 - n)


@pytest.mark.parametrize("length", [3, 300])
def test_an_index_of_rank_0_takes_no_array_for_its_one_element(length):
    def assign(a, i, v):
        a[i] = v

    with pytest.raises(ValueError, match="sequence"):
        taut.fuse(assign)(np.zeros(length), np.array(1), np.array([7.0]))
