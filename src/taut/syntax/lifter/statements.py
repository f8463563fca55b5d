"""Runs the instructions that consume values, and records the statements that they complete."""

import ast
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from taut.syntax.lifter.blocks import Block
from taut.syntax.lifter.expressions import LOAD, Expressions, Marker, is_none

# What a comprehension adds its elements to, and a variable's value from before an inlined comprehension.
COLLECTION = Marker("collection")
_SAVED = Marker("saved")
_ASSERTION = Marker("assertion")


@dataclass(eq=False)
class Slot:
    """A value whose statement is already recorded, and lacks only the target that the value is stored in."""

    fill: Callable[[Any], None]
    is_optional: bool = False


def _slots(targets: list[Any]) -> list[Slot]:
    return [Slot(functools.partial(targets.__setitem__, index)) for index in range(len(targets))]


def _bound_as(alias: ast.alias, plain: str) -> Slot:
    return Slot(lambda target: setattr(alias, "asname", None if target.id == plain else target.id), True)


class Statements(Expressions):
    block: Block

    def __init__(self) -> None:
        # The order in which values were computed, which outlives the swaps of `a, b = b, a`.
        self._ranks: dict[ast.expr, int] = {}
        self._import: ast.Import | ast.ImportFrom | None = None

    def emit(self, statement: ast.stmt) -> None:
        self.block.statements.append(self.here(statement))

    def unused_values(self) -> list[ast.expr]:
        values = [value for value in self.stack if isinstance(value, ast.expr)]
        for value in values:
            self._ranks.setdefault(value, len(self._ranks))
        return sorted(values, key=self._ranks.__getitem__)

    def swap(self, depth: int) -> None:
        self.unused_values()
        self.stack[-1], self.stack[-depth] = self.stack[-depth], self.stack[-1]

    def _assign(self, target: ast.expr) -> None:
        self.here(target)
        values = self.unused_values()
        value = self.stack.pop()
        if isinstance(value, Slot):
            value.fill(target)
        elif isinstance(value, ast.stmt):
            self.block.statements.append(value)  # An augmented assignment or a definition knows its target.
        elif value is _SAVED:
            pass
        elif self.stack and self.stack[-1] is value:
            # This stands for the first target of `a = b = value` too, until the last one is stored.
            self.stack[-1] = ast.NamedExpr(target, value)  # type: ignore[arg-type]
        elif len(values) > 1:
            targets: list[Any] = [None] * len(values)
            slots = dict(zip(values, _slots(targets), strict=True))
            self.emit(ast.Assign([ast.Tuple(targets, LOAD)], ast.Tuple(values, LOAD)))
            self.stack[:] = [slots.get(item, item) for item in self.stack]
            slots[value].fill(target)
        else:
            targets = [target]
            while isinstance(value, ast.NamedExpr):
                targets, value = [value.target, *targets], value.value
            self.emit(ast.Assign(targets, value))

    def store_fast(self, name: str) -> None:
        self._assign(ast.Name(name, LOAD))

    store_global = store_deref = store_fast

    def store_attr(self, name: str) -> None:
        self.load_attr(name)
        self._assign(self.stack.pop())

    def store_subscr(self, _: None) -> None:
        self.binary_subscr(None)
        self._assign(self.stack.pop())

    def unpack_sequence(self, count: int, star: int | None = None) -> None:
        targets: list[Any] = [None] * count
        slots = _slots(targets)
        if star is not None:
            slots[star] = Slot(lambda target: targets.__setitem__(star, ast.Starred(target, LOAD)))
        self._assign(ast.Tuple(targets, LOAD))
        self.stack += reversed(slots)

    def unpack_ex(self, counts: int) -> None:
        after, before = divmod(counts, 256)
        self.unpack_sequence(before + 1 + after, before)

    def pop_top(self, _: None) -> None:
        value = self.stack[-1]
        if (isinstance(value, Slot) and not value.is_optional) or self.unused_values()[1:]:
            # The compiler drops a store that the next one overwrites, as in `_, _, c = values`.
            store = self.instruction
            while store.name == "POP_TOP":
                store = store.next
            self.store_fast(store.argument)
        elif isinstance(self.stack.pop(), ast.expr):
            self.emit(ast.Expr(value))

    def delete_fast(self, name: str) -> None:
        self.emit(ast.Delete([ast.Name(name, LOAD)]))

    delete_global = delete_deref = delete_fast

    def delete_attr(self, name: str) -> None:
        self.load_attr(name)
        self.emit(ast.Delete(self.take(1)))

    def delete_subscr(self, _: None) -> None:
        self.binary_subscr(None)
        self.emit(ast.Delete(self.take(1)))

    def import_name(self, module: str) -> None:
        level, names = self.take(2)
        alias = ast.alias(module, None)
        self._import = ast.Import([alias]) if is_none(names) else ast.ImportFrom(module or None, [], level.value)
        self.emit(self._import)
        self.push(_bound_as(alias, module.partition(".")[0]))

    def import_from(self, name: str) -> None:
        assert self._import
        if isinstance(self._import, ast.ImportFrom):
            self._import.names.append(ast.alias(name, None))
        self.push(_bound_as(self._import.names[-1], self._import.names[-1].name))

    def load_common_constant(self, number: int) -> None:
        self.push(ast.Name("NotImplementedError", LOAD) if number else _ASSERTION)

    def raise_varargs(self, count: int) -> None:
        error, cause = (*self.take(count), None, None)[:2]
        if error is _ASSERTION or (isinstance(error, ast.Call) and error.func is _ASSERTION):  # type: ignore
            self.emit(ast.Assert(ast.Constant(False), error.args[0] if isinstance(error, ast.Call) else None))
        else:
            self.emit(ast.Raise(error, cause))

    def return_value(self, _: None) -> None:
        value = self.stack.pop()
        self.emit(ast.Return(None if is_none(value) or value is COLLECTION else value))

    def load_fast_and_clear(self, _: str) -> None:
        self.push(_SAVED)

    def list_append(self, depth: int) -> None:
        """A comprehension is first lifted as loops that yield its elements."""
        value = self.stack.pop()
        if self.stack[-depth] is COLLECTION:
            self.emit(ast.Expr(ast.Yield(value)))
        else:
            self.stack[-depth].elts.append(value)

    set_add = list_append

    def map_add(self, depth: int) -> None:
        key, value = self.take(2)
        if self.stack[-depth] is COLLECTION:
            self.emit(ast.Expr(ast.Yield(ast.Tuple([key, value], LOAD))))
        else:
            self.stack[-depth].keys.append(key)
            self.stack[-depth].values.append(value)
