"""Indexed writes and histograms that kernels take over give NumPy's values and errors."""

import numpy as np
import pytest
from inlined_calls import agree, refuses, sprinkled, whole
from numpy_calls import ON_ARRAYS, ON_NODES, built
from running import program_for

from taut import functions, graph
from taut.execution import compute
from taut.graph import reference


@pytest.fixture(autouse=True)
def _names(monkeypatch):
    def applied_at(name, x, key, value):
        getattr(np, name).at(result := np.array(x), key, value)
        return result

    monkeypatch.setitem(ON_ARRAYS, "apply_at", applied_at)
    monkeypatch.setitem(ON_NODES, "apply_at", lambda name, *rest: functions.ufunc_at(getattr(np, name), *rest))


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
    agree("apply_at('add', x, at[1:, [True, False, True]], 1)", calls=1, x=random.random((3, 3)))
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
    agree("np.histogram(x, 30)", calls=int(dtype != "f8"), x=x)
    x = sprinkled(random, x) if x.dtype.kind == "f" else x
    agree("np.histogram(x, 41, (-7.3, 9.1)) + np.histogram(x, e)", x=x, e=edges)
    agree("np.histogram(x, 41, (-7, 9), True, w)", rtol=1e-12, x=x, w=random.random(x.shape))


def test_a_histogram_of_pairs_is_numpys_to_the_bit(random):
    x, y = np.round(random.normal(size=(2, 3000)), 1)
    agree("np.histogram2d(x, y, (5, 40), weights=y)", calls=2, x=x.astype("f4"), y=y.astype("f4"))
    agree("np.histogram2d(x, y, (70, 40))", calls=2, x=x[:9], y=y[:9])
    agree("np.histogram2d(x, y, 20, [(-1, 1), (0, 2)])", x=sprinkled(random, x), y=y)


def test_bad_histograms_raise(random):
    refuses(ValueError, "np.histogram(x, e)", x=random.random(9), e=np.array([0, 2, 1.0]))
    node, feeds = built("np.histogram(x)", {"x": np.array([1, np.nan])})
    with pytest.raises(ValueError, match="not finite"):
        reference.evaluate(node, feeds)
