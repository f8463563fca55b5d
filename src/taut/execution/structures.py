"""Finds the program for a graph that was built afresh, by the graph's structure.

This runs at every evaluation of a lazy expression, so a hit takes one walk and two look-ups.

Only here does a constant become an input once it varies. The scalars of functions and formulas are inputs at once.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from taut.graph import Node, interpret, rebuild, topological
from taut.graph.leaves import CONSTANT, DATA, INPUT, is_literal
from taut.graph.walk import attribute_key, exact
from taut.runtime.caches import make_room
from taut.runtime.settings import is_disabled

P = TypeVar("P")

MAX_STRUCTURES = 256
_MAX_VARIANTS = 8


class _Structure(NamedTuple, Generic[P]):
    """The programs for graphs that differ only in their constants, which go by their positions."""

    first: list[Hashable]  # the values in the first such graph
    liftable: list[int]
    lifted: list[int]  # those that have varied since, and are now inputs
    programs: dict[Hashable, P]  # by the values of the others


class StructureCache(Generic[P]):
    """The cache keeps no array alive: a program is made from a copy of the graph, with plain inputs for its leaves."""

    def __init__(self, make: Callable[[list[Node], list[Node], list[Any], dict[Node, Node], bool], P]) -> None:
        self._make = make
        self._structures: dict[Hashable, _Structure[P]] = {}

    def find(
        self, outputs: Sequence[Node], feeds: Mapping[Node, Any], writes: Mapping[Node, Node], finite: bool
    ) -> tuple[P, list[Any]]:
        """The program, and the values to call it with."""
        roots = [*outputs, *writes, *writes.values()] if writes else outputs
        parts, inputs, values, constants, numbers = _describe(roots, feeds)
        key = (len(outputs), len(writes), finite, is_disabled(), *parts)
        structure = self._structures.get(key) or self._add(key, roots, feeds, constants, numbers)
        for position in structure.lifted:
            inputs.append(constants[position])
            values.append(constants[position].attrs["value"])
            numbers[position] = None
        program = structure.programs.get(variant := tuple(numbers))
        if program is None:
            varied = [k for k in structure.liftable if numbers[k] != structure.first[k]]
            if varied != structure.lifted or len(structure.programs) >= _MAX_VARIANTS:
                self._structures[key] = structure._replace(lifted=varied, programs={})
                return self.find(outputs, feeds, writes, finite)
            program = structure.programs[variant] = self._build(roots, len(outputs), inputs, values, finite)
        return program, values

    def _add(
        self, key: Hashable, roots: Sequence[Node], feeds: Mapping[Node, Any], constants: list[Node], numbers: list[Any]
    ) -> _Structure[P]:
        make_room(self._structures, MAX_STRUCTURES)
        pinned = {arg for node in topological(roots, feeds) for arg in _needs_constant(node)}
        liftable = [k for k, node in enumerate(constants) if node not in pinned]
        structure = self._structures[key] = _Structure(numbers.copy(), liftable, [], {})
        return structure

    def _build(self, roots: Sequence[Node], outputs: int, leaves: list[Node], values: list[Any], finite: bool) -> P:
        plain = {leaf: Node(INPUT, (), _notes(leaf), leaf.shape, leaf.dtype, weak=leaf.weak) for leaf in leaves}
        copies = interpret(roots, rebuild, plain)
        middle = (outputs + len(copies)) // 2
        writes = dict(zip(copies[outputs:middle], copies[middle:], strict=True))
        return self._make(copies[:outputs], list(plain.values()), values, writes, finite)


def _notes(leaf: Node) -> dict[str, Any]:
    return {"name": leaf.attrs.get("name", "an input")} | ({"literal": True} if is_literal(leaf) else {})


def _needs_constant(node: Node) -> Sequence[Node]:
    """The operands that would mean something else, or cost far more, if they were only known at run time."""
    return node.args if not node.op.elementwise else node.args[1:] if node.op.name == "power" else ()


def _describe(
    roots: Sequence[Node], feeds: Mapping[Node, Any]
) -> tuple[list[Any], list[Node], list[Any], list[Node], list[Any]]:
    """The parts of the key; the leaves that are fed, and their values; the constants, and keys for theirs.

    Nodes are numbered breadth first, which is quicker than putting them in order.
    """
    parts: list[Any] = []
    inputs, values, constants, numbers = [], [], [], []
    positions: dict[Node, int] = {}
    pending = [*roots]
    for node in pending:
        if node in positions:
            parts.append(positions[node])
            continue
        positions[node] = len(parts)
        op = node.op
        if op is DATA or op is INPUT or node in feeds:
            value = feeds[node] if node in feeds else node.attrs["array"] if op is DATA else op.reference(**node.attrs)
            inputs.append(node)
            values.append(value)
            kind = type(value)
            strides = value.strides if kind is np.ndarray else None
            parts += (op is DATA and len(node.attrs) == 1, kind, node.dtype, node.shape, node.weak, strides)
        elif op is CONSTANT:
            value = node.attrs["value"]
            kind = type(value)
            constants.append(node)
            numbers.append(value if kind is int or (kind is float and value > 0) else exact(value))
            parts += (op, kind, None if node.weak else node.dtype)
        else:
            parts += (op, len(node.args), attribute_key(node) if node.attrs else None)
            pending += node.args
    return parts, inputs, values, constants, numbers
