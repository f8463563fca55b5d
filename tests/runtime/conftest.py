import math

import pytest

from taut.runtime import warming


@pytest.fixture(params=["python", "native"])
def path(request, monkeypatch):
    """Has calls go through Python, or through generated code as early as they can."""
    monkeypatch.setattr(warming, "call_path", warming.Debt(math.inf if request.param == "python" else 0))
    return request.param
