"""The files that `taut run` is given, as the values of a model's inputs."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from taut.cli.console import printable
from taut.cli.inputs import Input, Reading
from taut.dtypes import FLOAT32, Array
from taut.errors import FormatError, SchemaError
from taut.formats.files import FORMATS
from taut.formats.source import natural_key
from taut.quantization import QuantizationParams
from taut.tflite import Model, ModelTensor, audio, images
from taut.tflite.inputs import input_quantization, real_range

Paths = dict[ModelTensor, str]

_DEFAULT_PIXEL_RANGE = (0.0, 1.0)
_LEAST_OVERLAP = 0.25  # of two ranges that are meant to be one


class Feed(NamedTuple):
    """One input's values for each run. Only a clip has several, and `weights` then says how much of each it fills."""

    values: list[Array]
    weights: Array | None = None


class Notes(set[str]):
    """Says each thing once on stderr, however many files it holds for."""

    def __call__(self, text: str) -> None:
        if text not in self:
            self.add(text)
            click.echo(printable(text), err=True)


def is_image(path: str) -> bool:
    return Path(path).suffix.lower() in images.SUFFIXES


def _is_clip(path: str) -> bool:
    return Path(path).suffix.lower() in audio.SUFFIXES


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and Path(path).suffix.lower() not in FORMATS


def samples_of(paths: Paths, note: Notes) -> dict[str, Paths]:
    """The files for each run, by its name in the folder, which is empty without one. Folders pair files by stem."""
    folders = {tensor: _files_in(path, note) for tensor, path in paths.items() if _is_folder(path)}
    if not folders:
        return {"": paths}
    (leader, names), *others = folders.items()
    samples = {name: paths | {leader: os.path.join(paths[leader], name)} for name in names}
    for tensor, theirs in others:
        by_stem = {os.path.splitext(name)[0]: name for name in theirs}
        if len(by_stem) != len(theirs) or sorted(by_stem) != sorted(os.path.splitext(name)[0] for name in names):
            raise FormatError(f"error in run: the files of {paths[leader]} and {paths[tensor]} do not pair up by name")
        for name in names:
            samples[name][tensor] = os.path.join(paths[tensor], by_stem[os.path.splitext(name)[0]])
    return samples


def _files_in(folder: str, note: Notes) -> list[str]:
    """The images and clips in and below a folder, or if it has none its tensor files. Hidden files do not count."""

    def fail(error: OSError) -> None:
        raise error

    names = []
    for parent, children, files in os.walk(folder, onerror=fail):
        stores = [child for child in children if not _is_folder(os.path.join(parent, child))]
        children[:] = [child for child in children if not child.startswith(".") and child not in stores]
        names += [Path(parent, name).relative_to(folder).as_posix() for name in files + stores if name[0] != "."]
    media = [name for name in names if is_image(name) or _is_clip(name)]
    taken = media or [name for name in names if Path(name).suffix.lower() in FORMATS.keys() - {".tflite"}]
    if not taken:
        raise FormatError(f"error in run: {folder} holds no image, WAV file or tensor file")
    if skipped := sorted(set(names) - set(taken)):
        note(f"{folder}: skipped {len(skipped)} of {len(names)} files that are of other kinds, such as {skipped[0]}")
    return sorted(taken, key=natural_key)


class Feeder(NamedTuple):
    model: Model
    pixel_range: tuple[float, float] | None
    signed_pixels: bool
    sample_rate: int | None
    check_range: bool
    note: Notes

    def runs(self, paths: Mapping[ModelTensor, str]) -> tuple[list[list[Array]], Array | None]:
        """The inputs' values for each run, and the runs' weights if there are several."""
        feeds = [self._feed(path, tensor) for tensor, path in paths.items()]
        weights = [feed.weights for feed in feeds if feed.weights is not None]
        counts = set(map(len, weights)) or {1}
        if len(counts) > 1:
            raise SchemaError(f"error in run: the clips fill different numbers of windows: {sorted(counts)}")
        [count] = counts
        runs = [[feed.values[0 if feed.weights is None else number] for feed in feeds] for number in range(count)]
        return runs, weights[0] if count > 1 else None

    def _feed(self, path: str, tensor: ModelTensor) -> Feed:
        if _is_clip(path):
            return self._clip(path, tensor)
        if is_image(path):
            return Feed([self._scaled(images.read_pixels(path, tensor, self.signed_pixels), tensor)])
        with Input("run", path, Reading(), raw=False) as file:
            file.require(len(file.names) == 1, f"pick one tensor, as {file.path}:TENSOR")
            values = file.array(file.names[0])
        if values.dtype == np.uint8 and (self.pixel_range or (tensor.dtype != np.uint8 and self._stated_ends(tensor))):
            return Feed([self._scaled(values, tensor)])
        if self.pixel_range is not None:
            raise click.UsageError(f"--pixel-range is for images and uint8 tensors, but {path} holds {values.dtype}.")
        self._check_scaled(path, values, tensor)
        return Feed([values])

    def _clip(self, path: str, tensor: ModelTensor) -> Feed:
        clip, stated = audio.read_clip(path), self.model.metadata_of(tensor)
        if clip.ends_early:
            self.note(f"{path} ends before its header says, after {len(clip.samples) / clip.rate:.3g} seconds")
        rate = self.sample_rate or stated.sample_rate
        if rate is None:
            self.note(f"the model names no sample rate, so it gets the clip's {clip.rate} Hz: see --sample-rate")
        values, weights = audio.windows(audio.resampled(clip, rate or clip.rate), tensor, stated.channels)
        if tensor.dtype == np.int16 and tensor.quantization_params is None:
            values = np.rint(values * 2**15).clip(-(2**15), 2**15 - 1).astype(np.int16)
        return Feed(list(values), weights)

    def _stated_ends(self, tensor: ModelTensor) -> tuple[Array, Array] | None:
        """The real values of black and of white by the model's metadata, in a shape that broadcasts over an image."""
        stated = self.model.metadata_of(tensor)
        if not stated.mean or stated.content not in (None, "image"):
            return None
        shape: tuple[int, ...] = (-1,)
        if lengths := {len(stated.mean), len(stated.std)} - {1}:
            layout = images.layout_of(tensor)
            if lengths != {layout.channels}:
                problem = f"has {len(stated.mean)} means and {len(stated.std)} standard deviations for {tensor}"
                raise FormatError(f"error in run: the model's metadata {problem}: give --pixel-range")
            shape = (-1, 1, 1) if layout.channels_first else shape
        mean, std = np.reshape(stated.mean, shape), np.reshape(stated.std, shape)
        return -mean / std, (255 - mean) / std

    def _scaled(self, pixels: Array, tensor: ModelTensor) -> Array:
        params = input_quantization(self.model, tensor)
        if self.pixel_range is None and params is None and tensor.tensor_type.is_integer:
            return pixels
        black, white = self.pixel_range or self._default_ends(tensor, params)
        return np.asarray(black + np.subtract(white, black) / 255 * pixels, FLOAT32)

    def _default_ends(self, tensor: ModelTensor, params: QuantizationParams | None) -> tuple[Array | float, ...]:
        black, white = _DEFAULT_PIXEL_RANGE if params is None else real_range(params)
        reason = ""
        if (ends := self._stated_ends(tensor)) is not None:
            low, high = np.min(ends), np.max(ends)
            overlap = (min(high, white) - max(low, black)) / (max(high, white) - min(low, black))
            # The metadata of some quantized models describes the codes, where it should the real values.
            if params is None or overlap > _LEAST_OVERLAP:
                self.note(f"pixels 0 to 255 are taken as {low:.6g} to {high:.6g}, by the model's mean and deviation")
                return ends
            reason = ", since the model's mean and deviation do not suit its quantization"
        self.note(f"pixels 0 to 255 are taken as {black:.6g} to {white:.6g}{reason}; --pixel-range changes that")
        return black, white

    def _check_scaled(self, path: str, values: Array, tensor: ModelTensor) -> None:
        """Some float models do take 0 to 255, so without metadata that cannot be an error."""
        if values.dtype.kind != "f" or values.ndim < 2 or not values.size or input_quantization(self.model, tensor):
            return
        if not (self.check_range and values.min() >= 0 and 100 < values.max() <= 255):
            return
        problem = f"{path} spans {values.min():.6g} to {values.max():.6g}, like unscaled pixels"
        if (ends := self._stated_ends(tensor)) is None:
            self.note(f"{problem}; most float models take 0 to 1 or -1 to 1")
        elif values.max() > 2 * np.max(np.abs(ends)):
            wanted = f"the model takes {np.min(ends):.6g} to {np.max(ends):.6g}"
            raise SchemaError(f"error in run: {problem}, but {wanted}: scale them, or save them as uint8")
