"""What a traced body has in place of a Python int or float whose value may differ on a replay.

Python raises where IEEE arithmetic gives an infinity or a NaN, and its integers never wrap. So a step that could differ
records a condition, and a replay that breaks one is not used.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from taut import graph
from taut.dtypes import FLOAT64, INT64
from taut.functions import OPERATORS
from taut.graph import Node
from taut.tracing import routines
from taut.tracing.storage import View

if TYPE_CHECKING:
    from taut.tracing.tracer import Tracer

EXACT = 2**53  # every smaller integer is a float too
_MAX_STEPS = 100  # a longer calculation is guarded on its inputs' values instead
_DIVISIONS = ("truediv", "floordiv", "mod")
_SYMBOLIC = ("add", "sub", "mul", "pow", "neg", "pos", "abs", *_DIVISIONS)
MATH: dict[Any, np.ufunc] = {
    getattr(math, name): getattr(np, name)
    for name in ("sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tan", "tanh", "fabs")
}


class LazyNumber:
    """`value` is its value in this call, or None if it is computed from arrays and not known yet."""

    __slots__ = ("_origin", "tracer", "value")

    def __init__(self, tracer: Tracer, origin: Node | View, value: Any = None) -> None:
        self.tracer = tracer
        self._origin = origin
        self.value = value

    @property
    def node(self) -> Node:
        return graph.weaken(self._origin.node if isinstance(self._origin, View) else self._origin)

    @property
    def kind(self) -> type:
        if self.value is not None:
            return type(self.value)
        return int if self.node.dtype == INT64 else float

    def concrete(self) -> Any:
        """The value, on which a replay then depends."""
        if isinstance(self._origin, View):
            self.value = self.tracer.inspect(self.kind, self._origin)
        elif self.tracer.recording.guarding:
            self.tracer.recording.pin(self._origin)
        self._origin = graph.constant(self.value)
        return self.value

    def __getattr__(self, name: str) -> Any:
        getattr(self.kind, name)  # raises before a guard is added
        return getattr(self.concrete(), name)

    def __bool__(self) -> bool:
        return bool(_compare("ne", self, 0))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return self.tracer.apply(routines.of_ufunc(ufunc, method), args, kwargs)


def concrete(value: Any) -> Any:
    return value.concrete() if type(value) is LazyNumber else value


def _tracer_if_symbolic(operands: tuple[Any, ...]) -> Tracer | None:
    """The tracer, if a step on these operands can stay in the graph."""
    tracer: Tracer = next(x.tracer for x in operands if type(x) is LazyNumber)
    suit = all(type(x) in (LazyNumber, float) or (type(x) is int and abs(x) < EXACT) for x in operands)
    if not suit or not tracer.recording.replayable or tracer.scalar_steps >= _MAX_STEPS:
        return None
    tracer.scalar_steps += 1
    return tracer


def _parts(operands: tuple[Any, ...]) -> tuple[list[Node], list[Any]]:
    nodes = [x.node if type(x) is LazyNumber else graph.constant(x) for x in operands]
    return nodes, [x.value if type(x) is LazyNumber else x for x in operands]


def _calculate(stem: str, *operands: Any) -> Any:
    python = routines.python_operator(stem)
    if stem not in _SYMBOLIC or (tracer := _tracer_if_symbolic(operands)) is None:
        return python(*map(concrete, operands))
    nodes, values = _parts(operands)
    if None in values:
        node = OPERATORS[stem](*nodes)
        if node.dtype == INT64:  # which could wrap
            return python(*map(concrete, operands))
        may_raise = not _is_finite(tracer, node) if stem == "pow" else stem in _DIVISIONS and not operands[1]
        stays = tracer.recording.replayable and not may_raise
        return tracer.as_number(node) if stays else python(*map(concrete, operands))
    value = python(*values)
    if type(value) is complex or not abs(value) < (EXACT if type(value) is int else math.inf):
        return python(*map(concrete, operands))
    if stem == "pow" and all(type(x) is int for x in values):
        return python(*map(concrete, operands))
    node = OPERATORS[stem](*nodes)
    if stem in _DIVISIONS and type(operands[1]) is LazyNumber:
        tracer.recording.conditions.append(graph.apply("not_equal", nodes[1], 0))
    if stem == "pow":
        tracer.recording.conditions.append(graph.apply("isfinite", node))
    if type(value) is int:
        tracer.recording.conditions.append(is_exact(OPERATORS[stem](*[graph.astype(x, FLOAT64) for x in nodes])))
    return LazyNumber(tracer, node, value)


def _is_finite(tracer: Tracer, node: Node) -> bool:
    """False too if that can only be learnt by ending the replay."""
    return tracer.bet(graph.apply("isfinite", node)) is True


def is_exact(number: Node) -> Node:
    return graph.apply("less", graph.apply("absolute", graph.astype(number, FLOAT64)), float(EXACT))


def _compare(stem: str, *operands: Any) -> Any:
    python = routines.python_operator(stem)
    if operands[1] is None or isinstance(operands[1], str):
        return NotImplemented
    if (tracer := _tracer_if_symbolic(operands)) is None:
        return python(*map(concrete, operands))
    nodes, values = _parts(operands)
    condition = OPERATORS[stem](*nodes)
    if None in values:
        outcome = tracer.bet(condition)
        return python(*map(concrete, operands)) if outcome is None else outcome
    outcome = python(*values)
    tracer.recording.conditions.append(condition if outcome else graph.apply("logical_not", condition))
    return outcome


def call_math(function: Callable[[float], float], number: LazyNumber) -> Any:
    """One of `MATH`."""
    if (tracer := _tracer_if_symbolic((number,))) is None:
        return function(number.concrete())
    node = graph.apply(MATH[function], graph.astype(number.node, FLOAT64))
    if number.value is None:
        return tracer.as_number(node) if _is_finite(tracer, node) else function(number.concrete())
    if not math.isfinite(value := function(number.value)):
        return function(number.concrete())
    tracer.recording.conditions.append(graph.apply("isfinite", node))
    return LazyNumber(tracer, node, value)


def _binary(step: Callable[..., Any], stem: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: LazyNumber, other: Any) -> Any:
        operands = (other, self) if reflected else (self, other)
        if isinstance(other, (View, np.generic)):
            return self.tracer.apply(routines.of_operator(stem), operands, {})
        return step(stem, *operands)

    return method


def _unary(stem: str) -> Callable[..., Any]:
    return lambda self: _calculate(stem, self)


def _concretely(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: function(self.concrete(), *args)


_NEED_VALUES = routines.CONVERSIONS | {"floor": math.floor, "ceil": math.ceil}
_SPECIAL = {
    **{stem: _binary(_calculate, stem) for stem in (*routines.ARITHMETIC, "divmod")},
    **{f"r{stem}": _binary(_calculate, stem, reflected=True) for stem in (*routines.ARITHMETIC, "divmod")},
    **{stem: _binary(_compare, stem) for stem in routines.COMPARISONS},
    **{stem: _unary(stem) for stem in routines.UNARY},
    **{name: _concretely(function) for name, function in _NEED_VALUES.items()},
}
for _name, _method in _SPECIAL.items():
    setattr(LazyNumber, f"__{_name}__", _method)
