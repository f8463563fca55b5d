"""What tensors and expressions have in common as operands: operators, methods and NumPy's protocols.

Each is a definition from `taut.functions`, applied to nodes. What the graph cannot express runs in NumPy at once.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from taut import functions, graph
from taut.dtypes import Array, DType
from taut.errors import DeviceError, DTypeError, ExpressionError
from taut.execution.arrays import all_finite, copied
from taut.foreign import shared_array
from taut.functions.tables import PART_COPIES
from taut.graph import Node, Operation, Shape, Size
from taut.graph.leaves import INPUT, constant
from taut.graph.node import READING, caller
from taut.runtime.devices import CPU, any_gpu_is_in_use, borrowed_from_gpu, device_of, is_on_gpu
from taut.tensors.aliases import Alias, alias_of
from taut.tensors.storage import copied_array, is_mapped

if TYPE_CHECKING:
    from taut.tensors.expr import Expr

_SCALARS = (int, float, complex, np.generic, Size)
_REMEMBERED = 256
_LITERALS = (list, tuple, range, str, bytes)
_METHODS = functions.METHODS | PART_COPIES
_FUNCTIONS = functions.FUNCTIONS | {np.real: PART_COPIES["real"], np.imag: PART_COPIES["imag"]}
_GIVE_VIEWS = {
    functions.getitem,
    *(_FUNCTIONS[function] for function in functions.VIEWS),
    *(_METHODS[name] for name in functions.VIEW_METHODS),
}


def to_node(operand: Any) -> Node:
    """The node of any operand. Foreign arrays are copied, so that later writes to them change nothing."""
    if isinstance(operand, Arithmetic):
        return operand._operand()
    if isinstance(operand, (Node, *_SCALARS)):
        return graph.as_node(operand)
    if isinstance(operand, (list, tuple)):
        return functions.operands.operand(_lowered(operand))
    return graph.data(_snapshot(operand), borrowed=False)


def _snapshot(operand: Any) -> Any:
    if (on_gpu := borrowed_from_gpu(operand, "an expression")) is not None:
        return copied(on_gpu)
    if is_mapped(shared_array(operand, "an expression")):
        problem = "a memory map would be copied whole: use taut.open to stream it, or taut.view to borrow it"
        raise ExpressionError(f"error in an expression: {problem}")
    array = copied_array(operand, None, "an expression")
    if array.dtype.hasobject and not isinstance(operand, np.ndarray):
        raise DTypeError(f"error in an expression: {type(operand).__name__} is not an array or a number")
    array.setflags(write=False)
    return array


def _is_foreign_array(value: Any) -> bool:
    exports = hasattr(value, "__array__") or hasattr(value, "__dlpack__") or isinstance(value, (memoryview, bytearray))
    return (exports or hasattr(value, "typecode")) and not isinstance(value, (np.generic, type))


def _mapped(convert: Callable[[Any], Any], value: Any) -> Any:
    """`convert` on a value, or on the items of nested lists and tuples."""
    if not isinstance(value, (list, tuple)):
        return convert(value)
    items = [_mapped(convert, item) for item in value]
    return value._make(items) if hasattr(value, "_make") else type(value)(items)


def _items(value: Any) -> list[Any]:
    """A value, or the items of nested lists and tuples."""
    return [item for part in value for item in _items(part)] if isinstance(value, (list, tuple)) else [value]


def _lower(value: Any) -> Any:
    if isinstance(value, Arithmetic):
        return value._operand()
    if not _is_foreign_array(value):
        return value
    array = _snapshot(value)
    return array if device_of(array) == CPU else graph.data(array, borrowed=False)


def _require_one_device(operands: Sequence[Any]) -> None:
    """A definition takes a host array as a part of the operation, which would then follow the others to a GPU."""
    given = _items(operands)
    arrays = [x for x in given if _is_foreign_array(x) and not isinstance(x, Arithmetic)]
    if any(getattr(x, "shape", None) != () and not is_on_gpu(x) for x in arrays) and any(map(is_on_gpu, given)):
        advice = 'move it with taut.tensor(array, device="cuda"), or the other with .to("cpu")'
        raise DeviceError(f"error in an expression: one operand is on a GPU, but an array is on the CPU; {advice}")


def _compute(value: Any) -> Any:
    if isinstance(value, Arithmetic):
        node = value._operand()
        return np.asarray(value).item() if node.weak else np.asarray(value)
    return value


def _lift(value: Any) -> Any:
    if type(value) is Node:
        return Arithmetic._wrap(value)
    return Arithmetic._wrap(graph.data(_snapshot(value))) if isinstance(value, (np.ndarray, np.generic)) else value


def _lift_computed(eager: Callable[..., Any], args: tuple[Any, ...], value: Any) -> Any:
    """One of NumPy's results. If it is not finite it notes the call, so that a check can follow the value further."""
    if not isinstance(value, (np.ndarray, np.generic)) or all_finite(np.asarray(value)):
        return _lift(value)
    array = _snapshot(value)
    return Arithmetic._wrap(graph.data(array, computed_as=_as_one_node(eager, args, array)))


def _as_one_node(eager: Callable[..., Any], args: tuple[Any, ...], result: Array) -> Node:
    if eager is operator.getitem:
        with contextlib.suppress(functions.Unsupported):  # once a mask is known, so is the source of each element
            return functions.getitem(to_node(args[0]), _mapped(_compute, args[1]))
    arrays = (x for x in _items(args) if isinstance(x, (Arithmetic, np.ndarray)))
    operands = (x._operand() if isinstance(x, Arithmetic) else graph.data(x) for x in arrays)
    name = getattr(eager, "__name__", "numpy")
    return Operation(name, lambda *_: (result.shape, result.dtype), lambda *_: result)(*operands)


_lowered = partial(_mapped, _lower)


def call(definition: Callable[..., Any] | None, eager: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """A definition over nodes applied to any operands, or else NumPy's `eager` applied to their values."""
    if options.get("out") is not None:
        return _call_into(definition, eager, args, options)
    if definition is None:
        return _mapped(partial(_lift_computed, eager, args), _call_eagerly(eager, args, options))
    if any_gpu_is_in_use():
        _require_one_device([args, *options.values()])
    operands = _lowered(args)
    try:
        nodes = definition(*operands, **{name: _lowered(value) for name, value in options.items()})
    except functions.Unsupported:
        if any(map(is_placeholder, graph.topological(x for x in _items(operands) if type(x) is Node))):
            raise  # there are no values yet for NumPy to run on
        return call(None, eager, *args, **options)
    if definition in _GIVE_VIEWS and args and isinstance(args[0], Arithmetic):
        return _mapped(partial(_lift_view, args[0]), nodes)
    return _mapped(_lift, nodes)


def is_placeholder(node: Node) -> bool:
    return node.op is INPUT and "variable" not in node.attrs and "source" not in node.attrs


def _lift_view(parent: Arithmetic, node: Node) -> Expr:
    result = Arithmetic._wrap(node)
    result._alias = alias_of(parent, node)
    return result


def _source_of(operand: Node) -> Any:
    leaves = (node for node in graph.topological([operand]) if node.op is INPUT and "source" in node.attrs)
    return next((leaf.attrs["source"] for leaf in leaves), None)


def _call_eagerly(eager: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    operands = [x._operand() for x in _items([args, *options.values()]) if isinstance(x, Arithmetic)]
    names = {operator.getitem: "indexing with a mask", _with_item: "assignment"}
    name = names.get(eager) or getattr(eager, "__name__", "numpy")
    if unfed := next(filter(is_placeholder, graph.topological(operands)), None):
        problem = f"it runs at once in NumPy, and no value was given for {unfed.attrs['name']!r}"
        raise ExpressionError(f"error in {name}: {problem}; evaluate its operands first, or use taut.fuse")
    lazy = [operand for operand in operands if _source_of(operand) is not None]
    if lazy and (streamed := _source_of(lazy[0]).call(name, lazy, args, options)) is not NotImplemented:
        return streamed
    return eager(*_mapped(_compute, args), **{name: _mapped(_compute, value) for name, value in options.items()})


def _call_into(definition: Any, eager: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """`out=` writes to an array at once, and rebinds an expression."""
    out = options["out"]
    target = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    if not isinstance(target, Arithmetic):
        return _call_eagerly(eager, args, options)
    mask = options.pop("where", True) if isinstance(out, tuple) else True  # only a ufunc's `where` masks its output
    result = to_node(call(definition, eager, *args, **(options | {"out": None})))
    stored = functions.result_into("out", result, to_node(target), options.get("casting", "same_kind"))
    target._rebind(stored if mask is True else graph.where(to_node(mask), stored, to_node(target)))
    return target


def _binary(stem: str, reflected: bool = False) -> Callable[[Arithmetic, Any], Expr]:
    definition = functions.OPERATORS[stem]
    eager = divmod if stem == "divmod" else getattr(operator, f"__{stem}__")

    def method(self: Arithmetic, other: Any) -> Any:
        if not isinstance(other, (Arithmetic, *_SCALARS, *_LITERALS)) and not _is_foreign_array(other):
            return NotImplemented
        return call(definition, eager, *((other, self) if reflected else (self, other)))

    # Inference takes most of the time of a small expression, and depends only on the operands' schemas. The
    # exceptions are an exponent, and the value of a Python integer, which an integer dtype may not hold.
    inferred: dict[tuple[Any, ...], tuple[Operation, Shape, DType]] = {}

    def remembering(self: Arithmetic, other: Any) -> Any:
        this, kind = self._operand(), type(other)
        if kind is float or kind is int:
            that = constant(other)
        elif isinstance(other, Arithmetic):
            that = other._operand()
        else:
            return method(self, other)
        # The lengths in a function that is being read stand for its own variables.
        if this.weak or (that.weak and kind is not float and kind is not int) or READING.get() is not None:
            return method(self, other)
        operands = (that, this) if reflected else (this, that)
        key = (this.dtype, this.shape, that.dtype, that.shape, that.weak, kind is int and other)
        if (known := inferred.get(key)) is not None:
            return self._wrap(Node(known[0], operands, {}, known[1], known[2], caller()))
        node = definition(*operands)
        if node.args == operands and not node.attrs:
            if len(inferred) >= _REMEMBERED:
                inferred.clear()
            inferred[key] = node.op, node.shape, node.dtype
        return self._wrap(node)

    return method if stem in ("pow", "divmod") else remembering


def _unary(stem: str) -> Callable[[Arithmetic], Expr]:
    definition = functions.OPERATORS[stem]
    return lambda self: self._wrap(definition(self._operand()))


def _method(name: str) -> Callable[..., Expr]:
    def eager(array: Any, *args: Any, **options: Any) -> Any:
        member = getattr(np.asarray(array), name)
        return member(*args, **options) if callable(member) else member

    def method(self: Arithmetic, /, *args: Any, **options: Any) -> Any:
        return call(_METHODS.get(name), eager, self, *args, **options)

    eager.__name__ = method.__name__ = name
    method.__doc__ = f"`numpy.ndarray.{name}`, as an expression."
    return method


class Arithmetic:
    """The base of Tensor and Expr. Every operation on one gives an Expr."""

    __slots__ = ("__weakref__",)
    __array_priority__ = 100
    _alias: Alias | None = None
    _wrap: Callable[[Node], Expr]  # set where Expr is defined

    def _operand(self) -> Node:
        raise NotImplementedError

    def _rebind(self, node: Node) -> None:
        raise TypeError("a tensor's values never change: write to `taut.Expr(tensor)`, or to `into_values()`")

    @property
    def shape(self) -> tuple[Any, ...]:
        raise NotImplementedError

    @property
    def dtype(self) -> DType:
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return graph.sizes.volume(self.shape)

    def __len__(self) -> int:
        if not self.shape or not isinstance(self.shape[0], int):
            raise TypeError(f"error in len: the shape {self.shape} has no first axis of known length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Expr]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __getitem__(self, key: Any) -> Expr:
        result: Expr = call(functions.getitem, operator.getitem, self, key)
        if not result.shape and key is not ... and not (type(key) is tuple and any(entry is ... for entry in key)):
            result._alias = None  # NumPy gives one element as a copy
        return result

    def __setitem__(self, key: Any, value: Any) -> None:
        self._rebind(to_node(call(functions.setitem, _with_item, self, key, value)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method == "at" and isinstance(operands[0], Arithmetic):
            # NumPy's `at` would write through the read-only flag.
            return operands[0]._rebind(to_node(call(None, partial(_with_ufunc_at, ufunc), *operands)))
        return call(partial(functions.call_ufunc, ufunc, method), getattr(ufunc, method), *operands, **options)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        # The implementation does not dispatch again on operands inside containers that are not unpacked here.
        eager = getattr(function, "_implementation", function)
        runs_at_once = function in (np.histogram, np.histogram2d)  # which lets a large file be counted in blocks
        return call(None if runs_at_once else _FUNCTIONS.get(function), eager, *args, **options)

    # fmt: off
    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", True)
    __truediv__, __rtruediv__ = _binary("truediv"), _binary("truediv", True)
    __floordiv__, __rfloordiv__ = _binary("floordiv"), _binary("floordiv", True)
    __mod__, __rmod__ = _binary("mod"), _binary("mod", True)
    __divmod__, __rdivmod__ = _binary("divmod"), _binary("divmod", True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", True)
    __matmul__, __rmatmul__ = _binary("matmul"), _binary("matmul", True)
    __lshift__, __rlshift__ = _binary("lshift"), _binary("lshift", True)
    __rshift__, __rrshift__ = _binary("rshift"), _binary("rshift", True)
    __and__, __rand__ = _binary("and"), _binary("and", True)
    __or__, __ror__ = _binary("or"), _binary("or", True)
    __xor__, __rxor__ = _binary("xor"), _binary("xor", True)
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    __eq__, __ne__ = _binary("eq"), _binary("ne")  # type: ignore[assignment]
    __neg__, __pos__, __abs__, __invert__ = _unary("neg"), _unary("pos"), _unary("abs"), _unary("invert")
    __hash__ = None  # type: ignore[assignment]

    all, any, argmax, argmin = _method("all"), _method("any"), _method("argmax"), _method("argmin")
    max, min, sum, prod = _method("max"), _method("min"), _method("sum"), _method("prod")
    mean, std, var = _method("mean"), _method("std"), _method("var")
    cumsum, cumprod, clip, round = _method("cumsum"), _method("cumprod"), _method("clip"), _method("round")
    astype, copy, conj, conjugate = _method("astype"), _method("copy"), _method("conj"), _method("conjugate")
    reshape, ravel, flatten, squeeze = _method("reshape"), _method("ravel"), _method("flatten"), _method("squeeze")
    transpose, swapaxes, diagonal = _method("transpose"), _method("swapaxes"), _method("diagonal")
    take, repeat, dot, trace = _method("take"), _method("repeat"), _method("dot"), _method("trace")
    argsort, nonzero, searchsorted = _method("argsort"), _method("nonzero"), _method("searchsorted")
    T, mT = property(_method("T")), property(_method("mT"))
    real, imag = property(_method("real")), property(_method("imag"))
    # fmt: on


def _with_item(array: Any, key: Any, value: Any) -> Any:
    result = np.array(array)
    result[key] = value
    return result


def _with_ufunc_at(ufunc: np.ufunc, array: Any, *operands: Any) -> Any:
    result = np.array(array)
    ufunc.at(result, *operands)
    return result
