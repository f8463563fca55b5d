"""ONNX models, in any opset from 11 on. The table lists only dtypes that ONNX Runtime has kernels for."""

import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from taut.dtypes import INT32, INT64, Array, DType
from taut.errors import ExpressionError, import_extra
from taut.export import control
from taut.export.lowering import lower
from taut.export.model import Model
from taut.export.target import BOOLEAN, EVERY, FLOATS, INTEGERS, NUMBERS, SINGLE, Kernel, Target
from taut.graph import Node, interpret
from taut.graph.leaves import DATA
from taut.graph.sizes import symbols_of

onnx = import_extra("onnx", "onnx")
_type_of = onnx.helper.np_dtype_to_tensor_dtype

OLDEST_OPSET = 11  # which brought Range, Round and CumSum
_HELD = EVERY - {"bfloat16"}  # for which ONNX Runtime has few kernels


class Writer:
    """Gathers nodes and constants, under names that are not taken."""

    def __init__(self, opset: int, taken: Container[str]) -> None:
        self.opset = opset
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._names = (name for number in itertools.count() if (name := f"taut_{number}") not in taken)
        self._arrays: dict[int, str] = {}
        self._longs: dict[str, str] = {}
        self._lists: dict[tuple[Any, ...], str] = {}

    def name(self) -> str:
        return next(self._names)

    def constant(self, array: Array) -> str:
        self.constants.append(onnx.numpy_helper.from_array(array, name := self.name()))
        return name

    def integers(self, values: Any, dtype: DType = INT64) -> str:
        if (values, dtype) not in self._lists:
            self._lists[values, dtype] = self.constant(np.array(values, dtype))
        return self._lists[values, dtype]

    def add(self, kind: str, *inputs: str, results: int = 1, **attrs: Any) -> str:
        """Add a node, and give its last result."""
        outputs = [self.name() for _ in range(results)]
        self.nodes.append(onnx.helper.make_node(kind, inputs, outputs, outputs[-1], **attrs))
        return outputs[-1]

    def short(self, x: str) -> str:
        """Lengths or places, from ONNX's int64 to the int32 that rules compute in."""
        self._longs[name := self.cast(x, INT32)] = x
        return name

    def cast(self, x: str, dtype: DType) -> str:
        if dtype == INT64 and x in self._longs:
            return self._longs[x]
        return self.add("Cast", x, to=_type_of(dtype))

    def long(self, node: Node, x: str) -> str:
        """A shape or an index in the int64 that ONNX wants."""
        if node.op is DATA and node.ndim == 1 and node.attrs["array"].size < 64:
            return self.integers(tuple(node.attrs["array"].tolist()))
        return x if node.dtype == INT64 else self.cast(x, INT64)

    def with_axes(self, kind: str, since: int, x: str, axes: tuple[int, ...], **attrs: Any) -> str:
        """`since` is the opset in which the axes turned from an attribute into an input."""
        if self.opset < since:
            return self.add(kind, x, axes=axes, **attrs)
        return self.add(kind, x, self.integers(axes), **attrs)

    def write(self, model: Model, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> None:
        """Add a model's nodes. The mappings give the name in the graph of each input and output."""
        target = target_for(self.opset)
        roots = lower(list(model.outputs.values()), model.frozen_leaves(target.name), target)
        first = len(self.nodes)
        results = interpret(roots, self._visit, {x: inputs[name] for name, x in model.inputs.items()})
        made, renamed = {name for node in self.nodes[first:] for name in node.output}, {}
        for name, result in zip(model.outputs, results, strict=True):
            if result in made and result not in renamed:
                renamed[result] = outputs[name]
            else:
                self.nodes.append(onnx.helper.make_node("Identity", [result], [outputs[name]], self.name()))
        for node in nested(self.nodes[first:]):
            rename(node.input, renamed)
            rename(node.output, renamed)
        self.nodes[first:] = _needed(self.nodes[first:], outputs.values())
        read = {name for node in nested(self.nodes) for name in node.input}
        self.constants = [constant for constant in self.constants if constant.name in read]
        self._lists.clear()
        self._longs.clear()
        self._arrays.clear()

    def _visit(self, node: Node, operands: list[Any]) -> Any:
        if node.op is DATA:
            array = node.attrs["array"]
            if id(array) not in self._arrays:
                self._arrays[id(array)] = self.constant(array)
            return self._arrays[id(array)]
        if node.op is control.RESULT:
            return operands[0][node.attrs["position"]]
        if bodies := control.bodies_of(node):
            return (self._loop if node.op is control.LOOP else self._branch)(operands, *bodies)
        form = target_for(self.opset).kernels[node.op.name].form
        return self.add(form, *operands) if isinstance(form, str) else form(self, node, *operands)

    def _branch(self, operands: list[str], then: control.Body, otherwise: control.Body) -> Any:
        first, second = (self._graph(body, [], operands[1:]) for body in (then, otherwise))
        self.add("If", operands[0], results=len(then.results), then_branch=first, else_branch=second)
        return list(self.nodes[-1].output)

    def _loop(self, operands: list[str], body: control.Body) -> Any:
        """ONNX gives a body the iteration's number, which is not needed, and keeps the condition to itself."""
        count = len(body.results)
        inputs = [described(self.name(), x, False) for x in (control.parameter((), INT64), *body.parameters[:count])]
        inner = self._graph(body, inputs, [*(x.name for x in inputs[1:]), *operands[count:]])
        self.add("Loop", "", *operands[:count], results=count - 1, body=inner)
        return [None, *self.nodes[-1].output]

    def _graph(self, body: control.Body, inputs: list[Any], names: list[str]) -> Any:
        """A body reads the values around it by their names."""
        outer, self.nodes = self.nodes, []
        results = interpret(body.results, self._visit, dict(zip(body.parameters, names, strict=True)))
        # Each result needs a name of its own. ONNX Runtime loses one of two Identities when it inlines a branch.
        results = [self.add("Cast", name, to=_type_of(x.dtype)) for name, x in zip(results, body.results, strict=True)]
        nodes, self.nodes = _needed(self.nodes, results), outer
        outputs = [described(name, x, False) for name, x in zip(results, body.results, strict=True)]
        for output in outputs:  # a length that is fixed on one path may be another on the next
            for dim in output.type.tensor_type.shape.dim:
                dim.Clear()
        return onnx.helper.make_graph(nodes, self.name(), inputs, outputs)


def graphs_in(node: Any) -> list[Any]:
    """The bodies of a branch or a loop."""
    return [
        body
        for attribute in node.attribute
        for body in ([attribute.g] if attribute.HasField("g") else attribute.graphs)
    ]


def nested(nodes: Iterable[Any]) -> Iterator[Any]:
    for node in nodes:
        yield node
        for body in graphs_in(node):
            yield from nested(body.node)


def _needed(nodes: list[Any], outputs: Iterable[str]) -> list[Any]:
    read, live = set(outputs), []
    for node in reversed(nodes):
        if not read.isdisjoint(node.output):
            read.update(name for each in nested([node]) for name in each.input)
            live.append(node)
    return live[::-1]


def rename(names: Any, renamed: Mapping[str, str]) -> None:
    names[:] = [renamed.get(name, name) for name in names]


def _reduction(kind: str) -> Callable[..., str]:
    since = 13 if kind == "ReduceSum" else 18
    return lambda w, node, x: w.with_axes(kind, since, x, node.attrs["axes"], keepdims=int(node.attrs["keepdims"]))


def _with_axis(kind: str, **attrs: Any) -> Callable[..., str]:
    return lambda w, node, *operands: w.add(kind, *operands, axis=node.attrs["axis"], **attrs)


def _on_last_axis(kind: str) -> Callable[..., str]:
    return lambda w, node, *operands: w.add(kind, *operands, axis=node.ndim - 1)


def _number(node: Node) -> Any:
    return node.attrs["array"] if node.op is DATA and node.attrs["array"].size == 1 else None


def _source(node: Node) -> Node:
    """What a node reads, past the views that ONNX Runtime's optimiser may move away."""
    while node.op.name in ("transpose", "bare_reshape", "bare_expand"):
        node = node.args[0]
    return node


def _scales(node: Node) -> bool:
    return node.op.name in ("multiply", "divide") and any(_number(x) is not None for x in node.args)


def _fenced(w: Writer, x: str) -> str:
    """A copy, across which the optimiser fuses nothing."""
    return w.add("Sum", x)


def _arithmetic(kind: str, w: Writer, node: Node, x: str, y: str) -> str:
    """In forms that the optimiser leaves alone, where its rewrite would change a value."""
    left, right = map(_number, node.args)
    if kind == "Div" and left == 1 and node.dtype.kind != "u":  # (1 / a) * b would become b / a
        return w.add("Div", w.constant(-left), w.add("Neg", y))
    if node.dtype.kind != "f":
        return w.add(kind, x, y)
    if (kind == "Add" and left == 0) or (kind in ("Add", "Sub") and right == 0):  # it would be dropped, and -0.0 kept
        zero, other = (x, y) if right is None else (y, x)
        return w.add("Where", w.add("Equal", other, zero), w.constant(np.zeros((), node.dtype)), other)
    if _scales(node):  # it would be inverted, and moved into a matrix product
        x, y = (
            _fenced(w, n) if _source(a).op.name == "bare_matmul" else n for a, n in zip(node.args, (x, y), strict=True)
        )
    return w.add(kind, x, y)


def _matmul(w: Writer, node: Node, *operands: str) -> str:
    pairs = zip(map(_source, node.args), operands, strict=True)
    return w.add("MatMul", *(_fenced(w, name) if _scales(x) and x.dtype.kind == "f" else name for x, name in pairs))


def _reshape(w: Writer, node: Node, x: str, shape: str) -> str:
    shape = w.long(node.args[1], shape)
    if node.args[1].op is DATA and 0 not in node.shape:
        return w.add("Reshape", x, shape)
    if w.opset >= 14:
        return w.add("Reshape", x, shape, allowzero=1)
    if 0 in node.shape:
        return _zeros(w, shape, node.dtype)
    # A length of 0 would copy the operand's. As -1 it is inferred, and two of them are an error.
    return w.add("Reshape", x, w.add("Where", w.add("Equal", shape, w.integers(0)), w.integers(-1), shape))


def _zeros(w: Writer, shape: str, dtype: DType) -> str:
    return w.add("ConstantOfShape", shape, value=onnx.numpy_helper.from_array(np.zeros(1, dtype)))


def _slice(w: Writer, node: Node, x: str) -> str:
    starts, stops, steps = node.attrs.values()
    return w.add("Slice", x, *map(w.integers, (starts, stops, tuple(range(node.ndim)), steps)))


def _scatter(w: Writer, node: Node, indices: str, values: str, shape: str) -> str:
    zeros = _zeros(w, w.long(node.args[2], shape), node.dtype)
    adds: dict[str, Any] = {"reduction": "add"} if node.op.name == "bare_scatter" else {}
    return w.add("ScatterND", zeros, w.long(node.args[0], indices), values, **adds)


def _put(w: Writer, node: Node, x: str, rows: str, positions: str) -> str:
    return w.add("ScatterND", x, w.with_axes("Unsqueeze", 13, w.long(node.args[2], positions), (1,)), rows)


def _gather_rows(w: Writer, node: Node, x: str, indices: str) -> str:
    return w.add("GatherElements", x, w.cast(indices, INT64), axis=node.ndim - 1)


def _top(w: Writer, node: Node, x: str, count: str) -> str:
    known = node.shape[-1]
    count = w.integers((known,)) if isinstance(known, int) else w.add("Reshape", w.cast(count, INT64), w.integers((1,)))
    return w.short(w.add("TopK", x, count, results=2))


def _quantize(w: Writer, node: Node, x: str) -> str:
    scale, zero = np.array(node.attrs["scale"], np.float32), np.array(node.attrs["zero_point"], node.dtype)
    return w.add("QuantizeLinear", x, w.constant(scale), w.constant(zero))


_ON_FLOATS = {name: name.title() for name in ("floor", "ceil", "sqrt", "exp", "log", "sin", "cos", "tanh")}
_ON_FLOATS |= {"absolute": "Abs", "rint": "Round", "power": "Pow", "isnan": "IsNaN"}
_ON_FLOATS |= {"bare_where": "Where", "bare_maximum": "Max", "bare_minimum": "Min"}
_ON_SINGLES = {name: name.title() for name in ("tan", "sinh", "cosh")}
_ON_SINGLES |= {"arcsin": "Asin", "arccos": "Acos", "arctan": "Atan"}
_ON_NUMBERS = {"negative": "Neg", "less": "Less", "greater": "Greater"}

_KERNELS = {
    **{name: Kernel(kind, FLOATS) for name, kind in _ON_FLOATS.items()},
    **{name: Kernel(kind, SINGLE) for name, kind in _ON_SINGLES.items()},
    **{name: Kernel(kind, NUMBERS) for name, kind in _ON_NUMBERS.items()},
    **{f"logical_{name}": Kernel(name.title(), BOOLEAN) for name in ("and", "or", "not")},
    **{name: Kernel(partial(_arithmetic, name[:3].title()), NUMBERS) for name in ("add", "subtract", "multiply")},
    "divide": Kernel(partial(_arithmetic, "Div"), FLOATS),
    "bare_matmul": Kernel(_matmul, NUMBERS),
    "erf": Kernel(lambda w, node, x: _fenced(w, w.add("Erf", x)), SINGLE),  # or anything near a GELU becomes one
    "equal": Kernel("Equal", NUMBERS | BOOLEAN),
    "where": Kernel("Where", INTEGERS | {"uint8"}),
    "bare_astype": Kernel(lambda w, node, x: w.cast(x, node.dtype), _HELD),
    "fmod": Kernel(lambda w, node, x, y: w.add("Mod", x, y, fmod=1), FLOATS),
    "bare_truncate_divide": Kernel(partial(_arithmetic, "Div"), INTEGERS),
    # ONNX Runtime's Sigmoid is left out: it has two digits at -12, and none at -17.
    "softmax": Kernel(_on_last_axis("Softmax"), FLOATS),
    "log_softmax": Kernel(_on_last_axis("LogSoftmax"), FLOATS),
    "bare_quantize_exactly": Kernel(_quantize, SINGLE),
    # On integers these two round through float64, and saturate.
    "bare_sum": Kernel(_reduction("ReduceSum"), FLOATS),
    "bare_prod": Kernel(_reduction("ReduceProd"), FLOATS),
    "bare_max": Kernel(_reduction("ReduceMax"), NUMBERS),
    "bare_min": Kernel(_reduction("ReduceMin"), NUMBERS),
    "bare_argmax": Kernel(_with_axis("ArgMax", keepdims=0), FLOATS | {"int32"}),
    "bare_argmin": Kernel(_with_axis("ArgMin", keepdims=0), FLOATS | {"int32"}),
    "bare_cumsum": Kernel(lambda w, node, x: w.add("CumSum", x, w.integers(node.attrs["axis"])), NUMBERS),
    "bare_shape": Kernel(lambda w, node, x: w.short(w.add("Shape", x)), _HELD),
    "bare_range": Kernel(
        lambda w, node, n: w.add("Range", w.integers(0, INT32), n, w.integers(1, INT32)), frozenset({"int32"})
    ),
    "bare_reshape": Kernel(_reshape, _HELD),
    "bare_expand": Kernel(lambda w, node, x: w.with_axes("Unsqueeze", 13, x, (node.attrs["axis"],)), _HELD),
    "bare_broadcast": Kernel(lambda w, node, x, shape: w.add("Expand", x, w.long(node.args[1], shape)), _HELD),
    "bare_slice": Kernel(_slice, _HELD),
    **dict.fromkeys(("gather", "bare_gather"), Kernel(_with_axis("Gather"), _HELD)),
    "bare_gather_rows": Kernel(_gather_rows, _HELD),
    "bare_place": Kernel(_scatter, NUMBERS),
    "put": Kernel(_put, _HELD),
    "bare_nonzero": Kernel(lambda w, node, x: w.add("Transpose", w.add("NonZero", x)), BOOLEAN),
    "bare_top": Kernel(_top, NUMBERS),
    "transpose": Kernel(lambda w, node, x: w.add("Transpose", x, perm=node.attrs["axes"]), _HELD),
    "concatenate": Kernel(_with_axis("Concat"), _HELD),
}
_SINCE = {
    12: {"less_equal": Kernel("LessOrEqual", NUMBERS), "greater_equal": Kernel("GreaterOrEqual", NUMBERS)},
    14: {"bare_truncate_divide": Kernel(partial(_arithmetic, "Div"), INTEGERS | {"uint64"})},
    16: {"bare_scatter": Kernel(_scatter, NUMBERS)},
    18: {f"bitwise_{name}": Kernel(f"Bitwise{name.title()}", INTEGERS) for name in ("and", "or", "xor")},
}


@cache
def target_for(opset: int) -> Target:
    newer = {name: kernel for since, kernels in _SINCE.items() if since <= opset for name, kernel in kernels.items()}
    return Target("ONNX", _KERNELS | newer, _HELD, edition=f" in opset {opset}")


def described(name: str, node: Node, names_axes: bool = True) -> Any:
    """A length that the values decide has no name."""
    dims = [n if isinstance(n, int) else str(n) if names_axes and not any(symbols_of(n)) else None for n in node.shape]
    return onnx.helper.make_tensor_value_info(name, _type_of(node.dtype), dims)


def write(model: Model, opset: int) -> Any:
    if not isinstance(opset, int) or not OLDEST_OPSET <= opset <= onnx.defs.onnx_opset_version():
        known = f"{OLDEST_OPSET} to {onnx.defs.onnx_opset_version()}"
        raise ExpressionError(f"error in export: `opset` must be an integer from {known}, not {opset!r}")
    names = {name: name for name in (*model.inputs, *model.outputs)}
    writer = Writer(opset, names)
    writer.write(model, names, names)
    inputs, outputs = ([described(*item) for item in end.items()] for end in (model.inputs, model.outputs))
    graph = onnx.helper.make_graph(writer.nodes, "main", inputs, outputs, writer.constants)
    opsets = [onnx.helper.make_opsetid("", opset)]
    return onnx.helper.make_model_gen_version(graph, producer_name="taut", opset_imports=opsets)
