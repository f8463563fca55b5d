"""TFLite's model metadata: a second flatbuffer, which says how to prepare the inputs and read the outputs."""

from typing import Any, Literal, NamedTuple

import numpy as np

from taut.dtypes import FLOAT32
from taut.tflite import fields
from taut.tflite.flatbuffer import UINT8, UINT32, FlatBuffer, Table

METADATA_ENTRY = "TFLITE_METADATA"

_IDENTIFIER = b"M001"
_CONTENTS = {1: "feature", 2: "image", 3: "boxes", 4: "audio"}
_NORMALIZATION, _CALIBRATION, _THRESHOLDING = 1, 2, 3
_AXIS_LABELS, _VALUE_LABELS, _CALIBRATION_FILE = 2, 3, 4
_MOST_CHANNELS = 1 << 12
_MOST_LISTED = 1 << 9  # tensors may share their lists, so a small file could list billions


class BoxFormat(NamedTuple):
    """How four numbers make a box. `order` has the positions of x, y, and then right and bottom or width and height."""

    kind: Literal["corners", "upper left", "center"]
    order: tuple[int, ...] = (0, 1, 2, 3)
    in_pixels: bool = False  # of the model's input, where the others are fractions of it


class Calibration(NamedTuple):
    """`file` has a sigmoid for each class, which applies to its transformed score."""

    file: str
    transformation: int  # none, the logarithm, or the inverse of the logistic function
    default_score: float


class TensorMetadata(NamedTuple):
    """The model takes `(value - mean) / std`. Each of those has one entry, or one for each channel."""

    name: str = ""
    description: str = ""
    content: str | None = None  # "feature", "image", "boxes" or "audio"
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    sample_rate: int | None = None
    channels: int | None = None
    box_format: BoxFormat | None = None
    label_file: str | None = None
    min_score: float | None = None
    calibration: Calibration | None = None


class Metadata(NamedTuple):
    name: str
    description: str
    version: str
    author: str
    license: str
    inputs: tuple[TensorMetadata, ...]
    outputs: tuple[TensorMetadata, ...]


def read_metadata(data: bytes, source: str) -> Metadata:
    file = FlatBuffer(data, source)
    if data[4:8] != _IDENTIFIER:
        raise file.error("the metadata", f"has the identifier {data[4:8]!r}, where {_IDENTIFIER!r} is known")
    root, field = file.root("the metadata"), fields.ModelMetadata
    texts = map(root.string, (field.NAME, field.DESCRIPTION, field.VERSION, field.AUTHOR, field.LICENSE))
    main = _listed(root, field.SUBGRAPHS)[:1]
    sides = (
        tuple(_tensor(table) for subgraph in main for table in _listed(subgraph, side))
        for side in (fields.SubgraphMetadata.INPUTS, fields.SubgraphMetadata.OUTPUTS)
    )
    return Metadata._make([*texts, *sides])


def _listed(table: Table, field: int) -> list[Table]:
    if (count := table.extent(field, 4)[1]) > _MOST_LISTED:
        raise table.error(f"has a list of {count} entries, and the limit is {_MOST_LISTED}")
    return table.tables(field, "the metadata's entry")


def _member(union: Table | None) -> tuple[int, Table | None]:
    return (0, None) if union is None else (union.scalar(fields.Union.TYPE, UINT8), union.table(fields.Union.VALUE))


def _tensor(table: Table) -> TensorMetadata:
    field = fields.TensorMetadata
    # Of several files of one type, the first is the default and the others are translations.
    files = {file.scalar(fields.AssociatedFile.TYPE, UINT8): file for file in reversed(_listed(table, field.FILES))}
    names = {kind: file.string(fields.AssociatedFile.NAME) for kind, file in files.items()}
    found = _content(*_member(table.table(field.CONTENT)))
    units = dict(map(_member, _listed(table, field.PROCESS_UNITS)))
    if (options := units.get(_NORMALIZATION)) is not None:
        found |= _normalization(options)
    if (options := units.get(_THRESHOLDING)) is not None:
        found["min_score"] = options.number(fields.ScoreThresholding.THRESHOLD)
    if (options := units.get(_CALIBRATION)) is not None and _CALIBRATION_FILE in names:
        transformation = options.scalar(fields.ScoreCalibration.TRANSFORMATION, UINT8)
        default = options.number(fields.ScoreCalibration.DEFAULT_SCORE)
        found["calibration"] = Calibration(names[_CALIBRATION_FILE], transformation, default)
    label_file = names.get(_AXIS_LABELS, names.get(_VALUE_LABELS))
    return TensorMetadata(table.string(field.NAME), table.string(field.DESCRIPTION), label_file=label_file, **found)


def _content(kind: int, properties: Table | None) -> dict[str, Any]:
    found: dict[str, Any] = {"content": _CONTENTS.get(kind)}
    if properties is not None and found["content"] == "audio":
        found["sample_rate"] = properties.scalar(fields.Audio.SAMPLE_RATE, UINT32) or None
        found["channels"] = properties.scalar(fields.Audio.CHANNELS, UINT32) or None
    if properties is not None and found["content"] == "boxes":
        found["box_format"] = _box_format(properties)
    return found


def _box_format(table: Table) -> BoxFormat | None:
    order = table.integers(fields.BoundingBox.INDEX) or (0, 1, 2, 3)
    if sorted(order) != [0, 1, 2, 3]:
        raise table.error(f"orders a box's four numbers as {order[:8]}")
    in_pixels = table.scalar(fields.BoundingBox.COORDINATE_TYPE, UINT8) == 1
    formats = {1: BoxFormat("corners"), 2: BoxFormat("upper left"), 3: BoxFormat("center")}
    found = formats.get(table.scalar(fields.BoundingBox.TYPE, UINT8))
    return None if found is None else found._replace(order=order, in_pixels=in_pixels)


def _normalization(table: Table) -> dict[str, Any]:
    mean, std = (table.array(field, FLOAT32) for field in (fields.Normalization.MEAN, fields.Normalization.STD))
    if not (mean.size or std.size):
        return {}
    if max(mean.size, std.size) > _MOST_CHANNELS or not (np.isfinite([*mean, *std]).all() and std.all()):
        raise table.error(f"has the unusable mean {mean[:4].tolist()} and standard deviation {std[:4].tolist()}")
    return {"mean": tuple(mean.tolist()) or (0.0,), "std": tuple(std.tolist()) or (1.0,)}
