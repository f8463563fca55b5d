"""A rule takes a node, then its operands and attributes. It gives the same values, or None to keep the library call."""

from collections.abc import Callable
from typing import TypeAlias

from taut.graph import Node, Operation

Rules: TypeAlias = dict[Operation, Callable[..., Node | None]]
