"""A NumPy call as graph nodes, with NumPy's rules on what is a view, what is a copy and what is a scalar."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import Any

import numpy as np

from taut import functions, graph
from taut.dtypes import FLOAT64
from taut.frontend import failures, library, numbers, routines, strides
from taut.frontend.builder import NotScalar
from taut.frontend.flow import Flow
from taut.frontend.forms import scalar
from taut.frontend.ordering import order_for
from taut.frontend.routines import Routine
from taut.frontend.structures import leaves, mapped
from taut.frontend.values import (
    Array,
    Choice,
    NamedLength,
    Scalar,
    has_kernels,
    is_constant,
    is_number,
    name_of,
    refuse,
    type_of,
)
from taut.functions import Raises, Unsupported, einstein
from taut.graph import Dim, Node, Size
from taut.graph.complexes import IMAG, REAL, part_dtype
from taut.graph.movement import BROADCAST, LAY_OUT, RESHAPE, VIEWS, WINDOWS
from taut.graph.symbols import UnknownLength
from taut.graph.traced import is_traced
from taut.interruptions import pass_on_interruption
from taut.ir.program import View

# The exponents that NumPy or the planner computes in a way of their own.
_SPECIAL_POWERS = frozenset({0, 1, 2, 3, 4, -1, -2, 0.5, 1.5, -0.5})


def defined(definition: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls a definition. If that refuses the call, so does NumPy, whose error the user should get."""
    try:
        return definition(*args, **kwargs)
    except Unsupported:
        raise
    except UnknownLength:
        raise NamedLength from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        pass_on_interruption(error)
        raise Raises(f"an exception ({error})") from None


def call(ctx: Flow, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Reads a NumPy call. The operands hold arrays, numbers and constants, in real lists and tuples."""
    values = list(leaves((args, kwargs)))
    ctx.held += values
    if routine.define is None:
        return library.call(ctx, routine, args, kwargs, Unsupported(f"it calls {routine.name}"))
    is_nested = bool(args) and type(args[0]) in (list, tuple) and Array in map(type, leaves(args[0]))
    is_scalar = bool(args) and (numbers.is_numeric(args[0]) or (type(args[0]) is Array and args[0].is_scalar))
    is_made_first = (is_scalar and routine.name in routines.ADD_AXES) or (
        is_nested and routine.name not in routines.MAY_GIVE_ITSELF
    )
    if routine.gives == "view" and is_made_first:
        return call(ctx, routine, (call(ctx, routines.of_numpy(np.array), args[:1], {}), *args[1:]), kwargs)
    if routine.name == "diagonal":
        return _diagonal_of(ctx, args, kwargs)
    if routine.gives == "view" and Array in map(type, values):
        return _view(ctx, routine, args, kwargs)
    if isinstance(routine.real, np.ufunc) and len(args) == routine.real.nin + 1 and "out" not in kwargs:
        args, kwargs = args[:-1], kwargs | {"out": args[-1]}
    if kwargs.get("out") is not None:
        return into(ctx, routine, args, kwargs)
    if routine.takes_numbers and not kwargs and all(map(numbers.is_numeric, args)) and not routine.keeps_arrays:
        try:
            return numbers.each(ctx, lambda *operands: _of_scalars(ctx, routine, operands), *args)
        except NotScalar:
            pass
    if routine.gives == "cast" and type(args[0]) is Array and args[0].ndim:
        routine, kwargs = routines.of_numpy(np.asarray), {"dtype": routine.real}
    if routine.gives == "alias" or kwargs.get("copy", True) is not True:
        return _alias(ctx, routine, args, kwargs)
    if routine.name == "diag" and getattr(args[0], "ndim", 1) != 1:
        return _diagonal_of(ctx, args, kwargs)
    try:
        result = define(ctx, routine, args, kwargs)
    except Unsupported as error:
        if routine.name in routines.SOMETIMES_VIEW or routine.gives == "view":
            raise
        return library.call(ctx, routine, args, kwargs, error if type(error) is Raises else Unsupported(error.reason))
    if routine.name in routines.SOMETIMES_VIEW and not ctx.is_graph and _may_be_view(ctx, routine.name, values, result):
        raise Unsupported(f"{routine.name} may give a view here")
    return _results(ctx, routine, args, kwargs, result)


def _of_scalars(ctx: Flow, routine: Routine, operands: tuple[Any, ...]) -> Any:
    if all(map(is_constant, operands)):
        return numbers.folded(routine.real, *operands)
    if routine.gives == "cast" and np.dtype(routine.real).kind in "iu" and type_of(operands[0]) in (int, float):
        return numbers.stored(ctx, operands[0], np.dtype(routine.real))
    if getattr(routine.real, "nout", 1) != 1:
        raise NotScalar("it has several results")
    node = defined(ctx.lower, routine, routine.define, [numbers.as_operand(ctx, value) for value in operands])
    return scalar(node.dtype.type, node)


def _results(ctx: Flow, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> Any:
    """Turns a definition's nodes into new arrays, in the order in memory that NumPy would give them."""
    keeps_scalars = routine.name in ("astype", "copy") and routine.real is not np.copy
    is_scalar = not routine.keeps_arrays or (keeps_scalars and type_of(args[0]) is not np.ndarray)
    orders = iter(order_for(ctx, routine, args, kwargs, list(leaves(result))))

    def value(part: Any) -> Any:
        order = next(orders)
        if type(part) is not Node:
            return numbers.integer(ctx, ctx.facts.polynomial(part)) if is_traced(part) or type(part) is Size else part
        if not has_kernels(part.dtype) and not (ctx.is_graph or part.dtype.kind == "V"):
            raise Unsupported(f"kernels have no dtype {part.dtype}")
        for length in part.shape if not (ctx.is_graph or ctx.is_model) else ():
            if type(length) is Size:
                ctx.require(dim := ctx.facts.polynomial(length))
                ctx.require(2 ** (56 // part.ndim), dim)
        return ctx.new_array(part, order, is_scalar)

    made = mapped(value, result)
    if routine.name in ("histogram", "histogram2d"):
        made = tuple(_given_array(ctx, part, node, (args, kwargs)) for part, node in zip(made, result, strict=True))
    if routine.name in ("allclose", "array_equal") and type(made) is Array:
        return scalar(bool, ctx.number(made).node)
    return made


def _given_array(ctx: Flow, made: Array, node: Node, operands: Any) -> Array:
    """Returns the operand that a result is, if any, as a histogram gives back the edges that it is given."""
    given = (x for x in leaves(operands) if type(x) is Array and not x.is_scalar)
    return next((x for x in given if x.view.shape == made.view.shape and ctx.node_of(x) is node), made)


def _may_be_view(ctx: Flow, name: str, values: list[Any], result: Node) -> bool:
    operands = [value for value in values if type(value) is Array]
    return len(operands) == 1 and (einstein.is_view(result) if name == "einsum" else result is ctx.node_of(operands[0]))


def _exponent(ctx: Flow, value: Any) -> Any:
    """Pins an exponent that is computed in a way of its own to a constant."""
    if type(value) is not Scalar or value.node.dtype.kind not in "iuf":
        return value
    if value.source is None:
        # NumPy takes a root, which differs at -0.0 and -inf.
        if value.node.dtype.kind == "f" and not (ctx.is_graph or ctx.is_model):
            ctx.check(ctx.apply("not_equal", value.node, 0.5))
        return value
    example = ctx.example(value.source)
    ctx.guard(value.source, *(("equals", example) if _is_special(example) else ("passes", _is_ordinary)))
    return example if _is_special(example) else value


def _is_special(exponent: Any) -> bool:
    return exponent in _SPECIAL_POWERS


def _is_ordinary(exponent: Any) -> bool:
    return is_number(exponent) and exponent not in _SPECIAL_POWERS


def _require_modest(count: Any) -> None:
    """Refuses a count that no array could have. NumPy's functions wrap it, clamp it or raise."""
    if type(count) is int and abs(count) >= 2**56:
        raise Unsupported("a length, an axis or an offset is huge")


def _as_length(ctx: Flow, value: Any) -> Any:
    """Computes a length such as `x.max() + 1`, which is still put off like any array."""
    return ctx.number(value) if type(value) is Array and value.is_scalar and value.dtype.kind in "iu" else value


def define(ctx: Flow, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Returns the nodes that a routine's definition gives for these values.

    An `np.int64` may widen a result where a Python int would not, so it is a length only if it cannot be a value.
    """
    given: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
    unclear = leaves([value for place, value in given if not routine.is_operand(place)])
    if any(type(x) is Scalar and x.kind is np.int64 for x in unclear) and routine.name not in routines.TAKE_A_SHAPE:
        with suppress(Unsupported):
            return _define(ctx, routine, args, kwargs, (int,))
    return _define(ctx, routine, args, kwargs, (int, np.int64))


def _define(
    ctx: Flow, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any], lengths: tuple[type, ...]
) -> Any:
    assert routine.define is not None
    if routine.name in ("pow", "power") and len(args) > 1:
        args = (*args[:-1], _exponent(ctx, args[-1]))
    if routine.name in routines.TAKE_A_SHAPE and args and not (ctx.is_graph or ctx.is_model):
        args = (mapped(partial(_as_length, ctx), args[0]), *args[1:])
    nodes: list[Node] = []
    is_wide = any(type(x) is Array and x.dtype == FLOAT64 for x in args) and routine.is_ufunc

    def converted(is_operand: bool, value: Any) -> Any:
        if type(value) is Choice and is_wide and all(map(is_number, value.options)) and value.payload.dtype.kind != "c":
            value = Scalar(np.float64, ctx.cast(value.payload, FLOAT64))
        value = numbers.narrowed(ctx, value)
        if not is_operand:
            _require_modest(value)
        is_count = type(value) is Scalar and not is_operand and numbers.is_integer(value) and not ctx.is_graph
        if is_count and (value.kind in lengths or routine.name in routines.TAKE_A_SHAPE):
            return ctx.facts.shown(ctx.facts.as_length(numbers.size(ctx, value)))
        if type(value) in (Array, Scalar):
            nodes.append(ctx.node_of(value) if type(value) is Array else ctx.operand(value))
            return nodes[-1]
        return value if is_constant(value) else refuse(f"an operand of {routine.name} is {name_of(value)}")

    written = -1
    while written != len(ctx.block):  # reading one operand may settle what another's node was made from
        written = len(ctx.block)
        operands = [mapped(partial(converted, routine.is_operand(k)), value) for k, value in enumerate(args)]
        options = {name: mapped(partial(converted, routine.is_operand(name)), value) for name, value in kwargs.items()}
    result = defined(routine.define, *operands, **options)
    roots = [part for part in leaves(result) if type(part) is Node]
    needs_values = not (ctx.is_graph or (ctx.is_model and kwargs.get("initial") is not None))
    for node in graph.topological(roots, known := set(nodes)) if needs_values else ():
        if node not in known and node.op.name[-3:] in ("min", "max") and "axes" in node.attrs:
            for axis in node.attrs["axes"]:
                ctx.require(ctx.facts.polynomial(node.args[0].shape[axis]), 1)
    ctx.take_risks(roots, nodes)
    return result


def stepped(ctx: Flow, array: Array, step: Node, must_be_dense: bool = False) -> Array:
    """Applies one of the graph's views to an array. A reshape copies where NumPy's does."""
    if step.op is WINDOWS and not (ctx.is_graph or ctx.is_model):
        ctx.require(array.view.shape[step.attrs["axis"]], ctx.facts.polynomial(step.attrs["length"]))
    view = strides.viewed(ctx.facts, array.view, step)
    if view is None and step.op is not RESHAPE and ctx.is_graph:
        view = array.view._replace(shape=step.shape, strides=(None,) * step.ndim)  # type: ignore[arg-type]
    if view is None or (must_be_dense and not strides.is_dense_here(ctx.facts, array.view)):
        is_known = ctx.is_graph or all(map(ctx.facts.is_early, array.view.shape + array.view.strides))
        if step.op is not RESHAPE or not (is_known or ctx.is_deriving):
            raise Unsupported("whether it gives a view depends on lengths that change as the program runs")
        copy = ctx.new_array(graph.reshape(ctx.node_of(array), step.shape))
        if not is_known:  # only a write could tell, and a gradient is checked for those as a whole
            ctx.note_copy(copy, array)
        return copy
    steps = (
        None
        if array.steps is None or (Size in map(type, step.args[0].shape) and not ctx.is_graph)
        else (*array.steps, step)
    )
    return Array(array.storage, view, steps, False, array.writable and step.op not in (BROADCAST, WINDOWS))


def _view(ctx: Flow, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Reads a call whose results are views of its operands."""
    owners: dict[Node, Array] = {}

    def stub(value: Any) -> Any:
        """Gives each array a node of its own, so that a result can be followed back to the one that it views."""
        if type(value) is Array and value.is_scalar and value is args[0]:
            raise Unsupported(f"it applies {routine.name} to a scalar")
        if type(value) is Array and not value.is_scalar:
            owners[node := strides.stand_in(ctx.facts, value.view)] = value
            return node
        _require_modest(value)
        return value if is_constant(value) else ctx.facts.shown(ctx.facts.as_length(numbers.size(ctx, value)))

    def follow(node: Node) -> Array:
        steps = []
        while node.op in VIEWS:
            steps.append(node)
            node = node.args[0]
        if node not in owners or (not (steps[0] if steps else node).shape and routine.name == "flip"):
            raise Unsupported(f"{routine.name} is not a view here")
        array = owners[node]
        if routine.name in routines.MAY_GIVE_ITSELF and all(step.shape == node.shape for step in steps):
            return array
        if routine.name == "ravel" and not steps:
            steps.append(graph.reshape(node, node.shape))
        for step in reversed(steps):
            array = stepped(ctx, array, step, routine.name == "ravel")
        if array is owners[node] and routine.name not in routines.MAY_GIVE_ITSELF:
            array = Array(array.storage, array.view, array.steps, False, array.writable)
        return array

    assert routine.define is not None
    operands, options = mapped(stub, (args, kwargs))
    return mapped(follow, defined(routine.define, *operands, **options))


def strided(ctx: Flow, array: Any, shape: Sequence[Dim], steps: Sequence[Dim], writable: bool) -> Array:
    """Reads `as_strided`, whose steps are in bytes, for a view that stays between the ends of its array."""
    size = array.dtype.itemsize
    if len(shape) != len(steps) or any(step // size * size != step for step in steps):
        raise Unsupported("its strides are not whole elements")
    view = array.view._replace(shape=tuple(shape), strides=tuple(step // size for step in steps))
    for length in (*array.view.shape, *shape):
        ctx.require(length, 1)
        ctx.require(2 ** (56 // max(2, len(shape))), length)  # so that no product below wraps
    for stride in (*array.view.strides, *view.strides):
        ctx.require(stride)
        ctx.require(2**31, stride)
    ends = [sum((n - 1) * stride for n, stride in zip(x.shape, x.strides, strict=True)) for x in (array.view, view)]
    ctx.require(*ends)
    ctx.require_memory(Array(array.storage, array.storage.layout))
    ctx.tangled.append(view.buffer)
    return Array(array.storage, view, None, False, array.writable and writable)


def _diagonal_of(ctx: Flow, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Array:
    matrix, *offsets = *args, *(x for name, x in kwargs.items() if name in ("offset", "k"))
    if len(offsets) < len(kwargs) or [type(x) for x in offsets] not in ([], [int]):
        raise Unsupported("it takes a diagonal along other axes, or one that varies")
    if any(offsets) and type(matrix) is Array and matrix.ndim == 2:
        corner = slice(max(-offsets[0], 0), None), slice(max(offsets[0], 0), None)
        matrix = stepped(ctx, matrix, graph.index(strides.stand_in(ctx.facts, matrix.view), corner))
    return diagonal(ctx, matrix, writable=False)


def diagonal(ctx: Flow, matrix: Any, writable: bool) -> Array:
    if type(matrix) is not Array or matrix.ndim != 2:
        raise Unsupported("it takes the diagonal of something other than a matrix")
    view = matrix.view
    if strides.is_dense(view) and all(type(n) is int and n for n in view.shape):
        flat = stepped(ctx, matrix, graph.reshape(strides.stand_in(ctx.facts, view), -1))
        key = slice(0, min(view.shape) * view.shape[1], view.shape[1] + 1)
        picked = stepped(ctx, flat, graph.index(strides.stand_in(ctx.facts, flat.view), key))
        return Array(picked.storage, picked.view, picked.steps, False, writable and matrix.writable)
    layout = view._replace(
        shape=(numbers.extreme(ctx, "minimum", *view.shape),), strides=(view.strides[0] + view.strides[1],)
    )
    return Array(matrix.storage, layout, None, False, writable and matrix.writable)


def complex_part(ctx: Flow, array: Array, is_imaginary: bool) -> Array:
    """Returns `.real` or `.imag` as a view, or of a temporary as a copy, since nobody could tell."""
    view = array.view
    if ctx.is_graph or (
        array.storage in ctx.state.lazy
        and array.storage not in {x.storage for x in ctx.live_values(held=False) if type(x) is Array}
    ):
        part = (IMAG if is_imaginary else REAL)(ctx.node_of(array))
        return ctx.new_array(part, strides.order_of(ctx.facts, array.ndim, [view]))
    ctx.require_memory(array)
    layout = View(
        view.buffer,
        view.offset * 2 + is_imaginary,
        view.shape,
        tuple(x * 2 for x in view.strides),
        part_dtype(view.dtype),
    )
    return Array(array.storage, layout, None, False, array.writable)


def _alias(ctx: Flow, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Reads a call such as `np.asarray`, which gives its very operand if that needs no change."""
    copy = kwargs.get("copy")
    if routine.name not in routines.MAY_ALIAS or not (copy is None or type(copy) is bool):
        raise Unsupported(f"{routine.name} was asked not to copy")
    if copy is False and routine.name != "astype":
        if _alias(ctx, routine, args, kwargs | {"copy": None}) is not args[0]:
            raise Raises("ValueError")
        return args[0]
    result = define(ctx, routine, args, {name: value for name, value in kwargs.items() if name != "copy"})
    array = args[0] if args else None
    if type(array) is not Array or array.is_scalar or array.dtype != result.dtype or copy:
        return _results(ctx, routine, args, kwargs, result)
    if array.ndim != result.ndim:
        raise Unsupported(f"{routine.name} adds axes to its operand")
    settings = (value for value in (*args, *kwargs.values()) if type(value) is str)
    if routine.name in ("ascontiguousarray", "asfortranarray") or any(value in ("C", "F") for value in settings):
        order = result.attrs["order"] if result.op is LAY_OUT and array.ndim > 1 else None
        if ctx.is_graph or not strides.is_dense_here(ctx.facts, array.view, order):
            _require_gaps(ctx, array.view, order)
            return ctx.new_array(result, order)
    return array


def _require_gaps(ctx: Flow, view: View, order: Sequence[int] | None) -> None:
    """Makes sure that a view which is not known to be dense does not turn out to be, since NumPy would not copy it."""
    if ctx.is_graph or ctx.is_model or all(map(ctx.facts.is_early, view.shape + view.strides)):
        return
    if not all(map(ctx.facts.is_early, view.strides)):
        raise Unsupported("whether it makes a copy depends on strides that change as the program runs")
    gaps = []
    for length, stride, packed in zip(view.shape, view.strides, strides.dense(view.shape, order), strict=True):
        if length != 1:
            ctx.require(length, 2)
            gaps.append(ctx.apply("not_equal", ctx.integer(stride), ctx.integer(packed)))
    ctx.check(reduce(partial(ctx.apply, "logical_or"), gaps))


def assign(ctx: Flow, target: Array, value: Any) -> None:
    """Does `target[...] = value`."""
    if (
        type(value) is Array
        and value.is_scalar
        and target.dtype.kind in "iu"
        and not np.can_cast(value.dtype, target.dtype)
    ):
        value = ctx.number(value)
    if numbers.is_numeric(value):
        value = numbers.stored(ctx, value, target.dtype)

    def stretched(new: Any) -> Node:
        place = strides.stand_in(ctx.facts, target.view)
        return functions.operands.stretched(functions.setitem(place, ..., new).args[1], place.shape)

    ctx.write(target, define(ctx, Routine("assignment", None, stretched, is_ufunc=True), (value,), {}))


def into(ctx: Flow, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Array:
    """Reads a call that has `out=`."""
    options = dict(kwargs)
    out = options.pop("out")
    target = out[0] if type(out) is tuple and len(out) == 1 else out
    if type(target) is not Array:
        raise Unsupported("its `out` is not an ndarray")
    ctx.check_writable(target)
    mask = options.pop("where", True) if routine.is_ufunc else True
    place = strides.stand_in(ctx.facts, target.view)

    def definition(old: Node | None, mask: Any, *operands: Any, **options: Any) -> Node:
        assert routine.define is not None
        result = routine.define(*operands, **options)
        fits = type(result) is Node and (result.shape, result.dtype) == (place.shape, place.dtype)
        if type(result) is not Node or not (fits or routine.is_elementwise_ufunc):
            raise Unsupported("its `out` has another shape or dtype than its result")
        new = functions.operands.stretched(
            _cast_into(routine.name, result, place, options.get("casting", "same_kind")), place.shape
        )
        if mask is True:
            return new
        mask = functions.operands.tensor(mask)
        if mask.dtype != bool or failures.fallible([result], result.args):
            raise Unsupported("its `where` is not a mask, or hides an error")
        return functions.operands.stretched(graph.where(mask, new, old), place.shape)

    operands = (None if mask is True else target, mask, *args)
    ctx.write(target, define(ctx, routine._replace(define=definition, skipped=2), operands, options))
    return target


def _cast_into(name: str, result: Node, target: Node, casting: Any) -> Node:
    functions.operands.check_cast(name, result.dtype, target.dtype, casting)
    return graph.astype(result, target.dtype)
