"""What a loop runs over: how many items there are, and the item at a position. See `iterators` for the tuples."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from functools import partial, reduce
from typing import Any

from taut.dtypes import FLOAT64, INT64
from taut.frontend import containers, indexing, numbers, rows, selections
from taut.frontend.builder import MAX_ITEMS
from taut.frontend.forms import are_same
from taut.frontend.objects import Objects
from taut.frontend.values import Array, Iterator, NeedsUnrolling, Range, Selection, name_of
from taut.functions import Raises, Unsupported
from taut.graph import Dim, Size
from taut.graph.sizes import volume
from taut.ir.facts import LARGEST

Iteration = tuple[Any, ...]
_MANY = "it takes many items one by one, or a number that changes; a `for` statement compiles"
_MOST_COPIES = 64  # of one statement, in loops that are written out inside each other


def require_in_step(ctx: Objects, value: Any) -> None:
    """Refuses items that were computed ahead, for a consumer that may stop early or run code between them."""
    if type(value) is Iterator and value.is_ahead and not (ctx.is_graph or ctx.is_model):
        raise Unsupported("it takes from a generator expression or a `map` item by item; a list compiles")


def of(ctx: Objects, value: Any) -> Iteration:
    """Returns the iteration that goes through a value."""
    require_in_step(ctx, value)
    value = selections.materialised(ctx, value) if type(value := ctx.single(value)) is Selection else value
    if type(value) is Iterator:
        return ("array", value.iteration[1]) if value.iteration[0] == "flat" else value.iteration
    if type(value) is Range:
        start, stop, step = (numbers.whole(ctx, bound) for bound in (value.start, value.stop, value.step))
        start, stop = _within_reach(ctx, start, stop) if type(step) is int and step > 0 else (start, stop)
        return "range", start, _range_length(ctx, start, stop, step), step
    if type(value) is Array and value.ndim:
        return "array", value
    if found := ctx.rows_of(value):
        return "rows", value, found.length
    if ctx.is_model and ctx.special(value, "__getitem__") and not ctx.special(value, "__iter__"):
        return "sequence", value, _length(ctx, value)
    if containers.is_live(ctx, value) and value.kind in containers.SEQUENCES:
        return "rows", value, containers.length(ctx, value)
    if ctx.is_a(value, dict):
        return entries(ctx, value, "keys")
    if (items := ctx.items(value)) is None:
        raise Unsupported(f"it goes through {name_of(value)}")
    return "items", value if ctx.is_a(value, list) else items


def _length(ctx: Objects, sequence: Any) -> Any:
    if (method := ctx.special(sequence, "__len__")) is None:
        raise Unsupported(f"it goes through {name_of(sequence)}")
    return ctx.call_value(method, [], {})


def entries(ctx: Objects, mapping: Any, view: str) -> Iteration:
    return "entries", mapping, len(ctx.pairs(mapping)), view


def _within_reach(ctx: Objects, start: Any, stop: Any) -> tuple[Any, Any]:
    """Returns the ends of the same range. In `range(max(0, a), min(n, b))` both can be kept between 0 and `n`."""
    first, end = numbers.size(ctx, start), numbers.size(ctx, stop)
    if ctx.is_graph or ctx.facts.is_modest(end - first) or ctx.facts.is_early(end - first):
        return start, stop
    low, high = ctx.facts.early_bound(first, 1), ctx.facts.early_bound(end, -1)
    if low is None or high is None or not ctx.is_at_least(high, low):
        return start, stop
    ends = numbers.extreme(ctx, "minimum", first, high), numbers.extreme(ctx, "maximum", end, low)
    return numbers.integer(ctx, ends[0]), numbers.integer(ctx, ends[1])


def _range_length(ctx: Objects, start: Any, stop: Any, step: Any) -> Any:
    """Returns the length of a range, which may be negative for an empty one."""
    operate, dim = partial(numbers.operate, ctx), numbers.size(ctx, step)
    if ctx.is_at_least(-1, dim):
        reach, stride = operate("sub", start, stop), operate("neg", step)
    elif ctx.is_at_least(dim) or ctx.is_graph:
        ctx.require(dim, 1)
        reach, stride = operate("sub", stop, start), step
    else:  # the division checks that the step is not zero
        return operate("neg", operate("floordiv", operate("sub", start, stop), step))
    return reach if stride == 1 else operate("add", operate("floordiv", operate("sub", reach, 1), stride), 1)


def count(ctx: Objects, iteration: Iteration) -> Dim:
    kind, *parts = map(ctx.known, iteration)
    if kind in ("range", "rows", "sequence"):
        return numbers.size(ctx, parts[1])
    if kind == "entries":
        if len(ctx.pairs(parts[0])) != parts[1]:
            raise Raises("RuntimeError")
        return parts[1]  # type: ignore[no-any-return]
    if kind == "array":
        return parts[0].view.shape[0]  # type: ignore[no-any-return]
    if kind == "items":
        length = len(ctx.items(parts[0]) or ())
        if parts[1:] not in ([], [length]):
            raise Unsupported("it goes backwards through a list whose length changes")
        return length
    if kind == "ndindex":
        lengths = [numbers.integer(ctx, numbers.size(ctx, part)) for part in parts]
        return numbers.size(ctx, reduce(partial(numbers.operate, ctx, "mul"), lengths, 1))
    counts = [count(ctx, part) for part in (parts if kind in ("zip", "product") else parts[:1])]
    if kind in ("product", "pairs"):
        return volume(counts) if kind == "product" else counts[0] * (counts[0] - 1) // 2
    return reduce(partial(numbers.extreme, ctx, "minimum"), counts)


def real_lists(ctx: Objects, iteration: Iteration) -> list[Any]:
    """Returns the real lists that an iteration goes through, and checks that they have kept their lengths."""
    kind, *parts = map(ctx.known, iteration)
    if kind == "rows" and containers.can_reach(ctx, parts[0]):
        ctx.facts.agreement(numbers.size(ctx, parts[1]), numbers.size(ctx, containers.length(ctx, parts[0])))
        return parts[:1]
    return [x for inner in _inner(ctx, iteration) for x in real_lists(ctx, inner)]


def _inner(ctx: Objects, iteration: Iteration) -> list[Iteration]:
    kind = ctx.known(iteration[0])
    inner = iteration[1:] if kind == "zip" else iteration[1:2] if kind in ("enumerate", "reversed") else ()
    return list(map(ctx.known, inner))


def has_items(ctx: Objects, iteration: Iteration) -> bool:
    """Tells whether an iteration's items may all be different things, so that each needs code of its own."""
    return ctx.known(iteration[0]) in ("items", "entries") or any(
        has_items(ctx, inner) for inner in _inner(ctx, iteration)
    )


def item(ctx: Objects, iteration: Iteration, position: Dim) -> Any:
    kind, *parts = map(ctx.known, iteration)
    if kind == "range":
        start, length, step = (numbers.size(ctx, part) for part in parts)
        value = start + position * step
        if (
            type(value) is Size and ctx.facts.magnitude(value) >= 2**62
        ):  # it cannot overflow, but the bounds do not say so
            value = numbers.bounded(
                ctx,
                ctx.apply("add", ctx.integer(start), ctx.apply("multiply", ctx.integer(position), ctx.integer(step))),
                *_ends(ctx, start, length, step),
            )
        return numbers.integer(ctx, value)
    if kind == "array":
        return indexing.getitem(ctx, parts[0], numbers.integer(ctx, position))
    if kind == "rows" and containers.can_reach(ctx, parts[0]):
        return containers.item(ctx, parts[0], numbers.integer(ctx, position))
    if kind == "rows":
        found = ctx.rows_of(parts[0], is_needed=True)
        if found is None or not are_same(found.length, parts[1]):
            raise Unsupported("it goes through a list whose length changes")
        return rows.item(ctx, found, position)
    if kind == "sequence":
        if not are_same(_length(ctx, parts[0]), parts[1]):
            raise Unsupported("it goes through a list whose length changes")
        return ctx.call_value(ctx.special(parts[0], "__getitem__"), [numbers.integer(ctx, position)], {})
    if kind == "entries":
        pair = ctx.pairs(parts[0])[position]  # type: ignore[index]
        return pair if parts[2] == "items" else pair[parts[2] == "values"]
    if kind == "items":
        return (ctx.items(parts[0]) or ())[position]  # type: ignore[index]
    if kind == "enumerate":
        return numbers.operate(ctx, "add", parts[1], numbers.integer(ctx, position)), item(ctx, parts[0], position)
    if kind == "reversed":
        return item(ctx, parts[0], count(ctx, parts[0]) - 1 - position)
    if kind == "zip":
        return tuple(item(ctx, part, position) for part in parts)
    if kind == "pairs":
        return tuple(item(ctx, parts[0], index) for index in _pair_at(ctx, count(ctx, parts[0]), position))
    lengths = parts if kind == "ndindex" else [numbers.integer(ctx, count(ctx, part)) for part in parts]
    indices: list[Any] = []
    rest = numbers.integer(ctx, position)
    for length in reversed(lengths):
        indices.insert(0, numbers.operate(ctx, "mod", rest, length))
        rest = numbers.operate(ctx, "floordiv", rest, length)
    if kind == "ndindex":
        return tuple(indices)
    return tuple(item(ctx, part, numbers.size(ctx, index)) for part, index in zip(parts, indices, strict=True))


def _pair_at(ctx: Objects, length: Dim, position: Dim) -> tuple[Dim, Dim]:
    """Returns the indices of a pair. From the end, pairs that begin alike come in runs of 1, 2, 3 and so on."""
    from_end = length * (length - 1) // 2 - 1 - position
    root = ctx.apply("sqrt", ctx.cast(ctx.integer(8 * from_end + 1), FLOAT64))
    run = numbers.bounded(
        ctx, ctx.cast(ctx.apply("multiply", ctx.apply("subtract", root, 1.0), 0.5), INT64), 0, length - 2
    )
    second = ctx.apply("add", ctx.integer(length - 1 - from_end + run * (run + 1) // 2), 0)
    return length - 2 - run, numbers.bounded(ctx, second, 1, length - 1)


def _ends(ctx: Objects, start: Dim, length: Dim, step: Dim) -> tuple[Dim, Dim]:
    last = start + (length - 1) * step
    if ctx.is_at_least(-1, step):
        return last, start
    return (start, last) if ctx.is_at_least(step) else (-LARGEST, LARGEST - 1)


def fixed_count(ctx: Objects, iteration: Iteration, limit: int = MAX_ITEMS) -> int | None:
    """Returns the number of items if they are few and guards can pin it, or else None."""
    length, limit = count(ctx, iteration), limit if ctx.is_graph else min(limit, _MOST_COPIES // ctx.copies)
    if not ctx.facts.is_early(length) or not ctx.is_at_least(limit, length):
        return None
    return max(0, int(ctx.facts.shown(ctx.facts.as_length(length))))


def one_by_one(ctx: Objects, iteration: Iteration, limit: int) -> Iterable[tuple[int, int]]:
    """Yields each position with the count as it then stands, since the body may change what it goes through."""
    for position in itertools.count():
        if (length := fixed_count(ctx, iteration, limit)) is None:
            raise NeedsUnrolling(_MANY)
        if position >= length:
            return
        yield position, length


def listed(ctx: Objects, value: Any, expected: int | None = None) -> list[Any]:
    """Returns every item of an iterable that has few. If a number is expected, the program may check that."""
    value = ctx.single(value)
    may_vary = expected is not None and not ctx.is_graph and (ctx.is_varying(value) or type(value) is Array)
    if not may_vary and (items := ctx.items(value)) is not None:
        return list(items)
    iteration = value.iteration if type(value) is Iterator and value.is_ahead else of(ctx, value)
    if (length := fixed_count(ctx, iteration, ctx.max_unrolled)) is None:
        if expected is None or not may_vary:
            raise NeedsUnrolling(_MANY)
        ctx.facts.agreement(count(ctx, iteration), length := expected)
    taken: list[Any] = []
    ctx.held.append(ctx.container(list, ()))
    holder = ctx.held[-1]
    for position in range(length):
        taken.append(item(ctx, iteration, position))
        ctx.change(holder, taken)
    return taken
