import math

import pytest

from taut.runtime import warming


@pytest.fixture(params=["python", "native"])
def path(request, monkeypatch):
    """Has calls go through Python, or through generated code as early as they can."""
    limit = math.inf if request.param == "python" else 0
    monkeypatch.setattr(warming, "call_path", warming.Threshold(limit))
    monkeypatch.setattr(warming, "first_graph", warming.Threshold(limit))
    monkeypatch.setattr(warming, "GRAPH_LIMIT", limit)
    return request.param
