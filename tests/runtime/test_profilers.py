import cProfile
import pstats
import sys

import numpy as np
import pytest

import taut

X = np.arange(5.0)


def calls_in(profile, name):
    return [row[1] for (file, _, function), row in pstats.Stats(profile).stats.items() if function == name]


def test_cprofile_lists_a_fused_function_from_its_first_call_or_from_any_later_one(path):
    @taut.fuse
    def polished(x, gain=2):
        return x * gain + 1

    for _ in range(2):
        with cProfile.Profile() as profile:
            results = [polished(X, gain=3) for _ in range(5)]
        polished(X, gain=3)
        assert calls_in(profile, "polished") == [5]
        np.testing.assert_array_equal(results, [X * 3 + 1] * 5)


def test_a_profiled_call_raises_and_leaks_nothing(path):
    pick, x = taut.fuse(lambda x, k: x[k] * 2), np.arange(5.0)
    pick(x, 1), pick(x, 1)
    with cProfile.Profile():
        before = sys.getrefcount(x)
        assert [pick(x, 2) for _ in range(50)] == [4] * 50
        assert sys.getrefcount(x) == before
        with pytest.raises(IndexError):
            pick(x, 9)
