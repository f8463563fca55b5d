"""Where no code can be generated or run, every interface warns once and gives NumPy's answer."""

import subprocess
import sys

import pytest

OBSTACLES = {
    "missing": "import sys; sys.modules['llvmlite'] = None",
    "unloadable": """
import ctypes
class Refusing(ctypes.CDLL):
    def __init__(self, name, *args, **kwargs):
        if "llvmlite" in str(name):
            raise OSError("failed to map segment from shared object")
        super().__init__(name, *args, **kwargs)
ctypes.CDLL = Refusing
""",
    # PR_SET_MDWE, which is what systemd's MemoryDenyWriteExecute sets.
    "denied": """
import ctypes, sys
if sys.platform != "linux" or ctypes.CDLL(None).prctl(65, *map(ctypes.c_ulong, (1, 0, 0, 0))):
    sys.exit(77)
""",
}

USES = """
import warnings
import numpy as np
from numpy.testing import assert_allclose

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    import taut
    from taut.cli import main, measuring

    def loop(x):
        total = 0.0
        for value in x[:5]:
            total += value
        return np.exp(x) * total

    x = np.linspace(0, 1, 1000)
    t, p = taut.tensor(x), taut.placeholder("p", x.shape, x.dtype)
    compiled, fused = taut.compile(p * 2 + 1, [p]), taut.fuse(loop)
    for _ in range(250):  # enough for the native call path to be wanted
        found = (t * 2 + 1).eval(), taut.evaluate("x * 2 + 1", x=x), compiled(x), fused(x)
    assert_allclose([np.asarray(y) for y in found], [x * 2 + 1] * 3 + [loop(x)])
    for options in {"strict": True}, {"finite": True}:
        assert_allclose(np.asarray(taut.fuse(loop, **options)(t)), loop(x))
    large = np.ones(2_000_000)
    assert taut.evaluate("sum(large * 2)", large=large) == 4_000_000
    assert_allclose(taut.grad(lambda x: (x * x).sum())(x), 2 * x)
    assert taut.explain(loop, x).mode == "numpy" and not taut.explain("x + 1", x=x, ir=True).kernels
    np.save("x.npy", x)
    taut.save("y.npy", taut.open("x.npy") * 2)
    assert_allclose(np.load("y.npy"), x * 2)
    measuring.WORTH_COMPILING = 0
    main(["inspect", "x.npy"], standalone_mode=False)
    main(["eval", "max(x) * 42", "x=x.npy"], standalone_mode=False)
assert [str(x.message)[:24] for x in caught] == ["taut cannot compile here"], [str(x) for x in caught]
"""


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_numpy_does_the_work(obstacle, tmp_path):
    command = [sys.executable, "-c", OBSTACLES[obstacle] + USES]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    if ended.returncode == 77:
        pytest.skip("this system cannot deny executable memory")
    assert (ended.returncode, ended.stderr) == (0, "")
    assert ended.stdout.split()[-1] in ("42", "42.0")
