"""The running state of each kind of reduction, in each lane, and how two states are merged."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from taut.codegen import operations
from taut.codegen.conversions import register_type
from taut.codegen.function import Function
from taut.codegen.ir import Value, halves, integer, maximum, minimum
from taut.dtypes import DType, is_float
from taut.planner.kernel import COMBINERS

State: TypeAlias = Sequence[Value]


class Accumulator:
    """Sum, product, minimum or maximum of integers, any and all, and the product of floats."""

    def __init__(self, function: Function, kind: str, dtypes: Sequence[DType], lanes: int) -> None:
        self.kind = kind
        self.dtypes = dtypes
        self.lanes = lanes
        self._function = function
        self.neutral = function.constant(neutral(kind, dtypes[0]), register_type(dtypes[0]), lanes)
        self._variables = [function.variable(value) for value in self._initial()]

    def _initial(self) -> State:
        return [self.neutral]

    @property
    def state(self) -> State:
        return [variable.value for variable in self._variables]

    def _set(self, *state: Value) -> None:
        for variable, value in zip(self._variables, state, strict=False):
            variable.set(value)

    @property
    def minds_repeats(self) -> bool:
        return self.kind in ("sum", "prod")

    def add(self, *operands: Value) -> None:
        self._set(*self.merge(self.state, operands))

    def settled(self) -> State:
        """The state in the form that `merge` and `result` take."""
        return self.state

    def merge(self, a: State, b: State) -> State:
        return [operations.apply(COMBINERS[self.kind], [a[0], b[0]], [self.dtypes[0]] * 2, self.dtypes[0])]

    def result(self, state: State) -> Value:
        return state[0]

    def total(self, exchanges: Sequence[Callable[[Value], tuple[Value, Value]]] = ()) -> Value:
        """The result, after merging the two halves that each exchange makes of the state."""
        state = self.settled()
        for exchange in exchanges:
            low, high = zip(*map(exchange, state), strict=True)
            state = self.merge(low, high)
        return self.result(state)


class FloatSum(Accumulator):
    """Sums short runs plainly, and adds those to a total that carries its own rounding error."""

    def _initial(self) -> State:
        return [self.neutral] * 3

    def fold(self) -> None:
        """Move the present run into the total. This is due after every SUM_RUN additions."""
        run, total, error = self.state
        new = total + run
        taken = new - total
        lost = (total - (new - taken)) + (run - taken)
        self._set(self.neutral, new, error + lost.is_nan().select(0, lost))

    def settled(self) -> State:
        run, total, error = self.state
        return [total + (error + run)]


class FloatExtreme(Accumulator):
    """The minimum or maximum of floats. NaNs are noted apart, which keeps the comparison to one instruction."""

    def _initial(self) -> State:
        return [self.neutral, self._function.constant(0, integer(self.neutral.type.bits), self.lanes)]

    def add(self, *operands: Value) -> None:
        best, nans = self.state
        value = operands[0].splat(self.lanes)
        pick = maximum if self.kind == "max" else minimum
        self._set(pick(value, best), nans | value.is_nan().convert("sext", nans.type))

    def merge(self, a: State, b: State) -> State:
        return [(maximum if self.kind == "max" else minimum)(a[0], b[0]), a[1] | b[1]]

    def result(self, state: State) -> Value:
        best, nans = state
        return nans.ne(0).select(float("nan"), best)


class ArgExtreme(Accumulator):
    """argmin and argmax: the first NaN, or else the first extreme. A lane that has seen a NaN says so in `nan_at`."""

    def _initial(self) -> State:
        # If nothing beats the neutral value then every value equals it, and the answer is position 0.
        counter = register_type(self.dtypes[1])
        self._nowhere = self._function.constant(np.iinfo(self.dtypes[1]).max, counter, self.lanes)
        start = [self.neutral, self._function.constant(0, counter, self.lanes)]
        return [*start, self._nowhere] if is_float(self.dtypes[0]) else start

    def _beats(self, value: Value, best: Value) -> Value:
        return value > best if self.kind == "argmax" else value < best

    def add(self, *operands: Value) -> None:
        best, found, *nan_at = self.state
        value, position = operands[0].splat(self.lanes), operands[1].splat(self.lanes)
        if nan_at:
            with self._function.when(_has_nan(value), rare=True):
                self._variables[2].set(minimum(nan_at[0], value.is_nan().select(position, self._nowhere)))
        # Positions only increase, so a maximum does the work of a blend, which is slower.
        marked = self._beats(value, best).convert("sext", found.type) & position
        self._set((maximum if self.kind == "argmax" else minimum)(value, best), maximum(marked, found))

    def merge(self, a: State, b: State) -> State:
        second = self._beats(b[0], a[0]) | (b[0].eq(a[0]) & (b[1] < a[1]))
        best = (maximum if self.kind == "argmax" else minimum)(b[0], a[0])
        return [best, second.select(b[1], a[1]), *map(minimum, a[2:], b[2:])]

    def result(self, state: State) -> Value:
        _, found, *nan_at = state
        return nan_at[0].eq(self._nowhere.known or 0).select(found, nan_at[0]) if nan_at else found


def _has_nan(value: Value) -> Value:
    if value.lanes == 1:
        return value.is_nan()
    low, high = halves(value)
    return (low.is_nan() | high.is_nan()).any()


def accumulator(function: Function, kind: str, dtypes: Sequence[DType], lanes: int) -> Accumulator:
    """Make the accumulator for a "reduce" term of this kind whose arguments have these dtypes."""
    if kind.startswith("arg"):
        return ArgExtreme(function, kind, dtypes, lanes)
    floating = {"sum": FloatSum, "min": FloatExtreme, "max": FloatExtreme} if is_float(dtypes[0]) else {}
    return floating.get(kind, Accumulator)(function, kind, dtypes, lanes)


def neutral(kind: str, dtype: DType) -> float:
    if not kind.endswith(("min", "max")):
        return int(kind in ("prod", "all"))
    if is_float(dtype):
        return float("inf" if kind.endswith("min") else "-inf")
    return int(np.iinfo(dtype).max if kind.endswith("min") else np.iinfo(dtype).min)
