"""SciPy's special functions export as the formulas that kernels compute."""

import numpy as np
import pytest
from runtimes import LOADERS
from scipy import special

import taut
from taut.functions import scipy_definition
from taut.functions.special import SPECIAL
from taut.tensors import wrap


@pytest.mark.parametrize(("target", "dtype"), [("onnx", "float64"), ("tflite", "float32")])
def test_special_functions_match_scipy(target, dtype):
    values = np.array([-20.5, -2.5, 0, 0.01, 0.3, 0.5, 0.99, 1, 3, 50], dtype)
    x, names = taut.placeholder("x", values.shape, dtype), set(SPECIAL)
    names -= {"gammaln", "digamma", "betaln", "ndtri"} if target == "tflite" else set()  # they compute in float64

    def results(x, logsumexp):
        ufuncs = {name: getattr(special, name) for name in sorted(names)}
        return {name: ufunc(*(x, x + 1)[: ufunc.nin]) for name, ufunc in ufuncs.items()} | {"total": logsumexp(x)}

    got = LOADERS[target](results(x, lambda x: wrap(scipy_definition(special.logsumexp)(x.node))))(x=values)
    for name, want in results(values, special.logsumexp).items():
        np.testing.assert_allclose(got[name], want, rtol=1e4 * np.finfo(dtype).eps, atol=1e-37, err_msg=name)
