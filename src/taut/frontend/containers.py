"""Real lists, tuples, dicts and sets from outside, whose items only the running program can find.

A few samples tell what they hold, and the program checks each item that it reads. It stores only numbers and short
tuples of them, and removes only those, so a container inside another stays where it was found.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import islice
from types import NoneType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from taut.dtypes import INT64
from taut.frontend import library, numbers
from taut.frontend.builder import MAX_ITEMS
from taut.frontend.exits import Boxer
from taut.frontend.flow import Flow
from taut.frontend.guards import key_of
from taut.frontend.values import (
    UNBOUND,
    Array,
    Character,
    Choice,
    Inner,
    Reference,
    Restart,
    Scalar,
    is_number,
    is_number_type,
    type_of,
)
from taut.functions import Raises, Unsupported
from taut.graph import Node
from taut.ir import program as ir
from taut.ir.facts import TINY

Pattern: TypeAlias = type | tuple[type, ...]  # of an item: its type, or those in a short tuple of numbers
Levels: TypeAlias = tuple[tuple[Pattern, ...], ...]  # for a container's items, for theirs, and so on
Container: TypeAlias = Reference | Inner

SEQUENCES, MAPPINGS = (list, tuple, bytearray, str), (dict, defaultdict, Counter)
_NESTED = (list, set, *MAPPINGS)
_DEEPEST, _FURTHEST = 4, 1000


def _pattern_of(item: Any) -> Pattern:
    kind = type(item)
    if kind is tuple and 0 < len(item) <= TINY and all(is_number_type(type(x)) for x in item):
        return tuple(map(type, item))
    return kind if kind in _NESTED or kind is NoneType or is_number_type(kind) else object


def _samples(container: Any) -> list[Any]:
    """Returns a few items from both ends, and one from past any empty containers."""
    items = () if type(container) is set else dict.values(container) if isinstance(container, dict) else container
    found = [*islice(items, 2), *islice(reversed(items), 1)]
    if found and all(type(x) in _NESTED and not x for x in found):
        found += islice((x for x in islice(items, _FURTHEST) if type(x) in _NESTED and x), 1)
    return found


def _levels_of(container: Any) -> Levels:
    levels, containers = list[tuple[Pattern, ...]](), [container]
    while containers and len(levels) < _DEEPEST:
        items = [item for inner in containers for item in _samples(inner)]
        levels.append(tuple(dict.fromkeys(map(_pattern_of, items))))
        containers = [item for item in items if type(item) in _NESTED]
    return tuple(levels)


class Sampled(NamedTuple):
    """A guard that only chooses among programs. They check what they read, so it need not go on holding."""

    kind: type
    levels: Levels

    def __call__(self, container: Any) -> bool:
        return type(container) is self.kind and _levels_of(container) == self.levels


def can_reach(ctx: Flow, value: Any) -> bool:
    """Tells whether the running program can look into a value. A text is rows instead where a call starts."""
    is_real = type(value) in (Inner, Reference) and value.kind in (*SEQUENCES, *_NESTED)
    is_real = is_real and (value.kind is not str or ctx.call is None)
    return is_real and not (ctx.is_graph or ctx.is_model)


def has_changed(ctx: Flow, container: Reference) -> bool:
    """Tells whether an earlier reading has found that guards cannot speak of a container."""
    return ("live", key_of(container.source)) in ctx.seen


def is_live(ctx: Flow, value: Any) -> bool:
    """Tells whether guards cannot speak of a container's items, or should not since they are many."""
    if not can_reach(ctx, value) or type(value) is Inner or has_changed(ctx, value):
        return can_reach(ctx, value)
    if value.kind not in (list, tuple):
        return value.kind in SEQUENCES
    example = ctx.example(value.source)
    if size := _size_class(example):  # a shorter one gets a guard on its very length
        ctx.guard(value.source, "passes", _SIZES[size])
    return size == 2 or (size == 1 and (ctx.depth > 0 or type(example[0]) in _NESTED) and is_plain(ctx, value))


def _size_class(sequence: Any) -> int:
    return (len(sequence) > TINY) + (len(sequence) > MAX_ITEMS) if type(sequence) in (list, tuple) else -1


_SIZES = [lambda sequence, size=size: _size_class(sequence) == size for size in range(3)]


def is_long(value: Any) -> bool:
    return type(value) in (list, tuple) and len(value) > MAX_ITEMS


def is_plain(ctx: Flow, value: Any) -> bool:
    """Tells whether the samples of a container are all things that the program can read."""
    if not can_reach(ctx, value):
        return False
    root, depth = _root_of(value)
    return not any(object in level for level in _levels(ctx, root)[depth:])


def _root_of(container: Container) -> tuple[Reference, int]:
    if isinstance(container, Reference):
        return container, 0
    root, depth = _root_of(container.outer)
    return root, depth + 1


def _levels(ctx: Flow, root: Reference) -> Levels:
    if root.kind in (bytearray, str):
        return ((int,),)
    if root not in ctx.samples:
        ctx.samples[root] = _levels_of(ctx.example(root.source))
        ctx.guard(root.source, "passes", Sampled(root.kind, ctx.samples[root]))
    return ctx.samples[root]  # type: ignore[no-any-return]


def _stored(ctx: Flow, container: Container) -> dict[Pattern, None]:
    """Returns the patterns that this reading and the earlier ones have put into containers at this level."""
    root, depth = _root_of(container)
    return ctx.seen.setdefault(("stored", key_of(root.source), depth), {})  # type: ignore[no-any-return]


def _patterns(ctx: Flow, container: Container) -> list[Pattern]:
    """Returns the patterns that a container's items are expected to have."""
    root, depth = _root_of(container)
    ctx.levels_read.add((root, depth))
    levels = _levels(ctx, root)
    return [NoneType] if container.kind is set else [*dict.fromkeys((*(*levels, ())[depth], *_stored(ctx, container)))]


def _key(ctx: Flow, container: Container, key: Any) -> Any:
    if container.kind in SEQUENCES:
        return Scalar(int, ctx.integer(numbers.size(ctx, key)))
    key = ctx.number(ctx.resolved(key))
    if type(key) is tuple:
        return tuple(_key(ctx, container, part) for part in key)
    is_hashed_by_value = type(key) is not Array and _is_exact(type_of(key := numbers.narrowed(ctx, key)))
    if not is_hashed_by_value:
        raise Unsupported("a key is something other than a number, a string or a tuple of them")
    if type(key) is Scalar and key.node.dtype.kind in "fc":  # a NaN is found only as the very same object
        ctx.check(ctx.apply("equal", key.node, key.node))
    if type(key) is Reference or (type(key) not in (Scalar, Character) and key != key):
        raise Unsupported("a key is a long text, or NaN")
    return key


def _is_exact(kind: type) -> bool:
    return kind in (str, NoneType) or is_number_type(kind)


def _access(
    ctx: Flow, action: Any, container: Container, key: Sequence[Any] = (), value: Sequence[Any] = ()
) -> ir.Access:
    kinds, keys, boxer = [container.kind], list(key), Boxer(ctx, {}, ctx.block)
    while isinstance(container, Inner):
        kinds, keys, container = [container.outer.kind, *kinds], [container.key, *keys], container.outer
    if container.kind in MAPPINGS:
        ctx.make_live(container)
    boxed = [ir.Number(x.node, x.kind) if type(x) is Scalar else boxer.box(x) for x in (*keys, *value)]
    root = ctx.as_input(container.source)
    return ir.Access(action, root, tuple(kinds), tuple(boxed[: len(keys)]), boxed[-1] if value else None, ir.Exit())


def _ask(ctx: Flow, access: ir.Access, is_probe: bool) -> list[Node]:
    """Emits an access that only reads. A probe ignores the waiting stores, so a swap can make both checks first."""
    if access.kinds[0] is bytearray and ctx.state.writes:  # an array may share its memory
        ctx.settle()
    if not is_probe or ctx.has_resizes_waiting:
        ctx.flush_stores()
    access.is_probe, access.results = is_probe, [ctx.variable(INT64), ctx.variable(INT64)]
    access.exit = ctx.exit_for_errors() if len(access.kinds) == 1 and _cannot_fail(access) else ctx.exit()
    ctx.emit(access)
    return access.results


def _cannot_fail(access: ir.Access) -> bool:
    return access.action == "measure" and access.kinds[0] in (list, tuple) and not access.is_probe


def length(ctx: Flow, container: Container) -> Any:
    return numbers.integer(ctx, ctx.facts.amount(_ask(ctx, _access(ctx, "measure", container), False)[1]))


def _option(ctx: Flow, pattern: Pattern | None) -> ir.Option:
    if isinstance(pattern, tuple):
        return ir.Option(tuple, None, tuple(_option(ctx, kind) for kind in pattern))
    return ir.Option(pattern, ctx.variable(np.dtype(pattern)) if pattern and is_number_type(pattern) else None)


def _value_of(option: ir.Option) -> Any:
    if option.items:
        return tuple(map(_value_of, option.items))
    return None if option.number is None else Scalar(option.kind, option.number)  # type: ignore[arg-type]


def _find(
    ctx: Flow, container: Container, key: Any, patterns: Sequence[Pattern | None], is_probe: bool = False
) -> tuple[ir.Access, Node, Node]:
    """Returns a lookup, the item's position, and which of the patterns it has. None stands for no item."""
    access = _access(ctx, "get", container, [key])
    access.options = [_option(ctx, pattern) for pattern in patterns]
    return access, *_ask(ctx, access, is_probe)  # type: ignore[return-value]


def item(ctx: Flow, container: Container, key: Any, default: Any = UNBOUND, is_probe: bool = False) -> Any:
    """Reads an item, and checks that it has one of the expected patterns. A probe only makes the checks."""
    key, patterns = _key(ctx, container, key), _patterns(ctx, container)
    is_nested = any(pattern in _NESTED for pattern in patterns)
    if object in patterns or (is_nested and (is_probe or len(patterns) > 1 or _root_of(container)[1] + 1 >= _DEEPEST)):
        raise Unsupported("its items are not all numbers, short tuples of them, or containers of one type")
    may_lack = default is not UNBOUND
    if not (patterns or may_lack):
        raise Unsupported("it reads from a container that is still empty")
    access, position, tag = _find(ctx, container, key, [*patterns, *[None] * may_lack], is_probe)
    ctx.check(ctx.apply("less", tag, len(patterns) if is_nested else len(access.options)))
    if is_nested:
        if container.kind in MAPPINGS and not ctx.seen.setdefault("nests in dicts", False):
            ctx.seen["nests in dicts"] = True
            raise Restart
        return Inner(container, key if container.kind in MAPPINGS else Scalar(int, position), patterns[0])  # type: ignore[arg-type]
    if container.kind is str:
        return Character(_value_of(access.options[0]))
    values = [default if option.kind is None else _value_of(option) for option in access.options]
    return None if is_probe else ctx.picked(tag, values)


def contains(ctx: Flow, container: Container, key: Any) -> Scalar:
    """Reads `key in container` for a dict or a set."""
    return Scalar(bool, ctx.apply("not_equal", _find(ctx, container, _key(ctx, container, key), [None])[2], 0))


def storable(ctx: Flow, value: Any) -> Any:
    """Returns a value with its parts read, or UNBOUND unless it is a number, None or a short tuple of numbers."""
    value = ctx.number(ctx.resolved(value))
    parts = tuple(ctx.number(ctx.resolved(x)) for x in value) if type(value) is tuple else (value,)
    options = [x for part in parts for x in (part.options if type(part) is Choice else (part,))]
    is_flat = 0 < len(parts) <= TINY and all(map(is_number, options))
    return UNBOUND if not (is_flat or value is None) else parts if type(value) is tuple else value


def _note_stored(ctx: Flow, container: Container, value: Any) -> None:
    def kinds(part: Any) -> list[type]:
        return [type_of(x) for x in (part.options if type(part) is Choice else (part,))]

    patterns: list[Any] = [tuple(kinds(x)[-1] for x in value)] if type(value) is tuple else kinds(value)
    root, depth = _root_of(container)
    was_read = (root, depth) in ctx.levels_read and not set(patterns) <= set(_patterns(ctx, container))
    _stored(ctx, container).update(dict.fromkeys(patterns))
    if was_read:
        raise Restart


def _value(ctx: Flow, container: Container, value: Any) -> Any:
    if container.kind is bytearray:
        ctx.require(byte := numbers.size(ctx, value))
        ctx.require(255, byte)
        return Scalar(int, ctx.integer(byte))
    if (found := storable(ctx, value)) is UNBOUND:
        raise Unsupported(f"it stores something other than numbers in a {container.kind.__name__} from outside")
    _note_stored(ctx, container, found)
    return found


def _change(ctx: Flow, access: ir.Access, container: Container) -> None:
    ctx.use_container(_root_of(container)[0], changes=True)
    ctx.store_item(access)


def require_resizable(ctx: Flow, container: Container) -> None:
    """Checks that no open loop goes through this container, since a loop counts its items only once."""
    address, _ = _ask(ctx, _access(ctx, "measure", container), is_probe=True)
    for other in (x for x in ctx.iterated if x.kind is container.kind):
        ctx.check(ctx.apply("not_equal", address, _ask(ctx, _access(ctx, "measure", other), False)[0]))


def assign(ctx: Flow, container: Container, key: Any, value: Any) -> None:
    if container.kind in (tuple, set, str):
        raise Raises("TypeError")
    value, key = _value(ctx, container, value), _key(ctx, container, key)
    if container.kind in SEQUENCES or ctx.seen.get("nests in dicts"):
        item(ctx, container, key, UNBOUND if container.kind in SEQUENCES else None, is_probe=True)
    else:
        require_resizable(ctx, container)
    _change(ctx, _access(ctx, "set", container, [key], [value]), container)


def call(ctx: Flow, name: str, container: Container, args: Sequence[Any]) -> Any:
    """Reads a call of a container's method, or returns NotImplemented."""
    family, count = dict if container.kind in MAPPINGS else container.kind, len(args)
    if (family, name) == (dict, "get") and count in (1, 2):
        return item(ctx, container, args[0], (*args, None)[1])
    if family is list and (name, count) in (("insert", 2), ("pop", 1), ("reverse", 0), ("sort", 0)):
        return rearranged(ctx, getattr(list, name), container, args)
    result, key, value = None, [], []
    if family in (list, bytearray) and (name, count) == ("append", 1):
        action, value = "append", [_value(ctx, container, args[0])]
    elif (family, count) == (set, 1) and name in ("add", "discard", "remove"):
        action, key = "set" if name == "add" else "delete", [_key(ctx, container, args[0])]
        ctx.check(contains(ctx, container, key[0]).node if name == "remove" else ctx.truth(True))
    elif name == "pop" and (family, count) in ((list, 0), (dict, 1)):
        action, key = "delete", [_key(ctx, container, args[0] if args else -1)]
        if type(result := item(ctx, container, key[0])) is Inner:
            raise Unsupported("it takes a container out of another")
    else:
        return NotImplemented
    ctx.held.append(result)
    require_resizable(ctx, container)
    _change(ctx, _access(ctx, action, container, key, value), container)
    return result


def rearranged(ctx: Flow, function: Any, sequence: Container, args: Sequence[Any]) -> Any:
    """Calls one of CPython's functions that moves a list's numbers, takes one out, or puts its last argument in."""
    if sequence.kind is not list or any(x is object or x in _NESTED for x in _patterns(ctx, sequence)):
        raise Unsupported(f"it calls {function.__name__} on something other than a list of numbers")
    takes = function.__name__.endswith("pop")
    positions = [_key(ctx, sequence, x) for x in (args if takes else args[:-1])]
    values = [] if takes else [_value(ctx, sequence, x) for x in args[-1:]]
    ctx.held.append(result := item(ctx, sequence, (*positions, 0)[0]) if takes else None)
    require_resizable(ctx, sequence)
    access = _access(ctx, "apply", sequence)
    access.value = ir.Apply(function, tuple(map(Boxer(ctx, {}, ctx.block).box, (*positions, *values))))
    _change(ctx, access, sequence)
    return result


def evaluated(ctx: Flow, function: Any, args: Sequence[Any]) -> Any:
    """Has the program call a pure function of numbers, whose result's type depends only on theirs."""
    values = [numbers.narrowed(ctx, ctx.number(ctx.resolved(x))) for x in args]
    if not all(map(is_number, values)) or ctx.is_graph or ctx.is_model or ctx.is_deriving:
        raise Unsupported(f"it calls {function.__name__} on something other than numbers that it knows")
    pattern = _pattern_of(numbers.folded(function, *(x.kind(3) if type(x) is Scalar else x for x in values)))
    if pattern is object:
        raise Unsupported(f"it calls {function.__name__}")
    call, option = ir.Apply(function, tuple(map(Boxer(ctx, {}, ctx.block).box, values))), _option(ctx, pattern)
    ctx.flush_stores()
    ctx.emit(ir.Evaluate(call, option, ctx.exit()))
    return _value_of(option)


def _as_array(kind: type, items: Any) -> Any:
    return np.array(items, kind) if {*map(type, items)} == {kind} else None


def as_array(ctx: Flow, sequence: Container) -> Array:
    """Returns the array that NumPy makes of a list of numbers of one type."""
    kind, *others = _patterns(ctx, sequence) or [object]
    if others or isinstance(kind, tuple) or not is_number_type(kind):
        raise Unsupported("it makes an array of a long list that is not of numbers of one type")
    result = (None,), np.dtype(kind), (0,)
    ctx.flush_stores()
    return library.emit(ctx, "", partial(_as_array, kind), [Boxer(ctx, {}, ctx.block).box(sequence)], [result])[0]
