import subprocess
import sys
from pathlib import Path

PROGRAM = """
from typing import assert_type
import numpy as np
import taut

assert_type(taut.load("a.npz")["w"], taut.Tensor)
assert_type(taut.load("a.npy").shape, tuple[int, ...])
assert_type(taut.open("a.npy") - taut.open("a.npz")["w"].mean(), taut.Expr)
assert_type(taut.open(np.ones(2)), taut.Expr)
assert_type(taut.evaluate("x * k", x=taut.tensor([1]), k=2), taut.Tensor)
assert_type(taut.evaluate("x + y", x=taut.open(np.ones(2)), y=np.ones(2)), taut.Expr)
taut.evaluate("x + 1", x=np.ones(2), out=np.ones(2), finite=True).shap  # type: ignore[attr-defined]
tensors: dict[str, taut.Tensor] = taut.load("a.npz")
taut.load("a.npy").shap  # type: ignore[attr-defined]
"""


def test_load_open_and_evaluate_have_types(monkeypatch, tmp_path):
    (path := tmp_path / "program.py").write_text(PROGRAM)
    monkeypatch.chdir(Path(__file__).parents[2])  # for the project's settings and its cache
    result = subprocess.run([sys.executable, "-m", "mypy", path], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
