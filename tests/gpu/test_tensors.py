"""On a GPU: tensors, expressions, formulas and fused functions, as users call them."""

import copy
import math
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from gpus import fetched, needs_a_gpu, on_gpu
from random_graphs import assert_identical

import taut
from taut.runtime.cuda import driver, memory

pytestmark = needs_a_gpu

X = np.arange(-5, 7, dtype=np.float32).reshape(3, 4)
REPEATS = 300  # enough for the generated call path to take over


@pytest.mark.parametrize("values", [X, X.T, X[::-1, ::2], X[:0], X[0, 0], X.astype(">f8"), X * 1j, np.array(["ab"])])
def test_values_and_notes_travel_both_ways(values):
    there = taut.view(np.asarray(values), name="x", metadata={"a": 1}).to("cuda")
    assert (there.device, there.name, there.metadata, there.borrowed) == ("cuda:0", "x", {"a": 1}, False)
    assert there.to("cuda:0") is there
    np.testing.assert_array_equal(fetched(there), values)


@pytest.mark.parametrize("scalar", [2 - 3j, np.complex64(2 - 3j)], ids=repr)
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_both_parts_of_a_complex_scalar_reach_a_kernel(scalar, dtype):
    z = (X + 1j * X[::-1]).astype(dtype)
    for factor in (scalar, scalar * 2, scalar * 1j):  # a constant that varies becomes an input
        assert_identical(fetched(on_gpu(z) * factor + 1), z * factor + 1)
        assert_identical(fetched(taut.evaluate("z.T / factor", z=on_gpu(z), factor=factor)), z.T / factor)


def test_a_tensor_is_read_only_when_asked():
    x = on_gpu(X)
    assert (x.tolist(), x[1, 1].item(), float(x.sum())) == (X.tolist(), 0, 6)
    assert "on cuda:0" in repr(x)
    assert "6." in repr(x + 0 * on_gpu([1.0]))
    assert x.equals(taut.tensor(X))
    for read in (np.asarray, np.unique, lambda x: np.asarray(x + 1), lambda x: x.data):
        with pytest.raises(taut.DeviceError, match=r'on cuda:0; use \.to\("cpu"\)'):
            read(x)


def test_copies_stay_on_the_device():
    x = on_gpu(X)
    for other in (taut.tensor(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x)), x.reshape(-1).reshape(3, 4)):
        assert_identical(fetched(other), X)
    assert_identical(fetched(taut.tensor(x, "int8")), X.astype("int8"))
    assert_identical(fetched(x.T.eval().reshape(-1)), X.T.reshape(-1))
    assert_identical(fetched(taut.zeros_like(x)), np.zeros_like(X))
    assert_identical(fetched(taut.arange(3, device="cuda")), np.arange(3))


def test_every_front_end_runs_there():
    x, y = on_gpu(X), taut.placeholder("y", (3, 4))
    fused, compiled = taut.fuse(lambda x, k: x * k + np.array([0, 1, 2, 3], "f4")), taut.compile(y * y)
    for k in np.linspace(0, 1, REPEATS).tolist():
        assert_identical(fetched(fused(x, k)), X * k + np.arange(4, dtype="f4"))
        assert_identical(fetched(taut.evaluate("x * k - max(x, axis=0)", x=x, k=k)), X * k - X.max(axis=0))
        assert_identical(fetched(x * k + [1, 2, 3, 4]), X * k + [1, 2, 3, 4])
        assert_identical(fetched(compiled(x)), X * X)
    assert_identical(np.asarray(compiled(X)), X * X)
    assert_identical(fetched((y + 1).eval(y=x)), X + 1)
    assert_identical(fetched(fused(on_gpu(X[:2]), 2.0)), X[:2] * 2 + np.arange(4, dtype="f4"))
    assert_identical(fetched(fused(x.T.eval().T.eval(), 2.0)), X * 2 + np.arange(4, dtype="f4"))


def test_variables_and_gradients_stay_there():
    weights = taut.variable("w", on_gpu([1.0, 2.0]))
    step = weights.assign(weights - 0.25 * taut.grad((weights * weights).sum(), weights))
    step.eval()
    assert fetched(weights.eval()).tolist() == [0.5, 1.0]
    weights.assign([3.0, 4.0]).eval()
    assert fetched(weights.eval()).tolist() == [3.0, 4.0]


def test_a_fused_function_can_branch_on_a_value():
    @taut.fuse
    def scaled(x):
        y = x + 1
        y[0] = 9
        return y / math.sqrt(y.max()) if x[0, 0] < 0 else y

    assert_identical(fetched(scaled(on_gpu(X))), scaled.__wrapped__(X))
    assert_identical(fetched(scaled(on_gpu(-X))), scaled.__wrapped__(-X))
    assert taut.fuse(lambda x: float(x.sum()))(on_gpu(X)) == 6


@pytest.mark.parametrize(
    "mix",
    [
        lambda x: x + X,
        lambda x: X * x,
        lambda x: np.concatenate([x, X]),
        lambda x: (x + taut.tensor(X)).eval(),
        lambda x: (x + taut.Expr(X)).eval(),
        lambda x: taut.evaluate("a + b", a=x, b=X),
        lambda x: taut.evaluate("a + 1", a=x, out=X.copy()),
        lambda x: taut.fuse(lambda a, b: a + b)(x, X),
        lambda x: taut.fuse(lambda a: a + X)(x),
        lambda x: taut.fuse(lambda a: a + X if a.sum() > 0 else a)(x),
    ],
)
def test_operands_on_different_devices_are_refused(mix):
    with pytest.raises(taut.DeviceError, match=r"is on (cpu|the CPU); move"):
        mix(on_gpu(X))


@pytest.mark.parametrize("has_cupy", [False, True])
def test_a_library_call_goes_to_cupy_or_shows_its_copies(has_cupy, monkeypatch):
    pytest.importorskip("cupy") if has_cupy else monkeypatch.setitem(sys.modules, "cupy", None)

    def gram(x):
        return np.sort(2 * x[::-1] @ x.T, axis=None) + 1

    x = on_gpu(X)
    assert_identical(fetched(taut.fuse(gram)(x)), gram(X))
    steps = taut.explain(gram, x).outside
    assert steps and all(("copied from cuda:0 to the host" in step.reason) != has_cupy for step in steps)
    with pytest.raises(taut.ExpressionError, match="library call"):
        taut.fuse(gram, strict=True)(x)
    with pytest.raises(taut.DeviceError, match="on cuda:0"):
        taut.fuse(lambda x: x[x > 0])(x)
    assert fetched(on_gpu(X[:0]).sum(axis=0)).tolist() == [0] * 4


def test_explain_gives_the_code_for_the_hardware():
    assert "ptx_kernel" in taut.explain(on_gpu(X) + 1).ir


def test_errors_are_numpys():
    pick = taut.fuse(lambda x, i: x[i])
    for _ in range(2):
        with pytest.raises(IndexError):
            pick(on_gpu(X), on_gpu([0, 3]))
        assert_identical(fetched(pick(on_gpu(X), on_gpu([2, -3]))), X[[2, -3]])
    with pytest.raises(ValueError, match="broadcast"):
        taut.fuse(lambda x: x + x.T)(on_gpu(X))
    with pytest.raises(ValueError, match="read-only"):
        taut.fuse(lambda x: np.add(x, 1, out=x))(on_gpu(X))


def test_the_finite_check_names_the_operation():
    logarithm = taut.fuse(lambda x: np.log(x) + 1, finite=True)
    good, bad = on_gpu(np.ones((3, 4), "f4")), on_gpu(X)
    for call in (logarithm, lambda x: np.log(x).eval(finite=True), lambda x: taut.evaluate("log(x)", x=x, finite=True)):
        for _ in range(2):
            assert np.isfinite(fetched(call(good))).all()
            with pytest.raises(taut.NonFiniteError, match=r"log\(-5\.0\) gave nan at index \(0, 0\)"):
                call(bad)
    discarded = taut.fuse(lambda x: np.where(x > 0, np.log(x).astype(np.int32), 0), finite=True)
    assert fetched(discarded(bad))[-1].tolist() == [1, 1, 1, 1]
    with pytest.raises(taut.NonFiniteError, match=r"the first is inf at index \(1,\)"):
        on_gpu([1.0, np.inf]).validate()


class Exporter:
    """Another library's array."""

    def __init__(self, tensor):
        self.__dlpack__ = partial(tensor.__dlpack__, copy=False)

    def __dlpack_device__(self):
        return 2, 0


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_dlpack_shares_memory_and_keeps_it_alive(dtype):
    x = taut.view(X.T.astype(taut.Schema((), dtype).dtype)).to("cuda")
    address, borrowed, owned = x._array.address, taut.view(Exporter(x)), taut.tensor(Exporter(x))
    del x
    assert borrowed._array.address == address != on_gpu(-X, dtype)._array.address
    assert owned._array.address != address
    assert (borrowed.dtype.name, borrowed.tolist(), owned.tolist()) == (dtype, X.T.tolist(), X.T.tolist())


def test_a_schema_checks_values_there():
    x = on_gpu(X)
    assert taut.Schema(("n", 4), "float32", finite=True, bounds=(-5, 6)).check(x) == {"n": 3}
    with pytest.raises(taut.SchemaError, match="the first is 6"):
        taut.Schema((3, 4), "float32", bounds=(-5, 5)).check(x)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int4"])
@pytest.mark.parametrize(
    "params",
    [
        taut.QuantizationParams(0.3, 1),
        taut.QuantizationParams([0.1, 0.2, 0.7], [0, 1, 2], axis=0),
        taut.QuantizationParams(np.full((3, 2), 0.4), block_size=3),
    ],
    ids=str,
)
def test_quantization_matches_the_cpu(params, dtype):
    here, there = (taut.quantize(x, params, dtype) for x in (taut.tensor(X), on_gpu(X)))
    assert there.device == "cuda:0"
    assert there.equals(here)
    assert_identical(fetched(there.dequantize()), np.asarray(here.dequantize()))


@pytest.mark.parametrize("dtype", ["bool", "int8", "int32", "uint64", "float16", "bfloat16", "f4", "f8", "complex64"])
@pytest.mark.parametrize("shape", [(3, 5), (1000, 1000)], ids=str)
def test_seeded_values_are_the_cpus(dtype, shape):
    here, there = (taut.of(dtype).on(device).with_shape(shape).and_seed("a seed") for device in ("cpu", "cuda"))
    assert fetched(there).tobytes() == np.asarray(here).tobytes()


@pytest.mark.parametrize(
    "finish",
    [
        lambda start: start.scalar(2),
        lambda start: start.vector(1, 2),
        lambda start: start.with_shape(70, 90).all(3),
        lambda start: start.with_shape(70, 90).and_fill(1, 2, 3, 4),
        lambda start: start.with_shape(70, 90).and_fill_from(1).to(99).step(0.5),
        lambda start: start.with_shape(70, 90).and_where(lambda index, at: index + at[0]),
    ],
)
def test_the_builder_builds_there(finish):
    assert_identical(fetched(finish(taut.of("float32").on("cuda"))), np.asarray(finish(taut.of("float32"))))


def test_running_out_of_memory_is_an_error_that_passes():
    huge = taut.of("float32").on("cuda").with_shape(2**20, 2**20).all(1)
    with pytest.raises(taut.DeviceError, match="cuda:0 is out of memory, since 4,194,304 MiB were needed"):
        (huge + huge).eval()
    assert (huge[0, :2] + 1).tolist() == [2, 2]
    with pytest.raises(taut.DeviceError, match="cannot hold the dtype object"):
        on_gpu(np.array([None]))


@pytest.mark.parametrize("size", [100, 1 << 22])
def test_the_hardwares_memory_is_used_again(size):
    x, double = on_gpu(np.ones(size)), taut.fuse(lambda x: x * 2)
    assert len({double(x)._array.address for _ in range(50)}) <= 3


def test_a_gpu_needs_no_memory_pools(monkeypatch):
    monkeypatch.setattr(device := driver.device(0), "pool", memory.PlainMemory(device, 2**32))
    for size in (100, 200_000):
        assert fetched(on_gpu(np.ones(size)) * 2)[-1] == 2


def test_threads_share_a_function():
    centre = taut.fuse(lambda x: x - x.max())

    def holds(k):
        values = np.arange(100_000) * k
        x = on_gpu(values)
        return all((fetched(centre(x)) == values - values.max()).all() for _ in range(30))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(holds, range(8)))
