"""What a model's outputs mean, as `taut run` lists it: the best classes, a detector's boxes, or a mask's classes."""

from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

import click
import numpy as np

from taut.cli.console import print_table, printable
from taut.cli.feeding import Notes
from taut.dtypes import FLOAT64, INT64, Array, is_float, is_integer
from taut.graph.sizes import describe_shape
from taut.tflite import Model, ModelTensor, detections
from taut.tflite.calibration import calibrated

Row = dict[str, Any]

DEFAULT_TOP, DEFAULT_MIN_SCORE = 5, 0.25
SIDES = ("left", "top", "right", "bottom")

_MOST_SHOWN = 12
_MOST_RANKED_ROWS = 64


class Picture(NamedTuple):
    """The image that the model was given: its width and height in the file and as the input, and its layout there."""

    size: tuple[int, int]
    input_size: tuple[int, int]
    channels_first: bool


class Result(NamedTuple):
    """One output. `values` are what was asked for, which may be codes, and `real` what they stand for."""

    tensor: ModelTensor
    values: Array
    real: Array


class Mask(NamedTuple):
    classes: Array  # of each pixel
    shares: list[Row]
    is_certain: bool  # floats without labels may as well be depths, features or colors, and are only drawn


class Answer(NamedTuple):
    results: Mapping[str, Result]
    rankings: dict[str, list[Row]]
    masks: dict[str, Mask]
    found: list[Row] | None  # what several outputs list together
    read_together: list[str]


class Reader(NamedTuple):
    """The options that say how outputs are read. Those that are None were not given."""

    model: Model
    labels: tuple[str, ...] | None
    top: int | None
    min_score: float | None
    box_format: str | None
    note: Notes

    def answer(self, results: Mapping[str, Result], picture: Picture | None, weights: Array | None) -> Answer:
        """With `weights`, each output has a first axis for the windows of a clip, and their mean is ranked."""
        real = {result.tensor: result.real for result in results.values()}
        names = {result.tensor: name for name, result in results.items()}
        roles = None if weights is not None else detections.roles_of(self.model, real, names)
        found = None if roles is None else self._found(roles, real, picture)
        together = [name for tensor, name in names.items() if roles is not None and tensor in roles]
        others = {name: result for name, result in results.items() if name not in together}
        masks = {name: mask for name, result in others.items() if (mask := self._mask(result, picture)) is not None}
        lists = {name: r for name, r in others.items() if name not in masks and not _is_per_anchor(r.real, real)}
        rankings = {name: ranking for name, result in lists.items() if (ranking := self._ranking(result, weights))}
        rows = chain(*rankings.values(), *(mask.shares for mask in masks.values()))
        labels = self.model.labels if self.labels is None else self.labels
        if labels and found is None and all(row["label"] is None for row in rows):
            self.note(f"no output has one value for each of the {len(labels)} labels, so they are not shown")
        return Answer(results, rankings, masks, found, together)

    def _labels(self, tensor: ModelTensor) -> tuple[str, ...]:
        return self.model.labels_of(tensor) if self.labels is None else self.labels

    def _ranking(self, result: Result, weights: Array | None) -> list[Row] | None:
        """The best classes, if this output is one list of scores, or those of each row if it is a batch of lists."""
        values, labels = result.values, self._labels(result.tensor)
        # Plain integers are more often ids or counts than scores.
        is_scores = is_float(result.real.dtype) or (is_integer(values.dtype) and values.shape[-1:] == (len(labels),))
        if not is_scores or not values.ndim:
            return None
        if is_float(values.dtype):
            values = calibrated(self.model, result.tensor, values, np.arange(values.shape[-1]))
        if weights is not None:
            values = np.average(values.astype(FLOAT64), axis=0, weights=weights)
        if values.size < 2:
            return None
        if values.size in values.shape:
            return self._best(values.ravel(), labels)
        if values.ndim == 2 and len(values) <= _MOST_RANKED_ROWS:
            return [{"row": row, **best} for row, scores in enumerate(values) for best in self._best(scores, labels)]
        return None

    def _best(self, scores: Array, labels: tuple[str, ...]) -> list[Row]:
        best = np.argsort(-scores.astype(FLOAT64), kind="stable")[: self.top or DEFAULT_TOP].tolist()
        named = len(labels) == len(scores)
        return [{"class": n, "score": scores[n].item(), "label": labels[n] if named else None} for n in best]

    def _found(self, roles: detections.Roles, real: Mapping[ModelTensor, Array], picture: Picture | None) -> list[Row]:
        # The entries after the count are left over from other runs, or were never written.
        count = None if roles.count is None else max(int(real[roles.count].flat[0]), 0)
        scores = real[roles.scores].ravel()[:count]
        ids = np.zeros(len(scores)) if roles.classes is None else real[roles.classes].ravel()[:count]
        classes = np.rint(ids).astype(INT64)
        scores = calibrated(self.model, roles.scores, scores, classes)
        labels = detections.labels_by_id(self._labels(roles.classes or roles.scores), roles)
        order = np.argsort(-scores, kind="stable")
        order = order[classes[order] >= 0]
        boxes = None if roles.boxes is None else self._corners(roles, real[roles.boxes], picture)
        if boxes is not None:
            order = self._above_threshold(order, scores, roles.scores)
        return [
            {"class": int(classes[n]), "score": scores[n].item(), "label": labels.get(int(classes[n]))}
            | ({} if boxes is None else dict(zip(SIDES, boxes[n].tolist(), strict=True)))
            for n in order[: self.top]
        ]

    def _above_threshold(self, order: Array, scores: Array, tensor: ModelTensor) -> Array:
        stated = self.min_score if self.min_score is not None else self.model.metadata_of(tensor).min_score
        threshold = DEFAULT_MIN_SCORE if stated is None else stated
        kept = scores[order] >= threshold
        if self.min_score is None and np.any(scores[order][~kept] > 0):
            self.note(f"boxes that score under {threshold:.6g} are left out; --min-score changes that")
        return np.asarray(order[kept])

    def _corners(self, roles: detections.Roles, boxes: Array, picture: Picture | None) -> Array:
        """The corners are in the pixels of the picture, or without one in the model's own unit."""
        format = None if self.box_format else detections.stated_format(self.model, roles)
        if format is None:
            format = detections.assumed_format(self.box_format or "yxyx", boxes)
            if self.box_format is None:
                self.note("the model does not describe its boxes, so they are read as yxyx; --box-format changes that")
        corners = detections.corners(boxes, format)
        if picture is None:
            return corners
        scales = np.divide(picture.size, picture.input_size if format.in_pixels else 1)
        return np.asarray(corners * np.tile(scales, 2)).round(1)

    def _mask(self, result: Result, picture: Picture | None) -> Mask | None:
        """Each pixel's class, if this output of a model of pictures is a map of classes, or of their scores."""
        values, labels = result.real, self._labels(result.tensor)
        if picture is None or not (is_float(values.dtype) or is_integer(values.dtype) or values.dtype == bool):
            return None
        if values.ndim > 2 and len(values) == 1:
            values = values[0]
        elif picture.input_size[::-1] not in (values.shape[:2], values.shape[-2:]):
            return None  # without a batch axis, only the input's own size tells a map from a list
        if values.ndim not in (2, 3):
            return None
        planes = np.moveaxis(values, 0, -1) if values.ndim == 3 and picture.channels_first else np.atleast_3d(values)
        height, width, depth = planes.shape
        # A map has about the input's proportions, unlike a list of boxes or of tokens.
        across, down = width * picture.input_size[1], height * picture.input_size[0]
        if min(height, width) < 2 or not depth or not 2 / 3 < across / down < 3 / 2:
            return None
        if depth > 1:
            classes = planes.argmax(axis=-1)
        elif is_float(planes.dtype) and not np.all((planes >= 0) & (planes == np.floor(planes)) & (planes < 2**31)):
            is_probability = planes.min() >= 0 and planes.max() <= 1
            classes = (planes[..., 0] > (0.5 if is_probability else 0)).astype(INT64)
        else:
            classes = planes[..., 0].astype(INT64)
        named = dict(enumerate(labels)) if depth in (1, len(labels)) else {}
        if len(labels) == depth == 1:
            named = {1: labels[0]}
        ids, counts = np.unique(classes, return_counts=True)
        shares = [
            {"class": int(ids[n]), "share": float(counts[n] / classes.size), "label": named.get(int(ids[n]))}
            for n in np.argsort(-counts, kind="stable")
        ]
        return Mask(classes, shares, bool(named) or not is_float(values.dtype))


def _is_per_anchor(values: Array, outputs: Mapping[ModelTensor, Array]) -> bool:
    """Whether these are the scores of a detector's undecoded boxes, which are no classes."""
    return values.shape[2:] == (1,) and any(
        other.ndim == 3 and other.shape[:2] == values.shape[:2] and other.shape[2] >= 4 for other in outputs.values()
    )


def print_answer(answer: Answer, top: int | None) -> None:
    for name, result in answer.results.items():
        click.echo(f"{printable(name)}: {describe_shape(result.values.shape)} {result.values.dtype}")
        if name in answer.rankings:
            _print_rows(answer.rankings[name])
        elif name not in answer.read_together:
            click.echo(np.array2string(result.values.ravel(), threshold=_MOST_SHOWN, max_line_width=120))
            if (mask := answer.masks.get(name)) and mask.is_certain:
                _print_rows(mask.shares[:top])
    if answer.found:
        _print_rows(answer.found)
    elif answer.found is not None:
        click.echo("nothing was found")


def _print_rows(rows: list[Row]) -> None:
    titles = [title for title in rows[0] if any(row[title] is not None for row in rows)]
    print_table(titles, [[row[title] for title in titles] for row in rows], {"label"})


def as_json(answer: Answer) -> dict[str, Any]:
    outputs = [_described(name, result.values, answer) for name, result in answer.results.items()]
    return {"outputs": outputs} if answer.found is None else {"outputs": outputs, "detections": answer.found}


def _described(name: str, values: Array, answer: Answer) -> dict[str, Any]:
    plain = values.tolist() if values.dtype.kind not in "cO" else np.vectorize(_text, [object])(values).tolist()
    shares = {"mask": mask.shares} if (mask := answer.masks.get(name)) and mask.is_certain else {}
    heading = {"name": name, "shape": values.shape, "dtype": str(values.dtype)}
    return {**heading, "top": answer.rankings.get(name), **shares, "values": plain}


def _text(value: Any) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
