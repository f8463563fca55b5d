"""Says where a NaN or an infinity in a block began, in the indices of the whole tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from taut.dtypes import Array
from taut.errors import NonFiniteError
from taut.graph import Node, topological
from taut.outofcore.blocks import Block
from taut.runtime.blame import Diagnosis
from taut.runtime.finite import Index


class EarlierFault(Exception):
    """The bad value came from an earlier pass, at an index of the node that has this place in the pass's order."""

    def __init__(self, place: int, index: Index, effect: str) -> None:
        super().__init__(place, index, effect)
        self.place, self.index, self.effect = place, index, effect


class _BlockDiagnosis(Diagnosis):
    def __init__(self, block: Block, roots: Sequence[Node], feeds: Mapping[Node, Any], effect: str | None) -> None:
        super().__init__(roots, feeds)
        self._block, self._known_effect = block, effect

    def shown_index(self, node: Node, index: Index, composite: Node | None = None) -> Index:
        # A part of a definition has no place of its own. It lies where an operand of its shape, or its composite, does.
        places = self._block.places
        alike = (other for other in reversed(topological([node], places)) if other.shape == node.shape)
        placed = next((other for other in (*alike, composite) if other in places), None)
        if placed is None or placed.ndim < node.ndim:
            return index
        return tuple(positions[at] for positions, at in zip(places[placed][1][::-1], index[::-1], strict=False))[::-1]

    def effect(self, node: Node, index: Index, count: int) -> str:
        whole = self._block.places[node][0]
        return self._known_effect or f"{whole.describe()} at index {self.shown_index(node, index)}, and maybe more"

    def blame_input(self, node: Node, index: Index, reader: Node | None, effect: str) -> NonFiniteError:
        if node in self._block.inputs and (earlier := self._block.inputs[node][0]).args:
            raise EarlierFault(self._block.order.index(earlier), self.shown_index(node, index), effect)
        return super().blame_input(node, index, reader, effect)


def diagnose_block(
    block: Block, roots: Sequence[Node], feeds: Mapping[Node, Any], effect: str | None = None
) -> list[Array]:
    """Raise for the first bad value at a watched node that reaches a root. If there is none, give the roots' values."""
    with np.errstate(all="ignore"):
        replay = _BlockDiagnosis(block, roots, feeds, effect)
        replay.check()
    return [replay.values[root] for root in roots]
