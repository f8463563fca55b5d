"""Reverse-mode differentiation of statements, with any loops and branches among them.

Each run of statements without a jump leaves a record on a tape: the values that its gradient needs, and its number.
Afterwards one loop takes the records off again, and runs the adjoint code of each. So the reverse pass retraces
whatever path the program took. The adjoint of a variable is a cell, and that of a buffer is a part of one arena.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from taut import graph
from taut.dtypes import FLOAT64, INT64
from taut.frontend import strides
from taut.frontend.activity import Activity, is_inexact, outputs_of, targets_of
from taut.frontend.flow import Flow
from taut.frontend.records import WORD, Record, at, padded
from taut.functions import Unsupported
from taut.graph import Dim, Node, Shape, Size
from taut.graph.leaves import DATA, INPUT
from taut.graph.sizes import Symbol, dense_strides, resolve, symbols_of, volume
from taut.ir import program as ir
from taut.ir.variables import symbols_in, variables_of

# From results with their adjoints, and some leaves, to the adjoints of those leaves.
PullBack = Callable[[Sequence[tuple[Node, Node]], Sequence[Node]], list[Node]]
_FIRST_CAPACITY, _MOST = 1 << 15, 2**48


class Tape:
    """A tape rewrites a block so that it leaves records, and writes the reverse pass that reads them."""

    def __init__(self, ctx: Flow, activity: Activity, block: ir.Block, pull_back: PullBack) -> None:
        self._ctx, self._activity, self._pull_back = ctx, activity, pull_back
        nested = (x for statement in block for inner in ir.blocks_of(statement) for x in ir.walk(inner))
        loops = (x for x in block if isinstance(x, ir.Loop))
        # These are gone, or hold a later value, when the reverse pass runs.
        self._fleeting = {x for statement in (*nested, *loops) for x in self._defined(statement)}
        self._written = set[ir.Buffer]()  # from the present statement on
        self._arena, self._tape, self._last_tape = ctx.buffer(), ctx.buffer(), ctx.buffer()
        self._bases: dict[ir.Buffer, Dim] = {}  # where in the arena each buffer's adjoint is, in bytes
        # A buffer that each of several paths allocates for itself has that place in a cell.
        counts = Counter(view.buffer for view in ir.allocated(block))
        self._base_cells = {
            x: ctx.new_storage((), INT64).layout for x in counts if counts[x] > 1 and x in activity.active
        }
        self._cells: dict[Any, ir.View] = defaultdict(lambda: ctx.new_storage((), FLOAT64).layout)
        self._top, self._capacity, self._arena_top = (ctx.new_storage((), INT64).layout for _ in range(3))
        self._records: list[Record] = []
        self._record: Record | None = None
        self._carrying: dict[ir.Label, tuple[list[Node | ir.Buffer], ir.Buffer]] = {}
        self._depth = self._nesting = 0  # of loops, and of all statements with blocks

    def _defined(self, statement: ir.Statement) -> Iterator[Node | ir.Buffer]:
        yield from ir.defines(statement)
        for view in statement.results if isinstance(statement, ir.Call) else ():
            yield from (x.node for x in symbols_of(*view.shape) if not self._ctx.facts.is_early(graph.Size.of(x)))

    @contextmanager
    def _writing(self, block: ir.Block) -> Iterator[ir.Block]:
        outer, checked, self._ctx.block = self._ctx.block, self._ctx.state.checked, block
        yield block
        self._ctx.block, self._ctx.state.checked = outer, checked

    def _load(self, view: ir.View) -> Node:
        self._ctx.emit(ir.Load(result := self._ctx.variable(view.dtype), view))
        return result

    def _load_size(self, view: ir.View) -> Dim:
        """Loads a size in bytes. Memory has it in words, so that it is known to divide by any element's size."""
        words = self._ctx.facts.symbol(node := self._load(view), 0, _MOST)
        self._fleeting.update([node] if self._nesting else ())
        return words * WORD

    def _words(self, size: Dim) -> Node:
        return self._ctx.integer(size // WORD)

    def _store(self, view: ir.View, value: Node) -> None:
        self._ctx.emit(ir.Store(view, self._ctx.cast(value, view.dtype)))

    def _taken(self, view: ir.View) -> Node:
        """Loads an adjoint and sets it to zero."""
        value = self._load(view)
        self._store(view, self._ctx.constant(0, view.dtype))
        return value

    def _add(self, view: ir.View, value: Node) -> None:
        self._store(view, self._ctx.apply("add", self._load(view), self._ctx.cast(value, view.dtype)))

    def _lasts(self, value: Node | ir.View) -> bool:
        """Tells whether a value is still there when the reverse pass runs."""
        return not self._nesting or self._fleeting.isdisjoint(variables_of(value))

    def _saved(self, node: Node) -> Node:
        """Puts a scalar of the present run on the tape, and returns the reverse pass's name for it."""
        record = self._record
        if record is None or self._lasts(node):
            return node
        if node.dtype.itemsize > WORD:
            raise Unsupported("it differentiates complex numbers")
        if node not in record.saved:
            with self._writing(record.forward):
                self._store(at(self._tape, record.start + record.size, node.dtype), node)
            with self._writing(record.loads):
                place = record.found + resolve(record.size, record.lengths)
                record.saved[node] = self._load(at(self._last_tape, place, node.dtype))
            record.size += WORD
        return record.saved[node]

    def _saved_size(self, dim: Dim) -> Dim:
        node = self._ctx.integer(dim)
        return dim if (saved := self._saved(node)) is node else self._ctx.facts.symbol(saved, -_MOST, _MOST)

    def _changing(self, statement: ir.Statement) -> list[Symbol]:
        """Returns the symbols in a graph's lengths that will be gone when the reverse pass runs."""
        if not isinstance(statement, ir.Compute):
            return []
        return [symbol for symbol in symbols_in(statement, with_strides=False) if not self._lasts(symbol.node)]

    def _saved_shape(self, shape: Shape) -> Shape:
        return tuple(resolve(dim, self._record.lengths) for dim in shape) if self._record else shape

    def _moved(self, view: ir.View, buffer: ir.Buffer, offset: Dim) -> ir.View:
        steps = tuple(map(self._saved_size, view.strides))
        return ir.View(buffer, self._saved_size(offset), self._saved_shape(view.shape), steps, view.dtype)

    def _base(self, buffer: ir.Buffer) -> Dim:
        if buffer not in self._base_cells:
            return self._bases[buffer]
        with self._writing(self._record.forward if self._record else self._ctx.block):
            return self._load_size(self._base_cells[buffer])

    def adjoint(self, view: ir.View) -> ir.View:
        """Returns the view of the arena that holds an array's adjoint."""
        if view.dtype.kind != "f" or strides.overlaps_itself(self._ctx.facts, view):
            raise Unsupported("it differentiates complex numbers, or an array that overlaps itself")
        return self._moved(view, self._arena, self._base(view.buffer) // view.dtype.itemsize + view.offset)

    def cell(self, variable: Node) -> ir.View:
        return self._cells[variable]

    def _saved_array(self, view: ir.View) -> ir.View:
        """Returns where the reverse pass finds an array. One that will be gone or changed is copied to the tape."""
        ctx, record = self._ctx, self._record
        assert record is not None
        if (not self._nesting or view.buffer not in self._fleeting) and not any(
            map(view.buffer.may_overlap, self._written)
        ):
            return self._moved(view, view.buffer, view.offset)
        if view.dtype.itemsize > WORD:
            raise Unsupported("it differentiates complex numbers")
        order = strides.order_of(ctx.facts, len(view.shape), [view])
        copy, kept = (
            at(tape, place, view.dtype)._replace(shape=shape, strides=dense_strides(shape, order))
            for tape, place, shape in (
                (self._tape, record.start + record.size, view.shape),
                (self._last_tape, record.found + resolve(record.size, record.lengths), self._saved_shape(view.shape)),
            )
        )
        with self._writing(record.forward):
            self._update(copy, view, lambda _, new: new)
        record.size += padded(volume(view.shape) * view.dtype.itemsize)
        return kept

    def _update(self, target: ir.View, source: ir.View | None, combine: Callable[..., Node]) -> None:
        ctx = self._ctx
        operands: dict[Node, ir.View | Node] = {strides.stand_in(ctx.facts, x): x for x in (target, source) if x}
        if 0 not in target.shape:
            ctx.emit(ir.Compute(operands, [], [(next(iter(operands)), combine(*operands))], ctx.exit()))

    def add(self, operand: ir.View | Node, gradient: ir.View) -> None:
        """Adds to the adjoint of an array or of a scalar."""
        if isinstance(operand, Node):
            self._pull([(operand, self._load(gradient))])
        else:
            self._update(self.adjoint(operand), gradient, partial(graph.apply, "add"))

    def _pull(self, seeds: Sequence[tuple[Node, Node]]) -> None:
        """Passes the adjoints of scalars back to the variables that they are made from."""
        ctx, activity = self._ctx, self._activity
        roots = [(activity.formula(node), seed) for node, seed in seeds if activity.has(node)]
        forward = graph.topological(root for root, _ in roots)
        variables = [x for x in forward if x in activity.active]
        if not variables:
            return
        gradients = self._pull_back(roots, variables)
        known = {x: activity.lowered[x] for x in forward if x in activity.lowered}
        for variable, gradient in zip(variables, gradients, strict=True):
            leaves = [x for x in graph.topological([gradient], known) if x in known or x.op is INPUT]
            operands = [self._saved(known[x]) if x in known else x for x in leaves]

            def define(*given: Node, root: Node = gradient, leaves: list[Node] = leaves) -> Node:
                fitted = (graph.weaken(new) if old.weak else new for old, new in zip(leaves, given, strict=True))
                return graph.interpret([root], graph.with_args, dict(zip(leaves, fitted, strict=True)))[0]

            self._add(self.cell(variable), ctx.lower(define, define, operands))

    def _reserve(self, view: ir.View) -> Dim:
        """Reserves a part of the arena for the elements of a view, and returns the place of the first."""
        if (reach := strides.reach(self._ctx.facts, view, ())) is None:
            raise Unsupported("it differentiates through an array whose strides change")
        low, high = (x * view.dtype.itemsize for x in reach)
        top = self._load_size(self._arena_top)
        self._store(self._arena_top, self._words(top + padded(high - low + view.dtype.itemsize)))
        return top - low

    def _emit_reversed(self, operands: dict[Node, ir.View | Node], roots: list[Node], record: Record) -> list[ir.View]:
        """Emits graphs with the lengths that the record holds, and returns where their values are."""
        facts = self._ctx.facts
        if record.lengths:
            leaves = {x: strides.stand_in(facts, y) if isinstance(y, ir.View) else x for x, y in operands.items()}
            with facts.agreement.unheard():
                roots = graph.substitute(roots, leaves, record.lengths)
            operands = {leaves[x]: y for x, y in operands.items()}
        views = [self._ctx.new_storage(tuple(map(facts.polynomial, x.shape)), x.dtype).layout for x in roots]
        if self._changing(compute := ir.Compute(operands, list(zip(views, roots, strict=True)), [], self._ctx.exit())):
            raise Unsupported("it differentiates an operation whose settings change in a loop or a branch")
        self._ctx.emit(compute)
        return views

    def _undo_compute(self, compute: ir.Compute) -> None:
        ctx, activity, record = self._ctx, self._activity, self._record
        assert record is not None
        leaves, targets = activity.leaves_of(compute), targets_of(compute)
        pairs = outputs_of(compute)
        for symbol in self._changing(compute):
            least = 0 if ctx.facts.is_at_least(Size.of(symbol)) else -_MOST
            record.lengths[symbol] = ctx.facts.symbol(self._saved(symbol.node), least, _MOST)
        reached = activity.reaching((node for _, node in pairs), leaves)
        seeds = [(node, strides.stand_in(ctx.facts, view), view) for view, node in pairs if node in reached]
        leaves = [leaf for leaf in leaves if leaf in reached and seeds]
        gradients = self._pull_back([(node, seed) for node, seed, _ in seeds], leaves) if seeds else []
        operands: dict[Node, ir.View | Node] = {seed: self.adjoint(view) for _, seed, view in seeds}
        for node in graph.topological(gradients):
            if node.op is DATA and node not in compute.operands:
                operands[node] = ctx.operand_of(node)
            elif (x := compute.operands.get(node)) is not None:
                operands[node] = self._saved(x) if isinstance(x, Node) else self._saved_array(x)
        results = self._emit_reversed(operands, gradients, record) if gradients else []
        for view in (x for x in targets if is_inexact(x) and activity.has(x)):
            self._update(self.adjoint(view), None, lambda old: graph.broadcast_to(old.dtype.type(0), old.shape))
        for leaf, view in zip(leaves, results, strict=True):
            self.add(compute.operands[leaf], view)

    def _undo_copy(self, view: ir.View, contents: ir.View) -> None:
        """Emits the adjoint of a list's growth. That of whatever in the list is not a float is zero."""
        dtype, views = contents.dtype, (x for statement in self._activity.statements for x in ir.reads(statement))
        if dtype.kind != "f":  # rows of several columns are added as words
            if any(x.dtype.kind == "f" and x.dtype != FLOAT64 for x in views):
                raise Unsupported("it differentiates a list that grows, beside narrow floats")
            dtype = FLOAT64
        count = self._saved_size(volume(contents.shape) * contents.dtype.itemsize // dtype.itemsize)
        old, new = (
            ir.View(x.buffer, x.offset * x.dtype.itemsize // dtype.itemsize, (count,), (1,), dtype)
            for x in (contents, view)
        )
        self._update(self.adjoint(old), self.adjoint(new), partial(graph.apply, "add"))

    def _undo(self, statement: ir.Statement) -> None:
        """Emits the adjoint code of one statement."""
        activity = self._activity
        match statement:
            case ir.Load(result, source) if result in activity.active:
                self._add(self.adjoint(source), self._taken(self.cell(result)))
            case ir.Store(target, node) if is_inexact(target) and activity.has(target):
                self._pull([(node, self._taken(self.adjoint(target)))])
            case ir.Allocate(view, _, ir.View() as contents) if activity.has(contents):
                self._undo_copy(view, contents)
            case ir.Compute() if activity.touches([statement]):
                self._undo_compute(statement)
            case ir.Jump(label, arguments) | ir.Loop(label, arguments):
                pairs = zip(label.parameters, arguments, strict=False)
                passed = [(name, x) for name, x in pairs if isinstance(name, Node) and isinstance(x, Node)]
                self._pull([(x, self._taken(self.cell(name))) for name, x in passed if name in activity.active])
            case ir.Call() | ir.Compress() | ir.Draw() if activity.touches([statement]):
                results = statement.results if isinstance(statement, ir.Call) else []
                if not results or any(map(is_inexact, results)):
                    raise Unsupported(f"it differentiates {getattr(statement, 'name', 'a selection or a draw')}")

    def _with_room(self, old: ir.Buffer, record: Record) -> ir.Statement:
        """Returns a statement that makes the tape larger if the record does not fit."""
        ctx = self._ctx
        label, end = ir.Label([self._tape]), record.start + record.size
        with self._writing([]) as body:
            larger = ctx.new_storage((end * 4 // WORD,), INT64).layout
            grown: ir.Block = [
                ir.Allocate(larger, ctx.exit(), ir.View(old, 0, (record.start // WORD,), (1,), INT64)),
                ir.Store(self._capacity, self._words(end * 4)),
                ir.Jump(label, [larger]),
            ]
            ctx.emit(ir.If(ctx.apply("greater", self._words(end), self._load(self._capacity)), grown))
            ctx.emit(ir.Jump(label, [at(old, 0, INT64)]))
        return ir.Scope(label, body)

    def _run(self, statements: Sequence[ir.Statement], ending: ir.Statement | None) -> None:
        """Tapes statements without a jump, and the passing of values to a label at the end of them."""
        ctx, old, activity = self._ctx, self._tape, self._activity
        with self._writing([]) as head:
            start = self._load_size(self._top)
        found = ctx.facts.symbol(ctx.variable(INT64), 0, _MOST) * WORD
        record = self._record = Record(start, found, self._depth)
        self._tape = ctx.buffer()
        for statement in (*statements, *([ending] if ending else [])):
            fresh = () if statement is ending else ir.allocated([statement])
            with self._writing(record.forward):
                for view in (x for x in fresh if x.buffer in activity.active):
                    base = self._bases[view.buffer] = self._reserve(view)
                    if view.buffer in self._base_cells:
                        self._store(self._base_cells[view.buffer], self._words(base))
            with self._writing([]) as step:
                self._undo(statement)
            record.forward += [statement] if statement is not ending else []
            record.steps += [step] if step else []
        self._record = None
        if not record.steps and record.size == 0:
            self._tape = old
            ctx.block += record.forward
            return
        with self._writing(record.forward):
            if record.lengths:  # its size does not tell where it starts
                self._store(at(self._tape, start + record.size, INT64), self._words(start))
                record.size += WORD
            self._store(at(self._tape, start + record.size, INT64), ctx.integer(len(self._records)))
            record.size += WORD
            self._store(self._top, self._words(start + record.size))
        self._records.append(record)
        ctx.block += [*head, self._with_room(old, record), *record.forward]

    def _carry(self, label: ir.Label) -> None:
        """Makes a label also take the tape, and the place of the adjoint of each buffer."""
        ctx = self._ctx
        buffers = [x for x in label.parameters if isinstance(x, ir.Buffer) and x in self._activity.active]
        places = [ctx.variable(INT64) for _ in buffers]
        self._fleeting.update(places)
        self._bases |= {x: ctx.facts.symbol(place, 0, _MOST) for x, place in zip(buffers, places, strict=True)}
        self._carrying[label] = label.parameters, (tape := ctx.buffer())
        label.parameters = [*label.parameters, *places, tape]

    def _carried(self, label: ir.Label, arguments: list[Node | ir.View]) -> list[Node | ir.View]:
        if label not in self._carrying:
            return arguments
        pairs = zip(self._carrying[label][0], arguments, strict=True)
        places = [
            self._base(x.buffer) + x.offset * x.dtype.itemsize if x.buffer in self._bases else self._reserve(x)
            for parameter, x in pairs
            if isinstance(x, ir.View) and parameter in self._activity.active
        ]
        return [*arguments, *map(self._ctx.integer, places), at(self._tape, 0, INT64)]

    def _inner(self, block: ir.Block, tape: ir.Buffer) -> ir.Block:
        self._tape = tape
        self._nesting += 1
        with self._writing([]) as taped:
            self._block(block)
        self._nesting -= 1
        return taped

    def _block(self, block: ir.Block) -> None:
        ctx, run = self._ctx, list[ir.Statement]()
        for position, statement in enumerate(block):
            if not self._nesting:
                self._written = {view.buffer for x in ir.walk(block[position:]) for view in targets_of(x)}
            jumps = (x for x in ir.walk([statement]) if isinstance(x, ir.Jump))
            is_inert = not any(x.label in self._carrying for x in jumps) and not self._activity.touches([statement])
            if not isinstance(statement, (ir.Jump, ir.Leave)) and (is_inert or not ir.blocks_of(statement)):
                if run and self._changing(statement):  # the size of a record must be known as it starts
                    self._run(run, None)
                    run = []
                run.append(statement)
                if not self._nesting:  # it may define a length, on which the size of the next record depends
                    self._run(run, None)
                    run = []
                continue
            self._run(run, statement)
            run, tape = [], self._tape
            if isinstance(statement, (ir.Scope, ir.Loop)):
                self._carry(statement.label)
            if isinstance(statement, (ir.Jump, ir.Loop)):
                statement.arguments = self._carried(statement.label, statement.arguments)
            if isinstance(statement, ir.If):
                statement.then, self._tape = self._inner(statement.then, tape), tape
                assert isinstance(statement.then[-1], (ir.Jump, ir.Leave))
            elif isinstance(statement, ir.Scope):
                statement.body, self._tape = self._inner(statement.body, tape), self._carrying[statement.label][1]
            elif isinstance(statement, ir.Loop):
                self._depth += 1
                statement.body = self._inner(statement.body, tape := self._carrying[statement.label][1])
                self._depth -= 1
                statement.done = self._inner(statement.done, tape)
            ctx.emit(statement)
        self._run(run, None)

    def _reverse(self) -> ir.Statement:
        """Returns the loop that takes records off the tape and runs their adjoint code."""
        ctx, again, done = self._ctx, ir.Label([top := self._ctx.variable(INT64)]), ir.Label()
        end = ctx.facts.symbol(top, 0, _MOST) * WORD
        with self._writing([]) as body:
            ctx.emit(ir.If(ctx.apply("equal", top, 0), [ir.Jump(done, [])]))
            number = self._load(at(self._last_tape, end - WORD, INT64))
            for k, record in sorted(enumerate(self._records), key=lambda pair: -pair[1].depth):
                with self._writing([]) as case:
                    noted = at(self._last_tape, end - 2 * WORD, INT64)
                    start = self._load(noted) if record.lengths else self._words(end - record.size)
                steps = [x for step in reversed(record.steps) for x in step]
                case += [naming(next(symbols_of(record.found)).node, start), *record.loads, *steps]
                ctx.emit(ir.If(ctx.apply("equal", number, k), [*case, ir.Jump(again, [start])]))
            ctx.emit(ir.Jump(done, []))
        return ir.Scope(done, [ir.Loop(again, [self._load(self._top)], body)])

    def write(self, block: ir.Block, arguments: Sequence[ir.View], seed: Callable[[], None]) -> None:
        """Emits the statements, then `seed`, which adds to adjoints, and then the reverse pass."""
        ctx = self._ctx
        first = ir.View(self._tape, 0, (_FIRST_CAPACITY // WORD,), (1,), INT64)
        with self._writing([]) as passes:
            self._store(self._capacity, self._words(_FIRST_CAPACITY))
            self._bases |= {view.buffer: self._reserve(view) for view in arguments}
            self._block(block)
            ctx.emit(naming(self._last_tape, at(self._tape, 0, INT64)))
            words = self._load_size(self._arena_top) // WORD + 1
            ctx.emit(ir.Allocate(ir.View(self._arena, 0, (words,), (1,), FLOAT64), ctx.exit()))
            seed()
            ctx.emit(self._reverse())
        own = [first, self._top, self._capacity, self._arena_top, *self._cells.values(), *self._base_cells.values()]
        ctx.block += [*(ir.Allocate(view, ctx.exit()) for view in own), *passes]


def naming(name: Node | ir.Buffer, value: Node | ir.View) -> ir.Statement:
    """Returns a statement that only gives a value another name."""
    return ir.Scope(label := ir.Label([name]), [ir.Jump(label, [value])])
