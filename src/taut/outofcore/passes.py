"""A pass: one sweep over some targets' blocks, each of which is read, computed and written on its own."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from taut import graph
from taut.dtypes import Array, fits_kernels
from taut.errors import NonFiniteError
from taut.execution import compute
from taut.graph import Node, Region
from taut.graph.leaves import IOTA
from taut.graph.regions import whole
from taut.outofcore.arena import Arena
from taut.outofcore.blame import diagnose_block
from taut.outofcore.blocks import Block
from taut.outofcore.folds import Fold
from taut.outofcore.regions import Lengths, clipped, view_of
from taut.outofcore.stores import store_of
from taut.outofcore.targets import Streamed, Target, byte_size

Held = Mapping[Node, Array]

_AT_ONCE = nullcontext()


class Piece(NamedTuple):
    """One target's part of a block."""

    number: int
    region: Region
    results: list[Any]  # nodes, and later their values


class Pass:
    """The targets have one rank and nearly one shape. The graph ends at the `held` nodes, which earlier passes made."""

    def __init__(self, targets: Sequence[Target], held: frozenset[Node], spare: int) -> None:
        self.targets, self.spare = list(targets), spare
        self.shape = tuple(map(max, zip(*(target.shape for target in targets), strict=True)))
        held = held - {target.node for target in targets if target.is_earlier}
        self.order = graph.topological([node for target in targets for node in target.operands], held)
        self.held = frozenset(node for node in self.order if node in held)
        self.is_in_order = any(target.is_in_order for target in targets)
        self.stores = [store for node in self.order if (store := store_of(node)) is not None]

    def block(self, region: Region) -> tuple[Block, list[Piece]]:
        parts = [(number, clipped(region, target.shape)) for number, target in enumerate(self.targets)]
        needs = {number: self.targets[number].needs(own) for number, own in parts if all(own)}
        block = Block(self.order, self.held, [need for wanted in needs.values() for need in wanted])
        return block, [
            Piece(number, own, self.targets[number].results([block.part(*need) for need in needs[number]]))
            for number, own in parts
            if number in needs
        ]

    def read(self, block: Block, held: Held, arena: Arena) -> dict[Node, Array]:
        return {leaf: self._values(*need, held, arena) for leaf, need in block.inputs.items()}

    def _values(self, node: Node, region: Region, held: Held, arena: Arena) -> Array:
        if (store := store_of(node)) is not None:
            return store.read(region, self.spare, arena)
        if node.op is IOTA:
            return np.arange(region[0].start, region[0].stop, region[0].step)
        return view_of(held[node] if node in self.held else node.attrs["array"], region)

    def run(
        self, region: Region, held: Held, arena: Arena, computing: AbstractContextManager[Any] = _AT_ONCE
    ) -> list[Piece]:
        """Do one block, with its kernels inside `computing`. What no sink takes is returned."""
        if any(isinstance(target, Streamed) for target in self.targets):
            arena = Arena()  # whoever takes the block keeps its memory
        arena.clear()
        block, pieces = self.block(region)
        feeds = self.read(block, held, arena)
        copies = [piece for piece in pieces if not isinstance(self.targets[piece.number], Fold)]
        partials = [piece for piece in pieces if isinstance(self.targets[piece.number], Fold)]
        # Only kernels write into a given buffer. NumPy makes its own, for the dtypes that they do not compute on.
        fresh, writes = [], dict[Node, Node]()
        for piece in copies:
            if all(fits_kernels(node.dtype) or _is_at_hand(node, feeds) for node in piece.results):
                piece.results[:] = [_buffer_for(node, feeds, writes, arena) for node in piece.results]
            else:
                fresh.append(piece)
        outputs = [node for piece in (*partials, *fresh) for node in piece.results]
        with computing:
            values = iter(_computed(block, outputs, feeds, writes) if outputs or writes else ())
        returned = [piece._replace(results=[next(values) for _ in piece.results]) for piece in partials]
        for piece in fresh:
            piece.results[:] = [np.require(next(values), requirements="C") for _ in piece.results]
        for piece in copies:
            if (target := self.targets[piece.number]).sink is None:
                returned.append(piece)
            else:
                target.accept(piece.region, piece.results)
        return returned

    def for_workers(self) -> "Pass":
        """This pass, without the sinks that must stay in this process."""
        sent = copy.copy(self)
        sent.targets = [
            target if _travels(target) else Streamed([target.node], in_order=False) for target in self.targets
        ]
        return sent

    def returned_bytes(self, block: Lengths) -> int:
        """How much a worker sends back for one block."""
        pieces = [(self.targets[piece.number], piece.results) for piece in self.block(whole(block))[1]]
        return sum(
            sum(map(byte_size, results)) for target, results in pieces if not (target.sink and target.sink.travels)
        )


def _travels(target: Target) -> bool:
    return target.sink is None or target.sink.travels


def _is_at_hand(result: Node, feeds: Mapping[Node, Array]) -> bool:
    return result in feeds and feeds[result].flags.c_contiguous


def _buffer_for(result: Node, feeds: dict[Node, Array], writes: dict[Node, Node], arena: Arena) -> Array:
    """The array that will hold a result. Values that are only copied need no kernel."""
    if _is_at_hand(result, feeds):
        return feeds[result]
    buffer = graph.input_node("out", result.shape, result.dtype)
    feeds[buffer], writes[buffer] = arena.take(result.dims, result.dtype), graph.astype(result, result.dtype)
    return feeds[buffer]


def _computed(block: Block, outputs: list[Node], feeds: dict[Node, Array], writes: dict[Node, Node]) -> list[Array]:
    try:
        return compute(outputs, feeds, writes)
    except NonFiniteError:
        pass  # that knew only the block's own indices, and took partial results for final ones
    values = diagnose_block(block, [*outputs, *writes.values()], feeds)
    for buffer, value in zip(writes, values[len(outputs) :], strict=True):
        feeds[buffer][...] = value
    return [np.array(value) for value in values[: len(outputs)]]
