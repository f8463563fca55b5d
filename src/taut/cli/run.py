"""`taut run`."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import click
import numpy as np

from taut.cli.console import print_json, print_table, printable
from taut.cli.inputs import Input, Reading, json_option, raw_option
from taut.cli.measuring import is_numeric
from taut.dtypes import FLOAT32, Array
from taut.graph.sizes import describe_shape
from taut.outofcore.saving import Output, save
from taut.tensors import Tensor, adopt
from taut.tflite import Interpreter, Model, ModelTensor, Signature, images
from taut.tflite.inputs import input_quantization, real_range
from taut.tflite.labels import parse_labels
from taut.tflite.session import Kernels

_MOST_SHOWN = 12
_MOST_RANKED_ROWS = 64
_DEFAULT_PIXEL_RANGE = (0.0, 1.0)


@click.command()
@click.argument("model")
@click.argument("files", nargs=-1, metavar="[[INPUT=]FILE[:TENSOR]]...")
@click.option("--top", type=click.IntRange(1), default=5, show_default=True, help="How many classes to list.")
@click.option("--labels", metavar="FILE", help="Class names, one a line.  [default: those appended to the model]")
@click.option("--dump", metavar="FILE", help="Save the inputs and every layer's output here, for `taut diff`.")
@click.option("--signature", metavar="KEY", help="Call this signature, instead of the first subgraph.")
@click.option("--kernels", type=click.Choice(get_args(Kernels)), default="default", help="LiteRT's kernels to use.")
@click.option(
    "--pixel-range", type=(float, float), metavar="BLACK WHITE",
    help="The real values of pixels 0 and 255.  [default: a quantized input's whole range, else 0 1]",
)  # fmt: skip
@click.option("--signed-pixels", is_flag=True, help="An image's bytes are int8, as in TFLite Micro's samples.")
@click.option("--check-range/--no-check-range", default=True, help="Refuse values that do not suit an input's range.")
@raw_option
@json_option
def run(
    model: str, files: tuple[str, ...], top: int, labels: str | None, dump: str | None, signature: str | None,
    kernels: Kernels, pixel_range: tuple[float, float] | None, signed_pixels: bool, check_range: bool, raw: bool,
    as_json: bool,
) -> None:  # fmt: skip
    """Run a TFLite MODEL on one image or tensor file for each of its inputs, and list the top classes.

    \b
        taut run model.tflite photo.jpg --dump layers.safetensors
    """
    if dump is not None:
        Output(dump, None, "run")  # refuses a wrong name before the model runs
    interpreter = Interpreter(model, kernels=kernels)
    classes = interpreter.model.labels if labels is None else parse_labels(Path(labels).read_bytes())
    ports = interpreter.ports(signature)
    values = [
        _load(path, interpreter.model, tensor, pixel_range, signed_pixels)
        for tensor, path in _paths(interpreter, ports, files).items()
    ]
    results = interpreter.run(*values, signature=signature, raw=raw, intermediates=bool(dump), check_range=check_range)
    if dump is not None:
        save(dump, _layers(interpreter, ports, results, raw))
    _report({name: results[name] for name in ports.outputs if name in results}, classes, top, as_json)


def _paths(interpreter: Interpreter, ports: Signature, files: tuple[str, ...]) -> dict[ModelTensor, str]:
    """Each input's file, in the inputs' order."""
    named = [file for file in files if "=" in file and not Path(file).exists()]
    pairs = (file.split("=", 1) for file in named)
    paths = interpreter.match(ports, [file for file in files if file not in named], dict(pairs))
    return {tensor: paths[tensor] for tensor in ports.inputs.values()}


def _load(path: str, model: Model, tensor: ModelTensor, pixel_range: tuple[float, float] | None, signed: bool) -> Array:
    if Path(path).suffix.lower() in images.SUFFIXES:
        pixels = images.read_pixels(path, tensor, signed)
    else:
        with Input("run", path, Reading(), raw=False) as file:
            file.require(len(file.names) == 1, f"pick one tensor, as {file.path}:TENSOR")
            pixels = file.array(file.names[0])
        if pixel_range is None:
            _note_unscaled(path, pixels, model, tensor)
            return pixels
        if pixels.dtype != np.uint8:
            raise click.UsageError(f"--pixel-range is for images and uint8 tensors, but {path} holds {pixels.dtype}.")
    params = input_quantization(model, tensor)
    if pixel_range is None and params is None and tensor.tensor_type.is_integer:
        return pixels
    black, white = pixel_range or (_DEFAULT_PIXEL_RANGE if params is None else real_range(params))
    if pixel_range is None:
        click.echo(f"pixels 0 to 255 are taken as {black:.6g} to {white:.6g}; --pixel-range changes that", err=True)
    return np.linspace(black, white, 256).astype(FLOAT32)[pixels]


def _note_unscaled(path: str, values: Array, model: Model, tensor: ModelTensor) -> None:
    """A float model records no range, and some do take 0 to 255, so this cannot be an error."""
    if values.dtype.kind != "f" or values.ndim < 2 or not values.size or input_quantization(model, tensor):
        return
    if values.min() >= 0 and 100 < values.max() <= 255:
        span = f"{values.min():.6g} to {values.max():.6g}"
        click.echo(f"{path} spans {span}, like unscaled pixels; most float models take 0 to 1 or -1 to 1", err=True)


def _layers(interpreter: Interpreter, ports: Signature, results: Mapping[str, Array], raw: bool) -> dict[str, Tensor]:
    """The activations, under names that a float model and its quantized twin share."""
    tensors = interpreter.activations(ports)
    short = {name: _layer_name(name, interpreter.model) for name in results}
    uses = Counter(short.values())
    layers = {}
    for name, array in results.items():
        is_free = uses[short[name]] == 1 and short[name] not in results
        params = tensors[name].quantization_params if raw else None
        layers[short[name] if is_free else name] = adopt(array, quantization=params)
    return layers


def _layer_name(name: str, model: Model) -> str:
    """The converter joins the names of all that it folds into a layer, and adds a digit if a weight has that name.

    What it folds depends on the quantization, but the first name does not.
    """
    first = name.partition(";")[0]
    stem = first.rstrip("0123456789")
    return stem if first == name and stem in model and model[stem].has_data else first


def _ranking(values: Array, classes: tuple[str, ...], top: int) -> list[dict[str, Any]] | None:
    """The best classes, if this output is one list of scores, or those of each row if it is a batch of such lists."""
    if not is_numeric(values.dtype) or values.dtype.kind in "bc" or values.size < 2:
        return None
    if values.size in values.shape:
        return _best(values.ravel(), classes, top)
    if values.ndim == 2 and len(values) <= _MOST_RANKED_ROWS:
        return [{"row": row, **best} for row, scores in enumerate(values) for best in _best(scores, classes, top)]
    return None


def _best(scores: Array, classes: tuple[str, ...], top: int) -> list[dict[str, Any]]:
    best = np.argsort(-scores.astype(float), kind="stable")[:top].tolist()
    named = len(classes) == len(scores)
    return [{"class": n, "score": scores[n].item(), "label": classes[n] if named else None} for n in best]


def _report(outputs: Mapping[str, Array], classes: tuple[str, ...], top: int, as_json: bool) -> None:
    rankings = {name: _ranking(values, classes, top) for name, values in outputs.items()}
    if classes and all(len(classes) not in values.shape for values in outputs.values()):
        click.echo(f"no output has one value for each of the {len(classes)} labels, so they are not shown", err=True)
    if as_json:
        print_json({"outputs": [_described(name, values, rankings[name]) for name, values in outputs.items()]})
        return
    for name, values in outputs.items():
        click.echo(f"{printable(name)}: {describe_shape(values.shape)} {values.dtype}")
        if ranking := rankings[name]:
            titles = [title for title, value in ranking[0].items() if value is not None]
            print_table(titles, [[row[title] for title in titles] for row in ranking], {"label"})
        else:
            click.echo(np.array2string(values.ravel(), threshold=_MOST_SHOWN, max_line_width=120))


def _described(name: str, values: Array, ranking: list[dict[str, Any]] | None) -> dict[str, Any]:
    plain = values.tolist() if values.dtype.kind not in "cO" else np.vectorize(_text, [object])(values).tolist()
    return {"name": name, "shape": values.shape, "dtype": str(values.dtype), "top": ranking, "values": plain}


def _text(value: Any) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
