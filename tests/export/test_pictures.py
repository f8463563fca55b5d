"""Work on pictures is rearranged for LiteRT, and keeps NumPy's very values."""

import numpy as np
import pytest
from runtimes import LOADERS, difference, tflite_operators

import taut

MEAN, SIDE = np.float32([1, 2, 3]), 16


def neighbours(length):
    low = np.arange(SIDE) * length // SIDE
    return low, np.minimum(low + 1, length - 1), np.arange(SIDE, dtype="float32") / SIDE


def from_corners(frame):
    (top, bottom, down), (left, right, across) = map(neighbours, frame.shape[-3:-1])

    def between(rows):
        return rows[..., left, :] * (1 - across[:, None]) + rows[..., right, :] * across[:, None]

    upper, lower = between(frame[..., top, :, :]), between(frame[..., bottom, :, :])
    return (upper + (lower - upper) * down[:, None, None]) / 255 - MEAN


def columns_first(frame):
    (top, _, _), (left, right, _) = map(neighbours, frame.shape[:2])
    pixels = frame.astype(np.float32) * MEAN
    mixed = np.maximum(pixels[:, left], pixels[:, right] - frame[:, :SIDE])
    return mixed[top].transpose(2, 0, 1), (pixels[:, left] * 2).transpose(2, 0, 1), mixed > 99, pixels.max()


def on_a_grid(frame):
    (top, _, down), (left, _, across) = map(neighbours, frame.shape[:2])
    (x, y), (u, v) = np.meshgrid(left, top), np.meshgrid(across, down)
    return frame[y, x] * (u * v)[..., None] + frame[y, np.minimum(x + 1, frame.shape[1] - 1)] * (1 - u)[..., None]


def normalised_first(frame):
    rows, columns = (neighbours(length)[0] for length in frame.shape[:2])
    return (frame.astype(np.float32) / 255 - MEAN)[rows][:, columns]


@pytest.mark.parametrize("shape", [(40, 50, 3), ("h", "w", 3), (2, 40, "w", 3)])
def test_the_values(shape):
    frame = np.random.default_rng(0).integers(0, 256, (2, 40, 50, 3)[-len(shape) :], "uint8")
    for function in [from_corners, columns_first, on_a_grid, normalised_first][: 1 if len(shape) == 4 else None]:
        found = LOADERS["tflite"](function, schemas=[taut.Schema(shape, "uint8")])(frame=frame)
        expected = function(frame) if len(found) > 1 else [function(frame)]
        assert {difference(found[name], x) for name, x in zip(sorted(found), expected, strict=True)} == {None}


def test_the_operators():
    def operators(function, shape=(40, 50, 3)):
        return tflite_operators(taut.export.tflite(function, schemas=[taut.Schema(shape, "uint8")]))

    assert operators(normalised_first) == ["GATHER", "GATHER", "CAST", "DIV", "SUB"]
    assert operators(from_corners).count("TRANSPOSE") == 3 and operators(from_corners)[-1] == "TRANSPOSE"
    assert operators(on_a_grid, ("h", "w", 3)).count("GATHER") == 3


@pytest.mark.parametrize("height", [5, "h"])
def test_numbers_for_channels_and_columns_fill_whole_rows(height):
    ramp = np.arange(16, dtype="float32")[:, None]

    def normalised(x):
        return (x - MEAN) * ramp / x[0, 0]

    options = {"schemas": [taut.Schema((height, 16, 3), "float32")]}
    model = taut.tflite.Model(taut.export.tflite(normalised, **options))
    assert [tuple(x.shape) for x in model if x.has_data and x.dtype == np.float32] == [(16, 3)] * 2
    x = np.random.default_rng(0).random((5, 16, 3), "float32")
    assert difference(LOADERS["tflite"](normalised, **options)(x=x)["output"], normalised(x)) is None
