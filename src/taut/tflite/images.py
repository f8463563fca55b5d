"""Photographs as a model's input."""

from typing import Any

import numpy as np

from taut.dtypes import Array
from taut.errors import FormatError, SchemaError, import_extra
from taut.tflite.tensor import ModelTensor

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")

_DECODERS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def read_pixels(path: str, tensor: ModelTensor, signed: bool = False) -> Array:
    """An image, upright, as uint8 in the input's size, channels and layout. `signed` bytes have -128 for black."""
    height, width, channels, channels_first = _layout(tensor)
    pillow = import_extra("PIL.Image", "tflite")
    image = _decoded(pillow, path, _MODES[channels])
    if signed:
        image = image.point(lambda byte: byte ^ 0x80)
    pixels = np.atleast_3d(image.resize((width or image.width, height or image.height), pillow.Resampling.BILINEAR))
    pixels = pixels.transpose(2, 0, 1) if channels_first else pixels
    return pixels[None] if tensor.num_dims == 4 else pixels


def _layout(tensor: ModelTensor) -> tuple[int | None, int | None, int, bool]:
    """The height and the width, unless they are dynamic; the channels; and whether those come first."""
    match tensor.shape_signature:
        case (1 | None, height, width, 1 | 3 | 4 as channels) | (height, width, 1 | 3 | 4 as channels):
            return height, width, channels, False
        case (1 | None, 1 | 3 | 4 as channels, height, width) | (1 | None | 3 as channels, height, width):
            return height, width, channels or 1, True
    raise SchemaError(f"error in run: the input {tensor} does not have the shape of one image")


def _decoded(pillow: Any, path: str, mode: str) -> Any:
    with open(path, "rb") as file:
        try:
            image = import_extra("PIL.ImageOps", "tflite").exif_transpose(pillow.open(file, formats=_DECODERS))
        except (OSError, ValueError, SyntaxError, EOFError, pillow.DecompressionBombError) as error:
            raise FormatError(f"error in run: {path} cannot be read as an image: {error}") from error
    # Pillow would clip deeper pixels to 255, not scale them.
    if image.mode == "F" or (image.mode == "I" and not 0 <= image.getextrema()[0] <= image.getextrema()[1] < 2**16):
        raise FormatError(f"error in run: {path} has 32-bit pixels, which have no set range: save them as .npy")
    if image.mode.startswith("I"):
        image = pillow.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    return image.convert(mode)
