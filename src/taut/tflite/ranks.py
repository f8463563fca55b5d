"""Whether an empty shape is a scalar's, or one that the converter could not tell."""

from contextlib import suppress
from functools import cached_property

from taut.tflite.fields import Operator, Subgraph, Tensor
from taut.tflite.flatbuffer import OUTSIDE, Table
from taut.tflite.operators import CUSTOM, DROPS_AXES, Kind, read_kinds


class Ranks:
    def __init__(self, model: Table, subgraphs: list[Table]) -> None:
        self._model, self._subgraphs = model, subgraphs
        self._uninferred: dict[int, set[int]] = {}

    def is_scalar(self, subgraph: int, index: int) -> bool:
        """For a tensor with an empty shape, no data and no mark that its rank is known.

        Old files never have that mark, so in them an empty shape is a scalar's wherever it can be.
        """
        if self._any_is_marked:
            return False
        if subgraph not in self._uninferred:
            try:
                self._uninferred[subgraph] = self._find_uninferred(self._subgraphs[subgraph])
            except OUTSIDE:
                raise self._subgraphs[subgraph].error("has a tensor or an operator that is corrupt") from None
        return index not in self._uninferred[subgraph]

    @cached_property
    def _any_is_marked(self) -> bool:
        file = self._model.file
        for table in self._subgraphs:
            with suppress(*OUTSIDE):  # listing that subgraph will say so
                for position, layout in map(file.linked, table.links(Subgraph.TENSORS)):
                    if (offset := layout[Tensor.HAS_RANK]) and file.data[position + offset]:
                        return True
        return False

    @cached_property
    def _kinds(self) -> list[Kind]:
        return read_kinds(self._model)

    def _find_uninferred(self, subgraph: Table) -> set[int]:
        """The shapeless results of custom operators, of those that cannot drop axes, and of whatever reads such."""
        file, unknown = subgraph.file, set[int]()
        tensors = enumerate(map(file.linked, subgraph.links(Subgraph.TENSORS)))
        with_axes = {index for index, (at, layout) in tensors if file.vector(at, layout[Tensor.SHAPE], 4)[1]}
        for at, layout in map(file.linked, subgraph.links(Subgraph.OPERATORS)):
            if shapeless := set(file.integers(at, layout[Operator.OUTPUTS])) - with_axes:
                code = self._kinds[file.word(at, layout[Operator.CODE_INDEX])].code
                inputs = file.integers(at, layout[Operator.INPUTS])
                keeps_axes = code not in DROPS_AXES and not with_axes.isdisjoint(inputs)
                if code == CUSTOM or keeps_axes or not unknown.isdisjoint(inputs):
                    unknown |= shapeless
        return unknown
