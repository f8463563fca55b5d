import numpy as np
import pytest
import scipy.special  # noqa: F401 (a first import is a line for CPython)
from frontend import real_functions
from frontend.checking import agrees, assert_same, runs_body
from frontend.real_functions import FUNCTIONS, arguments

import taut


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_a_real_function_runs_unchanged(function):
    agrees(function, *arguments(function, 0.03, np.random.default_rng(1)), rtol=2e-5)


@pytest.mark.parametrize("scale", [0.03, 0.5])
def test_a_replayed_selection_follows_the_data(scale):
    function = real_functions.detections
    fused, counts = taut.fuse(function), set()
    for seed, threshold in enumerate([0.25, 0.9, 2.0, 0.0, 0.6]):
        args = (*arguments(function, scale, np.random.default_rng(seed))[:3], threshold)
        assert not runs_body(fused, *args)
        assert_same(fused(*args), want := function(*args))
        counts.add(len(want[0]))
    assert len(counts) >= 3


def test_a_photograph_is_normalised():
    photograph = pytest.importorskip("sklearn.datasets").load_sample_image("china.jpg")
    mean, std = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
    fused = taut.fuse(real_functions.prepare, strict=True)
    result = fused(photograph, mean, std, 640)
    np.testing.assert_array_equal(result, real_functions.prepare(photograph, mean, std, 640), strict=True)
    assert result.flags.c_contiguous
    assert result.flags.writeable
