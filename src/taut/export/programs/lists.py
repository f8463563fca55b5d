"""What a model does with lists beyond a fused program: more of their methods, and lists of arrays that grow."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import FunctionType
from typing import Any

import numpy as np

from taut.export.programs import prelude
from taut.export.programs.choices import Choices
from taut.frontend import iteration, members, rows, strides
from taut.frontend.flow import Unmergeable
from taut.frontend.values import UNBOUND, Array, Function, Made, Method, Range, Restart, Selection, is_constant
from taut.functions import Unsupported
from taut.ir.facts import TINY
from taut.runtime.routes import Held, Source


class Lists(Choices):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.unchanging: set[Made] = set()

    def _described(self, source: Source, value: Any) -> Any:
        if type(value) is FunctionType and value.__globals__ is vars(prelude):
            return self._function(source, value)
        return super()._described(source, value)

    def at(self, node: Any) -> None:
        """What the prelude does is put down to the user's line that called it."""
        if self.frame.globals is not vars(prelude):
            super().at(node)

    def _in_prelude(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.held += args
        return self._inline(Function(function.__code__, function.__globals__, Held(function)), args, kwargs, False)

    def _is_stack(self, value: Any) -> bool:
        return self.is_a(self.resolved(value), prelude.Stack)

    def grows(self, value: Any) -> bool:
        """Whether it is a list whose length only the running model knows."""
        return self._is_rows(value) or self._is_stack(value)

    def _is_rows(self, value: Any) -> bool:
        return type(value := self.resolved(value)) is Made and rows.of(self, value) is not None

    def _is_long(self, value: Any) -> bool:
        """Whether its items are too many to take one by one."""
        value = self.resolved(value)
        is_counted = (type(value) is Array and value.ndim > 0) or type(value) is Range
        length = iteration.count(self, iteration.of(self, value)) if is_counted else 0
        return type(value) is Selection or self._is_rows(value) or not isinstance(length, int) or length > TINY

    def _has_gaps(self, value: Any) -> bool:
        """Whether only its lengths, when the model runs, say if it is dense."""
        if type(value := self.resolved(value)) is not Array or strides.is_dense(value.view):
            return False
        return not all(isinstance(n, int) for n in (*value.view.shape, *value.view.strides))

    def _replacement(self, callee: Any, first: Any, rest: Sequence[Any]) -> Callable[..., Any] | None:
        """The prelude's function for a callee, or for the name of a method of `first`."""
        if type(callee) is not str and self._is_stack(first):
            return prelude.ON_STACKS.get(callee)
        found = rows.of(self, first) if self._is_rows(first) else None
        if callee == "extend" and self.is_a(first, list) and any(map(self._is_long, (first, *rest))):
            return prelude.extend
        if found and found.layout.form.sequence and callee in (np.array, np.asarray):
            return prelude.table
        for functions, applies in (
            (prelude.ON_LONG_SEQUENCES, self._is_long(first)),
            (prelude.ON_GROWING_LISTS, found),
            (prelude.WITH_GAPS, self._has_gaps(first)),
        ):
            if applies and callee in functions:
                return functions[callee]
        return prelude.FUNCTIONS.get(callee)

    def attribute(self, owner: Any, name: str) -> Any:
        value = super().attribute(owner, name)
        if value is UNBOUND and (self._is_stack(owner) or self.is_a(owner, prelude.Set)):
            raise Unsupported(f"it calls {name} on a set, or on a list of arrays that grows as the model runs")
        return value

    def require_callable(self, callee: Any) -> None:
        if not any(self.single(callee) is own for own in (set, *prelude.FUNCTIONS)):
            super().require_callable(callee)

    def _compared(self, op: ast.cmpop, left: Any, right: Any) -> Any:
        if not (isinstance(op, (ast.In, ast.NotIn)) and self._is_rows(right)):
            return super()._compared(op, left, right)
        return super()._compared(ast.Eq(), self._in_prelude(prelude.contains, right, left), isinstance(op, ast.In))

    def run_call(self, callee: Any, args: Sequence[Any], kwargs: dict[str, Any], is_resumable: bool) -> Any:
        if type(callee := self.single(callee)) is Function and callee.code is prelude.holds_a_copy.__code__:
            return self._hold_copy(*args)
        if callee is set:
            return self.instantiate(prelude.Set, args, kwargs)
        name, operands = (
            (self.read(callee.function), [callee.owner, *args]) if type(callee) is Method else (callee, args)
        )
        own = (
            self._replacement(name, self.resolved(operands[0]), operands[1:])
            if operands and is_constant(name)
            else None
        )
        if own is not None and _takes(own, operands, kwargs):
            return self._in_prelude(own, *operands, **kwargs)
        return super().run_call(callee, args, kwargs, is_resumable)

    def _hold_copy(self, value: Any) -> None:
        self.settle([value])
        if type(value := self.known(value)) is Array:
            self.note_copy(value)
        elif self.is_a(value, list):
            self.unchanging.add(value)

    def _evaluate_Subscript(self, node: ast.Subscript) -> Any:
        owner, key = self.hold(node.value), self.hold(node.slice)
        self.at(node)
        is_sliced = self._is_rows(owner) and type(key) is slice
        return self._in_prelude(prelude.sliced, owner, key) if is_sliced else self.subscripted(node, owner, key)

    def subscripted(self, node: ast.Subscript, owner: Any, key: Any) -> Any:
        value = members.getitem(self, owner, key)
        is_new_list = type(key) is slice and type(value) is Made and value.kind is list and value.site is None
        return self.container(list, self.items(value) or (), node) if is_new_list else value  # which may then grow

    def _execute_AugAssign(self, statement: ast.AugAssign) -> None:
        target = statement.target
        value = self.state.values.get((self.frame, target.id)) if isinstance(target, ast.Name) else None
        if isinstance(statement.op, ast.Add) and (self.is_a(value, list) or self._is_stack(value)):
            owner, items = self.hold(target), self.hold(statement.value)
            self.call_value(members.attribute(self, owner, "extend"), [items], {})
        else:
            super()._execute_AugAssign(statement)

    def container(self, kind: type, content: Sequence[Any], site: Any = None) -> Made:
        if ("stack", site) not in self.seen:
            return super().container(kind, content, site)
        self.held += [*content, stack := self.instantiate(prelude.Stack, self.seen["arrays", site], {})]
        self._in_prelude(prelude.Stack.extend, stack, tuple(content))
        return stack  # type: ignore[no-any-return]

    def change(self, container: Any, content: Sequence[Any]) -> None:
        """It notes what kind of arrays the lists from each place in the source hold."""
        if container in self.unchanging:
            raise Unsupported("it changes a list that another list holds")
        super().change(container, content)
        last = self.resolved(content[-1]) if content and container.kind is list and container.site else None
        if type(last) in (Array, Selection) or self.is_a(last, list):
            mark = self.mark()
            with suppress(Unsupported):
                if (array := self.call_value(np.asarray, [last], {})).ndim:
                    shape = tuple(n if isinstance(n, int) else 0 for n in array.view.shape)
                    self.seen["arrays", container.site] = shape, array.dtype
            self.undo(mark)
            if self.depth and type(last) is Made:  # it would be blamed before the list that holds it
                self._want_stack(container.site)

    def _changing_container(self, error: Unsupported) -> Made | None:
        if isinstance(error, Unmergeable):
            self._want_stack(getattr(error.owner, "site", None))
        return super()._changing_container(error)

    def _want_stack(self, site: Any) -> None:
        if ("arrays", site) in self.seen and ("stack", site) not in self.seen:
            self.seen["stack", site] = True
            raise Restart


def _takes(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True
