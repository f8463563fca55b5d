"""Joins short rows into long ones, where each operand either runs on from row to row or is the same on every row.

`image * weights` on three channels then needs no shuffles: the weights are repeated along a long row first.
"""

from dataclasses import replace
from math import prod

from taut.graph.traced import is_traced
from taut.planner.kernel import Term
from taut.planner.loops import arrange, runs
from taut.planner.nest import Nest, Place, Scratch

_ROWS = 32  # which also makes every long row a whole number of cache lines, for most dtypes
_SHORT = 128


def short_rows(nest: Nest) -> Nest | None:
    """The nest as one loop over rows and one along them, if `widen` applies to it."""
    loops = [] if nest.inner or nest.outer < 2 else runs(nest)[0]
    lengths = [prod(nest.lengths[axis] for axis in loop) for loop in loops]
    if len(loops) != 2 or lengths[1] >= _SHORT or lengths[0] < 8 * _ROWS:
        return None
    rows = replace(nest.with_axes([loop[-1] for loop in loops], lengths, 2), vector=1)
    runs_on = lengths[1], 1
    fits = all(place.steps[0] == 0 or (place.steps == runs_on and place.buffer is not None) for place in rows.places())
    gathers_along_rows = any(term.op == "load" and term.args and any(term.detail.steps) for term in rows.terms)
    return rows if fits and not gathers_along_rows else None


def widen(nest: Nest) -> list[Nest]:
    rows, width = nest.lengths
    # The remainder takes one more long row, so that it is never shorter than a vector.
    is_exact = not is_traced(rows) and rows % _ROWS == 0  # one plan serves the lengths that vary
    whole, remainder = (rows // _ROWS, 0) if is_exact else (rows // _ROWS - 1, rows % _ROWS + _ROWS)
    changing = [term for term, mask in zip(nest.terms, nest.masks, strict=True) if mask & 1]
    used = {arg for term in changing for arg in term.args} | {term for term, _ in nest.stores}
    repeats = _ROWS if is_exact else remainder
    stores = [
        (term, Place(Scratch(repeats * width, nest.terms[term].dtype), 0, (width, 1)))
        for term in sorted(used)
        if nest.masks[term] == 0b10
    ]
    terms = list(nest.terms)
    for term, place in stores:
        terms[term] = Term("load", terms[term].dtype, (), place._replace(steps=(0, 1)))
    rest = nest.storing(nest.stores, terms)
    main = rest.with_places(lambda place: place._replace(steps=(place.steps[0] * _ROWS, place.steps[1])))
    nests = [arrange(replace(nest.storing(stores), lengths=(repeats, width)))] if stores else []
    nests.append(replace(main, lengths=(whole, _ROWS * width), typical_length=_ROWS * width))
    if not is_exact:
        nests.append(replace(main.moved(0, whole), lengths=(1, remainder * width), typical_length=_ROWS * width))
    return nests
