"""Lists of numbers, or of tuples of them, whose lengths or indices only the running program knows, and bytes.

Such a list is rows of memory, with a column for each argument of its items' form.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from taut import graph
from taut.dtypes import FLOAT64, INT64, DType
from taut.frontend import arrays, indexing, numbers, routines
from taut.frontend.flow import Flow, Unmergeable
from taut.frontend.forms import Form, scalar
from taut.frontend.values import Array, Character, Made, Outside, Reference, Restart, Storage, Word
from taut.functions import Unsupported
from taut.graph import Dim, Node
from taut.graph.leaves import INPUT
from taut.ir import program as ir

_FIRST_CAPACITY = 16
_BYTE, _NAN_BITS = np.dtype(np.uint8), np.array(np.nan).view(np.int64)
_CODE_POINTS = f"utf-32-{sys.byteorder[0]}e"


@dataclass(eq=False)
class Layout:
    form: Form
    columns: tuple[DType, ...]

    @property
    def slot(self) -> int:
        return max((column.itemsize for column in self.columns), default=1)

    @property
    def row(self) -> int:
        return self.slot * max(1, len(self.columns))


_NO_ITEMS = Form(is_natural=False, is_modest=False)  # learning bounds would cost readings
_BYTES, _TEXT = (Layout(replace(_NO_ITEMS, kinds=(int,), needs=(INT64,)), (np.dtype(code),)) for code in ("u1", "u4"))


class Rows(NamedTuple):
    """What the state has for such a list, in place of its items."""

    data: Array  # of bytes
    length: Any
    layout: Layout
    start: Any = 0  # the rows that a deque has given up

    def boxed(self, box: Any, kind: type) -> ir.Object:
        items = ir.Apply(partial(_listed, self.layout), (box(self.data), box(self.start), box(self.length)))
        return items if kind is list else ir.Apply(kind, (items,))


class Listed(tuple[Any, ...]):
    """The items of a short list that nothing but a row refers to."""


class Moved(NamedTuple):
    """A list that only one variable holds, as it crosses a place where paths meet."""

    site: Any
    rows: Rows


_MAKERS: dict[type, Any] = {Listed: list, tuple: tuple}


def _listed(layout: Layout, data: Any, start: int, length: int) -> list[Any]:
    columns = (
        np.ndarray(length, dtype, data.view(_BYTE), (start * layout.row + k * layout.slot) * (length > 0), layout.row)
        for k, dtype in enumerate(layout.columns)
    )
    with np.errstate(all="ignore"):
        return _decoded(layout.form, columns, length)


def _decoded(form: Form, columns: Iterator[Any], length: int) -> list[Any]:
    tags = next(columns) if form.count > 1 else None
    payload: Any = next(columns) if form.kinds else None
    options = [[same.value] * length for same in form.objects]
    for kind in form.kinds:
        values = (payload if np.dtype(kind).kind == "c" else payload.real).astype(kind)
        options.append(list(values) if issubclass(kind, np.generic) else values.tolist())
        for position in np.flatnonzero(values.view(np.int64) == _NAN_BITS) if kind is float else ():
            options[-1][position] = np.nan  # which `in` and `count` know by its identity
    if form.sequence is not None:
        items = (
            zip(*[_decoded(item, columns, length) for item in form.items], strict=True) if form.items else [()] * length
        )
        options.append(list(map(_MAKERS.get(form.sequence) or partial(tuple.__new__, form.sequence), items)))
    if tags is None:
        return options[0] if options else []
    return [options[tag][position] for position, tag in enumerate(tags.tolist())]


def _is_flat(form: Form) -> bool:
    return (
        form.array is None
        and not form.is_word
        and all(type(x.value) in (NoneType, str) for x in form.objects)
        and all(map(_is_flat, form.items))
    )


def _root(b: Flow, site: Any) -> Any:
    """Lists that take each other's place count as coming from one."""
    while ("joined", site) in b.seen:
        site = b.seen["joined", site]
    return site


def moved(b: Flow, sequence: Made) -> Moved:
    if (rows := of(b, sequence)) is None:
        raise Unmergeable((sequence, None), "")
    if sum(x is sequence for x in b.references_among_live()) > 1:
        raise Unsupported("it holds a list that something else holds too")
    return Moved(_root(b, sequence.site), rows)


def join(b: Flow, first: Any, second: Any) -> None:
    form = learn(b, second, ())
    parameters: list[Any] = []
    learn(b, first, [b.instance(form, parameters)] if form and form.count else [])
    b.seen["joined", second] = first
    raise Restart


def _as_item(b: Flow, value: Any) -> Any:
    value = b.resolved(value) if type(value) is Word else value
    content = b.state.values.get((value, None)) if type(value) is Made and value.is_nameless else None
    return Listed(content) if type(content) is tuple else value


def learn(b: Flow, site: Any, items: Sequence[Any]) -> Form | None:
    """The form of all that the lists from one place in the source have been seen to hold, if rows can hold that."""
    form: Form | None = b.seen.get(("items", site := _root(b, site)), _NO_ITEMS)
    try:
        for item in map(partial(_as_item, b), items):
            form = form and (None if Made in map(type, b.reachable_from([item])) else b.widened(form, item, 0))
    except Unsupported:
        form = None
    b.seen["items", site] = form = form if form and _is_flat(form) else None
    return form


def is_wanted(b: Flow, site: Any) -> bool:
    return ("rows", site) in b.seen and learn(b, site, ()) is not None


def can_have(b: Flow, sequence: Any) -> bool:
    """Whether a list would be rows in a later reading, if asked."""
    if type(sequence) is not Made or sequence.site is None or b.is_graph or of(b, sequence):
        return False
    return learn(b, sequence.site, b.state.values.get((sequence, None), ())) is not None


def want(b: Flow, sequence: Any) -> None:
    if can_have(b, sequence):
        b.seen["rows", sequence.site] = True
        raise Restart


def of(b: Flow, sequence: Any) -> Rows | None:
    found = b.state.values.get((sequence, None)) if type(sequence) is Made else None
    return found if type(found) is Rows else _opened(b, sequence) if type(sequence) is Reference else None


def _encoded(text: bytes | str) -> tuple[Any]:
    return (np.frombuffer(text if isinstance(text, bytes) else text.encode(_CODE_POINTS, "surrogatepass"), _BYTE),)


def _opened(b: Flow, text: Reference) -> Rows | None:
    """Bytes or a text from outside. A text is copied, so only where a call starts."""
    if b.is_graph or not (text.kind is bytes or (text.kind is str and b.call is not None)):
        return None
    if (key := (text, None)) not in b.state.opened:
        if b.depth and text.source not in (texts := b.seen.setdefault("texts", [])):
            texts.append(text.source)
            raise Restart
        layout, length = _BYTES if text.kind is bytes else _TEXT, b.facts.symbol(b.variable(INT64, "n"), 0, 2**48)
        storage = b.new_storage((length,), _BYTE)
        b.emit(ir.Call(ir.Apply(_encoded, (b.given(text.source),)), [storage.layout], b.exit_for_errors(), "", None))
        data = Array(storage, storage.layout, writable=False)
        b.state.opened = b.state.opened | {key: Rows(data, numbers.integer(b, length // layout.row), layout)}
    return b.state.opened[key]  # type: ignore[no-any-return]


def open_texts(b: Flow) -> None:
    """Those that loops have been seen to read, so that no iteration has to."""
    for source in b.seen.get("texts", ()):
        if type(b.example(source)) in (bytes, str) and type(text := b.read(Outside(source))) is Reference:
            _opened(b, text)


def _allocated(b: Flow, size: Dim, contents: ir.View | None = None) -> Array:
    if b.is_on_gpu:
        raise Unsupported("it keeps a list of numbers beside arrays on a GPU")
    b.flush_stores()
    storage = b.new_storage((size,), _BYTE)
    b.emit(ir.Allocate(storage.layout, b.exit_for_errors(), contents))
    return Array(storage, storage.layout)


def _amount(b: Flow, number: Any) -> Dim:
    """A length or a start, which memory keeps small."""
    if type(number) is not int and number.node.op is INPUT:
        return b.facts.amount(number.node)
    return numbers.size(b, number)


def _columns(b: Flow, rows: Rows, position: Dim, length: Dim | None = None) -> Iterator[Array]:
    """Each one's element at a position, or so many from there."""
    layout, data, position = rows.layout, rows.data, position + _amount(b, rows.start)
    for k, dtype in enumerate(layout.columns):
        step, start = layout.row // dtype.itemsize, k * layout.slot // dtype.itemsize
        shape, strides = ((), ()) if length is None else ((length,), (step,))
        view = ir.View(data.view.buffer, position * step + start, shape, strides, dtype)
        yield Array(Storage(view), view, None, False, data.writable)


def _arguments(b: Flow, site: Any, layout: Layout, value: Any) -> list[Node]:
    if learn(b, site, [value]) != layout.form:
        raise Restart
    return b.arguments_for(layout.form, _as_item(b, value))  # type: ignore[return-value]


def new(b: Flow, site: Any, items: Sequence[Any], times: Dim = 1, kind: type = list) -> Made:
    """`items * times`."""
    if (form := learn(b, site, items)) is None:
        raise Restart
    parameters: list[Any] = []
    if form.count:
        b.instance(form, parameters)
    layout = b.layouts.setdefault(_root(b, site), Layout(form, tuple(x.dtype for x in parameters)))
    if layout.form != form:
        raise Restart
    length = len(items) * times
    b.require(2**40, length)
    values = [_arguments(b, site, layout, item) for item in items]
    rows = Rows(_allocated(b, (length + _FIRST_CAPACITY) * layout.row), numbers.integer(b, length), layout)
    for position, nodes in enumerate(values):
        for column, node in zip(_columns(b, rows, position, None if times == 1 else times), nodes, strict=True):
            if times == 1:
                b.emit(ir.Store(column.view, node))
            else:
                b.fill(column.view._replace(strides=(column.view.strides[0] * len(items),)), node)
    b.state.values[made := Made(kind, site), None] = rows
    return made


def item(b: Flow, rows: Rows, index: Dim) -> Any:
    parameters: list[Any] = []
    if not rows.layout.form.count:
        raise Unsupported("it raises IndexError")
    if rows.layout.form.sequence is Listed:
        raise Unsupported("it takes a list out of a list that changes as the program runs")
    position = indexing.position(b, index, _amount(b, rows.length))
    b.flush_stores()
    if rows.layout in (_BYTES, _TEXT):
        code = scalar(int, b.cast(b.load(next(_columns(b, rows, position))), INT64))
        return code if rows.layout is _BYTES else Character(code)
    value = b.instance(rows.layout.form, parameters)
    for column, parameter in zip(_columns(b, rows, position), parameters, strict=True):
        b.emit(ir.Load(parameter, column.view))
    return value


def assign(b: Flow, sequence: Any, rows: Rows, index: Dim, value: Any) -> None:
    if type(sequence) is not Made:
        raise Unsupported("it raises TypeError")
    nodes = _arguments(b, sequence.site, rows.layout, value)
    position = indexing.position(b, index, _amount(b, rows.length))
    for column, node in zip(_columns(b, rows, position), nodes, strict=True):
        b.store(column, node)


def append(b: Flow, sequence: Made, rows: Rows, value: Any) -> None:
    b.held.append(sequence)
    nodes, length = _arguments(b, sequence.site, rows.layout, value), _amount(b, rows.length)
    b.settle()
    (size,) = rows.data.view.shape
    with b.scope() as roomy:
        b.jump_if(
            b.apply("less", b.integer((length + _amount(b, rows.start)) * rows.layout.row), b.integer(size)), roomy
        )
        if b.is_reachable:
            b.state.values[sequence, None] = _grown(b, rows)
    rows = b.state.values[sequence, None]
    for column, node in zip(_columns(b, rows, length), nodes, strict=True):
        b.store(column, node)
    _resize(b, sequence, rows, length + 1)


def _grown(b: Flow, rows: Rows) -> Rows:
    """What has been taken from the front is left behind, so that a queue needs no more memory than its items do."""
    view, row, start, length = rows.data.view, rows.layout.row, _amount(b, rows.start), _amount(b, rows.length)
    if start == 0:
        return rows._replace(data=_allocated(b, view.shape[0] * 2, view))
    kept = view._replace(offset=start * row, shape=(length * row,))
    return rows._replace(data=_allocated(b, (2 * length + _FIRST_CAPACITY) * row, kept), start=0)


def _resize(b: Flow, sequence: Made, rows: Rows, length: Dim) -> None:
    b.state.values[sequence, None] = rows._replace(length=numbers.integer(b, length))


def call(b: Flow, name: str, sequence: Any, rows: Rows, args: Sequence[Any]) -> Any:
    """A method of a list or a deque that takes a constant time, or NotImplemented."""
    takes_first = name == "pop" and sequence.kind is list and [type(x) is int and x == 0 for x in args] == [True]
    if (name, len(args)) == ("popleft", 0) or (takes_first and not b.is_model):
        value = item(b, rows, 0)
        _resize(
            b,
            sequence,
            rows._replace(start=numbers.integer(b, _amount(b, rows.start) + 1)),
            _amount(b, rows.length) - 1,
        )
        return value
    if type(sequence) is not Made or (name, len(args)) not in (("append", 1), ("pop", 0), ("clear", 0)):
        return NotImplemented
    if name == "append":
        append(b, sequence, rows, args[0])
        return None
    value = item(b, rows, -1) if name == "pop" else None
    _resize(b, sequence, rows, _amount(b, rows.length) - 1 if name == "pop" else 0)
    return value


def _payloads(form: Form, columns: Iterator[Array]) -> Any:
    """The columns that hold the numbers, nested as the items are."""
    if form.count > 1:
        next(columns)
    if form.count == 1 and form.items:
        return [_payloads(item, columns) for item in form.items]
    dtypes = {np.dtype(kind) for kind in form.kinds}
    if not form.count or form.count != len(form.kinds) or (len(dtypes) > 1 and form.payload not in (FLOAT64, INT64)):
        raise Unsupported("it makes an array of a list that holds several kinds of things")
    return next(columns)


def as_array(b: Flow, rows: Rows) -> Array:
    """What NumPy makes of it."""
    form, length = rows.layout.form, _amount(b, rows.length)
    columns = _payloads(form, _columns(b, rows, 0, length))
    is_float = bool(form.kinds) and form.payload == FLOAT64
    b.require(length, 0 if is_float or b.is_model else 1)  # an empty one has no dtype of its own
    _require_widest(b, form, _columns(b, rows, 0, length))

    def stacked(part: Any) -> Any:
        is_column = type(part) is not list
        return part if is_column else arrays.call(b, routines.of_numpy(np.stack), (list(map(stacked, part)), 1), {})

    return stacked(columns) if type(columns) is list else b.new_array(b.node_of(columns))


def _require_widest(b: Flow, form: Form, columns: Iterator[Array]) -> None:
    """Where numbers of several dtypes may stand, some must have the dtype that they are all held in."""
    tags = next(columns) if form.count > 1 else None
    if form.kinds:
        next(columns)
    widest = [tag for tag, kind in enumerate(form.kinds) if np.dtype(kind) == form.payload]
    if tags is not None and len(widest) < len(form.kinds):
        b.settle([tags])
        tests = (graph.apply("equal", b.node_of(tags), tag) for tag in widest)
        found = reduce(partial(graph.apply, "logical_or"), tests, graph.constant(False))
        b.check(b.load_alone(graph.reduce("any", found)))
    for item in form.items:
        _require_widest(b, item, columns)
