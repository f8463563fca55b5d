import re
from pathlib import Path

import numpy as np
import pytest
from numpy_calls import by_definitions, check, check_with_named_axes

from taut.functions import FUNCTIONS
from taut.graph import reference

ROWS = Path(__file__).with_name("calls.txt").read_text().splitlines()
CALLS = [call for row in ROWS if row and not row.startswith("#") for call in row.split(" | ")]
NUMPYS = {function for function in FUNCTIONS if not function.__module__.startswith("taut")}


@pytest.mark.parametrize("call", CALLS)
def test_a_call_gives_what_numpy_gives(call):
    line, exact = call.lstrip("~"), not call.startswith("~")
    check(line, "float32", exact=exact)
    check_with_named_axes(line, exact)
    for dtype in ("float64", "float16", "int32", "uint8", "bool", "complex64"):
        check(line, dtype, (reference.evaluate, by_definitions), exact, may_decline=True)


def test_every_function_is_called_in_the_list():
    called = {eval(name, {"np": np}) for name in re.findall(r"(np\.[\w.]+)\(", " ".join(CALLS))}
    plain_values = {np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj}
    unset_values = {np.empty, np.empty_like}
    assert sorted(function.__name__ for function in NUMPYS - called - plain_values - unset_values) == []


def test_every_function_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs" / "numpy-functions.md").read_text()
    assert [function.__name__ for function in NUMPYS if f"`{function.__name__}`" not in manual] == []
