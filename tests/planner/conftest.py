import numpy as np
import pytest


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def expected_stops(hidden_faults):
    """For a test in which NumPy should answer for a plan that has stopped."""
    yield
    assert hidden_faults
    hidden_faults.clear()
