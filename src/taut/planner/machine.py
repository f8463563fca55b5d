"""The choices in a plan that depend on the processor. `cpu` and `gpu` make them."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from taut.graph import Node
from taut.planner.kernel import Streaming
from taut.planner.nest import Nest, Place
from taut.planner.plan import Launch


class Schedule(NamedTuple):
    lanes: int
    tile: tuple[int, int]  # lengths on the last outer axis and on the one before it
    nanoseconds: float
    streaming: Streaming = Streaming.NEVER
    keeps_rows: bool = False
    transposed: Sequence[Place] = ()


class Machine(Protocol):
    @property
    def scatters(self) -> bool:
        """Whether it can store values at positions that the data choose."""

    def delegate(self, roots: list[Node]) -> list[Node]:
        """A simplified graph, with library calls for what its kernels would be slow at."""

    @property
    def tiles(self) -> bool:
        """Whether products keep tiles of their results in registers."""

    @property
    def sorts(self) -> bool:
        """Whether its library sorts more quickly than it finds medians and members."""

    @property
    def stages_formulas(self) -> bool:
        """Whether one kernel takes an elementwise formula of any length."""

    def splits(self, length: int, outputs: int | None, along_memory: bool) -> bool:
        """Whether a reduction goes through partial results. `outputs` is None if it has no other axes."""

    def block(self, nest: Nest) -> int:
        """How many elements of a split reduction make one partial result."""

    def distributes_cyclically(self, nest: Nest) -> bool:
        """Whether a split reduction's blocks take rows in turn, instead of each taking neighbouring ones."""

    def reads_once(self, total: Node) -> bool:
        """Whether a variance should share the pass that makes this sum, at the price of more arithmetic."""

    def sweeps(self, rows: int, columns: int) -> bool:
        """Whether the reductions along both axes of such a matrix should share one pass."""

    def prepares(self, nest: Nest) -> bool:
        """Whether a nest is large enough to repay launches that only save it work."""

    def arrange(self, nest: Nest, across_outputs: bool = False) -> Nest:
        """Put a nest's loops in order, and choose its vector axis."""

    def pieces(self, nest: Nest) -> list[Nest]:
        """The launches that do an arranged nest's work."""

    def schedule(self, nest: Nest) -> Schedule: ...

    def adapt(self, launch: Launch, nest: Nest) -> Launch:
        """The launch that was encoded from this nest, with whatever else the processor needs."""
