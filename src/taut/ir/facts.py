"""A program's integers as polynomials, and what can be proved of them.

Where a proof comes down to the sizes that the program starts with, it is settled on their examples, and guarded.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from taut.graph import Dim, Node, Size
from taut.graph.leaves import CONSTANT, SIZE
from taut.graph.sizes import Quotient, Sliced, Symbol, resolve, symbols_of, untraced
from taut.graph.traced import Tape, example_of, is_traced

LARGEST = 2**63
TINY = 8  # a length up to this is always a constant, so that its axis can be unrolled
# A modest integer is far from overflowing, and moves so slowly that Python would need years to get it there.
_MODEST, _MODEST_STEP = 2**59, 256


def linear_in(dim: Dim, symbol: Symbol) -> tuple[Dim, Dim] | None:
    """Give `slope` and `rest` such that `dim` is `slope * symbol + rest`, or None if it is not linear in the symbol."""
    rest = resolve(dim, {symbol: 0})
    slope = resolve(dim, {symbol: 1}) - rest
    return (slope, rest) if rest + slope * Size.of(symbol) == dim else None


class Agreement:
    """Tells a listener, if there is one, each time that shape inference takes two lengths to be equal."""

    listener: Callable[[Dim, Dim], None] | None = None

    def __call__(self, a: Dim, b: Dim) -> None:
        if self.listener is not None and a != b:
            self.listener(a, b)

    @contextmanager
    def unheard(self) -> Iterator[None]:
        """For work on lengths that have been checked already."""
        listener, self.listener = self.listener, None
        try:
            yield
        finally:
            self.listener = listener


class Facts:
    """The symbols of one program, with their bounds. A size is early if it is known when the program starts."""

    def __init__(self) -> None:
        self.tape, self.agreement = Tape(), Agreement()
        self.varies: dict[Symbol, Callable[[], bool]] = {}  # for each input, whether it has had another value before
        self._typical: dict[Any, int] = {}
        self._pinned: dict[str, int] = {}
        self._lengths: set[Symbol] = set()
        self._symbols: dict[Node, Symbol] = {}
        self._magnitudes: dict[Symbol, int] = {}
        self._modest: dict[Symbol, int] = {}
        self._traced: dict[str, Any] = {}
        self._natural: dict[Any, bool] = {}
        self._sizes: dict[int, Dim] = {}

    @property
    def count(self) -> int:
        return len(self._symbols)

    def symbol(self, node: Node, low: Dim = -LARGEST, high: Dim = LARGEST - 1, example: int | None = None) -> Size:
        """Give the symbol of an int64 scalar. A new one gets these bounds, and is early if it has an example."""
        if node not in self._symbols:
            symbol = self._symbols[node] = Symbol(node.attrs.get("name", f"s{len(self._symbols)}"))
            symbol.node, symbol.order, symbol.low, symbol.high = node, len(self._symbols), low, high
            symbol.require_equal = self.agreement
            self._magnitudes[symbol] = max(self.magnitude(low), self.magnitude(high))
            if example is not None:
                self._traced[symbol] = self.tape.variable(symbol, example)
        return Size.of(self._symbols[node])

    def bound(self, variable: Node, is_natural: bool, is_modest: bool) -> None:
        """Notes what holds of every value that a new int64 variable is given."""
        reach = 2 * _MODEST if is_modest else LARGEST
        self.symbol(variable, 0 if is_natural else -reach, reach - 1)
        self._modest.update({self._symbols[variable]: _MODEST} if is_modest else {})

    def narrow(self, variable: Node, low: Dim | None, high: Dim | None) -> None:
        """Note bounds of a new int64 variable, which are early sizes."""
        self.symbol(variable)
        symbol = self._symbols[variable]
        symbol.low, symbol.high = symbol.low if low is None else low, symbol.high if high is None else high
        self._magnitudes[symbol] = min(self._magnitudes[symbol], max(map(self.magnitude, (symbol.low, symbol.high))))

    def limit(self, variable: Node, magnitude: int) -> None:
        """Note that a new variable is never further from zero than this, whatever its bounds allow."""
        self._magnitudes[self._symbols[variable]] = magnitude

    def early_bound(self, dim: Dim, sign: int) -> Dim | None:
        """Bound a size by a modest early one: from below if the sign is 1, and from above if it is -1."""
        least = self.least_before(dim * sign, None)
        return least * sign if least is not None and self.is_early(least) and self.is_modest(least) else None

    def common_bound(self, sizes: Sequence[tuple[Dim, Sequence[Dim]]], sign: int) -> Dim | None:
        """Find an early bound of one of the sizes that holds for all of them. Each comes with its own known facts."""
        bounds = dict.fromkeys(self.early_bound(size, sign) for size, _ in sizes)
        for bound in (bound for bound in bounds if bound is not None):
            if all(self.is_at_least(size * sign, bound * sign, known) for size, known in sizes):
                return bound
        return None

    def amount(self, variable: Node) -> Size:
        """Give the symbol of a variable that counts things in memory, and so is neither negative nor huge."""
        size, symbol = self.symbol(variable), self._symbols[variable]
        self._natural = self._natural if symbol.low == 0 else {}
        symbol.low, symbol.high = 0, 2**48
        self._magnitudes[symbol] = 2**48
        return size

    def is_modest(self, dim: Dim) -> bool:
        return self.magnitude(dim, self._modest) <= _MODEST + _MODEST_STEP

    def symbol_of(self, node: Node) -> Symbol:
        return self._symbols[node]

    def length(self, node: Node, example: int) -> Size:
        """Give the symbol of an input's length or stride that has been seen to vary."""
        size = self.symbol(node, -(2**40), 2**40, example)
        self._lengths.update(symbols_of(size))
        self.is_at_least(size * (1 if example > 0 else -1), TINY + 1)
        return size

    def size_of(self, node: Node) -> Dim:
        """Give the polynomial for an int64 scalar."""
        if node.op is CONSTANT:
            return int(node.attrs["value"])
        source = node.args[0].dtype if node.op.name == "astype" else node.dtype
        limits = np.iinfo(source if source.kind in "iu" and source.itemsize < 8 else np.int64)
        bounds = (0, 1) if source.kind == "b" else (limits.min, limits.max)
        size = node.attrs["size"] if node.op is SIZE else self.symbol(node, *bounds)
        return resolve(size, self._pinned) if self._pinned else size

    def magnitude(self, dim: Dim, assumed: Mapping[Symbol, int] = {}) -> int:
        """Bound a size's absolute value. `assumed` overrides the bounds of some symbols."""

        def of(factor: Any) -> int:
            if isinstance(factor, Quotient):
                divisor = abs(factor.divisor) if type(factor.divisor) is int else 1
                return -(-self.magnitude(factor.dividend, assumed) // max(1, divisor))
            if isinstance(factor, Sliced):
                return self.magnitude(factor.whole, assumed)
            return assumed.get(factor) or self._magnitudes[factor]

        if not isinstance(dim, Size):
            return abs(dim)
        return sum(abs(scale) * math.prod(map(of, factors)) for factors, scale in dim.terms)

    def is_early(self, dim: Dim) -> bool:
        """Tell whether a size is known when the program starts."""
        symbols = list(symbols_of(dim))
        return type(dim) is int or (bool(symbols) and all(symbol in self._traced for symbol in symbols))

    def is_length(self, dim: Dim) -> bool:
        return self.is_early(dim) and self._lengths.issuperset(symbols_of(dim))

    def as_length(self, dim: Dim) -> Dim:
        """Prepare an integer to decide a shape. Each input in it is a constant until it has been seen to vary."""
        for symbol in symbols_of(dim):
            if symbol in self._traced and symbol not in self._lengths:
                traced = self._traced[symbol]
                if not self.varies[symbol]() or -TINY <= traced <= TINY:
                    self._pinned[symbol] = traced.pinned()
                self._lengths.add(symbol)
        return resolve(dim, self._pinned) if self._pinned else dim

    def shown(self, dim: Dim) -> Any:
        """Convert a size for use in a graph's shapes, where an early one is a traced integer."""
        if type(dim) is int or not self.is_early(dim):
            return dim
        if is_traced(traced := resolve(dim, self._traced)):  # the tape keeps it alive, so its id is never reused
            self._sizes[id(traced)] = dim
        return traced

    def polynomial(self, dim: Any) -> Dim:
        """Convert a length in a graph back to a polynomial. This is the inverse of `shown`."""
        if not is_traced(dim):
            return dim if type(dim) is Size else operator.index(dim)
        return self._sizes[id(dim)] if id(dim) in self._sizes else untraced(dim)

    def typical(self, dim: Dim) -> int:
        """Give a number for a stride, such that these numbers are in the same order as the real strides."""
        shown = self.shown(dim)
        if not isinstance(shown, Size):
            return shown  # type: ignore[no-any-return]
        return sum(scale * math.prod(self._typical.get(x, 1024) for x in factors) for factors, scale in shown.terms)

    def rank_strides(self, strides: Sequence[Dim]) -> None:
        """Note that these strides grow in size, so that `typical` keeps the order of those that are bare symbols."""
        previous = 0
        for stride in strides:
            symbol = next(symbols_of(stride), None)
            if symbol is not None and symbol.low == -(2**48) and stride == Size.of(symbol):
                self._typical.setdefault(symbol, previous + 1)
            previous = max(previous, abs(example_of(self.typical(stride))))

    def is_at_least(self, dim: Dim, least: Dim = 0, known: Sequence[Dim] = ()) -> bool:
        """Try to prove that `dim >= least`, given that none of `known` is negative."""
        excess = dim if type(least) is int and not least else dim - least
        if self._is_natural(excess):
            return True
        symbols = set(symbols_of(excess))
        return any(self._is_natural(excess - fact) for fact in known if not symbols.isdisjoint(symbols_of(fact)))

    def _is_natural(self, dim: Dim) -> bool:
        if not isinstance(dim, Size):
            return 0 <= dim <= LARGEST // 2
        if (key := dim.terms) not in self._natural:
            self._natural[key] = self._is_proved_natural(dim)
        return self._natural[key]

    def _is_proved_natural(self, dim: Dim) -> bool:
        while not self.is_early(dim):
            assert isinstance(dim, Size)
            if (undivided := self._undivided(dim)) is not None and self._is_natural(undivided):
                return True
            late = [symbol for symbol in symbols_of(dim) if symbol not in self._traced]
            lowered = self._without(dim, max(late, key=lambda symbol: symbol.order)) if late else None
            if lowered is None:
                return all(scale > 0 and all(map(self._is_natural_factor, factors)) for factors, scale in dim.terms)
            dim = lowered
        terms = dim.terms if isinstance(dim, Size) else ()
        may_wrap = any(abs(scale) > (2**24 if factors else LARGEST // 2) for factors, scale in terms)  # in a guard
        return not may_wrap and bool(self.shown(dim) >= 0)

    def _undivided(self, dim: Size) -> Dim | None:
        """Clear a late quotient by a constant. If the result is not negative, nor is `dim`."""
        for term in dim.terms:
            match term:
                case ((Quotient(dividend, int(divisor)),), scale) if divisor > 0 and not self.is_early(dividend):
                    least = dividend - (divisor - 1) * (scale > 0)
                    return (dim - Size((term,))) * divisor + least * scale + (divisor - 1)
        return None

    def least_before(self, dim: Dim, first: Symbol | None) -> Dim | None:
        """Bound a size from below, using only early symbols and those that are older than `first`."""
        while late := [
            x for x in symbols_of(dim) if x.order >= (first.order if first else 0) and x not in self._traced
        ]:
            assert isinstance(dim, Size)
            if (lowered := self._without(dim, max(late, key=lambda symbol: symbol.order))) is None:
                return None
            dim = lowered
        return dim

    def _is_natural_factor(self, factor: Any) -> bool:
        if isinstance(factor, Quotient):
            return self._is_natural(factor.dividend) and self._is_natural(factor.divisor)
        return self._is_natural(factor.low) if type(factor) is Symbol else True

    def _without(self, dim: Size, symbol: Symbol) -> Dim | None:
        """Eliminate a symbol from a lower bound. That works if `dim` only rises or only falls with it."""
        if (line := linear_in(dim, symbol)) is None:
            return None
        slope, rest = line
        if self._is_natural(slope):
            return rest + slope * symbol.low
        return rest + slope * symbol.high if self._is_natural(slope * -1) else None
