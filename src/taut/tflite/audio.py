"""WAV files as a model's input."""

import math
import struct
import warnings
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from taut.dtypes import FLOAT32, Array
from taut.errors import FormatError, SchemaError, import_extra
from taut.tflite.tensor import ModelTensor

SUFFIXES = (".wav", ".wave")

_RATES = range(1000, 768_001)  # in Hz: the resampling filter grows with the rates, and the result with their ratio


class Clip(NamedTuple):
    samples: Array  # a row for each instant and a column for each channel, from -1 to 1
    rate: int
    ends_early: bool = False  # as one does that was cut short, or written to a pipe


def read_clip(path: str) -> Clip:
    wavfile = import_extra("scipy.io.wavfile", "tflite")
    with open(path, "rb") as file, warnings.catch_warnings(record=True) as remarks:
        warnings.simplefilter("always", wavfile.WavFileWarning)  # most are about tags
        try:
            rate, stored = wavfile.read(file)
        except (ValueError, TypeError, EOFError, ZeroDivisionError, UnboundLocalError, struct.error) as error:
            raise FormatError(f"error in run: {path} cannot be read as a WAV file: {error}") from error
    if not stored.size or not rate:
        raise FormatError(f"error in run: {path} has no {'samples' if rate else 'sample rate'}")
    samples = stored.reshape(len(stored), -1).astype(FLOAT32)
    if stored.dtype.kind != "f":  # 8-bit samples are unsigned, and 24-bit ones fill the top of an int32
        samples /= 2.0 ** (8 * stored.itemsize - 1)
        samples -= stored.dtype.kind == "u"
    return Clip(samples, rate, any("EOF" in str(remark.message) for remark in remarks))


def resampled(clip: Clip, rate: int) -> Clip:
    if rate == clip.rate:
        return clip
    if rate not in _RATES or clip.rate not in _RATES:
        problem = f"{clip.rate} Hz cannot be resampled to {rate} Hz: rates are from {_RATES[0]} to {_RATES[-1]} Hz"
        raise SchemaError(f"error in run: {problem}")
    ratio = Fraction(rate, clip.rate)
    signal = import_extra("scipy.signal", "tflite")
    return Clip(signal.resample_poly(clip.samples, ratio.numerator, ratio.denominator).astype(FLOAT32), rate)


def windows(clip: Clip, tensor: ModelTensor, channels: int | None = None) -> tuple[Array, Array]:
    """The clip as consecutive values of the input, and how much of each it fills. Silence completes the last one.

    `channels` are interleaved in an input that has no axis for them. A dynamic input takes the whole clip at once.
    """
    shape, time = _waveform(tensor)
    interleaved = 1 if math.prod(filter(None, shape[time + 1 :])) > 1 else channels or 1
    wanted = math.prod(filter(None, shape[time + 1 :])) * interleaved
    length, spare = divmod(shape[time] or len(clip.samples) * interleaved, interleaved)
    if spare or not length:
        raise SchemaError(f"error in run: the input {tensor} cannot hold {wanted} channels")
    samples = _mixed(clip.samples, wanted)
    count = -(-len(samples) // length)
    padded = np.zeros((count * length, wanted), FLOAT32)
    padded[: len(samples)] = samples
    filled = np.minimum(len(samples) - length * np.arange(count), length) / length
    return padded.reshape(count, *(-1 if axis == time else size or 1 for axis, size in enumerate(shape))), filled


def _waveform(tensor: ModelTensor) -> tuple[tuple[int | None, ...], int]:
    """The input's shape, and which of its axes is time."""
    match shape := tensor.shape_signature if tensor.has_rank else (None,):
        case (1, _) | (1 | None, _, 1 | 2) | (1 | None, _, 1, 1):
            return shape, 1
        case (_,) | (_, 1 | 2):
            return shape, 0
        case (None, _):
            return shape, 1
        case (1 | None, 1, _):
            return shape, 2
    raise SchemaError(f"error in run: the input {tensor} does not have the shape of a waveform: give it a tensor file")


def _mixed(samples: Array, channels: int) -> Array:
    if channels == 1:
        return np.asarray(samples.mean(axis=1, keepdims=True))
    if samples.shape[1] not in (1, channels):
        raise SchemaError(f"error in run: the model takes {channels} channels, but the clip has {samples.shape[1]}")
    return samples
