"""TFLite flatbuffers of built-in operators, written with LiteRT's schema classes. TensorFlow is not needed."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from taut.dtypes import BOOL, INT32, Array, name_of
from taut.errors import ExpressionError, import_extra
from taut.export import control, portable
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
    **{name: name.upper() for name in ("floor", "ceil", "tanh")},
    **{f"bare_{name}": name.upper() for name in ("maximum", "minimum", "exp", "log", "sqrt", "sin", "cos")},
    **{"rint": "ROUND", "absolute": "ABS", "bare_remainder": "FLOOR_MOD"},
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
        "bare_gather_rows": Kernel(Builtin("GATHER", "Gather", version=5), _MOVED),
        "bare_expand": Kernel(Builtin("EXPAND_DIMS", operands=("axis",)), EVERY - {"uint64"}),
        "paste": Kernel(Builtin("DYNAMIC_UPDATE_SLICE"), _NUMBERS | BOOLEAN | {"int8"}),
        "bare_nonzero": Kernel(Builtin("WHERE"), BOOLEAN),
        "bare_top": Kernel(Builtin("TOPK_V2"), _NUMBERS | {"int8", "uint8"}),
        "softmax": Kernel(Builtin("SOFTMAX", "Softmax", fixed={"beta": 1.0}), SINGLE),
        "log_softmax": Kernel(Builtin("LOG_SOFTMAX"), SINGLE),
        "sigmoid": Kernel(Builtin("LOGISTIC"), SINGLE),
        "bare_quantize": Kernel(Builtin("QUANTIZE"), SINGLE),
        "transpose": Kernel(Builtin("TRANSPOSE", operands=("axes",)), _MOVED, 6),
        "concatenate": Kernel(Builtin("CONCATENATION", "Concatenation", {"axis": "axis"}), _MOVED),
    },
    dtypes=EVERY,
    broadcast_rank=4,
    wants_long_rows=True,
)


class _AlignedBuffer(schema.BufferT):  # type: ignore[misc, name-defined]
    def Pack(self, builder: Any) -> Any:
        builder.Prep(_ALIGNMENT, self.data.size)
        return super().Pack(builder)


def _shared_views(roots: list[Node], computed: Collection[Node]) -> set[Node]:
    """Reshapes and bitcasts of a value that something else reads too.

    LiteRT lets the only reader of a view overwrite it, and so can corrupt that value. Each of these views is therefore
    given a second reader, which takes its shape and costs nothing. The `computed` leaves are a model's own results.
    """
    order = topological(roots)
    readers = Counter([*roots, *(x for node in order for x in node.args)])
    views: set[Node] = set()
    for node in order:
        if node.op.name in ("bare_reshape", "bare_expand", "bitcast"):
            x = node.args[0]
            if (x.args or x in computed) and (readers[x] > 1 or x in views):
                views.add(node)
    return views


def _is_fixed(node: Node) -> bool:
    return all(isinstance(dim, int) for dim in node.shape)


def _copied(x: Node) -> Node:
    shape = portable.shape_vector(x.shape) if _is_fixed(x) else portable.shape_of(x)
    return portable.make("bare_reshape", (x, shape), x.shape, x.dtype)


class Writer:
    """Adds tensors and operators to a subgraph."""

    def __init__(self, model: Any, subgraph: Any) -> None:
        self.model, self.subgraph, self.tensors, self.buffers = model, subgraph, subgraph.tensors, model.buffers
        self._arrays: dict[int, tuple[Array, int]] = {}  # which the bodies of branches and loops share
        self.codes = model.operatorCodes = model.operatorCodes or []
        subgraph.operators = subgraph.operators or []
        self._shared_views: set[Node] = set()
        self._places: dict[Node, int] = {}  # the results that go into tensors of the model

    def add(
        self, model: Model, single_precision: bool, given: Mapping[str, int] = {}, into: Mapping[str, int] = {}
    ) -> tuple[dict[str, int], dict[str, int]]:
        """Write a model's operators, and give its inputs' and outputs' tensors. Some of those may exist already."""
        leaves = model.frozen_leaves(TARGET.name)
        if single_precision:
            singles = {x: narrowed(x) for x in model.inputs.values()}
            leaves = {x: singles.get(stand_in, stand_in) for x, stand_in in leaves.items()}
        lowered = lower(list(model.outputs.values()), leaves, replace(TARGET, narrows=single_precision))
        roots = [self._placed(root, into.get(name)) for name, root in zip(model.outputs, lowered, strict=True)]
        inputs = {
            name: given[name] if name in given else self.tensor(leaves[x], name) for name, x in model.inputs.items()
        }
        self._shared_views = _shared_views(roots, [leaves[model.inputs[name]] for name in given])
        first = len(self.tensors)
        indices = interpret(roots, self._visit, {leaves[x]: inputs[name] for name, x in model.inputs.items()})
        for name, index in zip(model.outputs, indices, strict=True):
            if index >= first:
                self.tensors[index].name = name
        return inputs, dict(zip(model.outputs, indices, strict=True))

    def _placed(self, root: Node, tensor: int | None) -> Node:
        """A node of its own for a result that goes into a given tensor. Only a reshape may give codes parameters."""
        if root.op is DATA and not root.attrs["array"].size:  # an empty buffer stands for no data
            root = portable.stretched(data(np.zeros((), root.dtype)), root.shape)
        if root.op is control.RESULT and (tensor is not None or not _is_fixed(root)):
            root = _copied(root)  # an empty result of a branch keeps its old memory, and Python cannot read it
        if tensor is None:
            return root
        writes_it = root.op.name in ("bare_quantize", "bare_reshape") or (root.args and root.dtype.kind == "f")
        # A twin, so that nothing else reads the model's tensor.
        placed = Node(root.op, root.args, root.attrs, root.shape, root.dtype) if writes_it else _copied(root)
        self._places[placed] = tensor
        return placed

    def tensor(self, node: Node, name: str | None = None) -> int:
        tensor = schema.TensorT(
            name=name or f"{node.op.name.removeprefix('bare_')}_{len(self.tensors)}",
            type=getattr(schema.TensorType, name_of(node.dtype).upper()),
            shape=[dim if isinstance(dim, int) else 1 for dim in node.shape],
            hasRank=True,
        )
        if not _is_fixed(node):
            tensor.shapeSignature = [dim if isinstance(dim, int) else -1 for dim in node.shape]
        if node.op is DATA:
            tensor.buffer = self._buffer(node.attrs["array"])
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def _buffer(self, array: Array) -> int:
        if id(array) not in self._arrays:
            self._arrays[id(array)] = array, len(self.buffers)
            self.buffers.append(schema.BufferT(np.frombuffer(array.tobytes(), np.uint8)))
        return self._arrays[id(array)][1]

    def _integers(self, values: Any) -> int:
        return self.tensor(data(np.array(values, INT32)))

    def _subgraph(self, parameters: Sequence[Node], results: Sequence[Node], is_dynamic: bool) -> int:
        """The first parameter is a condition.

        LiteRT checks the shapes in a body that may never run, and lets a branch's results share memory, unless a
        tensor before them has a size that the values decide. A dynamic body starts with such a tensor.
        """
        number = len(self.model.subgraphs)
        self.model.subgraphs.append(subgraph := schema.SubGraphT([], name=f"body_{number}"))
        inner = Writer(self.model, subgraph)
        inner.codes = self.model.operatorCodes = self.codes
        inner._arrays, inner._shared_views = self._arrays, _shared_views(list(results), parameters)
        given = {x: inner.tensor(x) for x in parameters}
        if is_dynamic:
            interpret([portable.nonzero(portable.reshaped(parameters[0], (1,)))], inner._visit, given)
        subgraph.inputs, subgraph.outputs = list(given.values()), interpret(results, inner._visit, given)
        return number

    def _branch(self, inputs: list[int], then: control.Body, otherwise: control.Body) -> list[int]:
        fields = {
            name: self._subgraph([control.parameter((), BOOL), *body.parameters], body.results, is_dynamic=True)
            for name, body in (("thenSubgraphIndex", then), ("elseSubgraphIndex", otherwise))
        }
        outputs = [self.tensor(x) for x in map(control.either, then.results, otherwise.results)]
        self._operator(Builtin("IF", "If", fixed=fields), [inputs[0], *inputs], outputs, {})
        return outputs

    def _loop(self, inputs: list[int], body: control.Body) -> list[int]:
        """It passes on all of its operands. LiteRT overwrites them one by one, so one that moves is copied first."""
        own = body.parameters
        results = [
            _copied(x) if x in own and x is not place else x for x, place in zip(body.results, own, strict=False)
        ]
        fields = {
            "condSubgraphIndex": self._subgraph(own, own[:1], is_dynamic=False),
            "bodySubgraphIndex": self._subgraph(own, [*results, *own[len(results) :]], not all(map(_is_fixed, own))),
        }
        outputs = [self.tensor(x) for x in own]
        self._operator(Builtin("WHILE", "While", fixed=fields), inputs, outputs, {})
        return outputs

    def _visit(self, node: Node, inputs: list[Any]) -> Any:
        if node.op is DATA:
            return self.tensor(node)
        if node.op is control.RESULT:
            return inputs[0][node.attrs["position"]]
        if bodies := control.bodies_of(node):
            return (self._loop if node.op is control.LOOP else self._branch)(inputs, *bodies)
        builtin: Builtin = TARGET.kernels[node.op.name].form
        inputs += [self._integers(node.attrs[name]) for name in builtin.operands]
        if builtin.code == "RANGE":
            inputs = [self._integers(0), *inputs, self._integers(1)]
        if node.op.name == "bare_gather_rows":
            builtin = builtin._replace(fixed={"axis": node.ndim - 1, "batchDims": node.ndim - 1})
        outputs = [self._places[node] if node in self._places else self._result(node, inputs[0])]
        if builtin.code == "TOPK_V2":  # which gives the values too
            outputs.insert(0, self.tensor(Node(node.op, (), {}, node.shape, node.args[0].dtype)))
        self._operator(builtin, inputs, outputs, node.attrs)
        if node in self._shared_views:
            shape = self.tensor(portable.shape_of(node))
            self._operator(TARGET.kernels["bare_shape"].form, outputs, [shape], {})
        return outputs[-1]

    def _result(self, node: Node, operand: int) -> int:
        index = self.tensor(node)
        if node.op.name == "bare_quantize":
            scale, zero = [node.attrs["scale"]], [node.attrs["zero_point"]]
            self.tensors[index].quantization = schema.QuantizationParametersT(scale=scale, zeroPoint=zero)
        elif node.dtype == node.args[0].dtype and node.dtype.kind in "iu":  # only views keep codes as they are
            self.tensors[index].quantization = self.tensors[operand].quantization
        return index

    def _code(self, builtin: Builtin) -> int:
        code = getattr(schema.BuiltinOperator, builtin.code)
        for index, known in enumerate(self.codes):
            if (max(known.builtinCode, known.deprecatedBuiltinCode), known.version) == (code, builtin.version):
                return index
        one_byte = min(code, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
        self.codes.append(
            schema.OperatorCodeT(deprecatedBuiltinCode=one_byte, version=builtin.version, builtinCode=code)
        )
        return len(self.codes) - 1

    def _operator(self, builtin: Builtin, inputs: list[int], outputs: list[int], attrs: Mapping[str, Any]) -> None:
        operator = schema.OperatorT(self._code(builtin), inputs, outputs)
        if builtin.options is not None:
            fields = {field: attrs[name] for field, name in builtin.fields.items()}
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{builtin.options}Options")
            operator.builtinOptions = getattr(schema, f"{builtin.options}OptionsT")(**fields, **builtin.fixed)
        self.subgraph.operators.append(operator)

    def finish(self, signature: Any, inputs: Mapping[str, int], outputs: Mapping[str, int]) -> None:
        self.subgraph.inputs, self.subgraph.outputs = [*inputs.values()], [*outputs.values()]
        ends = ([schema.TensorMapT(name, index) for name, index in end.items()] for end in (inputs, outputs))
        signature.inputs, signature.outputs = ends


def packed(model: Any) -> bytes:
    sizes = [0 if buffer.data is None else buffer.data.size for buffer in model.buffers]
    if sum(sizes) > _LARGEST_FILE:
        raise ExpressionError("error in export: the constants do not fit in a TFLite flatbuffer's 2 GiB")
    model.buffers = [_AlignedBuffer(x.data) if size else x for x, size in zip(model.buffers, sizes, strict=True)]
    builder = flatbuffers.Builder(min(sum(sizes) + 2**16, _LARGEST_FILE))
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def write(model: Model, single_precision: bool) -> bytes:
    subgraph, signature = schema.SubGraphT([], name="main"), schema.SignatureDefT(signatureKey=SIGNATURE)
    file = schema.ModelT(_SCHEMA_VERSION, subgraphs=[subgraph], description="taut", signatureDefs=[signature])
    file.buffers = [schema.BufferT()]  # the first stands for no data
    writer = Writer(file, subgraph)
    writer.finish(signature, *writer.add(model, single_precision))
    return packed(file)
