"""Where the engine fails, NumPy takes over and the user still gets the right answer. A test must not pass that way."""

from types import FunctionType

import pytest

from taut.dtypes import is_large_integer
from taut.runtime.runner import Runner


@pytest.fixture(autouse=True)
def hidden_faults(monkeypatch):
    """Lists each time that taut failed and NumPy then did not. A test that expects one clears the list."""
    faults = []

    def after_success(owner, name, describe):
        original = getattr(owner, name)

        def watched(*args, **kwargs):
            result = original(*args, **kwargs)
            faults.extend(describe(*args, **kwargs))
            return result

        # As part of taut, so that messages do not take this for the user's line.
        inside = FunctionType(watched.__code__, {"__name__": "taut.watching"}, closure=watched.__closure__)
        monkeypatch.setattr(owner, name, inside)

    def stopped(runner, values, watching):
        return ["a plan stopped"] * (watching and runner.compiles and not any(map(is_large_integer, values)))

    monkeypatch.setenv("TAUT_DEBUG", "verify")  # a fault of the compiler's then raises
    after_success(Runner, "_interpreted", stopped)
    yield faults
    assert not faults
