"""The records on a gradient's tape, which is laid out in words."""

from dataclasses import dataclass, field

from taut.dtypes import DType
from taut.graph import Dim, Node
from taut.ir import program as ir

WORD = 8


@dataclass
class Record:
    """What one run of statements puts on the tape, and the code that undoes it."""

    start: Dim  # in bytes, as the run begins
    found: Dim  # the same place, as the reverse pass finds it
    depth: int
    size: Dim = 0
    forward: ir.Block = field(default_factory=list)
    loads: ir.Block = field(default_factory=list)
    steps: list[ir.Block] = field(default_factory=list)  # one for each statement, in the forward order
    saved: dict[Node, Node] = field(default_factory=dict)
    lengths: dict[str, Dim] = field(default_factory=dict)  # the reverse pass's name for each symbol that changes


def at(buffer: ir.Buffer, place: Dim, dtype: DType) -> ir.View:
    return ir.View(buffer, place // dtype.itemsize, (), (), dtype)


def padded(size: Dim) -> Dim:
    return (size + WORD - 1) // WORD * WORD
