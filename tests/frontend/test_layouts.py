"""A new array has NumPy's order in memory, so that a reshape of it is a view exactly where NumPy's is."""

import numpy as np
import pytest
from frontend.checking import assert_same

import taut

MAKERS = {
    "zeros_like": np.zeros_like,
    "ufunc": np.negative,
    "partition": lambda x: np.partition(x, 3),
    "pad": lambda x: np.pad(x, 1),
    "fft": np.fft.fft,
    "complex": lambda x: x * 1j,
    "rows": lambda x: x[[0, 1]],
    "columns": lambda x: x[..., [0, 1]],
    "copy of a broadcast": lambda x: np.broadcast_to(x, (2, *x.shape)).astype("f4"),
}
BLOCK = np.arange(24.0).reshape(2, 3, 4)
LAYOUTS = {"C": BLOCK, "F": np.asfortranarray(BLOCK), "mixed": BLOCK.transpose(2, 0, 1).copy().transpose(1, 2, 0)}


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("effect", [len, id], ids=["replay", "re-run"])
def test_a_write_through_a_reshape_lands_where_numpys_does(make, layout, effect):
    def f(x):
        effect(x)
        y = MAKERS[make](x)
        y.reshape(-1)[0] = 7
        y.T.ravel()[1] = 8
        return y

    got, want = taut.fuse(f, finite=True)(LAYOUTS[layout]), f(LAYOUTS[layout])
    assert_same(got, want)
    assert got.strides == want.strides


def test_equal_results_each_have_the_order():
    first, second = taut.fuse(lambda x: (-x, -x))(LAYOUTS["F"])
    assert first.strides == second.strides == LAYOUTS["F"].strides
