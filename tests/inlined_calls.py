"""Compiles a line of NumPy code, and checks which steps of its plan are library calls."""

import warnings

import numpy as np
import pytest
from numpy_calls import ON_ARRAYS, built, listed

from taut.execution import CompiledGraph
from taut.planner.plan import LibraryCall

SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0]


def compiled(line, **values):
    result, feeds = built(line, values)
    return CompiledGraph(listed(result), list(feeds), list(feeds.values())), list(feeds.values())


def library_calls(program):
    return [step.node for step in program.plan.steps if isinstance(step, LibraryCall)]


def agree(line, *, calls=0, rtol=0, stops=False, **values):
    """The plan has this many library calls, and gives NumPy's results itself unless it `stops`."""
    program, fed = compiled(line, **values)
    assert len(library_calls(program)) == calls
    held = [x.attrs["array"] for x in program.specialization.runner.inputs[len(fed) :]]
    assert (program.specialization.runner.attempt(*fed, *held) is None) == stops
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
