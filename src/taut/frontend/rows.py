"""Lists of numbers, or of tuples of them, whose lengths or indices only the running program knows, and bytes.

Such a list is rows of memory, with a column for each argument of its items' form. Inside a gradient, which CPython
never takes over midway, the items may also be arrays of one shape. The rows then hold copies.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from taut import graph
from taut.dtypes import FLOAT64, INT64
from taut.frontend import arrays, indexing, numbers, routines
from taut.frontend.flow import Flow, Unmergeable
from taut.frontend.forms import Form, scalar
from taut.frontend.row_layouts import Layout, Listed
from taut.frontend.values import Array, Character, Made, Outside, Reference, Restart, Storage, Word
from taut.functions import Raises, Unsupported
from taut.graph import Dim, Shape
from taut.graph.leaves import INPUT
from taut.graph.sizes import dense_strides
from taut.ir import program as ir

_FIRST_CAPACITY = 16
_BYTE = np.dtype(np.uint8)
_CODE_POINTS = f"utf-32-{sys.byteorder[0]}e"


_NO_ITEMS = Form(is_natural=False, is_modest=False)  # learning bounds would cost readings
_BYTES, _TEXT = (Layout(replace(_NO_ITEMS, kinds=(int,), needs=(INT64,)), (np.dtype(code),)) for code in ("u1", "u4"))


class Rows(NamedTuple):
    """The state's entry for such a list, in place of its items."""

    data: Array  # of bytes
    length: Any
    layout: Layout
    start: Any = 0  # the rows that a deque has given up

    def boxed(self, box: Any, kind: type) -> ir.Object:
        items = ir.Apply(self.layout.listed, (box(self.data), box(self.start), box(self.length)))
        return items if kind is list else ir.Apply(kind, (items,))


class Moved(NamedTuple):
    """A list that only one variable holds, as it crosses a place where paths meet."""

    site: Any
    rows: Rows


def _is_flat(form: Form) -> bool:
    return (
        form.array is None
        and not form.is_word
        and all(type(x.value) in (NoneType, str) for x in form.objects)
        and all(map(_is_flat, form.items))
    )


def _root(ctx: Flow, site: Any) -> Any:
    """Returns the site that stands for this one. Lists that take each other's place count as from one site."""
    while ("joined", site) in ctx.seen:
        site = ctx.seen["joined", site]
    return site


def moved(ctx: Flow, sequence: Made) -> Moved:
    if (rows := of(ctx, sequence)) is None:
        raise Unmergeable((sequence, None), "")
    if sum(x is sequence for x in ctx.references_among_live()) > 1:
        raise Unsupported("it holds a list that something else holds too")
    return Moved(_root(ctx, sequence.site), rows)


def join(ctx: Flow, first: Any, second: Any) -> None:
    """Makes the lists from two sites share a layout, and restarts the reading."""
    form = learn(ctx, second, ())
    parameters: list[Any] = []
    learn(ctx, first, [ctx.instance(form, parameters)] if form and form.count else [])
    ctx.seen["joined", second] = first
    raise Restart


def _as_item(ctx: Flow, value: Any) -> Any:
    value = ctx.resolved(value) if type(value) is Word else value
    content = ctx.state.values.get((value, None)) if type(value) is Made and value.is_nameless else None
    return Listed(content) if type(content) is tuple else value


def _shape_of(ctx: Flow, item: Any) -> tuple[int, ...]:
    """Returns the shape of an item that is an array, which guards then pin, or () for any other."""
    if type(item) is not Array or not item.ndim:
        return ()
    if not all(map(ctx.facts.is_early, item.view.shape)) or 0 in item.view.shape:
        raise Unsupported("it keeps a list of arrays whose lengths change")
    return tuple(int(ctx.facts.shown(length)) for length in item.view.shape)


def _element_of(ctx: Flow, site: Any, item: Any) -> Any:
    """Returns what gives an item its form, and notes its shape. In one reading all of a site's items must agree."""
    shape = ctx.seen["shape", site] = _shape_of(ctx, item)
    if ctx.item_shapes.setdefault(site, shape) != shape:
        raise Unsupported("it keeps a list of arrays whose lengths change")
    return item.dtype.type(0) if shape else item


def learn(ctx: Flow, site: Any, items: Sequence[Any], is_changing: bool = False) -> Form | None:
    """Adds items to the form of the lists from one site. It returns that form, or None if rows cannot hold it."""
    form: Form | None = ctx.seen.get(("items", site := _root(ctx, site)), _NO_ITEMS)
    if is_changing and ctx.is_deriving:
        ctx.seen["changes", site] = True
    items = [_as_item(ctx, ctx.resolved(x) if ("changes", site) in ctx.seen else x) for x in items]
    is_of_arrays = ctx.seen.get(("shape", site)) or any(type(x) is Array and x.ndim for x in items)
    if is_of_arrays and not (ctx.is_deriving and ("changes", site) in ctx.seen):
        return None
    try:
        for item in (_element_of(ctx, site, x) for x in items):
            form = form and (None if Made in map(type, ctx.reachable_from([item])) else ctx.widened(form, item, 0))
    except Unsupported:
        form = None
    is_held = form and _is_flat(form) and not (is_of_arrays and form.count > 1)
    ctx.seen["items", site] = form = form if is_held else None
    return form


def give_up_arrays(ctx: Flow) -> None:
    """Restarts the reading if any list has held copies of arrays, and then leaves such lists as they are."""
    if sites := [site for site, layout in ctx.layouts.items() if layout.shape]:
        ctx.seen.update({("items", site): None for site in sites})
        raise Restart


def is_wanted(ctx: Flow, site: Any) -> bool:
    return ("rows", site) in ctx.seen and learn(ctx, site, ()) is not None


def can_have(ctx: Flow, sequence: Any) -> bool:
    """Tells whether a list would be rows in a later reading, if asked."""
    if type(sequence) is not Made or sequence.site is None or ctx.is_graph or of(ctx, sequence):
        return False
    return learn(ctx, sequence.site, ctx.state.values.get((sequence, None), ())) is not None


def want(ctx: Flow, sequence: Any) -> None:
    """Restarts the reading with a list as rows, if it can be."""
    if can_have(ctx, sequence):
        ctx.seen["rows", sequence.site] = True
        raise Restart


def of(ctx: Flow, sequence: Any) -> Rows | None:
    found = ctx.state.values.get((sequence, None)) if type(sequence) is Made else None
    return found if type(found) is Rows else _opened(ctx, sequence) if type(sequence) is Reference else None


def item_shape(ctx: Flow, value: Any) -> tuple[int, ...]:
    """Returns the shape of the arrays that a list has in its rows, or () for any other value."""
    return found.layout.shape if type(value) is Made and (found := of(ctx, value)) else ()


def _encoded(text: bytes | str) -> tuple[Any]:
    return (np.frombuffer(text if isinstance(text, bytes) else text.encode(_CODE_POINTS, "surrogatepass"), _BYTE),)


def _opened(ctx: Flow, text: Reference) -> Rows | None:
    """Returns the rows of bytes or a text from outside. A text is copied, so only where a call starts."""
    if ctx.is_graph or not (text.kind is bytes or (text.kind is str and ctx.call is not None)):
        return None
    if (key := (text, None)) not in ctx.state.opened:
        if ctx.depth and text.source not in (texts := ctx.seen.setdefault("texts", [])):
            texts.append(text.source)
            raise Restart
        layout, length = _BYTES if text.kind is bytes else _TEXT, ctx.facts.symbol(ctx.variable(INT64, "n"), 0, 2**48)
        storage = ctx.new_storage((length,), _BYTE)
        ctx.emit(
            ir.Call(ir.Apply(_encoded, (ctx.given(text.source),)), [storage.layout], ctx.exit_for_errors(), "", None)
        )
        data = Array(storage, storage.layout, writable=False)
        ctx.state.opened = ctx.state.opened | {key: Rows(data, numbers.integer(ctx, length // layout.row), layout)}
    return ctx.state.opened[key]  # type: ignore[no-any-return]


def open_texts(ctx: Flow) -> None:
    """Opens the texts that loops have been seen to read, so that no iteration has to."""
    for source in ctx.seen.get("texts", ()):
        if type(ctx.example(source)) in (bytes, str) and type(text := ctx.read(Outside(source))) is Reference:
            _opened(ctx, text)


def _allocated(ctx: Flow, size: Dim, contents: ir.View | None = None) -> Array:
    if ctx.is_on_gpu:
        raise Unsupported("it keeps a list of numbers beside arrays on a GPU")
    ctx.flush_stores()
    storage = ctx.new_storage((size,), _BYTE)
    ctx.emit(ir.Allocate(storage.layout, ctx.exit_for_errors(), contents))
    return Array(storage, storage.layout)


def _amount(ctx: Flow, number: Any) -> Dim:
    """Returns a length or a start as a size, which the limits of memory keep small."""
    if type(number) is not int and number.node.op is INPUT:
        return ctx.facts.amount(number.node)
    return numbers.size(ctx, number)


def _columns(ctx: Flow, rows: Rows, position: Dim, length: Dim | None = None) -> Iterator[Array]:
    """Yields each column's element at a position, or so many elements from there."""
    layout, data, position = rows.layout, rows.data, position + _amount(ctx, rows.start)
    for k, dtype in enumerate(layout.columns):
        step, start = layout.row // dtype.itemsize, k * layout.slot // dtype.itemsize
        shape: Shape = layout.shape if length is None else (length, *layout.shape)
        steps = (step,) * (length is not None) + dense_strides(layout.shape)
        view = ir.View(data.view.buffer, position * step + start, shape, steps, dtype)
        yield Array(Storage(view), view, None, False, data.writable)


def _arguments(ctx: Flow, site: Any, layout: Layout, value: Any) -> list[Any]:
    """Returns a scalar for each column, or the array that is the item."""
    if ((form := learn(ctx, site, [value], is_changing=True)), _learnt_shape(ctx, site)) != (layout.form, layout.shape):
        ctx.seen["items", _root(ctx, site)] = form
        raise Restart
    if layout.shape:
        ctx.note_copy(array := ctx.resolved(value))
        return [array]
    return ctx.arguments_for(layout.form, _as_item(ctx, value))


def _learnt_shape(ctx: Flow, site: Any) -> tuple[int, ...]:
    return ctx.seen.get(("shape", _root(ctx, site)), ())  # type: ignore[no-any-return]


def _store(ctx: Flow, rows: Rows, position: Dim, values: list[Any]) -> None:
    for column, value in zip(_columns(ctx, rows, position), values, strict=True):
        if rows.layout.shape:
            ctx.fill(column.view, value)
        else:
            ctx.store(column, value)


def new(ctx: Flow, site: Any, items: Sequence[Any], times: Dim = 1, kind: type = list) -> Made:
    """Makes the list `items * times`."""
    if (form := learn(ctx, site, items)) is None:
        raise Restart
    parameters: list[Any] = []
    if form.count:
        ctx.instance(form, parameters)
    shape = _learnt_shape(ctx, site)
    layout = ctx.layouts.setdefault(_root(ctx, site), Layout(form, tuple(x.dtype for x in parameters), shape))
    if (layout.form, layout.shape) != (form, shape):
        raise Restart
    if shape and times != 1:
        give_up_arrays(ctx)
    length = len(items) * times
    ctx.require(2**40, length)
    values = [_arguments(ctx, site, layout, item) for item in items]
    rows = Rows(_allocated(ctx, (length + _FIRST_CAPACITY) * layout.row), numbers.integer(ctx, length), layout)
    for position, nodes in enumerate(values):
        for column, node in zip(_columns(ctx, rows, position, None if times == 1 else times), nodes, strict=True):
            if shape:
                ctx.fill(column.view, node)
            elif times == 1:
                ctx.emit(ir.Store(column.view, node))
            else:
                ctx.fill(column.view._replace(strides=(column.view.strides[0] * len(items),)), node)
    ctx.state.values[made := Made(kind, site), None] = rows
    return made


def item(ctx: Flow, rows: Rows, index: Dim) -> Any:
    parameters: list[Any] = []
    if not rows.layout.form.count:
        raise Raises("IndexError")
    if rows.layout.form.sequence is Listed:
        raise Unsupported("it takes a list out of a list that changes as the program runs")
    position = indexing.position(ctx, index, _amount(ctx, rows.length))
    ctx.flush_stores()
    if rows.layout in (_BYTES, _TEXT):
        code = scalar(int, ctx.cast(ctx.load(next(_columns(ctx, rows, position))), INT64))
        return code if rows.layout is _BYTES else Character(code)
    if rows.layout.shape:
        ctx.note_copy(array := ctx.new_array(ctx.node_of(next(_columns(ctx, rows, position)))))
        return array
    value = ctx.instance(rows.layout.form, parameters)
    for column, parameter in zip(_columns(ctx, rows, position), parameters, strict=True):
        ctx.emit(ir.Load(parameter, column.view))
    return value


def assign(ctx: Flow, sequence: Any, rows: Rows, index: Dim, value: Any) -> None:
    if type(sequence) is not Made:
        raise Raises("TypeError")
    nodes = _arguments(ctx, sequence.site, rows.layout, value)
    _store(ctx, rows, indexing.position(ctx, index, _amount(ctx, rows.length)), nodes)


def append(ctx: Flow, sequence: Made, rows: Rows, value: Any) -> None:
    ctx.held += [sequence, value] if rows.layout.shape else [sequence]
    nodes, length = _arguments(ctx, sequence.site, rows.layout, value), _amount(ctx, rows.length)
    ctx.settle()
    (size,) = rows.data.view.shape
    with ctx.scope() as roomy:
        ctx.jump_if(
            ctx.apply("less", ctx.integer((length + _amount(ctx, rows.start)) * rows.layout.row), ctx.integer(size)),
            roomy,
        )
        if ctx.is_reachable:
            ctx.state.values[sequence, None] = _grown(ctx, rows)
    rows = ctx.state.values[sequence, None]
    _store(ctx, rows, length, nodes)
    _resize(ctx, sequence, rows, length + 1)


def _grown(ctx: Flow, rows: Rows) -> Rows:
    """Moves rows to more memory. What has been taken from the front is left behind, so a queue stays small."""
    view, row, start, length = rows.data.view, rows.layout.row, _amount(ctx, rows.start), _amount(ctx, rows.length)
    if start == 0 and not rows.layout.shape:
        return rows._replace(data=_allocated(ctx, view.shape[0] * 2, view))
    dtype = rows.layout.columns[0] if rows.layout.shape else _BYTE  # which tells a gradient what is moved
    kept = ir.View(view.buffer, start * (row // dtype.itemsize), (length * (row // dtype.itemsize),), (1,), dtype)
    return rows._replace(data=_allocated(ctx, (2 * length + _FIRST_CAPACITY) * row, kept), start=0)


def _resize(ctx: Flow, sequence: Made, rows: Rows, length: Dim) -> None:
    ctx.state.values[sequence, None] = rows._replace(length=numbers.integer(ctx, length))


def call(ctx: Flow, name: str, sequence: Any, rows: Rows, args: Sequence[Any]) -> Any:
    """Reads a method of a list or a deque that takes a constant time, or returns NotImplemented."""
    takes_first = name == "pop" and sequence.kind is list and [type(x) is int and x == 0 for x in args] == [True]
    if (name, len(args)) == ("popleft", 0) or (takes_first and not ctx.is_model):
        value = item(ctx, rows, 0)
        _resize(
            ctx,
            sequence,
            rows._replace(start=numbers.integer(ctx, _amount(ctx, rows.start) + 1)),
            _amount(ctx, rows.length) - 1,
        )
        return value
    if type(sequence) is not Made or (name, len(args)) not in (("append", 1), ("pop", 0), ("clear", 0)):
        return NotImplemented
    if name == "append":
        append(ctx, sequence, rows, args[0])
        return None
    value = item(ctx, rows, -1) if name == "pop" else None
    _resize(ctx, sequence, rows, _amount(ctx, rows.length) - 1 if name == "pop" else 0)
    return value


def _payloads(form: Form, columns: Iterator[Array]) -> Any:
    """Returns the columns that hold the numbers, nested as the items are."""
    if form.count > 1:
        next(columns)
    if form.count == 1 and form.items:
        return [_payloads(item, columns) for item in form.items]
    dtypes = {np.dtype(kind) for kind in form.kinds}
    if not form.count or form.count != len(form.kinds) or (len(dtypes) > 1 and form.payload not in (FLOAT64, INT64)):
        raise Unsupported("it makes an array of a list that holds several kinds of things")
    return next(columns)


def as_array(ctx: Flow, rows: Rows) -> Array:
    """Returns the array that NumPy makes of a list."""
    form, length = rows.layout.form, _amount(ctx, rows.length)
    columns = _payloads(form, _columns(ctx, rows, 0, length))
    is_float = bool(form.kinds) and form.payload == FLOAT64
    is_typed = (is_float and not rows.layout.shape) or ctx.is_model
    ctx.require(length, 0 if is_typed else 1)  # an empty one has no dtype or shape of its own
    _require_widest(ctx, form, _columns(ctx, rows, 0, length))

    def stacked(part: Any) -> Any:
        is_column = type(part) is not list
        return part if is_column else arrays.call(ctx, routines.of_numpy(np.stack), (list(map(stacked, part)), 1), {})

    return stacked(columns) if type(columns) is list else ctx.new_array(ctx.node_of(columns))


def _require_widest(ctx: Flow, form: Form, columns: Iterator[Array]) -> None:
    """Checks that, where numbers of several dtypes may stand, some have the dtype that all are held in."""
    tags = next(columns) if form.count > 1 else None
    if form.kinds:
        next(columns)
    widest = [tag for tag, kind in enumerate(form.kinds) if np.dtype(kind) == form.payload]
    if tags is not None and len(widest) < len(form.kinds):
        ctx.settle([tags])
        tests = (graph.apply("equal", ctx.node_of(tags), tag) for tag in widest)
        found = reduce(partial(graph.apply, "logical_or"), tests, graph.constant(False))
        ctx.check(ctx.load_alone(graph.reduce("any", found)))
    for item in form.items:
        _require_widest(ctx, item, columns)
