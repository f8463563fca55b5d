"""TFLite flatbuffers of built-in operators, written with LiteRT's schema classes. TensorFlow is not needed."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from taut.dtypes import INT32, Array, name_of
from taut.errors import ExpressionError, import_extra
from taut.export import portable
from taut.export.lowering import lower
from taut.export.model import Model
from taut.export.promotion import narrowed
from taut.export.target import BOOLEAN, EVERY, INTEGERS, SINGLE, Kernel, Target
from taut.graph import Node, data, interpret, topological
from taut.graph.leaves import DATA

schema = import_extra("ai_edge_litert.schema_py_generated", "tflite")
flatbuffers = import_extra("flatbuffers", "tflite")

SIGNATURE = "serving_default"
_ALIGNMENT = 16  # of constants, which the runtime reads in place
_SCHEMA_VERSION = 3
_LARGEST_FILE = 2**31 - 1


class Builtin(NamedTuple):
    code: str
    options: str | None = None  # the schema's table, without its suffix
    fields: Mapping[str, str] = {}  # from the table's fields to the node's attributes
    operands: tuple[str, ...] = ()  # attributes that the operator takes as further int32 inputs
    fixed: Mapping[str, Any] = {}
    version: int = 1


def _reducer(code: str) -> Builtin:
    return Builtin(code, "Reducer", {"keepDims": "keepdims"}, ("axes",))


def _position(code: str, options: str) -> Builtin:
    return Builtin(code, options, operands=("axis",), fixed={"outputType": schema.TensorType.INT64})


_NUMBERS = SINGLE | INTEGERS
_MOVED = _NUMBERS | BOOLEAN | {"int8", "uint8", "int16"}
_ON_SINGLES = {
    **{name: name.upper() for name in ("floor", "ceil", "sin", "cos", "tanh")},
    **{"rint": "ROUND", "absolute": "ABS", "bare_remainder": "FLOOR_MOD"},
    **{"bare_maximum": "MAXIMUM", "bare_minimum": "MINIMUM", "bare_exp": "EXP", "bare_log": "LOG", "bare_sqrt": "SQRT"},
}
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal")

TARGET = Target(
    "TFLite",
    {
        **{name: Kernel(Builtin(code), SINGLE) for name, code in _ON_SINGLES.items()},
        **{name: Kernel(Builtin(name.upper()), _NUMBERS) for name in _COMPARISONS},
        **{name: Kernel(Builtin(name.upper()), _NUMBERS | BOOLEAN) for name in ("equal", "not_equal")},
        **{name: Kernel(Builtin(name.upper()), BOOLEAN) for name in ("logical_and", "logical_or", "logical_not")},
        "add": Kernel(Builtin("ADD", "Add"), _NUMBERS),
        "subtract": Kernel(Builtin("SUB", "Sub"), _NUMBERS),
        "multiply": Kernel(Builtin("MUL", "Mul"), _NUMBERS),
        "divide": Kernel(Builtin("DIV", "Div"), SINGLE),
        "bare_truncate_divide": Kernel(Builtin("DIV", "Div"), frozenset({"int32"})),
        "power": Kernel(Builtin("POW"), SINGLE, broadcasts=False),  # given one whole exponent, it never gives infinity
        "arctan2": Kernel(Builtin("ATAN2"), SINGLE, broadcasts=False),
        "negative": Kernel(Builtin("NEG"), INTEGERS),  # on floats it leaves 0.0 positive
        "bitwise_xor": Kernel(Builtin("BITWISE_XOR"), frozenset({"int32"})),
        "where": Kernel(Builtin("SELECT_V2"), _MOVED),
        "bare_astype": Kernel(Builtin("CAST"), EVERY - {"uint64"}),
        "bitcast": Kernel(Builtin("BITCAST"), EVERY),
        "bare_sum": Kernel(_reducer("SUM"), _NUMBERS),
        "bare_prod": Kernel(_reducer("REDUCE_PROD"), _NUMBERS),
        "bare_max": Kernel(_reducer("REDUCE_MAX"), _NUMBERS),
        "bare_min": Kernel(_reducer("REDUCE_MIN"), _NUMBERS),
        "bare_any": Kernel(_reducer("REDUCE_ANY"), BOOLEAN),
        "bare_argmax": Kernel(_position("ARG_MAX", "ArgMax"), SINGLE | {"int32"}),
        "bare_argmin": Kernel(_position("ARG_MIN", "ArgMin"), SINGLE | {"int32"}),
        "bare_cumsum": Kernel(Builtin("CUMSUM", "Cumsum", operands=("axis",)), _NUMBERS),
        "bare_matmul": Kernel(Builtin("BATCH_MATMUL", "BatchMatMul"), SINGLE),
        "bare_shape": Kernel(Builtin("SHAPE", "Shape", fixed={"outType": schema.TensorType.INT32}), EVERY),
        "bare_range": Kernel(Builtin("RANGE"), frozenset({"int32"})),
        "bare_reshape": Kernel(Builtin("RESHAPE"), EVERY - {"uint64"}),
        "bare_broadcast": Kernel(Builtin("BROADCAST_TO", version=2), EVERY, 8),
        "bare_slice": Kernel(Builtin("STRIDED_SLICE", "StridedSlice", {}, ("starts", "stops", "steps")), _MOVED, 5),
        "bare_gather": Kernel(Builtin("GATHER", "Gather", {"axis": "axis"}), _MOVED),
        "bare_scatter": Kernel(Builtin("SCATTER_ND"), _NUMBERS),
        "bare_descending": Kernel(Builtin("TOPK_V2"), _NUMBERS),
        "transpose": Kernel(Builtin("TRANSPOSE", operands=("axes",)), _MOVED, 6),
        "concatenate": Kernel(Builtin("CONCATENATION", "Concatenation", {"axis": "axis"}), _MOVED),
    },
    dtypes=EVERY,
    broadcast_rank=4,
)


class _AlignedBuffer(schema.BufferT):  # type: ignore[misc, name-defined]
    def Pack(self, builder: Any) -> Any:
        builder.Prep(_ALIGNMENT, self.data.size)
        return super().Pack(builder)


def _shared_views(roots: list[Node]) -> set[Node]:
    """Reshapes and bitcasts of a value that something else reads too.

    LiteRT lets the only reader of a view overwrite it, and so can corrupt that value. Each of these views is therefore
    given a second reader, which takes its shape and costs nothing.
    """
    order = topological(roots)
    readers = Counter([*roots, *(x for node in order for x in node.args)])
    views: set[Node] = set()
    for node in order:
        if node.op.name in ("bare_reshape", "bitcast"):
            x = node.args[0]
            if x.args and (readers[x] > 1 or x in views):
                views.add(node)
    return views


class _Writer:
    def __init__(self, roots: list[Node]) -> None:
        self.shared_views = _shared_views(roots)
        self.tensors: list[Any] = []
        self.operators: list[Any] = []
        self.buffers: list[Any] = [schema.BufferT()]  # the first stands for no data
        self.codes: dict[tuple[str, int], int] = {}

    def tensor(self, node: Node, name: str | None = None) -> int:
        tensor = schema.TensorT(
            name=name or f"{node.op.name.removeprefix('bare_')}_{len(self.tensors)}",
            type=getattr(schema.TensorType, name_of(node.dtype).upper()),
            shape=[dim if isinstance(dim, int) else 1 for dim in node.shape],
            hasRank=True,
        )
        if not all(isinstance(dim, int) for dim in node.shape):
            tensor.shapeSignature = [dim if isinstance(dim, int) else -1 for dim in node.shape]
        if node.op is DATA:
            tensor.buffer = self._buffer(node.attrs["array"])
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def _buffer(self, array: Array) -> int:
        self.buffers.append(_AlignedBuffer(np.frombuffer(array.tobytes(), np.uint8)))
        return len(self.buffers) - 1

    def _integers(self, values: Any) -> int:
        return self.tensor(data(np.array(values, INT32)))

    def visit(self, node: Node, inputs: list[int]) -> int:
        if node.op is DATA:
            return self.tensor(node)
        builtin: Builtin = TARGET.kernels[node.op.name].form
        inputs += [self._integers(node.attrs[name]) for name in builtin.operands]
        if builtin.code == "RANGE":
            inputs = [self._integers(0), *inputs, self._integers(1)]
        outputs = [self.tensor(node.args[0])] if builtin.code == "TOPK_V2" else []
        outputs.append(self.tensor(node))
        self._operator(builtin, inputs, outputs, node.attrs)
        if node in self.shared_views:
            shape = self.tensor(portable.make("bare_shape", (node,), (node.ndim,), INT32))
            self._operator(TARGET.kernels["bare_shape"].form, outputs, [shape], {})
        return outputs[-1]

    def _operator(self, builtin: Builtin, inputs: list[int], outputs: list[int], attrs: Mapping[str, Any]) -> None:
        code = self.codes.setdefault((builtin.code, builtin.version), len(self.codes))
        operator = schema.OperatorT(code, inputs, outputs)
        if builtin.options is not None:
            fields = {field: attrs[name] for field, name in builtin.fields.items()}
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{builtin.options}Options")
            operator.builtinOptions = getattr(schema, f"{builtin.options}OptionsT")(**fields, **builtin.fixed)
        self.operators.append(operator)

    def finish(self, inputs: Mapping[str, int], outputs: Mapping[str, int]) -> bytes:
        if sum(buffer.data.size for buffer in self.buffers[1:]) > _LARGEST_FILE:
            raise ExpressionError("error in export: the constants do not fit in a TFLite flatbuffer's 2 GiB")
        subgraph = schema.SubGraphT(self.tensors, [*inputs.values()], [*outputs.values()], self.operators, "main")
        ends = ([schema.TensorMapT(name, index) for name, index in end.items()] for end in (inputs, outputs))
        model = schema.ModelT(
            version=_SCHEMA_VERSION,
            operatorCodes=[_operator_code(*code) for code in self.codes],
            subgraphs=[subgraph],
            description="taut",
            buffers=self.buffers,
            signatureDefs=[schema.SignatureDefT(*ends, SIGNATURE)],
        )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def _operator_code(name: str, version: int) -> Any:
    code = getattr(schema.BuiltinOperator, name)
    one_byte = min(code, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    return schema.OperatorCodeT(deprecatedBuiltinCode=one_byte, version=version, builtinCode=code)


def write(model: Model, single_precision: bool) -> bytes:
    leaves = model.frozen_leaves(TARGET.name)
    if single_precision:
        singles = {x: narrowed(x) for x in leaves.values()}
        leaves = {x: singles[stand_in] for x, stand_in in leaves.items()}
    roots = lower(list(model.outputs.values()), leaves, replace(TARGET, narrows=single_precision))
    writer = _Writer(roots)
    inputs = {name: writer.tensor(leaves[x], name) for name, x in model.inputs.items()}
    indices = interpret(roots, writer.visit, {leaves[x]: inputs[name] for name, x in model.inputs.items()})
    outputs = dict(zip(model.outputs, indices, strict=True))
    for name, index in outputs.items():
        if index >= len(inputs):
            writer.tensors[index].name = name
    return writer.finish(inputs, outputs)
