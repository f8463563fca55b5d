"""The program being written, and the state that the user's function would be in at this point of it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import BOOL, INT64, DType
from taut.frontend.body import Body, Names, Point
from taut.frontend.values import Note
from taut.functions import Raises, Unsupported
from taut.graph import Dim, Location, Node, Operation
from taut.graph.complexes import COMPLEX, IMAG, REAL
from taut.graph.elementwise import CAST, WHERE
from taut.graph.leaves import CONSTANT, INPUT, SIZE, WEAKEN
from taut.graph.node import Origin
from taut.graph.walk import attribute_key, exact
from taut.ir import program as ir
from taut.ir.facts import Facts
from taut.planner.simplify import REQUIRE, is_library_call, simplify
from taut.runtime.routes import Source


class NeedsSettling(Exception):
    """The statement should start again, after the work that earlier ones have put off."""


@dataclass(eq=False)
class Frame:
    """One call of a Python function. Its variables are entries of the state."""

    body: Body
    globals: dict[str, Any]
    cells: dict[str, Any]
    is_resumable: bool  # CPython can take over in the middle of it
    locals: Source | None = None  # the variables that it starts with, if CPython has been running it
    point: Point = field(default_factory=lambda: Point(0))
    live: Names = frozenset()
    last_uses: dict[str, int] = field(default_factory=dict)  # that its statement has yet to evaluate
    scopes: list[dict[str, Any]] = field(default_factory=list)  # of the comprehensions being evaluated
    live_in_call: Names = frozenset()  # while the call that is its statement's value runs
    held: int = 0  # how many operands its callers hold
    returned: Any = None  # where `return` goes
    has_returned: bool = False  # on some path
    first_argument: Any = None


@dataclass(eq=False)
class Checkpoint:
    """A state from which CPython can go on. It holds for as long as no memory that it refers to is written."""

    exit: ir.Exit
    values: dict[tuple[Any, Any], Any]
    frames: list[tuple[Frame, Point, Names]]
    buffers: int  # how many there were


@dataclass
class State:
    """All that the interpreter knows on one path. Each branch gets a copy."""

    values: dict[tuple[Any, Any], Any]  # by owner and name
    checkpoint: Checkpoint | None = None
    is_dirty: bool = True  # memory has been written since the checkpoint
    lazy: dict[Any, Any] = field(default_factory=dict)  # the graphs of storages and selections that have no memory yet
    writes: tuple[tuple[ir.View, Node], ...] = ()  # that have been put off; they do not overlap
    risks: tuple[Node, ...] = ()  # that have been put off, and may fail even if nothing uses them
    natural: tuple[Dim, ...] = ()  # sizes that are not negative here
    checked: frozenset[Node] = frozenset()
    loaded: dict[ir.View, Node] = field(default_factory=dict)  # the elements that variables still hold; never changed
    dropped: frozenset[Any] = frozenset()  # storages that were dead, and so never got memory
    opened: dict[Any, Any] = field(default_factory=dict)  # the labelled arrays whose values the program has

    def copy(self) -> State:
        return replace(self, values=dict(self.values), lazy=dict(self.lazy))

    @property
    def is_settled(self) -> bool:
        return not (self.lazy or self.writes or self.risks)


MAX_ITEMS = 64  # of a sequence that is taken item by item
MAX_GRAPH_ITEMS = 4096  # that are written out one by one where a graph has no loops
_lowered: dict[Hashable, tuple[list[Node], Node | None]] = {}


class Builder:
    """The bottom layer, which emits statements and checks, and makes the nodes of scalars."""

    is_model = False  # the program is for export, so it has no NumPy to call and no CPython to leave to
    is_on_gpu = False  # the program's arrays are CuPy's

    def __init__(self, is_graph: bool) -> None:
        """With `is_graph` there are no statements: the function must come down to one graph."""
        self.is_graph = is_graph
        self.facts = Facts()
        self.facts.agreement.listener = self._require_equal
        self.state = State({})
        self.block: ir.Block = []
        self.frames: list[Frame] = []
        self.place: list[Origin] = [None]
        self.conditions: list[Node] = []  # what a graph takes for granted
        self.lossless_casts: dict[Node, Node] = {}  # casts that lose nothing, and their operands
        self.is_deriving = False  # it is reading a function for its gradient
        self.definitions: dict[Node, tuple[Callable[..., Node], Sequence[Node]]] = {}  # of that function's scalars
        self.buffers: dict[int, ir.Buffer] = {}
        self.overflows: list[Node] | None = None  # if there is this list, they are noted in it and not checked
        self.overhead = 0  # microseconds that the program spends on borrowing what it needs
        self.copies = 1  # that the program gets of the present statement
        self._numbers = count()
        self._nodes: dict[Hashable, Node] = {}
        self._premise: Node | None = None

    @property
    def location(self) -> Location | None:
        return self.place[0]  # type: ignore[return-value]

    def note(self, error: Unsupported) -> Note:
        return Note(error.reason, self.location, type(error))

    @contextmanager
    def located(self, origin: Origin) -> Iterator[None]:
        outer, self.place[0] = self.place[0], origin
        try:
            yield
        finally:
            self.place[0] = outer

    @contextmanager
    def writing_out(self, count: int) -> Iterator[None]:
        """Counts the copies of what is read inside, so that nested unrolling stays bounded."""
        outer, self.copies = self.copies, self.copies * max(1, count)
        try:
            yield
        finally:
            self.copies = outer

    @property
    def max_unrolled(self) -> int:
        """The most iterations or items that are written out one by one."""
        return MAX_GRAPH_ITEMS if self.is_graph else MAX_ITEMS

    def emit(self, statement: ir.Statement) -> None:
        if self.is_graph:
            raise Unsupported("it needs the values of arrays")
        self.block.append(statement)
        if self.state.loaded and not isinstance(statement, (ir.Let, ir.Load, ir.Save, ir.Check, ir.If)):
            written = [view.buffer for view in ir.targets(statement)]
            pairs = self.state.loaded.items() if isinstance(statement, (ir.Store, ir.Compute, ir.Allocate)) else ()
            self.state.loaded = {view: x for view, x in pairs if not any(map(view.buffer.may_overlap, written))}

    def variable(self, dtype: DType, name: str = "v") -> Node:
        return Node(INPUT, (), {"name": f"{name}{next(self._numbers)}"}, (), dtype)

    def buffer(self, array: Any = None, is_outside: bool = False) -> ir.Buffer:
        """Makes a buffer. They are numbered in order, and one from outside is negative and so older than any."""
        number = (len(self.buffers) + 1) * (-1 if is_outside else 1)
        return self.buffers.setdefault(number, ir.Buffer(number, array))

    def exit(self) -> ir.Exit:
        """Returns the exit to take if something fails here."""
        raise NotImplementedError

    def check(self, condition: Node, usually: ir.Usually | None = None) -> None:
        """Makes the program leave to CPython unless the condition holds."""
        if self._premise is not None:
            condition = self.apply("logical_or", self.apply("logical_not", self._premise), condition)
        if condition.op is CONSTANT:
            if not condition.attrs["value"]:
                raise Raises
        elif self.is_graph:
            self.conditions.append(condition)
        elif condition not in self.state.checked:
            self.emit(ir.Check(condition, self.exit(), usually))
            self.state.checked |= {condition}

    @contextmanager
    def assuming(self, premise: Node) -> Iterator[None]:
        """Makes the checks that are emitted inside apply only where the premise holds."""
        outer = self._premise
        self._premise = premise if outer is None else self.apply("logical_and", outer, premise)
        try:
            yield
        finally:
            self._premise = outer

    def is_at_least(self, dim: Dim, least: Dim = 0) -> bool:
        return self.facts.is_at_least(dim, least, self.state.natural)

    def require(self, dim: Dim, least: Dim = 0) -> None:
        """Checks that `dim >= least` unless that is proved, and lets later proofs use it."""
        if not self.is_at_least(dim, least):
            self.check(self.apply("greater_equal", self.integer(dim), self.integer(least)))
            if self._premise is None:
                self.state.natural += (dim - least,)

    def _require_equal(self, a: Dim, b: Dim) -> None:
        a, b = map(self.facts.polynomial, (a, b))
        if not (self.is_at_least(a, b) and self.is_at_least(b, a)):
            self.check(self.apply("equal", self.integer(a), self.integer(b)))

    def constant(self, value: Any, dtype: DType) -> Node:
        return self.node(CONSTANT, (), dtype, value=dtype.type(value))

    def integer(self, dim: Dim) -> Node:
        return self.constant(dim, INT64) if type(dim) is int else self.node(SIZE, (), INT64, size=dim)

    def node(self, op: Operation, args: tuple[Node, ...], dtype: DType, /, **attrs: Any) -> Node:
        """Makes the node of a scalar primitive. Equal ones are one node."""
        if (
            op is CAST
            and (source := self.lossless_casts.get(args[0])) is not None
            and (dtype.kind == "f" or source.dtype.kind != "f")
        ):
            args = (source,)
        if op is WEAKEN or (op is CAST and args[0].dtype == dtype):
            return args[0]
        if op in (REAL, IMAG) and args[0].op is COMPLEX:
            return args[0].args[op is IMAG]
        if op is WHERE and (args[1] is args[2] or args[0].op is CONSTANT):
            return args[1 if args[1] is args[2] or args[0].attrs["value"] else 2]
        node = Node(op, args, attrs, (), dtype, self.place[0])
        return self._nodes.setdefault((op, args, dtype, attribute_key(node)), node)

    def apply(self, name: str, *operands: Any) -> Node:
        """Applies a ufunc to scalars. A Python number among them takes the others' dtype."""
        if name in ("logical_or", "logical_and") and (known := [x for x in operands if x.op is CONSTANT]):
            decides = bool(known[0].attrs["value"]) == (name == "logical_or")
            return known[0] if decides else operands[operands[0] is known[0]]  # type: ignore[no-any-return]
        return self.lower(name, lambda *nodes: graph.apply(name, *nodes), [graph.as_node(x) for x in operands])

    def cast(self, node: Node, dtype: DType) -> Node:
        return node if node.dtype == dtype else self.lower(dtype, lambda x: graph.astype(x, dtype), [node])

    def select(self, condition: Node, a: Node, b: Node) -> Node:
        if a.dtype.kind != "c":
            return self.node(WHERE, (condition, a, b), a.dtype)
        parts = [self.select(condition, *pair) for pair in zip(self.parts(a), self.parts(b), strict=True)]
        return self.node(COMPLEX, tuple(parts), a.dtype)

    def parts(self, z: Node) -> tuple[Node, Node]:
        """Returns the real and the imaginary part."""
        dtype = z.dtype.type().real.dtype
        if z.op is CONSTANT:
            return self.constant(z.attrs["value"].real, dtype), self.constant(z.attrs["value"].imag, dtype)
        return self.node(REAL, (z,), dtype), self.node(IMAG, (z,), dtype)

    def lower(self, key: Hashable, define: Callable[..., Node], operands: Sequence[Node]) -> Node:
        """Applies a definition to scalars, as a kernel's primitives. `key` names the definition in a cache."""
        described = (key, *[exact(x.attrs["value"]) if x.op is CONSTANT else (x.dtype, x.weak) for x in operands])
        if described not in _lowered:
            if len(_lowered) > 4096:
                _lowered.clear()
            leaves = [
                x if x.op is CONSTANT else Node(INPUT, (), {"name": ""}, (), x.dtype, weak=x.weak) for x in operands
            ]
            try:
                (root,) = simplify([define(*leaves)])
            except OverflowError:  # as NumPy raises for a Python integer that the other operand's dtype cannot hold
                raise Raises("OverflowError") from None
            nodes = graph.topological([root])
            fits = all(
                not x.shape and (not x.args or x.op.elementwise or x.op is WEAKEN) and not is_library_call(x)
                for x in nodes
            )
            _lowered[described] = leaves, root if fits else None
        leaves, lowered = _lowered[described]
        if lowered is None:
            raise NotScalar(f"{key} has no scalar code for {', '.join(str(x.dtype) for x in operands)}")

        def visit(node: Node, args: list[Node]) -> Node:
            if node.op is REQUIRE:
                self.check(args[1])
                return args[0]
            if node.op is CONSTANT:
                return self.constant(np.asarray(node.attrs["value"]).astype(node.dtype)[()], node.dtype)
            return self.node(node.op, tuple(args), node.dtype, **node.attrs)

        given = {
            leaf: x.args[0] if x.op is WEAKEN else x
            for leaf, x in zip(leaves, operands, strict=True)
            if x.op is not CONSTANT
        }
        result = graph.interpret([lowered], visit, given)[0]
        if self.is_deriving and result.args and result not in graph.topological(operands):
            # The integer option of a number may give the very node that its float option does, and has no slope.
            is_flat = any(x in self.lossless_casts and x.dtype.kind != "f" for x in given.values())
            if not (is_flat and result in self.definitions):
                self.definitions[result] = define, operands
        return result

    def truth(self, value: bool) -> Node:
        return self.constant(value, BOOL)


class NotScalar(Unsupported):
    """A definition does not come down to scalar primitives."""
