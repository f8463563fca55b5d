#!/usr/bin/env python3
"""Race `taut.fuse` against NumPy, Numba, JAX and Pythran, which all get the same unchanged functions.

A peer counts if it compiles a function and agrees with NumPy. Pythran needs `--pythran`, and seconds for each function.
"""

import argparse
import contextlib
import copy
import hashlib
import importlib
import inspect
import statistics
import subprocess
import sys
import tempfile
import time
import types
from pathlib import Path

import jax
import numba
import numpy as np
from idioms import arrays, loops, recursions
from timing import seconds_per_call

import taut


def with_numba(function, _):
    names = dict(function.__globals__)  # in which the function finds its compiled self
    names[function.__name__] = numba.njit(types.FunctionType(function.__code__, names))
    return names[function.__name__]


def with_jax(function, arguments):
    ported = types.FunctionType(function.__code__, {"np": jax.numpy})
    compiled = jax.jit(ported, static_argnums=[k for k, x in enumerate(arguments) if type(x) is int])
    placed = [jax.numpy.asarray(x) if isinstance(x, np.ndarray) else x for x in arguments]
    return lambda *_: jax.block_until_ready(compiled(*placed))


def with_pythran(function, arguments, command, folder):
    types = (f"{x.dtype}[{','.join(':' * x.ndim)}]" if type(x) is np.ndarray else type(x).__name__ for x in arguments)
    source = inspect.getsource(function)
    text = f"#pythran export {function.__name__}({', '.join(types)})\nimport math\nimport numpy as np\n"
    text += source[source.index("\ndef ") :]
    path = folder / f"module_{hashlib.sha1(text.encode()).hexdigest()}.py"
    if not path.exists():
        path.write_text(text)
        subprocess.run([command, "-O3", "-march=native", "-DUSE_XSIMD", path.name], cwd=folder, capture_output=True)
        path.write_text("")  # so that a failure cannot import the source
    importlib.invalidate_caches()
    return getattr(importlib.import_module(path.stem), function.__name__)


def agree(found, wanted):
    if isinstance(wanted, (tuple, list)):
        return len(found) == len(wanted) and all(map(agree, found, wanted))
    if wanted is None:
        return found is None
    tolerance = 1e-3 if np.asarray(wanted).itemsize <= 4 else 1e-6
    return np.shape(found) == np.shape(wanted) and np.allclose(found, wanted, rtol=tolerance, equal_nan=True)


def time_of(compiled, arguments, wanted, warm_up=0.0):
    """Raises unless the first call agrees with NumPy."""
    given, start = copy.deepcopy(arguments), time.perf_counter()
    assert agree((compiled(*given), given), wanted)
    while time.perf_counter() - start < warm_up:
        compiled(*given)
    return seconds_per_call(compiled, *given)


def race(function, peers):
    arguments, start = copy.deepcopy(function.arguments), time.perf_counter()
    wanted = function(*arguments), arguments
    once = time.perf_counter() - start
    times = {"numpy": once if once > 0.02 else time_of(function, function.arguments, wanted)}
    for name, make in peers.items():
        with contextlib.suppress(Exception):
            times[name] = time_of(make(function, function.arguments), function.arguments, wanted)
    ours = time_of(taut.fuse(function), function.arguments, wanted, warm_up=0.4)
    return {name: seconds / ours for name, seconds in times.items()} | {"best": min(times.values()) / ours}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--pythran", help="the pythran command")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "taut-pythran")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    np.seterr(all="ignore")
    options.cache.mkdir(exist_ok=True)
    sys.path.append(str(options.cache))
    peers = {"numba": with_numba}
    peers |= {"pythran": lambda *case: with_pythran(*case, options.pythran, options.cache)} if options.pythran else {}
    for module, more in ((loops, {}), (recursions, {}), (arrays, {"jax": with_jax})):
        table = {}
        for name, function in vars(module).items():
            if hasattr(function, "arguments") and name in (options.names or [name]):
                table[name] = leads = race(function, peers | more)
                print(f"{name:<14}" + "".join(f"{peer:>9}{lead:8.2f}x" for peer, lead in leads.items()), flush=True)
        for peer in ("best", "numpy", *peers, *more):
            if leads := {name: row[peer] for name, row in table.items() if peer in row}:
                mean, worst = statistics.geometric_mean(leads.values()), min(leads, key=leads.get)
                print(f"Over {peer}, on {len(leads)} of {module.__name__}: {mean:.2f}x / {leads[worst]:.2f}x ({worst})")


if __name__ == "__main__":
    main()
