"""Runs graphs: from Python at first, and as native programs once they are called often."""

from taut.execution.graphs import CompiledGraph, Programs, compute

__all__ = ["CompiledGraph", "Programs", "compute"]
