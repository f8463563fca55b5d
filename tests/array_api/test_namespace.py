import numpy as np
import pytest

import taut
import taut.array_api as xp


def test_arrays_name_the_namespace():
    assert xp.asarray([1]).__array_namespace__(api_version="2025.12") is xp
    assert (taut.exp, taut.sum, taut.linalg, taut.float32) == (xp.exp, xp.sum, xp.linalg, xp.float32)
    assert len(set(xp.__all__)) == len(xp.__all__)
    info = xp.__array_namespace_info__()
    assert info.default_dtypes()["real floating"] == xp.float64
    assert set(info.dtypes(kind="complex floating")) == {"complex64", "complex128"}


def test_functions_are_lazy_over_named_axes():
    x = taut.placeholder("x", ("n", 3), "float32")
    e = xp.linalg.vector_norm(xp.clip(xp.roll(x, 1, axis=0), -1, 4) @ xp.eye(3, dtype=xp.float32), axis=1)
    values = np.arange(12, dtype="float32").reshape(4, 3)
    wanted = np.linalg.norm(np.roll(values, 1, 0).clip(-1, 4), axis=1)
    np.testing.assert_allclose(np.asarray(e.eval(x=values)), wanted, rtol=1e-6, strict=True)


def test_asarray_copies_unless_asked_to_borrow():
    source = np.zeros(2)
    copied, borrowed = xp.asarray(source), xp.asarray(source, copy=False)
    frozen = xp.asarray(borrowed, copy=True)
    source[0] = 1
    assert [x.tolist() for x in (copied, borrowed, frozen)] == [[0, 0], [1, 0], [0, 0]]
    assert xp.asarray(copied) is copied
    assert xp.asarray(copied, copy=True) is not copied
    for refused in (lambda: xp.asarray([1], copy=False), lambda: xp.asarray(source, dtype=xp.int8, copy=False)):
        with pytest.raises(ValueError, match="without a copy"):
            refused()


def test_descending_sorts_keep_ties_in_order():
    x = xp.asarray([1, 3, 1, 3])
    assert xp.argsort(x, descending=True).tolist() == [1, 3, 0, 2]
    assert xp.sort(x, descending=True).tolist() == [3, 3, 1, 1]


def test_where_the_standard_differs_from_numpy():
    assert xp.clip(xp.ones(2, dtype=xp.float32), xp.zeros(2), xp.ones(2)).dtype == xp.float32
    assert xp.linalg.eigvals(xp.eye(2, dtype=xp.float32)).dtype == xp.complex64
    assert type(xp.finfo(xp.ones(1, dtype=xp.float32)).eps) is float


def test_bfloat16_is_a_real_floating_dtype():
    x = xp.ones(1, dtype="bfloat16")
    assert xp.isdtype(x.dtype, ("integral", "real floating"))
    assert not xp.isdtype(x.dtype, "integral")
    assert xp.finfo(x).eps == 2**-7


def test_shapes_that_depend_on_data():
    x = xp.asarray([3, 0, 3, 1])
    assert x[x > 0].tolist() == [3, 3, 1]
    assert x[xp.zeros(0, dtype=xp.bool)].shape == (0,)
    assert xp.nonzero(x)[0].tolist() == [0, 2, 3]
    counted = xp.unique_counts(x)
    assert dict(zip(counted.values.tolist(), counted.counts.tolist(), strict=True)) == {0: 1, 1: 1, 3: 2}


def test_factorisations_and_transforms_invert():
    x = xp.asarray(np.random.default_rng(0).normal(size=(4, 4)))
    u, s, vh = xp.linalg.svd(x)
    assert xp.allclose(u * s @ vh, x)
    assert xp.allclose(xp.fft.irfft(xp.fft.rfft(x)), x)
    assert xp.allclose(xp.real(xp.fft.ifftn(xp.fft.fftn(x))), x)


def test_extras():
    x = xp.asarray([0.0, np.nan, 2.0])
    assert float(xp.nanmean(x)) == 1
    assert (float(xp.sigmoid(x)[0]), float(xp.erf(x)[0]), float(xp.erfc(x)[0])) == (0.5, 0, 1)


def test_an_unknown_device_is_refused():
    with pytest.raises(taut.DeviceError, match="abacus"):
        xp.zeros(2, device="abacus")


def test_reshape_shares_writes_unless_it_copies():
    x = xp.zeros((2, 3))
    xp.reshape(x, (6,), copy=True)[0] = 1
    xp.reshape(x, (6,), copy=False)[1] = 2
    assert x.tolist() == [[0, 2, 0], [0, 0, 0]]
    with pytest.raises(ValueError, match="copy=False"):
        xp.reshape(x.T, (6,), copy=False)
