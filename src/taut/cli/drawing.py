"""A model's answer, drawn on the picture that it was given."""

import colorsys
import os
from typing import Any

import numpy as np

from taut.cli.answers import SIDES, Answer, Mask, Row
from taut.cli.console import printable
from taut.errors import FormatError, import_extra
from taut.formats.atomic import replacing

FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP", ".bmp": "BMP", ".pdf": "PDF"}

_OPACITY = 140  # of a mask, out of 255
_GOLDEN_RATIO = 0.618034  # steps of it around the hues keep any few classes apart
_MOST_CAPTIONS = 10
_LEAST_SIDE_FOR_TEXT = 96

Color = tuple[int, ...]


def format_of(path: str) -> str:
    if (extension := os.path.splitext(path)[1].lower()) not in FORMATS:
        raise FormatError(f"error in run: {path}: a plot's name must end in {', '.join(FORMATS)}")
    return FORMATS[extension]


def draw(path: str, image: Any, answer: Answer) -> None:
    """Save an RGB image with the boxes, or else the largest mask, or else the best classes."""
    boxes = [row for row in answer.found or [] if SIDES[0] in row]
    if answer.masks and not boxes:
        mask = max(answer.masks.values(), key=lambda mask: mask.classes.size)
        _tint(image, mask)
        captions = [(row, f"{row['share']:.0%}") for row in mask.shares if row["class"]]
    elif answer.found is not None or answer.rankings:
        rows = [] if boxes else next(iter(answer.rankings.values())) if answer.found is None else answer.found
        captions = [(row, f"{row['score']:.2f}") for row in rows]
    else:
        raise FormatError("error in run: --plot draws boxes, a mask or classes, and the outputs are none of these")
    pen = _Pen(image)
    for row in reversed(boxes):  # the best is on top
        pen.box(row)
    for line, (row, figure) in enumerate(captions[:_MOST_CAPTIONS]):
        pen.caption(0, line * pen.line_height, row, figure)
    with replacing(path) as file:
        image.save(file, format_of(path))


def _color(class_id: int) -> Color:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(class_id * _GOLDEN_RATIO % 1, 0.75, 1))


def _tint(image: Any, mask: Mask) -> None:
    """Class 0 is the background, which stays as it is."""
    pillow = import_extra("PIL.Image", "tflite")
    ids, positions = np.unique(mask.classes, return_inverse=True)
    palette = np.array([(*_color(class_id), _OPACITY if class_id else 0) for class_id in ids.tolist()], np.uint8)
    layer = pillow.fromarray(palette[positions]).resize(image.size, pillow.Resampling.NEAREST)
    image.paste(layer, mask=layer)


class _Pen:
    """Lines and text in proportion to the picture."""

    def __init__(self, image: Any) -> None:
        self._canvas, self._size = import_extra("PIL.ImageDraw", "tflite").Draw(image), image.size
        text_size = max(10, min(image.size) // 36)
        self._font = import_extra("PIL.ImageFont", "tflite").load_default(text_size)
        self._thickness, self.line_height = max(1, min(image.size) // 200), text_size * 4 // 3

    def box(self, row: Row) -> None:
        points = np.nan_to_num([row[side] for side in SIDES]).reshape(2, 2).clip(0, np.subtract(self._size, 1))
        (left, top), (right, bottom) = np.sort(np.rint(points), axis=0).tolist()
        self._canvas.rectangle((left, top, right, bottom), outline=_color(row["class"]), width=self._thickness)
        self.caption(left, max(top - self.line_height, 0), row, f"{row['score']:.2f}")

    def caption(self, left: float, top: float, row: Row, figure: str) -> None:
        if min(self._size) < _LEAST_SIDE_FOR_TEXT:  # it would hide the picture
            return
        text = f" {printable(row['label'] or str(row['class']))[:60]} {figure} "
        width = self._font.getlength(text)
        left = max(min(left, self._size[0] - width), 0)
        self._canvas.rectangle((left, top, left + width, top + self.line_height - 1), fill=_color(row["class"]))
        self._canvas.text((left, top), text, fill="black", font=self._font)
