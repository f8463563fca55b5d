"""Views, gathers, reductions and products in the real runtimes, with fixed and with named axes."""

import numpy as np
import pytest
from runtimes import LOADERS, difference

import taut
from taut import graph
from taut.functions.scatters import scatter_add
from taut.tensors import wrap


def updated(x, key, value):
    result = x + x.dtype.type(0)
    result[key] = value
    return result


def movements(x, index):
    """`x` is n x m x 3, and `index` holds positions in n."""
    n, m, _ = x.shape
    slices = [np.s_[1:], np.s_[:-1], np.s_[::-1], np.s_[-2::-2], np.s_[1:-1:2], np.s_[9:], np.s_[-9:2], np.s_[3:0:-1]]
    high = x.reshape(n, 1, m, 1, 1, 3)
    shared = x * x + x
    return {
        **{f"slice{k}": x[part] for k, part in enumerate(slices)},
        **{f"flat_slice{k}": x[part, part].reshape(-1) for k, part in enumerate(slices)},
        "same": x,
        "again": x,
        "element": x[1, -1, 2],
        "mixed": x[None, -2, ::-1, None, 1:],
        "transpose": x.transpose(2, 0, 1),
        "reshape": x.reshape(-1, 3),
        "broadcast": np.broadcast_to(x[:, :1, 0], (2, n, m)),
        "concatenate": np.concatenate([x, x[:1], x[::2]]),
        "windows": wrap(graph.windows(x.node, 2, 1)),
        "take": x[index],
        "take_pairs": x[index[:, None], :, [0, -1]],
        "take_one": x[index[0]],
        "update": updated(x, np.s_[1:, ::-2, 0], x[:-1, :1, 1]),
        "update_row": updated(x, -1, x[0]),
        "update_all": updated(x, ..., x[0, 0]),
        "shared_view": (shared.reshape(-1) * x[0, 0, 0]).reshape(x.shape) + shared,
        "lay_out": wrap(graph.lay_out(x.node)),
        "iota": wrap(graph.iota(n * m + 1)),
        "length": wrap(graph.astype(graph.size_node((n * m + 5) // 2), "int64")),
        "high_rank": np.where(high > high[:, :, :1, :, :, :1], high, high[:1])[1:, :, ::2].transpose(5, 4, 3, 2, 1, 0),
    }


def reductions(x, index):
    cases = {}
    for name in ("sum", "prod", "min", "max", "any", "all", "argmin", "argmax"):
        for k, axis in enumerate((None, 1) if name.startswith("arg") else (None, 1, (0, 2), ())):
            cases[f"{name}{k}"] = getattr(x, name)(axis=axis, keepdims=k == 2)
    return cases | {
        "argmax_kept": x.argmax(axis=-1, keepdims=True),
        "cumsum": x.cumsum(axis=1),
        "cumprod": x.cumprod(axis=2),
        "empty_sum": x[9:].sum(axis=0),
        "empty_all": x[9:].all(axis=0),
        "matmul": x @ x[0, :3],
        "batched": x @ x.transpose(0, 2, 1),
        "vector": x[0, 0] @ x[:, :3] @ x[0, 0],
        "empty_matmul": x[9:, 0].T @ x[9:, 0],
        "einsum": np.einsum("abc,adc,d->db", x, x, x[0, :, 0]),
        "argsort": np.argsort(x, axis=1, kind="stable"),
        "sort": np.sort(x, axis=0),
        "scatter_add": wrap(scatter_add(x[index].node, (index.node,), x.shape)),
    }


def sample(dtype, shape, seed):
    generator = np.random.default_rng(seed)
    if np.dtype(dtype).kind in "iu":  # large enough to wrap, and to show any detour through a float
        limits = np.iinfo(dtype)
        return generator.choice(
            np.array([0, 1, 3, limits.max, limits.max - 2, limits.min, limits.max // 7], dtype), shape
        )
    return generator.integers(-2, 3, shape).astype(dtype)  # every order of adding these is exact


def compare(outputs, run, **feeds):
    actual, expected = run(**feeds), taut.compile(outputs)(**feeds)
    problems = [f"{name}: {problem}" for name in outputs if (problem := difference(actual[name], expected[name]))]
    assert not problems, "\n".join(problems)


CASES = [("float32", True), ("uint8", True), ("float32", False), ("bool", False), ("int32", False), ("uint64", False)]


@pytest.mark.parametrize(("dtype", "named"), CASES)
@pytest.mark.parametrize("target", LOADERS)
def test_movements_and_reductions(target, dtype, named):
    x = taut.placeholder("x", ("n", "m", 3) if named else (4, 5, 3), dtype)
    index = taut.placeholder("index", ("k",) if named else (4,), "int64")
    outputs = movements(x, index) | reductions(x, index)
    if target == "tflite" and named:  # XNNPACK raises an error for an empty product
        del outputs["empty_matmul"]
    run = LOADERS[target](outputs)
    for seed, shape in enumerate([(4, 5, 3), (7, 3, 3)] if named else [(4, 5, 3)]):
        compare(outputs, run, x=sample(dtype, shape, seed), index=np.array([3, -1, 0, -4]))


@pytest.mark.parametrize("target", LOADERS)
def test_extremes_of_nan_and_infinity(target):
    nan, inf = np.nan, np.inf
    rows = [[1, nan, 3], [nan, 2, nan], [inf, 1, nan], [-inf] * 3, [inf] * 3, [2, 2, 1], [1, -inf, inf], [0, 5, 0]]
    x = taut.placeholder("x", ("n", "m"))
    names = ("max", "min", "argmax", "argmin", "sum", "prod")
    outputs = {f"{name}{axis}": getattr(x, name)(axis=axis) for name in names for axis in (0, 1, None)}
    outputs["order"] = np.argsort(x, kind="stable")
    run = LOADERS[target](outputs)
    for repeats in (1, 20):  # long rows take the runtimes' vectorised paths
        compare(outputs, run, x=np.tile(np.array(rows, "float32"), repeats))


@pytest.mark.parametrize("target", LOADERS)
def test_statistics_with_a_named_count(target):
    x = taut.placeholder("x", ("n", 3))
    outputs = {"mean": x.mean(axis=0), "std": x.std(axis=0, ddof=1), "var": x.var()}
    run = LOADERS[target](outputs)
    for length in (2, 50):
        values = np.random.default_rng(length).uniform(1, 2, (length, 3)).astype("float32")
        actual, expected = run(x=values), taut.compile(outputs)(x=values)
        assert [difference(actual[name], expected[name], 1e-5) for name in outputs] == [None] * 3


@pytest.mark.parametrize("target", LOADERS)
def test_an_index_out_of_range_is_an_error(target):
    x, index = taut.placeholder("x", (2, 3)), taut.placeholder("index", (1,), "int64")
    run, values = LOADERS[target]({"picked": x[[0], index]}), np.arange(6, dtype="float32").reshape(2, 3)
    assert run(x=values, index=np.array([-3]))["picked"] == [0]
    for bad in (3, -4, 2**32):
        with pytest.raises(Exception, match=r"(?i)indices|gather"):
            run(x=values, index=np.array([bad]))
