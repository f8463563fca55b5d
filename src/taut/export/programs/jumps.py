"""A program's scopes, loops and jumps as the branches and loops of a graph.

A block comes to an outcome: the labels that it may jump to, and the values that those need. Where there are several,
one more value tells which was taken.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from taut import graph
from taut.dtypes import BOOL, INT32, INT64
from taut.export import control
from taut.export.control import Body
from taut.export.programs.liveness import Key, Liveness, Plane, writes
from taut.export.programs.scopes import SOUND, Scope
from taut.frontend.graphs import refusal
from taut.frontend.values import Note
from taut.graph import Node, apply, constant
from taut.ir import program as ir

_TAKEN = graph.input_node("taken", (), INT32)
_FALSE = constant(False)
_DEEPEST = 24  # Protocol Buffers cannot read an ONNX model with many more graphs inside each other


class Outcome(NamedTuple):
    labels: tuple[ir.Label, ...]  # none, if it can only fail
    values: dict[Key, Node]


class Jumps:
    def __init__(self, name: str, live: Liveness, body: ir.Block) -> None:
        self._name, self._live = name, live
        self._tags: dict[ir.Label, Node] = {}
        self._counts = Counter(x.label for x in ir.walk(body) if isinstance(x, ir.Jump))
        for loop in (x for x in ir.walk(body) if isinstance(x, ir.Loop)):
            self._counts.update(x.label for x in ir.walk(loop.body) if isinstance(x, ir.Jump) and _leaves(x, loop))
        self._rests: dict[ir.Label, ir.Block] = {}  # what follows each label that takes the place of its one jump

    def _tag(self, label: ir.Label) -> Node:
        return self._tags.setdefault(label, constant(np.int32(len(self._tags))))

    def run(self, block: ir.Block, scope: Scope) -> Outcome:
        while True:
            end = next(k for k, x in enumerate(block) if isinstance(x, (ir.If, ir.Scope, ir.Loop, ir.Jump, ir.Leave)))
            for statement in block[:end]:
                scope.execute(statement)
            rest = block[end + 1 :]
            match block[end]:
                case ir.If(condition, then):
                    arms = (partial(self.run, arm) for arm in (then + rest, rest))
                    return self._branch(scope, scope.scalar(condition), *arms)
                case ir.Scope(label, body) if self._counts[label] == 1:
                    self._rests[label], block = rest, body
                    continue
                case ir.Scope(label, body):
                    outcome = self.run(body, scope)
                case ir.Loop(label=label, done=rest) as loop:
                    outcome = self._loop(loop, scope)
                case ir.Jump(label, arguments):
                    outcome, rest = self._jump(label, arguments, scope), self._rests.get(label, [])
                    if not rest:
                        return outcome
                case _:
                    return Outcome((), {SOUND: _FALSE})
            if outcome.labels != (label,):
                return self._sorted_out(outcome, label, rest, scope)
            scope.values |= self._needed(outcome.values, [label])
            block = rest

    def _needed(self, values: dict[Key, Node], labels: Sequence[ir.Label]) -> dict[Key, Node]:
        return {key: x for key, x in values.items() if key is SOUND or any(key in self._live.at[to] for to in labels)}

    def _jump(self, label: ir.Label, arguments: list[Node | ir.View], scope: Scope) -> Outcome:
        passed = {key: scope.argument(key, given) for key, given in self._live.passed(label, arguments).items()}
        kept = {key: scope[key] for key in (SOUND, *self._live.at[label]) if key not in passed}
        return Outcome((label,), {_TAKEN: self._tag(label)} | kept | passed)

    def _sorted_out(self, outcome: Outcome, label: ir.Label, rest: ir.Block, scope: Scope) -> Outcome:
        """Runs what follows a label only if that was the one taken."""
        if label not in outcome.labels:
            return outcome

        def arrive(inner: Scope) -> Outcome:
            inner.values |= {key: inner.capture(x) for key, x in self._needed(outcome.values, [label]).items()}
            return self.run(rest, inner)

        def pass_by(inner: Scope) -> Outcome:
            others = tuple(x for x in outcome.labels if x is not label)
            values = {key: inner.capture(x) for key, x in self._needed(outcome.values, others).items()}
            taken = self._tag(others[0]) if len(others) == 1 else inner.capture(outcome.values[_TAKEN])
            return Outcome(others, {_TAKEN: taken} | values)

        return self._branch(scope, apply("equal", outcome.values[_TAKEN], self._tag(label)), arrive, pass_by)

    def _branch(self, scope: Scope, condition: Node, *arms: Callable[[Scope], Outcome]) -> Outcome:
        while condition.op.name == "logical_not":
            condition, arms = condition.args[0], arms[::-1]
        if scope.depth >= _DEEPEST:
            reason = f"its branches are nested over {_DEEPEST} deep, counting each `elif` and each early exit"
            raise refusal(self._name, Note(reason, condition.location))
        inners = [scope.inner() for _ in arms]
        paths = [(inner, arm(inner)) for inner, arm in zip(inners, arms, strict=True)]
        values: dict[Key, Node] = {}
        varying = []
        for key in dict.fromkeys(key for _, outcome in paths for key in outcome.values):
            first, *others = (inner.outside(x.values[key]) for inner, x in paths if key in x.values)
            if first is not None and all(first is other for other in others):
                values[key] = first
            else:
                varying.append(key)
        results = [tuple(x.values.get(key) or inner.filler(key) for key in varying) for inner, x in paths]
        operands = list(dict.fromkeys(value for inner in inners for value in inner.captured))
        then, otherwise = (
            Body(tuple(map(inner.capture, operands)), given) for inner, given in zip(inners, results, strict=True)
        )
        found = control.branch(condition, operands, then, otherwise)
        labels = tuple(dict.fromkeys(label for _, outcome in paths for label in outcome.labels))
        return Outcome(labels, values | dict(zip(varying, found, strict=True)))

    def _loop(self, loop: ir.Loop, scope: Scope) -> Outcome:
        """In the outcome, the loop's own label stands for the end of its count."""
        first, inner = self._jump(loop.label, loop.arguments, scope).values, scope.inner()
        changed: set[Key] = {Plane(x.buffer, x.dtype) for statement in ir.walk(loop.body) for x in writes(statement)}
        changed |= self._live.passed(loop.label, loop.arguments).keys()
        state = {key: scope.like(key) for key in first if key in changed}
        inner.values |= state | {SOUND: (sound := constant(True))}  # or else this iteration would not have begun
        if loop.counter is not None:
            inner.values[loop.counter] = counter = control.parameter((), INT64)
        outcome = self.run(loop.body, inner)
        labels = [label for label in outcome.labels if label is not loop.label]
        labels += [loop.label] * (loop.counter is not None)
        values = {key: inner.outside(x) for key, x in outcome.values.items() if key not in state}
        values |= {SOUND: first[SOUND]} if outcome.values[SOUND] is sound else {SOUND: None}
        values |= {_TAKEN: self._tag(labels[0])} if len(labels) == 1 else {_TAKEN: None}
        state |= {key: scope.like(key) for key, value in values.items() if value is None}
        starts = [first.get(key) or scope.filler(key) for key in state]
        results = [outcome.values.get(key) or state[key] for key in state]
        parameters = list(state.values())
        begins = [first[SOUND]]
        goes_on = [outcome.values[SOUND], apply("equal", outcome.values.get(_TAKEN, _FALSE), self._tag(loop.label))]
        if loop.counter is not None:
            following = apply("add", counter, 1)
            begins.append(apply("greater", graph.size_node(scope.length(loop.count)), np.int64(0)))
            goes_on.append(apply("less", following, graph.size_node(inner.length(loop.count))))
            starts, parameters, results = (
                [*starts, constant(np.int64(0))],
                [*parameters, counter],
                [*results, following],
            )
        begin, go_on = (reduce(partial(apply, "logical_and"), conditions) for conditions in (begins, goes_on))
        body = Body((control.parameter((), BOOL), *parameters, *inner.captured.values()), (go_on, *results))
        _, *found = control.loop([begin, *starts, *inner.captured], body)
        fixed = {key: value for key, value in values.items() if value is not None}
        return Outcome(tuple(labels), first | fixed | dict(zip(state, found, strict=False)))


def _leaves(jump: ir.Jump, loop: ir.Loop) -> bool:
    return all(jump.label is not x.label for x in ir.walk([loop]) if isinstance(x, (ir.Scope, ir.Loop)))
