"""Skews a nest in which each cell needs its neighbours in this row and in earlier rows, as dynamic programs do.

If each row runs a little behind the one before, then the cells on a diagonal are independent.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from typing import NamedTuple

from taut.dtypes import INT64
from taut.graph import Dim, Node, Size
from taut.graph.leaves import INPUT, SIZE
from taut.graph.sizes import Symbol, resolve, symbols_of
from taut.ir import program as ir
from taut.ir.carried import read_parameters
from taut.ir.costs import is_brief
from taut.ir.dependence import Dependences
from taut.ir.facts import TINY, Facts, linear_in
from taut.ir.variables import uses, variables_of
from taut.passes.independence import footprint_of, is_closed

ROWS = 32  # that are under way at once
_LAGS = (1, 2, 3)  # the cells by which a row may stay behind the one before
_MOST_PAIRS = 120  # of accesses to test
_REACH = 2**60


class _Nest(NamedTuple):
    """A loop's body, around its one long inner loop."""

    before: ir.Block
    inner: ir.Loop
    after: ir.Block


def skew_nests(program: ir.Program) -> ir.Program:
    loops = [x for x in ir.running(program.body) if isinstance(x, ir.Loop) and _is_long(x) and not x.independence]
    nests = [(loop, nest) for loop in loops if (nest := _nest_of(loop)) and is_closed(loop) and is_closed(nest.inner)]
    buffers = ir.new_buffers(program.body) if nests else iter(())
    for loop, nest in reversed(nests):
        has_skewed = any(isinstance(x, ir.Loop) and x.skew for x in ir.running(loop.body))
        if not has_skewed and _is_chain(nest.inner, program.facts):
            loop.skew = _skew(loop, nest, program.facts, buffers)
    return program


def _is_long(loop: ir.Loop) -> bool:
    return loop.counter is not None and (type(loop.count) is not int or loop.count > TINY)


def _nest_of(loop: ir.Loop) -> _Nest | None:
    """Find an inner loop that every iteration runs."""
    for position, scope in enumerate(loop.body):
        if isinstance(scope, ir.Scope) and isinstance(inner := scope.body[-1], ir.Loop) and _is_long(inner):
            before = [*loop.body[:position], *scope.body[:-1]]
            after = [ir.Scope(scope.label, inner.done), *loop.body[position + 1 :]]
            has_own_kernel = inner.fission is not None and not is_brief(inner.body)
            if not has_own_kernel and not any(map(ir.jumps_out, before)):
                return _Nest(before, inner, after)
    return None


def _is_chain(loop: ir.Loop, facts: Facts) -> bool:
    """Tell whether an iteration needs what an earlier one has computed. Otherwise vectors can go along the rows."""
    if loop.independence:
        return bool(loop.independence.recurrences)
    statements, dependences = list(ir.running(loop.body)), Dependences(loop, facts)
    stored, loaded = (dict.fromkeys(x for each in statements for x in pick(each)) for pick in (ir.targets, ir.sources))
    pairs = islice(((a, b) for a in stored for b in loaded if a.buffer is b.buffer), _MOST_PAIRS)
    return bool(read_parameters(loop, facts)) or any(dependences.may_overtake(a, 0, b, 0, 0) for a, b in pairs)


def _variables(block: ir.Block) -> dict[Node | ir.Buffer, None]:
    return variables_of(*(value for statement in ir.running(block) for value in uses(statement)))


def _skew(loop: ir.Loop, nest: _Nest, facts: Facts, buffers: Iterator[ir.Buffer]) -> ir.Skew | None:
    before, inner, after = nest
    assert loop.counter is not None and inner.counter is not None
    row, column = facts.symbol_of(loop.counter), facts.symbol_of(inner.counter)
    shift, outer = _shift(inner, row, column), set(loop.label.parameters)
    # What a cell only overwrites needs no first value, since rows without cells are left to the plain loop.
    read = read_parameters(inner, facts)
    starts = [(x, value) for x, value in ir.bindings(inner) if x in read]
    made = {x for statement in ir.running(before) for x in ir.defines(statement)}
    passed = [x for x in _variables([*inner.body, *after]) if x in made]
    if (
        not outer.isdisjoint({*_variables([*before, *inner.body]), *variables_of(*(x for _, x in starts))})
        or not (made | outer).isdisjoint(variables_of(shift, inner.count))
        or any(isinstance(x, ir.Buffer) for x in passed)
        or facts.magnitude(shift) + facts.magnitude(inner.count) + facts.magnitude(loop.count) * _LAGS[-1] > _REACH
        or (found := footprint_of(loop, facts)) is None
        or (lag := _lag(loop, nest, shift, Size.of(column), facts)) is None
    ):
        return None
    kept = [x for x in (*passed, *inner.label.parameters) if isinstance(x, Node)]
    places = {x: ir.View(next(buffers), Size.of(row), (), (), x.dtype) for x in kept}
    stores = [ir.Store(places[x], value) for x, value in (*zip(passed, passed, strict=True), *starts)]  # type: ignore[arg-type,index]
    start = Size.of(row) * lag + shift
    diagonal = Node(INPUT, (), {"name": "diagonal"}, (), INT64)
    position = facts.symbol(diagonal, -_REACH, _REACH) - start

    def loads(block: ir.Block) -> ir.Block:
        return [ir.Load(x, places[x]) for x in _variables(block) if x in places]

    def over_rows(label: ir.Label, body: ir.Block) -> ir.Loop:
        return ir.Loop(label, [], body, loop.counter, ROWS, [], loop.location)

    copier = _Cell(inner.label, places, {column: position}, next_row := ir.Label())
    cell = [
        ir.Scope(bound := ir.Label([inner.counter]), [ir.Jump(bound, [Node(SIZE, (), {"size": position}, (), INT64)])]),
        *loads([ir.Jump(ir.Label(), [*read]), *inner.body]),
        *copier.copy(inner.body),
    ]
    cells = replace(over_rows(next_row, cell), independence=ir.Independence([], []))
    opening = over_rows(label := ir.Label(), [*before, *stores, ir.Jump(label, [])])
    closing = over_rows(loop.label, [*loads(after), *after])
    return ir.Skew(opening, cells, closing, diagonal, start, inner.count, [*places.values()], found)


def _shift(inner: ir.Loop, row: Symbol, column: Symbol) -> Dim:
    """Find where a row starts, if that is a symbol of its own, as in a band."""
    for view in (view for statement in ir.running(inner.body) for view in ir.targets(statement)):
        step = (linear_in(view.offset, column) or (0, 0))[0]
        for symbol in (x for x in symbols_of(view.offset) if row.order < x.order < column.order):
            if step != 0 and (linear_in(view.offset, symbol) or (0, 0))[0] == step:
                return Size.of(symbol)
    return 0


def _lag(loop: ir.Loop, nest: _Nest, shift: Dim, column: Dim, facts: Facts) -> int | None:
    """Find the least lag with which no row touches an element before an earlier row has done with it."""
    own, dependences = ir.buffers_defined(loop.body), Dependences(loop, facts)

    def accesses(block: ir.Block, time: Dim) -> list[tuple[ir.View, Dim, bool]]:
        statements = list(ir.running(block))
        written = {view for statement in statements for view in ir.targets(statement)}
        views = dict.fromkeys(x for statement in statements for x in ir.reads(statement) if isinstance(x, ir.View))
        return [(view, time, view in written) for view in views if view.buffer not in own]

    cells = accesses(nest.inner.body, shift + column)
    earlier, later = cells + accesses(nest.after, shift + nest.inner.count), cells + accesses(nest.before, shift - 1)
    pairs = [(a, b) for a, b in product(earlier, later) if a[0].buffer is b[0].buffer and (a[2] or b[2])]
    if len(pairs) > _MOST_PAIRS:
        return None
    lags = list(_LAGS)
    for (a, first, _), (b, second, _) in pairs:
        while lags and dependences.may_overtake(a, first, b, second, lags[0]):
            del lags[0]
    return lags[0] if lags else None


def _blocks_in(body: ir.Block) -> list[ir.Block]:
    return [body, *(block for statement in ir.running(body) for block in ir.blocks_of(statement))]


class _Cell(NamedTuple):
    """Copies an inner loop's body, so that it runs one cell of a diagonal."""

    label: ir.Label
    places: dict[Node, ir.View]
    counters: dict[str, Dim]
    next_row: ir.Label

    def copy(self, block: ir.Block) -> ir.Block:
        return [x for statement in block for x in self._copied(statement)]

    def _moved(self, view: ir.View) -> ir.View:
        return view._replace(offset=resolve(view.offset, self.counters))

    def _copied(self, statement: ir.Statement) -> ir.Block:
        match statement:
            case ir.Jump(label) if label is self.label:
                stores = [ir.Store(self.places[x], value) for x, value in ir.bindings(statement)]  # type: ignore[arg-type,index]
                return [*stores, ir.Jump(self.next_row, [])]
            case ir.Load(result, source):
                return [ir.Load(result, self._moved(source))]
            case ir.Store(target, node):
                return [ir.Store(self._moved(target), node)]
            case ir.Compute(operands):
                moved = {leaf: self._moved(x) if isinstance(x, ir.View) else x for leaf, x in operands.items()}
                return [replace(statement, operands=moved)]
            case ir.If(condition, then):
                return [ir.If(condition, self.copy(then))]
            case ir.Scope(label, body):
                return _with_stores_after(label, self.copy(body))
            case ir.Checkpoint() | ir.Let():
                return []
            case ir.Loop(label, arguments, body, counter, count, done):
                return [ir.Loop(label, arguments, self.copy(body), counter, count, self.copy(done))]
        return [statement]


def _with_stores_after(label: ir.Label, body: ir.Block) -> ir.Block:
    """Make a scope, and move out of it the stores with which all of its paths end. Lanes then scatter only once."""
    ends = [
        (block, jump)
        for block in _blocks_in(body)
        for jump in block[-1:]
        if isinstance(jump, ir.Jump) and jump.label is label
    ]
    wider, after = ir.Label(label.parameters[:]), list[ir.Statement]()
    for block, jump in ends:
        block[-1] = ir.Jump(wider, jump.arguments[:])
    while len(ends) > 1:
        stores = [x for block, _ in ends for x in block[-2:-1] if isinstance(x, ir.Store)]
        if len(stores) < len(ends) or len({store.target for store in stores}) > 1:
            break
        wider.parameters.append(value := Node(INPUT, (), {"name": "stored"}, (), stores[0].node.dtype))
        after.insert(0, ir.Store(stores[0].target, value))
        for (block, _), store in zip(ends, stores, strict=True):
            block.remove(store)
            block[-1].arguments.append(store.node)  # type: ignore[union-attr]
    return [ir.Scope(wider, body), *after]
