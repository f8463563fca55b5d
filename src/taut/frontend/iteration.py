"""What a loop runs over: how many items there are, and the item at a position. See `iterators` for the tuples."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from functools import partial, reduce
from typing import Any

from taut.dtypes import FLOAT64, INT64
from taut.frontend import containers, indexing, numbers, rows, selections
from taut.frontend.forms import are_same
from taut.frontend.inputs import MAX_ITEMS
from taut.frontend.objects import Objects
from taut.frontend.values import Array, Iterator, NeedsUnrolling, Range, Selection, name_of
from taut.functions import Unsupported
from taut.graph import Dim, Size
from taut.graph.sizes import volume

Iteration = tuple[Any, ...]
_MANY = "it takes many items one by one, or a number that changes; a `for` statement compiles"
_MOST_COPIES = 64  # of one statement, in loops that are written out inside each other


def of(b: Objects, value: Any) -> Iteration:
    value = selections.made(b, value) if type(value := b.single(value)) is Selection else value
    if type(value) is Iterator:
        return ("array", value.iteration[1]) if value.iteration[0] == "flat" else value.iteration
    if type(value) is Range:
        start, stop, step = (numbers.whole(b, bound) for bound in (value.start, value.stop, value.step))
        return "range", start, _range_length(b, start, stop, step), step
    if type(value) is Array and value.ndim:
        return "array", value
    if found := b.rows_of(value):
        return "rows", value, found.length
    if b.is_model and b.special(value, "__getitem__") and not b.special(value, "__iter__"):
        return "sequence", value, _length(b, value)
    if containers.is_live(b, value) and value.kind in containers.SEQUENCES:
        return "rows", value, containers.length(b, value)
    if b.is_a(value, dict):
        return entries(b, value, "keys")
    if (items := b.items(value)) is None:
        raise Unsupported(f"it goes through {name_of(value)}")
    return "items", value if b.is_a(value, list) else items


def _length(b: Objects, sequence: Any) -> Any:
    if (method := b.special(sequence, "__len__")) is None:
        raise Unsupported(f"it goes through {name_of(sequence)}")
    return b.call_value(method, [], {})


def entries(b: Objects, mapping: Any, view: str) -> Iteration:
    return "entries", mapping, len(b.pairs(mapping)), view


def _range_length(b: Objects, start: Any, stop: Any, step: Any) -> Any:
    """It may be negative, for an empty range."""
    operate, dim = partial(numbers.operate, b), numbers.size(b, step)
    if not b.is_at_least(-1, dim):
        b.require(dim, 1)
        reach, stride = operate("sub", stop, start), step
    else:
        reach, stride = operate("sub", start, stop), operate("neg", step)
    return reach if stride == 1 else operate("add", operate("floordiv", operate("sub", reach, 1), stride), 1)


def count(b: Objects, iteration: Iteration) -> Dim:
    kind, *parts = map(b.known, iteration)
    if kind in ("range", "rows", "sequence"):
        return numbers.size(b, parts[1])
    if kind == "entries":
        if len(b.pairs(parts[0])) != parts[1]:
            raise Unsupported("it raises RuntimeError")
        return parts[1]  # type: ignore[no-any-return]
    if kind in ("array", "items"):
        return parts[0].view.shape[0] if kind == "array" else len(b.items(parts[0]) or ())
    if kind == "ndindex":
        lengths = [numbers.integer(b, numbers.size(b, part)) for part in parts]
        return numbers.size(b, reduce(partial(numbers.operate, b, "mul"), lengths, 1))
    counts = [count(b, part) for part in (parts if kind in ("zip", "product") else parts[:1])]
    if kind in ("product", "pairs"):
        return volume(counts) if kind == "product" else counts[0] * (counts[0] - 1) // 2
    return reduce(partial(numbers.extreme, b, "minimum"), counts)


def real_lists(b: Objects, iteration: Iteration) -> list[Any]:
    """Those that it goes through, once it has checked that they have kept their lengths."""
    kind, *parts = map(b.known, iteration)
    if kind == "rows" and containers.can_reach(b, parts[0]):
        b.facts.agreement(numbers.size(b, parts[1]), numbers.size(b, containers.length(b, parts[0])))
        return parts[:1]
    return [x for inner in _inner(b, iteration) for x in real_lists(b, inner)]


def _inner(b: Objects, iteration: Iteration) -> list[Iteration]:
    kind = b.known(iteration[0])
    inner = iteration[1:] if kind == "zip" else iteration[1:2] if kind in ("enumerate", "reversed") else ()
    return list(map(b.known, inner))


def has_items(b: Objects, iteration: Iteration) -> bool:
    """Whether it goes through values that may all be different things, so that each needs code of its own."""
    return b.known(iteration[0]) in ("items", "entries") or any(has_items(b, inner) for inner in _inner(b, iteration))


def item(b: Objects, iteration: Iteration, position: Dim) -> Any:
    kind, *parts = map(b.known, iteration)
    if kind == "range":
        start, length, step = (numbers.size(b, part) for part in parts)
        value = start + position * step
        if (
            type(value) is Size and b.facts.magnitude(value) >= 2**62
        ):  # it cannot overflow, but the bounds do not say so
            value = numbers.bounded(
                b,
                b.apply("add", b.integer(start), b.apply("multiply", b.integer(position), b.integer(step))),
                *_ends(b, start, length, step),
            )
        return numbers.integer(b, value)
    if kind == "array":
        return indexing.getitem(b, parts[0], numbers.integer(b, position))
    if kind == "rows" and containers.can_reach(b, parts[0]):
        return containers.item(b, parts[0], numbers.integer(b, position))
    if kind == "rows":
        found = b.rows_of(parts[0], is_needed=True)
        if found is None or not are_same(found.length, parts[1]):
            raise Unsupported("it goes through a list whose length changes")
        return rows.item(b, found, position)
    if kind == "sequence":
        if not are_same(_length(b, parts[0]), parts[1]):
            raise Unsupported("it goes through a list whose length changes")
        return b.call_value(b.special(parts[0], "__getitem__"), [numbers.integer(b, position)], {})
    if kind == "entries":
        pair = b.pairs(parts[0])[position]  # type: ignore[index]
        return pair if parts[2] == "items" else pair[parts[2] == "values"]
    if kind == "items":
        return (b.items(parts[0]) or ())[position]  # type: ignore[index]
    if kind == "enumerate":
        return numbers.operate(b, "add", parts[1], numbers.integer(b, position)), item(b, parts[0], position)
    if kind == "reversed":
        return item(b, parts[0], count(b, parts[0]) - 1 - position)
    if kind == "zip":
        return tuple(item(b, part, position) for part in parts)
    if kind == "pairs":
        return tuple(item(b, parts[0], index) for index in _pair_at(b, count(b, parts[0]), position))
    lengths = parts if kind == "ndindex" else [numbers.integer(b, count(b, part)) for part in parts]
    indices: list[Any] = []
    rest = numbers.integer(b, position)
    for length in reversed(lengths):
        indices.insert(0, numbers.operate(b, "mod", rest, length))
        rest = numbers.operate(b, "floordiv", rest, length)
    if kind == "ndindex":
        return tuple(indices)
    return tuple(item(b, part, numbers.size(b, index)) for part, index in zip(parts, indices, strict=True))


def _pair_at(b: Objects, length: Dim, position: Dim) -> tuple[Dim, Dim]:
    """Counted from the end, the pairs that begin alike come in runs of 1, 2, 3 and so on."""
    from_end = length * (length - 1) // 2 - 1 - position
    root = b.apply("sqrt", b.cast(b.integer(8 * from_end + 1), FLOAT64))
    run = numbers.bounded(b, b.cast(b.apply("multiply", b.apply("subtract", root, 1.0), 0.5), INT64), 0, length - 2)
    second = b.apply("add", b.integer(length - 1 - from_end + run * (run + 1) // 2), 0)
    return length - 2 - run, numbers.bounded(b, second, 1, length - 1)


def _ends(b: Objects, start: Dim, length: Dim, step: Dim) -> tuple[Dim, Dim]:
    last = start + (length - 1) * step
    return (last, start) if b.is_at_least(-1, step) else (start, last)


def fixed_count(b: Objects, iteration: Iteration, limit: int = MAX_ITEMS) -> int | None:
    """The number of items, if that is few and can be the same at every call."""
    length, limit = count(b, iteration), limit if b.is_graph else min(limit, _MOST_COPIES // b.copies)
    if not b.facts.is_early(length) or not b.is_at_least(limit, length):
        return None
    return max(0, int(b.facts.shown(b.facts.as_length(length))))


def one_by_one(b: Objects, iteration: Iteration, limit: int) -> Iterable[tuple[int, int]]:
    """Each position, with the count as it then stands: the body may have changed what it goes through."""
    for position in itertools.count():
        if (length := fixed_count(b, iteration, limit)) is None:
            raise NeedsUnrolling(_MANY)
        if position >= length:
            return
        yield position, length


def listed(b: Objects, value: Any, expected: int | None = None) -> list[Any]:
    """Every item, for an iterable that has few. If a number is expected, the program may check that."""
    value = b.single(value)
    may_vary = expected is not None and not b.is_graph and (b.is_varying(value) or type(value) is Array)
    if not may_vary and (items := b.items(value)) is not None:
        return list(items)
    iteration = of(b, value)
    if (length := fixed_count(b, iteration, 4096 if b.is_graph else MAX_ITEMS)) is None:
        if expected is None or not may_vary:
            raise NeedsUnrolling(_MANY)
        b.facts.agreement(count(b, iteration), length := expected)
    taken: list[Any] = []
    b.held.append(b.container(list, ()))
    holder = b.held[-1]
    for position in range(length):
        taken.append(item(b, iteration, position))
        b.change(holder, taken)
    return taken
