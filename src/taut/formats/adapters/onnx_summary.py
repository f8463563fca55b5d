"""An ONNX model's interface and operators, in the form in which `taut inspect` prints a model's summary."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from taut.errors import import_extra
from taut.schema import dtype_label

_STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")


def summarize(model: Any, graphs: list[Any]) -> dict[str, Any]:
    """`graphs` are the main one, and its branches and loop bodies."""
    nodes = [node for graph in graphs for node in graph.node]
    stored = {tensor.name for tensor in model.graph.initializer}  # old models list their weights as inputs too
    standard = Counter(node.op_type for node in nodes if node.domain in _STANDARD_DOMAINS)
    custom = Counter(f"{node.domain}.{node.op_type}" for node in nodes if node.domain not in _STANDARD_DOMAINS)
    opsets = [f"{opset.domain or 'ai.onnx'} {opset.version}" for opset in model.opset_import]
    return {
        "description": f"{model.producer_name} {model.producer_version}".strip(),
        "subgraphs": len(graphs),
        "inputs": _ports(value for value in model.graph.input if value.name not in stored),
        "outputs": _ports(model.graph.output),
        "signatures": {},
        "operators": dict(standard.most_common()),
        "custom_operators": dict(custom.most_common()),
        "metadata": {"opsets": opsets} | ({"description": model.doc_string} if model.doc_string else {}),
    }


def _ports(values: Iterable[Any]) -> list[dict[str, Any]]:
    return [{"name": value.name, **_typed(value.type), "quantization": None, "metadata": {}} for value in values]


def _typed(kind: Any) -> dict[str, Any]:
    """A named axis keeps its name. Sequences and maps have no shape."""
    tensor, dtype = kind.tensor_type, (kind.WhichOneof("value") or "unknown").removesuffix("_type")
    with suppress(KeyError):
        dtype = dtype_label(import_extra("onnx.helper", "onnx").tensor_dtype_to_np_dtype(tensor.elem_type))
    axes = [
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else axis.dim_param or None
        for axis in tensor.shape.dim
    ]
    return {"shape": axes if tensor.HasField("shape") else None, "dtype": dtype}
