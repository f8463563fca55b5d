"""Pre- and post-processing as people write it, in the real runtimes against NumPy, at several batch sizes."""

from functools import partial

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from numpy.lib.stride_tricks import sliding_window_view
from runtimes import LOADERS

import taut

EDGES = np.float32([-1, 0, 0, 0.5, 2])


def assigned(x, key, value):
    result = x * 1
    result[key] = value
    return result


def tables(x, labels):
    """`x` is n x 6, and has ties and NaN. `labels` are in [0, 6)."""
    rows, known = np.cumsum(np.ones_like(labels)) - 1, np.nan_to_num(x)
    return {
        **{f"search_{side}": np.searchsorted(EDGES, x, side) for side in ("left", "right")},
        **{f"search_named_{side}": np.searchsorted(np.sort(x[:, 1]), x, side) for side in ("left", "right")},
        "search_sorter": np.searchsorted(x[0], x, sorter=np.argsort(x[0])),
        "search_nothing": np.searchsorted(EDGES[:0], x),
        **{f"rising_{right}": np.digitize(x, EDGES, right) for right in (False, True)},
        **{f"falling_{right}": np.digitize(x, EDGES[::-1], right) for right in (False, True)},
        "isin": np.isin(labels, [[5, 1], [3, 3]]),
        "not_in": np.isin(x, x[:, :2], invert=True),
        "median": np.median(x, axis=1, keepdims=True),
        "median_named": np.median(known, axis=0),
        "percentile": np.percentile(x, 90, axis=1),
        "quantiles": np.quantile(known, np.float32([0, 0.3, 1]), axis=(1, 0), keepdims=True),
        "top": np.sort(np.partition(known, -2)[:, -2:]),
        "top_places": np.sort(np.take_along_axis(known, np.argpartition(known, -2)[:, -2:], 1)),
        "one_hot": assigned(np.zeros_like(x), (rows, labels), 1),
        "last_write_stays": assigned(x, (0, labels), x[:, 2]),
        "columns": assigned(x, np.s_[:, [4, 0, -2]], x[None, :, :3]),
        "masked_columns": assigned(x, (slice(None), np.arange(6) % 2 == 0), x[:, :3]),
        "nanmean": np.nanmean(x, axis=1),
        "nanstd": np.nanstd(x, ddof=1.0),
        "selected": np.var(x, axis=1, where=~np.isnan(x)),
        "scaled_by_length": x * (taut if isinstance(x, taut.Expr) else np).asarray(x.shape[0], dtype="float32") ** -0.5,
        "transposed": np.einsum("ij->ji", x),
        "diagonal": np.diag(known.T @ known, 1),
    }


def spectra(x):
    frames = sliding_window_view(x, 16, axis=-1)[:, ::8] * np.hanning(16).astype("float32")
    magnitudes = abs(np.fft.rfft(frames))
    return {
        "power": magnitudes**2,
        "padded": abs(np.fft.fft(frames, 5, axis=1, norm="ortho")[:, 1:].T / 4),
        "phase": np.cos(np.angle(np.fft.rfft(x)[:, 1:])),
        "twice": abs(np.fft.rfft(magnitudes)),
    }


def doubles(image):
    return {
        "scaled": (image / 255 - [0.4, 0.5, 0.6]) / np.sqrt(2),
        "cast": (image / 127.5 - 1).astype("float32"),
        "spread": image.std(axis=0, ddof=0.5),
        "mask": np.where(image > 127, 1.0, 0.0),
        "curve": np.interp(image, [10, 100, 200], [0, 0.25, 1], left=-1),
        "bins": np.digitize(image, [0.5, 100.5]),
        "sum": image.sum(dtype="float64"),
    }


def assert_close(actual, expected):
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, 1e-4, 1e-5, err_msg=name, strict=True)


@pytest.mark.parametrize("target", LOADERS)
def test_searches_statistics_and_indexed_writes(target):
    run = LOADERS[target](tables(taut.placeholder("x", ("n", 6)), taut.placeholder("labels", ("n",), "int64")))
    for count in (1, 2, 37):
        generator = np.random.default_rng(count)
        x, labels = generator.integers(-5, 6, (count, 6)).astype("float32") / 2, generator.integers(0, 6, count)
        x[::3, 1] = np.nan
        assert_close(run(x=x, labels=labels), tables(x, labels))


@pytest.mark.parametrize("target", LOADERS)
def test_spectra(target):
    run = LOADERS[target](spectra(taut.placeholder("x", ("n", 40))))
    for count in (1, 3):
        x = np.random.default_rng(count).standard_normal((count, 40), "float32")
        assert_close(run(x=x), spectra(x))


@pytest.mark.parametrize(("target", "dtype"), [("onnx", "uint8"), ("tensorflow", "uint8"), ("tflite", "uint8"),
                                               ("tflite", "float64")])  # fmt: skip
def test_what_numpy_makes_float64(target, dtype):
    outputs = doubles(taut.placeholder("image", ("n", 3), dtype))
    image = np.append(np.arange(0, 255, 10), 255).reshape(-1, 3).astype(dtype)
    if target != "tflite":
        assert_close(LOADERS[target](outputs)(image=image), doubles(image))
        return
    with pytest.raises(taut.ExpressionError, match=r"`.astype\(np.float32\)`.*`single_precision=True`"):
        taut.export.tflite(outputs)
    run = Interpreter(model_content=taut.export.tflite(outputs, single_precision=True)).get_signature_runner()
    assert_close(run(image=single(image)), {name: single(values) for name, values in doubles(image).items()})


def single(values):
    return values.astype("float32") if values.dtype == np.float64 else values


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (np.fft.rfft, "cannot express rfft .*complex64 is not exported"),
        (lambda x: abs(np.fft.rfft(x, axis=0)), "cannot express rfft"),
        (partial(np.quantile, q=0.5, method="nearest"), "cannot express quantile"),
        (lambda x: x[: x.shape[0] // 2], "depends on a named axis"),
    ],
)
def test_what_is_still_refused(function, message):
    with pytest.raises(taut.ExpressionError, match=message):
        taut.export.onnx(function(taut.placeholder("x", ("n", 6))))


@pytest.mark.parametrize("target", LOADERS)
def test_what_taut_refuses_is_an_error_in_the_runtime(target):
    x, k = taut.placeholder("x", (3,)), taut.placeholder("k", (3,), "int32")
    for expr, good, bad in [
        (k**k, {"k": [0, 2, 3]}, {"k": [1, -1, 2]}),
        (np.digitize(np.float32(1.5), x), {"x": [3, 2, 1]}, {"x": [1, 3, 2]}),
        (np.average(x * x, weights=x), {"x": [1, 2, 1]}, {"x": [1, -2, 1]}),
    ]:
        run, (name,) = LOADERS[target]({"y": expr}), good
        good, bad = ({name: np.array(feed[name], "int32" if name == "k" else "float32")} for feed in (good, bad))
        assert run(**good)["y"].tolist() == expr.eval(good).tolist()
        with pytest.raises(Exception, match=r"(?i)indices|gather"):
            run(**bad)
    with pytest.raises(taut.ExpressionError, match=r"cannot express digitize .* fail for every input"):
        LOADERS[target]({"y": np.digitize(x, np.float32([1, 3, 2]))})


def test_litert_keeps_the_digits_of_logarithms_near_one_and_of_large_angles():
    x = taut.placeholder("x", ("n",))
    offsets = np.float32([1e-7, -1e-6, 1e-4, -0.01, 0.24, -0.24, 0.26, 1e6, 1e9, 1e30])
    found = LOADERS["tflite"]({f.__name__: f(x) for f in (np.log, np.sin, np.cos, np.tan)})(x=1 + offsets)
    for name, values in found.items():
        np.testing.assert_allclose(values, getattr(np, name)((1 + offsets).astype(float)), rtol=1e-6)
