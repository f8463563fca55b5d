"""`taut run`."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_args

import click
import numpy as np

from taut.cli import answers, drawing
from taut.cli.answers import Answer, Picture, Reader, Result
from taut.cli.console import print_json, printable
from taut.cli.feeding import Feeder, Notes, Paths, is_image, samples_of
from taut.cli.inputs import json_option, path_and_tensor, raw_option
from taut.dtypes import Array
from taut.errors import FormatError, SchemaError, TautError
from taut.formats import Tensors
from taut.formats.files import extension_of
from taut.outofcore.saving import Output, save
from taut.quantization import dequantize
from taut.tensors import adopt
from taut.tflite import Interpreter, Model, ModelTensor, Signature, images
from taut.tflite.archive import parse_lines
from taut.tflite.detections import BOX_FORMATS
from taut.tflite.session import Kernels


@click.command()
@click.argument("model")
@click.argument("files", nargs=-1, metavar="[[INPUT=]FILE[:TENSOR]]...")
@click.option("-o", "--output", metavar="FILE", help="Save the outputs here.")
@click.option("--plot", metavar="PICTURE", help="Draw the boxes or the mask on the image. For a folder, name a folder.")
@click.option("--dump", metavar="FILE", help="Save the inputs and every layer's output here, for `taut diff`.")
@click.option("--top", type=click.IntRange(1), help="How many to list.  [default: 5 classes, or every box]")
@click.option("--labels", metavar="FILE", help="Class names, one a line.  [default: those appended to the model]")
@click.option("--min-score", type=float, help="The least score of a box.  [default: the model's own, else 0.25]")
@click.option("--box-format", type=click.Choice(list(BOX_FORMATS)), help="[default: the model's own, else yxyx]")
@click.option("--signature", metavar="KEY", help="Call this signature, instead of the first subgraph.")
@click.option("--kernels", type=click.Choice(get_args(Kernels)), default="default", help="LiteRT's kernels to use.")
@click.option(
    "--pixel-range", type=(float, float), metavar="BLACK WHITE",
    help="The real values of pixels 0 and 255.  [default: the model's own, else a quantized input's range, else 0 1]",
)  # fmt: skip
@click.option("--signed-pixels", is_flag=True, help="An image's bytes are int8, as in TFLite Micro's samples.")
@click.option("--sample-rate", type=click.IntRange(1), metavar="HZ", help="[default: the model's own, else the clip's]")
@click.option("--check-range/--no-check-range", default=True, help="Refuse values that do not suit an input's range.")
@raw_option
@json_option
def run(
    model: str, files: tuple[str, ...], output: str | None, plot: str | None, dump: str | None, top: int | None,
    labels: str | None, min_score: float | None, box_format: str | None, signature: str | None, kernels: Kernels,
    pixel_range: tuple[float, float] | None, signed_pixels: bool, sample_rate: int | None, check_range: bool,
    raw: bool, as_json: bool,
) -> None:  # fmt: skip
    """Run a TFLite MODEL on an image, a WAV file or a tensor file for each input, or on each file in a folder.

    \b
        taut run detector.tflite photo.jpg --plot boxes.png
        taut run model.tflite photos/ -o outputs.safetensors
    """
    if extension_of(model) == ".onnx":
        raise FormatError(f"error in run: it runs TFLite models only, and {model} is for ONNX Runtime")
    interpreter, note = Interpreter(model, kernels=kernels), Notes()
    paths = _paths(interpreter, interpreter.ports(signature), files)
    samples = samples_of(paths, note)
    runner = _Runner(
        interpreter, signature, raw, dump is not None,
        Feeder(interpreter.model, pixel_range, signed_pixels, sample_rate, check_range, note),
        Reader(
            interpreter.model, None if labels is None else _labels(labels), top, min_score,
            box_format, note,
        ),
    )  # fmt: skip
    plots = _plots(plot, samples)
    read = [model, labels, *(path for one in samples.values() for path in one.values())]
    _refuse_overwriting([output, dump, *plots.values()], read)
    saved = _Saved(output, len(runner.ports.outputs) * len(samples))
    dumped = _Saved(dump, len(runner.interpreter.activations(runner.ports)) if dump else 0)
    reports, failures = [], 0
    for name, one in samples.items():
        try:
            answer, layers = runner.run(one)
            if plots:
                runner.draw(plots[name], one, answer)
        except (TautError, OSError) as error:
            if not name:
                raise
            failures += 1  # one bad file must not cost the work on the others
            note(f"taut: {name}: {error}")
            reports.append({"file": name, "error": str(error)})
            continue
        saved.add(name, answer.results, raw, outputs=answer.results)
        dumped.add(name, layers, raw, **runner.port_names(layers))
        if as_json:
            reports.append({"file": name, **answers.as_json(answer)} if name else answers.as_json(answer))
            continue
        if name:
            click.echo(f"== {printable(name)}")
        answers.print_answer(answer, top)
    saved.save()
    dumped.save()
    if as_json:
        print_json(reports[0] if "" in samples else {"files": reports})
    if failures:
        raise FormatError(f"error in run: {failures} of {len(samples)} files could not be run")


def _labels(path: str) -> tuple[str, ...]:
    if not (labels := parse_lines(Path(path).read_bytes())):
        raise FormatError(f"error in run: {path} has no labels")
    return labels


def _paths(interpreter: Interpreter, ports: Signature, files: tuple[str, ...]) -> Paths:
    """Each input's file, in the inputs' order."""
    named = [file for file in files if "=" in file and not Path(file).exists()]
    pairs = (file.split("=", 1) for file in named)
    paths = interpreter.match(ports, [file for file in files if file not in named], dict(pairs))
    return {tensor: paths[tensor] for tensor in ports.inputs.values()}


def _plots(plot: str | None, samples: Mapping[str, Paths]) -> dict[str, str]:
    """Where each run's picture goes."""
    if plot is None:
        return {}
    if not all(any(map(is_image, one.values())) for one in samples.values()):
        raise click.UsageError("--plot draws on an image, so an input must be one.")
    if "" in samples:
        drawing.format_of(plot)
        return {"": plot}
    if Path(plot).suffix.lower() in drawing.FORMATS:
        raise click.UsageError("With a folder of images, --plot names a folder for their pictures.")
    return {name: os.path.join(plot, f"{name}.png") for name in samples}


def _refuse_overwriting(written: list[str | None], read: list[str | None]) -> None:
    taken = {os.path.realpath(path_and_tensor(path)[0]) for path in filter(None, read)}
    for path in filter(None, written):
        if (real := os.path.realpath(path)) in taken:
            raise FormatError(f"error in run: {path} is also an input or another output: give a new name")
        taken.add(real)


class _Saved:
    """Gathers tensors for a file, if there is one. A wrong name is refused before the model runs."""

    def __init__(self, path: str | None, count: int) -> None:
        self._path, self._tensors = path, Tensors()
        self._roles: dict[str, list[str]] = {"inputs": [], "outputs": []}
        if path is not None:
            Output(path, None, "run")
            if not Path(path).absolute().parent.is_dir():
                raise FormatError(f"error in run: {path}: its folder does not exist")
            if extension_of(path) == ".npy" and count != 1:
                raise FormatError(f"error in run: {path} holds one tensor, but there are {count}: use .safetensors")

    def add(self, sample: str, results: Mapping[str, Result], raw: bool, **roles: Iterable[str]) -> None:
        if self._path is None:
            return
        prefix = f"{sample}/" if sample else ""
        for name, (tensor, values, _) in results.items():
            self._tensors[prefix + name] = adopt(values, quantization=tensor.quantization_params if raw else None)
        for role, names in roles.items():
            self._roles[role] += [prefix + name for name in names]

    def save(self) -> None:
        if self._path is None or not self._tensors:
            return
        self._tensors.metadata = self._roles  # with these, `taut diff` pairs twins' inputs and outputs by position
        save(self._path, next(iter(self._tensors.values())) if extension_of(self._path) == ".npy" else self._tensors)


class _Runner(NamedTuple):
    interpreter: Interpreter
    signature: str | None
    raw: bool
    keeps_layers: bool
    feeder: Feeder
    reader: Reader

    @property
    def ports(self) -> Signature:
        return self.interpreter.ports(self.signature)

    def run(self, paths: Paths) -> tuple[Answer, dict[str, Result]]:
        """The answer, and the layers if they are kept. A model's state carries over a clip's windows only."""
        runs, weights = self.feeder.runs(paths)
        options: dict[str, Any] = {"intermediates": self.keeps_layers, "check_range": self.feeder.check_range}
        if self.interpreter.model.has_state:
            self.interpreter.reset()
        stored = [self.interpreter.run(*values, signature=self.signature, raw=True, **options) for values in runs]
        tensors = self.interpreter.activations(self.ports) if self.keeps_layers else self.ports.outputs
        results = {name: self._result(name, tensors[name], [one[name] for one in stored]) for name in stored[0]}
        if weights is not None:
            self.feeder.note("a long clip is run one window after another, and the mean of their scores is ranked")
        outputs = {name: results[name] for name in self.ports.outputs if name in results}
        answer = self.reader.answer(outputs, self._picture(paths, runs[0]), weights)
        return answer, _layers(results, self.interpreter.model) if self.keeps_layers else {}

    def _result(self, name: str, tensor: ModelTensor, windows: list[Array]) -> Result:
        params = tensor.quantization_params
        if len({codes.shape for codes in windows}) > 1:
            raise SchemaError(f"error in run: {name!r} has another shape for each window: give one window at a time")
        # Windows take the place of a batch of one.
        join = np.concatenate if windows[0].shape[:1] == (1,) else np.stack
        codes = join(windows) if len(windows) > 1 else windows[0]
        real = codes if params is None else dequantize(codes, params)
        return Result(tensor, codes if self.raw else real, real)

    def _picture(self, paths: Paths, values: list[Array]) -> Picture | None:
        for (tensor, path), pixels in zip(paths.items(), values, strict=True):
            if is_image(path):
                channels_first = images.layout_of(tensor).channels_first
                height, width = pixels.shape[-2:] if channels_first else pixels.shape[-3:-1]
                return Picture(images.upright_size(path), (width, height), channels_first)
        return None

    def draw(self, target: str, paths: Paths, answer: Answer) -> None:
        image = images.read_image(next(filter(is_image, paths.values())), "RGB", self.feeder.signed_pixels)
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        drawing.draw(target, image, answer)

    def port_names(self, layers: Mapping[str, Result]) -> dict[str, list[str]]:
        names = {result.tensor: name for name, result in layers.items()}
        sides = {"inputs": self.ports.inputs, "outputs": self.ports.outputs}
        return {role: [names[tensor] for tensor in side.values() if tensor in names] for role, side in sides.items()}


def _layers(results: Mapping[str, Result], model: Model) -> dict[str, Result]:
    """The activations, under names that a float model and its quantized twin share."""
    short = {name: _layer_name(name, model) for name in results}
    uses = Counter(short.values())
    return {
        short[name] if uses[short[name]] == 1 and short[name] not in results else name: result
        for name, result in results.items()
    }


def _layer_name(name: str, model: Model) -> str:
    """The converter joins the names of all that it folds into a layer, and adds a digit if a weight has that name.

    What it folds depends on the quantization, but the first name does not.
    """
    first = name.partition(";")[0]
    stem = first.rstrip("0123456789")
    return stem if first == name and stem in model and model[stem].has_data else first
