"""A program: statements in structured control flow, whose expressions are graph nodes.

A scalar is a node of rank 0. Its leaves are constants, sizes, and variables: input nodes that one statement defines.
Memory is a view of a buffer. No statement raises: where Python would, or might, the program takes an exit, which
gives CPython the state at the start of some earlier statement.

This module gathers the whole vocabulary, so that others can import it as `ir`.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from taut.graph import Node
from taut.ir.facts import Facts
from taut.ir.statements import (
    Access,
    Alarm,
    Allocate,
    Block,
    Call,
    Check,
    Checkpoint,
    Compress,
    Compute,
    Draw,
    Evaluate,
    Exit,
    Fission,
    If,
    Independence,
    Jump,
    Label,
    Leave,
    Let,
    Load,
    Loop,
    Option,
    Poll,
    Recurse,
    Recursion,
    Release,
    Return,
    Save,
    Scope,
    Skew,
    Sort,
    Statement,
    Store,
    Ufunc,
    Usually,
    variables_in,
)  # fmt: skip
from taut.ir.values import Apply, ArrayOf, Buffer, Given, Held, Number, Object, PendingError, View, Work, parts_of
from taut.ir.walks import (
    allocated,
    bindings,
    blocks_of,
    buffers_defined,
    defined_in,
    defines,
    exit_of,
    has_loops,
    inner_labels,
    jumps_out,
    new_buffers,
    reads,
    running,
    sources,
    targets,
    views_of,
    walk,
)  # fmt: skip

__all__ = [
    "Access", "Alarm", "Allocate", "Apply", "ArrayOf", "Block", "Buffer", "Call", "Check", "Checkpoint", "Compress",
    "Compute", "Draw", "Evaluate", "Exit", "Fission", "Given", "Held", "If", "Independence", "Input", "Jump", "Label",
    "Leave", "Let", "Load", "Loop", "Number", "Object", "Option", "PendingError", "Poll", "Program", "Recurse",
    "Recursion", "Release", "Return", "Save", "Scope", "Skew", "Sort", "Statement", "Store", "Ufunc", "Usually", "View",
    "Work", "allocated", "bindings", "blocks_of", "buffers_defined", "defined_in", "defines", "exit_of", "has_loops",
    "inner_labels", "jumps_out", "new_buffers", "parts_of", "reads", "running", "sources", "targets", "variables_in",
    "views_of", "walk",
]  # fmt: skip


class Input(NamedTuple):
    """An object that the program is given: an array, a number, or something that it only passes on."""

    kind: type | None
    value: View | Node | None
    writable: bool = False


@dataclass
class Program:
    name: str
    inputs: list[Input]
    body: Block
    facts: Facts  # of its sizes; the program declines a call that fails one of their guards
    apart: list[tuple[View, View]]  # likewise, inputs that must not share memory
    overhead: int = 0  # about how many microseconds its guards and its calls of Python add to each run
    # Containers with their types: those that its guards read, which no Access changes, and those that it assigns to
    # only as it ends, which no Access reads.
    guarded: list[tuple[Object, type]] = field(default_factory=list)
    assigned: list[tuple[Object, type]] = field(default_factory=list)
