"""Comparisons of a fused function with the undecorated one."""

import copy
import sys

import numpy as np

import taut


def assert_same(got, want, rtol=1e-6):
    assert type(got) is type(want)
    if isinstance(want, dict):
        assert list(got) == list(want)
        got, want = list(got.values()), list(want.values())
    if isinstance(want, (tuple, list)):
        assert len(got) == len(want)
        for pair in zip(got, want, strict=True):
            assert_same(*pair, rtol)
    elif isinstance(want, (np.ndarray, np.generic, float)):
        np.testing.assert_allclose(got, want, rtol=rtol, atol=rtol, strict=True)
    else:
        assert got == want


def agrees(function, *args, mode="replay", rtol=1e-6, **kwargs):
    """Check the mode, and the results and arguments of a first and a second call. Returns the fused function."""
    fused = taut.fuse(function)
    explanation = taut.explain(fused, *copy.deepcopy(args), **copy.deepcopy(kwargs))
    assert explanation.mode == mode, explanation
    for _ in range(2):
        ours, theirs = copy.deepcopy((args, kwargs)), copy.deepcopy((args, kwargs))
        assert_same(fused(*ours[0], **ours[1]), function(*theirs[0], **theirs[1]), rtol)
        assert_same(ours, theirs, rtol)
    return fused


def runs_body(fused, *args, **kwargs):
    """Whether a call executes the function's own code, or the driver that is made from it."""
    seen = []
    sys.setprofile(lambda frame, event, _: seen.append(frame.f_code))
    try:
        fused(*args, **kwargs)
    finally:
        sys.setprofile(None)
    return any(code is fused.__wrapped__.__code__ or ".state" in code.co_varnames for code in seen)
