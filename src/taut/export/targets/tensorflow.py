"""Operations in a TensorFlow graph, with placeholders, variables and assignment."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from taut.errors import ExpressionError, import_extra
from taut.export import control
from taut.export.lengths import unknown_length
from taut.export.lowering import lower
from taut.export.model import Model
from taut.export.target import BOOLEAN, EVERY, FLOATS, INTEGERS, NUMBERS, SINGLE, Kernel, Target
from taut.graph import Node, input_node, interpret
from taut.graph.leaves import DATA
from taut.tensors import ASSIGN, UserOperation

tf = import_extra("tensorflow", "tensorflow")

_LEGAL_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./>-]*")
# A session's optimiser turns x / 41 into x * (1 / 41), and (x + c) - c into x, if it can see the constants.
_REARRANGED = frozenset({"add", "subtract", "multiply", "divide"})


def _reduction(reduce: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axes, keepdims, name: reduce(x, axes, keepdims, name)


def _slice(x: Any, starts: Any, stops: Any, steps: Any, name: str) -> Any:
    return tf.strided_slice(x, starts, stops, steps, name=name)


_ON_FLOATS = {
    **{name: name for name in ("floor", "ceil", "rint", "sqrt", "exp", "expm1", "log", "log1p", "erfc")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{"isnan": "is_nan", "isinf": "is_inf", "isfinite": "is_finite", "power": "pow"},
    **{"bare_maximum": "maximum", "bare_minimum": "minimum"},
}
_ON_NUMBERS = ("add", "subtract", "multiply", "negative", "less", "less_equal", "greater", "greater_equal")


def _has_own_operation(node: Node) -> bool:
    return isinstance(node.op, UserOperation) and hasattr(node.op.instance, "create_operation")


TARGET = Target(
    "TensorFlow",
    {
        **{name: Kernel(getattr(tf.math, spelled), FLOATS) for name, spelled in _ON_FLOATS.items()},
        **{name: Kernel(getattr(tf, name), NUMBERS) for name in _ON_NUMBERS},
        **{name: Kernel(getattr(tf, name), NUMBERS | BOOLEAN) for name in ("equal", "not_equal")},
        **{name: Kernel(getattr(tf, name), BOOLEAN) for name in ("logical_and", "logical_or")},
        # The optimiser turns the LogicalNot of x < y into x >= y, which differs for NaN.
        "logical_not": Kernel(lambda x, name: tf.equal(x, False, name), BOOLEAN),
        **{
            f"bitwise_{name}": Kernel(getattr(tf.bitwise, f"bitwise_{name}"), INTEGERS) for name in ("and", "or", "xor")
        },
        **{f"bare_{name}": Kernel(_reduction(getattr(tf, f"reduce_{name}")), NUMBERS) for name in ("sum", "prod")},
        **{f"bare_{name}": Kernel(_reduction(getattr(tf, f"reduce_{name}")), NUMBERS) for name in ("max", "min")},
        **{
            f"bare_{name}": Kernel(getattr(tf.math, name), NUMBERS)
            for name in ("argmax", "argmin", "cumsum", "cumprod")
        },
        "absolute": Kernel(tf.abs, NUMBERS),
        "divide": Kernel(tf.realdiv, FLOATS),
        "erf": Kernel(tf.math.erf, SINGLE),  # in float64 it gives NaN for infinity
        "fmod": Kernel(tf.truncatemod, FLOATS),
        "bare_truncate_divide": Kernel(tf.truncatediv, INTEGERS | {"uint64"}),
        "where": Kernel(tf.where, EVERY),
        "bare_astype": Kernel(tf.cast, EVERY),
        "bitcast": Kernel(lambda x, dtype, name: tf.bitcast(x, dtype, name), EVERY),
        "bare_any": Kernel(_reduction(tf.reduce_any), BOOLEAN),
        "bare_matmul": Kernel(tf.matmul, NUMBERS),
        "bare_shape": Kernel(lambda x, name: tf.shape(x, tf.int32, name), EVERY),
        "bare_range": Kernel(tf.range, frozenset({"int32"})),
        "bare_reshape": Kernel(tf.reshape, EVERY),
        "bare_broadcast": Kernel(tf.broadcast_to, EVERY, 5),
        "bare_slice": Kernel(_slice, EVERY, 8),
        "bare_expand": Kernel(tf.expand_dims, EVERY),
        "bare_gather": Kernel(tf.gather, EVERY),
        "bare_gather_rows": Kernel(lambda x, at, name: tf.gather(x, at, batch_dims=x.shape.rank - 1, name=name), EVERY),
        "bare_softmax": Kernel(tf.nn.softmax, FLOATS),
        "log_softmax": Kernel(tf.nn.log_softmax, FLOATS),
        "sigmoid": Kernel(tf.sigmoid, FLOATS),
        "bare_scatter": Kernel(tf.scatter_nd, NUMBERS),
        "put": Kernel(lambda x, rows, at, name: tf.tensor_scatter_nd_update(x, at[:, None], rows, name=name), EVERY),
        "bare_nonzero": Kernel(tf.where, BOOLEAN),
        "bare_top": Kernel(lambda x, count, name: tf.math.top_k(x, count, name=name).indices, NUMBERS),
        "transpose": Kernel(lambda x, axes, name: tf.transpose(x, axes, name=name), EVERY),
        "concatenate": Kernel(lambda *parts, axis, name: tf.concat(parts, axis, name), EVERY),
    },
    dtypes=EVERY,
    broadcast_rank=5,
    keeps=lambda node: node.op is ASSIGN or _has_own_operation(node),
)


def _dims(node: Node) -> list[int | None]:
    return [dim if isinstance(dim, int) else None for dim in node.shape]


def _numbered_names(graph: Any) -> Callable[[], str]:
    names = (f"operation_{number}" for number in itertools.count())
    return (name for name in names if graph.unique_name(name, mark_as_used=False).endswith(name)).__next__


class _Writer:
    def __init__(self, graph: Any, id_gen: Callable[[], str]) -> None:
        self.graph, self.id_gen = graph, id_gen
        self.variables: dict[str, Any] = {}
        self.reads: list[Any] = []

    def _existing(self, node: Node, kind: str) -> Any:
        """The operation that an earlier export, or the caller, made for this placeholder or variable."""
        name = node.attrs["name"]
        if not _LEGAL_NAME.fullmatch(name):
            raise ExpressionError(f"error in export: TensorFlow does not allow the name {name!r}")
        try:
            operation = self.graph.get_operation_by_name(name)
        except KeyError:
            return None
        if operation.type != kind or (operation.get_attr("dtype"), _shape_of(operation)) != (node.dtype, _dims(node)):
            raise ExpressionError(f"error in export: the graph has a {name!r} already, unlike this {node.describe()}")
        return operation

    def placeholder(self, node: Node) -> Any:
        if (operation := self._existing(node, "Placeholder")) is not None:
            return operation.outputs[0]
        # A name that ends in a slash is taken as it is, whatever the scope and whichever names differ only in case.
        return tf.raw_ops.Placeholder(dtype=node.dtype, shape=_dims(node), name=f"{node.attrs['name']}/")

    def bound(self, node: Node, tensor: Any) -> Any:
        """A tensor of the caller's in a placeholder's place. Lengths that it leaves open are checked at each run."""
        if tensor.dtype != node.dtype or not tensor.shape.is_compatible_with(_dims(node)):
            problem = f"{node.attrs['name']!r} is {node.describe()}, but `inputs` gives {tensor!r}"
            raise ExpressionError(f"error in export: {problem}")
        known = tensor.shape.is_subtype_of(tf.TensorShape(_dims(node)))
        if tensor.op.type == "Const":  # in which the optimiser would see a constant to rearrange
            tensor = self._hidden(tensor)
        return tensor if known else tf.ensure_shape(tensor, _dims(node), name=self.id_gen())

    def read_variable(self, node: Node) -> Any:
        name = node.attrs["name"]
        # A collection whose key is not text stays out of saved graphs.
        exported = self.graph.get_collection_ref((_Writer, name))
        if not exported:
            exported.append(node.attrs["variable"])
        if exported[0] is not node.attrs["variable"]:
            raise ExpressionError(f"error in export: two variables are named {name!r}")
        if (operation := self._existing(node, "VarHandleOp")) is not None:
            self.variables[name] = operation.outputs[0]
        else:
            self.variables[name] = tf.Variable(node.attrs["variable"].array, name=f"{name}/").handle
        self.reads.append(
            tf.raw_ops.ReadVariableOp(resource=self.variables[name], dtype=node.dtype, name=self.id_gen())
        )
        return self.reads[-1]

    def _assign(self, node: Node, value: Any) -> Any:
        # Every read sees the variables as they were before the assignments.
        with tf.control_dependencies(self.reads):
            handle = self.variables[node.args[0].attrs["name"]]
            assignment = tf.raw_ops.AssignVariableOp(resource=handle, value=value, name=self.id_gen())
        with tf.control_dependencies([assignment]):
            return tf.identity(value, name=self.id_gen())

    def _users_own(self, node: Node, instance: Any, children: list[Any]) -> Any:
        created = instance.create_operation(tf.compat.v1.get_default_graph(), children, self.id_gen)
        tensor = created.outputs[0] if isinstance(created, tf.Operation) else created
        if not tf.is_tensor(tensor) or tensor.dtype != node.dtype or not tensor.shape.is_compatible_with(_dims(node)):
            problem = f"`create_operation` must give {node.describe()}, not {tensor!r}"
            raise ExpressionError(f"error in export: {node.op.name} at {node.location}: {problem}")
        return tensor

    def _hidden(self, constant: Any) -> Any:
        return tf.raw_ops.PlaceholderWithDefault(input=constant, shape=constant.shape, name=self.id_gen())

    def _run(self, body: control.Body, operands: Sequence[Any]) -> list[Any]:
        return interpret(body.results, self.visit, dict(zip(body.parameters, operands, strict=True)))

    def _loop(self, operands: list[Any], body: control.Body) -> Any:
        count = len(body.results)
        return tf.while_loop(
            lambda goes_on, *_: goes_on,
            lambda *state: self._run(body, [*state, *operands[count:]]),
            operands[:count],
            [tf.TensorShape(_dims(x)) for x in body.parameters[:count]],
            name=self.id_gen(),
        )

    def visit(self, node: Node, children: list[Any]) -> Any:
        if node.op is control.LOOP:
            return self._loop(children, *control.bodies_of(node))
        if node.op is control.BRANCH:
            arms = (partial(self._run, body, children[1:]) for body in control.bodies_of(node))
            return tf.nest.flatten(tf.cond(children[0], *arms, name=self.id_gen()))
        if node.op is DATA:
            return tf.constant(node.attrs["array"], name=self.id_gen())
        if node.op is ASSIGN:
            return self._assign(node, children[1])
        if node.op is control.RESULT:
            tensor = children[0][node.attrs["position"]]
        elif isinstance(node.op, UserOperation):
            tensor = self._users_own(node, node.op.instance, children)
        else:
            if node.op.name in _REARRANGED and node.dtype.kind == "f":
                children = [
                    self._hidden(child) if x.op is DATA else child for x, child in zip(node.args, children, strict=True)
                ]
            tensor = TARGET.kernels[node.op.name].form(*children, **node.attrs, name=self.id_gen())
        tensor.set_shape(_dims(node))
        return tensor


def _shape_of(operation: Any) -> list[int | None] | None:
    shape = tf.TensorShape(operation.get_attr("shape"))
    return None if shape.rank is None else list(shape)


def _bound_graph(tensors: Mapping[str, Any]) -> Any:
    for name, tensor in tensors.items():
        if not tf.is_symbolic_tensor(tensor):
            problem = (
                f"`inputs` takes tensors of a graph or of a tf.function, but {name!r} is a {type(tensor).__name__}"
            )
            raise ExpressionError(f"error in export: {problem}")
    return next((tensor.graph for tensor in tensors.values()), None)


def stand_ins(tensors: Mapping[str, Any]) -> dict[str, Node]:
    """For a function's parameters. A dynamic axis may turn out as long as any other."""
    _bound_graph(tensors)
    ranked = {name: tensor for name, tensor in tensors.items() if tensor.shape.rank is not None}
    return {
        name: input_node(
            name,
            [unknown_length(f"{name} axis {k}") if n is None else n for k, n in enumerate(x.shape)],
            x.dtype.as_numpy_dtype,
        )
        for name, x in ranked.items()
    }


def write(model: Model, graph: Any, id_gen: Callable[[], str] | None, tensors: Mapping[str, Any]) -> Any:
    if unknown := [name for name in tensors if name not in model.inputs and name not in model.dependencies.unread]:
        raise ExpressionError(f"error in export: `inputs` has {unknown[0]!r}, but the inputs are {list(model.inputs)}")
    theirs = _bound_graph(tensors)
    if graph is None:  # inside a tf.function, the graph being built can read the tensors of the one around it
        current = tf.Graph() if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
        graph = current if theirs is None or tf.inside_function() else theirs
    elif not isinstance(graph, tf.Graph):
        problem = f"`graph` must be a tf.Graph, not a {type(graph).__name__}; `schemas` is given by name"
        raise ExpressionError(f"error in export: {problem}")
    variables = model.dependencies.variables
    roots = lower(list(model.outputs.values()), model.placeholders() | {x: x for x in variables}, TARGET)
    with graph.as_default():
        writer = _Writer(graph, id_gen or _numbered_names(graph))
        leaves = {
            x: writer.bound(x, tensors[name]) if name in tensors else writer.placeholder(x)
            for name, x in model.inputs.items()
        }
        leaves |= {x: writer.read_variable(x) for x in variables}
        return model.arranged(interpret(roots, writer.visit, leaves))
