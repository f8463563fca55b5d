"""Operators added at both ends of a TFLite subgraph. All else in the file stays, the appended labels included."""

import copy
import io
import shutil
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import FLOAT64, is_float
from taut.errors import ExpressionError, import_extra
from taut.export.attaching.ends import Ends, Port, refuse_shared_names
from taut.export.control import bodies_of, every_node
from taut.export.lengths import unknown_length
from taut.export.model import Model
from taut.export.targets.tflite import SIGNATURE, Writer, packed, schema
from taut.gradients.elementwise import STEPS
from taut.graph.leaves import INPUT, IOTA, SIZE
from taut.tflite import Model as ModelFile
from taut.tflite import fields
from taut.tflite.flatbuffer import FlatBuffer
from taut.tflite.metadata import METADATA_ENTRY
from taut.tflite.tensor import ModelTensor


def attach(source: Any, ends: Ends, signature: str | None, single_precision: bool) -> bytes:
    file = ModelFile(source)
    model = _unpacked(file)
    entry = _signature(file, model, signature)
    subgraph, tensors = model.subgraphs[entry.subgraphIndex], file.subgraphs[entry.subgraphIndex].tensors
    inputs, outputs = _named(subgraph.inputs, entry.inputs), _named(subgraph.outputs, entry.outputs)
    writer = Writer(model, subgraph)
    offered = [*outputs.values(), *inputs.values()]
    input_ports = [_port(name, tensors[index]) for name, index in inputs.items()]
    before, fed = ends.prepared(input_ports) or (None, {})
    if before is not None:
        own, subgraph.operators = subgraph.operators, []
        into = {key: inputs.pop(port.name) for key, port in fed.items()}
        new_inputs = writer.add(before, single_precision or _only_rounds(before), into=into)[0]
        inputs = new_inputs | inputs
        offered += new_inputs.values()
        subgraph.operators += own
        if any(is_float(x.dtype) for x in before.inputs.values()):
            _forget_processing(model, fields.SubgraphMetadata.INPUTS)
    ports = [_port(name, tensors[index]) for name, index in outputs.items()] if ends.after else []
    if any(port.shape is None for port in ports):
        ports = _with_ranks(file, ports, [tensors[index] for index in outputs.values()])
    if after := ends.decoded(ports, input_ports, before):
        refuse_shared_names(inputs, after.outputs)
        given = {key: offered[int(key)] for key in after.inputs}
        outputs = writer.add(after, single_precision or _only_rounds(after), given=given)[1]
        _forget_processing(model, fields.SubgraphMetadata.OUTPUTS)
    for each in model.signatureDefs:
        if each.subgraphIndex == entry.subgraphIndex:
            writer.finish(each, inputs, outputs)
    return _with_archive(packed(model), file.data)


def _unpacked(file: ModelFile) -> Any:
    """The model as objects, holding the data that lay after the flatbuffer, whose offsets would not stay right."""
    if not file.tensors:  # which checks the file, as the schema's classes do not
        raise ExpressionError(f"error in attach: {file.source} has no tensors")
    model = schema.ModelT.InitFromPackedBuf(file.data, 0)
    for buffer in model.buffers:
        if buffer.offset > 1:
            buffer.data = np.frombuffer(file.data, np.uint8, buffer.size, buffer.offset)
        buffer.offset = buffer.size = 0
    for step in (step for subgraph in model.subgraphs for step in subgraph.operators or ()):
        if (start := step.largeCustomOptionsOffset) > 1:
            step.customOptions = np.frombuffer(file.data, np.uint8, step.largeCustomOptionsSize, start)
        step.largeCustomOptionsOffset = step.largeCustomOptionsSize = 0
    for tensor in file.tensors:
        if tensor.misplaced_axis_position() is not None:  # for which LiteRT would refuse the result
            model.subgraphs[tensor.subgraph].tensors[tensor.index].quantization.quantizedDimension = 0
    model.metadata = [entry for entry in model.metadata or () if entry.name != b"buffer_location"]
    return model


def _signature(file: ModelFile, model: Any, key: str | None) -> Any:
    """The signature to change. A model without any is given one, with its tensors' names."""
    if not model.signatureDefs:
        unique = {tensor: name.encode() for name, tensor in file.named.items()}
        sides = ([schema.TensorMapT(unique[x], x.index) for x in side] for side in (file.inputs, file.outputs))
        model.signatureDefs = [schema.SignatureDefT(*sides, SIGNATURE.encode(), 0)]
    entries = {(entry.signatureKey or b"").decode(): entry for entry in model.signatureDefs}
    if key is None:
        return entries.get(SIGNATURE, model.signatureDefs[0])
    if key not in entries:
        raise ExpressionError(f"error in attach: {file.source} has the signatures {list(entries)}, not {key!r}")
    return entries[key]


def _named(indices: Any, entries: Any) -> dict[str, int]:
    """A signature's names in the subgraph's order, which is the one that interpreters list."""
    order = list(map(int, () if indices is None else indices))
    return {x.name.decode(): x.tensorIndex for x in sorted(entries or (), key=lambda x: order.index(x.tensorIndex))}


def _port(name: str, tensor: ModelTensor) -> Port:
    dims = enumerate(tensor.shape_signature if tensor.has_rank else ())
    shape = tuple(unknown_length(f"{name} axis {axis}") if dim is None else dim for axis, dim in dims)
    dtype = tensor.dtype if tensor.dtype is not None and tensor.dtype.kind in "biuf" else None
    quantization = tensor.quantization_params if tensor.tensor_type.is_integer else None
    return Port(name, shape if tensor.has_rank else None, dtype, quantization)


def _with_ranks(file: ModelFile, ports: list[Port], tensors: list[ModelTensor]) -> list[Port]:
    """Older files, detectors among them, leave some shapes for the operators to set."""
    try:
        interpreter = import_extra("ai_edge_litert.interpreter", "tflite").Interpreter(model_content=file.data)
        interpreter.allocate_tensors()
    except (RuntimeError, ValueError) as error:
        problem = f"{file.source} does not give its outputs' shapes, and LiteRT cannot find them: {error}"
        raise ExpressionError(f"error in attach: {problem}") from error
    shapes: Mapping[int, Any] = {detail["index"]: detail["shape"] for detail in interpreter.get_output_details()}
    return [
        port._replace(shape=tuple(map(int, shapes[x.index]))) if port.shape is None and not x.subgraph else port
        for port, x in zip(ports, tensors, strict=True)
    ]


def _only_rounds(model: Model) -> bool:
    """Whether float32 in place of float64 changes only last digits: no index, comparison or step depends on them."""
    varying: set[graph.Node] = set()
    for node in every_node(list(model.outputs.values())):
        named = node.op is SIZE or (node.op is IOTA and not isinstance(node.shape[0], int))
        if node.op is INPUT or named or not varying.isdisjoint(node.args):
            varying.add(node)
        doubles = not bodies_of(node) and any(x.dtype == FLOAT64 and x in varying for x in node.args)
        if doubles and (not is_float(node.dtype) or node.op.name in (*STEPS, "round", "remainder", "fmod")):
            return False
        if node.op is SIZE and any(step in str(node.attrs["size"]) for step in ("round(", "floor", "ceil(", "mod(")):
            return False
    return all(x.dtype != FLOAT64 for x in model.inputs.values())


def _forget_processing(model: Any, side: int) -> None:
    """Empty the metadata's lists of steps for one side, such as a normalisation, which tools would apply again."""
    for entry in model.metadata:
        if entry.name == METADATA_ENTRY.encode():
            content = model.buffers[entry.buffer].data = np.array(model.buffers[entry.buffer].data)
            root = FlatBuffer(content.tobytes(), "the model").root("the metadata")
            for subgraph in root.tables(fields.ModelMetadata.SUBGRAPHS, "the metadata's subgraph")[:1]:
                for tensor in subgraph.tables(side, "the metadata's tensor"):
                    first, count = tensor.extent(fields.TensorMetadata.PROCESS_UNITS, 4)
                    if count:
                        content[first - 4 : first] = 0


def _with_archive(content: bytes, original: bytes) -> bytes:
    """The model, followed by the files that followed the original. A zip archive holds its own place in the file."""
    if not zipfile.is_zipfile(io.BytesIO(original)):
        return content
    stream = io.BytesIO(content)
    with zipfile.ZipFile(io.BytesIO(original)) as old, zipfile.ZipFile(stream, "a") as new:
        for member in old.infolist():
            with old.open(member) as source, new.open(copy.copy(member), "w") as target:
                shutil.copyfileobj(source, target)
    return stream.getvalue()
