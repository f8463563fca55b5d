"""What `taut inspect` says of a model before it lists the tensors."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from taut.cli.console import printable
from taut.cli.tables import shape_text
from taut.errors import FormatError

if TYPE_CHECKING:
    from taut.tflite import Model, ModelTensor, TensorMetadata

_WIDTH, _INDENT = 120, 18
_LONGEST_TEXT = 300
_UNBROKEN = "\N{OPEN BOX}"  # stands for a space at which no line ends


def summarize(model: Model) -> dict[str, Any]:
    """A TFLite model as plain data. Operators are counted in every subgraph, the commonest first."""
    operators = [operator for subgraph in model.subgraphs for operator in subgraph.operators]
    try:
        metadata, notes = _metadata(model), {t: model.metadata_of(t) for t in (*model.inputs, *model.outputs)}
    except FormatError as error:  # the tensors can still be listed
        metadata, notes = {"unreadable": str(error).partition(": ")[2]}, {}

    def ports(named: Iterable[tuple[str, ModelTensor]]) -> list[dict[str, Any]]:
        return [_port(name, tensor, notes.get(tensor)) for name, tensor in named]

    return {
        "description": model.description,
        "subgraphs": len(model.subgraphs),
        "inputs": ports((tensor.name, tensor) for tensor in model.inputs),
        "outputs": ports((tensor.name, tensor) for tensor in model.outputs),
        "signatures": {
            key: {"inputs": ports(signature.inputs.items()), "outputs": ports(signature.outputs.items())}
            for key, signature in model.signatures.items()
        },
        "operators": dict(Counter(op.name for op in operators if not op.is_custom).most_common()),
        "custom_operators": dict(Counter(op.name for op in operators if op.is_custom).most_common()),
        "metadata": metadata,
    }


def _port(name: str, tensor: ModelTensor, notes: TensorMetadata | None) -> dict[str, Any]:
    params = tensor.quantization_params
    stated = {key: value for key, value in (notes._asdict() if notes else {}).items() if value not in (None, "", ())}
    return {
        "name": name,
        "shape": tensor.shape_signature if tensor.has_rank else None,
        "dtype": str(tensor.tensor_type).lower(),
        "quantization": params and str(params),
        "metadata": {key: value._asdict() if hasattr(value, "_asdict") else value for key, value in stated.items()},
    }


def _metadata(model: Model) -> dict[str, Any]:
    """The author's fields, then each stored entry as its text or its size, and then the appended files."""
    found: dict[str, Any] = {}
    if model.metadata is not None:
        found |= {key: value for key, value in model.metadata._asdict().items() if value and isinstance(value, str)}
    for name, data in model.metadata_entries.items():
        text = bytes(data[:_LONGEST_TEXT]).rstrip(b"\0").decode("latin-1")
        is_text = text and text.isascii() and text.isprintable() and len(data) <= _LONGEST_TEXT
        found[name] = text if is_text else f"{len(data):,} bytes"
    return found | {"files": list(model.files)} if model.files else found


def print_summary(summary: Mapping[str, Any]) -> None:
    sections = {
        "model": [summary["description"]] if summary["description"] else [],
        "subgraphs": [str(summary["subgraphs"])] if summary["subgraphs"] != 1 else [],
        "inputs": [line for port in summary["inputs"] for line in _port_lines(port)] or ["none"],
        "outputs": [line for port in summary["outputs"] for line in _port_lines(port)] or ["none"],
        "signatures": [
            f"{key}({_listed(ports['inputs'])}) -> ({_listed(ports['outputs'])})"
            for key, ports in summary["signatures"].items()
        ]
        or ["none"],
        "operators": [_counted(summary["operators"])],
        "custom operators": [_counted(summary["custom_operators"])],
        "metadata": [f"{key}: {_text(value)}" for key, value in summary["metadata"].items()] or ["none"],
    }
    for title, lines in sections.items():
        for number, line in enumerate(lines):
            start = f"{'' if number else title:{_INDENT}}"
            wrapped = textwrap.fill(
                printable(line), _WIDTH, initial_indent=start, subsequent_indent=" " * (_INDENT + 2),
                break_long_words=False, break_on_hyphens=False,
            )  # fmt: skip
            click.echo(wrapped.replace(_UNBROKEN, " "))
    click.echo()


def _typed(port: Mapping[str, Any]) -> str:
    """Names of axes would run into the x between them, so such a shape is a list."""
    shape = port["shape"]
    is_named = any(isinstance(axis, str) for axis in shape or ())
    text = f"[{', '.join(shape_text([axis]) for axis in shape)}]" if is_named else shape_text(shape)
    return f"{port['name']}: {text} {port['dtype']}"


def _listed(ports: Iterable[Mapping[str, Any]]) -> str:
    return ", ".join(map(_typed, ports))


def _port_lines(port: Mapping[str, Any]) -> Iterator[str]:
    yield ", ".join(filter(None, [_typed(port), port["quantization"]]))
    if notes := {key: value for key, value in port["metadata"].items() if key != "description"}:
        yield "  " + "; ".join(f"{key.replace('_', ' ')} {_text(value)}" for key, value in notes.items())


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name}{_UNBROKEN}{count}" for name, count in counts.items()) or "none"


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return "(" + ", ".join(f"{key.replace('_', ' ')} {_text(item)}" for key, item in value.items()) + ")"
    if isinstance(value, (list, tuple)):
        return ", ".join(map(_text, value))
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
