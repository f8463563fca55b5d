"""Whether two iterations of a loop can touch one element, and which elements they touch at all."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from taut.graph import Dim, Size
from taut.graph.sizes import symbols_of, volume
from taut.ir import program as ir
from taut.ir.facts import Facts, linear_in
from taut.ir.subscripts import Subscripts, is_multiple


class Range(NamedTuple):
    """Both ends are included."""

    low: Dim
    high: Dim


def split_constant(dim: Dim) -> tuple[Dim, int]:
    """Split a polynomial into its other terms and its constant term."""
    constant = dim if not isinstance(dim, Size) else 0 if dim.terms[-1][0] else dim.terms[-1][1]
    return dim - constant, constant


def is_in_buffer(view: ir.View, offsets: Range, facts: Facts) -> bool:
    """Tell whether each of these offsets certainly names an element, of the view's dtype, in the view's buffer."""
    layout = view.buffer.layout
    if layout is None or layout.dtype != view.dtype or not all(map(facts.is_at_least, layout.strides)):
        return False
    last = sum((length - 1) * stride for length, stride in zip(layout.shape, layout.strides, strict=True))
    return last + 1 == volume(layout.shape) and facts.is_at_least(offsets.low) and facts.is_at_least(last, offsets.high)


class Dependences:
    """The dependence tests of one loop. They compare offsets whole, and modulo each stride to tell columns apart."""

    def __init__(self, loop: ir.Loop, facts: Facts) -> None:
        assert loop.counter is not None
        self._facts, self._counter, self._count = facts, facts.symbol_of(loop.counter), loop.count
        self._ranges: dict[tuple[Dim, tuple[Dim, ...], tuple[Dim, ...], Dim], Range | None] = {}
        self._steps: dict[Dim, tuple[Dim, Dim] | None] = {}

    def is_fixed(self, dim: Dim) -> bool:
        """Tell whether a size is invariant in the loop."""
        return all(x.order < self._counter.order or self._facts.is_early(Size.of(x)) for x in symbols_of(dim))

    def step(self, view: ir.View) -> tuple[Dim, Dim] | None:
        """Split a view's offset into an invariant step for each iteration and the rest, if it has such a step."""
        moving, constant = split_constant(view.offset)
        if moving not in self._steps:
            found = linear_in(moving, self._counter)
            self._steps[moving] = found if found and self.is_fixed(found[0]) else None
        found = self._steps[moving]
        return found and (found[0], found[1] + constant)

    def range(self, view: ir.View, modulus: Dim = 0) -> Range | None:
        """Bound the offsets of a view's elements over all iterations, leaving out multiples of the modulus."""
        moving, constant = split_constant(view.offset)
        if (key := (moving, view.shape, view.strides, modulus)) not in self._ranges:
            self._ranges[key] = self._range(*key)
        found = self._ranges[key]
        return found and Range(found.low + constant, found.high + constant)

    def _range(self, offset: Dim, shape: Sequence[Dim], strides: Sequence[Dim], modulus: Dim) -> Range | None:
        facts = self._facts
        terms = [Size((term,)) for term in offset.terms] if isinstance(offset, Size) else []
        low: Dim = sum(term for term in terms if modulus == 0 or not is_multiple(term, modulus))
        high = low
        for length, stride in zip(shape, strides, strict=True):
            if length == 1 or (modulus != 0 and is_multiple(stride, modulus)):
                continue
            if facts.is_at_least(stride):
                high += (length - 1) * stride
            elif facts.is_at_least(0, stride):
                low += (length - 1) * stride
            else:
                return None
        least, negated = facts.least_before(low, self._counter), facts.least_before(high * -1, self._counter)
        return None if least is None or negated is None else Range(least, negated * -1)

    def span(self, views: Sequence[ir.View]) -> Range | None:
        """Find one range that holds all of these views in every iteration."""
        ranges = [found for view in views if (found := self.range(view))]
        if len(ranges) < len(views):
            return None
        low, high = ranges[0]
        for other in ranges[1:]:
            if type(below := other.low - low) is not int or type(above := other.high - high) is not int:
                return None
            low, high = low + min(below, 0), high + max(above, 0)
        return Range(low, high)

    def _magnitude(self, dim: Dim) -> Dim | None:
        """Give the absolute value of a size that is known to be positive or negative."""
        return next((x for x in (dim, dim * -1) if self._facts.is_at_least(x, 1)), None)

    def _distances(self, a: ir.View, b: ir.View, modulus: Dim) -> Range | None:
        """Bound the distance from an element of `b` to one of `a`, as near to zero as the modulus brings it."""
        if (first := self.range(a, modulus)) is None or (second := self.range(b, modulus)) is None:
            return None
        low, high = first.low - second.high, first.high - second.low
        if type(modulus) is int and modulus:
            shift = (split_constant(low + high)[1] + modulus) // (2 * modulus) * modulus
            return Range(low - shift, high - shift)
        return Range(low, high)

    def _is_within(self, distances: Range, limit: Dim) -> bool:
        return self._facts.is_at_least(limit, distances.high + 1) and self._facts.is_at_least(distances.low + limit, 1)

    def _moduli(self, buffer: ir.Buffer, step: Dim) -> Iterator[Dim]:
        yield 0
        for stride in dict.fromkeys((*(buffer.layout.strides if buffer.layout else ()), step)):
            if (modulus := self._magnitude(stride)) not in (None, 1):
                yield modulus

    def may_meet(self, a: ir.View, b: ir.View) -> bool:
        """Whether two views of one buffer may share an element, when each is of another iteration."""
        is_at_least, first, second = self._facts.is_at_least, self.step(a), self.step(b)
        step = self._magnitude(first[0]) if first and second and first[0] == second[0] else None
        for modulus in self._moduli(a.buffer, step or 0):
            if step and first and second and (modulus == 0 or not is_multiple(step, modulus)):
                near = self._distances(a._replace(offset=first[1]), b._replace(offset=second[1]), modulus)
                if (
                    near
                    and self._is_within(near, step)
                    and (modulus == 0 or self._is_within(near, modulus - step * (self._count - 1)))
                ):
                    return False
            far = self._distances(a, b, modulus)
            if (
                far
                and (is_at_least(far.low, 1) or is_at_least(-1, far.high))
                and (modulus == 0 or self._is_within(far, modulus))
            ):
                return False
        strides = self._strides(a.buffer)
        if not (strides and first and second) or first[0] == second[0] == 0:
            return True
        return not Subscripts(self._facts, self._counter, self.is_fixed).never_meet(a, b, strides)

    def _strides(self, buffer: ir.Buffer) -> list[Dim]:
        return sorted((x for x in self._moduli(buffer, 0) if x != 0), key=self._facts.typical, reverse=True)

    def may_overtake(self, a: ir.View, first: Dim, b: ir.View, second: Dim, lag: int) -> bool:
        """Whether a later iteration may touch `b` no later than an earlier one touches the same element in `a`.

        `first` and `second` are their times within an iteration, and each iteration starts `lag` after the last.
        """
        start, subscripts = Size.of(self._counter) * lag, Subscripts(self._facts, self._counter, self.is_fixed)
        return not subscripts.never_meet(a, b, self._strides(a.buffer), (start + first, start + second))
