from pathlib import Path

from mypy import api

PROGRAM = """
from typing import assert_type
import numpy as np
import taut

assert_type(taut.load("a.npz")["w"], taut.Tensor)
assert_type(taut.load("a.npy").shape, tuple[int, ...])
assert_type(taut.open("a.npy") - taut.open("a.npz")["w"].mean(), taut.Expr)
assert_type(taut.open(np.ones(2)), taut.Expr)
tensors: dict[str, taut.Tensor] = taut.load("a.npz")
taut.load("a.npy").shap  # type: ignore[attr-defined]
"""


def test_load_and_open_have_types(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])  # for the project's settings and its cache
    output, _, status = api.run(["-c", PROGRAM])
    assert status == 0, output
