"""A program: statements in structured control flow, whose expressions are graph nodes.

A scalar is a node of rank 0. Its leaves are constants, sizes, and variables: input nodes that one statement defines.
Memory is a view of a buffer. No statement raises: where Python would, or might, the program takes an exit, which
gives CPython the state at the start of some earlier statement.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from taut.dtypes import DType
from taut.graph import Dim, Location, Node, Shape, topological
from taut.ir.facts import Facts


class Buffer:
    """A variable that holds a counted reference to memory."""

    __slots__ = ("array", "layout", "number", "overlaps")

    def __init__(self, number: int, array: Any = None) -> None:
        self.number = number
        self.array = array  # a constant's values
        self.layout: View | None = None  # all of it that the program can reach
        self.overlaps: set[int] = {number}  # the numbers of the buffers that may share its memory

    def may_overlap(self, other: Buffer) -> bool:
        return other.number in self.overlaps

    def link(self, other: Buffer) -> None:
        self.overlaps.add(other.number)
        other.overlaps.add(self.number)

    def __repr__(self) -> str:
        return f"b{self.number}"


class View(NamedTuple):
    """Elements of a buffer. The offset and the strides count elements."""

    buffer: Buffer
    offset: Dim
    shape: Shape
    strides: Shape
    dtype: DType


class Held(NamedTuple):
    """An object that the compiled program keeps a reference to."""
    value: Any


class Given(NamedTuple):
    """The object that the program was given as this input."""

    position: int


class Number(NamedTuple):
    """A scalar, boxed as a Python object."""
    node: Node
    kind: type  # bool, int, float, complex, or the type of a NumPy scalar


@dataclass(eq=False)
class ArrayOf:
    """A view, as a NumPy array."""
    view: View
    is_base: bool | Node  # it is the very array that the buffer belongs to, and not a view of that
    writable: bool = True
    borrowed: bool = False  # nothing keeps it after the call that it is made for


@dataclass(eq=False)
class Apply:
    """A call of Python. Each such record is evaluated once, however many others refer to it."""

    function: Callable[..., Any]
    operands: tuple[Object, ...]


class PendingError:
    """The exception that made the program take an exit, as a signal handler's does, or else None."""


class Work:
    """About how many microseconds of Python's time the program has saved."""


# How to make a Python object from the program's values.
Object: TypeAlias = Held | Given | Number | ArrayOf | Apply | PendingError | Work


@dataclass(eq=False)
class Label:
    """A place to jump to. A jump gives a value for each parameter: a scalar for a variable, a view for a buffer."""

    parameters: list[Node | Buffer] = field(default_factory=list)


@dataclass(eq=False)
class Exit:
    """The statements that hand the call to CPython. They end with a Return."""

    body: Block = field(default_factory=list)
    is_used: bool = False
    undoes: bool = False  # it first takes back the stores that name it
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
    """Writes one element. With an exit, it logs the old value for that to undo, and takes it if the log is full."""

    target: View
    node: Node
    exit: Exit | None = None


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
    otherwise: Block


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
    written: dict[Buffer, View | None] = field(default_factory=dict)  # each with a span that its stores keep to
    scratch: list[Buffer] = field(default_factory=list)  # among those: each iteration may have a copy of its own
    apart: list[tuple[Buffer, Buffer]] = field(default_factory=list)  # it holds only if these turn out not to overlap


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


@dataclass(eq=False)
class Jump:
    """Gives a label's parameters new values, and goes to the end of its scope or the head of its loop."""
    label: Label
    arguments: list[Node | View]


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
    Let | Load | Store | Check | Allocate | Compute | Call | Access | Evaluate | Compress | Draw | Release | If
    | Scope | Loop | Jump | Checkpoint | Poll | Leave | Return
)  # fmt: skip
Block: TypeAlias = list[Statement]


class Input(NamedTuple):
    """An object that the program is given: an array, a number, or something that it only passes on."""

    kind: type | None
    value: View | Node | None
    writable: bool = False


@dataclass
class Program:
    name: str
    inputs: list[Input]
    body: Block
    facts: Facts  # of its sizes; the program declines a call that fails one of their guards
    apart: list[tuple[View, View]]  # likewise, inputs that must not share memory
    overhead: int = 0  # about how many microseconds its guards and its calls of Python add to each run
    # Containers with their types: those that its guards read, which no Access changes, and those that it assigns to
    # only as it ends, which no Access reads.
    guarded: list[tuple[Object, type]] = field(default_factory=list)
    assigned: list[tuple[Object, type]] = field(default_factory=list)


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    if isinstance(statement, Loop):
        return statement.body, statement.done
    if isinstance(statement, Checkpoint):
        return (statement.exit.body,) if statement.exit.is_used else ()
    return (statement.body,) if isinstance(statement, Scope) else ()


def walk(block: Block) -> Iterator[Statement]:
    """Yield every statement, in the order of the text."""
    for statement in block:
        yield statement
        for inner in blocks_of(statement):
            yield from walk(inner)


def running(block: Block) -> Iterator[Statement]:
    """Yield every statement but those of exits, in the order of the text."""
    for statement in block:
        yield statement
        for inner in () if isinstance(statement, Checkpoint) else blocks_of(statement):
            yield from running(inner)


def _gather(part: Object, found: dict[int, Object]) -> None:
    if id(part) not in found:
        for operand in part.operands if isinstance(part, Apply) else ():
            _gather(operand, found)
        found[id(part)] = part


def parts_of(value: Object) -> list[Object]:
    """List each object that `value` is made from, once and after its own operands, and then `value`."""
    found: dict[int, Object] = {}
    _gather(value, found)
    # A view refers to its base, so bases are made first.
    return sorted(found.values(), key=lambda part: not (type(part) is ArrayOf and part.is_base))


def _used_by(value: Object) -> list[Node | View]:
    parts = parts_of(value)
    arrays = [x for x in parts if type(x) is ArrayOf]
    flags = (x.is_base for x in arrays if isinstance(x.is_base, Node))
    return [*(x.node for x in parts if type(x) is Number), *flags, *(x.view for x in arrays)]


def reads(statement: Statement) -> list[Node | View]:
    """List the scalars and the memory that a statement uses, leaving out its blocks."""
    match statement:
        case Let(node) | Check(node) | If(node):
            return [node]
        case Load():
            return [statement.source]
        case Allocate(contents=View() as contents):
            return [contents]
        case Store():
            return [statement.target, statement.node]
        case Compute():
            return [*statement.operands.values(), *(statement.alarm.scalars if statement.alarm else ())]
        case Compress(source=source, mask=mask):
            return [mask] if source is None else [source, mask]
        case Draw():
            return [*statement.operands, *statement.before]
        case Loop() | Jump():
            return statement.arguments
        case Access(keys=keys, value=value):
            return [x for part in (*keys, *([] if value is None else [value])) for x in _used_by(part)]
        case Call(value) | Evaluate(value) | Return(value):
            return _used_by(value)
    return []


def defines(statement: Statement) -> list[Node | Buffer]:
    """List the variables and the buffers that a statement gives values, leaving out its blocks."""
    match statement:
        case Load(result):
            return [result]
        case Access():
            return [*statement.results, *(x for option in statement.options for x in variables_in(option))]
        case Evaluate(option=option):
            return [*variables_in(option)]
        case Compress(result, count):
            return [result.buffer, count]
        case Draw(target=target):
            return [*statement.after, target.buffer if isinstance(target, View) else target]
        case Allocate():
            return [statement.view.buffer]
        case Compute():
            return [view.buffer for view, _ in statement.results]
        case Call():
            return [view.buffer for view in statement.results]
        case Loop():
            return [*statement.label.parameters, *([statement.counter] if statement.counter else [])]
        case Scope():
            return statement.label.parameters
    return []


def buffers_defined(block: Block) -> dict[Buffer, None]:
    return dict.fromkeys(x for statement in walk(block) for x in defines(statement) if isinstance(x, Buffer))


def targets(statement: Statement) -> list[View]:
    """List the views of existing memory that a statement writes."""
    if isinstance(statement, Compute):
        return [view for leaf, _ in statement.writes if isinstance(view := statement.operands[leaf], View)]
    return [statement.target] if isinstance(statement, Store) else []


def sources(statement: Statement) -> list[View]:
    """List the views whose values a statement reads."""
    if isinstance(statement, Compute):
        nodes = topological([node for _, node in (*statement.results, *statement.writes)])
        return [view for node in nodes if isinstance(view := statement.operands.get(node), View)]
    return [] if isinstance(statement, Store) else [x for x in reads(statement) if isinstance(x, View)]


def has_loops(block: Block) -> bool:
    return any(isinstance(statement, Loop) for statement in walk(block))


def allocated(block: Block) -> Iterator[View]:
    """Yield the whole view of each buffer that an Allocate or a Compute gives memory."""
    for statement in walk(block):
        if isinstance(statement, Allocate):
            yield statement.view
        elif isinstance(statement, Compute):
            yield from (view for view, _ in statement.results)


def exit_of(statement: Statement) -> Exit | None:
    """Give the exit that a statement may take."""
    return None if isinstance(statement, Checkpoint) else getattr(statement, "exit", None)
