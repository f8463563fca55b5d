"""Turns an expression's graph into one that the runtime can run: arguments bound, and assignments made results."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from taut import graph
from taut.dtypes import Array, DType, is_float, is_integer
from taut.errors import DeviceError, DTypeError, ExpressionError, SchemaError
from taut.execution import CompiledGraph, compute
from taut.foreign import shared_array
from taut.graph import Node
from taut.graph.leaves import DATA, INPUT
from taut.runtime.devices import CPU, borrowed_from_gpu, device_of, moved
from taut.schema import Schema
from taut.tensors.owned import Tensor, adopt
from taut.tensors.readable import Readable
from taut.tensors.storage import copied_array
from taut.tensors.unread import WITH_INPUTS
from taut.tensors.variables import ASSIGN, Variable


class Source(Protocol):
    """Values that are not in memory, such as a file's."""

    def evaluate(self, roots: Sequence[Node], feeds: Mapping[Node, Any], finite: bool) -> list[Array]:
        """What `execution.compute` gives, for a graph in which every input is fed or is a source."""

    def call(self, operation: str, operands: Sequence[Node], args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        """Do NumPy's call in blocks, or refuse it. The result is NotImplemented if the lazy operands fit in memory."""

    def metadata(self, roots: Sequence[Node], shapes: Sequence[Sequence[int]]) -> list[dict[str, Any] | None]:
        """What each root's tensor keeps of the sources' metadata."""

    def explain(self, roots: Sequence[Node], feeds: Mapping[Node, Any]) -> Iterator[str | CompiledGraph]:
        """A summary of each pass over the sources, followed by the program for one of its blocks."""


class Bound(NamedTuple):
    """A graph in which every axis has its length."""

    outputs: list[Node]  # the roots, and then the value of each assignment
    inputs: list[Node]  # one for each placeholder's name, and then the variables


class Dependencies:
    """What some roots read and write."""

    __slots__ = ("assignments", "borrows", "order", "placeholders", "roots", "source", "unread", "variables")

    def __init__(self, roots: Sequence[Node], stop: Container[Node] = ()) -> None:
        self.roots = roots
        self.order = graph.topological(roots, stop)
        self.placeholders: dict[str, list[Node]] = {}
        self.unread: set[str] = set()
        self.variables: list[Node] = []
        self.assignments: dict[Variable, Node] = {}
        self.source: Source | None = None
        self.borrows = False
        for node in self.order:
            if node.op is DATA:
                self.borrows = self.borrows or node.attrs.get("borrowed", False)
            elif node.op is INPUT:
                self._note_input(node)
            elif node.op is ASSIGN:
                self._note_assignment(node)
            elif node.op is WITH_INPUTS:
                self.unread.update(node.attrs["unread"])

    def _note_input(self, node: Node) -> None:
        if "variable" in node.attrs:
            self.variables.append(node)
        elif "source" in node.attrs:
            self.source = self.source or node.attrs["source"]
        else:
            self.placeholders.setdefault(node.attrs["name"], []).append(node)

    def _note_assignment(self, node: Node) -> None:
        target = node.args[0]
        if self.assignments.setdefault(target.attrs["variable"], node) is not node:
            raise ExpressionError(f"error in eval: {target.attrs['name']!r} is assigned twice in one evaluation")

    @property
    def in_memory(self) -> bool:
        """Whether only tensors are read."""
        return not (self.placeholders or self.variables or self.source)

    def arguments(self, given: Mapping[str, Any], operation: str) -> list[Array]:
        """An array for each placeholder's name."""
        if given.keys() != self.placeholders.keys() | (self.unread & given.keys()):
            missing = [name for name in self.placeholders if name not in given]
            unknown = [name for name in given if name not in self.placeholders and name not in self.unread]
            problem = f"no value was given for {missing[0]!r}" if missing else f"no placeholder is named {unknown[0]!r}"
            raise ExpressionError(f"error in {operation}: {problem}; it takes {list(self.placeholders) or 'no values'}")
        return [
            typed_array(given[name], nodes[0], f"{operation}, argument {name}")
            for name, nodes in self.placeholders.items()
        ]

    def bind(self, arguments: Sequence[Array], operation: str) -> Bound:
        """Check the arguments against the placeholders, and give the named axes their lengths."""
        lengths: dict[str, int] = {}
        replacements: dict[Node, Node] = {}
        inputs = []
        for (name, nodes), array in zip(self.placeholders.items(), arguments, strict=True):
            inputs.append(graph.input_node(name, array.shape, array.dtype))
            for node in nodes:
                schema = node.attrs.get("schema") or Schema(node.shape, node.dtype)
                schema.check(array, f"{operation}, argument {name}", lengths)
                replacements[node] = inputs[-1]
        outputs = [*self.roots, *self.assignments.values()]
        if replacements:
            outputs = graph.substitute(outputs, replacements, lengths)
        if self.assignments:
            outputs = graph.interpret(outputs, _without_assignment)
        return Bound(outputs, inputs + self.variables)

    def state(self) -> list[Array]:
        return [node.attrs["variable"].array for node in self.variables]

    def finish(self, results: Sequence[Array]) -> list[Tensor]:
        """Store the assigned values, and give the roots' tensors."""
        count = len(self.roots)
        if self.assignments:
            for variable, array in zip(self.assignments, results[count:], strict=True):
                variable.array = moved(array, device_of(variable.array))
                variable.array.setflags(write=False)
        if self.source is not None:
            found = self.source.metadata(self.roots, [array.shape for array in results[:count]])
            return [adopt(array, metadata=metadata) for array, metadata in zip(results, found, strict=False)]
        return [adopt(array) for array in results[:count]]

    def settle(self) -> None:
        """Note that the assignments are being run. If that fails, the error is warning enough."""
        for node in self.assignments.values():
            node.attrs["pending"].settle()

    def fed(self, given: Mapping[str, Any], operation: str) -> tuple[list[Node], dict[Node, Array]]:
        """The bound outputs, and the values of their placeholders and variables."""
        arguments = self.arguments(given, operation)
        outputs, inputs = self.bind(arguments, operation)
        return outputs, dict(zip(inputs, arguments + self.state(), strict=True))

    def evaluate(self, given: Mapping[str, Any], finite: bool, operation: str = "eval") -> list[Tensor]:
        self.settle()
        outputs, feeds = self.fed(given, operation)
        if self.source is not None:
            if any(device_of(x) != CPU for x in (*feeds.values(), *(node.attrs.get("array") for node in self.order))):
                problem = "a file is streamed on the CPU, but another operand is on a GPU"
                raise DeviceError(f"error in {operation}: {problem}; move one with .to(device)")
            return self.finish(self.source.evaluate(outputs, feeds, finite))
        return self.finish(compute(outputs, feeds, finite=finite))


def _without_assignment(node: Node, args: list[Node]) -> Node:
    return args[1] if node.op is ASSIGN else graph.rebuild(node, args)


def typed_array(value: Any, expected: Node | Schema, operation: str) -> Array:
    """An array keeps its dtype, for a check to come. Python's numbers have none, so they take the expected one."""
    if isinstance(value, Readable):
        value._operand()  # refuses codes
        return value.eval()._array
    if (on_gpu := borrowed_from_gpu(value, operation)) is not None:
        return on_gpu  # type: ignore[no-any-return]
    if (shared := shared_array(value, operation)) is not None:
        return shared
    array = copied_array(value, None, operation)
    if isinstance(value, np.generic) or array.dtype == expected.dtype:
        return array
    if array.size and not _reads_as(array.dtype, expected.dtype):
        wanted, actual = Schema(expected.shape, expected.dtype), Schema(array.shape, array.dtype)
        raise DTypeError(f"error in {operation}: expected {wanted}, but got {actual}", wanted, actual)
    try:
        with np.errstate(over="raise"):
            return copied_array(value, expected.dtype, operation)
    except FloatingPointError:
        raise SchemaError(f"error in {operation}: a value is not finite as {expected.dtype}") from None


def _reads_as(found: DType, wanted: DType) -> bool:
    if wanted.kind in "UST":
        return found.kind == wanted.kind.replace("T", "U") and np.can_cast(found, wanted)
    if is_float(wanted) or is_integer(wanted):
        return found.kind in ("biuf" if is_float(wanted) else "biu")
    return wanted.kind == "O" or (wanted.kind == "c" and found.kind in "biufc")


def evaluate(roots: Sequence[Node], values: Mapping[str, Any] = {}, finite: bool = False) -> list[Tensor]:
    """Evaluate several nodes together, with the placeholders' values by name."""
    return Dependencies(roots).evaluate(values, finite)
