"""A loop calls libraries' compiled ufuncs itself, and gets the bits and the errors of a call through Python."""

import numpy as np
import pytest
from frontend.checking import agrees, assert_same, runs_body
from frontend.loops import load
from scipy import special

import taut
from taut.runtime.native import routines

RNG = np.random.default_rng(0)
A, K = RNG.random((40, 24)), RNG.integers(-30, 30, (40, 24))


def loop_of(call):
    body = f"out = np.zeros((len(A), 3), complex)\n    for i in range(len(A)): out[i] = np.ravel({call})[-3:]"
    scope = load(f"def f(A, K):\n    {body}\n    return out\n")
    scope["special"] = special
    return scope["f"]


CALLS = [
    "np.gcd(K[i, 0], 12) + np.lcm(K[i, :2, None], K[i, 2:5])",
    "special.jv(K[i, 0], A[i, ::-2]) + special.gamma(A[i, 0]) + special.hankel1(0, A[i, : 1 + i % 9]).imag[0]",
    "np.fft.fft(A[i]) + np.fft.ifft(A[i] * 1j, 30)[6:]",
    "np.fft.rfft(A[i])[:4] + np.fft.rfft(A[i], 7) + np.fft.irfft(A[i, :12].reshape(3, 4), 5)[1, 1:]",
    "np.linalg.eigh(A[i, :9].reshape(3, 3)).eigenvectors + np.linalg.eigh(A[i, :9].reshape(3, 3), 'U')[0]",
    "np.linalg.eigvalsh(A[i, :16].reshape(4, 4).T) + np.linalg.svd(A[i, :24].reshape(4, 6), compute_uv=False)",
    "np.linalg.svd(A[i, :24].reshape(6, 4))[0][2:, 2:] + np.linalg.svd(A[i, :24].reshape(6, 4), False).Vh",
    "np.argsort(K[i], kind='stable') + np.sort(A[i], stable=True)",
    "np.histogram(A[i], 5)[0] + np.histogram(A[i], 4)[1]",
    "np.insert(A[i], i % 9 - 4, 0.5) + np.ones(K[i].max() + 60)[0]",
]


@pytest.mark.parametrize("call", CALLS)
def test_a_loop_makes_the_call_without_python(call):
    f = loop_of(call)
    assert not taut.explain(f, A, K).outside
    fused = agrees(f, A, K, rtol=0)
    assert not runs_body(fused, A, K)
    fewer = A[:33], K[:33]
    assert_same(fused(*fewer), f(*fewer), rtol=0)


@pytest.mark.parametrize(
    "call",
    [
        "np.cov(A[i].reshape(6, 4)) + np.corrcoef(A[i].reshape(4, 6), rowvar=False)",
        "np.average(A[i], weights=K[i] + 40)",
        "np.digitize(A[i], np.sort(A[0]), i > 99) + np.digitize(A[i], A[1, :2]) + np.searchsorted(A[0], A[i])",
        "np.digitize(A[i], np.sort(A[0])) + np.searchsorted(np.sort(K[0]), K[i], 'right')",
        "np.repeat(A[i], K[i] % 3 + 1)",
        "np.bincount(K[i] + 30) + np.bincount(K[i, : i % 9] % 4, A[i, : i % 9], 5).sum()",
        "np.add(np.unravel_index(i, (5, 4, 2)), np.unravel_index(np.uint8(i), (2, 2, 300)))",
    ],
)
def test_other_small_calls_agree(call):
    f = loop_of(call)
    assert_same(taut.fuse(f)(A, K), f(A, K), rtol=1e-13)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("np.linalg.svd(A[i, :9].reshape(3, 3) * (np.nan if i == 7 else 1))[1]", np.linalg.LinAlgError),
        ("special.y0(A[i, 0] * abs(i - 7))", special.SpecialFunctionError),
        ("np.average(A[i], weights=A[i] * (i - 7))", ZeroDivisionError),
        ("np.histogram(A[i] * (np.inf if i == 7 else 1), 5)[0]", ValueError),
        ("np.bincount(K[i] % 9 - (i == 7) * 9)[0]", ValueError),
        ("np.unravel_index(i, (7, 1))[0]", ValueError),
    ],
)
def test_a_failing_call_raises_the_librarys_error(call, error):
    f = loop_of(call)
    with special.errstate(all="raise"):
        with pytest.raises(error) as wanted:
            f(A, K)
        with pytest.raises(error) as found:
            taut.fuse(f)(A, K)
    assert str(found.value) == str(wanted.value)


def test_threads_share_a_loop_of_decompositions():
    f, many = loop_of("np.linalg.eigh(A[i, :9].reshape(3, 3))[1]"), RNG.random((5000, 9))
    fused, want = taut.fuse(f), f(many, K)
    with taut.set_threads(3):
        for _ in range(15):
            assert_same(fused(many, K), want, rtol=0)


def test_without_numpys_interface_the_call_goes_through_python(monkeypatch):
    monkeypatch.setattr("taut.passes.routines.strided_loop", lambda *_: None)
    f = loop_of("np.fft.fft(A[i])")
    assert [step.operations for step in taut.explain(f, A, K).outside] == [("fft",)]
    agrees(f, A, K, rtol=0)
    assert routines.strided_loop(np.gcd, (np.dtype("f8"),) * 3) is None


@pytest.mark.parametrize("shape", [(3, 3), (5, 2, 4, 4), (1, 1), (40, 40), (0, 2, 2)])
def test_decompositions_outside_a_loop_are_numpys(shape):
    x = RNG.random(shape)
    fused = agrees(lambda x: (np.linalg.eigh(x), np.linalg.svd(x[..., 1:]), np.linalg.svd(x.mT, False)), x, rtol=0)
    assert all(part.flags.c_contiguous for parts in fused(x) for part in parts)


@pytest.mark.parametrize(
    "call",
    [
        "np.r_[x, n]",
        "np.trapezoid(x, dx=n)",
        "np.percentile(x, n)",
        "np.polyval(x, n)",
        "np.roll(x, n)",
        "np.tile(x, n)",
    ],
)
def test_a_numpy_integer_widens_a_result_as_it_does_in_numpy(call):
    f = load(f"def f(x, k):\n    n = k[0] + 1\n    return {call}\n")["f"]
    agrees(f, A[0].astype("f4"), np.array([2]))
