"""The score calibration in a model's metadata, which makes the scores of different classes comparable."""

import numpy as np

from taut.dtypes import FLOAT64, Array
from taut.errors import FormatError
from taut.tflite.model import Model
from taut.tflite.tensor import ModelTensor

_LOGARITHM, _INVERSE_LOGISTIC = 1, 2
_LEAST_SCORE = 1e-16  # keeps a logarithm finite


def calibrated(model: Model, output: ModelTensor, scores: Array, classes: Array) -> Array:
    """The scores of these classes, each through its class's sigmoid if the metadata gives the output any."""
    if (calibration := model.metadata_of(output).calibration) is None:
        return scores
    sigmoids = _sigmoids(model, calibration.file)
    known = (classes >= 0) & (classes < len(sigmoids) - 1)
    scale, slope, offset, least = np.moveaxis(sigmoids[np.where(known, classes, -1)], -1, 0)
    x = scores.astype(FLOAT64)
    if calibration.transformation in (_LOGARITHM, _INVERSE_LOGISTIC):
        x = np.log(np.maximum(x, _LEAST_SCORE))
    if calibration.transformation == _INVERSE_LOGISTIC:
        x -= np.log(np.maximum(1 - scores, _LEAST_SCORE))
    with np.errstate(over="ignore"):
        return np.where(scores >= least, scale / (1 + np.exp(-(slope * x + offset))), calibration.default_score)


def _sigmoids(model: Model, name: str) -> Array:
    """A row of scale, slope, offset and least score for each class, and a last for the others. NaN means none."""
    lines = model.read_lines(name)
    rows = np.full((len(lines) + 1, 4), np.nan)
    for number, line in enumerate(lines):
        try:
            if line:
                numbers = [float(word) for word in line.split(",")]
                rows[number] = np.reshape([*numbers, -np.inf] if len(numbers) == 3 else numbers, 4)
        except ValueError:
            problem = f"line {number + 1} of {name!r:.80} is {line!r:.80}, not 3 or 4 numbers"
            raise FormatError(f"error in {model.source}: {problem}") from None
    return rows
