import pytest

from taut.tracing.race import Race


@pytest.fixture
def racing():
    """Lets a function be timed against NumPy."""


@pytest.fixture(autouse=True)
def fused_runs_win(request, monkeypatch):
    """Keeps the path that a test takes from depending on the clock."""
    if "racing" not in request.fixturenames:
        monkeypatch.setattr(Race, "wants_fused", True)
