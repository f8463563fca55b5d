"""Finds the program for a graph that was built afresh, by the graph's structure.

This runs at every evaluation of a lazy expression, so the key takes one walk and leaves the rest to a miss.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from taut.graph import Node, interpret, rebuild, topological
from taut.graph.leaves import CONSTANT, DATA, INPUT
from taut.graph.walk import attribute_key, exact
from taut.runtime.settings import is_disabled

P = TypeVar("P")

MAX_STRUCTURES = 256
_MAX_VARIANTS = 8


@dataclass
class _Structure(Generic[P]):
    """The programs for graphs that differ only in their constants, which go by their positions."""

    first: list[Hashable]
    liftable: list[int]
    # Those that have varied are inputs. Its programs, by the other constants, are replaced together with this.
    state: tuple[list[int], list[int], dict[Hashable, P]] = field(init=False)

    def __post_init__(self) -> None:
        self.lift(set())

    def lift(self, lifted: set[int]) -> None:
        self.state = sorted(lifted), [k for k in range(len(self.first)) if k not in lifted], {}


class ProgramCache(Generic[P]):
    """Keeps no array alive: a program is made from a copy of the graph, with plain inputs for its leaves."""

    def __init__(self, make: Callable[[list[Node], list[Node], list[Any], dict[Node, Node], bool], P]) -> None:
        self._make = make
        self._structures: dict[Hashable, _Structure[P]] = {}

    def find(
        self, outputs: Sequence[Node], feeds: Mapping[Node, Any], writes: Mapping[Node, Node], finite: bool
    ) -> tuple[P, list[Any]]:
        """The program, and the values to call it with."""
        roots = [*outputs, *writes, *writes.values()] if writes else outputs
        parts, inputs, values, constants = _describe(roots, feeds)
        key = (len(writes), finite, is_disabled(), *parts)
        structure = self._structures.pop(key, None) or self._new_structure(roots, feeds, constants)
        self._structures[key] = structure  # now the newest
        lifted, fixed, programs = structure.state
        variant = tuple([exact(constants[k].attrs["value"]) for k in fixed])
        if variant not in programs:
            varied = {k for k in structure.liftable if exact(constants[k].attrs["value"]) != structure.first[k]}
            if len(programs) >= _MAX_VARIANTS or not varied <= {*lifted}:
                structure.lift({*lifted, *varied})
                return self.find(outputs, feeds, writes, finite)
        for k in lifted:
            inputs.append(constants[k])
            values.append(constants[k].attrs["value"])
        if variant not in programs:
            programs[variant] = self._build(roots, len(outputs), inputs, values, finite)
        return programs[variant], values

    def _new_structure(self, roots: Sequence[Node], feeds: Mapping[Node, Any], constants: list[Node]) -> _Structure[P]:
        for oldest in list(self._structures)[: 1 - MAX_STRUCTURES]:
            self._structures.pop(oldest, None)
        pinned = {arg for node in topological(roots, feeds) for arg in _needs_constant(node)}
        liftable = [k for k, node in enumerate(constants) if node not in pinned]
        return _Structure([exact(node.attrs["value"]) for node in constants], liftable)

    def _build(self, roots: Sequence[Node], outputs: int, leaves: list[Node], values: list[Any], finite: bool) -> P:
        plain = {
            leaf: Node(INPUT, (), {"name": leaf.attrs.get("name", "an input")}, leaf.shape, leaf.dtype, weak=leaf.weak)
            for leaf in leaves
        }
        copies = interpret(roots, rebuild, plain)
        middle = (outputs + len(copies)) // 2
        writes = dict(zip(copies[outputs:middle], copies[middle:], strict=True))
        return self._make(copies[:outputs], list(plain.values()), values, writes, finite)


def _needs_constant(node: Node) -> Sequence[Node]:
    """The operands that would mean something else, or cost far more, if they were only known at run time."""
    return node.args if not node.op.elementwise else node.args[1:] if node.op.name == "power" else ()


def _describe(roots: Sequence[Node], feeds: Mapping[Node, Any]) -> tuple[list[Any], list[Node], list[Any], list[Node]]:
    """The parts of the key; the leaves that are fed, and their values; and the constants."""
    parts: list[Any] = []
    inputs, values, constants = [], [], []
    positions: dict[Node, int] = {}
    for node in topological(roots, feeds):
        positions[node] = len(positions)
        op = node.op
        if op is DATA or op is INPUT or node in feeds:
            value = feeds[node] if node in feeds else op.reference(**node.attrs)
            inputs.append(node)
            values.append(value)
            strides = value.strides if type(value) is np.ndarray else None
            parts += (INPUT, type(value), node.dtype, node.shape, node.weak, strides)
        elif op is CONSTANT:
            constants.append(node)
            parts += (op, type(node.attrs["value"]), node.dtype)
        else:
            parts.append(op)
            for arg in node.args:
                parts.append(positions[arg])
            if node.attrs:
                parts.append(attribute_key(node))
    parts.append(None)
    for root in roots:
        parts.append(positions[root])
    return parts, inputs, values, constants
