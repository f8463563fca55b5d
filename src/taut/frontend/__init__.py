"""Reads unmodified Python functions into programs.

An abstract interpreter runs over the function's syntax tree. It is one object, whose layers are, from the bottom:
`builder`, `inputs`, `memory`, `exits`, `forms`, `flow`, `attributes`, `objects`, `expressions`, `statements`, `loops`,
`calls` and `reader`. The functions of the other modules take it as `ctx`.
What it does not understand, CPython runs in the function's `driver`, which calls back into compiled `regions`.
"""

from taut.frontend.explaining import explain
from taut.frontend.fused import fuse
from taut.frontend.graphs import declared_schemas, trace

__all__ = ["declared_schemas", "explain", "fuse", "trace"]
