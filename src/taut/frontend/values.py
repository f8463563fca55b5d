"""What the interpreter computes with.

An immutable constant stands for itself, and a tuple or a slice holds values. Whatever can change is only an identity
here: its contents are entries of the state, so that a branch can have its own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from taut.dtypes import DType
from taut.functions import Unsupported
from taut.graph import Location, Node
from taut.ir.program import Object, View
from taut.runtime.routes import Source

PYTHON_NUMBERS = (bool, int, float, complex)
SERIALS = count()
_IMMUTABLE_TYPE = 1 << 8
_TUPLE_PROTOCOL = ("__init__", "__bool__", "__len__", "__iter__", "__getitem__", "__getattribute__")


def is_written_in_python(kind: type) -> bool:
    """Tells whether a class can be changed, as those in C cannot."""
    return not kind.__flags__ & _IMMUTABLE_TYPE


class Marker:
    """A sentinel that prints as its name."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


UNBOUND = Marker("unbound")
UNKNOWN = Marker("unknown")  # what CPython will have computed; only `explain` reads on past that


class Note(NamedTuple):
    """A note says why a line is left to CPython."""

    reason: str
    location: Location | None
    cause: type[Unsupported] = Unsupported  # decisions go by this, and never by the words

    def __str__(self) -> str:
        return self.reason if self.location is None else f"{self.reason}, at {self.location}"


def refuse(reason: str) -> Any:
    """Raises `Unsupported` where only an expression can stand."""
    raise Unsupported(reason)


def require(condition: Any) -> None:
    """Stands for `assert` in the preludes, which must keep their checks under `python -O`."""
    if not condition:
        raise AssertionError


class Restart(Exception):
    """The reading should start again, with what has been learnt of a container."""


class NeedsUnrolling(Unsupported):
    """The statement would be understood if the loops around it were written out."""


class FailsAfterWrite(Unsupported):
    """CPython could not run the statement again without repeating one of its writes."""

    def __init__(self) -> None:
        super().__init__("it can fail after it has changed an array or a list; make the write a statement of its own")


class ManyItems(Unsupported):
    """A loop could go through the items, but they are too many to write out."""


class NamedLength(Unsupported):
    def __init__(self) -> None:
        super().__init__("it needs the value of a named axis")


class ReadOnly(Unsupported):
    def __init__(self) -> None:
        super().__init__("it writes to an array that is read-only")


class Recursive(Unsupported):
    def __init__(self, name: str, obstacle: str | None = None) -> None:
        super().__init__(f"{name} calls itself" + (f", and {obstacle}" if obstacle else ""))


class LoudErrors(Unsupported):
    def __init__(self) -> None:
        super().__init__("np.errstate asks for more than warnings")


class Deferred(Unsupported):
    def __init__(self) -> None:
        super().__init__("it uses what a line in Python gives, so it is compiled when it is reached")


@dataclass(eq=False)
class Outside:
    """An object that exists before the program starts. Nothing is assumed of it until something looks at it."""

    source: Source


@dataclass(eq=False)
class Reference:
    """A mutable object from outside, of a known type."""

    source: Source
    kind: type


@dataclass(eq=False)
class Inner:
    """A container that the running program has found inside one from outside."""

    outer: Reference | Inner
    key: Any
    kind: type


@dataclass(eq=False)
class Made:
    """A list, a dict, a cell or an instance that the program makes."""

    kind: type
    site: Any = None  # the place in the source that makes a list, if it may be held as rows
    is_nameless: bool = False  # only the list that it is appended to will refer to it


@dataclass(eq=False)
class Scalar:
    """A number that the running program computes."""

    kind: type  # one of Python's numbers, or the type of a NumPy scalar
    node: Node
    source: Source | None = None


@dataclass(eq=False)
class Word:
    """A Python int from 0 to 2**64 - 1, as the int64 with the same bits. Only `wrapping` can use its top half."""

    node: Node


@dataclass(eq=False)
class Storage:
    """Memory that views share. While the state has a graph for it, the memory does not exist yet."""

    layout: View
    is_outside: bool = False

    def __post_init__(self) -> None:
        self.layout.buffer.layout = self.layout.buffer.layout or self.layout  # a later storage is only a part


@dataclass(eq=False)
class Array:
    """An ndarray object. Each view is one of its own, and shares the storage of its base."""

    storage: Storage
    view: View
    steps: tuple[Node, ...] | None = ()  # the graph's views that lead here from the storage, if there are such
    is_base: bool | Node = True  # it is not a view; where paths meet, only the running program may know
    writable: bool = True
    is_scalar: bool = False  # NumPy would have a scalar here, which has not been computed yet
    identity: Node | None = None  # where paths have met: it is one object with the views whose identity is equal
    serial: int = field(default_factory=SERIALS.__next__)  # otherwise this gives its identity

    @property
    def ndim(self) -> int:
        return len(self.view.shape)

    @property
    def dtype(self) -> DType:
        return self.view.dtype


@dataclass(eq=False)
class Labelled:
    """A pandas Series or an xarray DataArray."""

    array: Array
    owners: tuple[Reference, ...]  # of its labels
    model: Any  # a miniature, with its name and attributes
    make: Callable[..., Any]  # the real one, from the model, the owners, the values and the mask
    itself: Object | None = None  # if it comes from outside
    mask: Labelled | None = None  # it has only the rows where this holds, but `array` has them all


@dataclass(eq=False)
class Character:
    """A str of length one, from a long text."""

    code: Any


class Selection:
    """`x[mask]`, put off in the hope that its length is never needed."""


class Selected(NamedTuple):
    """The graphs that stand for a selection until it is given memory."""

    whole: Node
    mask: Node  # of the leading axes
    axis: int | None = None  # it is this item of what `np.nonzero` gives
    origin: Any = None


@dataclass(eq=False)
class Choice:
    """One of several values, as `tag` says when the program runs. The numbers among them share a payload."""

    tag: Node
    options: tuple[Any, ...]
    payload: Any = None  # a Node, if some option is a number


@dataclass(eq=False)
class Function:
    """A Python function. One that the program defines has no source."""

    code: CodeType
    globals: dict[str, Any]
    source: Source | None = None
    cells: tuple[Any, ...] = ()
    defaults: tuple[Any, ...] = ()
    keyword_defaults: tuple[tuple[str, Any], ...] = ()


@dataclass(eq=False)
class Method:
    """A bound method. `function` is a value, or the name of a method of an array, a number or a container."""

    function: Any
    owner: Any


@dataclass(eq=False)
class Super:
    start: type
    owner: Any


@dataclass(eq=False)
class Range:
    start: Any
    stop: Any
    step: Any


@dataclass(eq=False)
class Iterator:
    """The result of `zip`, `enumerate` or their like. It can be consumed where it is made, but not kept."""

    iteration: tuple[Any, ...]
    is_ahead: bool = False  # its items have been computed already, where Python would compute each as it is taken


ABSTRACT = (
    Outside,
    Reference,
    Inner,
    Made,
    Scalar,
    Word,
    Array,
    Character,
    Labelled,
    Selection,
    Choice,
    Function,
    Method,
    Super,
    Range,
    Iterator,
    Marker,
)


def is_constant(value: Any) -> bool:
    """Tells whether a value is a real object, with nothing abstract inside it."""
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    return is_constant((value.start, value.stop, value.step)) if type(value) is slice else type(value) not in ABSTRACT


def is_plain_named_tuple(kind: type) -> bool:
    """Tells whether a class is a named tuple that the interpreter can hold and use without running its methods."""
    if not (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return False
    return all(getattr(kind, name, None) is getattr(tuple, name, None) for name in _TUPLE_PROTOCOL)


def is_number_type(kind: type) -> bool:
    return kind in PYTHON_NUMBERS or (issubclass(kind, np.generic) and has_kernels(np.dtype(kind)))


def has_kernels(dtype: DType) -> bool:
    return dtype.isnative and (dtype.kind in "biu" or dtype.char in "efdFD" or dtype.name == "bfloat16")


def is_number(value: Any) -> bool:
    return type(value) is Scalar or is_number_type(type(value))


_TYPES: dict[type, type] = {Word: int, Selection: np.ndarray, Character: str, Range: range, Function: type(is_number)}


def type_of(value: Any) -> type:
    """Returns what `type(value)` gives when the program runs."""
    if isinstance(value, (Scalar, Reference, Inner, Made)):
        return value.kind
    if type(value) is Array:
        return value.dtype.type if value.is_scalar else np.ndarray
    if type(value) is Labelled:
        return type(value.model)
    if value is UNKNOWN:
        raise Deferred
    if type(value) in ABSTRACT and type(value) not in _TYPES:
        raise Unsupported("it asks for a type that is not known beforehand")
    return _TYPES.get(type(value), type(value))


def name_of(value: Any) -> str:
    """Names a value for a message: a function by its name, and anything else by its kind."""
    if type(value) is Method:
        return value.function if type(value.function) is str else name_of(value.function)
    if type(value) is Function:
        return value.code.co_name
    if type(value) is Labelled:
        return f"a {type(value.model).__name__}"
    kind = value.kind if isinstance(value, (Scalar, Reference, Inner, Made)) else _TYPES.get(type(value), type(value))
    name = getattr(value, "__name__", None) if is_constant(value) else None
    article = "an" if kind.__name__[0] in "aeioAEIO" else "a"
    return name or ("an array" if type(value) is Array else f"{article} {kind.__name__}")


def parts_of(value: Any) -> Sequence[Any]:
    """Returns the values that a value refers to, other than through the state."""
    if isinstance(value, tuple):
        return value
    if type(value) is Function:
        return (*value.cells, *value.defaults, *value.keyword_defaults)
    if type(value) is Iterator:
        return value.iteration
    if type(value) is slice:
        return value.start, value.stop, value.step
    if type(value) is Method:
        return value.function, value.owner
    if type(value) is Labelled:
        return value.array, value.mask
    return value.options if type(value) is Choice else (value.owner,) if type(value) is Super else ()
