"""On a GPU: PyTorch's and CuPy's arrays, in and out through DLPack."""

import gc

import numpy as np
import pytest
from gpus import fetched, needs_a_gpu, on_gpu

import taut

pytestmark = needs_a_gpu

X = np.arange(12, dtype=np.float32).reshape(3, 4)
DELAY_CYCLES = 200_000_000  # about a tenth of a second


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["torch", "cupy"])
def library(request):
    return pytest.importorskip(request.param)


def array_in(library, values):
    return library.asarray(values, device="cuda") if library.__name__ == "torch" else library.asarray(values)


def test_a_view_shares_and_a_tensor_copies(library):
    theirs = array_in(library, X)
    borrowed, owned, lazy = taut.view(theirs[:, 1:].T), taut.tensor(theirs), on_gpu(X) + theirs
    theirs += 1
    assert fetched(borrowed * 1).tolist() == (X + 1)[:, 1:].T.tolist()
    assert (fetched(owned).tolist(), fetched(lazy).tolist()) == (X.tolist(), (2 * X).tolist())
    library.from_dlpack(borrowed)[0, 0] = -1
    assert theirs[0, 1] == -1
    assert fetched(taut.evaluate("x + 1", x=theirs))[0, 1] == 0


def test_an_owned_tensor_is_exported_as_a_copy_unless_promised(library):
    x = on_gpu(X)
    library.from_dlpack(x)[0, 0] = 9
    assert x.tolist() == X.tolist()
    shared = library.from_dlpack(x, copy=False)
    assert taut.view(shared)._array.address == x._array.address


def test_memory_outlives_whoever_made_it(library):
    theirs, ours = library.from_dlpack(on_gpu(X), copy=False), taut.view(array_in(library, X))
    gc.collect()
    others = [on_gpu(-X) for _ in range(9)], [array_in(library, -X) for _ in range(9)]
    assert theirs.tolist() == ours.tolist() == X.tolist() != others[0][0].tolist()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)], ids=str)
def test_dtypes_and_shapes_cross_both_ways(torch, dtype, shape):
    theirs = torch.ones(shape, dtype=getattr(torch, dtype), device="cuda")
    ours = taut.view(theirs)
    assert (ours.dtype.name, ours.shape) == (dtype, shape)
    assert torch.equal(torch.from_dlpack(ours * ours), theirs)


def test_unaligned_and_reversed_views():
    cupy = pytest.importorskip("cupy")
    theirs, double = cupy.arange(2**20 + 4, dtype="float32"), taut.fuse(lambda x: x * 2)
    for part in (theirs[:-4], theirs[1:-3], theirs[::-1]):
        assert (cupy.from_dlpack(double(taut.view(part))) == part * 2).all()


def test_numpy_gets_values_only_when_it_asks_for_the_cpu():
    assert np.from_dlpack(on_gpu(X), device="cpu").tolist() == X.tolist()
    with pytest.raises((BufferError, RuntimeError)):
        np.from_dlpack(on_gpu(X))


def test_work_waits_for_the_stream_that_produces_its_operand(torch):
    theirs, add_one = torch.zeros(1000, device="cuda"), taut.fuse(lambda x: x + 1)
    add_one(taut.view(theirs))
    theirs.fill_(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY_CYCLES)
        theirs.fill_(5)
        ours = taut.view(theirs)
    assert add_one(ours).tolist() == [6] * 1000


def test_another_stream_waits_for_a_result(torch):
    x, add_one, side = on_gpu(np.ones(1000)), taut.fuse(lambda x: x + 1), torch.cuda.Stream()
    kept = add_one(x), torch.ones(1, dtype=torch.float64, device="cuda").sum().item()
    torch.cuda._sleep(DELAY_CYCLES)
    result = add_one(kept[0])
    with torch.cuda.stream(side):
        assert torch.from_dlpack(result, copy=False).cpu().tolist() == [3] * 1000


def test_a_call_returns_before_its_kernel_runs(torch):
    x, add_one = on_gpu(X), taut.fuse(lambda x: x + 1)
    add_one(x)
    torch.cuda._sleep(10 * DELAY_CYCLES)
    result = add_one(x)
    assert not torch.cuda.default_stream().query()
    assert result.tolist() == (X + 1).tolist()
