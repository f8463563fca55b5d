"""Photographs as a model's input."""

from typing import Any, NamedTuple

import numpy as np

from taut.dtypes import Array
from taut.errors import FormatError, SchemaError, import_extra
from taut.tflite.tensor import ModelTensor

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")

_DECODERS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_ORIENTATION = 0x0112  # the Exif tag
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


class Layout(NamedTuple):
    """The height and the width are None where they are dynamic."""

    height: int | None
    width: int | None
    channels: int
    channels_first: bool


def read_pixels(path: str, tensor: ModelTensor, signed: bool = False) -> Array:
    """An image, upright, as uint8 in the input's size, channels and layout. `signed` bytes have -128 for black."""
    height, width, channels, channels_first = layout_of(tensor)
    image = read_image(path, _MODES[channels], signed)
    bilinear = import_extra("PIL.Image", "tflite").Resampling.BILINEAR
    pixels = np.atleast_3d(image.resize((width or image.width, height or image.height), bilinear))
    pixels = pixels.transpose(2, 0, 1) if channels_first else pixels
    return pixels[None] if tensor.num_dims == 4 else pixels


def layout_of(tensor: ModelTensor) -> Layout:
    match tensor.shape_signature:
        case (1 | None, height, width, 1 | 3 | 4 as channels) | (height, width, 1 | 3 | 4 as channels):
            return Layout(height, width, channels, False)
        case (1 | None, 1 | 3 | 4 as channels, height, width) | (1 | None | 3 as channels, height, width):
            return Layout(height, width, channels or 1, True)
    raise SchemaError(f"error in run: the input {tensor} does not have the shape of one image")


def read_image(path: str, mode: str, signed: bool = False) -> Any:
    """A Pillow image, upright, with 8 bits a channel."""
    pillow = import_extra("PIL.Image", "tflite")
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
    image = image.convert(mode)
    return image.point(lambda byte: byte ^ 0x80) if signed else image


def upright_size(path: str) -> tuple[int, int]:
    """The width and the height that `read_image` gives, without decoding the pixels."""
    with import_extra("PIL.Image", "tflite").open(path, formats=_DECODERS) as image:
        width, height = image.size
        # Pillow gives a TIFF's size upright already.
        is_sideways = image.format != "TIFF" and image.getexif().get(_ORIENTATION) in (5, 6, 7, 8)
    return (height, width) if is_sideways else (width, height)
