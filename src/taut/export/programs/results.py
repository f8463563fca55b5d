"""A function's `return` statements as jumps to one label, since a model has one set of outputs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from taut.dtypes import INT64, DType, name_of
from taut.export.programs.lists import Lists
from taut.frontend import selections, values
from taut.frontend.structures import leaves, mapped
from taut.frontend.values import Array, Choice, is_number, type_of
from taut.functions import Unsupported
from taut.graph import Dim, Node, Shape
from taut.graph.node import Origin
from taut.graph.sizes import dense_strides
from taut.ir import program as ir


class Return(NamedTuple):
    jump: ir.Jump
    value: Any  # real tuples and dicts of numbers, views, and None for an empty list
    origin: Origin


class _Number(NamedTuple):
    node: Node
    is_weak: bool


def returned(b: Lists, value: Any) -> Return:
    parts = _unpacked(b, value)
    b.held += leaves(parts)
    b.settle()
    parts = mapped(lambda part: _held(b, part), parts)
    b.emit(jump := ir.Jump(ir.Label(), []))
    return Return(jump, parts, b.place[0])


def _unpacked(b: Lists, value: Any) -> Any:
    """A list that grows as the program runs is one array, and any other sequence is several outputs."""
    b.held.append(value := b.known(value))
    if b.grows(value):
        return _unpacked(b, b.call_value(np.asarray, [value], {}))
    if b.is_a(value, dict):
        return {key: _unpacked(b, item) for key, item in b.pairs(value)}
    if isinstance(value, tuple) or b.is_a(value, list):
        return tuple(_unpacked(b, item) for item in b.items(value) or ()) or None
    if type(value) is Choice and not all(map(is_number, value.options)):
        raise Unsupported("it returns one kind of thing on some paths, and another on others")
    if type(value) not in (Array, Choice, values.Selection) and not is_number(value):
        raise Unsupported(f"it returns {'nothing' if value is None else values.name_of(value)}")
    return value


def _held(b: Lists, part: Any) -> _Number | ir.View | None:
    if type(part := selections.materialised(b, part)) is Array:
        return part.view if part.ndim else _Number(b.load(part), False)
    if type(part) is Choice:
        return _Number(part.payload, False)
    return None if part is None else _Number(b.scalar_node(part), type_of(part) in (int, float))


def joined(b: Lists, returns: Sequence[Return], layouts: dict[ir.Buffer, ir.View]) -> tuple[ir.Label, Any]:
    """The label, and what the function returns in terms of its parameters."""
    if not returns:
        raise Unsupported("it never returns")
    label = ir.Label()

    def parameter(own: Node | ir.Buffer, arguments: Sequence[Node | ir.View]) -> None:
        label.parameters.append(own)
        for each, argument in zip(returns, arguments, strict=True):
            each.jump.label = label
            each.jump.arguments.append(argument)

    def length(dims: Sequence[Dim]) -> Dim:
        if len(set(dims)) == 1:
            return dims[0]
        parameter(variable := b.variable(INT64), list(map(b.integer, dims)))
        return b.facts.symbol(variable, 0, 2**48)

    def merged(parts: Sequence[Any]) -> Any:
        first: Any = next((x for x in parts if not _is_empty(x)), None) or next(
            (x for x in parts if x is not None), None
        )
        for each, part in zip(returns, parts, strict=True):
            b.place[0] = each.origin
            if first is None:
                raise Unsupported("it returns an empty list")
            if _kind(part) != _kind(first) and not (_is_empty(part) and isinstance(first, ir.View)):
                raise Unsupported(f"it returns {_kind(first)} on one path and {_kind(part)} on another")
        if type(first) is dict:
            return {key: merged([part[key] for part in parts]) for key in first}
        if type(first) is tuple:
            return tuple(map(merged, zip(*parts, strict=True)))
        if type(first) is _Number:
            dtype = np.result_type(*(x.node.dtype.type().item() if x.is_weak else x.node.dtype for x in parts))
            parameter(variable := b.variable(dtype), [b.cast(x.node, dtype) for x in parts])
            return variable
        views = [_emptied(b, part, first) if _is_empty(part) else part for part in parts]
        shape = tuple(map(length, zip(*(view.shape for view in views), strict=True)))
        layout = b.new_storage(shape, first.dtype).layout
        parameter(layout.buffer, views)
        layouts[layout.buffer] = layout
        return layout.buffer

    return label, merged([each.value for each in returns])


def _is_empty(part: Any) -> bool:
    return part is None or (isinstance(part, ir.View) and 0 in part.shape)


def _emptied(b: Lists, part: ir.View | None, like: ir.View) -> ir.View:
    """`return []` and its kin take the dtype and the rank of what is returned elsewhere."""
    shape: Shape = (0, *(n if isinstance(n, int) else 0 for n in like.shape[1:]))
    shape = part.shape if part is not None and len(part.shape) == len(shape) else shape
    return ir.View(b.buffer(np.empty(0)), 0, shape, dense_strides(shape), like.dtype)


def _kind(part: Any) -> str:
    if isinstance(part, ir.View):
        return f"{_article(part.dtype)} array of rank {len(part.shape)}"
    if type(part) is dict:
        return f"a dict of {sorted(map(str, part))}"
    return f"{len(part)} values" if type(part) is tuple else "an empty list" if part is None else "a number"


def _article(dtype: DType) -> str:
    return f"{'an' if dtype.kind == 'i' else 'a'} {name_of(dtype)}"
