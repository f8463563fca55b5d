"""Calls of NumPy's own compiled routines."""

import re

from taut.backend.access import MemoryWriter
from taut.codegen.ir import I32, Value
from taut.graph.sizes import volume
from taut.ir import program as ir
from taut.runtime.native.records import WORD, put
from taut.runtime.native.routines import sorting_routine, strided_loop
from taut.runtime.native.system import c_int, call_at


def sort(writer: MemoryWriter, sort: ir.Sort) -> Value:
    """Sort each row, and give whether memory ran out."""
    f, (*rows, length) = writer.f, sort.values.shape
    routine = sorting_routine(sort.values.dtype, sort.positions is not None, sort.is_stable)
    count, status = writer.size(length), f.variable(c_int(f, 0))
    for row in range(int(volume(rows))):
        starts = [writer.address(view._replace(offset=row * length)) for view in ir.views_of(sort)]
        with writer.aside(), f.when(count > 1):
            status.set(status.value | call_at(f, routine, I32, *starts, count, 0))
    return f.final(status).ne(0)


def ufunc(writer: MemoryWriter, call: ir.Ufunc) -> None:
    """The lengths are the rows and then each name in the signature. The strides are all rows', and then the others."""
    f, views = writer.f, ir.views_of(call)
    loop = strided_loop(call.ufunc, tuple(view.dtype for view in views))
    assert loop is not None
    names = re.findall(r"\w+", call.ufunc.signature or "")
    lengths = dict(zip(names, (length for view in views for length in view.shape[1:]), strict=True))
    strides = [(view.strides[0], view) for view in views] + [(x, view) for view in views for x in view.strides[1:]]
    lists = (
        [writer.address(view) for view in views],
        [writer.size(length) for length in (views[0].shape[0], *lengths.values())],
        [writer.size(stride * view.dtype.itemsize) for stride, view in strides],
    )
    places = [f.stack(WORD * len(words)) for words in lists]
    for place, words in zip(places, lists, strict=True):
        for position, word in enumerate(words):
            put(place, position, word)
    call_at(f, loop.function, I32, loop.context, *places, loop.data)
