"""A kernel: a loop nest with no sizes or scalars in it, so that one compilation serves them all.

A launch supplies two arrays. `pointers` holds addresses. `words` holds 64-bit numbers: each axis's length, then
those that `Kernel`'s methods name, then the strides and scalars to which terms refer.
"""

from enum import IntEnum
from typing import Any, NamedTuple

from taut.dtypes import DType

# What a kernel returns, or-ed together. Zero means that all is well.
SAW_NON_FINITE = 1
BROKE_REQUIREMENT = 2
CHECKS = ("watch_finite", "require")  # the terms that report those

# A float sum adds this many values to each lane before it folds them into a total that carries its own error.
SUM_RUN = 16

COMBINERS = {
    "sum": "add",
    "prod": "multiply",
    "min": "minimum",
    "max": "maximum",
    "any": "logical_or",
    "all": "logical_and",
}


class Streaming(IntEnum):
    """Whether stores bypass the cache, which pays for very large results. Only aligned ones can."""

    NEVER = 0
    IF_ALIGNED = 1
    ALIGNING = 2  # each row begins with a shorter step


class Stride(NamedTuple):
    """How far an address moves, in elements, for one step along an axis."""

    known: int | None = None
    word: int | None = None  # where to read it, if it is not known


class Access(NamedTuple):
    """The element at `pointers[pointer] + offset + sum(step * index)`. For a position, `pointer` is a word instead.

    Accesses that share a pointer have the same steps, and interleave along the vector axis.
    """

    pointer: int
    offset: int
    steps: tuple[Stride, ...]


class Term(NamedTuple):
    """One value in a kernel. Its `args` are earlier terms. `op` is an elementwise primitive, or:

    - "scalar": the low bytes of word `detail`.
    - "load": the element at access `detail`. With an argument, that many elements further on.
    - "moved": its first argument, which a store puts as many elements further on as its second says.
    - "position": the number that access `detail` computes.
    - "require": its first argument. The kernel reports a failure if the second is false.
    - "watch_finite": its argument. The kernel reports a NaN or an infinity.
    - "reduce": sum, prod, min, max, any or all, named by `detail`, over every inner axis. For argmin and argmax, the
      second argument where the first is extreme; the second increases as the loops advance.
    - "scan": the running sum, prod, min or max, named by `detail`, along the inner axes, in order.
    """

    op: str
    dtype: DType
    args: tuple[int, ...] = ()
    detail: Any = None


class Store(NamedTuple):
    term: int
    access: Access


class Kernel(NamedTuple):
    """Independent outer axes, outermost first, then the inner axes that reductions run over.

    There is at least one outer axis. A term or a store that moves along no inner axis happens once for each index of
    the outer axes. Every length is at least 1, and the vector axis is at least `lanes` long.
    """

    outer: int
    inner: int
    vector: int  # the axis along which memory is nearest: the last outer or the last inner one
    lanes: int
    terms: tuple[Term, ...]
    stores: tuple[Store, ...]
    # An outer axis that counts blocks of the first inner axis. The last block has its own length.
    blocks: int | None = None
    in_place: tuple[int, ...] = ()  # the loads from buffers that it stores into, which must not see its own stores
    keeps_rows: bool = False  # a row is short enough that costly terms can be kept between passes over it
    transposed: frozenset[int] = frozenset()  # pointers that are used through a transposed copy
    has_short_sums: bool = False  # no lane adds more than SUM_RUN values
    is_cached: bool = False  # its iterations read the same few rows again and again, so it prefetches nothing
    grid: Any = None  # on a GPU, a `planner.gpu.Grid`

    @property
    def last_block_word(self) -> int:
        return self.outer + self.inner

    def tile_word(self, axis: int) -> int:
        """A tile's length on one of the last two outer axes, and in the next word the number of tiles along it.

        The last tile also takes the remainder. On the other outer axes a tile is one index.
        """
        return self.outer + self.inner + 2 + 2 * (self.outer - 1 - axis)

    @property
    def streaming_word(self) -> int:
        """The word that holds the launch's `Streaming`."""
        return self.outer + self.inner + 1


NAMED_WORDS = 6  # after the lengths
