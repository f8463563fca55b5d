"""Nodes added at both ends of an ONNX graph, in the model's own opset."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from taut.errors import ExpressionError, FormatError, import_extra
from taut.export.attaching.ends import Ends, Port, refuse_shared_names
from taut.export.lengths import unknown_length
from taut.export.targets.onnx import OLDEST_OPSET, Writer, described, graphs_in, nested, onnx, rename
from taut.graph import Dim
from taut.graph.sizes import symbols_of
from taut.quantization import QuantizationParams

protobuf = import_extra("google.protobuf.message", "onnx")

_DEFAULT_DOMAINS = ("", "ai.onnx")
# The position of the scale, which the zero point follows, for an operator's first operand and for its result.
_OPERAND_SCALE = {"DequantizeLinear": 1, "QLinearConv": 1, "QLinearMatMul": 1}
_RESULT_SCALE = {"QuantizeLinear": 1, "QLinearConv": 6, "QLinearMatMul": 6}
_PLAIN_INITIALIZERS = 4  # the version of the format from which an initializer need not be an input too


def attach(source: Any, ends: Ends) -> Any:
    model, opset = _upgraded(_loaded(source))
    graph = model.graph
    constants = {x.name for x in graph.initializer}
    inputs, outputs = [x for x in graph.input if x.name not in constants], list(graph.output)
    defaults = [x for x in graph.input if x.name in constants] if model.ir_version >= _PLAIN_INITIALIZERS else []
    lengths: dict[str, Dim] = {}
    before, fed = ends.prepared([_port(graph, x, lengths) for x in inputs]) or (None, {})
    if before is not None:
        for key, port in fed.items():
            dims = next(x for x in inputs if x.name == port.name).type.tensor_type.shape.dim
            pairs = zip(dims, before.outputs[key].shape, strict=False)
            lengths |= {dim.dim_param: n for dim, n in pairs if dim.dim_param and not any(symbols_of(n))}
    kept = [x for x in inputs if x.name not in {port.name for port in fed.values()}]
    new_inputs = list(before.inputs if before else ())
    ports = [_port(graph, x, lengths) for x in _with_ranks(model, outputs)] if ends.after else []
    after = ends.decoded(ports, [_port(graph, x, lengths) for x in inputs], before)
    output_names = after.outputs if after else [x.name for x in outputs]
    refuse_shared_names([*new_inputs, *(x.name for x in (*kept, *defaults) if after)], output_names)

    taken, new_names = set(_names(graph)), [*new_inputs, *(after.outputs if after else ())]
    writer = Writer(opset, taken.union(new_names))
    moved = {name: writer.name() for name in new_names if name in taken}
    offered = [*(moved.get(x.name, x.name) for x in (*outputs, *inputs)), *new_inputs]
    _rename(graph, moved)
    if before is not None:
        into = {key: moved.get(port.name, port.name) for key, port in fed.items()}
        writer.write(before, {name: name for name in new_inputs}, into)
        inputs = [*(described(*item) for item in before.inputs.items()), *kept]
    writer.nodes += graph.node
    if after is not None:
        given = {key: offered[int(key)] for key in after.inputs}
        writer.write(after, given, {name: name for name in after.outputs})
        outputs = [described(*item) for item in after.outputs.items()]
    for field, items in ((graph.node, writer.nodes), (graph.input, [*inputs, *defaults]), (graph.output, outputs)):
        copies = [type(item).FromString(item.SerializeToString()) for item in items]
        del field[:]
        field.extend(copies)
    graph.initializer.extend(writer.constants)
    model.ir_version = max(model.ir_version, onnx.helper.find_min_ir_version_for(model.opset_import, True))
    return model


def _loaded(source: Any) -> Any:
    if not isinstance(source, (str, os.PathLike)):
        model = onnx.ModelProto()
        model.CopyFrom(source)
        return model
    try:
        model = onnx.load(source)
    except (protobuf.DecodeError, onnx.checker.ValidationError) as error:
        raise FormatError(f"error in {source}: it cannot be read as an ONNX model: {error}") from error
    if not model.graph.output:
        raise FormatError(f"error in {source}: it is no ONNX model, or one without outputs")
    return model


def _upgraded(model: Any) -> tuple[Any, int]:
    """The model and its opset, which stays as it is unless it is older than any that is written."""
    opset = next((entry.version for entry in model.opset_import if entry.domain in _DEFAULT_DOMAINS), None)
    if opset is None:
        model.opset_import.append(onnx.helper.make_opsetid("", OLDEST_OPSET))
    elif opset < OLDEST_OPSET:
        try:
            model = import_extra("onnx.version_converter", "onnx").convert_version(model, OLDEST_OPSET)
        except RuntimeError as error:
            raise ExpressionError(
                f"error in attach: opset {opset} cannot be raised to {OLDEST_OPSET}: {error}"
            ) from error
    return model, max(opset or 0, OLDEST_OPSET)


def _with_ranks(model: Any, outputs: list[Any]) -> list[Any]:
    if all(x.type.tensor_type.HasField("shape") for x in outputs):
        return outputs
    return list(onnx.shape_inference.infer_shapes(model).graph.output)


def _port(graph: Any, value: Any, lengths: Mapping[str, Dim]) -> Port:
    if not value.type.HasField("tensor_type"):
        return Port(value.name, None, None, None)
    kind = value.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)

    def length(axis: int, dim: Any) -> Dim:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return int(dim.dim_value)
        # Exporters give one such name, or a question mark, to axes that differ.
        label = dim.dim_param if dim.dim_param.isidentifier() and dim.dim_param != "None" else None
        return lengths[label] if label and label in lengths else unknown_length(label or f"{value.name} axis {axis}")

    shape = tuple(length(*item) for item in enumerate(kind.shape.dim)) if kind.HasField("shape") else None
    quantization = _quantization(graph, value.name) if dtype.kind in "iu" else None
    return Port(value.name, shape, dtype if dtype.kind in "biuf" else None, quantization)


def _quantization(graph: Any, name: str) -> QuantizationParams | None:
    """ONNX keeps the parameters of codes with the operator that reads or makes them."""
    constants = {x.name: x for x in graph.initializer}
    constants |= {
        x.output[0]: x.attribute[0].t for x in graph.node if x.op_type == "Constant" and x.attribute[0].t.data_type
    }
    for node in graph.node:
        scales = _OPERAND_SCALE if name in node.input[:1] else _RESULT_SCALE if name in node.output else {}
        if (position := scales.get(node.op_type)) is None:
            continue
        operands = [x for x in node.input[position : position + 2] if x]
        if not all(x in constants for x in operands):
            raise ExpressionError(f"error in attach: the scale of {name!r} is no constant, so its values are unknown")
        scale, *zero = (onnx.numpy_helper.to_array(constants[x]) for x in operands)
        options = {
            x.name: x.i for x in node.attribute if x.name in ("axis", "block_size") and (x.i or x.name == "axis")
        }
        return QuantizationParams(scale, *zero, **({"axis": 1} | options if scale.size > 1 else {}))
    return None


def _graphs(graph: Any) -> Iterator[Any]:
    """A graph, and the bodies of its branches and loops, which can read its values."""
    yield graph
    yield from (body for node in nested(graph.node) for body in graphs_in(node))


def _values(graph: Any) -> list[Any]:
    sparse = (x.values for x in graph.sparse_initializer)
    return [*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse]


def _names(graph: Any) -> Iterator[str]:
    for each in _graphs(graph):
        yield from (x.name for x in _values(each))
        yield from (name for node in each.node for name in (node.name, *node.output))


def _rename(graph: Any, renamed: Mapping[str, str]) -> None:
    for each in _graphs(graph):
        for value in _values(each):
            value.name = renamed.get(value.name, value.name)
        for node in each.node:
            rename(node.input, renamed)
            rename(node.output, renamed)
