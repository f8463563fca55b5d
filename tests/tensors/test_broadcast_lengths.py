"""Two lengths that are derived from named axes may differ at run time, where one of them is 1."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from runtimes import LOADERS

import taut

x, y = taut.placeholder("x", ("n", 2)), taut.placeholder("y", ("m", 2))
LENGTHS = [(2, 5), (5, 2), (4, 4), (2, 2)]


def feeds(n, m):
    return {"x": np.arange(2 * n, dtype="f4").reshape(n, 2), "y": np.arange(2 * m, dtype="f4").reshape(m, 2) + 3}


def results(x, y):
    total = x[1:] + y[:-1]
    shifted = x[1:] * 1
    shifted += x[:-1][::100]
    return {
        "mean": total.mean(axis=0),
        "column": total.reshape(-1, 1),
        "like": np.ones_like(np.where(y[1:] > 4, total, x[:-1])),
        "counted": total * total.shape[0],
        "strided": (x[::100] * x).var(axis=0),
        "shifted": shifted,
    }


def evaluating(outputs):
    return taut.compile(outputs)


@pytest.mark.parametrize("load", [evaluating, *LOADERS.values()])
def test_either_length_may_stretch(load):
    run = load(results(x, y))
    for given in itertools.starmap(feeds, LENGTHS):
        found = run(**given)
        for name, expected in results(**given).items():
            assert_allclose(np.asarray(found[name]), expected, 1e-6, err_msg=name, strict=True)


@pytest.mark.parametrize("load", [evaluating, *LOADERS.values()])
def test_a_gradient_adds_up_along_a_stretched_length(load):
    by_x, by_y = taut.grad((x[1:] * y[1:]).sum() + (x[1:] + y[1:]).sum(), [x, y])
    run = load({"by_x": by_x, "by_y": by_y})
    for given in itertools.starmap(feeds, LENGTHS):
        found = run(**given)
        for own, other in ("xy", "yx"):
            slopes = np.broadcast_arrays(given[other][1:] + 1, given[own][1:])[0]
            expected = slopes.sum(axis=0, keepdims=True) if len(given[own]) == 2 else slopes
            assert np.asarray(found[f"by_{own}"]).tolist() == [[0, 0], *expected.tolist()]


def test_a_length_of_one_stretches_to_none():
    assert (x[1:] + y[1:]).reshape(-1).eval(**feeds(2, 1)).shape == (0,)


def test_the_common_length_does_not_depend_on_order_or_repeats():
    total = x[1:] + y[1:]
    assert total.shape == (y[1:] + x[1:]).shape == (x[1:] * total + y[1:]).shape
    assert str(total.shape[0]) == "broadcast(len(m[1:]), len(n[1:]))"


def test_a_named_axis_keeps_its_name_where_it_can():
    emphasised = np.concatenate([x[:1], x[1:] - x[:-1]])
    assert (emphasised + x).shape == (x + emphasised).shape == x.shape
    padded = x + np.pad(x[2:], ((1, 1), (0, 0)))
    assert x.schema.check(padded, lengths=x.schema.check(x)).keys() == {"n"}
    assert padded.reshape(-1).eval(x=[[1, 2]]).tolist() == [1, 2, 1, 2]
