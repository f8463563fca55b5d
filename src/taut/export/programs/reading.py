"""Reads a function into a program that never hands over to CPython: what would be left to it is refused."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from taut import graph
from taut.export.programs import results
from taut.export.programs.lists import Lists
from taut.frontend import numbers, selections, strides
from taut.frontend.cases import TooMixed
from taut.frontend.definition import Definition
from taut.frontend.exits import Call
from taut.frontend.forms import ArrayForm, Form
from taut.frontend.graphs import refusal
from taut.frontend.regions import Session
from taut.frontend.values import Array, Choice, Outside, Reference, Restart, Scalar, Selection
from taut.functions import Raises, Unsupported
from taut.graph import Dim, Node, Size
from taut.graph.node import Origin
from taut.graph.sizes import dense_strides, may_equal
from taut.ir import program as ir
from taut.ir.facts import Facts
from taut.runtime.routes import Argument, Held, Source
from taut.tensors import Expr, Tensor

LONGEST = 2**31 - 1  # of an axis in any target
_AS_SCALARS = "inputs of rank 0"


class Reading(NamedTuple):
    name: str
    body: ir.Block  # whose paths end at the label, or else fail
    label: ir.Label
    result: Any  # as the function returns it, with the label's parameters for numbers and arrays
    facts: Facts
    given: dict[ir.Buffer | Node, Node]  # the buffers and variables that it starts with
    lengths: dict[str, Dim]  # the named length that each of the first symbols stands for
    layouts: dict[ir.Buffer, ir.View]  # of the given buffers, and of those that are labels' parameters
    strides: dict[str, Dim]  # what those parameters' stride symbols come to, since each is given a dense copy
    origins: dict[ir.View, Origin]  # of the writes
    copied: dict[ir.Statement, ir.Buffer]


def read_program(definition: Definition, args: Sequence[Any], kwargs: dict[str, Any]) -> Reading:
    arguments, seen = (*args, *kwargs.values()), dict[Any, Any]()
    call = Call(Held(definition.function), tuple(map(Argument, range(len(arguments)))), tuple(kwargs))
    while True:
        reader = _ModelReader(Session(definition.name, definition.package, False), arguments, seen)
        with reader.reading(), suppress(Restart):
            try:
                return reader.read_whole(call)
            except Unsupported as error:
                note = (*reader.notes, reader.note(error))[0]
                if note.cause is not TooMixed or _AS_SCALARS in seen:
                    raise refusal(definition.name, note) from None
                seen = {_AS_SCALARS: True}  # as an array, such an input changes its type in `while x > 1: x = x / 2`


def _is_mask(value: Any) -> bool:
    return type(value) is Array and value.dtype == bool and value.ndim > 0


class _ModelReader(Lists):
    is_model = True

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._given: dict[ir.Buffer | Node, Node] = {}
        self._lengths: dict[Dim, Size] = {}
        self._layouts: dict[ir.Buffer, ir.View] = {}
        self._strides: dict[str, Dim] = {}
        self._origins: dict[ir.View, Origin] = {}
        self._units: dict[Dim, ast.Subscript] = {}  # lengths that are 0 or 1, and the slices that have them
        self._returns: list[results.Return] = []

    def read_whole(self, call: Call) -> Reading:
        body = self.block
        self.take_checkpoint()
        for source in call.arguments:  # so that their lengths are known wherever paths meet
            if type(self.example(source)) is Node:
                self.read(Outside(source))
        value = self.call_with(call, is_resumable=True)
        if self.is_reachable:
            self.finish(value)
        if self.notes:
            raise Unsupported(self.notes[0].reason)
        kept = set(ir.walk(body))  # a loop is read more than once
        label, result = results.joined(self, [x for x in self._returns if x.jump in kept], self._layouts)
        lengths = {str(symbol): dim for dim, symbol in self._lengths.items()}
        memory = self._given, lengths, self._layouts, self._strides
        return Reading(self.host.name, body, label, result, self.facts, *memory, self._origins, self.copied)

    def _described(self, source: Source, value: Any) -> Any:
        if type(value) is Node and not value.ndim and _AS_SCALARS in self.seen:
            self._given[variable := self.variable(value.dtype)] = value
            return Scalar(value.dtype.type, variable)
        if type(value) in (Node, Expr):  # the model may write to its own copy of an argument
            return self._holding(value if type(value) is Node else value.node, isinstance(source, Argument))
        return super()._described(source, value)

    def _number(self, source: Source, value: Any) -> Any:
        return value

    def _array(self, source: Source, array: Any) -> Array:
        return self._holding(graph.data(array.copy()), False)

    def _tensor(self, source: Source, tensor: Tensor) -> Array:
        if tensor.quantization is not None:
            return super()._tensor(source, tensor)
        return self._holding(tensor._operand(), False)

    def _holding(self, node: Node, writable: bool) -> Array:
        storage = self.new_storage(tuple(map(self._symbolic, node.shape)), node.dtype)
        self._given[storage.layout.buffer], self._layouts[storage.layout.buffer] = node, storage.layout
        return Array(storage, storage.layout, writable=writable)

    def _symbolic(self, dim: Dim) -> Dim:
        if isinstance(dim, Size) and dim not in self._lengths:
            self._given[variable := self.variable(np.dtype(np.int64), "n")] = graph.size_node(dim)
            self._lengths[dim] = self.facts.symbol(variable, 0, LONGEST)
        return self._lengths.get(dim, dim)

    def _with_array(self, form: ArrayForm | None, array: Array, symbols: int) -> ArrayForm:
        """A model passes a dense copy to a label, so a parameter that may have gaps assumes nothing of its strides."""
        own = super()._with_array(None, array, symbols)
        if form is not None:
            is_dense = form.is_dense and strides.is_dense(array.view, form.order)
            wider = super()._with_array(replace(form, order=own.order, writable=array.writable), array, symbols)
            own = replace(wider, order=form.order, is_dense=is_dense, writable=form.writable and array.writable)
        return own if own.is_dense else replace(own, strides=(None,) * array.ndim)

    def instance(self, form: Form, parameters: list[Node | ir.Buffer]) -> Any:
        value = super().instance(form, parameters)
        for option in value.options if type(value) is Choice else (value,):
            if type(option) is Array:
                view = self._layouts[option.view.buffer] = option.view
                if form.array is not None and not form.array.is_dense:
                    self._strides |= zip(map(str, view.strides), dense_strides(view.shape), strict=True)
        return value

    def subscripted(self, node: ast.Subscript, owner: Any, key: Any) -> Any:
        """A slice such as `x[k : k + 1]` may be empty. One that has to broadcast is read again, as of length 1."""
        value = super().subscripted(node, owner, key)
        parts = [x for x in map(self.resolved, key if type(key) is tuple else (key,)) if type(x) is slice]
        if type(value) is not Array or not any(map(self._takes_one, parts)):
            return value
        whole = self.resolved(owner)
        lengths = {n for n in value.view.shape if type(n) is Size} - {
            *(whole.view.shape if type(whole) is Array else ())
        }
        if len(lengths) != 1:
            return value
        if ("unit", node) not in self.seen:
            self._units[lengths.pop()] = node
            return value
        self.check(self.apply("equal", self.integer(length := lengths.pop()), 1))
        self.require_memory(value)
        shape = tuple(1 if n == length else n for n in value.view.shape)
        return Array(value.storage, value.view._replace(shape=shape), None, False, value.writable)

    def _takes_one(self, part: slice) -> bool:
        start, stop = (0 if self.resolved(x) is None else numbers.size(self, x) for x in (part.start, part.stop))
        return self.resolved(part.step) is None and stop - start == 1

    def _require_equal(self, a: Dim, b: Dim) -> None:
        if len(units := [self._units[n] for n in (a, b) if n in self._units]) == 1:
            self.seen["unit", units[0]] = True
            raise Restart
        super()._require_equal(a, b)

    def require_exact(self, node: Node) -> None:
        """Without float64, which a target may lack."""
        if node.dtype != np.int64:
            super().require_exact(node)
        elif node not in self.lossless_casts:
            self.require(size := self.facts.size_of(node), -(2**53))
            self.require(2**53, size)

    def key_for(self, array: Any, key: Any) -> Any:
        entries = list(map(self.resolved, key if type(key) is tuple else (key,)))
        if not any(type(x) in (Array, Selection) for x in entries):
            return key
        self.held += [array, *entries]
        array, entries = selections.materialised(self, (array, entries))
        self.held += [array, *entries]
        spans = [x.ndim if _is_mask(x) else int(x is not None and x is not ...) for x in entries]
        found, lengths = [], list(array.view.shape)
        for entry, span in zip(entries, spans, strict=True):
            if _is_mask(entry):
                if len(lengths) < span or not all(map(may_equal, lengths, entry.view.shape)):
                    raise Raises("IndexError")
                found += selections.materialised(self, self.call_value(np.nonzero, [entry], {}))
                self.held += found
            else:
                found.append(entry)
            del lengths[: array.ndim - sum(spans) if entry is ... else span]
        return tuple(found)

    def emit(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Call):
            raise Unsupported(f"it calls {statement.name}" if statement.name else "it needs Python's own objects")
        if isinstance(statement, ir.Draw):
            raise Unsupported("it draws random numbers")
        if self.is_deriving and not isinstance(statement, (ir.Let, ir.Check)):
            raise Unsupported("it differentiates a function that needs the values of arrays")
        match statement:
            case ir.Scope(ir.Label([ir.Buffer() as buffer]), [ir.Jump(_, [ir.View() as view])]):  # a gradient's operand
                if not strides.is_dense(view):
                    raise Unsupported("it differentiates with respect to a view; copy it first")
                self._layouts[buffer] = view._replace(buffer=buffer, offset=0)
        super().emit(statement)

    def check_writable(self, array: Array) -> None:
        self._origins[array.view] = self.place[0]
        super().check_writable(array)

    def exit(self) -> ir.Exit:
        """Every exit is an error in the runtime, so none needs a state to go on from."""
        return ir.Exit()

    exit_for_errors = exit

    def leave(self, is_plain: bool = True) -> None:
        self.fail()

    def _execute_Raise(self, statement: ast.Raise) -> None:
        self.fail()

    def _execute_Try(self, statement: ast.Try) -> None:
        raise Unsupported("it has a `try`, and a model cannot catch an error")

    def finish(self, value: Any) -> None:
        if any(type(owner) is Reference for owner, _ in self.state.values):
            raise Unsupported("it assigns to an object from outside")
        self.has_earlier_work = False
        self._returns.append(results.returned(self, value))
        self.is_reachable = False
