"""Runs unmodified NumPy functions as fused kernels.

A copy of the function runs on proxies (`arrays`, `scalars`, `standins`) that wrap everything it can reach (`membrane`).
Array operations become graph nodes (`deferring`, `viewing`, `writing`, `selections`), and what was read becomes
guards (`recording`). A call that needed no array's value, and had no effect but on arrays and attributes (`stores`), is
replayed from then on. Any other is split where it does (`memory`, `outside`), and is run again at each call unless the
rest is a `tail`. `specializer` chooses between those and plain NumPy.
"""

from taut.tracing.explaining import explain
from taut.tracing.fused import fuse
from taut.tracing.symbolic import declared_schemas, trace

__all__ = ["declared_schemas", "explain", "fuse", "trace"]
