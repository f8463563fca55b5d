"""Which of a model's outputs are boxes, class ids and scores, since a number does not say what it stands for."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from taut.dtypes import FLOAT64, Array, is_float, is_integer
from taut.tflite.metadata import BoxFormat
from taut.tflite.model import Model
from taut.tflite.operators import DEQUANTIZE, QUANTIZE
from taut.tflite.tensor import ModelTensor

BOX_FORMATS = {
    "yxyx": BoxFormat("corners", (1, 0, 3, 2)),
    "xyxy": BoxFormat("corners"),
    "xywh": BoxFormat("upper left"),
    "cxcywh": BoxFormat("center"),
}

_POSTPROCESS = "TFLite_Detection_PostProcess"
_CLASS_WORDS, _SCORE_WORDS = re.compile("class|categor|label|ids?$|ind(ex|ic)"), re.compile("scor|conf|prob")
_BOX_WORDS = re.compile("box|location")
_BACKGROUNDS = ("???", "background", "__background__")
_NUMBERED = re.compile(r"([0-9]{1,9})[\s:]+(\S.*)")
_LARGEST_FRACTION = 2  # a box may reach past the picture, but a larger coordinate is in pixels

Outputs = Mapping[ModelTensor, Array]


class Roles(NamedTuple):
    """Outputs that together list what was found: a detector's, or a classifier's that picks its own best classes."""

    boxes: ModelTensor | None
    classes: ModelTensor | None
    scores: ModelTensor
    count: ModelTensor | None  # type: ignore[assignment]
    is_postprocessed: bool = False


def roles_of(model: Model, outputs: Outputs, names: Mapping[ModelTensor, str]) -> Roles | None:
    """`outputs` has real values. The graph is believed first, then the names, and then the values."""
    if (roles := _postprocessed(model, outputs)) is not None:
        return roles
    numeric = {t: values for t, values in outputs.items() if is_float(values.dtype) or is_integer(values.dtype)}
    words = {tensor: f"{model.metadata_of(tensor).name} {names[tensor]}".lower() for tensor in numeric}
    for boxes in [*(tensor for tensor, values in numeric.items() if _may_be_boxes(values, words[tensor])), None]:
        for scores in _score_candidates(numeric, words):
            shape = numeric[scores].shape
            if boxes is not None and numeric[boxes].shape[:-1] != shape:
                continue
            others = {tensor: values for tensor, values in numeric.items() if tensor not in (boxes, scores)}
            ids = [tensor for tensor, values in others.items() if values.shape == shape and _are_ids(values)]
            ids.sort(key=lambda tensor: not _CLASS_WORDS.search(words[tensor]))
            counts = [t for t, values in others.items() if t not in ids[:1] and _is_count(values, shape[-1])]
            if boxes is None and ids and _is_top_list(numeric[ids[0]], numeric[scores]):
                return Roles(None, ids[0], scores, None)
            if boxes is not None and (ids or _SCORE_WORDS.search(words[scores])):
                return Roles(boxes, next(iter(ids), None), scores, next(iter(counts), None))
    return None


def _postprocessed(model: Model, outputs: Outputs) -> Roles | None:
    """The four results of TFLite's own detection operator, wherever they are among the outputs."""
    if not outputs:
        return None
    found: list[ModelTensor] = []
    for operator in model.subgraphs[next(iter(outputs)).subgraph].operators:
        if operator.name == _POSTPROCESS:
            found = list(operator.outputs)
        elif operator.code in (QUANTIZE, DEQUANTIZE) and operator.outputs:
            found = [operator.outputs[0] if t in operator.inputs and t not in outputs else t for t in found]
    if len(found) != 4 or not all(tensor in outputs for tensor in found):
        return None
    boxes, classes, scores, count = found
    return Roles(boxes, classes, scores, count, is_postprocessed=True)


def _is_one_list(shape: tuple[int, ...]) -> bool:
    return len(shape) == 1 or (len(shape) == 2 and shape[0] == 1)


def _may_be_boxes(values: Array, words: str) -> bool:
    if values.shape == (1, 4):  # which may as well be the scores of four classes
        return bool(_BOX_WORDS.search(words))
    return values.shape[-1:] == (4,) and _is_one_list(values.shape[:-1])


def _score_candidates(outputs: Outputs, words: Mapping[ModelTensor, str]) -> list[ModelTensor]:
    """The likeliest first. Scores are whole numbers only where nothing was found."""
    lists = [tensor for tensor, values in outputs.items() if is_float(values.dtype) and _is_one_list(values.shape)]

    def doubts(tensor: ModelTensor) -> tuple[bool, ...]:
        is_named, values = bool(_SCORE_WORDS.search(words[tensor])), outputs[tensor]
        return not is_named, bool(_CLASS_WORDS.search(words[tensor])), _are_ids(values), values.max(initial=0) > 1

    return sorted(lists, key=doubts)


def _are_ids(values: Array) -> bool:
    """Whole numbers, where -1 pads a list."""
    return bool(np.all((values >= -1) & (values < 2**31) & (values == np.floor(values))))


def _is_count(values: Array, most: int) -> bool:
    return values.size == 1 and _are_ids(values) and 0 <= values.item() <= most


def _is_top_list(ids: Array, scores: Array) -> bool:
    return is_integer(ids.dtype) and len(np.unique(ids)) == ids.size and bool(np.all(np.diff(scores) <= 0))


def stated_format(model: Model, roles: Roles) -> BoxFormat | None:
    """The format of the boxes, if the model says it."""
    if roles.is_postprocessed:
        return BOX_FORMATS["yxyx"]
    return None if roles.boxes is None else model.metadata_of(roles.boxes).box_format


def assumed_format(name: str, boxes: Array) -> BoxFormat:
    return BOX_FORMATS[name]._replace(in_pixels=bool(np.any(boxes > _LARGEST_FRACTION)))


def corners(boxes: Array, format: BoxFormat) -> Array:
    """A row of left, top, right and bottom for each box, in the format's own unit."""
    first, second = np.split(boxes.reshape(-1, 4)[:, format.order].astype(FLOAT64), 2, axis=1)
    if format.kind == "center":
        first = first - second / 2
    return np.hstack([first, second if format.kind == "corners" else first + second])


def labels_by_id(labels: Iterable[str], roles: Roles) -> dict[int, str]:
    """A label file may number its lines, and may begin with the background, which TFLite's operator does not count."""
    lines = list(labels)
    numbered = [(int(found[1]), found[2]) for line in lines if (found := _NUMBERED.fullmatch(line))]
    if numbered and len(numbered) == len(dict(numbered)) == len(lines) and numbered[0][0] == 0:
        by_id = dict(numbered)
    else:
        by_id = dict(enumerate(lines))
    if roles.is_postprocessed and by_id.get(0, "").lower() in _BACKGROUNDS:
        return {number - 1: label for number, label in by_id.items() if number}
    return by_id
