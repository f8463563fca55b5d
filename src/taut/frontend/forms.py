"""What a variable may hold where paths meet, and how each path's value becomes a label's arguments."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from taut.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType, is_large_integer
from taut.frontend import strides
from taut.frontend.exits import Exits
from taut.frontend.values import (
    UNBOUND,
    UNKNOWN,
    Array,
    Choice,
    Scalar,
    Selection,
    Storage,
    Word,
    is_constant,
    is_number,
    name_of,
    type_of,
)
from taut.functions import Unsupported
from taut.graph import Dim, Node
from taut.graph.leaves import CONSTANT
from taut.graph.sizes import dense_strides, symbols_of
from taut.graph.walk import exact
from taut.ir import program as ir

_TAG = np.dtype(np.int64)
_NOTHING = np.empty(0)


@dataclass(frozen=True)
class ArrayForm:
    """What the arrays that one variable may hold have in common."""

    dtype: DType
    shape: tuple[Dim | None, ...]  # None where it varies
    strides: tuple[Dim | None, ...]
    order: tuple[int, ...]  # of its axes in memory
    is_dense: bool
    is_base: bool | None
    writable: bool


@dataclass(frozen=True, eq=False)
class Same:
    """A value that needs no arguments."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and are_same(self.value, other.value)

    __hash__ = None  # type: ignore[assignment]


@dataclass(frozen=True)
class Form:
    """The type of a variable where paths meet: a union of fixed objects, numbers, an array and a tuple."""

    objects: tuple[Same, ...] = ()
    kinds: tuple[type, ...] = ()  # of numbers
    needs: tuple[DType, ...] = ()  # the dtypes whose values the numbers' payload must hold exactly
    array: ArrayForm | None = None
    sequence: type | None = None
    items: tuple[Form, ...] = ()
    is_natural: bool = True  # the numbers are integers that are not negative
    is_modest: bool = True  # and ones that need no check for overflow
    is_word: bool = False  # it is only ever a Python int, and is held as a Word

    @property
    def count(self) -> int:
        """The number of options. With more than one, a tag tells them apart."""
        return len(self.objects) + len(self.kinds) + (self.array is not None) + (self.sequence is not None)

    @property
    def is_number(self) -> bool:
        return 0 < len(self.kinds) == self.count

    @property
    def payload(self) -> DType:
        """The dtype of the one variable that holds whichever number it is."""
        dtypes = [np.dtype(kind) for kind in self.kinds]
        if len(set(dtypes)) == 1:
            return dtypes[0]
        if all(dtype.kind in "biu" for dtype in dtypes):
            return INT64
        return np.result_type(FLOAT32, *self.needs)


def are_same(a: Any, b: Any) -> bool:
    """Tells whether two values are certainly the same when the program runs."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(are_same, a, b))
    if type(a) is slice:
        return are_same((a.start, a.stop, a.step), (b.start, b.stop, b.step))
    if type(a) is Scalar:
        return a.kind is b.kind and a.node is b.node
    return (type(a) is str or is_number(a)) and exact(a) == exact(b)


def is_word(value: Any) -> bool:
    return type(value) is Word or (type(value) is int and 2**63 <= value < 2**64)


def scalar(kind: type, node: Node) -> Any:
    """Returns a number of this type, as a constant if the node is one."""
    if node.op is not CONSTANT:
        return Scalar(kind, node)
    value = node.attrs["value"]
    return value if type(value) is kind else kind(value)


class Forms(Exits):
    """The layer that joins the values of several paths into a form, and passes them to a label."""

    _iteration_began: int | None = None

    def resolved(self, value: Any) -> Any:
        """Reads a value, and gives a word as an int and a selection that has been made as its array."""
        if type(value := self.read(value)) is Word:
            self.check(self.apply("greater_equal", value.node, 0))
            return Scalar(int, value.node)
        return self.state.values.get((value, None), value) if type(value) is Selection else value

    def number(self, value: Any) -> Any:
        """Computes a scalar that has been put off. Any other value is returned as it is."""
        if type(value) is not Array or not value.is_scalar:
            return value
        return Scalar(value.dtype.type, self.load(value))

    def scalar_node(self, value: Any) -> Node:
        """Returns the node of a number, which may be a constant."""
        if type(value) is Scalar:
            return value.node
        if is_large_integer(value):
            raise Unsupported("an integer needs over 64 bits")
        return self.constant(value, np.dtype(type(value)))

    def widened(self, form: Form, value: Any, symbols: int) -> Form:
        """Returns the form that also covers a value. Only the first so many symbols exist where the paths meet."""
        if form.is_word or is_word(self.read(value)):
            if type_of(self.read(value)) is not int or form.count > (int in form.kinds):
                raise Unsupported("it holds an integer of 64 bits or something else")
            return Form(kinds=(int,), needs=(INT64,), is_natural=False, is_modest=False, is_word=True)
        value = self.resolved(value)
        if type(value) is Choice:
            for option in value.options:
                if is_number(option):
                    form = self._with_number(form, option, value.payload.dtype)
                else:
                    form = self.widened(form, option, symbols)
            return form
        if is_number(value) or (type(value) is Array and value.is_scalar):
            return self._with_number(form, value, _need(value))
        if type(value) is Array:
            return replace(form, array=self._with_array(form.array, value, symbols))
        if isinstance(value, tuple):
            items = (
                form.items
                if form.sequence
                else (Form(is_natural=form.is_natural, is_modest=form.is_modest),) * len(value)
            )
            if form.sequence not in (None, type(value)) or len(items) != len(value):
                raise Unsupported("it holds sequences of different lengths")
            return replace(
                form,
                sequence=type(value),
                items=tuple(self.widened(*pair, symbols) for pair in zip(items, value, strict=True)),
            )
        if not (
            is_constant(value)
            or value is UNBOUND
            or value is UNKNOWN
            or getattr(value, "source", None)
            or self.is_older(value)
        ):
            raise Unsupported(f"it holds {name_of(value)} that is made on one path only")
        return form if Same(value) in form.objects else replace(form, objects=(*form.objects, Same(value)))

    def is_older(self, value: Any) -> bool:
        """Tells whether an object was made before the paths parted."""
        raise NotImplementedError

    def _with_number(self, form: Form, number: Any, need: DType) -> Form:
        kind = type_of(number)
        kinds, needs = tuple(dict.fromkeys((*form.kinds, kind))), tuple(dict.fromkeys((*form.needs, need)))
        if len(kinds) > 1 and np.uint64 in kinds:
            raise Unsupported("it holds a uint64 or another number")
        if kind not in (int, np.int64) or type(number) is Array or self.is_graph:
            return replace(form, kinds=kinds, needs=needs, is_natural=False, is_modest=False)
        size = self.facts.size_of(number.node) if type(number) is Scalar else int(number)
        is_natural, is_modest = (
            form.is_natural and self.is_at_least(size),
            form.is_modest and self.facts.is_modest(size),
        )
        return replace(form, kinds=kinds, needs=needs, is_natural=is_natural, is_modest=is_modest)

    def _with_array(self, form: ArrayForm | None, array: Array, symbols: int) -> ArrayForm:
        view, is_base = array.view, array.is_base if type(array.is_base) is bool else None
        shape, steps = (
            tuple(
                None if any(x.order > symbols and not self.facts.is_early(dim) for x in symbols_of(dim)) else dim
                for dim in dims
            )
            for dims in (view.shape, view.strides)
        )
        order = tuple(strides.order_of(self.facts, array.ndim, [view]))
        if form is None:
            return ArrayForm(view.dtype, shape, steps, order, strides.is_dense(view, order), is_base, array.writable)
        if (form.dtype, len(form.shape), form.writable) != (view.dtype, array.ndim, array.writable):
            raise Unsupported("it holds arrays of different dtypes or ranks, or one that is read-only")
        shape, steps = (
            tuple(a if a == b else None for a, b in zip(*pair, strict=True))
            for pair in ((form.shape, shape), (form.strides, steps))
        )
        is_dense = form.is_dense and strides.is_dense(view, form.order)
        if order != form.order and not is_dense:
            raise Unsupported("it holds arrays whose axes are in different orders in memory")
        is_base = is_base if is_base == form.is_base else None
        return ArrayForm(view.dtype, shape, steps, form.order, is_dense, is_base, form.writable)

    def instance(self, form: Form, parameters: list[Node | ir.Buffer]) -> Any:
        """Returns a value of this form, made of new parameters, which are added to the list."""

        def variable(dtype: DType) -> Node:
            parameters.append(node := self.variable(dtype))
            return node

        if any(same.value is UNKNOWN for same in form.objects):
            return UNKNOWN
        if form.is_word:
            return Word(variable(INT64))
        tag = variable(_TAG) if form.count > 1 else None
        payload = variable(form.payload) if form.kinds else None
        if payload is not None and (form.is_natural or form.is_modest):
            self.facts.bound(payload, form.is_natural, form.is_modest)
        options = [same.value for same in form.objects] + self._numbers_in(form, payload)
        if (array := form.array) is not None:
            parameters.append(buffer := self.buffer())
            shape = tuple(self.facts.symbol(variable(INT64), 0, 2**48) if n is None else n for n in array.shape)
            steps = (
                dense_strides(shape, array.order)
                if array.is_dense
                else tuple(
                    self.facts.symbol(variable(INT64), -(2**48), 2**48) if n is None else n for n in array.strides
                )
            )
            self.facts.rank_strides([steps[axis] for axis in reversed(array.order)])
            storage = Storage(ir.View(buffer, 0, shape, steps, array.dtype))
            options.append(
                Array(
                    storage,
                    storage.layout,
                    (),
                    variable(BOOL) if array.is_base is None else array.is_base,
                    array.writable,
                    identity=variable(INT64) if self._may_be_view(array) else None,
                )
            )
        if form.sequence is not None:
            options.append(tuple.__new__(form.sequence, [self.instance(item, parameters) for item in form.items]))
        return options[0] if tag is None else Choice(tag, tuple(options), payload)

    def _numbers_in(self, form: Form, payload: Node | None) -> list[Any]:
        numbers = []
        for kind in form.kinds if payload is not None else ():
            node = self._converted(payload, np.dtype(kind))  # type: ignore[arg-type]
            if node is not payload and node.dtype.kind != "c":
                if node.op is not CONSTANT:  # the same cast of any other number must not pass for exact
                    node = Node(node.op, node.args, node.attrs, (), node.dtype, node.origin)
                self.lossless_casts[node] = payload  # type: ignore[assignment]
            numbers.append(scalar(kind, node))
        return numbers

    def _converted(self, node: Node, dtype: DType) -> Node:
        return self.cast(self.parts(node)[0] if node.dtype.kind == "c" and dtype.kind != "c" else node, dtype)

    def arguments_for(self, form: Form, value: Any) -> list[Node | ir.View]:
        """Returns what a jump gives for the parameters of `instance`. An option that the value lacks gets zeros."""
        if any(same.value is UNKNOWN for same in form.objects):
            return []
        if form.is_word:
            return [self.constant(0, INT64) if value is _NOTHING else self.bits_of(self.read(value))]
        value = self.number(self.resolved(value))
        options = value.options if type(value) is Choice else () if value is _NOTHING else (value,)
        arguments: list[Node | ir.View] = [self._tag(form, value, options)] if form.count > 1 else []
        if form.kinds:
            arguments.append(self._payload(form.payload, value, [x for x in options if is_number(x)]))
        if (wanted := form.array) is not None:
            zeros = (0,) * len(wanted.shape)
            views = (x.view for x in options if type(x) is Array)
            view = next(views, None) or ir.View(self.buffer(_NOTHING), 0, zeros, zeros, wanted.dtype)
            pairs = [
                *zip(wanted.shape, view.shape, strict=True),
                *zip(() if wanted.is_dense else wanted.strides, view.strides, strict=False),
            ]
            arguments += [view, *(self.integer(dim) for fixed, dim in pairs if fixed is None)]
            if wanted.is_base is None:
                is_base = next((x.is_base for x in options if type(x) is Array), False)
                arguments.append(self.truth(is_base) if isinstance(is_base, bool) else is_base)
            if self._may_be_view(wanted):
                arguments.append(self.passed_identity(next((x for x in options if type(x) is Array), None)))
        items = next((x for x in options if isinstance(x, tuple)), (_NOTHING,) * len(form.items))
        return arguments + [x for pair in zip(form.items, items, strict=True) for x in self.arguments_for(*pair)]

    def bits_of(self, value: Any) -> Node:
        """Returns the 64 bits of a Python int, and checks that it is not negative."""
        if is_word(value):
            return value.node if type(value) is Word else self.constant(value - 2**64, INT64)
        self.require(self.facts.size_of(node := self.scalar_node(value)))
        return node

    def _may_be_view(self, form: ArrayForm) -> bool:
        return form.is_base is not True and not self.is_model

    @contextmanager
    def going_round(self, serial: int) -> Iterator[None]:
        """Renumbers the views made since this serial number, since the next iteration will use the same numbers."""
        self._iteration_began = serial - self.first_serial
        try:
            yield
        finally:
            self._iteration_began = None

    def passed_identity(self, array: Array | None) -> Node:
        identity = self.constant(0, INT64) if array is None else self.identity_of(array)
        if self._iteration_began is None:
            return identity
        held = [x.identity for x in self.live_values() if type(x) is Array and x.identity is not None]
        lowest = reduce(partial(self.apply, "minimum"), held, self.constant(0, INT64))
        is_new = self.apply("greater", identity, self._iteration_began)
        return self.select(is_new, self.apply("subtract", lowest, identity), identity)

    def _tag(self, form: Form, value: Any, options: tuple[Any, ...]) -> Node:
        def position(option: Any) -> int:
            if is_number(option):
                return len(form.objects) + form.kinds.index(type_of(option))
            if type(option) is Array or isinstance(option, tuple):
                return form.count - 1 - (type(option) is Array and form.sequence is not None)
            return form.objects.index(Same(option))

        positions = list(map(position, options)) or [0]
        if len(positions) > 1 and positions == list(range(len(positions))):
            return value.tag  # type: ignore[no-any-return]
        tag = self.constant(positions[-1], _TAG)
        for old, new in enumerate(positions[:-1]):
            tag = self.select(self.apply("equal", value.tag, old), self.constant(new, _TAG), tag)
        return tag

    def _payload(self, dtype: DType, value: Any, numbers: list[Any]) -> Node:
        if not numbers:
            return self.constant(0, dtype)
        node = value.payload if type(value) is Choice else self.scalar_node(value)
        if node.dtype.kind in "iu" and node.dtype.itemsize == 8 and dtype.kind in "fc":
            self.require_exact(node)
        return self.cast(node, dtype)

    def require_exact(self, node: Node) -> None:
        """Checks that a float64 holds an integer exactly."""
        if node not in self.lossless_casts and (
            node.dtype != INT64 or self.facts.magnitude(self.facts.size_of(node)) > 2**53
        ):
            self.check(self.apply("less", self.apply("absolute", self.cast(node, FLOAT64)), 2.0**53))

    def either(self, condition: Node, a: Any, b: Any) -> Any:
        """Returns `a if condition else b` for numbers, without a branch."""
        if condition.op is CONSTANT or are_same(a, b):
            return a if are_same(a, b) or condition.attrs["value"] else b
        form = self.widened(self.widened(Form(), a, 0), b, 0)
        if not form.is_number:
            raise Unsupported("it chooses between things other than numbers by their values")
        with self.assuming(condition):
            first = self.arguments_for(form, a)
        with self.assuming(self.apply("logical_not", condition)):
            second = self.arguments_for(form, b)
        *tag, payload = (self.select(condition, x, y) for x, y in zip(first, second, strict=True))  # type: ignore[arg-type]
        numbers = self._numbers_in(form, payload)
        return Choice(tag[0], tuple(numbers), payload) if tag else numbers[0]


def _need(value: Any) -> DType:
    """Returns the narrowest float or complex dtype that holds a number exactly."""
    dtype = np.dtype(type_of(value))
    if type(value) in (int, float) and abs(value) < 2**100 and (float(np.float32(value)) == value or value != value):
        return FLOAT32
    if type(value) is float and abs(value) == np.inf:
        return FLOAT32
    return FLOAT32 if dtype.kind == "V" else np.result_type(FLOAT32, dtype)
