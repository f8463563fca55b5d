"""What running a graph needs of the processor that holds its arrays, and how the host provides that."""

from collections.abc import Container, Sequence
from typing import Any, Protocol

import numpy as np

from taut.codegen.target import host
from taut.dtypes import Array
from taut.graph import Node
from taut.planner.cpu import Cpu
from taut.planner.kernel import Kernel
from taut.planner.machine import Machine
from taut.planner.plan import Plan
from taut.runtime.executable import Executable, HostExecutable
from taut.runtime.kernels import module_of
from taut.runtime.staging import Layout, stage


class Processor(Protocol):
    """The host or a GPU. Its layouts are hashable, and add to `Layout`'s fields whatever else its plans need."""

    def stage(self, nodes: Sequence[Node], values: Sequence[Any], written: Sequence[int]) -> tuple[list[Any], Any]:
        """The values as an executable takes them, and their layout."""

    def is_direct(self, node: Node, value: Any, staged: Any) -> bool:
        """Whether native code can hand such a value straight to kernels."""

    def machine(self, layout: Any) -> Machine: ...

    def load(self, plan: Plan, weak: Container[int], layout: Any) -> Executable:
        """`weak` are the inputs that are Python scalars."""

    def text(self, kernels: Sequence[Kernel], layout: Any) -> str: ...

    def download(self, value: Any) -> Any:
        """The value as NumPy can read it."""

    def upload(self, array: Array, layout: Any) -> Any: ...

    def write_back(self, target: Any, new: Any) -> None:
        """Give an input the values of what it was staged as, or of an array on the host."""


class Host:
    def stage(self, nodes: Sequence[Node], values: Sequence[Any], written: Sequence[int]) -> tuple[list[Any], Layout]:
        return stage(nodes, values, written)

    def is_direct(self, node: Node, value: Any, staged: Array) -> bool:
        if type(value) is np.ndarray:
            return value.dtype == node.dtype and value.strides == staged.strides and value.flags.aligned
        own = np.asarray(value).dtype
        is_scalar = type(value) in (bool, int, float, complex) or type(value) is own.type
        return is_scalar and own == node.dtype and own.kind in "biufc" and own.char not in "gG"

    def machine(self, layout: Layout) -> Machine:
        return Cpu(host().vector_bytes)

    def load(self, plan: Plan, weak: Container[int], layout: Layout) -> Executable:
        return HostExecutable(plan, weak)

    def text(self, kernels: Sequence[Kernel], layout: Layout) -> str:
        return str(module_of(kernels, host()))

    def download(self, value: Any) -> Any:
        return value

    def upload(self, array: Array, layout: Layout) -> Array:
        return array

    def write_back(self, target: Array, new: Array) -> None:
        if not np.may_share_memory(target, new):
            target[...] = new
