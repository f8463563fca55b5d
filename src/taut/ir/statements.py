"""The statements of a program, and the labels and exits that they go to."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from taut.graph import Dim, Location, Node, topological
from taut.ir.values import Apply, Buffer, Given, Object, View


@dataclass(eq=False)
class Label:
    """A place to jump to. A jump gives a value for each parameter: a scalar for a variable, a view for a buffer."""

    parameters: list[Node | Buffer] = field(default_factory=list)

    @property
    def variables(self) -> list[Node]:
        return [parameter for parameter in self.parameters if isinstance(parameter, Node)]


@dataclass(eq=False)
class Exit:
    """The statements that hand the call to CPython. They end with a Return. What is saved is put back before them."""

    body: Block = field(default_factory=list)
    is_used: bool = False
    raises: bool = False  # CPython cannot go on from it, so it is only for an exception


@dataclass(eq=False)
class Let:
    """Computes a scalar here, and not where it is first used."""

    node: Node


@dataclass(eq=False)
class Load:
    """Reads one element into a variable."""

    result: Node
    source: View


@dataclass(eq=False)
class Store:
    """Writes one element."""

    target: View
    node: Node


@dataclass(eq=False)
class Save:
    """Logs what a view holds before it is written, for the exit to put back. It takes that exit if the log is full."""

    target: View
    exit: Exit


class Usually(NamedTuple):
    """A check's fast path: where this cheaper condition holds, the check passes and `node` equals `simpler`."""

    condition: Node
    node: Node
    simpler: Node


@dataclass(eq=False)
class Check:
    """Takes its exit unless the condition holds."""

    condition: Node
    exit: Exit
    usually: Usually | None = None


@dataclass(eq=False)
class Allocate:
    """Gives a buffer new memory, filled with zeros, or else starting with the contents of a dense view."""

    view: View
    exit: Exit
    contents: View | None = None


class Alarm(NamedTuple):
    """What to call if a result is not finite. It gets the roots, their feeds and these scalars, and may raise."""

    function: Callable[..., None]
    scalars: tuple[Node, ...]


@dataclass(eq=False)
class Compute:
    """Evaluates a graph over arrays. `operands` says what each of its inputs is.

    Each result gets new memory in its view's buffer. A write replaces the elements of one of the operands, which no
    other operand overlaps. All reads see the values from before, and nothing is written if it takes its exit.
    """

    operands: dict[Node, View | Node]
    results: list[tuple[View, Node]]
    writes: list[tuple[Node, Node]]
    exit: Exit
    alarm: Alarm | None = None

    @property
    def roots(self) -> list[Node]:
        """The values of the results, and then those of the writes."""
        return [node for _, node in (*self.results, *self.writes)]

    def with_graph(self, operands: dict[Node, View | Node], roots: list[Node]) -> Compute:
        """Make a statement that stores other roots in the same places. It keeps only the operands that it uses."""
        results = [(view, root) for (view, _), root in zip(self.results, roots, strict=False)]
        writes = [(leaf, root) for (leaf, _), root in zip(self.writes, roots[len(results) :], strict=True)]
        used = {*topological(roots), *(leaf for leaf, _ in writes)}
        return Compute({x: operands[x] for x in operands if x in used}, results, writes, self.exit, self.alarm)


@dataclass(eq=False)
class Call:
    """Calls a library's function, which gives a tuple of new dense arrays, or None to take the exit.

    A length in a result's shape that is a symbol of its own is defined here.
    """

    call: Apply
    results: list[View]
    exit: Exit
    name: str
    location: Location | None


class Option(NamedTuple):
    """What an item may be: its exact type, or None for no item, with a variable for a number or a tuple's own items."""

    kind: type | None
    number: Node | None = None
    items: tuple[Option, ...] = ()


def variables_in(option: Option) -> list[Node]:
    return [option.number] if option.number else [x for item in option.items for x in variables_in(item)]


@dataclass(eq=False)
class Access:
    """Follows keys from an input through real containers of these types, and then acts on the last one.

    "measure" gives its address and its length. "get" gives an item's position, and which option fits it. "apply"
    calls its value with the container as a first argument. A probe comes before a change, so that the change itself
    cannot fail.
    """

    action: Literal["measure", "get", "set", "append", "delete", "apply"]
    root: Given
    kinds: tuple[type, ...]
    keys: tuple[Object, ...]
    value: Object | None
    exit: Exit
    results: list[Node] = field(default_factory=list)
    options: list[Option] = field(default_factory=list)
    is_probe: bool = False


@dataclass(eq=False)
class Evaluate:
    """Calls a pure function of numbers. It takes the exit if that raises, or if its result does not fit the option."""

    call: Apply
    option: Option
    exit: Exit


@dataclass(eq=False)
class Compress:
    """Copies into new memory the rows of a dense array where a dense mask holds, or else their positions."""

    result: View
    count: Node  # the variable for its length
    source: View | None
    mask: View
    exit: Exit
    location: Location | None


@dataclass(eq=False)
class Sort:
    """Sorts each row of a dense view in place. With `positions`, which count along each row, it sorts those instead."""

    values: View
    positions: View | None
    exit: Exit | None  # only a stable sort has one, since it may lack memory
    location: Location | None

    @property
    def is_stable(self) -> bool:
        return self.exit is not None

    @property
    def name(self) -> str:
        return "argsort" if self.positions else "sort"


@dataclass(eq=False)
class Ufunc:
    """Runs the compiled loop of a library's ufunc. The first axis of each view is for rows, and the rest are its core.

    With an exit it may raise, and so holds the GIL.
    """

    ufunc: np.ufunc
    sources: list[View]
    targets: list[View]
    exit: Exit | None
    location: Location | None

    @property
    def name(self) -> str:
        return self.ufunc.__name__


@dataclass(eq=False)
class Draw:
    """Draws from one of NumPy's distributions: one number for a variable, or a view's worth in new memory."""

    distribution: str
    operands: tuple[Node, ...]
    before: tuple[Node, ...]  # the generator's words
    after: list[Node]  # the first of them, which are those that change
    target: Node | View
    exit: Exit


@dataclass(eq=False)
class Release:
    """Drops a buffer's reference to its memory."""

    buffer: Buffer


@dataclass(eq=False)
class If:
    """Runs a block if the condition holds. The block usually ends with a jump, so what follows is the other branch."""

    condition: Node
    then: Block


@dataclass(eq=False)
class Scope:
    """Runs a block that ends with a jump. A jump to the scope's label goes on after it."""

    label: Label
    body: Block


@dataclass(eq=False)
class Independence:
    """What is known of a loop in which no iteration touches memory that another writes."""

    sums: list[Node]  # the parameters that integers are added to
    recurrences: list[Node]  # those that are read in any other way; what is neither is only overwritten
    settled: dict[Node, Node] = field(default_factory=dict)  # it holds only once these parameters have these values
    written: dict[Buffer, View | None] = field(default_factory=dict)  # each with a span that its stores keep to
    scratch: list[Buffer] = field(default_factory=list)  # among those: each iteration may have a copy of its own
    are_blank: bool = False  # all of those hold only zeros when the loop starts
    apart: list[tuple[Buffer, Buffer]] = field(default_factory=list)  # it holds only if these turn out not to overlap


class Fission(NamedTuple):
    """A loop as two that do the same for any short range of iterations. The second takes no exit."""

    ahead: Loop  # it is independent, and stores a few scalars for each iteration
    after: Loop
    places: list[View]  # one for each of those scalars. Whoever runs the two gives each a row of memory
    length: int  # of a row, and so the most iterations in a range


class Skew(NamedTuple):
    """A nest whose rows overlap in time. Each of these loops has the outer counter, and so goes over some rows."""

    opening: Loop  # does what comes before a row's inner loop
    cells: Loop  # runs the cell of each row that lies on the diagonal. It is independent
    closing: Loop
    diagonal: Node
    start: Dim  # the diagonal of a row's first cell
    length: Dim
    places: list[View]  # one for each scalar that a row keeps meanwhile. Whoever runs it gives each some memory
    footprint: Independence  # only what that says of memory holds


@dataclass(eq=False)
class Loop:
    """Runs its body again at each jump to its label. With a counter, `done` runs after `count` iterations."""

    label: Label
    arguments: list[Node | View]
    body: Block
    counter: Node | None = None
    count: Dim = 0
    done: Block = field(default_factory=list)
    location: Location | None = None
    independence: Independence | None = None
    fission: Fission | None = None
    skew: Skew | None = None
    invariants: Block = field(default_factory=list)  # they follow the body's poll, and need only run once


@dataclass(eq=False)
class Jump:
    """Gives a label's parameters new values, and goes to the end of its scope or the head of its loop."""

    label: Label
    arguments: list[Node | View]


@dataclass(eq=False)
class Recursion:
    """Runs a subroutine, whose body may call it again. A jump to `label` returns, and the last one goes on after this.

    Each call has its own values of all that the body defines. No statement in it takes any exit but this one's.
    """

    entry: Label  # of the parameters
    arguments: list[Node | View]
    body: Block
    label: Label
    exit: Exit
    location: Location | None


@dataclass(eq=False)
class Recurse:
    """Calls the subroutine that it is in. It takes the exit where calls are nested too deeply."""

    entry: Label
    arguments: list[Node | View]
    results: list[Node | Buffer]
    exit: Exit


@dataclass(eq=False)
class Checkpoint:
    """Marks the point whose values an exit hands to CPython. Only later statements may take that exit."""

    exit: Exit


@dataclass(eq=False)
class Poll:
    """Now and then lets signal handlers and other threads run. It takes the exit if they change what was assumed."""

    exit: Exit
    rechecks: bool = True  # otherwise only a handler's exception makes it leave


@dataclass(eq=False)
class Leave:
    """Takes its exit."""

    exit: Exit


@dataclass(eq=False)
class Return:
    """Ends the program with a Python object as its answer."""

    value: Object
    calls: bool = False  # the answer is what the value returns, when called after the buffers are released


Statement: TypeAlias = (
    Let | Load | Store | Save | Check | Allocate | Compute | Call | Access | Evaluate | Compress | Sort | Ufunc | Draw
    | Release | If | Scope | Loop | Jump | Recursion | Recurse | Checkpoint | Poll | Leave | Return
)  # fmt: skip
Block: TypeAlias = list[Statement]
