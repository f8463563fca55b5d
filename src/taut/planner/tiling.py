"""Register tiling: a sum over pairs of rows and columns, as in a matrix product, keeps a block of results in registers.

The lanes hold neighbouring columns. One iteration takes a few rows and a few vectors, which share their loads, and
whose additions do not wait for one another.
"""

from dataclasses import replace

from taut.planner.jamming import ROWS, side_by_side
from taut.planner.kernel import CHECKS
from taut.planner.loops import arrange
from taut.planner.nest import SHUFFLE_LIMIT, Nest, term_cost

_FEWEST_COLUMNS = 4
_NARROW = 40  # from this many columns on, a sweep is quicker for a vector times a matrix
_WORTH_A_COPY = 16  # rows that read a transposed copy of the columns' operand
_MOST_WORK = 8  # for each pair
_MOST_SUMS = 12  # that stay in registers
_LONG_ROW, _CACHED_ELEMENTS = 128, 1 << 18


def as_product(nest: Nest) -> Nest | None:
    """A lowered nest arranged with its rows and then its columns as the last outer axes, if tiles suit it."""
    reductions = [term for term in nest.terms if term.op == "reduce"]
    if len(reductions) != 1 or nest.is_ordered or not nest.outer or not nest.inner:
        return None
    if any(any(place.steps[nest.outer :]) for _, place in nest.stores):
        return None
    nest = arrange(nest, across_outputs=True)
    summed = [(term, mask) for term, mask in zip(nest.terms, nest.masks, strict=True) if mask >> nest.outer]
    if any(term.op in CHECKS or (term.op == "load" and term.args) for term, _ in summed):
        return None
    loads = [(term.detail.steps, mask) for term, mask in summed if term.op == "load"]
    wide = [axis for axis in range(nest.outer) if nest.lengths[axis] >= _FEWEST_COLUMNS]

    def is_contiguous(axis: int) -> bool:
        return all(steps[axis] in (0, 1) for steps, _ in loads)

    def is_light(axes: int) -> bool:
        return sum(term_cost(term) for term, mask in summed if mask & axes == axes) <= _MOST_WORK

    # The best columns are contiguous in the operands, and then in the result.
    for columns in sorted(wide, key=lambda axis: (not is_contiguous(axis), abs(nest.stores[0][1].steps[axis]))):
        for rows in (axis for axis in range(nest.outer) if axis != columns):
            both = 1 << rows | 1 << columns
            is_pairing = {mask & both for _, mask in loads} - {0} == {1 << rows, 1 << columns}
            if is_pairing and is_light(both) and (is_contiguous(columns) or nest.lengths[rows] >= _WORTH_A_COPY):
                return _with_last(nest, [rows, columns])
    is_weighted = {mask & 1 for _, mask in loads} == {0, 1}
    if wide == [0] and nest.outer == 1 and is_weighted and is_contiguous(0) and is_light(1):
        return _with_last(nest, [0]) if SHUFFLE_LIMIT <= nest.lengths[0] < _NARROW else None
    return None


def is_streamed(inner: int, columns: int) -> bool:
    """Whether the columns' operand is wide, and too large for the cache. Its next columns are then prefetched."""
    return columns >= _LONG_ROW and inner * columns >= _CACHED_ELEMENTS


def _with_last(nest: Nest, last: list[int]) -> Nest:
    axes = [*(axis for axis in range(nest.outer) if axis not in last), *last, *range(nest.outer, len(nest.lengths))]
    return replace(nest.with_axes(axes, [nest.lengths[axis] for axis in axes], nest.outer), tiled=True)


def tiles(nest: Nest, native: int) -> list[Nest]:
    """Nests that do the work of one from `as_product`, with vectors of `native` lanes."""
    columns, rows = nest.vector, nest.vector - 1
    shared = (term.detail.steps for term in nest.terms if term.op == "load")
    is_free = rows >= 0 and rows != nest.blocks  # blocks differ in length, so they cannot go side by side
    has_rows = is_free and any(steps[columns] and any(steps[nest.outer :]) and not steps[rows] for steps in shared)
    width, vectors = nest.lengths[columns], 2
    while native > width:
        native //= 2
    for count in range(1, 4 if has_rows else _MOST_SUMS):
        if width <= count * native:  # the whole row is one iteration, whose last vector overlaps the one before
            starts = [*range(0, (count - 1) * native, native), width - native]
            nest, vectors = replace(side_by_side(nest, columns, starts, native), typical_length=native), count
            break
    if not has_rows:
        return [nest]
    height, count = nest.lengths[rows], min(ROWS, (_MOST_SUMS - 3) // vectors)
    if height <= count:
        return [side_by_side(nest, rows, range(height), 1)]
    if nest.overwritten:
        each, rest = divmod(height, count)
        parts = [side_by_side(nest, rows, [each * copy for copy in range(count)], each)]
        return [*parts, side_by_side(nest, rows, [each * count], rest)] if rest else parts
    each = (height + count - 1) // count  # a row that is computed twice gets the same bits both times
    return [side_by_side(nest, rows, [(height - each) * copy // (count - 1) for copy in range(count)], each)]
