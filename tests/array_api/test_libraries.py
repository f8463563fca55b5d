"""SciPy reads SCIPY_ARRAY_API when it is imported, so the calls run in a process of their own: this file."""

import os
import subprocess
import sys

import numpy as np

import taut

CALLS = [
    "special.logsumexp(x, axis=0)",
    "stats.zscore(x)",
    "stats.ttest_ind(x, x * 2 + 1).pvalue",
    "signal.fftconvolve(y, y[:5])",
    "preprocessing.StandardScaler().fit_transform(x)",
    "decomposition.PCA(2, svd_solver='full').fit_transform(x)",
    "linear_model.Ridge(solver='svd').fit(x, y).predict(x)",
    "mixture.GaussianMixture(2, reg_covar=0.5, max_iter=1, init_params='random', random_state=0).fit(x).covariances_",
]


def test_scipy_and_scikit_learn_compute_on_expressions():
    environment = os.environ | {"SCIPY_ARRAY_API": "1"}
    run = subprocess.run([sys.executable, __file__], env=environment, capture_output=True, text=True)
    assert run.stdout.splitlines() == CALLS, run.stderr


def main():
    import sklearn
    from scipy import signal, special, stats
    from sklearn import decomposition, linear_model, mixture, preprocessing

    sklearn.set_config(array_api_dispatch=True)
    modules = (signal, special, stats, decomposition, linear_model, mixture, preprocessing)
    names = {module.__name__.partition(".")[2]: module for module in modules}
    x = np.random.default_rng(0).normal(size=(60, 5))
    y = x @ np.arange(5.0)
    for call in CALLS:
        result = eval(call, names | {"x": taut.asarray(x), "y": taut.asarray(y)})
        assert isinstance(result, taut.Expr), call
        np.testing.assert_allclose(np.asarray(result), eval(call, names | {"x": x, "y": y}), atol=1e-10)
        print(call)


if __name__ == "__main__":
    main()
