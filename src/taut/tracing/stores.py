"""Assignments to the attributes and items of the caller's objects, which need not end a replay."""

from __future__ import annotations

from types import MemberDescriptorType, SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from taut.runtime.routes import MISSING
from taut.tracing.arrays import LazyArray
from taut.tracing.purity import class_attribute, is_plain
from taut.tracing.scalars import LazyNumber

if TYPE_CHECKING:
    from taut.tracing.standins import Link
    from taut.tracing.tracer import Tracer

_PLAIN_SETTERS = tuple(class_attribute(kind, "__setattr__") for kind in (object, SimpleNamespace))


class Store(NamedTuple):
    """An assignment that is made at the next flush, or by a replay after its program."""

    owner: Link
    name: str
    value: Any


def put_off(owner: Link, name: str, value: Any) -> bool:
    """`owner.name = value`, or False if that has to be done now."""
    tracer, target, source = owner
    kind = type(target)
    found = class_attribute(kind, name)
    has_slot = type(found) is MemberDescriptorType
    is_stored = has_slot or (not hasattr(type(found), "__set__") and class_attribute(kind, "__dict__") is not MISSING)
    if not (is_stored and _can_put_off(tracer, kind)):
        return False
    is_own = type(value) is LazyArray and found is MISSING and vars(target).get(name, MISSING) is value.exposed
    if is_own and tracer.membrane.attribute(target, source, name) is value:
        return True  # the second half of `self.x += y`
    if not (tracer.engine.runs and tracer.engine.is_optional and _is_value(value)):
        return False
    tracer.memory.stores[id(target), name] = Store(owner, name, value)
    return True


def can_make(tracer: Tracer, kind: type) -> bool:
    """Whether an instance is only its attributes, which can then be put off."""
    is_bare = class_attribute(kind, "__new__") is object.__new__ and class_attribute(kind, "__del__") is MISSING
    return is_bare and _can_put_off(tracer, kind) and tracer.engine.runs and tracer.engine.is_optional


def _can_put_off(tracer: Tracer, kind: type) -> bool:
    return tracer.recording.replayable and class_attribute(kind, "__setattr__") in _PLAIN_SETTERS


def is_in_place(owner: Link, key: Any, value: Any) -> bool:
    """Whether `owner[key] = value` changes nothing, as in the second half of `weights[key] -= step`."""
    tracer, target, source = owner
    if type(value) is not LazyArray or value.exposed is None or not is_plain(key):
        return False
    present = key in target if type(target) is dict else type(key) is int and 0 <= key < len(target)
    return present and target[key] is value.exposed and tracer.membrane.item(target, source, key) is value


def _is_value(value: Any) -> bool:
    """Whether the body cannot go on to change which objects this holds."""
    if type(value) is tuple:
        return all(map(_is_value, value))
    return value.selection is None if type(value) is LazyArray else type(value) is LazyNumber or is_plain(value)
