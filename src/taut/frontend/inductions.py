"""Integers that go up by the same step in each iteration, such as `k` in `out[k] = x; k += 1`.

They are written in terms of the loop's counter. So nothing passes between iterations, and their indices are affine.
"""

from __future__ import annotations

import ast
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from taut.frontend.builder import State
from taut.frontend.forms import Forms, scalar
from taut.frontend.values import Scalar
from taut.graph import Dim, Size
from taut.graph.sizes import symbols_of
from taut.ir import program as ir

_REACH = 2**58  # of the first value, and of all the steps together


def stepped_indices(loop: ast.stmt) -> set[str]:
    """Returns the names that a loop adds to or subtracts from, and indexes with. Such an integer is seldom huge."""
    names = set()
    for node in ast.walk(loop):
        match node:
            case ast.AugAssign(ast.Name(name), ast.Add() | ast.Sub()):
                names.add(name)
            case ast.Assign([ast.Name(name)], ast.BinOp(ast.Name(left), ast.Add() | ast.Sub())) if left == name:
                names.add(name)
    return names & indices_in(loop)


def indices_in(loop: ast.stmt) -> set[str]:
    keys = (node.slice for node in ast.walk(loop) if isinstance(node, ast.Subscript))
    return {part.id for key in keys for part in ast.walk(key) if isinstance(part, ast.Name)}


class Inductions:
    """The first reading of a loop suggests each step, and the later ones must bear it out."""

    def __init__(self, ctx: Forms, values: Mapping[Any, Any]) -> None:
        """It must be made before the loop's counter, since the symbols that are older than that are invariant."""
        self._ctx = ctx
        self._given = {key: found for key, value in values.items() if (found := self._integer(ctx.read(value)))}
        self._starts = {key: self._clamped(size) for key, (_, size) in self._given.items()}
        self.steps: dict[Any, Dim] = {}

    def _integer(self, value: Any) -> tuple[type, Dim] | None:
        if type(value) is Scalar:
            return (value.kind, self._ctx.facts.size_of(value.node)) if value.kind in (int, np.int64) else None
        return (type(value), int(value)) if type(value) in (int, np.int64) and abs(int(value)) <= _REACH else None

    def _clamped(self, size: Dim) -> Dim:
        ctx = self._ctx
        if ctx.facts.magnitude(size) <= _REACH:
            return size
        low = 0 if ctx.is_at_least(size) else -_REACH
        return ctx.facts.symbol(ctx.apply("maximum", ctx.apply("minimum", ctx.integer(size), _REACH), low), low, _REACH)

    def start(self, loop: ir.Loop, varying: Container[Any]) -> None:
        """Drops the variables that are known to vary in other ways, and those whose checks would have no exit."""
        self._loop, may_check = loop, not self._ctx.state.is_dirty
        pairs = ((key, size) for key, size in self._starts.items() if key not in varying)
        self._starts = {key: size for key, size in pairs if may_check or size == self._given[key][1]}

    def at_head(self) -> dict[Any, Any]:
        """Returns the values in the iteration that the counter names. It may add checks, ahead of the loop."""
        ctx = self._ctx
        for key, start in self._starts.items():
            if start != (given := self._given[key][1]):
                ctx.check(ctx.apply("equal", ctx.integer(start), ctx.integer(given)))
        return self._after(self._counter) if self._starts else {}

    def at_end(self) -> dict[Any, Any]:
        ctx, count = self._ctx, self._loop.count
        if self.steps and not ctx.is_at_least(count):
            count = ctx.facts.symbol(ctx.apply("maximum", ctx.integer(count), 0), 0, ctx.facts.magnitude(count))
        return self._after(count)

    @property
    def _counter(self) -> Size:
        assert self._loop.counter is not None
        return Size.of(self._ctx.facts.symbol_of(self._loop.counter))

    def _after(self, iterations: Dim) -> dict[Any, Any]:
        sizes = {key: start + self.steps.get(key, 0) * iterations for key, start in self._starts.items()}
        return {key: scalar(self._given[key][0], self._ctx.integer(size)) for key, size in sizes.items()}

    def revise(self, head: State, ends: Sequence[State]) -> bool:
        """Learns from the states in which an iteration ends, and tells whether the loop must be read again."""
        before = dict(self._starts), dict(self.steps)
        for key in [*self._starts]:
            step = self._step(*(self._integer(state.values.get(key)) for state in (head, *ends)))
            if step is None or self.steps.setdefault(key, step) != step:
                del self._starts[key]
                self.steps.pop(key, None)
        return (self._starts, self.steps) != before

    def _step(self, first: tuple[type, Dim] | None, *lasts: tuple[type, Dim] | None) -> Dim | None:
        if first is None or len(set(lasts)) != 1 or lasts[0] is None or lasts[0][0] is not first[0]:
            return None
        facts, step, (counter,) = self._ctx.facts, lasts[0][1] - first[1], symbols_of(self._counter)
        is_fixed = all(x.order < counter.order or facts.is_early(Size.of(x)) for x in symbols_of(step))
        return step if step != 0 and is_fixed and facts.magnitude(step * self._loop.count) <= _REACH else None
