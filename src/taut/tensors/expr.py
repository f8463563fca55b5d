"""Expr: a lazy expression, which is a thin wrapper of a graph node."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sized
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from taut import functions, graph
from taut.dtypes import Array, DType, as_dtype
from taut.errors import DTypeError, ExpressionError, SchemaError
from taut.execution.arrays import reshaped
from taut.graph import Node, Operation, Shape, Size, reference
from taut.graph.leaves import INPUT
from taut.runtime.devices import CPU, any_gpu_is_in_use, device_of, find_device
from taut.schema import Schema
from taut.tensors import recall
from taut.tensors.aliases import written_back
from taut.tensors.arithmetic import Arithmetic, to_node
from taut.tensors.compiled import Repeats
from taut.tensors.evaluation import Dependencies, typed_array
from taut.tensors.notebooks import as_html
from taut.tensors.op import Op
from taut.tensors.owned import Tensor, adopt, show, tensor
from taut.tensors.printing import formula, hides_values
from taut.tensors.readable import Readable
from taut.tensors.storage import frozen
from taut.tensors.variables import Variable, assignment

if TYPE_CHECKING:
    from taut.quantization import QuantizationParams


def _in_place(stem: str) -> Callable[[Expr, Any], Expr]:
    def method(self: Expr, other: Any) -> Any:
        result = getattr(self, f"__{stem}__")(other)
        if result is NotImplemented:
            return result
        node = functions.result_into(stem, result.node, self.node) if not self.node.weak else result.node
        base = self._alias.base if self._alias else self
        leaf = base._operand()
        if isinstance(base, Tensor) or (leaf.op is INPUT and "variable" not in leaf.attrs):
            return wrap(node)  # a tensor never changes, and a placeholder must keep its name
        self._rebind(node)
        return self

    return method


class Expr(Readable):
    """A computation that runs, as fused kernels, when its values are needed."""

    __slots__ = ("_alias", "_node", "_repeats", "_value")

    _node: Node
    _repeats: Repeats | None  # once it has been evaluated, if its value can change
    _value: recall.Result | None  # kept once it is known, if it cannot change

    def __init__(self, source: Any) -> None:
        """Wrap a user's `Op`, a tensor, an array or a number."""
        self._node = source._node() if isinstance(source, Op) else to_node(source)
        self._value = self._alias = self._repeats = None

    @property
    def node(self) -> Node:
        if (alias := self._alias) is not None and (current := alias.base._operand()) is not alias.seen:
            (self._node,) = graph.substitute([self._node], {alias.seen: current})
            self._alias, self._value = alias._replace(seen=current), None
        return self._node

    def _operand(self) -> Node:
        node = self._node if self._alias is None else self.node
        if self._value is not None:
            recall.keep([(node, self._value.array)], self._value.sources)
        return node

    def _rebind(self, node: Node) -> None:
        current = self.node
        if self._alias is not None:
            self._alias.base._rebind(written_back(self._alias, current, node))
        elif "variable" in current.attrs:
            raise ExpressionError("error in assignment: a variable changes only through `assign`")
        else:
            self._node, self._value = node, None

    @property
    def shape(self) -> tuple[Any, ...]:
        """The lengths. A named axis gives a symbol, which other shapes and arithmetic accept."""
        return self._node.shape

    @property
    def dtype(self) -> DType:
        return self._node.dtype

    @property
    def device(self) -> str:
        """Where its operands are, and so where it will run."""
        nodes = graph.topological([self.node]) if any_gpu_is_in_use() else []
        held = (node.attrs["variable"].array if "variable" in node.attrs else node.attrs.get("array") for node in nodes)
        return next((device for device in map(device_of, held) if device != CPU), CPU)

    def to(self, device: Any) -> Self:
        """The same values on a device. To move them, it is evaluated now."""
        return self if find_device(device, "to") == self.device else type(self)(self.eval().to(device))

    @property
    def key(self) -> Hashable:
        """Identifies this expression in a dictionary. Copies share it, and expressions that only look alike do not."""
        return self.node

    @property
    def children(self) -> tuple[Expr, ...]:
        """The operands, from left to right. An assignment's are its target and its value."""
        return tuple(map(wrap, self.node.args))

    def eval(self, values: Mapping[str, Any] | None = None, /, *, finite: bool = False, **named: Any) -> Tensor:
        """Compute the values, given an array for each placeholder by name.

        With `finite=True`, a NaN or an infinity that reaches the result raises NonFiniteError, which names its origin.
        """
        node = self._node if self._alias is None else self.node
        if values is not None:
            if not isinstance(values, Mapping):
                raise DTypeError("error in eval: give each value by its placeholder's name, as in eval(x=array)")
            named = {**values, **named}
        if self._value is not None and not (finite or named):
            return adopt(self._value.array)
        if self._repeats is not None and self._repeats.node is node:
            return self._repeats.evaluate(named, finite)
        result, self._value = recall.evaluate(node, named, finite)
        self._repeats = Repeats(node) if self._value is None else None
        return result

    def _shared(self, operation: str) -> Array:
        if self._value is not None and self._alias is None and type(array := self._value.array) is np.ndarray:
            array.setflags(False)  # type: ignore[call-arg]  # by position, which takes half the time
            return frozen(array)
        return super()._shared(operation)

    def assign(self, value: Any) -> Expr:
        """An expression that, when evaluated, stores `value` in this variable and gives it."""
        if isinstance(value, (list, tuple)):
            value = typed_array(value, self.node, "assign")
        return wrap(assignment(self.node, to_node(value)))

    def assign_from(self, values: Iterable[Any]) -> Expr:
        """`assign`, with a list's or an array's items, or as many of an iterator's or a range's as are needed."""
        needed = self.schema.volume
        is_whole = isinstance(values, Sized) and not isinstance(values, range)
        items = list(values if is_whole else itertools.islice(values, needed))
        if len(items) != needed:
            raise SchemaError(f"error in assign_from: {self.schema} needs {needed} values, but there are {len(items)}")
        return self.assign(reshaped(typed_array(items, self.node, "assign_from"), self.shape))

    @property
    def name(self) -> str | None:
        """The name of a placeholder, a variable or a tensor."""
        return None if self.node.args else self.node.attrs.get("name")

    @property
    def metadata(self) -> Mapping[str, Any]:
        """Empty: operations do not carry their operands' metadata."""
        return {}

    @property
    def quantization(self) -> QuantizationParams | None:
        return None

    @property
    def raw(self) -> Self:
        return self

    def dequantize(self) -> Self:
        return self

    def with_metadata(self, key: str, value: Any) -> Tensor:
        return self.eval().with_metadata(key, value)

    def as_view(self) -> Tensor:
        return self.eval()

    def to_owned(self) -> Tensor:
        return self.eval()

    def validate(self) -> None:
        """Evaluate with `finite=True`."""
        self.eval(finite=True)

    def __copy__(self) -> Self:
        other = type(self)(self.node)
        other._value = self._value
        return other

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Variables and borrowed values are copied, so that later changes to either side do not reach the other."""
        order = graph.topological([self.node])
        changing = (node for node in order if "variable" in node.attrs or node.attrs.get("borrowed"))
        copies = {node: memo.get(id(node)) or memo.setdefault(id(node), _detached(node)) for node in changing}
        return type(self)(*graph.substitute([self.node], copies)) if copies else self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        if not Dependencies([self.node]).in_memory:
            raise TypeError("only an expression over tensors can be pickled, as its values; export any other")
        return Expr, (self.eval(),)

    @property
    def formula(self) -> str:
        """The computation as text, with the fewest brackets that keep its meaning."""
        return formula(self.node)

    def __str__(self) -> str:
        return repr(self) if hides_values(self.node) and Dependencies([self.node]).in_memory else self.formula

    def _repr_html_(self) -> str | None:
        if not Dependencies([self.node]).in_memory:
            return None
        try:
            return as_html(f"Expr({formula(self.node, limit=400)}: {self.schema})", self._host())
        except Exception:  # the plain repr says what is raised
            return None

    def __repr__(self) -> str:
        heading = f"Expr({formula(self.node, limit=400)}: {self.schema}"
        try:
            return show(heading, self._host()) if Dependencies([self.node]).in_memory else f"{heading})"
        except Exception as error:  # a user's Op may raise anything
            return f"{heading}, which raises {type(error).__name__}: {error})"

    # fmt: off
    __iadd__, __isub__, __imul__ = _in_place("add"), _in_place("sub"), _in_place("mul")
    __itruediv__, __ifloordiv__, __imod__ = _in_place("truediv"), _in_place("floordiv"), _in_place("mod")
    __ipow__, __imatmul__ = _in_place("pow"), _in_place("matmul")
    __ilshift__, __irshift__ = _in_place("lshift"), _in_place("rshift")
    __iand__, __ior__, __ixor__ = _in_place("and"), _in_place("or"), _in_place("xor")
    # fmt: on


def wrap(node: Node) -> Expr:
    expr = object.__new__(Expr)
    expr._node = node
    expr._value = expr._alias = expr._repeats = None
    return expr


def evaluated(array: Array, name: str | None = None) -> Expr:
    """An expression whose value is known: a new array, which it takes over."""
    expr = wrap(graph.data(array, name=name, borrowed=False))
    expr._value = recall.Result(array, ())
    return expr


Arithmetic._wrap = staticmethod(wrap)


_REFLECTED = {"add": "radd", "subtract": "rsub", "multiply": "rmul", "divide": "rtruediv", "floor_divide": "rfloordiv"}


def _ufunc_of_lengths(size: Size, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
    """An expression, except that an operator after a NumPy scalar gives a length, which can be part of a shape."""
    if isinstance(operands[0], np.number) and ufunc.__name__ in _REFLECTED and method == "__call__" and not options:
        return getattr(size, f"__{_REFLECTED[ufunc.__name__]}__")(operands[0])
    return getattr(ufunc, method)(*(Expr(x) if isinstance(x, Size) else x for x in operands), **options)


Size.__array_ufunc__ = _ufunc_of_lengths


def _detached(leaf: Node) -> Node:
    name = leaf.attrs["name"]
    if "variable" in leaf.attrs:
        return graph.input_node(name, leaf.shape, leaf.dtype, variable=Variable(leaf.attrs["variable"].array))
    return to_node(tensor(leaf.attrs["array"], name=name))


def _checked_name(name: Any, operation: str) -> str:
    if not isinstance(name, str) or not name:
        raise ExpressionError(f"error in {operation}: the first argument is a name, not {name!r:.80}")
    return name


def placeholder(name: str, shape: Any, dtype: Any = None) -> Expr:
    """An input that is given at each evaluation. `shape` may name its axes, or be a whole Schema.

    The dtype is float32 unless it is given.
    """
    schema = shape if isinstance(shape, Schema) else Schema(shape, "float32" if dtype is None else dtype)
    schema.validate("placeholder")
    if dtype is not None and as_dtype(dtype, "placeholder") != schema.dtype:
        raise SchemaError(f"error in placeholder: the dtype {dtype} contradicts the schema {schema}")
    rules: dict[str, Any] = {"schema": schema} if schema.has_rules else {}
    return wrap(graph.input_node(_checked_name(name, "placeholder"), schema.shape, schema.dtype, **rules))


def variable(name: str, initial: Any, dtype: Any = None) -> Expr:
    """A value that lasts between evaluations, and that `assign` changes. It starts as a copy of `initial`."""
    start = tensor(initial, dtype)
    start._operand()  # refuses codes
    state = Variable(start._array)
    return wrap(graph.input_node(_checked_name(name, "variable"), start.shape, start.dtype, variable=state))


def constant(value: Any, dtype: Any = None) -> Expr:
    """A copy of an array, or a number. Without a dtype, a Python number takes that of what it is combined with."""
    if dtype is not None:
        value = tensor(value, dtype)
        value = value if value.ndim or value.dtype.kind in "OSTU" else value._host()[()]
    return Expr(value.to_owned() if isinstance(value, Tensor) else value)


def _truncated(x: Any, y: Any) -> Any:
    return reference.evaluate([functions.truncate_div(x, y)])[0]


def _infer_truncated(x: Node, y: Node) -> tuple[Shape, DType]:
    quotient = functions.truncate_div(x, y)
    return quotient.shape, quotient.dtype


# One node, so that it prints as it was written.
_TRUNCATE_DIV = Operation("truncate_div", _infer_truncated, _truncated, functions.truncate_div, elementwise=True)


def truncate_div(x: Any, y: Any) -> Expr:
    """The quotient rounded towards zero, as in C and TensorFlow: -7 and 2 give -3."""
    return wrap(_TRUNCATE_DIV(to_node(x), to_node(y)))


def fmod(x: Any, y: Any) -> Expr:
    """The remainder of `truncate_div`, which has the dividend's sign: -7 and 2 give -1."""
    return wrap(graph.apply(np.fmod, to_node(x), to_node(y)))
